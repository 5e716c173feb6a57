"""The records of a trace, as plain data."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .rngs import RngStates
from .tensors import NO_TENSORS, Tensors

#: The tensor tables of a step, in the order in which the training produces them.
TABLES = (
    "weights_in",
    "buffers_in",
    "optimizer_in",
    "side_in",
    "gradients",
    "unowned_gradients",
    "weights",
    "buffers",
)
#: Tables that most often hold just what another held in the step before.
CARRIED = {"weights_in": "weights", "buffers_in": "buffers", "side_in": "side_in"}

#: What an optimizer's groups hold besides the numbers that its update depends on.
SPEED_OPTIONS = frozenset(
    ["params", "param_names", "initial_lr", "foreach", "fused", "capturable", "differentiable"]
)
#: Stands for the optimizer in a step that the script has made by hand.
BY_HAND = "hand-written"


class Batch(NamedTuple):
    source: Literal["loader", "model"]
    #: One digest for each sample, whatever else the batch holds.
    samples: tuple[int, ...]
    #: The digest of the parts that do not belong to one sample.
    rest: int = 0
    #: The number that the loader's `iterator` events carry.
    loader: int | None = None


# Quicker to call than a lambda, which each step would do for each of its tables.
_no_tensors = itertools.repeat(NO_TENSORS).__next__


@dataclass(kw_only=True, repr=False)
class Step:
    """One update of the weights, with the forward and backward passes before it."""

    number: int = 0
    #: 0 for the optimizer that sets the count; 1, 2… for the others' calls after it.
    turn: int = 0
    optimizer: str = ""
    #: Seconds since the epoch at which the step returned.
    time: float = 0.0
    #: The most bytes that the process, and torch on its GPU, have held so far.
    memory: int = 0
    gpu_memory: int = 0
    #: The first moment at which the step could be seen, and its entering state was read.
    entered: Literal["forward", "backward", "update"] = "update"

    weights_in: Tensors = field(default_factory=_no_tensors)
    buffers_in: Tensors = field(default_factory=_no_tensors)
    optimizer_in: Tensors = field(default_factory=_no_tensors)
    #: Tensors that no optimizer owns: frozen parameters, averages, target networks.
    side_in: Tensors = field(default_factory=_no_tensors)
    gradients: Tensors = field(default_factory=_no_tensors)
    #: Gradients of the trained model's parameters that are in no optimizer.
    unowned_gradients: Tensors = field(default_factory=_no_tensors)
    weights: Tensors = field(default_factory=_no_tensors)
    buffers: Tensors = field(default_factory=_no_tensors)
    #: The loss scale that `gradients` still carry, as a fused optimizer's do. Older traces lack it.
    gradient_scale: float | None = None
    #: A hash of all tables' layouts and digests, which spares reading them where it is equal.
    bits: str = ""

    batches: list[Batch] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    #: The optimizer's groups, the schedulers and the gradient scalers.
    settings: dict[str, Any] = field(default_factory=dict)
    #: Digests of the RNGs' entering states, by name, and the variables of the private ones.
    rng: dict[str, str] = field(default_factory=dict)
    rng_variables: dict[str, str] = field(default_factory=dict)
    #: Whether the forward passes drew from torch's global RNGs, as dropout does.
    draws: bool = False
    #: What was in eval mode, by name: a trained "model", a "dropout" or a "batch norm" layer.
    eval_mode: dict[str, str] = field(default_factory=dict)
    #: Precisions in use besides the tensors' own: those of autocast, and "tf32".
    precisions: list[str] = field(default_factory=list)
    #: How many Inductor graphs ran, and which of forward, backward and update ran eagerly.
    graphs: int = 0
    eager: list[str] = field(default_factory=list)

    @property
    def position(self) -> tuple[int, int]:
        return self.number, self.turn

    @property
    def rngs(self) -> RngStates:
        return RngStates(self.rng, self.rng_variables)

    @property
    def data(self) -> list[Batch]:
        """What was trained on: the loaders' batches, else the model's inputs."""
        return [batch for batch in self.batches if batch.source == "loader"] or self.batches

    def __repr__(self) -> str:
        return f"<step {self.number}>"


class Identity(NamedTuple):
    """What pairs a training with its counterpart in another run."""

    name: str = "main"
    rank: int = 0
    attempt: int = 0

    def __str__(self) -> str:
        parts = [self.name] if self.name != "main" else []
        parts += [f"attempt {self.attempt + 1}"] if self.attempt else []
        return ", ".join([*parts, f"rank {self.rank}"])
