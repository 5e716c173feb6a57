"""A restart after a crash, against the run that went on."""

import glob
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..checkpoints.discovery import Checkpoint
from ..compare.options import CompareOptions
from ..compare.traces import Groups, compare
from ..errors import NoVerdict
from ..launch.evidence import failure_of, output_end, require_sound
from ..launch.run import Run
from ..outputs.compare import FileOptions
from ..protocol.messages import Opened
from ..protocol.plan import Plan
from ..trace.events import INTERRUPT, SAVE
from ..training import Training, command_of, new_run
from . import crashes
from .experiment import Experiment, RepeatSecond
from .folder import CrashSnapshot, is_private
from .schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class Restart(Experiment):
    """The second run is the restart. It may have failed, which is for the check to judge."""

    checkpoint: Checkpoint = field()
    crash_step: int = field()
    training: Training
    #: False if the restart was crashed in its turn, and so ends early.
    is_complete: bool = True
    #: The checkpoint's path within `{dir}` or the working folder.
    name: Path = Path()
    #: How many folders lie between `{dir}` and the checkpoint.
    depth: int = 0
    #: What the crash left. A framework's own restart has none.
    snapshot: CrashSnapshot | None = None
    repeat_crash: Callable[[Plan], tuple[Run, RepeatSecond]]
    repeat_restart: RepeatSecond

    @property
    def has_read_checkpoint(self) -> bool:
        """Whether the restart got that far, whatever became of it then."""
        trainings = self.second.trace.trainings
        began = min((each.started for each in trainings), default=math.inf)
        opened = (Path(e.path) for e in self.second.folder.posted(Opened) if e.time < began)
        return any(each.first_step > 1 for each in trainings) or any(map(self._has_state, opened))

    def _has_state(self, path: Path) -> bool:
        """The crash may also have left a cache of the data, which any start would read."""
        survey = self.snapshot.survey if self.snapshot else None
        if not survey or path not in survey.files or path.is_relative_to(self.checkpoint.path):
            return True
        part = survey.parts.get(path)
        return part is not None and (part.has_weights or part.has_optimizer)

    def repeat(self, plan: Plan) -> tuple[Run, RepeatSecond]:
        return self.repeat_crash(plan)

    def adopt(self, first: Run, second: Run, repeat_second: RepeatSecond) -> Self:
        require_sound(first, "the run")
        require_sound(second, "the restart")
        return replace(self, first=first, second=second, repeat_restart=repeat_second)

    @property
    def unperturbed(self) -> Run:
        return self.second

    def perturb(self, size: float) -> Run:
        return self.repeat_second(replace(self.second.plan, perturbation=size))

    def repeat_second(self, plan: Plan) -> Run:
        # Unlike the restart itself, its repetition is not crashed again.
        return require_sound(self.repeat_restart(replace(plan, interrupt_at=None)), "the restart")

    def release(self) -> None:
        super().release()
        if self.snapshot:
            self.snapshot.discard()


def run_restarts(training: Training, schedule: Schedule) -> Iterator[Restart]:
    """Crash one training as scheduled, and give each restart before the next is made.

    Raises NoVerdict if a run does not reach its crash, or leaves no checkpoint to restart from.
    """
    if schedule.how == "kill-worker":
        yield _kill_worker(training, schedule.steps[0])
        return
    restarts = _crash(training, schedule)
    first = next(restarts)
    if pattern := _folder_pattern(first):
        by_folder = _crash(replace(training, checkpoint=pattern), schedule)
        if _progress(retry := next(by_folder)) > _progress(first):
            first, restarts = retry, by_folder
    yield first
    yield from restarts


def _folder_pattern(restart: Restart) -> str | None:
    """A checkpoint in a folder of its own may be named either way, and only the script knows."""
    training, snapshot = restart.training, restart.snapshot
    is_named = command_of(training, restart=True).mentions("checkpoint")
    is_guessed = is_named and not training.checkpoint
    if not (is_guessed and snapshot and restart.depth) or all(_progress(restart)):
        return None
    # A relative pattern would match at any depth, and so the file again.
    is_inside = snapshot.survey.directory in restart.checkpoint.path.parents
    return ("{dir}" if is_inside else glob.escape(str(snapshot.survey.cwd))) + "/*" * restart.depth


def _progress(restart: Restart) -> tuple[bool, bool]:
    """Whether it has read the checkpoint, and whether it then works."""
    run, has_read = restart.second, restart.has_read_checkpoint
    return has_read, has_read and (bool(run.trace.trainings) or not failure_of(run))


def _crash(training: Training, schedule: Schedule) -> Iterator[Restart]:
    steps, how = schedule.steps, schedule.how
    for index, (crash, run) in enumerate(crashes.crash_restarts(training, schedule)):
        checkpoint = crash.snapshot.checkpoint
        assert run
        assert checkpoint
        if not index and how != "pause":
            _require_same_start(crash.reference, crashes.last_attempts(crash.crashed))

        def repeat_crash(plan: Plan, count: int = index + 1) -> tuple[Run, RepeatSecond]:
            *_, (last, _) = crashes.crash_restarts(training, schedule.up_to(count), plan)
            return last.reference, lambda then: last.restart(then, "replay")

        survey = crash.snapshot.survey
        is_own = is_private(checkpoint.path, survey)
        name = survey.name(checkpoint.path)
        event = "crash" if how == "pause" else how
        event += " again" if index and schedule.adds_second else ""
        is_complete = how == "pause" or index == len(steps) - 1
        yield Restart(
            first=crash.reference,
            second=run,
            options=CompareOptions(same_length=is_complete),
            files=FileOptions() if is_complete else None,
            context=f"{event} at {steps[index]}, restarted from {name}",
            checkpoint=checkpoint,
            crash_step=steps[index] if how == "pause" else crash.crashed.trace.last_step,
            training=training,
            is_complete=is_complete,
            depth=len(name.parts) - 1 if is_own else 0,
            name=name,
            snapshot=crash.snapshot,
            repeat_crash=repeat_crash,
            repeat_restart=crash.restart,
        )


def _kill_worker(training: Training, step: int) -> Restart:
    def kill(plan: Plan) -> Run:
        return crashes.kill_worker(training, step, plan)

    reference, run = training.run(), kill(Plan())
    _require_same_start(reference, crashes.first_attempts(run))
    killed = run.trace.events(INTERRUPT)[0].time
    saves = [
        e.details for e in run.trace.events(SAVE) if e.time < killed and e.details["holds_weights"]
    ]
    if not saves:
        raise NoVerdict(f"no checkpoint was saved before the kill after step {step}. Kill later")
    if not failure_of(run) and not any(each.identity.attempt for each in run.trace.trainings):
        raise NoVerdict(
            f"no step was made after the kill, yet the command succeeded{output_end(run)}"
        )
    save = saves[-1]
    return Restart(
        first=reference,
        second=run,
        context=f"worker killed at {step}, after the save of step {save['holds_step']}",
        checkpoint=Checkpoint(Path(save["path"] or "a checkpoint"), save["holds_step"], (save,)),
        name=Path(save["file"]),
        crash_step=step,
        training=training,
        repeat_crash=lambda plan: (new_run(training, "replay", plan), kill),
        repeat_restart=kill,
    )


def _require_same_start(reference: Run, crashed: Groups) -> None:
    options = CompareOptions(same_length=False)
    if difference := compare(reference.trace.groups, crashed, options).difference:
        raise NoVerdict(
            f"the training does not repeat itself: before the crash it differs from the "
            f"uninterrupted run at step {difference.step} ({difference.detail}). Make the rerun "
            "check pass first, or use the default kind of crash, which judges the restore alone"
        )
