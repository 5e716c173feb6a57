"""The `harness compare` command."""

import argparse

import harness

from ..verdict import Verdict


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B", nargs="?")


def run(args: argparse.Namespace) -> Verdict:
    return harness.check_files(args.a, args.b)
