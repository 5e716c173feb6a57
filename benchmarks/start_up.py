"""What the command and the plugin cost before they do anything."""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

from . import rows

PYTEST = [sys.executable, "-m", "pytest", "-q"]
#: The command, its reference, and the seconds that it may take more.
PAIRS = {
    "harness --help": (
        [sys.executable, "-m", "harness", "--help"],
        [sys.executable, "-c", "pass"],
        0.2,
    ),
    "pytest with the plugin": (PYTEST, [*PYTEST, "-p", "no:harness"], 0.03),
}


def measure(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")
        timed = functools.partial(rows.timed, cwd=Path(folder))
        for title, (command, reference, most) in PAIRS.items():
            times = [(timed(command), timed(reference)) for _ in range(4 * args.rounds)]
            # Noise only ever adds time, and here it is larger than what is measured.
            ours, without = map(min, zip(*times, strict=True))
            figure, target = f"{rows.duration(ours - without)} more", f"<= {rows.duration(most)}"
            rows.show(title, figure, rows.duration(without), target, ours - without <= most)
