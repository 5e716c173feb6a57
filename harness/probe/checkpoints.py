"""Tells checkpoints by their content."""

import hashlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import Any

from torch import Tensor

from ..trace.fingerprint import table


def content_id(digests: Iterable[int]) -> str:
    return hashlib.blake2b(repr(sorted(digests)).encode(), digest_size=12).hexdigest()


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)


class Contents:
    """The tensors of a checkpoint, whichever way they are stored, named and ordered."""

    def __init__(self, tensors: Mapping[str, Tensor], has_groups: bool) -> None:
        #: Whether an optimizer's parameter groups are in it.
        self.has_groups = has_groups
        self.fingerprints = table(tensors)
        self.digests = dict(zip(tensors, self.fingerprints.digests, strict=True))
        self._shapes = {path: _shape(t) for path, t in tensors.items() if t.is_floating_point()}
        self.dtypes = sorted({str(t.dtype).removeprefix("torch.") for t in tensors.values()})
        self.id = content_id(self.digests.values())
        #: What else it is known by. Another number of ranks reads other shards of one folder.
        self.alias: str | None = None

    def step_among(self, known: Mapping[str, int]) -> int | None:
        return known.get(self.alias or "", known.get(self.id))

    def overlap(self, digests: Iterable[int]) -> int:
        # Every tensor of zeros has the digest 0.
        return len((set(self.digests.values()) - {0}).intersection(digests))

    def like(self, weights: Iterable[Tensor]) -> list[str]:
        """The tensors in it that have the shape of one of these."""
        shapes = set(map(_shape, weights)) - {()}
        return [path for path, shape in self._shapes.items() if shape in shapes]

    def has_all_shapes_of(self, weights: Iterable[Tensor], besides: Container[str]) -> bool:
        """So it holds them, if perhaps averaged or in another precision."""
        shapes = Counter(map(_shape, weights))
        own = Counter(shape for path, shape in self._shapes.items() if path not in besides)
        return bool(shapes) and shapes <= own

    def details(self) -> dict[str, Any]:
        tensors = {path: f"{number:016x}" for path, number in self.digests.items()}
        return {"content": self.id, "tensors": tensors, "dtypes": self.dtypes}
