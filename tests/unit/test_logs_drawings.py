"""The values in a progress bar count, also where other lines print the step."""

import io
import itertools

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
