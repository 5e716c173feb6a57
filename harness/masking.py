"""Hides what looks like a secret, since traces, baselines and reports get shared."""

import os
import re
from collections.abc import Sequence

HIDDEN = "***"

# Not "key" or "tokens" alone, which name columns and lengths.
_NAME = (
    r"[\w.-]*?(?:(?<!pad.)(?<![be]os.)token|secret|passw(?:or)?d|passphrase|credentials?"
    r"|(?:api|access|secret|private|account|wandb|auth)[_.-]?key|(?<![a-z])auth(?:orization)?)"
)
_NAMED = re.compile(
    rf"""(?<![\w.-])(?P<name>--{_NAME} +(?!-)|{_NAME}(?:=|["']: *))(?:"[^"]*"|'[^']*'|[^\s&;]+)""",
    re.IGNORECASE,
)
_SHAPED = re.compile(
    r"(?<![\w-])(?:(?:hf|gh[pousr]|github_pat|sk_live|npm)_|(?:sk|glpat|xox[a-z]|pypi)-)[\w-]{20,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"
    r"|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)|(?<=[?&]sig=)[^&\s]+"
)
# In a command only. Elsewhere it is a digest or a commit.
_LONG = re.compile(r"(?<![^=\s])(?=\w*\d)(?=\w*[A-Za-z])[A-Za-z0-9]{32,}(?!\S)")
_SHORTEST_VALUE = 8


def is_secret_name(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name.rpartition("/")[2], re.IGNORECASE))


def masked(text: str) -> str:
    """Also without the values of this process's secret variables, which a script may print."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_VALUE and value in text and is_secret_name(name):
            text = text.replace(value, HIDDEN)
    return _NAMED.sub(rf"\g<name>{HIDDEN}", _SHAPED.sub(HIDDEN, text))


def masked_words(words: Sequence[str]) -> list[str]:
    def mask(before: str, word: str) -> str:
        name, equals, _ = word.partition("=")
        if equals and is_secret_name(name):
            return f"{name}={HIDDEN}"
        is_value = before.startswith("-") and not word.startswith("-") and is_secret_name(before)
        return HIDDEN if is_value else _LONG.sub(HIDDEN, masked(word))

    return list(map(mask, ["", *words], words))
