"""State that no optimizer owns: scratch copies, which do no harm."""

from ..trace.tensors import Tensors
from .align import Group, paired_rows, paired_tensors


def refilled(a: Group, b: Group) -> set[str]:
    """Tensors that differ at first, and are equal as soon as the second run touches them.

    Such as those of a model that is only ever filled with the weights, to be evaluated.
    """
    tables = ((ours[0].side_in, theirs[0].side_in) for ours, theirs in paired_rows(a, b))
    first = paired_tensors(*next(tables, (Tensors(), Tensors())))
    waiting = {name: y for name, (x, y) in first.items() if not x.same_bits(y)}
    found = set()
    while waiting and (later := next(tables, None)):
        for name, (x, y) in paired_tensors(*later).items():
            if name in waiting and not y.same_bits(waiting[name]):
                del waiting[name]
                found |= {name} if x.same_bits(y) else set()
    return found
