"""Tells a drop in quality from the chance of a seed: a sequential, one-sided two-sample t-test.

It looks at 1, 3 and 8 runs. Each look may find the result clear and stop, which can only lower
the false-alarm rate. The second and third may find a drop, and they share the rate between them.
One run alone never does, since that would rest on the tail of the distribution.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, stats

from .metrics import Better

#: How many runs each look takes, and its share of the false-alarm rate.
LOOKS = {1: 0.0, 3: 0.1, 8: 0.9}
#: A result is clear unless so few healthy ones would be as bad.
UNCLEAR = 0.05
#: How often the smallest detectable drop is detected.
POWER = 0.9

# Where seeds agree to this part of the value, rounding is the larger source of chance.
_LEAST_SPREAD = 1e-4
# Its square, and that of its inverse, are still floats.
_LARGEST = 1e100

Finding = Literal["clear", "unclear", "fell"]


class Bounds:
    """Of one metric. Inside, values are scores: higher is better, and a loss is its logarithm."""

    def __init__(self, values: Sequence[float], better: Better, rate: float) -> None:
        self.values, self.better, self.rate = values, better, rate
        # A loss spreads by factors, with a long tail towards the bad side.
        self._is_logarithmic = better == "lower" and min(values) > 0
        scores = self._scores(values)
        self._count, self._mean = len(scores), float(scores.mean())
        least = _LEAST_SPREAD * (1 if self._is_logarithmic else abs(self._mean) or 1)
        self._spread = max(float(scores.std(ddof=1)), least, 1 / _LARGEST)

    @property
    def centre(self) -> float:
        return self._value(self._mean)

    @property
    def unclear_beyond(self) -> float:
        """A single run that is worse than this takes more seeds."""
        return self._value(self._bound(UNCLEAR, 1))

    @property
    def fails_beyond(self) -> float:
        """The last look's bound on the mean, if the new runs spread as the stored ones do."""
        runs, share = max(LOOKS.items())
        return self._value(self._bound(self.rate * share, runs))

    @property
    def smallest_drop(self) -> float:
        """A shift of all seeds by this much is found nine times in ten."""

        def missed(drop: float) -> float:
            levels = dict.fromkeys(LOOKS, UNCLEAR) | {max(LOOKS): self.rate * LOOKS[max(LOOKS)]}
            chances = [
                stats.nct.cdf(self._critical(level, n), self._freedom(n), drop / self._error(n))
                for n, level in levels.items()
            ]
            # SciPy gives NaN far out in the tail, where the chance is nil.
            return float(np.nansum(chances)) - (1 - POWER)

        drop = optimize.brentq(missed, 0, 100 * self._spread, xtol=1e-4 * self._spread)
        # The true spread may be larger than few seeds show.
        drop *= stats.t.ppf(POWER, self._count - 1) / stats.norm.ppf(POWER)
        return abs(self._value(self._mean - drop) - self.centre)

    def judge(self, values: Sequence[float]) -> Finding:
        """`values` are those of one look. The last look leaves nothing unclear."""
        if not all(map(math.isfinite, values)):
            return "fell"
        fell, unclear = self.look(values)
        return "fell" if fell else "unclear" if unclear else "clear"

    def look(self, values: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Whether quality fell, and whether that is unclear. Runs lie along the last axis."""
        scores = self._scores(values)
        runs = scores.shape[-1]
        spread = scores.std(axis=-1, ddof=1) if runs > 1 else np.zeros(scores.shape[:-1])
        result = stats.ttest_ind_from_stats(
            *(scores.mean(axis=-1), spread, runs),
            *(self._mean, self._spread, self._count),
            alternative="less",
        )
        # Runs that diverge spread so widely that the test of their mean sees nothing.
        best, level = scores.max(axis=-1), self.rate * LOOKS[runs]
        fell = result.pvalue < level
        if runs == max(LOOKS):
            return fell | (best < self._bound(level, 1)), np.zeros_like(fell)
        return fell, ~fell & ((result.pvalue < UNCLEAR) | (best < self._bound(UNCLEAR, 1)))

    def mean_of(self, values: Sequence[float]) -> float:
        return self._value(float(self._scores(values).mean()))

    def _scores(self, values: ArrayLike) -> NDArray[np.float64]:
        numbers = np.asarray(values, dtype=np.float64)
        if self._is_logarithmic:
            numbers = np.log(np.maximum(numbers, min(self.values) / 10))
        numbers = numbers.clip(-_LARGEST, _LARGEST)
        return numbers if self.better == "higher" else -numbers

    def _value(self, score: float) -> float:
        number = score if self.better == "higher" else -score
        return math.exp(min(number, 700)) if self._is_logarithmic else number

    def _bound(self, level: float, runs: int) -> float:
        return self._mean - self._critical(level, runs) * self._error(runs)

    def _freedom(self, runs: int) -> int:
        return self._count + runs - 2

    def _error(self, runs: int) -> float:
        return self._spread * math.sqrt(1 / runs + 1 / self._count)

    def _critical(self, level: float, runs: int) -> float:
        return float(stats.t.isf(level, self._freedom(runs)))
