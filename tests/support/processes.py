"""Real training scripts and the real command."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time

import psutil

WATCHTRAIN = [sys.executable, "-m", "watchtrain"]


def until(condition, seconds=60, every=0.1):
    """Wait for a true value and return it. The limit only stops a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)
    return result


class Lab:
    """A folder with a runs folder of its own, which ends the processes that it started."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = folder / "runs"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WATCHTRAIN_")}
        self.env = inherited | {
            "WATCHTRAIN_DIR": str(self.runs),
            "HOME": str(folder),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        }
        self._started = []

    def write(self, source, name="train.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def spawn(self, command, env=None, **options):
        """Start a command. A value of None in `env` unsets the variable."""
        env = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = psutil.Popen(list(map(str, command)), cwd=self.folder, env=env, **pipes | options)
        self._started.append(process)
        return process

    def call(self, command, status=0, stdin="", **options):
        """Run a command to its end. A `status` of None accepts any."""
        process = self.spawn(command, **options)
        out, err = process.communicate(stdin, timeout=200)
        assert status in (None, process.returncode), f"exit status {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def start(self, source, *arguments, **options):
        return self.spawn([sys.executable, self.write(source), *arguments], **options)

    def train(self, source, *arguments, **options):
        return self.call([sys.executable, self.write(source), *arguments], **options)

    def cli(self, *arguments, **options):
        return self.call([*WATCHTRAIN, *arguments], **options)

    def report(self, *arguments):
        """The JSON report, or None while there is no run."""
        done = self.cli("report", "--json", *arguments, status=None)
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout) if done.stdout else None

    def finding(self, kind, active=True):
        """Wait until the report lists this kind."""

        def found():
            findings = (self.report() or {}).get("findings", [])
            return next((item for item in findings if (item["kind"], item["active"]) == (kind, active)), None)

        return until(found, every=0.5)

    def load(self):
        """The state of the only run."""
        from watchtrain.runs.sources import load

        (folder,) = [path for path in self.runs.iterdir() if any(path.glob("*.wt"))]
        return load(str(folder))

    def collectors(self):
        """The collectors that this lab's scripts started."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if "watchtrain.collector" in process.cmdline() and any(
                    word.startswith(str(self.folder)) for word in process.environ().values()
                ):
                    found.append(process)
        return found

    def close(self):
        doomed = []
        for process in self._started:
            with contextlib.suppress(psutil.Error):
                doomed += [*process.children(recursive=True), process] if process.poll() is None else []
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        # Collectors tidy up after their trainers, if they get the time.
        for process in psutil.wait_procs(self.collectors(), timeout=1)[1]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for process in self._started:
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(OSError):
                    pipe.close()
            process.wait()
