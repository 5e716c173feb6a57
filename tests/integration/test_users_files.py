"""A check runs the user's script many times, and must not cost them a checkpoint."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from tests.scripts import TOKEN, line_of, loop_source

# torch 2.16 has TorchScript under its private names only.
HARM = {
    "torch.save": "torch.save(state, 'models/best.pt')",
    "open": "pickle.dump(state, open('models/best.pt', 'wb'))",
    "rename onto": "torch.save(state, 'draft'); os.replace('draft', 'models/best.pt')",
    "rename away": "os.rename('models', 'old')",
    "unlink": "Path('models/best.pt').unlink()",
    "rmtree": "import shutil; shutil.rmtree('models')",
    "link": "os.symlink(os.path.abspath('models/best.pt'), out / 'x'); torch.save(state, out / 'x')",
    "safetensors": "import safetensors.torch as s; s.save_file(state['model'], 'models/best.pt')",
    "TorchScript": "torch.jit._script.script(model).save('models/best.pt')",
    "after a fault in the probe": "optimizer.param_groups[0][0] = 0; optimizer.step(); os.remove('models/plain')",
    "no suffix": "open('models/plain', 'wb')",
    "traced": "getattr(torch.jit, 'save', torch.jit._serialization.save)(torch.jit._trace.trace(model.eval(), x), 'models/best.pt')",
    "traced, by its method": "torch.jit._trace.trace(model.eval(), x).save('models/best.pt')",
    "an unknown format": "open('models/net.xyz', 'wb')",
    "NumPy": "np.savez('models/arrays', x=x)",
    "HDF5": "import h5py; h5py.File('models/net.xyz', 'w')",
    "safetensors.numpy": "import safetensors.numpy as s; s.save_file({}, 'models/best.pt')",
    "after a touch": "Path('models/best.pt').touch(); torch.save(state, 'models/best.pt')",
    "after a hard link": "os.link('models/best.pt', out / 'x'); torch.save(state, 'models/best.pt')",
    "for mobile": "torch.jit._script.script(model)._save_for_lite_interpreter('models/best.pt')",
    "a link taken away": "os.unlink('models/latest')",
    "a link replaced": "os.symlink('x', 'draft'); os.replace('draft', 'models/latest')",
}


@pytest.fixture
def precious(write):
    Path("models").mkdir()
    for name in ("best.pt", "plain"):
        torch.save({"weight": torch.ones(3)}, f"models/{name}")
    Path("models/net.xyz").write_bytes(bytes(range(256)))
    np.savez("models/arrays", x=[1])
    Path("models/latest").symlink_to("best.pt")
    before = {path: path.read_bytes() for path in Path("models").iterdir()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("how", HARM)
def test_a_run_is_stopped_before_it_harms_a_checkpoint(loop, precious, how):
    verdict = harness.check_rerun(loop(save=HARM[how]))
    assert verdict.verdict == "inconclusive"
    for part in ("was stopped before it could", line_of(HARM[how]), "--cwd {dir}"):
        assert part in verdict.summary


def test_its_own_folder_as_working_folder_is_the_remedy(loop, precious):
    save = "os.makedirs('models', exist_ok=True); torch.save(state, 'models/best.pt')"
    training = loop({"cwd": "{dir}"}, save=save)
    harness.check_rerun(training).require()
    harness.check_resume(training, crash_at=15).require()


def test_runs_may_overwrite_what_they_wrote_themselves_and_logs(loop):
    Path("log.txt").write_text("old")
    training = loop(save="torch.save(state, 'last.pt'); Path('log.txt').write_text('new')")
    harness.check_rerun(training).require()
    # The run goes on and overwrites it, so the restart is given a copy.
    assert harness.check_resume(training, crash_at=15).require().steps_compared == 12
    torch.save({"mine": torch.ones(1)}, "last.pt")
    assert "was stopped" in harness.check_rerun(training).summary


def test_other_files_that_were_there_are_listed(loop):
    for name in ("config.json", "plot.png", "notes.txt", "untouched.txt"):
        Path(name).write_text("old")
    np.save("data.npy", np.ones(3))
    end = """
        Path("config.json").write_text("{}"); Path("plot.png").write_bytes(bytes(9))
        os.system("rm -f notes.txt"); np.load("data.npy", mmap_mode="r+")
    """
    verdict = harness.check_rerun(loop(end=end)).require()
    assert verdict.details["changed_files"] == ["config.json", "notes.txt", "plot.png"]
    assert "config.json, notes.txt, plot.png; --isolate" in verdict.notes[-1]


def test_a_temporary_file_beside_a_checkpoint_is_no_harm(loop, precious):
    setup = "import tempfile; tempfile.NamedTemporaryFile(dir='models').close()"
    harness.check_rerun(loop(setup=setup)).require()


def test_a_script_that_finds_the_other_runs_checkpoint_gets_no_verdict(loop):
    parts = {
        "setup": "sys.argv[2:] = ['last.pt'] * os.path.exists('last.pt')",
        "save": "if epoch < 2: torch.save(state, 'last.pt')",
    }
    resume = harness.check_resume(loop({"resume_args": None}, **parts), crash_at=8)
    Path("last.pt").unlink()
    for verdict in (resume, harness.check_rerun(loop(**parts))):
        assert verdict.verdict == "inconclusive"
        assert "--cwd {dir}" in verdict.summary


def test_only_folders_that_were_to_be_temporary_are_removed(write, one_hash_seed):
    end = """
        import tempfile
        def get_temp_dir():
            return tempfile.mkdtemp(prefix="results-", dir=".")
        get_temp_dir()
        scratch = tempfile.TemporaryDirectory(prefix="scratch-", dir=".")
        os._exit(0)
    """
    script = write(loop_source(end=end))
    subprocess.run(["harness", "audit", "--", "python", script, "{dir}"], check=True)
    assert [path.name[:7] for path in Path().glob("*-*")] == ["results"]


def test_no_secret_reaches_a_trace_a_baseline_or_a_page(cli, write, monkeypatch):
    monkeypatch.setenv("MY_PASSWORD", "open sesame")
    prints = "print(sys.argv, os.environ['MY_PASSWORD']); sys.exit(1)"
    top = "import sys; secrets = sys.argv[2:]; del sys.argv[2:]"
    sound, failing = (
        write(loop_source(top=top)),
        write(loop_source(top=top, end=f"print(secrets); {prints}")),
    )
    arguments = ["{dir}", "--password=hunter2", TOKEN]
    assert (
        cli(
            "baseline",
            "--update",
            "--keep=kept",
            "--",
            "python",
            sound,
            *arguments,
        )[0]
        == 0
    )
    _, answer, printed = cli("rerun", "--html=page.html", "--", "python", failing, *arguments)
    files = [
        *Path("kept").glob("*/trace/*"),
        *Path("baselines").rglob("*.json"),
        *Path(".harness").glob("*.jsonl"),
    ]
    shared = [
        printed,
        str(answer),
        *(path.read_text(errors="replace") for path in [*files, Path("page.html")]),
    ]
    assert sum("--password=***" in text for text in shared) >= 5
    assert [secret for secret in ("hunter2", TOKEN, "sesame") if secret in "".join(shared)] == []
