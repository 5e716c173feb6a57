"""Every format that is read, as its real writer writes it, and packed in every way."""

import base64
import bz2
import collections
import enum
import gzip
import hashlib
import io
import json
import lzma
import pickle
import subprocess
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import onnx
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import harness
from harness.checkpoints import spool
from harness.checkpoints.arrays import Array
from harness.checkpoints.entries import Opaque
from harness.checkpoints.formats import format_of
from harness.checkpoints.read import read_file
from tests.scripts import FIXTURES

# `./run cpu` collects this file too, without the `dev` extra.
cloudpickle, dill, h5py, joblib, safetensors_numpy = map(
    pytest.importorskip, ["cloudpickle", "dill", "h5py", "joblib", "safetensors.numpy"]
)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

W = np.arange(12, dtype=np.float32).reshape(3, 4)


def written(save):
    def write(w):
        save(w, buffer := io.BytesIO())
        return buffer.getvalue()

    return write


def zipped(files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def in_hdf5(**options):
    def save(w, file):
        with h5py.File(file, "w") as root:
            root.create_dataset("w", data=w, **options).attrs["unit"] = "m"

    return written(save)


def onnx_model(w):
    node = onnx.helper.make_node("Identity", ["w"], ["y"], doc_string=str(id(w)))
    graph = onnx.helper.make_graph([node], "g", [], [], [onnx.numpy_helper.from_array(w, "w")])
    return onnx.helper.make_model(graph, producer_name="test")


def with_code(w):
    class Local:
        def __init__(self):
            self.size = 3

    pair = collections.namedtuple("Pair", "a b")
    mode = enum.Enum("Mode", "FAST SLOW")
    return {"a": Local(), "f": lambda x: x + 1, "p": pair(1, 2), "m": mode.FAST, "w": w}


def without_enum(w):
    return {key: value for key, value in with_code(w).items() if key != "m"}


class Net(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.w, self.sizes = nn.Parameter(torch.tensor(w)), [1, 2]
        self.inner, self.constant = nn.ReLU(), torch.tensor(w[0])

    def forward(self, x):
        return self.inner(x * self.w) + self.constant


WRITERS = {
    "torch": written(lambda w, file: torch.save({"w": torch.tensor(w)}, file)),
    "savez": written(lambda w, file: np.savez(file, w=w, name="run", more={"a": 1})),
    "savez_compressed": written(lambda w, file: np.savez_compressed(file, w=w)),
    "npy of a dict": written(lambda w, file: np.save(file, {"w": w})),
    "safetensors": lambda w: safetensors_numpy.save({"w": w}),
    "joblib": written(lambda w, file: joblib.dump({"o": np.array([{}]), "w": w, "z": W}, file)),
    "joblib, protocol 2": written(lambda w, file: joblib.dump({"w": w, "n": 1}, file, protocol=2)),
    "joblib, zlib": written(lambda w, file: joblib.dump({"w": w}, file, compress=3)),
    "joblib, lzma": written(lambda w, file: joblib.dump({"w": w}, file, compress=("lzma", 1))),
    "dill": lambda w: dill.dumps(without_enum(w)),
    "torch with dill": written(lambda w, f: torch.save(without_enum(w), f, pickle_module=dill)),
    "cloudpickle": lambda w: cloudpickle.dumps(with_code(torch.tensor(w))),
    "hdf5": in_hdf5(),
    "hdf5 in chunks": in_hdf5(compression="gzip", chunks=(2, 2)),
    "hdf5, big-endian": in_hdf5(dtype=">f4"),
    "onnx": lambda w: onnx_model(w).SerializeToString(),
    "export": written(
        lambda w, file: torch.export.save(torch.export.export(Net(w), (torch.rand(4),)), file)
    ),
}
# torch 2.16 has withdrawn these writers, and their files are still about.
TORCHSCRIPT = ("script", "trace")
WRAPPERS = {
    "gzip": ("", gzip.compress),
    "bz2": ("", bz2.compress),
    "xz": ("", lambda data: lzma.compress(data, preset=0)),
    "zlib": ("", zlib.compress),
    "zip": ("m/", lambda data: zipped({"a.txt": "a", "m": data})),
    "deflated": ("m/", lambda data: zipped({"m": data}, zipfile.ZIP_DEFLATED)),
    "tar": ("d/m/", lambda data: tarred({"a.txt": b"a", "d/m": data})),
    "all": ("t/z/", lambda data: gzip.compress(tarred({"t": zipped({"z": bz2.compress(data)})}))),
}


def sample(writer, variant="first"):
    if writer in TORCHSCRIPT:
        return (FIXTURES / "torchscript" / f"{writer}-{variant}.pt").read_bytes()
    w = W.copy()
    if changed := {"weight": (2, 1), "constant": (0, 0)}.get(variant):
        w[changed] = -1
    return WRITERS[writer](w)


@pytest.fixture
def stored(tmp_path):
    paths = (tmp_path / str(number) for number in range(1000))

    def store(data):
        (path := next(paths)).write_bytes(data)
        return path

    return store


@pytest.fixture
def read(stored, tmp_path):
    return lambda data: read_file(stored(data), tmp_path)


def values(array):
    assert isinstance(array, Array), array
    return np.concatenate([array.read(box) for box in array.boxes()]).reshape(array.shape).tolist()


@pytest.mark.parametrize("writer", [*WRITERS, *TORCHSCRIPT])
def test_a_format(writer, stored, read):
    data, again, other = (sample(writer, each) for each in ("first", "again", "weight"))
    assert values(read(data)["w"]) == W.tolist()
    harness.check_files(stored(data), stored(again)).require()
    verdict = harness.check_files(stored(data), stored(other))
    assert [each["name"] for each in verdict.details["differing"]] == ["w"]
    for prefix, wrap in WRAPPERS.values():
        assert values(read(wrap(data))[f"{prefix}w"]) == W.tolist()
    with pytest.raises(harness.UsageError, match="cannot be read as a checkpoint"):
        read(data[: len(data) * 3 // 4])


def names_that_differ(a, b):
    verdict = harness.check_files(a, b)
    assert verdict.verdict == "fail"
    return [each["name"] for each in verdict.details["differing"]]


def test_no_member_of_an_archive_is_hidden(read):
    image, long = b"\x89PNG\0", b"line\n" * 20_000
    files = {"c.json": '{"a": {"b": 1}}', "v": "2.1", "i": image, "l": long, "j": "{no JSON"}
    entries = read(zipped(files | {"g": gzip.compress(b"text"), "z": "x^2", "n": pickle.dumps(4)}))
    assert entries == {
        "c.json/a.b": 1,
        "v": "2.1",
        "i": Opaque(5, hashlib.sha256(image).hexdigest()),
        "l": Opaque(len(long), hashlib.sha256(long).hexdigest()),
        "j": "{no JSON",
        "g": "text",
        "z": "x^2",
        "n": 4,
    }


def test_the_archives_of_stable_baselines3(stored):
    def saved(time, observation):
        def part(value):
            text = base64.b64encode(cloudpickle.dumps(value)).decode()
            return {":serialized:": text, "forward": f"<function at {time}>"}

        episodes = collections.deque([{"r": 1.0, "t": time}])
        data = {"start_time": time, "ep_info_buffer": part(episodes), "obs": part(observation)}
        return stored(zipped({"data": json.dumps(data), "policy.pth": WRITERS["torch"](W)}))

    harness.check_files(saved(1, W), saved(2, W)).require()
    assert names_that_differ(saved(1, W), saved(2, W + 1)) == ["data/obs"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_what_holds_no_tensor_has_no_format(wrapper, stored):
    for text in (b"step 1 loss 0.5\n", b"x^2\n", b"BZh\n", b"\x08\x08", b"]\0\0", b""):
        assert format_of(stored(text)) is None
        assert format_of(stored(WRAPPERS[wrapper][1](text))) is None


def test_a_log_stays_a_log(tmp_path):
    log = b"step,loss\n1,0.5\n2,0.25\n"
    (tmp_path / "train.csv.gz").write_bytes(gzip.compress(log))
    np.savez(tmp_path / "predictions.npz", W)
    for path in (tmp_path / "train.csv.gz", tmp_path):
        verdict = harness.check_files(path, path)
        assert (verdict.verdict, verdict.details["kind"]) == ("pass", "logs")
    assert verdict.details["also"]["checkpoints"]["details"]["entries_compared"] == 1
    assert "not compared" not in str(verdict)
    torch.save(W, tmp_path / "model")
    assert harness.check_files(tmp_path, tmp_path).details["entries_compared"] == 2
    for name in ("model", "train.csv.gz"):
        (tmp_path / name).unlink()
    assert harness.check_files(tmp_path, tmp_path).details["entries_compared"] == 1


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_that_is_cut_off(wrapper, read):
    data = WRAPPERS[wrapper][1](WRITERS["torch"](np.random.default_rng(0).random(300)))
    with pytest.raises(harness.UsageError, match="cannot be read as a checkpoint"):
        read(data.rstrip(b"\0")[:-30])


@pytest.mark.parametrize("wrapper", ["gzip", "bz2", "xz", "zlib"])
def test_streams_that_follow_each_other(wrapper, read):
    compress, long = WRAPPERS[wrapper][1], np.random.default_rng(0).bytes(200_000)
    entries = read(b"".join(compress(pickle.dumps(each)) for each in (long, 2)))
    assert entries == {"value": (long, 2)}


def test_a_tar_that_ends_between_two_members(read):
    with pytest.raises(harness.UsageError, match="cut off"):
        read(tarred({"a": pickle.dumps(1), "b": pickle.dumps(2)})[:1024])


ODD_ARRAYS = {
    "by columns": np.asfortranarray(W),
    "big-endian": W.astype(">f8"),
    "no dimension": np.array(1.5),
    "long double": W.astype(np.longdouble) / 3,
    "text": np.array(["a", "bc"]),
    "bytes": np.array([b"a", b"bc"]),
    "dates": np.array([1, 2], "datetime64[D]"),
    "objects": np.array([None, 2], object),
    "records": np.ones(2, np.dtype([("a", "u1"), ("b", "f8", 2), ("c", "U2")], align=True)),
}


@pytest.mark.parametrize("name", ODD_ARRAYS)
def test_an_array_is_the_same_in_each_format(name, stored):
    savers = [
        written(lambda array, file: np.save(file, array)),
        written(joblib.dump),
        dill.dumps,
        lambda array: pickle.dumps(array, 2),
        lambda array: pickle.dumps(array, 5),
    ]
    array = ODD_ARRAYS[name]
    (other := array.copy()).flat[-1] = np.zeros((), array.dtype)[()]
    for save in savers:
        first = stored(save(array))
        harness.check_files(first, stored(savers[0](array)), only="*").require()
        assert harness.check_files(first, stored(save(other)), only="*").verdict == "fail"


def test_the_padding_of_records_does_not_count(stored):
    dtype = np.dtype([("a", "u1"), ("b", "f8")], align=True)
    a, b = (np.frombuffer(b"\1" + bytes([fill] * 7) + bytes(8), dtype) for fill in (0, 9))
    harness.check_files(stored(pickle.dumps(a)), stored(pickle.dumps(b))).require()


def test_several_arrays_in_one_npy_file(read):
    save = written(lambda array, file: np.save(file, array))
    entries = read(save(W) + save(np.array([None])) + save(W + 1))
    assert (values(entries["0"]), values(entries["2"])) == (W.tolist(), (W + 1).tolist())


@pytest.mark.parametrize("pickler", [dill, cloudpickle])
def test_an_array_that_a_function_closes_over(pickler, stored):
    def saved(w):
        return stored(pickler.dumps(lambda x: x @ w))

    harness.check_files(saved(W), saved(W.copy())).require()
    assert len(names_that_differ(saved(W), saved(W + 1))) == 1


@pytest.mark.parametrize(
    ("writer", "constant", "program"),
    [
        ("script", "constant", "__code__"),
        ("trace", "__constants__.0", "__code__"),
        ("export", "constant", "models/model.json"),
    ],
)
def test_the_constants_and_the_code_of_a_program(writer, constant, program, stored, monkeypatch):
    first = stored(sample(writer))
    assert names_that_differ(first, stored(sample(writer, "constant"))) == ["w", constant]

    class Other(Net):
        def forward(self, x):
            return self.inner(x * self.w) - self.constant

    monkeypatch.setitem(globals(), "Net", Other)
    assert program in names_that_differ(first, stored(sample(writer, "code")))


def test_onnx_with_constants_and_external_data(tmp_path, stored):
    def saved(name, constant=1.0, operator="Identity"):
        model = onnx_model(W)
        value = onnx.helper.make_tensor("", onnx.TensorProto.BFLOAT16, [1], [constant])
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["c"], value=value))
        model.graph.node[0].op_type = operator
        options = {"save_as_external_data": True, "location": f"{name}.data", "size_threshold": 0}
        onnx.save(model, tmp_path / name, **options)
        return tmp_path / name

    assert values(read_file(saved("a"), tmp_path)["w"]) == W.tolist()
    assert names_that_differ(tmp_path / "a", saved("b", constant=2.0)) == ["c"]
    assert names_that_differ(tmp_path / "a", saved("c", operator="Relu")) == ["__graph__"]
    (tmp_path / "a.data").unlink()
    with pytest.raises(harness.UsageError, match=r"a\.data, which is not in its folder"):
        read_file(tmp_path / "a", tmp_path)


def test_hdf5_with_all_its_kinds_of_items(tmp_path):
    (tmp_path / "part").write_bytes(WRITERS["hdf5"](W))
    with h5py.File(tmp_path / "a", "w", userblock_size=512) as root:
        root.attrs.update(epoch=3, names=["a", "b"], nothing=h5py.Empty("f"))
        root["g/w"], root["text"], root["flag"] = W, "run", True
        root.create_dataset("unwritten", (2,), "f4", fillvalue=7)
        root["g/up"], root["soft"] = root, h5py.SoftLink("/g/w")
        root["outer"] = h5py.ExternalLink("part", "/")
    entries = read_file(tmp_path / "a", tmp_path)
    assert (entries["epoch"], entries["names"], entries["text"]) == (3, ("a", "b"), "run")
    assert values(entries["g/w"]) == values(entries["outer/w"]) == W.tolist()
    assert (values(entries["unwritten"]), values(entries["flag"])) == ([7, 7], True)
    assert (repr(entries["g/up"]), repr(entries["soft"])) == ("a link to /", "a link to /g/w")


def test_hdf5_reads_nothing_outside_its_folder(tmp_path):
    (tmp_path / "outside").write_bytes(WRITERS["hdf5"](W))
    (path := tmp_path / "inner" / "a").parent.mkdir()
    with h5py.File(path, "w") as root:
        root["w"] = h5py.ExternalLink("../outside", "/w")
    with pytest.raises(harness.UsageError, match="not in its folder"):
        read_file(path, tmp_path)
    with h5py.File(path, "w") as root:
        root.create_dataset("w", (4,), "u1", external=[(tmp_path / "outside", 0, 4)])
    with pytest.raises(harness.UsageError, match="in other files"):
        read_file(path, tmp_path)


@pytest.mark.parametrize(("writer", "package"), [("hdf5", "h5py"), ("onnx", "onnx")])
def test_a_missing_package_is_named(writer, package, read, monkeypatch):
    data = WRITERS[writer](W)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(harness.UsageError, match=f"pip install {package}"):
        read(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_distributed_checkpoint_in_safetensors_form(tmp_path):
    state = {"step": 3, "w": torch.tensor(W), "b": torch.ones(2)}
    form = dcp.filesystem.SerializationFormat.SAFETENSORS
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, serialization_format=form))
    entries = read_file(tmp_path / ".metadata", tmp_path)
    assert (entries["step"], values(entries["w"]), values(entries["b"])) == (3, W.tolist(), [1, 1])


def test_the_limits_on_unpacking(read, monkeypatch):
    zeros = np.zeros(1 << 18)
    packed = [WRITERS[name](zeros) for name in ("savez_compressed", "joblib, lzma")]
    with h5py.File(huge := io.BytesIO(), "w") as root:
        root.create_dataset("w", (1 << 40,), "f4", chunks=(1024,))
    assert all(read(data)["w"].size == zeros.size for data in packed)
    monkeypatch.setattr(spool, "MOST_BYTES", 1 << 20)
    for data in (*packed, huge.getvalue()):
        with pytest.raises(harness.UsageError, match="unpacks to more than 1,048,576 bytes"):
            read(data)
    data = pickle.dumps(1)
    for _ in range(10):
        data = gzip.compress(data)
    with pytest.raises(harness.UsageError, match="more than 8 layers"):
        read(data)


def test_no_code_runs_and_torch_is_not_imported(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    planted = {"w": np.array([Planted()]), "f": torch.ones(2).to(torch.float8_e5m2)}
    names = ["npy of a dict", "joblib", "dill"]
    files = {name: WRITERS[name](planted["w"]) for name in names}
    files |= {name: sample(name) for name in ("script", "hdf5", "onnx")}
    files["../torch"] = written(torch.save)(planted)
    (tmp_path / "scratch").mkdir()
    (tmp_path / "all").write_bytes(zipped(files, zipfile.ZIP_DEFLATED))
    code = """if True:
        import pathlib, sys
        from harness.checkpoints import fingerprints, read
        entries = read.read_file(pathlib.Path("all"), pathlib.Path("scratch"))
        assert fingerprints.fingerprint(entries["../torch/f"]).values == (1, 1)
        assert not {"torch", "dill", "joblib"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all", "scratch"]
