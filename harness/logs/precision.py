"""Which values are equal, at the precision with which they were written."""

import re
from typing import NamedTuple

import numpy as np

from ..tolerance import Tolerance
from .log import Cut, Floats, Mask, Series

#: More digits than these are taken for all that a float has.
_MOST_DIGITS = 12
_SAMPLE = 2000


class Rounding(NamedTuple):
    """The most digits that the values of a series show."""

    decimals: int
    significant: int

    def half_unit(self, values: Floats) -> Floats:
        leading = np.floor(np.log10(np.abs(values)))
        return np.asarray(0.5 * 10.0 ** np.maximum(-self.decimals, leading + 1 - self.significant))


def agreement(first: Series, second: Series, tolerance: Tolerance) -> tuple[Mask, bool]:
    """Which values agree, and whether that took rounding one side as the other was rounded."""
    a, b = first.values, second.values
    equal: Mask = (a == b) | (np.isnan(a) & np.isnan(b))
    if equal.all():
        return equal, False
    if first.single != second.single:
        equal |= a.astype(np.float32) == b.astype(np.float32)
    coarser = _coarser(a, b, equal)
    if not coarser and not any(tolerance):
        return equal, False
    distance = np.abs(a - b)
    finite = np.isfinite(distance)
    # 2.31 - 2.30 is a little more than 0.01.
    slack = 2 * np.spacing(np.maximum(np.abs(a), np.abs(b)))
    within = equal
    if any(tolerance):
        allowed = tolerance.allowed(a, b)
        within = equal | (finite & (distance <= allowed + np.minimum(slack, allowed * 1e-6)))
    if coarser:
        values, rounding = coarser
        if first.single != second.single:
            slack = slack * 2**28
        rounded = finite & (distance <= rounding.half_unit(values) + slack)
        return within | rounded, bool((rounded & ~within).any())
    return within, False


def _coarser(a: Floats, b: Floats, equal: Mask) -> tuple[Floats, Rounding] | None:
    """The side that was printed with fewer digits, if the values leave no doubt of it.

    A rate of 0.1 is not a rounded 0.12, nor is 2.31 a rounded 2.3104 if the values before it agree
    in all four decimals.
    """
    for coarse, fine in ((a, b), (b, a)):
        usable = np.isfinite(coarse) & np.isfinite(fine) & (coarse != 0)
        rows = np.flatnonzero(usable)[:_SAMPLE]
        rows = rows[np.sort(np.unique(coarse[rows], return_index=True)[1])]
        if len(rows) < 3 or equal[rows[:3]].all() or equal[rows].mean() > 0.5:
            continue
        # The first values can rule it out, and only all of them can show it.
        for which in (rows, usable):
            own, other = _rounding(coarse[which]), _rounding(fine[rows])
            fewer = min(other.decimals - own.decimals, other.significant - own.significant)
            if not 2 <= own.significant <= _MOST_DIGITS or fewer * len(rows) < 5:
                break
        else:
            return coarse, own
    return None


def _rounding(values: Floats) -> Rounding:
    values = np.abs(values[values != 0])
    if not len(values):
        return Rounding(0, 0)
    leading = np.floor(np.log10(values))
    mantissas = values / 10.0**leading
    digits = np.full(len(values), 17)
    for count in range(_MOST_DIGITS, 0, -1):
        digits[np.abs(np.round(mantissas, count - 1) - mantissas) < 4e-15] = count
    return Rounding(max(0, int((digits - 1 - leading).max())), int(digits.max()))


def is_cut_from(cut: Cut, read: float, whole: float) -> bool:
    """Whether `read` is the number in which a file ends, and that is the beginning of `whole`."""
    if not cut.number or not np.isfinite(whole):
        return False
    for text in (cut.number.replace(",", "."), cut.number.rpartition(",")[2]):
        shown = re.sub(r"\.?([eE][-+]?)?$", "", text)
        if re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", shown) and float(shown) == read:
            mantissa = re.split("[eE]", shown)[0]
            # Twelve digits undo the binary rounding, and repr() has all of them.
            spellings = (repr(whole), f"{whole:.12f}", f"{whole:.12e}")
            return any(each.startswith(mantissa.lstrip("+")) for each in spellings)
    return False
