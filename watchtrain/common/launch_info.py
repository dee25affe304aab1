"""Works out which job and rank this process is, without touching the runs folder, which may hang."""

import collections
import functools
import os
import sys
import time

from watchtrain.common import paths
from watchtrain.common.batch_jobs import detect_job
from watchtrain.common.launchers import RankInfo, find_rank_info
from watchtrain.common.procfs import Process
from watchtrain.common.redaction import mask_command
from watchtrain.common.run_environment import lacks_secret_options
from watchtrain.records.launch import Launch

# Starts the names of the files that count a rank's processes. The id of a process follows, and the file
# may be removed once that process has ended.
START_COUNTER_PREFIX = "starts-"

# Any large odd number of 64 bits would do.
_MODULUS = 0xD1B54A32D192ED03
# A command may list thousands of files, and its first words tell it from another.
_MAX_WORDS = 500

_starts: collections.Counter[int] = collections.Counter()  # by process id, so that a fork begins anew


def detect_launch(name: str) -> Launch:
    info = find_rank_info()
    job = detect_job()
    script = script_name()
    _starts[os.getpid()] += 1
    start = _starts[os.getpid()]
    number = _process_number(info, script)
    # Not the world size: Lightning's first rank may call `start` before it knows of the other ranks.
    collector_key = _digest(info.launcher, info.batch, script, number, start)
    if job:
        run_key = _digest(job.id, job.cluster, script)
    elif info.agent:  # a restart may change the address
        run_key = _digest(os.environ["TORCHELASTIC_RUN_ID"] if info.rendezvous else info.launcher, script)
    else:
        run_key = info.rendezvous and _digest(info.rendezvous, script)
    # Ranks that are started by hand may have had different numbers of tries.
    shared_number = 0 if info.parent_launcher else max(number - 1, 0)
    return Launch(
        collector_key,
        info.rank,
        info.world_size,
        info.node,
        job=job.id[:100] if job else None,
        run_key=run_key,
        launch_key=info.rendezvous and _digest(info.rendezvous, info.world_size, shared_number, start),
        launcher=_digest(info.launcher),
        agent=info.agent,
        step=info.step,
        requeues=job.requeues if job else None,
        command=_digest(mask_command(sys.argv[:_MAX_WORDS])),
        title=_digest(name),
        started=time.monotonic(),
        rank_born=info.root.born,
        job_born=info.root.first_given(job.variable).born if job and job.requeues is None else 0.0,
        scheduler=job.variable if job else "",
        array_id=job.array_id[:100] if job else "",
        rank_pid=info.root.pid,
        lacks_secret_options=lacks_secret_options(),
    )


def script_name() -> str:
    folder, file = os.path.split(sys.argv[0] if sys.argv else "")
    name = os.path.basename(folder) if file == "__main__.py" else file.removesuffix(".py")
    if name == "ipykernel_launcher":
        return "notebook"
    return name if name and not name.startswith("-") else "python"


def _process_number(info: RankInfo, script: str) -> int:
    """Counts from 1 the processes that have run this script as this rank, where there can be several."""
    if info.parent_launcher:
        return _count_start(
            os.getpid(), _counter_name(info.parent_launcher, script, info.rank, info.rendezvous)
        )
    if info.root.pid == os.getpid() or info.root.key == info.launcher:
        return 0
    return _count_start(os.getpid(), _counter_name(info.root, script))


def _counter_name(owner: Process, *subject: object) -> str:
    return f"{START_COUNTER_PREFIX}{owner.pid}-{owner.start_seconds}-{_digest(*subject)}"


@functools.cache
def _count_start(pid: int, name: str) -> int:
    """Once for each `pid`. An append is atomic, and says how many came before it."""
    path = os.path.join(paths.socket_folder(), name)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def _digest(*parts: object) -> str:
    """Importing hashlib would take longer than all else here, and nobody gains from a collision."""
    return f"{int.from_bytes(ascii(parts).encode(), 'big') % _MODULUS:016x}"
