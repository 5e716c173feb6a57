"""Follows a program's *prologue*: its imports, until it does something that a library might see.

What is imported there can be loaded ahead of the program. The first run tells the launcher those
imports. In a fork that has them loaded, each must come as it did then, or it starts again cold.
"""

import builtins
import importlib.util
import itertools
import os
import pickle
import random
import sys
import threading
import zlib
from collections.abc import Callable, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

from ...protocol import warm
from ...protocol.messages import Learned, Misled
from ...protocol.warm import Import, Variables
from . import current, life, sites

_MOST_IMPORTS = 500
_NO_LIBRARIES = sys.stdlib_module_names | {
    "__main__",
    "_training_harness",
    "_training_harness_server",
}


class Loaded(NamedTuple):
    """An import that the fork server has made."""

    statement: Import
    #: The variables that it set, and the packages that came with it.
    variables: Variables
    packages: set[str]


class Prologue:
    def __init__(
        self, program: str, home: str, loaded: Sequence[Loaded] = (), *, learns: bool = True
    ) -> None:
        """`home` is what Python puts first on its path, which it may not have done yet."""
        self._program, self._home, self._learns = program, home, learns
        self._loaded = [each for each in loaded if each.statement.module != warm.LAZY]
        self._reached = 0
        self._told: set[tuple[str, ...]] = set()
        #: The modules, variables and modes after the last import that was told.
        self._known: tuple[set[str], dict[str, str], object] | None = None
        self._code = _Code()
        self._original = builtins.__import__
        self._thread: threading.Thread | None = threading.current_thread()
        self._start_cold: Callable[[], NoReturn] = sys.exit
        self._is_importing = False
        self._awaits_torch = False

    def follow(self) -> None:
        self._remember()
        builtins.__import__ = self._import
        life.training_listeners.append(self._training_begins)

    def guard(self, start_cold: Callable[[], NoReturn], *, has_guessed_torch: bool) -> None:
        """With `has_guessed_torch`, torch was loaded though none of the imports asked for it."""
        self._start_cold, self._awaits_torch = start_cold, has_guessed_torch
        if has_guessed_torch:
            sys.addaudithook(self._audit)

    @property
    def _pending(self) -> Sequence[Loaded]:
        return self._loaded[self._reached :]

    def _audit(self, event: str, _: tuple[Any, ...]) -> None:
        """Libraries read variables as they load."""
        if self._awaits_torch and event in ("os.putenv", "os.unsetenv") and not self._pending:
            self._awaits_torch = False
            self._start_cold()

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        def run() -> Any:
            return self._original(name, globals, locals, fromlist, level)

        if not level and name.partition(".")[0] == "torch":
            self._awaits_torch = False
        if self._is_importing or threading.current_thread() is not self._thread:
            return run()
        if not (self._pending or self._learns or self._awaits_torch):
            self._leave()
        elif statement := self._statement(name, fromlist, level, sys._getframe(1)):
            self._is_importing = True
            try:
                return self._take(statement, run)
            finally:
                self._is_importing = False
        return run()

    def _statement(self, name: str, names: Any, level: int, frame: FrameType) -> Import | None:
        file = frame.f_code.co_filename
        # `python -m package` has no line of the user's.
        is_own = sites.is_users(frame) or frame.f_globals.get("__name__") in ("__main__", "runpy")
        if level or not is_own or not _is_library(name.partition(".")[0]):
            return None
        variables = warm.changes(self._variables, dict(os.environ))
        paths = [str(path) for path in sys.path if path not in self._paths]
        return Import(name, list(names or ()), file, frame.f_lineno, variables, paths)

    def _take(self, statement: Import, run: Callable[[], Any]) -> Any:
        key = statement.module, *statement.names
        if key in self._told:
            if self._learns:
                self._tell(statement._replace(module="", variables={}, paths=[]))
            return run()
        self._learns = self._learns and self._has_same_code() and len(self._told) < _MOST_IMPORTS
        if not (self._learns or self._pending):
            return run()
        is_undisturbed = _settings() == self._settings
        self._learns &= is_undisturbed
        if self._pending:
            self._reach(statement, is_undisturbed)
        try:
            module = run()
        except BaseException:
            self._learns = self._learns and self._has_same_code()
            raise
        if self._learns:
            self._tell(statement)
            self._known = set(sys.modules), dict(os.environ), _modes()
        self._told.add(key)
        if is_undisturbed:
            self._remember()
        return module

    def _reach(self, statement: Import, is_undisturbed: bool) -> None:
        expected, variables, _ = self._pending[0]
        is_next = (statement.module, statement.names) == (expected.module, expected.names)
        # A rank inherits what its parent has set, so to set it again changes nothing.
        names = {*expected.variables, *statement.variables}
        is_set = {name: os.environ.get(name) for name in names} == expected.variables
        if is_next and is_undisturbed and is_set and statement.paths == expected.paths:
            warm.apply(variables)
            self._reached += 1
        elif is_next or any(statement.package in each.packages for each in self._pending):
            self._misled()
            self._start_cold()

    def _tell(self, statement: Import) -> None:
        current.folder.post(Learned(self._program, os.getpid(), list(statement)))

    def _misled(self) -> None:
        current.folder.post(Misled(self._program, self._reached))

    def _remember(self) -> None:
        self._variables, self._paths = dict(os.environ), [self._home, *sys.path]
        self._settings = _settings() if self._learns or self._pending else None
        # What is loaded for a first run stands at the top of its script, with nothing in between.
        self._hash = self._code.hash() if self._learns and not self._pending else None

    def _has_same_code(self) -> bool:
        return self._hash is None or self._code.hash() == self._hash

    def _training_begins(self) -> None:
        if self._pending:
            self._misled()
        self._leave()
        if self._known and self._known[2] == _modes():
            modules, variables, _ = self._known
            # A module is entered when it has run, so the one that asked for others is after them.
            lazy = [n for n in reversed([*sys.modules]) if n not in modules]
            lazy = [n for n in lazy if n.partition(".")[0] in modules and _is_installed(n)]
            since = warm.changes(variables, dict(os.environ))
            self._tell(Import(warm.LAZY, lazy, "", checksum(lazy), since, []))
        self._known = None

    def _leave(self) -> None:
        self._thread, self._awaits_torch = None, False
        if builtins.__import__ == self._import:
            builtins.__import__ = self._original


def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names or package == "__main__":
        return False
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(map(sites.is_installed, places))


def _settings() -> object:
    """What a library may draw from or go by as it loads."""
    found: list[object] = [os.stat(".").st_ino, random.getstate()]
    if numpy := sys.modules.get("numpy.random"):
        found.append(pickle.dumps(numpy.get_state(legacy=False)))
    if torch := sys.modules.get("torch"):
        found.append(torch.default_generator.get_state().tolist())
    return found, _modes()


def _modes() -> object:
    torch = sys.modules.get("torch")
    return torch and (torch.get_default_dtype(), torch.get_default_device())


def _is_installed(module: str) -> bool:
    facts = sites.facts_of(sys.modules.get(module))
    is_real = getattr(facts.get("__spec__"), "name", None) == module
    return is_real and sites.is_installed(facts.get("__file__") or "")


def checksum(modules: Sequence[str]) -> int:
    """It differs if one of them has a function or class that was put in another's place."""
    # A lazy module gains names as it is used.
    plain = [each for each in map(sys.modules.get, modules) if type(each) is ModuleType]
    named = ((name, value) for each in plain for name, value in vars(each).items())
    origins = sorted((name, _origin(value)) for name, value in named if callable(value))
    return zlib.crc32(repr(origins).encode())


def _origin(value: Any) -> str:
    if type(value) is FunctionType:
        return value.__code__.co_filename
    return str((value if issubclass(type(value), type) else type(value)).__module__)


class _Code:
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
        return hash((self._count, *map(id, filter(callable, values))))
