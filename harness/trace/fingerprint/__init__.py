"""Digests and sketches of live tensors, computed where the tensors are.

Both are sums over the elements, each weighted by a key that depends on its index alone. So they
see order, and the shards of a tensor add up to the whole. In main memory a compiled kernel adds
them up, and on a GPU one in Triton. Where either cannot be had, torch's operators do. A device's
results stay there until one of them is needed.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ..tensors import NO_TENSORS, ROW, Column, Fingerprint, Tensors
from . import gpu, native, operators, pieces, readings
from .pieces import Piece
from .transfer import Packed as Packed
from .transfer import Result

#: The names in a table, and its tensors in the same order.
Named = tuple[tuple[str, ...], Sequence[Tensor]]

# Pieces may be dense copies, and a training has no memory to spare for all of them at once.
_MOST_HELD = 64 << 20


def table(named: Mapping[str, Tensor]) -> Tensors:
    """The fingerprints of these tensors as they are now."""
    return tables((tuple(named), tuple(named.values())))[0]


def tables(*named: Named) -> list[Tensors]:
    """Several tables at once, which is quicker than one after the other."""
    names, parts = zip(*named, strict=True)
    if not (tensors := list(itertools.chain(*parts))):
        return [NO_TENSORS] * len(named)
    shards = list(map(hasattr, tensors, itertools.repeat("_is_flat_param")))
    if threading.active_count() > 1:
        # These keep the memory, should another thread give a tensor new data meanwhile.
        tensors = [tensor.detach() for tensor in tensors]
    if found := readings.read(names, tensors, shards):
        return found
    if len(named) > 1:
        return [tables(each)[0] for each in named]
    return [_table(map(pieces.piece, names[0], parts[0]))]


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
    with torch._C._DisableAutocast():
        return gpu.sample_digests(batch) or Result(operators.sample_digests(batch))


def _table(parts: Iterable[Piece]) -> Tensors:
    columns: list[Column] = []
    results: list[tuple[list[int], Packed]] = []
    alike: dict[object, dict[int, Piece]] = defaultdict(dict)
    held = 0

    def work_off() -> None:
        for group in alike.values():
            results.extend(_results(group))
        alike.clear()

    for index, part in enumerate(parts):
        columns.append(part.column)
        # One launch of the GPU's kernel reads any mix of dtypes.
        dtype = None if gpu.takes(part.flat) else part.flat.dtype
        alike[part.flat.device, dtype, type(part.flat)][index] = part
        if part.is_copy and (held := held + part.flat.nbytes) > _MOST_HELD:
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


def _results(group: dict[int, Piece]) -> Iterator[tuple[list[int], Packed]]:
    """The rows of these pieces of one device, each lot with the pieces' numbers."""
    flats = {index: part.flat.contiguous() for index, part in group.items()}
    starts = [part.start for part in group.values()]
    if all(map(gpu.takes, flats.values())):
        with torch._C._DisableAutocast():
            rows = gpu.fingerprints(list(flats.values()), starts)
        if rows:
            yield list(group), rows
            return
    for dtype in dict.fromkeys(flat.dtype for flat in flats.values()):
        alike = [index for index, flat in flats.items() if flat.dtype == dtype]
        yield alike, _rows([flats[at] for at in alike], [group[at].start for at in alike])


def _rows(flats: Sequence[Tensor], starts: Sequence[int]) -> Packed:
    addresses = list(map(native.address, flats))
    is_readable = all(at or not len(flat) for at, flat in zip(addresses, flats, strict=True))
    if is_readable and any(addresses) and (kernel := native.load()):
        pairs = zip(flats, starts, strict=True)
        described = native.describe((flat.dtype, len(flat), start) for flat, start in pairs)
        return native.fingerprints(kernel, described, addresses)
    with torch._C._DisableAutocast():
        return Result(operators.fingerprints(flats, starts))
