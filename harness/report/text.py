"""A verdict as a person reads it."""

import re

from ..verdict import Cause, Verdict

_COLOURS = {"pass": 32, "fail": 31, "inconclusive": 33}
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def render(verdict: Verdict, *, colour: bool = False) -> str:
    word = verdict.verdict.upper()
    word = f"\x1b[1;{_COLOURS[verdict.verdict]}m{word}\x1b[0m" if colour else word
    head, *rest = printable(verdict.summary).split("\n")
    lines = [f"{word}  {verdict.check}: {head}", *(f"  {line}" for line in rest)]
    rows = []
    if difference := verdict.difference:
        place = f" ({difference.training})" if difference.training else ""
        rows.append((f"step {difference.step}", f"{difference.detail}{place}"))
    rows += [(cause.id, _explanation(cause)) for cause in verdict.causes]
    if verdict.differing_metrics:
        rows.append(("note", f"reported metrics differ: {', '.join(verdict.differing_metrics)}"))
    rows += [("note", note) for note in verdict.notes]
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        for line in printable(text).split("\n"):
            lines.append(f"  {label:{width}}  {line}")
            label = ""
    return "\n".join(lines)


def printable(text: str) -> str:
    """Spells out what would steer a terminal, break XML, or not be UTF-8, as in a file's name."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _explanation(cause: Cause) -> str:
    head, *rest = cause.detail.split("\n")
    head += " (confirmed by replay)" if cause.confirmed else ""
    where = [f"at:  {cause.where}"] if cause.where else []
    return "\n".join([head, *rest, *where, f"fix: {cause.fix}"])
