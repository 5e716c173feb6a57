"""No pass on a part of a training: each process is reached or named, and none dies unnoticed."""

import json
from pathlib import Path

import pytest

import harness
from tests.scripts import STEP, loop_source

pytestmark = pytest.mark.usefixtures("one_hash_seed")

# It needs no torch, and so starts in a moment.
WITNESS = """
import os, sys
print("probe" if "_training_harness" in sys.modules else "none", os.environ.get("PYTHONPATH"))
print("path", *sys.path)
"""
STARTS = {
    "env": "subprocess.run(child, env=os.environ | {'PYTHONPATH': 'src'})",
    "empty env": "subprocess.run(child, env={})",
    "-I": "subprocess.run([child[0], '-uI', child[1]])",
    "-E": "subprocess.run([child[0], '-W', 'ignore', '-E', child[1]])",
    "posix_spawn": "os.waitpid(os.posix_spawn(child[0], child, {}), 0)",
    "execve": "os.spawnve(os.P_WAIT, child[0], child, {b'PYTHONPATH': b'src'})",
    "execv": "os.spawnv(os.P_WAIT, child[0], [child[0], '-I', child[1]])",
    "shell": "subprocess.run('PYTHONPATH=src python witness.py', shell=True)",
    "script": "subprocess.run(['sh', 'outer.sh'])",
    "executable": "subprocess.run('./start')",
    "env -i": "subprocess.run('env -i PATH=\"$PATH\" python witness.py', shell=True)",
    "environ": "os.environ['PYTHONPATH'] = 'src'; os.system(' '.join(child))",
    "cleared": "os.environ.clear(); os.system(' '.join(child))",
}
#: Runs the loop in a fork, and ignores how that ends.
HIDING = """
import os, sys, torch
def stage():
    if not os.fork():
        return True
    os.wait()
if not ({stages}):
    sys.exit()
"""
AT_STEP_9 = "if (epoch, index) == (1, 2): {}"


def hiding(loop, options=None, stages="stage()", **parts):
    return loop(options, top=HIDING.format(stages=stages), **parts)


def reason(verdict):
    assert verdict.verdict == "inconclusive", verdict
    return verdict.summary


def test_the_probe_reaches_a_child_however_it_is_started(loop, write):
    write(WITNESS, "witness.py")
    write(". ./paths.sh\npython witness.py\n", "outer.sh")
    write("export PYTHONPATH=.\n", "paths.sh")
    Path(write("#!/bin/sh\nunset PYTHONPATH\npython witness.py\n", "start")).chmod(0o755)
    lines = ["import subprocess", "child = [sys.executable, 'witness.py']"]
    lines += [f"print({name!r}, end=': '); {start}" for name, start in STARTS.items()]
    output = loop(end="\n".join(lines)).run().output
    assert [name for name in STARTS if f"{name}: probe" not in output] == []


def test_an_isolated_interpreter_still_ignores_the_users_path(write):
    script = write(WITNESS + "print('site', sys.flags.no_user_site)")
    verdict = harness.check_audit(harness.Training(f"PYTHONPATH=/mine python -I {script}"))
    shown, path, site = (line for line in reason(verdict).splitlines() if line.startswith("|"))
    assert (shown[:7], shown[-6:], site) == ("| probe", ":/mine", "| site 1")
    assert "/mine" not in path
    assert str(Path.cwd()) not in path


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("raise KeyError('val')", "died of an uncaught KeyError('val') after step 9"),
        ("sys.exit(3)", "exited with status 3 after step 9"),
        ("exit('no data')", "exited with status 1 after step 9"),
        ("os._exit(4)", "exited with status 4 after step 9"),
        ("os.kill(os.getpid(), 9)", "was killed by a signal"),
    ],
)
def test_a_death_that_a_wrapper_hides(loop, action, expected):
    training = hiding(loop, after_step=AT_STEP_9.format(action))
    assert expected in reason(harness.check_rerun(training))


def test_a_training_that_the_command_does_not_wait_for(loop):
    training = loop(
        top="import os, torch\nreader, writer = os.pipe()\nif os.fork(): os.read(reader, 1); os._exit(0)",
        after_step=AT_STEP_9.format("os.write(writer, b'x'); time.sleep(60)"),
    )
    assert "still ran in the background" in reason(harness.check_audit(training))


def test_a_training_thread_that_dies(write):
    source = loop_source(after_step=AT_STEP_9.format("1 / 0"))
    source = source.replace(
        "train(0, 1)", "__import__('threading').Thread(None, train, args=(0, 1)).start()"
    )
    verdict = harness.check_audit(harness.Training(f"python {write(source)} {{dir}}"))
    assert "thread to an uncaught ZeroDivisionError" in reason(verdict)


def test_a_parent_that_dies_after_its_child_has_trained(loop):
    stages = "stage() and (stage() or 1 / 0)"
    assert "ZeroDivisionError" in reason(harness.check_audit(hiding(loop, stages=stages)))


def test_a_stage_that_dies_before_the_one_that_is_stopped(loop):
    training = hiding(
        loop,
        {"steps": 12},
        stages="(first := stage()) or stage()",
        seed="torch.manual_seed(bool(first))",
        after_step=AT_STEP_9.format("first and 1 / 0"),
    )
    assert "after step 9, and went on" in reason(harness.check_audit(training))


@pytest.mark.parametrize(
    "parts",
    [{"restore": "1 / 0"}, {"after_save": "start and epoch == 3 and 1 / 0"}],
    ids=["as it loads", "after its last step"],
)
def test_a_restart_that_dies_unseen_has_failed(loop, parts):
    verdict = harness.check_resume(hiding(loop, **parts), crash_at=8)
    assert [cause.id for cause in verdict.causes] == ["restart-failed"], verdict


@pytest.mark.parametrize(
    "parts",
    [
        {
            "stages": "(first := stage()) or stage()",
            "after_step": AT_STEP_9.format("first and 1 / 0"),
        },
        {"end": "if not os.fork(): 1 / 0\nos.wait()"},
        {"end": "try: sys.exit(2)\nexcept SystemExit: pass"},
        {"end": "os.execvp('true', ['true'])"},
        {"end": "me = os.getpid()\nif not os.fork(): os.kill(me, 15); os._exit(0)\ntime.sleep(60)"},
    ],
    ids=["a retry", "a helper fails", "a caught exit", "exec", "a dismissal"],
)
def test_what_is_no_death(loop, parts):
    assert harness.check_audit(hiding(loop, **parts))


@pytest.mark.parametrize("how", ["exception", "kill"])
def test_the_checks_own_crash_is_no_death(loop, how):
    assert harness.check_resume(hiding(loop), crash_at=8, crash=how)


def test_weights_that_are_nan_from_the_first_step(loop):
    training = loop(data="features[:, 0] = torch.nan")
    verdicts = [
        harness.check_rerun(training),
        harness.check_match(training, training.on("cpu")),
        harness.check_resume(training, crash_at=8),
        harness.check_baseline(training, "nan", update=True),
    ]
    assert all("NaN or infinity from step 1" in reason(verdict) for verdict in verdicts)
    assert [cause.id for cause in harness.check_audit(training).causes] == ["non-finite"]
    assert not list(Path("baselines").rglob("*.json"))


@pytest.mark.parametrize(("epoch", "result"), [(1, "inconclusive"), (3, "pass")])
def test_steps_after_a_late_nan_are_no_evidence(loop, epoch, result):
    verdict = harness.check_rerun(loop(step=f"x = x / (epoch != {epoch}){STEP}"))
    assert verdict.verdict == result
    assert f"from step {6 * epoch + 1} on, so {24 - 6 * epoch} of the 24 steps" in str(verdict)


def test_an_unused_parameter_may_hold_nan(loop):
    model = "model = nn.Linear(8, 3); model.spare = nn.Parameter(torch.tensor(torch.nan))"
    assert harness.check_rerun(loop(model=model))


def test_the_flag_for_the_expected_steps(cli, write):
    status, answer, _ = cli("rerun", "--expected-steps=30", "python", write(loop_source()), "{dir}")
    assert (status, "and 30 steps were expected" in answer["summary"]) == (2, True)


def test_an_update_takes_a_secret_out_of_an_older_baseline(write):
    command = f"python {write(loop_source(data='del sys.argv[2]'))} {{dir}} made-up-older-value"
    stored = harness.check_baseline(harness.Training(command), "old", update=True)
    path = Path(stored.details["baseline"])
    training = harness.Training(command, env={"HF_TOKEN": "made-up-older-value"})
    assert "held a secret" in str(harness.check_baseline(training, "old", update=True))
    assert "made-up" not in path.read_text()


def test_no_kept_file_has_a_secret_that_the_script_printed(cli, write):
    secrets = [f"made-up-{number}-value" for number in range(3)]
    failing = "raise OSError(os.environ['HF_TOKEN'], *words)"
    source = loop_source(
        top=HIDING.format(stages="stage()"),
        data="words = sys.argv[2:]; del sys.argv[2:]",
        end=failing,
    )
    command = f"HF_TOKEN={secrets[0]} python {write(source)} {{dir}} --openai-key {secrets[1]} https://{secrets[2]}@host"
    _, answer, output = cli("baseline", "--update", "--keep=runs", "--html=page.html", command)
    assert "died of an uncaught OSError('***'" in answer["summary"]
    files = [path for path in Path().rglob("*") if path.is_file()]
    text = output + json.dumps(answer) + "".join(p.read_text(errors="replace") for p in files)
    assert [secret for secret in secrets if secret in text] == []
