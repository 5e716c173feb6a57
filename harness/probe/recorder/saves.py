"""What one training's saves hold, and which of them its loads come from."""

from collections import deque

from ...protocol.messages import Saved
from ...trace.events import SavedState
from ...trace.files import content_id
from ..runtime import current
from ..state.tensors import State
from .checkpoints import Contents

# How many steps may pass between a state being copied and being saved.
_MEMORY = 1024
# After so many saves of bare weights, no fuller checkpoint is waited for.
_PATIENCE = 5


class Saves:
    def __init__(self, *, tells: bool = True) -> None:
        self._post = current.folder.post if tells else lambda _: None
        #: The step of the first save that a restart would use.
        self.first: int | None = None
        self._steps_with_weights: set[int] = set()
        self._steps_with_files: set[int] = set()
        self._weights: deque[tuple[int, tuple[int, ...]]] = deque(maxlen=_MEMORY)
        self._loads: deque[Contents] = deque(maxlen=_MEMORY)

    def stepped(self, step: int, weights: tuple[int, ...]) -> None:
        self._weights.append((step, weights))

    def know_only(self, step: int, weights: tuple[int, ...]) -> None:
        """For a recorder that has dated the next save itself."""
        self._weights.clear()
        self.stepped(step, weights)

    def saved(self, contents: Contents, state: State, step: int) -> SavedState:
        """What it holds. The run's other processes and its restarts are told too."""
        held, weights = self._step_in(contents), list(state.weights.values())
        entries = {name.rpartition(":")[2] for name in state.optimizer} - {"step"}
        moments = {path for path in contents.digests if path.rpartition(".")[2] in entries}
        held_weights = () if held is None else dict(self._weights.copy())[held]
        recorded = set(held_weights)
        alike = contents.like(state.side | state.buffers | state.weights, entries)
        # A restart may save again what it has loaded, such as the best weights before the crash.
        is_loaded = any(each.id == contents.id for each in list(self._loads))
        earlier = _known().get(contents.id, step) if is_loaded else step
        facts: SavedState = {
            "content": contents.id,
            "tensors": {path: f"{digest:016x}" for path, digest in contents.digests.items()},
            "dtypes": contents.dtypes,
            "holds_step": earlier if held is None else held,
            "holds_weights": held is not None or contents.has_all_shapes_of(weights, moments),
            "holds_optimizer": contents.has_groups or bool(moments),
            "like_weights": alike,
            "optimizer_entries": sorted(entries),
            "trained": [path for path in alike if contents.digests[path] in recorded],
            "shapes": [contents.fingerprints[path].shape for path in alike],
            "sketches": {
                path: [*contents.fingerprints[path].sketch, contents.fingerprints[path].squares]
                for path in alike
                if path not in moments
            },
        }
        # A process that only writes for the training, in the background, knows no step.
        for name in filter(None, (contents.id, contents.alias)) if step or weights else ():
            self._post(Saved(name, facts["holds_step"]))
        if held is not None:
            self._post(Saved(content_id(held_weights), held))
        if step and facts["holds_weights"]:
            self._steps_with_weights.add(step)
        if step and (facts["holds_optimizer"] or len(self._steps_with_weights) >= _PATIENCE):
            self.first = self.first or step
        return facts

    def noticed(self, step: int) -> None:
        """A file that may hold a model was written after this step, perhaps by no known writer."""
        if step not in self._steps_with_weights:
            self._steps_with_files.add(step)
        if len(self._steps_with_files) == current.plan.stop_after_files:
            self.first = self.first or step

    def loaded(self, contents: Contents) -> bool:
        """Whether it is one that this run, or the one before the crash, has saved."""
        self._loads.append(contents)
        return contents.step_among(_known()) is not None

    def restored_step(self, weights: tuple[int, ...] = (), optimizer: tuple[int, ...] = ()) -> int:
        """The step of the loaded checkpoint that this state comes from; 0 if there is none."""
        known = _known()
        steps = {each: each.step_among(known) for each in reversed(self._loads)}
        loads = {each: step for each, step in steps.items() if step is not None}
        state = weights + optimizer
        best = max(loads, key=lambda each: (each.overlap(state), len(each.digests)), default=None)
        if best and best.digests:
            return loads[best]
        # Read by a function that is not watched. Then the weights tell, or else the file's name.
        return known.get(content_id(weights), loads[best] if best else 0)

    def _step_in(self, saved: Contents) -> int | None:
        """The latest step whose weights it holds; an asynchronous save holds an earlier one's."""
        overlaps = [(saved.overlap(weights), step) for step, weights in list(self._weights)]
        overlap, step = max(overlaps, default=(0, 0))
        return step if overlap else None


def _known() -> dict[str, int]:
    return current.plan.known_saves | dict(current.folder.posted(Saved))
