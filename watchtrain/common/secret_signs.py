"""What gives a secret away: the name that it goes by, or that it looks random."""

import functools
import re
from typing import Literal

# Some names, such as `key`, are as common in training code as in a login. There the value decides.
Secrecy = Literal["no", "maybe", "yes"]

_PIECES = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
# With the endings of names that are written as one word, such as PGPASSWORD.
_SECRET_ENDINGS = ("password", "passwords", "passwd", "passphrase", "secret", "secrets", "apikey", "webhook")
_SECRET_WORDS = ("pass", "pwd", "pw", "auth", "authorization", "bearer", "cookie", "notify", "dsn")
_CREDENTIALS = ("credential", "credentials", "creds")
_DOUBTFUL_WORDS = ("key", "keys", "token", "tokens", "sig", "signature")
# A name that ends in one of these says where a secret is, or what it is like.
_ABOUT_A_SECRET = ("file", "path", "dir", "name", "type", "length", "error", "required", "env", "sock")
_KEY_OWNERS = (
    *("api", "access", "account", "private", "license", "master", "app", "client", "encryption", "signing"),
    *("wandb", "openai"),
)
_TOKENIZERS_WORDS = (
    *("bos", "eos", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "special", "placeholder"),
    *("class", "image", "next", "last", "first", "max", "min", "num", "per", "unexpected"),
)
# As their issuers document them. Such a token is known by its start, however little random it looks.
_ISSUED = (
    r"(?:(?:hf_|sk-)(?=.*[A-Z\d])|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|wandb_v1_|AKIA|AIza|eyJ)[\w-]{16,}"
)
# Passwords are commonly required to have eight characters. Class names in CamelCase begin to look
# random below twelve, and run names such as bs32lr3e4wd01 below sixteen.
MIN_SECRET_LENGTH = 8
_MIN_MIXED_CASE_LENGTH = 12
_MIN_ONE_CASE_LENGTH = 16
# Longer than the words that names are made of.
_MAX_WORD_LENGTH = 24
# Longer than the dotted name of a deeply nested parameter.
_MAX_ORDINARY_LENGTH = 120
_GIT_HASH_LENGTH = 40


@functools.lru_cache(maxsize=4096)
def secrecy(name: str) -> Secrecy:
    """Whether a variable, option or field of this name holds a secret, however the name is spelt."""
    words = [piece.lower() for piece in re.findall(_PIECES, name) if not piece.isdigit()]
    if not words or words[-1] in _ABOUT_A_SECRET:
        return "no"
    if any(word.endswith(_SECRET_ENDINGS) or word in _CREDENTIALS for word in words):
        return "yes"
    if words[-1] in _SECRET_WORDS or words[-2:] == ["on", "finding"]:
        return "yes"
    for before, word in zip(["", *words], words, strict=False):
        if word in _DOUBTFUL_WORDS and before in _KEY_OWNERS:
            return "yes"
    if words[-1].endswith("token"):
        return "maybe" if any(word in _TOKENIZERS_WORDS for word in words) else "yes"
    return "maybe" if words[-1] in _DOUBTFUL_WORDS or words[-1].endswith("key") else "no"


def is_secret(name: str, value: str) -> bool:
    level = secrecy(name)
    if level == "no" or value.lower() in ("", "true", "false", "none", "null"):
        return False
    return level == "yes" or not is_ordinary(value)


def is_ordinary(value: str) -> bool:
    """A number, a tokenizer's `<pad>`, or words as in `caption` and `layer1.0.bias`."""
    if re.fullmatch(r"[\d.,_e+-]{1,11}[kKMB]?|<.{1,30}>|\[[A-Z]{1,12}\]", value):
        return True
    if len(value) > _MAX_ORDINARY_LENGTH:
        return False
    parts = re.findall(r"[A-Za-z0-9]+", value)
    return all(re.fullmatch(r"(?:[A-Z]?[a-z]{1,15})?\d{0,2}[A-Za-z]?|[A-Z]{1,5}", part) for part in parts)


def looks_random(word: str, *, in_path: bool, suspect: bool) -> bool:
    """`suspect` lowers the bar, for a word that stands near some other sign of a secret."""
    if re.match(_ISSUED, word):
        return True
    # Hashes and UUIDs name commits and folders. Elsewhere they are as likely to be keys.
    digits = word.replace("-", "")
    if len(digits) >= _MIN_ONE_CASE_LENGTH and re.fullmatch(r"(?=.*[a-f])[\da-f]+", digits):
        return suspect or not (in_path or len(word) == _GIT_HASH_LENGTH)
    return any(_is_noise(part, suspect) for part in re.split(r"[_+-]", word))


def is_base64(run: str) -> bool:
    """A key that its own `/`, `+`, `-` or `_` cut into short words. It has both cases in like measure."""
    joined = re.sub(r"[/+_-]", "", run)
    rarer_case = min(sum(map(str.isupper, joined)), sum(map(str.islower, joined)))
    is_dense = len(joined) >= max(len(run) * 0.87, _MAX_WORD_LENGTH)
    return is_dense and rarer_case >= len(joined) / 4 and _is_noise(joined, suspect=False)


def _is_noise(part: str, suspect: bool) -> bool:
    """Whether too little of these letters and digits reads as words and numbers."""
    is_one_case = part in (part.lower(), part.upper())
    shortest = _MIN_ONE_CASE_LENGTH if is_one_case else _MIN_MIXED_CASE_LENGTH
    if len(part) < (MIN_SECRET_LENGTH if suspect else shortest):
        return False
    if re.fullmatch(r"\d+(?:x\d+)*|0x[\da-f]{1,16}", part):  # a number, a shape or an address
        return False
    pieces = re.findall(_PIECES, part)
    noise = sum(len(piece) for piece in pieces if not _is_readable(piece))
    numbers = sum(piece.isdigit() for piece in pieces)
    return noise > len(part) * 0.45 or (numbers >= 3 and noise > len(part) * 0.25)


def _is_readable(piece: str) -> bool:
    if piece.isdigit():
        return len(piece) >= 4  # a date, a time or a count of steps
    consonants = max(map(len, re.split("[aeiouy]", piece.lower())))
    return 3 <= len(piece) <= _MAX_WORD_LENGTH and consonants < min(len(piece), 5)
