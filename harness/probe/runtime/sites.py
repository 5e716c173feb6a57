"""Finds the user's own lines in the call stack, and those of an installed trainer."""

import functools
import itertools
import linecache
import os
import re
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, Literal

Site = tuple[str, int]

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_PROBE = tuple(os.path.join(_PACKAGE, part, "") for part in ("probe", "protocol", "trace"))
_PINS = os.path.join(_PACKAGE, "probe", "replay", "pins", "")
# These call the user's code, or are called by it, and are a library to it either way.
_LIBRARY = tuple(os.path.join(_PACKAGE, part, "") for part in ("launch", "resume"))
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
# These do what they are told. A line of theirs says nothing that the caller's line does not.
_TOOLS = {"torch", "numpy", "safetensors", "fsspec", "tqdm", "joblib", "dill", "typing_extensions"}
_ASSIGNMENT = re.compile(r"\s*(?:self\.)?([A-Za-z_][\w.]*)\s*(?::[^=]+)?=(?!=)")


def stack() -> Iterator[FrameType]:
    """The frames that led here, innermost first, without the probe's."""
    return (frame for frame in _frames() if not frame.f_code.co_filename.startswith(_PROBE))


def callers() -> Iterator[FrameType]:
    """The frames above a pin. There are none beyond the probe's: it needs the real thing."""
    frames = itertools.dropwhile(lambda f: f.f_code.co_filename.startswith(_PINS), _frames())
    return itertools.takewhile(lambda f: not f.f_code.co_filename.startswith(_PROBE), frames)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_filename != __file__:
            yield frame
        frame = frame.f_back


def user_sites() -> list[Site]:
    return [(frame.f_code.co_filename, frame.f_lineno) for frame in stack() if is_users(frame)]


def describe(site: Site) -> str:
    path, line = site
    if folder := next((each for each in _INSTALLED if each in path), None):
        return f"{path.rpartition(folder)[2]}:{line}"
    here = os.getcwd() + os.sep
    name = path.removeprefix(here) if path.startswith(here) else os.path.basename(path)
    return f"{_notebook_cell(path) or name}:{line}"


def _notebook_cell(path: str) -> str | None:
    """As in "Cell In[3]". IPython compiles each cell under the name of a file that is not there."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    label = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)(path)
    return " ".join(label) if label else None


def user_line() -> str | None:
    sites = user_sites()
    return describe(sites[0]) if sites else None


def library_line() -> str | None:
    """The innermost line of an installed trainer, if the user's innermost line has called one."""
    inner = itertools.takewhile(lambda frame: not is_users(frame), stack())
    frame = next((each for each in inner if owner_of(each.f_code.co_filename) == "library"), None)
    return describe((frame.f_code.co_filename, frame.f_lineno)) if frame else None


def nearest_line() -> str | None:
    """`python -m package` has no line of the user's."""
    return user_line() or library_line()


def variable_name(sites: list[Site]) -> str | None:
    """The name that the nearest of these lines assigns to.

    Read from the source, because looking at a frame's locals would keep them alive.
    """
    for path, line in sites:
        if found := _ASSIGNMENT.match(linecache.getline(path, line)):
            return found[1]
    return None


def facts_of(module: object) -> dict[str, Any]:
    """Its namespace, without waking a lazy module."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def is_installed(path: str) -> bool:
    return _INSTALLED[0] in path or _INSTALLED[1] in path


def is_users(frame: FrameType) -> bool:
    return owner_of(frame.f_code.co_filename) == "user"


@functools.cache
def owner_of(path: str) -> Literal["user", "library", "tool", "probe"]:
    """Whose code this is. A library is an installed package that may steer a training."""
    if path.startswith(_PROBE):
        return "probe"
    if path.startswith(_LIBRARY) or os.path.dirname(path) == _PACKAGE:
        return "tool"
    if folder := next((each for each in _INSTALLED if each in path), None):
        package = path.rpartition(folder)[2].partition(os.sep)[0].removesuffix(".py")
        return "tool" if package in _TOOLS else "library"
    return "tool" if path.startswith((_STANDARD_LIBRARY, "<")) else "user"
