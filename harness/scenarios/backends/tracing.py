"""Turns a step that changes a model in place into a pure graph of core ATen operators."""

import torch
from torch._decomp import core_aten_decompositions
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.stateless import _reparametrize_module

from .base import Step, Tensors

#: The inputs and outputs of a graph, each by its table and its name in that.
Key = tuple[str, str]
Tables = dict[Key, torch.Tensor]


class PureSGD:
    """Momentum SGD that makes new tensors, where torch's would change the old ones."""

    def __init__(self, model: torch.nn.Module, lr: float, momentum: float) -> None:
        self.model, self._lr, self._momentum = model, lr, momentum
        #: While a step is traced, the state that enters it. `step` puts in what leaves it.
        self.state: Tables = {}

    def zero_grad(self) -> None:
        self.model.zero_grad()

    @torch.no_grad()
    def step(self) -> None:
        for name, weight in self.model.named_parameters():
            if weight.grad is not None:
                velocity = self._momentum * self.state["momentum", name] + weight.grad
                self.state["gradients", name] = weight.grad
                self.state["momentum", name] = velocity
                self.state["weights", name] = weight - self._lr * velocity


def initial_state(model: torch.nn.Module) -> Tables:
    weights = {name: each.detach() for name, each in model.named_parameters()}
    momenta = {name: torch.zeros_like(each) for name, each in weights.items()}
    return tables(weights=weights, momentum=momenta, buffers=dict(model.named_buffers()))


def tables(**named: Tensors) -> Tables:
    return {(table, name): each for table, part in named.items() for name, each in part.items()}


def trace(step: Step, optimizer: PureSGD, inputs: Tables) -> tuple[GraphModule, list[Key]]:
    """`inputs` has the state and a "batch". The outputs are the changed state and a "result"."""
    keys: list[Key] = []

    def pure(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = dict(zip(inputs, tensors, strict=True))

        def table(wanted: str) -> Tensors:
            return {name: each for (kind, name), each in given.items() if kind == wanted}

        weights = {name: each.detach().requires_grad_() for name, each in table("weights").items()}
        buffers = {name: each.clone() for name, each in table("buffers").items()}
        optimizer.state = dict(given)
        with _reparametrize_module(optimizer.model, weights | buffers):
            result = step(table("batch"))
        outputs = {key: each for key, each in optimizer.state.items() if given.get(key) is not each}
        outputs |= tables(buffers=buffers, result=result)
        optimizer.state, keys[:] = {}, outputs
        return tuple(each.detach() for each in outputs.values())

    decompositions = dict(core_aten_decompositions().items())
    # Fake tensors, so that tracing computes nothing.
    graph = make_fx(pure, decompositions, tracing_mode="fake")(*inputs.values())
    return graph, keys
