"""Stamps that recognise a saved file after it has been copied, renamed or linked."""

import hashlib
from pathlib import Path

#: The file that torch.distributed.checkpoint writes last. It stands for its folder.
DISTRIBUTED_INDEX = ".metadata"


def stamp_bytes(data: bytes) -> str:
    return f"{len(data)}:{hashlib.sha256(data).hexdigest()}"


def stamp_file(path: Path) -> str | None:
    # Not a pipe or a device, which reading would empty or wait for.
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
            return f"{file.tell()}:{digest.hexdigest()}"
    except OSError:
        return None


def size_in(stamp: str) -> int:
    return int(stamp.partition(":")[0])
