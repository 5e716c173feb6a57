"""The live modules, optimizers, schedulers and scalers of a process."""

import gc
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

from torch import Tensor
from torch.amp import GradScaler
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..runtime import sites
from ..runtime.keys import key_of
from . import identity
from .modules import parts
from .sharding import ShardedParameters
from .tensors import Index, State, parameters_of
from .updaters import ByHand, KerasOptimizer, Updater

T = TypeVar("T")

_KINDS = (Module, Optimizer, LRScheduler, GradScaler)


class _Entry(NamedTuple):
    reference: weakref.ref[Any]
    trial: str | None
    sites: list[sites.Site]
    clock: int


class Inventory:
    _IS_INFERRED = False

    def __init__(self) -> None:
        self.entries: dict[type, dict[int, _Entry]] = {kind: {} for kind in _KINDS}
        self._sharded = ShardedParameters()
        self._new_optimizer = False
        self._index: Index | None = None
        self._census: object = None
        #: The inventory to which things are added.
        self._source = self
        #: How many things have been added.
        self.clock = 0
        #: The keys of the modules that were called, alone or as part of another.
        self.called: set[int] = set()

    def add(self, thing: object) -> None:
        key = id(thing)
        for kind, entries in self.entries.items():
            if key not in entries and isinstance(thing, kind):
                reference = weakref.ref(thing, lambda _, home=entries: home.pop(key, None))  # type: ignore[misc]
                entries[key] = _Entry(reference, identity.trial(), sites.user_sites(), self.clock)
                self.clock += 1
                self.called.discard(key_of(thing))
                if kind is Optimizer:
                    # Some models call themselves as they are built, to learn their shapes.
                    self.called.clear()
                    self._new_optimizer = True
                    self._sharded.note(self.live(Module))

    def note_call(self, module: Module) -> None:
        self.called.update(key_of(part) for _, part in parts(module))

    def knows(self, optimizer: Optimizer) -> bool:
        return id(optimizer) in self.entries[Optimizer]

    @property
    def has_several_optimizers(self) -> bool:
        return len(self.entries[Optimizer]) > 1

    def live(self, kind: type[T]) -> list[T]:
        """Oldest first, without what an earlier trial left in this process."""
        if not (entries := self.entries[kind]):
            return []
        return [
            thing
            for reference, trial, _, _ in list(entries.values())
            if (trial is None or trial == identity.trial()) and (thing := reference()) is not None
        ]

    def weights(self) -> list[Tensor]:
        """The optimizers' parameters, or without any the modules'. This names nothing."""
        return [p for each in self.live(Optimizer) for p in parameters_of(each)] or [
            p
            for module in self.live(Module)
            for p in vars(module).get("_parameters", {}).values()
            if p is not None
        ]

    def line_of(self, thing: object) -> str | None:
        """The user's line that made it."""
        made = (
            entries[id(thing)].sites for entries in self.entries.values() if id(thing) in entries
        )
        return next((sites.describe(each[0]) for each in made if each), None)

    def is_newer(self, optimizer: Optimizer, than: int) -> bool:
        return self.entries[Optimizer][id(optimizer)].clock >= than

    def state(self) -> State:
        if self._new_optimizer:
            self._new_optimizer = False
            if len(self.live(Optimizer)) > 1:
                # One may be garbage, and when that gets collected differs from run to run.
                gc.collect()
        # Unless one of these differs, no module has come or gone.
        census = self._source.clock, len(self.entries[Module]), identity.trial()
        if census != self._census:
            self._census = census
            if self._index and not self._index.is_of(self.live(Module)):
                self._index = None
        optimizers = self.live(Optimizer)
        if self._index and (state := self._index.state(optimizers)):
            return state
        self._index = Index(
            self.live(Module), optimizers, self._variable_name, self._sharded, self._IS_INFERRED
        )
        return self._index.first_state()

    def last_index(self) -> Index:
        """As the last call of `state` left it."""
        return self._index or self.state().names

    def _variable_name(self, module: Module) -> str | None:
        return sites.variable_name(self.entries[Module][id(module)].sites)


class InferredInventory(Inventory):
    """The same things, with stand-ins in the place of the optimizers."""

    _IS_INFERRED = True

    def __init__(self, real: Inventory) -> None:
        super().__init__()
        self.entries, self.called, self._source = real.entries, real.called, real
        self.by_hand = ByHand()
        self._keras: list[KerasOptimizer] = []

    @property
    def keras(self) -> list[KerasOptimizer]:
        self._keras = [each for each in self._keras if each.optimizer() is not None]
        return self._keras

    def add_keras(self, optimizer: Any, variables: Any) -> None:
        self._keras = [each for each in self._keras if each.optimizer() is not optimizer]
        # A model that is compiled again lets go of its optimizer, if only in a cycle.
        if self._keras:
            gc.collect()
        self._keras.append(KerasOptimizer(optimizer, variables))

    @property
    def updaters(self) -> Sequence[Updater]:
        return self.keras or [self.by_hand]

    def knows(self, optimizer: Optimizer) -> bool:
        return True

    @property
    def has_several_optimizers(self) -> bool:
        return len(self.updaters) > 1

    def live(self, kind: type[T]) -> list[T]:
        return cast(list[T], list(self.updaters)) if kind is Optimizer else super().live(kind)

    def is_newer(self, optimizer: Optimizer, than: int) -> bool:
        return True
