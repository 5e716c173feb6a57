"""Compares two logs, or one log's repeated steps, series by series."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import NoVerdict
from . import align, coverage, names, precision
from .log import Floats, Ints, Log, Mask, Series
from .precision import Tolerance
from .selection import Selection, select

_ALL = slice(None)


@dataclass(frozen=True)
class Pair:
    """One series at the steps that both sides have, sorted by step."""

    name: str
    first: Series
    second: Series
    agrees: Mask
    #: One side was printed with fewer digits, and they agree only in those.
    rounded: bool

    @property
    def steps(self) -> Ints:
        return self.first.steps

    @functools.cached_property
    def differing(self) -> int:
        return int((~self.agrees).sum())

    @functools.cached_property
    def onset(self) -> int:
        """The index of the first difference."""
        return int(self.agrees.argmin())

    @property
    def first_step(self) -> int | None:
        return int(self.steps[self.onset]) if self.differing else None

    def distances(self, rows: slice = _ALL) -> Floats:
        """Relative to the larger value. A number is at 1 from NaN and from infinity."""
        a, b = self.first.values[rows], self.second.values[rows]
        with np.errstate(all="ignore"):
            relative, larger = np.abs(a - b), np.abs(a)
            relative /= np.maximum(larger, np.abs(b), out=larger)
        undefined = ~np.isfinite(relative)
        relative[undefined] = ~self.agrees[rows][undefined]
        return np.asarray(relative)

    @property
    def first_distance(self) -> float:
        return float(self.distances(slice(self.onset, self.onset + 1))[0])

    @functools.cached_property
    def trend(self) -> str | None:
        """Compares the first and the last quarter of the points from the first difference on."""
        quarter = (len(self.steps) - self.onset) // 4
        if not self.differing or quarter < 2:
            return None
        if self.differing == 1:
            return "isolated"
        early = self.distances(slice(self.onset, self.onset + quarter))
        late = self.distances(slice(-quarter, None))
        for trend, small, large in (("fading", late, early), ("growing", early, late)):
            # The mean of a few noisy points can triple by chance.
            if 3 * small.mean() < large.mean() and (quarter >= 5 or small.max() < large.min()):
                return trend
        return "steady"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    #: One log, if its repeated steps were compared.
    logs: Sequence[Log]
    pairs: list[Pair]
    selection: Selection
    axis: align.Axis
    tolerance: Tolerance

    @functools.cached_property
    def stepped(self) -> list[Pair]:
        """The pairs on the logs' main count. Epoch 2 does not come before step 940."""
        return [pair for pair in self.pairs if not pair.first.by_epoch] or self.pairs

    @functools.cached_property
    def steps(self) -> Ints:
        return align.all_steps([pair.steps for pair in self.stepped])

    @functools.cached_property
    def spans(self) -> list[Ints]:
        """All the steps of each log."""
        return [coverage.steps_of(log, [pair.name for pair in self.stepped]) for log in self.logs]

    @functools.cached_property
    def differing(self) -> list[Pair]:
        """The earliest first."""
        pairs = [pair for pair in self.pairs if pair.differing]
        return sorted(pairs, key=lambda pair: (pair.first.by_epoch, pair.first_step))

    @functools.cached_property
    def earliest(self) -> list[Pair]:
        """The pairs that differ at the first step at which any does."""
        onsets = [(pair.first.by_epoch, pair.first_step) for pair in self.differing]
        return self.differing[: onsets.count(onsets[0])] if onsets else []

    @functools.cached_property
    def restarts(self) -> list[list[tuple[int, int]]]:
        """For each log, the step that it had reached and the step that it went back to."""
        return [align.restarts(log.series[self.longest]) for log in self.logs]

    @property
    def longest(self) -> str:
        """The series by which restarts are told."""
        telling = [pair for pair in self.stepped if not names.is_counter(pair.name)]
        return max(telling or self.stepped, key=lambda pair: len(pair.steps)).name

    @functools.cached_property
    def lacks(self) -> list[coverage.Lack]:
        two = len(self.logs) == 2
        between = coverage.lacks(self.logs, [pair.name for pair in self.pairs]) if two else []
        within = (coverage.lack_in_repeat(log, self.longest, may_stop=two) for log in self.logs)
        return between or [lack for lack in within if lack]

    @functools.cached_property
    def resumed_at(self) -> list[int]:
        """The first step after each restart that the logs show."""
        starts = [int(span[0]) for span in self.spans]
        late = [max(starts)] if len(set(starts)) > 1 else []
        return sorted({*late, *(step for each in self.restarts for _, step in each)})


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
    # Agreeing counters are no evidence, unless the user asks for just those.
    if not any(only or pair.differing or not names.is_counter(pair.name) for pair in pairs):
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
    return comparison


def _pair(name: str, logs: Sequence[Log], tolerance: Tolerance) -> Pair:
    series = [log.series[name] for log in logs]
    first, second = align.paired(*series) if len(logs) == 2 else align.repeats(*series)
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


def _why_nothing(logs: Sequence[Log], common: list[str], selection: Selection) -> str:
    telling = [name for name in common if not names.is_counter(name)]
    if telling and len(logs) == 1:
        return f"{logs[0].label} repeats no step. Give a second log to compare it with."
    if telling:
        spans = [coverage.steps_of(log, telling) for log in logs]
        held = (
            f"{log.label} has steps {s[0]} to {s[-1]}" for log, s in zip(logs, spans, strict=True)
        )
        return f"the logs have no step in common: {', and '.join(held)}"
    if not [name for name in selection.chosen if not names.is_counter(name)]:
        left = names.listed([*selection.set_aside, *selection.chosen])
        return f"no series is left to compare, of {left}. Name one with --only."
    held = (f"{log.label} has {names.listed([*log.series])}" for log in logs)
    return f"the logs have no series in common that can be compared: {'; '.join(held)}"
