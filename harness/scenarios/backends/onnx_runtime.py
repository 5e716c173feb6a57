"""The whole train step as one ONNX graph, with the state kept by ONNX Runtime between steps."""

import hashlib
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch.fx import GraphModule

from ...errors import UsageError
from ...marks import mark_step
from .base import Optimizer, Step, Tensors, read_options
from .tracing import Key, PureSGD, Tables, initial_state, tables, trace


class OnnxRuntime:
    """Leaves train.onnx and eval.onnx in `folder`."""

    def __init__(self, device: str, folder: Path, options_file: Path | None) -> None:
        self._folder = folder
        self._options = _session_options(options_file)
        self._state: dict[Key, onnxruntime.OrtValue] = {}

    def prepare(self, model: torch.nn.Module, *, lr: float, momentum: float) -> Optimizer:
        self._optimizer = PureSGD(model, lr, momentum)
        self._state = {key: _value(each.clone()) for key, each in initial_state(model).items()}
        return self._optimizer

    def compile_train(self, step: Step, sample: Tensors) -> Step:
        graph = self._compile("train", step, sample)

        def train_step(batch: Tensors) -> Tensors:
            outputs = graph.run(self._state, batch)
            self._state |= {key: outputs[key] for key in self._state.keys() & outputs.keys()}
            result = _table(outputs, "result")
            mark_step(
                _table(self._state, "weights"),
                gradients=_table(outputs, "gradients"),
                buffers=_table(self._state, "buffers"),
                loss=result.get("loss"),
            )
            return result

        return train_step

    def synchronize(self) -> None:
        state = _table(self._state, "weights") | _table(self._state, "buffers")
        self._optimizer.model.load_state_dict(state, strict=False)

    def compile_eval(self, step: Step, sample: Tensors) -> Step:
        graph = self._compile("eval", step, sample)
        return lambda batch: _table(graph.run(self._state, batch), "result")

    def _compile(self, name: str, step: Step, sample: Tensors) -> "_Graph":
        inputs = initial_state(self._optimizer.model) | tables(batch=sample)
        graph, outputs = trace(step, self._optimizer, inputs)
        self._folder.mkdir(parents=True, exist_ok=True)
        path = shutil.copyfile(_exported(graph, inputs, outputs), self._folder / f"{name}.onnx")
        return _Graph(
            onnxruntime.InferenceSession(path, self._options, ["CPUExecutionProvider"]), outputs
        )


class _Graph:
    def __init__(self, session: onnxruntime.InferenceSession, outputs: list[Key]) -> None:
        self._session, self._outputs = session, outputs
        self._inputs = {each.name for each in session.get_inputs()}

    def run(self, state: dict[Key, Any], batch: Tensors) -> dict[Key, Any]:
        values = state | {key: _value(each) for key, each in tables(batch=batch).items()}
        named = {_name("in", key): value for key, value in values.items()}
        names = [_name("out", key) for key in self._outputs]
        results = self._session.run_with_ort_values(names, {n: named[n] for n in self._inputs})
        return dict(zip(self._outputs, results, strict=True))


def _exported(graph: GraphModule, inputs: Tables, outputs: list[Key]) -> Path:
    """The exporter takes seconds. A graph holds no weights, so it is kept for the next run."""
    shapes = [(key, each.dtype, each.shape) for key, each in inputs.items()]
    constants = [each.tolist() for each in graph.buffers()]
    libraries = [version(name) for name in ("torch", "onnx", "onnxscript")]
    identity = repr((graph.code, shapes, constants, outputs, libraries))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "training-harness")
    path = cache / "onnx" / f"{hashlib.sha256(identity.encode()).hexdigest()}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            torch.onnx.export(
                graph.eval(),
                tuple(inputs.values()),
                draft := Path(folder, "graph.onnx"),
                input_names=[_name("in", key) for key in inputs],
                output_names=[_name("out", key) for key in outputs],
                dynamo=True,
                external_data=False,
                verbose=False,
            )
            draft.replace(path)
    return path


def _session_options(path: Path | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    # As with torch, the number of threads changes the bits.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    example = '{"graph_optimization_level": "ORT_DISABLE_ALL"}'
    known = [name for name, each in vars(type(options)).items() if isinstance(each, property)]
    for name, value in (read_options(path, example) if path else {}).items():
        if name not in known:
            raise UsageError(
                f"{path}: ONNX Runtime has no option {name!r}. Choose from: {', '.join(known)}."
            )
        choices = getattr(getattr(options, name), "__members__", {})
        try:
            setattr(options, name, choices[value] if choices else value)
        except (KeyError, TypeError, RuntimeError):
            wanted = " or ".join(choices) or f"a value like {getattr(options, name)!r}"
            raise UsageError(f"{path}: {name} cannot be {value!r}. Give it {wanted}.") from None
    return options


def _name(side: str, key: Key) -> str:
    return ":".join((side, *key))


def _value(tensor: torch.Tensor) -> onnxruntime.OrtValue:
    return onnxruntime.OrtValue.ortvalue_from_numpy(tensor.contiguous().numpy())


def _table(values: dict[Key, Any], wanted: str) -> Tensors:
    found = {name: value for (table, name), value in values.items() if table == wanted}
    return {name: torch.from_numpy(value.numpy()) for name, value in found.items()}
