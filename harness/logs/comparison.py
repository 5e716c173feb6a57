"""What a comparison of logs has found."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..tolerance import Tolerance
from . import align, coverage, names
from .log import Floats, Ints, Log, Mask, Series
from .selection import Selection
from .sides import Sides
from .steps import all_steps, restarts_in, without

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

    @property
    def is_optional(self) -> bool:
        return self.first.is_optional or self.second.is_optional

    @functools.cached_property
    def differing(self) -> int:
        return int((~self.agrees).sum())

    @functools.cached_property
    def is_void(self) -> Mask:
        """Where both sides are NaN or the same infinity, as any two broken trainings are."""
        return self.agrees & ~np.isfinite(self.first.values)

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
    sides: Sides
    pairs: list[Pair]
    selection: Selection
    axis: align.Axis
    tolerance: Tolerance

    @property
    def logs(self) -> Sequence[Log]:
        return self.sides.logs

    @functools.cached_property
    def stepped(self) -> list[Pair]:
        """The pairs on the logs' main count. Epoch 2 does not come before step 940."""
        return [pair for pair in self._required if not pair.first.by_epoch] or self._required

    @property
    def _required(self) -> list[Pair]:
        return [pair for pair in self.pairs if not pair.is_optional] or self.pairs

    @functools.cached_property
    def steps(self) -> Ints:
        return all_steps([pair.steps for pair in self.stepped])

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
        return [restarts_in(log.series[self.longest]) for log in self.logs]

    @property
    def longest(self) -> str:
        """The series by which restarts are told."""
        telling = [pair for pair in self.stepped if not names.is_counter(pair.name)]
        return max(telling or self.stepped, key=lambda pair: len(pair.steps)).name

    @functools.cached_property
    def lacks(self) -> list[coverage.Lack]:
        return self.sides.lacks([pair.name for pair in self._required], self.longest)

    @functools.cached_property
    def resumed_at(self) -> list[int]:
        """The first step after each restart that the logs show."""
        starts = [int(span[0]) for span in self.spans]
        late = [max(starts)] if len(set(starts)) > 1 else []
        return sorted({*late, *(step for each in self.restarts for _, step in each)})

    @functools.cached_property
    def lines_compared(self) -> int | None:
        """Of the second log."""
        if not self.logs[-1].has_lines:
            return None
        return len(all_steps([pair.second.lines for pair in self.pairs]))

    @functools.cached_property
    def unpaired(self) -> list[str]:
        """The series that both logs have, but at no common step."""
        paired = {pair.name for pair in self.pairs}
        chosen = (name for name in self.selection.chosen if name not in paired)
        return [name for name in chosen if all(name in log.series for log in self.logs)]

    def own_steps(self, side: int) -> Ints:
        return without(self.spans[side], self.spans[-1 - side])

    def own_series(self, side: int) -> list[str]:
        own = (name for name in self.selection.chosen if name not in self.logs[-1 - side].series)
        return [name for name in own if not self.logs[side].series[name].is_optional]
