"""`harness check` takes the everyday command, and works out the rest."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

import harness
from harness.checks import checkup
from tests.scripts import SHARDED, TOKEN, line_of, loop_source

pytestmark = pytest.mark.usefixtures("one_hash_seed")

# A script that writes before it imports torch would start cold.
ARGPARSE = """
import argparse, sys, torch
parser = argparse.ArgumentParser()
parser.add_argument("--save-every", type=int, default=1)
{}
args = parser.parse_args()
sys.argv[1:] = ["out", *filter(None, [{}])]
import os; os.makedirs("out", exist_ok=True)
"""
NEWEST = "max(__import__('glob').glob('out/*.pt'), default=None)"
RESUME = ARGPARSE.format('parser.add_argument("--resume")', "args.resume")
NO_OPTION = ARGPARSE.format("", "")
LOSES_MOMENTUM = {"restore": "optimizer.state.clear()"}
BARE_WEIGHTS = {"setup": "del parts['optimizer']"}
IF_THERE = "max(__import__('glob').glob(f'{args.resume}/last.pt'), default=None)"
#: A script that nothing in its source lets resume.
NO_LOAD = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
for step in range(12):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    if step % 4 == 0:
        torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
"""


@pytest.fixture
def check(cli, write, tmp_path_factory, monkeypatch):
    """Checks a script in a folder of its own, which must stay as it is."""
    monkeypatch.chdir(tmp_path_factory.mktemp("project"))

    def check(*flags, source=None, arguments=(), **parts):
        write(source or loop_source(**parts), "train.py")
        before = set(Path().iterdir())
        result = cli("check", *flags, "--", "python", "train.py", *arguments)
        assert set(Path().iterdir()) - {Path("pyproject.toml"), Path("page.html")} <= before
        return result

    return check


def by_itself(path):
    """The parts of a script that resumes from this file if it is there."""
    return {
        "top": f"import os, sys; sys.argv[1:] = ['.', *filter(os.path.exists, ['{path}'])]",
        "save": f"torch.save(state, '{path}')",
    }


def verdicts(answer):
    return {name: each["verdict"] for name, each in answer["details"]["checks"].items()}


@pytest.mark.parametrize(
    ("top", "found"),
    [
        (RESUME, "--resume {checkpoint}"),
        (
            ARGPARSE.format(
                'parser.add_argument("--no-resume-opt", action="store_true")\n'
                'parser.add_argument("-r", "--resume", action="store_true")',
                f"args.resume and {NEWEST}",
            ),
            "--resume",
        ),
        (
            ARGPARSE.format(
                'parser.add_argument("--start", choices=["scratch", "resume"])',
                f"args.start and {NEWEST}",
            ),
            "--start resume",
        ),
        (ARGPARSE.format('parser.add_argument("--ckpt")', "args.ckpt"), "--ckpt {checkpoint}"),
        (ARGPARSE.format("", NEWEST), ""),
        (
            "import click, os, sys\n"
            "@click.command()\n@click.option('--resume-from')\n"
            "def read(resume_from):\n"
            "    sys.argv[1:] = ['out', *filter(None, [resume_from])]\n"
            "read(standalone_mode=False), os.makedirs('out', exist_ok=True)",
            "--resume-from {checkpoint}",
        ),
        (
            "import hydra, os, sys\n"
            "hydra.core.config_store.ConfigStore().store('c', {'fit': {'ckpt_path': None}})\n"
            "@hydra.main(None, 'c', '1.3')\n"
            "def read(config):\n"
            "    sys.argv[1:] = ['out', *filter(None, [config.fit.ckpt_path])]\n"
            "read(), os.makedirs('out', exist_ok=True)",
            "\"fit.ckpt_path='{checkpoint}'\"",
        ),
    ],
    ids=["path", "switch", "choice", "unsure name", "again", "click", "hydra"],
)
def test_it_finds_how_the_script_resumes(check, top, found):
    status, answer, output = check(top=top)
    assert (status, answer["details"]["resume_args"]) == (0, found), output
    assert verdicts(answer) == dict.fromkeys(["audit", "rerun", "resume"], "pass")
    assert f"PASS  resume: {f'with {found}' if found else 'by starting it again'}: exact" in output


def test_the_causes_of_all_checks_follow_their_lines_worst_first(check):
    step = "nn.functional.cross_entropy(net(x).softmax(1), y).backward()\n"
    step += "optimizer.step()\noptimizer.zero_grad()"
    status, answer, output = check(
        "--html=page.html", top=RESUME, seed="", step=step, **LOSES_MOMENTUM
    )
    assert (status, set(verdicts(answer).values())) == (1, {"fail"}), output
    ids = [each["id"] for each in answer["causes"]]
    assert ids == ["double-softmax", "optimizer-state", "rng-torch"]
    heads = [line.split(":")[0].strip() for line in output.splitlines()[:4]]
    assert heads == ["FAIL  check", "FAIL  audit", "FAIL  rerun", "FAIL  resume"]
    page = Path("page.html").read_text()
    assert all(f"<code>{id}</code>" in page for id in ids)


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"top": ARGPARSE.format('parser.add_argument("--resume")', "")}, "begins from scratch"),
        ({"top": RESUME, "read": "state = torch.load(path + '/last.pt')"}, "fails, and reads no"),
        (
            {
                "top": ARGPARSE.format('parser.add_argument("--ckpt")', "args.ckpt"),
                **LOSES_MOMENTUM,
            },
            "may not be meant to resume",
        ),
        ({"top": NO_OPTION}, "train.py:"),
    ],
    ids=["ignored", "wants a folder", "warm start", "undeclared"],
)
def test_a_wrong_guess_is_no_failure(check, parts, said):
    status, answer, output = check(**parts)
    assert (status, answer["causes"], verdicts(answer)["resume"]) == (2, [], "inconclusive"), output
    assert "--resume-args" in output
    assert said in output


def test_an_error_in_loading_the_right_checkpoint_is_the_scripts(check):
    status, answer, output = check(
        top=RESUME, extend="state['numpy'] = np.zeros(1)", read="state = torch.load(path)"
    )
    assert (status, [each["id"] for each in answer["causes"]]) == (1, ["restart-failed"]), output


def test_a_script_without_a_way_to_resume_passes_with_that_named(check):
    status, answer, output = check(source=NO_LOAD)
    assert (status, list(verdicts(answer))) == (0, ["audit", "rerun"]), output
    assert "SKIP  resume: the script has no way to resume" in output


def test_the_probes_own_modules_are_not_the_scripts(check, tmp_path):
    """Or a trainer that is installed whole would seem to have no line that loads."""
    check("--keep", str(tmp_path / "kept"), source=NO_LOAD)
    (posted,) = (tmp_path / "kept").glob("*-first-run/control/OwnCode")
    assert [file.rpartition("/")[2] for file in json.loads(posted.read_text())[0]] == ["train.py"]


def test_an_option_that_reads_bare_weights_is_not_skipped(check):
    top = ARGPARSE.format('parser.add_argument("--checkpoint")', "args.checkpoint")
    status, answer, output = check(top=top, **BARE_WEIGHTS)
    assert (status, answer["causes"]) == (2, []), output
    assert "--resume-args '--checkpoint {checkpoint}'" in output


@pytest.mark.parametrize(
    ("folder", "given"),
    [("out", "f'{args.resume}/last.pt'"), ("out", IF_THERE), (".", IF_THERE)],
    ids=["fails on the file", "passes over the file", "the working folder"],
)
def test_an_option_that_takes_the_checkpoints_folder(check, folder, given):
    top = ARGPARSE.format('parser.add_argument("--resume")', f"args.resume and {given}")
    status, _, output = check(top=top, save=f"torch.save(state, '{folder}/last.pt')")
    assert (status, "PASS  resume: with --resume" in output) == (0, True), output


@pytest.mark.parametrize("parts", [{}, BARE_WEIGHTS], ids=["whole", "bare weights"])
@pytest.mark.parametrize(
    ("done", "said"),
    [(4, "recorded no step after it read last.pt"), (3, "the runs began from last.pt")],
    ids=["finished", "one epoch left"],
)
def test_a_checkpoint_that_was_left_in_the_folder_is_named(check, write, parts, done, said):
    parts = parts | by_itself("last.pt")
    script = write(loop_source(**parts, epochs=done))
    harness.Training(f"python {script}").run()
    Path("last.pt").write_bytes(Path("last.pt").read_bytes())  # It is the user's now.
    status, _, output = check(**parts)
    assert (status, output.count(said)) == (2, 1), output
    assert "move it away" in output


def test_pretrained_weights_and_a_cache_of_the_data_are_no_checkpoints(check):
    import torch

    torch.save(torch.nn.Linear(4, 1).state_dict(), "base.pt")
    loads = (
        "import os\n"
        "torch.load('data.pt') if os.path.exists('data.pt') else torch.save(torch.ones(9), 'data.pt')\n"
        "model.load_state_dict(torch.load('base.pt'))\noptimizer ="
    )
    _, answer, output = check(source=NO_LOAD.replace("optimizer =", loads))
    assert (answer["causes"], "base.pt" in output) == ([], False), output


def test_checkpoints_outside_the_working_folder_get_a_remedy_that_works(check, tmp_path):
    parts = by_itself(path := tmp_path / "last.pt")
    status, answer, output = check(**parts)
    assert status == 2
    for name in ("rerun", "resume"):
        headline = answer["details"]["checks"][name]["summary"].splitlines()[0]
        assert str(path) in headline
        assert "lies outside the working folder" in headline
    assert output.count(f"the runs have left {path}") == 1, output
    assert "--cwd" not in output


@pytest.mark.parametrize("ranks", [{}, SHARDED | {"ranks": 2}], ids=["one rank", "two"])
def test_an_endless_training_is_bounded(check, ranks):
    parts = {"epochs": 10**9, "after_step": "time.sleep(0.01)", **ranks}
    status, answer, output = check("--budget=0.3", top=RESUME, **parts)
    steps = answer["details"]["steps"]
    if verdicts(answer)["resume"] != "pass":
        assert steps <= 6, output  # On a busy machine the budget may end before the first save.
    assert verdicts(answer)["rerun"] == "pass", output
    assert status != 1
    assert f"in the first {steps} steps" in output
    assert "--steps N or --budget SECONDS looks further" in output


def test_it_names_the_option_that_brings_the_first_checkpoint_nearer(check):
    status, _, output = check("--steps=4", top=RESUME)
    assert status == 2
    assert (
        "no checkpoint was saved before step 4. Make the script save sooner with --save-every"
        in output
    )


def test_the_checks_share_their_runs(check, tmp_path):
    check(f"--keep={tmp_path / 'runs'}", top=RESUME)
    made = [path.parent.name[4:] for path in sorted(tmp_path.glob("runs/*/trace"))]
    assert made == ["first-run", "rerun", "crash", "restart", "restart", "restart"]


def test_a_mark_of_the_trials_is_not_blamed_on_the_rerun(check):
    model = (
        "model = nn.Linear(8, 3)\nmodel.register_forward_pre_hook(lambda _, a: a[0] + next(count))"
    )
    status, _, output = check(
        top=f"{RESUME}\ncount = (number / 1000 for number in range(99999))",
        model=model,
        save="pass",
    )
    assert "PASS  rerun" in output
    assert status == 2  # It declares --resume, and never saves.


def test_without_isolation_it_needs_a_folder_of_its_own(check, monkeypatch):
    monkeypatch.setattr(checkup, "isolation_problem", lambda _: "the system refuses")
    status, answer, _ = check(top=RESUME)
    assert (status, "Put {dir} into the command" in answer["summary"]) == (2, True)
    status, _, output = check("--resume-args={checkpoint}", arguments=["{dir}"])
    assert (status, "the runs were not isolated" in output) == (0, True), output


def test_allow_goes_to_the_checks_that_take_it(check):
    parts = {
        "top": RESUME,
        "restore_rng": "",
        "after_step": "nn.utils.clip_grad_norm_(model.parameters(), 1)",
    }
    assert check("--allow=rng-torch", **parts)[0] == 1
    assert check("--allow=rng-torch,idle-clipping", **parts)[0] == 0


def test_a_saved_training_is_run_by_a_bare_check_and_by_pytest(check, cli, pytester, monkeypatch):
    Path("pyproject.toml").write_bytes(b'[tool.pytest.ini_options]\r\ntestpaths = ["tests"]')
    Path("tests").mkdir()
    check("--save", "my net", "--max-runs=5", top=RESUME, arguments=["--save-every", "2"])
    saved = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["harness"]["trainings"]
    command = "python train.py --save-every 2"
    assert saved == {
        "my net": {"command": command, "resume-args": "--resume {checkpoint}", "max-runs": 5}
    }
    assert "cannot be added" in check("--save", "my net", top=RESUME)[1]["summary"]

    with Path("pyproject.toml").open("a") as file:
        file.write('[tool.harness.trainings.plain]\ncommand = "python plain.py"\n')
    Path("plain.py").write_text(NO_LOAD.replace("torch.manual_seed(0)", ""))
    root = Path.cwd()
    monkeypatch.chdir("tests")
    status, answer, output = cli("check")
    assert (status, answer["summary"].splitlines()[0]) == (1, "1 of 2 trainings failed"), output
    assert cli("check", "my net")[0] == 0
    monkeypatch.chdir(root)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = pytester.run(
        sys.executable, "-m", "pytest", "-m", "cpu", "-n", "2", "-p", "no:cacheprovider"
    )
    result.assert_outcomes(passed=4, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["::error *title=rerun%3A rng-torch::*"])


def test_a_secret_is_not_saved(check):
    status, answer, _ = check("--save=net", top=RESUME, arguments=["--hub-token", TOKEN])
    assert (status, Path("pyproject.toml").exists()) == (2, False)
    assert TOKEN not in json.dumps(answer)


def test_a_bare_check_without_a_declaration_says_what_to_do(cli, write):
    status, answer, _ = cli("check")
    assert (status, "harness check -- python train.py" in answer["summary"]) == (2, True)


def test_a_mistyped_name_gets_the_declared_ones(cli, write):
    write('[tool.harness.trainings.resnet]\ncommand = "python train.py"', "pyproject.toml")
    for names in (["resnt"], ["resnet", "resnt"]):
        status, answer, _ = cli("check", *names)
        assert status == 2
        assert "named 'resnt'. These are: resnet." in answer["summary"]


def test_on_github_a_failure_is_annotated_at_its_line(check, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(Path.cwd().parent))
    output = check(top=RESUME, after_step="nn.utils.clip_grad_norm_(model.parameters(), 1)")[2]
    (found,) = re.findall(r"(?m)^::error file=(.*),line=(\d+),title=(.*?)::.*%0Afix: clip", output)
    line = line_of("clip_grad").partition(":")[2]
    assert found == (f"{Path.cwd().name}/train.py", line, "audit%3A idle-clipping")


def test_the_python_api(write):
    training = harness.Training(f"python {write(loop_source(top=RESUME, **LOSES_MOMENTUM))}")
    assert [each.id for each in harness.check_training(training).causes] == ["optimizer-state"]
    with pytest.raises(harness.UsageError, match="budget must be"):
        harness.check_training(training, budget=0)


@pytest.mark.parametrize("odd", [1, 2])
def test_a_fault_in_one_run_only_does_not_pass_at_a_second_try(check, tmp_path, odd):
    (tmp_path / "starts").mkdir()
    setup = f"""
        open(f"{tmp_path}/starts/{{os.getpid()}}", "w").close()
        model[0].bias.data += len(os.listdir("{tmp_path}/starts")) == {odd}
    """
    status, answer, output = check(top=RESUME, setup=setup)
    assert (status, verdicts(answer)["rerun"]) == (2, "inconclusive")
    assert "it failed with one run audited" in output
