"""Turns a command line into a check, and its verdict into output and an exit status."""

import argparse
import contextlib
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import harness

from ..errors import HarnessError, UsageError
from ..report.text import render
from ..verdict import Verdict
from . import parser

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 2}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["suite"]:
        from .suite import run_suite

        return run_suite(words[1:])
    args = parser.build().parse_args(_join_values(words))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("harness").setLevel(logging.INFO)
    # So that the runs are ended and the temporary folders removed.
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) == signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    verdict = _verdict(args)
    print(render(verdict, colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR")))
    if args.json:
        try:
            Path(args.json).write_text(json.dumps(verdict.to_json(), indent=2) + "\n")
        except OSError as error:
            print(f"harness: cannot write {args.json}: {error.strerror}", file=sys.stderr)
            return _STATUS["inconclusive"]
    return _STATUS[verdict.verdict]


def _join_values(words: list[str]) -> list[str]:
    """argparse would take the value in `--resume-args --resume` for an option of ours."""
    own = words[: words.index("--")] if "--" in words else words
    if "--resume-args" not in own[:-1]:
        return words
    at = words.index("--resume-args")
    return [*words[:at], f"--resume-args={words[at + 1]}", *words[at + 2 :]]


def _verdict(args: argparse.Namespace) -> Verdict:
    from ..launch.workspace import keep_runs

    try:
        if args.json and not Path(args.json).absolute().parent.is_dir():
            raise UsageError(f"The folder for {args.json} does not exist. Make it first.")
        with keep_runs(args.keep) if args.keep else contextlib.nullcontext():
            return _check(args)
    except HarnessError as error:
        reason = str(error)
    except KeyboardInterrupt:
        reason = "interrupted"
    except Exception:
        # Python's own exit status for this would be 1, which says that the training is at fault.
        reason = f"the harness itself failed. Please report this:\n{traceback.format_exc()}"
    return Verdict(check=args.check, verdict="inconclusive", summary=reason)


def _check(args: argparse.Namespace) -> Verdict:
    is_relative = str(args.steps).startswith("+")
    declared: dict[str, Any] = {
        "steps": None if is_relative or args.steps is None else int(args.steps),
        "cwd": args.cwd,
        "timeout": args.timeout,
        "deterministic": args.deterministic,
        "cold": args.cold or args.check == "record",
    }
    if args.check == "match":
        reference, other = (harness.Training(command, **declared) for command in args.commands)
        return harness.check_match(reference, other, jobs=args.jobs, **_comparing(args))
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    # One word with spaces in it is a whole command in quotes.
    command = command[0] if len(command) == 1 and not Path(command[0]).exists() else command
    if args.check == "resume":
        restart = {
            name: getattr(args, name) for name in ("resume_command", "resume_args", "checkpoint")
        }
        return harness.check_resume(
            harness.Training(command, **declared, **restart),
            crash_at=args.crash_at,
            crash=args.preempt or args.crash,
            crash_in_save=args.crash_in_save,
            steps_after=int(args.steps) if is_relative else None,
            **_comparing(args),
        )
    training = harness.Training(command, **declared)
    if args.check == "rerun":
        return harness.check_rerun(training, vary=args.vary, jobs=args.jobs, **_comparing(args))
    if args.check == "audit":
        return harness.check_audit(training, allow=args.allow)
    return harness.record(training, args.out)


def _comparing(args: argparse.Namespace) -> dict[str, Any]:
    return {"rounding": args.rounding, "allow": args.allow, "max_runs": args.max_runs}
