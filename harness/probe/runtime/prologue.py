"""Follows a program's *prologue*: its imports, until it does something that a library might see.

What is imported there can be loaded ahead of the program. The first run tells the launcher those
imports. In a fork that has them loaded, each must come as it did then, or it starts again cold.
"""

import builtins
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from ...protocol import warm
from ...protocol.messages import Learned, Misled
from ...protocol.warm import Import, Variables
from . import current, life, sites
from .surroundings import Code, checksum, is_installed, modes, settings

_MOST_IMPORTS = 500
# After one of these the program cannot start again, so its prologue ends there.
_EFFECTS = {
    *("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "os.link", "os.chdir"),
    *("subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "socket.connect"),
}
# Dynamo reads these as it loads, which without a fork server is at the first optimizer.
_OF_DYNAMO = (b"TORCHDYNAMO_", b"TORCHINDUCTOR_", b"TORCH_COMPILE")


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
        self._code = Code()
        self._original = builtins.__import__
        self._thread: threading.Thread | None = threading.current_thread()
        self._start_cold: Callable[[], NoReturn] = sys.exit
        self._is_importing = self._awaits_torch = self._can_start_again = False

    def follow(self) -> None:
        self._remember()
        builtins.__import__ = self._import
        sys.addaudithook(self._audit)
        life.training_listeners.append(self._training_begins)

    def guard(self, start_cold: Callable[[], NoReturn], *, has_guessed_torch: bool) -> None:
        """With `has_guessed_torch`, torch was loaded though none of the imports asked for it."""
        self._start_cold, self._awaits_torch = start_cold, has_guessed_torch
        self._can_start_again = True

    @property
    def _pending(self) -> Sequence[Loaded]:
        return self._loaded[self._reached :]

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not (self._can_start_again or self._learns):
            return
        if event in ("os.putenv", "os.unsetenv"):
            # Libraries read variables as they load.
            is_late = self._awaits_torch and not self._pending
            is_for_dynamo = os.fsencode(args[0]).startswith(_OF_DYNAMO) and not self._is_importing
            if is_late or (is_for_dynamo and _is_by_user()):
                self._start_again()
        elif not self._is_importing and _has_effect(event, args):
            if self._pending or self._awaits_torch:
                self._start_again()
            self._learns = self._can_start_again = False

    def _start_again(self) -> None:
        if self._can_start_again:
            self._can_start_again = False
            self._misled()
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
        is_undisturbed = settings() == self._settings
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
            self._known = set(sys.modules), dict(os.environ), modes()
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
            self._start_again()

    def _tell(self, statement: Import) -> None:
        current.folder.post(Learned(self._program, os.getpid(), list(statement)))

    def _misled(self) -> None:
        if self._pending:
            current.folder.post(Misled(self._program, self._reached))

    def _remember(self) -> None:
        self._variables, self._paths = dict(os.environ), [self._home, *sys.path]
        self._settings = settings() if self._learns or self._pending else None
        # What is loaded for a first run stands at the top of its script, with nothing in between.
        self._hash = self._code.hash() if self._learns and not self._pending else None

    def _has_same_code(self) -> bool:
        return self._hash is None or self._code.hash() == self._hash

    def _training_begins(self) -> None:
        self._learns = self._can_start_again = False
        self._misled()
        self._leave()
        if self._known and self._known[2] == modes():
            modules, variables, _ = self._known
            # A module is entered when it has run, so the one that asked for others is after them.
            lazy = [n for n in reversed([*sys.modules]) if n not in modules]
            lazy = [n for n in lazy if n.partition(".")[0] in modules and is_installed(n)]
            since = warm.changes(variables, dict(os.environ))
            self._tell(Import(warm.LAZY, lazy, "", checksum(lazy), since, []))
        self._known = None

    def _leave(self) -> None:
        self._thread, self._awaits_torch = None, False
        if builtins.__import__ == self._import:
            builtins.__import__ = self._original


def _has_effect(event: str, args: tuple[Any, ...]) -> bool:
    if event not in _EFFECTS and not (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        return False
    if str(args[0] if args else "").startswith(str(current.folder.control)):
        return False  # The probe's own message.
    # Python caches what it compiles, and finds its folder for temporary files by trying it.
    caller = sys._getframe(2).f_code
    return "_bootstrap" not in caller.co_filename and caller.co_name != "_get_default_tempdir"


def _is_by_user() -> bool:
    callers = (each for each in sites.stack() if "<frozen" not in each.f_code.co_filename)
    return any(map(sites.is_users, itertools.islice(callers, 1)))


def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names or package == "__main__":
        return False
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(map(sites.is_installed, places))
