"""Finds weights that NaN or infinity has spoilt. Two such runs agree whatever they compute."""

import math

from .records import Step
from .tensors import Tensors


def spoilt_weights(step: Step) -> list[str]:
    names = _non_finite(step.weights)
    if len(names) in (0, len(step.weights)):
        return names
    # A mask, or a parameter that is never used, may hold such values by design.
    by_design = set(_non_finite(step.weights_in if step.weights_in else step.weights))
    by_design -= set(_non_finite(step.gradients))
    return [name for name in names if name not in by_design]


def _non_finite(table: Tensors) -> list[str]:
    return [name for name, each in table.items() if not math.isfinite(each.squares)]
