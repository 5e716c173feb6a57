"""The train step under torch.compile."""

import difflib
import itertools
from pathlib import Path
from typing import Any

import torch
from torch._inductor import list_options
from torch._inductor.graph import GraphLowering

from ...errors import UsageError
from .base import Optimizer, Step, Tensors, momentum_sgd, read_options


class Inductor:
    """`torch.compile`. Leaves each graph's generated code in `folder`, on a cache hit too."""

    def __init__(self, device: str, folder: Path, options_file: Path | None) -> None:
        self._options = _inductor_options(device, options_file)
        # By default Dynamo only warns at its recompile limit, and goes on in eager mode.
        torch._dynamo.config.suppress_errors = False
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        _keep_generated_code(folder)

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> Optimizer:
        return momentum_sgd(model, lr, momentum)

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        # Not fullgraph: Dynamo always starts a new graph at backward() and at the update.
        return torch.compile(step, dynamic=False, options=self._options)

    def synchronize(self) -> None:
        pass

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        return torch.compile(step, dynamic=False, fullgraph=True, options=self._options)


def _inductor_options(device: str, path: Path | None) -> dict[str, Any]:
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

    for name, value in read_options(path, '{"epilogue_fusion": false}').items():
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


def _keep_generated_code(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("graph_*.py"):
        stale.unlink()
    numbers = itertools.count()

    def save(code: str) -> None:
        (folder / f"graph_{next(numbers)}.py").write_text(code, encoding="utf-8")

    # The public way, the "trace.enabled" option, writes nothing for a graph that was cached.
    GraphLowering.save_output_code = save
