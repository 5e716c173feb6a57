"""An audit calls the model on other inputs. The training must not notice."""

import pytest

import harness
from harness.training import inspected_run
from tests.integration.test_audit_look_alikes import F, language, loss, net
from tests.scripts import SHARDED

RESTLESS = net(
    """
    self.norm, self.drop = nn.BatchNorm1d(8), nn.Dropout(0.2)
    self.calls, self.seen, self.turn = 0, [], torch.randn(8)
    self.register_buffer("count", torch.zeros(()))
    self.own = np.random.default_rng(0)
    """,
    """
    self.calls += 1
    self.count += 1
    self.seen.append(1)
    self.turn.mul_(0.99)
    noise = random.random() + np.random.rand() + self.own.random() + torch.rand(())
    shift = noise + 0.01 * (self.calls + self.count + len(self.seen))
    return self.head(self.drop(self.norm(self.body(x) * shift)) + x * self.turn.clone())
    """,
) | {"seed": "torch.manual_seed(0), random.seed(0), np.random.seed(0)"}
TRAININGS = {
    "a model that draws and counts": RESTLESS,
    "a model that changes its weights": net(
        forward="self.body.weight.data.mul_(0.99)\nreturn self.head(self.body(x))"
    ),
    "a hook that collects features": {
        "setup": "found = []\nmodel[0].register_forward_hook(lambda *a: found.append(a[2]))",
        **loss("F.cross_entropy(net(x), y) + found.pop(0).mean()"),
    },
    "a backward pass under autocast": language("self.mask", "x[:, 1:]")
    | {"setup": "torch.autocast('cpu').__enter__()", "after_step": "torch.clear_autocast_cache()"},
    "ranks that talk in the forward pass": SHARDED
    | net(forward="torch.distributed.all_reduce(s := x.mean())\nreturn self.head(self.body(x) + s)")
    | {"ranks": 2},
    "a scripted loss and model": {
        # torch 2.16 has it under this private name only.
        "setup": "net, criterion = map(torch.jit._script.script, (model, nn.CrossEntropyLoss()))",
        **loss("criterion(net(x), y)"),
    },
    "a model and a loss that Dynamo traces": {
        "setup": "net = torch.compile(model, backend='eager', fullgraph=True)\n"
        "f = torch.compile(lambda z, y: F.cross_entropy(z, y), backend='eager', fullgraph=True)",
        **loss("f(net(x), y)"),
    },
}


def bits(run):
    return [[(s.bits, s.rng["torch"]) for s in each.steps()] for each in run.trace.trainings]


@pytest.mark.parametrize("name", TRAININGS)
def test_the_training_keeps_its_bits(loop, one_hash_seed, name):
    training = loop(top=F, **TRAININGS[name])
    assert "ended in" not in str(harness.check_audit(training))
    assert bits(inspected_run(training)) == bits(training.run())
    assert len(bits(training.run())[0]) == 24


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a model that changes its weights", "the model's forward pass changes its weights"),
        ("ranks that talk in the forward pass", "the model talks to other ranks"),
    ],
)
def test_a_model_that_cannot_be_tried_is_named_as_unchecked(loop, one_hash_seed, name, reason):
    verdict = harness.check_audit(loop(top=F, **TRAININGS[name]))
    unchecked = {each["id"]: each["reason"] for each in verdict.details["unchecked"]}
    assert verdict.passed, verdict
    assert unchecked == dict.fromkeys(["random-eval", "batch-mixing"], reason)


def test_a_compiled_model_is_tried_as_it_was_written(loop, one_hash_seed):
    parts = language("None", "x[:, 1:]") | {"setup": "net = torch.compile(model, backend='eager')"}
    assert [each.id for each in harness.check_audit(loop(top=F, **parts)).causes] == ["future-leak"]


def test_a_script_that_breaks_on_a_trial_gets_a_plain_audit(loop, one_hash_seed):
    parts = net(forward="calls.append(1)\nreturn self.head(self.body(x))")
    verdict = harness.check_audit(loop(top="calls = []", end="assert len(calls) == 24", **parts))
    assert verdict.passed, verdict
    assert verdict.notes[0].startswith("a plain run was audited, since the inspected one exited")
    assert "future-leak" in [each["id"] for each in verdict.details["unchecked"]]


def test_no_other_check_loads_the_inspectors(loop, one_hash_seed):
    training = loop(end="print('inspected:', any('inspection.' in name for name in sys.modules))")
    assert "inspected: True" in inspected_run(training).folder.output.read_text()
    assert "inspected: False" in training.run().folder.output.read_text()
