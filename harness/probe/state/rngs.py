"""The RNGs of a process, global and private. Reading them draws nothing."""

import contextlib
import ctypes
import functools
import hashlib
import marshal
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from ...trace.events import WithRngs
from ...trace.rngs import ON_DEVICES, Rng, counterparts
from ..runtime import sites
from . import device_rngs

# torch's samplers make an RNG for each epoch, and seed it from the global one.
_IGNORED_MAKERS = {"torch", "ray", "tempfile", "multiprocessing", "sympy", "networkx", "scipy"}
_MOST = 64
_HEADER = object.__basicsize__
# What ctypes.string_at does, without the audit event that would wake every audit hook.
_read: Callable[[int, int], bytes] = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t
)(("PyBytes_FromStringAndSize", ctypes.pythonapi))


class Private(NamedTuple):
    library: str
    where: str
    variable: str
    rng: Any
    #: The line of an installed package that made it for the user's.
    library_line: str | None = None


# NumPy's and torch's RNGs take no weak references; `_forget_unused` lets go of them.
_private: list[Private] = []
_last: dict[str, tuple[object, str]] = {}
_inherited: list[Private] = []


def _leave_device_rngs() -> None:
    """To read or free a GPU's RNG calls CUDA, which a forked process cannot."""
    on_device = [each for each in _private if str(getattr(each.rng, "device", "cpu")) != "cpu"]
    _inherited.extend(on_device)
    _private[:] = [each for each in _private if each not in on_device]


os.register_at_fork(after_in_child=_leave_device_rngs)


class Snapshot(NamedTuple):
    states: dict[str, Any]
    variables: dict[str, str]


def states() -> Snapshot:
    found = {}
    if random := sys.modules.get("random"):
        found["python"] = random.getstate()
    if numpy := sys.modules.get("numpy.random"):
        found["numpy"] = numpy.get_state(legacy=False)
    torch = sys.modules["torch"]
    found["torch"] = torch.get_rng_state()
    found |= device_rngs.states()
    for name, each in private().items():
        found[name] = _state(each.rng)
    return Snapshot(found, variables())


def variables() -> dict[str, str]:
    return {name: each.variable for name, each in private().items()} if _private else {}


def read() -> WithRngs:
    return {"rng": digests(), "rng_variables": variables()}


def digests(library: str = "") -> dict[str, str]:
    """Of all RNGs, or of torch's."""
    found = {}
    if not library:
        if random := sys.modules.get("random"):
            own = random.getstate.__self__
            found["python"] = _digest_of("python", (_memory(own), own.gauss_next), random.getstate)
        if numpy := sys.modules.get("numpy.random"):
            found["numpy"] = _numpy_digest(numpy)
    torch = sys.modules["torch"]
    tensor = torch.default_generator.get_state()
    state = _read(tensor.data_ptr(), tensor.nbytes)
    found["torch"] = _digest_of("torch", state, state.__bytes__)
    for name, on_devices in device_rngs.states().items():
        found[name] = _digest(b"".join(map(_bytes, on_devices)))
    for name, each in private().items() if _private else ():
        if name.startswith(library):
            found[name] = _digest(_state(each.rng))
    return found


def _numpy_digest(numpy: ModuleType) -> str:
    own = numpy.get_state.__self__
    if type(source := getattr(own, "_bit_generator", None)) is not numpy.MT19937:
        return _digest(own.get_state(legacy=False))
    return _digest_of("numpy", (_memory(own), _memory(source)), lambda: own.get_state(legacy=False))


def _digest_of(name: str, sign: object, state: Callable[[], Any]) -> str:
    """Reading a Mersenne Twister's state is slow, and most steps leave it as it was."""
    last = _last.get(name)
    if last is None or last[0] != sign:
        last = _last[name] = sign, _digest(state())
    return last[1]


def _memory(rng: object) -> bytes:
    """The object's own bytes, where these RNGs keep their state, without its header."""
    return _read(id(rng) + _HEADER, type(rng).__basicsize__ - _HEADER)


def _digest(state: Any) -> str:
    return hashlib.sha256(_bytes(state)).hexdigest()[:16]


def _bytes(state: Any) -> bytes:
    if isinstance(state, bytes):
        return state
    if isinstance(state, dict):
        return b"".join(map(_bytes, state.values()))
    if hasattr(state, "data_ptr"):
        return _read(state.data_ptr(), state.nbytes)
    if hasattr(state, "tobytes"):
        return bytes(state.tobytes())
    # Version 2 writes equal values alike, whichever of them are the same object.
    return marshal.dumps(state, 2) if isinstance(state, tuple) else repr(state).encode()


def restore(saved: Snapshot, is_wanted: Callable[[str], bool]) -> None:
    """Set those of the RNGs that exist here to what `states` gave in another process."""
    torch, own = sys.modules["torch"], {name: each.rng for name, each in private().items()}
    names = counterparts(saved.variables, saved.variables, own, variables())
    for name, state in saved.states.items():
        if not is_wanted(name) or (name in saved.variables and name not in names):
            continue
        name = names.get(name, name)
        if name == "python":
            sys.modules["random"].setstate(state)
        elif name == "numpy" and "numpy.random" in sys.modules:
            sys.modules["numpy.random"].set_state(state)
        elif name == "torch":
            torch.set_rng_state(state)
        elif name in ON_DEVICES:
            device_rngs.restore(name, state)
        elif name in own:
            # Its counterpart may use another algorithm, whose state NumPy refuses.
            with contextlib.suppress(TypeError, ValueError):
                _set_state(own[name], state)


def _set_state(rng: Any, state: Any) -> None:
    if hasattr(rng, "bit_generator"):
        rng.bit_generator.state = state
    else:
        (getattr(rng, "set_state", None) or rng.setstate)(state)


def private() -> dict[str, Private]:
    _forget_unused()
    live = _private.copy()
    return dict(zip(_names(tuple([each[:2] for each in live])), live, strict=True))


@functools.lru_cache(maxsize=16)
def _names(makers: tuple[tuple[str, str], ...]) -> list[str]:
    """Of private RNGs, by each one's library and line."""
    return [Rng(*each, makers[: at + 1].count(each)).name for at, each in enumerate(makers)]


def _state(rng: Any) -> Any:
    if hasattr(rng, "bit_generator"):
        return rng.bit_generator.state
    if hasattr(rng, "randn"):
        return rng.get_state(legacy=False)
    return rng.get_state() if hasattr(rng, "get_state") else rng.getstate()


def track(library: str, rng: Any) -> Any:
    frames = list(sites.stack())
    maker = frames[0].f_globals.get("__name__", "").partition(".")[0] if frames else ""
    if maker not in _IGNORED_MAKERS and (where := sites.nearest_line()):
        variable = sites.variable_name(sites.user_sites()) or ""
        add(Private(library, where, variable, rng, sites.library_line()))
    return rng


def add(found: Private) -> None:
    if not any(each.rng is found.rng for each in _private):
        _forget_unused()
        _private.append(found)
        del _private[:-_MOST]


def _forget_unused() -> None:
    unused = sys.getrefcount(Private("", "", "", object()).rng) + 1
    _private[:] = [each for each in _private if sys.getrefcount(each.rng) > unused]
