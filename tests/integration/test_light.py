"""Light recordings, held against faults whose step is known, and against full recordings."""

import itertools
import os
from dataclasses import replace

import pytest

import harness
from harness.trace.light import LightStep, thinned
from harness.trace.reader import Trace
from tests.integration.test_device_path import AS_ON_A_GPU
from tests.scripts import SHARDED, STEP

# 20 epochs of 6 steps. Steps 1 to 16, 32, 64, and the two after the save at step 90 are full ones.
LONG = {
    "epochs": 20,
    "step": f"n = 6 * epoch + index + 1\n<before>\n{STEP}\n<after>",
    "save": "if epoch == 14: torch.save(state, out / 'state.pt')",
}
NORMED = "model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 3))"
# Its weights seem so slow to read, whatever the load on this machine, that no light step reads all.
HEAVY = {
    "model": """
        model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
        model.table = nn.Parameter(torch.ones(1 << 15))
        from _training_harness.probe.recorder import cadence
        cadence._HOST_SPEED = 1
    """
}
NUDGE = "if n == 50: model[0].weight.data[0, 0] += 1e-3"


@pytest.fixture
def record(loop, tmp_path, monkeypatch):
    """Records the long loop, with lines of its own before and after each step."""
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    names = itertools.count()

    def record(before="", after="", *, light=True, resume="", fails=False, **parts):
        parts = LONG | parts
        parts["step"] = parts["step"].replace("<before>", before).replace("<after>", after)
        training = loop(**parts)
        folder = tmp_path / f"run-{next(names)}"
        training = replace(training, command=f"{training.command} {resume}")
        verdict = harness.record(training, folder, light=light)
        assert verdict.passed != fails, verdict
        return folder

    return record


def found(verdict):
    """The range of a failure's first step, and its causes."""
    assert verdict.verdict == "fail", verdict
    return *verdict.details["light"]["range"], *(cause.id for cause in verdict.causes)


def trainings(folder):
    return Trace(folder / "trace").trainings


def test_a_light_step_is_what_a_full_one_thins_to(record):
    parts = {
        "model": NORMED,
        "setup": "scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)",
        "after_step": "scheduler.step()",
    }
    light, full = record(**parts), record(light=False, **parts)
    (ours,), (theirs,) = trainings(light), trainings(full)
    assert [step.number for step in ours.steps()] == [*range(1, 17), 32, 64, 91, 92]
    for x, y in zip(ours.every_step(), theirs.steps(), strict=True):
        if isinstance(x, LightStep):
            assert None not in x
            assert x == thinned(y, x.watch)._replace(time=x.time)
        else:
            assert (x.bits, x.batches, x.rng["torch"]) == (y.bits, y.batches, y.rng["torch"])
    assert ours.end_state.buffers.bitwise_equal(y.buffers)

    verdict = harness.check_files(full, light).require()
    assert verdict.summary == "no difference in 120 steps, 20 of them seen in full"
    assert verdict.details["light"] == {
        "with_weights": 120,
        "in_full": 20,
        "longest_gap": 31,
        "open_end": 28,
    }
    assert "that passes in between does not show" in str(verdict)
    assert "not compared in the last 28 steps" in str(verdict)
    assert harness.check_files(light, record(**parts)).details["light"]["open_end"] == 0


FAULTS = {
    "learning-rate": "if n == 50: optimizer.param_groups[0]['lr'] = 0.04",
    "data": "if n == 50: x = x + 1",
    "rng-torch": "if n == 50: torch.rand(1)",
    "unknown": NUDGE,
}


def test_a_fault_in_a_light_step_has_its_exact_step(record):
    light, full = record(), record(light=False)
    for id, fault in FAULTS.items():
        other = record(fault)
        for reference in (light, full):
            verdict = harness.check_files(reference, other)
            assert (found(verdict), verdict.first_step) == ((50, 50, id), 50)
            assert verdict.summary == "differs from step 50"
    assert len(verdict.picture().curves["loss"][1].steps) == 120
    shuffled = record(before_epoch="if epoch == 8: torch.rand(1)")
    assert found(harness.check_files(light, shuffled)) == (49, 49, "rng-torch")
    # Inputs that are drawn differ too, and without a later look at the RNGs nothing tells why.
    noisy, drawn = "x = x + torch.rand(1)", "if n == 100: torch.rand(1)"
    for reference in (record(noisy), record(noisy, light=False)):
        verdict = harness.check_files(reference, record(f"{drawn}\n{noisy}"))
        assert found(verdict) == (100, 100, "unknown")
    # In a full step, all is known.
    assert found(harness.check_files(light, record(NUDGE.replace("50", "64")))) == (
        64,
        64,
        "weights",
    )
    scaled = record(step=LONG["step"].replace("loss.b", "(loss * (1 + (n == 64))).b"))
    assert found(harness.check_files(light, scaled)) == (64, 64, "gradient-scale")
    assert found(harness.check_files(light, record(epochs=19))) == (115, 115, "step-count")


def test_what_a_light_step_does_not_read_gets_a_range(record):
    sound = record(model=NORMED)
    for step, span in ((50, (33, 64)), (110, (93, 120))):
        other = record(f"if n == {step}: model[1].num_batches_tracked += 1", model=NORMED)
        verdict = harness.check_files(sound, other)
        assert (found(verdict), verdict.first_step) == ((*span, "buffers"), None)
        assert verdict.summary == "differs from a step between {} and {}".format(*span)

    sound = record(**HEAVY)
    assert harness.check_files(sound, record(**HEAVY)).details["light"]["with_weights"] == 21
    # This weight plays no part in any step.
    hidden = record("if n == 50: model.table.data[7] = 0", **HEAVY)
    assert found(harness.check_files(sound, hidden)) == (33, 64, "unknown")
    assert found(harness.check_files(sound, record(NUDGE, **HEAVY))) == (33, 50, "unknown")
    assert found(harness.check_files(sound, record(FAULTS["data"], **HEAVY))) == (50, 50, "data")


def test_another_loss_with_the_same_weights_is_no_fault(record):
    shifted = record(step=LONG["step"].replace("loss.b", "(loss + 1).b"))
    harness.check_files(record(), shifted).require()


@pytest.mark.parametrize("parts", [{}, SHARDED | {"ranks": 2}], ids=["one rank", "two ranks"])
def test_a_resumed_run_is_held_against_a_continuous_one(record, parts):
    whole = record(**parts)
    parts = parts | {"resume": whole / "dir" / "state.pt"}
    verdict = harness.check_files(whole, record(**parts)).require()
    assert verdict.steps_compared == verdict.details["light"]["with_weights"] == 30
    assert "resumed from state.pt, of step 90" in verdict.summary
    lost = record(restore="optimizer.state.clear()", **parts)
    assert found(harness.check_files(whole, lost)) == (91, 91, "optimizer-state")
    late = record("if n == 111 and rank == ranks - 1: x = x + 1", **parts)
    assert found(harness.check_files(whole, late)) == (111, 111, "data")


def test_a_run_that_restarts_itself_keeps_the_rhythm_of_its_checkpoint(record):
    top = (
        "import os, sys, torch\nif os.fork(): os.wait(); sys.argv.append(sys.argv[1] + '/state.pt')"
    )
    restarted = record(after="if len(sys.argv) == 2 and n == 100: os._exit(0)", top=top)
    first, second = trainings(restarted)
    assert (first.last_step, [step.number for step in second.steps()]) == (100, [91, 92])
    assert harness.check_files(record(), restarted).require().steps_compared == 30


def test_the_end_is_read_whether_the_model_dies_first_or_the_process(record):
    for parts in ({}, {"end": "globals().update(locals())"}):
        assert trainings(record(**parts))[0].end_state.weights
    assert not trainings(record(end="model.half()"))[0].end_state


def test_a_resume_is_aligned_by_the_weights_of_a_light_step(record):
    saved = record() / "dir" / "state.pt"
    verdict = harness.check_files(record(save="pass"), record(resume=saved)).require()
    assert "of step 90" in verdict.summary


def test_saves_are_dated_by_the_step_that_they_hold(record):
    def saving(step):
        keep = f"if n == {step}: best = copy.deepcopy(model.state_dict())"
        return f"{keep}\nif n == 100: torch.save(best, out / 'last.pt')"

    early, late = (record(after=saving(step), **HEAVY) for step in (40, 45))
    saves = Trace(early / "trace").events("save")
    assert [event.details["holds_step"] for event in saves] == [90, 40]
    both = "if n == 64: [torch.save(s, out / 'x.pt') for s in (best, model.state_dict())]"
    saves = Trace(record(after=f"{saving(40)}\n{both}", **HEAVY) / "trace").events("save")
    assert [event.details["holds_step"] for event in saves[:2]] == [40, 64]
    # As by the clock.
    verdict = harness.check_files(early, late).require()
    assert "of step 40 in the first run, and of step 45" in str(verdict)


def test_several_optimizers_are_each_followed(record):
    parts = {
        "optimizer": """
            optimizer = torch.optim.SGD(model[0].parameters(), lr=0.05)
            second = torch.optim.Adam(model[3].parameters())
        """,
        "after_step": "if n % 5 == 0: second.step(); second.zero_grad()",
    }
    sound = record(**parts)
    assert harness.check_files(sound, record(light=False, **parts)).require().steps_compared == 120
    fault = "if n == 50: second.param_groups[0]['lr'] = 0.1"
    assert found(harness.check_files(sound, record(fault, **parts))) == (50, 50, "learning-rate")


def test_marked_steps_are_light_and_hand_written_ones_are_not(record, loop, tmp_path):
    update = "n = 6 * epoch + index + 1\n<before>\nweight += x.mean()\n"
    parts = {"setup": "import harness; weight = torch.zeros(3)"}
    parts["step"] = update + "harness.mark_step(weights={'weight': weight})"
    sound, other = record(**parts), record("if n == 50: x = -x", **parts)
    assert found(harness.check_files(sound, other))[:2] == (50, 50)

    by_hand = STEP.replace("optimizer.step()", "for p in model.parameters(): p.data -= p.grad")
    verdict = harness.record(
        loop(step=by_hand, optimizer="optimizer = model"), tmp_path / "by hand", light=True
    ).require()
    assert "every step was recorded in full" in verdict.notes[0]


def test_an_audit_says_what_it_saw_and_when(record):
    verdict = harness.check_audit(record()).require()
    assert "in 120 steps, 20 of them seen in full" in verdict.summary
    reasons = {each["id"]: each["reason"] for each in verdict.details["unchecked"]}
    assert reasons["repeated-noise"] == "it takes every step in full"

    spoilt = record("if n == 50: x = x / 0")
    assert found(harness.check_audit(spoilt)) == (50, 50, "non-finite")
    assert harness.check_audit(spoilt, steps=49).require().steps_compared == 49
    hidden = record("if n == 110: model.table.data[7] /= 0", **HEAVY)
    assert found(harness.check_audit(hidden)) == (93, 120, "non-finite")
    assert found(harness.check_audit(record("if n == 50: model.eval()"))) == (50, 50, "train-mode")
    layer = record("if n == 50: model[2].eval()")
    assert found(harness.check_audit(layer)) == (33, 64, "train-mode")
    loader = (
        "loader = DataLoader(data, 8, shuffle=True, generator=torch.Generator().manual_seed(0))"
    )
    assert found(harness.check_audit(record(before_epoch=loader))) == (7, 7, "same-shuffle")


def test_an_audit_follows_ranks_whose_full_steps_differ(record):
    parts = SHARDED | {"ranks": 2}
    sound = record(**parts)
    assert len({each.full_steps for each in trainings(sound)}) == 2
    harness.check_audit(sound).require()
    for step in (91, 110):
        drift = record(f"if n == {step} and rank: model[0].weight.data += 1", **parts)
        assert found(harness.check_audit(drift)) == (step, step, "rank-drift")


def test_a_killed_run_never_passes_and_says_how_far_it_agrees(record):
    sound = record()
    kill = "if n == 110: os.kill(os.getpid(), 9)"
    killed = record(after=kill, fails=True)
    verdict = harness.check_files(sound, killed)
    assert verdict.verdict == "inconclusive"
    steps = trainings(killed)[0].last_step
    assert 108 <= steps <= 110
    assert f"as far as both go: no difference in {steps} steps" in str(verdict)
    verdict = harness.check_files(sound, record(NUDGE, kill, fails=True))
    assert "as far as both go: differs from step 50" in str(verdict)

    verdict = harness.check_audit(record("if n == 50: x = x / 0", kill, fails=True))
    assert verdict.verdict == "inconclusive"
    assert "as far as it goes: a fault from step 50 (non-finite)" in str(verdict)


def test_a_full_disk_ends_the_recording_and_not_the_training(record):
    limit = """
        if n == 70:
            import resource
            size = sum(path.stat().st_size for path in out.parent.glob("trace/*.trace"))
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, resource.RLIM_INFINITY))
    """
    cut = record(after_step=limit, end="print('ended at', n)", fails=True)
    assert "ended at 120" in (cut / "output.txt").read_text()
    verdict = harness.check_files(record(), cut)
    assert verdict.verdict == "inconclusive"
    assert "as far as both go: no difference in" in str(verdict)
    # On a disk without any room, the probe cannot even say why.
    next(cut.glob("trace/*.fault")).write_text("")
    assert "broke off, since the disk was full" in harness.check_audit(cut).summary


def test_the_training_is_left_as_it_would_be_alone(record, tmp_path, monkeypatch):
    """It may resume in place, report to its tracker, and save when it is told to end."""
    monkeypatch.delenv("WANDB_MODE", raising=False)
    last = (record() / "dir" / "state.pt").rename(tmp_path / "last.pt")
    before = last.read_bytes()
    setup = "import signal; told = []; signal.signal(signal.SIGUSR1, lambda *_: told.append(1))"
    end = f"""
        os.kill({os.getpid()}, signal.SIGUSR1)
        while not told:
            time.sleep(0.01)
        print(os.environ.get("WANDB_MODE"))
    """
    folder = record(resume=last, save="torch.save(state, path)", setup=setup, end=end)
    assert last.read_bytes() != before
    assert (folder / "output.txt").read_text() == "None\n"


def test_on_a_device_light_steps_wait_for_no_transfer(record):
    on_device = f"""{AS_ON_A_GPU}
    from _training_harness.probe.recorder import light

    light.is_on_host = numbers.is_on_host
    """
    parts = {"loader": "loader = list(DataLoader(data, 8))", "after": "print(n)"}
    folder = record(data=on_device, **parts)
    words = (folder / "output.txt").read_text().split()
    waited = {int(b) for a, b in itertools.pairwise(words) if a == "transfer" and b.isdigit()}
    assert waited == {*range(1, 18), 32, 64, 91, 92}
    verdict = harness.check_files(folder, record(**parts)).require()
    assert verdict.details["light"]["with_weights"] == 120


@pytest.mark.parametrize(("onset", "seen"), [(20, 32), (70, 91), (100, 120)])
def test_light_steps_after_a_nan_are_no_evidence(record, onset, seen):
    verdict = harness.check_files(*(record(f"x = x / (n != {onset})") for _ in range(2)))
    assert f"from step {seen} on, so {121 - seen} of the 120 steps" in str(verdict)
    assert verdict.verdict == ("inconclusive" if onset == 20 else "pass")
