"""The values in a progress bar count, also where other lines print the step."""

import io
import itertools
import random

import pytest
from tqdm import tqdm

import harness
from tests.logs import loss, save

LENGTH = 20


def console(first=1, last=3 * LENGTH, *, drawn_every=1, has_initial=True, changed=None):
    """A real bar for each epoch, and a printed line for every tenth step."""
    output = io.StringIO()
    options = {"mininterval": 0, "miniters": drawn_every, "file": output}
    for _, group in itertools.groupby(range(first, last + 1), lambda step: (step - 1) // LENGTH):
        steps = list(group)
        done = (steps[0] - 1) % LENGTH
        counts = {"initial": done, "total": LENGTH} if has_initial else {"total": LENGTH - done}
        with tqdm(**counts, **options) as bar:
            for step in steps:
                bar.set_postfix(kl=loss(step + 100) + (step == changed), refresh=False)
                bar.update()
                if step % 10 == 0:
                    output.write(f"\nstep {step}: loss {loss(step)}\n")
    return output.getvalue()


@pytest.fixture
def compare(tmp_path):
    return lambda *logs: harness.check_files(*map(save, (tmp_path / "a", tmp_path / "b"), logs))


OTHER_RUNS = {
    "the same": lambda **o: console(**o),
    "drawn less often": lambda **o: console(drawn_every=3, **o),
    "resumed at an epoch": lambda **o: console(21, **o),
    "resumed within one": lambda **o: console(31, **o),
    "resumed, counting from 0": lambda **o: console(31, has_initial=False, **o),
    "crashed and appended to": lambda **o: console(1, 37) + console(21, **o),
    "crashed just after a save": lambda **o: console(1, 34) + console(31, **o),
}


@pytest.mark.parametrize("other", OTHER_RUNS.values(), ids=OTHER_RUNS)
def test_only_a_changed_drawing_fails(compare, other):
    assert compare(console(), other()).verdict == "pass"
    verdict = compare(console(), other(changed=46))
    assert (verdict.verdict, verdict.first_step) == ("fail", 40)
    assert "kl in 'bar'" in verdict.summary


def test_the_bars_of_an_appended_log_are_held_against_each_other(compare):
    assert compare(console(1, 57) + console(21)).verdict == "pass"
    assert compare(console(1, 57) + console(21, changed=46)).verdict == "fail"


def quick_bars(monkeypatch, first, seed, *, epoch_in, leave, changed=None):
    """Real bars over iterables, whose counts follow a clock of some eight steps a drawing."""
    output, clock, now = io.StringIO(), random.Random(seed), [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])

    def run(title, steps):
        for step in (bar := tqdm(steps, desc=title, file=output, leave=leave)):
            now[0] += clock.uniform(0.005, 0.02)
            bar.set_postfix(loss=str(loss(step) + (step == changed)))

    for epoch in range(first, 5):
        named = {epoch_in: f"Epoch {epoch} "}
        output.write(named.get("heading", "") + "\n")
        run(named.get("title", "Training"), range(40 * epoch - 39, 40 * epoch + 1))
        run("Evaluating", range(1000 * epoch, 1000 * epoch + 12))
        output.write(f"{named.get('summary', '')}val_acc={loss(epoch) + (epoch == changed)}\n")
    return output.getvalue()


@pytest.mark.parametrize("leave", [True, False])
@pytest.mark.parametrize("epoch_in", ["heading", "title", "summary"])
def test_every_value_that_a_quick_bar_draws_counts(tmp_path, monkeypatch, epoch_in, leave):
    options = {"epoch_in": epoch_in, "leave": leave}
    whole = save(tmp_path / "a", quick_bars(monkeypatch, 1, 0, **options))

    def against(first, changed=None):
        text = quick_bars(monkeypatch, first, 1, changed=changed, **options)
        return harness.check_files(whole, save(tmp_path / "b", text))

    against(1).require()
    against(3).require()
    for step in (81, 101, 102, 103, 120, 160):
        assert against(3, step).first_step == step
    assert against(3, 3011).first_step == 120
    assert "differ at epoch 3" in against(3, 3).summary


def test_a_slow_bar_has_one_series_for_a_value(tmp_path):
    output = io.StringIO()
    for step in (bar := tqdm(range(1, 9), file=output, mininterval=0)):
        bar.set_postfix(loss=loss(step))
    log = save(tmp_path / "a", output.getvalue())
    assert [*harness.check_files(log, log).require().details["series"]] == ["loss"]
