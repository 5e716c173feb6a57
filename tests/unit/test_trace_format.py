import contextlib
import json
import shutil
import struct
import zlib

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.errors import TraceError
from harness.trace.fingerprint import fingerprint
from harness.trace.frames import FORMAT, read_frames
from harness.trace.light import LightStep
from harness.trace.reader import Trace
from tests.scripts import FIXTURES

SAMPLE = FIXTURES / "traces" / "format-1"
LIGHT = SAMPLE.with_name("format-3")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "trace")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_stored_sample_opens_whole(version):
    trace = Trace(SAMPLE.with_name(f"format-{version}"))
    (training,) = trace.trainings
    steps = list(training.steps())
    assert (trace.cut_off, trace.manifest.exit_status) == ([], 0)
    assert [step.number for step in steps] == [1, 2, 3, 4]
    # One step of SGD at 0.25 on (w * x - y)^2 from w = 0, with x = (1, 1) and y = (2, 4).
    assert steps[0].weights_in["weight"].values == (0,)
    assert (steps[0].losses, steps[0].gradients["weight"].values) == ([10], (-6,))
    assert steps[0].weights["weight"].values == (1.5,)
    assert steps[1].optimizer_in["weight:momentum_buffer"].values == (-6,)
    assert steps[0].settings["lr"] == 0.25
    assert [len(batch.samples) for batch in steps[0].data] == [2]
    assert [event.kind for event in training.events()] == ["iterator", "save"] * 2
    assert list(steps[0].rng_variables.values()) == (["private"] if version > 1 else [])


def test_the_stored_light_sample_opens_whole():
    trace = Trace(LIGHT)
    (training,) = trace.trainings
    assert (trace.cut_off, training.last_step, training.has_lost_steps) == ([], 40, False)
    assert [step.number for step in training.steps()] == [*range(1, 17), 32]
    steps = [step for step in training.every_step() if isinstance(step, LightStep)]
    assert [step.number for step in steps] == [*range(17, 32), *range(33, 41)]
    for step in steps:
        # The gradient is 1, so the weight falls by the rate. The loss is the entering weight.
        assert (step.passes, step.loss, step.rate) == (1, -(step.number - 1) / 4, 0.25)
        weight = fingerprint(torch.tensor([[-step.number / 4]]))
        assert step.few == step.whole == zlib.crc32(weight.digest.to_bytes(8, "little"))
        assert step.inputs == 2 * fingerprint(torch.ones(1)).digest % 2**64
        assert step.rates == zlib.crc32(struct.pack("<f", 0.25))
        assert (step.is_finite, step.is_in_eval_mode, step.watch.few) == (True, False, {"weight"})
    assert training.end_state.weights["weight"].values == (-10,)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_light_trace_that_is_cut_or_damaged_gives_only_true_steps(tmp_path, data):
    def numbers(trace):
        steps = (step for training in trace.trainings for step in training.every_step())
        return [s[:-3] + s[-2:] if isinstance(s, LightStep) else s.bits for s in steps]

    copy = shutil.copytree(LIGHT, tmp_path / "light", dirs_exist_ok=True)
    path = max(copy.glob("*.trace"), key=lambda each: each.stat().st_size)
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(content[:at] if data.draw(st.booleans()) else content)
    with contextlib.suppress(TraceError):
        trace = Trace(copy)
        found = numbers(trace)
        assert found == numbers(Trace(LIGHT))[: len(found)]
        assert trace.cut_off or len(found) == 40


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_trace_cut_anywhere_reads_up_to_its_last_whole_step(copy, data):
    (source,) = SAMPLE.glob("*.trace")
    whole = source.read_bytes()
    ends = [frame.end for frame in read_frames(source)]
    size = data.draw(st.integers(0, len(whole)) | st.sampled_from(ends))
    (copy / source.name).write_bytes(whole[:size])
    assert bool(Trace(copy).cut_off) == (size < len(whole))
    steps = [step for training in Trace(copy).trainings for step in training.steps()]
    originals = Trace(SAMPLE).trainings[0].steps()
    assert [s.weights.packed for s in steps] == [next(originals).weights.packed for _ in steps]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_byte_is_never_taken_for_data(copy, data):
    (source,) = SAMPLE.glob("*.trace")
    content = bytearray(source.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    (copy / source.name).write_bytes(content)
    with contextlib.suppress(TraceError):
        trace = Trace(copy)
        steps = [step for training in trace.trainings for step in training.steps()]
        for step, original in zip(steps, Trace(SAMPLE).trainings[0].steps(), strict=False):
            assert step == original
        assert trace.cut_off or len(steps) == 4


def test_a_newer_format_is_refused(copy):
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    with pytest.raises(TraceError, match=r"has trace format 3.*Upgrade"):
        Trace(copy)


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff\x00", b'{"format": 1}'])
def test_a_damaged_manifest_gets_a_clear_error(copy, content):
    (copy / "manifest.json").write_bytes(content)
    with pytest.raises(TraceError, match="cannot be read"):
        Trace(copy)
