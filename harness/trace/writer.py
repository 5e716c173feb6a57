"""Writes the records of one process."""

import os
import threading
import time
from pathlib import Path
from typing import Any

from .frames import SUFFIX, FrameWriter
from .records import TABLES, Event, Step
from .tensors import Layout


class TraceWriter:
    def __init__(self, folder: Path, process: dict[str, Any]) -> None:
        self._frames = FrameWriter(folder / f"{time.time_ns()}-{os.getpid()}{SUFFIX}")
        self._layouts: dict[Layout, int] = {}
        self._lock = threading.Lock()
        self._append({"type": "process", **process})

    def begin(self) -> None:
        """Start a training's section, which can be read without the ones before it."""
        self._layouts.clear()
        self._append({"type": "begin"})

    def identify(self, name: str, rank: int, ranks: int, environment: dict[str, Any]) -> None:
        fields = {"name": name, "rank": rank, "ranks": ranks, "environment": environment}
        self._append({"type": "identity", **fields})

    def step(self, step: Step) -> None:
        record = {"type": "step", **vars(step)}
        tables = [record.pop(name) for name in TABLES]
        record["layouts"] = [self._layout_number(table.layout) for table in tables]
        # JSON readers outside Python would round 64-bit numbers.
        record["batches"] = [
            [source, "".join(f"{each:016x}" for each in samples), f"{rest:x}", loader]
            for source, samples, rest, loader in step.batches
        ]
        self._append(record, b"".join(table.packed for table in tables))

    def event(self, event: Event) -> None:
        self._append({"type": "event", **event._asdict()})

    def close(self) -> None:
        self._frames.close()

    def _layout_number(self, layout: Layout) -> int:
        if layout not in self._layouts:
            self._layouts[layout] = len(self._layouts)
            self._append({"type": "layout", "columns": layout})
        return self._layouts[layout]

    def _append(self, record: dict[str, Any], blob: bytes = b"") -> None:
        with self._lock:
            self._frames.append(record, blob)
