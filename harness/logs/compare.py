"""Compares two logs, or one log's repeated steps, series by series."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import NoVerdict
from ..tolerance import Tolerance
from . import align, drawings, names, precision
from .comparison import Comparison, Pair
from .log import BLANK, CONSOLE, TEXT
from .selection import Selection, select
from .sides import Sides


class NothingInCommon(NoVerdict):
    """No values that could show an agreement."""


def compare(
    sides: Sides, tolerance: Tolerance, only: Sequence[str], ignore: Sequence[str]
) -> Comparison:
    logs = sides.logs
    align.unify_names(logs[0], logs[-1])
    drawings.drop_copies(logs)
    axis = align.number_through(logs)
    align.add_openings(logs)
    align.split_habitual_doubles(sides)
    drawings.pair_up(logs, [align.clock_of(log) for log in logs])
    selection = select(logs, only, ignore)
    common = [name for name in selection.chosen if all(name in log.series for log in logs)]
    pairs = [pair for name in common if len((pair := _pair(name, sides, tolerance)).steps)]
    # The user may ask for just the counters or the rate.
    certain = [pair for pair in pairs if not pair.is_optional]
    if not any(
        only or pair.differing or names.is_evidence(pair.name)
        for pair in certain or pairs[: len(only)]
    ):
        raise NothingInCommon(_why_nothing(sides, common, selection))
    comparison = Comparison(
        sides=sides,
        pairs=pairs,
        selection=selection,
        axis=axis,
        tolerance=tolerance,
    )
    if comparison.differing:
        _refuse_unknown_numbers(comparison, only)
        _refuse_unmarked_epochs(comparison)
        _refuse_unlike_bars(comparison)
    elif not comparison.lacks:
        _refuse_lost_measures(comparison)
        _refuse_unpaired_results(comparison)
        _refuse_a_stray_number(comparison)
        if not only and (outside := _differing_outside(sides, tolerance, ignore)):
            return outside
        _refuse_broken_trainings(comparison)
    return comparison


def _differing_outside(
    sides: Sides, tolerance: Tolerance, ignore: Sequence[str]
) -> Comparison | None:
    """Lines outside a table that print no step have a count of their own."""
    logs = [
        replace(log.outside, label=log.label, cut=log.cut, notes=log.notes)
        for log in sides.logs
        if log.outside
    ]
    if len(logs) < len(sides.logs):
        return None
    try:
        comparison = compare(type(sides)(*logs), tolerance, (), ignore)
    except NothingInCommon:
        return None
    return comparison if comparison.differing else None


def _pair(name: str, sides: Sides, tolerance: Tolerance) -> Pair:
    logs = sides.logs
    first, second = sides.pair([log.series[name] for log in logs])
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


def _refuse_unknown_numbers(comparison: Comparison, only: Sequence[str]) -> None:
    """A number in a line of its own that never agrees may be a time under another name."""
    pairs = comparison.differing
    if not (only or comparison.lacks) and all(
        pair.is_optional
        and not pair.agrees.any()
        and not names.is_measure(pair.name.partition(" in '")[0])
        for pair in pairs
    ):
        raise NoVerdict(
            f"the results agree, but {names.listed([pair.name for pair in pairs])} differs "
            "wherever both logs have it. If equal runs differ in that, leave it out with --ignore"
        )


def _refuse_unpaired_results(comparison: Comparison) -> None:
    """Console text may have got the wrong steps, so what stays unpaired must at least recur."""
    first, last = comparison.steps[[0, -1]]
    for name in filter(names.is_measure, comparison.unpaired if len(comparison.logs) > 1 else ()):
        own = [log.series[name] for log in comparison.logs if log.format == CONSOLE]
        within = [set(each.values[(first <= each.steps) & (each.steps <= last)]) for each in own]
        if len(own) > 1 and all(within) and not (within[0] <= within[1] or within[1] <= within[0]):
            raise NoVerdict(
                f"the logs have other values of {names.listed([name])}, at no step in common. "
                "Print the step in those lines, or leave the series out with --ignore"
            )


def _refuse_broken_trainings(comparison: Comparison) -> None:
    """Once the loss is NaN for good, an accuracy at chance or a count of tokens shows nothing."""
    telling = [pair for pair in comparison.stepped if names.is_evidence(pair.name)]
    losses = [pair for pair in telling if names.is_training_loss(pair.name)]
    witnesses = losses or [pair for pair in telling if names.is_measure(pair.name)] or telling
    broken = []
    for pair in witnesses:
        # It is the steps after a restart that show whether it was exact.
        start = np.searchsorted(pair.steps, max(comparison.resumed_at, default=pair.steps[0]))
        if start < len(pair.steps) and pair.is_void[(start + len(pair.steps)) // 2 :].all():
            broken.append(pair)
        elif len(np.unique(pair.first.values[start:])) > 1:
            return
    for pair in broken:
        onset = np.flatnonzero(~pair.is_void).max(initial=-1) + 1
        raise NothingInCommon(
            f"{names.listed([pair.name])} is NaN or infinite on both sides from "
            f"{comparison.axis.describe(int(pair.steps[onset]))} on. No value differs, but that "
            "is no evidence that the trainings agree. Compare runs that stay finite"
        )


def _refuse_a_stray_number(comparison: Comparison) -> None:
    for log in comparison.logs:
        lines = [each.lines for each in log.series.values() if not each.is_optional]
        is_stray = lines and all(len(each) == 1 and each[0] == lines[0][0] for each in lines)
        if is_stray and log.is_long:
            raise NoVerdict(
                f"of the many lines of {log.label} that have numbers, only line "
                f"{lines[0][0]} was read. Describe its lines with --pattern"
            )


def _refuse_unmarked_epochs(comparison: Comparison) -> None:
    """Steps that start over at the same point, time and again, are epochs and not restarts."""
    # That order needs no epochs.
    if comparison.sides.match_line_by_line(comparison.earliest[0].name):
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


def _why_nothing(sides: Sides, common: list[str], selection: Selection) -> str:
    if telling := [name for name in common if names.is_evidence(name)]:
        return sides.explain_no_common_step(telling)
    if not [name for name in selection.chosen if names.is_evidence(name)]:
        left = names.listed([*selection.set_aside, *selection.chosen])
        return f"no series is left to compare, of {left}. Name one with --only."
    held = (f"{log.label} has {names.listed([*log.series])}" for log in sides.logs)
    return f"the logs have no series in common that can be compared: {'; '.join(held)}"
