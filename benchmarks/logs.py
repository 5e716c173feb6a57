"""Measures comparing two logs: CSV against pandas' loading, and how each format's time grows."""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

from harness.checks.logs import compare_logs

from .rows import duration, show, show_ratio

ROWS = 1_000_000
STEPS = 4000
GROWTH = 8
PATTERN = r"T(?P<step>\d+) L(?P<loss>\S+)"
# The child's own peak: getrusage() would count what it shared with this process at the fork.
PEAK = """
import re, sys, pathlib
from harness.checks.logs import compare_logs
compare_logs(*map(pathlib.Path, sys.argv[1:]))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def history(steps: int, *, faulty: bool) -> pd.DataFrame:
    """Floats with all their digits. A faulty run goes its own way from the middle on."""
    step = np.arange(1, steps + 1)
    noise = np.random.default_rng(0).random((3, steps))
    if faulty:
        noise[:, steps // 2 :] = np.random.default_rng(1).random((3, steps - steps // 2))
    columns = {"loss": noise[0] + 1 / step, "accuracy": noise[1], "grad_norm": noise[2]}
    return pd.DataFrame({"epoch": step // 1000, "step": step, **columns, "lr": 0.1 / step**0.5})


def lines(template: str) -> Callable[[pd.DataFrame, Path], object]:
    return lambda frame, path: path.write_text(
        "".join(template.format(**row) for row in frame.to_dict("records"))
    )


def events(frame: pd.DataFrame, path: Path) -> None:
    writer = RecordWriter(str(path))
    for step, loss in zip(frame["step"], frame["loss"], strict=True):
        writer.write(Event(step=step, summary=scalar("loss", loss)).SerializeToString())
    writer.close()


WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "CSV": lambda frame, path: frame.to_csv(path, index=False),
    "CSV, gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode(), 1)),
    "CSV, semicolons": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "TSV": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "JSON Lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "trainer_state.json": lambda frame, path: path.write_text(
        json.dumps({"log_history": frame.to_dict("records")}, indent=2)
    ),
    "TensorBoard": events,
    "Ignite": lines("{epoch} | {step}: total:{loss:.4f} - grads/total:{grad_norm:.4f}\n"),
    "console": lines("step {step}: loss {loss:.4f}, lr={lr:.2e}\n"),
    "tqdm": lines("\r 50%|##  | {step}/999999 [00:01<00:01, 9.5it/s, loss={loss:.3f}]"),
    "--pattern": lines("T{step} L{loss}\n"),
}


def write_pair(format: str, steps: int, folder: Path) -> tuple[Path, Path]:
    paths = folder / f"continuous-{steps}", folder / f"resumed-{steps}"
    WRITERS[format](history(steps, faulty=False), paths[0])
    WRITERS[format](history(steps, faulty=True)[10:], paths[1])
    return paths


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def comparing(paths: tuple[Path, Path], steps: int, pattern: str | None = None) -> float:
    def work() -> None:
        verdict = compare_logs(*paths, pattern=pattern)
        assert (verdict.first_step, verdict.steps_compared) == (steps // 2 + 1, steps - 10), verdict

    return seconds(work)


def against_pandas(rows: int, rounds: int, folder: Path) -> None:
    paths = write_pair("CSV", rows, folder)
    times = [
        (seconds(lambda: [pd.read_csv(path) for path in paths]), comparing(paths, rows))
        for _ in range(rounds)
    ]
    loading, ours = map(min, zip(*times, strict=True))
    show_ratio(f"two CSV logs of {rows:,} rows, by pandas", ours, loading, 3)
    if sys.platform == "linux":
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, *paths])) * 1024
        show("  memory at the peak", f"{peak / 1e9:.2f} GB", "", "< 1 GB", peak < 1e9)


def growth(steps: int, rounds: int, folder: Path) -> None:
    for format in WRITERS:
        pattern = PATTERN if format == "--pattern" else None
        # Tables are read so quickly that a small one would show only the fixed cost.
        least = 5 * steps if "SV" in format else steps
        sizes = [(write_pair(format, size, folder), size) for size in (least, GROWTH * least)]
        times = [[comparing(*each, pattern) for each in sizes] for _ in range(rounds)]
        small, large = map(min, zip(*times, strict=True))
        figure = f"{large / small:.1f}x, {duration(large)}"
        reference = f"{duration(small)} for {least:,} steps"
        # Twice what is linear, for noise, is still a quarter of what is quadratic.
        holds = large <= 2 * GROWTH * small
        show(f"{format}, {GROWTH} times the steps", figure, reference, f"<= {2 * GROWTH}x", holds)


def measure(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        against_pandas(ROWS, args.rounds, Path(folder))
        growth(STEPS, args.rounds, Path(folder))
