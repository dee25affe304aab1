"""The user's wishes, from `start`'s arguments or else the environment."""

import math
import os
from collections.abc import Iterable, Mapping

from watchtrain.common.run_environment import is_set
from watchtrain.records.wire import Options
from watchtrain.trainer.faults import warn_once

Names = str | Iterable[str] | None


def gather_options(
    quiet: bool | None = None,
    mute: Names = None,
    thresholds: Mapping[str, float] | None = None,
    on_finding: str | None = None,
    notify: Names = None,
    stop_on: Names = None,
) -> Options:
    pairs = (item.partition("=") for item in _names(None, "WATCHTRAIN_THRESHOLDS"))
    if notify is None:
        notify = os.environ.get("WATCHTRAIN_NOTIFY", "")
    return Options(
        quiet=is_set("WATCHTRAIN_QUIET") if quiet is None else bool(quiet),
        mute=_kinds(_names(mute, "WATCHTRAIN_MUTE")),
        thresholds=_numbers({name: value for name, _, value in pairs} | dict(thresholds or {})),
        on_finding=str(on_finding or os.environ.get("WATCHTRAIN_ON_FINDING", "")) or None,
        notify=tuple(notify.split() if isinstance(notify, str) else map(str, notify)),
        stop_on=_kinds(_names(stop_on, "WATCHTRAIN_STOP_ON")),
    )


def _names(given: Names, variable: str) -> list[str]:
    given = os.environ.get(variable, "") if given is None else given
    return given.replace(",", " ").split() if isinstance(given, str) else [str(name) for name in given]


def _kinds(names: list[str]) -> tuple[str, ...]:
    if not names:
        return ()
    from watchtrain.records.findings import KINDS  # most runs name none, and start quicker without it

    kinds = [name.lower().replace("_", "-") for name in names]
    for kind in kinds:
        if kind not in KINDS:
            warn_once(f"kind {kind}", f"there is no kind of finding {kind!r}; there are {', '.join(KINDS)}")
    return tuple(kind for kind in kinds if kind in KINDS)


def _numbers(thresholds: Mapping[str, str | float]) -> dict[str, float]:
    numbers = {}
    for name, value in thresholds.items():
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if math.isfinite(number):
            numbers[str(name)] = number
        else:
            warn_once(
                f"threshold {name}", f"the threshold {name!r} is ignored: {value!r} is not a finite number"
            )
    return numbers
