"""Tells whether a kernel can read a tensor in place."""

from collections.abc import Sequence

import torch

_ORDINARY = (torch.Tensor, torch.nn.Parameter)


def address(tensor: torch.Tensor) -> int:
    """Where its elements lie one after the other, on whichever device, or 0."""
    is_readable = (
        type(tensor) in _ORDINARY
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not (tensor.is_nested or tensor.is_neg())
        # Offloading frees a storage and leaves its views.
        and (not tensor.storage_offset() or tensor.untyped_storage().nbytes())
    )
    return tensor.data_ptr() if is_readable else 0


def addresses(tensors: Sequence[torch.Tensor]) -> list[int] | None:
    """Of tensors that are known to be readable, unless one has lost its memory."""
    is_any_view = any(map(torch.Tensor.storage_offset, tensors))
    found = list(map(address if is_any_view else torch.Tensor.data_ptr, tensors))
    return found if all(found) else None
