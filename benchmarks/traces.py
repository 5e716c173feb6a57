"""Writes made-up steps as a trace, since real runs of that length would take hours."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from harness.trace.records import Step
from harness.trace.writer import TraceWriter

from .rows import ROOT


def write_trace(folder: Path, steps: Iterable[Step]) -> Path:
    folder.mkdir()
    shutil.copy(ROOT / "fixtures" / "traces" / "format-1" / "manifest.json", folder)
    writer = TraceWriter(folder, {})
    writer.begin()
    for step in steps:
        writer.step(step)
    writer.close()
    return folder
