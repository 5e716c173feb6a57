"""What a library may see of the program as it loads, in forms that show a change."""

import itertools
import os
import pickle
import random
import sys
import zlib
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from . import sites
from .keys import key_of

_NO_LIBRARIES = sys.stdlib_module_names | {
    "__main__",
    "_training_harness",
    "_training_harness_server",
}


def settings() -> object:
    """What a library may draw from or go by as it loads."""
    found: list[object] = [os.stat(".").st_ino, random.getstate()]
    if numpy := sys.modules.get("numpy.random"):
        found.append(pickle.dumps(numpy.get_state(legacy=False)))
    if torch := sys.modules.get("torch"):
        found.append(torch.default_generator.get_state().tolist())
    return found, modes()


def modes() -> object:
    torch = sys.modules.get("torch")
    return torch and (torch.get_default_dtype(), torch.get_default_device())


def is_installed(module: str) -> bool:
    facts = sites.facts_of(sys.modules.get(module))
    is_real = getattr(facts.get("__spec__"), "name", None) == module
    return is_real and sites.is_installed(facts.get("__file__") or "")


def checksum(modules: Sequence[str]) -> int:
    """It differs if one of them has a function, class or constant in another's place."""
    # A lazy module gains names as it is used.
    plain = [each for each in map(sys.modules.get, modules) if type(each) is ModuleType]
    named = ((name, value) for each in plain for name, value in vars(each).items())
    # A package gains its modules as they load.
    own = ((n, v) for n, v in named if n[:1] != "_" and not issubclass(type(v), ModuleType))
    origins = sorted((name, _origin(name, value)) for name, value in own)
    return zlib.crc32(repr(origins).encode())


def _origin(name: str, value: Any) -> str:
    # Other values may be times or ids.
    if name.isupper() and type(value) in (bool, int, float):
        return repr(value)
    if type(value) is FunctionType:
        return value.__code__.co_filename
    return str((value if issubclass(type(value), type) else type(value)).__module__)


class Code:
    """A hash that changes if a library is loaded, blocked or patched."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._count = 0
        self._namespaces: list[dict[str, Any]] = []

    def hash(self) -> int:
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            if name.partition(".")[0] not in _NO_LIBRARIES:
                facts = sites.facts_of(sys.modules.get(name))
                is_installed = sites.is_installed(facts.get("__file__") or "")
                self._count += is_installed or not facts.get("__spec__")
                if is_installed and name.count(".") <= 2 and "._" not in name:
                    self._namespaces.append(facts)
        values = itertools.chain.from_iterable(map(dict.values, self._namespaces))
        return hash((self._count, *map(key_of, values)))
