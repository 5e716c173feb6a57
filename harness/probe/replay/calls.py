"""One call of an operator, read through its schema: what it reads, writes and draws."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from ...trace.fingerprint import digest
from ...trace.operators import Kind
from ..state import device_rngs
from ..state.leaves import has_data

# These replace the first argument's values without looking at them.
_OVERWRITING = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"}
# These say where a tensor lies, which differs by design between devices and ranks.
_PLACEMENT = {"device", "pin_memory", "non_blocking", "generator", "memory_format", "layout"}


class Call:
    """Made before the operator runs."""

    def __init__(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._operator, self._args, self._kwargs = operator, args, kwargs
        self._schema = operator._schema
        self._short_name = self._schema.name.partition("::")[2]
        names = (each.name for each in self._schema.arguments)
        self._named = dict(zip(names, args, strict=False)) | kwargs
        self._is_seeded = torch.Tag.nondeterministic_seeded in operator.tags
        self._rngs = self._rng_states()
        self._spare: Any = None

    @property
    def name(self) -> str:
        return f"{self._operator.namespace}.{self._short_name}"

    def kind(self) -> Kind:
        """Whether it is "random" shows only once it has run: attention may or may not draw."""
        name = self._short_name
        if "c10d" in self._operator.namespace:
            return "collective"
        if name.startswith(("empty", "new_empty", "resize_")):
            return "empty"
        is_view = self._operator.is_view or torch.Tag.inplace_view in self._operator.tags
        if is_view or name == "_unsafe_view":
            return "view"
        return "random" if self._rng_states() != self._rngs else "computes"

    def arguments(self) -> dict[str, str]:
        return {
            name: repr(value)
            for name, value in self._named.items()
            if name not in _PLACEMENT and all(map(_is_plain, _pytree.tree_leaves(value)))
        }

    def reads(self) -> list[Tensor]:
        name = self._short_name
        unread = {each.name for each in self._schema.arguments if each.is_out}
        takes_shape_only = name.endswith("_like") or name.startswith(("new_", "resize_"))
        if takes_shape_only or name in _OVERWRITING or (self._is_seeded and name.endswith("_")):
            unread.add("self")
        return _tensors(value for key, value in self._named.items() if key not in unread)

    def writes(self, result: Any) -> list[Tensor]:
        written = [self._named.get(name) for name in self._written_names()]
        return list({id(each): each for each in _tensors([result, written])}.values())

    def keep_inputs(self) -> None:
        """For `is_unsteady`. Other libraries' operators may do more than compute, and run once."""
        if self._operator.namespace == "aten" and self.kind() == "computes":
            self._spare = _copied((self._args, self._kwargs))

    def is_unsteady(self, tries: int) -> bool:
        if self._spare is None or self.kind() != "computes":
            return False
        # An operator may refuse the copies, whose strides can differ from the originals'.
        with contextlib.suppress(RuntimeError):
            first = self._outcome()
            return any(self._outcome() != first for _ in range(tries - 1))
        return False

    def _outcome(self) -> list[int]:
        args, kwargs = _copied(self._spare)
        result = self._operator(*args, **kwargs)
        outputs = Call(self._operator, args, kwargs).writes(result)
        # After its result a forward operator may return a workspace that it filled only in part.
        if isinstance(result, tuple) and "backward" not in self._short_name:
            outputs = outputs[:1]
        return [digest(each) for each in outputs]

    def _written_names(self) -> list[str]:
        names = [a.name for a in self._schema.arguments if a.alias_info and a.alias_info.is_write]
        if self._short_name.endswith("batch_norm") and self._named.get("training"):
            names += ["running_mean", "running_var"]  # Its schema does not admit to these.
        return names

    def _rng_states(self) -> list[int]:
        if not self._is_seeded:
            return []
        if (generator := self._named.get("generator")) is not None:
            return [digest(generator.get_state())]
        on_gpu = [state for each in device_rngs.states().values() for state in each]
        return [digest(state) for state in (torch.get_rng_state(), *on_gpu)]


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    leaves = _pytree.tree_leaves(list(values))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor) and has_data(leaf)]


def _copied(values: Any) -> Any:
    return _pytree.tree_map_only(Tensor, Tensor.clone, values)


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | complex | torch.dtype)
