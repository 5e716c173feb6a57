"""The launcher's account of a run: the command, its environment and how it ended."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from ..errors import TraceError
from .frames import FORMAT, SUFFIX, check_format

Ending = Literal["running", "exited", "crashed", "stopped", "timed out", "stalled", "hung"]

# Traces get shared, so only variables that bear on the numbers are recorded.
_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_MAX_CPU_ISA",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_NUM_THREADS",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "ONEDNN_MAX_CPU_ISA",
    "PYTHONHASHSEED",
    "TORCHDYNAMO_DISABLE",
)
_FILE_NAME = re.compile(rf"[\w-]{{1,100}}{re.escape(SUFFIX)}", re.ASCII)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e11


_VALID: dict[str, Callable[[Any], bool]] = {
    "command": lambda words: isinstance(words, list) and all(map(_is_text, words)),
    "cwd": _is_text,
    "variables": lambda variables: all(map(_is_text, variables.values())),
    "platform": _is_text,
    "started": _is_time,
    "seconds": _is_time,
    "ending": get_args(Ending).__contains__,
    "exit_status": lambda status: (
        status is None or (isinstance(status, int) and -65 < status < 256)
    ),
    "sizes": lambda sizes: all(
        _FILE_NAME.fullmatch(name) and isinstance(size, int) for name, size in sizes.items()
    ),
}


def listed_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: environment[name] for name in _VARIABLES if name in environment}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    command: list[str]
    cwd: str
    variables: dict[str, str] = field(default_factory=dict)
    platform: str = ""
    started: float = 0.0
    seconds: float = 0.0
    #: "crashed" and "stopped" are the launcher's own doing. Any other death is "exited".
    ending: Ending = "running"
    exit_status: int | None = None
    #: Of the trace files as the run left them. A copy may be cut off just between two frames.
    sizes: dict[str, int] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        draft = folder / "manifest.tmp"
        draft.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n")
        draft.replace(folder / "manifest.json")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / "manifest.json"
        try:
            fields = json.loads(path.read_bytes())
            check_format(fields.pop("format"), path)
            manifest = cls(**fields)
            if wrong := [name for name in fields if not _VALID[name](fields[name])]:
                raise ValueError(f"{wrong[0]} has a value that no run leaves")
            return manifest
        except FileNotFoundError:
            raise TraceError(
                f"{folder} holds no manifest.json. Name the folder of one run's trace."
            ) from None
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise TraceError(f"{path} cannot be read ({error}). Record the run again.") from None
