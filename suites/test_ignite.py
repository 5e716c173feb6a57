"""Resume determinism with Ignite."""

import functools
from dataclasses import replace

import pytest

import harness

pytestmark = pytest.mark.ignite

by_epoch = pytest.mark.parametrize("ignite_scenario", ["epoch"], ids=["by-epoch"], indirect=True)

# Each crash comes a few steps after the checkpoint that its function gives the step of.
CRASHES = {
    "epoch-end": ("epoch", "kill", lambda epoch, interval: [epoch]),
    "mid-epoch": ("iteration", "exception", lambda epoch, interval: [epoch + interval]),
    "last-step-of-epoch": ("iteration", "kill", lambda epoch, interval: [epoch]),
    "two-crashes": ("iteration", "kill", lambda epoch, interval: [interval, epoch + 2 * interval]),
}
STEPS_LOST = 7

each_crash = pytest.mark.parametrize(
    ("ignite_scenario", "crash"),
    [pytest.param(unit, name, id=name) for name, (unit, _, _) in CRASHES.items()],
    indirect=["ignite_scenario"],
)


@functools.cache
def resumed(scenario, crash):
    """The verdict, and the step of the first checkpoint that it should restart from."""
    _, how, locate = CRASHES[crash]
    checkpoints = locate(scenario.steps_per_epoch, scenario.interval)
    steps = [step + STEPS_LOST for step in checkpoints]
    return harness.check_resume(scenario.training, crash_at=steps, crash=how), checkpoints[0]


@by_epoch
def test_accuracy_clears_the_floor(ignite_scenario):
    floor = ignite_scenario.floor
    harness.check_metric(ignite_scenario.training, "accuracy", at_least=floor).require()


@by_epoch
def test_rerun_is_bit_identical(ignite_scenario):
    harness.check_rerun(ignite_scenario.training).require()


@each_crash
def test_resume_equals_the_continuous_run(ignite_scenario, crash):
    verdict, checkpoint = resumed(ignite_scenario, crash)
    verdict.require()
    assert verdict.steps_compared >= ignite_scenario.training.expected_steps - checkpoint


@each_crash
def test_resumed_log_equals_the_continuous_log(ignite_scenario, crash):
    verdict, checkpoint = resumed(ignite_scenario, crash)
    assert verdict.runs, verdict
    continuous, restart = verdict.runs
    logs = continuous.directory / "run.log", restart.directory / "resume_run.log"
    whole, resumed_log = harness.check_files(*logs).require().details["logs"]
    assert resumed_log["first_step"] == checkpoint + 1
    assert (resumed_log["only_steps"], resumed_log["only_series"]) == (0, [])
    assert whole["only_series"] == []


@each_crash
def test_resumed_running_loss_equals_the_continuous_one(ignite_scenario, crash):
    verdict, _ = resumed(ignite_scenario, crash)
    assert not verdict.require().differing_metrics
    reported = verdict.runs[1].trace.events("metrics")
    assert any("running_loss" in event.details["values"] for event in reported)


@by_epoch
def test_without_the_deterministic_engine_the_first_resumed_step_differs(ignite_scenario):
    plain = replace(ignite_scenario, deterministic=False)
    crash = plain.interval + STEPS_LOST
    verdict = harness.check_resume(plain.training, crash_at=crash, steps_after=STEPS_LOST)
    assert (verdict.verdict, verdict.first_step) == ("fail", plain.interval + 1), verdict
    assert [cause.id for cause in verdict.causes] == ["rng-torch"], verdict
