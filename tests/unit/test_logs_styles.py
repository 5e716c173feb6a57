"""Logs in the styles of well-known trainings: a restart passes, and a changed value is found."""

import random
from types import SimpleNamespace

import pytest

import harness
from tests.logs import after, loss, rows, save

#: The header, the line of each step, and what follows each epoch of ten steps. `t` is the clock's.
STYLES = {
    "timm": (
        "",
        "Train: {epoch} [{batch:4}/10 ( 10%)]  Loss: {loss} (2.50)  Time: {t}s  Data: {t} ({t})\n",
        "Test: [   0/30]  Time: {t}  Loss: 1.5\nTest: [  30/30]  Time: {t}  Loss: {val}\n",
    ),
    "torchvision": (
        "",
        "Epoch: [{epoch}]  [{batch}/10]  eta: 0:00:{n}  loss: {loss}  time: {t}  data: {t}\n",
        "Test:  [0/4]  loss: 1.5  data: {t}\nTest:  [3/4]  loss: {val}  data: {t}\n",
    ),
    "swin": (
        "",
        "[10:00:{n} tiny] (main.py 222): INFO Train: [{epoch}/4][{batch}/10]\tloss {loss}\n",
        "[10:00:{n} tiny] (main.py 269): INFO Test: [0/4]\tLoss {val}\n",
    ),
    "mmengine by epoch": (
        "",
        "03/{n} 10:00:00 - INFO - Epoch(train)  [{epoch}][ {batch}/10]  time: {t}  loss: {loss}\n",
        "03/{n} 10:00:00 - INFO - Epoch(val) [{epoch}][79/79]    accuracy/top1: {val}\n",
    ),
    "mmengine by iteration": (
        "",
        "03/{n} 10:00:00 - INFO - Iter(train) [ {step}/40]  time: {t}  loss: {loss}\n",
        "03/{n} 10:00:00 - INFO - Iter(val) [500/500]    mIoU: {val}\n",
    ),
    "count last": ("", "Epoch {epoch}\nloss: {loss}  [ {batch}/10]\n", "FID: {val}\n"),
    "keras": (
        "",
        "Epoch {step}/40\n\r{n}/99 [=>..] - ETA: {n}s - loss: {t}"
        "\r99/99 [====] - {n}s {n}ms/step - loss: {loss} - val_loss: {val}\n",
        "",
    ),
    "slash": ("", "step {step}: train/val loss {loss}/{val}\n", ""),
    "no name": ("", "step {step}: {loss}, time {t}s, |g|={val}\n", ""),
    "unnamed ranks": ("", "step {step} loss {either[0]}\nstep {step} loss {either[1]}\n", ""),
    "wandb chart": (
        "Step,run-{n} - loss,run-{n} - loss__MIN,run-{n} - val\n",
        "{step},{loss},{loss},{val}\n",
        "",
    ),
    "mlflow": ("key,value,step,timestamp\n", "loss,{loss},{step},{n}\n", "val,{val},{step},{n}\n"),
    "json strings": ("", '{{"step": {step}, "loss": "tensor({loss})", "acc": "{val}%"}}\n', ""),
}


def validation(step):
    return loss(step + 500) + 0.25


def written(style, steps, seed, loss=loss, val=validation):
    header, each_step, each_epoch = STYLES[style]
    clock = random.Random(seed)
    text = header.format(n=seed)
    for step in steps:
        epoch, batch = divmod(step - 1, 10)
        line = SimpleNamespace(step=step, epoch=epoch + 1, batch=batch + 1)
        line.loss, line.val = loss(step), val(step)
        line.either = clock.sample([line.loss, line.val], 2)
        line.t, line.n = round(clock.random() + 1, 3), clock.randint(10, 28)
        text += (each_step + each_epoch * (batch == 9)).format(**vars(line))
    return text


@pytest.mark.parametrize("style", STYLES)
def test_a_style(tmp_path, style):
    whole = save(tmp_path / "whole", written(style, range(1, 41), 0))

    def against(steps, **faults):
        return harness.check_files(whole, save(tmp_path / "b", written(style, steps, 1, **faults)))

    assert against(range(21, 41)).require().steps_compared == 20
    assert against([*range(1, 26), *range(21, 41)]).require().steps_compared == 40
    assert against([*range(1, 13), *range(18, 41)]).difference.step == 13
    assert against(range(21, 41), val=after(30, lambda _: 9.5, validation)).first_step == 30
    both = {"loss": after(24, lambda _: 8.5), "val": after(30, lambda _: 9.5, validation)}
    assert against(range(21, 41), **both).first_step == 24


@pytest.mark.parametrize("value", ["1.25", "2.75"])
def test_numbers_without_a_step_count_for_the_step_before(tmp_path, value):
    text = "step 1: loss 2.5\nCIDEr: 1.25\nSaving at step 1: val_loss 2.75\nstep 2: loss 2.4\n"
    log, changed = save(tmp_path / "a", text), save(tmp_path / "b", text.replace(value, "9.5"))
    assert harness.check_files(log, log).require().details["set_aside"] == {}
    assert harness.check_files(log, changed).verdict != "pass"


def test_the_drawings_that_do_not_count_are_named(tmp_path):
    log = save(tmp_path / "a", written("keras", range(1, 5), 0))
    assert "only each epoch's last drawing was compared" in str(harness.check_files(log, log))


def test_a_blank_at_the_first_step_is_named(tmp_path):
    whole, resumed = save(tmp_path / "a", rows(), "jsonl"), rows(21)
    assert "first step" not in str(harness.check_files(whole, save(tmp_path / "b", resumed)))
    resumed[0]["loss"] = None
    verdict = harness.check_files(whole, save(tmp_path / "b", resumed, "jsonl"))
    assert "b has no loss at its first step, unlike the other log" in verdict.notes


@pytest.mark.parametrize(("other", "agrees"), [("1200", True), ("1.2k", True), ("1.2M", False)])
def test_a_letter_for_thousands_counts(tmp_path, other, agrees):
    a = save(tmp_path / "a", "step 1: loss 2.5 tokens 1.2k\nstep 2: loss 2.25 tokens 2.4k\n")
    b = save(tmp_path / "b", f"step 1: loss 2.5 tokens {other}\nstep 2: loss 2.25 tokens 2.4k\n")
    assert harness.check_files(a, b).verdict == ("pass" if agrees else "fail")
