"""Remembers what the programs of earlier runs imported in their prologues."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...protocol.folder import RunFolder
from ...protocol.messages import Learned, Misled
from ...protocol.warm import LAZY, Import

#: Every fork server has these.
_BASIC = ("torch", "numpy")


class Lesson(NamedTuple):
    imports: list[Import]
    #: The versions of the files that made the imports.
    stamps: dict[str, object]


#: By a name for the program, in its part of one command.
_lessons: dict[str, Lesson] = {}


def recall(program: str) -> list[Import] | None:
    lesson = _lessons.get(program)
    if lesson and all(_stamp(file) == stamp for file, stamp in lesson.stamps.items()):
        return lesson.imports
    return None


def learn(folder: RunFolder) -> None:
    """Of several processes of one program, what they have in common counts."""
    told: dict[str, dict[int, list[Import]]] = {}
    for program, pid, fields in folder.posted(Learned):
        told.setdefault(program, {}).setdefault(pid, []).append(Import(*fields))
    for program, processes in told.items():
        stamps = _stamps(each for own in processes.values() for each in own)
        firsts = ({(e.module, *e.names): e for e in own if e.module} for own in processes.values())
        rows = zip(*(each.values() for each in firsts), strict=False)
        # Each rank may set other variables, and none of them may be read by what loads lazily.
        merged = (_as_one(row) if row[0].module == LAZY else row for row in rows)
        common = itertools.takewhile(lambda row: row.count(row[0]) == len(row), merged)
        _lessons[program] = Lesson([row[0] for row in common], stamps)
    for program, count in folder.posted(Misled):
        if program not in told:
            cut_short(program, (recall(program) or [])[:count])


def _as_one(row: Sequence[Import]) -> Sequence[Import]:
    names = dict.fromkeys(sorted(name for each in row for name in each.variables))
    return [row[0]._replace(variables=names)] if all(e.module == LAZY for e in row) else row


def cut_short(program: str, imports: list[Import]) -> None:
    _lessons[program] = Lesson(imports, _stamps(imports))


def worth_loading(imports: list[Import]) -> list[Import]:
    """Without those at the end that a server with torch has made anyway."""
    lazy = [each for each in imports if each.module == LAZY and each.names]
    own = [each for each in imports if each.module != LAZY]
    torch = next((at for at, each in enumerate(own) if each.package == "torch"), -1)
    needed = [
        at
        for at, each in enumerate(own)
        if each.package not in _BASIC or (at <= torch and each.variables)
    ]
    if needed and lazy:
        return own + lazy
    return own[: max(*needed, torch) + 1] if needed else []


def begins_with_torch(imports: list[Import]) -> bool:
    """Then nothing can tell that torch was loaded before the first of them."""
    plain = itertools.takewhile(lambda each: each.package in _BASIC and not each.variables, imports)
    return any(each.package == "torch" for each in plain)


def _stamps(imports: Iterable[Import]) -> dict[str, object]:
    return {each.file: _stamp(each.file) for each in imports if each.file}


def _stamp(file: str) -> object:
    try:
        found = Path(file).stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size
