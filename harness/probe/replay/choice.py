"""Sets up the pins and the interventions that a plan asks for."""

import functools
from types import ModuleType

from ...protocol.plan import Plan
from ...trace.evidence import Evidence
from ..runtime import current
from ..runtime.imports import when_imported
from ..runtime.registry import reading, register
from . import pins

_DISPATCH = "torch.utils._python_dispatch"

#: The private names that snapshots need, and those that perturbing and watching do.
KEEPING = reading(
    Evidence.REPLAY,
    "torch.utils._pytree:tree_leaves",
    "torch.utils._pytree:tree_map",
    "torch.utils._pytree:tree_map_only",
)
PERTURBING = reading(
    Evidence.REPLAY, "torch:_C.Generator", "torch.nn.modules.lazy:LazyModuleMixin._initialize_hook"
)
WATCHING = KEEPING + reading(
    Evidence.REPLAY,
    f"{_DISPATCH}:TorchDispatchMode",
    f"{_DISPATCH}:_get_current_dispatch_mode",
    f"{_DISPATCH}:_get_current_dispatch_mode_stack",
    f"{_DISPATCH}:_pop_mode",
    f"{_DISPATCH}:_push_mode",
    "torch:_C._current_autograd_node",
    "torch:_ops.OpOverload._schema",
    "torch:Tensor._values",
    "torch.autograd:_get_sequence_nr",
    "torch.autograd:Function._sequence_nr",  # that of every node, which `Node` lacks in torch 2.9
)


def follow(plan: Plan) -> None:
    register(pins.patches(plan))
    when_imported("torch", functools.partial(_intervene, plan))


def _intervene(plan: Plan, _: ModuleType) -> None:
    if plan.restore_from or plan.keep:
        register(KEEPING)
    if plan.perturbation:
        register(PERTURBING)
    if plan.watch:
        register(WATCHING)
    # The interventions cannot even be imported without those names.
    if current.lost & {Evidence.STEPS, Evidence.REPLAY}:
        return
    from ..recorder.interventions import kinds

    if plan.restore_from:
        from .restorer import Restorer

        kinds.append(Restorer)
    if plan.keep:
        from .snapshotter import Snapshotter

        kinds.append(Snapshotter)
    if plan.follow is not None:
        from .follower import Follower

        kinds.append(Follower)
    if plan.perturbation:
        from .perturber import Perturber

        kinds.append(Perturber)
    if plan.watch:
        from . import watcher

        register(watcher.PATCHES)
        kinds.append(watcher.Watcher)
    if plan.stop_unlike:
        from .stopper import Stopper

        kinds.append(Stopper)
