"""Whether a run can serve as evidence, and if not, why."""

import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path

from ..errors import NoVerdict
from ..masking import masked
from ..protocol.cluster import JOINED
from ..protocol.messages import Inherited, Refusal
from ..trace.events import LOAD, SAVE
from ..trace.evidence import Evidence
from ..trace.reader import Trace
from ..trace.spoilt import spoilt_weights
from ..wording import first_of
from .deaths import hidden_death, was_abandoned
from .leftovers import own_folder_remedy, why_finished
from .run import Run
from .used import find_unseen

# Fewer calls after the last step are those of optimizers that take turns, as a GAN's do.
_PHASE_TURNS = 6
_REMEDY = "Use another version of that library, and please report this"
_REACH = (
    "The probe comes in through PYTHONPATH, so a wrapper must add to that, as in "
    "PYTHONPATH=src:$PYTHONPATH, and start Python 3.11 or newer without -I, -E or -S"
)
_STEP = (
    "A step is a call of a torch.optim or Keras optimizer, or a change of the weights in place "
    "after a backward pass. Any other loop has to call harness.mark_step"
)
_TAIL_BYTES = 16_000
_TAIL_LINES = 15
_PROBE = re.escape(str(Path(__file__).parents[1] / "probe"))
_OWN_FRAMES = re.compile(
    rf'(?m)^((?:\[rank\d+\]: )?)  File "(?:{_PROBE}.*|<string>", line 1, in <module>)\n'
    r"(?:\1    .*\n)*"
)
# What torchrun prints after this line would crowd out the error of the rank.
_TORCHRUNS_END = re.compile(r"(?s)(.*api\.py:\d+\] failed \(exitcode[^\n]*).*")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


def problem_with(run: Run, *, complete: bool = True) -> str | None:
    """Why nothing can be concluded from this run. One that was crashed is not `complete`."""
    return next(_problems(run, complete), None)


def require_sound(run: Run, title: str, *, complete: bool = True) -> Run:
    """Give `run` back, or raise NoVerdict with its problem. `title` names the run there."""
    __tracebackhide__ = True
    if problem := problem_with(run, complete=complete):
        raise NoVerdict(f"{title} {problem}")
    return run


def require_fresh_start(first: Run, second: Run) -> None:
    """Raise NoVerdict if the second run began from a checkpoint that the first one wrote."""
    saved = {e.details["content"] for e in first.trace.events(SAVE) if e.step}
    started = min((training.started for training in second.trace.trainings), default=float("inf"))
    for event in second.trace.events(LOAD):
        if event.details["content"] in saved and event.time < started:
            path = event.details["path"]
            raise NoVerdict(
                f"the second run loaded {path or 'a checkpoint'}, which the first one wrote. "
                f"{own_folder_remedy(second, path)}"
            )


def require_finite(*runs: Run) -> None:
    """Raise NoVerdict if a training has NaN in its weights from its first step on."""
    for training in (each for run in runs for each in run.trace.trainings):
        step = next(training.steps())
        if names := spoilt_weights(step):
            raise NoVerdict(
                f"the weights hold NaN or infinity from step {step.number} on "
                f"({first_of(names)}). Such runs agree whatever they compute, so there is "
                "nothing to compare. Mend that first; `harness audit` says where it came in"
            )


def failure_of(run: Run) -> str | None:
    """How the command itself went wrong, with the end of its output."""
    manifest = run.trace.manifest
    errors = [training.error for training in run.trace.last_attempts if training.error]
    if manifest.ending == "timed out":
        reason = f"timed out after {manifest.seconds:.0f} s; raise the timeout or limit the steps"
    elif manifest.ending == "hung":
        reason = (
            "hangs: for a long time it recorded nothing, printed nothing and computed nothing. "
            "If it rightly waits, give it a timeout"
        )
    elif manifest.ending != "exited":
        # The first node to be stopped may take the others with it.
        is_judged = manifest.ending == "stopped" and not run.is_part
        if not (death := is_judged and hidden_death(run.trace)):
            return None
        reason = f"{death}, and went on"
    elif (status := manifest.exit_status or 0) < 0:
        reason = f"was killed by a signal ({signal.strsignal(-status)})"
        reason += ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    elif status:
        reason = f"exited with status {status}"
    elif errors:
        reason = f"exited with status 0, but its training loop ended in {masked(errors[0])}"
    elif death := hidden_death(run.trace):
        reason = f"{death}. The command hid that with exit status 0, as a pipe does"
    elif was_abandoned(run.trace):
        reason = "ended while its training still ran in the background. Have the command wait"
    else:
        return None
    return f"{reason}{output_end(run)}"


def harness_problem(run: Run) -> str | None:
    """How the harness stopped the run or failed it. Then the script is not to blame."""
    for action, path, where in run.folder.posted(Refusal):
        verb = "delete" if action == "remove" else "move" if action == "move" else "overwrite"
        return (
            f"was stopped before it could {verb} {path}{f' ({where})' if where else ''}, "
            f"which was there before the check. {own_folder_remedy(run, path)}"
        )
    if harmed := run.effects.harmed:
        return (
            f"does not count, since your {first_of(harmed)} changed while it ran. "
            f"{own_folder_remedy(run, None)}"
        )
    for fault in run.trace.faults:
        return f"could not be recorded. If the disk is not full, please report this: {fault}"
    for unseen in find_unseen([Evidence.STEPS], run):
        return f"could not be recorded, since its steps were not seen: {unseen.reason}. {_REMEDY}"
    for unseen in find_unseen([Evidence.TRAININGS], run):
        return f"could not be recorded in full, since {unseen.reason}. {_REACH}"
    plan = run.plan
    if plan.pins or plan.perturbation or plan.keep or plan.restore or plan.stage or plan.watch:
        for unseen in find_unseen([Evidence.REPLAY], run):
            return f"could not be steered as the check needs: {unseen.reason}. {_REMEDY}"
    return None


def output_end(run: Run) -> str:
    if not run.folder.output.is_file():
        return ""
    with run.folder.output.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = _OWN_FRAMES.sub("", file.read().decode(errors="replace"))
    text = found[1] if (found := _TORCHRUNS_END.match(text)) else text
    # Of a progress bar, only what was drawn last.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
    lines = [line for line in lines if line.strip()][-_TAIL_LINES:]
    shown = [masked(_TERMINAL_CODES.sub("", line)[:1000])[:300] for line in lines]
    if not shown:
        return ". It printed nothing."
    return ". Its output ends:\n" + "\n".join(f"| {line}" for line in shown)


def _problems(run: Run, complete: bool) -> Iterator[str]:
    trace = run.trace
    if problem := harness_problem(run):
        yield problem
    if trace.manifest.ending == "stalled":
        yield "has ranks that do not reach the same step. Give every rank as many batches"
    if (complete or trace.manifest.ending in ("timed out", "hung")) and (
        failure := failure_of(run)
    ):
        yield failure
    if not trace.trainings:
        yield f"recorded no step{_why_no_step(run)}{output_end(run)}"
    if not all(any(step.weights for step in each.steps()) for each in trace.trainings):
        yield "recorded steps, but no weights. Give harness.mark_step the tensors that are trained"
    if trace.cut_off and complete and trace.manifest.ending == "exited":
        yield f"left an incomplete trace, {trace.cut_off[0]}. Is the disk full?"
    if not run.is_part and (missing := missing_rank(trace)):
        yield (
            f"recorded nothing from {missing}. Every rank must keep PYTHONPATH, step an "
            "optimizer, and run on this machine; on several, use `harness record` on each"
        )


def _why_no_step(run: Run) -> str:
    if any(each.reason == JOINED for each in run.trace.unseen):
        return f", since {JOINED}"
    if not (reason := why_finished(run)):
        return (
            f". {_STEP}. The probe comes in through PYTHONPATH, so the command must keep that, and "
            "use Python 3.11 or newer without -I, -E or -S"
        )
    # Bare weights may as well be pretrained ones, for a loop whose steps are not seen.
    is_plain = any(each.has_optimizer or not each.is_users for each in run.folder.posted(Inherited))
    return f" after {reason}" if is_plain else f" after {reason}. {_STEP}"


def uncounted_phase(run: Run) -> str:
    """For a message about a run that ends earlier than its user thinks."""
    turns = max((each.last_turn for each in run.trace.trainings), default=0)
    if turns < _PHASE_TURNS:
        return ""
    return (
        f". Another optimizer then steps {turns} times, but the first one sets the count for as "
        "long as the script holds it"
    )


def missing_rank(trace: Trace) -> str | None:
    """The first that there is no trace of, as "rank 2 of 4"."""
    for group in trace.groups.values():
        if missing := set(range(group[0].ranks)) - {each.identity.rank for each in group}:
            return f"rank {min(missing)} of {group[0].ranks}"
    return None
