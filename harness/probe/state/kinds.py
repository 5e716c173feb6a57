"""Each kind of a training's state: how a trace reads it, and how a replay keeps and restores it."""

import copy
import itertools
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, cast

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ...protocol.plan import Part
from ...trace.fingerprint import Named, table, tables
from ...trace.records import SPEED_OPTIONS, Step
from ...trace.rngs import Rng
from ...trace.tensors import Tensors
from . import rngs, settings
from .inventory import Inventory
from .leaves import is_plain
from .numbers import promised
from .sharding import is_zero, placed_like, whole
from .tensors import State, parameters_of
from .updaters import Updater

#: A snapshot is taken as the first kept step is entered, as each one is, or before each update.
#: Gradients are large, so only some updates have theirs.
Moment = Literal["start", "entering", "update", "gradients"]

_grad_of = operator.attrgetter("grad")


class Live(NamedTuple):
    """The training at one moment. It must not outlive that moment."""

    inventory: Inventory
    state: State
    #: The one that is about to update the weights, if that is the moment.
    stepping: Optimizer | None = None

    @property
    def optimizer(self) -> Optimizer:
        assert self.stepping is not None
        return self.stepping


class Kind:
    #: The ids by which a plan's parts ask for it. The first names its snapshot.
    causes: ClassVar[tuple[str, ...]]
    kept_at: ClassVar[Moment] = "start"

    def read(self, live: Live, step: Step) -> None:
        """Put its digests or values into the step."""
        raise NotImplementedError

    def snapshot(self, live: Live) -> Any:
        """Its real values, for torch.save. All ranks call this together."""
        raise NotImplementedError

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        """Take over another run's snapshot, as far as it fits."""
        raise NotImplementedError

    def join(self, kept: Any, of_all_ranks: Iterable[Any]) -> Any:
        """Add to one rank's snapshot what only the others have."""
        return kept


class _Table(Kind):
    """Tensors, as the table `field` of a step has them."""

    field: ClassVar[str]

    def named(self, state: State) -> Named:
        raise NotImplementedError

    def read(self, live: Live, step: Step) -> None:
        read_tables(live.state, step, self)


class _ModelTensors(_Table):
    def tensors(self, state: State) -> dict[str, Tensor]:
        return dict(zip(*self.named(state), strict=True))

    def snapshot(self, live: Live) -> Any:
        return _gathered(self.tensors(live.state))

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        for tensor, value in _pairs(self.tensors(live.state), kept):
            if tensor.shape == value.shape:
                tensor.data.copy_(placed_like(value, tensor))


class Weights(_ModelTensors):
    causes, field = ("weights",), "weights_in"

    def named(self, state: State) -> Named:
        return state.names.weights.among(state.found)


class Buffers(_ModelTensors):
    causes, field = ("buffers",), "buffers_in"

    def named(self, state: State) -> Named:
        return state.names.buffers.among(state.found)


class SideState(_ModelTensors):
    causes, field = ("side-state",), "side_in"

    def named(self, state: State) -> Named:
        return state.names.side.among(state.found)


class OptimizerState(_Table):
    causes, field = ("optimizer-state",), "optimizer_in"

    def named(self, state: State) -> Named:
        return state.optimizer_entries()

    def snapshot(self, live: Live) -> Any:
        names = {id(weight): name for name, weight in live.state.weights.items()}
        optimizers = [
            {names[id(p)]: each.state.get(p, {}) for p in parameters_of(each) if id(p) in names}
            for each in live.state.stateful
        ]
        return _gathered(optimizers), any(map(is_zero, live.state.optimizers))

    def join(self, kept: Any, of_all_ranks: Iterable[Any]) -> Any:
        optimizers, is_split = kept
        for others, _ in of_all_ranks if is_split else ():
            optimizers = [theirs | ours for ours, theirs in zip(optimizers, others, strict=True)]
        return optimizers, is_split

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        ours, (theirs, _) = live.state.stateful, kept
        for optimizer, entries in zip(ours, theirs, strict=False):
            weights = _weights_of(optimizer, live.state)
            if len(theirs) != len(ours):
                # A restart need not make the optimizer of an earlier phase.
                entries = next((e for e in theirs[::-1] if e.keys() == weights.keys()), entries)
            for weight, entry in _pairs(weights, entries):
                optimizer.state[weight] = _moved(entry, weight)


class Modes(Kind):
    causes, kept_at = ("train-mode",), "entering"

    def read(self, live: Live, step: Step) -> None:
        step.eval_mode = settings.eval_mode(live.state.names)

    def snapshot(self, live: Live) -> Any:
        return {name: module.training for name, module in live.state.modules.items()}

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        for name, module in live.state.modules.items():
            module.training = kept.get(name, module.training)


class Rngs(Kind):
    """Scripts draw and seed between steps too, so a replay also calls this at other moments."""

    causes, kept_at = ("rng-torch", "rng-numpy", "rng-python"), "entering"

    def read(self, live: Live, step: Step) -> None:
        step.rng, step.rng_variables = rngs.digests(), rngs.variables()

    def snapshot(self, live: Live | None = None) -> Any:
        return rngs.states()

    def restore(self, live: Live | None, kept: Any, parts: Collection[Part]) -> None:
        def is_wanted(name: str) -> bool:
            cause = Rng.named(name).cause
            return Part(cause) in parts or Part(cause, name) in parts

        rngs.restore(kept, is_wanted)


class Settings(Kind):
    """Named as in `lr`, `group 1 lr` and `StepLR.last_epoch`."""

    causes, kept_at = ("learning-rate",), "update"

    def read(self, live: Live, step: Step) -> None:
        optimizer, step.settings = live.optimizer, {}
        for index, group in enumerate(optimizer.param_groups):
            settings.add_settings(step.settings, f"group {index} " if index else "", group, "param")
        forerunners = live.state.forerunners(optimizer) if len(live.state.optimizers) > 1 else []
        for scheduler in live.inventory.live(LRScheduler):
            # Not state_dict(), which a subclass may have given work or side effects.
            if (state := vars(scheduler)).get("optimizer") not in forerunners:
                settings.add_settings(step.settings, f"{type(scheduler).__name__}.", state, "_")

    def snapshot(self, live: Live) -> Any:
        groups = live.optimizer.param_groups
        return [{k: v for k, v in group.items() if _is_setting(k, v)} for group in groups]

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        for group, options in zip(live.optimizer.param_groups, kept, strict=False):
            group.update({k: options[k] for k in group.keys() & options.keys() - SPEED_OPTIONS})


class Scalers(Kind):
    """Read into the step's settings, as in `GradScaler.scale`."""

    causes = ("grad-scaler",)

    def read(self, live: Live, step: Step) -> None:
        for scaler in live.inventory.live(torch.amp.GradScaler):
            settings.add_settings(step.settings, "GradScaler.", _scaler_state(scaler), "param")

    def snapshot(self, live: Live) -> Any:
        return [each.state_dict() for each in live.inventory.live(torch.amp.GradScaler)]

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        for scaler, entries in zip(live.inventory.live(torch.amp.GradScaler), kept, strict=False):
            if entries:
                scaler.load_state_dict(entries)


class Gradients(Kind):
    causes, kept_at = ("gradients",), "gradients"

    def read(self, live: Live, step: Step) -> None:
        state = live.state
        optimizer = live.optimizer
        if len(state.optimizers) > 1 or isinstance(optimizer, Updater):
            weights = _weights_of(optimizer, state) if len(state.optimizers) > 1 else state.weights
            step.gradients = _gradients(weights, optimizer)
        else:
            (step.gradients,) = tables(_own_gradients(*state.names.weights.among(state.found)))
        scale = _loss_scale(optimizer)
        step.gradient_scale = scale if type(scale) is float else cast(float, promised(scale))
        if state.names.unowned.names:
            step.unowned_gradients = _gradients(state.unowned)

    def snapshot(self, live: Live) -> Any:
        gradients = [_gradient(each, live.optimizer) for each in parameters_of(live.optimizer)]
        return _gathered(gradients), float(_loss_scale(live.optimizer))

    def restore(self, live: Live, kept: Any, parts: Collection[Part]) -> None:
        gradients, scale = kept
        factor = float(_loss_scale(live.optimizer)) / scale
        for parameter, gradient in zip(parameters_of(live.optimizer), gradients, strict=False):
            if isinstance(live.optimizer, Updater):
                # The script may hold it already.
                own = _gradient(parameter, live.optimizer)
                if own is not None and gradient is not None and own.shape == gradient.shape:
                    own.data = placed_like(gradient.to(own.dtype), own)
            elif gradient is None:
                parameter.grad = None
            elif gradient.shape == parameter.shape:
                parameter.grad = placed_like(gradient.to(parameter.dtype) * factor, parameter)


WEIGHTS, SIDE_STATE, OPTIMIZER_STATE, RNGS = Weights(), SideState(), OptimizerState(), Rngs()
#: What is read as a step is entered, and what before its update.
_TABLES, _OTHERS = (WEIGHTS, Buffers(), OPTIMIZER_STATE, SIDE_STATE), (Modes(), RNGS)
ENTERING = (*_TABLES, *_OTHERS)
BEFORE_UPDATE = (Gradients(), Settings(), Scalers())
KINDS = (*ENTERING, *BEFORE_UPDATE)


def read_entering(live: Live, step: Step) -> None:
    read_tables(live.state, step, *_TABLES)
    for kind in _OTHERS:
        kind.read(live, step)


def read_tables(state: State, step: Step, *kinds: _Table) -> None:
    for kind, found in zip(kinds, tables(*[kind.named(state) for kind in kinds]), strict=True):
        setattr(step, kind.field, found)
    optimizers = state.optimizers
    if len(optimizers) > 1 and OPTIMIZER_STATE in kinds and any(map(is_zero, optimizers)):
        # Each rank has the state of some parameters only.
        parts = tuple(each._replace(part=0) for each in step.optimizer_in.layout)
        step.optimizer_in = step.optimizer_in.under(parts)


def _weights_of(optimizer: Optimizer, state: State) -> dict[str, Tensor]:
    own = set(map(id, parameters_of(optimizer)))
    return {name: weight for name, weight in state.weights.items() if id(weight) in own}


def _gradients(parameters: Mapping[str, Tensor], optimizer: Optimizer | None = None) -> Tensors:
    if isinstance(optimizer, Updater):
        given = optimizer.gradients
        return table({name: given[id(p)] for name, p in parameters.items() if id(p) in given})
    return tables(_own_gradients(tuple(parameters), parameters.values()))[0]


def _own_gradients(names: tuple[str, ...], parameters: Iterable[Tensor]) -> Named:
    found = list(map(_grad_of, parameters))
    if type(None) not in map(type, found):
        return names, found
    present = [each is not None for each in found]
    return tuple(itertools.compress(names, present)), list(itertools.compress(found, present))


def _gradient(parameter: Tensor, optimizer: Optimizer) -> Tensor | None:
    if isinstance(optimizer, Updater):
        return optimizer.gradients.get(id(parameter))
    return parameter.grad


def _loss_scale(optimizer: Optimizer) -> Any:
    """GradScaler leaves it to a fused optimizer to unscale the gradients."""
    scale = vars(optimizer).get("grad_scale")
    return scale if isinstance(scale, Tensor) else 1.0


def _scaler_state(scaler: torch.amp.GradScaler) -> dict[str, Any]:
    """What state_dict() gives, but without waiting for the device where that can be avoided."""
    scale, tracker = getattr(scaler, "_scale", None), getattr(scaler, "_growth_tracker", None)
    if not scaler.is_enabled() or scale is None or tracker is None:
        return scaler.state_dict()
    options = ("growth_factor", "backoff_factor", "growth_interval")
    getters = {name: getattr(scaler, f"get_{name}")() for name in options}
    return {"scale": scale, **getters, "_growth_tracker": tracker}


def _is_setting(key: object, value: object) -> bool:
    """A group may also hold what cannot be pickled, such as a function."""
    parts = torch.utils._pytree.tree_leaves(value)
    return key != "params" and all(is_plain(each) or hasattr(each, "dtype") for each in parts)


def _gathered(value: Any) -> Any:
    """Whole, since the replay may have another number of ranks."""
    return torch.utils._pytree.tree_map_only(Tensor, whole, value)


def _pairs(live: Mapping[str, Any], kept: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    if live.keys() != kept.keys() and len(live) == len(kept):
        return list(zip(live.values(), kept.values(), strict=True))
    return [(live[name], kept[name]) for name in live if name in kept]


def _moved(entry: Any, weight: Tensor) -> Any:
    def move(tensor: Tensor) -> Tensor:
        # Step counts stay where the optimizer wants them.
        return placed_like(tensor, weight) if tensor.dim() else tensor

    return torch.utils._pytree.tree_map_only(Tensor, move, copy.deepcopy(entry))
