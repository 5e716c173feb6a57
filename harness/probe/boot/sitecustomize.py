"""Starts the probe in every Python process of a run, then the user's own sitecustomize."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

# The user's project may have a module named "harness" of its own.
_PACKAGE = "_training_harness"
_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe() -> None:
    folder = os.environ.get("TRAINING_HARNESS_RUN")
    if not folder or _PACKAGE in sys.modules:
        return
    spec = importlib.machinery.ModuleSpec(_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [os.path.dirname(os.path.dirname(_HERE))]
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    try:
        # First, since a process that only stands in for a fork needs nothing else of the probe.
        if "TRAINING_HARNESS_FORKER" in os.environ:
            importlib.import_module(_PACKAGE + ".probe.runtime.proxy").hand_over()
        importlib.import_module(_PACKAGE + ".probe.start").start(folder)
    except Exception as error:
        # Some helper under an old Python may be all that failed, so this is only a hint for
        # when nothing was recorded.
        print("training-harness: no probe in", sys.executable, repr(error), file=sys.stderr)


def _run_next_sitecustomize() -> None:
    paths = [os.path.abspath(path) for path in sys.path]
    later = paths[paths.index(_HERE) :] if _HERE in paths else paths
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [path for path in later if path != _HERE]
    )
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_start_probe()
# A Ray worker on another node runs this file later, when its own sitecustomize is done.
if __name__ == "sitecustomize":
    _run_next_sitecustomize()
