"""Sorts, joins and pairs runs of steps, quickly where they already rise."""

from collections.abc import Sequence

import numpy as np

from .log import Ints, Series


def _rises(steps: Ints) -> bool:
    return bool((steps[1:] > steps[:-1]).all())


def distinct(steps: Ints) -> Ints:
    """np.unique, in linear time for steps that are sorted, or nearly."""
    if _rises(steps):
        return steps
    steps = np.sort(steps, kind="stable")
    return np.asarray(steps[np.concatenate([[True], steps[1:] != steps[:-1]])])


def all_steps(each: Sequence[Ints]) -> Ints:
    """The union. Most series of a log have the same steps."""
    kept = [each[0]]
    for steps in each[1:]:
        if not np.array_equal(steps, kept[-1]):
            kept.append(steps)
    return distinct(np.concatenate(kept) if kept[1:] else kept[0])


def in_order(series: Series) -> Series:
    return series if _rises(series.steps) else series[np.argsort(series.steps, kind="stable")]


def standing(series: Series) -> Series:
    """The value that was written last at each step, sorted by step."""
    if _rises(series.steps):
        return series
    series = in_order(series)
    return series[np.concatenate([series.steps[1:] != series.steps[:-1], [True]])]


def repeats(series: Series) -> tuple[Series, Series]:
    """Each value that was written again, and the value that followed it."""
    series = in_order(series)
    earlier = np.flatnonzero(series.steps[1:] == series.steps[:-1])
    return series[earlier], series[earlier + 1]


def restarts_in(series: Series) -> list[tuple[int, int]]:
    """Where the series goes back to a step that it had: the step before that, and the step."""
    steps = series.steps
    falls = np.flatnonzero(steps[1:] <= steps[:-1])
    falls = falls[np.isin(steps[falls + 1], repeats(series)[0].steps)] if len(falls) else falls
    return list(zip(steps[falls].tolist(), steps[falls + 1].tolist(), strict=True))


def _overlap(first: Ints, second: Ints) -> tuple[slice, slice] | None:
    """Where two sorted runs of steps overlap, if they have the same steps there, as is usual."""
    low, high = max(first[0], second[0]), min(first[-1], second[-1])
    left, right = (slice(*np.searchsorted(steps, [low, high + 1])) for steps in (first, second))
    return (left, right) if np.array_equal(first[left], second[right]) else None


def without(steps: Ints, others: Ints) -> Ints:
    """Those of some rising steps that are not among the others."""
    if common := _overlap(steps, others):
        return np.concatenate([steps[: common[0].start], steps[common[0].stop :]])
    return steps[~np.isin(steps, others)]


def paired(first: Series, second: Series) -> tuple[Series, Series]:
    """The values of common steps, side by side. No value that a restart wrote over is left out."""
    first, second = in_order(first), in_order(second)
    if common := _overlap(first.steps, second.steps):
        return first[common[0]], second[common[1]]
    left, right = _partners(first.steps, second.steps)
    overwritten = np.flatnonzero(first.steps[1:] == first.steps[:-1])
    if len(overwritten):
        partners, own = _partners(second.steps, first.steps[overwritten])
        left, right = np.concatenate([overwritten[own], left]), np.concatenate([partners, right])
        order = np.argsort(first.steps[left], kind="stable")
        left, right = left[order], right[order]
    return first[left], second[right]


def _partners(steps: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """For each wanted step that `steps` has: its last index there, and its own index."""
    last = np.searchsorted(steps, wanted, side="right") - 1
    found = np.flatnonzero(steps[last] == wanted)
    return last[found], found
