"""Keeps secrets out of messages, command lines and source lines.

Four rules apply to all text:

1. A value that this process's environment or command line holds under a secret's name is masked.
2. A URL loses its login, its query, and a path that may be a webhook's.
3. A value that follows a secret's name is masked.
4. A word that looks random is masked.

Every pattern starts at the edge of a word or repeats a bounded number of times, so that time grows
in step with the length of the text. They are compiled on first use, since most runs need few of them.
"""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence

from watchtrain.common.secret_signs import (
    MIN_SECRET_LENGTH,
    is_base64,
    is_ordinary,
    is_secret,
    looks_random,
    secrecy,
)

MASK = "***"

# These three bound the time that masking takes. They are far above what a person writes.
_MAX_CHARACTERS = 20_000
_MAX_WORDS = 500
_MAX_WORD_CHARACTERS = 1000
# A shorter value would be found inside ordinary words.
_MIN_KNOWN_LENGTH = 6

_NAME = r"(?<![\w.-])[\w.-]+"
# A string that is never closed runs to the end of the text.
_STRING = r"""(?s:(?P<quote>"{3}|'{3}|"|')(?P<body>(?:\\.?|(?!(?P=quote))[^\\])*)(?:(?P=quote)|\Z))"""
_SEPARATOR = (
    r"""\\?["']?\]?(?:(?P<assigns>[ \t]*(?::[ \t]*\w+[ \t]+=|=>|=+|:)[ \t]*)|,[ \t]*|>|[ \t]+(?:is )?)"""
)
_VALUE = (
    rf"""(?:[bfru]{{0,2}}{_STRING}|(?P<group>\([^()\n]{{0,500}}\)|\[[^\[\]\n]{{0,500}}\])"""
    r"""|(?:(?:Bearer|Basic|[Tt]oken) )?(?P<bare>\S*[^\s,;.)\]}"']))"""
)
_URL = (
    r"(?<![\w.+-])(?P<start>[A-Za-z][\w+.-]{0,30}://|(?i:url[:=] ?)(?=/)"
    r"|(?<!/)(?=(?:[\w-]{1,63}\.){1,5}(?:com|org|net|io)/))"
    r"""(?P<rest>[^\s"'<>]*[^\s"'<>.,;:)])"""
)


def mask_text(text: str) -> str:
    """For messages and names. Very long text is cut short."""
    return _mask(text, _known_secrets())


def mask_command(words: Sequence[str]) -> tuple[str, ...]:
    known = _known_secrets()
    return tuple(
        word.removesuffix(secret) + MASK if secret else _mask(_cut(word, _MAX_WORD_CHARACTERS), known)
        for word, secret in _with_secrets(words)
    )


def mask_code(line: str) -> str:
    """For a line of Python. It loses its comment, and its strings too if it deals with a secret."""
    line = _cut(line, _MAX_WORD_CHARACTERS)
    found = list(re.finditer(f"{_STRING}|#.*", line))
    if found and found[-1]["quote"] is None:
        line = line[: found.pop().start()]
    if not found:
        return line.rstrip()
    known = _known_secrets()
    labels = [string for string in found if _is_label(string)]
    names = re.findall(r"\w+", re.sub(_STRING, " ", line))
    names += [string["body"] for string in found if re.fullmatch(r"[\w.-]+", string["body"])]
    levels = {secrecy(name) for name in names}
    # These calls take a password by position, with no name to go by.
    if any(name.lower().endswith(("login", "connect", "authenticate")) for name in names):
        levels.add("yes")
    for string in reversed(found):
        body = string["body"]
        if string in labels or "->" in body:  # an arrow is einsum's or einops's
            hidden = False
        elif "yes" in levels:
            hidden = any(map(str.isalnum, body))
        elif re.search(r"[\s{*]", body):
            hidden = False
        else:
            hidden = ("maybe" in levels and not is_ordinary(body)) or _looks_like_password(body)
        shown = MASK if hidden else _mask(body, known)
        line = line[: string.start("body")] + shown + line[string.end("body") :]
    return line.rstrip()


def _is_label(string: re.Match[str]) -> bool:
    """An option, a subscript or a dict's key: it names a value, and is none itself."""
    before = string.string[: string.start()].rstrip()
    after = string.string[string.end() :].lstrip()
    is_subscript = after.startswith("]") and re.fullmatch(r"[\w)\]]\[", before[-2:]) is not None
    is_key = after.startswith(":") and before[-1:] in ("", "{", ",")
    return is_subscript or is_key or re.fullmatch(r"--[a-z_-]+", string["body"]) is not None


def _looks_like_password(body: str) -> bool:
    has_all_kinds = all(re.search(kind, body) for kind in (r"[A-Za-z]", r"\d", r"[!@#$^&]"))
    return has_all_kinds and len(body) >= MIN_SECRET_LENGTH and "/" not in body


def _with_secrets(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word of a command, with the end of it that is a secret by its name, or else ""."""
    option = ""
    for word in words[:_MAX_WORDS]:
        if option and not word.startswith("--") and is_secret(option, word):
            yield word, word
            option = option if option.endswith("s") else ""  # a plural takes several values
            continue
        name, equals, value = word[:_MAX_CHARACTERS].partition("=")
        is_name = len(name) < _MAX_WORD_CHARACTERS and re.fullmatch(r"[\w.+-]+", name)
        yield word, word[len(name) + 1 :] if is_name and is_secret(name, value) else ""
        # Without dashes too, as in `--opts WANDB.KEY value`, but a script's name is no option.
        option = name if is_name and not equals and not name.endswith(".py") else ""


def _known_secrets() -> list[str]:
    """The longest first, since one may be a part of another."""
    values = [value for name, value in os.environ.items() if is_secret(name, value)]
    values += [secret for _, secret in _with_secrets(sys.argv)]
    # A path, as in PWD, only says where something is.
    kept = {value.strip() for value in values if not value.startswith("/")}
    return sorted((value for value in kept if len(value) >= _MIN_KNOWN_LENGTH), key=len, reverse=True)


def _cut(text: str, length: int) -> str:
    """Not within a word, since half of a secret may no longer look like one."""
    if len(text) <= length:
        return text
    return re.sub(r"(?<![\w+/-])[\w+/-]+\Z", "", text[:length]) + "…"


def _mask(text: str, known: list[str]) -> str:
    text = _cut(text, _MAX_CHARACTERS)
    for secret in known:
        text = text.replace(secret, MASK)
    if "/" in text:
        text = re.sub(_URL, _mask_url, text)
    if "?" in text:
        text = re.sub(r"""(?<=[\w/}])\?[\w.%-]{1,100}=[^\s"']*""", f"?{MASK}", text)
    if "@" in text:
        text = re.sub(r"(?<![\w.:/-])[\w.-]+:[^\s@/]{1,200}@(?=\w)", f"{MASK}@", text)
    return "\n".join(map(_mask_random_words, _mask_named_values(text).split("\n")))


def _mask_url(url: re.Match[str]) -> str:
    start = url["start"]
    rest = url["rest"]
    login, at, place = rest.rpartition("@")
    if at and (":" in login or "/" not in login):
        start += f"{MASK}@"
        rest = place
    rest, question_mark, _ = rest.partition("?")
    query = f"?{MASK}" if question_mark else ""
    host, *segments = rest.split("/")
    is_web = "://" not in start or start.lower().startswith("http")
    if not is_web:
        # A bucket, or a notification service that keeps its token anywhere in the URL.
        return start + _mask_words(rest, suspect=not _names_a_file(rest)) + query
    is_hook = re.search(r"(?i)\b(?:web)?hooks?\b", rest)
    if is_hook or not _names_a_file(rest):
        for index, segment in enumerate(segments):
            if segment and (is_hook or not re.fullmatch(r"[a-z_.{}-]{0,24}\d{0,6}", segment)):
                segments[index:] = [MASK]
                break
    return start + "/".join([host, *segments]) + query


def _names_a_file(place: str) -> bool:
    return "/" in place and re.search(r"\.[a-z][a-z\d]{0,11}(?:#[\w.-]*)?\Z", place) is not None


def _mask_named_values(text: str) -> str:
    pieces = []
    done = 0
    for name in re.finditer(_NAME, text):
        if name.start() < done or secrecy(name[0]) == "no":
            continue
        # Bounded, since a value that turns out to be no secret is read again for the names in it.
        pair = re.compile(_SEPARATOR + _VALUE).match(text, name.end(), name.end() + _MAX_WORD_CHARACTERS)
        if pair and (part := _secret_part(name[0], pair)):
            pieces += [text[done : pair.start(part)], MASK]
            done = pair.end(part)
    return "".join(pieces) + text[done:]


def _secret_part(name: str, pair: re.Match[str]) -> str | None:
    """Which group of the match holds the value, if that is a secret."""
    part = next(part for part in ("body", "group", "bare") if pair[part] is not None)
    value = pair[part]
    if value.startswith(("--", MASK)) or not is_secret(name, value):
        return None
    # These take their value after a space.
    is_option = name.startswith("-") or name == "Bearer" or ("." in name.strip(".") and name.isupper())
    # In a sentence, such as "the forward pass: it failed", only what is no plain word can be the value.
    is_stated = is_option or (pair["assigns"] and (name != "pass" or "=" in pair["assigns"]))
    is_quoted = part == "body" and secrecy(name) == "yes" and not pair[0].startswith(("',", '",'))
    is_odd = len(value) >= _MIN_KNOWN_LENGTH and re.search(r"[A-Za-z]\d|\d[A-Za-z]", value)
    return part if is_stated or is_quoted or (is_odd and part != "group") else None


def _mask_random_words(line: str) -> str:
    names = [name for name in re.findall(_NAME, line) if name != "pass"]
    # In a sentence, a name may be two words, such as "API key".
    names += [f"{first} {second}" for first, second in itertools.pairwise(names) if second.lower() == "key"]
    is_about_secret = any(secrecy(name) == "yes" for name in names)
    return _mask_words(line, suspect=is_about_secret)


def _mask_words(text: str, *, suspect: bool) -> str:
    def mask(run: re.Match[str]) -> str:
        if is_base64(run[0]):
            return MASK
        words = run[0].split("/")
        if not any(looks_random(word, in_path=len(words) > 1, suspect=suspect) for word in words):
            return run[0]
        # Slashes also occur inside base64, so the words beside a random one are suspect.
        return "/".join(MASK if looks_random(word, in_path=True, suspect=True) else word for word in words)

    return re.sub(rf"[A-Za-z0-9_+/-]{{{MIN_SECRET_LENGTH},}}", mask, text)
