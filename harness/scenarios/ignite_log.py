"""Step logs in the line format of Ignite's save-and-resume example."""

from collections.abc import Mapping
from pathlib import Path

import torch
from ignite.engine import Engine
from torch import nn

TENSORS_NAMED = 5


@torch.no_grad()
def log_step(trainer: Engine, model: nn.Module, path: Path) -> None:
    """Append three lines: the batch's statistics, the weights' norms, the gradients' norms."""
    state = trainer.state
    assert isinstance(state.batch, list)
    images, labels = state.batch
    batch = {
        "batch xmean": images.mean().item(),
        "batch xstd": images.std().item(),
        "batch ymedian": labels.median().item(),
    }
    weights = dict(model.named_parameters())
    gradients = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
    # Opened for each step, so that a killed process has lost nothing.
    with path.open("a") as log:
        for values in (batch, _norms(weights, ""), _norms(gradients, "grads/")):
            fields = " - ".join(f"{name}:{value:.4f}" for name, value in values.items())
            log.write(f"{state.epoch} | {state.iteration}: {fields}\n")


def _norms(tensors: Mapping[str, torch.Tensor], prefix: str) -> dict[str, float]:
    norms = [(name.replace(".", "/"), tensor.norm().item()) for name, tensor in tensors.items()]
    total = ("total", sum(norm for _, norm in norms))
    return {prefix + name: norm for name, norm in [total, *norms[:TENSORS_NAMED]]}
