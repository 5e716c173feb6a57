"""The manual's examples run, and it names all that there is."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

import harness
from harness.cli import parser
from tests.scripts import FIXTURES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
START = ROOT / "docs" / "start.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "session", [each for page in PAGES if page != START for each in blocks(page, "console")]
)
def test_a_session_that_is_shown_is_real(cli, monkeypatch, session):
    change_folder, command, *printed = session.splitlines()
    monkeypatch.chdir(ROOT / change_folder.removeprefix("$ cd "))
    assert cli(*shlex.split(command)[2:])[2].splitlines() == printed


def test_the_first_steps_lead_to_a_pass(write):
    def shell(command):
        return subprocess.run(command, shell=True, stdout=subprocess.PIPE, text=True, check=False)

    for language, text in re.findall(r"(?s)```(\w+)\n(.*?)```", START.read_text()):
        if language == "python":
            write(text, "train.py")
        elif language == "diff":
            old, new = (
                "".join(line[1:] for line in text.splitlines(True) if line[0] != other)
                for other in "+-"
            )
            assert old in Path("train.py").read_text()
            write(Path("train.py").read_text().replace(old, new), "train.py")
        elif language == "console":
            for command, printed in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", text):
                assert shell(command).stdout == printed
        elif language == "yaml":
            assert shell(yaml.safe_load(text)["jobs"]["check"]["steps"][-1]["run"]).returncode == 0
    assert "3 passed" in shell("pytest -p no:cacheprovider").stdout
    assert sorted(path.name for path in Path().iterdir()) == ["pyproject.toml", "train.py"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_is_understood_and_every_link_leads_somewhere(page):
    text = page.read_text().replace("\\\n", "")
    for command in re.findall(r"(?m)(?:^|\| `)harness ((?!suite)[^`\n…]+)(?:$|` \|$)", text):
        parser.parse(shlex.split(command, comments=True))
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


def test_the_pytest_examples_pass(pytester, one_hash_seed):
    source = (FIXTURES / "faults" / "ema.py").read_text().replace("args.fixed", "True")
    pytester.makepyfile(train=source)
    examples = blocks("README.md", "python") + blocks("docs/your-script.md", "python")
    pytester.makepyfile(**{f"test_{number}": code for number, code in enumerate(examples)})
    pytester.runpytest_subprocess().assert_outcomes(passed=3 + 2 + 4)


@pytest.mark.parametrize(
    ("page", "name", "printed"),
    [("formats", "step", "rank 0 24 ["), ("warm-starts", "harness", ""), ("devices", "ACME", "")],
)
def test_the_other_examples_run(loop, capsys, page, name, printed):
    (code,) = blocks(f"docs/{page}.md", "python")
    names = {"harness": harness} | ({"run": loop().run()} if "run." in code else {})
    exec(code, names)
    assert name in names
    assert printed in capsys.readouterr().out


def test_the_resume_examples_run_and_the_loop_resumes_exactly(write, one_hash_seed):
    loop, *others = blocks("docs/resume.md", "python")
    training = harness.Training(f"python {write(loop)} {{dir}}", expected_steps=9)
    assert harness.check_resume(training, crash_at=6).require().steps_compared == 4
    for code in others:
        exec(code, {})
