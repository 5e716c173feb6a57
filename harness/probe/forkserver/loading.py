"""Makes a program's imports ahead of it, and finds those that a fork could not inherit."""

import contextlib
import functools
import gc
import importlib
import os
import random
import sys
import time
import weakref
from collections import UserList
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...protocol import warm
from ...protocol.warm import Import, Variables
from ..runtime import sites
from ..runtime.prologue import Loaded
from ..runtime.surroundings import checksum
from . import ending

# An optimizer imports Dynamo, which takes as long as torch does.
_ALWAYS = ("torch", "torch._dynamo")
# Asking CUDA for its devices would make it unusable after a fork. With this, NVML is asked.
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
_THREADS_THAT_SURVIVE = ("jemalloc_bg_thd",)

loaded: list[Loaded] = []
#: The variables that were set by the modules which no import of the program's has asked for.
variables: Variables = {}
has_guessed_torch = False

_read: set[str] = set()
_listed: list[str] = []
#: The import that is being made, and what it has done that a fork cannot inherit.
_watched: list[Import] = []
_objections: list[str] = []
_temporary: list[str] = []


class Unfit(BaseException):
    """Not an Exception, which a library might catch."""


def load(request: dict[str, Any]) -> dict[str, Any]:
    """The report for the launcher. If it has "unfit", this process is of no further use."""
    global has_guessed_torch
    # All that is loaded here stays, so looking for garbage in it is time lost.
    gc.disable()
    warm.apply(request["variables"])
    kind, os.environ.__class__ = type(os.environ), _Environment
    statements = [Import(*each) for each in request["imports"]]
    if statements:
        os.chdir(request["cwd"])
    # A server that goes on from another has its hook, and every fork pays for each.
    if statements and not loaded:
        sys.addaudithook(_audit)
    with _on_path([request["home"]] if statements else []), _clock_of(request["turn"]):
        for index, statement in enumerate(statements[len(loaded) :], len(loaded)):
            try:
                loaded.append(_import(statement, request["program"]))
            except BaseException as error:
                return {"unfit": index, "why": repr(error)}
    for path in (path for each in statements for path in each.paths if path in sys.path):
        sys.path.remove(path)
    has_guessed_torch = not any("torch" in {e.statement.package, *e.packages} for e in loaded)
    before = dict(os.environ)
    for name in (*_ALWAYS, *request["declared"]):
        importlib.import_module(name)
    variables.update(warm.changes(before, dict(os.environ)))
    os.environ.__class__ = kind
    # Older versions of torch make this folder as they load, and a server that is killed leaves it.
    instantiator = sys.modules.get("torch.distributed.nn.jit.instantiator")
    if folder := getattr(instantiator, "_TEMP_DIR", None):
        folder.cleanup()
    ending.note_libraries()
    gc.freeze()
    gc.enable()
    return {"read": [*_read], "environment": dict(os.environ), "has_torch": not has_guessed_torch}


@contextlib.contextmanager
def _on_path(paths: list[str]) -> Iterator[None]:
    sys.path[:0] = paths
    yield
    for path in paths:
        sys.path.remove(path)


def _import(statement: Import, program: str) -> Loaded:
    is_lazy = statement.module == warm.LAZY
    if not is_lazy:
        warm.apply(statement.variables)
    sys.path[:0] = [path for path in statement.paths if path not in sys.path]
    environment, packages, held = dict(os.environ), _packages(), _held()
    arguments, vars(sys)["argv"] = sys.argv, _Arguments(program)
    stand_in = weakref.ref(sys.argv)
    seeds = _seeds(prime=True)
    _watched.append(statement)
    (_import_lazy_parts if is_lazy else _execute)(statement)
    _watched.clear()
    sys.argv = arguments
    changed = warm.changes(environment, dict(os.environ))
    # The first fork to end might remove a temporary file.
    kept = [*_held() - held, *filter(os.path.exists, _temporary)]
    kept += ["the arguments"] if stand_in() is not None else []
    if objections := _objections + [f"it keeps {each}" for each in kept]:
        raise Unfit(objections[0])
    if not seeds.items() <= _seeds().items():
        raise Unfit("it seeds an RNG")
    if is_lazy and changed:
        raise Unfit("it sets a variable")
    return Loaded(statement, changed, _packages() - packages)


def _execute(statement: Import) -> None:
    """From the program's own line, by which the probe names an RNG that the library makes."""
    call = f"__import__({statement.module!r}, fromlist={statement.names!r})"
    exec(compile("\n" * (statement.line - 1) + call, statement.file, "exec"), {})


def _import_lazy_parts(parts: Import) -> None:
    """They come after the program's seeding and settings, so they must depend on none of those."""
    from ..state import rngs

    before, earlier = rngs.digests(), set(_read)
    _read.clear()
    for name in parts.names:
        importlib.import_module(name)
    if read := _read & {*parts.variables}:
        raise Unfit(f"it reads {min(read)}")
    if rngs.digests() != before:
        raise Unfit("it draws from an RNG, or makes one")
    if checksum(parts.names) != parts.line:
        raise Unfit("the program replaces something that it has")
    _read.update(earlier)


def _packages() -> set[str]:
    return {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names


def _held() -> set[str]:
    """The threads that a fork would lose, and the files that all forks would share."""
    if len(os.listdir("/proc/self/task")) > 1:
        # A pool that knows of forks, as OpenBLAS's does, stops its threads for one.
        os.waitpid(os.fork() or os._exit(0), 0)
    found = set()
    for path in (*Path("/proc/self/task").glob("*/comm"), *Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            name = os.readlink(path) if path.is_symlink() else path.read_text().strip()
            found |= set() if name in _THREADS_THAT_SURVIVE else {f"{path} {name}"}
    return found


def _seeds(*, prime: bool = False) -> dict[str, object]:
    """A Mersenne Twister that has just been drawn from keeps its words for 600 further draws."""
    numpy, torch = map(sys.modules.get, ("numpy.random", "torch"))
    for rng in filter(None, (random, numpy)) if prime else ():
        rng.seed()
        rng.random()
    found: dict[str, object] = {"python": random.getstate()[1][:-1]}
    found |= {"numpy": numpy.get_state()[1].tobytes()} if numpy else {}
    return found | ({"torch": torch.initial_seed()} if torch else {})


def _refuse(why: str) -> None:
    if _watched:
        _objections.append(why)
        raise Unfit(why)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not _watched:
        return
    if event == "exec" and getattr(args[0], "co_name", None) == "<module>":
        file = args[0].co_filename
        is_own_call = args[0].co_names == ("__import__",)
        if not is_own_call and sites.owner_of(file) == "user" and os.path.isfile(file):
            _refuse(f"it imports {file}")
    elif event in ("tempfile.mkdtemp", "tempfile.mkstemp") and not _caller().startswith("torch."):
        _temporary.append(args[0])
    elif event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        path = "" if isinstance(args[0], int) else os.fsdecode(args[0])
        if path and not os.path.isabs(path):
            _refuse(f"it writes {path}")


class _Arguments(UserList[str]):
    """Each run has other ones, but for the program's name."""

    def __init__(self, program: str) -> None:
        self._program = program

    def __getitem__(self, index: Any) -> Any:
        return self._program if index == 0 else self.data[index]

    @property
    def data(self) -> list[str]:  # type: ignore[override]
        _refuse("it reads the arguments")
        return [self._program]


class _Environment(type(os.environ)):  # type: ignore[misc]
    """Notes the variables that are asked for by name."""

    def __iter__(self) -> Iterator[str]:
        _listed[:] = reversed([*super().__iter__()])
        return reversed(_listed[:])

    def __getitem__(self, name: str) -> Any:
        # To copy or search all variables asks for each in the order of their listing.
        if _listed[-1:] == [name]:
            _listed.pop()
        else:
            _read.add(name)
        is_switch = name == _NVML_CHECK and _caller() == "torch.cuda"
        return "1" if is_switch else super().__getitem__(name)


def _caller() -> str:
    """The innermost module outside the standard library."""
    callers = (frame.f_globals.get("__name__", "") for frame in sites.stack())
    return next((n for n in callers if n.partition(".")[0] not in sys.stdlib_module_names), "")


@contextlib.contextmanager
def _clock_of(turn: int) -> Iterator[None]:
    """The two servers load side by side, so a seed of int(time.time()) would seem to repeat."""

    def shifted(real: Callable[[], Any], second: int) -> Callable[[], Any]:
        def clock() -> Any:
            now = real()
            is_seen = _watched and sites.owner_of(sys._getframe(1).f_code.co_filename) == "library"
            return now - second if is_seen and now // second % 2 != turn else now

        # Unlike a function, a class that keeps it does not bind it as a method.
        return functools.partial(clock)

    real = time.time, time.time_ns
    time.time, time.time_ns = shifted(time.time, 1), shifted(time.time_ns, 10**9)
    yield
    time.time, time.time_ns = real
