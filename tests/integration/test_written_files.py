"""Every file that two runs wrote is compared, by what it holds."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import harness
from harness.launch import workspace
from tests.scripts import WITHOUT_DROPOUT, causes

NOISE = "model(features).detach() + random.random()"
FORGOTTEN_BEST = {
    "setup": "best = 9",
    "save": "torch.save(state | {'best': min(best, [3, 1, 2, 4][epoch])}, out / 'last.pt')",
}


def keeping(how):
    after_save = f"""
        if [3, 1, 2, 4][epoch] < best:
            best = [3, 1, 2, 4][epoch]
            {how}
    """
    return FORGOTTEN_BEST | {"after_save": after_save}


@pytest.mark.parametrize(
    "end",
    [
        f"np.save(out / 'scores.npy', ({NOISE}).numpy())",
        f"torch.save({NOISE}, f'scores-{{time.time()}}.pt')",
        f"import h5py; h5py.File('scores.h5', 'w')['scores'] = ({NOISE}).numpy()",
    ],
    ids=["in its own folder", "under a name with the time", "by native code"],
)
def test_tensors_that_differ_fail_with_their_cause(loop, end):
    training = loop(end=end)
    verdict = harness.check_rerun(training)
    assert (causes(verdict), verdict.first_step) == ({"rng-python"}, None)
    assert verdict.summary.startswith("exact over 24 steps, but ")
    assert "scores" in verdict.difference.detail
    harness.check_rerun(training, allow=["rng-python"]).require()


def test_what_nothing_explains_is_output_and_can_be_allowed(loop):
    training = loop(
        end="np.save(out / 'a.npy', np.frombuffer(open('/dev/urandom', 'rb').read(8), 'u1'))"
    )
    assert [cause.id for cause in harness.check_rerun(training).causes] == ["output"]
    harness.check_rerun(training, allow=["output"]).require()


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ("fwd=spans", []),
        ("fwd=spans, survival_time=np.random.rand(3)", ["rng-numpy"]),
        ("scores=np.random.default_rng(time.time_ns()).random(3)", ["clock"]),
    ],
)
def test_replays_tell_timings_from_predictions(loop, saved, expected):
    training = loop(
        setup="spans = []",
        before_epoch="begun = time.perf_counter()",
        after_epoch="spans.append(time.perf_counter() - begun)",
        end=f"np.savez(out / 'a.npz', {saved})",
    )
    verdict = harness.check_rerun(training)
    assert (verdict.passed, [cause.id for cause in verdict.causes]) == (not expected, expected)


def test_recordings_are_compared_by_their_files_in_the_working_folder_too(loop):
    training = loop(end=f"np.save('scores.npy', ({NOISE}).numpy())")
    for name in "ab":
        harness.record(replace(training, env={"PYTHONHASHSEED": "0"}), name).require()
    assert harness.check_files("a", "b").difference.detail.startswith("./scores.npy")


def test_an_average_kept_as_one_vector(loop):
    vector = "nn.utils.parameters_to_vector(model.parameters()).detach()"
    parts = {"setup": f"mean = {vector}", "after_step": f"mean = mean.lerp({vector}, 0.1)"}
    training = loop(**parts, extend="state['mean'] = mean")
    (found,) = harness.check_resume(training, crash_at=15).causes
    assert (found.id, "epoch-2.pt: mean differs" in found.detail) == ("side-state", True)
    harness.check_resume(training, crash_at=15, allow=["side-state"]).require()


@pytest.mark.parametrize(
    "how",
    [
        "__import__('shutil').copy(out / 'last.pt', out / 'model.pt')",
        "np.savez(out / 'best.npz', **{k: v.half().numpy() for k, v in model.state_dict().items()})",
        "torch.save(state, out / f'{epoch}.bin'); os.system(f'ln -sf {out}/{epoch}.bin {out}/best')",
    ],
    ids=["a copy", "in half precision", "a link"],
)
def test_a_forgotten_best_score_is_found_however_the_model_is_kept(loop, how):
    training = loop({"checkpoint": "last.pt"}, **keeping(how))
    verdict = harness.check_resume(training, crash_at=15, max_runs=0)
    assert [cause.id for cause in verdict.causes] == ["best-model"], verdict
    for id in ("best-model", "side-state"):
        notes = harness.check_resume(training, crash_at=15, allow=[id]).require().notes
        assert any("ends up with the weights" in note for note in notes)


@pytest.mark.parametrize(
    "after_step",
    [
        # The waits grow, so that one of them spans a few steps however busy the machine is.
        """
        time.sleep(0.004)
        if time.monotonic() > due and (epoch, index) < ((3, 3) if start else (2, 0)):
            due, wait = time.monotonic() + wait, wait * 3
            torch.save(model.state_dict(), out / "now.pt")
        """,
        """
        due += 1
        if due % 5 == 0: torch.save(model.state_dict(), out / "now.pt")
        """,
    ],
    ids=["by the clock", "by a count that restarts"],
)
def test_routine_saves_at_other_steps_pass(loop, after_step):
    training = loop(setup="due, wait = 0, 0.01", after_step=after_step)
    verdict = harness.check_resume(training, crash_at=15).require()
    assert any("now.pt ends up with the weights of step" in note for note in verdict.notes)


def test_other_values_are_named_and_what_differs_by_nature_is_not(loop):
    end = """
        import datetime, json, socket
        facts = {"pid": os.getpid(), "host": socket.gethostname(), "at": str(datetime.datetime.now())}
        facts |= {"out": str(out), "took": time.perf_counter(), "begun": time.time()}
        (out / "run.json").write_text(json.dumps(facts))
        (out / "run.log").write_text(f"{facts['at']} saved {out}/a.pt in {facts['took']} s\\n")
        np.savez(out / "timings.npz", seconds=[time.perf_counter()] * 3, stamps=[time.time()] * 3)
        torch.save([random.getstate(), np.random.get_state(), torch.Generator().get_state()], out / "x")
        torch.save({"when": datetime.datetime.now(), "x": torch.ones(2)}, out / "dated.pt")
        (out / "metrics.json").write_text(json.dumps(facts | {"loss": random.random()}))
        (out / "plot.bin").write_bytes(bytes(8) + os.urandom(8))
    """
    verdict = harness.check_rerun(loop(end=end)).require()
    unread, value = verdict.notes
    assert unread.startswith("plot.bin has other bytes, and was not compared")
    assert value.startswith("a value differs in metrics.json: loss is 0.")
    assert [*json.loads(json.dumps(verdict.to_json()))["details"]["files"]["values"]] == [
        "metrics.json"
    ]


@pytest.mark.parametrize(("factor", "expected"), [("1", "pass"), ("1.01", "fail")])
def test_rounding_applies_to_files(loop, factor, expected):
    step = """
        optimizer.zero_grad()
        (nn.functional.cross_entropy(net(x), y) * 3).backward()
        for each in model.parameters(): each.grad /= 3
        optimizer.step()
    """
    end = "np.save(out / 'scores.npy', model(features).detach().numpy() * {})"
    plain = loop(model=WITHOUT_DROPOUT, end=end.format(1))
    rewrite = loop(model=WITHOUT_DROPOUT, step=step, end=end.format(factor))
    verdict = harness.check_match(plain, rewrite, rounding=True, max_runs=0)
    assert (verdict.verdict, verdict.first_step) == (expected, None), verdict


def test_a_file_that_the_other_run_wrote_is_named(loop):
    data = """
        if not os.path.exists("split.npy"): np.save("split.npy", np.random.permutation(48)[:40])
        data = torch.utils.data.Subset(data, np.load("split.npy").tolist())
    """
    verdict = harness.check_rerun(loop(data=data))
    assert verdict.details["reused_files"] == ["split.npy"]
    assert any("split.npy" in note and "--isolate" in note for note in verdict.notes)


def test_runs_that_are_kept_in_the_working_folder_are_not_the_scripts_files(loop):
    with workspace.keep_runs("runs"):
        verdict = harness.check_resume(loop(restore_rng=""), steps_after=2)
    assert (causes(verdict), verdict.notes) == ({"rng-torch"}, ())


def test_a_baseline_covers_the_final_files(loop, tmp_path):
    def check(factor, **options):
        Path("factor").write_text(factor)
        end = "np.save(out / 'scores.npy', model(features).detach().numpy() * int(open('factor').read()))"
        return harness.check_baseline(loop(end=end), "a", folder="kept", history="h", **options)

    check("1", update=True).require()
    check("1").require()
    verdict = check("2")
    assert (verdict.verdict, verdict.difference.name) == ("fail", "scores.npy")
    assert "updated" in check("2", update=True).summary


def test_a_baseline_leaves_out_an_unseeded_model_that_is_never_used(loop):
    def check(**options):
        training = loop(seed="placeholder = nn.Linear(4, 4); torch.manual_seed(0)")
        return harness.check_baseline(training, "a", folder="kept", history="h", **options)

    check(update=True).require()
    assert check().require().summary == "nothing changed in 24 steps"


def test_the_command_line_keeps_few_checkpoints_on_disk(loop, cli, monkeypatch):
    training, sizes = loop(restore_rng="", extend="state['ballast'] = torch.ones(1 << 18)"), []
    root, launch = workspace.scratch_folder().parent, harness.training.launch

    def held():
        files = (path.stat() for path in root.rglob("epoch-*.pt"))
        return sum({each.st_ino: each.st_size for each in files}.values())

    def measured(job, on_wait):
        run = launch(job, on_wait)
        sizes.append(held() - before)
        return run

    before = held()
    monkeypatch.setattr(harness.training, "launch", measured)
    status, answer, _ = cli("resume", "--resume-args", "{checkpoint}", training.command)
    assert (status, answer["causes"][0]["confirmed"]) == (1, True)
    assert 4 << 20 < max(sizes) <= 3 * (4 << 20)
