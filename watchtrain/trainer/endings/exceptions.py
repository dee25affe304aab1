"""How the script ended, from the exception that ended it.

Nothing may be imported at exit: a module that calls `eval`, as `namedtuple` does, makes Python forget a
Ctrl-C, and changes the exit status.
"""

import re
import sys
from collections.abc import Iterator

from watchtrain.common import user_code
from watchtrain.common.redaction import mask_text
from watchtrain.records.lifecycle import Ending, Failure
from watchtrain.records.stacks import TRACEBACK_PLACE, Frame

_MAX_TRACEBACK_CHARACTERS = 16_000
_MAX_MESSAGE_CHARACTERS = 2000
_MAX_RAW_CHARACTERS = 20_000
_MAX_EXCEPTIONS = 8
_HEADING = "Traceback (most recent call last):"
_CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n"
_FOLLOWED = "\n\nDuring handling of the above exception, another exception occurred:\n"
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
    """The `traceback` module is of no use here: it reads source files, and changes linecache."""
    name = type(error).__name__
    message = _message(error)
    text = "\n".join(_describe(error, message, set()))
    stack = _frames(error)
    if any(marker in message for marker in _RELAYED):
        relayed = message.rpartition(_HEADING)[2]
        for place in re.finditer(TRACEBACK_PLACE, relayed):
            stack.append(user_code.frame_at(place["file"], int(place["line"]), place["function"]))
        if last := re.search(r"^(\w[\w.]*)(?:: (.*))?", relayed, re.M | re.S):
            name = last[1].rpartition(".")[2]
            message = (last[2] or "").strip()
    return Failure(
        name, message[:_MAX_MESSAGE_CHARACTERS], user_code.shortened(stack), text[-_MAX_TRACEBACK_CHARACTERS:]
    )


def _frames(error: BaseException) -> list[Frame]:
    frames = []
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        frames.append(user_code.frame_at(code.co_filename, entry.tb_lineno or 0, code.co_name))
        entry = entry.tb_next
    return frames


def _describe(error: BaseException, message: str, seen: set[int]) -> Iterator[str]:
    """A traceback as Python prints it, less the source lines."""

    def describe_other(other: BaseException | None, before: str = "", after: str = "") -> Iterator[str]:
        if other is not None and id(other) not in seen and len(seen) < _MAX_EXCEPTIONS:
            yield before + "\n".join(_describe(other, _message(other), seen)) + after

    seen.add(id(error))
    if error.__cause__ is not None:
        yield from describe_other(error.__cause__, after=_CAUSED)
    elif not error.__suppress_context__:
        yield from describe_other(error.__context__, after=_FOLLOWED)
    if frames := user_code.shortened(_frames(error)):
        yield _HEADING
        yield from (f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in frames)
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    yield f"{module}{kind.__qualname__}: {message}".removesuffix(": ")
    notes = vars(error).get("__notes__")
    if type(notes) is list:
        yield from (_masked(note) for note in notes[:_MAX_EXCEPTIONS] if type(note) is str)
    if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
        for member in error.exceptions[:_MAX_EXCEPTIONS]:
            yield from describe_other(member, before="\nIn that group:\n\n")


def _message(error: BaseException) -> str:
    try:
        return _masked(re.sub(r"\x1b\[[\d;]*m", "", str(error)))  # torch.load colours its errors
    except BaseException:  # whatever the user's __str__ raises, the run's ending must still be sent
        return "<exception str() failed>"


def _masked(message: str) -> str:
    """A traceback inside a message, such as a worker's, loses its source lines and has its cells named."""
    if len(message) > _MAX_RAW_CHARACTERS:
        # A relayed traceback has its cause at the end. Whole lines only, so that no secret is cut in two.
        end = message[-_MAX_RAW_CHARACTERS // 2 :].partition("\n")[2]
        message = message[: _MAX_RAW_CHARACTERS // 2].rpartition(" ")[0] + f" …\n{end}"
    pieces = []
    done = 0
    for place in re.finditer(TRACEBACK_PLACE + r"(?:\n(?P=indent)  (?!File \").*)*", message):
        file = user_code.shown_name(place["file"])
        pieces.append(mask_text(message[done : place.start()]))
        pieces.append(f'{place["indent"]}File "{file}", line {place["line"]}, in {place["function"]}')
        done = place.end()
    return "".join(pieces) + mask_text(message[done:])
