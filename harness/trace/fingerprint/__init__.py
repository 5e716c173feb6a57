"""Digests and sketches of live tensors, computed where the tensors are.

Both are sums over the elements, each weighted by a key that depends on its index alone. So they
see order, and the shards of a tensor add up to the whole. In main memory a compiled kernel adds
them up. On a GPU, or without a C compiler, torch's operators do, and the results stay on the
device until one of them is needed.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ..tensors import ROW, Column, Fingerprint, Layout, Tensors
from . import native, operators, pieces
from .pieces import Piece
from .transfer import Result

#: Bytes, or the means to fetch them from a device.
Packed = bytes | Callable[[], bytes]

_NONE = Tensors()


def table(named: Mapping[str, Tensor]) -> Tensors:
    """The fingerprints of these tensors as they are now."""
    if not named:
        return _NONE
    tensors = named.values()
    addresses = list(map(native.address, tensors))
    if all(addresses) and (kernel := native.load()):
        traits = tuple([(t.dtype, t.shape, "_is_flat_param" in t.__dict__) for t in tensors])
        layout, described = _plain(tuple(named), traits)
        return Tensors(layout, native.fingerprints(kernel, described, addresses))
    return _table([pieces.piece(name, tensor) for name, tensor in named.items()])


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
    names: tuple[str, ...], traits: tuple[tuple[torch.dtype, torch.Size, bool], ...]
) -> tuple[Layout, bytes]:
    layout = tuple(
        Column(name, str(dtype).removeprefix("torch."), tuple(shape), is_shard)
        for name, (dtype, shape, is_shard) in zip(names, traits, strict=True)
    )
    return layout, native.describe((dtype, math.prod(shape), 0) for dtype, shape, _ in traits)


def _table(parts: Sequence[Piece]) -> Tensors:
    alike = defaultdict(list)
    for index, part in enumerate(parts):
        alike[part.flat.device, part.flat.dtype, type(part.flat)].append(index)
    results = [(indices, _rows([parts[at] for at in indices])) for indices in alike.values()]

    def packed() -> bytes:
        rows = {}
        for indices, result in results:
            data = result if isinstance(result, bytes) else result()
            for row, index in enumerate(indices):
                rows[index] = data[row * ROW.size : (row + 1) * ROW.size]
        return b"".join(rows[index] for index in range(len(rows)))

    return Tensors(tuple(part.column for part in parts), packed)


def _rows(parts: Sequence[Piece]) -> Packed:
    flats, starts = [part.flat.contiguous() for part in parts], [part.start for part in parts]
    addresses = list(map(native.address, flats))
    is_readable = all(at or not len(flat) for at, flat in zip(addresses, flats, strict=True))
    if is_readable and any(addresses) and (kernel := native.load()):
        described = native.describe((part.flat.dtype, len(part.flat), part.start) for part in parts)
        return native.fingerprints(kernel, described, addresses)
    return Result(operators.fingerprints(flats, starts))
