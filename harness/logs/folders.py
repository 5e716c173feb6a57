"""A folder as one log."""

import re
from dataclasses import replace
from pathlib import Path

from ..checkpoints.runs import VERSION_FOLDER
from ..wording import counted
from .log import Log, Unreadable, joined, purged

_LOG_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".log", ".txt", ".out"}


def has_log(folder: Path) -> bool:
    try:
        return bool(logs_in(folder))
    except Unreadable:
        return False


def paired_logs(a: Path, b: Path) -> dict[str, tuple[Path, Path]]:
    """The logs of two runs' folders, by a name for each pair."""
    if has_log(a) and has_log(b) and logs_in(a)[0].suffix != ".txt":
        return {"logs": (a, b)}
    ours, theirs = ({str(p.relative_to(each)): p for p in _text_logs(each)} for each in (a, b))
    if len(ours) == len(theirs) == 1:
        return {min(ours): (a, b)}
    return {name: (ours[name], theirs[name]) for name in ours if name in theirs}


def _files(folder: Path) -> list[Path]:
    # Hidden files are what macOS and editors leave beside the others.
    return sorted((path for path in folder.rglob("[!.]*") if path.is_file()), key=_naturally)


def _text_logs(folder: Path) -> list[Path]:
    return [path for path in _files(folder) if _LOG_SUFFIXES & set(path.suffixes)]


def logs_in(folder: Path) -> list[Path]:
    """The files that make up the folder's log, oldest first. A file is its own."""
    if not folder.is_dir():
        return [folder]
    files = _files(folder)
    for name in (r".*tfevents.*", r"metrics\.csv(\.gz)?"):
        if found := [path for path in files if re.fullmatch(name, path.name)]:
            return found
    if states := [path for path in files if path.name == "trainer_state.json"]:
        # Each holds the whole history so far, and the one at the top is written last.
        return [path for path in states if path.parent == folder] or states[-1:]
    found = _text_logs(folder)
    if len(found) > 1:
        raise Unreadable(f"holds several logs, as {found[0].name} and {found[1].name}. Give one.")
    if not found:
        raise Unreadable("holds no event file, metrics.csv or other log. Give the log itself.")
    return found


def _naturally(path: Path) -> list[str]:
    """Sorts version_10 after version_9."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def as_one_log(folder: Path, parts: dict[Path, Log]) -> Log:
    """A restart writes a new file beside the old one, or for Lightning a new version folder."""
    last = list(parts.values())[-1]
    prefixes = {
        path: "".join(
            f"{name}/"
            for name in path.parent.relative_to(folder).parts
            if not VERSION_FOLDER.fullmatch(name)
        )
        for path in parts
    }
    # Subfolders such as train/ and val/ tell series apart. A lone one is the run's own name.
    if len(set(prefixes.values())) == 1:
        prefixes = dict.fromkeys(parts, "")
    series, notes = [], []
    for at, (path, part) in enumerate(parts.items()):
        later = (e.purges_from for p, e in list(parts.items())[at + 1 :] if p.parent == path.parent)
        step = min((each for each in later if each is not None), default=None)
        own = part.series if step is None else purged(part.series, step)
        notes += [] if step is None else [f"a restart has purged the values from step {step} on"]
        series.append({prefixes[path] + name: each for name, each in own.items()})
    first = next(iter(parts)).relative_to(folder)
    more = f" and {counted(len(parts) - 1, 'more file')}, as one log" if len(parts) > 1 else ""
    return replace(
        last,
        series=joined(series),
        opening=next(iter(parts.values())).opening,
        has_lines=False,
        unread={name: why for part in parts.values() for name, why in part.unread.items()},
        notes=[
            f"read {first}{more}",
            *dict.fromkeys(notes),
            *(note for part in parts.values() for note in part.notes),
        ],
    )
