"""Two runs' folders, each with any number of checkpoints. Those that both have are compared."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..trace.files import DISTRIBUTED_INDEX
from .formats import format_of

#: One of several, unlike the optimizer's file or a shard of a checkpoint that is a folder.
_ONE_OF_MANY = re.compile(r"(?!.*(-of-|rank)).*(\d|best|last|final).*")
#: Lightning gives each start of a run a new folder.
VERSION_FOLDER = re.compile(r"version_\d+")


def name_in_run(path: Path) -> str:
    return "version" if VERSION_FOLDER.fullmatch(path.name) else path.name


def checkpoints_in(folder: Path) -> Iterator[Path]:
    """The files, at any depth."""
    for path in folder.rglob("*"):
        names = path.relative_to(folder).parts
        is_hidden = any(name[0] == "." and name != DISTRIBUTED_INDEX for name in names)
        if not is_hidden and format_of(path):
            yield path


def lone_checkpoints(a: list[Path], b: list[Path], *, are_runs: bool) -> Iterator[Path]:
    """What only one side's folders have. Unless they `are_runs`, they may be one checkpoint."""
    ours, theirs = (_children(each) for each in (a, b))
    for name in sorted(ours.keys() | theirs.keys()):
        own = [*ours.get(name, ()), *theirs.get(name, ())]
        if name in ours and name in theirs:
            if all(each.is_dir() and not each.is_symlink() for each in own):
                # An older version's files give way to those of the same name in a newer one.
                yield from _superseded(ours[name])
                yield from _superseded(theirs[name])
                yield from lone_checkpoints(ours[name], theirs[name], are_runs=False)
        elif are_runs or _ONE_OF_MANY.fullmatch(name):
            yield from (p for p in own if (any(checkpoints_in(p)) if p.is_dir() else format_of(p)))


def _children(folders: list[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in (each for folder in folders for each in folder.iterdir()):
        found.setdefault(name_in_run(path), []).append(path)
    return {name: sorted(paths, key=lambda p: (len(str(p)), p)) for name, paths in found.items()}


def _superseded(versions: list[Path]) -> Iterator[Path]:
    for at, older in enumerate(versions[:-1]):
        for path in checkpoints_in(older):
            if any((newer / path.relative_to(older)).exists() for newer in versions[at + 1 :]):
                yield path
