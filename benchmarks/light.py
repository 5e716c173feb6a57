"""A step under `record --light` beside a plain one, and what a long light recording takes."""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.probe.recorder.cadence import FULL_EVERY, OPENING

from . import rows
from .probe import Turn, trainer
from .workloads import WORKLOADS

NAMES = ("GPT", "ResNet-18", "CNN", "MLP")
MOST_COST, MOST_BYTES = 1.02, 100e6
STEPS, TENSORS, SAVE_EVERY = 100_000, 300, 1000
HARNESS = [sys.executable, "-m", "harness"]
# The probe reads all 300 tensors, but only two are trained in most steps, to save time.
LONG = f"""
import sys, torch

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range({TENSORS // 2})))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in range(1, {STEPS + 1}):
    is_whole = step % {FULL_EVERY} in (0, 1, 2) or step <= {OPENING}
    x = torch.randn(64, 8)
    (model(x) if is_whole else model[0](x)).square().mean().backward()
    optimizer.param_groups[0]["lr"] = 1e-3 * (1 - step / {2 * STEPS})
    optimizer.step()
    (model if is_whole else model[0]).zero_grad()
    if step % {SAVE_EVERY} == 0:
        torch.save([model.state_dict(), optimizer.state_dict()], sys.argv[1] + "/last.pt")
"""
# Run from a new process, since a child's peak memory counts what its parent held.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def turn_pairs(plain: Turn, light: Turn, name: str, mode: str) -> Iterator[tuple[float, float]]:
    """The two go first in turn."""
    while True:
        yield plain(name, mode, 1), light(name, mode, 1)
        second = light(name, mode, 1)
        yield plain(name, mode, 1), second


def measure_step(name: str, args: argparse.Namespace) -> None:
    """By means over stretches that have their share of full steps, readings and writes."""
    steps = WORKLOADS[name].steps
    # A mean would also count the moments in which another program runs.
    mode = "cpu time" if args.device == "cpu" else ""
    # A model whose turn is one step is so slow that a full step adds nothing to its mean.
    turns, count = (1, 8 * args.rounds) if steps == 1 else (FULL_EVERY // steps, args.rounds)
    with (
        trainer(args.device, probed=False, mean=True) as plain,
        trainer(args.device, probed=True, light=True, mean=True) as light,
    ):
        pairs = itertools.islice(turn_pairs(plain, light, name, mode), OPENING // steps + 1, None)
        stretches = [zip(*itertools.islice(pairs, turns), strict=True) for _ in range(count)]
    means = [list(map(statistics.fmean, each)) for each in stretches]
    without = statistics.median(first for first, _ in means)
    ratio = statistics.median(second / first for first, second in means)
    rows.show_ratio(f"step under --light, {name}", ratio * without, without, MOST_COST)


def measure_long() -> None:
    with tempfile.TemporaryDirectory() as folder:
        script, first, second = (Path(folder, name) for name in ("long.py", "a", "b"))
        script.write_text(LONG)
        command = ["--out", first, "--", sys.executable, script, "{dir}"]
        seconds = rows.timed([*HARNESS, "record", "--light", *command])
        shutil.copytree(first, second, copy_function=os.link)
        size = sum(path.stat().st_size for path in (first / "trace").iterdir())
        title = f"light, {STEPS:,} steps of {TENSORS} tensors"
        saves = f"AdamW, {STEPS // SAVE_EVERY} saves"
        rows.show(title, f"{size / 1e6:.3g} MB", saves, "<= 100 MB", size <= MOST_BYTES)
        for words in (["compare", first, second], ["audit", "--recorded", first]):
            output = subprocess.check_output([sys.executable, "-c", PEAK, *HARNESS, *words])
            cpu, memory = map(float, output.split())
            figure = f"{rows.duration(cpu)}, {memory / 1e6:.0f} MB"
            rows.show(f"  {words[0]}: CPU time and memory", figure, f"the run: {seconds:.0f} s")


def measure(args: argparse.Namespace) -> None:
    for name in args.workloads or NAMES:
        if name != "long":
            measure_step(name, args)
    if "long" in (args.workloads or ["long"]):
        measure_long()
