"""The weights that a light step reads: all of its optimizer's, or else a few small ones."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

from torch import Tensor

from ...trace.fingerprint import tables
from ...trace.fingerprint.again import rereader
from ...trace.light import Watch
from ...trace.records import Step
from ...trace.tensors import NO_TENSORS, Tensors
from ..runtime.keys import key_of
from . import cadence

# Few elements may all stand still in a step, and many take long to read.
_FEWEST, _SMALL, _MOST = 8, 1 << 14, 1 << 20


#: An optimizer's parameter groups. The weights of `mark_step` are made to look like one.
Groups = Sequence[Mapping[str, Any]]


class Watched:
    """Finds them by their places in the groups, and so keeps none of them alive."""

    def __init__(self, step: Step, weights: Mapping[str, Tensor], groups: Groups) -> None:
        """`step` is a full one that has just updated these groups."""
        places = {
            id(tensor): (number, at)
            for number, group in enumerate(groups)
            for at, tensor in enumerate(group["params"])
        }
        own = {name: places[id(w)] for name, w in weights.items() if id(w) in places}
        few = _chosen(step, own)
        self._names, self._places, self._key = tuple(own), list(own.values()), _key(groups)
        self._few_names, self._few_places = tuple(few), [own[name] for name in few]
        self._reread = rereader([weights[name] for name in few])
        self.watch = Watch(tuple(c for c in step.weights.layout if c.name in own), few)
        self._few_layout = tuple(c for name in few for c in self.watch.layout if c.name == name)
        self.reading_time = cadence.reading_time([weights[name] for name in own])

    def whole(self, groups: Groups) -> Tensors:
        """Nothing, if the groups have other tensors by now."""
        if _key(groups) != self._key:
            return NO_TENSORS
        return tables((self._names, [groups[n]["params"][at] for n, at in self._places]))[0]

    def few(self, groups: Groups) -> Tensors:
        try:
            tensors = [groups[number]["params"][at] for number, at in self._few_places]
        except IndexError:
            return NO_TENSORS
        if rows := self._reread(tensors):
            return Tensors(self._few_layout, rows)
        return tables((self._few_names, tensors))[0] if _key(groups) == self._key else NO_TENSORS


def _key(groups: Groups) -> list[object]:
    """What tells that they hold the same weights. `mark_step` may get new tensors each time."""
    return [group.get("marked") or [*map(key_of, group["params"])] for group in groups]


def marked(weights: Mapping[str, Tensor]) -> Groups:
    return [{"params": list(weights.values()), "marked": tuple(weights)}]


def _chosen(step: Step, own: Container[str]) -> list[str]:
    """The first and the last of the small weights that this step has moved, else the smallest."""
    before = dict(zip(step.weights_in, step.weights_in.digests, strict=True))
    pairs = zip(step.weights.layout, step.weights.digests, strict=True)
    held = [(column, digest) for column, digest in pairs if column.name in own]
    moved = [column for column, digest in held if before.get(column.name) != digest]
    sizes = {column.name: math.prod(column.shape) for column in moved or dict(held)}
    small = [name for name, size in sizes.items() if 0 < size <= _SMALL]
    if small := [name for name in small if sizes[name] >= _FEWEST] or small:
        # Of a layer's weight and its bias, the bias is the quicker to read.
        first = min(small[:2], key=sizes.__getitem__)
        return list(dict.fromkeys([first, small[-1]]))
    return sorted((n for n, size in sizes.items() if 0 < size <= _MOST), key=sizes.__getitem__)[:1]
