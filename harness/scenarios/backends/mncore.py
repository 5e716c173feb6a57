"""MN-Core, through Preferred Networks' MLSDK. Written from the SDK's MNIST example; never run."""

from pathlib import Path

import mlsdk
import torch

from ...marks import mark_step
from .base import Optimizer, Step, Tensors, read_options


class MNCore:
    """`device` is the SDK's name for it, such as "mncore2:0"."""

    def __init__(self, device: str, folder: Path, options_file: Path | None) -> None:
        self._folder = folder
        self._options = {}
        if options_file is not None:
            # The SDK reads the file itself. This only fails early, and clearly.
            read_options(options_file, "the SDK's own presets")
            self._options["option_json"] = str(options_file)
        self._context = mlsdk.Context(mlsdk.MNDevice(device))
        mlsdk.Context.switch_context(self._context)

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> Optimizer:
        self._model = model
        mlsdk.set_tensor_name_in_module(model, "model")
        for parameter in model.parameters():
            self._context.register_param(parameter)
        # The example passes 0 and 1.0 round the momentum, without naming them.
        optimizer: Optimizer = mlsdk.MNCoreMomentumSGD(model.parameters(), lr, 0, momentum, 1.0)
        mlsdk.set_buffer_name_in_optimizer(optimizer, "optimizer")
        self._context.register_optimizer_buffers(optimizer)
        return optimizer

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        compiled = self._compile("train_step", step, sample)

        def train_step(batch: Tensors) -> Tensors:
            result = compiled(batch)
            # The checks compare every step's weights, and those are on the device.
            self.synchronize()
            mark_step(dict(self._model.named_parameters()), loss=result["loss"].item())
            return result

        return train_step

    def synchronize(self) -> None:
        self._context.synchronize()

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        return self._compile("eval_step", step, sample)

    def _compile(self, name: str, step: Step, sample: Tensors) -> Step:
        folder = mlsdk.storage.path(str(self._folder)) / name
        compiled: Step = self._context.compile(step, sample, folder, options=self._options)
        return compiled
