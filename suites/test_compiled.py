"""Accuracy of a compiled train step."""

from dataclasses import replace

import pytest

import harness

pytestmark = pytest.mark.compiled


def test_accuracy_clears_the_floor(compiled_scenario):
    floor = compiled_scenario.floor
    harness.check_metric(compiled_scenario.training, "accuracy", at_least=floor).require()


def test_every_step_was_really_compiled(compiled_scenario):
    harness.check_compiled(compiled_scenario.training).require()


def test_compiled_follows_eager_up_to_rounding(compiled_scenario):
    eager = replace(compiled_scenario, backend="eager")
    harness.check_match(eager.training, compiled_scenario.training, rounding=True).require()


def test_rerun_is_bit_identical(compiled_scenario):
    harness.check_rerun(compiled_scenario.training).require()
