import sys
import types

import pytest

from harness.probe.hooks import lightning
from harness.probe.runtime import current, imports, registry
from harness.probe.runtime.registry import Patch, reading
from harness.protocol.folder import RunFolder
from harness.protocol.plan import Plan
from harness.trace.evidence import Evidence, read_unseen
from tests import private_names

# Documented names of the standard library, and two that are used only if they are there.
STANDARD = {
    "_bootstrap",
    "_get_default_tempdir",
    "_asdict",
    "_exit",
    "_getframe",
    "_make",
    "_replace",
    "_StringGlobber",
    "_TEMP_DIR",
}
# Without one of these a run starts cold.
OF_THE_FORK_SERVER = {"_registry", "_run_module_as_main"}
# Strings that are no attributes of a library: parts of operators' names, and the probe's own.
OTHERS = {
    "_foreach_copy_",
    "_foreach_zero_",
    "_like",
    "_softmax",
    "_log_softmax",
    "_FabricModule",
    "_unsafe_view",
    "_Entries",
    "_named",
    "_ns",
    "_packed",
}

LIBRARY = """
class Engine:
    def __init__(self):
        self._count = 0

    def run(self):
        return "ran"
"""


@pytest.fixture
def unseen(tmp_path, monkeypatch):
    """Makes this process part of a run, with a library to patch. Gives what the run has noted."""
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "__init__.py").touch()
    (tmp_path / "library" / "engine.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(imports, "_waiting", {})
    monkeypatch.setattr(registry, "_history", [])
    monkeypatch.setattr(registry, "_declared", {})
    for name, value in list(vars(current).items()):
        monkeypatch.setattr(current, name, type(value)() if type(value) in (set, list) else value)
    folder = RunFolder(tmp_path / "run")
    folder.prepare(Plan())
    current.join(str(folder.root))
    yield lambda: [str(each) for each in read_unseen(folder.trace)]
    for name in ("library", "library.engine"):
        sys.modules.pop(name, None)


def replacing(owner, name):
    setattr(owner, name, lambda self: "patched")


def run_engine():
    from library.engine import Engine

    return Engine().run()


def test_every_private_name_in_the_probe_is_declared():
    files = [f for part in ("probe", "trace") for f in (private_names.PACKAGE / part).rglob("*.py")]
    used = {name for file in files for name in private_names.used(file.read_text())}
    foreign = {name for name in used if not name.startswith("_training_harness")}
    assert foreign - STANDARD - OF_THE_FORK_SERVER - OTHERS == set(private_names.declared())


def test_the_search_for_private_names_finds_each_way_to_use_one():
    source = "from a._b import _c\nimport d._e\nx._f, getattr(x, '_g'), self._h, x.__i__, _j"
    assert private_names.used(source) == {"_b", "_c", "_e", "_f", "_g"}


def test_a_patch_waits_for_its_module_and_is_listed_on_request(unseen, monkeypatch, capsys):
    monkeypatch.setenv(registry.DEBUG, "1")
    reads = ["library.engine:Engine._count"]
    registry.register([Patch("library.engine:Engine.run", Evidence.METRICS, replacing, reads)])
    assert "library" not in sys.modules
    assert (run_engine(), unseen()) == ("patched", [])
    assert "patched library.engine:Engine.run, for metrics" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("target", "reads", "missing"),
    [
        ("library.engine:Engine.fit", [], "library.engine.Engine.fit"),
        ("library.engine:Motor.run", [], "library.engine.Motor.run"),
        ("library.motor:Engine.run", [], "library.motor"),
        ("library.engine:Engine.run", ["library.engine:Engine._n"], "library.engine.Engine._n"),
    ],
)
def test_a_missing_name_costs_its_evidence_only(unseen, target, reads, missing):
    registry.register([Patch(target, Evidence.METRICS, replacing, reads)])
    assert run_engine() == "ran"
    title = "the metrics that the framework reports"
    assert unseen() == [f"not seen: {title} (the probe cannot find {missing})"]
    assert current.recording


def test_the_hooks_on_lightning_find_its_connector_under_the_name_of_1_9(unseen, monkeypatch):
    class Connector:
        def on_batch_end(self):
            self._callback_metrics = {"loss": 0.5}

        def on_epoch_end(self):
            self._callback_metrics = {"accuracy": 1.0}

        _callback_metrics = ()

    patches, reported = lightning.PATCHES[:2], []
    module = types.ModuleType(patches[0].target.partition(":")[0])
    module.LoggerConnector = Connector
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(lightning, "report", reported.append)
    registry.register(patches)
    Connector().on_batch_end()
    Connector().on_epoch_end()
    assert (reported, unseen()) == ([{"loss": 0.5}, {"accuracy": 1.0}], [])


def test_without_steps_nothing_more_is_patched_or_recorded(unseen):
    registry.register(reading(Evidence.STEPS, "library.engine:_gone"))
    registry.register([Patch("library.engine:Engine.run", Evidence.METRICS, replacing)])
    assert (run_engine(), current.recording, len(unseen())) == ("ran", False, 1)


def test_a_users_module_with_a_librarys_name_is_left_alone(unseen, monkeypatch):
    monkeypatch.setitem(sys.modules, "library", types.ModuleType("library"))
    registry.register(reading(Evidence.METRICS, "library.engine:Engine._count"))
    assert unseen() == []


def test_only_a_declared_name_explains_an_error(unseen):
    registry.register(reading(Evidence.METRICS, "library.engine:Engine._count"))
    run_engine()
    assert not registry.explains(AttributeError(name="_other"))
    assert unseen() == []
    assert registry.explains(AttributeError(name="_count"))
    assert len(unseen()) == 1
