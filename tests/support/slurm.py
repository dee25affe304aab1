"""A real Slurm of one node on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.processes import until
from tests.support.sshd import free_ports

_PATH = f"{os.environ['PATH']}:/usr/sbin"
_ABSENT = [name for name in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(name, path=_PATH)]
MISSING = f"needs {', '.join(_ABSENT)}" if _ABSENT else "Slurm needs root" if os.geteuid() else None


class Slurm:
    def __init__(self):
        # Not under pytest's folder: munge wants its socket's path open to all, and sockets' paths are short.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="slurm", dir="/tmp"))
        folder.chmod(0o755)
        for name in ("state", "spool", "run"):
            (folder / name).mkdir()
        host, (controller_port, node_port) = socket.gethostname().partition(".")[0], free_ports(2)
        settings = {
            "ClusterName": "lab",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": controller_port,
            "SlurmdPort": node_port,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/run/munge.sock,cred_expire=5",  # a requeued job waits that long
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool",
            "SlurmctldPidFile": folder / "run/controller.pid",
            "SlurmdPidFile": folder / "run/node.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "SlurmdParameters": "config_overrides",
            "MailProg": "/bin/true",
            "KillWait": 5,
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=16",
            "PartitionName": "all Nodes=ALL Default=YES",
        }
        (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._daemons = []
        self.call("mungekey", "-c", "-k", folder / "munge.key")
        files = {
            "key-file": "munge.key",
            "socket": "run/munge.sock",
            "pid-file": "run/munge.pid",
            "seed-file": "run/seed",
        }
        self._start("munged", "-F", "-f", *(f"--{option}={folder / name}" for option, name in files.items()))
        until((folder / "run/munge.sock").exists, every=0.02)
        self._start("slurmctld", "-D", "-c")
        self._start("slurmd", "-D")
        until(lambda: self.call("sinfo", "-h", "-o", "%t").strip() == "idle")

    def call(self, *command):
        env = os.environ | self.env | {"PATH": _PATH}
        return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True).stdout

    def submit(self, lab, script, *options):
        """Returns the job's id. Its output goes to `ID.out` in the lab's folder."""
        command = [
            "sbatch",
            "--parsable",
            "--output=%j.out",
            "--open-mode=append",
            *options,
            "--wrap",
            script,
        ]
        return lab.call(command, env=self.env).stdout.strip()

    def wait(self, job):
        until(lambda: not self.call("squeue", "-h", "-j", job), seconds=120, every=0.25)

    def close(self):
        self.call("scancel", "--signal=KILL", "--full", "--partition=all")
        self.call("scancel", "--partition=all")
        with contextlib.suppress(AssertionError):
            until(lambda: not self.call("squeue", "-h"), seconds=15)
        for daemon in reversed(self._daemons):
            for process in (*daemon.children(recursive=True), daemon):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            daemon.wait()
        shutil.rmtree(self.folder)

    def _start(self, *command):
        with open(self.folder / f"{command[0]}.log", "wb") as log:
            env = os.environ | self.env | {"PATH": _PATH}
            self._daemons.append(psutil.Popen(command, env=env, stdout=log, stderr=log, cwd=self.folder))
