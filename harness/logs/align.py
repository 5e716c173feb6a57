"""Brings the series of two logs under the same names and on the same steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import NoVerdict
from . import names
from .log import MAX_STEP, NO_EPOCH, Ints, Log, Series


def unify_names(first: Log, second: Log) -> None:
    """Spells the second log's names as the first does, where that is not ambiguous."""
    spelled = {names.key(name): name for name in first.series if name not in second.series}
    uses = Counter(names.key(name) for name in second.series)
    second.series = {
        spelled.get(key, name) if uses[key] == 1 and name not in first.series else name: series
        for name, series in second.series.items()
        for key in [names.key(name)]
    }
    for name, series in first.series.items():
        if (other := second.series.get(name)) and other.by_epoch != series.by_epoch:
            first.series[name] = replace(series, by_epoch=True)
            second.series[name] = replace(other, by_epoch=True)


@dataclass(frozen=True)
class Axis:
    """How steps were numbered through, if the logs count them anew in each epoch."""

    epoch_length: int = 0
    first_epoch: int = 1
    first_step: int = 1

    def describe(self, step: int) -> str:
        if not self.epoch_length:
            return f"step {step}"
        epochs, within = divmod(step - self.first_step, self.epoch_length)
        return f"step {step} (epoch {epochs + self.first_epoch}, step {within + self.first_step})"


def number_through(logs: Sequence[Log]) -> Axis:
    stepped = [each for log in logs for each in log.series.values() if not each.by_epoch]
    if not any(map(_counts_within_epochs, stepped)):
        return Axis()
    first_step = min(1, *(int(each.steps.min()) for each in stepped))
    first_epoch = 0 if any((each.epochs == 0).any() for each in stepped) else 1
    length = max(int(each.steps.max()) for each in stepped) + 1 - first_step
    length = max(1, length, *(log.epoch_length for log in logs))
    if length * max(int(np.abs(each.epochs).max()) for each in stepped) > MAX_STEP:
        raise NoVerdict("the steps start anew in each epoch, and are too large to number through")
    for log in logs:
        for name, series in log.series.items():
            if not series.by_epoch:
                before = np.maximum(series.epochs - first_epoch, 0)
                log.series[name] = replace(series, steps=series.steps + before * length)
    return Axis(length, first_epoch, first_step)


def _counts_within_epochs(series: Series) -> bool:
    """After a restart the step falls too, but the epoch does not rise with it."""
    turns = np.flatnonzero(
        (series.epochs[1:] > series.epochs[:-1]) & (series.epochs[:-1] != NO_EPOCH)
    )
    before, after = series.steps[turns], series.steps[turns + 1]
    return bool((after < before).any() or (len(turns) > 1 and (after == before).all()))


def split_habitual_doubles(logs: Sequence[Log]) -> None:
    """A script may write one name twice in a step. The second value is a series of its own."""
    for name in dict.fromkeys(name for log in logs for name in log.series):
        holders = [log for log in logs if name in log.series]
        doubled = [_doubled_steps(log.series[name]) for log in holders]
        if names.is_counter(name) and any(map(len, doubled)):
            for log in holders:
                log.series[name] = log.series[name][_turns(log.series[name].steps) == 0]
            continue
        if not _is_habit(doubled):
            continue
        _undo_races(holders, name)
        for log in holders:
            series = log.series[name]
            turn = _turns(series.steps)
            order = np.argsort(turn, kind="stable")
            for index, rows in enumerate(np.split(order, np.cumsum(np.bincount(turn))[:-1])):
                log.series[f"{name} ({index + 1})" if index else name] = series[rows]


def _undo_races(logs: Sequence[Log], name: str) -> None:
    """Ranks that do not name themselves write a step's values in any order."""
    written = [log.series[name] for log in logs]
    by_size = [
        each[np.lexsort((each.values, np.cumsum(_turns(each.steps) == 0)))] for each in written
    ]
    if _agreeing_openers(by_size) > _agreeing_openers(written):
        for log, series in zip(logs, by_size, strict=True):
            log.series[name] = series
        logs[-1].notes.append(
            f"a step's values of {names.listed([name])} come in another order, and count by size"
        )


def _agreeing_openers(each: Sequence[Series]) -> int:
    """At how many steps the value that comes first is the same."""
    openers = [series[_turns(series.steps) == 0] for series in each]
    first, second = paired(*openers) if len(openers) == 2 else repeats(*openers)
    return int((first.values == second.values).sum())


def _doubled_steps(series: Series) -> Ints:
    return np.unique(series.steps[1:][series.steps[1:] == series.steps[:-1]])


def _is_habit(doubled: list[Ints]) -> bool:
    """Else the double is a restart that repeats a single step."""
    if len(doubled) == 2:
        return len(np.intersect1d(doubled[0], doubled[1])) > 0
    return len(doubled[0]) >= 3


def _turns(steps: Ints) -> Ints:
    """How many values just before each one have the same step."""
    index = np.arange(len(steps))
    opens = np.concatenate([[True], steps[1:] != steps[:-1]])
    return np.asarray(index - np.maximum.accumulate(np.where(opens, index, 0)))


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


def restarts(series: Series) -> list[tuple[int, int]]:
    """Where the series goes back to a step that it had: the step before that, and the step."""
    steps = series.steps
    falls = np.flatnonzero(steps[1:] <= steps[:-1])
    falls = falls[np.isin(steps[falls + 1], repeats(series)[0].steps)] if len(falls) else falls
    return list(zip(steps[falls].tolist(), steps[falls + 1].tolist(), strict=True))


def overlap(first: Ints, second: Ints) -> tuple[slice, slice] | None:
    """Where two sorted runs of steps overlap, if they have the same steps there, as is usual."""
    low, high = max(first[0], second[0]), min(first[-1], second[-1])
    left, right = (slice(*np.searchsorted(steps, [low, high + 1])) for steps in (first, second))
    return (left, right) if np.array_equal(first[left], second[right]) else None


def without(steps: Ints, others: Ints) -> Ints:
    """Those of some rising steps that are not among the others."""
    if common := overlap(steps, others):
        return np.concatenate([steps[: common[0].start], steps[common[0].stop :]])
    return steps[~np.isin(steps, others)]


def paired(first: Series, second: Series) -> tuple[Series, Series]:
    """The values of common steps, side by side. No value that a restart wrote over is left out."""
    first, second = in_order(first), in_order(second)
    if common := overlap(first.steps, second.steps):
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
