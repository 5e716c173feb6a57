"""The commands and their options."""

import argparse
from collections.abc import Callable

from ..arguments import MAX_RUNS
from . import baseline, compare

_PLACEHOLDERS = """
placeholders in a command:
  {dir}         an empty folder, this run's own; a restart gets it as the crash left it
  {port}        a free port, this run's own
  {checkpoint}  the newest checkpoint that was complete at the crash

exit status: 0 pass, 1 fail, 2 no verdict"""

_COMMANDS = {
    "rerun": (
        "Does this training give the same bits twice?",
        "harness rerun -- python train.py --out {dir}",
        "harness rerun --vary --steps 200 -- torchrun --nproc-per-node 2 train.py --out {dir}",
    ),
    "resume": (
        "Crashed and restarted, does it go on exactly as it would have?",
        "harness resume --resume-args '--resume {checkpoint}' -- python train.py --out {dir}",
        "harness resume --crash-at 150,420 --steps +50 --cwd {dir} -- python train.py",
    ),
    "match": (
        "Do two commands train the same?",
        "harness match 'python old.py --out {dir}' 'python new.py --out {dir}'",
        "harness match --rounding 'python train.py' 'torchrun --nproc-per-node 2 train.py'",
    ),
    "audit": (
        "Does one run show a fault that repeats perfectly?",
        "harness audit --steps 500 -- python train.py --out {dir}",
    ),
    "record": (
        "Record one run, to compare later or elsewhere.",
        "harness record --out runs/monday -- python train.py --out {dir}",
    ),
    "compare": (
        "Do two logs, two checkpoints or two recordings agree?",
        "harness compare run.log resume_run.log",
        "harness compare --html report.html runs/monday runs/tuesday",
    ),
    "baseline": (
        "Does this training still do what it did when its baseline was stored?",
        "harness baseline --update -- python train.py --seed {seed} --out {dir}",
    ),
    "suite": (
        "Run the built-in suites from any folder. Arguments go to pytest.",
        "harness suite -m cpu -n 2",
    ),
}


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="harness",
        description="Checks that an unmodified PyTorch training repeats, resumes and matches, "
        "and names the step, the cause and the fix where it does not.",
        epilog="harness COMMAND --help shows a command's options and examples.",
    )
    parser.set_defaults(keep=None, ray_address=None)
    commands = parser.add_subparsers(dest="check", required=True, metavar="COMMAND")
    parsers = {}
    for name, (question, *examples) in _COMMANDS.items():
        parsers[name] = commands.add_parser(
            name,
            help=question,
            description=question,
            epilog="examples:\n" + "".join(f"  {line}\n" for line in examples) + _PLACEHOLDERS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    parsers["rerun"].add_argument(
        "--vary", action="store_true", help="also change the directory order and the thread count"
    )
    _add_resume_options(parsers["resume"])
    parsers["record"].add_argument(
        "--out", required=True, metavar="DIR", help="a new or empty folder"
    )
    parsers["audit"].add_argument(
        "--recorded", metavar="DIR", help="audit this recording, instead of a command"
    )
    compare.add_options(parsers["compare"])
    baseline.add_options(parsers["baseline"])
    for name in ("rerun", "resume", "match", "audit", "record", "baseline"):
        _add_common_options(parsers[name], name)
    for name in parsers.keys() - {"suite"}:
        parsers[name].add_argument("--json", metavar="FILE", help="write the result as JSON too")
        parsers[name].add_argument("--html", metavar="FILE", help="write a page with pictures too")
    parsers["match"].add_argument("commands", nargs=2, metavar="'CMD'", help="each in quotes")
    for name in ("rerun", "resume", "audit", "record", "baseline"):
        parsers[name].add_argument(
            "command", nargs=argparse.REMAINDER, metavar="-- CMD", help="the training"
        )
    return parser


def _add_resume_options(parser: argparse.ArgumentParser) -> None:
    add, restart = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    restart("--with", dest="resume_command", metavar="'CMD'", help="restart with this command")
    restart("--resume-args", metavar="'ARGS'", help="restart with the same command plus these")
    add(
        "--crash-at",
        type=_steps,
        metavar="N[,N...]",
        help="crash as these steps return (default: shortly after a save)",
    )
    add("--crash-in-save", action="store_true", help="also crash at each stage of a save")
    add("--checkpoint", metavar="GLOB", help="narrow the choice of {checkpoint}")
    how = parser.add_mutually_exclusive_group().add_argument
    how("--preempt", metavar="SIGNAL", help="send a signal that the script may catch and save on")
    how(
        "--crash",
        choices=["pause", "kill", "exception", "kill-worker"],
        default="pause",
        help="pause (default) copies the folder and lets the run go on as the reference; "
        "kill-worker leaves the restart to the framework",
    )


def _add_common_options(parser: argparse.ArgumentParser, check: str) -> None:
    add = parser.add_argument
    relative = "; +K: K steps after the last crash" if check == "resume" else ""
    add(
        "--steps",
        type=_limit if relative else _at_least(1),
        metavar="N",
        help=f"stop each run after step N{relative}",
    )
    if check in ("rerun", "resume", "match"):
        add("--rounding", action="store_true", help="accept what floating-point rounding explains")
    if check not in ("record", "baseline"):
        add(
            "--allow",
            type=_ids,
            action="extend",
            default=[],
            metavar="ID[,ID...]",
            help="accept these causes, and judge the rest",
        )
    add("--deterministic", action="store_true", help="turn on torch's deterministic algorithms")
    add(
        "--cwd",
        metavar="DIR",
        help="the runs' working folder; {dir} suits a script that writes there",
    )
    add("--timeout", type=float, metavar="SECONDS", help="end a run that takes longer")
    add(
        "--max-runs",
        type=_at_least(0),
        default=MAX_RUNS,
        metavar="N",
        help="at most N replays to find causes (default: %(default)s)",
    )
    add(
        "--jobs",
        type=_at_least(1),
        default=1,
        metavar="N",
        help="let independent runs go side by side",
    )
    add("--cold", action="store_true", help="start a new interpreter for each run")
    add("--keep", metavar="DIR", help="keep the traces and the output there")
    add("--ray-address", metavar="ADDRESS", help="make the runs on this Ray cluster")
    add(
        "--ray-resources",
        type=_amounts,
        default={},
        metavar="NAME=N[,...]",
        help="what each run asks of that cluster, as in GPU=1,CPU=4 (default: CPU=1)",
    )


def _amounts(text: str) -> dict[str, float]:
    try:
        return {name.strip(): float(n) for name, n in (p.split("=") for p in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like GPU=1,CPU=4") from None


def _at_least(lowest: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} up")
        return int(text)

    return number


def _limit(text: str) -> str:
    _at_least(1)(text.removeprefix("+"))
    return text


def _steps(text: str) -> list[int]:
    return [_at_least(1)(each) for each in text.split(",")]


def _ids(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]
