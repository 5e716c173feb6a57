"""Logs whose lines print no step, or count otherwise than the training does.

Each writer takes the steps of a run, the loss, and a clock.
"""

import json
import random

import pytest

import harness
from tests.logs import after, loss, rows, save

LAST = 40


def bar(done, total, clock, title=""):
    speed = f"[00:{clock.randint(10, 50)}<00:01, {clock.uniform(1, 9):.2f}it/s]"
    return f"\r{title}{100 * done // total:3}%|## | {done}/{total} {speed}"


def dictionary(step, loss):
    return f"{{'loss': {loss(step)}, 'learning_rate': 0.01, 'epoch': {step / 10:g}}}\n"


def trainer(steps, loss, clock):
    lines = (bar(step, LAST, clock) + "\r" + dictionary(step, loss) for step in steps)
    return "".join(lines) + bar(LAST, LAST, clock) + "\n"


def trainer_in_bursts(steps, loss, clock):
    text, buffer = "", ""
    for step in steps:
        text, buffer = text + bar(step, LAST, clock), buffer + dictionary(step, loss)
        if clock.random() < 0.2:
            text, buffer = text + buffer, ""
    return text + "\n" + buffer


def trainer_after_map(steps, loss, clock):
    is_cached = steps[0] > 1
    return (bar(500, 500, clock, "Map: ") + "\n") * (not is_cached) + trainer(steps, loss, clock)


def trainer_with_deepspeed(steps, loss, clock):
    greeting = "[INFO] [logging.py:96:log_dist] [Rank 0] step=0, skipped=0, lr=[0.01]\n"
    return greeting + trainer(steps, loss, clock)


def rate_on_its_own_line(steps, loss, clock):
    return "".join(f"Epoch {step}\nlr: [{loss(step)}]\nacc: 0.5\n" for step in steps)


def validation_by_epoch(steps, loss, clock):
    text = ""
    for step in steps:
        text += json.dumps({"loss": loss(step), "time": clock.random(), "step": step}) + "\n"
        if step % 5 == 0:
            text += json.dumps({"acc": loss(-step), "time": 0.5, "step": step // 5}) + "\n"
    return text


def validation_by_batch(steps, loss, clock):
    text = ""
    for step in steps:
        text += json.dumps({"mode": "train", "iter": step, "loss": loss(step)}) + "\n"
        if step % 5 == 0:
            text += json.dumps({"mode": "val", "iter": 3, "mIoU": loss(-step)}) + "\n"
    return text


def epochs_in_brackets(steps, loss, clock):
    return "".join(
        f"{bar(clock.randint(1, 9), 9, clock)}\n[ Valid | {step:03}/040 ] loss = {loss(step)}\n"
        + f"Best model found at epoch {step}\n" * (step % 7 == 0)
        for step in steps
    )


def boxes(steps, loss, clock):
    rule = "-" * 30 + "\n"
    return "".join(
        f"{rule}| time/ | |\n|    fps | {clock.randint(1, 99)} |\n|    total_timesteps | {step} |\n"
        f"| train/ | |\n|    loss | {loss(step)} |\n{rule}"
        for step in steps
    )


def timesteps(steps, loss, clock):
    lines = (f"{count},{step},{loss(step)}\n" for count, step in enumerate(steps, 1))
    return "time/iterations,time/total_timesteps,train/loss\n" + "".join(lines)


def heading_over_a_bar(steps, loss, clock):
    return "".join(
        "\n   Epoch   gpu_mem   box_loss   size\n"
        + bar(9, 9, clock, f"   {step}/40   {clock.randint(1, 9)}.5G   {loss(step)}   320: ")
        + "\n"
        for step in steps
    )


def heading_over_a_rule(steps, loss, clock):
    return "".join(
        f"\n   Epoch   GPU_mem   box_loss\n\r   {step}/40   {clock.randint(1, 9)}.5G   {loss(step)}:"
        f" 100% ━━━━━━ 9/9 1.{clock.randint(1, 9)}s/it 1:{clock.randint(10, 59)}\n"
        for step in steps
    )


def rows_with_a_mark(steps, loss, clock):
    lines = (f"   {step}   {loss(step)}   0.5{'  *' * (step < 30)}\n" for step in steps)
    return "starting\n" * 300 + "   Epoch   Loss   Acc\n" + "".join(lines)


def batch_size_last(steps, loss, clock):
    return "".join(
        f"[{step:04}/40] | loss {loss(step)} | GPU {clock.randint(1, 99)}% | batch 16\n"
        for step in steps
    )


def batch_ids(steps, loss, clock):
    return "".join(
        f"epoch: {(step - 1) // 10 + 1}, batch_id: {(step - 1) % 10 + 1}, loss: {loss(step)}\n"
        for step in steps
    )


def bar_after_the_results(steps, loss, clock):
    opened = "\r  0%|   | 0/5 [00:00<?, ?it/s]"
    return "".join(
        f"Epoch {step}/40\nloss: {loss(step)}\n{opened}{bar(5, 5, clock)}\n" for step in steps
    )


def settings_with_a_metric(steps, loss, clock):
    settings = f"start={steps[0]}, steps=40, max_norm=1.0, amp=True, ema=False, path=None\n"
    return settings + "".join(f"step {step}: loss {loss(step)}\n" for step in steps)


def source_lines_and_processes(steps, loss, clock):
    lines = "".join(f"step {step}: loss {loss(step)}\n" for step in steps)
    return lines + f"[run.py:{clock.randint(1, 999)}] Process {clock.randint(1, 999)}: done=1\n"


def unnamed_cell(steps, loss, clock):
    return "".join(f"step {step}: acc 0.5\n| mAP |   |   | {loss(step)} |\n" for step in steps)


def short_names(steps, loss, clock):
    return "".join(f"s:{step} trl:{loss(step)} lr:0.01\n" for step in steps)


def lists_in_cells(steps, loss, clock):
    lines = (f'{step},"[{"1.5, " * (step // 9)}{loss(step)}]"\n' for step in steps)
    return "training_iteration,rewards\n" + "".join(lines)


def keyed_by_step(steps, loss, clock):
    return json.dumps({"lm loss": {"values": {step: loss(step) for step in steps}}})


def stray_nul(steps, loss, clock):
    return "ready\0\n" + "".join(f"step {step}: loss {loss(step)}\n" for step in steps)


def line_of_timers(steps, loss, clock):
    return "".join(
        f"iteration {step}/ 40 | lm loss: {loss(step)} |\n"
        f"time (ms) | forward: {clock.random():.2f} | optimizer: {clock.random():.2f}\n"
        for step in steps
    )


def settings_in_yaml(steps, loss, clock):
    lines = (f"step {step}: loss {loss(step)}\n" for step in steps)
    return "MIXUP:\n  MODE: batch\n  PROB: 1\n" + "".join(lines)


def rows_without_a_step(steps, loss, clock):
    lines = (f"{step},0.5,\n,,{loss(step)}\n" for step in steps)
    return "step,acc,val_loss\n" + "".join(lines) + f",{0.5 * len(steps)},\n"


@pytest.mark.parametrize(
    "write",
    [
        *(trainer, trainer_in_bursts, trainer_after_map, trainer_with_deepspeed),
        *(rate_on_its_own_line, validation_by_epoch, validation_by_batch, epochs_in_brackets),
        *(boxes, timesteps, heading_over_a_bar, short_names, lists_in_cells, keyed_by_step),
        *(stray_nul, line_of_timers, settings_in_yaml, rows_without_a_step),
        *(heading_over_a_rule, batch_size_last, batch_ids, bar_after_the_results),
        *(settings_with_a_metric, source_lines_and_processes, unnamed_cell, rows_with_a_mark),
    ],
)
def test_a_resume_passes_and_a_changed_value_fails_at_its_step(tmp_path, write):
    whole = save(tmp_path / "a", write(range(1, LAST + 1), loss, random.Random(0)))

    def against(first, loss):
        text = write(range(first, LAST + 1), loss, random.Random(1))
        return harness.check_files(whole, save(tmp_path / "b", text))

    # Its count is of epochs, and its bar has nine steps.
    changed = 27 * 9 if write in (heading_over_a_bar, heading_over_a_rule) else 27
    for first in (1, 21):
        assert against(first, loss).require().steps_compared == LAST + 1 - first
        assert against(first, lambda step: loss(step) + (step == 27)).first_step == changed


def test_the_trainers_lines_without_a_bar_are_aligned_by_order(tmp_path):
    def log(name, first, loss=loss):
        return save(tmp_path / name, "".join(dictionary(step, loss) for step in range(first, 41)))

    whole = log("a", 1)
    assert harness.check_files(whole, log("b", 21)).require().steps_compared == 20
    verdict = harness.check_files(whole, log("b", 21, after(27, lambda _: 9.5)))
    assert "differ at logged line 27 (epoch 2.7)" in verdict.summary
    verdict = harness.check_files(save(tmp_path / "c", rows()), whole)
    assert verdict.verdict == "inconclusive"
    assert "a prints no step" in verdict.summary


def test_a_stray_number_is_no_evidence(tmp_path):
    log = save(tmp_path / "a", "step 1: loss 2.5\n" + "| 0.25 | 0.75 |\n" * 30)
    verdict = harness.check_files(log, log)
    assert verdict.verdict == "inconclusive"
    assert "only line 1 was read" in verdict.summary


def test_purged_values_do_not_count(tmp_path):
    tensorboard = pytest.importorskip("tensorboardX")

    def write(folder, steps, loss=loss, **options):
        suffix = f".{steps[0]:03}"
        with tensorboard.SummaryWriter(tmp_path / folder, filename_suffix=suffix, **options) as log:
            for step in steps:
                log.add_scalar("loss", loss(step), step)

    write("whole", range(1, 21))
    for folder, options in (("purged", {"purge_step": 11}), ("kept", {})):
        write(folder, range(1, 16), after(11, lambda _: 9.5))
        write(folder, range(11, 21), **options)
    assert (
        harness.check_files(tmp_path / "whole", tmp_path / "purged").require().steps_compared == 20
    )
    assert harness.check_files(tmp_path / "whole", tmp_path / "kept").first_step == 11
