"""Was every step really compiled?"""

from ..training import Training
from ..verdict import Verdict
from ..wording import counted
from .common import check


@check("compiled")
def check_compiled(training: Training) -> Verdict:
    """Every step's forward pass, backward pass and update must run as Inductor graphs."""
    run, steps = training.run(), 0
    for each in run.trace.trainings:
        for step in each.steps():
            steps += not (each.identity.rank or step.turn)
            if step.eager or not step.graphs:
                parts = " and ".join(step.eager) if step.graphs else "all"
                return Verdict(
                    check="",
                    verdict="fail",
                    summary=f"{parts} of step {step.number} ran eagerly",
                    first_step=step.number,
                    steps_compared=steps,
                    notes=("run it with TORCH_LOGS=graph_breaks,recompiles to see why",),
                    runs=(run,),
                )
    summary = f"Inductor graphs ran all of {counted(steps, 'step')}"
    return Verdict(check="", verdict="pass", summary=summary, steps_compared=steps, runs=(run,))
