"""The append-only file of one process: a version line, then checksummed frames."""

import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import TraceError

FORMAT = 1
SUFFIX = ".trace"

_TITLE = b"training-harness trace "
_HEAD = struct.Struct("<III")  # length of the JSON, length of the blob, CRC-32 of both


class Frame(NamedTuple):
    record: dict[str, Any]
    blob: bytes
    start: int
    end: int


class FrameWriter:
    """Hands each frame to the operating system at once, so a kill loses nothing written."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self._write(_TITLE + b"%d\n" % FORMAT)

    def append(self, record: dict[str, Any], blob: bytes = b"") -> None:
        text = json.dumps(record, separators=(",", ":")).encode()
        self._write(_HEAD.pack(len(text), len(blob), zlib.crc32(text + blob)) + text + blob)

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


def read_frames(path: Path, start: int = 0) -> Iterator[Frame]:
    """Yield the whole frames from byte `start` on, and stop at one that is cut off or damaged."""
    size = path.stat().st_size
    with path.open("rb") as file:
        title = file.readline(64)
        if not title.endswith(b"\n") and _TITLE.startswith(title.rstrip(b"0123456789")):
            return
        if not title.startswith(_TITLE):
            raise TraceError(f"{path} is not a trace file. Move it out of the trace's folder.")
        check_format(title.removeprefix(_TITLE).strip().decode(errors="replace"), path)
        start = file.seek(max(start, len(title)))
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            text_size, blob_size, checksum = _HEAD.unpack(head)
            end = start + _HEAD.size + text_size + blob_size
            if not text_size or end > size:
                return
            body = file.read(text_size + blob_size)
            if zlib.crc32(body) != checksum:
                return
            yield Frame(json.loads(body[:text_size]), body[text_size:], start, end)
            start = end


def check_format(found: object, path: Path) -> None:
    if str(found) != str(FORMAT):
        raise TraceError(
            f"{path} has trace format {found}, and this version reads format {FORMAT}. "
            "Upgrade training-harness."
        )
