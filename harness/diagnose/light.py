"""Names a difference that came about in light steps, as far as those show it."""

from collections.abc import Callable

from ..causes import SHOWN_BY, cause
from ..compare.coverage import Coverage
from ..trace.events import ITERATOR
from ..trace.rngs import TORCH, TORCH_GLOBALS, Rng
from ..verdict import Cause, Difference
from .divergence import Divergence

_CAUSE_OF = {"settings": "learning-rate", "scaler": "grad-scaler", "mode": "train-mode"}


def cause_between_full_steps(divergence: Divergence) -> Cause:
    """By the first rule that fires."""
    light, difference = divergence.comparison.light, divergence.comparison.difference
    assert light
    assert difference
    first = {clue.aspect: clue for clue in light.clues if clue.step == light.clues[0].step}
    if found := next(filter(None, (rule(divergence, light, first) for rule in RULES)), None):
        return found
    lines = [f"at step {clue.step}, {clue.detail}" for clue in first.values()]
    lines = lines or ["the losses, the rates and the model's inputs agree until then"]
    lines += [f"by step {clue.step}, {clue.detail}" for clue in (light.later or [])[:3]]
    return cause("unknown", "\n".join(lines), fix=_record_in_full(light.span(difference)[0]))


def on_another_rank(divergence: Divergence) -> Cause:
    assert divergence.comparison.difference
    detail = "rank 0 begins the step alike, and the other ranks have not recorded it in full"
    return cause("unknown", detail, fix=_record_in_full(divergence.comparison.difference.step))


def _record_in_full(step: int) -> str:
    return f"record both runs without --light, from a checkpoint before step {step}"


#: What differs in the first light step in which anything does, by its aspect.
First = dict[str, Difference]


def other_state(divergence: Divergence, light: Coverage, first: First) -> Cause | None:
    """State besides the weights differs, and the weights did not before it."""
    difference = divergence.comparison.difference
    assert difference
    record = SHOWN_BY.get(difference.aspect)
    if not record or difference.aspect.startswith("weights"):
        return None
    return cause(record.id, difference.detail)


def other_setting(divergence: Divergence, light: Coverage, first: First) -> Cause | None:
    """The first thing to differ is one that a light step has under its own name."""
    clue = next((first[aspect] for aspect in _CAUSE_OF if aspect in first), None)
    return _at(divergence, _CAUSE_OF[clue.aspect], clue) if clue else None


def other_shuffle(divergence: Divergence, light: Coverage, first: First) -> Cause | None:
    """The inputs differ as a pass begins whose order is drawn from another state of torch's RNG."""
    if not ("inputs" in first and (sides := divergence.comparison.sides)):
        return None
    begun = [
        [e.details for e in side[0].events(ITERATOR) if e.step == first["inputs"].step - 1]
        for side in sides
    ]
    ours, theirs = ([p for p in passes if p["shuffles"] and p["epoch"] is None] for passes in begun)
    if not (ours and theirs) or ours[-1]["rng"][TORCH] == theirs[-1]["rng"][TORCH]:
        return None
    detail = f"{Rng.named(TORCH).title} is in another state as the loader shuffles for step "
    return cause("rng-torch", f"{detail}{first['inputs'].step}", where=theirs[-1]["where"])


def other_given_inputs(divergence: Divergence, light: Coverage, first: First) -> Cause | None:
    """The inputs differ first, and the RNGs, which might have made them so, still agree later."""
    if "inputs" not in first or "passes" in first or light.later is None:
        return None
    if any(clue.aspect == "rng" for clue in light.later):
        return None
    return _at(divergence, "data", first["inputs"])


def other_dropout(divergence: Divergence, light: Coverage, first: First) -> Cause | None:
    """Equal inputs give another loss in a model that draws, and only torch's RNG differs since."""
    if first.keys() != {"loss"} or not (light.draws and light.later):
        return None
    if not all(clue.aspect == "rng" and clue.name in TORCH_GLOBALS for clue in light.later):
        return None
    loss, rng = first["loss"], light.later[0]
    detail = f"at step {loss.step}, {loss.detail}, and by step {rng.step}, {rng.detail}"
    return cause("rng-torch", detail, fix="draw from it in the same order in both runs")


def _at(divergence: Divergence, id: str, clue: Difference) -> Cause:
    place = f" ({clue.training})" if clue.training else ""
    detail = f"at step {clue.step}, {clue.detail}{place}"
    return cause(id, detail, restart=divergence.checkpoint is not None)


#: The first that fires names the cause.
RULES: tuple[Callable[[Divergence, Coverage, First], Cause | None], ...] = (
    other_state,
    other_setting,
    other_shuffle,
    other_given_inputs,
    other_dropout,
)
