"""Finds the GPUs and shares them out among xdist's workers."""

import os
import subprocess
import sys

_COUNT = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"


def visible_gpus() -> tuple[list[str], str]:
    """Their ids for CUDA_VISIBLE_DEVICES, and why there are none if there are none."""
    # In a process of its own, so that pytest's holds no GPU memory and can still fork.
    asked = subprocess.run(
        [sys.executable, "-c", _COUNT], capture_output=True, text=True, check=False
    )
    if asked.returncode:
        return [], f"torch fails to load: {asked.stderr.strip().rpartition(os.linesep)[2]}"
    count = int(asked.stdout.split()[-1])
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [each.strip() for each in listed.split(",")] if listed else map(str, range(count))
    return list(ids)[:count], "torch finds no CUDA GPU"


def share(gpus: list[str], worker: int, workers: int) -> list[str]:
    """GPUs of its own where there are enough, and otherwise one that it shares."""
    return gpus[worker % workers :: workers] or [gpus[worker % len(gpus)]]
