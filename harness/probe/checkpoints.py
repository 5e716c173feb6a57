"""Tells checkpoints by their content, and which step's state each of them holds."""

import hashlib
from collections import Counter, deque
from collections.abc import Container, Iterable, Mapping
from typing import Any

from torch import Tensor

from ..trace.fingerprint import table

# How many steps may pass between a state being copied and being saved.
_MEMORY = 1024


def content_id(digests: Iterable[int]) -> str:
    return hashlib.blake2b(repr(sorted(digests)).encode(), digest_size=12).hexdigest()


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)


class Contents:
    """The tensors of a checkpoint, whichever way they are stored, named and ordered."""

    def __init__(self, tensors: Mapping[str, Tensor], has_groups: bool) -> None:
        #: Whether an optimizer's parameter groups are in it.
        self.has_groups = has_groups
        self.digests = dict(zip(tensors, table(tensors).digests, strict=True))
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
        """The tensors in it that have the shape of a weight."""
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


class History:
    def __init__(self) -> None:
        self._weights: deque[tuple[int, tuple[int, ...]]] = deque(maxlen=_MEMORY)
        self._loads: deque[Contents] = deque(maxlen=_MEMORY)

    def remember(self, step: int, weights: tuple[int, ...]) -> None:
        self._weights.append((step, weights))

    def loaded(self, contents: Contents) -> None:
        self._loads.append(contents)

    def step_in(self, saved: Contents) -> int | None:
        """The latest step whose weights it holds; an asynchronous save holds an earlier one's."""
        overlaps = [(saved.overlap(weights), step) for step, weights in list(self._weights)]
        overlap, step = max(overlaps, default=(0, 0))
        return step if overlap else None

    def weights_at(self, step: int) -> tuple[int, ...]:
        return dict(self._weights.copy())[step]

    def restored_step(
        self,
        known: Mapping[str, int],
        weights: tuple[int, ...] = (),
        optimizer: tuple[int, ...] = (),
    ) -> int:
        """The step of the loaded checkpoint that this state comes from; 0 if there is none."""
        steps = {each: each.step_among(known) for each in reversed(self._loads)}
        loads = {each: step for each, step in steps.items() if step is not None}
        if not loads:
            # Read by a function that is not watched, perhaps. Then the weights tell.
            return known.get(content_id(weights), 0)
        state = weights + optimizer
        return loads[max(loads, key=lambda each: (each.overlap(state), len(each.digests)))]
