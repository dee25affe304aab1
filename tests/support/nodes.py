"""Hosts made of namespaces. Each has its own name, network, process ids, sockets and clock."""

import functools
import os
import shutil
import subprocess

from tests.support.processes import until
from watchtrain.common import paths

_UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount", "--mount-proc", "--kill-child"]
_SKEW = """
import os, time
skew, real, real_ns = float(os.environ["CLOCK_SKEW"]), time.time, time.time_ns
time.time, time.time_ns = (lambda: real() + skew), (lambda: real_ns() + int(skew * 1e9))
"""


@functools.cache
def why_missing():
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return "needs unshare, nsenter and ip"
    probe = [*_UNSHARE, "ip", "link", "add", "name", "one", "type", "veth", "peer", "name", "two"]
    return "may not create namespaces" if subprocess.run(probe, capture_output=True).returncode else None


class Node:
    def __init__(self, lab, name, skew_seconds=0):
        self._lab = lab
        sockets = paths.socket_folder()
        setup = f"hostname {name}; ip link set lo up; mount -t tmpfs -o mode=700 none {sockets}; echo up"
        holder = lab.spawn([*_UNSHARE, "sh", "-ec", f"{setup}; exec cat"])
        assert holder.stdout.readline() == "up\n", holder.stderr.read()
        (self._init,) = holder.children()
        skewing = lab.write(_SKEW, "skew/sitecustomize.py").parent
        self._env = {
            "PYTHONPATH": str(skewing),
            "CLOCK_SKEW": str(skew_seconds),
            "GLOO_SOCKET_IFNAME": "wire",
        }

    def spawn(self, command, env=None, **options):
        enter = [
            "nsenter",
            "-t",
            self._init.pid,
            "--net",
            "--uts",
            "--pid",
            "--mount",
            f"--wd={self._lab.folder}",
        ]
        return self._lab.spawn([*enter, *command], env=self._env | (env or {}), **options)

    def connect(self, other):
        """This one becomes 10.0.0.1 and the other 10.0.0.2, on a wire that leads nowhere else."""
        ends = f"name wire netns {self._init.pid} type veth peer name wire netns {other._init.pid}"
        subprocess.run(["ip", "link", "add", *ends.split()], check=True)
        for number, node in enumerate((self, other), 1):
            setup = f"ip address add 10.0.0.{number}/24 dev wire; ip link set wire up"
            assert node.spawn(["sh", "-ec", setup]).wait() == 0

    def pull_the_plug(self):
        self._init.kill()
        until(lambda: not self._init.is_running())


def let_time_pass(folder, pattern, seconds):
    """Make files look as if they were last written that much earlier."""
    for path in folder.glob(pattern):
        os.utime(path, (path.stat().st_atime, path.stat().st_mtime - seconds))
