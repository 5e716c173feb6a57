"""Each script in fixtures/faults fails with the right causes, and passes once repaired."""

import shlex
import tomllib

import pytest

from tests.scripts import FIXTURES

FOLDER = FIXTURES / "faults"
CASES = {case["name"]: case for case in tomllib.loads((FOLDER / "cases.toml").read_text())["case"]}


@pytest.mark.parametrize("name", CASES)
def test_planted_fault(request, cli, monkeypatch, name):
    monkeypatch.chdir(FOLDER)
    case = CASES[name]
    if "clock" in case["causes"]:
        request.getfixturevalue("paced")

    status, answer, output = cli(*shlex.split(case["args"].replace("{fixed}", "")))
    assert (status, answer["verdict"]) == (1, "fail"), output
    assert {cause["id"] for cause in answer["causes"]} == set(case["causes"]), output
    assert answer["first_step"] == case.get("first_step", answer["first_step"]), output
    assert all(cause["confirmed"] != (answer["check"] == "audit") for cause in answer["causes"]), (
        output
    )

    status, answer, output = cli(*shlex.split(case["args"].replace("{fixed}", "--fixed")))
    assert (status, answer["verdict"], answer["causes"]) == (0, "pass", []), output
    assert answer["steps_compared"] > 0
