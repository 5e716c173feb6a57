"""Which steps one log has and the other lacks, and whether that is a fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations

import numpy as np

from .log import Ints, Log, Mask, Series
from .steps import all_steps, distinct, restarts_in, without

#: The clock chooses when a bar is drawn, so a gap may be this many times the usual one.
_LEEWAY = 3
#: How many gaps on either side of one show what is usual.
_NEAR = 4


@dataclass(frozen=True)
class Lack:
    """Steps that a log should have."""

    log: Log
    steps: Ints
    series: list[str]
    #: They all come after the log's last step.
    at_end: bool
    #: The log has them from before a restart, but not from after it.
    in_repeat: bool = False


def steps_of(log: Log, names: list[str]) -> Ints:
    return all_steps([log.series[name].steps for name in names])


def lacks(logs: Sequence[Log], names: list[str]) -> list[Lack]:
    """What either of two logs lacks: by step, or if nothing lacks there, by epoch."""
    for by_epoch in (False, True):
        chosen = [name for name in names if logs[0].series[name].by_epoch == by_epoch]
        found = (lack(log, other, chosen) for log, other in permutations(logs) if chosen)
        if faults := sorted(filter(None, found), key=lambda each: each.steps[0]):
            return faults
    return []


def lack(log: Log, other: Log, names: list[str]) -> Lack | None:
    """A log may start late, or write less often. It may not skip steps, or stop."""
    own, others = steps_of(log, names), steps_of(other, names)
    # The log of the run that crashed ends early, and the other one takes over from it.
    last = own[-1] if own[0] < others[0] and _starts_late(others, own) else others[-1]
    missing = {}
    lost = _lost_to_cut(log, own, others)
    for name in names:
        # An evaluation after loading may be all that a restart writes at its first step.
        steps = _missing(log.series[name], other.series[name], own[0])
        steps = steps[steps <= last]
        if len(steps) and steps[-1] in lost:
            steps = steps[~np.isin(steps, lost)]
            log.note_cut()
        if len(steps):
            missing[name] = steps
    if not missing:
        return None
    steps = all_steps(list(missing.values()))
    return Lack(log, steps, list(missing), at_end=bool(steps[0] > own[-1]))


def lack_in_repeat(log: Log, name: str, *, may_stop: bool) -> Lack | None:
    """What a restart that appended to the log leaves out of the steps that were there."""
    series = log.series[name]
    if not restarts_in(series):
        return None
    falls = np.flatnonzero(series.steps[1:] <= series.steps[:-1]) + 1
    passes = [series[start:end] for start, end in pairwise([0, *falls, len(series)])]
    for before, after in pairwise(passes):
        earlier, later = (replace(log, series={name: each}) for each in (before, after))
        found = lack(later, earlier, [name])
        # Any restart but the last may have crashed in its turn.
        if found and not (found.at_end and (may_stop or after is not passes[-1])):
            return replace(found, log=log, in_repeat=True)
    return None


def _starts_late(steps: Ints, other: Ints) -> bool:
    """Later than its longer interval alone explains."""
    return bool(steps[0] - other[0] >= _interval(steps) or _interval(steps) <= _interval(other))


def _lost_to_cut(log: Log, own: Ints, others: Ints) -> list[int]:
    """The log's last step, and the one after it if nothing of the cut line could be read."""
    if not log.cut:
        return []
    if any(series.lines[-1] == log.cut.line for series in log.series.values()):
        return [int(own[-1])]
    return [int(own[-1]), *others[others > own[-1]][:1].tolist()]


def _missing(own: Series, other: Series, start: int) -> Ints:
    """The other's steps after `start` at which `own` was due to have a value too."""
    steps, others = distinct(own.steps), distinct(other.steps)
    absent = without(others, steps)
    absent = absent[absent > start]
    if not len(absent):
        return absent
    interval = _interval(steps)
    after = np.searchsorted(steps, absent)
    if own.sampled:
        is_past_the_end = absent > steps[-1] + _LEEWAY * max(0, interval - 1)
        return np.asarray(absent[is_past_the_end | _ends_a_leap(steps)[after]])
    before, following = steps[np.maximum(after - 1, 0)], steps[np.minimum(after, len(steps) - 1)]
    as_frequent = interval <= _interval(others)
    overdue = np.select(
        [after == 0, after == len(steps)],
        [following - absent >= interval, (absent - before >= interval) | as_frequent],
        following - before > interval,
    )
    return absent[overdue]


def _ends_a_leap(steps: Ints) -> Mask:
    """For each drawing of a bar, and for its end: is the gap before it far longer than those near?

    Only near ones count, since a training's speed may change for good.
    """
    leaps = np.zeros(len(steps) + 1, bool)
    if len(gaps := np.diff(steps)) > _NEAR:
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, _NEAR), 2 * _NEAR + 1)
        leaps[1:-1] = gaps > _LEEWAY * np.sort(windows)[:, -2]
    return leaps


def _interval(steps: Ints) -> int:
    """The usual distance between steps, or 0 if they are too few to tell."""
    return int(np.quantile(np.diff(steps), 0.5, method="lower")) if len(steps) > 3 else 0
