"""Which step each drawing of a progress bar shows.

A loop that sets a step's values has them drawn at once, but tqdm brings the count up to date only
ten times a second. So a quick bar shows several steps' values under the count of an earlier one.
"""

import itertools
from array import array
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import names
from ..log import ALL_DRAWINGS, NO_EPOCH, Collector, Series
from .bars import Bar

_Values = list[tuple[str, float]]
#: A line and its values. Named tuples are slow to make.
_Drawing = tuple[int, _Values]
#: An epoch, the bar's total, and its count.
_Place = tuple[float, int, float]


class _Habit(NamedTuple):
    #: The loop sets a step's values first, and the bar counts the step after that.
    values_lead: bool
    counts_from_zero: bool


class Drawings:
    def __init__(self) -> None:
        self.lines = array("q")
        self._kept = Collector()
        #: The indexes of the kept values whose step follows from their order, and from no count.
        self._between: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self._place: _Place = NO_EPOCH, 0, 0
        #: The drawings at that place, and the values from before them.
        self._drawings: list[_Drawing] = []
        self._earlier: _Values = []
        #: By the bars' totals.
        self._openings: dict[int, int] = {}
        self._habits: dict[int, _Habit] = {}
        #: Whether new values have come exactly once a step, and whether ever more often.
        self._draws_each_step = self._draws_more = False
        #: Lines and epochs, if a bar had values before any epoch was printed.
        self._later_epochs: array[float] | None = None

    def add(self, bar: Bar, epoch: float, line: int) -> None:
        phrase = bar.phrase
        if not phrase.values:
            if bar.opens:
                self._openings[bar.total] = bar.done
            return
        if not self._habits and epoch == NO_EPOCH:
            self._later_epochs = array("d")
        if not (habit := self._habits.get(bar.total)):
            leads = phrase.step is None and bar.done == self._openings.get(bar.total)
            habit = self._habits[bar.total] = _Habit(leads, counts_from_zero=not bar.done)
        # A bar that is reset for the next epoch still shows the last one's values.
        if bar.done or any(habit) or phrase.step is not None:
            place = epoch, bar.total, bar.done if phrase.step is None else phrase.step
            if place != self._place:
                self._move_to(place)
            self._drawings.append((line, phrase.values))
            self.lines.append(line)

    def add_epoch(self, epoch: float, line: int) -> None:
        if self._later_epochs is not None:
            self._later_epochs.extend((line, epoch))

    def _move_to(self, place: _Place) -> None:
        (epoch, total, step), drawings = self._place, self._drawings
        if drawings and self._habits[total].values_lead:
            goes_on = place[:2] == (epoch, total) and place[2] > step
            self._keep_leading(place[2] if goes_on else None)
            self._earlier = drawings[-1][1] if goes_on else []
        elif drawings:
            self._keep(drawings[-1], step)
            self._earlier = []
        self._place, self._drawings = place, []

    def _keep_leading(self, reached: float | None) -> None:
        """The drawings show the steps after their count, up to the one that is `reached` next."""
        (_, total, step), drawings = self._place, self._drawings
        shown = [self._earlier, *(values for _, values in drawings)]
        is_new = [old != values for old, values in itertools.pairwise(shown)]
        new = [*itertools.compress(drawings, is_new)]
        if reached is None:
            # Without a count to end at, a repeat may be a step or a mere redrawing.
            sure = [*itertools.takewhile(bool, is_new[bool(self._earlier) :])]
            between = new[: len(sure)] if self._draws_each_step else []
        else:
            self._draws_each_step |= len(new) == reached - step
            self._draws_more |= len(new) > reached - step
            between = new[:-1] if len(new) == reached - step else []
        for count, drawing in enumerate([] if self._draws_more else between, 1):
            self._keep(drawing, step + count, is_between=step + count != total)
        if reached is not None:
            self._keep(drawings[-1], reached)

    def _keep(self, drawing: _Drawing, step: float, *, is_between: bool = False) -> None:
        line, values = drawing
        for name, value in values:
            if is_between:
                self._between[name].append(self._kept.count(name))
            self._kept.add(name, step, value, line, self._place[0])

    def series(self) -> dict[str, Series]:
        """Once all are added."""
        self._move_to(self._place)
        return self._kept.series(sampled=True)

    def split(self, drawn: dict[str, Series]) -> tuple[dict[str, Series], dict[str, Series]]:
        """For a log that has no other steps: the series of an evaluation's bar, and the rest."""
        trained = [name for name in drawn if not _is_evaluated(name)] or [*drawn]
        # If the training's bar comes before any epoch, each epoch is printed after its bars.
        if self._later_epochs and drawn[trained[0]].epochs[0] == NO_EPOCH:
            drawn = _with_next_epochs(drawn, self._later_epochs)
        own = {}
        for name in trained:
            each = drawn[name]
            # Only the counts can show that steps were skipped.
            is_counted = np.ones(len(each), bool)
            is_counted[np.frombuffer(self._between[name], np.int32)] = False
            if is_counted.any():
                own[name] = each if is_counted.all() else each[is_counted]
            if any(habit.values_lead for habit in self._habits.values()):
                own[name + ALL_DRAWINGS] = replace(each, is_optional=True)
        return {name: each for name, each in drawn.items() if name not in trained}, own


def _with_next_epochs(drawn: dict[str, Series], printed: "array[float]") -> dict[str, Series]:
    lines, epochs = np.frombuffer(printed).reshape(-1, 2).T.astype(np.int64)
    epochs = np.append(epochs, epochs[-1] + 1)
    return {
        name: replace(each, epochs=epochs[np.searchsorted(lines, each.lines)])
        for name, each in drawn.items()
    }


def _is_evaluated(name: str) -> bool:
    """The training's own bar may show a val_loss, but the prefix comes from a bar's title."""
    return names.suggests(names.EVALUATION, name.rpartition("/")[0])
