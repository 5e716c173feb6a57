"""Works out which of the fetched batches a step trained on.

Loaders are read ahead, read for validation and read to be skipped. So a batch counts when the
model is given one of its tensors, and only failing that because it was the last one fetched.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

from ..trace.fingerprint import MASK, mix, sample_digests
from ..trace.records import Batch
from .leaves import as_tensor, leaves, value_digest

_LOOKAHEAD = 8


class Digested:
    """A batch that is digested when first asked, which a validation batch never is."""

    def __init__(self, value: Any, loader: int | None = None) -> None:
        self.value = value
        self.loader = loader

    @cached_property
    def parts(self) -> list[tuple[int, ...] | int]:
        """For each part of the batch, the digests of its samples or one digest for the whole."""
        found: list[tuple[int, ...] | int] = []
        for _, leaf in leaves(self.value):
            tensor = as_tensor(leaf)
            if tensor is not None and tensor.dim() and not tensor.is_nested:
                found.append(tuple(sample_digests(tensor)))
            elif isinstance(leaf, list | tuple):
                found.append(tuple(map(value_digest, leaf)))
            else:
                found.append(value_digest(leaf))
        return found

    @cached_property
    def telling_parts(self) -> set[tuple[int, ...]]:
        """A mask of ones is in every batch, and cannot tell which of them the model was given."""
        parts = [part for part in self.parts if isinstance(part, tuple)]
        return {part for part in parts if len(set(part)) > 1} or set(parts[:1])

    def batch(self, source: Literal["loader", "model"]) -> Batch:
        size = next((len(part) for part in self.parts if isinstance(part, tuple)), 0)
        samples, rest = [0] * size, 0
        for part in self.parts:
            if isinstance(part, tuple) and len(part) == size:
                samples = [mix(so_far) + new & MASK for so_far, new in zip(samples, part)]  # noqa: B905
            else:
                rest = mix(rest) + value_digest(part) & MASK
        return Batch(source, tuple(samples), rest, self.loader)


class BatchTracker:
    def __init__(self, on_use: Callable[[Digested, int], bool]) -> None:
        #: Gets each batch with its place in the step, and says whether it changed the batch.
        self._on_use = on_use
        self._waiting: deque[Digested] = deque(maxlen=_LOOKAHEAD)
        #: Each loader's last batch in the latest unbroken series of fetches.
        self._latest: dict[int | None, Digested] = {}
        self._fetching = False
        self._recognised: set[int | None] = set()
        self._used: list[Batch] = []

    def fetched(self, loader: int, value: Any) -> None:
        if not self._fetching:
            self._latest.clear()
            self._fetching = True
        self._latest[loader] = Digested(value, loader)
        self._waiting.append(self._latest[loader])

    def restarted(self, loader: int) -> None:
        self._drop([each for each in self._waiting if each.loader == loader])

    def evaluated(self) -> None:
        self._fetching = False

    def given_to_model(self, inputs: Any) -> None:
        self._fetching = False
        given = Digested(inputs)
        for candidate in reversed(self._waiting):
            if given.telling_parts & candidate.telling_parts:
                if self._on_use(candidate, self.count(candidate.loader)):
                    given = Digested(inputs)
                    self._used.append(Digested(candidate.value, candidate.loader).batch("loader"))
                else:
                    self._used.append(candidate.batch("loader"))
                self._retire(candidate)
                break
        self._used.append(given.batch("model"))

    def trained(self) -> None:
        """A backward pass or an update: unless the model's inputs told, take the latest."""
        self._fetching = False
        # Once a batch was recognised, its loader's latest is a prefetched one.
        for candidate in list(self._latest.values()):
            if candidate.loader not in self._recognised:
                self._on_use(candidate, self.count(candidate.loader))
                self._used.append(candidate.batch("loader"))
                self._retire(candidate)
        self._latest.clear()
        self._recognised.clear()

    def take(self) -> list[Batch]:
        used, self._used = self._used, []
        return used

    def count(self, loader: int | None) -> int:
        """How many of this loader's batches the step under way has used."""
        return sum(batch.source == "loader" and batch.loader == loader for batch in self._used)

    def _retire(self, batch: Digested) -> None:
        self._recognised.add(batch.loader)
        waiting = list(self._waiting)
        earlier = waiting[: waiting.index(batch) + 1] if batch in waiting else []
        self._drop([each for each in earlier if each.loader == batch.loader])
        # What other loaders gave before the latest series was for validation.
        self._drop([each for each in earlier if each.loader not in self._latest])

    def _drop(self, batches: list[Digested]) -> None:
        for batch in batches:
            if batch in self._waiting:
                self._waiting.remove(batch)
            if self._latest.get(batch.loader) is batch:
                del self._latest[batch.loader]
