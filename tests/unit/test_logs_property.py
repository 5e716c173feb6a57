"""Whichever one value of a log is changed, the comparison does not pass.

Each log is put together at random from the kinds of line that trainings print.
"""

import json
import random
import re

import pytest

import harness
from tests.logs import save

#: `$` is a value that must count, and `~` one that the clock or the machine decides.
BAR = "\r {percent}%|##  | {step}/{total} [00:0~<00:0~, ~.5it/s]"
STEP_LINES = [
    "step {step}: loss $, lr $, time ~.2s",
    "Epoch [{epoch}/9], Step [{batch}/4], Loss: $, Acc: $%",
    "Epoch: [{epoch}]  [{batch}/4]  eta: 0:00:1~  loss: $ ($)  max mem: 20~",
    "{epoch} | {step}: total:$ - kl:$",
    "iter {step} | lm loss: $ | grad norm: $ | tokens/s: 12~",
    "s:{step} trl:$ lr:$ norm:$",
    "{{'loss': $, 'grad_norm': $, 'epoch': {fraction}}}",
    BAR + "\r{{'loss': $, 'learning_rate': $, 'epoch': {fraction}}}",
    "[ Train | {step:03}/{total:03} ] loss = $, acc = $",
    "loss $ acc $",
    BAR[:-1] + ", loss=$]\nstep {step}: acc $",
    BAR[:-1] + ", kl=$]\r{{'loss': $, 'epoch': {fraction}}}",
]
BETWEEN_STEPS = ["lr: [$]", "ema_decay $", "grad_norm = $", "took ~.31 seconds"]
AFTER_EPOCHS = [
    "val_loss: $, val_acc: $",
    "Test: [0/2] loss $\nTest: [1/2] loss $",
    "Epoch {epoch} finished: accuracy $",
    "[eval] step {step}: loss $",
    "CIDEr: $",
    "Saving the best model, with val_loss $",
    "{{'eval_loss': $, 'eval_runtime': ~.4, 'epoch': {fraction}}}",
    "100%|####| 7/7 [00:0~<00:00, ~.1it/s]\nTest loss: $",
    "Adjusting learning rate of group 0 to $.",
]
OPENINGS = [
    "Using seed 0 on cuda:0",
    "initial val_loss $",
    "Map: 100%|##| 50/50 [00:0~<00:00, ~.0 it/s]",
]
CLOSINGS = ["test accuracy: $", "Done in ~.5 s", "best score $"]
STEPS = 16


def console(rng):
    each_step = [rng.choice(STEP_LINES), *rng.sample(BETWEEN_STEPS, rng.randint(0, 2))]
    each_epoch = rng.sample(AFTER_EPOCHS, rng.randint(0, 2))
    lines = rng.sample(OPENINGS, rng.randint(0, 2))
    for step in range(1, STEPS + 1):
        epoch, batch = divmod(step - 1, 4)
        counts = {"step": step, "epoch": epoch + 1, "batch": batch + 1, "fraction": step / 4}
        counts |= {"total": STEPS, "percent": 100 * step // STEPS}
        lines += [line.format(**counts) for line in each_step + each_epoch * (batch == 3)]
    return "\n".join([*lines, *rng.sample(CLOSINGS, rng.randint(0, 2)), ""])


def records(rng):
    evaluation = rng.choice(
        [
            lambda step: {"step": step, "val_loss": "$"},
            lambda step: {"step": step // 4, "accuracy": "$", "time": "~"},
            lambda step: {"epoch": step // 4, "val_loss": "$"},
            lambda step: {"val_loss": "$", "CIDEr": "$"},
        ]
    )
    for step in range(1, STEPS + 1):
        yield {"step": step, "loss": "$", "kl": "$", "time": "~"}
        if step % 4 == 0:
            yield evaluation(step)


def json_lines(rng):
    return re.sub(r'"([$~])"', r"\1", "".join(json.dumps(each) + "\n" for each in records(rng)))


def table(rng):
    rows = list(records(rng))
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    return "".join(",".join(row) + "\n" for row in cells)


def json_lines_among_dicts(rng):
    lines = json_lines(rng).splitlines(keepends=True)
    dicts = (f"{{'reward': $, 'epoch': {at / 100}}}\n" * (at % 3 == 1) for at in range(len(lines)))
    return "".join(map("".join, zip(lines, dicts, strict=True)))


def filled(template, values, clock):
    numbers = iter(values)
    text = re.sub(r"\$", lambda _: f"{next(numbers):.4f}", template)
    return re.sub("~", lambda _: str(clock.randint(1, 9)), text)


# These have lines of the training before the first one that prints a step.
EARLY_LINES = [40, 44, 50, 61, 65]


@pytest.mark.parametrize(
    ("shape", "seeds"),
    [
        (console, [*range(35), *EARLY_LINES]),
        (json_lines, range(8)),
        (table, range(8)),
        (json_lines_among_dicts, range(4)),
    ],
)
def test_no_changed_value_passes(tmp_path, shape, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        template = shape(rng)
        values = [rng.uniform(0.1, 3) for _ in range(template.count("$"))]
        first = save(tmp_path / "a", filled(template, values, rng))
        for at in {None, 0, 8, len(values) - 1, *rng.sample(range(len(values)), 5)}:
            changed = [value + 0.01 * (index == at) for index, value in enumerate(values)]
            second = save(tmp_path / "b", filled(template, changed, rng))
            passes = harness.check_files(first, second).verdict == "pass"
            assert passes == (at is None), (seed, at, template)
