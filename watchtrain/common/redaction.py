"""Keeps secrets out of what is stored: command lines, source lines and error messages."""

import functools
import re
from collections.abc import Sequence

MASK = "***"

_SECRET_NAME = (
    r"(?:token|secrets?|passw(?:or)?d|passphrase|pwd|credentials?|auth|authorization|webhook|notify|"
    r"(?:api|access|secret|private)[-_.]?key|(?<![a-z])(?:key|pass)|on[-_]finding)(?:[-_](?:key|id|url|value))?"
)
_TOKEN_STARTS = ("hf_", "sk-", *(f"gh{kind}_" for kind in "pousr"), "github_pat_", "xox", "wandb_v1_", "AKIA")
# Every pattern needs one of these. Most text has none, which saves compiling the patterns in `start`.
_HINTS = (
    "token",
    "secret",
    "pass",
    "pwd",
    "credential",
    "auth",
    "webhook",
    "notify",
    "key",
    "finding",
    "bearer",
    "://",
)
_PLAIN_SCHEMES = ("s3", "gs", "az", "hdfs", "file", "tcp", "env", "hf", "http", "https")
_MAX_CHARACTERS = 20_000


@functools.cache
def _patterns() -> tuple[re.Pattern[str], ...]:
    return (
        re.compile(rf"(?i)-[\w.-]{{0,60}}{_SECRET_NAME}"),
        re.compile(rf"(?i)({_SECRET_NAME}=).+", re.S),
        re.compile(
            rf"""(?i)({_SECRET_NAME}["'\]]{{0,2}}\s{{0,3}}[=:,]\s{{0,3}}\[?[a-z]?)("[^"]*"|'[^']*')"""
        ),
        # Without quotes, as in an error message. The digit tells it from a variable in a line of source.
        re.compile(rf"(?i)({_SECRET_NAME}[=:] ?(?:Token |Basic )?)(?=[a-z+/-]*\d)[\w+/-]{{7,}}"),
        re.compile(r"""(?i)\b([a-z][a-z0-9+]{0,20})://([^\s"']+)"""),
        re.compile(rf"\b(?:{'|'.join(_TOKEN_STARTS)})[\w-]{{16,}}|(?<=Bearer )[\w.~+/=-]+"),
    )


def _may_hold_secret(text: str) -> bool:
    return any(hint in text.casefold() for hint in _HINTS) or any(start in text for start in _TOKEN_STARTS)


def mask_text(text: str) -> str:
    """Hide values with secret names, well-known token shapes, and the secret parts of URLs."""
    text = text[:_MAX_CHARACTERS]
    if not _may_hold_secret(text):
        return text
    _, _, quoted, bare, url, token = _patterns()
    text = quoted.sub(rf'\1"{MASK}"', text)
    return token.sub(MASK, url.sub(_mask_url, bare.sub(rf"\1{MASK}", text)))


def mask_command(words: Sequence[str]) -> tuple[str, ...]:
    if not any(map(_may_hold_secret, words)):
        return tuple(words)
    option, assignment, *_ = _patterns()
    masked = []
    for before, word in zip(["", *words], words, strict=False):
        hidden = option.fullmatch(before) and not word.startswith("--")
        masked.append(MASK if hidden else assignment.sub(rf"\1{MASK}", mask_text(word)))
    return tuple(masked)


def _mask_url(match: re.Match[str]) -> str:
    scheme, rest = match.groups()
    if scheme.lower() not in _PLAIN_SCHEMES or "hook" in rest or "/bot" in rest:
        return f"{scheme}://{MASK}"  # notification services keep their tokens anywhere in the URL
    rest, query, _ = rest.partition("?")
    login, at, place = rest.rpartition("@")
    return f"{scheme}://{MASK if login else ''}{at}{place}{query and '?' + MASK}"
