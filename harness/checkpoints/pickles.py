"""The files of `torch.save`, in its zip format and the one before, and plain pickles."""

import io
import struct
import zipfile
from dataclasses import dataclass
from typing import IO, Any

from .arrays import stored_as
from .inert import name_of, unpickle
from .spans import Span

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
#: Of a zip member's own header, only the lengths of its name and of its extra field.
_MEMBER_HEAD = struct.Struct("<26xHH")
_STORAGE_DTYPES = {
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "untyped": "uint8",
    "complexfloat": "complex64",
    "complexdouble": "complex128",
}
_BIG_ENDIAN = "it was saved on a big-endian machine"


@dataclass(eq=False)
class Storage:
    """The bytes of which tensors are views. The device that they were on plays no part."""

    dtype: str
    data: Span


def load(span: Span) -> Any:
    with span.open() as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        return _load_zip(file, span) if is_zip else _load_pickles(file, span)


def _load_zip(file: IO[bytes], span: Span) -> Any:
    archive = zipfile.ZipFile(file)
    members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
    if "data.pkl" not in members:
        raise ValueError("it is a zip archive that torch.save did not write")
    if "constants.pkl" in members:
        raise ValueError("it is a TorchScript program, not a state_dict()")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise ValueError(_BIG_ENDIAN)

    def storage(id: Any) -> Storage:
        member = members[f"data/{id[2]}"]
        if member.compress_type != zipfile.ZIP_STORED:
            return Storage(_dtype(id[1]), Span.of(archive.read(member)))
        file.seek(member.header_offset)
        lengths = _MEMBER_HEAD.unpack(file.read(_MEMBER_HEAD.size))
        return Storage(_dtype(id[1]), span.part(file.tell() + sum(lengths), member.file_size))

    # Read whole, so that its checksum is tried first: a damaged pickle can ask for gigabytes.
    return unpickle(io.BytesIO(archive.read(members["data.pkl"])), storage)


def _load_pickles(file: IO[bytes], span: Span) -> Any:
    found = [unpickle(file)]
    if found == [_LEGACY_MAGIC]:
        return _load_legacy(file, span)
    while file.tell() < span.size:
        found.append(unpickle(file))
    return found[0] if len(found) == 1 else found


def _load_legacy(file: IO[bytes], span: Span) -> Any:
    _version, machine = unpickle(file), unpickle(file)
    if not machine["little_endian"]:
        raise ValueError(_BIG_ENDIAN)
    storages: dict[str, Storage] = {}

    def storage(id: Any) -> Any:
        if id[0] == "module":
            return id[1]
        if id[5] is not None:
            raise ValueError("it holds a view of a storage, as torch wrote before version 1.0")
        return storages.setdefault(id[2], Storage(_dtype(id[1]), span.part(0, 0)))

    value = unpickle(file, storage)
    # The data comes last, each storage after the number of its elements.
    for key in unpickle(file):
        size = int.from_bytes(file.read(8), "little") * stored_as(storages[key].dtype).itemsize
        storages[key].data = span.part(file.tell(), size)
        file.seek(size, 1)
    return value


def _dtype(storage_class: Any) -> str:
    kind = str(name_of(storage_class)).rpartition(".")[2].removesuffix("Storage").lower()
    return _STORAGE_DTYPES.get(kind, kind)
