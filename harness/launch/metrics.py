"""Reads the file of final metrics that a script writes."""

import contextlib
import json
from pathlib import Path

# Some file systems keep times to two seconds.
_CLOCK_SLACK = 2


def read_metrics(path: Path, started: float) -> dict[str, float] | str:
    """The numbers in the file, or why there are none."""
    try:
        if path.stat().st_mtime < started - _CLOCK_SLACK:
            return f"{path.name} is older than the run, which did not write it. Did it end early?"
        found = json.loads(path.read_bytes())
    except FileNotFoundError:
        return f"the run did not write its metrics file, {path.name}. Did it end early?"
    except (OSError, ValueError) as error:
        return f"the metrics file {path.name} cannot be read as JSON: {error}"
    if not isinstance(found, dict):
        return f'{path.name} must hold one JSON object, such as {{"accuracy": 0.9}}'
    numbers = {}
    for name, value in found.items():
        # float() takes a number that was formatted as text, too.
        with contextlib.suppress(TypeError, ValueError):
            numbers[name] = float(value)
    return numbers
