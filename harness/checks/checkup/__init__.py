"""Is anything wrong with this training? Every check that applies, on shared runs."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...arguments import BUDGET, MAX_RUNS, is_number
from ...audit import RULES
from ...causes import allowable
from ...compare.options import CompareOptions
from ...compare.traces import compare
from ...errors import NoVerdict, UsageError
from ...experiments.schedule import checkpoint_steps
from ...launch import progress
from ...launch.run import Run
from ...launch.view import isolation_problem
from ...protocol.plan import Plan
from ...trace.inspections import INSPECTED
from ...training import Training, adopt_run, command_of, inspected_run, new_run, require_evidence
from ...verdict import Verdict
from ..audit import broke_on_inspection, check_audit
from ..common import check, parse_allow
from ..rerun import check_rerun
from ..retries import of_two_tries
from .combined import combined
from .resuming import NotApplicable, Resuming

log = logging.getLogger("harness")

# The rerun, the run that is crashed, and its restarts, of which the last is short.
_RUNS_AFTER = {"rerun": 4.5, "resume": 3.5}


@check("check")
def check_training(
    training: Training,
    *,
    budget: float = BUDGET,
    isolate: bool = True,
    rounding: bool = False,
    allow: Collection[str] = (),
    max_runs: int = MAX_RUNS,
) -> Verdict:
    """Audit a training, rerun it, and resume it in the way that its script offers.

    Args:
        training: What to run. It needs no placeholder, and need not say how it resumes.
        budget: Seconds of training after which the first run is stopped, unless the training has
            `steps`. All later runs end at the same step.
        isolate: Give each run a private view of the working folder.
        rounding: Accept what floating-point rounding explains.
        allow: The ids of causes to accept, in those checks that can.
        max_runs: The most replays that each check spends on finding causes.

    Returns:
        A fail if any check fails, else inconclusive if one that applies has no verdict, else a
        pass. `details["checks"]` has each check's own result.

    Raises:
        UsageError: An argument is invalid, or the command cannot be started.
    """
    checkup = Checkup(training, budget, isolate, rounding, allow, max_runs)
    verdicts = {"audit": checkup.audit(), "rerun": checkup.rerun()}
    try:
        found, lines = verdicts | {"resume": checkup.resume()}, []
    except NotApplicable as reason:
        found, lines = verdicts, [f"SKIP  resume: {reason}"]
    verdict = combined(found, "check", lines)
    details = {"steps": checkup.training.steps, "resume_args": checkup.resume_args}
    return replace(
        verdict,
        summary=verdict.summary.replace("\n", f"{checkup.reach}\n", 1),
        notes=(*checkup.notes, *verdict.notes),
        details={**verdict.details, **details},
    )


class Checkup:
    """The checks of one training. The first run serves them all, and tells how far they go."""

    def __init__(
        self,
        training: Training,
        budget: float = BUDGET,
        isolate: bool = True,
        rounding: bool = False,
        allow: Collection[str] = (),
        max_runs: int = MAX_RUNS,
    ) -> None:
        if not (is_number(budget) and budget > 0):
            raise UsageError(f"budget must be a positive number of seconds, not {budget!r}.")
        possible = {
            "audit": [rule.cause_id for rule in RULES],
            "rerun": allowable("rerun"),
            "resume": allowable("resume"),
        }
        ids = parse_allow(allow, dict.fromkeys(id for own in possible.values() for id in own))
        self._allow = {name: [id for id in ids if id in own] for name, own in possible.items()}
        self._given, self._budget, self._isolate = training, budget, isolate
        self._options: dict[str, Any] = {"rounding": rounding, "max_runs": max_runs}
        self.notes: list[str] = []
        #: What it has found to make the script resume. Empty if starting it again does.
        self.resume_args: str | None = None

    @property
    def training(self) -> Training:
        """As the checks run it. Raises NoVerdict."""
        return self._first[0]

    @property
    def reach(self) -> str:
        trace = self._first[1].trace
        return f", in the first {trace.last_step:,} steps" if trace.is_cut_short else ""

    def audit(self) -> Verdict:
        return check_audit(self.training, allow=self._allow["audit"])

    def rerun(self) -> Verdict:
        training, options = self.training, {**self._options, "allow": self._allow["rerun"]}
        with self._expecting("rerun"):
            verdict = check_rerun(training, **{**options, "max_runs": 0})
            if verdict.passed:
                return verdict
            # The inspectors were at work in the first run. Only plain ones may blame the script.
            plain = check_rerun(replace(training), **options)
        if plain.passed and verdict.first_step and _is_mark_of_audit(training, verdict, plain):
            return plain
        remedy = "run `harness rerun` several times"
        return of_two_tries(verdict, plain, disturbance="one run audited", remedy=remedy)

    def resume(self) -> Verdict:
        """Raises NotApplicable."""
        resuming = Resuming(*self._first, {**self._options, "allow": self._allow["resume"]})
        with self._expecting("resume"):
            verdict = resuming.check()
        self.resume_args = resuming.arguments
        return verdict

    @cached_property
    def _first(self) -> tuple[Training, Run]:
        training = self._isolated(self._given) if self._isolate else replace(self._given)
        seconds = 0.0 if training.steps else self._budget
        log.info("first run%s", f": at most {seconds:g} s of training" if seconds else "")
        plan = Plan(inspects=True, looks=True, surveys=True, seconds=seconds)
        run = inspected = new_run(training, "first run", plan)
        if broke_on_inspection(run):
            run = new_run(training, "first run", replace(plan, inspects=False))
        last = require_evidence(training, run, "the run").trace.last_step
        bounded = replace(training, steps=last) if run.trace.is_cut_short else training
        if run.trace.is_cut_short and not training.steps:
            self.notes.append(
                f"each run was stopped at step {last:,}, to keep to a budget of {seconds:g} s. "
                "--steps N or --budget SECONDS looks further"
            )
        checkpoint_steps(run, training.checkpoint)  # A rerun that fails frees the run's files.
        adopt_run(bounded, run, inspected, like=training)
        return bounded, run

    def _isolated(self, training: Training) -> Training:
        cwd = str(training.cwd or ".")
        if "{dir}" in cwd or not Path(cwd).is_dir():
            return replace(training)
        if not (problem := isolation_problem(Path(cwd).resolve())):
            return replace(training, isolate=True)
        if not command_of(training).mentions("dir"):
            raise NoVerdict(
                f"the runs cannot be isolated, since {problem}. Put {{dir}} into the command where "
                "it names its output folder, or give --cwd {dir}. With --no-isolate the runs write "
                "into the working folder"
            )
        self.notes.append(f"the runs were not isolated, since {problem}")
        return replace(training, isolate=False)

    def _expecting(self, name: str) -> progress.Estimate:
        trace = self._first[1].trace
        seconds = trace.manifest.seconds
        if all(each.process.get("forked") for each in trace.trainings):
            # Only the first run has waited for torch to load.
            began = min((each.time for each in trace.events(INSPECTED)), default=0)
            seconds = min(seconds, trace.manifest.started + seconds - began + 0.5)
        return progress.Estimate(name, _RUNS_AFTER[name] * seconds)


def _is_mark_of_audit(training: Training, audited: Verdict, plain: Verdict) -> bool:
    """Whether all three plain runs agree, and a second audited run repeats the first."""

    def agree(a: Run, b: Run) -> bool:
        return not compare(a.trace.groups, b.trace.groups, CompareOptions()).difference

    first, second = audited.runs
    return agree(second, plain.runs[0]) and agree(first, inspected_run(replace(training)))
