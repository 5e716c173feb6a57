"""Options that have an ini key too, and their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

#: Takes the name after `--harness-`, the help, and argparse's keywords.
Add = Callable[..., None]


def adder(parser: pytest.Parser) -> Add:
    group = parser.getgroup("harness", "training-harness")

    def add(name: str, help: str, **how: Any) -> None:
        group.addoption(f"--harness-{name}", help=help, default=None, **how)
        kind: Any = "bool" if how.get("action") else "string"
        parser.addini(f"harness_{name.replace('-', '_')}", help, type=kind)

    return add


def setting(config: pytest.Config, name: str) -> Any:
    return config.getoption(f"harness_{name}") or config.getini(f"harness_{name}")


def path_setting(config: pytest.Config, name: str) -> Path | None:
    if not (value := setting(config, name)):
        return None
    is_from_ini = config.inipath and not config.getoption(f"harness_{name}")
    base = config.inipath.parent if config.inipath and is_from_ini else config.invocation_params.dir
    return base / Path(value).expanduser()
