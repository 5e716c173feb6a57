"""Which training this process is doing, and with what."""

import itertools
import os
import platform
import sys
from collections.abc import Iterable
from typing import Any

import torch

from ...trace.manifest import listed_variables
from . import gpu

_LIBRARIES = ("numpy", "torchvision", "ray", "pytorch_lightning", "lightning", "ignite")
#: Without this module, a process runs no trials.
TRIALS = "ray.train._internal.session"


def trial() -> str | None:
    """Ray Tune's id of the running trial. One process may run many, one after another."""
    sessions = sys.modules.get(TRIALS)
    if sessions is None:
        return None
    session = getattr(sessions, "_session", None)
    return getattr(getattr(session, "trial_info", None), "id", None)


def training_name(trial_id: str | None) -> str:
    if trial_id is None:
        return "main"
    # The part before the underscore is new in each search; some searchers give only such a part.
    _, _, index = trial_id.partition("_")
    return f"trial {index}" if index.isdigit() else "trial"


def rank_and_ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def process() -> dict[str, Any]:
    return {
        "pid": os.getpid(),
        "parent": os.getppid(),
        "executable": sys.executable,
        "python": platform.python_version(),
        # A fork is not charged for the memory of libraries that it never touches.
        "forked": "_training_harness.probe.forkserver.server" in sys.modules,
    }


def environment(weights: Iterable[torch.Tensor]) -> dict[str, Any]:
    """Read at the first step, when the script has made its settings."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    found = {
        "versions": {"torch": str(torch.__version__)}
        | {name: str(version) for name, version in versions.items() if version},
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "processor": _processor(),
        "system": " ".join([sys.platform, platform.machine(), *platform.libc_ver()]).strip(),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "hash": f"{hash('training-harness') & 0xFFFFFFFF:08x}",
        "variables": listed_variables(),
    }
    if device := gpu.device_of(weights):
        found["cuda"] = gpu.description(device)
    return found


def _processor() -> str:
    """MKL and oneDNN choose their kernels by the maker and model, not the instruction set alone."""
    try:
        with open("/proc/cpuinfo") as file:
            lines = itertools.takewhile(str.strip, file)
            facts = {
                key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)
            }
    except OSError:
        return platform.processor()
    # A virtual machine may give several generations one name.
    numbers = [facts[key] for key in ("cpu family", "model", "CPU part") if key in facts]
    return f"{facts.get('model name', platform.machine())} ({'/'.join(numbers)})"
