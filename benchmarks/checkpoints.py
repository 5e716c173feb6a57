"""Times `harness compare` on two large checkpoints, against loading both with torch.

python benchmarks/checkpoints.py [MEGABYTES]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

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


def measure(folder: str, status: int, *arguments: str) -> tuple[float, int]:
    """Seconds of CPU time, which the disk does not sway, and the most megabytes held."""
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        sys.exit(f"{arguments} ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> (
        20 if sys.platform == "darwin" else 10
    )


def main(megabytes: str = "512") -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure(folder, 0, "-c", WRITE, megabytes)
        print(f"two checkpoints of {Path(folder, 'a.pt').stat().st_size >> 20} MB")
        for status, name in enumerate(("equal.pt", "other.pt")):
            ours = measure(folder, status, "-m", "harness", "compare", "a.pt", name)
            theirs = measure(folder, 0, "-c", LOAD, "a.pt", name)
            print(
                f"{name}: {ours[0]:.1f} s, {ours[0] / theirs[0]:.2f}x torch's; "
                f"{ours[1]} MB against {theirs[1]} MB"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
