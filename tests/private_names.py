"""The libraries' private names that the probe declares, and those that its code has."""

import ast
import importlib
import pkgutil
import re
from pathlib import Path

from harness.probe import hooks
from harness.probe.inspection import patches as inspecting
from harness.probe.inspection import start
from harness.probe.replay import choice, pins, watcher

PACKAGE = Path(hooks.__file__).parents[2]
# Dynamo's guards have no underscore, but lie in a private module.
_PRIVATE = re.compile(r"_[A-Za-z]\w*(?<!__)|TensorGuards")


def patches():
    names = (each.name for each in pkgutil.iter_modules(hooks.__path__))
    modules = [
        watcher,
        inspecting,
        *(importlib.import_module(f"{hooks.__name__}.{name}") for name in names),
    ]
    found = [patch for module in modules for patch in getattr(module, "PATCHES", ())]
    found += start.READS
    return [*found, *choice.WATCHING, *choice.PERTURBING, *pins.PINS.values(), pins.COMPILER]


def declared():
    """The kinds of evidence that rest on each name."""
    found = {}
    for patch in patches():
        for part in re.split(r"[.:|]", ".".join([patch.target, *patch.reads])):
            # `os._exit` is documented.
            if _PRIVATE.fullmatch(part) and part != "_exit":
                found.setdefault(part, set()).add(patch.evidence)
    return found


def used(source):
    """Attributes of anything but the own object, imported names, and strings that could be looked up."""
    words = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self") | ast.Call(func=ast.Name(id="super"))):
                pass
            case ast.Attribute(attr=word) | ast.alias(name=word) | ast.Constant(value=str(word)):
                words.append(word)
            case ast.ImportFrom(module=str(word)):
                words.append(word)
    parts = (part for word in words for part in re.split(r"[.:|]", word))
    return set(filter(_PRIVATE.fullmatch, parts))
