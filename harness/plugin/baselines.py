"""The options of baselines and their history."""

import pytest

from .options import Add


def add_options(add: Add) -> None:
    pass


def register(config: pytest.Config) -> None:
    pass
