"""Hooks on the functions that write and read checkpoints.

Checkpoints are found by their files. These add the line and the RNGs' states, see saves that are
later overwritten, and stop native writers, which raise no audit event, before they do harm.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils.data import get_worker_info

from ...trace.evidence import Evidence
from ...trace.files import DISTRIBUTED_INDEX, stamp_file
from ..recorder import targets
from ..recorder.checkpoints import Contents
from ..recorder.process import observe
from ..recorder.steps import StepRecorder
from ..runtime import current, guard
from ..runtime.barrier import safely
from ..runtime.patching import Original, around
from ..runtime.registry import Patch
from ..state.leaves import leaves, tensors_in


class _Nesting(threading.local):
    """These functions call each other, and only the outermost call is the user's."""

    depth = 0


_nesting = _Nesting()
#: Each is given what the script has saved, or loaded.
save_listeners: list[Callable[[Any], None]] = []
load_listeners: list[Callable[[Any], None]] = []


def spare_target(index: int, name: str) -> Original:
    def save(original: Original, *args: Any, **kwargs: Any) -> Any:
        guard.before_change("write", _argument(args, kwargs, index, name), is_model=True)
        return _nested(original, args, kwargs)

    return save


def saver(value_name: str, target_name: str) -> Original:
    def save(original: Original, *args: Any, **kwargs: Any) -> Any:
        result = spare_target(1, target_name)(original, *args, **kwargs)
        if _is_users_call():
            value = _argument(args, kwargs, 0, value_name)
            if current.plan.follow is not None:
                observe(StepRecorder.wrote, value)
            if contents := safely(_contents, value):
                observe(_saved, contents, _place(_argument(args, kwargs, 1, target_name)))
                for listener in save_listeners:
                    listener(value)
        return result

    return save


def loader(source_name: str) -> Original:
    def load(original: Original, *args: Any, **kwargs: Any) -> Any:
        guard.before_read(_argument(args, kwargs, 0, source_name))
        result = _nested(original, args, kwargs)
        if _is_users_call() and (contents := safely(_contents, result)):
            observe(_loaded, contents, _argument(args, kwargs, 0, source_name))
            for listener in load_listeners:
                listener(result)
        return result

    return load


def _load_distributed(original: Original, *args: Any, **kwargs: Any) -> Any:
    result = _nested(original, args, kwargs)
    if _is_users_call() and (
        contents := safely(_contents, _argument(args, kwargs, 0, "state_dict"))
    ):
        observe(_loaded, contents, _place(_argument(args, kwargs, 1, "storage_reader")))
    return result


def _nested(original: Original, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _nesting.depth += 1
    try:
        return original(*args, **kwargs)
    finally:
        _nesting.depth -= 1


def _is_users_call() -> bool:
    return not _nesting.depth and get_worker_info() is None


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], index: int, name: str) -> Any:
    return args[index] if index < len(args) else kwargs.get(name)


def _place(target: Any) -> Any:
    """torch.distributed.checkpoint's readers and writers stand for their folder."""
    return (
        getattr(target, "path", target)
        if hasattr(target, "set_up_storage_writer") or hasattr(target, "read_metadata")
        else target
    )


def _contents(value: Any) -> Contents | None:
    tensors = tensors_in(value)
    has_groups = tensors and any("param_groups" in path for path, _ in leaves(value))
    return Contents(tensors, bool(has_groups)) if tensors else None


def _saved(training: StepRecorder, contents: Contents, target: Any) -> None:
    path, stamp = targets.path_of(target), targets.stamp_of(target)
    contents.alias = _index_stamp(path)
    training.saved(contents, targets.described(path, stamp))


def _opened(path: str) -> None:
    """The path stands for a checkpoint whose writer no hook saw."""
    contents = Contents({}, has_groups=False)
    contents.alias = path
    observe(StepRecorder.loaded, contents, path)


def _loaded(training: StepRecorder, contents: Contents, source: Any) -> None:
    path = targets.path_of(source)
    contents.alias = _index_stamp(path)
    if not training.number and contents.is_model:
        guard.starts_from(path, contents.has_groups)
    training.loaded(contents, str(path) if path else None)


def _index_stamp(path: Path | None) -> str | None:
    """The index of a distributed checkpoint holds an id that is new for each save."""
    return stamp_file(path / DISTRIBUTED_INDEX) if path and path.is_dir() else None


guard.checkpoint_listeners.append(_opened)

_HOOKS = {
    "torch:save": saver("obj", "f"),
    "torch:load": loader("f"),
    # The second, which a traced model is, has copies of the first one's methods.
    **{
        f"torch.jit:{kind}.{method}": spare_target(1, "f")
        for kind in ("RecursiveScriptModule", "ScriptModule")
        for method in ("save", "_save_for_lite_interpreter")
    },
    "torch.export:save": spare_target(1, "f"),
    "pickle:dump": saver("obj", "file"),
    "pickle:load": loader("file"),
    # Not save() and load(): here the user's state_dict() methods have already been called.
    "torch.distributed.checkpoint:state_dict_saver._save_state_dict": saver(
        "state_dict", "storage_writer"
    ),
    "torch.distributed.checkpoint:state_dict_loader._load_state_dict": _load_distributed,
}
PATCHES = [Patch(target, Evidence.CHECKPOINTS, around(hook)) for target, hook in _HOOKS.items()]
# torch 2.16 has removed it, and so nothing goes unseen there.
PATCHES.append(Patch("torch.jit:save", None, around(spare_target(1, "f"))))
