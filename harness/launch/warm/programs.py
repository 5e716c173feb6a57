"""Tells which commands a fork can stand in for, and what their scripts import first."""

import ast
import contextlib
import importlib.machinery
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...protocol.warm import Import

_PYTHON = re.compile(r"python[\d.]*")
_SHEBANG = re.compile(rb"#! *(?:/usr/bin/env +)?((?:\S*/)?python[\d.]*)\s*")
_LAUNCHERS = ("torchrun", "accelerate", "torch.distributed.run", "accelerate.commands.launch")


class Program(NamedTuple):
    #: As `python script.py ...` or `python -m module ...`, with the interpreter's whole path.
    words: list[str]
    cwd: Path

    @property
    def is_module(self) -> bool:
        return self.words[1] == "-m"

    @property
    def name(self) -> str:
        return self.words[2 if self.is_module else 1]

    @property
    def home(self) -> Path:
        """What Python puts first on its path."""
        return self.cwd.resolve() if self.is_module else (self.cwd / self.name).resolve().parent

    @property
    def is_launcher(self) -> bool:
        """It computes nothing, and starts the processes that do."""
        return Path(self.name).name in _LAUNCHERS

    def first_imports(self) -> list[Import]:
        """Those before any other statement, which can be made before anything has been learned."""
        script = os.path.normpath(self.cwd.resolve() / self.name)
        try:
            body = [] if self.is_module else ast.parse(Path(script).read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            return []
        found: dict[tuple[str, ...], Import] = {}
        for module, names, line in _leading_imports(body):
            package = module.partition(".")[0]
            if package in sys.stdlib_module_names:
                continue
            if not _is_installed(package, self.home):
                break
            found.setdefault((module, *names), Import(module, names, script, line, {}, []))
        return [*found.values()]


def program_of(words: Sequence[str], environment: Mapping[str, str], cwd: Path) -> Program | None:
    def find(name: str) -> str | None:
        path = environment.get("PATH")
        return shutil.which(str(cwd / name) if os.sep in name else name, path=path)

    python, rest = find(words[0]), list(words[1:])
    if python and not _PYTHON.fullmatch(Path(words[0]).name):
        rest.insert(0, words[0] if os.sep in words[0] else python)
        python = (named := _interpreter_in(python)) and find(named)
    # As torchrun and Ray start their scripts. With that variable the option changes nothing.
    if rest[:1] == ["-u"] and environment.get("PYTHONUNBUFFERED") == "1":
        del rest[0]
    is_module = len(rest) > 1 and rest[0] == "-m"
    if python and (is_module or (rest and _is_source(cwd / rest[0]))):
        return Program([python, *rest], cwd)
    return None


def _interpreter_in(script: str | Path) -> str | None:
    try:
        with Path(script).open("rb") as file:
            found = _SHEBANG.fullmatch(file.readline(512))
    except OSError:
        return None
    return os.fsdecode(found[1]) if found else None


def _is_source(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_file() and (path.suffix == ".py" or bool(_interpreter_in(path)))
    return False


def _leading_imports(body: list[ast.stmt]) -> Iterator[tuple[str, list[str], int]]:
    for statement in body:
        match statement:
            case ast.Import(names):
                yield from ((each.name, [], statement.lineno) for each in names)
            case ast.ImportFrom(str(module), names, 0):
                yield module, [each.name for each in names], statement.lineno
            case ast.Expr(ast.Constant()):
                pass
            case _:
                return


def _is_installed(package: str, home: Path) -> bool:
    """Here. If the program's Python is another and lacks it, the fork server says so."""
    places = [str(home), sysconfig.get_path("purelib")]
    spec = importlib.machinery.PathFinder.find_spec(package, places)
    return bool(spec and spec.origin and spec.origin.startswith(places[1]))
