"""A real sshd on loopback, whose logins have a home folder of their own and no watchtrain on the PATH."""

import getpass
import os
import shutil
import socket
import subprocess

import psutil

from tests.support.processes import until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
MISSING = None if SSHD and shutil.which("ssh") else "needs OpenSSH's server and client"
PASSPHRASE = "open sesame"


def free_ports(count=1):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Sshd:
    """With `path` as the PATH, `far` is a host; `jumped` is behind it, and `locked` asks for a passphrase."""

    def __init__(self, folder):
        self.folder = folder = folder / "ssh"
        self.home = folder / "home"
        self.commands = folder / "commands"  # one line for each login
        self.rc = folder / "rc"  # runs before each command, as a shell's start-up file does
        self.home.mkdir(parents=True)
        self.rc.touch()
        self.commands.touch()
        for name, passphrase in (("host", ""), ("user", ""), ("locked", PASSPHRASE)):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", folder / name]
            subprocess.run(keygen, check=True)
        (folder / "keys").write_text((folder / "user.pub").read_text() + (folder / "locked.pub").read_text())
        self.port, self.forwarded_port = free_ports(2)
        self._write_server_config()
        self._write_client_config()
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self._server = psutil.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", folder / "log"])
        until(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text(), every=0.01)

    def sessions(self):
        return self._server.children(recursive=True)

    def drop_links(self):
        for process in self.sessions():
            try:
                if process.name().startswith("sshd"):
                    process.kill()
            except psutil.Error:
                continue

    def close(self):
        self.drop_links()
        self._server.kill()
        self._server.wait()

    def _write_server_config(self):
        folder = self.folder
        (folder / "login").write_text(
            f'echo "$SSH_ORIGINAL_COMMAND" >> {self.commands}\n'
            f"export HOME={self.home} PATH=/usr/bin:/bin SHELL=/bin/sh\n"
            f'cd; . {self.rc}\nexec $SHELL -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/keys\n"
            f"StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"PidFile none\nSetEnv HOME={self.home}\nForceCommand /bin/sh {folder}/login\n"
        )

    def _write_client_config(self):
        folder = self.folder
        (folder / "known").write_text(f"lab {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"Host locked\n IdentityFile {folder}/locked\n"
            f"Host jumped\n ProxyJump far\n"
            f"Host fussy\n RequestTTY force\n RemoteCommand tmux\n"
            f" LocalForward 127.0.0.1:{self.forwarded_port} 127.0.0.1:{self.port}\n"
            f"Host closed\n Port {self.forwarded_port}\n"
            f"Host * !locked\n IdentityFile {folder}/user\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n HostKeyAlias lab\n"
            f" UserKnownHostsFile {folder}/known\n IdentitiesOnly yes\n IdentityAgent none\n"
            f" KexAlgorithms curve25519-sha256\n"
        )
        # ssh finds its config through the password database, not HOME.
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.path = f"{folder}/bin:{os.environ['PATH']}"
