"""Works out which job and rank this process is, without touching the runs folder, which may hang."""

import collections
import functools
import os
import sys
import time

from watchtrain.common import paths
from watchtrain.common.batch_jobs import detect_job
from watchtrain.common.launchers import Place, find_place
from watchtrain.common.procfs import Process
from watchtrain.common.redaction import mask_command
from watchtrain.records.launch import Launch

# In the socket folder, followed by the id of the process whose end makes the file useless.
TALLY_PREFIX = "starts-"

_MODULUS = 0xD1B54A32D192ED03
_MAX_WORDS = 500

_starts: collections.Counter[int] = collections.Counter()  # by process id, so that a fork begins anew


def detect_launch(name: str) -> Launch:
    place = find_place()
    job = detect_job()
    script = script_name()
    _starts[os.getpid()] += 1
    start = _starts[os.getpid()]
    turn = _turn(place, script)
    # Lightning's first rank may call `start` before it knows of the others, which must find the same seat.
    seat = _digest(place.launcher, place.batch, script, turn, start)
    if job:
        family = _digest(job.id, job.cluster, script)
    elif place.agent:  # a restart may change the address
        family = _digest(os.environ["TORCHELASTIC_RUN_ID"] if place.meeting else place.launcher, script)
    else:
        family = place.meeting and _digest(place.meeting, script)
    # Ranks that are started by hand may have had different numbers of tries.
    shared_turn = 0 if place.repeater else max(turn - 1, 0)
    return Launch(
        seat,
        place.rank,
        place.world_size,
        place.node,
        job=job.id[:100] if job else None,
        family=family,
        group=place.meeting and _digest(place.meeting, place.world_size, shared_turn, start),
        launcher=_digest(place.launcher),
        agent=place.agent,
        step=place.step,
        requeues=job.requeues if job else None,
        command=_digest(mask_command(sys.argv[:_MAX_WORDS])),
        title=_digest(name),
        started=time.monotonic(),
        rank_born=place.root.born,
        job_born=place.root.first_given(job.variable).born if job and job.requeues is None else 0.0,
        scheduler=job.variable if job else "",
        array_id=job.array_id[:100] if job else "",
    )


def script_name() -> str:
    folder, file = os.path.split(sys.argv[0] if sys.argv else "")
    name = os.path.basename(folder) if file == "__main__.py" else file.removesuffix(".py")
    if name == "ipykernel_launcher":
        return "notebook"
    return name if name and not name.startswith("-") else "python"


def _turn(place: Place, script: str) -> int:
    """Counts from 1 the processes that have run this script as this rank, where there can be several."""
    if place.repeater:
        return _tally(os.getpid(), _tally_name(place.repeater, script, place.rank, place.meeting))
    if place.root.pid == os.getpid() or place.root.key == place.launcher:
        return 0
    return _tally(os.getpid(), _tally_name(place.root, script))


def _tally_name(owner: Process, *subject: object) -> str:
    return f"{TALLY_PREFIX}{owner.pid}-{owner.ticks}-{_digest(*subject)}"


@functools.cache
def _tally(pid: int, name: str) -> int:
    """Once for each `pid`. An append is atomic, and says how many came before it."""
    path = os.path.join(paths.socket_folder(), name)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def _digest(*parts: object) -> str:
    """Importing hashlib would take longer than all else here, and nobody gains from a collision."""
    return f"{int.from_bytes(ascii(parts).encode(), 'big') % _MODULUS:016x}"
