"""What a trainer says about itself. Of the environment, only the variables listed here are stored."""

import os
import sys

from watchtrain.common import user_code
from watchtrain.common.redaction import mask_command
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Trainer
from watchtrain.trainer import IMPORT_TIME

STORED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NCCL_P2P_DISABLE",
    "NCCL_IB_DISABLE",
    "SLURM_CPUS_PER_TASK",
    "SLURM_MEM_PER_NODE",
    "SLURM_JOB_PARTITION",
    "TORCHELASTIC_MAX_RESTARTS",
    "TORCHELASTIC_RESTART_COUNT",
)
_LIBRARIES = ("torch", "lightning", "pytorch_lightning", "transformers", "accelerate", "jax", "keras")


def introduce(launch: Launch, now: float) -> Trainer:
    settings = {"python": sys.version.split()[0]}
    if hasattr(os, "sched_getaffinity"):
        settings["cpu_affinity"] = f"{len(os.sched_getaffinity(0))} of {os.cpu_count()}"
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__dict__", {}).get("__version__"):
            settings[name] = str(version)
    settings |= {name: os.environ[name] for name in STORED_VARIABLES if name in os.environ}
    command = mask_command(sys.argv)
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    # At a prompt, modules are edited and loaded again between runs.
    code_time = now if user_code.ipython_shell() or hasattr(sys, "ps1") else IMPORT_TIME
    return Trainer(
        launch.rank,
        launch.world_size,
        os.getpid(),
        now,
        command,
        folder,
        settings,
        _file(1),
        _file(2),
        code_time=code_time,
    )


def _file(descriptor: int) -> str | None:
    link = f"/proc/self/fd/{descriptor}"
    return os.readlink(link) if os.path.isfile(link) else None
