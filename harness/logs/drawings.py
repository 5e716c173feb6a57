"""Pairs the values in two progress bars, where other lines print the step.

The clock chooses which counts of a bar are drawn, and the bar counts otherwise than the steps. So a
*lap* of the bar, from its start to its end, is held against the lap that fits it best of those that
can be the same one.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .log import ALL_DRAWINGS, NO_EPOCH, Ints, Log, Mask, Series, joined

# Restarts that repeat no printed step can add laps anywhere.
_MOST_EXTRA_LAPS = 8


class _Run(NamedTuple):
    """A bar's drawings from one start of the training to the next."""

    laps: list[Series]
    #: The printed steps, with their lines.
    clock: Series

    def steps_at(self, lines: Ints) -> Ints:
        before = np.searchsorted(self.clock.lines, lines, "right") - 1
        return self.clock.steps[np.maximum(before, 0)]


def pair_up(logs: Sequence[Log], clocks: Sequence[Series]) -> None:
    """Gives the logs one drawing for each step: the first that differs, if any does."""
    for name in dict.fromkeys(name for log in logs for name in log.drawn):
        runs = [_runs(log.drawn.get(name), clock) for log, clock in zip(logs, clocks, strict=True)]
        couples = itertools.product(*runs) if len(logs) > 1 else itertools.pairwise(runs[0])
        found = [each for couple in couples for each in _paired_laps(*couple)]
        name = f"{name} in 'bar'"
        if not found:
            logs[0].unread[name] = "no drawing in common"
            continue
        first, second = (joined([{name: each[side]} for each in found])[name] for side in (0, 1))
        order = np.lexsort((_agree(first, second), first.steps))
        chosen = order[np.unique(first.steps[order], return_index=True)[1]]
        for log, own in zip((logs[0], logs[-1]), (first, second), strict=True):
            own = replace(own[chosen], is_optional=True, sampled=False)
            log.series = joined([log.series, {name: own}])


def drop_copies(logs: Sequence[Log]) -> None:
    """Slow bars show a count with every drawing."""
    for name in [*logs[0].series]:
        both = [(log.series.get(name), log.series.get(name + ALL_DRAWINGS)) for log in logs]
        if all(counted and every and len(counted) == len(every) for counted, every in both):
            for log in logs:
                del log.series[name + ALL_DRAWINGS]


def _runs(drawn: Series | None, clock: Series) -> list[_Run]:
    if drawn is None:
        return []
    laps = _split(drawn, (np.diff(drawn.steps) <= 0) | (np.diff(drawn.epochs) != 0))
    clocks = _split(clock, np.diff(clock.steps) < 0)
    # A restart draws its bar before it prints a step, so a lap goes by its end.
    starts = [each.lines[0] for each in clocks[1:]]
    owners = np.searchsorted(starts, [lap.lines[-1] for lap in laps], "right")
    return [_Run([*itertools.compress(laps, owners == at)], each) for at, each in enumerate(clocks)]


def _split(series: Series, after: Mask) -> list[Series]:
    ends = [0, *(np.flatnonzero(after) + 1), len(series)]
    return [series[start:end] for start, end in itertools.pairwise(ends)]


def _paired_laps(first: _Run, second: _Run) -> Iterator[tuple[Series, Series]]:
    """The drawings that both have, at the printed step before them."""
    if len(first.laps) > len(second.laps):
        yield from ((a, b) for b, a in _paired_laps(second, first))
        return
    extra = len(second.laps) - len(first.laps)
    begins, ends = first.clock.steps[[0, -1]] == second.clock.steps[[0, -1]]
    offsets = [0] * bool(begins) + [extra] * bool(ends)
    offsets += range(min(extra, _MOST_EXTRA_LAPS)) if begins and ends else []
    reached = second.steps_at(np.array([lap.lines[-1] for lap in second.laps], np.int64))
    by_epoch = defaultdict(list)
    for at, lap in enumerate(second.laps):
        by_epoch[lap.epochs[0]].append(at)
    for at, lap in enumerate(first.laps):
        own = first.steps_at(lap.lines)
        # Where the runs only overlap, the printed steps are all that ties their laps.
        overlaps = own[-1] >= second.clock.steps[0] and own[0] <= second.clock.steps[-1]
        near = [int(np.searchsorted(reached, own[-1]))] if overlaps else []
        near = [min(each, len(reached) - 1) for each in near]
        others = dict.fromkeys([*(at + offset for offset in offsets), *near])
        # Steps that another bar counted depend on the clock, and epochs do not.
        if is_dated := first.clock.sampled and lap.epochs[0] != NO_EPOCH:
            others = dict.fromkeys(by_epoch[lap.epochs[0]])
        fits = (fit for other in others for fit in _fits(lap, second.laps[other]))
        ours, theirs = min(fits, key=_misfit, default=(lap[:0], lap[:0]))
        if len(ours) and (offsets or is_dated or _agree(ours, theirs).any()):
            steps = first.steps_at(ours.lines)
            yield replace(ours, steps=steps), replace(theirs, steps=steps)


def _fits(first: Series, second: Series) -> Iterator[tuple[Series, Series]]:
    """A resumed bar may count from 0. Then the laps end together, or the values show the shift."""
    _, ours, theirs = np.intersect1d(first.values, second.values, return_indices=True)
    shifts = np.sort(first.steps[ours] - second.steps[theirs])
    usual = [shifts[len(shifts) // 2]] if len(shifts) > 1 else []
    for shift in dict.fromkeys([0, first.steps[-1] - second.steps[-1], *usual]):
        _, ours, theirs = np.intersect1d(first.steps, second.steps + shift, return_indices=True)
        yield first[ours], second[theirs]


def _agree(first: Series, second: Series) -> Mask:
    return np.isclose(first.values, second.values, rtol=0, atol=0, equal_nan=True)


def _misfit(fit: tuple[Series, Series]) -> float:
    """The share that differs. With few points in common it is near a half, and says little."""
    return float(((~_agree(*fit)).sum() + 1) / (len(fit[0]) + 2))
