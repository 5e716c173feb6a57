"""A measure beside its reference and its target."""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]


def show(measure: str, figure: str, reference: str, target: str = "", holds: bool = True) -> None:
    outcome = f"{'holds' if holds else 'MISSED'}: {target}" if target else ""
    print(f"{measure:44} {figure:22} {reference:32} {outcome}", flush=True)


def show_ratio(measure: str, value: float, reference: float, most: float | None) -> None:
    """Both are in seconds."""
    figure = f"{value / reference:.3f}x, {duration(value)}"
    target = f"<= {most:g}x" if most else ""
    show(measure, figure, duration(reference), target, value <= (most or 0) * reference)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def timed(command: Sequence[str | Path], status: int = 0, cwd: Path = ROOT) -> float:
    start = time.perf_counter()
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode != status:
        raise SystemExit(
            f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return time.perf_counter() - start


def interleaved(measures: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """The median of each."""
    table = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*table, strict=True)]
