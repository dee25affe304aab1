"""What metric names mean, in the spellings that people use.

A name says which curve is the loss or the learning rate. Whether anything is wrong is decided from the curve.
"""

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
_WORD = r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])|\d+|[^\W\dA-Za-z_]+"
_MAIN_LOSSES = (
    *("loss", "total loss", "loss total", "loss step", "step loss", "batch loss", "loss batch"),
    *("iter loss", "loss iter", "lm loss", "loss epoch", "epoch loss", "avg loss", "loss avg", "mean loss"),
    *("loss mean", "running loss", "losses", "metrics loss", "losses loss"),
)
_NOT_LOSSES = {
    *("scale", "scaler", "scaling", "weight", "weights", "coef", "coeff", "lambda"),
    *("best", "min", "max", "std", "var", "time", "count"),
}
_SCORES = {"acc", "accuracy", "acc1", "top1", "f1", "auc", "auroc", "iou", "miou", "dice", "bleu"}

_STEPS = {"step", "iter", "iteration", "it", "itr", "update"}
_AROUND_A_COUNTER = {"global", "num", "current", "cur", "last", "completed", "count", "idx", "start", "next"}
_REWARDS = {"reward", "rewards", "rew", "return", "returns"}
# With any other word, such as `std`, `loss` or DPO's `chosen`, it is not the reward that was earned.
_AROUND_A_REWARD = {
    *("episode", "episodic", "episodes", "ep", "mean", "avg", "average", "total", "sum", "running", "per"),
    *("charts", "rollout", "env", "metrics", "stats", "collect", "agent"),
}


class Meaning(NamedTuple):
    split: Split | None
    words: tuple[str, ...]  # in lower case, without the split: equal for a training and validation pair


@functools.lru_cache(maxsize=16_384)
def meaning(name: str) -> Meaning:
    words = [word.lower() for word in re.findall(_WORD, name)]
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    split = next((split for split in splits if split != "train"), splits[0] if splits else None)
    return Meaning(split, tuple(word for word in words if word not in _SPLITS))


@functools.lru_cache(maxsize=16_384)
def is_loss(name: str) -> bool:
    words = meaning(name).words
    return any(word.endswith(("loss", "losses")) for word in words) and _NOT_LOSSES.isdisjoint(words)


@functools.lru_cache(maxsize=16_384)
def is_learning_rate(name: str) -> bool:
    words = meaning(name).words
    named = any(word.rstrip("0123456789") == "lr" for word in words) or {"learning", "rate"} <= set(words)
    return named and not is_loss(name) and {"momentum", "decay"}.isdisjoint(words)


def is_gradient_norm(name: str) -> bool:
    words = meaning(name).words
    return words in (("gnorm",), ("gradnorm",)) or ("norm" in words and words[0].startswith("grad"))


def is_score(name: str) -> bool:
    """Such as an accuracy: higher is better."""
    return not _SCORES.isdisjoint(meaning(name).words) and not is_loss(name)


@functools.lru_cache(maxsize=16_384)
def is_reward(name: str) -> bool:
    """What an agent earns, such as `charts/episodic_return` or `rollout/ep_rew_mean`."""
    words = set(meaning(name).words)
    return not _REWARDS.isdisjoint(words) and words <= _REWARDS | _AROUND_A_REWARD


def rewards(names: Iterable[str]) -> list[str]:
    """The main one first: training's before evaluation's, and a whole episode's before a step's."""

    def rank(name: str) -> tuple[bool, bool]:
        return is_held_out(name), not any(word.startswith(("ep", "return")) for word in meaning(name).words)

    return sorted(filter(is_reward, names), key=rank)


def counted_by(name: str) -> str | None:
    """What a checkpoint's entry counts: "step" for `global_step` or `iter_num`, "epoch" for `last_epoch`."""
    words = {word.rstrip("s") for word in meaning(name).words} - _AROUND_A_COUNTER
    if words == {"epoch"}:
        return "epoch"
    return "step" if len(words) == 1 and words <= _STEPS else None


def is_held_out(name: str) -> bool:
    """Whether it is a validation or test metric, such as `val_acc` or `Loss/test`."""
    return meaning(name).split in ("validation", "test")


def is_validation_score(name: str) -> bool:
    return is_held_out(name) and is_score(name)


@functools.lru_cache(maxsize=16_384)
def role(name: str) -> str | None:
    """What the rules read the metric as, or None if they have no use for it."""
    if is_loss(name):
        return f"{meaning(name).split or 'train'} {'loss' if is_whole_loss(name) else 'part of a loss'}"
    if is_learning_rate(name):
        return "learning rate"
    if is_gradient_norm(name):
        return "gradient norm"
    if is_reward(name):
        return "reward"
    return "validation score" if is_validation_score(name) else None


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
