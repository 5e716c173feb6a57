"""The `harness baseline` command."""

import argparse

import harness

from ..verdict import Verdict
from .trainings import declared


def add_options(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> Verdict:
    return harness.check_baseline(declared(args))
