import itertools
import json
import os
import sys
from pathlib import Path

import pytest

import harness
from harness.baselines import options
from harness.cli.main import main
from tests.scripts import loop_source


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    """`python` and `torchrun` are this environment's, and the machine's settings play no part."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    # Idle threads spin, and would slow down the tests that run alongside.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # torch's rendezvous would ask DNS for the name of the loopback address.
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(autouse=True)
def _own_baselines():
    """Without the options of this pytest run, which would put them into the repository."""
    with options.use(options.Options()):
        yield


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a script into the working folder, and gives its name."""
    monkeypatch.chdir(tmp_path)
    names = (f"train{number or ''}.py" for number in itertools.count())

    def write(source, name=None):
        name = name or next(names)
        Path(name).write_text(source)
        return name

    return write


@pytest.fixture
def loop(write):
    """Declares the loop of tests/scripts.py, with some of its parts replaced."""

    def loop(options=None, **parts):
        command = f"python {write(loop_source(**parts))} {{dir}}"
        declared = {"resume_args": "{checkpoint}", "timeout": 600} | (options or {})
        return harness.Training(command, **declared)

    return loop


@pytest.fixture
def cli(tmp_path, capsys):
    """Runs a `harness` command in this process. Gives its exit status, JSON and output."""

    def cli(check, *arguments):
        answer = tmp_path / "answer.json"
        status = main([check, "--json", str(answer), *arguments])
        return status, json.loads(answer.read_text()), capsys.readouterr().out

    return cli
