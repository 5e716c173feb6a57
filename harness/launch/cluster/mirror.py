"""Keeps a folder on a node the same as one here, by carrying over what has changed.

Scripts find their newest checkpoint by its times, and a crash in a save tells a rename from a
write. So times are kept, and a file that was renamed or linked there is renamed or linked here.
"""

import contextlib
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from .. import workspace

#: Calls a function on one machine.
Call = Callable[..., Any]

_PIECE_BYTES = 32 << 20
# Each costs a tick of the file system's clock, and only the newest matter.
_ORDERED = 64


class Entry(NamedTuple):
    mode: int
    size: int = 0
    modified: int = 0
    inode: int = 0
    #: Of a symbolic link.
    target: str = ""


#: By name within the folder, and in the order in which they were last changed.
Listing = dict[str, Entry]
#: A file's name, and a span of its bytes.
Piece = tuple[str, int, int]


@dataclass
class _Side:
    call: Call
    root: Path
    #: The folder as the other side knows it.
    seen: Listing = field(default_factory=dict)


class Mirror:
    def __init__(self, here: Path, call: Call, there: Path) -> None:
        self._here = _Side(lambda function, *args: function(*args), here)
        self._there = _Side(call, there)

    def push(self, chosen: Listing | None = None) -> None:
        """`chosen` stands for the folder, if not all of it is to go."""
        _carry(self._here, self._there, listing(self._here.root) if chosen is None else chosen)

    def pull(self) -> None:
        _carry(self._there, self._here, self._there.call(listing, self._there.root))


def listing(root: Path, names: list[str] | None = None) -> Listing:
    if names is None:
        walk = ((Path(at), folders + files) for at, folders, files in os.walk(root))
        names = [str(at.relative_to(root) / name) for at, found in walk for name in found]
    entries = []
    for name in names:
        # The script may be running, and have removed it.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            status = (root / name).lstat()
            mode, modified = status.st_mode, status.st_mtime_ns
            if stat.S_ISREG(mode):
                entry = Entry(mode, status.st_size, modified, status.st_ino)
            elif stat.S_ISLNK(mode):
                entry = Entry(mode, modified=modified, target=str((root / name).readlink()))
            elif stat.S_ISDIR(mode):
                entry = Entry(mode, modified=modified)
            else:
                continue
            entries.append((status.st_ctime_ns, name, entry))
    return {name: entry for _, name, entry in sorted(entries)}


def _carry(source: _Side, target: _Side, now: Listing) -> None:
    before, source.seen = source.seen, now
    changed = {name: entry for name, entry in now.items() if before.get(name) != entry}
    gone = sorted(before.keys() - now.keys(), reverse=True)
    if not (changed or gone):
        return
    old_names = {entry: name for name, entry in before.items() if stat.S_ISREG(entry.mode)}
    moved = {name: old_names[entry] for name, entry in changed.items() if entry in old_names}
    missing = target.call(_rearrange, target.root, changed, moved, gone)
    for pieces in _in_batches({name: changed[name].size for name in missing}):
        target.call(_write, target.root, source.call(_read, source.root, pieces))
    parents = {str(PurePath(name).parent) for name in (*changed, *gone)}
    touched = {name: entry for name, entry in now.items() if name in changed or name in parents}
    for name in gone:
        target.seen.pop(name, None)
    target.seen |= target.call(_stamp, target.root, touched)


def _in_batches(sizes: dict[str, int]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    total = 0
    for name, size in sizes.items():
        for start in range(0, size or 1, _PIECE_BYTES):
            batch.append((name, start, min(_PIECE_BYTES, size - start)))
            total += batch[-1][2]
            if total >= _PIECE_BYTES:
                yield batch
                batch, total = [], 0
    if batch:
        yield batch


def _rearrange(root: Path, changed: Listing, moved: dict[str, str], gone: list[str]) -> list[str]:
    """Makes all changes that need no contents, and names the files that do."""
    root.mkdir(parents=True, exist_ok=True)
    held = {}
    for name, old_name in moved.items():
        with contextlib.suppress(OSError):
            # Not a file that was renamed while it was being carried.
            if (root / old_name).stat().st_size == changed[name].size:
                (link := root / f".{secrets.token_hex(8)}").hardlink_to(root / old_name)
                held[name] = link
    for path in (root / name for name in gone):
        # A folder stays if it has other things in it here.
        with contextlib.suppress(OSError):
            path.rmdir() if _is_folder(path) else path.unlink()
    missing = []
    present = listing(root, [name for name in changed if name not in held])
    for name, entry in sorted(changed.items()):
        path = root / name
        # Another node on this machine was given it, and a run may be reading it.
        if name in present and present[name]._replace(inode=entry.inode) == entry:
            continue
        if not _is_folder(path):
            path.unlink(missing_ok=True)
        elif not stat.S_ISDIR(entry.mode):
            workspace.remove(path)
        (path if stat.S_ISDIR(entry.mode) else path.parent).mkdir(parents=True, exist_ok=True)
        if name in held:
            held[name].rename(path)
        elif entry.target:
            path.symlink_to(entry.target)
        elif stat.S_ISREG(entry.mode):
            missing.append(name)
    return missing


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _read(root: Path, pieces: list[Piece]) -> list[tuple[str, bytes]]:
    found = []
    for name, start, size in pieces:
        with contextlib.suppress(FileNotFoundError), (root / name).open("rb") as file:
            file.seek(start)
            found.append((name, file.read(size)))
    return found


def _write(root: Path, pieces: list[tuple[str, bytes]]) -> None:
    for name, data in pieces:
        with (root / name).open("ab") as file:
            file.write(data)


def _stamp(root: Path, entries: Listing) -> Listing:
    """A time of change cannot be set, but its order can."""
    latest = 0
    for left, (name, entry) in enumerate(entries.items(), -len(entries)):
        path = root / name
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG(entry.mode):
                path.chmod(stat.S_IMODE(entry.mode))
            for _ in range(20):
                os.utime(path, ns=(entry.modified, entry.modified), follow_symlinks=False)
                if -left > _ORDERED or path.lstat().st_ctime_ns > latest:
                    break
                time.sleep(0.001)
            latest = path.lstat().st_ctime_ns
    return listing(root, list(entries))
