"""What the name of a series tells about it."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeVar

#: Names of the step, the likeliest first, as `key` writes them.
STEP_NAMES = (
    *("globalstep", "trainer/globalstep", "train/globalstep", "step", "steps", "train/step"),
    *("time/totaltimesteps", "totaltimesteps"),
    *("trainstep", "trainingstep", "iteration", "iterations", "iter", "iternum", "itr", "it"),
    *("trainingiteration", "numupdates", "update", "updates", "batch", "batchidx", "batchid"),
)
EPOCH_NAMES = ("epoch", "epochs", "ep")
COUNTER_NAMES = (*STEP_NAMES, *EPOCH_NAMES)
#: Fields whose value says whose numbers the rest of the row holds.
GROUP_NAMES = ("split", "phase", "mode", "stage", "rank", "globalrank")
#: Fields that name the series, beside a field "value".
TAG_NAMES = ("tag", "metric", "name", "key", "metricname", "series")


Kind = re.Pattern[str]
_Value = TypeVar("_Value")


def _words(alternatives: str) -> Kind:
    return re.compile(rf"(?<![a-z])(?:{alternatives})(?![a-z])")


METRIC = _words(
    r"[a-z]*loss(es)?|acc|accuracy|err|error|ppl|perplexity|nll|mse|mae|rmse|au(ro)?c|f1|bleu|ssim"
    r"|psnr|m?iou|precision|recall|reward|score|norm|map|dice|fid|wer|cer|rouge[a-z]*"
)
LOSS = _words(r"[a-z]*loss|nll|mse")
RATE = _words(r"lrs?|learning ?rate")
BATCH = _words(
    r"(batch|data|inputs?|labels?|targets?|samples?|x|y)[ /]?[xy]? ?"
    r"(mean|std|var|sum|median|min|max|hash|checksum|ids?|indices)|first (sample|label|index)"
)
GRADIENT = _words(r"grads?|gradients?|gnorm")
MODEL = _words(r"weights?|bias|params?|bn|logits?|outputs?|preds?|activations?")
SCALER = _words(r"(loss|grad|amp) scale|scaler")
AVERAGE = _words(r"running|avg|average|smooth(ed)?|moving|ema")
EVALUATION = _words(r"val|valid|validat(ion|ing)|eval|evaluat(ion|ing)|test(ing)?|dev")

_MEASUREMENTS = {
    "memory": _words(r"[a-z]*mem|memory|v?ram|rss|[kmgt]i?b|bytes|allocated|reserved"),
    "speed": _words(
        r"speed|throughput|[a-z]*/s(ec)?|s/[a-z]+|per s(ec|econd)?|[fistuw]ps|mfu|t?flops"
        r"|util|utili[sz]ation|[cg]pu (usage|percent|temp|temperature|power)|^[cg]pu$"
    ),
    "time": _words(
        r"[a-z]*time|times|timing|timer|timestamp|ts|date|wall|clock|elapsed|eta|dt"
        r"|duration|took|remaining|latency|maintenance|ms|secs?|seconds?|minutes|hours|created"
        r"|(done|finished|completed|saved) in|(^|(?<=/))(data|t)$|\((s|min|h)\)| s$"
    ),
}
_BOOKKEEPING = _words(
    r"pid|port|(trial|run|job) id|hp metric|v num|total flos|since restore|^unnamed: 0"
    r"|^(index|process|job)$"
)


@functools.lru_cache(maxsize=4096)
def key(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or the encoding of accents."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


def table_of(items: Sequence[tuple[str, _Value]]) -> dict[str, _Value]:
    """Like dict(), but a name that is taken gets a number, so that no value hides another."""
    table = dict(items)
    if len(table) == len(items):
        return table
    table = {}
    for name, value in items:
        free, count = name, 1
        while free in table:
            count += 1
            free = f"{name} #{count}"
        table[free] = value
    return table


@functools.lru_cache(maxsize=4096)
def _spelled_out(name: str) -> str:
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).strip().casefold()


def suggests(kind: Kind, name: str) -> bool:
    return bool(kind.search(_spelled_out(name)))


def first_named(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The one of `names` that comes earliest in `wanted`."""
    # Weights & Biases has its own "_step" beside the user's "step".
    known = {key(name): name for name in sorted(names, key=lambda name: name[:1] != "_")}
    return next((known[each] for each in wanted if each in known), None)


def is_measure(name: str) -> bool:
    return suggests(METRIC, name) or suggests(RATE, name)


def is_training_loss(name: str) -> bool:
    return suggests(LOSS, name) and not (suggests(EVALUATION, name) or suggests(SCALER, name))


def is_counter(name: str) -> bool:
    return key(name.rpartition("/")[2]) in COUNTER_NAMES


def is_evidence(name: str) -> bool:
    """Counters and schedules are compared, but their agreement says nothing of the training."""
    return not is_counter(name) and (suggests(METRIC, name) or not suggests(RATE, name))


def why_set_aside(name: str, others: Iterable[str]) -> str | None:
    """Why two equal trainings may differ in this series."""
    # Megatron's "time (ms) | forward: 3.1 | backward: 5.2" names the kind once for the line.
    if re.search(r"(?i) in 'tim(es?|ers?|ings?)\b", name):
        return "time"
    name = re.sub(r"( #\d+)?( in '.*')?( \(elsewhere\))?( by epoch)?( \(\d+\))?$", "", name)
    if suggests(_BOOKKEEPING, name):
        return "bookkeeping"
    # Hugging Face's closing summary counts only the steps since the last restart.
    if name.endswith("train_loss") and name.removesuffix("loss") + "runtime" in others:
        return "bookkeeping"
    kind = next((kind for kind, words in _MEASUREMENTS.items() if suggests(words, name)), None)
    # "memory_loss" is a loss, and "loss_time" a time.
    if (
        kind
        and suggests(METRIC, name)
        and not re.search(r"(time|timestamp|\))$", _spelled_out(name))
    ):
        return None
    return kind


def qualifiers(fields: Sequence[str]) -> tuple[tuple[str, ...], str | None]:
    """The fields that say whose values a row holds, and the one that names its "value"."""
    groups = tuple(field for field in fields if key(field) in GROUP_NAMES)
    return groups, first_named(TAG_NAMES, fields) if first_named(["value"], fields) else None


def qualifier(field: str, value: object) -> str:
    """What a group puts before the names of its series: "val/", "rank1/"."""
    text = f"{value:g}" if isinstance(value, float) else str(value).strip().casefold()
    return f"{key(field) if text.isdigit() else ''}{text}/" if text else ""


def listed(names: Sequence[str], most: int = 5) -> str:
    """For a message: short, and without the control characters that a file may hold."""
    shown = (name[:80] if name.isprintable() else repr(name[:80]) for name in names[:most])
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")
