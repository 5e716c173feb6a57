"""The live modules and optimizers of a process, and their tensors under the user's names."""

import gc
import weakref
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from . import identity, sites
from .leaves import as_tensor, has_data, leaves

T = TypeVar("T")

# The attribute under which each wrapper keeps the user's model. It is left out of names.
_WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "OptimizedModule": "_orig_mod",
}


class _Entry(NamedTuple):
    reference: weakref.ref[Any]
    trial: str | None
    sites: list[sites.Site]
    clock: int


@dataclass
class State:
    """The live tensors at one moment. It must not outlive that moment."""

    weights: dict[str, Tensor] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    side: dict[str, Tensor] = field(default_factory=dict)
    #: The trained models' parameters that want gradients and are in no optimizer.
    unowned: dict[str, Tensor] = field(default_factory=dict)
    #: The names of the trained models; the first one's is empty.
    models: list[str] = field(default_factory=list)
    #: The trained models and all their parts.
    modules: dict[str, Module] = field(default_factory=dict)


class Inventory:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._new_optimizer = False
        #: How many things have been added.
        self.clock = 0

    def add(self, thing: object) -> None:
        key = id(thing)
        if key not in self._entries:
            reference = weakref.ref(thing, lambda _: self._entries.pop(key, None))
            self._entries[key] = _Entry(reference, identity.trial(), sites.user_sites(), self.clock)
            self.clock += 1
            self._new_optimizer |= isinstance(thing, Optimizer)

    def live(self, kind: type[T]) -> list[T]:
        """Oldest first, without what an earlier trial left in this process."""
        trials = (None, identity.trial())
        things = (e.reference() for e in list(self._entries.values()) if e.trial in trials)
        return [thing for thing in things if isinstance(thing, kind)]

    def is_newer(self, thing: object, than: int) -> bool:
        return self._entries[id(thing)].clock >= than

    def state(self) -> State:
        if self._new_optimizer:
            self._new_optimizer = False
            if len(self.live(Optimizer)) > 1:
                # One may be garbage, and when that gets collected differs from run to run.
                gc.collect()
        optimizers = self.live(Optimizer)
        owned = {id(p): p for optimizer in optimizers for p in parameters_of(optimizer)}
        state = State()
        names: dict[int, str] = {}
        for prefix, root, trained in self._models(owned):
            state.models += [prefix.rstrip(".")] * trained
            for path, module in _named_modules(root, prefix, set()):
                _add_tensors(state, names, owned, module, path, trained)
                if trained:
                    state.modules[path.rstrip(".")] = module
        for index, (key, parameter) in enumerate(owned.items()):
            if key not in names and has_data(parameter):
                names[key] = f"parameter {index}"
                state.weights[names[key]] = parameter
        for optimizer in optimizers:
            _add_optimizer_state(state, names, optimizer)
        return state

    def _models(self, owned: dict[int, Tensor]) -> Iterator[tuple[str, Module, bool]]:
        """Each outermost module with its prefix, the trained ones first."""
        modules = [
            module
            for module in self.live(Module)
            if type(module).__name__ not in _WRAPPERS
            and not isinstance(module, torch.fx.GraphModule | torch.jit.ScriptModule)
            and "_modules" in vars(module)
        ]
        inner = {id(_unwrapped(child)) for module in modules for child in module.children()}
        roots = [module for module in modules if id(module) not in inner]
        trained = {id(r): any(id(p) in owned for p in r.parameters()) for r in roots}
        taken: set[str] = set()
        for root in sorted(roots, key=lambda each: not trained[id(each)]):
            if not taken and trained[id(root)]:
                name = ""
            elif next(root.parameters(), next(root.buffers(), None)) is None:
                continue
            else:
                name = sites.variable_name(self._entries[id(root)].sites) or type(root).__name__
            name = unique(name, taken)
            taken.add(name)
            yield f"{name}." if name else "", root, trained[id(root)]


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in getattr(optimizer, "param_groups", ()) for p in group["params"]]


def unique(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}#{number}"
    return candidate


def _unwrapped(module: Module) -> Module:
    while (attribute := _WRAPPERS.get(type(module).__name__)) in module._modules:
        module = getattr(module, attribute)
    return module


def _named_modules(module: Module, path: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
    module = _unwrapped(module)
    if id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for name, child in module.named_children():
            yield from _named_modules(child, f"{path}{name}.", seen)


def _add_tensors(
    state: State,
    names: dict[int, str],
    owned: dict[int, Tensor],
    module: Module,
    path: str,
    trained: bool,
) -> None:
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is None or id(tensor) in names or not has_data(tensor):
            continue
        names[id(tensor)] = path + name
        if id(tensor) in owned:
            state.weights[path + name] = tensor
        elif trained and name in module._buffers:
            state.buffers[path + name] = tensor
        else:
            state.side[path + name] = tensor
            if trained and tensor.requires_grad:
                state.unowned[path + name] = tensor


def _add_optimizer_state(state: State, names: dict[int, str], optimizer: Optimizer) -> None:
    for parameter in parameters_of(optimizer):
        if id(parameter) not in names:
            continue
        entries = leaves(optimizer.state.get(parameter, {}))
        # A load may bring the entries back in another order.
        for key, value in sorted(entries, key=lambda entry: entry[0]):
            if isinstance(value, int | float):
                value = torch.tensor(value, dtype=torch.float64, device="cpu")
            if (tensor := as_tensor(value)) is not None:
                state.optimizer[unique(f"{names[id(parameter)]}:{key}", state.optimizer)] = tensor
