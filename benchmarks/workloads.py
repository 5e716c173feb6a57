"""Trains one model for as many steps as each line of a pipe asks, and answers with their times.

Two of these, one with the probe and one without, take turns, and so meet the same noise.
"""

import contextlib
import functools
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    sample: Callable[[int], torch.Tensor]
    batch: int
    #: Steps in one turn.
    steps: int


def small_cnn() -> nn.Module:
    from harness.scenarios.scripts.ignite_resume import build_model

    return build_model(dropout=0.5)


def wide_mlp() -> nn.Module:
    body = [nn.Linear(784, 1000), nn.Tanh(), nn.BatchNorm1d(1000), nn.Dropout(0.2)]
    return nn.Sequential(*body, nn.Linear(1000, 10))


def resnet18() -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.resnet18(num_classes=10)
    return model


class SmallGpt(nn.Module):
    """4 layers of width 256 over 128 tokens: 3.7 million parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(1000, 256), nn.Embedding(128, 256)
        block = nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
        self.blocks, self.head = nn.TransformerEncoder(block, 4), nn.Linear(256, 1000)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(128, tokens.device)
        hidden = self.blocks(self.tokens(tokens) + self.places.weight, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden).mean(1)
        return logits


def momentum_sgd(parameters: Iterator[nn.Parameter], lr: float) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr, momentum=0.5)


def normal(*shape: int) -> Callable[[int], torch.Tensor]:
    return lambda count: torch.randn(count, *shape)


WORKLOADS = {
    "CNN": Workload(small_cnn, momentum_sgd, normal(1, 28, 28), 64, 8),
    "ResNet-18": Workload(resnet18, momentum_sgd, normal(3, 64, 64), 32, 1),
    "GPT": Workload(SmallGpt, torch.optim.AdamW, lambda n: torch.randint(1000, (n, 128)), 16, 1),
    "MLP": Workload(wide_mlp, torch.optim.Adam, normal(784), 32, 16),
    "linear": Workload(lambda: nn.Linear(1, 2), torch.optim.SGD, normal(1), 4, 100),
}


@contextlib.contextmanager
def debug_mode() -> Iterator[None]:
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


def step_times(
    workload: Workload, device: str, debug: bool, clock: Callable[[], float] = time.perf_counter
) -> Iterator[float]:
    torch.manual_seed(0)
    model = workload.build().to(device)
    optimizer = workload.optimizer(model.parameters(), lr=0.001)
    count = workload.batch * 64
    data = TensorDataset(workload.sample(count), torch.randint(2, (count,)))
    batches = itertools.chain.from_iterable(itertools.repeat(DataLoader(data, workload.batch)))
    while True:
        start = clock()
        with debug_mode() if debug else contextlib.nullcontext():
            x, y = next(batches)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        yield clock() - start


def kernel_times(steps: Iterator[float], clock: Callable[[], float]) -> Iterator[float]:
    """The time that each of these steps spends in the probe's kernel."""
    native = sys.modules["_training_harness.trace.fingerprint.native"]
    spent: list[float] = []

    def timed(call: Callable[..., bytes], *args: object) -> bytes:
        start = clock()
        result = call(*args)
        spent.append(clock() - start)
        return result

    real = {name: getattr(native, name) for name in ("fingerprints", "sample_digests")}
    vars(native).update({name: functools.partial(timed, call) for name, call in real.items()})
    try:
        for _ in steps:
            yield sum(spent)
            spent.clear()
    finally:
        vars(native).update(real)


def serve(pipes: Path, device: str) -> None:
    """A request has a workload, a mode ("debug", "kernel", "cpu time"), and perhaps threads."""
    with (pipes / "requests").open() as requests, (pipes / "answers").open("w") as answers:
        for (name, mode, *threads), turns in itertools.groupby(map(json.loads, requests)):
            torch.set_num_threads(*threads or [1])
            is_cpu_time = mode == "cpu time" or (mode and (threads, device) == ([1], "cpu"))
            clock = time.process_time if is_cpu_time else time.perf_counter
            times = step_times(WORKLOADS[name], device, mode == "debug", clock)
            times = kernel_times(times, clock) if mode == "kernel" else times
            for _ in turns:
                found = list(itertools.islice(times, WORKLOADS[name].steps))
                print(json.dumps(found), file=answers, flush=True)
            del times


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
