"""Keeps the peers from calling home."""

import os
import socket
import subprocess
import sys

QUIET = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_DISABLE_GIT": "true",
    # Its system monitor probes for cloud metadata; these three switch it off.
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "RES_OPTIONS": "attempts:0",
    "OMP_NUM_THREADS": "1",
}


def leave_the_network():
    """Start this script again in a network namespace that has only loopback, unless it is in one."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        if os.environ.get("BENCHMARK_UNSHARED"):
            sys.exit("refusing to run the peers: the network namespace has more than loopback")
        os.environ["BENCHMARK_UNSHARED"] = "1"
        os.execvp("unshare", ["unshare", "-n" if os.geteuid() == 0 else "-rn", *sys.orig_argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(QUIET)
