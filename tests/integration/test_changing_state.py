"""The probe works out names and layouts once. Whatever changes between steps must still show."""

import json

import pytest

import harness

#: Each is made on a fresh model and optimizer, after two steps that have filled every cache.
CHANGES = {
    "data written behind the version counter": "model[0].weight.data.mul_(2)",
    "data written through NumPy": "model[0].bias.detach().numpy()[0] = 7",
    "data swapped": "model[0].weight.data = torch.randn(4, 4)",
    "data swapped for a transposed view": "model[0].weight.data = model[0].weight.data.T",
    "data swapped for a part of a flat tensor": "model[0].bias.data = torch.randn(9)[5:]",
    "contents swapped": "torch.utils.swap_tensors(model[0].bias, nn.Parameter(torch.randn(4)))",
    "parameter replaced": "model[0].weight = nn.Parameter(torch.randn(4, 4))",
    "parameter replaced in its group too": "model[0].weight = optimizer.param_groups[0]['params'][0] = nn.Parameter(torch.randn(4, 4))",
    "parameter frozen": "model[0].bias.requires_grad_(False)",
    "parameter removed": "model[0].bias = None; del optimizer.param_groups[0]['params'][1]",
    "buffer replaced": "model[1].running_mean = torch.randn(4)",
    "buffer reshaped": "model.extra.data = model.extra.data.view(3, 2)",
    "buffer grown in place": "model.extra.resize_(5, 3).fill_(1)",
    "buffer emptied": "model.extra.resize_(0)",
    "buffer given another dtype of its size": "model.extra.data = model.extra.data.view(torch.int32)",
    "buffer negated lazily": "model.extra = torch.ones(2, 3)._neg_view()",
    "buffer made sparse": "model.extra = model.extra.to_sparse()",
    "buffer moved to another device": "model.extra = model.extra.to('meta')",
    "buffer added": "model[0].register_buffer('late', torch.ones(2))",
    "buffer renamed": "model.register_buffer('other', model._buffers.pop('extra'))",
    "buffer given its first data": "torch.utils.swap_tensors(model.unborn, torch.ones(2))",
    "module renamed": "model.add_module('norm', model._modules.pop('1'))",
    "module added": "model.append(nn.Linear(4, 4))",
    "module replaced": "model[1] = nn.BatchNorm1d(4)",
    "module removed": "del model[1]",
    "other model made": "teacher = nn.Linear(2, 2)",
    "other model dropped": "del average",
    "group added": "model.append(nn.Linear(4, 4)); optimizer.add_param_group({'params': model[2].parameters()})",
    "dtype moved": "model.double(); optimizer.load_state_dict(optimizer.state_dict())",
    "state cleared, and made again": "optimizer.state.clear()",
    "state of one parameter dropped": "del optimizer.state[model[0].bias]",
    "state loaded": "optimizer.load_state_dict(early)",
    "state in another order": "optimizer.state = type(optimizer.state)(dict, reversed(optimizer.state.items()))",
    "entries exchanged": "own = optimizer.state[model[0].bias]; own['exp_avg'] = own.pop('exp_avg')",
    "entry added": "optimizer.state[model[0].bias]['slow'] = torch.ones(4)",
    "entry shared": "own = optimizer.state[model[0].bias]; own['twin'] = own['exp_avg']",
    "number added to the state": "optimizer.state[model[0].bias]['count'] = 3",
    "optimizer replaced": "optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)",
    "rate set": "optimizer.param_groups[0]['lr'] = 0.5",
    "layer put in eval mode": "model[1].eval()",
}

SCRIPT = """
import copy, gc, json, sys
import torch
from torch import nn
from harness.trace.fingerprint import fingerprint

def told(pairs):
    found = ((name, fingerprint(t)) for name, t in pairs if t is not None and not t.is_meta)
    return {name: [f.dtype, list(f.shape), f.digest] for name, f in found}

def step(model, optimizer, others):
    owned = {p for group in optimizer.param_groups for p in group["params"]}
    weights = [(name, p) for name, p in model.named_parameters() if p in owned]
    weights += [
        (f"parameter {at}", p)
        for at, p in enumerate(optimizer.param_groups[0]["params"])
        if p not in set(model.parameters())
    ]
    side = [(name, p) for name, p in model.named_parameters() if p not in owned]
    side += [pair for name in others for pair in others[name].named_parameters(name)]
    entries = [
        (f"{name}:{key}", value if torch.is_tensor(value) else torch.tensor(value).double())
        for name, p in weights
        for key, value in optimizer.state.get(p, {}).items()
    ]
    truth = {"weights_in": told(weights), "buffers_in": told(model.named_buffers())}
    truth |= {"optimizer_in": told(entries), "side_in": told(side)}
    model(torch.randn(5, 4, dtype=model[0].weight.dtype)).pow(3).sum().backward()
    truth["gradients"] = told((name, p.grad) for name, p in weights)
    optimizer.step()
    model.zero_grad()
    truth |= {"weights": told(weights), "buffers": told(model.named_buffers())}
    resting = [name for name, module in model.named_modules() if not module.training]
    return {"tables": truth, "lr": optimizer.param_groups[0]["lr"], "eval": resting}

def train(change):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model.register_buffer("unborn", torch.ones(2, device="meta"))
    model.register_buffer("extra", torch.ones(2, 3))
    average = nn.Linear(2, 2)
    live = {"model": model, "average": average, "optimizer": torch.optim.Adam(model.parameters())}
    del average
    for number in range(5):
        if number == 1:
            live["early"] = copy.deepcopy(live["optimizer"].state_dict())
        if number == 3:
            exec(change, globals(), live)
        others = {"Linear": live["teacher"]} if "teacher" in live else {}
        if "average" in live:
            others["average"] = live["average"]
        yield step(model, live["optimizer"], others)
        del others

torch.manual_seed(0)
torch.optim.Adam([torch.ones(1)])
gc.collect()
gc.freeze()
truths = {}
for label, change in CHANGES.items():
    truths[label] = list(train(change))
    gc.collect()
print(json.dumps(truths))
"""
SETUPS = {
    "alone": "",
    "beside a thread": "import threading, time; threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
    "without Dynamo's guards": "import torch._dynamo; del torch._C._dynamo.guards.TensorGuards",
}


@pytest.mark.parametrize("setup", SETUPS)
def test_each_step_holds_what_the_script_itself_sees(setup, tmp_path):
    (tmp_path / "train.py").write_text(f"{SETUPS[setup]}\nCHANGES = {CHANGES!r}\n{SCRIPT}")
    run = harness.Training(["python", tmp_path / "train.py"]).run()
    truths = json.loads(run.output.splitlines()[-1])
    assert list(truths) == list(CHANGES)
    expected = [(label, truth) for label in truths for truth in truths[label]]
    for (label, truth), step in zip(expected, run.trace.trainings[0].steps(), strict=True):
        for field, tensors in truth["tables"].items():
            table = getattr(step, field)
            found = {name: [f.dtype, list(f.shape), f.digest] for name, f in table.items()}
            assert found == tensors, (label, field)
        assert (step.settings["lr"], list(step.eval_mode)) == (truth["lr"], truth["eval"]), label
