"""What the processes of a run tell the launcher and each other. Each type has its own board."""

from typing import Any, Literal, NamedTuple

Change = Literal["write", "replace", "move", "remove"]

#: The last stage of a save: the training has gone on to its next step.
AFTER_SAVE = "after the save"


class Point(NamedTuple):
    """A moment at which the probe waits for the launcher."""

    #: At "share", a process on a cluster waits for `{dir}` to be the same on all nodes.
    kind: Literal["crash", "stop", "refusal", "save", "share"]
    #: These two tell apart the points that one process reaches alone, and more than once.
    pid: int = 0
    serial: int = 0
    #: How far a save has come, in words.
    stage: str = ""


class Arrival(NamedTuple):
    point: Point
    pid: int
    #: How many processes are expected at this point.
    ranks: int
    time: float


class Saved(NamedTuple):
    """A checkpoint with this content id holds that step."""

    content: str
    step: int


class EnoughSaves(NamedTuple):
    """From the launcher: the run need not wait in its saves any more."""


class Refusal(NamedTuple):
    """The run was about to change a checkpoint of the user's, and waits to be ended."""

    change: Change
    path: str
    where: str | None


class Written(NamedTuple):
    """A file or folder that the run wrote, and that is therefore not the user's."""

    path: str
    time: float
    where: str | None


class Reused(NamedTuple):
    """The run has read a file that an earlier run had left outside `{dir}`."""

    path: str


class Inherited(NamedTuple):
    """Before its first step, a run that is no restart has loaded a model that it did not write."""

    path: str
    has_optimizer: bool
    #: Otherwise an earlier run has left it.
    is_users: bool


class Temporary(NamedTuple):
    """A folder that the script would remove as it ends, and that a kill leaves behind."""

    path: str


class Source(NamedTuple):
    """One source of nondeterminism that a replay used: a user's line, or else the global RNG."""

    cause: str
    where: str | None


class LibrarySource(NamedTuple):
    """The line of an installed package through which that source was used."""

    cause: str
    where: str | None
    library_line: str


class Seeded(NamedTuple):
    """The script gave a seed to the global RNG of this cause."""

    cause: str
    where: str
    #: Whether it had been drawn from by then, and the line that had built the first model.
    was_drawn: bool
    model: str | None


class Trail(NamedTuple):
    """One entry in the history of the state that a replay follows."""

    rank: int
    #: A moment of the training, or what a line did to `name`. With "held" it is in what was saved.
    kind: Literal[
        "begin", "save", "pass", "entering", "end", "held", "found", "seeded", "set", "changed"
    ]
    #: An RNG, or one of the plan's `follow`.
    name: str = ""
    #: The RNG's digest. For the others, the values or digests of all that may be it, one to a line.
    value: str = ""
    where: str | None = None
    library_line: str | None = None
    #: The function or class that the line called.
    by: str | None = None
    without_gradients: bool = False


class Compiled(NamedTuple):
    """A replay began to compile the code that this line calls."""

    where: str | None


class IdleOptimizer(NamedTuple):
    """A backward pass came while a torch optimizer had not stepped yet, so no step was inferred."""


class Declared(NamedTuple):
    """The options of a parser that the script has used, each as the fields of a ScriptOption."""

    options: list[Any]


class OwnCode(NamedTuple):
    """The Python files of a training's process that are not installed."""

    files: list[str]


class Imported(NamedTuple):
    """The script, or a module that is in no package other than a namespace, with its real file."""

    name: str
    file: str


class Opened(NamedTuple):
    """A restart is about to read a model's file that the crash has left."""

    path: str
    time: float


class LastStep(NamedTuple):
    """The time budget is spent, and all ranks are to stop at this step. The first counts."""

    step: int


class DriverConnected(NamedTuple):
    """The script has connected to the cluster as a Ray driver."""


class RayStarted(NamedTuple):
    """The run has started a node of Ray, whose workers therefore inherit the probe."""

    session: str


class Learned(NamedTuple):
    """An import of a program's prologue, as the fields of a `warm.Import`."""

    program: str
    pid: int
    statement: list[Any]


class StandsFor(NamedTuple):
    """A process of the run has been replaced by a fork, and passes its signals on."""

    proxy: int
    fork: int


class Misled(NamedTuple):
    """Only so many of the imports that were loaded for a program came as they were to."""

    program: str
    imports: int


Message = (
    Learned
    | Misled
    | StandsFor
    | Arrival
    | Saved
    | EnoughSaves
    | Refusal
    | Written
    | Reused
    | Inherited
    | Temporary
    | Source
    | LibrarySource
    | Seeded
    | Trail
    | Compiled
    | IdleOptimizer
    | Declared
    | OwnCode
    | Imported
    | Opened
    | LastStep
    | DriverConnected
    | RayStarted
)
