"""Two runs that diverge, and the rules that turn each part of the state at fault into a cause."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..causes import CAUSES, cause
from ..checkpoints.discovery import Checkpoint
from ..compare.group import Comparison
from ..launch.run import Run
from ..protocol.plan import Part
from ..trace.events import INTERRUPT, ITERATOR, Event, Pass
from ..trace.rngs import ON_DEVICES, TORCH, Rng, RngStates
from ..verdict import Cause, Difference
from ..wording import counted
from .advice import Restarted, loop_of
from .batches import current_pass, step_with_data_of, steps_around
from .fates import Fates, Story
from .state import BUFFERS, DATA, rng_part

_TENSORS = ("weights", "buffers", "optimizer-state", "side-state")
_NARROW = {"float16", "bfloat16"}
# Rounding to either of those moves a tensor by less than this share of its size.
_NARROWING = 0.02
_DEVICE_FIXES = {
    name: f"save torch.{Rng.named(name).device}.get_rng_state() of the model's device as well as "
    "torch.get_rng_state(), on every rank, and restore both last, just before training goes on"
    for name in ON_DEVICES
}


@dataclass
class Divergence:
    """Two runs that differ. `checkpoint` is what the second restarted from, if it did."""

    reference: Run
    other: Run
    comparison: Comparison
    checkpoint: Checkpoint | None = None
    _stories: dict[str, Story] = field(default_factory=dict)
    _has_private_rng: bool = False

    def misleading_parts(self) -> set[Part]:
        """After a save in the middle of a step, the restart sees only the rest of that step.

        So its batches are fewer, and its RNGs and buffers further on, even if they were restored.
        """
        if not (self.checkpoint and self.checkpoint.mid_step):
            return set()
        saved = RngStates.of(self.checkpoint.saves[0])
        restored = (name for states in self.restart_rngs() for name in saved.equal_in(states))
        parts = {DATA, *map(rng_part, restored)}
        # Buffers that were restored have caught up by the end of the step.
        return parts if self.comparison.clue("buffers") else parts | {BUFFERS}

    def restart_rngs(self) -> list[RngStates]:
        """List the moments at which a restart's RNGs may still be as it restored them."""
        restart = self.other.trace.last_attempts[0]
        passes = restart.events(ITERATOR)
        return [next(restart.steps()).rngs, *(RngStates.of(each.details) for each in passes)]

    def passes(self, run: Run) -> list[Event[Pass]]:
        """List one run's passes over the loaders that the differing step trained on."""
        rows = self.comparison.rows
        step = rows[run is self.other][0] if rows else None
        used = {batch.loader for batch in step.batches} if step else set()
        return [e for e in run.trace.events(ITERATOR, rank=0) if e.details["loader"] in used]

    def causes(
        self, parts: dict[Part, Difference], confirmed: set[Part], fates: Fates | None = None
    ) -> list[Cause]:
        """Name the parts, each given with the clue that led to it, in one cause for each id."""
        merged: dict[str, Cause] = {}
        for part, clue in parts.items():
            found = next(filter(None, (rule(self, part, clue) for rule in RULES)), None)
            new = replace(found or self.plain_cause(part, clue), confirmed=part in confirmed)
            if new.id == part.cause and fates and (story := fates.of(part)):
                new = _told(new, story, keeps_detail=not part.rng)
                self._stories.setdefault(new.id, story)
            self._has_private_rng |= bool(part.rng and Rng.named(part.rng).where)
            old = merged.setdefault(new.id, new)
            if new.detail not in old.detail:
                merged[new.id] = replace(old, detail=f"{old.detail}; {new.detail}")
            if new.fix in _DEVICE_FIXES.values():
                merged[new.id] = replace(merged[new.id], fix=new.fix)
        return list(merged.values())

    def advise(self, causes: list[Cause]) -> list[Cause]:
        """Fit the fixes for a restart to what it does, and fold the symptoms of a wrong count."""
        if not (self.checkpoint and self.comparison.sides):
            return causes
        passes, loop = self.current_passes(), loop_of(self.other)
        restarted = Restarted(
            loop,
            has_loader=any(passes),
            is_mid_epoch=bool(passes[0] and passes[0].step < self.checkpoint.step),
            has_private_rng=self._has_private_rng,
            has_ranks=len(self.comparison.sides[1]) > 1,
        )
        causes = [self._with_library_line(each) for each in self._fold_counter(causes)]
        return restarted.advise(causes, self._stories)

    def current_passes(self) -> list[Event[Pass] | None]:
        """The start of the pass that each run's differing step trained on."""
        rows, sides = self.comparison.rows, self.comparison.sides
        if not (rows and sides):
            return [None, None]
        return [current_pass(side[0], row[0]) for side, row in zip(sides, rows, strict=True)]

    def _fold_counter(self, causes: list[Cause]) -> list[Cause]:
        """A restart that ends at another step has a wrong count, and so has all that goes by it."""
        ends = [run.trace.last_step for run in (self.reference, self.other)]
        is_cut = self.other.trace.events(INTERRUPT) or self.other.trace.manifest.ending == "stopped"
        symptoms = [each for each in causes if each.fate == "recomputed"]
        if ends[0] == ends[1] or is_cut or not symptoms:
            return causes
        count = counted(abs(ends[1] - ends[0]), "step")
        way = "repeats" if ends[1] > ends[0] else "skips"
        lines = [f"the restart {way} {count}, and so:", *(each.detail for each in symptoms)]
        root = cause("step-count", "\n".join(lines), where=symptoms[0].where, restart=True)
        return [root, *(each for each in causes if each not in symptoms and each.id != root.id)]

    def _with_library_line(self, found: Cause) -> Cause:
        """A line of the user's that only starts a trainer says little without the trainer's."""
        if found.fate or found.library_line:
            return found
        assert self.checkpoint
        seen = [*(e.details for e in self.current_passes() if e), *self.checkpoint.saves]
        seen = seen if found.id in ("data", "worker-rng") else list(self.checkpoint.saves)
        lines = (each.get("library_line") for each in seen if each["where"] == found.where)
        return replace(found, library_line=next(lines, None))

    def plain_cause(self, part: Part, clue: Difference) -> Cause:
        passes = self.passes(self.other) if part == DATA else []
        where = next(filter(None, (event.details["where"] for event in passes)), None)
        if not self.checkpoint:
            return cause(part.cause, clue.detail, where=where)
        detail = f"after the restart, at step {clue.step}, {clue.detail}"
        found = cause(part.cause, detail, where=where or self.checkpoint.where, restart=True)
        # Other samples may be another draw, or another place in the data.
        return replace(found, harm="unknown") if part == DATA else found


def _told(found: Cause, story: Story, *, keeps_detail: bool) -> Cause:
    return replace(
        found,
        detail=f"{story.text}\n{found.detail}" if keeps_detail else story.text,
        where=story.line.where,
        library_line=story.line.library_line,
        fate=story.fate,
    )


def rng_of_two_programs(divergence: Divergence, part: Part, clue: Difference) -> Cause | None:
    """An RNG differs without a restart, so the runs seed it or draw from it differently."""
    if divergence.checkpoint or not part.rng:
        return None
    fix = "seed it alike in both runs, and draw from it in the same order"
    return cause(part.cause, clue.detail, where=Rng.named(part.rng).where, fix=fix)


def persistent_workers(divergence: Divergence, part: Part, _: Difference) -> Cause | None:
    """Both runs begin an epoch alike, but the one that went on keeps its loader's workers.

    The restart draws a seed for new ones, which moves torch's RNG and changes the batches.
    """
    if not divergence.checkpoint or not (part == DATA or part.rng == TORCH):
        return None
    ours, theirs = (
        next((e.details for e in passes if e.step == divergence.checkpoint.step), None)
        for passes in map(divergence.passes, (divergence.reference, divergence.other))
    )
    if not (ours and theirs and ours["persistent"]):
        return None
    is_rng_lost = part.rng and ours["rng"][TORCH] != theirs["rng"][TORCH]
    if ours["epoch"] != theirs["epoch"] or is_rng_lost:
        return None
    detail = "persistent loader workers keep their generators, and a restart seeds new ones"
    return cause("worker-rng", detail, where=theirs["where"])


def other_sampler_epoch(divergence: Divergence, part: Part, _: Difference) -> Cause | None:
    """The sampler shuffles by its epoch, and the restart has told it another."""
    ours, theirs = divergence.current_passes()
    if not (divergence.checkpoint and part == DATA and ours and theirs):
        return None
    was, now = ours.details["epoch"], theirs.details["epoch"]
    if was is None or now is None or was == now:
        return None
    detail = f"the sampler's epoch is {now:g} after the restart, and was {was:g}"
    found = cause("data", detail, where=theirs.details["where"], restart=True)
    # Where the two runs end alike, the restart is at the right place of another shuffle.
    ends = {run.trace.last_step for run in (divergence.reference, divergence.other)}
    return replace(found, harm="draw") if len(ends) == 1 else replace(found, fate="recomputed")


def other_place_in_data(divergence: Divergence, part: Part, clue: Difference) -> Cause | None:
    """The restart's batch is one that the other run has at another step."""
    rows, sides = divergence.comparison.rows, divergence.comparison.sides
    if not (divergence.checkpoint and part == DATA and rows and sides):
        return None
    step = rows[1][0]
    if step.number != clue.step or not (
        number := step_with_data_of(step, steps_around(sides[0][0], step.number))
    ):
        return None
    detail = f"after the restart, step {step.number} trains on the batch of step {number}"
    return replace(divergence.plain_cause(part, clue), detail=detail, harm="learning")


def lost_cuda_rng(divergence: Divergence, part: Part, clue: Difference) -> Cause | None:
    """The GPU's RNG differs after a restart. torch.get_rng_state() does not include it."""
    fix = _DEVICE_FIXES.get(part.rng or "")
    found = lost_rng(divergence, part, clue) if fix else None
    return replace(found, fix=fix) if found and fix else None


def lost_private_rng(divergence: Divergence, part: Part, clue: Difference) -> Cause | None:
    """An RNG that the script made differs after a restart. Its library's calls do not save it."""
    where = Rng.named(part.rng).where if part.rng else None
    if not (where and (found := lost_rng(divergence, part, clue))):
        return None
    fix = CAUSES[found.id].private_restart_fix or found.fix
    maker = loop_of(divergence.reference)["rng_makers"].get(part.rng or "")
    return replace(found, where=where, library_line=maker, fix=fix)


def lost_rng(divergence: Divergence, part: Part, _: Difference) -> Cause | None:
    """An RNG differs after a restart, so the checkpoint lacks it or something draws in between."""
    if not (divergence.checkpoint and part.rng):
        return None
    detail = f"{Rng.named(part.rng).title} is in another state after the restart"
    return cause(part.cause, detail, where=divergence.checkpoint.where, restart=True)


def narrowed_state(divergence: Divergence, part: Part, clue: Difference) -> Cause | None:
    """State comes back slightly off, and has been in a 16-bit type that training does not use."""
    checkpoint, rows = divergence.checkpoint, divergence.comparison.rows
    if not (checkpoint and rows) or part.cause not in _TENSORS:
        return None
    if clue.distance is None or clue.distance > _NARROWING:
        return None
    used, now = ({column.dtype for column in getattr(row[0], clue.aspect).layout} for row in rows)
    stored = {dtype for save in checkpoint.saves for dtype in save["dtypes"]}
    if not (narrow := ((stored | now) - used) & _NARROW):
        return None
    detail = f"{clue.name} has passed through {min(narrow)} on its way into the restart"
    return cause("dtype", detail, where=checkpoint.where, restart=True)


def empty_optimizer_state(divergence: Divergence, part: Part, clue: Difference) -> Cause | None:
    """The restart lacks entries of the optimizer's state altogether, so they were never loaded."""
    checkpoint, rows = divergence.checkpoint, divergence.comparison.rows
    if not (checkpoint and rows) or part.cause != "optimizer-state" or clue.distance is not None:
        return None
    ours, theirs = (row[0] for row in rows)
    lost = [name.rpartition(":") for name in ours.optimizer_in if name not in theirs.optimizer_in]
    if not lost:
        return None
    kinds = ", ".join(dict.fromkeys(kind.partition(".")[0] for _, _, kind in lost))
    names = {name for name, _, _ in lost}
    is_own = not ours.gradients or not names.isdisjoint(ours.gradients)
    owner = ours.optimizer if is_own else "another optimizer's"
    detail = f"{owner} {kinds} of {counted(len(names), 'parameter')} is empty after the restart"
    return cause(part.cause, detail, where=checkpoint.where, restart=True)


#: The first that fires names the part. Without any, it is the cause of the same name.
RULES: tuple[Callable[[Divergence, Part, Difference], Cause | None], ...] = (
    rng_of_two_programs,
    persistent_workers,
    other_sampler_epoch,
    other_place_in_data,
    lost_cuda_rng,
    lost_private_rng,
    lost_rng,
    narrowed_state,
    empty_optimizer_state,
)
