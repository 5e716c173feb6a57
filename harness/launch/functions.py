"""Turns a training that is declared as a function into a command."""

import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import UsageError
from .command import Command

_CALL = Path(__file__).with_name("call.py")
_PLACEHOLDERS = {"directory": "{dir}", "port": "{port}", "device": "{device}", "seed": "{seed}"}


def command_calling(function: Callable[..., object], restart: bool) -> Command:
    name = getattr(function, "__qualname__", "")
    module = sys.modules.get(getattr(function, "__module__", ""))
    if module is None or getattr(module, name, None) is not function or not module.__file__:
        raise UsageError(
            f"{function!r} cannot be found from another process. Define it at the top level of "
            "a module, or give a command."
        )
    parameters = inspect.signature(function).parameters
    values = _PLACEHOLDERS | ({"checkpoint": "{checkpoint}"} if restart else {})
    for parameter in parameters.values():
        is_variable = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if (
            parameter.name not in _PLACEHOLDERS
            and parameter.default is parameter.empty
            and not is_variable
        ):
            raise UsageError(
                f"Give the parameter {parameter.name!r} of {name} a default. Only directory, "
                "port, device, seed and, for a restart, checkpoint are filled in."
            )
    target = {
        # Under its own name, a script's `if __name__ == "__main__"` block would run again.
        "module": "__training__" if module.__name__ == "__main__" else module.__name__,
        "file": module.__file__,
        "function": name,
        "path": sys.path,
    }
    arguments = [f"{key}={value}" for key, value in values.items() if key in parameters]
    # Paths stay readable, so that on a cluster they can be turned into a node's.
    return Command((sys.executable, str(_CALL), json.dumps(target, ensure_ascii=False), *arguments))
