"""Which rank this process is, as each kind of launcher says it. Nothing here uses the network."""

import itertools
import os
import sys
from typing import NamedTuple

from watchtrain.common.batch_jobs import SLURM, detect_job, whole_number
from watchtrain.common.procfs import Process, is_contained, process_space

_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)
_MPI_JOB_VARIABLES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri", "PALS_APID")
_HYDRA_OPTIONS = ("--control-port", "--upstream-host", "--upstream-port")
# Slurm numbers its batch, extern and interactive steps from the top of 32 bits.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_LOOPBACK = ("localhost", "127.", "::1", "0.0.0.0")


class RankInfo(NamedTuple):
    """A process's place in a launch."""

    rank: int
    world_size: int
    node: int  # if the launcher does not number nodes, the number of one of this node's ranks
    launcher: str  # ranks under one launcher share a collector
    root: Process  # what the launcher started for this rank: the trainer, or a wrapper around it
    rendezvous: str = ""  # what other nodes know the launch by; "" if there are none
    batch: int = 0  # tells apart the launches of one launcher
    agent: int = 0
    step: str = ""
    parent_launcher: Process | None = None  # a launcher that may start this rank again, and not as a restart


def find_rank_info() -> RankInfo:
    """The innermost launcher counts: torchrun's ranks inherit srun's variables."""
    me = Process(os.getpid())
    for kind in (_spawn, _torchrun, _deepspeed, _mpi, _srun, _lightning, _by_hand):
        if info := kind(me):
            return info
    return RankInfo(0, 1, 0, me.key, me)


def _spawn(me: Process) -> RankInfo | None:
    """torch.multiprocessing.spawn calls `_wrap(function, index, ...)` in each child."""
    processes = sys.modules.get("multiprocessing.process")
    child = processes.current_process() if processes else None
    target = getattr(child, "_target", None)
    if (
        processes is None
        or child is None
        or getattr(target, "__module__", "") != "torch.multiprocessing.spawn"
    ):
        return None
    if "TORCHELASTIC_RUN_ID" in os.environ and not me.was_given("TORCHELASTIC_RUN_ID"):
        return None  # torchrun's own agent spawned it
    index = child._args[1]
    parent = Process(processes.parent_process().pid)
    known = _process_group() or (None if me.was_given("RANK") else _pair("RANK", "WORLD_SIZE"))
    rank, size = known or (index, max(whole_number("WORLD_SIZE") or 0, index + 1))
    rendezvous = _address() if known else ""
    return RankInfo(
        rank, size, max(rank - index, 0), parent.key, me, rendezvous, batch=child._identity[-1] - index
    )


def _torchrun(me: Process) -> RankInfo | None:
    known = _pair("RANK", "WORLD_SIZE")
    if known is None or "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    root = me.first_given("RANK", "TORCHELASTIC_RUN_ID")
    alone = whole_number("LOCAL_WORLD_SIZE") == known[1]
    rendezvous = "" if alone else f"{os.environ['TORCHELASTIC_RUN_ID']} {_address()}"
    node = whole_number("GROUP_RANK") or 0
    restarts = whole_number("TORCHELASTIC_RESTART_COUNT") or 0
    # A notebook is the agent of one launch after another, each with its own folder of logs.
    logs = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("attempt_")[0]
    launcher = f"{Process(root.parent).key} {logs}"
    return RankInfo(*known, node, launcher, root, rendezvous, batch=restarts, agent=root.parent)


def _deepspeed(me: Process) -> RankInfo | None:
    """DeepSpeed runs a launcher on each node, which gives the node's number as CROSS_RANK."""
    known = _pair("RANK", "WORLD_SIZE")
    nodes = _pair("CROSS_RANK", "CROSS_SIZE")
    if known is None or nodes is None or not me.was_given("CROSS_RANK"):
        return None
    root = me.first_given("RANK", "CROSS_RANK")
    return RankInfo(*known, nodes[0], Process(root.parent).key, root, _address() if nodes[1] > 1 else "")


def _mpi(me: Process) -> RankInfo | None:
    for rank_variable, size_variable, local_size_variable in _MPI_VARIABLES:
        known = _pair(rank_variable, size_variable)
        if known and known[1] > 1 and _agrees(known):
            if rank_variable == "PMI_RANK" and (task := _srun(me)) and task[:2] == known:
                return task  # srun --mpi=pmi2
            root = me.first_given(rank_variable, size_variable)
            parent = Process(root.parent)
            marks = [os.environ[name] for name in _MPI_JOB_VARIABLES if name in os.environ]
            launcher = f"{process_space()} {marks}" if marks else parent.key
            marks += [word for option, word in itertools.pairwise(parent.command) if option in _HYDRA_OPTIONS]
            if whole_number(local_size_variable) == known[1] and not is_contained():
                return RankInfo(*known, 0, launcher, root)
            return RankInfo(*known, known[0], launcher, root, f"mpi {marks}")
    return None


def _srun(me: Process) -> RankInfo | None:
    step = whole_number("SLURM_STEP_ID")
    known = _pair(
        "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
    )
    if step is None or step >= _FIRST_SPECIAL_STEP:
        return None
    if known is None or known[1] == 1 or not _agrees(known) or not _is_in_slurm_task(me):
        return None
    root = me.first_given("SLURM_PROCID", "SLURM_STEP_ID")
    name = f"{whole_number(SLURM)}.{step}"
    node = whole_number("SLURM_NODEID") or 0
    # Not by the parent process, which a container runtime gives each task anew.
    info = RankInfo(*known, node, f"{process_space()} {name} {node}", root, f"step {step}", step=name)
    if is_contained():  # maybe alone in there, with a collector of its own
        return info._replace(node=info.rank)
    return info._replace(rendezvous="") if whole_number("SLURM_STEP_NUM_NODES") == 1 else info


def _is_in_slurm_task(me: Process) -> bool:
    """False below a batch script or an interactive shell, which may have all the variables of a task.

    Slurm never unsets a variable: a batch script keeps the step of whoever submitted it, and a step
    keeps SLURM_PTY_PORT of the shell that started it. So the processes themselves must tell.
    """
    job = detect_job()
    if job and job.variable != SLURM:
        return False
    task = Process(whole_number("SLURM_TASK_PID") or me.pid)
    # Slurm runs its own copy of a batch script, below a daemon with the title `slurmstepd: [12.batch]`.
    if any(word.endswith("/slurm_script") for word in task.command[:3]):
        return False
    if Process(task.parent).command[0].rstrip().endswith(".batch]"):
        return False
    # Only --pty gives a task a terminal, and an interactive shell gives each command a process group.
    on_terminal = "SLURM_PTY_PORT" in os.environ and (task.has_terminal or me.has_terminal)
    return not on_terminal or os.getpgrp() == whole_number("SLURM_TASK_PID")


def _lightning(me: Process) -> RankInfo | None:
    """The script itself becomes its node's first rank, and starts itself again for the others."""
    local = whole_number("LOCAL_RANK")
    size = whole_number("WORLD_SIZE")
    node = whole_number("NODE_RANK")
    if local is None or size is None or node is None or me.was_given("RANK"):
        return None
    # Ray Train sets the same variables in workers that are siblings, and RANK and LOCAL_WORLD_SIZE too.
    # Lightning sets RANK only for DeepSpeed, and never LOCAL_WORLD_SIZE.
    is_loaded = "lightning.fabric" in sys.modules or "lightning_fabric" in sys.modules
    if "RANK" in os.environ and ("LOCAL_WORLD_SIZE" in os.environ or not is_loaded):
        return None
    first = Process(me.parent) if local else me
    rank = (_process_group() or (local, size))[0]
    if node and not _process_group():
        # The ranks on the nodes before this one cannot be counted yet.
        return RankInfo(local, size, 0, first.key, first)
    return RankInfo(rank, size, node, first.key, first, _address())


def _by_hand(me: Process) -> RankInfo | None:
    """RANK and WORLD_SIZE from a shell, a pod or another launcher, or only a process group."""
    known = _process_group() or _pair("RANK", "WORLD_SIZE")
    if known is None or known[1] == 1:
        return None
    processes = sys.modules.get("multiprocessing.process")
    parent = processes.parent_process() if processes else None
    shared = parent is not None or "LOCAL_RANK" in os.environ
    launcher = Process(parent.pid if parent else me.parent)
    rendezvous = _address() or (
        f"job {os.environ['SLURM_JOB_ID']}" if "SLURM_JOB_ID" in os.environ else launcher.key
    )
    if shared:
        # One parent, such as Ray's, may have the ranks of several launches below it.
        return RankInfo(
            *known, known[0], f"{launcher.key} {rendezvous}", me, rendezvous, parent_launcher=launcher
        )
    return RankInfo(*known, known[0], me.key, me, rendezvous)


def _pair(rank_variable: str, size_variable: str) -> tuple[int, int] | None:
    rank = whole_number(rank_variable)
    size = whole_number(size_variable)
    return (rank, size) if rank is not None and size is not None and rank < size else None


def _agrees(known: tuple[int, int]) -> bool:
    """A task that has started ranks of its own is no rank itself."""
    return (_process_group() or _pair("RANK", "WORLD_SIZE") or known) == known


def _process_group() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _address() -> str:
    """Where the ranks meet, or "".

    A loopback address stands for this host's name: two hosts' are two places, and a master that calls
    itself localhost, as under Kubeflow 1.3, meets the workers that call it by name.
    """
    host = os.environ.get("MASTER_ADDR")
    port = os.environ.get("MASTER_PORT")
    if not host and _process_group():
        store = sys.modules["torch.distributed.distributed_c10d"]._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        host = getattr(store, "host", None) or getattr(store, "path", None)
        port = getattr(store, "port", None)
    if not host:
        return ""
    return f"{os.uname().nodename if host.startswith(_LOOPBACK) else host}:{port}"
