"""Which steps a light recording keeps in full, and after which it reads all weights.

Two recordings can be compared only where both have looked. A run that resumes from a checkpoint
counts from 1, so each rhythm is kept twice: from the first step on, and from the last save.
"""

import math
from collections.abc import Collection

from torch import Tensor

from ...trace.fingerprint.transfer import is_on_host

#: So many of a training's first steps are full ones, and then one in so many.
OPENING, FULL_EVERY = 16, 500
_AFTER_SAVE = 2
# Of the other optimizers' calls that follow one step, so many may be full ones.
_MOST_TURNS = 8

# Bytes a second that can be read on the host and on a GPU, and the seconds that each tensor adds.
_HOST_SPEED, _DEVICE_SPEED, _PER_TENSOR = 12e9, 500e9, 1e-6
# The weights are read after every step if that takes next to no time, or this share of a step.
_TRIFLE, _SHARE = 50e-6, 0.008
# Otherwise each of the two rhythms may take this share.
_SHARE_OF_RHYTHM = 0.002
_LONGEST_STRIDE = 256


def is_full(number: int, turn: int, saved: int) -> bool:
    """Whether the call that follows this position is due in full. `saved` is a step, or 0."""
    if turn >= _MOST_TURNS:
        return not turn % FULL_EVERY
    step = number + 1
    if not (step % FULL_EVERY and (step - saved) % FULL_EVERY) or step - saved <= _AFTER_SAVE:
        return True
    return step < FULL_EVERY and (step <= OPENING or step.bit_count() == 1)


def reading_time(weights: Collection[Tensor]) -> float:
    """An estimate, since to measure it would wait for the device."""
    return sum(
        _PER_TENSOR
        + w.numel() * w.element_size() / (_HOST_SPEED if is_on_host(w) else _DEVICE_SPEED)
        for w in weights
    )


def stride(reading: float, step: float) -> int:
    """Both are in seconds. It is a power of two, so that unequal machines have steps in common."""
    if reading <= max(_TRIFLE, _SHARE * step):
        return 1
    needed = reading / max(_SHARE_OF_RHYTHM * step, reading / _LONGEST_STRIDE)
    return 1 << math.ceil(math.log2(needed))
