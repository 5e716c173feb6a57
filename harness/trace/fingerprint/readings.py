"""Reads tables of plain tensors in place, all of them in one call of each device's kernel.

A training has the same tables at every step, so the way to read them is worked out once. It holds
no tensor and no address, and is used again only for tensors of the same names and traits.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..tensors import NO_TENSORS, ROW, Column, Tensors
from . import gpu, memory, native
from .gpu.launch import Span
from .transfer import Packed

#: The names in each table.
Names = Sequence[tuple[str, ...]]

# Enough for the tables of a few optimizers that take turns.
_MOST_KEPT = 32


class _Lot(NamedTuple):
    """The tensors on one device, by their places among all."""

    device: torch.device
    places: list[int]
    spans: tuple[Span, ...]
    #: The same for the kernel in C, if it can read them.
    described: bytes | None


class _Reading:
    def __init__(self, names: Names, tensors: Sequence[Tensor], shards: list[bool]) -> None:
        self.names, self.shards = names, shards
        self.fits = guard(tensors)
        traits = zip(tensors, shards, strict=True)
        self._layouts = [
            tuple(
                Column(name, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), shard)
                for name, (tensor, shard) in zip(own, traits, strict=False)
            )
            for own in names
        ]
        ends = itertools.accumulate((ROW.size * len(own) for own in names), initial=0)
        self._slices = list(itertools.starmap(slice, itertools.pairwise(ends)))
        by_device: dict[torch.device, list[int]] = defaultdict(list)
        for at, tensor in enumerate(tensors):
            by_device[tensor.device].append(at)
        self._lots = [_lot(device, places, tensors) for device, places in by_device.items()]
        self._for_host = self._lots[0].described if len(self._lots) == 1 else None

    def read(self, tensors: Sequence[Tensor]) -> list[Tensors] | None:
        if not (addresses := memory.addresses(tensors)):
            return None
        parts: Sequence[Packed]
        if self._for_host and (kernel := native.load()):
            rows = native.fingerprints(kernel, self._for_host, addresses)
            parts = list(map(rows.__getitem__, self._slices))
        elif fetch := self._start(addresses):
            parts = [functools.partial(_part, fetch, each) for each in self._slices]
        else:
            return None
        pairs = zip(self._layouts, parts, strict=True)
        return [Tensors(layout, part) if layout else NO_TENSORS for layout, part in pairs]

    def _start(self, addresses: list[int]) -> Callable[[], bytes] | None:
        """Gives the means to fetch all rows, in the order of the tensors."""
        results: list[Packed] = []
        for device, places, spans, described in self._lots:
            own = tuple(map(addresses.__getitem__, places))
            if described and (kernel := native.load()):
                results.append(native.fingerprints(kernel, described, own))
                continue
            with torch._C._DisableAutocast():
                result = gpu.fingerprints_at(spans, own, device)
            if result is None:
                return None
            results.append(result)

        @functools.cache
        def fetch() -> bytes:
            rows = [b""] * len(addresses)
            for lot, result in zip(self._lots, results, strict=True):
                data = result if isinstance(result, bytes) else result()
                for at, begin in zip(lot.places, range(0, len(data), ROW.size), strict=True):
                    rows[at] = data[begin : begin + ROW.size]
            return b"".join(rows)

        return fetch


_kept: list[_Reading] = []


def read(names: Names, tensors: Sequence[Tensor], shards: list[bool]) -> list[Tensors] | None:
    """None unless the kernels can read every tensor as it is."""
    for reading in _kept:
        if reading.names == names and reading.shards == shards and reading.fits(*tensors):
            return reading.read(tensors)
    if not all(map(_is_plain, tensors)):
        return None
    reading = _Reading(names, tensors, shards)
    _kept[:] = [*_kept[1 - _MOST_KEPT :], reading]
    return reading.read(tensors)


def _part(fetch: Callable[[], bytes], part: slice) -> bytes:
    return fetch()[part]


def _is_plain(tensor: Tensor) -> bool:
    return bool(native.address(tensor) or (gpu.takes(tensor) and memory.address(tensor)))


def _lot(device: torch.device, places: list[int], tensors: Sequence[Tensor]) -> _Lot:
    spans = tuple(Span(tensors[at].dtype, tensors[at].numel(), 0) for at in places)
    is_native = device.type == "cpu" and all(span.dtype in native.KINDS for span in spans)
    return _Lot(device, places, spans, native.describe(spans) if is_native else None)


_traits = operator.attrgetter("dtype", "shape", "device")


def guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Tells whether other tensors are as these are in all but their addresses and values."""
    try:
        # Dynamo's check of a graph's inputs: type, dtype, device, layout, sizes and strides.
        guards = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        # It refuses a tensor that is there twice.
        if guards.check(*tensors):
            return guards.check
    except (AttributeError, TypeError):
        pass
    known = list(map(_traits, tensors))
    return lambda *others: all(map(memory.address, others)) and list(map(_traits, others)) == known
