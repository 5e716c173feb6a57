"""The weights that a light step reads: all of its optimizer's, or else a few small ones."""

import math
from collections.abc import Hashable, Mapping

from torch import Tensor

from ...trace.fingerprint import table
from ...trace.light import Watch
from ...trace.records import Step
from ...trace.tensors import NO_TENSORS, Tensors
from . import cadence

# Few elements may all stand still in a step, and many take long to read.
_FEWEST, _SMALL, _MOST = 8, 1 << 14, 1 << 20


class Watched:
    """Finds them by their places in a list, and so keeps none of them alive."""

    def __init__(self, step: Step, weights: Mapping[str, Tensor], holder: "Holder") -> None:
        """`step` is a full one that has just updated what `holder` has."""
        tensors, self._key = holder
        places = {id(tensor): at for at, tensor in enumerate(tensors)}
        self._all = [(name, places[id(w)]) for name, w in weights.items() if id(w) in places]
        own = dict(self._all)
        few = _chosen(step, own)
        self._few = [(name, own[name]) for name in few]
        self.watch = Watch(tuple(c for c in step.weights.layout if c.name in own), few)
        self.reading_time = cadence.reading_time([weights[name] for name in own])

    def read(self, holder: "Holder", *, whole: bool) -> Tensors:
        """Nothing, if it has other tensors by now."""
        tensors, key = holder
        if key != self._key:
            return NO_TENSORS
        return table({name: tensors[at] for name, at in (self._all if whole else self._few)})


#: An optimizer's parameters or the weights of `mark_step`, and what tells that they are the same.
Holder = tuple[list[Tensor], Hashable]


def _chosen(step: Step, own: Mapping[str, int]) -> list[str]:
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
