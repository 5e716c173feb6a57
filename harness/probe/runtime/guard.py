"""Watches what a process does to files: spares the user's models, and tells the launcher."""

import contextlib
import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ...protocol.messages import (
    Change,
    EnoughSaves,
    Inherited,
    Opened,
    Point,
    Refusal,
    Reused,
    Temporary,
    Written,
)
from ...trace.files import is_compiler_cache, may_hold_model
from . import current, interrupts, sites

# These count even if they hold text, or are opened to be read as well.
_MODEL_NAMES = re.compile(
    r"(?:\.(?:pth?|ckpt|safetensors|distcp|pth\.tar|pkl|pickle|npz|zip|h5|keras)"
    r"|(?:model|weights)\.(?:json|txt|csv))$",
    re.IGNORECASE,
)
_stages = itertools.count()
#: The user's files whose time of change this process has moved, as by a touch or a further link.
_touched: set[str] = set()
_appended: set[str] = set()
#: What earlier runs left, as long as this process has neither read nor replaced it.
_left: set[str] = set()
#: Each is told the path of a checkpoint that the process is about to read.
checkpoint_listeners: list[Callable[[str], None]] = []
#: Each is called before the script changes a file.
change_listeners: list[Callable[[], None]] = []


class _Thread(threading.local):
    busy = False


_thread = _Thread()


def install() -> None:
    _left.update(current.plan.replaceable)
    # The hook is called for every `id()`, and a light recording has nothing to guard.
    if current.plan.directory and not current.plan.light:
        sys.addaudithook(_audit)


def before_change(action: Change, path: Any, *, is_model: bool | None = None) -> None:
    """Call before a file is changed. Without `is_model`, what the file holds decides that."""
    for listener in change_listeners:
        if not is_compiler_cache(str(path)):
            listener()
    _guarded(_before_change, path, action, is_model)


def before_read(path: Any) -> None:
    if _left or current.plan.known_saves:
        _guarded(_before_read, path)


def starts_from(path: Path | None, has_optimizer: bool) -> None:
    """Call when a model has been loaded before the first step."""
    if not current.plan.known_saves:
        _guarded(_starts_from, path, has_optimizer)


def wait_in_save(stage: str) -> None:
    if current.plan.wait_in_saves and not current.folder.posted(EnoughSaves):
        interrupts.wait_for_launcher(Point("save", os.getpid(), next(_stages), stage))


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open":
        _opens(args[0], args[2])
    elif event == "os.rename":
        before_change("replace", args[1])
        before_change("move", args[0])
    elif event in ("os.utime", "os.chmod", "os.chown", "os.setxattr"):
        _guarded(_before_touch, args[0])
    elif event in ("os.symlink", "os.link"):
        if event == "os.link":
            _guarded(_before_touch, args[0])
        before_change("replace", args[1], is_model=False)
    elif event == "shutil.rmtree" or (event == "os.remove" and args[1] in (None, -1)):
        before_change("remove", args[0])
    elif event == "os.truncate":
        before_change("write", args[0])
    elif event == "tempfile.mkdtemp":
        _note_temporary(os.path.abspath(os.fsdecode(args[0])), sys._getframe(2))


def _opens(path: Any, flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC):
        before_read(path)
    if not flags & (os.O_WRONLY | os.O_RDWR):
        return
    if flags & os.O_APPEND:
        _guarded(_before_append, path)
    elif flags & (os.O_WRONLY | os.O_TRUNC):
        before_change("write", path)
    else:
        # NumPy maps a data set that way unless it is told otherwise.
        before_change("write", path, is_model=bool(_MODEL_NAMES.search(str(path))))


def _guarded(action: Callable[..., None], path: Any, *args: Any) -> None:
    if _thread.busy or not (current.plan.directory and isinstance(path, str | bytes | os.PathLike)):
        return
    _thread.busy = True
    try:
        path = os.path.abspath(os.fsdecode(path))
        if _is_in(path, current.plan.directory) or not _is_in(path, str(current.folder.root)):
            action(path, *args)
    except OSError:
        pass  # The script's own call will meet the same error, and report it.
    finally:
        _thread.busy = False


def _before_read(path: str) -> None:
    if path in current.plan.known_saves:
        for listener in checkpoint_listeners:
            listener(path)
    if current.plan.known_saves and _is_left_by_crash(path) and may_hold_model(Path(path)):
        current.folder.post(Opened(path, time.time()))
    if path in _left:
        _left.remove(path)
        if os.stat(path).st_ctime < current.plan.protect_before:
            current.folder.post(Reused(path))


def _starts_from(path: str, has_optimizer: bool) -> None:
    plan, real = current.plan, os.path.realpath(path)
    if os.stat(real).st_ctime < plan.protect_before and not _is_in(path, plan.directory):
        current.folder.post(Inherited(path, has_optimizer, real not in plan.replaceable))


def _is_left_by_crash(path: str) -> bool:
    """In `{dir}`, among the changes to a private view, or in a copy that the check has made."""
    plan = current.plan
    if plan.view and _is_in(path, plan.cwd) and not _is_in(path, plan.directory):
        return os.path.isfile(plan.view + path.removeprefix(plan.cwd))
    homes = (plan.directory, str(current.folder.root.parent))
    return any(_is_in(path, each) for each in homes) and os.path.isfile(path)


def _before_touch(path: str) -> None:
    if _is_users(path := os.path.realpath(path)):
        _touched.add(path)


def _before_append(path: str) -> None:
    if path not in _appended:
        _appended.add(path)
        if _is_spared(real := os.path.realpath(path)) and os.path.isfile(real) and _is_users(real):
            _refuse("write", real)
        current.folder.post(Written(real, time.time(), None))


def _before_change(path: str, action: Change, is_model: bool | None) -> None:
    plan = current.plan
    # A write goes through a link; the others only take the link away.
    path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    path = os.path.realpath(path) if action == "write" else path
    # tempfile opens a folder, to make a file in it.
    if is_compiler_cache(path) or (action == "write" and os.path.isdir(path)):
        return
    if _is_in(path, plan.directory) or (plan.view and _is_in(path, plan.cwd)):
        wait_in_save(f"before a {'rename' if action == 'replace' else action}")
    # A light recording is of the user's real training, which may resume in place.
    elif is_model is not False and not plan.light:
        for file in filter(_is_users, _files(path)):
            if is_model or _is_spared(file) or _is_model(file):
                _refuse(action, file)
    if action in ("write", "replace"):
        current.folder.post(Written(path, time.time(), sites.user_line()))


def _refuse(action: Change, path: str) -> None:
    current.folder.post(Refusal(action, path, sites.user_line()))
    interrupts.wait_for_launcher(Point("refusal"))


def _is_spared(path: str) -> bool:
    """The harness's own folders may lie in the repository too."""
    plan = current.plan
    own = (plan.directory, *plan.moved[1:])
    return bool(plan.spared) and _is_in(path, plan.spared) and not any(_is_in(path, e) for e in own)


def _note_temporary(path: str, maker: FrameType) -> None:
    """Only folders that would be removed as the script ends: a kill leaves them behind."""
    name = maker.f_globals.get("__name__"), maker.f_code.co_qualname
    is_fleeting = name == ("multiprocessing.util", "get_temp_dir") or (
        name == ("tempfile", "TemporaryDirectory.__init__") and maker.f_locals.get("delete", True)
    )
    if is_fleeting and not _is_in(path, current.plan.directory):
        with contextlib.suppress(OSError):
            current.folder.post(Temporary(path))


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _files(path: str) -> Iterator[str]:
    """The files and links that are lost with this path."""
    if os.path.islink(path) or os.path.isfile(path):
        yield path
        return
    for folder, folders, names in os.walk(path):
        paths = (os.path.join(folder, name) for name in (*names, *folders))
        yield from (each for each in paths if os.path.islink(each) or os.path.isfile(each))


def _is_users(path: str) -> bool:
    # Not the time of the last change of content, which a copy may have kept from its source.
    status = os.lstat(path)
    is_old = status.st_ctime < current.plan.protect_before or path in _touched
    return is_old and status.st_size > 0 and path not in current.plan.replaceable


def _is_model(path: str) -> bool:
    """A link is one if it leads to one, or to a folder with one, as `latest` does."""
    if os.path.isdir(path):
        return any(map(may_hold_model, Path(path).iterdir()))
    return os.path.exists(path) and bool(_MODEL_NAMES.search(path) or may_hold_model(Path(path)))
