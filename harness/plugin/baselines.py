"""The options of baselines and their history, and the summary of what each check found."""

import contextlib
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..baselines.options import Options, use
from ..errors import UsageError
from .options import Add, path_setting, setting

if TYPE_CHECKING:
    from ..verdict import Verdict


def add_options(add: Add) -> None:
    add("baselines", "the folder of all baselines (default: baselines)", metavar="DIR")
    add("update", "store the runs as baselines, and say what changed", action="store_true")
    add("calibrate", "update the baselines, and store bounds from N seeds", metavar="N")
    add("false-alarm-rate", "of all baselines together (default: 0.001)", metavar="RATE")
    add("max-slowdown", "fail if steps get so much slower than a baseline's", metavar="FACTOR")
    add("max-growth", "fail if memory grows so much beyond a baseline's", metavar="FACTOR")
    add("history", "append baseline checks there (default: .harness/history.jsonl)", metavar="FILE")
    add("trend", "write the history as a page", metavar="FILE")


def register(config: pytest.Config) -> None:
    for name in ("update", "calibrate"):
        if config.getini(f"harness_{name}"):
            raise pytest.UsageError(
                f"With harness_{name} in the configuration no baseline could ever fail. Give "
                f"--harness-{name} on the command line instead."
            )
    summary = _Summary(path_setting(config, "trend"))
    try:
        summary.options = Options(
            project=config.rootpath, workplace=config.invocation_params.dir, listener=summary.hear
        ).overridden(
            folder=path_setting(config, "baselines"),
            history=path_setting(config, "history"),
            update=config.getoption("harness_update"),
            calibrate=_number(config, "calibrate", int),
            false_alarm_rate=_number(config, "false_alarm_rate", float),
            max_slowdown=_number(config, "max_slowdown", float),
            max_growth=_number(config, "max_growth", float),
        )
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(use(summary.options))
    config.pluginmanager.register(summary)


def _number(config: pytest.Config, name: str, kind: type) -> Any:
    text = setting(config, name)
    try:
        return kind(text) if text else None
    except ValueError:
        flag, what = name.replace("_", "-"), "a whole number" if kind is int else "a number"
        raise UsageError(f"--harness-{flag} must be {what}, not {text!r}.") from None


class _Summary:
    """A pass has something to say too: what was stored, what stood in, what got slower."""

    def __init__(self, trend: Path | None) -> None:
        self.options = Options()
        self._trend = trend
        self._heard: list[str] = []
        self._reported: list[str] = []

    def hear(self, verdict: "Verdict") -> None:
        text = str(replace(verdict, check=verdict.details["name"]))
        # A failed test has shown the rest.
        self._heard.append(text if verdict.passed else text.partition("\n")[0])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._heard:
            # xdist carries a report's attributes from the worker.
            vars(report)["harness_baselines"], self._heard = self._heard, []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reported += getattr(report, "harness_baselines", [])

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if hasattr(config, "workerinput"):
            return
        lines = sorted(self._reported) + ([self._draw(self._trend)] if self._trend else [])
        if lines:
            terminalreporter.section("baselines")
            terminalreporter.line("\n".join(lines))

    def _draw(self, page: Path) -> str:
        from ..baselines.trend import write_trend

        try:
            write_trend(self.options.log, page)
        except UsageError as error:
            return str(error)
        return f"The trend is in {page}"
