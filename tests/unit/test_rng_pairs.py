import pytest

from harness.trace.rngs import Rng, counterparts

# Each side gives its private RNGs' names, oldest first, with their variables.
CASES = {
    "moved": ({"numpy a:5": "rng"}, {"numpy a:6": "rng"}, {"numpy a:5": "numpy a:6"}),
    "moved onto the other's line": (
        {"numpy a:5": "rng", "numpy a:6": "rng"},
        {"numpy a:6": "rng", "numpy a:7": "rng"},
        {"numpy a:5": "numpy a:6", "numpy a:6": "numpy a:7"},
    ),
    "swapped": (
        {"numpy a:5": "noise", "numpy a:6": "masks"},
        {"numpy a:5": "masks", "numpy a:6": "noise"},
        {"numpy a:5": "numpy a:6", "numpy a:6": "numpy a:5"},
    ),
    "one is made on a fresh start only": (
        {"numpy a:5": "rng", "numpy a:9": "rng"},
        {"numpy a:9": "rng"},
        {"numpy a:9": "numpy a:9"},
    ),
    "moved and renamed": ({"torch a:5": "g"}, {"torch b:8": ""}, {"torch a:5": "torch b:8"}),
    "other libraries": ({"numpy a:5": "rng"}, {"python a:5": "rng"}, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_private_rngs_pair_by_library_variable_and_order(case):
    ours, theirs, pairs = CASES[case]
    found = counterparts(["torch", *ours], ours, ["torch", "numpy", *theirs], theirs)
    assert found == {"torch": "torch"} | pairs


def test_format_1_pairs_by_line():
    new = {"numpy a:5": "rng", "numpy a:8": "other"}
    assert counterparts(["numpy a:5", "numpy a:7"], {}, new, new) == {"numpy a:5": "numpy a:5"}


@pytest.mark.parametrize(
    "rng",
    [
        Rng("numpy"),
        Rng("torch", device="cuda"),
        Rng("torch", device="mps"),
        Rng("torch", "a #1.py:3"),
        Rng("python", "a b:3", 2),
    ],
)
def test_a_name_gives_its_parts_back(rng):
    assert Rng.named(rng.name) == rng
