"""Each scenario trains the same on a GPU as on the CPU, up to rounding."""

from dataclasses import replace

import pytest

import harness
from harness.scenarios.declarations import Compiled, Ignite, Lightning, Linear, Tune
from harness.scenarios.fixtures import require, take_gpus

pytestmark = pytest.mark.gpu

# The two devices' generators give other dropout masks by design.
NO_DROPOUT = "--dropout=0"


def assert_devices_agree(scenario, *arguments, **options):
    declared = (replace(scenario, device=device).training for device in ("cpu", scenario.device))
    on_cpu, on_gpu = (replace(each, command=[*each.command, *arguments]) for each in declared)
    verdict = harness.check_match(on_cpu, on_gpu, rounding=True, **options).require()
    for run, uses_gpu in zip(verdict.runs, (False, True), strict=True):
        # A script that ignored its device would agree with itself.
        used = [bool(next(each.steps()).gpu_memory) for each in run.trace.trainings]
        assert used == [uses_gpu] * len(used)


@pytest.mark.linear
def test_linear(harness_gpu, harness_options):
    require("ray", "ray")
    assert_devices_agree(Linear(device=harness_gpu, scale=harness_options.scale, workers=1))


@pytest.mark.tune
def test_tune(harness_gpu, mnist_settings):
    require("ray", "ray")
    # One digit more or less right can make the scheduler stop a trial at another iteration.
    scenario = Tune(device=harness_gpu, **mnist_settings)
    assert_devices_agree(scenario, allow=["step-count"])


@pytest.mark.lightning
def test_lightning(request, harness_gpu, mnist_settings):
    require("lightning", "pytorch_lightning")
    take_gpus(request, harness_gpu, Lightning.ranks)
    assert_devices_agree(Lightning(device=harness_gpu, **mnist_settings), NO_DROPOUT)


@pytest.mark.ignite
def test_ignite(harness_gpu, mnist_settings):
    require("ignite", "ignite")
    assert_devices_agree(Ignite(device=harness_gpu, **mnist_settings), NO_DROPOUT)


@pytest.mark.compiled
def test_compiled(harness_gpu, mnist_settings):
    assert_devices_agree(Compiled(device=harness_gpu, **mnist_settings))
