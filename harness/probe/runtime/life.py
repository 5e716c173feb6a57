"""Shows the launcher that this process has the probe, and notes how it ends."""

import atexit
import contextlib
import ctypes
import mmap
import opcode
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType

from ...masking import masked, masked_words, remember
from ...protocol.reach import BOOT
from ...trace.exits import Exit, note_exit
from . import current
from .imports import when_imported

#: Each is called at the first step of this process.
training_listeners: list[Callable[[], None]] = []
#: Each is called as a process ends that has made steps.
ending_listeners: list[Callable[[], None]] = []
#: The threads that have made a step.
_trainers: list[threading.Thread] = []
#: The last call of `sys.exit`: its status, and the outermost frame.
_request: list[tuple[int, FrameType]] = []
#: Filled when it is imported. The fork server takes it out of `sys.modules` before the end.
_torch: list[ModuleType] = []
os.register_at_fork(after_in_child=_trainers.clear)
os.register_at_fork(after_in_child=_request.clear)


def show_presence() -> None:
    """Map a file that the launcher knows. Like the probe, a fork inherits it and exec drops it."""
    with open(BOOT / "sitecustomize.py", "rb") as file, contextlib.suppress(OSError):
        mapping = mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE)
        # Or it would go as Python winds down, while torch is still there.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapping))


def watch() -> None:
    when_imported("torch", _torch.append)
    # Before the script registers its own, so that this one comes last.
    atexit.register(_python_exits)


def began_to_train() -> None:
    if not _trainers:
        remember(list(map(str, sys.argv)), os.environ)
        arguments = masked_words(list(map(str, sys.argv)))
        _note(Exit(arguments=arguments, ancestors=_ancestors(), is_disposable=_is_served()))
        for listener in training_listeners:
            listener()
    _trainers.append(threading.current_thread())


def error_text(error: BaseException) -> str:
    remember(list(map(str, sys.argv)), os.environ)
    return masked(repr(error)[:1000])[:300]


def exit_requested(status: object) -> None:
    if threading.current_thread() is threading.main_thread():
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        _request[:] = [(status if isinstance(status, int) else int(status is not None), frame)]


def thread_dies(error: BaseException | None) -> None:
    if isinstance(error, Exception) and threading.current_thread() in _trainers:
        _ends(f"lost its training thread to an uncaught {error_text(error)}")


def _python_exits() -> None:
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # pytest and debuggers leave an exception there that they have caught.
    if error is not None and trace and trace.tb_frame.f_back is None:
        _ends(f"died of an uncaught {error_text(error)}")
    else:
        exits_with(next((status for status, frame in _request if not _has_returned(frame)), 0))


def exits_with(status: int) -> None:
    _ends(f"exited with status {status}" if status else "")


def _ends(failure: str) -> None:
    for listener in ending_listeners if _trainers else ():
        listener()
    if (failure or _trainers) and not _is_served():
        _note(Exit(failure=failure, has_torch=bool(_torch)))


def _note(facts: Exit) -> None:
    if current.has_joined():
        note_exit(current.folder.trace, os.getpid(), facts)


def _is_served() -> bool:
    """Ray's workers and Jupyter's kernels hand errors to a client, and end in any way."""
    return "ipykernel.kernelapp" in sys.modules or any(
        word.endswith("default_worker.py") for word in sys.orig_argv[:3]
    )


def _has_returned(frame: FrameType) -> bool:
    """Then the script caught its SystemExit."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def _ancestors() -> list[int]:
    found = [os.getppid()]
    with contextlib.suppress(OSError, ValueError, IndexError):
        while found[-1] > 1:
            with open(f"/proc/{found[-1]}/stat", "rb") as file:
                found.append(int(file.read().rpartition(b")")[2].split()[1]))
    return found
