"""Checks on a real cluster of two Ray nodes that share no files."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import harness
from harness.launch.cluster import use_cluster
from harness.launch.supervision import side_by_side
from harness.scenarios.declarations import Linear
from harness.training import new_run
from tests.ray_nodes import TwoNodes, can_set_apart
from tests.scripts import causes, line_of, loop_source

NOTE_NODE = '(out / "node").write_text(os.environ["NODE"] + os.environ["CUDA_VISIBLE_DEVICES"])'
HANG = 'Path("/tmp/reached").touch(); time.sleep(600)'

# Two ranks of one CPU each, which the cluster has only if the script itself holds none.
DRIVER = """
import os, sys, ray

def own_hook():
    os.environ["HOOKED"] = "yes"

@ray.remote(num_cpus=1)
def work(rank, port, wrap):
    import beside, library, packed, torch
    print(os.environ["NODE"], os.environ["OWN"], os.environ["GIVEN"], os.environ["HOOKED"],
          os.environ["JOB"],
          "/own" in sys.path, open("packed.py").read(), library.__name__, beside.__name__,
          file=open(f"{out}/rank-{rank}", "w"), flush=True)
    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    torch.manual_seed(0)
    line = torch.nn.Linear(2, 1)
    net = torch.nn.parallel.DistributedDataParallel(line) if wrap else line
    optimizer = torch.optim.SGD(line.parameters(), lr=0.1)
    while True:
        optimizer.zero_grad()
        net(torch.rand(4, 2) + rank).square().mean().backward()
        optimizer.step()

out, port, wrap = sys.argv[1], sys.argv[2], sys.argv[3] == "ddp"
ray.init(runtime_env={
    "env_vars": {"OWN": "own", "PYTHONPATH": "/own"},
    "working_dir": "project",
    "py_modules": ["library"],
    "worker_process_setup_hook": own_hook,
})
ray.get([work.remote(rank, port, wrap) for rank in range(2)])
"""


@pytest.fixture(scope="module")
def nodes():
    pytest.importorskip("ray")
    if not can_set_apart():
        pytest.skip("needs unshare, and the right to make mount and PID namespaces")
    nodes = TwoNodes()
    try:
        nodes.start()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in nodes.environment.items():
                patch.setenv(name, value)
            yield nodes
    finally:
        nodes.close()


@pytest.fixture(scope="module")
def connection(nodes):
    """One for all tests, so that the nodes' forking servers stay warm."""
    with use_cluster(nodes.address):
        yield


@pytest.fixture
def cluster(nodes, connection, monkeypatch):
    """The working folder is one that the far node cannot see."""
    if not nodes.has("far"):
        nodes.start_far()
    monkeypatch.chdir(tempfile.mkdtemp(dir=nodes.folder))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return nodes


def far_loop(**parts):
    """Only the far node has a GPU to assign."""
    Path("train.py").write_text(loop_source(**{"setup": NOTE_NODE} | parts))
    return harness.Training("python train.py {dir}", resume_args="{checkpoint}", device="cuda")


def test_rerun_finds_an_unseeded_generator(cluster):
    verdict = harness.check_rerun(
        far_loop(after_step="model[0].bias.data += random.Random().random()")
    )
    assert causes(verdict) == {"rng-python"}
    assert verdict.causes[0].where == line_of("random.Random()")

    verdict = harness.check_rerun(far_loop(end='print("the end")')).require()
    assert verdict.steps_compared == 24
    for run in verdict.runs:
        assert (run.directory / "node").read_text() == "far0"
        assert run.output.endswith("the end\n")
        assert run.trace.manifest.cwd == str(Path.cwd())
    assert not (cluster.far_tmp / cluster.folder.name / ".cache" / "training-harness").exists()


def test_resume_finds_a_lost_optimizer(cluster):
    verdict = harness.check_resume(far_loop(restore="optimizer.state.clear()"), crash_at=14)
    assert causes(verdict) == {"optimizer-state"}
    assert verdict.first_step == 13
    assert harness.check_resume(far_loop(), crash_at=14).require().steps_compared == 12


def test_seeds_calibrate_a_baseline_that_catches_a_change(cluster):
    def checked(rate, **how):
        training = far_loop(
            seed="torch.manual_seed(int(sys.argv.pop()))",
            optimizer=f"optimizer = torch.optim.SGD(model.parameters(), lr={rate})",
        )
        seeded = replace(training, command=f"{training.command} {{seed}}")
        return harness.check_baseline(seeded, "loop", folder=".", history="history", **how)

    checked(0.05, calibrate=5, jobs=2).require()
    assert checked(0.05).require().details["metrics"]["final_training_loss"]["seeds"] == 5
    assert checked(0.1).first_step == 1


def test_a_preempted_run_gets_its_signal(cluster):
    training = far_loop(
        top="import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    )
    assert (
        harness.check_resume(training, crash_at=14, crash="SIGINT").require().steps_compared == 12
    )


def test_crash_in_a_save_tells_a_rename_from_a_write(cluster):
    def checked(save):
        return harness.check_resume(far_loop(save=save, epochs=3), crash_at=8, crash_in_save=True)

    assert causes(checked('torch.save(state, out / "last.pt")')) == {"torn-checkpoint"}
    checked(
        'torch.save(state, out / "draft")\nos.replace(out / "draft", out / "last.pt")'
    ).require()


def test_probe_reaches_a_drivers_workers_beside_their_own_environment(cluster, monkeypatch):
    monkeypatch.setenv(
        "RAY_JOB_CONFIG_JSON_ENV_VAR", '{"runtime_env": {"env_vars": {"JOB": "job"}}}'
    )
    for name in ("project/packed.py", "library/__init__.py", "source/beside.py"):
        Path(name).parent.mkdir()
        Path(name).write_text("#text")
    Path("driver.py").write_text(DRIVER)

    def checked(mode):
        command = f"PYTHONPATH=source python driver.py {{dir}} {{port}} {mode}"
        training = harness.Training(command, env={"GIVEN": "given"}, steps=5, cold=True)
        return harness.check_ranks(training), training.run().directory

    verdict, _ = checked("alone")
    assert [cause.id for cause in verdict.causes] == ["rank-drift"]
    verdict, directory = checked("ddp")
    assert verdict.require().steps_compared == 5
    assert sorted(path.read_text() for path in directory.iterdir()) == [
        f"{node} own given yes job True #text library beside\n" for node in ("far", "near")
    ]


def test_a_script_that_joins_the_cluster_by_itself_is_told_how_to_be_seen(cluster, monkeypatch):
    monkeypatch.setattr("harness.launch.cluster._active", None)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    Path("driver.py").write_text("import sys, ray; ray.init(); print('torch' in sys.modules)")
    verdict = harness.check_audit(harness.Training("python driver.py", cold=True))
    assert verdict.verdict == "inconclusive"
    assert "recorded no step, since the script joined a running Ray cluster" in verdict.summary
    assert verdict.summary.endswith("| False")


def test_ray_train_restarts_its_workers_on_both_nodes(cluster):
    whole = Linear().training
    training = replace(
        whole, command=[*whole.command, "--epochs=2"], expected_steps=250, cwd="{dir}"
    )
    verdict = harness.check_resume(training, crash_at=200, crash="kill-worker").require()
    assert verdict.steps_compared == 125
    assert training.run().metrics["epoch"] == 2


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def losing_the_far_node(cluster):
    def kill():
        until((cluster.far_tmp / "reached").exists)
        cluster.kill("far")

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill)
        yield
    killed.result()


def leftovers(cluster):
    """Of all harness processes, on the far node."""
    files = {path.name for path in cluster.far_tmp.iterdir() if "harness" in path.name}
    processes = psutil.process_iter(["cmdline"])
    script = f"hang-{os.getpid()}.py"
    return files, {each.pid for each in processes if script in (each.info["cmdline"] or [])}


@pytest.mark.parametrize("ending", ["interrupted", "killed"])
def test_nothing_stays_on_a_node(cluster, ending):
    script = Path(f"hang-{os.getpid()}.py")
    script.write_text(f"import time; from pathlib import Path; {HANG}")
    options = ["--ray-address", cluster.address, "--ray-resources", "GPU=1", "--keep", "runs"]
    before = leftovers(cluster)
    with psutil.Popen(
        [sys.executable, "-m", "harness", "audit", "--cold", *options, "--", "python", script],
        env=os.environ | {"PYTHONPATH": str(Path(harness.__file__).parents[1])},
    ) as check:
        until((cluster.far_tmp / "reached").exists)
        (cluster.far_tmp / "reached").unlink()
        assert all(now > then for now, then in zip(leftovers(cluster), before, strict=True))
        assert (cluster.far_tmp / cluster.folder.name).exists()
        if ending == "interrupted":
            check.terminate()
        else:
            (broker,) = check.children()
            home = broker.cwd()
            broker.kill()
            check.kill()
            shutil.rmtree(home)
    until(lambda: leftovers(cluster) == before)
    assert not (cluster.far_tmp / cluster.folder.name).exists()


def test_a_run_whose_node_is_lost_starts_over_on_another(cluster):
    training = far_loop(after_epoch=f'if os.environ["NODE"] == "far":\n    {HANG}')
    with losing_the_far_node(cluster):
        # Side by side, the two runs need both nodes.
        verdict = harness.check_rerun(training.on("cpu"), jobs=2)
    assert verdict.require().steps_compared == 24
    assert [(run.directory / "node").read_text() for run in verdict.runs] == ["near", "near"]
    with pytest.raises(
        harness.HarnessError, match=r"No node .* has CPU=1, GPU=1, since one was lost"
    ):
        harness.check_rerun(training)


def test_losing_a_workers_node_is_an_error(cluster, cli):
    Path("driver.py").write_text(
        "import ray, time; from pathlib import Path\n"
        f"@ray.remote(num_gpus=1)\ndef work(): {HANG}\nray.get(work.remote())"
    )
    with losing_the_far_node(cluster):
        status, answer, _ = cli("audit", "--cold", "--", "python", "driver.py")
    assert status == 2
    assert "was lost during a run" in answer["summary"]


def test_runs_wait_rather_than_go_to_another_kind_of_processor(nodes, connection):
    if nodes.has("far"):
        nodes.kill("far")
    nodes.start_far(processor="another")
    # Two of these do not fit on one node, and the second is asked for while the first runs.
    command = ["sh", "-c", "sleep 2; echo $NODE"]
    training = harness.Training(command, cwd="{dir}", resources={"CPU": 0.75})
    try:
        runs = side_by_side([lambda: new_run(training, "run")] * 2, jobs=2)
    finally:
        nodes.kill("far")
    assert {run.output.split()[-1] for run in runs} in ({"near"}, {"far"})
