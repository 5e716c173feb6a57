"""The plugin's entry point: options, markers and fixtures."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

from ..errors import UsageError
from . import baselines, devices, report, trainings
from .options import SETTINGS, add_options, path_of, read_settings

if TYPE_CHECKING:
    from .values import Options

SCENARIOS = {
    "linear": "linear regression with Ray Train",
    "tune": "MNIST with early stopping by Ray Tune",
    "lightning": "DDP save and load with Lightning",
    "ignite": "resume determinism with Ignite",
    "compiled": "accuracy of a compiled train step",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    markers = {"cpu": "trains on the CPU", "gpu": "trains on a CUDA GPU, and skips without one"}
    for name, meaning in (markers | SCENARIOS).items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    try:
        _apply_settings(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _apply_settings(config: pytest.Config) -> None:
    settings = config.stash[SETTINGS] = read_settings(config)
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    if folder := path_of(settings, "keep"):
        from ..launch.workspace import keep_runs

        stack.enter_context(keep_runs(folder))
    if settings["cold"]:
        from ..launch import forkserver

        stack.enter_context(forkserver.turned_off())
    if address := settings["ray-address"]:
        from ..launch.cluster import use_cluster

        stack.enter_context(use_cluster(address))
    report.register(config, path_of(settings, "report"), path_of(settings, "summary"))
    baselines.register(config, settings)
    if not settings["no-config"]:
        trainings.register(config)


def pytest_report_header(config: pytest.Config) -> list[str]:
    settings = config.stash[SETTINGS]
    return [f"harness: {settings.origin}"] if settings.from_file else []


@pytest.fixture(scope="session")
def harness_options(pytestconfig: pytest.Config) -> "Options":
    """The scale, data, keep and require_gpu that the flags or the configuration have set."""
    from .values import Options

    settings = pytestconfig.stash[SETTINGS]
    data, keep = path_of(settings, "data"), path_of(settings, "keep")
    return Options(settings["scale"], data, keep, settings["require-gpu"])


@pytest.fixture(scope="session")
def _harness_all_gpus(harness_options: "Options") -> list[str]:
    from ..launch.cluster import active_cluster

    if cluster := active_cluster():
        # Ray assigns them, and this machine need have none.
        gpus, reason = ["0"] if cluster.total("GPU") else [], "the Ray cluster has none"
    else:
        gpus, reason = devices.visible_gpus()
    if not gpus and harness_options.require_gpu:
        pytest.fail(f"--harness-require-gpu is set, but {reason}", pytrace=False)
    if not gpus:
        pytest.skip(f"needs a CUDA GPU: {reason}")
    return gpus


@pytest.fixture(scope="session")
def harness_gpu(_harness_all_gpus: list[str]) -> Iterator[str]:
    """The device "cuda". Each xdist worker's runs see their own share of the GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        devices.show_share(_harness_all_gpus, patch)
        yield "cuda"


@pytest.fixture
def harness_gpus(
    harness_gpu: str, _harness_all_gpus: list[str], monkeypatch: pytest.MonkeyPatch
) -> Callable[[int], int]:
    """Call it with the number of GPUs that this test needs. It gives the number that it got."""

    def take(needed: int) -> int:
        __tracebackhide__ = True
        if type(needed) is not int or needed < 1:
            raise UsageError(f"harness_gpus takes a number of GPUs from 1 up, not {needed!r}.")
        return min(needed, devices.show_share(_harness_all_gpus, monkeypatch, needed))

    return take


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
