"""Digests and sketches of live tensors, computed where the tensors are.

Both are sums over the elements, each weighted by a key that depends on its index alone. So they
see order, and the shards of a tensor add up to the whole. In main memory a compiled kernel adds
them up. On a GPU, or without a C compiler, torch's operators do, and the results stay on the
device until one of them is needed.
"""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from ..tensors import NO_TENSORS, ROW, Column, Fingerprint, Layout, Tensors
from . import native, operators, pieces
from .pieces import Piece
from .transfer import Result

#: Bytes, or the means to fetch them from a device.
Packed = bytes | Callable[[], bytes]

# Pieces may be dense copies, and a training has no memory to spare for all of them at once.
_MOST_HELD = 64 << 20


def table(named: Mapping[str, Tensor]) -> Tensors:
    """The fingerprints of these tensors as they are now."""
    if not named:
        return NO_TENSORS
    tensors: Collection[Tensor] = named.values()
    if threading.active_count() > 1:
        # These keep the memory, should another thread give a tensor new data meanwhile.
        tensors = [tensor.detach() for tensor in tensors]
    addresses = list(map(native.address, tensors))
    if all(addresses) and (kernel := native.load()):
        traits = tuple([(tensor.dtype, tensor.shape) for tensor in tensors])
        is_flat = tuple(["_is_flat_param" in tensor.__dict__ for tensor in named.values()])
        layout, described = _plain(tuple(named), traits, is_flat)
        return Tensors(layout, native.fingerprints(kernel, described, addresses))
    return _table(pieces.piece(name, tensor) for name, tensor in named.items())


def fingerprint(tensor: Tensor, start: int = 0) -> Fingerprint:
    """`start` is the index that the first element has in the whole, if `tensor` is a shard."""
    return _table([pieces.piece("", tensor, start)])[""]


def digest(tensor: Tensor) -> int:
    return fingerprint(tensor).digest


def sample_digests(batch: Tensor) -> Packed:
    """The 64-bit digest of each entry along the first dimension."""
    if not (address := native.address(batch)):
        batch = pieces.real(pieces.dense(batch)).contiguous()
        address = native.address(batch)
    if not batch.numel():
        return bytes(8 * len(batch))
    if address and (kernel := native.load()):
        return native.sample_digests(kernel, batch, address)
    return Result(operators.sample_digests(batch))


@functools.lru_cache(maxsize=64)
def _plain(
    names: tuple[str, ...],
    traits: tuple[tuple[torch.dtype, torch.Size], ...],
    is_flat: tuple[bool, ...],
) -> tuple[Layout, bytes]:
    layout = tuple(
        Column(name, str(dtype).removeprefix("torch."), tuple(shape), is_shard)
        for name, (dtype, shape), is_shard in zip(names, traits, is_flat, strict=True)
    )
    return layout, native.describe((dtype, math.prod(shape), 0) for dtype, shape in traits)


def _table(parts: Iterable[Piece]) -> Tensors:
    columns: list[Column] = []
    results: list[tuple[list[int], Packed]] = []
    alike: dict[object, dict[int, Piece]] = defaultdict(dict)
    held = 0

    def work_off() -> None:
        results.extend((list(group), _rows(list(group.values()))) for group in alike.values())
        alike.clear()

    for index, part in enumerate(parts):
        columns.append(part.column)
        alike[part.flat.device, part.flat.dtype, type(part.flat)][index] = part
        if (held := held + part.flat.nbytes) > _MOST_HELD:
            work_off()
            held = 0
    work_off()

    def packed() -> bytes:
        rows = {}
        for indices, result in results:
            data = result if isinstance(result, bytes) else result()
            for row, index in enumerate(indices):
                rows[index] = data[row * ROW.size : (row + 1) * ROW.size]
        return b"".join(rows[index] for index in range(len(rows)))

    return Tensors(tuple(columns), packed)


def _rows(parts: Sequence[Piece]) -> Packed:
    flats, starts = [part.flat.contiguous() for part in parts], [part.start for part in parts]
    addresses = list(map(native.address, flats))
    is_readable = all(at or not len(flat) for at, flat in zip(addresses, flats, strict=True))
    if is_readable and any(addresses) and (kernel := native.load()):
        described = native.describe((part.flat.dtype, len(part.flat), part.start) for part in parts)
        return native.fingerprints(kernel, described, addresses)
    with torch._C._DisableAutocast():
        return Result(operators.fingerprints(flats, starts))
