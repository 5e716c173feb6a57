"""A log as every reader gives it: named series of numbers, in the order of their writing."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .names import table_of

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NO_EPOCH = -1
#: Larger numbers are not exact as floats, and count no training's steps.
MAX_STEP = 2**53
#: Why a column or a key gave no series.
TEXT, BLANK = "text", "blank"
#: Ends the name of a bar's series with the steps that it drew between its counts.
ALL_DRAWINGS = " in 'all drawings'"
EVENTS, CONSOLE = "TensorBoard events", "console text"


class Unreadable(Exception):
    """What is wrong with a file's content, worded to follow the file's name."""


@dataclass(frozen=True, kw_only=True)
class Series:
    steps: Ints
    values: Floats
    #: The line of each value, or its record where the file has no lines.
    lines: Ints
    epochs: Ints
    #: Its steps count epochs, while those of the log's other series do not.
    by_epoch: bool = False
    #: The clock chose which steps were written, as in a progress bar.
    sampled: bool = False
    #: The file stores it as float32.
    single: bool = False
    #: Its lines may come and go between equal runs, so only its values count, and no gap in it.
    is_optional: bool = False
    #: Its steps are indexes into the log's `places`, until the logs are aligned.
    is_placed: bool = False

    def __getitem__(self, which: Any) -> "Series":
        return replace(self, **{name: getattr(self, name)[which] for name in _ARRAYS})

    def __len__(self) -> int:
        return len(self.steps)


_ARRAYS = ("steps", "values", "lines", "epochs")


class Cut(NamedTuple):
    """A last line that lacks its line end, and so may lack more."""

    line: int
    #: The digits in which it ends, if it does.
    number: str


class Places(NamedTuple):
    """The lines by whose order a log without steps is aligned."""

    #: For each: its epoch or 0, a hash of its results, and the progress bar's count or 0.
    epochs: Floats
    marks: Ints
    counts: Ints
    #: The bar's total, if it has reached that.
    total: int


@dataclass(kw_only=True)
class Log:
    format: str
    series: dict[str, Series]
    label: str = ""
    #: False where `Series.lines` counts records.
    has_lines: bool = True
    #: What the log holds besides series, and why that cannot be compared.
    unread: dict[str, str] = field(default_factory=dict)
    #: The lines that are no part of its table or records.
    other_lines: list[int] = field(default_factory=list)
    cut: Cut | None = None
    #: The steps of an epoch, if the log says so, as in "10/938".
    epoch_length: int = 0
    #: It is console text, and many of its lines have a decimal number.
    is_long: bool = False
    places: Places | None = None
    #: The results that it has before its first step, as of a first evaluation. All are at step 0.
    opening: dict[str, Series] = field(default_factory=dict)
    #: The values in its progress bars by the bars' own counts, if other lines give the steps.
    drawn: dict[str, Series] = field(default_factory=dict)
    #: The lines outside its table or records, if only their order places them.
    outside: "Log | None" = None
    #: The step from which a restart has declared all earlier values void.
    purges_from: int | None = None
    notes: list[str] = field(default_factory=list)

    def note_cut(self) -> None:
        """Says that the cut was accepted as the reason for a difference."""
        note = f"its last {'line' if self.has_lines else 'record'} is cut off, and the rest counts"
        if note not in self.notes:
            self.notes.insert(0, note)


def joined(parts: list[dict[str, Series]]) -> dict[str, Series]:
    """The series of several parts of a log, as if each part was appended to the one before."""
    pieces = defaultdict(list)
    for part in parts:
        for name, series in part.items():
            pieces[name].append(series)
    return {name: _concatenated(each) for name, each in pieces.items()}


def _concatenated(pieces: list[Series]) -> Series:
    if len(pieces) == 1:
        return pieces[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in _ARRAYS
    }
    return replace(pieces[0], **arrays)


def optional(series: dict[str, Series]) -> dict[str, Series]:
    return {name: replace(each, is_optional=True) for name, each in series.items()}


def merged(first: dict[str, Series], second: dict[str, Series]) -> dict[str, Series]:
    """Series of one name become one, in the order of their lines, unless they count otherwise."""

    def kind(series: Series) -> tuple[bool, bool]:
        return series.is_optional, series.is_placed

    apart = {n for n in first.keys() & second.keys() if kind(first[n]) != kind(second[n])}
    keeps = {n for n in apart if first[n].is_optional}
    first = {f"{n} (elsewhere)" if n in keeps else n: each for n, each in first.items()}
    second = {f"{n} (elsewhere)" if n in apart - keeps else n: each for n, each in second.items()}
    shared = first.keys() & second.keys()
    return {
        name: each[np.argsort(each.lines, kind="stable")] if name in shared else each
        for name, each in joined([first, second]).items()
    }


def purged(
    series: dict[str, Series], step: int, before_line: float = math.inf
) -> dict[str, Series]:
    """Without the values from this step on."""
    kept = {
        n: each[(each.steps < step) | (each.lines >= before_line)] for n, each in series.items()
    }
    return {name: each for name, each in kept.items() if len(each)}


def is_step(number: float) -> bool:
    return abs(number) < MAX_STEP and number == int(number)


def are_steps(numbers: Floats) -> Mask:
    return np.asarray((np.abs(numbers) < MAX_STEP) & (numbers == np.floor(numbers)))


def compact(epochs: Ints | Floats) -> Ints:
    """Most logs name no epoch, and one number repeated takes no memory."""
    if len(epochs) and epochs.min() == epochs.max():
        return np.broadcast_to(np.int64(epochs[0]), len(epochs))
    return epochs.astype(np.int64, copy=False)


class Collector:
    """Gathers values one at a time, compactly."""

    def __init__(self) -> None:
        self._rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, name: str, step: float, value: float, line: int, epoch: float = NO_EPOCH) -> None:
        self._rows[name].extend((step, value, line, epoch))

    def count(self, name: str) -> int:
        return len(self._rows[name]) // len(_ARRAYS)

    def series(self, **traits: bool) -> dict[str, Series]:
        """Empties the collector, so that a long log is not held twice."""
        found = {}
        for name in [*self._rows]:
            steps, values, lines, epochs = np.frombuffer(self._rows.pop(name)).reshape(-1, 4).T
            found[name] = Series(
                steps=steps.astype(np.int64),
                values=values.copy(),
                lines=lines.astype(np.int64),
                epochs=compact(epochs),
                **traits,
            )
        return found


def with_epoch_series(by_step: dict[str, Series], by_epoch: dict[str, Series]) -> dict[str, Series]:
    """One table of both. The names do not depend on which series a log happens to have."""
    if all(each.is_optional for each in by_step.values()):
        return table_of([*by_epoch.items(), *by_step.items()])
    marked = [(f"{name} by epoch", replace(each, by_epoch=True)) for name, each in by_epoch.items()]
    return table_of([*by_step.items(), *marked])
