"""DDP save and load with Lightning."""

import signal
from dataclasses import replace

import pytest

import harness

pytestmark = pytest.mark.lightning


def read_models(scenario):
    """What the trained model and the one loaded from its checkpoint said of themselves."""
    import torch

    models = torch.load(scenario.training.run().directory / "reload.pt")
    return models["trained"], models["loaded"]


def test_accuracy_on_the_whole_test_set(lightning_scenario):
    training = lightning_scenario.training
    harness.check_metric(training, "accuracy", at_least=lightning_scenario.floor).require()
    assert training.run().metrics["test_samples"] == lightning_scenario.test_samples


def test_loaded_model_has_the_same_hyperparameters(lightning_scenario):
    trained, loaded = read_models(lightning_scenario)
    assert trained["hparams"] == {"hidden_units": 1000, "dropout": 0.2, "learning_rate": 0.008}
    assert loaded["hparams"] == trained["hparams"]


def test_loaded_model_predicts_the_same_bits(lightning_scenario):
    trained, loaded = (model["logits"].numpy() for model in read_models(lightning_scenario))
    assert len(trained) == lightning_scenario.test_samples
    differing = sum(a.tobytes() != b.tobytes() for a, b in zip(trained, loaded, strict=True))
    assert not differing, f"the logits of {differing} test digits differ after loading"


def test_ranks_hold_the_same_bits(lightning_scenario):
    harness.check_ranks(lightning_scenario.training).require()


def test_rerun_is_bit_identical(lightning_scenario):
    verdict = harness.check_rerun(lightning_scenario.training).require()
    assert not verdict.differing_metrics


def test_resume_from_an_epoch_is_bit_identical(lightning_scenario):
    epoch = lightning_scenario.steps_per_epoch
    training = replace(lightning_scenario.training, resume_args="--resume {checkpoint}")
    verdict = harness.check_resume(training, crash_at=epoch + 5).require()
    assert verdict.steps_compared == epoch
    assert not verdict.differing_metrics


def test_preempted_job_finds_its_checkpoint_and_is_bit_identical(lightning_scenario):
    training = lightning_scenario.training
    step = lightning_scenario.steps_per_epoch // 2 + 3
    verdict = harness.check_resume(training, crash_at=step, crash=signal.SIGUSR1).require()
    # It saved in the middle of the epoch, at the very step of the signal.
    assert verdict.steps_compared == training.expected_steps - step
    assert not verdict.differing_metrics
