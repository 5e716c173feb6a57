"""The compilers that the compiled-device scenario can run its steps on."""

import difflib
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch

from harness.errors import UsageError

Tensors = dict[str, torch.Tensor]
Step = Callable[[Tensors], Tensors]


class Backend(Protocol):
    """A compiler and its runtime. A script calls these methods in the order given here.

    Every batch has the shapes of `sample`, which is for compilers that work ahead of time.
    Compiling must not train on it.
    """

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> torch.optim.SGD:
        """Take charge of the model's state, and return the optimizer for the train step."""

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        """Compile forward pass, backward pass and update."""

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

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> torch.optim.SGD:
        return _momentum_sgd(model, lr, momentum)

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        return step

    def synchronize(self) -> None:
        pass

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        return step


class Inductor:
    """`torch.compile`. Leaves each graph's generated code in `folder`, on a cache hit too."""

    def __init__(self, device: str, folder: Path, options_file: Path | None) -> None:
        self._options = _inductor_options(device, options_file)
        # By default Dynamo only warns at its recompile limit, and goes on in eager mode.
        torch._dynamo.config.suppress_errors = False
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        _keep_generated_code(folder)

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> torch.optim.SGD:
        return _momentum_sgd(model, lr, momentum)

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        # Not fullgraph: Dynamo always starts a new graph at backward() and at the update.
        return torch.compile(step, dynamic=False, options=self._options)

    def synchronize(self) -> None:
        pass

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        return torch.compile(step, dynamic=False, fullgraph=True, options=self._options)


# Each is called with the device, an output folder and the options file, if there is one.
BACKENDS: dict[str, Callable[[str, Path, Path | None], Backend]] = {
    "eager": Eager,
    "inductor": Inductor,
}


def _momentum_sgd(model: torch.nn.Module, lr: float, momentum: float) -> torch.optim.SGD:
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=momentum)
    # SGD creates its buffers in its first step, which would thus need a graph of its own.
    # Starting them at zero gives the same values, and one graph for every step.
    for parameter in model.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _inductor_options(device: str, path: Path | None) -> dict[str, Any]:
    # Inductor is imported late throughout, so that eager runs do not wait for it.
    from torch._inductor import list_options

    known = list_options()
    # There are too few kernels here to repay the start of a pool of compile workers.
    options: dict[str, Any] = {"compile_threads": 1}
    if device == "cuda":
        # These pick kernels by timing them, and another kernel may sum in another order.
        options |= {
            "dynamic_scale_rblock": False,
            "shape_padding": False,
            "triton.autotune_pointwise": False,
        }
        if "deterministic" in known:  # not in torch 2.9
            options["deterministic"] = True
    if path is None:
        return options

    for name, value in _read_json_object(path).items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise UsageError(
                f"{path}: Inductor has no option {name!r}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + "torch._inductor.list_options() lists them; nested ones are written with a dot."
            )
        options[name] = value
    try:
        torch.compile(lambda: None, options=options)  # checks the values' types, compiles nothing
    except RuntimeError as error:
        raise UsageError(f"{path}: {error}. Correct that value.") from error
    return options


def _read_json_object(path: Path) -> dict[str, Any]:
    remedy = 'Give --options a file with one JSON object, such as {"epilogue_fusion": false}.'
    try:
        content = json.loads(path.read_bytes())  # from bytes, json copes with a BOM and UTF-16
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}. {remedy}") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} holds JSON, but not an object. {remedy}")
    return content


def _keep_generated_code(folder: Path) -> None:
    from torch._inductor.graph import GraphLowering

    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("graph_*.py"):
        stale.unlink()
    numbers = itertools.count()

    def save(code: str) -> None:
        (folder / f"graph_{next(numbers)}.py").write_text(code, encoding="utf-8")

    # The public way, the "trace.enabled" option, writes nothing for a graph that was cached.
    GraphLowering.save_output_code = save
