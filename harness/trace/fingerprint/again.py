"""Reads the same few small tensors again and again, with the least that Python can do for it."""

import struct
from collections.abc import Callable, Sequence

from torch import Tensor

from ..tensors import ROW
from . import native, readings

# Larger ones take longer to read than to prepare.
_MOST_BYTES = 1 << 16


def rereader(tensors: Sequence[Tensor]) -> Callable[[list[Tensor]], bytes | None]:
    """What gives their rows, or None if they are not in main memory as and where they are now."""
    addresses, kernel = list(map(native.address, tensors)), native.load()
    if not (kernel and tensors and all(addresses)) or max(t.nbytes for t in tensors) > _MOST_BYTES:
        return lambda _: None
    fits, fingerprints, address = readings.guard(tensors), kernel.fingerprints, Tensor.data_ptr
    where = struct.pack(f"{len(tensors) + 2}Q", len(tensors), 0, *addresses)
    described = native.describe((each.dtype, each.numel(), 0) for each in tensors)
    size = len(tensors) * ROW.size

    def read(now: list[Tensor]) -> bytes | None:
        if not (fits(*now) and [*map(address, now)] == addresses):
            return None
        rows = bytes(size)
        fingerprints(where, described, rows)
        return rows

    return read
