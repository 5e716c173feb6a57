"""Works out which of the fetched batches a step trained on.

Loaders are read ahead, read for validation and read to be skipped. So a batch counts when the
model is given one of its tensors, and only failing that because it was the last one fetched.
"""

import functools
import itertools
import struct
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ...trace.fingerprint import sample_digests
from ...trace.keys import mix
from ...trace.records import Batch
from ...trace.tensors import MASK
from ..runtime.keys import key_of
from ..state.leaves import as_tensor, parts_of, value_digest

_LOOKAHEAD = 8
# Forward passes that no step follows would pile up, with their batches.
_MOST_POSTPONED = 64

#: The digests of a part's samples, or one digest for the whole part.
Part = tuple[int, ...] | int
#: The same, or the means to fetch the samples' digests from a device.
Started = Part | Callable[[], bytes]


class Digested:
    """A batch that is digested when first asked, which a validation batch never is."""

    def __init__(self, value: Any, loader: int | None = None) -> None:
        self.value = value
        self.loader = loader
        self._started: list[Started] | None = None
        self._parts: list[Part] | None = None

    def start(self, known: dict[int, Started] | None = None) -> bool:
        """Digest it as it is now, and say whether that must still come from a device.

        `known` has the digests of the tensors that were read at this moment, by their key.
        """
        if self._started is None:
            known = {} if known is None else known
            self._started = list(map(_digests, parts_of(self.value), itertools.repeat(known)))
            if not any(map(callable, self._started)):
                self._parts = self._started  # type: ignore[assignment]
        return self._parts is None

    @property
    def parts(self) -> list[Part]:
        if self._parts is None:
            self.start()
            self._parts = [_unpacked(p()) if callable(p) else p for p in self._started or ()]
        return self._parts

    def shares_a_part_with(self, other: "Digested") -> bool:
        """A mask of ones is in every batch, and cannot tell which of them the model was given."""
        ours, theirs = self.parts, other.parts
        if ours and theirs and ours[0] == theirs[0] and _varies(ours[0]):
            return True
        return not set(_telling(ours)).isdisjoint(_telling(theirs))

    def batch(self, source: Literal["loader", "model"]) -> Batch:
        samples: tuple[int, ...] | None = None
        rest = 0
        for place, part in enumerate(self.parts):
            if isinstance(part, tuple) and samples is None:
                samples = part
            elif isinstance(part, tuple) and samples is not None and len(part) == len(samples):
                key = mix(place) | 1
                samples = tuple([old + new * key & MASK for old, new in zip(samples, part)])  # noqa: B905
            else:
                rest = mix(rest) + value_digest(part) & MASK
        return Batch(source, samples or (), rest, self.loader)


def _digests(leaf: Any, known: dict[int, Started]) -> Started:
    if (key := key_of(leaf)) in known:
        return known[key]
    tensor = as_tensor(leaf)
    if tensor is not None and tensor.dim() and not tensor.is_nested:
        packed = sample_digests(tensor)
        found = known[key] = packed if callable(packed) else _unpacked(packed)
        return found
    return tuple(map(value_digest, leaf)) if isinstance(leaf, list | tuple) else value_digest(leaf)


def _unpacked(digests: bytes) -> tuple[int, ...]:
    return struct.unpack(f"{len(digests) // 8}Q", digests)


def _varies(part: Part) -> bool:
    return isinstance(part, tuple) and bool(part) and part.count(part[0]) < len(part)


def _telling(parts: list[Part]) -> list[Part]:
    by_sample: list[Part] = [part for part in parts if isinstance(part, tuple)]
    return list(filter(_varies, by_sample)) or by_sample[:1]


class BatchTracker:
    """While digests are on a device, all that happens is noted and worked out as the step ends."""

    def __init__(self, on_use: Callable[[Digested, int], bool] | None) -> None:
        #: Gets each batch with its place in the step, and says whether it changed the batch.
        self._on_use = on_use
        self._waiting: deque[Digested] = deque(maxlen=_LOOKAHEAD)
        #: Each loader's last batch in the latest unbroken series of fetches.
        self._latest: dict[int | None, Digested] = {}
        self._fetching = False
        self._recognised: set[int | None] = set()
        self._used: list[Batch] = []
        self._postponed: list[Callable[[], None]] = []

    def fetched(self, loader: int, value: Any) -> None:
        batch = Digested(value, loader)
        self._in_turn(self._fetched, [batch] if self._postponed else (), batch)

    def restarted(self, loader: int) -> None:
        self._in_turn(self._restarted, (), loader)

    def evaluated(self) -> None:
        self._in_turn(self._evaluated, ())

    def given_to_model(self, inputs: Any) -> None:
        given = Digested(inputs)
        self._in_turn(self._given, [given, *self._waiting], given)

    def trained(self) -> None:
        """A backward pass or an update: unless the model's inputs told, take the latest."""
        unseen = [each for each in self._latest.values() if each.loader not in self._recognised]
        self._in_turn(self._trained, unseen)

    def take(self) -> list[Batch]:
        if self._postponed:
            self._catch_up()
        used, self._used = self._used, []
        return used

    def count(self, loader: int | None) -> int:
        """How many of this loader's batches the step under way has used."""
        return sum(batch.source == "loader" and batch.loader == loader for batch in self._used)

    def _in_turn(self, action: Callable[..., None], needs: Sequence[Digested], *args: Any) -> None:
        known: dict[int, Started] = {}
        is_on_device = False
        for batch in needs:
            is_on_device |= batch.start(known)
        # A replay changes the batch before the model gets it, and so cannot wait.
        if self._on_use or not (self._postponed or is_on_device):
            action(*args)
            return
        # Or all the micro-batches of an accumulation would stay in the device's memory.
        for batch in needs:
            batch.value = None
        self._postponed.append(functools.partial(action, *args))
        if len(self._postponed) > _MOST_POSTPONED:
            self._catch_up()

    def _catch_up(self) -> None:
        while self._postponed:
            self._postponed.pop(0)()

    def _fetched(self, batch: Digested) -> None:
        if not self._fetching:
            self._latest.clear()
            self._fetching = True
        self._latest[batch.loader] = batch
        self._waiting.append(batch)

    def _restarted(self, loader: int) -> None:
        self._drop([each for each in self._waiting if each.loader == loader])

    def _evaluated(self) -> None:
        self._fetching = False

    def _given(self, given: Digested) -> None:
        self._fetching = False
        for candidate in reversed(self._waiting):
            if given.shares_a_part_with(candidate):
                given = Digested(given.value) if self._use(candidate) else given
                break
        self._used.append(given.batch("model"))

    def _trained(self) -> None:
        self._fetching = False
        # Once a batch was recognised, its loader's latest is a prefetched one.
        for candidate in list(self._latest.values()):
            if candidate.loader not in self._recognised:
                self._use(candidate)
        self._latest.clear()
        self._recognised.clear()

    def _use(self, batch: Digested) -> bool:
        """True if a replay has changed it."""
        is_changed = bool(self._on_use and self._on_use(batch, self.count(batch.loader)))
        self._used.append(
            (Digested(batch.value, batch.loader) if is_changed else batch).batch("loader")
        )
        self._retire(batch)
        return is_changed

    def _retire(self, batch: Digested) -> None:
        self._recognised.add(batch.loader)
        if batch not in self._waiting:
            return
        earlier = list(itertools.islice(self._waiting, self._waiting.index(batch)))
        self._drop([batch])
        if earlier:
            self._drop([each for each in earlier if each.loader == batch.loader])
            # What other loaders gave before the latest series was for validation.
            self._drop([each for each in earlier if each.loader not in self._latest])

    def _drop(self, batches: list[Digested]) -> None:
        for batch in batches:
            if batch in self._waiting:
                self._waiting.remove(batch)
            if self._latest.get(batch.loader) is batch:
                del self._latest[batch.loader]
