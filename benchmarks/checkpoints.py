"""Times `harness compare` on two large checkpoints, against loading both with torch."""

import argparse
import os
import subprocess
import sys
import tempfile

from .rows import show, show_ratio

MEGABYTES = 512
WRITE = """
import sys, torch
weights = {f"layer {n}": torch.randn(4096, 4096) for n in range(max(1, int(sys.argv[1]) // 64))}
torch.save(weights, "a.pt")
torch.save(weights, "equal.pt")
torch.save({name: 1.001 * weight for name, weight in weights.items()}, "other.pt")
"""
LOAD = """
import sys, torch
a, b = map(torch.load, sys.argv[1:])
print([float((a[name] - b[name]).norm()) for name in a if not torch.equal(a[name], b[name])])
"""


def cost(folder: str, status: int, *arguments: str) -> tuple[float, int]:
    """Seconds of CPU time, which the disk does not sway, and the most megabytes held."""
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        sys.exit(f"{arguments} ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> (
        20 if sys.platform == "darwin" else 10
    )


def measure(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cost(folder, 0, "-c", WRITE, str(MEGABYTES))
        for status, name in enumerate(("equal.pt", "other.pt")):
            ours = cost(folder, status, "-m", "harness", "compare", "a.pt", name)
            theirs = cost(folder, 0, "-c", LOAD, "a.pt", name)
            pair = f"two {'differing' if status else 'equal'} checkpoints of {MEGABYTES} MB"
            show_ratio(pair, ours[0], theirs[0], None)
            show("  memory at the peak", f"{ours[1]} MB", f"{theirs[1]} MB")
