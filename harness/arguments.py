"""The arguments of the public API: shared defaults, and checks that come before any run."""

import math
from numbers import Integral, Real

from .errors import UsageError

#: The default bound on the replays of one check.
MAX_RUNS = 30


def require_whole(name: str, value: object, lowest: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        raise UsageError(f"{name} must be a whole number from {lowest} up, not {value!r}.")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
