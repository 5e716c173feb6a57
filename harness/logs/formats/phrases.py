"""Finds the step and the named numbers in one line of console text.

A line is split at its numbers. The text between them is the same in most lines, so what it means
is worked out once.
"""

import functools
import re
from collections import Counter
from typing import NamedTuple

from .. import names
from ..files import BYTE
from ..log import MAX_STEP, is_step

_CLOCK = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}(?:T[\d:.+Z-]++)?|\d++:\d\d(?::\d\d)?(?:[.,]\d++)?(?![\d.])"
    r"|(?<![^\[])[0-3]\d/[0-3]\d(?= \d\d:\d\d)"
)
#: Digits inside a word or a path are no number, but the 0.6 of "0.5/0.6" is.
_BOUNDARY = rf"(?:(?<![\w.@/+-])|(?<={BYTE})|(?<=[\d%]/)(?=[-+]?\d++\.\d))"
_NUMBER = (
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,5}(?!\d)|\d++)(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?"
    r"|[-+]?(?i:nan|inf(?:inity)?)"
)
_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9}
_UNIT = r"(?:[mµun]?s|secs?|seconds?|min|h|[KMGT]i?B)(?:/[a-z]++)?|[A-Za-z]{1,10}/s(?:ec)?"
#: In "loss 2.3 tok/s 1200" and "loss 2.3 min loss 2.1", what looks like a unit begins a name.
_NAME_NOT_UNIT = r"[\w/]++(?:\s*+[:=]|\s++[-+]?[.\d])|(?:s|h|min) \w"
_SPLIT = re.compile(
    rf"(?=[-+.\dnNiI]){_BOUNDARY}(?:{_CLOCK}|((?:{_NUMBER})(?:[kKMGB](?![\w/]))?)"
    r"(?: ?/ ?(\d++)(?!\.\d))?"
    rf"(?:(?: (?!{_NAME_NOT_UNIT}))?({_UNIT})(?![\w/])|[kKMGB])?(?!\w|\.\w))"
)
#: The text that stands before a number, then the three groups.
_STRIDE = 4
_DATE_OR_TIME, _WHOLE, _FRACTION, _OUT_OF = range(4)
_WRAPPER = re.compile(r"(tensor|array|np\.float\d+)\(\[?$|\b(grad_fn|dtype)=\S*")
_DEVICE = re.compile(r"device='\w+:\d+'")
#: \w leaves out combining accents.
_WORD = rf"(?:[^\W\d]|{BYTE})(?:[\w\u0300-\u036f./@-]|{BYTE})*+"
_NAME = re.compile(rf"(?:{_WORD} ){{0,3}}{_WORD}(?: ?\([\w/%@-]+\))?$")
_PHASE = re.compile(
    r"(?i)(?<![a-z])(val|valid|validat(?:ion|ing)|eval|evaluat(?:ion|ing)|test(?:ing)?)(?![a-z])"
)
#: mmengine's "Epoch(train)" and "Iter(val)".
_PHASE_AFTER = re.compile(r"\((train|val|test)\)$")
#: Without a metric beside it, "steps=1000" is a setting and not a count.
_SETTING = re.compile(r"(?i)\b(steps|epochs|iterations|updates|batch)$")
#: Several of these in a line make it a list of settings, whatever metrics it names.
_SWITCH = re.compile(r"[=:] ?(?:True|False|None)\b")
_SOURCE_FILE = re.compile(r"\.(?:py|c|cc|cpp|cu|h)[: ] ?$")
_LEVEL = re.compile(r".*\b(?:INFO|DEBUG)\b ?")
_RANK = re.compile(r"(?i)\brank(\d+)")
_ANNOUNCEMENT = re.compile(
    r"(?i)\b(resum|restor|(re)?start(ed|ing)|restart|continu|load(ed|ing)|sav(ed|ing)|checkpoint)"
)


class Phrase(NamedTuple):
    step: float | None
    epoch: float | None
    #: The 938 of "10/938".
    total: int
    values: list[tuple[str, float]]
    #: Two lines in one: the first was cut off, and the second appended.
    torn: bool = False
    #: Its step counts an evaluation's batches, as in "Test: [10/79]".
    evaluates: bool = False
    #: It tells of a save or a restart, which only one of two equal runs may have had.
    announces: bool = False
    #: Its epoch has decimals, as Hugging Face's has.
    is_between_epochs: bool = False
    #: Its first words, which tell it from other lines.
    title: str = ""


class _Template(NamedTuple):
    """Indexes of a line's numbers."""

    step: int | None = None
    epoch: int | None = None
    rank: int | None = None
    values: tuple[tuple[int, str], ...] = ()
    torn: bool = False
    evaluates: bool = False
    announces: bool = False
    title: str = ""


def parse(line: str) -> Phrase:
    parts = _SPLIT.split(_DEVICE.sub("", line) if "device=" in line else line)
    numbers, totals = parts[1::_STRIDE], parts[2::_STRIDE]
    shape = tuple(map(_shape, numbers, totals))
    template = _template(tuple(parts[::_STRIDE]), tuple(parts[3::_STRIDE]), shape)
    found = [_value(number) if number else 0.0 for number in numbers]
    step = None if template.step is None else found[template.step]
    step = step if step is not None and is_step(step) else None
    epoch = None if template.epoch is None else found[template.epoch]
    epoch = epoch if epoch is not None and abs(epoch) < MAX_STEP else None
    total = totals[template.step] if template.step is not None else None
    prefix = "" if template.rank is None else f"rank{found[template.rank]:g}/"
    values = [(prefix + name, found[index]) for index, name in template.values]
    length = int(total) if total and len(total) < 10 else 0
    is_between = template.epoch is not None and shape[template.epoch] == _FRACTION
    flags = template.torn, template.evaluates, template.announces, is_between
    return Phrase(step, epoch, length, values, *flags, template.title)


def is_number(cell: str) -> bool:
    return bool(_SPLIT.fullmatch(cell.removesuffix("%")))


def of_fields(fields: list[tuple[str, str]]) -> Phrase:
    """From cells whose names are known."""
    found = ((name, _SPLIT.fullmatch(cell.removesuffix("%"))) for name, cell in fields)
    values = names.table_of(
        [
            (f"{n} ({cell[3]})" if cell[3] else n, _value(cell[1]))
            for n, cell in found
            if cell and cell[1]
        ]
    )
    step, epoch = (
        values.pop(name)
        if (name := names.first_named(wanted, values)) and is_step(values[name])
        else None
        for wanted in (names.STEP_NAMES, names.EPOCH_NAMES)
    )
    return Phrase(step, epoch, 0, list(values.items()), title=next(iter(values), ""))


def _value(number: str) -> float:
    try:
        return float(number)
    except ValueError:
        factor = _FACTORS.get(number[-1])
        return round(_value(number[:-1]) * factor, 6) if factor else float(number.replace(",", ""))


def _shape(number: str | None, total: str | None) -> int:
    if not number:
        return _DATE_OR_TIME
    return _OUT_OF if total else _WHOLE if number.isdigit() else _FRACTION


@functools.lru_cache(maxsize=4096)
def _template(
    labels: tuple[str, ...], units: tuple[str | None, ...], shape: tuple[int, ...]
) -> _Template:
    named = {
        index: _name(labels[index])
        for index, kind in enumerate(shape)
        if kind != _DATE_OR_TIME and not (kind == _WHOLE and _SOURCE_FILE.search(labels[index]))
    }
    counters = {index: name for index, name in named.items() if not units[index]}
    metrics = [index for index, name in named.items() if names.suggests(names.METRIC, name)]
    if not metrics or len(_SWITCH.findall("".join(labels))) > 2:
        counters = {index: name for index, name in counters.items() if not _SETTING.search(name)}
    step, epoch = _counter(counters, names.STEP_NAMES), _counter(counters, names.EPOCH_NAMES)
    is_unnamed = step is None
    # The batch of "[500/9000] loss 0.05, batch 16" is a size.
    if step is None or (_SETTING.search(named[step]) and metrics[0] < step):
        found_step, found_epoch = _unnamed_step(labels, counters, shape, epoch)
        if found_step is not None:
            step, epoch, is_unnamed = found_step, found_epoch, True
    rank = _counter(counters, ("rank",))
    marker = min((index for index in (step, epoch) if index is not None), default=0)
    opening = " ".join(labels[: max(marker, step or 0) + 1])
    if _ANNOUNCEMENT.search(opening):
        measures = tuple(each for each in named.items() if names.is_measure(each[1]))
        return _Template(values=measures, announces=True, title=_title(labels))
    if step is not None and _starts_again(labels, step):
        return _Template(torn=True)
    prefix = f"rank{found[1]}/" if (found := _RANK.search(opening)) else ""
    phase = _PHASE.search(" ".join(labels))
    # A bare number that a message follows is the logger's clock.
    has_clock = not _name(labels[0].replace("|", " ")) and any(map(_name, labels[1:]))
    first_value = marker + (has_clock or step is not None or epoch is not None)
    values, seen, last = [], Counter[str](), ""
    for index, name in named.items():
        if index in (step, epoch, rank):
            last = ""
            continue
        # Loggers put process ids before the message.
        assigned = re.search(r"(=|['\"]: ?['\"]?)$", labels[index][-4:])
        if index < marker and shape[index] == _WHOLE and not (assigned or names.is_measure(name)):
            continue
        if units[index]:
            name = f"{name} ({units[index]})".lstrip()
        # The average in "Loss 0.53 (0.61)", or the second rate in "lr [0.1, 0.01]".
        last = name = name or last
        if not name and shape[index] == _FRACTION and index >= first_value:
            last = name = "value"
        if name:
            seen[name] += 1
            name += f" #{seen[name]}" if seen[name] > 1 else ""
            values.append((index, name))
    # "Training from step 50 to 100" is a sentence.
    if not any(
        shape[index] == _FRACTION
        or labels[index].rstrip(" '\"").endswith((":", "="))
        or names.is_measure(name)
        for index, name in values
    ):
        values = []
    # "[eval] step 10: loss 2.3" is not the loss of the training.
    if phase and not any(_PHASE.search(name) for _, name in values):
        prefix += f"{phase[1].lower()}/"
    evaluates = (
        step is not None
        and shape[step] == _OUT_OF
        and bool(_PHASE.search(opening if is_unnamed else named[step].partition("(")[2]))
    )
    values = [(index, prefix + name) for index, name in values]
    return _Template(step, epoch, rank, tuple(values), evaluates=evaluates, title=_title(labels))


def _title(labels: tuple[str, ...]) -> str:
    """Without words that have digits or slashes, as paths and the names of hosts do."""
    words = (word.strip(":=[](),.'\"") for word in " ".join(labels).split())
    return " ".join([word for word in words if word.replace("_", "").isalpha()][:6])


def _name(label: str) -> str:
    label = _WRAPPER.sub("", label[-200:])
    bare = label.rstrip(" \t:=[('\"#")
    if found := _NAME.search(bare):
        return found[0]
    # Such as "|g|=" and "D(G(z)):".
    symbol = re.split(r"[\s,;]", bare)[-1]
    return symbol if label.rstrip().endswith((":", "=")) and any(map(str.isalpha, symbol)) else ""


def _counter(named: dict[int, str], wanted: tuple[str, ...]) -> int | None:
    """The number whose name is one of these, or else ends in one, as "INFO Train step" does."""
    named = {index: _PHASE_AFTER.sub("", name) for index, name in named.items()}
    whole = {names.key(name): index for index, name in reversed(named.items())}
    ending = {
        names.key(name.rpartition(" ")[2]): index
        for index, name in reversed(named.items())
        if not re.search(r"(?i)\b(per|best|max|total|warmup|every|of|num) ", name)
    }
    found = (table[each] for each in wanted for table in (whole, ending) if each in table)
    return next(found, None)


def _unnamed_step(
    labels: tuple[str, ...], named: dict[int, str], shape: tuple[int, ...], epoch: int | None
) -> tuple[int | None, int | None]:
    """The step and the epoch of "2 | 939:", "[2, 939]", "Epoch 2 [10/938]" and "10/938"."""
    for index, name in named.items():
        # A logger puts its level before the message.
        name = _LEVEL.sub("", name)
        if name and not _PHASE.fullmatch(name) and name.lower() != "train":
            if index == epoch or (epoch is not None and index < epoch):
                continue
            break
        between, after = labels[index].strip(), labels[index + 1]
        if index - 1 in named and epoch is None:
            if between == "|" and after.startswith(":"):
                return index, index - 1
            if (
                between == ","
                and after.startswith("]")
                and labels[index - 1].rstrip().endswith("[")
            ):
                return index, index - 1
        if shape[index] == _OUT_OF:
            # timm's "Train: 2 [10/938]".
            if epoch is None and between == "[" and named.get(index - 1, "").lower() == "train":
                return index, index - 1
            paired = epoch is None and labels[index + 1].strip() == "][" and index + 1 in named
            return (index + 1, index) if paired else (index, epoch)
    # "loss: 2.3 [64/60000]" has its count last.
    last = len(shape) - 1
    if (
        names.suggests(names.LOSS, named.get(last - 1, ""))
        and shape[last] == _OUT_OF
        and labels[last].strip() == "["
    ):
        return last, epoch
    return None, epoch


def _starts_again(labels: tuple[str, ...], step: int) -> bool:
    opening, following = labels[step], labels[step + 1]
    if opening == " | ":
        return any(
            labels[index] == opening and labels[index + 1].startswith(":")
            for index in range(step + 1, len(labels) - 1)
        )
    return bool(_name(opening)) and any(
        labels[index].endswith(opening) and labels[index + 1] == following
        for index in range(step + 1, len(labels) - 1)
    )
