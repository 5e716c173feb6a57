"""What the launcher asks of the probe."""

import json
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .messages import Source

#: The pin for file-order that turns the file system's own order round.
REVERSED = -1

#: The last stage that compiled code goes through.
Stage = Literal["eager", "dynamo", "aot-autograd"]
#: Numbers for sources of nondeterminism: by cause id for all of a kind, or for one source alone.
#: Runs with the same number get the same from a source, and runs with another get something else.
Pins = dict[str | Source, int]


class Part(NamedTuple):
    """A part of the state that a replay can take over from another run."""

    #: A cause id, or "gradients".
    cause: str
    #: One RNG, by its name in that run. Without it, all RNGs of the cause's library.
    rng: str | None = None


class Followed(NamedTuple):
    """A value that enters the first step after a checkpoint, to be looked for line by line."""

    #: A setting, as in "lr", or a tensor, as in "0.weight:exp_avg".
    name: str
    #: For a tensor, the table that it is in and its number of elements.
    table: str = ""
    size: int = 0


class Watch(NamedTuple):
    step: int
    turn: int
    #: Try each operator this many more times on copies of its inputs, to see whether it repeats.
    tries: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The default is to watch and change nothing."""

    #: The run is interrupted as this step returns.
    interrupt_at: int | None = None
    #: "wait" for the launcher, raise an "exception", "kill-worker", or send a signal ("SIGUSR1").
    interrupt: str = "wait"
    #: Wait for the launcher before each change to the run's folder.
    wait_in_saves: bool = False
    #: The step after which the launcher ends the run.
    stop_at: int | None = None
    #: Or after so many seconds of training, and sooner if it has saved a checkpoint.
    seconds: float = 0.0
    #: End the run this many steps after its first checkpoint.
    stop_after_save: int | None = None
    #: Files that may hold a model count as that checkpoint once so many steps have changed one.
    stop_after_files: int | None = None
    #: Look at the run's folders after each step, to date the files of writers that no hook sees.
    looks: bool = False
    #: Make each step take this many times as long.
    slowdown: float = 1.0
    #: End the run once its weights differ from those in this trace.
    stop_unlike: str | None = None
    #: Whether the steps are hand-written updates or those of Keras. None if no run has shown it.
    infers_steps: bool | None = None
    #: In that case such steps interrupt nothing. The run is ended so many seconds after they would
    #: have, unless a torch optimizer has stepped by then.
    patience: float = 0.0
    #: The step that each checkpoint of earlier runs holds, by its content or else by its path.
    known_saves: dict[str, int] = field(default_factory=dict)

    #: The run's `{dir}`.
    directory: str = ""
    #: Its working folder, and with a private view of that, where the changes to it are kept.
    cwd: str = ""
    view: str = ""
    #: A project's root, and that of the copy of it in which the run takes place.
    moved: list[str] = field(default_factory=list)
    #: The root of a repository that has no private view. None of the user's files in it may change.
    spared: str = ""
    #: Checkpoints older than this time are the user's, unless they are `replaceable`.
    protect_before: float = 0.0
    replaceable: list[str] = field(default_factory=list)

    #: Record a little of each step, and the whole state only now and then.
    light: bool = False
    #: Inspect the training for an audit, and try its models on other inputs.
    inspects: bool = False
    #: Tell which options the script declares, and which files are its code.
    surveys: bool = False
    #: Tell where each package is imported from.
    tells_imports: bool = False

    deterministic: bool = False
    #: Perturb the weights before each step by this many times the size of rounding.
    perturbation: float = 0.0
    #: The sources of nondeterminism to take out of the run.
    pins: Pins = field(default_factory=dict)
    #: End the compilation of compiled code here.
    stage: Stage | None = None
    #: Keep the real state of the steps after the first of these and up to the second.
    keep: tuple[int, int] | None = None
    #: Batches and gradients are large, so they are kept for spans of their own.
    keep_batches: tuple[int, int] = (0, 0)
    keep_gradients: tuple[int, int] = (0, 0)
    #: Take these parts of the state over from that run.
    restore: list[Part] = field(default_factory=list)
    restore_from: str | None = None

    #: Note the lines that change these or an RNG, up to the next update: from the first step that
    #: is kept, or else from the first load.
    follow: list[Followed] | None = None
    #: Note every operator of one step.
    watch: Watch | None = None

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"pins": list(self.pins.items())})

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        fields = json.loads(text)
        fields["pins"] = {
            key if isinstance(key, str) else Source(*key): number for key, number in fields["pins"]
        }
        fields["restore"] = [Part(*part) for part in fields["restore"]]
        fields["follow"] = fields["follow"] and [Followed(*each) for each in fields["follow"]]
        fields["watch"] = fields["watch"] and Watch(*fields["watch"])
        return cls(**fields)
