"""Compares two checkpoints entry by entry."""

import tempfile
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import NothingChosen, NoVerdict
from ..masking import is_secret_name
from ..tolerance import Tolerance
from . import names
from .arrays import Array
from .entries import EMPTY, META, Entries
from .incidental import is_of_the_run
from .read import read
from .values import Gap, gap, holds_only_nan, shown


@dataclass
class Findings:
    #: Every entry that was compared, and how it differs if it does.
    compared: dict[str, Gap | None] = field(default_factory=dict)
    tensors: int = 0
    #: The tensors that agree by holding nothing but NaN.
    void: list[str] = field(default_factory=list)
    only_in_a: list[str] = field(default_factory=list)
    only_in_b: list[str] = field(default_factory=list)
    #: Folders and times that differ.
    set_aside: list[str] = field(default_factory=list)
    #: How many entries `only` and `ignore` left out.
    left_out: int = 0
    #: The entries that the second checkpoint has under another name.
    renamed: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    @property
    def gaps(self) -> dict[str, Gap]:
        return {name: found for name, found in self.compared.items() if found}

    @property
    def differs(self) -> bool:
        return bool(self.gaps or self.only_in_a or self.only_in_b)


def compare(
    a: Path,
    b: Path,
    tolerance: Tolerance,
    only: Sequence[str],
    ignore: Sequence[str],
    without: Container[Path] = (),
) -> Findings:
    with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
        ours, theirs = (read(each, Path(scratch), without) for each in (a, b))
        found = _compare(ours.entries, theirs.entries, tolerance, only, ignore, (a, b))
    found.unread = sorted({*ours.unread, *theirs.unread})
    if not (found.differs or only or any(map(_has_values, ours.entries.values()))):
        rest = f", and {shown(found.unread[0])} is no checkpoint" if found.unread else ""
        raise NoVerdict(
            f"neither holds a tensor with values{rest}. Name other files, or choose entries "
            "with --only"
        )
    return found


def _has_values(entry: object) -> bool:
    """A sharded model that was saved without gathering it has only empty tensors."""
    return isinstance(entry, Array) and entry.size > 0


def _has_floats(entry: object) -> bool:
    return isinstance(entry, Array) and entry.size > 0 and "float" in entry.dtype


def _compare(
    a: Entries,
    b: Entries,
    tolerance: Tolerance,
    only: Sequence[str],
    ignore: Sequence[str],
    paths: tuple[Path, Path],
) -> Findings:
    def wanted(*aliases: str) -> bool:
        def any_of(patterns: Sequence[str]) -> bool:
            return any(names.matches(name, pattern) for name in aliases for pattern in patterns)

        return (not only or any_of(only)) and not any_of(ignore)

    examples = " against ".join(shown(next(iter(side), "nothing")) for side in (a, b))
    for pattern in only:
        if not any(names.matches(name, pattern) for name in (*a, *b)):
            raise NothingChosen(f"--only {pattern!r} matches no entry. The first are {examples}.")
    pairs = (
        names.paired(a, b)
        or names.nested(a, b, wanted)
        or {ours: theirs for theirs, ours in names.nested(b, a, wanted).items()}
    )
    if not pairs:
        raise NoVerdict(f"the checkpoints have no entry in common. The first are {examples}")
    found = Findings()
    for name, other in pairs.items():
        if not wanted(name, other):
            found.left_out += 1
            continue
        difference = gap(a[name], b[other], tolerance)
        if difference and is_secret_name(name) and str in (type(a[name]), type(b[other])):
            difference = replace(difference, detail="differs, and is not shown")
        if difference and name not in only and is_of_the_run(name, (a[name], b[other]), paths):
            found.set_aside.append(name)
        elif difference or a[name] != EMPTY:
            found.compared[name] = difference
            found.tensors += isinstance(a[name], Array)
            found.renamed |= {name: other} if name != other else {}
    sides = (a, pairs.keys(), found.only_in_a), (b, set(pairs.values()), found.only_in_b)
    for entries, taken, lone in sides:
        # An empty container is no entry to miss: some formats drop it, and a full one has others.
        rest = [name for name, value in entries.items() if name not in taken and value != EMPTY]
        lone += filter(wanted, rest)
        found.left_out += len(rest) - len(lone)
    blank = [name for name in found.compared if a[name] == META]
    if blank and not found.differs:
        raise NoVerdict(
            f"{shown(blank[0])} was saved from the meta device, so neither checkpoint has its "
            "values. Save the real tensors, or leave it out with --ignore"
        )
    if not found.differs:
        floats = [name for name in found.compared if _has_floats(a[name])]
        found.void = [name for name in floats if holds_only_nan(a[name])]
        if 2 * sum(a[name].size for name in found.void) > sum(a[name].size for name in floats):
            raise NoVerdict(
                f"most values are NaN in both checkpoints, as all of {shown(found.void[0])}. No "
                "entry differs, but that is no evidence that the trainings agree"
            )
    return found
