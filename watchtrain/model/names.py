"""What metric names mean, in the spellings that people use."""

import functools
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Split = Literal["train", "validation", "test"]

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])|\d+|[^\W\dA-Za-z_]+")
_MAIN_LOSSES = ("loss", "total loss", "loss total", "loss step", "batch loss", "loss batch", "loss epoch")
_NOT_LOSSES = frozenset(("scale", "scaler", "weight", "coef", "best", "min", "lambda"))


class Meaning(NamedTuple):
    split: Split | None
    words: tuple[str, ...]  # in lower case, without the split: equal for a training and validation pair


@functools.lru_cache(maxsize=16_384)
def meaning(name: str) -> Meaning:
    words = [word.lower() for word in _WORD.findall(name)]
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    split = next((split for split in splits if split != "train"), splits[0] if splits else None)
    return Meaning(split, tuple(word for word in words if word not in _SPLITS))


def is_loss(name: str) -> bool:
    words = meaning(name).words
    return ("loss" in words or "losses" in words) and _NOT_LOSSES.isdisjoint(words)


def is_learning_rate(name: str) -> bool:
    words = meaning(name).words
    return "lr" in words or ("learning" in words and "rate" in words)


def matters_to_rules(name: str) -> bool:
    return is_loss(name) or is_learning_rate(name) or meaning(name).split == "validation"


def training_losses(names: Iterable[str]) -> list[str]:
    """The main loss first."""
    return _losses(names, (None, "train"))


def validation_losses(names: Iterable[str]) -> list[str]:
    """The main loss first. Many scripts call their validation set `test`."""
    names = list(names)
    return _losses(names, ("validation",)) or _losses(names, ("test",))


def _losses(names: Iterable[str], splits: tuple[Split | None, ...]) -> list[str]:
    def rank(name: str) -> tuple[int, bool]:
        words = " ".join(meaning(name).words)
        order = _MAIN_LOSSES.index(words) if words in _MAIN_LOSSES else len(_MAIN_LOSSES)
        return order, name not in ("loss", "val_loss")

    return sorted((name for name in names if meaning(name).split in splits and is_loss(name)), key=rank)


def main_loss(names: Iterable[str]) -> str | None:
    """The training loss as a whole, if it is there; a part such as `d_loss` or `box_loss` is not."""
    return next((name for name in training_losses(names) if is_whole_loss(name)), None)


def is_whole_loss(name: str) -> bool:
    return " ".join(meaning(name).words) in _MAIN_LOSSES
