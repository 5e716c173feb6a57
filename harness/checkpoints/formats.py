"""Tells checkpoints by their first bytes. Imports nothing heavy, since logs come this way too."""

import gzip
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from ..trace.files import DISTRIBUTED_INDEX

Format = Literal["safetensors", "pickle"]

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def format_of(path: Path) -> Format | None:
    # Not a pipe, which reading would empty.
    if not path.is_file():
        return None
    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
            head = file.read(10)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
    if head[4:] in (b'\0\0\0\0{"', b"\0\0\0\0{}"):
        return "safetensors"
    if head.startswith(b"PK\x03\x04"):
        return None if _is_other_archive(path) else "pickle"
    return "pickle" if head.startswith(_PICKLE_STARTS) else None


def _is_other_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return not any(name.endswith("/data.pkl") for name in archive.namelist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        # Most likely a save that was cut off, which reading it will say.
        return False


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"


def is_checkpoint(path: Path) -> bool:
    """A folder is one if a checkpoint's file is directly in it."""
    return any(map(format_of, path.iterdir() if path.is_dir() else [path]))


def is_unfinished(folder: Path) -> bool:
    return any(folder.glob("*.distcp")) and not (folder / DISTRIBUTED_INDEX).is_file()
