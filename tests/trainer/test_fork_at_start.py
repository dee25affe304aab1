SCRIPT = """
    import os, signal, sys, threading
    import watchtrain

    halfway, forked = threading.Event(), threading.Event()

    def pause_in_import(frame, *_):
        if frame.f_code.co_filename.endswith("trainer/recorder.py"):
            sys.setprofile(None)
            halfway.set()
            forked.wait()

    threading.setprofile(pause_in_import)
    threading.Thread(target=watchtrain.start).start()
    halfway.wait()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        watchtrain.start().step(1.0)
        os._exit(0)
    forked.set()
    print(os.waitpid(child, 0)[1])
"""


def test_a_child_that_is_forked_while_a_run_begins_does_not_hang(lab):
    done = lab.train(SCRIPT)
    assert done.stdout == "0\n"
    assert "training goes on unwatched" in done.stderr
