"""How the script ended, from the exception that ended it.

Nothing may be imported at exit: a module that calls `eval`, as `namedtuple` does, makes Python forget a
Ctrl-C, and changes the exit status.
"""

import re
import traceback

from watchtrain.common import user_code
from watchtrain.common.redaction import mask_text
from watchtrain.records.lifecycle import Ending, Failure
from watchtrain.records.stacks import innermost_own

_MAX_TRACEBACK_CHARACTERS = 16_000
_MAX_MESSAGE_CHARACTERS = 2000
# How torch passes on what a loader worker, a pinning thread or a spawned rank raised.
_RELAYED = ("Original Traceback (most recent call last):", "terminated with the following error:")


def ending_for(rank: int, now: float, error: BaseException | None) -> Ending:
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int) else int(error.code is not None)
        if not status:
            return Ending(rank, now, "finished")
        if error.__context__ is None:
            return Ending(rank, now, "failed", exit_status=status)
        error = error.__context__
    if error is None or isinstance(error, GeneratorExit):
        return Ending(rank, now, "finished")
    if isinstance(error, KeyboardInterrupt):
        return Ending(rank, now, "killed", _failure(error), signal="SIGINT")
    return Ending(rank, now, "failed", _failure(error))


def _failure(error: BaseException) -> Failure:
    summary = traceback.TracebackException.from_exception(error)
    stack = [user_code.frame_at(entry.filename, entry.lineno or 0, entry.name) for entry in summary.stack]
    name, message = type(error).__name__, str(summary)
    for marker in _RELAYED:
        if marker in message:
            relayed = message.rpartition("Traceback (most recent call last):")[2]
            found = re.findall(r'^ +File "(.+)", line (\d+), in (.+)$', relayed, re.M)
            stack += [user_code.frame_at(file, int(line), function) for file, line, function in found]
            if last := re.search(r"^(\w[\w.]*)(?:: (.*))?", relayed, re.M | re.S):
                name, message = last[1].rpartition(".")[2], (last[2] or "").strip()
    text = "".join(summary.format())[-_MAX_TRACEBACK_CHARACTERS:]
    message, where = mask_text(message)[:_MAX_MESSAGE_CHARACTERS], innermost_own(tuple(stack))
    return Failure(
        name, message, user_code.shortened(stack), mask_text(text), where and user_code.excerpt(where)
    )
