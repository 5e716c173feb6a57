"""Fingerprints by a Triton kernel. Where these functions give None, torch's operators take over."""

import contextlib
import operator
import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...tensors import digests_in
from .. import memory
from ..transfer import Result
from . import check
from .kinds import KINDS
from .launch import Span, add_up

DEVICE_TYPES = {"cuda"}
#: Why the kernel was given up, for each device on which it was.
failures: dict[torch.device, str] = {}

_checked: set[torch.device] = set()
# Each sample takes a program, which is wasteful for very many.
_MOST_SAMPLES = 4096
_LONGEST_REASON = 200
_element_size = operator.attrgetter("dtype.itemsize")


def takes(tensor: Tensor) -> bool:
    return (
        tensor.device.type in DEVICE_TYPES
        and tensor.dtype in KINDS
        and tensor.device not in failures
    )


def fingerprints(flats: Sequence[Tensor], starts: Sequence[int]) -> Callable[[], bytes] | None:
    """One launch for contiguous tensors of one device, which the kernel `takes`."""
    addresses = tuple(map(_address, flats))
    pairs = zip(addresses, flats, strict=True)
    if not (any(addresses) and all(at or not len(flat) for at, flat in pairs)):
        return None
    spans = (Span(flat.dtype, len(flat), start) for flat, start in zip(flats, starts, strict=True))
    return _rows(tuple(spans), addresses, flats[0].device)


def fingerprints_at(
    spans: tuple[Span, ...], addresses: tuple[int, ...], device: torch.device
) -> Callable[[], bytes] | None:
    """The same for tensors of dtypes that it takes, which are known to lie at these addresses."""
    is_aligned = not any(map(operator.mod, addresses, map(_element_size, spans)))
    is_taken = device.type in DEVICE_TYPES and device not in failures
    return _rows(spans, addresses, device) if is_aligned and is_taken else None


def sample_digests(batch: Tensor) -> Callable[[], bytes] | None:
    count = len(batch)
    if not (takes(batch) and count <= _MOST_SAMPLES and (first := _address(batch))):
        return None
    addresses = tuple(range(first, first + batch.nbytes, batch.nbytes // count))
    rows = _rows((Span(batch.dtype, batch.numel() // count, 0),) * count, addresses, batch.device)
    return (lambda: digests_in(rows()).tobytes()) if rows else None


def _address(tensor: Tensor) -> int:
    # A GPU cannot load an element that straddles its own size, and the fault would be fatal.
    address = memory.address(tensor)
    return 0 if address % tensor.element_size() else address


def _rows(
    spans: tuple[Span, ...], addresses: tuple[int, ...], device: torch.device
) -> Callable[[], bytes] | None:
    is_cuda = device.type == "cuda"
    try:
        # Triton launches on the current device.
        with torch.cuda.device(device) if is_cuda else contextlib.nullcontext():
            # An upload that is only captured would leave a table of wild addresses in the cache.
            if is_cuda and torch.cuda.is_current_stream_capturing():
                return None
            if device not in _checked:
                if os.environ.get("TRAINING_HARNESS_TRITON") == "0":
                    failures[device] = "TRAINING_HARNESS_TRITON is 0"
                    return None
                check.against_cpu(device)
                _checked.add(device)
            on_device, totals = add_up(spans, addresses, device)
    except Exception as error:
        # A compiler's message quotes the source first.
        last_line = str(error).strip().rpartition("\n")[2]
        failures[device] = f"{type(error).__name__}: {last_line}"[:_LONGEST_REASON]
        return None
    result = Result(on_device)
    return lambda: totals(result())
