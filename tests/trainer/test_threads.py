"""The script cannot see watchtrain's thread."""


def test_the_script_sees_and_joins_only_its_own_threads(lab):
    done = lab.train("""
        import multiprocessing, threading, watchtrain
        from watchtrain.trainer import session
        watch = watchtrain.start(quiet=True)
        rounds = threading.Semaphore(0)
        def as_a_finalizer_that_logs():
            tasks.remove(as_a_finalizer_that_logs)
            threading.current_thread()
            tasks.append(rounds.release)
        tasks = session.current().sender.tasks
        tasks.append(as_a_finalizer_that_logs)
        rounds.acquire()
        watch.step(1.0)
        print(threading.active_count(), [thread.name for thread in threading.enumerate()])
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join()
    """)
    assert (done.stdout, done.stderr) == ("1 ['MainThread']\n", "")
