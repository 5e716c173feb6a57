"""The kernel reads on the training's own threads, and leaves no mark on them."""

import pytest

# Counts the kernel's uses of the team, without being in their way.
COUNTING = """
    from _training_harness.trace.fingerprint import team

    entry, shared = team.entry, []
    team.entry = lambda: shared.append(bool(entry())) or entry()
    threads = lambda: set(os.listdir("/proc/self/task"))
"""
WIDE = {
    "seed": "torch.manual_seed(0); torch.set_num_threads(3)",
    "model": "model = nn.Sequential(nn.Linear(8, 601), nn.Linear(601, 601), nn.Linear(601, 3))",
    "data": COUNTING,
    "save": "pass",
    "epochs": 1,
}


def rows(steps):
    return [(s.weights_in.packed, s.optimizer_in.packed, s.gradients.packed) for s in steps]


@pytest.mark.parametrize("flushes", [False, True])
def test_the_team_gives_the_bits_of_one_thread_and_stays_as_it_was(loop, flushes):
    parts = WIDE | {
        # The team is older than the setting, which thus holds for one of its threads only.
        "setup": f"""
        model.register_buffer("tiny", torch.full((2_000_000,), 1e-40))
        torch.set_flush_denormal({flushes})
        before = threads()
        """,
        "end": """
        kept = (model.tiny * 1).view(torch.int32).count_nonzero().item()
        print(any(shared), threads() == before, kept)
        """,
    }
    together = loop(**parts).run()
    alone = loop(**parts | {"data": COUNTING + "    entry = lambda: 0"}).run()
    was_shared, *marks = together.output.split()
    assert (was_shared, marks[0]) == ("True", "True")
    assert alone.output.split() == ["False", *marks]
    ours, theirs = (list(run.trace.trainings[0].steps()) for run in (together, alone))
    assert rows(ours) == rows(theirs)
    assert [step.buffers.packed for step in ours] == [step.buffers.packed for step in theirs]


def test_the_kernel_starts_no_team(loop):
    """Its threads would make a later fork of the script hang."""
    parts = WIDE | {
        "model": "model = nn.Linear(8, 3)",
        "setup": """
        model.register_buffer("large", torch.from_numpy(np.ones(1_000_000, np.float32)))
        """,
        "end": "print(any(shared))",
    }
    assert loop(**parts).run().output.split() == ["False"]


def test_neither_a_fork_nor_another_thread_gets_the_team(loop):
    end = """
    from concurrent.futures import ThreadPoolExecutor
    from _training_harness.trace.fingerprint import table

    read = lambda: (table(dict(model.named_parameters())).packed, shared[-1])
    rows, is_shared = read()
    if not os.fork():
        os._exit(read() != (rows, False))
    print(is_shared, os.wait()[1], ThreadPoolExecutor().submit(read).result() == (rows, False))
    torch.set_num_threads(4)
    print(read() == (rows, False))
    """
    training = loop({"timeout": 60}, **WIDE, end=end)
    assert training.run().output.split() == ["True", "0", "True", "True"]
