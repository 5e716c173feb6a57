"""Runs the built-in suites, wherever the package is installed."""

from pathlib import Path

import pytest

_PACKAGE = Path(__file__).parents[1]


def run_suite(arguments: list[str]) -> int:
    # A wheel has them inside the package, and a checkout beside it.
    suites = _PACKAGE / "suites" if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent / "suites"
    settings = Path(__file__).with_name("suite.ini")
    # Neither the configuration nor the conftest.py of the caller's own project applies.
    where = ["-c", str(settings), f"--rootdir={suites}", f"--confcutdir={suites}"]
    return int(pytest.main([*where, str(suites), *arguments]))
