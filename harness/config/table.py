"""Every option, once. The flags, pytest's options and the keys of [tool.harness] derive from it."""

from typing import Any, Literal, NamedTuple

from ..arguments import BUDGET, MAX_RUNS
from ..baselines.options import FALSE_ALARM_RATE, FOLDER, HISTORY
from . import kinds
from .kinds import SWITCH, Kind

#: What takes an option's value: an argument of `Training`, an argument of the command's check,
#: or the command line's or the plugin's own code, which asks for it by name.
Target = Literal["training", "check", "front end"]

_COMPARING = ("rerun", "resume", "match")
_CLUSTERED = (*_COMPARING, "audit", "record", "baseline")
_RUNNING = ("check", *_CLUSTERED, "bisect")
_JUDGING = (*_RUNNING, "compare")
#: The plugin counts as a command.
COMMANDS = (*_JUDGING, "pytest")
_BASELINES = ("baseline", "pytest")


class Option(NamedTuple):
    #: The flag is --NAME, pytest's is --harness-NAME, and the key in [tool.harness] is NAME.
    name: str
    kind: Kind
    help: str
    commands: tuple[str, ...]
    target: Target
    default: Any = None
    #: The target's name for it, if that is not `identifier`.
    argument: str = ""
    #: Further commands that accept the flag, because scripts pass it, and do nothing with it.
    ignored_by: tuple[str, ...] = ()
    #: The option that says the same thing in another way. Only one of the two may be given.
    rival: str = ""
    required: bool = False
    #: Why no file may set it.
    flag_only: str = ""

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")

    @property
    def can_be_turned_off(self) -> bool:
        """Whether it has a flag --no-NAME, to overrule a file."""
        return self.kind is SWITCH and not self.flag_only

    @property
    def description(self) -> str:
        return f"{self.help} (default: {self.default})" if self.default else self.help


_WOULD_ALWAYS_PASS = "no baseline could ever fail"

OPTIONS = (
    # One command's own.
    Option(
        "budget",
        kinds.SECONDS,
        "without --steps, stop the first run after so much training, and the others at that step",
        ("check",),
        "check",
        default=BUDGET,
    ),
    Option(
        "save",
        kinds.text("NAME", "resnet"),
        "declare the training under this name in pyproject.toml, with what was worked out",
        ("check",),
        "front end",
        flag_only="every check would add to the file",
    ),
    Option(
        "commits",
        kinds.COMMITS,
        "run one command at two git commits; . or no second one is the working tree",
        ("match",),
        "front end",
        flag_only="no two commands could be compared",
    ),
    Option(
        "vary",
        SWITCH,
        "also change the directory order and the thread count",
        ("rerun",),
        "check",
        default=False,
    ),
    Option(
        "with",
        kinds.text("'CMD'", "python resume.py {checkpoint}"),
        "restart with this command",
        ("check", "resume"),
        "training",
        argument="resume_command",
        rival="resume-args",
    ),
    Option(
        "resume-args",
        kinds.text("'ARGS'", "--resume {checkpoint}"),
        "restart with the same command plus these",
        ("check", "resume"),
        "training",
        rival="with",
    ),
    Option(
        "crash-at",
        kinds.STEP_LIST,
        "crash as these steps return (default: after an early and a late save)",
        ("resume",),
        "check",
    ),
    Option(
        "crash-in-save",
        SWITCH,
        "also crash at each stage of a save",
        ("resume",),
        "check",
        default=False,
    ),
    Option(
        "checkpoint",
        kinds.text("GLOB", "epoch-*.pt"),
        "narrow the choice of {checkpoint}",
        ("check", "resume"),
        "training",
    ),
    Option(
        "preempt",
        kinds.text("SIGNAL", "SIGUSR1"),
        "send a signal that the script may catch and save on",
        ("resume",),
        "front end",
        rival="crash",
    ),
    Option(
        "crash",
        kinds.choice("KIND", "pause", "kill", "exception", "kill-worker"),
        "pause copies the folder and lets the run go on as the reference; kill and exception "
        "end the run; kill-worker leaves the restart to the framework",
        ("resume",),
        "check",
        default="pause",
        rival="preempt",
    ),
    Option(
        "out",
        kinds.path("DIR", "runs/monday"),
        "a new or empty folder",
        ("record",),
        "check",
        argument="folder",
        required=True,
        flag_only="every recording would go into the same folder",
    ),
    Option(
        "light",
        SWITCH,
        "keep a little of each step, and the whole state now and then and at each save",
        ("record",),
        "check",
        default=False,
    ),
    Option(
        "recorded",
        kinds.path("DIR", "runs/monday"),
        "audit this recording, instead of a command",
        ("audit",),
        "front end",
        flag_only="no command could be audited",
    ),
    # Comparing files.
    Option(
        "rtol",
        kinds.TOLERANCE,
        "accept this relative difference",
        ("compare",),
        "check",
        default=0.0,
    ),
    Option(
        "atol",
        kinds.TOLERANCE,
        "accept this absolute difference",
        ("compare",),
        "check",
        default=0.0,
    ),
    Option(
        "only",
        kinds.names("NAME[,NAME...]", "loss"),
        "compare only these series or entries; a name may be a glob",
        ("compare",),
        "check",
        default=(),
    ),
    Option(
        "ignore",
        kinds.names("NAME[,NAME...]", "val_*"),
        "leave out these series or entries; a name may be a glob",
        ("compare",),
        "check",
        default=(),
    ),
    Option(
        "pattern",
        kinds.text("REGEX", "it (?P<step>[0-9]+): (?P<loss>[0-9.]+)"),
        "read a log's lines with this regular expression",
        ("compare",),
        "check",
    ),
    # Baselines.
    Option(
        "name",
        kinds.text("NAME", "resnet"),
        "the baseline's name (default: that of the command's script)",
        ("baseline",),
        "check",
    ),
    Option(
        "baselines",
        kinds.path("DIR", "tests/baselines"),
        "the folder of all baselines",
        _BASELINES,
        "check",
        default=FOLDER,
        argument="folder",
    ),
    Option(
        "update",
        SWITCH,
        "store the run as the baseline, and say what changed",
        _BASELINES,
        "check",
        default=False,
        flag_only=_WOULD_ALWAYS_PASS,
    ),
    Option(
        "calibrate",
        kinds.SEED_COUNT,
        "update, and store bounds from N seeds",
        _BASELINES,
        "check",
        flag_only=_WOULD_ALWAYS_PASS,
    ),
    Option(
        "seed",
        kinds.SEED,
        "what {seed} becomes first (default: 0)",
        ("baseline", "bisect"),
        "training",
        default=0,
    ),
    Option(
        "metrics-file",
        # Not a path of the project's: it is relative to the runs' working folder.
        kinds.text("FILE", "{dir}/metrics.json"),
        "a JSON object of metrics, as {dir}/metrics.json",
        ("baseline", "bisect"),
        "training",
    ),
    Option(
        "higher",
        kinds.names("METRIC", "accuracy", commas=False),
        "judge quality by this metric, which is better higher",
        ("baseline", "bisect"),
        "check",
        default=(),
    ),
    Option(
        "lower",
        kinds.names("METRIC", "loss", commas=False),
        "judge quality by this metric, which is better lower",
        ("baseline", "bisect"),
        "check",
        default=(),
    ),
    Option(
        "false-alarm-rate",
        kinds.RATE,
        "of all baselines in the folder together",
        _BASELINES,
        "check",
        default=FALSE_ALARM_RATE,
    ),
    Option("max-slowdown", kinds.FACTOR, "fail if steps get so much slower", _BASELINES, "check"),
    Option("max-memory-growth", kinds.FACTOR, "fail if memory grows so much", _BASELINES, "check"),
    Option(
        "history",
        kinds.path("FILE", "nights.jsonl"),
        "append each baseline check there",
        _BASELINES,
        "check",
        default=HISTORY,
    ),
    Option(
        "trend", kinds.path("FILE", "trend.html"), "draw the history there", _BASELINES, "front end"
    ),
    # The built-in suites, and the reports of a pytest run.
    Option(
        "scale",
        kinds.choice("SCALE", "quick", "full"),
        "quick (5,000 digits, no network) or full (all of MNIST)",
        ("pytest",),
        "front end",
        default="quick",
    ),
    Option(
        "data",
        kinds.path("DIR", "data/mnist"),
        "a copy of MNIST for the full scale, instead of a download",
        ("pytest",),
        "front end",
    ),
    Option(
        "require-gpu",
        SWITCH,
        "fail the gpu tests on a machine without a GPU",
        ("pytest",),
        "front end",
        default=False,
    ),
    Option(
        "report",
        kinds.path("FILE", "report.html"),
        "write a page of all verdicts, with pictures",
        ("pytest",),
        "front end",
    ),
    Option(
        "summary",
        kinds.path("FILE", "summary.md"),
        "append a Markdown table of all verdicts",
        ("pytest",),
        "front end",
    ),
    # Making runs and judging them.
    Option(
        "steps",
        kinds.count(1, example=200),
        "stop each run after step N",
        ("check", "rerun", "match", "audit", "record", "baseline", "bisect"),
        "training",
    ),
    Option(
        "steps",
        kinds.LAST_STEP,
        "stop each run after step N; +K: K steps after the last crash",
        ("resume",),
        "front end",
    ),
    Option(
        "expected-steps",
        kinds.count(1, example=1000),
        "give no pass if a whole run ends at another step",
        _RUNNING,
        "training",
    ),
    Option(
        "rounding",
        SWITCH,
        "accept what floating-point rounding explains",
        ("check", *_COMPARING, "bisect"),
        "check",
        default=False,
    ),
    Option(
        "allow",
        kinds.names("ID[,ID...]", "rng-torch"),
        "accept these causes, or with `draw` all that give only another random draw",
        ("check", *_COMPARING, "audit", "bisect"),
        "check",
        default=(),
    ),
    Option(
        "deterministic",
        SWITCH,
        "turn on torch's deterministic algorithms",
        _RUNNING,
        "training",
        default=False,
    ),
    Option(
        "cwd",
        kinds.path("DIR", "examples"),
        "the runs' working folder; {dir} suits a script that writes there",
        _RUNNING,
        "training",
    ),
    Option(
        "isolate",
        SWITCH,
        "give each run a private view of the working folder, which stays as it is",
        _CLUSTERED,
        "training",
        default=False,
    ),
    Option(
        "isolate",
        SWITCH,
        "give each run a private view of the working folder, which stays as it is",
        ("check",),
        "check",
        default=True,
    ),
    Option("timeout", kinds.SECONDS, "end a run that takes longer", _RUNNING, "training"),
    Option(
        "max-runs",
        kinds.count(0, example=10),
        "at most N replays to find causes",
        ("check", *_COMPARING, "bisect"),
        "check",
        default=MAX_RUNS,
        ignored_by=("audit", "record", "baseline"),
    ),
    Option(
        "jobs",
        kinds.count(1, example=2),
        "let independent runs go side by side",
        ("rerun", "match", "baseline"),
        "check",
        default=1,
        ignored_by=("resume", "audit", "record"),
    ),
    Option(
        "cold",
        SWITCH,
        "start a new interpreter for each run",
        ("check", *_COMPARING, "audit", "baseline", "bisect", "pytest"),
        "training",
        default=False,
        # It always starts cold.
        ignored_by=("record",),
    ),
    Option(
        "preload",
        kinds.names("MODULE", "pytorch_lightning"),
        "load these once for all runs and their processes, whatever comes before their import",
        ("check", *_COMPARING, "audit", "baseline"),
        "training",
        default=(),
        ignored_by=("record",),
    ),
    Option(
        "keep",
        kinds.path("DIR", "runs"),
        "keep the traces and the output of all runs there",
        (*_RUNNING, "pytest"),
        "front end",
    ),
    Option(
        "ray-address",
        kinds.text("ADDRESS", "127.0.0.1:6379"),
        "make the runs on this Ray cluster",
        (*_CLUSTERED, "pytest"),
        "front end",
    ),
    Option(
        "ray-resources",
        kinds.AMOUNTS,
        "what each run asks of that cluster, as in GPU=1,CPU=4 (default: CPU=1)",
        _CLUSTERED,
        "training",
        default={},
        argument="resources",
    ),
    Option(
        "json",
        kinds.path("FILE", "result.json"),
        "write the result as JSON too",
        _JUDGING,
        "front end",
    ),
    Option(
        "html",
        kinds.path("FILE", "result.html"),
        "write a page with pictures too",
        _JUDGING,
        "front end",
    ),
    Option(
        "no-config",
        SWITCH,
        "ignore [tool.harness] in pyproject.toml",
        COMMANDS,
        "front end",
        default=False,
        flag_only="the file would turn itself off",
    ),
)


def options_of(command: str) -> dict[str, Option]:
    """The options that have an effect on `command`, by name."""
    return {option.name: option for option in OPTIONS if command in option.commands}
