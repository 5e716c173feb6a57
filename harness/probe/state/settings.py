"""The numbers that steer a step: settings, modes and precision."""

import functools
import os
from typing import Any

import torch

from . import gpu
from .numbers import promised
from .tensors import Index, State, unique

PLAIN = (float, int, bool, str)
_nn = torch.nn
_CONVOLUTION = (
    *(_nn.Conv1d, _nn.Conv2d, _nn.Conv3d),
    *(_nn.ConvTranspose1d, _nn.ConvTranspose2d, _nn.ConvTranspose3d),
)
# Nothing is an instance of an empty tuple.
_DROPOUT: Any = getattr(_nn.modules.dropout, "_DropoutNd", ())
_BATCH_NORM: Any = getattr(_nn.modules.batchnorm, "_BatchNorm", ())


def eval_mode(names: Index) -> dict[str, str]:
    """The trained models in eval mode, and the layers in it to which the mode matters."""
    found: dict[str, str] = {}
    if names.is_all_in_training():
        return found
    for name, module in names.modules().items():
        if module.training:
            continue
        if kind := mode_matters_to(module):
            found[name] = kind
        elif name in names.models:
            found[name] = "model"
    return found


def mode_matters_to(module: torch.nn.Module) -> str | None:
    """The kind of layer that it is, if that computes something else in eval mode."""
    if isinstance(module, _BATCH_NORM):
        return "batch norm"
    return "dropout" if isinstance(module, _DROPOUT) and module.p else None


def autocast_precisions() -> set[str]:
    enabled = (device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device))
    return {str(torch.get_autocast_dtype(device)).removeprefix("torch.") for device in enabled}


def uses_tf32(state: State) -> bool:
    device = gpu.device_of(state.weights.values()) if torch.cuda.is_initialized() else None
    if device is None or not gpu.has_tf32(device):
        return False
    allowed = gpu.settings()
    layers: dict[str, Any] = {"tf32_convolutions": _CONVOLUTION, "tf32_rnns": torch.nn.RNNBase}
    in_layers = any(
        allowed[name] and isinstance(module, kind)
        for name, kind in layers.items()
        for module in state.modules.values()
    )
    is_overridden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
    return not is_overridden and (in_layers or allowed["tf32_matmul"])


def add_settings(found: dict[str, Any], prefix: str, values: dict[Any, Any], hidden: str) -> None:
    """Make `values` flat and fit for JSON, without the keys that start with `hidden`."""
    for key, name in _names(prefix, hidden, *values):
        if type(value := values[key]) not in PLAIN and value is not None:
            value = _as_setting(value)
        if value is not None:
            found[unique(name, found) if name in found else name] = value


@functools.lru_cache(maxsize=1024)
def _names(prefix: str, hidden: str, *keys: object) -> list[tuple[str, str]]:
    return [(k, prefix + k) for k in keys if isinstance(k, str) and not k.startswith(hidden)]


def _as_setting(value: Any) -> Any:
    if isinstance(value, list | tuple):
        numbers = list(map(promised, value[:64]))
        return numbers if None not in numbers else None
    return value if isinstance(value, PLAIN) else promised(value)
