"""Keeps a run's real state, which its digests could not give back, for replays to take over."""

import zlib
from typing import Any

import torch
from torch.optim import Optimizer

from .. import current, generators, identity
from ..batches import Digested
from ..inventory import parameters_of
from ..leaves import tensors_in
from .base import Intervention, Position, kept_file


class Keeper(Intervention):
    def saved(self, at: Position) -> None:
        if at[0] == self._span[0]:
            self._write(generators.states(), "saved")

    def iterator_made(self, at: Position, label: str) -> None:
        if at[0] < self._span[1]:
            self._write(generators.states(), "iterator", zlib.crc32(label.encode()), at[0])

    def used(self, at: Position, label: str, index: int, batch: Digested) -> bool:
        if at[0] in range(*current.plan.keep_batches):
            # Copies, or a slice would bring its whole data set along.
            tensors = {path: each.clone() for path, each in tensors_in(batch.value).items()}
            self._write(tensors, "batch", zlib.crc32(label.encode()), *at, index)
        return False

    def entering(self, at: Position) -> None:
        if not self._covers(at):
            return
        state = self.inventory.state()
        modes = {name: module.training for name, module in state.modules.items()}
        self._write({"rng": generators.states(), "modes": modes}, "entering", *at)
        if at[0] == self._span[0]:
            names = {id(weight): name for name, weight in state.weights.items()}
            optimizers = [
                {names[id(p)]: each.state.get(p, {}) for p in parameters_of(each) if id(p) in names}
                for each in self.inventory.live(Optimizer)
            ]
            scalers = [each.state_dict() for each in self.inventory.live(torch.amp.GradScaler)]
            whole = {
                "weights": _detached(state.weights),
                "buffers": _detached(state.buffers),
                "side-state": _detached(state.side),
                "optimizer-state": optimizers,
                "grad-scaler": scalers,
            }
            self._write(whole, "state", *at)

    def updating(self, at: Position, optimizer: Optimizer) -> None:
        if not self._covers(at):
            return
        groups = [{k: v for k, v in g.items() if k != "params"} for g in optimizer.param_groups]
        self._write(groups, "settings", *at)
        if at[0] in range(*current.plan.keep_gradients):
            self._write([p.grad for p in parameters_of(optimizer)], "gradients", *at)

    def stepped(self, at: Position) -> None:
        if self._covers(at):
            self._write(generators.states(), "stepped", *at)

    @property
    def _span(self) -> tuple[int, int]:
        assert current.plan.keep is not None
        return current.plan.keep

    def _covers(self, at: Position) -> bool:
        return self._span[0] <= at[0] < self._span[1]

    def _write(self, value: Any, *parts: object) -> None:
        rank, _ = identity.rank_and_ranks()
        torch.save(value, kept_file(current.folder.state, rank, *parts))


def _detached(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.detach() for name, tensor in tensors.items()}
