"""Tells of the last moment at which a training's state can be read.

No step is known to be the last. The models of a `main()` are gone before the process exits, and to
hold on to them would keep their memory. So the death of any of them is such a moment too.
"""

import atexit
import functools
import os
import weakref
from collections.abc import Callable, Iterable

from torch.nn import Module
from torch.optim import Optimizer

from ..runtime import life
from ..runtime.barrier import safely
from ..runtime.keys import key_of
from ..runtime.patching import uncompiled

_mortal: set[int] = set()
_listener: list[weakref.WeakMethod[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_listener.clear)


def watch(things: Iterable[object], listener: Callable[[], None]) -> None:
    """In place of the earlier ones. The listener is a method."""
    _install()
    _mortal.clear()
    _mortal.update(map(key_of, things))
    _listener[:] = [weakref.WeakMethod(listener)]


@functools.cache
def _install() -> None:
    life.ending_listeners.append(_tell)
    # That one may come too late, when a fork has left its libraries.
    atexit.register(_tell)
    for kind in (Module, Optimizer):
        if not hasattr(kind, "__del__"):
            # Unlike a weak reference's callback, it is called while the object is still whole.
            setattr(kind, "__del__", _dies)  # noqa: B010
            # Or it would be called as Python winds down, when this module is gone.
            atexit.register(delattr, kind, "__del__")


def _dies(thing: object) -> None:
    if key_of(thing) in _mortal:
        _mortal.remove(key_of(thing))
        _tell()


def _tell() -> None:
    for reference in _listener:
        if listener := reference():
            safely(listener)


uncompiled(_dies, callees=True)
