"""What a replay does to a training besides watching it. An ordinary run uses none of this."""

from .. import current
from ..inventory import Inventory
from .base import Intervention
from .disturber import Disturber
from .keeper import Keeper
from .restorer import Restorer
from .stopper import Stopper
from .watcher import Watcher


def interventions(inventory: Inventory) -> list[Intervention]:
    plan = current.plan
    wanted = [
        (Restorer, plan.restore_from),
        (Keeper, plan.keep),
        (Disturber, plan.disturbance),
        (Watcher, plan.watch),
        (Stopper, plan.stop_unlike),
    ]
    return [kind(inventory) for kind, is_planned in wanted if is_planned]
