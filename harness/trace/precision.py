"""The size of rounding in each precision that a trace names."""

from collections.abc import Iterable

from .records import Step

_FRACTION_BITS = {"float64": 52, "float32": 23, "tf32": 10, "float16": 10, "bfloat16": 7}


def epsilon(precisions: Iterable[str]) -> float:
    """The gap between 1 and the next number, in the lowest of these precisions."""
    bits = [_FRACTION_BITS[name] for name in precisions if name in _FRACTION_BITS]
    return 2.0 ** -min(bits, default=_FRACTION_BITS["float32"])


def step_epsilon(step: Step) -> float:
    return epsilon([*step.precisions, *(column.dtype for column in step.weights.layout)])
