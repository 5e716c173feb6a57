"""The names of RNGs in a trace, and which RNG of one run is which of another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from .events import WithRngs

#: The names of torch's global RNGs.
TORCH, TORCH_CUDA, TORCH_MPS = "torch", "torch cuda", "torch mps"
ON_DEVICES = (TORCH_CUDA, TORCH_MPS)
TORCH_GLOBALS = (TORCH, *ON_DEVICES)

#: The variable that each private RNG was assigned to, or "", by its name and oldest first.
Variables = Mapping[str, str]


class Rng(NamedTuple):
    """What an RNG's name says, as in "torch", "torch cuda" or "numpy train.py:12 #2"."""

    library: str
    #: The user's line that made a private RNG.
    where: str | None = None
    #: Counts the live RNGs from that line.
    number: int = 1
    #: The kind of accelerator that a global RNG of torch is on: "cuda" or "mps".
    device: str | None = None

    @classmethod
    def named(cls, name: str) -> "Rng":
        library, _, place = name.partition(" ")
        if name in ON_DEVICES:
            return cls(library, device=place)
        where, _, number = place.rpartition(" #")
        if where and number.isdigit():
            return cls(library, where, int(number))
        return cls(library, place or None)

    @property
    def name(self) -> str:
        if self.device:
            return f"{self.library} {self.device}"
        return f"{self.library} {self._place}" if self.where else self.library

    @property
    def cause(self) -> str:
        return f"rng-{self.library}"

    @property
    def title(self) -> str:
        library = {"python": "Python", "numpy": "NumPy"}.get(self.library, self.library)
        if self.device:
            return f"torch's {self.device.upper()} generator"
        if self.where:
            return f"the {library} generator made at {self._place}"
        return f"{library}'s global generator"

    @property
    def _place(self) -> str:
        return f"{self.where} #{self.number}" if self.number > 1 else str(self.where)


class RngStates(NamedTuple):
    """The RNGs of a process at one moment. Results name them as this side does."""

    digests: Mapping[str, str]
    variables: Variables

    @classmethod
    def of(cls, details: WithRngs) -> "RngStates":
        return cls(details["rng"], details.get("rng_variables", {}))

    def differing_in(self, other: "RngStates") -> list[str]:
        pairs = counterparts(self.digests, self.variables, other.digests, other.variables)
        return [name for name in pairs if self.digests[name] != other.digests[pairs[name]]]

    def equal_in(self, other: "RngStates") -> list[str]:
        pairs = counterparts(self.digests, self.variables, other.digests, other.variables)
        return [name for name in pairs if self.digests[name] == other.digests[pairs[name]]]


def counterparts(
    ours: Iterable[str], our_variables: Variables, theirs: Iterable[str], their_variables: Variables
) -> dict[str, str]:
    """Their name for each of our RNGs that they have too.

    An edit moves lines, so private RNGs pair by library, variable and order of creation. Where
    one side has more under a variable, their lines decide; those left pair by their order alone.
    Format 1 has no variables, and pairs by line.
    """
    ours, theirs = list(ours), list(theirs)
    if ours == theirs and our_variables == their_variables:
        return dict(zip(ours, theirs, strict=True))
    found: dict[str, str] = {}

    def pair(key: Callable[[str, str | None], Hashable | None]) -> None:
        groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in ours:
            if name not in found and (own := key(name, our_variables.get(name))):
                groups[own][0].append(name)
        for name in theirs:
            if name not in found.values() and (own := key(name, their_variables.get(name))):
                groups[own][1].append(name)
        for left, right in groups.values():
            if len(left) == len(right):
                found.update(zip(left, right, strict=True))

    pair(lambda name, variable: variable and (Rng.named(name).library, variable))
    pair(lambda name, _: name)
    pair(lambda name, variable: variable is not None and Rng.named(name).library)
    return {name: found[name] for name in ours if name in found}
