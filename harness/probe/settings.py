"""The numbers that steer a step: optimizer groups, schedulers, gradient scalers, precision."""

import math
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .inventory import Inventory, State, unique

_CONVOLUTION = torch.nn.modules.conv._ConvNd
_DROPOUT = torch.nn.modules.dropout._DropoutNd
_BATCH_NORM = torch.nn.modules.batchnorm._BatchNorm


def settings(inventory: Inventory, optimizer: Optimizer) -> dict[str, Any]:
    """Flat and fit for JSON: `lr`, `group 1 lr`, `StepLR.last_epoch`, `GradScaler.scale`."""
    found: dict[str, Any] = {}
    for index, group in enumerate(optimizer.param_groups):
        options = {key: value for key, value in group.items() if not key.startswith("param")}
        _add(found, f"group {index} " if index else "", options)
    for scheduler in inventory.live(LRScheduler):
        # Not state_dict(), which a subclass may have given work or side effects.
        public = {key: value for key, value in vars(scheduler).items() if key[0] != "_"}
        _add(found, f"{type(scheduler).__name__}.", public)
    for scaler in inventory.live(torch.amp.GradScaler):
        _add(found, "GradScaler.", scaler.state_dict())
    return found


def eval_mode(state: State) -> dict[str, str]:
    """The trained models in eval mode, and the layers in it to which the mode matters."""
    found = {}
    for name, module in state.modules.items():
        if module.training:
            continue
        if isinstance(module, _BATCH_NORM):
            found[name] = "batch norm"
        elif isinstance(module, _DROPOUT) and module.p:
            found[name] = "dropout"
        elif name in state.models:
            found[name] = "model"
    return found


def autocast_precisions() -> set[str]:
    enabled = (device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device))
    return {str(torch.get_autocast_dtype(device)).removeprefix("torch.") for device in enabled}


def uses_tf32(state: State) -> bool:
    if not any(weight.is_cuda for weight in state.weights.values()):
        return False
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined,unused-ignore]
    has_convolution = any(isinstance(m, _CONVOLUTION) for m in state.modules.values())
    in_convolutions = has_convolution and convolutions.fp32_precision == "tf32"
    return bool(in_convolutions or torch.backends.cuda.matmul.fp32_precision == "tf32")


def as_number(value: Any) -> float | None:
    """`value` if it is a number, or a tensor or an array that holds one."""
    if isinstance(value, int | float):
        return value
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and math.prod(shape) == 1 and hasattr(value, "item"):
        number = value.item()
        return number if isinstance(number, int | float) else None
    return None


def _add(found: dict[str, Any], prefix: str, values: dict[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, list | tuple):
            numbers = [as_number(each) for each in value[:64]]
            value = numbers if None not in numbers else None
        elif not isinstance(value, str):
            value = as_number(value)
        if value is not None:
            found[unique(prefix + key, found)] = value
