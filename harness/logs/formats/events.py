"""TensorBoard event files: checksummed records, each an Event protocol buffer.

Reading the few fields that scalars use takes less than importing TensorBoard would.
"""

import functools
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..log import MAX_STEP, Collector, Cut, Log, Series, Unreadable

# Field numbers, from event.proto, summary.proto and tensor.proto.
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_DTYPE, _TENSOR_CONTENT = 1, 4
_FLOAT, _DOUBLE, _BFLOAT16, _HALF = 1, 2, 14, 19
#: By dtype: the layout of an element, and the field that lists elements.
_DTYPES = {
    _FLOAT: ("<f", 5),
    _DOUBLE: ("<d", 6),
    3: ("<i", 7),
    9: ("<q", 10),
    10: ("<?", 11),
    _BFLOAT16: ("<H", 13),
    _HALF: ("<H", 13),
}
_HEADER = struct.Struct("<8sI")
#: Larger records hold images and graphs, whose checksums would take most of the time.
_CHECKED_UP_TO = 1024


def read(data: bytes) -> Log | None:
    if len(data) < _HEADER.size or _length(data[: _HEADER.size]) is None:
        return None
    log = Log(format="TensorBoard events", series={}, has_lines=False)
    collector, doubles = Collector(), set()
    for number, record in enumerate(_records(data, log), 1):
        try:
            for step, tag, value, single in _values(record):
                if value is not None:
                    collector.add(tag, step, value, number)
                elif not tag.startswith("_hparams_"):
                    log.unread[tag] = "not a scalar"
                if not single:
                    doubles.add(tag)
        except (IndexError, ValueError, TypeError, AttributeError, struct.error):
            raise _damaged(number) from None
    found = collector.series()
    clock = max(found.values(), key=lambda series: series.steps.max(), default=None)
    for tag, series in found.items():
        assert clock is not None
        by_epoch = _lags_behind(series, clock)
        log.series[tag] = replace(series, single=tag not in doubles, by_epoch=by_epoch)
    return log


def _lags_behind(series: Series, clock: Series) -> bool:
    """Scripts write some tags with the epoch for a step: 2, when the others are at 1876."""
    before = np.searchsorted(clock.lines, series.lines, side="right") - 1
    return bool(np.all((before >= 0) & (clock.steps[before] > 2 * series.steps + 1)))


def _records(data: bytes, log: Log) -> Iterator[bytes]:
    start, number = 0, 1
    while (body := start + _HEADER.size) <= len(data):
        length = _length(data[start:body])
        if length is None and data[start:].strip(b"\0"):
            raise _damaged(number)
        if length is None or (end := body + length) + 4 > len(data):
            break
        record = data[body:end]
        stored = int.from_bytes(data[end : end + 4], "little")
        if length <= _CHECKED_UP_TO and _checksum(record) != stored:
            raise _damaged(number)
        yield record
        start, number = end + 4, number + 1
    if start < len(data):
        log.cut = Cut(number, "")


def _damaged(record: int) -> Unreadable:
    return Unreadable(f"is an event file whose record {record:,} is damaged. Copy it again.")


@functools.lru_cache(maxsize=1024)
def _length(header: bytes) -> int | None:
    length, stored = _HEADER.unpack(header)
    return int.from_bytes(length, "little") if _checksum(length) == stored else None


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def _checksum(data: bytes) -> int:
    """CRC-32C, masked as TFRecord does."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _values(record: bytes) -> Iterator[tuple[int, str, float | None, bool]]:
    """The step, the tag, the value if it is a scalar, and whether that is a float32."""
    event = dict(_fields(record))
    step = _signed(event.get(_EVENT_STEP, 0))
    if abs(step) >= MAX_STEP:
        raise ValueError(step)
    for _, encoded in _fields(event.get(_EVENT_SUMMARY, b"")):
        value = dict(_fields(encoded))
        tag = value.get(_VALUE_TAG, b"").decode(errors="replace")
        if _VALUE_SIMPLE in value:
            yield step, tag, struct.unpack("<f", value[_VALUE_SIMPLE])[0], True
        else:
            tensor = dict(_fields(value.get(_VALUE_TENSOR, b"")))
            yield step, tag, _scalar(tensor), tensor.get(_TENSOR_DTYPE) == _FLOAT


def _scalar(tensor: dict[int, Any]) -> float | None:
    dtype = tensor.get(_TENSOR_DTYPE)
    if dtype not in _DTYPES:
        return None
    layout, listed = _DTYPES[dtype]
    raw = tensor.get(_TENSOR_CONTENT) or tensor.get(listed, b"")
    if _TENSOR_CONTENT in tensor or dtype in (_FLOAT, _DOUBLE):
        if len(raw) != struct.calcsize(layout):
            return None
        (number,) = struct.unpack(layout, raw)
    else:
        number, end = _varint(raw, 0) if raw else (0, -1)
        if end != len(raw):
            return None
        number = _signed(number)
    if dtype == _HALF:
        (number,) = struct.unpack("<e", struct.pack("<H", number))
    elif dtype == _BFLOAT16:
        (number,) = struct.unpack("<f", struct.pack("<I", number << 16))
    return float(number)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes."""
    at = 0
    while at < len(message):
        head, at = _varint(message, at)
        kind = head & 7
        if kind == 0:
            number, at = _varint(message, at)
            yield head >> 3, number
            continue
        size, at = _varint(message, at) if kind == 2 else (8 if kind == 1 else 4, at)
        yield head >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, at
    raise ValueError("a varint has ten bytes at most")


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number
