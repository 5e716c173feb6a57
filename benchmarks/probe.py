"""Step time with the probe, without it, and under torch's DebugMode with hashing."""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import rows

TARGETS = {"CNN": 1.03, "ResNet-18": 1.02, "GPT": 1.03, "MLP": 1.18, "linear": None}
FIXED_COST = 1.5e-4
#: Their tensors are large enough to be read by several threads.
THREADED, THREADS = ("ResNet-18", "MLP"), 2
WARM_UP = 2
# Otherwise glibc returns memory to the system in one process and keeps it in the other, by chance,
# and the page faults outweigh the probe.
STEADY_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}

#: Makes a turn of this workload, in this mode and on so many threads, and gives its median time.
Turn = Callable[[str, str, int], float]


@contextlib.contextmanager
def trainer(
    device: str, *, probed: bool, light: bool = False, mean: bool = False
) -> Iterator[Turn]:
    """With `mean`, a turn gives its mean time."""
    average = statistics.fmean if mean else statistics.median
    with tempfile.TemporaryDirectory() as name:
        pipes = Path(name)
        os.mkfifo(pipes / "requests")
        os.mkfifo(pipes / "answers")
        command = [sys.executable, str(Path(__file__).with_name("workloads.py")), name, device]
        recorder = [sys.executable, "-m", "harness", "record", "--out", f"{name}/run"]
        recorder += ["--light", "--"] if light else ["--"]
        with (
            subprocess.Popen(
                recorder * probed + command,
                stdout=subprocess.DEVNULL,
                env=os.environ | STEADY_MEMORY,
            ) as process,
            (pipes / "requests").open("w") as requests,
            (pipes / "answers").open() as answers,
        ):

            def turn(workload: str, mode: str, threads: int) -> float:
                print(json.dumps([workload, mode, threads]), file=requests, flush=True)
                return float(average(json.loads(answers.readline())))

            yield turn
            requests.close()
        if process.returncode:
            raise SystemExit("the training, or its recording, failed")


class Cost(NamedTuple):
    plain: float
    added: float
    #: The part of that which the kernel in C takes.
    kernel: float


def cost_of(plain: Turn, probed: Turn, name: str, threads: int, args: argparse.Namespace) -> Cost:
    # CPU time leaves out what other processes take, and is all of a step on one thread.
    mode = "cpu time" if (threads, args.device) == (1, "cpu") else ""
    turns = range(WARM_UP + 8 * args.rounds)
    pairs = [(plain(name, mode, threads), probed(name, mode, threads)) for _ in turns][WARM_UP:]
    added = statistics.median(second - first for first, second in pairs)
    kernel = statistics.median([probed(name, "kernel", threads) for _ in range(8)][WARM_UP:])
    # The noise of a long step can hide what is certain to have been spent.
    return Cost(statistics.median(first for first, _ in pairs), max(added, kernel), kernel)


def show_split(cost: Cost) -> None:
    for part, seconds in (("the kernel", cost.kernel), ("all else", cost.added - cost.kernel)):
        figure = rows.duration(seconds) if seconds else "lost in the noise"
        rows.show(f"  {part}", figure, f"{seconds / cost.plain:.1%} of a plain step")


def measure_reading() -> None:
    """No fingerprint can be quicker than a plain sum."""
    import torch

    from harness.trace.fingerprint import table

    torch.set_num_threads(1)
    for where, size in (("the cache", 2**20), ("memory", 2**26)):
        tensors = {"only": torch.ones(size)}
        calls = (functools.partial(table, tensors), tensors["only"].sum)
        timers = [
            functools.partial(timeit.timeit, call, timer=time.thread_time, number=1)
            for call in calls
        ]
        ours, theirs = (
            f"{4 * size / each / 1e9:.0f} GB/s" for each in rows.interleaved(timers, 21)
        )
        rows.show(f"the kernel, reading from {where}", ours, f"torch.sum: {theirs}")


def measure(args: argparse.Namespace) -> None:
    is_cpu = args.device == "cpu"
    with trainer(args.device, probed=False) as plain, trainer(args.device, probed=True) as probed:
        for name in args.workloads or TARGETS:
            without, added, _ = cost = cost_of(plain, probed, name, 1, args)
            if TARGETS[name]:
                rows.show_ratio(
                    f"step with the probe, {name}", without + added, without, TARGETS[name]
                )
            else:
                figure, reference = f"{rows.duration(added)} more", rows.duration(without)
                target = f"<= {rows.duration(FIXED_COST)}"
                rows.show("fixed cost of a step", figure, reference, target, added <= FIXED_COST)
            if is_cpu:
                show_split(cost)
            debugged = min(plain(name, "debug", 1) for _ in range(2))
            rows.show_ratio("  under DebugMode with hashing", debugged, without, None)
        for name in (each for each in args.workloads or TARGETS if is_cpu and each in THREADED):
            without, added, _ = cost = cost_of(plain, probed, name, THREADS, args)
            rows.show_ratio(f"{name} on {THREADS} threads", without + added, without, None)
            show_split(cost)
    if is_cpu:
        measure_reading()
