"""Compares two logs, or one log's repeated steps, series by series."""

from collections.abc import Sequence

import numpy as np

from ..errors import NoVerdict
from ..tolerance import Tolerance
from . import align, coverage, names, precision
from .comparison import Comparison, Pair
from .log import BLANK, TEXT, Log
from .selection import Selection, select
from .steps import paired, repeats


def compare(
    logs: Sequence[Log], tolerance: Tolerance, only: Sequence[str], ignore: Sequence[str]
) -> Comparison:
    if len(logs) == 2:
        align.unify_names(*logs)
    axis = align.number_through(logs)
    align.split_habitual_doubles(logs)
    selection = select(logs, only, ignore)
    common = [name for name in selection.chosen if all(name in log.series for log in logs)]
    pairs = [pair for name in common if len((pair := _pair(name, logs, tolerance)).steps)]
    # The user may ask for just the counters or the rate.
    if not any(only or pair.differing or names.is_evidence(pair.name) for pair in pairs):
        raise NoVerdict(_why_nothing(logs, common, selection))
    comparison = Comparison(
        logs=logs,
        pairs=pairs,
        selection=selection,
        axis=axis,
        tolerance=tolerance,
    )
    if comparison.differing:
        _refuse_unmarked_epochs(comparison)
        _refuse_unlike_bars(comparison)
    elif not comparison.lacks:
        _refuse_lost_measures(comparison)
    return comparison


def _pair(name: str, logs: Sequence[Log], tolerance: Tolerance) -> Pair:
    series = [log.series[name] for log in logs]
    first, second = paired(*series) if len(logs) == 2 else repeats(*series)
    with np.errstate(all="ignore"):
        agrees, rounded = precision.agreement(first, second, tolerance)
    for log, own, other in ((logs[0], first, second), (logs[-1], second, first)):
        if not log.cut:
            continue
        for row in np.flatnonzero(~agrees & (own.lines == log.cut.line)):
            if precision.is_cut_from(log.cut, own.values[row], float(other.values[row])):
                agrees[row] = True
                log.note_cut()
    return Pair(name, first, second, agrees, rounded)


def _refuse_unmarked_epochs(comparison: Comparison) -> None:
    """Steps that start over at the same point, time and again, are epochs and not restarts."""
    pair = comparison.earliest[0]
    steps = [log.series[pair.name].steps for log in comparison.logs]
    # Logs with the very same steps were compared line by line, which needs no epochs.
    if len(steps) == 2 and np.array_equal(steps[0], steps[1]):
        return
    for log, restarts, span in zip(
        comparison.logs, comparison.restarts, comparison.spans, strict=True
    ):
        if set(restarts) == {(span[-1], span[0])} and len(restarts) > 1:
            raise NoVerdict(
                f"{log.label} counts from step {span[0]} to {span[-1]} {len(restarts) + 1} times "
                "and names no epoch, so its steps cannot be aligned. Log a global step."
            )


def _refuse_unlike_bars(comparison: Comparison) -> None:
    """tqdm(range(start, end)) counts from 0, whatever the start."""
    pair, totals = comparison.earliest[0], [log.epoch_length for log in comparison.logs]
    if pair.first.sampled and not pair.onset and all(totals) and totals[0] != totals[-1]:
        raise NoVerdict(
            f"the progress bars count to {totals[0]} and to {totals[-1]}, so their steps cannot be "
            "aligned. Print the step, or give a resumed run's tqdm its initial= and total=."
        )


def _refuse_lost_measures(comparison: Comparison) -> None:
    """pandas and some JSON writers leave a NaN blank, so a run that diverged has no loss at all."""
    for side, (log, other) in enumerate(zip(comparison.logs, comparison.logs[::-1], strict=True)):
        first, last = comparison.spans[-1 - side][[0, -1]]
        for name in filter(names.is_measure, comparison.own_series(side)):
            steps = log.series[name].steps
            if other.unread.get(name) in (TEXT, BLANK) and any((first < steps) & (steps < last)):
                raise NoVerdict(
                    f"{other.label} has no numbers for {names.listed([name])}, and {log.label} "
                    "has. Look at that run, or leave the series out with --ignore."
                )


def _why_nothing(logs: Sequence[Log], common: list[str], selection: Selection) -> str:
    telling = [name for name in common if names.is_evidence(name)]
    if telling and len(logs) == 1:
        return f"{logs[0].label} repeats no step. Give a second log to compare it with."
    if telling:
        spans = [coverage.steps_of(log, telling) for log in logs]
        held = (
            f"{log.label} has steps {s[0]} to {s[-1]}" for log, s in zip(logs, spans, strict=True)
        )
        return f"the logs have no step in common: {', and '.join(held)}"
    if not [name for name in selection.chosen if names.is_evidence(name)]:
        left = names.listed([*selection.set_aside, *selection.chosen])
        return f"no series is left to compare, of {left}. Name one with --only."
    held = (f"{log.label} has {names.listed([*log.series])}" for log in logs)
    return f"the logs have no series in common that can be compared: {'; '.join(held)}"
