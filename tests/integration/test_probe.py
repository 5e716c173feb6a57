"""What the probe records, and that it changes nothing."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import harness
from harness.trace.fingerprint import digest
from harness.trace.reader import Trace
from tests.scripts import FIXTURES, STEP, WITHOUT_DROPOUT, line_of, loop_source, steps_of

WEIGHTS = ["0.weight", "0.bias", "3.weight", "3.bias"]


def test_final_weights_are_bit_identical_with_and_without_the_probe(write):
    script = write(
        loop_source(
            seed="torch.manual_seed(0); np.random.seed(0); random.seed(0)",
            setup="own = np.random.default_rng(0), random.Random(0), torch.Generator()",
            loader="loader = DataLoader(data, 8, shuffle=True, num_workers=1)",
            step="x = x + np.random.rand() + random.random() + own[0].random() + own[1].random()\n"
            "x = x + torch.rand(1, generator=own[2])" + STEP,
        )
    )
    subprocess.run([sys.executable, script, "."], check=True)
    plain = torch.load("epoch-3.pt")
    for cold in (True, False):
        run = harness.Training(f"python {script} {{dir}}", cold=cold).run()
        *_, last = run.trace.trainings[0].steps()
        for name, weight in torch.load(run.directory / "epoch-3.pt")["model"].items():
            assert torch.equal(weight, plain["model"][name])
            assert last.weights[name].digest == digest(weight)


def test_a_step_holds_all_that_went_into_it(loop):
    training = loop(
        model="model = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))",
        setup="""
            average = copy.deepcopy(model)
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
            scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
            noise = np.random.default_rng(0)
        """,
        before_epoch="model.train(epoch != 1); noise.random()",
        step="""
            with torch.autocast("cpu"):
                loss = nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            print("loss", loss.item())
        """,
        after_epoch="scheduler.step()",
    )
    steps = steps_of(training)
    first, seventh = steps[0], steps[6]
    assert [step.number for step in steps] == list(range(1, 25))
    assert first.losses == [4 * float(training.run().output.split()[1])]
    assert list(first.buffers) == ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
    assert first.buffers_in["1.num_batches_tracked"].values == (0,)
    assert first.buffers["1.num_batches_tracked"].values == (1,)
    assert first.side_in["average.0.weight"].bitwise_equal(first.weights_in["0.weight"])
    assert steps[1].weights_in.bitwise_equal(first.weights)
    assert steps[1].optimizer_in["0.bias:momentum_buffer"].bitwise_equal(first.gradients["0.bias"])
    assert (first.settings["lr"], seventh.settings["lr"]) == (0.05, 0.025)
    assert (seventh.settings["StepLR.last_epoch"], first.settings["GradScaler.scale"]) == (1, 4)
    assert (first.eval_mode, seventh.eval_mode) == ({}, {"": "model", "1": "batch norm"})
    assert first.precisions == ["bfloat16"]
    private = f"numpy {line_of('default_rng')}"
    assert set(first.rng) == {"python", "numpy", "torch", private}
    assert first.rng[private] == steps[5].rng[private] != seventh.rng[private]
    assert first.time < seventh.time
    recorded = training.run().trace.events()
    events = [(e.kind, e.step) for e in recorded if e.kind not in ("order", "loop")]
    assert events[:5] == [("iterator", 0), ("idle", 0), ("save", 6), ("iterator", 6), ("save", 12)]


COUNTING = {
    "closure": {
        "optimizer": "optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)",
        "step": """
            def closure():
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(x), y)
                loss.backward()
                return loss
            optimizer.step(closure)
        """,
    },
    "nested": {
        "optimizer": """
            torch.optim.SGD(model.parameters())
            class Child(torch.optim.SGD):
                def step(self):
                    super().step()
            optimizer = Child(model.parameters(), lr=0.1, momentum=0.9)
        """
    },
    "wrapped": {
        "setup": """
            class Wrapper:
                def step(self, inner=optimizer):
                    inner.step()
                zero_grad = optimizer.zero_grad
            optimizer = Wrapper()
        """
    },
    "fused": {"optimizer": "optimizer = torch.optim.AdamW(model.parameters(), fused=True)"},
    "two optimizers": {
        "optimizer": """
            optimizer = torch.optim.Adam(model[0].parameters())
            head = torch.optim.Adam(model[3].parameters())
        """,
        "setup": 'parts["head"] = head',
        "after_step": "head.step(); head.zero_grad()",
    },
    "a new optimizer for each epoch": {
        "before_epoch": "optimizer = torch.optim.Adam(model.parameters())"
    },
    "accumulation": {
        "step": """
            optimizer.zero_grad()
            for half in (slice(4), slice(4, 8)):
                nn.functional.cross_entropy(model(x[half]), y[half]).backward()
            optimizer.step()
        """
    },
    "bf16 weights": {"setup": "model.bfloat16()", "step": "x = x.bfloat16()" + STEP},
    "sparse gradients": {
        "model": "model = nn.EmbeddingBag(10, 3, sparse=True)",
        "step": "x = (x.abs() * 2).long()" + STEP,
    },
    "tied weights": {
        "model": """
            model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
            model[2].weight = model[0].weight
        """
    },
    "no loader": {"loader": "loader = [data[at : at + 8] for at in range(0, 48, 8)]"},
    "lazy modules": {"model": "model = nn.Sequential(nn.LazyLinear(3))"},
    "activation checkpointing": {
        "setup": """
            from torch.utils.checkpoint import checkpoint
            net = lambda x: checkpoint(model, x.requires_grad_(), use_reentrant=True)
        """
    },
}


@pytest.mark.parametrize("kind", COUNTING)
def test_steps_are_counted_and_a_sound_loop_passes(loop, kind):
    training = loop(**COUNTING[kind])
    steps = [step for step in steps_of(training) if not step.turn]
    assert [step.number for step in steps] == list(range(1, 25))
    assert all(step.gradients and step.losses and step.data for step in steps)
    assert harness.check_rerun(training).require().steps_compared == 24
    assert harness.check_resume(training, crash_at=15).require().steps_compared == 12
    harness.check_audit(training).require()


@pytest.mark.parametrize("fused", [False, True])
def test_an_iteration_that_the_scaler_skips_is_no_step(loop, fused):
    training = loop(
        optimizer=f"optimizer = torch.optim.Adam(model.parameters(), fused={fused})",
        setup='scaler = torch.amp.GradScaler("cpu")',
        step="""
            loss = nn.functional.cross_entropy(model(x), y) * (float("inf") if index == 2 else 1)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        """,
    )
    assert training.run().trace.last_step == 20


def test_the_batch_of_a_step_is_the_one_trained_on(loop):
    in_order = "loader = DataLoader(data, 8)"
    reading_ahead = """
        class Ahead:
            def __iter__(self):
                batches = iter(DataLoader(data, 8))
                held = next(batches)
                for batch in batches:
                    yield [tensor.clone() for tensor in held]
                    held = batch
                yield held
        loader = Ahead()
    """
    validating = "for batch in DataLoader(data, 5): model(batch[0])"
    plain, other = loop(loader=in_order), loop(loader=reading_ahead, after_epoch=validating)
    for ours, theirs in zip(steps_of(plain), steps_of(other), strict=True):
        assert [b.samples for b in ours.data] == [b.samples for b in theirs.data]


def test_samples_match_however_they_are_split(loop):
    whole = loop(loader="loader = DataLoader(data, 8)")
    halves = loop(loader="loader = DataLoader(data, 4)")
    first, second, *_ = (step.data[0].samples for step in steps_of(halves))
    assert steps_of(whole)[0].data[0].samples == first + second


def test_the_probe_keeps_no_model_alive(loop):
    end = """
        import gc, weakref
        alive = weakref.ref(model[0].weight), weakref.ref(optimizer)
        del model, net, optimizer, parts, state, loss
        gc.collect()
        print("alive:", [each() for each in alive])
    """
    assert "alive: [None, None]" in loop(end=end).run().output


def test_generator_classes_behave_as_without_the_probe(loop):
    setup = """
        for kind, made in [
            (torch.Generator, torch.Generator()),
            (np.random.Generator, np.random.default_rng(0)),
            (np.random.RandomState, np.random.RandomState(0)),
        ]:
            assert isinstance(made, kind) and not isinstance(3, kind)
            assert type(pickle.loads(pickle.dumps(made))) is type(made)
            assert pickle.loads(pickle.dumps(kind)) is kind
        assert isinstance(torch.default_generator, torch.Generator | None)
        for function in (torch.save, torch.load, pickle.dump, np.random.default_rng):
            assert pickle.loads(pickle.dumps(function)) is function
        class Own(np.random.RandomState): pass
        assert type(Own(0)) is Own and not isinstance(made, Own)
    """
    assert loop(setup=setup).run().trace.last_step == 24


def test_the_probe_changes_nothing_that_dynamo_makes(write):
    setup = """
        graphs = []
        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph
        class Layer(nn.Linear):
            def __call__(self, x):
                return super().__call__(x) + nn.ReLU()(x).sum()
        whole = torch.compile(nn.Sequential(Layer(8, 8)), backend=backend, fullgraph=True)
        @torch.compile(backend=backend)
        def train_step(x, y):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    """
    parts = {"setup": setup, "step": "train_step(whole(x).detach(), y)", "end": "print(graphs)"}
    script = write(loop_source(model=WITHOUT_DROPOUT, **parts))
    plain = subprocess.run(
        [sys.executable, script, "."], check=True, capture_output=True, text=True
    )
    run = harness.Training(f"python {script} {{dir}}").run()
    assert run.output.splitlines()[-1] == plain.stdout.strip()
    assert run.trace.last_step == 24


def test_a_loop_without_an_optimizer_marks_its_steps(write):
    script = write(
        """
import sys, numpy, harness
weight, rate = numpy.zeros(2), float(sys.argv[1])
for step in range(5):
    gradient = weight - 1
    weight -= (rate if step > 1 else 0.5) * gradient
    harness.mark_step({"w": weight}, gradients={"w": gradient}, loss=(gradient**2).sum())
"""
    )
    slow, fast = (harness.Training(f"python {script} {rate}") for rate in (0.5, 0.75))
    first = steps_of(slow)[0]
    assert (first.weights["w"].values, first.losses) == ((0.5, 0.5), [2])
    assert harness.check_rerun(slow).require().steps_compared == 5
    assert harness.check_match(slow, fast).first_step == 3
    subprocess.run([sys.executable, script, "1"], check=True)


def test_the_users_own_sitecustomize_and_harness_module_are_theirs(write, tmp_path):
    Path("site").mkdir()
    write("import os; os.environ['THEIRS'] = 'ran'", "site/sitecustomize.py")
    write("OWNER = 'user'", "harness.py")
    script = write(loop_source(end="import harness; print(os.environ['THEIRS'], harness.OWNER)"))
    run = harness.Training(f"PYTHONPATH={tmp_path}/site python {script} {{dir}}").run()
    assert run.output.strip() == "ran user"


def test_an_optimizer_whose_state_is_a_bare_tensor(loop):
    setup = """
        class Counting(torch.optim.Optimizer):
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    self.state[weight] = weight.grad.clone()
        optimizer = parts["optimizer"] = Counting(model.parameters(), {})
    """
    first, second, *_ = steps_of(loop(setup=setup))
    assert second.optimizer_in.digests == first.gradients.digests


def test_a_gradient_scaler_that_is_turned_off(loop):
    step = """
        optimizer.zero_grad()
        scaler.scale(nn.functional.cross_entropy(net(x), y)).backward()
        scaler.step(optimizer)
        scaler.update()
    """
    setup = "scaler = parts['scaler'] = torch.amp.GradScaler(enabled=False)"
    harness.check_resume(loop(setup=setup, step=step), crash_at=15).require()
    verdict = harness.check_resume(loop(setup=setup, step=step, restore_rng=""), crash_at=15)
    assert [(cause.id, cause.confirmed) for cause in verdict.causes] == [("rng-torch", True)]


def test_modules_that_put_torchs_names_to_other_uses(loop):
    setup = """
        class Odd(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner, self.modules, self.buffers = nn.Linear(2, 2), [], {}
            def parameters(self): return []
            def __eq__(self, other): return self.inner is other.inner
        odd = Odd()
        optimizer.param_groups[0][0] = 0
        assert type(torch.Generator()) == torch.Generator
        assert {np.random.Generator: 1}[type(np.random.default_rng())]
    """
    assert list(steps_of(loop(setup=setup))[-1].side_in) == ["odd.inner.weight", "odd.inner.bias"]


def test_what_the_probe_must_not_call_or_hide(loop):
    loader = """
        class Sampler(torch.utils.data.Sampler):
            def __iter__(self): return iter(range(48))
            def __len__(self): os._exit(3)
        loader = DataLoader(data, 8, sampler=Sampler())
    """
    setup = """
        import inspect
        assert "gamma" in inspect.getfullargspec(torch.optim.lr_scheduler.StepLR.__init__).args
    """
    extend = "state['counts'] = np.ones(2, np.ulonglong), np.ones(2, '>f4'), np.ones(2, bool)"
    assert len(steps_of(loop(loader=loader, setup=setup, extend=extend))) == 24


def test_today_records_what_the_sample_holds():
    sample = FIXTURES / "traces" / "format-1"
    script = sample.with_name("sample.py")
    (new,) = harness.Training(["python", script, "{dir}"]).run().trace.trainings
    (old,) = Trace(sample).trainings
    for ours, theirs in zip(new.steps(), old.steps(), strict=True):
        assert ours.weights == theirs.weights
        assert ours.batches == theirs.batches


def test_what_ray_train_v1_reports_counts_once_in_a_worker_and_in_a_trial(loop):
    pytest.importorskip("ray")
    training = loop(
        top="import types, ray.tune\nfrom ray.train._internal import session",
        setup="session._session = types.SimpleNamespace(report=lambda *_, **__: None)",
        # Ray tells a trial from a worker by its rank.
        after_epoch="session._session.world_rank = [0, None][epoch]\n"
        'session.report(metrics={"epoch": epoch})',
        epochs=2,
    )
    events = training.run().trace.events("metrics")
    assert [(each.step, each.details["values"]) for each in events] == [
        (6, {"epoch": 0}),
        (12, {"epoch": 1}),
    ]
