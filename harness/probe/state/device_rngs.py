"""torch's global RNGs on the accelerators that a training uses.

`.to("cuda:1")` leaves the current device as it was, so the weights tell which those are.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ...trace.rngs import TORCH_CUDA, TORCH_MPS

#: Gives the weights of this process's training, as far as it has any yet.
find_weights: Callable[[], Iterable[Any]] = tuple


def states() -> dict[str, list[Any]]:
    """By name, the state on each device of that kind. To read them starts no device."""
    found = {}
    for name, library, places in _used():
        found[name] = [library.get_rng_state(*at) for at in places]
    return found


def restore(wanted: str, saved: list[Any]) -> None:
    """By their order, since another run may have other devices."""
    for name, library, places in _used():
        for state, at in zip(saved, places, strict=False) if name == wanted else ():
            library.set_rng_state(state, *at)


def _used() -> list[tuple[str, Any, list[tuple[int, ...]]]]:
    """Each kind's name, its module of torch, and the arguments that choose each device."""
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized():
        gpus = dict.fromkeys([(each.get_device(),) for each in find_weights() if each.is_cuda])
        return [(TORCH_CUDA, torch.cuda, list(gpus) or [()])]
    # A forked loader worker inherits the weights, and must not touch their device.
    if _has_mps() and not torch.utils.data.get_worker_info():
        return [(TORCH_MPS, torch.mps, [()])] * any(each.is_mps for each in find_weights())
    return []


@functools.cache
def _has_mps() -> bool:
    return bool(sys.modules["torch"].backends.mps.is_built())
