"""The near end. All that a process wants of a host goes through one login, which is renewed if it drops.

ssh may ask for a password only on the main thread: the dashboard reads on others while it has the terminal.
"""

import atexit
import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator

from watchtrain.common import formatting
from watchtrain.records.wire import Chunk, Presence
from watchtrain.runs.feed import NoRunYet, RunError
from watchtrain.runs.ssh import protocol
from watchtrain.runs.ssh.login import Login, Mailbox, Refused
from watchtrain.runs.summary import Summary

# One late heartbeat is ordinary on a slow link, and three are worth showing.
_QUIET_SECONDS = 3 * protocol.HEARTBEAT_SECONDS
# TCP takes many minutes to give up on a link, so a new login is tried long before.
_DEAD_SECONDS = 30.0
# The wait doubles with each failure: a blip heals at once, and a host that is down is not hammered.
_FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 15.0
# For a link that drops before the history is whole: a part of a run would give a wrong verdict.
_HISTORY_TIMEOUT_SECONDS = 30.0
# How soon a caller that waits notices that the link has died.
_LOOK_SECONDS = 0.2


class _Link:
    def __init__(self, host: str) -> None:
        self.host = host
        self.failure: RunError | None = None  # of the latest try to log in
        self._login: Login | None = None
        self._logging_in = threading.Lock()
        self._retry_at = -math.inf
        self._retry_seconds = _FIRST_RETRY_SECONDS
        atexit.register(lambda: self._login.close() if self._login else None)

    @property
    def login(self) -> Login | None:
        """The one that is up."""
        login = self._login
        if login and login.is_up and time.monotonic() - login.heard > _DEAD_SECONDS:
            login.close()
        return login if login and login.is_up else None

    def log_in(self) -> Login:
        """Raises RunError."""
        may_ask = threading.current_thread() is threading.main_thread()
        with self._logging_in:
            if login := self.login:
                return login
            # Logins that fail over and over get an account locked.
            if (
                self.failure
                and not may_ask
                and (isinstance(self.failure, Refused) or time.monotonic() < self._retry_at)
            ):
                raise self.failure.with_traceback(None)
            try:
                self._login = Login(self.host, may_ask=may_ask)
            except RunError as error:
                self.failure = error
                self._retry_at = time.monotonic() + self._retry_seconds
                self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)
                raise
            self.failure = None
            self._retry_seconds = _FIRST_RETRY_SECONDS
            return self._login

    def renew(self) -> None:
        """Waits only where ssh has to ask the user. Raises RunError if that fails."""

        def attempt() -> None:
            with contextlib.suppress(RunError):
                self.log_in()

        if isinstance(self.failure, Refused):
            if threading.current_thread() is threading.main_thread():
                self.log_in()
        elif not self._logging_in.locked() and time.monotonic() >= self._retry_at:
            threading.Thread(target=attempt, daemon=True).start()


_links: dict[str, _Link] = {}


def _link_to(host: str) -> _Link:
    return _links.get(host) or _links.setdefault(host, _Link(host))


def _next_message(link: _Link, mailbox: Mailbox) -> protocol.Message | None:
    """None if the link ends first. Raises RunError if the far end has failed."""
    while True:
        with contextlib.suppress(queue.Empty):
            return _checked(link, mailbox.get(timeout=_LOOK_SECONDS))
        if link.login is None:
            return None


def _checked(link: _Link, message: protocol.Message | None) -> protocol.Message | None:
    if isinstance(message, protocol.Failed):
        raise (NoRunYet if message.not_yet else RunError)(f"{link.host}: {message.reason}")
    return message


def _ask(link: _Link, login: Login | None, question: Callable[[int], protocol.Message]) -> protocol.Answer:
    answer = None
    if login:
        number, mailbox = login.new_mailbox()
        try:
            login.send(question(number))
            answer = _next_message(link, mailbox)
        finally:
            login.drop_mailbox(number)
    if not isinstance(answer, protocol.Answer):
        raise RunError(f"the link to {link.host} has dropped")
    return answer


def remote_runs(host: str) -> list[Summary]:
    """Raises RunError."""
    link = _link_to(host)
    return _ask(link, link.log_in(), protocol.AskRuns).runs


class RemoteFeed:
    """Raises RunError."""

    def __init__(self, host: str, reference: str | None) -> None:
        self._link = _link_to(host)
        self._reference = os.fsencode(reference or "")
        self._offsets: dict[str, int] = {}
        self._restarts = 0  # of streams that cannot be resumed
        self._presences: dict[str, tuple[Presence, float]] = {}  # with when each came
        self._aged = -math.inf
        self._far_error: str | None = None
        self._has_history = False
        self._open(self._link.log_in())
        try:
            opened = _next_message(self._link, self._mailbox)
        except RunError:
            self.close()
            raise
        self._take(opened)
        self.error: str | None = None

    def read(self) -> Iterator[Chunk | Presence]:
        heard = time.monotonic()
        while not self._has_history:
            if message := _next_message(self._link, self._mailbox) if self._login.is_up else None:
                heard = time.monotonic()
                yield from self._take(message)
            elif time.monotonic() - heard > _HISTORY_TIMEOUT_SECONDS:
                raise self._link.failure or RunError(f"the link to {self._link.host} keeps dropping")
            else:
                self._resume()
                time.sleep(_LOOK_SECONDS)
        for _ in range(self._mailbox.qsize()):
            yield from self._take(_checked(self._link, self._mailbox.get()))
        self.error = self._link_error() or self._far_error
        if self._link_error():
            self._resume()
            yield from self._aged_presences()

    def request_stacks(self) -> None:
        _ask(self._link, self._login, lambda number: protocol.AskStacks(number, self._number))

    def read_output(self, path: str) -> str:
        return _ask(
            self._link, self._login, lambda number: protocol.AskOutput(number, self._number, path)
        ).text

    def close(self) -> None:
        self._login.send(protocol.Close(self._number))
        self._login.drop_mailbox(self._number)

    def _open(self, login: Login) -> None:
        """In a new mailbox, from the offsets that the caller has been given: so no gap and no repeat."""
        self._login = login
        self._number, self._mailbox = login.new_mailbox()
        login.send(protocol.Open(self._number, self._reference, self._offsets))

    def _resume(self) -> None:
        if (login := self._link.login) is None:
            self._link.renew()
        elif login is not self._login:
            self._open(login)

    def _take(self, message: protocol.Message | None) -> list[Chunk | Presence]:
        if isinstance(message, protocol.Opened):
            self._reference = message.reference
            self._restarts += bool(self._offsets) and not message.resumed
        elif isinstance(message, protocol.Data):
            stream, offset, data = message.chunk
            self._offsets[stream] = offset + len(data)
            return [Chunk(self._renamed(stream), offset, data)]
        elif isinstance(message, protocol.Status):
            self._has_history = True
            self._far_error = message.error
            presences = [one._replace(stream=self._renamed(one.stream)) for one in message.presences]
            self._presences |= {one.stream: (one, time.monotonic()) for one in presences}
            return [*presences]
        return []

    def _renamed(self, stream: str) -> str:
        """A stream that begins anew is a later one of its host, whose rows replace those of equal time."""
        return f"{stream}~{self._restarts:06}" if self._restarts else stream

    def _link_error(self) -> str | None:
        host = self._link.host
        silence = time.monotonic() - self._login.heard
        if self._link.login is self._login:
            return (
                f"no answer from {host} for {formatting.duration(round(silence))}"
                if silence > _QUIET_SECONDS
                else None
            )
        if isinstance(self._link.failure, Refused):
            return f"the link to {host} dropped: press c to log in again"
        return f"the link to {host} dropped; reconnecting"

    def _aged_presences(self) -> Iterator[Presence]:
        now = time.monotonic()
        if now - self._aged >= 1.0:
            self._aged = now
            for presence, arrived in self._presences.values():
                yield presence._replace(age_seconds=presence.age_seconds + now - arrived)
