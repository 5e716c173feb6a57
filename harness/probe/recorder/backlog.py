"""Light steps that wait to be written. Many at a time cost less, and wait once for a device."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...trace.fingerprint import Packed, sample_digests
from ...trace.light import Watch, are_finite, inputs_digest, rates_digest, weights_digest
from ...trace.light_writer import LightWriter
from ...trace.tensors import Tensors
from ..state.numbers import kept
from .batches import Digested

# A kill loses what waits.
_MOST_STEPS, _HOST_SECONDS, _DEVICE_SECONDS = 100, 1.0, 30.0
# How many steps may pass between a state being copied and being saved.
_MEMORY = 1024

Inputs = Packed | Digested


class Pending(NamedTuple):
    """A light step as it was taken. Its numbers may still be on a device."""

    number: int
    turn: int
    time: float
    losses: list[Any]
    rates: list[Any]
    scale: Any
    inputs: list[Inputs]
    is_in_eval_mode: bool
    watch: Watch
    #: All of the watch's, its few, or none.
    weights: Tensors


def digested(inputs: list[Tensor]) -> Inputs:
    """What gives the digests of the samples as a full step has them, and keeps no tensor."""
    only = inputs[0]
    if len(inputs) == 1 and type(only) is torch.Tensor and only.dim() and not only.is_nested:
        return sample_digests(only)
    given = Digested(inputs)
    given.start()
    given.value = None
    return given


class Backlog:
    def __init__(self, writer: LightWriter) -> None:
        self._writer = writer
        # Not a list, since a thread that saves may flush while the training adds.
        self._waiting: deque[tuple[Any, ...]] = deque()
        self._lock = threading.Lock()
        self._due = 0.0
        self._watch: tuple[Watch | None, int] = None, 0
        self.is_on_device = False
        #: The latest steps, each with the digests of its few weights.
        self.history: deque[tuple[int, list[int]]] = deque(maxlen=_MEMORY)

    def add(self, now: float, step: tuple[Any, ...]) -> None:
        """`step` has the fields of `Pending`, which would take longer to make."""
        waiting = self._waiting
        waiting.append(step)
        if len(waiting) >= _MOST_STEPS or now >= self._due:
            self._due = now + (_DEVICE_SECONDS if self.is_on_device else _HOST_SECONDS)
            self.flush()
        elif len(waiting) == 1:
            self._writer.waiting()

    def flush(self) -> None:
        with self._lock:
            if self._waiting:
                self._writer.light_steps(list(self._rows()))

    def remember(self, number: int, watch: Watch, weights: Tensors) -> list[int]:
        pairs = zip(weights.layout, weights.digests, strict=True)
        few = [digest for column, digest in pairs if column.name in watch.few]
        self.history.append((number, few))
        return few

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        while self._waiting:
            step = Pending._make(self._waiting.popleft())
            watch, weights, rates = step.watch, step.weights, kept(step.rates)
            if watch is not self._watch[0]:
                self._watch = watch, self._writer.watch_number(watch)
            few = self.remember(step.number, watch, weights)
            is_whole = len(weights) == len(watch.layout) > 0
            yield (
                *step[:3],
                len(step.losses),
                sum(kept(step.losses)),
                rates[0] if rates else 0.0,
                rates_digest(rates),
                kept(step.scale),
                inputs_digest(map(_samples, step.inputs)),
                step.is_in_eval_mode,
                are_finite(weights),
                self._watch[1],
                weights_digest(few) if few else -1,
                weights_digest(weights.digests) if is_whole else -1,
            )


def _samples(inputs: Inputs) -> Any:
    if isinstance(inputs, Digested):
        return inputs.batch("model").samples
    return memoryview(inputs() if callable(inputs) else inputs).cast("Q")
