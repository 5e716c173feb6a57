"""Removes one of the harness's own folders."""

import contextlib
import os
import shutil
import stat
from pathlib import Path


def remove(folder: Path) -> None:
    # A script may have left read-only folders.
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
