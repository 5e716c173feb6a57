"""Cuts series of any length down to what a figure can show, and keeps their extremes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..picture import Curve

Array = NDArray[np.float64]

# About two pixels each.
_BINS = 340


def ordered(curve: Curve) -> Curve:
    steps, values = (np.asarray(each, dtype=float) for each in curve)
    order = np.argsort(steps, kind="stable")
    return Curve(steps[order], values[order])


def within(steps: Array, low: float, high: float) -> slice:
    return slice(np.searchsorted(steps, low), np.searchsorted(steps, high, side="right"))


def bin_starts(steps: Array, bins: int) -> NDArray[np.intp]:
    """Where each of at most `bins` equal stretches of the rising `steps` begins."""
    if not len(steps):
        return np.arange(0)
    edges = np.linspace(steps[0], steps[-1], bins, endpoint=False)
    return np.unique(np.searchsorted(steps, edges))


def thinned(steps: Array, values: Array) -> Curve:
    """The lowest and the highest point of each stretch."""
    return _picked(steps, values, [np.nanargmin, np.nanargmax])


def peaks(steps: Array, values: Array) -> Curve:
    """The highest point of each stretch. Of a distance, the dips say nothing."""
    return _picked(steps, values, [np.nanargmax])


def _picked(steps: Array, values: Array, picks: Sequence[Callable[[Array], Any]]) -> Curve:
    if len(steps) <= len(picks) * _BINS:
        return Curve(steps, values)
    starts = bin_starts(steps, _BINS)
    kept = [0, len(steps) - 1]
    for start, part in zip(starts, np.split(values, starts[1:]), strict=True):
        kept += [start] if np.isnan(part).all() else [start + pick(part) for pick in picks]
    index = np.unique(kept)
    return Curve(steps[index], values[index])


def banded(distances: Array, most: int, alone: int | None) -> tuple[list[range], Array]:
    """Merges neighbouring rows, but not the row `alone`. A band has its rows' largest distance."""
    size = -(-len(distances) // most)
    cuts = {
        *range(0, len(distances), size),
        len(distances),
        *(() if alone is None else (alone, alone + 1)),
    }
    starts = sorted(cuts)
    bands = list(map(range, starts, starts[1:]))
    return bands, np.fmax.reduceat(distances, starts[:-1], axis=0)
