"""Digests and sketches of live tensors, computed on the tensor's own device.

Both are sums over the elements, each weighted by a key that depends on its index alone. So they
see order, and the shards of a tensor add up to the whole. The index is split into a row and a
column, and its key is the product of theirs, which keeps the key tables small.
"""

import functools
import threading
from collections.abc import Iterator

import torch

from .tensors import BUCKETS, Fingerprint

MASK = 2**64 - 1

# 509 is prime, so the rows of a weight matrix do not line up with these.
_WIDTH = BUCKETS * 509
# Rows in one pass: few enough for the cache on a CPU, many for few launches on a GPU.
_ROWS = {"cpu": 16, "cuda": 4096}
# A larger sparse tensor, such as a graph's adjacency matrix, is taken by its entries.
_LARGEST_DENSE = 2**26
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int32}
_SMALL = 8192

_scratch = threading.local()


def fingerprint(tensor: torch.Tensor, start: int = 0) -> Fingerprint:
    """`start` is the index that the first element has in the whole, if `tensor` is a shard."""
    dense = _dense(tensor)
    is_shard = any(not each.is_replicate() for each in getattr(tensor, "placements", ()))
    flat = _real(dense).reshape(1, -1)
    start *= 2 if dense.is_complex() else 1
    *sketch, squares = _sketch(flat, start)
    return Fingerprint(
        dtype=str(tensor.dtype).removeprefix("torch."),
        shape=tuple(dense.shape),
        digest=_digests(flat, start)[0],
        sketch=tuple(sketch),
        squares=squares,
        shard=is_shard or getattr(tensor, "_is_flat_param", False),
    )


def digest(tensor: torch.Tensor) -> int:
    return _digests(_real(_dense(tensor)).reshape(1, -1), 0)[0]


def sample_digests(batch: torch.Tensor) -> list[int]:
    """The digest of each entry along the first dimension."""
    dense = _real(_dense(batch))
    return _digests(dense.reshape(len(dense), -1), 0) if dense.numel() else [0] * len(dense)


def mix(number: int) -> int:
    """The output function of SplitMix64."""
    number = (number + 1) * 0x9E3779B97F4A7C15 & MASK
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 & MASK
    number = (number ^ number >> 27) * 0x94D049BB133111EB & MASK
    return number ^ number >> 31


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.is_nested:
        tensor = torch.cat([part.reshape(-1) for part in tensor.unbind()])
    elif tensor.layout != torch.strided and tensor.numel() > _LARGEST_DENSE:
        entries = tensor.to_sparse_coo().coalesce()
        # Scaled down exactly, so that they count in the digest and hardly in the sketch.
        places = entries.indices().reshape(-1).double() * 2.0**-80
        tensor = torch.cat([entries.values().reshape(-1).double(), places])
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor if tensor.device.type in _ROWS else tensor.cpu()


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _digests(flat: torch.Tensor, start: int) -> list[int]:
    if not flat.numel():
        return [0]
    size = flat.element_size()
    if size == 8:
        # Two words an element. The flat view gives a lone element the stride that this needs.
        flat = flat.contiguous().as_strided((flat.numel(),), (1,)).view(len(flat), -1)
        start *= 2
    words = flat.view(_WORDS[size])
    column_keys, _ = _column_keys(flat.device)
    total = None
    for block, row, column in _blocks(words, start):
        row_keys, _ = _row_keys(row, block.shape[1], flat.device)
        keys = column_keys[column : column + block.shape[2]]
        part = _weighted_sum(_weighted_sum(_widened(block, torch.int64), keys), row_keys)
        total = part if total is None else total + part
    assert total is not None
    return [number & MASK for number in total.tolist()]


def _sketch(flat: torch.Tensor, start: int) -> list[float]:
    if start + flat.numel() <= BUCKETS:
        # These signs are all positive. Scalars, such as Adam's step counts, are many.
        values: list[float] = flat[0].double().tolist()
        padded = [0.0] * start + values + [0.0] * (BUCKETS - start - len(values))
        return [*padded, sum(value * value for value in values)]
    columns = torch.zeros(_WIDTH, dtype=torch.float64, device=flat.device)
    squares = columns.new_zeros(1)
    for block, row, column in _blocks(flat, start):
        _, row_signs = _row_keys(row, block.shape[1], flat.device)
        wide = _widened(block[0], torch.float64)
        columns[column : column + block.shape[2]] += _weighted_sum(wide.T, row_signs)
        squares += _weighted_sum(wide.view(-1), wide.view(-1))
    _, column_signs = _column_keys(flat.device)
    buckets = (columns * column_signs).view(-1, BUCKETS).sum(0)
    return torch.cat([buckets, squares]).tolist()


def _weighted_sum(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    # A GPU multiplies no integer matrices, and for floats may need cuBLAS to be set up.
    return (values * weights).sum(-1) if values.is_cuda else values @ weights


def _widened(block: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Valid until the next call. New memory for each block would cost more than the sums do."""
    if block.is_cuda or not _SMALL < block.numel() <= _ROWS["cpu"] * _WIDTH:
        return block.to(dtype).contiguous()
    if not hasattr(_scratch, "words"):
        with torch.inference_mode(False):
            _scratch.words = torch.zeros(_ROWS["cpu"] * _WIDTH, dtype=torch.int64, device="cpu")
    words: torch.Tensor = _scratch.words
    return words[: block.numel()].view(dtype).view(block.shape).copy_(block)


def _blocks(flat: torch.Tensor, start: int) -> Iterator[tuple[torch.Tensor, int, int]]:
    """Cut each line of `flat` into rectangles, and give the row and column where each begins."""
    lines, count = flat.shape
    most_rows = max(1, _ROWS[flat.device.type] // lines)
    done = 0
    while done < count:
        row, column = divmod(start + done, _WIDTH)
        width = min(_WIDTH - column, count - done)
        rows = min((count - done) // _WIDTH, most_rows) if width == _WIDTH else 1
        yield flat[:, done : done + rows * width].reshape(lines, rows, width), row, column
        done += rows * width


@functools.cache
def _column_keys(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    mixed = [mix(2 * column) for column in range(_WIDTH)]
    # 31 bits, so that a word times its key is one widening multiplication on any processor.
    keys = [number >> 33 | 1 for number in mixed]
    signs = [-1.0 if number & 1 and at >= BUCKETS else 1.0 for at, number in enumerate(mixed)]
    return _tables(keys, signs, device)


@functools.lru_cache(maxsize=4096)
def _row_keys(first: int, count: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    mixed = {row: mix(2 * row + 1) for row in range(first, first + count)}
    keys = [number >> 1 | 1 for number in mixed.values()]
    signs = [-1.0 if number & 1 and row else 1.0 for row, number in mixed.items()]
    return _tables(keys, signs, device)


def _tables(
    keys: list[int], signs: list[float], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    return (
        torch.tensor(keys, dtype=torch.int64, device=device),
        torch.tensor(signs, dtype=torch.float64, device=device),
    )
