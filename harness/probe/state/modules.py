"""Walks modules without their methods, which a script may have put to other uses."""

from collections.abc import Iterator

from torch import Tensor
from torch.nn import Module


def children(module: Module) -> list[tuple[str, Module]]:
    return [(name, child) for name, child in module._modules.items() if child is not None]


def parts(
    module: Module, path: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, Module]]:
    """The module and all that it holds, each once, with the prefix of its tensors' names."""
    seen = set() if seen is None else seen
    if id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for name, child in children(module):
            yield from parts(child, f"{path}{name}.", seen)


def own_tensors(module: Module) -> list[tuple[str, Tensor]]:
    found = (*module._parameters.items(), *module._buffers.items())
    return [(name, tensor) for name, tensor in found if tensor is not None]


def all_tensors(module: Module) -> list[tuple[str, Tensor]]:
    found = {
        id(t): (path + name, t) for path, part in parts(module) for name, t in own_tensors(part)
    }
    return list(found.values())
