"""Finds watchtrain's own faults, which it survives, in what a watched job left behind."""

import os
import re

import watchtrain
from watchtrain.records.lifecycle import CheckFailed, Notice
from watchtrain.runs.sources import load

_PACKAGE_FOLDER = os.path.dirname(watchtrain.__file__) + os.sep


def load_runs(runs_folder):
    return [load(str(folder)) for folder in {stream.parent for stream in runs_folder.glob("*/*.wt")}]


def faults_in_output(errors, script_name):
    """`errors` is the standard error of a job that ran with WATCHTRAIN_DEBUG=1."""
    yield from re.findall(r"watchtrain: a fault of ours.*", errors)
    for traceback in errors.split("Traceback (most recent call last):")[1:]:
        files = re.findall(r'File "(.+)", line \d+', traceback)
        ours = [file for file in files if file.startswith(_PACKAGE_FOLDER)]
        # The script's own exception may pass through a hook on its way up.
        through_script = any(os.path.basename(file) == script_name for file in files)
        if ours and (files[0] in ours or files[-1] in ours or not through_script):
            yield f"a traceback through {ours[-1]}"


def faults_in_runs(runs):
    for run in runs:
        for rank in run.ranks.values():
            for failed in rank.facts(CheckFailed):
                yield f"the check for {failed.subject} failed with {failed.error}"
        for host in run.hosts:
            yield from (notice.text for notice in host.facts(Notice) if notice.text)
        if run.dropped:
            yield f"{run.dropped} steps were dropped"
