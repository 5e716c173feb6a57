"""Whether two entries differ, and by how much."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..masking import masked
from ..tolerance import Tolerance
from .arrays import Array

_SHOWN = 60


@dataclass(frozen=True, kw_only=True)
class Gap:
    kind: Literal["value", "shape", "dtype", "type"]
    detail: str
    #: |a - b| / max(|a|, |b|), with each taken as one vector.
    distance: float | None = None
    #: The largest difference between two elements, and how many differ.
    largest: float | None = None
    elements: int | None = None


def gap(a: Any, b: Any, tolerance: Tolerance) -> Gap | None:
    if isinstance(a, Array) and isinstance(b, Array):
        return _array_gap(a, b, tolerance)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return _sequence_gap(a, b, tolerance)
    if _agree(a, b, tolerance):
        return None
    detail = f"is {shown(a)} against {shown(b)}"
    if all(isinstance(each, int | float) and not abs(each) > 1e300 for each in (a, b)):
        apart = float(abs(a - b))
        return Gap(kind="value", detail=detail, distance=apart / max(abs(a), abs(b)), largest=apart)
    return Gap(kind="value" if type(a) is type(b) else "type", detail=detail)


def holds_only_nan(array: Array) -> bool:
    """A sound tensor is told by its first element, so the rest is not read."""
    boxes = itertools.chain([tuple(range(1) for _ in array.shape)], array.boxes())
    return all(np.isnan(array.numbers(array.read(box))).all() for box in boxes)


def shown(value: Any) -> str:
    text = repr(masked(value[:1000]) + value[1000:] if isinstance(value, str) else value)
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]}...{text[-_SHOWN // 2 :]}"


def _agree(a: Any, b: Any, tolerance: Tolerance) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        if math.isnan(a) and math.isnan(b):
            return True
        if a != b and math.isfinite(a - b):
            return bool(abs(a - b) <= tolerance.allowed(a, b))
    return bool(a == b)


def _sequence_gap(a: tuple[Any, ...], b: tuple[Any, ...], tolerance: Tolerance) -> Gap | None:
    if len(a) != len(b):
        return Gap(kind="shape", detail=f"has length {len(a):,} against {len(b):,}")
    off = [at for at, (x, y) in enumerate(zip(a, b, strict=True)) if not _agree(x, y, tolerance)]
    if not off:
        return None
    first = f"[{off[0]}] is {shown(a[off[0]])} against {shown(b[off[0]])}"
    detail = f"differs in {len(off):,} of {len(a):,} elements; {first}"
    return Gap(kind="value", detail=detail, elements=len(off))


def _array_gap(a: Array, b: Array, tolerance: Tolerance) -> Gap | None:
    if a.shape != b.shape:
        return Gap(kind="shape", detail=f"has shape {list(a.shape)} against {list(b.shape)}")
    if a.dtype == b.dtype and all(_same_bytes(a.read(box), b.read(box)) for box in a.boxes()):
        return None
    count, largest, squares = 0, 0.0, np.zeros(3)
    for box in a.boxes():
        x, y = a.numbers(a.read(box)), b.numbers(b.read(box))
        with np.errstate(all="ignore"):
            off, apart, sums = _measure(x, y, tolerance)
        count, largest, squares = count + off, max(largest, apart), squares + sums
    if a.dtype == b.dtype and not count:
        return None
    apart, *sizes = map(math.sqrt, squares)
    distance = apart / max(sizes) if max(sizes) else math.inf if apart else 0.0
    if not count:
        detail = "has the same values"
    elif a.size == 1:
        detail = f"is {x[0]!s} against {y[0]!s}"
    else:
        detail = f"differs in {count:,} of {a.size:,} elements"
        if math.isinf(largest):
            detail += ", some of them not finite"
        elif x.dtype.kind in "fc":
            detail += f", by {distance:.1e} of its size and at most {largest:.1e}"
    return Gap(
        kind="value" if a.dtype == b.dtype else "dtype",
        detail=detail if a.dtype == b.dtype else f"is {a.dtype} against {b.dtype}, and {detail}",
        distance=distance,
        largest=largest,
        elements=count,
    )


def _same_bytes(x: NDArray[Any], y: NDArray[Any]) -> bool:
    return x.tobytes() == y.tobytes()


def _measure(
    x: NDArray[Any], y: NDArray[Any], tolerance: Tolerance
) -> tuple[int, float, list[float]]:
    """How many elements differ, the largest difference, and the squares of x - y, x and y."""
    off, is_float = x != y, x.dtype.kind in "fc"
    x, y = (each.astype(np.result_type(each, np.float64)) for each in (x, y))
    apart = abs(x - y)
    if not np.isfinite(apart.max()):
        off &= ~(np.isnan(x) & np.isnan(y))
        apart = np.where(off, np.nan_to_num(apart, nan=np.inf, posinf=np.inf), 0)
        # An infinity that both hold, as in a mask, must not dwarf every difference.
        x, y = (np.where(np.isfinite(each), each, 0) for each in (x, y))
    # A counter or an RNG's state is right or wrong.
    if is_float and any(tolerance):
        off &= apart > tolerance.allowed(x, y)
    squares = [float(np.einsum("i,i", each, each.conj()).real) for each in (apart, x, y)]
    return int(np.count_nonzero(off)), float(apart.max()), squares
