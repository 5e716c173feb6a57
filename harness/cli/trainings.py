"""From the options that the commands share to a declared training."""

import argparse
from pathlib import Path
from typing import Any

import harness


def declared(args: argparse.Namespace, command: Any = None, **more: Any) -> "harness.Training":
    """`command` is by default the one after `--`."""
    if command is None:
        command = args.command[1:] if args.command[:1] == ["--"] else args.command
        # One word with spaces in it is a whole command in quotes.
        command = command[0] if len(command) == 1 and not Path(command[0]).exists() else command
    return harness.Training(
        command,
        steps=None if args.steps is None or steps_after(args) else int(args.steps),
        cwd=args.cwd,
        timeout=args.timeout,
        deterministic=args.deterministic,
        cold=args.cold or args.check == "record",
        resources=args.ray_resources,
        **more,
    )


def steps_after(args: argparse.Namespace) -> int | None:
    """The K of `--steps +K`."""
    return int(args.steps) if str(args.steps).startswith("+") else None
