"""Writes the records of one process."""

import hashlib
import operator
import os
import struct
import threading
import time
from pathlib import Path
from typing import Any

from .events import Event
from .frames import FORMAT, SUFFIX, FrameWriter
from .records import CARRIED, TABLES, Step
from .tensors import Layout, Tensors, digests_in

_tables_of = operator.attrgetter(*TABLES)
_CARRIED = [(TABLES.index(table), TABLES.index(source)) for table, source in CARRIED.items()]
_STEADY = [
    *("optimizer", "memory", "gpu_memory", "entered", "settings", "rng", "rng_variables"),
    *("draws", "eval_mode", "precisions", "graphs", "eager", "gradient_scale"),
]
_steady_of = operator.attrgetter(*_STEADY)


class TraceWriter:
    _format = FORMAT

    def __init__(self, folder: Path, process: dict[str, Any]) -> None:
        self._frames = FrameWriter(folder / f"{time.time_ns()}-{os.getpid()}{SUFFIX}", self._format)
        self._lock = threading.Lock()
        self._forget()
        self._append({"type": "process", **process})

    def _forget(self) -> None:
        self._numbers: dict[Layout, int] = {}
        self._layouts: list[Layout] = []
        self._steady: tuple[Any, ...] = (None,) * len(_STEADY)
        self._packed = [b""] * len(TABLES)
        self._carried: list[int] | None = None

    def begin(self, *, after_trial: bool = False, inferred: bool = False) -> None:
        """Start a training's section, which can be read without the ones before it."""
        self._forget()
        flags = {"after_trial": after_trial, "inferred": inferred}
        self._append({"type": "begin"} | {name: True for name in flags if flags[name]})

    def identify(self, name: str, rank: int, ranks: int, environment: dict[str, Any]) -> None:
        fields = {"name": name, "rank": rank, "ranks": ranks, "environment": environment}
        self._append({"type": "identity", **fields})

    def step(self, step: Step) -> None:
        """What is as it was in the step before is left out."""
        tables: tuple[Tensors, ...] = _tables_of(step)
        packed = [table.packed for table in tables]
        rows = b"".join(packed)
        steady = _steady_of(step)
        fields = {"type": "step", "number": step.number, "turn": step.turn, "time": step.time}
        if steady != self._steady:
            changes = zip(_STEADY, steady, self._steady, strict=True)
            fields |= {name: new for name, new, old in changes if new != old}
        if (layouts := [table.layout for table in tables]) != self._layouts:
            fields["layouts"] = list(map(self._layout_number, layouts))
            self._layouts, self._hash = layouts, hashlib.sha256(repr(layouts).encode())
        carried = [at for at, source in _CARRIED if packed[at] == self._packed[source]]
        if carried != self._carried:
            fields["carried"] = carried
        self._steady, self._packed, self._carried = steady, packed.copy(), carried
        for at in carried:
            packed[at] = b""
        bits = self._hash.copy()
        bits.update(digests_in(rows).tobytes())
        fields["bits"], fields["losses"] = bits.hexdigest()[:16], step.losses
        # JSON readers outside Python would round 64-bit numbers.
        fields["batches"] = [
            (source, struct.pack(f">{len(samples)}Q", *samples).hex(), f"{rest:x}", loader)
            for source, samples, rest, loader in step.batches
        ]
        self._append(fields, b"".join(packed))

    def event(self, event: Event[Any]) -> None:
        self._append({"type": "event", **event._asdict()})

    def close(self) -> None:
        self._frames.close()

    def _layout_number(self, layout: Layout) -> int:
        if layout not in self._numbers:
            self._numbers[layout] = len(self._numbers)
            self._append({"type": "layout", "columns": layout})
        return self._numbers[layout]

    def _append(self, record: dict[str, Any], blob: bytes = b"") -> None:
        with self._lock:
            self._frames.append(record, blob)
