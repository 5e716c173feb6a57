"""Makes runs on a Ray cluster, whose nodes need share no files with this machine.

    client ─▶ broker ─▶ relay ─▶ agent ─▶ launcher ─▶ the command ─▶ its Ray workers
    (this process)  (beside it)  (on a node)

The checks see nothing of it: a run's folder and its `{dir}` end up here, as after a local run.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client import Cluster

_active: "Cluster | None" = None


@contextlib.contextmanager
def use_cluster(address: str) -> Iterator[None]:
    """Make the runs of this block on the cluster at `address`. The first of them connects."""
    from .client import Cluster

    global _active
    previous, _active = _active, Cluster(address)
    try:
        yield
    finally:
        cluster, _active = _active, previous
        cluster.close()


def active_cluster() -> "Cluster | None":
    return _active
