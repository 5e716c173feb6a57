"""MNIST with early stopping by Ray Tune."""

import json

import pytest

import harness

pytestmark = pytest.mark.tune

one_at_a_time = pytest.mark.parametrize("tune_scenario", [1], ids=["one-at-a-time"], indirect=True)


def read_trials(run):
    return json.loads((run.directory / "trials.json").read_text())


def stopped_by(scenario):
    """The accuracies of each trial, by the rule that ended it."""
    found = {"target": [], "limit": [], "scheduler": []}
    for trial in read_trials(scenario.training.run()):
        accuracies = trial["accuracies"]
        if accuracies[-1] >= scenario.target:
            found["target"].append(accuracies)
        elif len(accuracies) >= scenario.max_iterations:
            found["limit"].append(accuracies)
        else:
            found["scheduler"].append(accuracies)
    return found


def test_no_trial_errors(tune_scenario):
    run = tune_scenario.training.run()
    trials = read_trials(run)
    assert [trial["error"] for trial in trials] == [None] * tune_scenario.samples
    # Each trial really trained for as long as it says.
    reported = [len(trial["accuracies"]) * tune_scenario.steps_per_iteration for trial in trials]
    assert [training.last_step for training in run.trace.trainings] == reported


def test_scheduler_stops_weak_trials_early(tune_scenario):
    trials = stopped_by(tune_scenario)
    assert trials["scheduler"], "the scheduler stopped no trial"
    for stopped in trials["scheduler"]:
        rung = len(stopped) - 1
        rivals = [other[rung] for group in trials.values() for other in group if other[rung:]]
        assert stopped[rung] < max(rivals), f"the best trial was stopped at iteration {rung + 1}"


def test_iteration_limit_stops_trials(tune_scenario):
    lengths = {len(accuracies) for accuracies in stopped_by(tune_scenario)["limit"]}
    assert lengths == {tune_scenario.max_iterations}


@one_at_a_time
def test_target_stops_trials(tune_scenario):
    trials = stopped_by(tune_scenario)
    early = [each for each in trials["target"] if len(each) < tune_scenario.max_iterations]
    assert early, f"no trial was stopped by reaching {tune_scenario.target}"
    for accuracies in (each for group in trials.values() for each in group):
        assert max(accuracies[:-1], default=0) < tune_scenario.target, "one went on after that"


def test_best_trial_clears_the_floor(tune_scenario):
    floor = tune_scenario.floor
    harness.check_metric(tune_scenario.training, "best_accuracy", at_least=floor).require()


@one_at_a_time
def test_best_checkpoint_reproduces_its_accuracy(tune_scenario):
    metrics = tune_scenario.training.run().metrics
    assert metrics["reloaded_accuracy"] == metrics["best_accuracy"]


def test_seeded_search_repeats(tune_scenario):
    # ASHA decides as results arrive, so how far a trial gets repeats only without concurrency.
    in_order = tune_scenario.concurrency == 1
    verdict = harness.check_rerun(tune_scenario.training, same_length=in_order).require()
    first, second = map(read_trials, verdict.runs)
    assert [trial["config"] for trial in first] == [trial["config"] for trial in second]
    assert first == second or not in_order
