"""Shakes the weights by the size of rounding, to measure how far rounding carries a training."""

import torch

from ...trace.precision import epsilon
from .. import current
from .base import Intervention, Position


class Disturber(Intervention):
    _last: int | None = None

    def computing(self, at: Position, precisions: set[str]) -> None:
        if at[0] == self._last:
            return
        self._last = at[0]
        # A generator of its own, seeded alike on every rank: the training's draws stay the same.
        generator = torch._C.Generator().manual_seed(at[0])
        for weight in self.inventory.state().weights.values():
            # Through .data, so that a backward pass that is under way does not notice.
            data = weight.data
            data = data.to_local() if hasattr(data, "to_local") else data
            if data.is_floating_point() and data.numel():
                lowest = epsilon([*precisions, str(data.dtype).removeprefix("torch.")])
                size = current.plan.disturbance * lowest * data.double().square().mean().sqrt()
                signs = torch.randint(2, data.shape, generator=generator, device="cpu") * 2.0 - 1
                data += (signs * size.item()).to(data)
