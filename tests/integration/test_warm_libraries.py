"""Later runs have a program's libraries loaded for them, unless that could change what they do."""

import os
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

import harness
from harness.launch import forkserver
from harness.protocol.plan import Plan
from harness.training import new_run
from tests.scripts import causes, loop_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs start cold elsewhere")

#: Each knows in which process it was loaded.
LIBRARIES = {
    "plain": "SETTING = os.environ.get('SETTING'); os.environ['OF_LIBRARY'] = 'set'",
    "seeding": "import random; random.seed(1)",
    "seeding_torch": "import torch; torch.manual_seed(1)",
    "parsing": "import sys; QUIET = '--quiet' in sys.argv",
    "keeping_arguments": "from sys import argv",
    "threaded": "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
    "logging_to_a_file": "FILE = open(os.devnull, 'w')",
    "writing": "open('written', 'w').close()",
    "with_a_plugin": "import plugin",
    "drawing": "import numpy; SCALE = numpy.random.rand()",
    "asking_cuda": "import torch; exec('ASKS = os.getenv(\"PYTORCH_NVML_BASED_CUDA_CHECK\")', vars(torch.cuda))",
    "timed": "import time; SEED = int(time.time())",
    "with_a_folder": "import tempfile; FOLDER = tempfile.TemporaryDirectory()",
    "compiling": "os.environ['TORCHINDUCTOR_COMPILE_THREADS'] = '1'",
    "ranked": "RANK = os.environ.get('RANK')",
    "lazy/__init__": "def act(): return 'own'\nGAIN = 1",
    "lazy/copying": "from lazy import GAIN",
    "lazy/scaled": "import lazy; GAINS = [lazy.GAIN]",
    "lazy/part": "from lazy import act",
    "lazy/drawing": "import random; random.random()",
    "lazy/reading": "SETTING = os.environ.get('SETTING')",
}


@pytest.fixture(autouse=True, scope="module")
def _installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment") / "site-packages"
    (folder / "lazy").mkdir(parents=True)
    for name, source in LIBRARIES.items():
        # As a plain constant it would show that a lazy part does not come out alike.
        head = "import fractions, os; PID = fractions.Fraction(os.getpid())"
        (folder / f"{name}.py").write_text(f"{head}\n{source}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture
def twice(write):
    """What a first and a second run print of a library: whether it was loaded for them, and more."""

    def twice(top, library, shown="", setup="", **options):
        end = f"print({library}.PID != os.getpid(), {shown})"
        top = f"import os, sys, torch\n{textwrap.dedent(top)}"
        command = f"python {write(loop_source(top=top, setup=setup, end=end))} {{dir}}"
        return [harness.Training(command, **options).run().output.strip() for _ in range(2)]

    return twice


def test_an_import_within_the_users_own_module_is_learned(twice, write):
    write("import plain", "layers.py")
    assert twice("import layers", "layers.plain") == ["False", "True"]


def test_a_variable_is_set_for_the_library_and_by_it_at_the_same_lines(twice):
    top = """
        early = os.environ.get("SETTING"), os.environ.get("OF_LIBRARY")
        os.environ["SETTING"] = "given"
        import plain
    """
    outputs = twice(top, "plain", "*early, plain.SETTING, os.environ['OF_LIBRARY']")
    assert outputs == ["False None None given set", "True None None given set"]


def test_a_variable_that_is_new_in_each_run_reaches_the_library(twice):
    top = "os.environ['SETTING'] = sys.argv[1]; import plain"
    assert twice(top, "plain", "plain.SETTING == sys.argv[1]") == ["False True"] * 2


def test_a_variable_that_is_set_before_torch_is_imported_reaches_it_in_a_fork(loop):
    top = "import os, sys; print('torch' in sys.modules); os.environ['ATEN_CPU_CAPABILITY'] = 'default'"
    command = loop(top=top, end="print(torch.backends.cpu.get_cpu_capability())").command
    outputs = [harness.Training(command).run().output.split()[-2:] for _ in range(2)]
    assert outputs == [["False", "DEFAULT"], ["True", "DEFAULT"]]


@pytest.mark.parametrize(
    "first",
    [
        "import random; random.seed(0)",
        "torch.manual_seed(0)",
        "torch.set_default_dtype(torch.float64)",
        "torch.nn.functional.gelu = torch.relu",
        "sys.modules['optional'] = None",
    ],
)
def test_nothing_is_loaded_ahead_of_what_it_might_see(twice, first):
    top = f"{first}\nimport plain\ntorch.set_default_dtype(torch.float32)"
    assert twice(top, "plain") == ["False"] * 2


@pytest.mark.parametrize(
    "name",
    [
        "seeding",
        "seeding_torch",
        "parsing",
        "keeping_arguments",
        "threaded",
        "logging_to_a_file",
        "with_a_plugin",
        "with_a_folder",
    ],
)
def test_a_library_that_a_fork_cannot_inherit_is_left_to_each_run(twice, write, name):
    write("", "plugin.py")
    outputs = twice(f"import plain, {name}", name, "plain.PID != os.getpid()")
    assert outputs == ["False False", "False True"]


def test_what_a_library_writes_as_it_loads_stays_in_the_runs_private_view(twice):
    assert twice("import writing", "writing", isolate=True) == ["False"] * 2
    assert not Path("written").exists()


def test_a_library_that_looks_for_a_gpu_as_it_loads_leaves_cuda_fit_for_a_fork(twice, monkeypatch):
    # Lightning sets it, if another test has imported that here.
    monkeypatch.delenv("PYTORCH_NVML_BASED_CUDA_CHECK", raising=False)
    shown = "torch.cuda.ASKS, os.getenv('PYTORCH_NVML_BASED_CUDA_CHECK')"
    assert twice("import asking_cuda", "asking_cuda", shown) == ["False None None", "True 1 None"]


def test_a_script_that_is_edited_is_learned_again(twice):
    assert twice("import plain", "plain") == ["False", "True"]
    Path("train.py").write_text(loop_source(end="print('plain' in sys.modules)"))
    assert harness.Training("python train.py {dir}").run().output == "False\n"


@pytest.mark.parametrize(
    ("first", "part", "shown", "expected"),
    [
        ("", "part", "part.act()", ["False own", "True own"]),
        ("lazy.act = lambda: 'patched'", "part", "part.act()", ["False patched"] * 2),
        ("os.environ['SETTING'] = 'late'", "reading", "part.SETTING", ["False late"] * 2),
        ("", "drawing", "", ["False"] * 2),
        ("lazy.GAIN = 2", "copying", "part.GAIN", ["False 2"] * 2),
    ],
)
def test_a_lazy_part_is_loaded_only_if_it_comes_out_alike(twice, first, part, shown, expected):
    setup = f"{first}\nimport importlib; part = importlib.import_module('lazy.{part}')"
    assert twice("import lazy", "part", shown, setup) == expected


@pytest.mark.parametrize("env", [{}, {"PYTHONHASHSEED": "0"}], ids=["two hash seeds", "one"])
def test_what_a_library_draws_as_it_loads_is_found_out(loop, env):
    top = "import torch, drawing"
    command = loop(top=top, setup="model[0].bias.data *= drawing.SCALE").command
    harness.Training(command, env=env).run()
    verdict = harness.check_rerun(harness.Training(command, env=env))
    assert (verdict.first_step, causes(verdict)) == (1, {"rng-numpy"})


def test_a_library_that_takes_a_seed_from_the_clock_does_not_repeat(loop, monkeypatch):
    monkeypatch.setattr(forkserver, "_LOADS_AHEAD", True)
    command = loop(top="import torch, timed", seed="torch.manual_seed(timed.SEED)").command
    harness.Training(command).run()
    training = harness.Training(command)
    first, second = (
        next(new_run(training, "run", slot=slot).trace.trainings[0].steps()).rng for slot in (0, 1)
    )
    assert first["torch"] != second["torch"]


def test_a_failure_that_preloading_makes_is_no_fail_and_its_remedy_passes(loop):
    setup = """
        import importlib
        lazy.GAIN = 2
        model[0].bias.data *= importlib.import_module("lazy.scaled").GAINS[0]
    """
    training = loop(top="import torch, lazy", setup=setup)
    verdict = harness.check_rerun(training, max_runs=0)
    assert verdict.verdict == "inconclusive"
    assert "--cold" in verdict.summary
    assert not any(run.was_preloaded for run in verdict.runs)
    harness.check_rerun(replace(training, cold=True), max_runs=0).require()


@pytest.mark.parametrize(
    ("fault", "result"), [("model[0].bias.data += 1", "inconclusive"), ("sys.exit(3)", "pass")]
)
def test_what_happens_in_one_run_only_is_not_lost_by_a_second_try(loop, tmp_path, fault, result):
    (tmp_path / "starts").mkdir()
    setup = f"""
        open(f"{tmp_path}/starts/{{os.getpid()}}", "w").close()
        if len(os.listdir("{tmp_path}/starts")) == 2: {fault}
    """
    training = loop(top="import os, sys, torch, plain", setup=setup)
    verdict = harness.check_rerun(training, max_runs=0, jobs=1)
    assert verdict.verdict == result
    assert "with its libraries preloaded" in str(verdict)


def test_a_restart_does_not_find_loaded_what_only_a_first_start_imports(loop):
    top = "import sys, torch\nif len(sys.argv) == 2: import plain"
    training = loop(top=top, restore="sys.modules['plain']")
    verdict = harness.check_resume(training, crash_at=9, max_runs=0)
    assert "KeyError: 'plain'" in str(verdict)


def test_what_a_script_does_before_it_sets_a_variable_is_done_once(loop):
    top = (
        "import os, sys; os.mkdir(sys.argv[1] + '/new'); os.chdir('..'); os.environ['SETTING'] = ''"
    )
    assert loop(top=top).run().trace.last_step == 24


def test_a_variable_for_the_compiler_counts_after_torch_is_imported(loop):
    top = "import os, torch; os.environ['TORCH_COMPILE_DISABLE'] = '1'"
    assert loop(top=top, end="print(torch._dynamo.config.disable)").run().output == "True\n"


def test_an_environment_that_is_too_large_to_pass_on_starts_cold(loop):
    variables = {f"LARGE_{at}": "x" * 100_000 for at in range(3)}
    assert loop({"env": variables, "timeout": None}).run().trace.last_step == 24


def test_a_variable_that_a_library_sets_for_the_compiler_leaves_the_start_warm(twice):
    assert twice("import compiling", "compiling") == ["False", "True"]


def test_the_probes_own_messages_leave_the_start_warm(loop):
    training = loop(top="import sys; was_warm = 'torch' in sys.modules", end="print(was_warm)")
    assert new_run(training, "run", Plan(tells_imports=True)).output == "True\n"


def test_a_baseline_is_made_with_no_library_loaded_ahead(loop, tmp_path_factory):
    seen = tmp_path_factory.mktemp("elsewhere") / "seen"
    end = f"print(plain.PID != os.getpid(), file=open({str(seen)!r}, 'a'))"
    command = loop(top="import torch, plain", end=end).command
    harness.Training(command).run()
    (training := harness.Training(command)).run()
    harness.check_baseline(training, "loop", update=True).require()
    assert seen.read_text().split()[:4] == ["False", "True", "False", "False"]


def test_a_console_script_is_forked(write):
    top = "import sys; print('torch' in sys.modules, sys.argv[0])"
    Path(write(f"#!{sys.executable}\n{loop_source(top=top)}", "trainer")).chmod(0o755)
    assert harness.Training("./trainer {dir}").run().output == "True ./trainer\n"


RANKS = """
import os, sys
is_warm = "torch" in sys.modules
import torch, ranked
facts = is_warm, ranked.PID != os.getpid(), ranked.RANK, hash("a"), os.getppid()
open(f"{sys.argv[1]}/{os.environ['RANK']}", "w").write(repr(facts))
weight = torch.nn.Parameter(torch.ones(1))
weight.sum().backward()
torch.optim.SGD([weight], lr=1).step()
"""


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2",
        "sh -c 'RANK=0 python $0 $1 & RANK=1 python $0 $1; wait'",
    ],
    ids=["torchrun", "shell"],
)
def test_ranks_are_forked_and_are_as_unlike_as_new_interpreters(write, launcher):
    command = f"{launcher} {write(RANKS)} {{dir}}"
    *_, run = (harness.Training(command).run() for _ in range(2))
    first, second = (eval((run.directory / rank).read_text()) for rank in "01")
    assert (first[:3], second[:3]) == ((True, True, "0"), (True, True, "1"))
    assert first[3] != second[3]
    assert first[4] == second[4]


def test_a_rank_that_is_started_again_gets_another_hash_seed(write):
    command = (
        f"sh -c 'export RANK=0; python $0 $1; mv $1/0 $1/1; python $0 $1' {write(RANKS)} {{dir}}"
    )
    folder = harness.Training(command).run().directory
    first, second = (eval((folder / name).read_text()) for name in "10")
    assert (first[0], second[0], first[3] != second[3]) == (True, True, True)


def test_a_rank_that_its_parent_ends_on_purpose_has_not_crashed(write):
    rank = write(f"{RANKS}print(is_warm, flush=True)\nimport time; time.sleep(600)")
    parent = f"""
import os, subprocess, sys, torch
rank = subprocess.Popen([sys.executable, {rank!r}, sys.argv[1]], env=os.environ | {{"RANK": "0"}}, stdout=subprocess.PIPE, text=True)
print(rank.stdout.readline(), end="")
rank.terminate(), rank.wait()
"""
    assert harness.Training(f"python {write(parent)} {{dir}}").run().output == "True\n"


def test_a_rank_that_is_confined_otherwise_starts_cold(write):
    command = f"sh -c 'RANK=0 nice python $0 $1' {write(RANKS)} {{dir}}"
    assert (harness.Training(command).run().directory / "0").read_text().startswith("(False, False")
