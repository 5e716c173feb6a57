"""Carries the verdicts of a pytest run into its reports."""

from pathlib import Path

import pytest


def register(config: pytest.Config, page: Path | None, summary: Path | None) -> None:
    pass
