"""A training on a GPU that is not the current one, or on MPS, with stand-ins for their RNGs."""

from types import SimpleNamespace

import pytest
import torch

import harness
from harness.probe.state import identity, memory
from tests.scripts import STEP, WITHOUT_DROPOUT, causes, steps_of

# Only the probe is told that the weights are elsewhere. The script draws from the last device.
STAND_INS = """
from types import SimpleNamespace
from _training_harness.probe.state import device_rngs

devices = [torch._C.Generator().manual_seed(number) for number in range(3)]
library = getattr(torch, KIND)
library.get_rng_state = lambda device=0: devices[device].get_state()
library.set_rng_state = lambda state, device=0: devices[device].set_state(state)
torch.cuda.is_initialized, device_rngs._has_mps = lambda: KIND == "cuda", lambda: KIND == "mps"
torch.cuda.is_current_stream_capturing = lambda: False
real = device_rngs.find_weights
device_rngs.find_weights = lambda: [
    SimpleNamespace(is_cuda=KIND == "cuda", is_mps=KIND == "mps", get_device=lambda at=at: at)
    for at, _ in zip(PLACES, real())
]
"""


def training_on(loop, kind, places, **parts):
    return loop(
        data=f"KIND, PLACES = {kind!r}, {places}\n{STAND_INS}",
        model=WITHOUT_DROPOUT,
        step=f"x = x + torch.rand(8, generator=devices[PLACES[-1]]){STEP}",
        epochs=2,
        **parts,
    )


@pytest.mark.parametrize(("kind", "places"), [("cuda", [1]), ("cuda", [1, 2]), ("mps", [0])])
def test_a_lost_generator_is_named_and_confirmed(loop, kind, places):
    verdict = harness.check_resume(training_on(loop, kind, places))
    assert causes(verdict) == {"rng-torch"}
    assert f"torch.{kind}.get_rng_state(" in verdict.causes[0].fix


def test_the_generator_of_an_unused_gpu_is_not_recorded(loop):
    def recorded(**parts):
        return [
            step.rng["torch cuda"] for step in steps_of(training_on(loop, "cuda", [1], **parts))
        ]

    assert recorded() == recorded(after_step="devices[0].seed()")


def test_the_name_and_the_memory_are_not_the_current_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device=0: [0, 5000][device])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: ["T4", "H100"][device.index])
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 9)
    weight = SimpleNamespace(is_cuda=True, device=torch.device("cuda:1"))
    assert identity.environment([weight])["cuda"]["device"] == "H100"
    assert memory.peaks()[1] == 5000
