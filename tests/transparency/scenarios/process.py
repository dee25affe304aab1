"""The process's threads, children, settings and ending are the script's own."""

import atexit
import contextlib
import cProfile
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import warnings

from .registry import scenario
from .training import Job


def _other_threads():
    return [thread for thread in threading.enumerate() if thread is not threading.current_thread()]


@scenario(process="new")
def all_threads_are_joined(watch):
    print("before training", len(_other_threads()))
    Job(watch).fit()
    print(threading.active_count(), [thread.name for thread in threading.enumerate()])
    for thread in _other_threads():
        thread.join(1)
        print(thread.name, "is still alive:", thread.is_alive())


@scenario()
def thread_hooks_see_no_thread(watch):
    threads = set()
    threading.setprofile(lambda *_: threads.add(threading.get_ident()))
    Job(watch).fit()
    print(len(threads), threading.Thread().name)


@scenario()
def all_children_are_awaited(watch):
    Job(watch).fit()
    try:
        print("a child that the script did not start", os.waitpid(-1, os.WNOHANG)[0] >= 0)
    except ChildProcessError:
        if not os.fork():
            os._exit(3)
        with contextlib.suppress(ChildProcessError):
            while True:
                print(os.waitstatus_to_exitcode(os.wait()[1]))


def _values_seen(watch, read):
    """Reads all the time, since a setting may be changed for a moment only, and from another thread."""
    seen = {read()}
    job = Job(watch)
    for batch in job.batches():
        job.step(*batch)
        end = time.monotonic() + 0.03
        while time.monotonic() < end:
            seen.add(read())
    return sorted(seen)


@scenario()
def switch_interval(watch):
    print(_values_seen(watch, sys.getswitchinterval))


@scenario(before=lambda: sys.setswitchinterval(0.02))
def switch_interval_of_the_script(watch, _):
    print(_values_seen(watch, sys.getswitchinterval))


def _collector_settings():
    return gc.isenabled(), gc.get_threshold(), gc.get_debug()


@scenario(before=lambda: gc.set_threshold(900, 9, 9))
def garbage_collector_on(watch, _):
    print(_values_seen(watch, _collector_settings))


@scenario(before=gc.disable)
def garbage_collector_off(watch, _):
    collections = [generation["collections"] for generation in gc.get_stats()]
    print(_values_seen(watch, _collector_settings))
    print(collections == [generation["collections"] for generation in gc.get_stats()])


def _settings():
    umask = os.umask(0)
    os.umask(umask)
    return {
        **{f"handler of {number}": signal.getsignal(number) for number in signal.Signals},
        "blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, sys.gettrace(), sys.getprofile()),
        "fault handler": faulthandler.is_enabled(),
        "recursion limit": sys.getrecursionlimit(),
        "streams": (sys.stdin, sys.stdout, sys.stderr),
        "search path": list(sys.path),
        "folder": os.getcwd(),
        "umask": umask,
        "niceness": os.nice(0),
        "process group": os.getpgrp(),
    }


def _print_changes(before, after):
    print("changed:", [name for name in sorted({*before, *after}) if before.get(name) != after.get(name)])


@scenario(before=_settings)
def signal_handlers_and_other_settings(watch, before):
    Job(watch).fit()
    _print_changes(before, _settings())


@scenario(before=lambda: dict(os.environ))
def environment(watch, before):
    Job(watch).fit()
    _print_changes(before, os.environ)


@scenario(before=lambda: list(warnings.filters))
def warning_filters(watch, before):
    Job(watch).fit()
    print([one for one in warnings.filters if one not in before], len(warnings.filters) - len(before))
    for _ in range(2):
        # Python shows it again if the filters were touched in between, even if they were put back.
        warnings.warn("shown once", stacklevel=1)
        Job(watch).fit(epochs=2)


@scenario(before=lambda: warnings.simplefilter("error"))
def warnings_as_errors(watch, _):
    Job(watch).fit()


@scenario()
def blocked_signal_waits_for_the_script(watch):
    job = Job(watch).fit(epochs=2)
    # The kernel gives a signal to any thread that has not blocked it, and this one would end the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    job.fit(epochs=2)
    print(signal.sigwait([signal.SIGUSR1]))


@scenario()
def profiler_and_tracer(watch):
    def trace(*_):
        return trace

    job = Job(watch)
    cProfile.Profile().runcall(job.fit, 2)
    sys.settrace(trace)
    job.fit(epochs=2)
    print(sys.gettrace() is trace)
    sys.settrace(None)


@scenario(status=7)
def exit_with_a_status(watch):
    atexit.register(print, "at exit")
    Job(watch).fit(epochs=2)
    sys.exit(7)


@scenario(status=1)
def uncaught_exception(watch):
    Job(watch).fit(epochs=2)
    raise ValueError("the script's own")


@scenario(status=-signal.SIGINT)
def ctrl_c(watch):
    Job(watch).fit(epochs=2)
    signal.raise_signal(signal.SIGINT)


@scenario(status=-signal.SIGTERM)
def terminated(watch):
    Job(watch).fit()
    sys.stdout.flush()
    signal.raise_signal(signal.SIGTERM)


@scenario(status=5)
def exit_without_cleanup(watch):
    Job(watch).fit()
    sys.stdout.flush()
    os._exit(5)
