"""Writes one made-up training's log in any format, with or without a fault."""

import json
import math
import random
from pathlib import Path

from tests.scripts import FIXTURES

SAMPLES = FIXTURES / "logs"


def loss(step):
    return round(2 * math.exp(-step / 30) + 0.1 + random.Random(step).random() / 10, 4)


def rate(step):
    return round(0.1 * 0.97**step, 6)


def rows(first=1, last=60, every=1, **series):
    series = {"loss": loss, "lr": rate} | series
    return [
        {"step": step, **{name: value(step) for name, value in series.items() if value}}
        for step in range(first, last + 1, every)
    ]


def after(first, faulty, sound=loss):
    return lambda step: faulty(step) if step >= first else sound(step)


def table(records, delimiter=","):
    lines = [records[0], *(record.values() for record in records)]
    return "".join(delimiter.join(map(str, line)) + "\n" for line in lines)


def _pairs(record, between, separator):
    return separator.join(f"{k}{between}{v}" for k, v in record.items() if k != "step")


def events(records, path):
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    writer = RecordWriter(str(path))
    for record in records:
        for name in list(record)[1:]:
            event = Event(step=record["step"], summary=scalar(name, record[name]))
            writer.write(event.SerializeToString())
    writer.close()
    return path


TEXT_FORMATS = {
    "csv": table,
    "tsv": lambda records: table(records, "\t"),
    "step-last": lambda records: table([dict(reversed(each.items())) for each in records]),
    "jsonl": lambda records: "".join(json.dumps(each) + "\n" for each in records),
    "state": lambda records: json.dumps({"log_history": records}, indent=2) + "\n",
    "console": lambda records: "".join(
        f"step {r['step']}: {_pairs(r, ' ', ', ')}\n" for r in records
    ),
    "ignite": lambda records: "".join(
        f"1 | {r['step']}: {_pairs(r, ':', ' - ')}\n" for r in records
    ),
}
FORMATS = [*TEXT_FORMATS, "events"]


def save(path: Path, content, format="csv"):
    """`content` is records, text or bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        if format == "events":
            return events(content, path)
        content = TEXT_FORMATS[format](content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
