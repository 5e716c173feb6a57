"""Follows which tensors outside the optimizers lie in modules that nothing has called."""

from collections.abc import Container

from ...trace.events import Idle
from ..state.tensors import Index


class IdleTensors:
    def __init__(self, called: Container[int]) -> None:
        self._called = called
        self._told: set[str] = set()
        self._idle: dict[str, int] = {}

    def news(self, index: Index | None = None) -> Idle | None:
        """What the trace has not been told yet: after a module's first call, or of a new index."""
        new = []
        if index:
            new = [name for name in index.holders if name not in self._told]
            self._told.update(new)
            self._idle |= {n: at for n, at in index.holders.items() if n in self._idle}
            new = [name for name in new if index.holders[name] not in self._called]
            self._idle |= {name: index.holders[name] for name in new}
        called = [name for name, holder in self._idle.items() if holder in self._called]
        for name in called:
            del self._idle[name]
        return {"idle": new, "called": called} if new or called else None
