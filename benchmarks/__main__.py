"""Measures each target beside its reference: python -m benchmarks [PART ...]"""

import argparse
import importlib

#: "checkpoints" is first, since a child's peak memory counts what this process held at the fork.
PARTS = (
    "checkpoints",
    "probe",
    "light",
    "resume",
    "checks",
    "frameworks",
    "files",
    "start_up",
    "long_trace",
    "logs",
    "pages",
    "suites",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=3, help="more rounds, less noise")
    parser.add_argument("--device", default="cpu", help="for probe and light")
    parser.add_argument(
        "--workloads", nargs="+", help="for probe, light and resume, such as CNN or MLP"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    for part in args.parts or PARTS:
        importlib.import_module(f"benchmarks.{part}").measure(args)


main()
