"""Reads single numbers, such as a loss or a rate, without waiting for the device that has them."""

import math
import struct
from typing import Any

import torch

from ...trace.fingerprint.transfer import Result, is_on_host


def as_number(value: Any) -> float | None:
    """`value` if it is a number, or a tensor or an array that holds one."""
    if isinstance(value, int | float):
        return value
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and math.prod(shape) == 1 and hasattr(value, "item"):
        number = value.item()
        return number if isinstance(number, int | float) else None
    return None


def promised(value: Any) -> float | Result | None:
    """The same, but a number on a device stays there until `kept` asks for it."""
    if not isinstance(value, torch.Tensor):
        return as_number(value)
    if value.numel() != 1 or value.is_complex():
        return None
    if hasattr(value, "to_local"):
        # item() would make the ranks talk to each other.
        value = value.to_local()
    if is_on_host(value):
        return value.item()  # type: ignore[no-any-return]
    return Result(value.detach().to(torch.float64, copy=True).reshape(1).view(torch.int64))


def kept(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(kept, value))
    return struct.unpack("d", value())[0] if isinstance(value, Result) else value
