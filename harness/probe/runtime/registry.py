"""The registry of all that the probe changes in a library, and of the private names it reads.

A library may rename any of these. Each is therefore looked up before it is used, and one that is
missing costs its evidence, never the training.
"""

import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ...trace.evidence import Evidence
from . import current
from .imports import when_imported

#: Set this variable, and each process lists its patches on standard error.
DEBUG = "TRAINING_HARNESS_DEBUG"

#: Is given the owner of a patch's target, and the target's name.
Install = Callable[[Any, str], None]


class Patch(NamedTuple):
    """Names are written "module:attribute.attribute". The last may be one of instances.

    An earlier one may be "new|old", where releases of the library differ.
    """

    target: str
    #: What is lost without it. None if the probe then takes a slower, public way.
    evidence: Evidence | None
    #: None for a name that is only read.
    install: Install | None = None
    #: The private names that it needs besides, in modules that are loaded with the target's.
    reads: Sequence[str] = ()


#: By the last part of their names, for the error barrier to look up.
_declared: dict[str, tuple[str, Evidence | None]] = {}
_history: list[str] = []


def reading(evidence: Evidence | None, *names: str) -> list[Patch]:
    return [Patch(name, evidence) for name in names]


def register(patches: Iterable[Patch]) -> None:
    """Install each patch as soon as its module has been imported."""
    for patch in patches:
        module = patch.target.partition(":")[0]
        parts = module.split(".")
        # A module that was renamed is never imported, so its package has to tell.
        for depth in range(1, len(parts)):
            child = ".".join(parts[: depth + 1])
            when_imported(".".join(parts[:depth]), functools.partial(_expect, patch, child))
        when_imported(module, functools.partial(_install, patch))


def explains(error: Exception) -> bool:
    """Whether a declared private name has gone since it was looked up. That is then noted."""
    name = error.name if isinstance(error, AttributeError) else None
    target, evidence = _declared.get(name or "", ("", None))
    if evidence:
        _miss(evidence, target)
    return evidence is not None


def print_history() -> None:
    """A fork inherits patches that were installed before its output had a place to go."""
    if os.environ.get(DEBUG):
        print(*_history, sep="\n", file=sys.stderr)


def _expect(patch: Patch, child: str, package: ModuleType) -> None:
    # A plain module of that name is the user's own, and not the library.
    is_package = "__path__" in vars(package)
    if is_package and child not in sys.modules and importlib.util.find_spec(child) is None:
        _miss(patch.evidence, child)


def _install(patch: Patch, _: ModuleType) -> None:
    if Evidence.STEPS in current.lost:
        return
    for name in (patch.target, *patch.reads):
        owner, attribute = _owner(name)
        is_replaced = patch.install and name == patch.target
        if attribute.startswith("_") and not is_replaced:
            _declared[attribute] = name, patch.evidence
        if owner is None or not (hasattr if is_replaced else _defines)(owner, attribute):
            _miss(patch.evidence, name)
            return
    if patch.install:
        patch.install(*_owner(patch.target))
        _log(f"patched {patch.target}, for {patch.evidence}")


def _owner(name: str) -> tuple[Any, str]:
    module, _, path = name.partition(":")
    *outer, attribute = path.split(".")
    owner: Any = sys.modules.get(module)
    for part in outer:
        found = [getattr(owner, each) for each in part.split("|") if hasattr(owner, each)]
        owner = found[0] if found else None
    return owner, attribute


def _defines(owner: Any, attribute: str) -> bool:
    """Instances get their attributes from methods, so it counts if one of those has the name."""
    if hasattr(owner, attribute):
        return True
    members = (each for kind in getattr(owner, "__mro__", ()) for each in vars(kind).values())
    functions = (inspect.unwrap(each) for each in members if callable(each))
    codes = (each.__code__ for each in functions if inspect.isfunction(each))
    return any(attribute in _names_in(code) for code in codes)


def _names_in(code: CodeType) -> Iterator[object]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else [constant]


def _miss(evidence: Evidence | None, name: str) -> None:
    _log(f"cannot find {name}")
    if evidence:
        current.lose(evidence, f"the probe cannot find {name.replace(':', '.')}")


def _log(text: str) -> None:
    if (line := f"training-harness: {text}") not in _history:
        _history.append(line)
        if os.environ.get(DEBUG):
            print(line, file=sys.stderr)
