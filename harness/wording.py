"""Small pieces of English for messages."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_of(names: Sequence[str]) -> str:
    """The first name, and how many follow it."""
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def times(factor: float) -> str:
    """Two digits, and no exponent."""
    rounded = float(f"{factor:.2g}")
    return f"{rounded:,.0f}x" if rounded >= 10 else f"{rounded:g}x"
