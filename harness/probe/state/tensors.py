"""The tensors of the live modules and optimizers, under the user's names."""

import itertools
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ...trace.fingerprint import Named
from ..runtime.keys import key_of
from .keras import KerasVariable, keras_models
from .leaves import as_tensor, has_data, leaves
from .modules import all_tensors, children, own_tensors, parts
from .sharding import ShardedParameters, flat_partitions, is_zero

# Each holds the user's model as its only child, and is left out of names.
_WRAPPERS = ("DistributedDataParallel", "DataParallel", "OptimizedModule")


class Places:
    """Names, each with a place in a list."""

    __slots__ = ("names", "places")

    def __init__(self, places: dict[str, int]) -> None:
        self.names, self.places = tuple(places), tuple(places.values())

    def among(self, found: Sequence[Any]) -> Named:
        return self.names, list(map(found.__getitem__, self.places))

    def by_name(self, found: Sequence[Any]) -> dict[str, Tensor]:
        return dict(zip(*self.among(found), strict=True))


class State(NamedTuple):
    """The live tensors at one moment. It must not outlive that moment."""

    names: "Index"
    found: list[Any]
    optimizers: list[Optimizer]

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.names.weights.by_name(self.found)

    @property
    def buffers(self) -> dict[str, Tensor]:
        return self.names.buffers.by_name(self.found)

    @property
    def side(self) -> dict[str, Tensor]:
        return self.names.side.by_name(self.found)

    @property
    def unowned(self) -> dict[str, Tensor]:
        """The trained models' parameters that want gradients and are in no optimizer."""
        return {n: p for n, p in self.names.unowned.by_name(self.found).items() if p.requires_grad}

    @property
    def modules(self) -> dict[str, Module]:
        """The trained models and all their parts."""
        return self.names.modules()

    @property
    def stateful(self) -> list[Optimizer]:
        return [each for each in self.optimizers if not is_zero(each)]

    @property
    def optimizer(self) -> dict[str, Tensor]:
        return dict(zip(*self.optimizer_entries(), strict=True))

    def optimizer_entries(self) -> Named:
        keys, values = _state_contents(self.optimizers)
        known_keys, places = self.names.entries
        if places and keys == known_keys:
            return places.among(values)
        tensors: dict[str, Tensor] = {}
        for optimizer in self.stateful:
            for parameter in parameters_of(optimizer) if optimizer.state else ():
                name, entries = self.names.by_id.get(id(parameter)), optimizer.state.get(parameter)
                for key, tensor in _entries(entries) if name and entries is not None else ():
                    key = f"{name}:{key}"
                    tensors[unique(key, tensors) if key in tensors else key] = tensor
        at = {key_of(value): place for place, value in enumerate(values)}
        # One tensor under two keys would not tell which place is whose.
        if keys and len(at) == len(values):
            self.names.entries = keys, Places({n: at[key_of(t)] for n, t in tensors.items()})
        return tuple(tensors), list(tensors.values())

    def forerunners(self, optimizer: Optimizer) -> list[Optimizer]:
        """The older optimizers of its parameters, such as an earlier phase's.

        Scripts seldom save their state, which matters only if they step again.
        """
        older = itertools.takewhile(lambda each: each is not optimizer, self.optimizers)
        return [o for o in older if share_parameters(o, optimizer) and not _wraps(o, optimizer)]

    def without(self, optimizers: list[Optimizer]) -> "State":
        return self._replace(optimizers=[o for o in self.optimizers if o not in optimizers])


class Index:
    """Naming is slow, so this remembers where each name's tensor was found, but holds none."""

    def __init__(
        self,
        modules: list[Module],
        optimizers: list[Optimizer],
        variable_name: Callable[[Module], str | None],
        sharded: ShardedParameters,
        is_inferred: bool,
    ) -> None:
        weights: dict[str, int] = {}
        buffers: dict[str, int] = {}
        side: dict[str, int] = {}
        unowned: dict[str, int] = {}
        #: The keys that the optimizers' state last had, and where each name's value was in it.
        self.entries: tuple[object, Places | None] = None, None
        self.by_id: dict[int, str] = {}
        #: For each name in `side`, the key of the module that holds the tensor.
        self.holders: dict[str, int] = {}
        #: The names of the trained models; the first one's is empty.
        self.models: list[str] = []
        self._trained: dict[str, weakref.ref[Module]] = {}

        owned = {id(p): p for optimizer in optimizers for p in parameters_of(optimizer)}
        whole = [module for module in modules if "_modules" in vars(module)]
        reached = {id(part): part for module in whole for _, part in parts(module)}
        self._reached = list(map(weakref.ref, reached.values()))
        found, self._keys = _contents(list(reached.values()), optimizers)
        #: The places of lazy and meta tensors, which may get data without being replaced.
        self._without_data: list[int] = []
        self._places = {id(thing): at for at, thing in enumerate(found)}
        self._ids, self._module_ids = list(map(key_of, found)), list(map(key_of, modules))
        self._is_settled = len(whole) == len(modules)

        def tensors_of(module: Module) -> Iterator[tuple[str, Tensor]]:
            for name, tensor in own_tensors(module):
                shard = None if id(tensor) in owned else sharded.owned(module, name, owned)
                yield name, tensor if shard is None else shard

        def is_trained(root: Module) -> bool:
            return any(id(t) in owned for _, part in parts(root) for _, t in tensors_of(part))

        for model, variables in keras_models(whole) if is_inferred else ():
            self._add_keras(model, variables, owned, (weights, buffers, side, unowned))
        for prefix, root, trained in _models(whole, is_trained, variable_name, is_inferred):
            if trained:
                self.models.append(prefix.rstrip("."))
            for path, module in _named_modules(root, prefix, set()):
                if trained:
                    self._trained[path.rstrip(".")] = weakref.ref(module)
                for name, tensor in tensors_of(module):
                    if id(tensor) in owned:
                        self._add(path + name, tensor, weights)
                    elif trained and name in module._buffers:
                        self._add(path + name, tensor, buffers)
                    elif self._add(path + name, tensor, side, *[unowned] * trained):
                        self.holders[path + name] = key_of(module)
        for name, flat in flat_partitions(whole):
            if id(flat) in owned:
                self._add(name, flat, weights)
        for number, parameter in enumerate(owned.values()):
            self._add(f"parameter {number}", parameter, weights)
        self.weights, self.buffers = Places(weights), Places(buffers)
        self.side, self.unowned = Places(side), Places(unowned)
        self._first: State | None = State(self, found, optimizers)

    def first_state(self) -> State:
        state, self._first = self._first, None
        assert state
        return state

    def is_of(self, modules: list[Module]) -> bool:
        return list(map(key_of, modules)) == self._module_ids

    def state(self, optimizers: list[Optimizer]) -> State | None:
        """None if its modules or these have gained, lost, renamed or replaced anything."""
        reached: list[Any] = list(map(operator.call, self._reached))
        if not self._is_settled or type(None) in map(type, reached):
            return None
        found, keys = _contents(reached, optimizers)
        if keys != self._keys or list(map(key_of, found)) != self._ids:
            return None
        if self._without_data and any(has_data(found[at]) for at in self._without_data):
            return None
        return State(self, found, optimizers)

    def is_all_in_training(self) -> bool:
        modules = map(operator.call, self._trained.values())
        return all(map(getattr, modules, itertools.repeat("training"), itertools.repeat(True)))

    def modules(self) -> dict[str, Module]:
        return {name: m for name, each in self._trained.items() if (m := each()) is not None}

    def _add_keras(
        self,
        model: Module,
        variables: list[KerasVariable],
        owned: Container[int],
        tables: Sequence[dict[str, int]],
    ) -> None:
        weights, buffers, side, unowned = tables
        trained, taken = any(id(v.tensor) in owned for v in variables), set(self.by_id.values())
        for name, tensor, is_trainable in variables:
            if id(tensor) in self._places and id(tensor) not in self.by_id:
                taken.add(name := unique(name, taken))
                if id(tensor) in owned:
                    self._add(name, tensor, weights)
                elif trained and not is_trainable:
                    self._add(name, tensor, buffers)
                elif self._add(name, tensor, side, *[unowned] * trained):
                    self.holders[name] = key_of(model)

    def _add(self, name: str, tensor: Tensor, *tables: dict[str, int]) -> bool:
        if not has_data(tensor):
            self._without_data.append(self._places[id(tensor)])
        elif id(tensor) not in self.by_id:
            self.by_id[id(tensor)] = name
            for table in tables:
                table[name] = self._places[id(tensor)]
            return True
        return False


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in getattr(optimizer, "param_groups", ()) for p in group["params"]]


def share_parameters(a: Optimizer, b: Optimizer) -> bool:
    return not set(map(id, parameters_of(a))).isdisjoint(map(id, parameters_of(b)))


def unique(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}#{number}"
    return candidate


def _wraps(outer: Optimizer, inner: Optimizer) -> bool:
    return any(each is inner for each in vars(outer).values())


def _contents(modules: list[Module], optimizers: list[Optimizer]) -> tuple[list[Any], list[object]]:
    """What they hold, and the modules' keys for it."""
    found: list[Any] = []
    keys: list[object] = []
    for module in modules:
        for own in (module._parameters, module._buffers, module._modules):
            if own:
                found += own.values()
                keys += own.keys()
            keys.append(None)
    for optimizer in optimizers:
        for group in getattr(optimizer, "param_groups", ()):
            found += group["params"]
    return found, keys


def _state_contents(optimizers: list[Optimizer]) -> tuple[list[object] | None, list[Any]]:
    """All that the names in their state depend on, and its values.

    None unless each parameter has a dict of tensors, as with torch's optimizers.
    """
    keys: list[object] = []
    values: list[Any] = []
    for optimizer in optimizers:
        state = optimizer.state
        if type(state) not in (dict, defaultdict) or set(map(type, state.values())) - {dict}:
            return None, []
        if len(optimizers) > 1:
            keys += type(optimizer), len(parameters_of(optimizer))
        keys += list(map(key_of, state)), list(map(tuple, state.values()))
        values += itertools.chain.from_iterable(map(dict.values, state.values()))
    return (keys, values) if set(map(type, values)) <= {Tensor} else (None, [])


def _entries(entries: Any) -> list[tuple[str, Tensor]]:
    """Sorted, because a load may bring them back in another order."""
    if type(entries) is dict and all(type(value) is Tensor for value in entries.values()):
        return sorted(entries.items(), key=lambda entry: str(entry[0]))
    found = []
    for key, value in sorted(leaves(entries), key=lambda entry: entry[0]):
        if isinstance(value, int | float):
            value = torch.tensor(value, dtype=torch.float64, device="cpu")
        if (tensor := as_tensor(value)) is not None:
            found.append((key, tensor))
    return found


def _models(
    modules: list[Module],
    is_trained: Callable[[Module], bool],
    variable_name: Callable[[Module], str | None],
    is_inferred: bool,
) -> Iterator[tuple[str, Module, bool]]:
    """Each outermost module with its prefix, the trained ones first.

    With inferred steps the trained ones become known one by one. Then the oldest comes first, so
    that no name depends on which are known.
    """
    modules = [
        module
        for module in modules
        if type(module).__name__ not in _WRAPPERS
        and not isinstance(module, torch.fx.GraphModule | torch.jit.ScriptModule)
    ]
    inner = {id(_unwrapped(child)) for module in modules for _, child in children(module)}
    roots = [(module, is_trained(module)) for module in modules if id(module) not in inner]
    taken: set[str] = set()
    for root, trained in sorted(roots, key=lambda each: is_inferred or not each[1]):
        if not taken and (trained or (is_inferred and all_tensors(root))):
            name = ""
        elif not all_tensors(root):
            continue
        else:
            name = variable_name(root) or type(root).__name__
        name = unique(name, taken)
        taken.add(name)
        yield f"{name}." if name else "", root, trained


def _unwrapped(module: Module) -> Module:
    while type(module).__name__ in _WRAPPERS and (inner := children(module)):
        module = inner[0][1]
    return module


def _named_modules(module: Module, path: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
    module = _unwrapped(module)
    if id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for name, child in children(module):
            yield from _named_modules(child, f"{path}{name}.", seen)
