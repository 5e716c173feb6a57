"""The `harness compare` command."""

import argparse

import harness

from ..verdict import Verdict


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help="a log, a checkpoint or a recording")
    add("b", metavar="B", nargs="?", help="another; none for a log that a restart appended to")
    add("--rtol", type=float, default=0.0, metavar="X", help="accept this relative difference")
    add("--atol", type=float, default=0.0, metavar="X", help="accept this absolute difference")
    for option, verb in (("--only", "compare only"), ("--ignore", "leave out")):
        add(
            option,
            type=_names,
            action="extend",
            default=[],
            metavar="NAME[,NAME...]",
            help=f"{verb} these series or entries; a name may be a glob",
        )
    add("--pattern", metavar="REGEX", help="read a log's lines with this regular expression")


def run(args: argparse.Namespace) -> Verdict:
    options = {name: getattr(args, name) for name in ("rtol", "atol", "only", "ignore", "pattern")}
    return harness.check_files(args.a, args.b, **options)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
