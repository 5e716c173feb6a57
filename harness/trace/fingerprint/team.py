"""Lends the kernel the threads with which the training computes.

They are OpenMP's, and belong to the thread that trains. The kernel must never be what starts them:
they take over their maker's modes of rounding, and a fork of a process that has them hangs as it
uses them. So it gets only a team that torch has been seen to use, at the size that it had then.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Iterable

import torch

# torch splits an operator's work among its threads above this many elements.
_GRAIN = 32768


class _Team(threading.local):
    size = 0


_team = _Team()
os.register_at_fork(after_in_child=lambda: setattr(_team, "size", 0))


def note_update(weights: Iterable[torch.Tensor]) -> None:
    """An optimizer of torch has just updated these, on this thread."""
    size = torch.get_num_threads()
    _team.size = size if size > 1 and any(map(_was_split, weights)) else 0


def entry() -> int:
    """The address of the function that runs the team, or 0 if this thread is to work alone."""
    return _parallel() if _team.size and _team.size == torch.get_num_threads() else 0


def _was_split(weight: torch.Tensor) -> bool:
    if not (type(weight) is torch.nn.Parameter and weight.is_cpu and weight.numel() > _GRAIN):
        return False
    return weight.grad is not None and weight.grad.layout is torch.strided


@functools.cache
def _parallel() -> int:
    """Looked up as torch's own calls are, so that it is in the same OpenMP."""
    if not torch.backends.openmp.is_available():
        return 0
    found = getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    return ctypes.cast(found, ctypes.c_void_p).value or 0 if found else 0
