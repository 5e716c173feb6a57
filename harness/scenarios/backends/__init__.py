"""The compilers that the compiled scenario runs its steps on. This module imports no torch."""

import importlib.metadata
import importlib.util
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import UsageError

if TYPE_CHECKING:
    from .base import Backend

GROUP = "training_harness.backends"


@dataclass(frozen=True)
class Registration:
    """What an entry point of `GROUP` names. pytest reads it, so its module should be light."""

    #: "module:Class". It is imported in the training process only.
    backend: str
    #: The suite runs once on each: "cpu" under the marker cpu, "cuda" under gpu, others under none.
    devices: tuple[str, ...] = ("cpu",)
    #: The modules without which its tests skip, and how to get them.
    needs: tuple[str, ...] = ()
    remedy: str = "install it"

    def missing(self) -> str | None:
        absent = (name for name in self.needs if importlib.util.find_spec(name) is None)
        return next((f"needs {name}: {self.remedy}" for name in absent), None)


_BUILT_IN = {
    "eager": Registration(f"{__name__}.base:Eager", ("cpu", "cuda")),
    "inductor": Registration(f"{__name__}.inductor:Inductor", ("cpu", "cuda")),
    "onnxruntime": Registration(
        f"{__name__}.onnx_runtime:OnnxRuntime",
        needs=("onnx", "onnxruntime", "onnxscript"),
        remedy="install training-harness with the extra [onnx]",
    ),
    "mlsdk": Registration(
        f"{__name__}.mncore:MNCore",
        ("mncore2:0",),
        needs=("mlsdk",),
        remedy="get MN-Core's SDK from Preferred Networks, not from PyPI",
    ),
}


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(_entry_points().names)]))


def registration(name: str) -> Registration:
    entries = list(_entry_points().select(name=name))
    if len(entries) + (name in _BUILT_IN) > 1:
        packages = " and ".join(entry.dist.name for entry in entries if entry.dist)
        raise UsageError(f"The backend name {name!r} is taken twice. Rename it in {packages}.")
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if not entries:
        raise UsageError(f"There is no backend {name!r}. Choose from: {', '.join(names())}.")
    remedy = f"The entry point {entries[0].value} must name a {__name__}.Registration."
    try:
        found = entries[0].load()
    except Exception as error:
        raise UsageError(f"The backend {name!r} cannot be loaded: {error!r}. {remedy}") from error
    if not isinstance(found, Registration):
        raise UsageError(f"The backend {name!r} is registered as {found!r}. {remedy}")
    return found


def create(name: str, device: str, folder: Path, options_file: Path | None) -> "Backend":
    found = registration(name)
    if missing := found.missing():
        raise UsageError(f"The backend {name} {missing}.")
    # Another device of the vendor's, such as a second card or an emulator, is for it to judge.
    if device not in found.devices and any(map(_is_torchs, (device, *found.devices))):
        raise UsageError(f"The backend {name} needs --device {' or '.join(found.devices)}.")
    backend: Backend = pkgutil.resolve_name(found.backend)(device, folder, options_file)
    return backend


def host(device: str) -> str:
    """Where torch keeps the model and the batches. A vendor's runtime takes them from the CPU."""
    return device if _is_torchs(device) else "cpu"


def _is_torchs(device: str) -> bool:
    return device in ("cpu", "cuda")


def _entry_points() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group=GROUP)
