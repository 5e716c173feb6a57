import pytest

from harness.plugin.hooks import SCENARIOS
from harness.scenarios.fixtures import *  # noqa: F403


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """The tests of one scenario share their runs, so xdist must not deal them out one by one."""
    from xdist.scheduler import LoadFileScheduling

    class ByScenario(LoadFileScheduling):
        def _split_scope(self, nodeid):
            names = (name for name in SCENARIOS if name in nodeid)
            is_suite = not nodeid.startswith("tests/")
            return (is_suite and next(names, None)) or super()._split_scope(nodeid)

    return ByScenario(config, log) if config.getoption("dist") == "load" else None
