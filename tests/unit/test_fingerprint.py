import math
import struct
import threading

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from harness.trace.fingerprint import (
    digest,
    fingerprint,
    gpu,
    native,
    pieces,
    sample_digests,
    table,
    tables,
)
from harness.trace.keys import mix
from harness.trace.tensors import MASK, relative_distance

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.uint8]
DTYPES += [torch.bool, torch.complex64]
# Around the width of a row, and past one pass over the rows.
SIZES = st.integers(1, 20) | st.integers(4060, 4090) | st.integers(125_000, 135_000)
ROW_SIGNS = np.array([-1 if row and mix(2 * row + 1) & 1 else 1 for row in range(100)])
COLUMN_SIGNS = np.array([-1 if at >= 8 and mix(2 * at) & 1 else 1 for at in range(4072)])


@pytest.fixture(autouse=True, scope="module", params=["kernel", "operators"])
def _each_way(request):
    """The operators take over where a kernel cannot be had."""
    assert native.load(), "the kernel needs a C compiler"
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "operators":
            patch.setattr(native, "load", lambda: None)
        yield


@st.composite
def tensors(draw, dtypes=tuple(DTYPES)):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**32)))
    values = torch.randn(draw(SIZES), generator=generator, dtype=torch.float64) * 50
    return values.to(draw(st.sampled_from(dtypes)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_digest_is_the_documented_sum(dtype):
    tensor = (torch.randn(9000, generator=torch.Generator().manual_seed(0)) * 50).to(dtype)
    word = {1: torch.int8, 2: torch.int16}.get(tensor.element_size(), torch.int32)
    words = tensor.view(word).tolist()
    total = sum(
        word * (mix(2 * (index % 4072)) >> 33 | 1) * (mix(2 * (index // 4072) + 1) >> 1 | 1)
        for index, word in enumerate(words)
    )
    assert digest(tensor) == total % 2**64


def test_mix_is_splitmix64():
    # The first outputs for the seed 0.
    assert [mix(0), mix(1)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize(
    ("a", "b"), [([1.0, 2, 3], [3.0, 1, 2]), ([5.0, 5], [7.0, 7]), ([0.0, 1], [-0.0, 1])]
)
def test_digest_sees_order_repeats_and_the_sign_of_zero(a, b):
    assert digest(torch.tensor(a)) != digest(torch.tensor(b))


@given(tensors(), st.data())
def test_any_flipped_bit_changes_the_digest(tensor, data):
    changed = tensor.clone()
    raw = changed.view(torch.uint8)
    bit = 0 if tensor.dtype == torch.bool else data.draw(st.integers(0, 7))
    raw[data.draw(st.integers(0, len(raw) - 1))] ^= 1 << bit
    assert digest(changed) != digest(tensor)


@given(tensors(), st.data())
def test_shards_add_up_to_the_whole(tensor, data):
    cut = data.draw(st.integers(0, len(tensor)))
    whole, head, tail = (
        fingerprint(tensor),
        fingerprint(tensor[:cut]),
        fingerprint(tensor[cut:], cut),
    )
    assert (head.digest + tail.digest) & MASK == whole.digest
    added = [a + b for a, b in zip(head.sketch, tail.sketch, strict=True)]
    assert added == pytest.approx(whole.sketch, abs=1e-7)
    assert head.squares + tail.squares == pytest.approx(whole.squares)


@given(tensors())
def test_layout_in_memory_does_not_matter(tensor):
    strided = torch.stack([tensor, tensor], dim=1)[:, 1]
    assert fingerprint(strided).bitwise_equal(fingerprint(tensor))


@given(tensors(), st.integers(1, 5))
def test_a_sample_has_one_digest_in_any_batch(tensor, count):
    assume(len(tensor) >= count)
    batch = tensor[: len(tensor) // count * count].reshape(count, -1)
    packed = sample_digests(batch)
    found = struct.unpack(f"{count}Q", packed() if callable(packed) else packed)
    assert list(found) == [digest(sample) for sample in batch]


@given(st.lists(tensors(), min_size=1, max_size=5))
def test_a_table_holds_the_documented_sums_of_each_tensor(parts):
    found = table({str(at): part for at, part in enumerate(parts)})
    for part, result in zip(parts, found.values(), strict=True):
        values = (torch.view_as_real(part) if part.is_complex() else part).double().flatten()
        row, column = np.divmod(np.arange(len(values)), 4072)
        signed = values.numpy() * ROW_SIGNS[row] * COLUMN_SIGNS[column]
        assert result.sketch == pytest.approx(np.bincount(column % 8, signed, 8), abs=1e-6)
        assert result.squares == pytest.approx(values.square().sum().item())
        assert result.digest == digest(part)


@given(tensors([torch.float64]), st.sampled_from([1e-9, 1e-5, 1e-2]))
def test_sketches_estimate_the_distance(tensor, size):
    noise = torch.randn(len(tensor), generator=torch.Generator().manual_seed(1), dtype=tensor.dtype)
    moved = tensor + noise * size * tensor.norm() / noise.norm()
    estimate = relative_distance([(fingerprint(tensor), fingerprint(moved))])
    assert size / 4 < estimate < size * 4


def test_small_tensors_are_kept_whole():
    assert fingerprint(torch.tensor([[1.5, -2.0], [0.25, 8.0]])).values == (1.5, -2, 0.25, 8)
    with pytest.raises(ValueError, match="this tensor has 9"):
        _ = fingerprint(torch.ones(9)).values


def test_unusual_tensors():
    dense = torch.tensor([[0.0, 2.0], [3.0, 0.0]])
    assert fingerprint(dense.to_sparse()) == fingerprint(dense)
    assert fingerprint(torch.empty(0, 3)).shape == (0, 3)
    assert fingerprint(torch.tensor(3, dtype=torch.int64)).values == (3,)
    assert fingerprint(torch.ones(1).expand(20)) == fingerprint(torch.ones(20))


def test_a_huge_sparse_tensor_is_taken_by_its_entries():
    def graph(column):
        return torch.sparse_coo_tensor(
            [[0], [column]], [1.0], (10**6, 10**6), check_invariants=True
        )

    assert digest(graph(5)) == digest(graph(5)) != digest(graph(6))


def test_nan_is_equal_to_itself_and_far_from_a_number():
    nan, one = fingerprint(torch.tensor([math.nan])), fingerprint(torch.ones(1))
    assert relative_distance([(nan, nan)]) == 0
    assert relative_distance([(nan, one)]) == math.inf


@pytest.mark.gpu
@given(tensor=tensors())
def test_a_gpu_gives_the_same_fingerprint(harness_gpu, tensor):
    on_cpu, on_gpu = fingerprint(tensor), fingerprint(tensor.to(harness_gpu))
    assert on_gpu.bitwise_equal(on_cpu)
    assert on_gpu.sketch == pytest.approx(on_cpu.sketch, abs=1e-7)
    assert not gpu.failures


def test_a_wrapper_is_taken_by_the_tensors_in_it():
    from torch.testing._internal.two_tensor import TwoTensor

    def wrapped(first, second):
        return digest(TwoTensor(torch.full((9,), first), torch.full((9,), second)))

    assert wrapped(1.0, 2.0) == wrapped(1.0, 2.0)
    assert len({wrapped(1.0, 2.0), wrapped(1.0, 3.0), wrapped(3.0, 2.0)}) == 3


def test_a_view_of_freed_memory_is_an_error_and_no_crash():
    view = torch.ones(100_000)[50_000:]
    view.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        table({"view": view})


def test_autocast_changes_no_fingerprint():
    tensor = torch.ones(20).to(torch.float8_e4m3fn)
    with torch.autocast("cpu"):
        assert fingerprint(tensor).squares == 20


def test_a_thread_may_replace_the_data_meanwhile(monkeypatch):
    tensor, address, done = torch.ones(10_000_000), native.address, threading.Event()

    def replacing(seen):
        where = address(seen)
        tensor.data = torch.zeros(1)
        return where

    monkeypatch.setattr(native, "address", replacing)
    threading.Thread(target=done.wait).start()
    try:
        assert table({"a": tensor})["a"].squares == (1e7 if native.load() else 0)
    finally:
        done.set()


def test_a_table_that_was_read_before_may_have_lost_its_memory():
    for tensor in (torch.ones(50_000), torch.ones(100_000)[50_000:]):
        assert table({"a": tensor})["a"].squares == 50_000
        tensor.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match=r"storage|allocated"):
            table({"a": tensor})


def test_tables_at_once_are_what_each_is_alone():
    plain = {"a": torch.randn(5000), "b": torch.arange(9)}
    for other in ({}, {"c": torch.randn(3, 4)}, {"c": torch.randn(3, 4).T}, {"c": plain["a"]}):
        found = tables(*((tuple(each), list(each.values())) for each in (plain, {}, other)))
        assert found == [{n: fingerprint(t) for n, t in e.items()} for e in (plain, {}, other)]


def test_tensors_of_two_devices_keep_their_order(monkeypatch):
    """As Adam's moments on a GPU do, beside its counts in main memory."""
    named = {f"mixed {at}": torch.randn(at + 1).to(DTYPES[at % 2]) for at in range(5)}
    expected = {name: fingerprint(tensor) for name, tensor in named.items()}
    device = property(lambda tensor: torch.device("cpu", tensor.element_size()))
    if native.load():
        monkeypatch.setattr(torch.Tensor, "device", device)
    assert table(named) == table(named) == expected


def test_a_flat_parameter_in_the_place_of_another_is_a_shard():
    plain, flat = torch.ones(4), torch.ones(4)
    flat._is_flat_param = True
    assert [table({"a": each})["a"].shard for each in (plain, flat, plain)] == [False, True, False]


def test_only_copies_count_as_held_memory():
    weight = torch.nn.Parameter(torch.ones(4, 6))
    assert not pieces.piece("", weight).is_copy
    assert not pieces.piece("", weight[1:]).is_copy
    for copied in (weight.T, weight[:, 0], weight.to_sparse()):
        assert pieces.piece("", copied).is_copy
