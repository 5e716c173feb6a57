"""Step time with the probe, without it, and under torch's DebugMode with hashing."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import rows

TARGETS = {"CNN": 1.03, "ResNet-18": 1.03, "GPT": 1.03, "MLP": 1.15, "linear": None}
FIXED_COST = 1e-4
WARM_UP = 2
# Otherwise glibc returns memory to the system in one process and keeps it in the other, by chance,
# and the page faults outweigh the probe.
STEADY_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}

#: Makes a turn of this workload, under DebugMode or not, and gives its median step time.
Turn = Callable[[str, bool], float]


@contextlib.contextmanager
def trainer(device: str, *, probed: bool) -> Iterator[Turn]:
    with tempfile.TemporaryDirectory() as name:
        pipes = Path(name)
        os.mkfifo(pipes / "requests")
        os.mkfifo(pipes / "answers")
        command = [sys.executable, str(Path(__file__).with_name("workloads.py")), name, device]
        recorder = [sys.executable, "-m", "harness", "record", "--out", f"{name}/run", "--"]
        with (
            subprocess.Popen(
                recorder * probed + command,
                stdout=subprocess.DEVNULL,
                env=os.environ | STEADY_MEMORY,
            ) as process,
            (pipes / "requests").open("w") as requests,
            (pipes / "answers").open() as answers,
        ):

            def turn(workload: str, debug: bool) -> float:
                print(json.dumps([workload, debug]), file=requests, flush=True)
                return float(statistics.median(json.loads(answers.readline())))

            yield turn
            requests.close()
        if process.returncode:
            raise SystemExit("the training, or its recording, failed")


def measure(args: argparse.Namespace) -> None:
    with trainer(args.device, probed=False) as plain, trainer(args.device, probed=True) as probed:
        for name in args.workloads or TARGETS:
            turns = range(WARM_UP + 4 * args.rounds)
            pairs = [(plain(name, False), probed(name, False)) for _ in turns][WARM_UP:]
            without = statistics.median(first for first, _ in pairs)
            added = statistics.median(second - first for first, second in pairs)
            if TARGETS[name]:
                rows.show_ratio(
                    f"step with the probe, {name}", without + added, without, TARGETS[name]
                )
            else:
                figure, reference = f"{rows.duration(added)} more", rows.duration(without)
                rows.show(
                    "fixed cost of a step", figure, reference, "<= 0.1 ms", added <= FIXED_COST
                )
            debugged = min(plain(name, True) for _ in range(2))
            rows.show_ratio("  under DebugMode with hashing", debugged, without, None)
