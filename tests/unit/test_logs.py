"""Logs that agree pass, logs that do not fail, and a pattern suggests only what fits it."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from tests.logs import FORMATS, SAMPLES, TEXT_FORMATS, after, loss, rate, rows, save, table


@pytest.fixture
def compare(tmp_path):
    def compare(*logs, formats=("csv", "csv"), **options):
        paths = map(save, (tmp_path / "a", tmp_path / "b"), logs, formats)
        return harness.check_files(*paths, **options)

    return compare


def causes(verdict):
    return {cause.id for cause in verdict.causes}


def other(step):
    return loss(step + 1000) + 0.5


@pytest.mark.parametrize(
    ("continuous", "resumed", "steps", "faulty", "first_step", "suggested"),
    [
        (
            "ignite/{}/run.log",
            "ignite/{}/resume_run.log",
            5,
            ("deterministic", "plain"),
            64,
            {"data"},
        ),
        (
            "lightning/continuous",
            "lightning/{}",
            16,
            ("resumed", "forgetful"),
            9,
            {"optimizer-state"},
        ),
        ("lightning/continuous.txt", "lightning/{}.txt", 16, ("resumed", "forgetful"), 10, set()),
        (
            "huggingface/continuous",
            "huggingface/{}",
            12,
            ("resumed", "forgetful"),
            14,
            {"learning-rate"},
        ),
        (
            "huggingface/continuous.txt",
            "huggingface/{}.txt",
            6,
            ("resumed", "forgetful"),
            14,
            {"learning-rate"},
        ),
        (
            "huggingface/continuous",
            "huggingface/{}.txt",
            6,
            ("resumed", "forgetful"),
            14,
            {"learning-rate"},
        ),
    ],
)
def test_logs_of_real_restarts(continuous, resumed, steps, faulty, first_step, suggested):
    sound, broken = (
        harness.check_files(SAMPLES / continuous.format(name), SAMPLES / resumed.format(name))
        for name in faulty
    )
    assert sound.require().steps_compared == steps
    assert (broken.verdict, broken.first_step, causes(broken)) == ("fail", first_step, suggested)
    assert not any(cause.confirmed for cause in broken.causes)


@pytest.mark.parametrize("format", FORMATS)
def test_a_resumed_log_in_any_format_against_a_table(compare, format):
    assert compare(rows(), rows(31), formats=("csv", format)).require().steps_compared == 30
    slip = rows(31, loss=lambda step: round(loss(step) + 1e-4 * (step == 40), 4))
    verdict = compare(rows(), slip, formats=("csv", format))
    assert (verdict.first_step, verdict.difference.name) == (40, "loss")
    assert verdict.details["series"]["loss"]["trend"] == "isolated"


def test_the_verdict_says_what_was_compared(compare):
    first = rows(kl=loss, step_time=lambda _: 1, gpu_mem_gb=lambda _: 2, memory_loss=loss)
    second = rows(31, 70, step_time=lambda _: 3, **{"samples/s": loss, "Memory Loss": loss})
    verdict = compare(first, second).require()
    assert verdict.summary == "the logs agree in 3 series over 30 steps (31 to 60), 30 lines"
    assert verdict.notes == (
        "agreeing: loss, lr, memory_loss",
        "only a has 30 steps (1 to 30), and the series kl",
        "only b has 10 steps (61 to 70)",
        "set aside: step_time (time); gpu_mem_gb (memory); samples/s (speed)",
    )
    assert not compare(first, second, only="step_time")
    assert compare(first, second, only="*s*")


def test_tolerances_and_selection(compare):
    logs = rows(kl=rate), rows(31, kl=rate, loss=lambda step: round(loss(step) + 0.001, 4))
    assert not compare(*logs)
    assert compare(*logs, atol=0.001)
    assert not compare(*logs, atol=0.0009)
    assert compare(*logs, rtol=0.01)
    assert not compare(*logs, rtol=0.001)
    assert compare(*logs, only="LR")
    assert compare(*logs, ignore="lo*").details["set_aside"] == {"loss": "--ignore"}
    assert compare(*logs, ignore="*").verdict == "inconclusive"
    with pytest.raises(harness.UsageError, match=r"'acc' matches no series\. There are: loss, lr"):
        compare(*logs, only="acc")
    with pytest.raises(harness.UsageError, match="only takes a name"):
        compare(*logs, only=[1])


@pytest.mark.parametrize("format", ["csv", "jsonl", "console", "events"])
def test_nan_equals_nan_and_no_number(compare, format):
    broken, infinite = (rows(loss=after(50, lambda _, x=x: x)) for x in (math.nan, math.inf))
    notes = compare(broken, broken, formats=[format] * 2).require().notes
    assert "NaN or infinite on both sides, which is no evidence: loss (11 of 60 points)" in notes
    for sound in (rows(), infinite):
        assert compare(sound, broken, formats=[format] * 2, rtol=10).first_step == 50
    assert compare(rows(), infinite, formats=[format] * 2, rtol=10).first_step == 50


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(("onset", "resumed"), [(2, 1), (50, 49)])
def test_trainings_that_both_broke_show_no_agreement(compare, value, onset, resumed):
    series = {"loss": after(onset, lambda _: value), "acc": rate, "aux_loss": lambda _: 0.0}
    verdict = compare(rows(**series), rows(resumed, **series))
    assert verdict.verdict == "inconclusive"
    assert f"loss is NaN or infinite on both sides from step {onset} on" in verdict.summary
    assert compare(rows(**series), rows(resumed, **series | {"acc": loss})).verdict == "fail"


@pytest.mark.parametrize("name", ["val_loss", "aux_loss", "grad_norm"])
def test_a_series_of_nan_beside_a_sound_loss_gets_a_note(compare, name):
    log = rows(**{name: lambda _: math.nan})
    assert f"no evidence: {name} (60 of 60 points)" in str(compare(log, log).require())


def test_equal_at_the_precision_printed(compare):
    def printed(spec, value=loss):
        return rows(loss=lambda step: format(value(step) * 1.00001234567, spec))

    for coarse, fine in ((".2f", ".4f"), (".4f", ""), (".2e", ".6f")):
        assert "fewer digits" in str(compare(printed(coarse), printed(fine)).require())
        off = after(40, lambda step: loss(step) + 0.011)
        assert compare(printed(fine, off), printed(coarse)).first_step == 40


def test_a_short_number_is_not_taken_for_a_rounded_one(compare):
    assert compare(rows(lr=lambda _: 0.1), rows(lr=lambda _: 0.12)).first_step == 1
    assert (
        compare(rows(1, 1, loss=lambda _: "2.3100"), rows(1, 1, loss=lambda _: "2.3104")).first_step
        == 1
    )
    last_bit = after(5, lambda step: math.nextafter(loss(step), 9))
    assert compare(rows(), rows(loss=last_bit)).first_step == 5


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("second", "step", "words"),
    [
        (rows(31, 50), 51, "ends early, without the other log's last 10 steps (51 to 60)"),
        (rows(1, 59), 60, "ends early, without the other log's last step (60)"),
        pytest.param(table(rows(31, 59)).rstrip(), 60, "ends early", id="no-line-end"),
        (rows(31, 40) + rows(42, 60), 41, "skips 1 step (41)"),
        (rows(31, 31) + rows(60, 60), 32, "skips 28 steps"),
        (rows(31, loss=after(55, lambda _: "")), 55, "skips 6 steps (55 to 60) of loss"),
        (rows(10, 40, every=10), 50, "ends early"),
    ],
)
def test_missing_steps_fail(compare, second, step, words, swapped):
    verdict = compare(*[rows(), second][:: -1 if swapped else 1])
    assert (verdict.verdict, verdict.first_step, verdict.difference.step) == ("fail", None, step)
    assert words in verdict.summary
    assert causes(verdict) == ({"step-count"} if "early" in words else set())


def test_steps_that_a_log_need_not_have(compare):
    assert compare(rows(1, 37), rows(31)).require().steps_compared == 7
    assert compare(rows(1, 65), rows(10, every=10)).require().steps_compared == 6
    assert (
        compare(rows(10, every=10), rows(31, 31) + rows(40, every=10)).require().steps_compared == 3
    )


@pytest.mark.parametrize(
    ("logs", "words"),
    [
        ((rows(1, 30), rows(31)), "a has steps 1 to 30, and b has steps 31 to 60"),
        ((rows(lr=None, epoch=int), rows(loss=None, epoch=int)), "no series in common"),
        ((rows(), rows(loss=None, train_loss=other)), "no series in common"),
        ((rows(kl=rate), rows(31, kl=rate, loss=lambda _: "")), "b has no numbers for loss"),
        (
            (TEXT_FORMATS["jsonl"](rows(kl=rate, loss=lambda _: None)), rows(kl=rate)),
            "a has no numbers for loss",
        ),
        (("epoch,loss\n" + "1,0.5\n" * 10_001,) * 2, "over 10,000 values of loss at step 1"),
        ((rows(loss=None, lr=None, time=int),) * 2, "no series is left"),
        ((rows(),), "repeats no step"),
        ((rows(1, 9) + rows(1, 9, loss=other) + rows(1, 9),), "names no epoch"),
    ],
)
def test_nothing_in_common_is_inconclusive(compare, logs, words):
    verdict = compare(*logs)
    assert verdict.verdict == "inconclusive"
    assert words in verdict.summary


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("crash", [31, 37])
def test_an_appended_log(compare, format, crash):
    formats = [format] * 2
    verdict = compare(rows(1, crash) + rows(31), formats=formats).require()
    assert verdict.steps_compared == crash - 30
    assert verdict.details["logs"][0]["restarts"] == [31]
    assert (
        compare(rows(), rows(1, crash) + rows(31), formats=formats).require().steps_compared == 60
    )
    # The fault may be in either pass, also in the one that was written over.
    for faulty in (
        rows(1, crash) + rows(31, loss=other),
        rows(1, crash, loss=after(31, other)) + rows(31),
    ):
        for logs in ([faulty], [rows(), faulty], [faulty, rows()]):
            assert compare(*logs, formats=formats).first_step == 31


def test_a_repeat_may_not_skip_steps_or_stop(compare):
    skipping = rows(1, 37) + rows(31, 33) + rows(36)
    for logs in ([skipping], [rows(), skipping]):
        assert "skips 2 steps (34 to 35)" in compare(*logs).summary
    assert "ends before 4 steps (34 to 37)" in compare(rows(1, 37) + rows(31, 33)).summary
    assert compare(rows(1, 37) + rows(31, 33) + rows(31))


def bar(steps, total=900, value=loss):
    return (
        "".join(f"\r 50%|# | {n}/{total} [00:01<00:01, 9.9it/s, loss={value(n)}]" for n in steps)
        + "\n"
    )


@pytest.mark.parametrize("every", [1, 7])
def test_a_bar_may_be_drawn_at_any_pace_but_may_not_leap(compare, every):
    whole = bar(range(1, 901))
    speeding_up = [*range(301, 400, every), *range(400, 901, 25)]
    assert compare(whole, bar(speeding_up)).require().steps_compared == len(speeding_up)
    leaping = [*range(301, 400, every), *range(445, 901, every)]
    verdict = compare(whole, bar(leaping))
    assert (verdict.verdict, verdict.difference.step) == ("fail", 400)
    assert "skips 45 steps (400 to 444)" in verdict.summary


def test_a_bar_that_counts_from_the_restart_gives_no_verdict(compare):
    verdict = compare(bar(range(1, 61), 60), bar(range(1, 31), 30, lambda n: loss(n + 30)))
    assert verdict.verdict == "inconclusive"
    assert "initial=" in verdict.summary


@pytest.mark.parametrize(
    "around",
    [
        "{}epoch  val_acc\n1  0.5\n2  0.6\n",
        "batch,momentum,seed\n32,0.9,0\n{}",
        '{{\n  "epochs": 3,\n  "momentum": 0.9\n}}\n{}',
        '{{"step": 0, "parameters": 5}}\n' * 60 + "{}",
    ],
    ids=["summary", "settings", "json", "json-lines"],
)
def test_a_table_in_console_text_does_not_hide_its_steps(compare, around):
    whole, sound, faulty = (
        around.format(TEXT_FORMATS["console"](each))
        for each in (rows(), rows(), rows(loss=after(40, other)))
    )
    assert compare(whole, sound).require().details["series"]["loss"]["points"] == 60
    assert compare(whole, faulty).first_step == 40


def test_printed_lines_in_a_table_are_named(compare):
    verdict = compare(rows(), table(rows()) + "step 60: bleu 0.5\n").require()
    assert "b: the lines outside its CSV have bleu" in verdict.notes
    printed = (table(rows()) + f"step 60: bleu {value}\n" for value in (0.5, 0.25))
    assert compare(*printed).first_step == 60
    stepless = "".join(f"{{'loss': 1.5, 'epoch': 0.{each}}}\n" for each in (1, 2, 3))
    notes = compare(rows(), table(rows()) + stepless).notes
    assert "b: the lines outside its CSV have epoch, loss" in notes
    other = stepless.replace("1.5, 'epoch': 0.2", "1.25, 'epoch': 0.2")
    verdict = compare(table(rows()) + stepless, table(rows()) + other)
    assert verdict.verdict == "fail"
    assert "logged line 2 (epoch 0.2)" in verdict.summary


@pytest.mark.parametrize(
    "remains",
    [
        'Traceback (most recent call last):\n  File "t.py", line 4, in f\n    loss = 0.5 * x\n',
        '[rank0]:   File "t.py", line 4, in f\n[rank0]:     loss = 0.5 * x\n',
        "\0" * 500,
    ],
    ids=["traceback", "of-a-rank", "zeros"],
)
def test_what_a_crash_leaves_in_a_log_is_no_difference(compare, remains):
    write = TEXT_FORMATS["console"]
    verdict = compare(rows(), write(rows(1, 35)) + remains + write(rows(31))).require()
    assert verdict.details["logs"][1]["only_series"] == []


def test_a_closing_mean_does_not_differ_at_once_after_the_restart(compare):
    write = TEXT_FORMATS["console"]
    verdict = compare(write(rows()) + "mean loss: 0.9\n", write(rows(31)) + "mean loss: 0.4\n")
    assert verdict.first_step == 60
    assert "at once" not in str(verdict)


def test_several_values_in_a_step_are_no_repeat(compare):
    def log(first, value=other):
        return "".join(
            f"step {n}: loss {loss(n)}\nstep {n}: loss {value(n)}\n" for n in range(first, 20)
        )

    assert list(compare(log(1), log(9)).require().details["series"]) == ["loss", "loss (2)"]
    assert compare(log(1), log(9, loss)).difference.name == "loss (2)"
    assert compare(log(1)).verdict == "inconclusive"
    assert harness.check_files(SAMPLES / "lightning" / "continuous").verdict == "inconclusive"


def test_steps_that_start_anew_in_each_epoch(compare):
    def log(first, value=loss):
        return table(
            [{"epoch": n // 20, "step": n % 20, "loss": value(n)} for n in range(first, 60)]
        )

    assert compare(log(0), log(45)).require().steps_compared == 15
    assert "step 47 (epoch 2, step 7)" in compare(log(0), log(45, after(47, other))).summary


def test_a_tag_that_counts_epochs_is_not_the_first_to_differ(compare):
    def log(first, value):
        steps = [
            [
                row,
                *[{"step": row["step"] // 20, "val": value(row["step"])}] * (row["step"] % 20 == 0),
            ]
            for row in rows(first, loss=value)
        ]
        return [record for step in steps for record in step]

    verdict = compare(log(1, loss), log(21, after(25, other)), formats=["events"] * 2)
    assert (verdict.first_step, verdict.details["series"]["val"]["first_step"]) == (25, 2)


def drifting(step):
    return round(loss(step) + 1e-3 * (step - 30) ** 2, 4)


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        (
            {"lr": lambda n: rate(n - 1), "loss": after(32, drifting)},
            "learning-rate",
            "1 step behind",
        ),
        ({"lr": lambda n: rate(n + 1)}, "learning-rate", "1 step ahead"),
        ({"lr": lambda n: rate(n - 30)}, "learning-rate", "schedule starts over"),
        ({"lr": lambda n: 0.5}, "learning-rate", "no later than anything else"),
        ({"batch_mean": other, "loss": other}, "data", "batch statistics"),
        ({"loss": lambda n: loss(n - 30) + 0.01}, "weights", "near its first value"),
        ({"loss": after(32, drifting)}, "optimizer-state", "the difference grows"),
        ({"loss_scale": lambda _: 65536}, "grad-scaler", "loss scale"),
        (
            {"loss": after(32, drifting), "lr": None},
            None,
            "optimizer's state and the learning rate",
        ),
        (
            {"loss": drifting, "lr": after(40, other, rate), "batch_mean": after(41, other)},
            None,
            "at once after",
        ),
        ({"loss": after(45, drifting)}, None, "differ at step 45"),
        (
            {"running_loss": lambda n: round(loss(n) + 0.7 ** (n - 30), 4)},
            None,
            "only a running average",
        ),
        ({"val_loss": other}, None, "only evaluation differs"),
        ({"loss": lambda n: 2 * loss(n)}, None, "constant factor of 2"),
        ({"loss": after(40, lambda n: loss(n) + 1e-9)}, None, "as from rounding"),
        ({"loss": after(40, lambda _: math.nan)}, None, "NaN or infinite"),
        ({"loss": lambda n: loss(n - 1), "lr": lambda n: rate(n - 1)}, None, "number their steps"),
    ],
)
def test_what_a_pattern_suggests(compare, fault, cause, words):
    sound = {"batch_mean": loss, "running_loss": loss, "val_loss": loss, "loss_scale": lambda _: 8}
    verdict = compare(rows(**sound), rows(31, **sound | fault))
    assert (verdict.verdict, causes(verdict)) == ("fail", {cause} - {None})
    assert words in str(verdict)


def test_a_shifted_rate_shows_in_sparse_stepwise_and_appended_logs(compare):
    def stairs(step):
        return 0.5 ** (step // 10)

    for logs in (
        (rows(2, every=4), rows(30, every=4, lr=lambda n: rate(n - 1))),
        (rows(lr=stairs), rows(31, lr=lambda n: stairs(n - 1))),
        (rows(1, 40) + rows(31, lr=lambda n: rate(n - 1)),),
    ):
        assert "lr runs 1 step behind" in compare(*logs).causes[0].detail


def test_the_picture(compare):
    picture = compare(rows(), rows(1, 37) + rows(31, loss=after(40, other)), atol=1e-6).picture()
    assert picture.marks == {"checkpoint": [30], "crash": [37], "first difference": [40]}
    assert list(picture.curves) == list(picture.noise_floors) == picture.map.names == ["loss", "lr"]
    assert picture.curves["loss"][1].values[39] == other(40)
    assert picture.map.steps[picture.map.distances[0] > 0].tolist() == list(range(40, 61))
    assert not picture.map.distances[1].any()
    long = compare(
        rows(1, 5000, lr=None), rows(1, 5000, lr=None, loss=lambda n: loss(n) + (n == 4001))
    )
    assert np.count_nonzero(long.picture().map.distances) == 1


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.lists(st.floats(), min_size=2, max_size=12), st.sampled_from(FORMATS[:-1]), st.data())
def test_any_one_changed_value_is_found(compare, values, format, data):
    log = [{"step": step, "x": value} for step, value in enumerate(values)]
    start, changed = sorted(data.draw(st.tuples(*[st.integers(0, len(log) - 1)] * 2)))
    assert compare(log, log[start:], formats=("csv", format))
    value = data.draw(st.floats(allow_nan=False).filter(lambda x: x != values[changed]))
    faulty = [*log[start:changed], {"step": changed, "x": value}, *log[changed + 1 :]]
    assert compare(log, faulty, formats=("csv", format)).first_step == changed


def test_comparing_imports_no_framework(tmp_path):
    paths = [save(tmp_path / format, rows(), format) for format in ("csv", "events")]
    code = "import harness, sys; harness.check_files(*sys.argv[1:]).require(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, *paths], text=True).split()
    assert not {"torch", "tensorflow", "tensorboard", "tensorboardX", "pandas"} & set(loaded)


def test_the_manuals_example_is_real(cli, monkeypatch):
    root = SAMPLES.parents[1]
    session = (root / "docs" / "logs.md").read_text().split("```")[1]
    _, change_folder, command, *printed = session.splitlines()
    monkeypatch.chdir(root / change_folder.removeprefix("$ cd "))
    status, _, output = cli(*command.split()[2:])
    assert (status, output.splitlines()) == (1, printed)
