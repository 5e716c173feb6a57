from harness.scenarios.fixtures import *  # noqa: F403


def pytest_configure(config):
    # The tests of one file share their runs, so xdist must not deal them out one by one.
    if config.getoption("dist", "no") == "load":
        config.option.dist = "loadfile"
