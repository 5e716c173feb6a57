"""`harness compare` on checkpoints that the real libraries wrote."""

import argparse
import collections
import dataclasses
import enum
import gzip
import json
import pickle
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import harness
from harness.checkpoints import arrays, entries

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclasses.dataclass
class Config:
    @dataclasses.dataclass
    class Data:
        root: Path

    mode: Mode
    data: Data
    parent: object = None


class Planted:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 2))


def state():
    net = model()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(3, 4)).square().sum().backward()
    optimizer.step()
    config = Config(Mode.FAST, Config.Data(Path("/data")))
    config.parent = config
    return {
        "model": net.state_dict(),
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(lr=0.1, tags={"a", "b", "c"}, device=torch.device("cpu")),
        "numpy": np.random.RandomState(0).get_state(),
        "generator": np.random.default_rng(0),
        "python": random.Random(0).getstate(),
        "config": config,
        "kinds": (int, str, range(3)),
        "window": collections.deque([np.float64(0.5), float("nan")]),
        "labels": np.array(["cat", {"dog": 1}], dtype=object),
    }


def pickled(value, path):
    path.write_bytes(pickle.dumps(value, protocol=5))


def save_file(tensors, path):
    import safetensors.torch

    safetensors.torch.save_file(tensors, path)


def gzipped(value, path):
    with gzip.open(path, "wb") as file:
        torch.save(value, file)


SAVERS = {
    "zip": torch.save,
    "legacy": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "pickle": pickled,
    "gzip": gzipped,
    "distributed": lambda value, path: dcp.save(value, checkpoint_id=path),
}


@pytest.fixture
def compare(tmp_path):
    folders = (tmp_path / str(number) for number in range(100))

    def compare(a, b, save=torch.save, save_b=None, **options):
        (folder := next(folders)).mkdir()
        save(a, folder / "a")
        (save_b or save)(b, folder / "b")
        return harness.check_files(folder / "a", folder / "b", **options)

    return compare


def differing(verdict):
    assert verdict.verdict == "fail", verdict
    return {entry["name"]: entry for entry in verdict.details["differing"]}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_every_format_gives_the_same_entries(compare, save):
    compare(state(), state(), torch.save, save).require()
    other = state()
    other["model"]["2.weight"][1, 3] += 0.25
    other["optimizer"]["param_groups"][0]["lr"] = 0.002
    other["args"].lr = 0.2
    other["numpy"][1][600] += 1
    other["config"].mode = Mode.SLOW
    other["labels"][1]["dog"] = 2
    found = differing(compare(state(), other, torch.save, save))
    assert list(found) == [
        "model.2.weight",
        "optimizer.param_groups.0.lr",
        "args.lr",
        "numpy.1",
        "config.mode",
        "labels.1.dog",
    ]
    weight = found["model.2.weight"]
    size = max(each["model"]["2.weight"].norm() for each in (state(), other))
    assert (weight["elements"], weight["largest"]) == (1, pytest.approx(0.25))
    assert weight["distance"] == pytest.approx(0.25 / size)


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_no_code_runs(compare, tmp_path, save):
    marker = tmp_path / "ran"
    value = {"w": torch.ones(2), "x": Planted(marker), "y": np.array([Planted(marker)])}
    compare(value, value, save).require()
    assert set(differing(compare(value, value | {"x": Planted("other")}, save))) == {"x"}
    assert not marker.exists()
    pickle.loads(pickle.dumps(value["y"]))[0].close()
    assert marker.exists()


def test_no_code_runs_from_a_distributed_index(tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path / "a")
    index = tmp_path / "a" / ".metadata"
    metadata = pickle.loads(index.read_bytes())
    metadata.planner_data = Planted(tmp_path / "ran")
    pickled(metadata, index)
    harness.check_files(index.parent, index.parent).require()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bfloat16,
        torch.float16,
        torch.float8_e4m3fn,
        torch.complex64,
        torch.uint16,
        torch.int64,
    ],
)
def test_views_and_dtypes_are_read_as_torch_reads_them(compare, monkeypatch, dtype):
    monkeypatch.setattr(arrays, "_BLOCK", 4)
    whole = (torch.arange(120) % 13).reshape(4, 5, 6).to(dtype)
    views = {"part": whole[1:, ::2].permute(2, 0, 1), "one": whole[1, 1, 1], "none": whole[4:]}
    copies = {
        name: view.clone(memory_format=torch.contiguous_format) for name, view in views.items()
    }
    compare(views, copies, torch.save, save_file).require()
    copies["part"][5, 2, 1] = 14
    (found,) = differing(compare(views, copies, torch.save, save_file)).values()
    assert (found["elements"], found["largest"]) == (1, 14 - (3 * 30 + 2 * 6 + 5) % 13)


def test_rarer_tensors_are_compared_too(compare):
    def rare(x):
        values = torch.tensor([[0.0, x]])
        return {
            "sparse": values.to_sparse(),
            "quantized": torch.quantize_per_tensor(values, 0.1, 0, torch.qint8),
            "conjugated": torch.tensor([1j]).conj() if x == 1 else torch.tensor([1j]),
            "columns": np.asfortranarray([[0.0, x], [3, 4]], ">f4"),
            "module": nn.ParameterList([values]),
        }

    compare(rare(1), rare(1)).require()
    assert "equal:" not in compare(rare(1), rare(2)).summary
    compare({"x": rare(1)["columns"]}, {"x": torch.tensor([[0.0, 1], [3, 4]])}).require()


def test_missing_keys_shapes_and_dtypes(compare):
    a = {"w": torch.ones(2, 3), "h": torch.ones(2), "old": 1, "state": {}}
    b = {"w": torch.ones(3, 2), "h": torch.ones(2).half(), "state": {0: torch.ones(1)}}
    verdict = compare(a, b)
    assert verdict.summary.splitlines() == [
        "2 of 2 entries differ; 2 entries in one checkpoint only",
        "w has shape [2, 3] against [3, 2]",
        "h is float32 against float16, and has the same values",
        "old is only in the first",
        "state.0 is only in the second",
    ]
    assert compare(a, b, only="old").verdict == "fail"
    assert compare(a, {"x": torch.ones(1)}).verdict == "inconclusive"
    assert compare(a, a, ignore="*").verdict == "inconclusive"
    with pytest.raises(harness.UsageError, match="matches no entry"):
        compare(a, a, only=["w", "typo"])


def test_prefixes_of_wrappers_and_of_fuller_checkpoints(compare):
    bare = model().state_dict()
    wrapped = {f"_orig_mod.module.{name}": tensor.clone() for name, tensor in bare.items()}
    assert "0.weight with _orig_mod.module.0.weight" in str(compare(bare, wrapped).require())
    full = {"epoch": 1, "state_dict": wrapped}
    assert compare(bare, full).details["only_in_b"] == ["epoch"]
    compare(bare, full, only="state_dict").require()
    wrapped["_orig_mod.module.2.bias"] += 1
    assert set(differing(compare(bare, wrapped))) == {"2.bias"}
    own = {"w": torch.ones(1), "module.w": torch.zeros(1)}
    compare(own, {f"module.{name}": tensor for name, tensor in own.items()}).require()


def test_no_entry_hides_another_that_gets_the_same_name(compare):
    own = {"w": torch.ones(1), "module.w": torch.zeros(1)}
    compare(own, {"model": own}).require()
    assert not compare({"w": torch.ones(1), "module.w": torch.ones(1)}, {"model.w": torch.ones(1)})

    def save(value, folder):
        (folder / "part").mkdir(parents=True)
        torch.save({"part/w": torch.tensor(value)}, folder / "model.bin")
        torch.save({"w": torch.ones(1)}, folder / "part" / "model.bin")

    assert set(differing(compare(1.0, 2.0, save))) == {"part/w"}


def test_tolerance_is_for_finite_floats_only(compare):
    def values(x, step, last=float("inf")):
        return {"w": torch.tensor([x, float("nan"), last]), "loss": x, "step": torch.tensor(step)}

    assert set(differing(compare(values(1.0, 9000), values(1.001, 9000)))) == {"w", "loss"}
    compare(values(1.0, 9000), values(1.001, 9000), rtol=0.002).require()
    assert set(differing(compare(values(1.0, 9000), values(1.0, 9001, 1.0), rtol=2))) == {
        "w",
        "step",
    }


def test_lightnings_folders_are_set_aside(tmp_path):
    lightning = pytest.importorskip("pytorch_lightning")

    class Module(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.lr, self.net = lr, model()

        def training_step(self, batch):
            self.log("loss", loss := self.net(batch).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)

    def fit(name, lr):
        saver = lightning.callbacks.ModelCheckpoint(tmp_path / name, monitor="loss")
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=[saver], **quiet)
        trainer.fit(Module(lr), torch.utils.data.DataLoader(torch.eye(4), 4))
        return saver.best_model_path

    first = fit("a", 0.1)
    assert len(harness.check_files(first, fit("b", 0.1)).require().details["set_aside"]) == 3
    assert "state_dict.net.2.bias" in differing(harness.check_files(first, fit("c", 0.2)))


def test_a_folder_of_shards_equals_one_file(tmp_path):
    weights = model().state_dict()
    shards = {
        name: f"model-0000{1 + name.startswith('2')}-of-00002.safetensors" for name in weights
    }
    for folder, files in (("a", shards), ("b", dict.fromkeys(weights, "model.safetensors"))):
        (tmp_path / folder).mkdir()
        for file in set(files.values()):
            save_file({n: weights[n] for n in files if files[n] == file}, tmp_path / folder / file)
        torch.save({"last_epoch": len(set(files.values()))}, tmp_path / folder / "scheduler.pt")
    (tmp_path / "a" / "latest").symlink_to(".")
    np.savez(tmp_path / "a" / "samples.npz", np.ones(1))
    with zipfile.ZipFile(tmp_path / "a" / "samples.zip", "w") as archive:
        archive.writestr("sample.txt", "no tensor")
    (tmp_path / "a" / "._scheduler.pt").write_bytes(b"\0\5\26\7")
    (tmp_path / "a/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    verdict = harness.check_files(tmp_path / "a", tmp_path / "b")
    assert set(differing(verdict)) == {"scheduler.pt/last_epoch"}
    assert verdict.notes == ("not checkpoints, so not compared: samples.zip",)
    assert verdict.details["only_in_a"] == ["samples.npz/arr_0"]
    assert verdict.details["entries_compared"] == len(weights) + 1
    (tmp_path / "a" / shards["2.bias"]).unlink()
    with pytest.raises(harness.UsageError, match="lacks model-00002"):
        harness.check_files(tmp_path / "a", tmp_path / "a")


def test_a_gpus_checkpoint_opens_without_torch(tmp_path, monkeypatch):
    torch.save(state(), tmp_path / "cpu.pt")
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
    torch.save(state(), tmp_path / "gpu.pt")
    assert b"cuda:7" in zipfile.ZipFile(tmp_path / "gpu.pt").read("gpu/data.pkl")
    code = "import harness, sys; harness.check_files('cpu.pt', 'gpu.pt').require(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_command(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"w\n\x1b[2J": torch.ones(2), "step": 1}, "a.pt")
    torch.save({"w\n\x1b[2J": torch.ones(2) * 2, "step": 1}, "b.pt")
    status, answer, output = cli("compare", "a.pt", "b.pt")
    assert (status, answer["first_step"], len(output.splitlines())) == (1, None, 3)
    assert "w\\n\\x1b[2J differs in 2 of 2 elements" in output
    assert harness.check_files("a.pt", "b.pt").picture().bars == {"w\n\x1b[2J": 0.5}
    for options in (["--ignore", "x,w*"], ["--only", "step"], ["--atol", "1"]):
        assert cli("compare", *options, "a.pt", "b.pt")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.pt missing.pt", "missing.pt does not exist"),
        ("empty.pt a.pt", "empty.pt is empty"),
        ("a.pt noise", "a.pt is a checkpoint, and noise is not"),
        ("run.log a.pt", "a.pt is a checkpoint, and run.log is not"),
        ("a.pt cut-zip", "cut off or damaged"),
        ("a.pt misnamed", "cannot be read as a checkpoint"),
        ("cut-legacy cut-legacy", "ends before its data"),
        ("cut-safetensors cut-safetensors", "ends before its data"),
        ("a.pt", "Name a second one"),
        ("--pattern x a.pt a.pt", "--pattern does not apply to checkpoints"),
        ("--rtol nan a.pt a.pt", "rtol must be a number from 0 up"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    value = {"w": torch.ones(9)}
    torch.save(value, "a.pt")
    Path("misnamed").write_bytes(Path("a.pt").read_bytes().replace(b"a/version", b"a/\xffersion"))
    Path("empty.pt").touch()
    Path("noise").write_bytes(random.Random(0).randbytes(999))
    Path("run.log").write_text("step 1: loss 2.5\n")
    for name, save in (
        ("zip", torch.save),
        ("legacy", SAVERS["legacy"]),
        ("safetensors", save_file),
    ):
        save(value, path := Path(f"cut-{name}"))
        path.write_bytes(path.read_bytes()[:-4])
    status, _, output = cli("compare", *arguments.split())
    assert (status, len(output.splitlines())) == (2, 1)
    assert message in output


def test_tensors_without_values_are_no_evidence(compare):
    value = {"w": torch.ones(2), "offloaded": torch.ones(2, device="meta")}
    verdict = compare(value, value)
    assert verdict.verdict == "inconclusive"
    assert "'offloaded' was saved from the meta device" in verdict.summary
    compare(value, value, ignore=["offloaded"]).require()
    assert set(differing(compare(value, value | {"offloaded": torch.ones(2)}))) == {"offloaded"}


def test_files_without_tensors_are_no_evidence(compare):
    ungathered = {"epoch": 3, "model": {"w": torch.empty(0)}}
    assert compare(ungathered, ungathered).verdict == "inconclusive"
    assert compare(ungathered, ungathered | {"epoch": 4}).verdict == "fail"

    def beside_the_settings(name):
        def save(text, folder):
            folder.mkdir()
            pickled({"lr": 0.1}, folder / "args.pkl")
            (folder / name).write_text(text)

        return save

    verdict = compare("step 1: loss 2.5", "step 1: loss 9.5", beside_the_settings("run.log"))
    assert (verdict.verdict, verdict.first_step) == ("fail", 1)
    verdict = compare("a", "b", beside_the_settings("notes.md"))
    assert verdict.verdict == "inconclusive"
    assert "'notes.md' is no checkpoint" in verdict.summary
    with pytest.raises(harness.UsageError, match=r"pytorch_model\.bin cannot be read"):
        compare("", "", beside_the_settings("pytorch_model.bin"))


def test_the_arguments_of_a_restart_are_set_aside(compare):
    def saved(resume, start_epoch, stored=3):
        args = argparse.Namespace(resume=resume, start_epoch=start_epoch)
        return {"w": torch.ones(2), "args": args, "start_epoch": stored}

    verdict = compare(saved("", 0), saved("model_1.pth", 2)).require()
    assert set(verdict.details["set_aside"]) == {"args.resume", "args.start_epoch"}
    assert set(differing(compare(saved("", 0), saved("", 0, stored=4)))) == {"start_epoch"}


def big_endian(value, path):
    torch.save(value, little := path.with_suffix(".little"))
    with zipfile.ZipFile(little) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, b"big" if name.endswith("/byteorder") else source.read(name))


def through_an_extension(value, path):
    dcp.save(value, checkpoint_id=path)
    metadata = pickle.loads((path / ".metadata").read_bytes())
    for place in metadata.storage_data.values():
        place.transform_descriptors = ["stream.zstd/1"]
    pickled(metadata, path / ".metadata")


def one_index_a_rank(value, path):
    dcp.save(value, checkpoint_id=path, use_collectives=False)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (big_endian, "a big-endian machine"),
        (through_an_extension, "the extension stream.zstd"),
        (one_index_a_rank, "one index for each rank"),
    ],
)
def test_what_is_refused(compare, save, message):
    with pytest.raises(harness.UsageError, match=message):
        compare({"w": torch.ones(2)}, {"w": torch.ones(2)}, save)


def test_the_limit_on_entries(compare, monkeypatch):
    monkeypatch.setattr(entries, "MOST_ENTRIES", 3)
    compare(dict.fromkeys("abc", 1), dict.fromkeys("abc", 1), only="*").require()
    with pytest.raises(harness.UsageError, match="more than 3 entries"):
        compare(dict.fromkeys("abcd", 1), dict.fromkeys("abc", 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_of_nan_are_no_evidence(compare, dtype):
    def state(sound):
        partly = torch.tensor([torch.nan, 1.0])
        return {"w": torch.full((3, 3), torch.nan, dtype=dtype), "v": partly.repeat(sound)}

    assert "only NaN on both sides, which is no evidence: w" in compare(state(9), state(9)).notes
    verdict = compare(state(1), state(1))
    assert verdict.verdict == "inconclusive"
    assert "most values are NaN" in verdict.summary
