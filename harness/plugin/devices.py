"""Finds the GPUs and shares them out among xdist's workers."""

import os
import subprocess
import sys

import pytest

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


def share(gpus: list[str], worker: int, workers: int, needed: int = 1) -> list[str]:
    """Its own GPUs, and then as many of the other workers' as it needs besides."""
    own = gpus[worker % workers :: workers]
    start = worker % len(gpus)
    others = [each for each in gpus[start:] + gpus[:start] if each not in own]
    return own + others[: max(0, needed - len(own))]


def show_share(gpus: list[str], patch: pytest.MonkeyPatch, needed: int = 1) -> int:
    """Let runs see this xdist worker's share, and say how many GPUs that is."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    shown = share(gpus, worker, workers, needed)
    patch.setenv("CUDA_VISIBLE_DEVICES", ",".join(shown))
    return len(shown)
