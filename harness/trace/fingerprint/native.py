"""Builds kernel.c with the machine's C compiler, once, and calls it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from ..tensors import ROW
from . import memory, team

_NAMES = "float32 float64 bfloat16 float16 int64 int32 int16 int8 uint8 bool"
KINDS = {getattr(torch, name): kind for kind, name in enumerate(_NAMES.split())}

_SOURCE = Path(__file__).with_name("kernel.c")
_FOUR = struct.Struct("4q")
_INSTRUCTIONS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx2", "-mfma", "-mavx512f"]}


def address(tensor: torch.Tensor) -> int:
    """Where the kernel can read this tensor as it is, or 0."""
    return memory.address(tensor) if tensor.is_cpu and tensor.dtype in KINDS else 0


def describe(pieces: Iterable[tuple[torch.dtype, int, int]]) -> bytes:
    """Each piece is a dtype, a number of elements and the index of the first."""
    return b"".join(struct.pack("3q", KINDS[dtype], *span) for dtype, *span in pieces)


def fingerprints(kernel: ctypes.PyDLL, pieces: bytes, addresses: Sequence[int]) -> bytes:
    count = len(addresses)
    # The kernel fills it in, while nothing else has it.
    out = bytes(count * ROW.size)
    kernel.fingerprints(struct.pack(f"{count + 2}Q", count, team.entry(), *addresses), pieces, out)
    return out


def sample_digests(kernel: ctypes.PyDLL, batch: torch.Tensor, where: int) -> bytes:
    count = batch.shape[0]
    out = bytes(count * 8)
    kernel.sample_digests(_FOUR.pack(where, KINDS[batch.dtype], count, batch.numel() // count), out)
    return out


@functools.cache
def load() -> ctypes.PyDLL | None:
    """None without a compiler. The calls keep the GIL, since getting it back can take long."""
    flags = ["-O3", "-shared", "-fPIC", "-fno-strict-aliasing"]
    flags += _INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), [])
    recipe = repr((_SOURCE.read_bytes(), flags, sys.platform, platform.machine()))
    name = f"kernel-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    with contextlib.suppress(OSError, RuntimeError, subprocess.SubprocessError):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "training-harness")
        # On a cluster's nodes, a folder that is removed afterwards.
        cache = Path(os.environ.get("TRAINING_HARNESS_CACHE") or cache)
        cache.mkdir(parents=True, exist_ok=True)
        return _built(cache / name, flags)
    with (
        contextlib.suppress(OSError, subprocess.SubprocessError),
        tempfile.TemporaryDirectory() as folder,
    ):
        return _built(Path(folder, name), flags)
    return None


def _built(library: Path, flags: list[str]) -> ctypes.PyDLL:
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            draft = Path(folder, library.name)
            command = ["cc", *flags, "-o", str(draft), str(_SOURCE), "-lm"]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            draft.replace(library)
    return ctypes.PyDLL(str(library))
