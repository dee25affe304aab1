"""The collector reads the source, and stores little of it. Every secret here is made up."""

import json
import os
import time

from tests.support.processes import until
from watchtrain.collector.source_text import SourceTexts
from watchtrain.common.source_files import SourceFiles
from watchtrain.records.lifecycle import Plan, Trainer
from watchtrain.records.observations import VariableUse
from watchtrain.records.stacks import Frame, Stack
from watchtrain.trainer.endings.exceptions import ending_for


def test_relative_names_start_at_the_trainers_folder(tmp_path):
    (tmp_path / "a.py").write_bytes("# coding: latin-1\nété = 1\f\r\nb = 2\n".encode("latin-1"))
    assert SourceFiles(str(tmp_path), time.time()).lines("a.py")[1:] == ("été = 1\f\n", "b = 2\n")


def test_a_file_that_was_replaced_by_an_older_one_gives_no_text(tmp_path):
    (tmp_path / "a.py").write_text("a = 1\n")
    os.utime(tmp_path / "a.py", (0, 0))
    assert SourceFiles(str(tmp_path), time.time() - 60).lines("a.py") == ()


def test_a_file_that_hangs_costs_only_its_own_text(tmp_path):
    (tmp_path / "good.py").write_text("step()  # a comment\n")
    os.mkfifo(tmp_path / "hung.py")
    texts = SourceTexts()
    texts.receive([Trainer(0, 1, 1, time.time(), folder=str(tmp_path))])
    stack = Stack(0, 1, False, (Frame("hung.py", 1, "f", True), Frame("good.py", 1, "f", True)))
    until(lambda: [frame.text for frame in texts.complete(stack).frames] == ["", "step()"])
    os.close(os.open(tmp_path / "hung.py", os.O_WRONLY))


def test_names_from_the_script_are_masked():
    holder = "cache['https://host/a.tar?sig=swordfish']"
    leak = VariableUse(0, holder, written=holder)
    for item in (leak, Plan(0, "sweep token=swordfish")):
        assert "swordfish" not in str(SourceTexts().complete(item))


def test_a_crash_in_code_on_a_hung_mount_is_stored(lab):
    os.mkfifo(lab.folder / "hung.py")
    source = """
        import sys, watchtrain
        sys.excepthook = print  # Python's own would read the file
        watchtrain.start().step(1.0)
        exec(compile("import time; time.sleep(1.5); 1 / 0", "hung.py", "exec"))
        """
    lab.train(source, status=1)
    until(lambda: not lab.collectors())
    frames = lab.load().lead.ending.failure.frames
    assert [(frame.text[:5], frame.short_place) for frame in frames] == [
        ("exec(", "train.py:5"),
        ("", "hung.py:1"),
    ]


def test_an_edit_during_the_run_gives_no_wrong_line(lab):
    source = """
        import time, watchtrain
        time.sleep(0.05)
        open(__file__, "w").write("edited()\\n" * 20)
        watchtrain.start().step(1.0)
        1 / 0
        """
    lab.train(source, status=1)
    until(lambda: not lab.collectors())
    failure = lab.load().lead.ending.failure
    assert (failure.frames[-1].line, failure.frames[-1].text) == (6, "")
    assert "edited" not in failure.traceback


def test_the_trainer_opens_no_source_file(lab):
    source = """
        import atexit, linecache, sys, time
        opened = []
        atexit.register(lambda: print(opened, list(linecache.cache)))
        import watchtrain
        sys.addaudithook(lambda event, args: event == "open" and args[0] == __file__ and opened.append(args))
        sys.excepthook = lambda *_: None
        watchtrain.start().step(1.0)
        time.sleep(1.5)
        1 / 0
        """
    assert lab.train(source, status=1).stdout == "[] []\n"
    report = lab.report()
    assert report["lines"][0]["text"] == "time.sleep(1.5)"
    assert "line 10, in <module>\n    1 / 0\nZeroDivisionError" in report["run"]["traceback"]


def test_no_way_out_carries_a_secret(lab):
    source = """
        import os, sys, traceback, watchtrain
        os.environ["DB_PASSWORD"] = "swordfish1"
        watchtrain.start("nightly token=swordfish2", on_finding="cat > told.json").step(1.0)
        def fetch(key):
            raise OSError("Max retries exceeded with url: /a.tar?X-Amz-Signature=" + key)
        try:
            fetch("swordfish3") or dict(password="swordfish4")  # swordfish5
        except OSError as cause:
            neighbour = "swordfish6"
            error = RuntimeError(f"{os.environ['DB_PASSWORD']} {sys.argv[2]}\\n{traceback.format_exc()}")
            error.__notes__ = ["sent with api_key=swordfish8"]
            raise error from cause
        """
    done = lab.train(source, "--token", "swordfish7", status=1)
    until(lambda: not lab.collectors())
    said = [line for line in done.stderr.splitlines() if line.startswith("watchtrain:")]
    told = (lab.folder / "told.json").read_text()
    stored = [path.read_bytes() for path in lab.runs.rglob("*") if path.is_file()]
    assert said and json.loads(told)["kind"] == "crash"
    assert "swordfish" not in str([said, told, stored])
    traceback = lab.report()["run"]["traceback"]
    assert "direct cause" in traceback and "sent with api_key=***" in traceback
    assert traceback.count('fetch("***") or dict(password="***")') == 2


def test_an_exception_is_asked_for_its_message_once_and_may_refuse():
    calls = []

    class Awkward(Exception):
        def __str__(self):
            calls.append(self)
            raise SystemExit

    error = Awkward()
    error.__context__ = error
    failure = ending_for(0, 0.0, error).failure
    assert (failure.type, len(calls)) == ("Awkward", 1)
