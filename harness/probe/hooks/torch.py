"""Hooks on torch: modules, backward passes, optimizers and compiled graphs."""

import functools
import itertools
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import get_worker_info

from ...trace.evidence import Evidence
from ..recorder.process import called, note_call, observe, recorders, step_returns, track
from ..recorder.steps import StepRecorder
from ..recorder.updates import settle
from ..runtime import sites
from ..runtime.barrier import safely
from ..runtime.keys import key_of
from ..runtime.patching import Original, around, uncompiled, wrap, wrapped
from ..runtime.registry import Patch
from ..state.leaves import as_tensor, has_data, leaves, parts_of, tensors_in
from ..state.numbers import promised
from ..state.tensors import State
from .stand_in import watch_class

_DISTRIBUTED_STATE = "torch.distributed.checkpoint.state_dict"


class _Depths(threading.local):
    forward = 0
    update = 0


class _Activity:
    """Shared by all threads, because autograd runs a GPU's backward pass on one of its own."""

    backward = 0
    graphs = 0
    graphs_at_last_step = 0
    eager_forward = False


_depths = _Depths()
_activity = _Activity()
#: Each is given the optimizer as a step returns.
update_listeners: list[Callable[[Optimizer], None]] = []


def mark_step(tables: dict[str, Mapping[str, Any]], loss: Any) -> None:
    if safely(recorders.plain_step):
        observe(_mark, tables, loss)
        step_returns()


def is_computing() -> bool:
    """Whether a forward pass, a backward pass or an optimizer's step is under way."""
    return bool(_depths.forward or _activity.backward or _depths.update)


def _watch_steps(owner: Any, name: str) -> None:
    """Unlike torch's step hooks, a wrapper can tell a nested call, and sees a step that raises."""
    add_hooks = getattr(owner, name)
    setattr(owner, name, staticmethod(lambda step: wrapped(add_hooks(step), _update)))


def _watch_schedulers(module: Any, base: str) -> None:
    # Not all of torch's own call the base class's constructor.
    for scheduler in vars(module).values():
        is_class = isinstance(scheduler, type) and "__init__" in vars(scheduler)
        if is_class and issubclass(scheduler, getattr(module, base)):
            wrap(scheduler, "__init__", _construct)


def _construct(original: Original, thing: object, *args: Any, **kwargs: Any) -> Any:
    result = original(thing, *args, **kwargs)
    track(thing)
    return result


def _run_graph(original: Original, *args: Any, **kwargs: Any) -> Any:
    _activity.graphs += 1
    return original(*args, **kwargs)


def _call_module(original: Original, module: Module, /, *args: Any, **kwargs: Any) -> Any:
    if not (_activity.backward or _activity.eager_forward) and torch.is_grad_enabled():
        safely(_note_eager_call, module)
    if key_of(module) not in called:
        note_call(module)
    if _depths.forward:
        return original(module, *args, **kwargs)
    if not _activity.backward and get_worker_info() is None:
        settle()
        observe(_begin_forward, module, (args, kwargs) if kwargs else args)
    _depths.forward += 1
    try:
        return original(module, *args, **kwargs)
    finally:
        _depths.forward -= 1


def _note_eager_call(module: Module) -> None:
    if module._parameters and module._compiled_call_impl is None:
        _activity.eager_forward = "_torchdynamo_orig_callable" not in vars(module)


def _begin_forward(training: StepRecorder, module: Module, arguments: Any) -> None:
    # A loss, a metric or a transform is a module too.
    if not has_parameters(module):
        return
    if not torch.is_grad_enabled():
        training.evaluating()
        return
    inputs = []
    for leaf in parts_of(arguments):
        if isinstance(leaf, torch.Tensor):
            if not has_data(leaf):
                return
            if leaf.grad_fn is None:
                inputs.append(leaf)
    if not torch.jit.is_tracing():  # type: ignore[attr-defined]
        training.forward(module)
        if inputs:
            training.given(inputs)


def has_parameters(module: Module | None) -> bool:
    if module is None:
        return False
    for parameter in module._parameters.values():
        if parameter is not None:
            return True
    return any(map(has_parameters, module._modules.values()))


def _backward(original: Original, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    step = None if _activity.backward else observe(_begin_backward, tensors)
    graphs = _activity.graphs
    _activity.backward += 1
    try:
        return original(tensors, *args, **kwargs)
    finally:
        _activity.backward -= 1
        if step and _activity.graphs == graphs and "backward" not in step.eager:
            step.eager.append("backward")


def _begin_backward(training: StepRecorder, tensors: Any) -> Any:
    is_single = type(tensors) is torch.Tensor and has_data(tensors)
    losses = map(promised, [tensors] if is_single else tensors_in(tensors).values())
    return training.backward([loss for loss in losses if loss is not None])


def _update(original: Original, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
    is_step = not _depths.update and safely(_is_step, optimizer)
    if is_step:
        closure = kwargs.get("closure", args[0] if args else None)
        state = observe(_begin_update, optimizer, callable(closure))
        if callable(closure) and "closure" in kwargs:
            kwargs["closure"] = _watched_closure(closure, optimizer)
        elif callable(closure):
            args = (_watched_closure(closure, optimizer), *args[1:])
    graphs = _activity.graphs
    _depths.update += 1
    try:
        result = original(optimizer, *args, **kwargs)
    finally:
        _depths.update -= 1
    if is_step:
        observe(_end_update, optimizer, state, _activity.graphs > graphs)
        for listener in update_listeners:
            listener(optimizer)
        step_returns()
    return result


def _watched_closure(closure: Original, optimizer: Optimizer) -> Original:
    def evaluate(original: Original, *args: Any, **kwargs: Any) -> Any:
        loss = original(*args, **kwargs)
        observe(lambda training: training.gradients_ready(optimizer))
        return loss

    return wrapped(closure, evaluate)


def _is_step(optimizer: Optimizer) -> bool:
    # GradScaler calls a fused optimizer even for an iteration that it skips.
    overflow = getattr(optimizer, "found_inf", None)
    if overflow is not None and bool(overflow):
        return False
    # Loading a distributed checkpoint makes a dummy step, to have state to load into.
    if _DISTRIBUTED_STATE in sys.modules:
        callers = itertools.islice(sites.stack(), 8)
        if any(frame.f_globals.get("__name__") == _DISTRIBUTED_STATE for frame in callers):
            return False
    return recorders.plain_step()


def _begin_update(training: StepRecorder, optimizer: Optimizer, has_closure: bool) -> State | None:
    return training.before_update(optimizer, has_closure)


def _end_update(
    training: StepRecorder, optimizer: Optimizer, state: State | None, compiled: bool
) -> None:
    if training.is_in_light_step:
        _activity.graphs_at_last_step = _activity.graphs
    else:
        _note_compilation(training, [] if compiled else ["update"])
    training.after_update(optimizer, state)


def _mark(training: StepRecorder, tables: dict[str, Mapping[str, Any]], loss: Any) -> None:
    _note_compilation(training, [])
    number = promised(loss)
    found: dict[str, Any] = {name: _marked(table) for name, table in tables.items()}
    training.mark(found, [] if number is None else [number])


def _marked(table: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Nothing is left out, or it would seem to agree."""
    found = {}
    for name, value in leaves(table):
        if value is not None:
            tensor = as_tensor(value)
            try:
                found[name] = torch.tensor(value, dtype=torch.float64) if tensor is None else tensor
            except (TypeError, ValueError, RuntimeError):
                raise TypeError(
                    f"mark_step cannot read {name!r} ({type(value).__name__}). Give it tensors, "
                    "NumPy arrays or numbers"
                ) from None
    return found


def _note_compilation(training: StepRecorder, eager: list[str]) -> None:
    step = training.under_way
    step.graphs = _activity.graphs - _activity.graphs_at_last_step
    if _activity.eager_forward:
        step.eager.insert(0, "forward")
    step.eager += eager
    _activity.graphs_at_last_step, _activity.eager_forward = _activity.graphs, False


uncompiled(mark_step, callees=True)


PATCHES = [
    Patch("torch.optim:Optimizer._patch_step_function", Evidence.STEPS, around(_construct)),
    Patch("torch.optim:Optimizer.profile_hook_step", Evidence.STEPS, _watch_steps),
    Patch("torch.nn:Module.__init__", Evidence.STEPS, around(_construct, traceable=True)),
    Patch("torch.nn:Module.__setstate__", Evidence.STEPS, around(_construct, traceable=True)),
    Patch("torch.nn:Module.__call__", Evidence.FORWARD, around(_call_module, traceable=True)),
    Patch("torch:Generator", Evidence.RNGS, functools.partial(watch_class, "torch")),
    Patch("torch.autograd:backward", Evidence.BACKWARD, around(_backward)),
    Patch("torch.optim.lr_scheduler:LRScheduler", Evidence.SCHEDULERS, _watch_schedulers),
    Patch("torch.amp:GradScaler.__init__", Evidence.SCALERS, around(_construct)),
    Patch(
        "torch._inductor.output_code:CompiledFxGraph.__call__",
        Evidence.COMPILATION,
        around(_run_graph),
    ),
]
