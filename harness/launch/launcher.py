"""Runs one command with the probe in it, and leaves no process behind."""

import logging
import os
import platform
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import UsageError
from ..trace.manifest import Ending, Manifest, listed_variables
from ..trace.plan import VARIABLE, Plan, RunFolder
from . import pacing, warm, workspace
from .command import Command, fill
from .processes import ProcessTree
from .progress import Progress
from .run import Run

log = logging.getLogger("harness")

_BOOT = Path(__file__).parents[1] / "probe" / "boot"
# Seconds by which one rank may reach a step later than another.
_RANK_PATIENCE = 120
# Seconds that a part waits at its last step, for ranks on other nodes to finish theirs.
_PART_PATIENCE = 3
_SCRIPTS = (".py", ".sh")

#: Files outside `{dir}` that this process's runs wrote, with their time of change. They are not
#: the user's, so later runs may write them again.
_written: dict[str, int] = {}

#: Ctrl-C reaches the main thread only, and this passes it on.
_abort = threading.Event()

#: Gets the point at which a run waits, and the run's own folder. False ends the run.
OnWait = Callable[[str, RunFolder], bool]


@dataclass(frozen=True, kw_only=True)
class Job:
    command: Command
    label: str = "run"
    plan: Plan = Plan()  # noqa: RUF009 (frozen)
    cwd: str | None = None
    timeout: float | None = None
    #: The run's own folder, if not a new one in the workspace.
    root: Path | None = None
    #: What `{dir}` becomes, if not a new folder.
    directory: Path | None = None
    checkpoint: Path | None = None
    cold: bool = False
    preload: Sequence[str] = ()
    #: Runs that get compared have slots of different parity, and so other hash seeds.
    slot: int = 0
    #: False if the run that this one is compared with is known to be from an earlier second.
    paced: bool = True
    #: Some ranks may be on other nodes, where this launcher does not see them reach the last step.
    is_part: bool = False


def launch(job: Job, on_wait: OnWait = lambda point, folder: False) -> Run:
    folder = RunFolder(job.root or workspace.new_folder(job.label))
    directory = job.directory or folder.root / "dir"
    directory.mkdir(exist_ok=True)
    values = {"dir": str(directory), "port": str(_free_port())}
    values |= {"checkpoint": str(job.checkpoint)} if job.checkpoint else {}
    cwd = Path(fill(job.cwd or ".", values)).absolute()
    if not cwd.is_dir():
        raise UsageError(f"The working folder {cwd} does not exist. Make it, or name another.")
    command = job.command.filled(values)
    words = _find_script(command.words, cwd)
    folder.prepare(_protecting(job.plan, directory))
    environment = _environment(job, command, folder)
    manifest = Manifest(
        command=words,
        cwd=str(cwd),
        variables=listed_variables(environment),
        platform=platform.platform(),
        started=time.time(),
    )
    manifest.write(folder.trace)
    log.debug("%s: %s", folder.root.name, command)

    with pacing.turn_to_start(wait=job.paced and "clock" not in job.plan.pins):
        process = _start(job, words, environment, cwd, folder)
    tree = ProcessTree(process.pid, str(folder.root))
    try:
        ending = _supervise(job, process, tree, folder, on_wait)
    finally:
        tree.kill()
        status = process.wait()
        if isinstance(process, warm.Server):
            process.release()
    _written.update(_change_times([path for (path,) in folder.posted("written")]))
    seconds = time.time() - manifest.started
    replace(manifest, seconds=seconds, ending=ending, exit_status=status).write(folder.trace)
    run = Run(folder, directory, job.slot, is_part=job.is_part)
    pacing.run_ended(min((each.started for each in run.trace.trainings), default=0.0))
    return run


def side_by_side(tasks: Sequence[Callable[[], Run]], jobs: int) -> list[Run]:
    if jobs == 1:
        return [task() for task in tasks]
    try:
        with ThreadPoolExecutor(jobs) as pool:
            try:
                return [future.result() for future in [pool.submit(task) for task in tasks]]
            except BaseException:
                _abort.set()
                raise
    finally:
        _abort.clear()


def raise_if_interrupted() -> None:
    if _abort.is_set():
        raise KeyboardInterrupt


def _start(
    job: Job, words: list[str], environment: dict[str, str], cwd: Path, folder: RunFolder
) -> "subprocess.Popen[bytes] | warm.Server":
    with folder.output.open("ab") as output:
        if not job.cold:
            forked = warm.start(
                words, environment, cwd, folder.output, job.slot, job.timeout, job.preload
            )
            if forked:
                return forked
        try:
            return subprocess.Popen(
                words,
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


def _supervise(
    job: Job,
    process: "subprocess.Popen[bytes] | warm.Server",
    tree: ProcessTree,
    folder: RunFolder,
    on_wait: OnWait,
) -> Ending:
    started = looked = time.monotonic()
    progress = Progress(job.label, folder)
    while process.poll() is None:
        for point in folder.waiting_points():
            if point in ("stop", "refusal"):
                return "stopped"
            if not on_wait(point, folder):
                return "crashed"
            folder.release(point)
        raise_if_interrupted()
        now = time.monotonic()
        if job.timeout is not None and now - started > job.timeout:
            return "timed out"
        if now - looked > 0.5:
            looked = now
            tree.look()
            # Without the probe, nothing would ever stop a run that is meant to be cut short.
            if (job.plan.stop_at or job.plan.stop_after_save) and any(folder.trace.glob("*.fault")):
                return "stopped"
            if job.is_part and folder.longest_wait() > _PART_PATIENCE:
                return "stopped"
            if folder.longest_wait() > _RANK_PATIENCE:
                return "stalled"
            progress.update(now - started)
        time.sleep(0.01)
    # The first node to be stopped may take the others with it.
    return "stopped" if job.is_part and folder.longest_wait() else "exited"


def _environment(job: Job, command: Command, folder: RunFolder) -> dict[str, str]:
    environment = {"WANDB_MODE": "disabled", **os.environ, **command.variables}
    # Or the end of the output would be lost with the buffers of a run that is killed.
    environment.setdefault("PYTHONUNBUFFERED", "1")
    paths = [str(_BOOT), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(path for path in paths if path)
    environment[VARIABLE] = str(folder.root)
    if "hash-order" in job.plan.pins and environment.get("PYTHONHASHSEED", "random") == "random":
        environment["PYTHONHASHSEED"] = warm.hash_seed(job.plan.pins["hash-order"])
    return environment


def _protecting(plan: Plan, directory: Path) -> Plan:
    now = _change_times(list(_written))
    ours = [path for path, changed in now.items() if _written[path] == changed]
    # File times come from a clock that ticks every few milliseconds.
    time.sleep(0.005)
    return replace(plan, directory=str(directory), protect_before=time.time(), replaceable=ours)


def _change_times(paths: list[str]) -> dict[str, int]:
    files = [file for path in map(Path, paths) for file in (path, *path.rglob("*"))]
    return {str(file): file.stat().st_ctime_ns for file in files if file.is_file()}


def _find_script(words: tuple[str, ...], cwd: Path) -> list[str]:
    """With another working folder, a script that was named from the caller's is still found."""

    def is_elsewhere(word: str) -> bool:
        return word.endswith(_SCRIPTS) and Path(word).is_file() and not (cwd / word).exists()

    return [str(Path(word).absolute()) if is_elsewhere(word) else word for word in words]


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
