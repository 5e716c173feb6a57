"""Measures step time with the probe against step time without it, interleaved in one run.

python benchmarks/probe_cost.py [--device cuda] [--rounds 3]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import harness

WARM_UP = 10


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    sample: tuple[int, ...]
    batch: int
    steps: int


def small_cnn() -> nn.Module:
    from harness.scenarios.scripts.ignite_resume import build_model

    return build_model()


def wide_mlp() -> nn.Module:
    body = [nn.Linear(784, 1000), nn.Tanh(), nn.BatchNorm1d(1000), nn.Dropout(0.2)]
    return nn.Sequential(*body, nn.Linear(1000, 10))


WORKLOADS = {
    "linear model": Workload(lambda: nn.Linear(1, 2), torch.optim.SGD, (1,), 4, 500),
    "Ignite scenario's CNN": Workload(small_cnn, torch.optim.SGD, (1, 28, 28), 64, 100),
    "Lightning scenario's MLP": Workload(wide_mlp, torch.optim.Adam, (784,), 32, 100),
}


def median_step_times(device: str) -> dict[str, float]:
    torch.set_num_threads(1)
    medians = {}
    for name, (build, make_optimizer, sample, batch, steps) in WORKLOADS.items():
        model = build().to(device)
        optimizer = make_optimizer(model.parameters(), lr=0.001)
        count = batch * (steps + WARM_UP)
        data = TensorDataset(torch.randn(count, *sample), torch.randint(2, (count,)))
        times, last = [], time.perf_counter()
        for x, y in DataLoader(data, batch):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            loss.item()
            times.append(time.perf_counter() - last)
            last += times[-1]
        medians[name] = statistics.median(times[WARM_UP:])
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        print(json.dumps(median_step_times(args.device)))
        return
    command = [sys.executable, __file__, "--train", "--device", args.device]
    plain, probed = [], []
    for _ in range(args.rounds):
        plain.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
        probed.append(
            json.loads(harness.Training(command, cold=True).run().output.splitlines()[-1])
        )
    for name in WORKLOADS:
        without, within = (1000 * min(each[name] for each in side) for side in (plain, probed))
        print(f"{name:26} {without:6.2f} ms, probed {within:6.2f} ms, {within / without:5.2f}x")


if __name__ == "__main__":
    main()
