"""How each framework seeds, saves and loads, as the fixes say it. Keys are those of `Loop`."""

_KEEP = "let harness.resume keep the RNGs and the place in the data:"
_IMPORT = "from harness.resume import Resumable"
_EPOCHS = "for epoch in range(loader.epoch, epochs):  # and skip no batches yourself"
_RNGS = (
    _IMPORT,
    "rngs = Resumable(gather=True)  # on every rank",
    'checkpoint["rngs"] = rngs.state_dict()  # where you save, on every rank',
    'rngs.load_state_dict(checkpoint["rngs"])  # last, just before training goes on',
)


def _lines(*lines: str, head: str = _KEEP) -> str:
    return "\n    ".join([head, *lines])


def _adapter(when: str) -> str:
    return _lines("from harness.resume import make_exact", f"make_exact(trainer)  # {when}")


#: Lines to paste. "function" and "rngs" are for a plain loop without a loader.
CURES = {
    "plain": _lines(
        _IMPORT,
        "loader = Resumable(loader)  # after seeding; in a wrapper, the DataLoader inside it",
        'checkpoint["data"] = loader.state_dict()  # where you save',
        'loader.load_state_dict(checkpoint["data"])  # where you load',
        _EPOCHS,
    ),
    "function": _lines(
        _IMPORT,
        "data = Resumable(lambda: your_batch(), prefetch=True)  # False if none is drawn ahead",
        'checkpoint["data"] = data.state_dict()  # where you save',
        'data.load_state_dict(checkpoint["data"])  # in the restart, before iter(data)',
        "batches = iter(data)  # and take each batch that is trained on with next(batches)",
    ),
    "rngs": _lines(*_RNGS, head="let harness.resume keep all RNGs:"),
    "accelerate": _lines(
        _IMPORT,
        "loader = Resumable(loader)  # after accelerator.prepare(), before load_state()",
        "accelerator.register_for_checkpointing(loader)",
        "for epoch in range(loader.epoch, epochs):  # and without skip_first_batches()",
        "    for step, batch in enumerate(loader, loader.position):",
        "        overall_step = epoch * len(loader) + step  # if you count steps",
    ),
    "fabric": _lines(
        _IMPORT,
        "loader = Resumable(loader)  # after fabric.setup_dataloaders()",
        'state["loader"] = loader  # in what fabric.save() and fabric.load() get',
        _EPOCHS,
        "    for index, batch in enumerate(loader, loader.position):",
    ),
    "lightning": _adapter("before trainer.fit(), which keeps its ckpt_path"),
    "trainer": _adapter("before trainer.train()"),
    "ignite": _adapter("before the load; the checkpoint must hold the engine"),
}
PRIVATE_RNGS = "give it rngs=[...] with the private RNGs that are not attributes of the data set"
RESUMABLE_IN_USE = "name this RNG in rngs=[...] of Resumable or make_exact"
CARRIED_BY_THE_LOADER = (
    "if the state of harness.resume is saved and loaded, the sampler or the data set carries more "
    "from epoch to epoch: derive that from the epoch in its set_epoch(), or save and load it too"
)

GYMNASIUM = _lines(
    'checkpoint["world"] = pickle.dumps((env, observation, replay_buffer))  # where you save',
    'env, observation, replay_buffer = pickle.loads(checkpoint["world"])  # and do not reset',
    *_RNGS,
    head="save the environment with its own RNGs, and the global ones:",
)
GYMNASIUM_SEEDS = "call env.reset(seed=seed) the first time, and env.action_space.seed(seed)"

SEEDING = {
    "lightning": "seed_everything(seed, workers=True)",
    "fabric": "fabric.seed_everything(seed, workers=True)",
    "trainer": "transformers.set_seed(seed)",
    "accelerate": "accelerate.utils.set_seed(seed)",
    "ignite": "ignite.utils.manual_seed(seed)",
}

#: These take the object that holds the state, such as "optimizer".
SAVING = {
    "lightning": (
        "save without save_weights_only; any {} that Lightning does not know goes into "
        "on_save_checkpoint() and on_load_checkpoint()"
    ),
    "trainer": "leave save_only_model off; any {} that Trainer does not know needs a callback",
    "fabric": "put the {} into the state that fabric.save() and fabric.load() get",
    "accelerate": "give the {} to accelerator.prepare() or register_for_checkpointing()",
    "ignite": "put the {} into the objects that Checkpoint saves and loads",
}
LOADING = {
    "lightning": "resume with trainer.fit(..., ckpt_path=path), which also loads the {}",
    "trainer": "resume with trainer.train(resume_from_checkpoint=path), which also loads the {}",
    "fabric": "put the {} into the state that fabric.load() gets",
    "accelerate": "call accelerator.load_state() after the {} is prepared or registered",
    "ignite": "put the {} into `to_load` of Checkpoint.load_objects()",
}
#: The calls that take torch.load's `weights_only`.
LOADERS = {"lightning": "trainer.fit", "fabric": "fabric.load"}
