"""When a light recording looks at more than a little."""

import torch

from harness.probe.recorder import cadence


def full_steps(last, saved=0):
    return [n + 1 for n in range(saved, last) if cadence.is_full(n, 0, saved)]


def test_full_steps_thin_out_to_one_in_500():
    assert full_steps(1600) == [*range(1, 17), 32, 64, 128, 256, 500, 1000, 1500]


def test_a_resumed_run_has_full_steps_in_common_with_the_continuous_one():
    resumed = {777 + number for number in full_steps(1200)}
    assert sorted(resumed & set(full_steps(1977, saved=777))) == [778, 779, 1277, 1777]


def test_a_second_optimizer_that_steps_on_and_on_is_seldom_read_in_full():
    assert sum(cadence.is_full(3, turn, 0) for turn in range(1200)) == 10


def test_all_weights_are_read_as_often_as_a_step_can_afford():
    small, large = (cadence.reading_time([torch.empty(size)]) for size in (1000, 10**7))
    assert cadence.stride(small, 1e-4) == cadence.stride(large, 1.0) == 1
    strides = [cadence.stride(large, step) for step in (0.1, 0.01, 1e-4)]
    assert strides == [32, 256, 256]
    assert large / strides[0] < 0.002 * 0.1
