"""Tensors as a trace keeps them: by name, as a digest and a sketch. Needs no torch."""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

BUCKETS = 8

_DIGEST = struct.Struct("<Q")
_SKETCH = struct.Struct(f"<{BUCKETS + 1}d")


class Fingerprint(NamedTuple):
    """`digest` tells whether two tensors are equal, and `sketch` how far apart they are."""

    dtype: str
    shape: tuple[int, ...]
    digest: int
    sketch: tuple[float, ...]
    squares: float
    #: A rank's part of a sharded tensor, which other ranks are not meant to equal.
    shard: bool = False

    @property
    def values(self) -> tuple[float, ...]:
        """The elements themselves. Only a tensor of at most eight fits into its sketch whole."""
        count = math.prod(self.shape)
        if count > BUCKETS:
            raise ValueError(f"a sketch holds {BUCKETS} values, and this tensor has {count}")
        return self.sketch[:count]

    def same_bits(self, other: "Fingerprint") -> bool:
        return (self.dtype, self.shape, self.digest) == (other.dtype, other.shape, other.digest)


def relative_distance(pairs: Iterable[tuple[Fingerprint, Fingerprint]]) -> float:
    """Estimate |a - b| / max(|a|, |b|) over the pairs taken as one vector."""
    gap = left = right = 0.0
    for a, b in pairs:
        if a.shape != b.shape:
            return math.inf
        if not a.same_bits(b):
            apart = math.dist(a.sketch, b.sketch)
            if not math.isfinite(apart):
                return math.inf
            gap += apart * apart
        # An infinity that both hold, as in a mask, must not dwarf every difference.
        if math.isfinite(a.squares + b.squares):
            left, right = left + a.squares, right + b.squares
    if not gap:
        return 0.0
    return math.sqrt(gap / max(left, right)) if left or right else math.inf


class Column(NamedTuple):
    """What stays the same about a tensor from step to step."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    shard: bool


Layout = tuple[Column, ...]


class Tensors(Mapping[str, Fingerprint]):
    """Named fingerprints, unpacked only when one is asked for."""

    def __init__(self, layout: Layout = (), packed: bytes = b"") -> None:
        self.layout = layout
        self.packed = packed

    @classmethod
    def of(cls, named: Mapping[str, Fingerprint]) -> "Tensors":
        layout = tuple(Column(name, f.dtype, f.shape, f.shard) for name, f in named.items())
        digests = b"".join(_DIGEST.pack(f.digest) for f in named.values())
        sketches = b"".join(_SKETCH.pack(*f.sketch, f.squares) for f in named.values())
        return cls(layout, digests + sketches)

    @staticmethod
    def packed_size(layout: Layout) -> int:
        return len(layout) * (_DIGEST.size + _SKETCH.size)

    @property
    def digests(self) -> tuple[int, ...]:
        return struct.unpack_from(f"<{len(self)}Q", self.packed)

    def same_bits(self, other: "Tensors") -> bool:
        # Not the sketches: another device adds them up in another order.
        size = len(self) * _DIGEST.size
        return self.packed[:size] == other.packed[:size] and self.layout == other.layout

    @cached_property
    def _named(self) -> dict[str, Fingerprint]:
        sketches = _SKETCH.iter_unpack(self.packed[len(self) * _DIGEST.size :])
        return {
            name: Fingerprint(dtype, shape, digest, sketch[:-1], sketch[-1], shard)
            for (name, dtype, shape, shard), digest, sketch in zip(
                self.layout, self.digests, sketches, strict=True
            )
        }

    def __getitem__(self, name: str) -> Fingerprint:
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return (column.name for column in self.layout)

    def __len__(self) -> int:
        return len(self.layout)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors>"
