"""Train an MLP on MNIST with the whole train step compiled, and write its test metrics."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from harness.errors import HarnessError
from harness.scenarios import backends, devices, mnist
from harness.scenarios.backends.base import Backend, Tensors

TRAIN_BATCH = 64
# Divides the test set at both scales, so that shapes stay fixed and no digit is left out.
EVAL_BATCH = 125


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(32 * 32, 256)
        self.output = nn.Linear(256, 10)

    def forward(self, batch: Tensors) -> Tensors:
        logits = self.output(self.hidden(batch["images"].flatten(1)).relu())
        return {"logits": logits, "loss": functional.cross_entropy(logits, batch["labels"])}


def padded(digits: TensorDataset) -> TensorDataset:
    """Widen the images to 32 by 32 with black, which is not zero after normalising."""
    images, labels = digits.tensors
    return TensorDataset(functional.pad(images, [2] * 4, value=-mnist.MEAN / mnist.STD), labels)


def as_batch(pair: Sequence[torch.Tensor], device: str) -> Tensors:
    images, labels = pair
    return {"images": images.to(device), "labels": labels.to(device)}


def train(
    model: Classifier, backend: Backend, digits: TensorDataset, args: argparse.Namespace
) -> None:
    optimizer = backend.prepare(model, lr=0.1, momentum=0.9)

    def train_step(batch: Tensors) -> Tensors:
        optimizer.zero_grad()
        loss = model(batch)["loss"]
        loss.backward()
        optimizer.step()
        return {"loss": loss.detach()}

    model.train()
    step = backend.compile_train(train_step, as_batch(digits[:TRAIN_BATCH], args.host))
    # A generator of its own, so that no backend can change the order by drawing numbers.
    order = torch.Generator().manual_seed(args.seed)
    loader = DataLoader(digits, TRAIN_BATCH, shuffle=True, drop_last=True, generator=order)
    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for pair in loader:
            total += step(as_batch(pair, args.host))["loss"].item()
        print(f"epoch {epoch}: training loss {total / len(loader):.4f}")
    backend.synchronize()


@torch.no_grad()
def evaluate(
    model: Classifier, backend: Backend, digits: TensorDataset, device: str
) -> dict[str, float]:
    def eval_step(batch: Tensors) -> Tensors:
        result = model(batch)
        hits = result["logits"].argmax(dim=1) == batch["labels"]
        return {"hits": hits.sum(), "loss": result["loss"]}

    model.eval()
    step = backend.compile_eval(eval_step, as_batch(digits[:EVAL_BATCH], device))
    loader = DataLoader(digits, EVAL_BATCH)
    results = [step(as_batch(pair, device)) for pair in loader]
    return {
        "accuracy": sum(result["hits"].item() for result in results) / len(digits),
        "loss": sum(result["loss"].item() for result in results) / len(results),
    }


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="output folder")
    parser.add_argument("--device", default="cpu", help="cpu, cuda, or a name of the backend's")
    parser.add_argument("--scale", choices=["quick", "full"], default="quick")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a copy of all of MNIST")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--backend", choices=backends.names(), default="inductor")
    parser.add_argument("--options", type=Path, metavar="FILE", help="compiler options, as JSON")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; use --device cpu")
    args.host = backends.host(args.device)
    return args


def main() -> None:
    args = parse_args()
    devices.make_repeatable(args.host)
    args.out.mkdir(parents=True, exist_ok=True)
    backend = backends.create(args.backend, args.device, args.out / args.backend, args.options)
    data = mnist.load(args.scale, args.data)

    torch.manual_seed(args.seed)
    model = Classifier().to(args.host)
    train(model, backend, padded(data.train), args)
    metrics = evaluate(model, backend, padded(data.test), args.host)

    print(f"test accuracy {metrics['accuracy']:.4f}, loss {metrics['loss']:.4f}")
    (args.out / "metrics.json").write_text(json.dumps(metrics) + "\n")


if __name__ == "__main__":
    try:
        main()
    except HarnessError as error:
        sys.exit(f"error: {error}")
