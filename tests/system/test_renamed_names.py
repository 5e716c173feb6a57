"""Whichever private name a library renames, the training finishes and the verdict says so."""

import json
import subprocess
import sys

import pytest

import harness
from harness.protocol import cluster
from harness.protocol.folder import VARIABLE, RunFolder
from harness.protocol.plan import Plan, Watch
from harness.trace.evidence import TITLES, Evidence
from harness.trace.manifest import Manifest
from harness.trace.reader import Trace
from tests import private_names
from tests.scripts import FIXTURES

NAMES = private_names.declared()
LATE = "_callback_metrics"
REPLAY = Plan(
    pins=dict.fromkeys(
        ["rng-torch", "rng-numpy", "rng-python", "clock", "file-order", "kernel"], 0
    ),
    keep=(0, 4),
    keep_gradients=(0, 4),
    perturbation=1.0,
    watch=Watch(2, 0, 2),
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("renamed")
    names = dict.fromkeys(["intact", "replay", "audit"]) | {"late": LATE} | {n: n for n in NAMES}
    jobs = []
    for label, name in names.items():
        folder = RunFolder(root / label)
        kinds = NAMES.get(name, set())
        is_replay = label == "replay" or kinds - {Evidence.INSPECTION} == {Evidence.REPLAY}
        inspects = label == "audit" or kinds == {Evidence.INSPECTION}
        folder.prepare(REPLAY if is_replay else Plan(inspects=inspects))
        Manifest(command=[label], cwd=str(root), ending="exited", exit_status=0).write(folder.trace)
        jobs.append(
            {
                "name": name,
                "late": label == "late",
                "folder": str(folder.root),
                "boot": str(private_names.PACKAGE / "probe" / "boot" / "sitecustomize.py"),
                "variables": {VARIABLE: str(folder.root), cluster.VARIABLE: "[]"},
            }
        )
    (root / "jobs.json").write_text(json.dumps(jobs))
    command = [sys.executable, FIXTURES / "renaming.py", "jobs.json"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert "Traceback" not in done.stderr, done.stderr
    return root


def weights(folder):
    return json.loads((folder / "weights.json").read_text())


def recorded(folder):
    (training,) = Trace(folder / "trace").trainings
    return [(step.bits, step.settings, step.rng["torch"]) for step in training.steps()]


@pytest.mark.parametrize("label", ["intact", "replay", "audit"])
def test_the_installed_libraries_have_every_declared_name(runs, label):
    trace = Trace(runs / label / "trace")
    assert (trace.unseen, trace.faults, trace.last_step) == ([], [], 4)
    reported = {name for event in trace.events("metrics") for name in event.details["values"]}
    assert reported == {"iteration", "loss"}


@pytest.mark.parametrize("label", [*NAMES, "late"])
def test_the_training_finishes_and_the_verdict_says_what_was_not_seen(runs, label):
    name = LATE if label == "late" else label
    folder, evidence = runs / label, NAMES[name]
    # A replay perturbs the weights, if it can.
    assert weights(folder) in (weights(runs / "intact"), weights(runs / "replay"))
    verdict = harness.check_audit(folder)
    if evidence == {None}:
        assert recorded(folder) == recorded(runs / "intact")
        assert "not seen" not in str(verdict)
        return
    said = [note for note in verdict.notes if name in note]
    titles = [TITLES[each] for each in evidence if each]
    assert any(f"not seen: {title}" in note for title in titles for note in said), verdict
    assert verdict.verdict == ("inconclusive" if Evidence.STEPS in evidence else "pass"), verdict
