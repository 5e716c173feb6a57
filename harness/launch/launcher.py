"""Runs one command with the probe in it, and leaves no process behind."""

import contextlib
import json
import logging
import os
import platform
import secrets
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import psutil

from .. import masking
from ..errors import NoVerdict, UsageError
from ..masking import masked_words
from ..protocol.folder import VARIABLE, RunFolder
from ..protocol.plan import Plan
from ..protocol.reach import reaching
from ..trace.frames import SUFFIX
from ..trace.manifest import Ending, Manifest, listed_variables
from . import forkserver, pacing, reaper, signals, workspace
from .checkout import copy_of, layer_of
from .command import Command, fill
from .effects import Watch
from .git import WORKING_TREE, Repository
from .job import Job, OnWait
from .output import Output
from .processes import ProcessTree
from .run import Run
from .supervision import supervise
from .view import Layer, View, isolation_problem, prepare_view

log = logging.getLogger("harness")

_SCRIPTS = (".py", ".sh")
# The script binds its port seconds later. So not one that the system may hand out meanwhile, nor
# one of Ray's workers', nor torchrun's default.
_PORTS = range(20_000, 29_000)


def launch(job: Job, on_wait: OnWait = lambda point, folder: False) -> Run:
    try:
        return _launch(job, on_wait)
    except OSError as error:
        raise NoVerdict(
            f"the run cannot be recorded: {error}. Make room, or keep the runs in another place "
            "with --keep or TMPDIR"
        ) from error


def _launch(job: Job, on_wait: OnWait) -> Run:
    folder = RunFolder(job.root or workspace.new_folder(job.label))
    directory = job.directory or folder.root / "dir"
    directory.mkdir(exist_ok=True)
    values = {"dir": str(directory)}
    values |= {"port": str(_free_port())} if job.command.mentions("port") else {}
    values |= {"checkpoint": str(job.checkpoint)} if job.checkpoint else {}
    cwd = Path(fill(job.cwd or ".", values)).absolute()
    if not cwd.is_dir():
        raise UsageError(f"The working folder {cwd} does not exist. Make it, or name another.")
    command = job.command.filled(values)
    words = _find_script(command.words, cwd)
    layer, plan = None, job.plan
    if job.commit:
        cwd, words, layer, plan = _at_commit(job.commit, cwd, words, directory, plan)
    place, view = cwd.resolve(), None
    if layer or (job.isolate and not place.is_relative_to(directory)):
        view = prepare_view(place, job.changes, [folder.root, directory], layer)
    changes = view.changes if view else ""
    plan = replace(plan, directory=str(directory), cwd=str(place), view=changes)
    watch = Watch(plan, folder)
    folder.prepare(watch.plan)
    environment = _environment(job, command, folder)
    manifest = Manifest(
        command=masked_words(words),
        cwd=str(cwd),
        variables=listed_variables(environment),
        platform=platform.platform(),
        started=time.time(),
    )
    manifest.write(folder.trace)
    log.debug("%s: %s", folder.root.name, " ".join(manifest.command))

    words, environment = reaching(words, environment, folder, cwd)
    with forkserver.Starter(job, words, environment, cwd, view, folder) as starter:
        ending, status = _execute(job, words, starter, cwd, view, folder, on_wait)
    seconds = time.time() - manifest.started
    sizes = {path.name: path.stat().st_size for path in sorted(folder.trace.glob(f"*{SUFFIX}"))}
    manifest = replace(manifest, seconds=seconds, ending=ending, exit_status=status, sizes=sizes)
    manifest.write(folder.trace)
    run = Run(folder, directory, job.slot, is_part=job.is_recording, effects=watch.finish())
    run.was_preloaded = starter.was_preloaded
    if view:
        view.close(run.changes)
    pacing.run_ended(min((each.started for each in run.trace.trainings), default=0.0))
    return run


def _at_commit(
    name: str, cwd: Path, words: list[str], directory: Path, plan: Plan
) -> tuple[Path, list[str], Layer | None, Plan]:
    """The commit is laid over the working tree, or else the run moves into a copy."""
    is_own = cwd.is_relative_to(directory)
    repository = Repository.around(Path() if is_own else cwd)
    root, commit = repository.root, name if name == WORKING_TREE else repository.resolve(name)
    plan = replace(plan, tells_imports=True)
    if not isolation_problem(root):
        return cwd, words, Layer(root, layer_of(repository, commit)), plan
    # The copy's links lead to the user's own files.
    plan = replace(plan, spared=str(root))
    if commit == WORKING_TREE:
        return cwd, words, None, plan
    copy = copy_of(repository, commit)
    words = [w.replace(f"{root}/", f"{copy}/", 1) if w.endswith(_SCRIPTS) else w for w in words]
    if not is_own:
        cwd = copy / cwd.resolve().relative_to(root)
        cwd.mkdir(parents=True, exist_ok=True)
    return cwd, words, None, replace(plan, moved=[str(root), str(copy)])


def _execute(
    job: Job,
    words: list[str],
    starter: forkserver.Starter,
    cwd: Path,
    view: View | None,
    folder: RunFolder,
    on_wait: OnWait,
) -> tuple[Ending, int]:
    with contextlib.closing(Output(folder.output, whole=job.is_recording)) as output:
        reaper.run_starts(folder)
        starter.prepare()
        with pacing.turn_to_start(wait=job.paced and "clock" not in job.plan.pins):
            earlier = psutil.pids()
            process = starter.fork(output.pipe) or _start_cold(
                words, starter.environment, cwd, view, output.pipe
            )
        reaper.run_starts(folder, process.pid)
        tree = ProcessTree(process.pid, str(folder.root), earlier, starter.forks)
        try:
            with signals.handed_to(process.pid) if job.plan.light else contextlib.nullcontext():
                ending = supervise(job, process, tree, folder, on_wait)
        finally:
            starter.stop_forking()
            tree.kill()
            status = process.wait()
            reaper.run_ended(folder)
    if output.error:
        raise output.error
    return ending, status


def _start_cold(
    words: list[str], environment: dict[str, str], cwd: Path, view: View | None, output: int
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            view.around(words) if view else words,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise UsageError(
            f"Cannot start {words[0]!r}: {error.strerror}. The command must begin with a "
            "program, as in 'python train.py'."
        ) from None


def _environment(job: Job, command: Command, folder: RunFolder) -> dict[str, str]:
    # A light recording is of the user's real training, which is to report as ever.
    quiet = {} if job.plan.light else {"WANDB_MODE": "disabled"}
    environment = {**quiet, **os.environ, **command.variables}
    # Or the end of the output would be lost with the buffers of a run that is killed.
    environment.setdefault("PYTHONUNBUFFERED", "1")
    if given := masking.remember(job.command.words, environment):
        environment[masking.VARIABLE] = json.dumps(given)
    environment[VARIABLE] = str(folder.root)
    if "hash-order" in job.plan.pins and environment.get("PYTHONHASHSEED", "random") == "random":
        environment["PYTHONHASHSEED"] = forkserver.hash_seed(job.plan.pins["hash-order"])
    return environment


def _find_script(words: tuple[str, ...], cwd: Path) -> list[str]:
    """With another working folder, a script that was named from the caller's is still found."""

    def is_elsewhere(word: str) -> bool:
        return word.endswith(_SCRIPTS) and Path(word).is_file() and not (cwd / word).exists()

    return [str(Path(word).absolute()) if is_elsewhere(word) else word for word in words]


def _free_port() -> int:
    for _ in range(100):
        with socket.socket() as listener, contextlib.suppress(OSError):
            listener.bind(("127.0.0.1", port := secrets.choice(_PORTS)))
            return port
    raise NoVerdict("no port on 127.0.0.1 is free for {port}. Is the loopback interface up?")
