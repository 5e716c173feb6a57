"""Fit y = 2x + 5 with Ray Train, with a report and a checkpoint after each epoch."""

import argparse
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import torch
from ray import train
from ray.train.torch import TorchConfig, TorchTrainer, prepare_data_loader, prepare_model
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from harness.scenarios import devices
from harness.scenarios.local_ray import scenario_ray

SLOPE = 2.0
INTERCEPT = 5.0
TRAINING_POINTS = 1000
VALIDATION_POINTS = 400
LEARNING_RATE = 0.01
CHECKPOINT_FILE = "state.pt"


def points_on_line(count: int) -> TensorDataset:
    """Evenly spaced points with x in [0, 10), in rising order."""
    x = (torch.arange(count, dtype=torch.float64) * 10 / count).float().unsqueeze(1)
    return TensorDataset(x, SLOPE * x + INTERCEPT)


@torch.no_grad()
def mean_squared_error(line: nn.Linear, points: TensorDataset) -> float:
    x, y = (tensor.to(line.weight.device) for tensor in points.tensors)
    return nn.functional.mse_loss(line(x), y).item()


def restore(line: nn.Linear, optimizer: torch.optim.Optimizer) -> int:
    """Load the latest checkpoint, if there is one, and return the number of epochs done."""
    checkpoint = train.get_checkpoint()
    if checkpoint is None:
        return 0
    with checkpoint.as_directory() as folder:
        state = torch.load(Path(folder, CHECKPOINT_FILE), map_location="cpu")
    line.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["rng"])
    return int(state["epoch"])


def report(line: nn.Linear, optimizer: torch.optim.Optimizer, epoch: int, loss: float) -> None:
    metrics = {"loss": loss, "weight": line.weight.item(), "bias": line.bias.item(), "epoch": epoch}
    if train.get_context().get_world_rank() != 0:
        train.report(metrics)
        return
    state = {
        "model": line.state_dict(),
        "optimizer": optimizer.state_dict(),
        # Even an unshuffled loader draws a number at the start of each epoch.
        "rng": torch.get_rng_state(),
        "epoch": epoch,
    }
    with tempfile.TemporaryDirectory() as folder:
        torch.save(state, Path(folder, CHECKPOINT_FILE))
        train.report(metrics, checkpoint=train.Checkpoint.from_directory(folder))


def train_worker(config: dict[str, Any]) -> None:
    devices.make_repeatable(config["device"])
    torch.manual_seed(config["seed"])
    line = nn.Linear(1, 1)
    model = prepare_model(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    loader: DataLoader[tuple[Tensor, ...]] = prepare_data_loader(
        DataLoader(points_on_line(TRAINING_POINTS), batch_size=config["batch_size"])
    )
    validation = points_on_line(VALIDATION_POINTS)

    for epoch in range(restore(line, optimizer) + 1, config["epochs"] + 1):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
        report(line, optimizer, epoch, mean_squared_error(line, validation))


class EmbeddedTrainer(TorchTrainer):
    """A trainer whose actors end with the script."""

    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner is one more process to start, and it polls the API server, which
        # `local_ray` leaves out. What it would clean up goes with the script anyway.
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees V1
        return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for all results")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=4, help="per worker")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-failures", type=int, default=0, help="restarts that Ray may make")
    args = parser.parse_args()
    if min(args.workers, args.batch_size, args.epochs) < 1:
        parser.error("--workers, --batch-size and --epochs must be at least 1")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch finds none")
    return args


def main() -> None:
    args = parse_arguments()
    out = args.out.resolve()
    gpus = min(args.workers, torch.cuda.device_count()) if args.device == "cuda" else 0
    resources = {"CPU": 1.0}
    if gpus:
        workers_per_gpu = math.ceil(args.workers / gpus)
        resources["GPU"] = 1 / workers_per_gpu

    with scenario_ray(cpus=args.workers, gpus=gpus):
        result = EmbeddedTrainer(
            train_worker,
            train_loop_config=vars(args),
            torch_config=TorchConfig(backend=devices.collective_backend(args.device, args.workers)),
            scaling_config=train.ScalingConfig(
                num_workers=args.workers, use_gpu=gpus > 0, resources_per_worker=resources
            ),
            run_config=train.RunConfig(
                name="linear",
                storage_path=str(out),
                failure_config=train.FailureConfig(max_failures=args.max_failures),
            ),
        ).fit()
    (out / "metrics.json").write_text(json.dumps(result.metrics, indent=2) + "\n")


if __name__ == "__main__":
    main()
