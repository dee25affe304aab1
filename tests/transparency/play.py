"""The training script of the matrix.

`play.py SCENARIO WAY` plays one scenario. Without arguments it imports torch once, which takes seconds,
and forks a process for each request on standard input. It imports watchtrain only to use the API.
"""

import gc
import hashlib
import importlib
import json
import os
import pickle
import random
import signal
import sys
import warnings

import numpy as np
import torch
from scenarios import SCENARIOS

# Ends a scenario that hangs before pytest's own limit ends the test, so that its output is shown.
_MAX_SECONDS = 200


class Unwatched:
    """Stands where the script would call the API, in the ways that do not use it."""

    def wrap(self, source, phase=None):
        return source

    def step(self, loss=None):
        pass


def play(name, way):
    signal.alarm(_MAX_SECONDS)
    warnings.simplefilter("default")
    # Since Python 3.12, any thread brings this warning, as docs/inside-the-job.md says.
    warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork", DeprecationWarning)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    scenario = SCENARIOS[name]
    earlier = scenario.before and scenario.before()
    watch = importlib.import_module("watchtrain").start() if way in ("api", "disabled") else Unwatched()
    try:
        scenario.function(watch, earlier) if scenario.before else scenario.function(watch)
    finally:
        print("random state of Python", _digest(random.getstate()))
        print("random state of NumPy", _digest(np.random.get_state()))
        print("random state of torch", _digest(torch.get_rng_state().tolist()))


def _digest(value):
    return hashlib.sha256(pickle.dumps(value)).hexdigest()[:16]


def serve():
    """Answers each list of requests with their exit statuses. Returns a request only in a child."""
    importlib.import_module("torch._dynamo")  # building an optimizer would import it in every child
    gc.freeze()  # or each child would take half a second to exit
    for line in sys.stdin:
        children = []
        for request in json.loads(line):
            child = os.fork()
            if not child:
                return request
            children.append(child)
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]), flush=True)
    sys.exit()


def become(request):
    """Makes this child what a new Python would be with the request's folder and environment."""
    os.chdir(request["folder"])
    for number, (path, mode) in enumerate([(os.devnull, "r"), ("stdout", "w"), ("stderr", "w")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    environment = request["environment"]
    os.environ.update({name: value.replace("{pid}", str(os.getpid())) for name, value in environment.items()})
    if request["way"] == "run":
        sys.path[1:1] = environment["PYTHONPATH"].split(os.pathsep)
        sys.modules.pop("sitecustomize", None)
        try:
            importlib.import_module("sitecustomize")
        except ImportError as error:
            if error.name != "sitecustomize":  # as in the standard library's `site`
                raise


if __name__ == "__main__":
    if sys.argv[1:]:
        play(*sys.argv[1:])
    else:
        request = serve()
        become(request)
        play(request["scenario"], request["way"])
