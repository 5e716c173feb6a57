"""What a backend does, and the one that compiles nothing."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch

from ...errors import UsageError

Tensors = dict[str, torch.Tensor]
Step = Callable[[Tensors], Tensors]


class Optimizer(Protocol):
    def zero_grad(self) -> None: ...

    def step(self) -> Any: ...


class Backend(Protocol):
    """A compiler and its runtime. A script calls these methods in the order given here.

    It is built from the device's name, a folder for what it generates, and an options file or None.
    Every batch has the shapes of `sample`, which is for compilers that work ahead of time.
    Compiling must not train on it.
    """

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> Optimizer:
        """Take charge of the model's state, and return the optimizer for the train step."""

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        """Compile forward pass, backward pass and update.

        If the result calls no torch.optim optimizer, it calls `harness.mark_step`.
        """

    def synchronize(self) -> None:
        """Bring the model's own tensors up to date, if the runtime keeps the state elsewhere."""

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        """Compile a step that changes no state."""


class Eager:
    """No compiler: the reference that the others must follow."""

    def __init__(self, device: str, folder: Path, options_file: Path | None) -> None:
        if options_file is not None:
            raise UsageError(
                f"The eager backend has no compiler to give {options_file} to. "
                "Leave --options out, or choose another --backend."
            )

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> Optimizer:
        return momentum_sgd(model, lr, momentum)

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        return step

    def synchronize(self) -> None:
        pass

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        return step


def momentum_sgd(model: torch.nn.Module, lr: float, momentum: float) -> torch.optim.SGD:
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=momentum)
    # SGD creates its buffers in its first step, which would thus need a graph of its own.
    # Starting them at zero gives the same values, and one graph for every step.
    for parameter in model.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def read_options(path: Path, example: str) -> dict[str, Any]:
    remedy = f"Give --options a file with one JSON object, such as {example}."
    try:
        content = json.loads(path.read_bytes())  # from bytes, json copes with a BOM and UTF-16
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}. {remedy}") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} holds JSON, but not an object. {remedy}")
    return content
