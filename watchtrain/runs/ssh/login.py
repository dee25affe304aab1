"""One ssh process, with watchtrain's far end behind it."""

import contextlib
import itertools
import os
import queue
import re
import subprocess
import sys
import threading
import time
from collections import deque

from watchtrain.common.formatting import printable
from watchtrain.runs.feed import RunError
from watchtrain.runs.pointers import BOOTSTRAP, NOT_FOUND_STATUS
from watchtrain.runs.ssh import protocol

# ssh pastes a host's name into the shell commands of the user's config, such as ProxyCommand.
_HOST = re.compile(r"(\w[\w.+-]*@)*\w[\w.+-]*")
# The user's config may ask for a terminal, a command or forwarded ports, for their own logins.
# OpenSSH before 7.6 does not know RemoteCommand. Naming only that would override the user's own
# IgnoreUnknown, and so reject the options that it lists.
_OPTIONS = ("-T", "-x", "-o", "ClearAllForwardings=yes", "-o", "IgnoreUnknown=*", "-o", "RemoteCommand=none")
# For a login that nobody watches. It allows for jump hosts and a slow home directory.
_UNATTENDED_SECONDS = 60.0
# Far more than any message of the day.
_MAX_BANNER_BYTES = 2**20

Mailbox = queue.Queue[protocol.Message | None]  # None: the link has ended


class Refused(RunError):
    """The host wants a password, a second factor or its key confirmed."""


class Login:
    """Unless `may_ask`, ssh cannot reach the terminal. Raises RunError."""

    def __init__(self, host: str, *, may_ask: bool) -> None:
        if not _HOST.fullmatch(host):
            raise RunError(f"{host!r} is not a host name; for a port or an IPv6 address, use ~/.ssh/config")
        self.host = host
        self.is_up = False
        self.heard = time.monotonic()
        self._mailboxes: dict[int, Mailbox] = {}
        self._numbers = itertools.count(1)
        self._sending = threading.Lock()
        self._error_lines: deque[str] = deque(maxlen=3)
        self._is_relaying = may_ask and sys.stderr.isatty()
        silent = () if may_ask or os.environ.get("SSH_ASKPASS") else ("-o", "BatchMode=yes")
        try:
            self._ssh = subprocess.Popen(
                ["ssh", *_OPTIONS, *silent, "--", host, "sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=not may_ask,
            )
        except OSError as error:
            raise RunError(f"cannot run ssh: {error.strerror}") from None
        self._listener = threading.Thread(target=self._read_errors, daemon=True)
        self._listener.start()
        limit = threading.Timer(_UNATTENDED_SECONDS, self.close)
        limit.daemon = True
        if not may_ask:
            limit.start()
        try:
            self._await_greeting()
        except BaseException:
            self.close()
            raise
        finally:
            limit.cancel()
        self.is_up = True
        self._is_relaying = False
        self.heard = time.monotonic()
        threading.Thread(target=self._deliver, daemon=True).start()

    def new_mailbox(self) -> tuple[int, Mailbox]:
        number = next(self._numbers)
        mailbox = Mailbox()
        self._mailboxes[number] = mailbox
        if not self.is_up:
            mailbox.put(None)
        return number, mailbox

    def drop_mailbox(self, number: int) -> None:
        self._mailboxes.pop(number, None)

    def send(self, message: protocol.Message) -> None:
        """A failure shows in the mailboxes."""
        assert self._ssh.stdin
        with self._sending, contextlib.suppress(OSError, ValueError):
            protocol.send(self._ssh.stdin, message)

    def close(self) -> None:
        self.is_up = False
        for mailbox in list(self._mailboxes.values()):
            mailbox.put(None)
        self._ssh.terminate()  # lets it give the terminal back its echo
        try:
            self._ssh.wait(0.5)
        except subprocess.TimeoutExpired:
            self._ssh.kill()
            self._ssh.wait()
        with contextlib.suppress(OSError):
            assert self._ssh.stdin
            self._ssh.stdin.close()

    def _await_greeting(self) -> None:
        assert self._ssh.stdin and self._ssh.stdout
        with contextlib.suppress(OSError):
            self._ssh.stdin.write(BOOTSTRAP)
            self._ssh.stdin.flush()
        room = _MAX_BANNER_BYTES
        while line := self._ssh.stdout.readline(room):
            if line == protocol.GREETING + protocol.VERSION + b"\n":
                return
            if line.startswith(protocol.GREETING):
                raise RunError(
                    f"watchtrain on {self.host} speaks another protocol: use the same version on both"
                )
            room -= len(line)
        if not room:
            raise RunError(f"the login shell on {self.host} prints without end")
        status = self._ssh.wait()
        self._listener.join(0.3)  # a ControlPersist master keeps the pipe open
        said = self._error_lines[-1] if self._error_lines else f"ssh exited with status {status}"
        if status == NOT_FOUND_STATUS:
            raise RunError(
                f"watchtrain was not found on {self.host}: start a run there first, or install it on the PATH"
                + (f" ({said})" if self._error_lines else "")
            )
        refused = re.search(
            "Permission denied|key verification failed|authentication fail", " ".join(self._error_lines)
        )
        raise (Refused if refused else RunError)(f"cannot reach {self.host}: {said}")

    def _read_errors(self) -> None:
        """While it logs in, ssh may say here how to give a second factor."""
        assert self._ssh.stderr
        with self._ssh.stderr as errors:
            while line := errors.readline(2**12):
                text = printable(line.decode(errors="replace").rstrip().expandtabs())
                self._error_lines.extend(filter(None, [text]))
                if self._is_relaying:
                    print(text, file=sys.stderr)

    def _deliver(self) -> None:
        assert self._ssh.stdout
        with self._ssh.stdout as source:
            while message := protocol.receive(source):
                self.heard = time.monotonic()
                if mailbox := self._mailboxes.get(message.number):
                    mailbox.put(message)
        self.close()
