"""The folders of this process's runs: temporary, unless the user asked to keep them."""

import atexit
import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..errors import UsageError

_temporary: Path | None = None
_kept: Path | None = None


@contextlib.contextmanager
def keep_runs(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Put the traces and output of the runs started in this block into `folder`, to stay."""
    global _kept
    path = Path(folder).resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot keep runs in {path}: {error.strerror}. Name a folder.") from None
    previous, _kept = _kept, path
    try:
        yield
    finally:
        _kept = previous


def new_folder(label: str) -> Path:
    root = _kept or _temporary_root()
    number = len(os.listdir(root))  # noqa: PTH208
    while True:
        number += 1
        folder = root / f"{number:03}-{re.sub(r'[^A-Za-z0-9]+', '-', label)}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder


def copy_folder(source: Path, target: Path) -> None:
    """Make `target`, which is one of the harness's own, the same as `source`."""
    remove(target)
    shutil.copytree(source, target, symlinks=True, copy_function=_copy_file)


def remove(folder: Path) -> None:
    # A script may have left read-only folders.
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _copy_file(source: str, target: str) -> None:
    # Not sockets or pipes. And another thread of the paused script may have removed the file.
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISREG(os.lstat(source).st_mode):
            shutil.copy2(source, target)


def _temporary_root() -> Path:
    global _temporary
    if _temporary is None:
        _temporary = Path(tempfile.mkdtemp(prefix="harness-")).resolve()
        atexit.register(_remove_own, _temporary, os.getpid())
    return _temporary


def _remove_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        remove(folder)
