"""The five scenario suites on two workers, with warm starts and with cold ones."""

import argparse
import sys

from . import rows

PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "cpu", "-n", "2", "suites"]


def measure(args: argparse.Namespace) -> None:
    # One round only, after a run that fills the compiler's cache.
    rows.timed([*PYTEST, "-k", "inductor and accuracy"])
    warm, cold = rows.timed(PYTEST), rows.timed([*PYTEST, "--harness-cold"])
    rows.show_ratio("pytest -m cpu -n 2, against cold starts", warm, cold, 0.3)
