"""A comparison of logs in words."""

from collections import defaultdict

import numpy as np

from ..verdict import Difference
from ..wording import counted
from .comparison import Comparison, Pair
from .coverage import Lack
from .log import Ints, Log, Series
from .names import listed

_TRENDS = {
    "fading": ", and the difference fades",
    "growing": ", and the difference grows",
    "steady": ", and the difference neither grows nor fades",
}
_MOST_NOTES_OF_A_LOG = 3


def summary(comparison: Comparison) -> str:
    sides, steps = comparison.sides, comparison.steps
    extent = f"{counted(len(steps), 'step')} ({_range(steps)})"
    if lines := comparison.lines_compared:
        extent += f", {counted(lines, 'line')}"
    compared = f"{len(comparison.pairs):,} series over {extent}"
    if comparison.differing:
        pair = comparison.differing[0]
        count = len(comparison.differing)
        where = f"{listed([pair.name])} only" if count == 1 else f"{count:,} series"
        head = f"{sides.differ} at {_place(comparison, pair)}, in {where}"
        return f"{head}\n{_course(pair)}\ncompared {compared}"
    if comparison.lacks:
        return f"{lacking(comparison.lacks[0])}\nthe rest agrees: {compared}"
    rtol, atol = comparison.tolerance
    within = " and ".join(
        f"{name} {value:g}" for name, value in (("rtol", rtol), ("atol", atol)) if value
    )
    return f"{sides.agree}{f' within {within}' if within else ''} in {compared}"


def _range(steps: Ints) -> str:
    return f"{steps[0]}" if len(steps) == 1 else f"{steps[0]} to {steps[-1]}"


def _place(comparison: Comparison, pair: Pair) -> str:
    step = int(pair.steps[pair.onset])
    return f"epoch {step}" if pair.first.by_epoch else comparison.axis.describe(step)


def _course(pair: Pair) -> str:
    points = f"{pair.differing:,} of {counted(len(pair.steps), 'point')}"
    return f"{listed([pair.name])} differs at {points}{_TRENDS.get(pair.trend or '', '')}"


def lacking(lack: Lack) -> str:
    label, steps = lack.log.label, lack.steps
    unit = "epoch" if lack.log.series[lack.series[0]].by_epoch else "step"
    which = f"{counted(len(steps), unit)} ({_range(steps)})"
    if lack.in_repeat:
        return f"after a restart, {label} {'ends before' if lack.at_end else 'skips'} {which}"
    if lack.at_end:
        return f"{label} ends early, without the other log's last {which.removeprefix('1 ')}"
    return f"{label} skips {which} of {listed(lack.series, 3)}"


def difference(comparison: Comparison) -> Difference | None:
    if not comparison.differing:
        for lack in comparison.lacks:
            step, detail = int(lack.steps[0]), f"missing from {lack.log.label}"
            return Difference(
                step=step,
                aspect="length",
                name=lack.series[0],
                detail=detail,
                count=len(lack.steps),
            )
        return None
    pair, *others = comparison.earliest
    first, second = (
        _value(log, series, pair.onset)
        for log, series in ((comparison.logs[0], pair.first), (comparison.logs[-1], pair.second))
    )
    also = f"\nalso {listed([each.name for each in others], 3)}" if others else ""
    return Difference(
        step=int(pair.steps[pair.onset]),
        aspect="series",
        name=pair.name,
        detail=f"{listed([pair.name])} is {first} and {second}{also}",
        count=len(comparison.earliest),
        distance=pair.first_distance,
    )


def _value(log: Log, series: Series, row: int) -> str:
    value = series.values[row]
    shown = str(np.float32(value) if series.single else value).removesuffix(".0")
    return f"{shown} in {log.label}{f':{series.lines[row]}' if log.has_lines else ''}"


def notes(comparison: Comparison) -> list[str]:
    found = [lacking(lack) for lack in comparison.lacks[0 if comparison.differing else 1 :]]
    if agreeing := [pair.name for pair in comparison.pairs if not pair.differing]:
        found.append(f"agreeing: {listed(agreeing)}")
    if void := [pair for pair in comparison.pairs if pair.is_void.any()]:
        which = [f"{p.name} ({p.is_void.sum():,} of {len(p.steps):,} points)" for p in void]
        found.append(f"NaN or infinite on both sides, which is no evidence: {listed(which)}")
    if rounded := [pair.name for pair in comparison.pairs if pair.rounded]:
        found.append(f"compared at the fewer digits that one log prints: {listed(rounded)}")
    for side, log in enumerate(comparison.logs):
        found += _notes_of(comparison, side)
        found += [f"{log.label}: {note}" for note in log.notes[:_MOST_NOTES_OF_A_LOG]]
    if unpaired := comparison.unpaired:
        found.append(f"not compared, for want of a common step: {listed(unpaired)}")
    by_reason = defaultdict(list)
    for name, why in comparison.selection.set_aside.items():
        by_reason[why].append(name)
    if by_reason:
        found.append(
            "set aside: " + "; ".join(f"{listed(each)} ({why})" for why, each in by_reason.items())
        )
    if idle := comparison.selection.idle:
        found.append(f"--ignore matches no series: {listed(idle)}")
    if comparison.axis.epochs is not None:
        found.append("the logs have no steps, so their lines were aligned by order, and counted")
    if length := comparison.axis.epoch_length:
        found.append(f"steps start anew in each epoch, and were numbered through at {length} each")
    return found


def _notes_of(comparison: Comparison, side: int) -> list[str]:
    log, restarts = comparison.logs[side], comparison.restarts[side]
    found = []
    if restarts:
        reached, resumed = restarts[0]
        more = f", and {counted(len(restarts) - 1, 'more time')}" if restarts[1:] else ""
        anew = (
            ", its first: no checkpoint seems to be loaded"
            if resumed == comparison.spans[side][0]
            else ""
        )
        found.append(f"{log.label} goes back from step {reached} to step {resumed}{anew}{more}")
    if blank := _blank_at_start(comparison, side):
        found.append(f"{log.label} has no {listed(blank)} at its first step, unlike the other log")
    steps, own = comparison.own_steps(side), []
    if len(steps):
        turns = np.diff(np.searchsorted(comparison.spans[-1 - side], steps)).nonzero()[0] + 1
        where = f"between {steps[0]} and {steps[-1]}"
        if len(turns) < 3:
            where = ", ".join(map(_range, np.split(steps, turns)))
        own.append(f"{counted(len(steps), 'step')} ({where})")
    if series := comparison.own_series(side):
        own.append(f"the series {listed(series)}")
    if own:
        found.append(f"only {log.label} has {', and '.join(own)}")
    return found


def _blank_at_start(comparison: Comparison, side: int) -> list[str]:
    """No fault, since a restart may begin with an evaluation. But a NaN may be written as null."""
    log, other = comparison.logs[side], comparison.logs[-1 - side]
    start = comparison.spans[side][0]
    late = (pair.name for pair in comparison.stepped if pair.steps[0] > start)
    return [
        name
        for name in late
        if start in other.series[name].steps and start not in log.series[name].steps
    ]
