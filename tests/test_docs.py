"""The manual's examples run, and it names all that there is."""

import re
import shlex
from pathlib import Path

import harness
from harness.cli import parser
from harness.diagnose.causes import FIXES
from tests.scripts import FIXTURES

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_failure_is_real(cli, monkeypatch):
    (session,) = blocks("README.md", "console")
    change_folder, command, *printed = session.splitlines()
    monkeypatch.chdir(ROOT / change_folder.removeprefix("$ cd "))
    assert cli(*shlex.split(command)[2:])[2].splitlines() == printed


def test_the_pytest_examples_pass(pytester):
    source = (FIXTURES / "faults" / "ema.py").read_text().replace("args.fixed", "True")
    pytester.makepyfile(train=source)
    examples = blocks("README.md", "python") + blocks("docs/your-script.md", "python")
    pytester.makepyfile(**{f"test_{number}": code for number, code in enumerate(examples)})
    pytester.runpytest_subprocess().assert_outcomes(passed=3 + 2 + 4)


def test_every_cause_has_an_entry():
    entries = re.findall(r"(?m)^### (.*)", (ROOT / "docs" / "causes.md").read_text())
    assert sorted(entries) == sorted(FIXES)


def test_the_reference_names_every_option_and_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    options = re.findall(r'"(--[a-z-]+)"', Path(parser.__file__).read_text())
    assert len(options) > 15
    assert [name for name in (*options, *harness.__all__) if name not in reference] == []
