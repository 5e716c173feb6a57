"""Tells a front end of verdicts as they are made or used. Cheap to import."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..verdict import Verdict

Listener = Callable[["Verdict"], None]

# Only the last is told, so that a pytest run inside a test keeps its verdicts to itself.
_listeners: list[Listener] = []
_is_muted = ContextVar("is_muted", default=False)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Around a check, for which other checks' verdicts are mere steps towards its own."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def announce(verdict: "Verdict") -> None:
    if _listeners and not _is_muted.get():
        _listeners[-1](verdict)
