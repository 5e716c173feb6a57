"""Puts what two checkpoints differ in into a verdict."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from ..errors import NoVerdict
from ..picture import Picture
from ..tolerance import Tolerance
from ..verdict import Verdict
from ..wording import counted, first_of
from .compare import Findings

#: For each part of the checkpoint, and of the parts. The JSON has them all.
_LISTED = 8
#: What ends the name of a part: the first dot, unless it is in the name of a folder's file.
_PART = re.compile(r"/|\.(?!\w+/)")


def verdict_on(found: Findings, a: Path, b: Path, tolerance: Tolerance) -> Verdict:
    gaps, total = found.gaps, len(found.compared)
    lone = len(found.only_in_a) + len(found.only_in_b)
    if not total and not lone:
        raise NoVerdict("the checkpoints have no entry left to compare")
    agreement = "within the tolerance" if any(tolerance) else "equal"
    if gaps:
        head = f"{len(gaps):,} of {_entries(total)} {'differs' if len(gaps) == 1 else 'differ'}"
    else:
        head = f"{_entries(total)} {'is' if total == 1 else 'are'} {agreement}"
        head += f", with {counted(found.tensors, 'tensor')}"
    head += f"; {_entries(lone)} in one checkpoint only" if lone else ""
    lines = [head, *_lines(found, agreement)] if found.differs else [head]
    bars = {name: math.nan if gap.distance is None else gap.distance for name, gap in gaps.items()}
    return Verdict(
        check="",
        verdict="fail" if found.differs else "pass",
        summary="\n".join(map(_printable, lines)),
        notes=tuple(map(_printable, _notes(found))),
        details={
            "kind": "checkpoints",
            "entries_compared": total,
            "differing": [{"name": name, **asdict(gap)} for name, gap in gaps.items()],
            "only_in_a": found.only_in_a,
            "only_in_b": found.only_in_b,
            "set_aside": dict.fromkeys(found.set_aside, "a folder or a time"),
        },
        picture=functools.partial(Picture, labels=(str(a), str(b)), bars=bars),
    )


def _lines(found: Findings, agreement: str) -> Iterator[str]:
    problems = {name: gap and gap.detail for name, gap in found.compared.items()}
    problems |= dict.fromkeys(found.only_in_a, "is only in the first")
    problems |= dict.fromkeys(found.only_in_b, "is only in the second")
    parts: dict[str, list[str]] = defaultdict(list)
    for name, problem in problems.items():
        parts[_PART.split(name)[0]] += [f"{name} {problem}"] if problem else []
    differing = {part: lines for part, lines in parts.items() if lines}
    for part, lines in list(differing.items())[:_LISTED]:
        yield from lines[:_LISTED]
        if len(lines) > _LISTED:
            yield f"and {len(lines) - _LISTED:,} more in {part}"
    if rest := list(differing)[_LISTED:]:
        yield f"and others in {first_of(rest)}; --json lists them all"
    if equal := [part for part in parts if part not in differing]:
        yield f"{agreement}: {_listed(equal)}"


def _notes(found: Findings) -> Iterator[str]:
    if found.renamed:
        ours, theirs = next(iter(found.renamed.items()))
        yield f"{_entries(len(found.renamed))} matched across a prefix, as {ours} with {theirs}"
    if found.set_aside:
        names = _listed(found.set_aside)
        yield f"these folders, times and settings of a resume differ, and were set aside: {names}"
    if found.void:
        yield f"only NaN on both sides, which is no evidence: {_listed(found.void)}"
    if found.left_out:
        yield f"{_entries(found.left_out)} left out by --only or --ignore"
    if found.unread:
        yield f"not checkpoints, so not compared: {first_of(found.unread)}"


def _listed(names: list[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _entries(number: int) -> str:
    return f"{number:,} {'entry' if number == 1 else 'entries'}"


def _printable(line: str) -> str:
    """A name from a file must not move the terminal's cursor, or pass for a line of ours."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
