"""The append-only file of one process: a version line, then checksummed frames."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..errors import TraceError

FORMAT = 2
#: Only the files of a light recording have it, so that older versions refuse just those.
LIGHT_FORMAT = 3
SUFFIX = ".trace"

_TITLE = b"training-harness trace "
# The CRC-32 of all that follows it but the blob; the lengths of the JSON and the blob; its CRC-32.
_CHECKSUM, _SIZES = struct.Struct("<I"), struct.Struct("<III")
_HEAD = struct.Struct("<IIII")
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode


class Frame(NamedTuple):
    record: dict[str, Any]
    start: int
    end: int
    blob_size: int
    blob_checksum: int


class FrameWriter:
    """Hands each frame to the operating system at once, so a kill loses nothing written."""

    def __init__(self, path: Path, format: int = FORMAT) -> None:
        self._file = path.open("xb", buffering=0)
        self._write(_TITLE + b"%d\n" % format)

    def append(self, record: dict[str, Any], blob: bytes = b"") -> None:
        text = _encode(record).encode()
        checked = _SIZES.pack(len(text), len(blob), zlib.crc32(blob)) + text
        self._write(_CHECKSUM.pack(zlib.crc32(checked)) + checked + blob)

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


def read_frames(path: Path, start: int = 0) -> Iterator[Frame]:
    """Yield the whole frames from byte `start` on, and stop at one that is cut off or damaged.

    Blobs are nearly all of a trace and are seldom needed, so they are passed over.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        title = file.readline(64)
        if not title.endswith(b"\n") and _TITLE.startswith(title.rstrip(b"0123456789")):
            return
        if not title.startswith(_TITLE):
            raise TraceError(f"{path} is not a trace file. Move it out of the trace's folder.")
        found = title.removeprefix(_TITLE).strip().decode(errors="replace")
        check_format(found, path, LIGHT_FORMAT)
        start = max(start, len(title))
        while (frame := _frame_at(file, start, size)) is not None:
            yield frame
            start = frame.end


def read_frames_at(path: Path, starts: Iterable[int]) -> Iterator[Frame]:
    size = path.stat().st_size
    with path.open("rb") as file:
        yield from filter(None, (_frame_at(file, start, size) for start in starts))


def read_blob(path: Path, frame: Frame) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(frame.end - frame.blob_size)
        blob = file.read(frame.blob_size)
    if zlib.crc32(blob) != frame.blob_checksum:
        raise TraceError(f"{path} is damaged after byte {frame.start}. Record the run again.")
    return blob


def _frame_at(file: BinaryIO, start: int, size: int) -> Frame | None:
    file.seek(start)
    if len(head := file.read(_HEAD.size)) < _HEAD.size:
        return None
    checksum, text_size, blob_size, blob_checksum = _HEAD.unpack(head)
    end = start + _HEAD.size + text_size + blob_size
    if not text_size or end > size:
        return None
    text = file.read(text_size)
    if zlib.crc32(text, zlib.crc32(head[_CHECKSUM.size :])) != checksum:
        return None
    return Frame(_decode(text.decode())[0], start, end, blob_size, blob_checksum)


def check_format(found: object, path: Path, newest: int = FORMAT) -> None:
    # Each format only adds to the one before.
    if str(found) not in map(str, range(1, newest + 1)):
        raise TraceError(
            f"{path} has trace format {found}, and this version reads up to {newest}. "
            "Upgrade training-harness."
        )
