"""What a light recording keeps of most steps, and the same of a step that was recorded in full."""

import math
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .records import Step
from .tensors import MASK, ROW, Layout, Tensors, digests_in

#: A `LightStep` as it is stored, with a number for its `watch` and -1 for a digest that it lacks.
LIGHT_ROW = struct.Struct("<qIdIddIdQ??Iqq")
#: The tables of the state that a light recording ends with.
END_TABLES = ("weights", "buffers", "optimizer_in", "side_in")


class Watch:
    """The weights that one optimizer holds, and the few of them that every step reads."""

    def __init__(self, layout: Layout, few: Collection[str]) -> None:
        self.layout = layout
        self.names = frozenset(column.name for column in layout)
        self.few = frozenset(few)


class LightStep(NamedTuple):
    number: int
    turn: int
    time: float
    #: The backward passes, and the sum of their losses.
    passes: int
    loss: float
    #: The first group's learning rate, and a digest of all groups'.
    rate: float
    rates: int
    #: The gradient scaler's, or 0.
    scale: float
    #: A digest of the samples that the model was given.
    inputs: int
    #: Whether a model was called in eval mode, and whether the weights that were read are finite.
    is_in_eval_mode: bool
    is_finite: bool
    watch: Watch
    #: Digests of the watch's few weights after the update, and of all. None if they were not read.
    few: int | None
    whole: int | None

    @property
    def position(self) -> tuple[int, int]:
        return self.number, self.turn


def unpacked(rows: bytes, watches: Sequence[Watch], shift: int = 0) -> Iterator[LightStep]:
    for number, *fields, watch, few, whole in LIGHT_ROW.iter_unpack(rows):
        digests = None if few < 0 else few, None if whole < 0 else whole
        yield LightStep._make((number + shift, *fields, watches[watch], *digests))


def weights_digest(digests: Iterable[int]) -> int:
    """Their names and their order play no part."""
    ordered = sorted(digests)
    return zlib.crc32(struct.pack(f"<{len(ordered)}Q", *ordered))


def inputs_digest(calls: Iterable[Iterable[int]]) -> int:
    """From the samples' digests. Their order plays no part, nor how they are split into calls."""
    return sum(map(sum, calls)) & MASK


def rates_digest(rates: Sequence[float]) -> int:
    # In single precision, since a rate may be kept in a tensor.
    return zlib.crc32(struct.pack(f"<{len(rates)}f", *(min(rate, 1e38) for rate in rates)))


def are_finite(weights: Tensors) -> bool:
    width = ROW.size // 8
    return math.isfinite(sum(memoryview(weights.packed).cast("d")[width - 1 :: width]))


def digest_of(names: Collection[str], weights: Tensors) -> int | None:
    """Of those with these names, if all are there."""
    pairs = zip(weights.layout, digests_in(weights.packed), strict=True)
    found = [digest for column, digest in pairs if column.name in names]
    return weights_digest(found) if found and len(found) == len(names) else None


def thinned(step: Step, watch: Watch) -> LightStep:
    """As a light step with this watch would have kept it."""
    settings: dict[str, Any] = step.settings
    rates = [value for name, value in settings.items() if name == "lr" or name.endswith(" lr")]
    rates = [rate for rate in rates if isinstance(rate, int | float)]
    whole = digest_of(watch.names, step.weights)
    if whole is None and [c.shape for c in watch.layout] == [c.shape for c in step.weights.layout]:
        # The same model under other names.
        whole = weights_digest(step.weights.digests)
    return LightStep(
        step.number,
        step.turn,
        step.time,
        passes=len(step.losses),
        loss=sum(step.losses),
        rate=rates[0] if rates else 0.0,
        rates=rates_digest(rates),
        scale=settings.get("GradScaler.scale", 0.0),
        inputs=inputs_digest(batch.samples for batch in step.batches if batch.source == "model"),
        is_in_eval_mode="model" in step.eval_mode.values(),
        is_finite=are_finite(step.weights),
        watch=watch,
        few=digest_of(watch.few, step.weights),
        whole=whole,
    )
