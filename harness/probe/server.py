"""Loads torch once, and forks a run from itself for each request on its standard input.

A forked run must do what a fresh interpreter would. Where that is not certain it becomes one.
"""

import builtins
import gc
import importlib
import importlib.machinery
import json
import os
import runpy
import select
import signal
import sys
import sysconfig
from types import ModuleType
from typing import Any, NoReturn

from ..trace.plan import VARIABLE
from . import current, start

# An optimizer imports Dynamo, which takes as long as torch does.
_PRELOADED = ("torch", "torch._dynamo")


def main() -> None:
    """Returns in a forked run only, once its script is done, so that Python exits as usual."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    del sys.path[0]
    _preload()
    while line := sys.stdin.readline():
        request = json.loads(line)
        if not (child := os.fork()):
            answers.close()
            _become_run(request)
            return
        print(child, file=answers)
        print(_wait(child), file=answers)
    os._exit(0)


def _preload() -> None:
    # Asking CUDA for its devices would make it unusable after a fork. This way NVML is asked.
    switch = "PYTORCH_NVML_BASED_CUDA_CHECK"
    was_set = switch in os.environ
    os.environ.setdefault(switch, "1")
    for name in _PRELOADED:
        importlib.import_module(name)
    if not was_set:
        del os.environ[switch]
    gc.collect()
    gc.freeze()


def _wait(child: int) -> int:
    while True:
        finished, status = os.waitpid(child, os.WNOHANG)
        if finished:
            return os.waitstatus_to_exitcode(status)
        # Nothing is sent during a run, so readable means that the launcher has died.
        if select.select([sys.stdin], [], [], 0.005)[0]:
            os.killpg(child, signal.SIGKILL)
            os._exit(1)


def _become_run(request: dict[str, Any]) -> None:
    os.setsid()
    os.chdir(request["cwd"])
    with open(os.devnull) as nothing, open(request["output"], "ab") as output:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    environment, words = request["environment"], request["words"]
    for name in (VARIABLE, "PYTHONHASHSEED"):
        os.environ.pop(name, None)
        os.environ.update({name: environment[name]} if name in environment else {})

    def start_cold() -> NoReturn:
        os.execvpe(words[0], words, environment)

    is_module = words[1] == "-m"
    home = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[1]))
    if _has_site_hooks() or _shadows_a_module(home) or sys.flags.safe_path:
        start_cold()
    _draw_fresh_seeds()
    current.join(environment[VARIABLE])
    start.follow_plan()
    _until_torch_is_imported(start_cold)
    sys.path.insert(0, home)
    sys.orig_argv = words
    _run_main(words, is_module)


def _has_site_hooks() -> bool:
    """They ran in the server, before this run and its folder existed."""
    files = (
        getattr(sys.modules.get(n), "__file__", "") for n in ("sitecustomize", "usercustomize")
    )
    known = (sysconfig.get_path("stdlib"), os.path.dirname(__file__))
    return "coverage" in sys.modules or any(file and not file.startswith(known) for file in files)


def _shadows_a_module(home: str) -> bool:
    """A fresh interpreter would import the user's file where this one has a library's loaded."""
    names = {name.removesuffix(".py") for name in os.listdir(home)} & sys.modules.keys()
    specs = (importlib.machinery.PathFinder.find_spec(name, [home]) for name in names)
    return any(spec and spec.loader for spec in specs)


def _draw_fresh_seeds() -> None:
    # Python's own generator does this by itself after a fork.
    sys.modules["torch"].default_generator.seed()
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()


def _until_torch_is_imported(start_cold: Any) -> None:
    """Libraries read variables as they load, so a script that sets one first needs a cold start."""
    original = builtins.__import__
    early = True

    def import_(name: str, *args: Any, **kwargs: Any) -> Any:
        nonlocal early
        if name.partition(".")[0] == "torch":
            early, builtins.__import__ = False, original
        return original(name, *args, **kwargs)

    def audit(event: str, _: tuple[Any, ...]) -> None:
        if early and event in ("os.putenv", "os.unsetenv"):
            start_cold()

    builtins.__import__ = import_
    sys.addaudithook(audit)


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
