"""Rules that choose the parts of the state to blame where no replay can try them.

Between any two runs, some RNG differs that nothing draws from, and other state differs as a
consequence. So an RNG is blamed only if a rule sees a way from it to the divergence, and other
state is blamed unless a rule sees that it merely follows.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from ..compare.align import paired_tensors
from ..protocol.plan import Part
from ..trace.events import LOAD, WORKER
from ..trace.rngs import TORCH, TORCH_GLOBALS, Rng
from ..verdict import Difference
from .rngs import RngAnalysis
from .state import BUFFERS, DATA, WEIGHTS, rng_part, suspects

#: Each part with the clue that led to it.
Blamed = dict[Part, Difference]

# Weights from two seeds are further apart than this.
_UNRELATED = 0.1


class Revision(NamedTuple):
    blamed: Blamed
    cleared: Collection[Part] = ()


def blame(analysis: RngAnalysis) -> Blamed:
    """Start from the state that differs, save for the RNGs, and let each rule revise that."""
    found = suspects(analysis.divergence.comparison)
    blamed = {part: clue for part, clue in found.items() if not part.rng}
    for rule in RULES:
        if revision := rule(analysis, blamed):
            kept = {part: clue for part, clue in blamed.items() if part not in revision.cleared}
            blamed = kept | revision.blamed
    return blamed


def rng_in_workers(analysis: RngAnalysis, _: Blamed) -> Revision | None:
    """The data differs, and so does an RNG that the loader's workers draw from and do not seed."""
    return _blame_rngs(analysis, analysis.in_workers) if analysis.could_data_be_drawn else None


def rng_behind_data(analysis: RngAnalysis, _: Blamed) -> Revision | None:
    """The data differs, and so does an RNG that moves between steps, as for augmentation."""
    return _blame_rngs(analysis, analysis.in_use) if analysis.could_data_be_drawn else None


def torch_behind_loader(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """The data differs, and its loader took its shuffle or its workers' seeds from torch's RNG.

    A loader with a torch RNG of its own, or with a DistributedSampler, takes neither from there.
    """
    rngs = [Rng.named(part.rng) for part in blamed if part.rng]
    if any(rng.library == TORCH and rng.where for rng in rngs):
        return None
    if not analysis.could_data_be_drawn or analysis.pass_states < 2:
        return None
    ours, theirs = (event.details for event in analysis.passes if event)
    shuffles = ours["shuffles"] and ours["epoch"] is None
    seeds_workers = ours["workers"] and analysis.divergence.other.trace.events(WORKER)
    if ours["label"] != theirs["label"] or not (shuffles or seeds_workers):
        return None
    return _blame_rngs(analysis, [TORCH])


def data_without_rng(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """The loader's batches differ, and no rule before this one has found an RNG behind them."""
    if "data" not in analysis.data or any(part.rng for part in blamed):
        return None
    return Revision({DATA: analysis.data["data"]})


def torch_behind_dropout(analysis: RngAnalysis, _: Blamed) -> Revision | None:
    """Both forward passes draw from torch's RNG, as dropout does, and its state differs.

    It does not count if it was equal before the batch was fetched: a loader that starts at another
    place moves it too.
    """
    if not (all(step.draws for step in analysis.steps) and analysis.could_gradients_be_drawn):
        return None
    if analysis.data and (analysis.was_torch_restored or analysis.pass_states == 1):
        return None
    return _blame_rngs(analysis, TORCH_GLOBALS)


def copies_of_weights(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """The first weights differ, and so does what was copied from them or drawn along with them."""
    if not _start_from_other_weights(analysis, blamed):
        return None
    return _clear(blamed, [BUFFERS, Part("side-state")])


def draws_of_another_model(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """Weights of other shapes take other numbers of draws, so one seed leads to other states."""
    if not (_start_from_other_weights(analysis, blamed) and analysis.has_other_model):
        return None
    return _clear(blamed, map(rng_part, TORCH_GLOBALS))


def weights_from_another_seed(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """The same model starts from unrelated weights and another state of torch's RNG.

    Weights that were loaded owe nothing to the seed, though a new layer on top of them does.
    """
    if not _start_from_other_weights(analysis, blamed) or analysis.has_other_model:
        return None
    if TORCH not in analysis.differing or (blamed[WEIGHTS].distance or 0) < _UNRELATED:
        return None
    pairs = paired_tensors(*(step.weights_in for step in analysis.steps)).values()
    loaded = any(e.time <= t.started for t in analysis.trainings for e in t.events(LOAD))
    if loaded and not any(x.bitwise_equal(y) for x, y in pairs):
        return None
    return Revision({rng_part(TORCH): analysis.differing[TORCH]}, [WEIGHTS])


def rng_behind_gradients(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """Nothing differs but an RNG that moves between steps, as for noise in the loss."""
    if blamed or analysis.data or not analysis.could_gradients_be_drawn:
        return None
    return _blame_rngs(analysis, analysis.in_use)


def overwritten_buffers(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """Buffers enter the step differently and leave it alike, as a cache does, and more differs."""
    if len(blamed) < 2 or analysis.divergence.comparison.clue("buffers"):
        return None
    return _clear(blamed, [BUFFERS])


def rest_of_a_step(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """A restart from the middle of a step has fewer batches, and state that is further on."""
    return _clear(blamed, analysis.divergence.misleading_parts())


def batches_of_another_window(analysis: RngAnalysis, blamed: Blamed) -> Revision | None:
    """A restart makes another number of backward passes for a step, so its batches differ too."""
    ours, theirs = (len(step.losses) for step in analysis.steps)
    return _clear(blamed, [DATA]) if analysis.divergence.checkpoint and ours != theirs else None


def _start_from_other_weights(analysis: RngAnalysis, blamed: Blamed) -> bool:
    return WEIGHTS in blamed and not analysis.divergence.checkpoint


def _blame_rngs(analysis: RngAnalysis, names: Iterable[str]) -> Revision | None:
    found = {rng_part(n): analysis.differing[n] for n in names if n in analysis.differing}
    return Revision(found) if found else None


def _clear(blamed: Blamed, parts: Iterable[Part]) -> Revision | None:
    found = blamed.keys() & set(parts)
    return Revision({}, found) if found else None


#: All are asked in turn, and each sees what those before it have left.
RULES: tuple[Callable[[RngAnalysis, Blamed], Revision | None], ...] = (
    rng_in_workers,
    rng_behind_data,
    torch_behind_loader,
    data_without_rng,
    torch_behind_dropout,
    copies_of_weights,
    draws_of_another_model,
    weights_from_another_seed,
    rng_behind_gradients,
    rest_of_a_step,
    batches_of_another_window,
    overwritten_buffers,
)
