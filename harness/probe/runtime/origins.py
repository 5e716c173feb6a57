"""Tells where a process gets its code from, so that a commit is not judged by another's."""

import contextlib
import itertools
import os
import sys
from typing import Any

from ...protocol.messages import Imported
from . import current
from .sites import facts_of

# The module that is about to run is the newest, unless other threads import too.
_NEWEST = 16


def follow() -> None:
    """By an audit hook, since an install may put its own finder ahead of any other."""
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event != "exec" or getattr(args[0], "co_name", None) != "<module>":
        return
    file = args[0].co_filename
    newest = list(itertools.islice(reversed(sys.modules.values()), _NEWEST))
    for module in (*newest, sys.modules.get("__main__")):
        if (facts := facts_of(module)).get("__file__") == file:
            _note(getattr(facts.get("__spec__"), "name", "__main__"), file)
            return


def _note(name: str, file: str) -> None:
    # A package speaks for its modules, unless it is a namespace, whose parts may lie anywhere.
    is_inner = facts_of(sys.modules.get(name.rpartition(".")[0])).get("__file__")
    if not is_inner and file.endswith(".py") and name not in sys.stdlib_module_names:
        with contextlib.suppress(OSError):
            current.folder.post(Imported(name, os.path.realpath(file)))
