"""A case: a training script whose docstring says what watchtrain must make of it.

docs/development.md lists the keys.
"""

import re
import shlex
import signal
from dataclasses import dataclass

from watchtrain.records.findings import KINDS

SCRIPT_NAME = "train.py"
_KEYS = ("expect", "allow", "names", "avoid", "holds", "options", "ranks", "status", "stop-after", "alone")
_CAUSE_MARK = "  # cause"


class BadCase(Exception):
    """The docstring cannot be understood."""


@dataclass(frozen=True)
class Case:
    source: str  # without the docstring and the marks, which would give the answer away
    causes: list[str]  # such as "train.py:12"
    expect: list[str]
    allow: list[str]
    names: list[str]
    avoid: list[str]
    holds: list[str]
    options: list[str]
    ranks: int | None
    status: int | None  # negative for a signal; None if the job must still be running
    stop_after: float | None
    alone: bool

    def expects(self, kind):
        return kind in self.expect or "any" in self.expect


def parse(source):
    docstring = re.match(r'"""(.*?)"""', source, re.S)
    pairs = re.findall(r"^([a-z-]+): ?(.*)$", docstring[1], re.M) if docstring else []
    for key, _ in pairs:
        if key not in _KEYS:
            raise BadCase(f"there is no key {key!r}; there are {', '.join(_KEYS)}")
    values = dict(pairs)
    if not values.get("expect"):
        raise BadCase("the docstring has no line 'expect:'")

    def listed(key, separator):
        return [word.strip() for word in values.get(key, "").split(separator) if word.strip()]

    expect = [kind for kind in listed("expect", " or ") if kind != "nothing"]
    allow = listed("allow", ",")
    for kind in expect + allow:
        if kind not in (*KINDS, "any"):
            raise BadCase(f"there is no kind of finding {kind!r}")
    lines = enumerate(source.splitlines(), 1)
    # Blank lines stand in for the docstring, so that line numbers are those of the case's file.
    hidden = "\n" * docstring[0].count("\n") + source[docstring.end() :].replace(_CAUSE_MARK, "")
    try:
        return Case(
            source=hidden,
            causes=[f"{SCRIPT_NAME}:{number}" for number, line in lines if line.endswith(_CAUSE_MARK)],
            expect=expect,
            allow=allow,
            names=listed("names", " or "),
            avoid=listed("avoid", " or "),
            holds=[value for key, value in pairs if key == "holds"],
            options=shlex.split(values.get("options", "")),
            ranks=int(values["ranks"]) if "ranks" in values else None,
            status=_status(values, expect),
            stop_after=float(values["stop-after"]) if "stop-after" in values else None,
            alone="alone" in values,
        )
    except ValueError as error:
        raise BadCase(str(error)) from None


def _status(values, expect):
    if "stop-after" in values:
        return None
    if "status" not in values:
        return 1 if "crash" in expect else 0
    if values["status"] in signal.Signals.__members__:
        return -signal.Signals[values["status"]]
    return int(values["status"])
