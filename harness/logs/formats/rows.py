"""The lines of console text that print no step, and the bars around them, as columns.

A long log has few shapes of line, so what a shape means is worked out once.
"""

import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import names
from ..log import Floats, Ints, Mask
from .bars import Bar
from .phrases import Phrase

#: A log has far fewer than 2**31 values, since its size is limited.
Indexes = NDArray[np.int32]
_NO_BAR = (0, -1, 0)


class Shape(NamedTuple):
    names: tuple[str, ...]
    title: str
    announces: bool
    evaluates: bool
    is_between_epochs: bool

    @property
    def has_result(self) -> bool:
        return not self.announces and any(names.suggests(names.METRIC, n) for n in self.names)


@dataclass(frozen=True)
class Rows:
    """A step or an epoch that is not there is NaN."""

    shapes: list[Shape]
    #: For each row, an index into `shapes`.
    shape: Indexes
    lines: Indexes
    #: How many bars had been drawn before it.
    drawn: Indexes
    #: The counts in the line itself, and the latest that any line has printed.
    own_step: Floats
    own_epoch: Floats
    step: Floats
    epoch: Floats
    #: The values of all rows, and where each row's begin.
    values: Floats
    starts: Indexes

    def where(self, holds: Callable[[Shape], object]) -> Mask:
        return np.array([bool(holds(each)) for each in self.shapes], bool)[self.shape]

    def shapes_of(self, chosen: Mask) -> dict[Shape, int]:
        """With their numbers of rows."""
        counts = np.bincount(self.shape[chosen], minlength=len(self.shapes))
        return {shape: int(n) for shape, n in zip(self.shapes, counts, strict=True) if n}

    def by_shape(self, chosen: Mask) -> Iterator[tuple[Shape, Ints]]:
        """Each shape of the chosen rows, with the indexes of those that have it."""
        at = np.flatnonzero(chosen)
        at = at[np.argsort(self.shape[at], kind="stable")]
        counts = self.shapes_of(chosen)
        return zip(counts, np.split(at, np.cumsum([*counts.values()], dtype=int)), strict=False)


class RowCollector:
    def __init__(self) -> None:
        self._shapes: dict[tuple[tuple[str, ...], str, bool, bool, bool], int] = {}
        self._whole, self._counts, self._values = array("i"), array("d"), array("d")

    def add(self, phrase: Phrase, line: int, drawn: int, step: float | None, epoch: float) -> None:
        named, values = zip(*phrase.values, strict=True)
        shape = named, phrase.title, phrase.announces, phrase.evaluates, phrase.is_between_epochs
        index = self._shapes.setdefault(shape, len(self._shapes))
        self._whole.extend((index, line, drawn, len(self._values)))
        counts = phrase.step, phrase.epoch, step, epoch
        self._counts.extend([math.nan if each is None else each for each in counts])
        self._values.extend(values)

    def rows(self) -> Rows:
        shape, lines, drawn, starts = np.frombuffer(self._whole, np.int32).reshape(-1, 4).T
        own_step, own_epoch, step, epoch = np.frombuffer(self._counts).reshape(-1, 4).T
        shapes, values = [Shape(*each) for each in self._shapes], np.frombuffer(self._values)
        return Rows(shapes, shape, lines, drawn, own_step, own_epoch, step, epoch, values, starts)


class BarCounts:
    """Every drawing of every bar. Bars are told apart by their totals."""

    def __init__(self) -> None:
        self.drawn = 0
        #: Lines, totals and counts. The last row is of no bar, and answers for -1 and for the end.
        self._table = array("q", _NO_BAR)

    def add(self, bar: Bar, line: int) -> None:
        self.drawn += 1
        self._table[-3:] = array("q", (line, bar.total, bar.done, *_NO_BAR))

    def _columns(self) -> Ints:
        return np.frombuffer(self._table, np.int64).reshape(-1, 3).T

    def _done(self, total: int) -> Ints:
        _, totals, done = self._columns()
        return np.asarray(done[totals == total])

    def total_of(self, at: Ints | Indexes) -> int:
        """That of the training's bar: the longest that is often the latest one at these lines."""
        lines, totals, _ = self._columns()
        near = totals[np.searchsorted(lines[:-1], at, "right") - 1]
        found, counts = np.unique(near[near >= 0], return_counts=True)
        return int(found[4 * counts >= counts.max(initial=0)].max(initial=0))

    def at(self, rows: Rows, total: int) -> Floats:
        """The count of the bar with this total at each row."""
        lines, totals, done = self._columns()
        earlier = np.searchsorted(np.flatnonzero(totals == total), rows.drawn)
        before = np.append(np.nan, done[totals == total])[earlier]
        # tqdm.write() draws the bar again after the line, with the count up to date. One that
        # stands at 0 has only just been opened.
        is_redrawn = (totals[rows.drawn] == total) & (lines[rows.drawn] <= rows.lines + 1)
        is_redrawn &= done[rows.drawn] > 0
        return np.where(is_redrawn, np.fmax(before, done[rows.drawn]), before)

    def is_finished(self, rows: Rows, total: int) -> Mask:
        """A bar that is wiped at its end need not show its total. It just does not go on."""
        _, totals, done = self._columns()
        earlier = np.searchsorted(np.flatnonzero(totals == total), rows.drawn)
        own = np.pad(done[totals == total], 1)
        stops = own[earlier + 1] < np.maximum(own[earlier], 1)
        return np.asarray((done == totals)[rows.drawn - 1] | stops)

    def has_laps(self, total: int) -> bool:
        """Whether the bar has been near its end, and begun again."""
        done = self._done(total)
        return bool(np.any((2 * done[:-1] > total) & (2 * done[1:] < total)))

    def has_ended(self, total: int) -> bool:
        return total in self._done(total)[-1:]
