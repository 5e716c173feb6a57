"""The plugin's entry point: options, markers and fixtures."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from . import devices

SCENARIOS = {
    "linear": "linear regression with Ray Train",
    "tune": "MNIST with early stopping by Ray Tune",
    "lightning": "DDP save and load with Lightning",
    "ignite": "resume determinism with Ignite",
    "compiled": "accuracy of a compiled train step",
}
_SCALES = ("quick", "full")


@dataclass(frozen=True)
class Options:
    scale: str
    data: Path | None
    keep: Path | None
    require_gpu: bool


_OPTIONS = pytest.StashKey[Options]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("harness", "training-harness")

    def add(name: str, help: str, **how: Any) -> None:
        group.addoption(f"--harness-{name}", help=help, default=None, **how)
        key = f"harness_{name.replace('-', '_')}"
        kind: Any = "bool" if how.get("action") else "string"
        parser.addini(key, help, type=kind)

    add(
        "scale",
        "quick (5,000 digits, no network; the default) or full (all of MNIST)",
        metavar="SCALE",
    )
    add("data", "a copy of MNIST for the full scale, instead of a download", metavar="DIR")
    add("keep", "keep the traces and the output of all runs there", metavar="DIR")
    add("require-gpu", "fail the gpu tests on a machine without a GPU", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    markers = {"cpu": "trains on the CPU", "gpu": "trains on a CUDA GPU, and skips without one"}
    for name, meaning in (markers | SCENARIOS).items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    scale = _setting(config, "scale") or "quick"
    if scale not in _SCALES:
        raise pytest.UsageError(f"--harness-scale must be quick or full, not {scale!r}.")
    require_gpu = bool(_setting(config, "require_gpu"))
    options = Options(scale, _path(config, "data"), _path(config, "keep"), require_gpu)
    config.stash[_OPTIONS] = options
    if options.keep:
        from ..launch.workspace import keep_runs

        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(keep_runs(options.keep))


@pytest.fixture(scope="session")
def harness_options(pytestconfig: pytest.Config) -> Options:
    """The values of the --harness-* options and their ini keys."""
    return pytestconfig.stash[_OPTIONS]


@pytest.fixture(scope="session")
def harness_gpu(harness_options: Options) -> Iterator[str]:
    """The device "cuda". Each xdist worker's runs see their own share of the GPUs."""
    gpus, reason = devices.visible_gpus()
    if not gpus and harness_options.require_gpu:
        pytest.fail(f"--harness-require-gpu is set, but {reason}", pytrace=False)
    if not gpus:
        pytest.skip(f"needs a CUDA GPU: {reason}")
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", ",".join(devices.share(gpus, worker, workers)))
        yield "cuda"


@pytest.fixture(
    scope="session",
    params=[
        pytest.param("cpu", marks=pytest.mark.cpu),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def harness_device(request: pytest.FixtureRequest) -> str:
    """Runs a test twice: with "cpu" under the marker cpu, and with "cuda" under gpu."""
    return str(request.getfixturevalue("harness_gpu")) if request.param == "cuda" else "cpu"


def _setting(config: pytest.Config, name: str) -> Any:
    return config.getoption(f"harness_{name}") or config.getini(f"harness_{name}")


def _path(config: pytest.Config, name: str) -> Path | None:
    if not (value := _setting(config, name)):
        return None
    is_from_ini = config.inipath and not config.getoption(f"harness_{name}")
    base = config.inipath.parent if config.inipath and is_from_ini else config.invocation_params.dir
    return base / Path(value).expanduser()
