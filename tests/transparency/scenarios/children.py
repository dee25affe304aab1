"""Loader workers do what they would unwatched, and other children hold nothing of watchtrain's."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import threading
import time

from .registry import HOOKS_ONLY, scenario
from .training import Job, new_dataset, new_loader


def _count_threads():
    time.sleep(0.2)  # a thread that is being started gets the time to show itself
    return threading.active_count(), len(sys._current_frames())


def _print_threads():
    print("threads in the child", _count_threads(), flush=True)


def _list_threads(_):
    print("threads in the worker", [thread.name for thread in threading.enumerate()], flush=True)


def _train_with_workers(watch, method, **options):
    loader = new_loader(shuffle=True, num_workers=1, multiprocessing_context=method, **options)
    return Job(watch, loader=loader).fit(epochs=2)


def _use_a_pool(method):
    context = multiprocessing.get_context(method)
    sys.stdout.flush()
    with context.Pool(1) as pool:
        print("threads in the pool", pool.apply(_count_threads))


@scenario()
def forked_workers(watch):
    _train_with_workers(watch, "fork")


@scenario()
def persistent_workers(watch):
    _train_with_workers(watch, "fork", persistent_workers=True, worker_init_fn=_list_threads)


@scenario()
def exception_in_a_worker(watch):
    job = Job(watch).fit(epochs=2)
    job.loader = new_loader(new_dataset(), sampler=[0, 64], num_workers=1, multiprocessing_context="fork")
    try:
        job.fit()
    except IndexError as error:
        print(error)


@scenario()
def forked_pool_process_and_executor(watch):
    job = Job(watch).fit(epochs=2)
    _use_a_pool("fork")
    context = multiprocessing.get_context("fork")
    process = context.Process(target=_print_threads)
    process.start()
    process.join()
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        print("threads in the executor", executor.submit(_count_threads).result())
    job.fit(epochs=2)


@scenario()
def fork_at_every_step(watch):
    job = Job(watch)
    statuses = set()
    for batch in job.batches(2):
        job.step(*batch)
        child = os.fork()
        if not child:
            job.step(*batch)
            os._exit(len(sys._current_frames()))
        statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    print(statuses)


@scenario()
def python_as_a_subprocess(watch):
    Job(watch).fit(epochs=2)
    sys.stdout.flush()
    program = "import sys, time; time.sleep(0.2); print(len(sys._current_frames()), sys.path); sys.exit(3)"
    print(subprocess.run([sys.executable, "-c", program]).returncode)


def _start_children_anew(watch, method):
    _train_with_workers(watch, method, persistent_workers=True)
    _use_a_pool(method)


@scenario(process="new")
def spawned_workers_and_pool(watch):
    _start_children_anew(watch, "spawn")


@scenario(ways=HOOKS_ONLY, process="new, without watchtrain")
def spawn_after_pythonpath_is_set(watch):
    Job(watch).fit(epochs=2)
    os.environ["PYTHONPATH"] = os.getcwd()
    _start_children_anew(watch, "spawn")


@scenario(ways=HOOKS_ONLY, process="new, without watchtrain")
def forkserver_after_pythonpath_is_removed(watch):
    os.environ.pop("PYTHONPATH", None)
    _start_children_anew(watch, "forkserver")
