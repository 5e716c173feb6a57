"""Linear regression with Ray Train."""

from dataclasses import replace

import numpy as np
import pytest

import harness

pytestmark = pytest.mark.linear

two_workers = pytest.mark.parametrize("linear_scenario", [2], ids=["2-workers"], indirect=True)

# float32 stays within 2e-5 of float64 on this schedule. A rate that is 0.1% off leaves it by 1e-3.
ROUNDING = 1e-4


def numpy_schedule(weight, bias, batch, epochs):
    """SGD on y = 2x + 5 in float64, with gradients derived by hand."""
    batches = np.linspace(0, 10, 1000, endpoint=False).reshape(-1, batch)
    for x in np.tile(batches, (epochs, 1)):
        error = weight * x + bias - (2 * x + 5)
        weight -= 0.01 * 2 * np.mean(error * x)
        bias -= 0.01 * 2 * np.mean(error)
        yield {"weight": weight, "bias": bias}


def test_weights_follow_numpy(linear_scenario):
    rank_0 = linear_scenario.training.run().trace.trainings[0]
    start = next(rank_0.steps()).weights_in
    expected = numpy_schedule(
        start["weight"].values[0],
        start["bias"].values[0],
        linear_scenario.global_batch,
        linear_scenario.epochs,
    )
    for step, values in zip(rank_0.steps(), expected, strict=True):
        for name, value in values.items():
            (trained,) = step.weights[name].values
            assert trained == pytest.approx(value, abs=ROUNDING), f"{name} at step {step.number}"


@pytest.mark.parametrize(("name", "true_value"), [("weight", 2), ("bias", 5)])
def test_approaches_the_true_line(linear_scenario, name, true_value):
    low, high = true_value - linear_scenario.tolerance, true_value + linear_scenario.tolerance
    harness.check_metric(linear_scenario.training, name, at_least=low, at_most=high).require()


@two_workers
def test_ranks_hold_the_same_bits(linear_scenario):
    harness.check_ranks(linear_scenario.training).require()


def test_rerun_is_bit_identical(linear_scenario):
    harness.check_rerun(linear_scenario.training).require()


@two_workers
def test_two_workers_agree_with_one(linear_scenario):
    one_worker = replace(linear_scenario, workers=1)
    harness.check_match(one_worker.training, linear_scenario.training, rounding=True).require()


def test_restart_after_a_killed_worker_ends_on_the_same_bits(linear_scenario):
    checkpoint = 2 * linear_scenario.steps_per_epoch
    verdict = harness.check_resume(
        linear_scenario.training, crash_at=checkpoint + 100, crash="kill-worker"
    ).require()
    assert verdict.steps_compared == linear_scenario.training.expected_steps - checkpoint
