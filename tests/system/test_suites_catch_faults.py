"""The suites' own assertions fail on a scenario script into which their fault was planted.

Those that only call a check, such as "ranks agree", fail in that check's tests.
"""

from dataclasses import replace

import pytest

import harness
from harness.scenarios.declarations import Compiled, Ignite, Lightning, Linear, Tune
from suites import test_compiled as compiled
from suites import test_ignite as ignite
from suites import test_lightning as lightning
from suites import test_linear as linear
from suites import test_tune as tune


@pytest.fixture(scope="module")
def _plain_environment():
    """None, as in the suites, whose fork servers these runs can then use."""


@pytest.fixture
def plant(tmp_path):
    def plant(scenario, *changes):
        source = scenario.script.read_text()
        for old, new in changes:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        script = tmp_path / f"faulty_{len(list(tmp_path.iterdir()))}.py"
        script.write_text(source)
        return replace(scenario, script=script)

    return plant


def fails(message, test, *arguments):
    with pytest.raises(AssertionError, match=message):
        test(*arguments)


def test_linear(plant):
    faulty = plant(
        Linear(workers=1),
        ("LEARNING_RATE = 0.01", "LEARNING_RATE = 0.01001"),
        ("INTERCEPT = 5.0", "INTERCEPT = 5.2"),
        ('    line.load_state_dict(state["model"])\n', ""),
        # Then the kill comes before Ray has collected the checkpoint, unless it waits for that.
        (
            "        result = EmbeddedTrainer(",
            '        __import__("os").environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "1"\n'
            "        result = EmbeddedTrainer(",
        ),
    )
    fails(r"(weight|bias) at step \d", linear.test_weights_follow_numpy, faulty)
    fails("FAIL  metric: bias is 5.1", linear.test_approaches_the_true_line, faulty, "bias", 5)
    # Without replays, which would each start a Ray.
    verdict = harness.check_resume(faulty.training, crash_at=350, crash="kill-worker", max_runs=0)
    assert (verdict.first_step, verdict.causes[0].id) == (251, "weights"), verdict


def test_tune_without_its_rules(plant):
    faulty = plant(
        Tune(),
        ("ASHAScheduler(max_t=args.max_iterations + 1)", "None"),
        (
            '{"accuracy": args.target, "training_iteration": args.max_iterations}',
            '{"training_iteration": 13}',
        ),
        ('get_best_checkpoint("accuracy", "max")', 'get_best_checkpoint("accuracy", "min")'),
        ("sampler=sampler)", "sampler=list(sampler)[:-BATCH_SIZE])"),
    )
    fails("stopped no trial", tune.test_scheduler_stops_weak_trials_early, faulty)
    fails("13", tune.test_iteration_limit_stops_trials, faulty)
    fails("no trial was stopped by reaching", tune.test_target_stops_trials, faulty)
    fails(None, tune.test_best_checkpoint_reproduces_its_accuracy, faulty)
    fails(None, tune.test_no_trial_errors, faulty)


def test_tune_that_keeps_the_weak_trials(plant):
    faulty = plant(Tune(), ('mode="max"', 'mode="min"'))
    fails("the best trial was stopped", tune.test_scheduler_stops_weak_trials_early, faulty)


def test_tune_with_an_error_in_one_trial(plant):
    faulty = plant(
        Tune(),
        (
            "    net = ConvNet().to(args.device)\n",
            '    net = ConvNet().to(args.device)\n    assert config["index"] != 3\n',
        ),
    )
    with pytest.raises(harness.NoVerdict, match="Only 7 of 8 trials finished"):
        tune.test_no_trial_errors(faulty)


def test_tune_with_an_unseeded_search(plant):
    faulty = plant(Tune(), ("random_state=args.seed", "random_state=None"))
    verdict = harness.check_rerun(faulty.training, max_runs=0)
    assert (verdict.first_step, verdict.difference.training) == (1, "trial 00000, rank 0"), verdict


def test_lightning(plant):
    faulty = plant(
        Lightning(),
        (
            "weights_only=True)\n    trained",
            "dropout=0.3)\n    reloaded.norm.reset_running_stats()\n    trained",
        ),
        (
            "images, labels = test.tensors",
            "images, labels = test.tensors[0], test.tensors[1].roll(1)",
        ),
        ("    make_exact(trainer)\n", ""),
    )
    fails("FAIL  metric: accuracy", lightning.test_accuracy_on_the_whole_test_set, faulty)
    fails(None, lightning.test_loaded_model_has_the_same_hyperparameters, faulty)
    fails("1000 test digits differ", lightning.test_loaded_model_predicts_the_same_bits, faulty)
    verdict = harness.check_resume(faulty.training, crash_at=13, crash="SIGUSR1", max_runs=0)
    assert verdict.first_step == 14, verdict


class TwoEpochs(Ignite):
    epochs = 2


def test_ignite_without_its_optimizer(plant):
    faulty = plant(TwoEpochs(), ('        "optimizer": optimizer,\n', ""))
    fails(
        "(?s)differs from step 64.*optimizer-state",
        ignite.test_resume_equals_the_continuous_run,
        faulty,
        "epoch-end",
    )
    fails(
        "the logs differ at step 64",
        ignite.test_resumed_log_equals_the_continuous_log,
        faulty,
        "epoch-end",
    )


def test_ignite_without_its_running_loss(plant):
    faulty = plant(TwoEpochs(), ('        "running_loss": running_loss,\n', ""))
    ignite.test_resume_equals_the_continuous_run(faulty, "epoch-end")
    verdict, _ = ignite.resumed(faulty, "epoch-end")
    assert verdict.differing_metrics == ("running_loss from step 64",)
    fails(None, ignite.test_resumed_running_loss_equals_the_continuous_one, faulty, "epoch-end")


def test_ignite_whose_switch_does_nothing(plant):
    faulty = plant(TwoEpochs(), ("deterministic=args.deterministic", "deterministic=True"))
    fails(
        "PASS", ignite.test_without_the_deterministic_engine_the_first_resumed_step_differs, faulty
    )


def test_compiled_that_falls_back_to_eager(plant):
    class Short(Compiled):
        epochs = 1

    faulty = plant(
        Short(),
        (
            "    model.train()\n",
            '    model.train()\n    torch.compiler.set_stance("force_eager")\n',
        ),
        (
            'loss = model(batch)["loss"]',
            'loss = model(batch)["loss"] * (1.001 if args.backend != "eager" else 1)',
        ),
        ('"hits": hits.sum()', '"hits": hits[1::2].sum()'),
    )
    fails("all of step 1 ran eagerly", compiled.test_every_step_was_really_compiled, faulty)
    fails("gradient-scale", compiled.test_compiled_follows_eager_up_to_rounding, faulty)
    fails("FAIL  metric: accuracy", compiled.test_accuracy_clears_the_floor, faulty)
