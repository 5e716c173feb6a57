"""Turns a fork into the interpreter that was asked for.

It must do what a fresh one would. Where that is not certain it becomes one.
"""

import builtins
import fcntl
import importlib.machinery
import json
import os
import runpy
import signal
import sys
import sysconfig
from types import ModuleType
from typing import Any, NoReturn

from ...protocol import warm
from ...protocol.folder import VARIABLE
from .. import start
from ..runtime import sites, view
from ..runtime.prologue import Prologue
from . import loading

_BOOT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "boot")


def become(request: dict[str, Any], files: list[int]) -> None:
    _take_files(files, request["files"])
    for number in request["ignored"]:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
    if request.get("view"):
        view.enter(*request["view"])
    os.chdir(request["cwd"])
    environment, words, home = request["environment"], request["words"], request["home"]
    os.environ.clear()
    os.environ.update(environment)
    warm.apply(loading.variables)

    def start_cold(**more: str) -> NoReturn:
        environment.pop(warm.ADDRESS, None)
        os.execvpe(words[0], words, environment | more)

    is_module = words[1] == "-m"
    if is_module and not hasattr(runpy, "_run_module_as_main"):
        start_cold()
    paths = [home, *(path for each in loading.loaded for path in each.statement.paths)]
    if _has_site_hooks() or any(map(_shadows_a_module, paths)) or sys.flags.safe_path:
        start_cold()
    if parent := request.get("parent"):
        _pass_for_a_child_of(parent)
    _draw_fresh_seeds()
    start.join_from_fork(environment[VARIABLE])
    sys.path.insert(0, home)
    sys.orig_argv = words
    # A user who declares what to preload vouches that it may be loaded before the script runs.
    if program := request["learner"]:
        prologue = Prologue(program, home, loading.loaded, learns=request["learns"])
        learner = {warm.LEARNER: json.dumps([program, home])} if request["learns"] else {}
        prologue.guard(lambda: start_cold(**learner), has_guessed_torch=loading.has_guessed_torch)
        prologue.follow()
    _run_main(words, is_module)


def _take_files(received: list[int], numbers: list[int]) -> None:
    # First out of the way, since one may have come in under the number that another is to get.
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in received]
    for file in received:
        os.close(file)
    for file, number in zip(moved, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)


def _pass_for_a_child_of(parent: int) -> None:
    """Ranks may find each other by their parent's id."""
    own, real = os.getpid(), os.getppid
    os.getppid = lambda: parent if os.getpid() == own else real()


def _has_site_hooks() -> bool:
    """They ran in the server, before this run and its folder existed."""
    files = (
        getattr(sys.modules.get(n), "__file__", "") for n in ("sitecustomize", "usercustomize")
    )
    known = (sysconfig.get_path("stdlib"), _BOOT)
    return "coverage" in sys.modules or any(file and not file.startswith(known) for file in files)


def _shadows_a_module(home: str) -> bool:
    """A fresh interpreter would import the user's file where this one has a library's loaded."""
    listed = os.listdir(home) if os.path.isdir(home) and not sites.is_installed(home) else []
    names = {name.removesuffix(".py") for name in listed if name != "__main__.py"} & {*sys.modules}
    specs = (importlib.machinery.PathFinder.find_spec(name, [home]) for name in names)
    return any(spec and spec.loader for spec in specs)


def _draw_fresh_seeds() -> None:
    # Python's own RNG does this by itself after a fork.
    sys.modules["torch"].default_generator.seed()
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()


def _run_main(words: list[str], is_module: bool) -> None:
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.modules["_training_harness_server"] = sys.modules["__main__"]
    sys.modules["__main__"] = main
    if is_module:
        sys.argv = ["-m", *words[3:]]
        runpy._run_module_as_main(words[2])  # type: ignore[attr-defined]
        return
    sys.argv = words[1:]
    main.__file__ = os.path.abspath(words[1])
    main.__loader__ = importlib.machinery.SourceFileLoader("__main__", main.__file__)
    with open(main.__file__, "rb") as file:
        code = compile(file.read(), main.__file__, "exec", dont_inherit=True)
    exec(code, vars(main))
