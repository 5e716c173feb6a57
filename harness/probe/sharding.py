"""Follows the parameters that FSDP2 swaps for whole copies while it computes with them."""

import weakref
from collections.abc import Iterable

from torch import Tensor
from torch.nn import Module


class ShardedParameters:
    """After an evaluation a model keeps the copies, and the optimizer still has the shards."""

    def __init__(self) -> None:
        #: Ids, since torch refuses to swap the contents of a tensor that has a weak reference.
        self._ids: weakref.WeakKeyDictionary[Module, dict[str, int]] = weakref.WeakKeyDictionary()

    def note(self, modules: Iterable[Module]) -> None:
        for module in modules:
            parameters = vars(module).get("_parameters", {}).items()
            if shards := {name: id(p) for name, p in parameters if hasattr(p, "placements")}:
                self._ids[module] = shards

    def owned(self, module: Module, name: str, owned: dict[int, Tensor]) -> Tensor | None:
        """The shard that stood under this name, if an optimizer has it."""
        return owned.get(self._ids.get(module, {}).get(name, 0)) if self._ids else None
