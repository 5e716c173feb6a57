"""A compiled train step, with each registered backend."""

from dataclasses import replace

import pytest

import harness
from harness.scenarios.backends import host

pytestmark = pytest.mark.compiled


def test_accuracy_clears_the_floor(backend_scenario):
    floor = backend_scenario.floor
    harness.check_metric(backend_scenario.training, "accuracy", at_least=floor).require()


def test_every_step_was_really_compiled(backend_scenario):
    harness.check_compiled(backend_scenario.training).require()


def test_compiled_follows_eager_up_to_rounding(backend_scenario):
    eager = replace(backend_scenario, backend="eager", device=host(backend_scenario.device))
    harness.check_match(eager.training, backend_scenario.training, rounding=True).require()


def test_rerun_is_bit_identical(backend_scenario):
    harness.check_rerun(backend_scenario.training).require()
