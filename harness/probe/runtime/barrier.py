"""The one way from a hook into the probe: uncompiled, not re-entered, and never raising."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from . import current, registry
from .patching import uncompiled

T = TypeVar("T")

#: The threads that are inside the probe.
_busy: set[int] = set()
os.register_at_fork(after_in_child=_busy.clear)


def safely(action: Callable[..., T], *args: Any) -> T | None:
    """The result of `action(*args)`, or None if it failed or this is no moment to record."""
    thread = threading.get_ident()
    if not current.recording or thread in _busy:
        return None
    _busy.add(thread)
    try:
        return None if torch._C._len_torch_dispatch_stack() and _is_traced() else action(*args)
    except Exception as error:
        if not registry.explains(error):
            current.report_fault("recording stopped")
        return None
    finally:
        _busy.discard(thread)


def unobserved(action: Callable[..., T], *args: Any) -> T | None:
    """Like `safely`, for a caller that may be behind the barrier already."""
    return action(*args) if threading.get_ident() in _busy else safely(action, *args)


def _is_traced() -> bool:
    """A step that make_fx or torch.export traces, to compile it ahead of time, trains nothing."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


uncompiled(safely, callees=True)
