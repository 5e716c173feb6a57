"""`resume` of tiny scripts whose start costs more than torch's, against one plain run."""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

from . import rows

_PYTHON = [sys.executable]
_TORCHRUN = [str(Path(sys.executable).with_name("torchrun")), "--standalone"]
_TORCHRUN += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
_RESUME = [*_PYTHON, "-m", "harness", "resume", "--crash-at=14"]

#: The command, and what is added for a resume that fails and for one that passes.
SCRIPTS = {
    "Trainer": ([*_PYTHON, "fixtures/huggingface.py", "trainer"], ["--forget"], []),
    "Lightning": ([*_PYTHON, "fixtures/faults/lit_dropout.py"], [], ["--fixed"]),
    "torchrun": ([*_TORCHRUN, "benchmarks/sharded.py"], [], ["--fixed"]),
}


def plain(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        return rows.timed([*command, "--out", out])


def measure(args: argparse.Namespace) -> None:
    # Or torch's rendezvous would ask DNS for the name of the loopback address.
    os.environ["RES_OPTIONS"] = "attempts:0"
    for title, (command, failing, passing) in SCRIPTS.items():
        check = [*_RESUME, "--resume-args=--resume {checkpoint}", "--", *command, "--out", "{dir}"]
        measures = [
            functools.partial(rows.timed, check + failing, 1),
            functools.partial(rows.timed, check + passing),
            functools.partial(plain, command + passing),
        ]
        failed, passed, once = rows.interleaved(measures, args.rounds)
        rows.show_ratio(f"{title}: resume that fails", failed, once, 2)
        rows.show_ratio(f"{title}: resume that passes", passed, once, 1.3)
