"""Finds the sources of nondeterminism that matter: pin them all, then vary one at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..causes import CAUSES, cause
from ..compare.group import Comparison
from ..launch.run import Run
from ..protocol.messages import LibrarySource, Seeded, Source
from ..protocol.plan import Pins
from ..trace.rngs import TORCH_GLOBALS, Rng
from ..verdict import Cause
from . import gpu
from .advice import loop_of, seeding_fix
from .batches import racing_batches
from .leads import Lead, Look
from .luck import try_causes

Pinned = TypeVar("Pinned", str, Source)

# Two hash seeds often put a small set into the same order, so a few more are tried.
_VARIANTS = (1, 2, 3, 4)


@dataclass
class NondeterminismSearch:
    #: Makes a run with these pins.
    replay: Callable[[Pins, Look], Run]
    #: Compares two such runs up to a step.
    compare: Callable[[Run, Run, int | None], Comparison]
    #: Whether a run may have come out as one of the check's own two did. Then outcomes are few.
    recurs: Callable[[Run], bool]
    suspects: Sequence[str]
    pins: Pins
    #: A run with `pins`, if one has been made.
    pinned: Run | None = None

    #: The causes so far. They stay unconfirmed if the replays run out.
    found: list[Cause] = field(default_factory=list)
    #: By cause id, the runs in which an operator can be looked for.
    leads: dict[str, Lead] = field(default_factory=dict)
    #: Whether some runs that were set up alike agree, and others do not.
    is_intermittent: bool = False
    #: For each cause, the pins that put it back.
    _with: dict[str, Pins] = field(default_factory=dict)
    #: The latest two runs that differ although their pins are the same.
    _unsteady: Lead | None = None

    def run(self, *, expected: bool) -> None:
        """`expected` says that the runs differ and nothing else explains it."""
        self.pinned = self.pinned or self.replay(self.pins, Look())
        if expected and not self._repeats():
            if not self._pin_kernels():
                self._name_unsteady()
                return
            expected = False
        self._vary(expected=expected)
        if self.found:
            self._confirm()
        elif expected:
            self.is_intermittent = self._recurs_for_sure()

    def _repeats(self) -> bool:
        lead = self._difference(self.pins)
        self._unsteady = lead or self._unsteady
        return lead is None

    def _pin_kernels(self) -> bool:
        """True if the runs then agree."""
        assert self._unsteady
        racing = racing_batches(self._unsteady.comparison)
        if racing and racing.harm == "draw":
            return False
        lead = self._unsteady
        self.leads["kernel"] = self.leads["unknown"] = replace(lead, is_nondeterministic=True)
        self._with["kernel"], self.pins = self.pins, self.pins | {"kernel": 0}
        self.pinned = self.replay(self.pins, Look())
        if not self._repeats():
            return False
        self.found.append(cause("kernel", "an operator gives other outputs for the same inputs"))
        return True

    def _name_unsteady(self) -> None:
        """No pin makes the runs agree, so any that seemed to did so by luck."""
        assert self._unsteady
        self.leads.setdefault("unknown", replace(self._unsteady, is_nondeterministic=True))
        racing = racing_batches(self._unsteady.comparison)
        self.found[:] = [racing] if racing else []
        self.is_intermittent |= self._recurs_for_sure()

    def _recurs_for_sure(self) -> bool:
        """The files of the check's own runs are gone, so only their steps can tell."""
        assert self.pinned
        return not (self._unsteady and self._unsteady.comparison.file) and self.recurs(self.pinned)

    def _vary(self, *, expected: bool) -> None:
        lines = self._lines()
        present = [s for s in self.suspects if s in lines or s in ("hash-order", "threads")]
        for variant in _VARIANTS if expected else _VARIANTS[:1]:
            known = not expected or variant > 1
            if known and not self._matters(present, variant):
                continue
            guilty = list(self._bisect(present, variant, known))
            for id in guilty:
                self._with[id] = self.pins | {id: variant}
                self.found.append(self._locate(id, lines.get(id, [None]), variant))
            if guilty:
                return

    def _confirm(self) -> None:
        assert self.pinned

        def differs(id: str) -> bool:
            return self._difference(self._with[id]) is not None

        put_back = {each.id: functools.partial(differs, each.id) for each in self.found}
        self._unsteady = None
        trial = try_causes(self._repeats, put_back, is_luck_likely=self.recurs(self.pinned))
        self.is_intermittent = trial.is_intermittent
        if self._unsteady:
            self._name_unsteady()
        else:
            self.found[:] = [replace(c, confirmed=c.id in trial.confirmed) for c in self.found]

    def _difference(self, pins: Pins) -> Lead | None:
        """How a run with these pins differs from the pinned one, if it does."""
        assert self.pinned
        runs = self.pinned, self.replay(pins, Look(unlike=self.pinned))
        sides = dict(self.pins), dict(pins)

        def again(look: Look) -> Iterator[Run]:
            return (self.replay(each, look) for each in sides)

        comparison = self.compare(*runs, None)
        return Lead(runs, comparison, again, self.compare) if comparison.difference else None

    def _matters(self, sources: Sequence[str | Source], variant: int) -> bool:
        lead = self._difference(self.pins | dict.fromkeys(sources, variant)) if sources else None
        if lead and list(sources) == ["threads"]:
            self.leads["threads"] = lead
        return lead is not None

    def _bisect(self, sources: Sequence[Pinned], variant: int, known: bool) -> Iterator[Pinned]:
        """Those that matter. `known` says that varying them all at once changed the result."""
        if len(sources) == 1 and known:
            yield sources[0]
        elif sources:
            middle = max(1, len(sources) // 3)
            for part in (sources[:middle], sources[middle:]):
                if self._matters(part, variant):
                    yield from self._bisect(part, variant, True)

    def _lines(self) -> dict[str, list[str | None]]:
        assert self.pinned
        lines: dict[str, list[str | None]] = {}
        for id, where in self.pinned.folder.posted(Source):
            if where not in lines.setdefault(id, []):
                lines[id].append(where)
        return lines

    def _locate(self, id: str, lines: list[str | None], variant: int) -> Cause:
        assert self.pinned
        sources = [Source(id, where) for where in reversed(lines)]
        guilty = [source.where for source in self._bisect(sources, variant, True)]
        return _describe(id, guilty, self.pinned)


def _describe(id: str, lines: list[str | None], run: Run) -> Cause:
    """`lines` are those of the sources that matter, with None for the global RNG."""
    where = next(filter(None, lines), None)
    inside = (each for each in run.folder.posted(LibrarySource) if each[:2] == (id, where))
    library_line = next((each.library_line for each in inside), None)
    if dependence := CAUSES[id].dependence:
        return replace(cause(id, dependence, where=where), library_line=library_line)
    names = [Rng(id.removeprefix("rng-"), each).title for each in lines or [None]]
    seeds = [each for each in run.folder.posted(Seeded) if each.cause == id]
    if seeds and not where:
        return _seeded_in_vain(names[0], next((s for s in seeds if s.was_drawn), seeds[0]))
    detail = f"{' and '.join(names)} {'is' if len(names) == 1 else 'are'} not seeded"
    fix = CAUSES[id].private_fix if lines and None not in lines else None
    found = replace(cause(id, detail, where=where, fix=fix), library_line=library_line)
    return seeding_fix(found, loop_of(run))


def _seeded_in_vain(title: str, seed: Seeded) -> Cause:
    detail, fix = (
        f"{title} is seeded at {seed.where}",
        "seed it in every process that draws from it",
    )
    if not seed.was_drawn:
        detail += ", but not in every process"
    elif seed.model and seed.cause == "rng-torch":
        detail += f", after the model is built at {seed.model}"
        fix = "move the seeding to the start, before the model and the data are built"
    else:
        detail += ", after it has been drawn from"
        fix = "move the seeding to the start, before anything is drawn"
    return cause(seed.cause, detail, where=seed.where, fix=fix)


def suspected(comparison: Comparison) -> list[Cause]:
    """Without replays. Only torch's RNGs are nearly sure to matter when they differ."""
    names = [clue.name for clue in comparison.clues if clue.aspect == "rng"]
    for name in TORCH_GLOBALS:
        if name in names:
            return [cause("rng-torch", f"the state of {Rng.named(name).title} differs")]
    return gpu.suspected(comparison)
