"""The API in real processes. Where time matters the scripts sleep, and only lower bounds are checked."""

import math
import sys

import numpy as np
import pytest

from tests.support.processes import until
from watchtrain.model import timing
from watchtrain.records import tables


def values(run, name):
    curve = run.curve(name)
    return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))


def warnings_in(done):
    return [line for line in done.stderr.splitlines() if line.startswith("watchtrain:")]


QUIET = {"WATCHTRAIN_QUIET": "1"}


def test_numbers_of_every_kind_are_kept_and_nothing_else_stays_alive(lab):
    done = lab.train(
        """
        import decimal, gc, weakref, numpy as np, torch, watchtrain
        watch = watchtrain.start()
        weight = torch.ones(1, requires_grad=True)
        for value in (1, True, 0.1, np.float32(0.5), np.int64(3), np.array([[4.0]]), decimal.Decimal(5),
                      torch.tensor(6), torch.tensor([7.0], dtype=torch.bfloat16), torch.tensor(8 + 0j),
                      weight * 9, float("nan"), torch.tensor(-float("inf"))):
            watch.step(value)
        gc.disable()
        for batch in watch.wrap(torch.ones(3) for _ in range(2)):
            loss = (batch * weight).sum()
            watch.step(loss)
            loss.data /= 4
            held = weakref.ref(batch), weakref.ref(loss)
            del batch, loss
            assert [ref() for ref in held] == [None, None]
        for _ in range(3):
            meta = torch.ones(1, device="meta")
            watch.step(vector=torch.ones(2), text="high", empty=None, meta=meta, fine=1)
        """,
        env=QUIET | {"WATCHTRAIN_MUTE": "non-finite"},
    )
    run = lab.load()
    expected = [1, 1, 0.1, 0.5, 3, 4, 5, 6, 7, 8, 9, math.nan, -math.inf, 3, 3]
    np.testing.assert_array_equal(run.curve("loss").values, expected)
    assert values(run, "fine") == {16: 1, 17: 1, 18: 1}
    assert [line.split("'")[1] for line in warnings_in(done)] == ["vector", "text", "meta"]


def test_steps_logs_and_resumes_without_torch(lab):
    lab.train("""
        import sys, watchtrain
        watch = watchtrain.start("named", total_steps=200)
        watch.log(val_loss=9.0)
        watch.step(1.0, step=100)
        watch.step(2.0, lr=0.5)
        watch.log({"val/top1": 1.0}, val_loss=3.0)
        watch.log(val_loss=4.0)
        watch.step(3.0, step=50)
        watch.finish()
        watch.step(4.0), watch.log(late=1), watch.finish()
        with watch.phase("validation"):
            assert list(watch.wrap([1, 2])) == [1, 2]
        assert not {"torch", "numpy", "psutil", "textual", "msgspec"} & set(sys.modules)
    """)
    run = lab.load()
    assert (run.name, run.total_steps, run.state, run.step) == ("named", 200, "finished", 50)
    assert values(run, "loss") == {100: 1, 101: 2, 50: 3}
    assert values(run, "val_loss") == {0: 9, 101: 4}
    assert set(run.metrics) == {"loss", "lr", "val_loss", "val/top1"}


@pytest.mark.parametrize(
    "validation",
    [
        "for x in watch.wrap(data, phase='validation'): body(x)",
        "for _, x in enumerate(tqdm(watch.wrap(data, phase='val'))): body(x)",
        "for x in watch.wrap(tqdm(data), phase='eval'): body(x)",
        "for _, x in zip(range(3), watch.wrap(itertools.cycle(data), phase='validation')): body(x)",
        "for x in watch.wrap(data * 2, phase='validation'):\n        body(x)\n        if x == 3: break",
        "with watch.phase('validation'):\n        for x in watch.wrap(data): body(x)",
        "with watch.phase('validation'):\n        for x in data: body(x)",
        "for _ in range(3): body(next(endless))",
    ],
)
def test_validation_is_averaged_and_kept_out_of_the_steps(lab, validation):
    lab.train(f"""
import itertools, time, watchtrain
from tqdm import tqdm
watch = watchtrain.start()
data = [1.0, 2.0, 3.0]
endless = watch.wrap(itertools.cycle(data), phase="validation")
def body(x):
    time.sleep(0.02)
    watch.step(x, accuracy=10 * x)
for epoch in range(2):
    for _ in range(5):
        watch.step(0.5)
    {validation}
watch.step(0.5)
""")
    run = lab.load()
    assert run.step == 11
    assert values(run, "val_loss") == {5: 2, 10: 2}
    assert values(run, "val_accuracy") == {5: 20, 10: 20}
    split = timing.time_split(run.lead)
    assert split.validation >= 0.12
    assert split.compute + split.validation <= timing.wall_seconds(run.lead) + 1e-3


def test_waits_checkpoints_and_epochs_each_go_to_their_own_account(lab):
    lab.train("""
        import time, watchtrain
        class Slow:
            batch_size = 4
            def __len__(self): return 3
            def __iter__(self):
                for batch in range(3):
                    time.sleep(0.02)
                    yield batch
        watch = watchtrain.start()
        loader = watch.wrap(watch.wrap(Slow()))
        assert (len(loader), loader.batch_size) == (3, 4)
        assert not hasattr(watch.wrap(x for x in ()), "__len__")
        for epoch in range(2):
            for batch in loader:
                if batch == 0:
                    continue
                with watch.phase("checkpoint"):
                    time.sleep(0.03)
                with watch.phase("forward"):
                    time.sleep(0.01)
                watch.step(1.0)
            time.sleep(0.05)
    """)
    rank = lab.load().lead
    steps, phases = rank.history.steps, timing.phase_seconds(rank)
    assert (steps["wait_seconds"] >= [0.04, 0.02, 0.04, 0.02]).all()
    assert (steps["step_seconds"] >= steps["wait_seconds"] + 0.0099).all()
    assert phases[tables.CHECKPOINT] >= 0.12 and phases[tables.BETWEEN_EPOCHS] >= 0.1
    assert steps.total("step_seconds") + sum(phases.values()) == pytest.approx(
        timing.wall_seconds(rank), abs=0.25
    )
    assert steps.total("step_seconds") + sum(phases.values()) <= timing.wall_seconds(rank) + 1e-3
    assert rank.table(tables.EPOCHS)["batches"].tolist() == [3, 3]
    assert timing.compute_parts(rank)["forward"] >= 0.04


def test_a_pass_without_steps_is_validation_unless_every_step_has_one(lab):
    lab.train("""
        import watchtrain
        watch = watchtrain.start()
        for epoch in range(2):
            for batch in watch.wrap(range(6)):
                for part in watch.wrap(range(4)):
                    pass
                watch.step(1.0)
        for batch in watch.wrap(range(6)):
            watch.step(1.0)
    """)
    assert not lab.load().lead.tables(tables.PHASES).get(tables.VALIDATION)
    lab.cli("rm", "train")
    lab.train("""
        import watchtrain
        watch = watchtrain.start()
        for batch in watch.wrap(range(7)):
            watch.step(1.0)
            for loader in range(2) if batch % 3 == 2 else ():
                list(watch.wrap(range(4)))
    """)
    assert lab.load().lead.table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [3, 3, 6, 6]


def test_a_validation_batch_may_have_several_steps(lab):
    lab.train("""
        import watchtrain
        watch = watchtrain.start()
        for phase in ("train", "val", "train"):
            for batch in watch.wrap([(1.0, 2.0), (4.0, 5.0)], phase):
                for chunk in batch:
                    watch.step(chunk)
    """)
    run = lab.load()
    assert (run.step, values(run, "val_loss")) == (8, {4: 3})


def test_what_is_wrapped_can_be_used_as_it_was(lab):
    lab.train("""
        import watchtrain
        from tqdm import tqdm
        watch = watchtrain.start()
        bar = tqdm(range(3))
        with watch.wrap(bar) as wrapped:
            wrapped.total = 7
            for _ in wrapped:
                watch.step(1.0)
        assert bar.total == 7
        items = watch.wrap(["a", "b"])
        assert (items[-1], "a" in items, list(reversed(items))) == ("b", True, ["b", "a"])
    """)
    assert timing.pace(lab.load().lead).wait_seconds is not None


def test_phases_of_other_threads_take_neither_steps_nor_time_from_training(lab):
    lab.train("""
        import threading, time, watchtrain
        watch = watchtrain.start()
        turn = threading.Barrier(2)
        def evaluate(loss):
            watch.step(loss)
            turn.wait(), turn.wait()
        def beside():
            with watch.phase("validation"):
                evaluate(2.0), evaluate(4.0)
            for loss in watch.wrap([6.0, 8.0], phase="test"):
                evaluate(loss)
            with watch.phase("checkpoint"):
                turn.wait(), turn.wait()
        watch.step(1.0)
        threading.Thread(target=beside).start()
        for _ in range(5):
            turn.wait()
            time.sleep(0.02)
            watch.step(1.0)
            turn.wait()
    """)
    run = lab.load()
    assert values(run, "loss") == dict.fromkeys(range(1, 7), 1)
    assert (values(run, "val_loss"), values(run, "test_loss")) == ({1: 3}, {3: 7})
    assert run.curve("step_seconds").values[1:].min() >= 0.02


def test_time_at_a_prompt_is_no_part_of_a_step(lab):
    python = lab.spawn([sys.executable, "-i"])
    python.stdin.write("import watchtrain; watch = watchtrain.start(); watch.step(1.0)\n")
    python.stdin.flush()
    until(lambda: lab.report() and len(lab.load().lead.table(tables.HEARTBEATS, tables.PAUSED)))
    python.communicate("watch.step(2.0)\n")
    steps = lab.load().curve("step_seconds")
    assert steps.values[1] < steps.times[1] - steps.times[0] - 0.2


def test_an_iterables_own_errors_pass_through_and_it_can_go_on(lab):
    done = lab.train("""
        import pickle, watchtrain
        watch = watchtrain.start()
        batches = iter(watch.wrap(map(lambda x: 1 / x, [1, 0, 2])))
        for _ in range(3):
            try:
                print(next(batches))
            except ZeroDivisionError:
                print("raised")
        print(next(batches, "over"), pickle.loads(pickle.dumps(watch.wrap([1]))))
    """)
    assert done.stdout.split() == ["1.0", "raised", "0.5", "over", "[1]"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_make_no_runs_and_only_loader_workers_are_sampled(lab, method):
    lab.train(f"""
        import multiprocessing, time, torch, watchtrain
        watch = watchtrain.start()
        def load(batch):
            watch.step(99.0), time.sleep(1.5)  # line 5
        def work(other):
            other.step(99.0), time.sleep(1.5)
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            child = context.Process(target=work, args=(watch,))
            child.start()
            options = dict(num_workers=1, collate_fn=load, multiprocessing_context=context)
            list(torch.utils.data.DataLoader([1], **options))
            child.join()
            assert child.exitcode == 0
            watch.step(1.0)
    """)
    run = lab.load()
    assert values(run, "loss") == {1: 1}
    assert {site.frame.line for site in run.lead.profile.seconds() if site.worker and site.frame.own} == {5}


def test_the_sampler_sees_python_code_that_outlasts_the_switch_interval(lab):
    done = lab.train("""
        import sys, time, watchtrain
        def compute():
            end = time.thread_time() + 0.03
            while time.thread_time() < end: pass
        with watchtrain.start():
            for _ in range(100):
                compute()
                time.sleep(1e-5)
        print(sys.getswitchinterval())
    """)
    seconds = lab.load().lead.profile.seconds()
    assert sum(time for site, time in seconds.items() if site.frame.function == "compute") > 0.3 * sum(
        seconds.values()
    )
    assert float(done.stdout) == 0.005


def test_starting_twice_finishes_the_first_run(lab):
    lab.train("""
        import watchtrain
        first = watchtrain.start("first")
        first.step(1.0)
        second = watchtrain.start("second")
        first.step(1.0), second.step(1.0), second.step(1.0)
    """)
    reports = [lab.report(name)["run"] for name in ("first", "second")]
    assert [(run["state"], run["steps"]) for run in reports] == [("finished", 1), ("finished", 2)]


def test_calls_from_several_threads_all_count(lab):
    lab.train("""
        import sys, threading, watchtrain
        sys.setswitchinterval(1e-5)
        watch = watchtrain.start()
        def work(number):
            for _ in watch.wrap(range(3000)):
                watch.step(1.0, **{f"thread{number}": 2.0})
                watch.log(extra=3.0)
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """)
    run = lab.load()
    assert run.curve("loss").steps.tolist() == list(range(1, 12_001))
    assert len(run.curve("thread3").steps) == 3000


def test_limits_on_names_and_metrics_give_one_warning_each(lab):
    done = lab.train(
        """
        import watchtrain
        watch = watchtrain.start(total_steps="many", mute="nonsense", thresholds={"stal": 1})
        for _ in range(2):
            watch.step(1.0, step="seven")
            watch.log({"x" * 201: 1, 5: 1})
            for number in range(5000):
                watch.log({f"m{number}": number})
        """,
        env=QUIET,
    )
    said = warnings_in(done)
    for part in ("total_steps", "'nonsense'", "'stal'", "step=", "'xxx", "metric 5 ", "limit is 4,096"):
        assert sum(part in line for line in said) == 1, said
    run = lab.load()
    assert len(run.metrics) == tables.MAX_METRICS
    assert values(run, "m4000") == {1: 4000, 2: 4000}


def test_disabled_does_nothing(lab):
    done = lab.train(
        """
        import threading, watchtrain
        data = [1]
        with watchtrain.start() as watch, watch.phase("checkpoint"):
            assert watch.wrap(data) is data and threading.active_count() == 1
            watch.step(1.0), watch.log(a=1)
        """,
        env={"WATCHTRAIN_DISABLE": "1"},
    )
    assert (done.stderr, lab.runs.exists()) == ("", False)


def test_another_platform_trains_on_after_one_warning(lab):
    done = lab.train("""
        import sys, watchtrain
        sys.platform = "win32"
        watchtrain.start().step(1.0), watchtrain.start()
    """)
    assert len(warnings_in(done)) == 1 and "unwatched" in done.stderr


@pytest.mark.parametrize(
    "batches",
    [
        "[(numpy.ones((64, 3)), 'a'), (numpy.full((1, 3), 9.0), 'b')]",
        "torch.utils.data.DataLoader([(torch.full((3,), v), 'a') for v in [1.0] * 64 + [9.0]], 64)",
    ],
)
def test_validation_batches_weigh_as_much_as_they_have_samples(lab, batches):
    lab.train(f"""
import numpy, watchtrain
{"import torch" if "torch" in batches else ""}
watch = watchtrain.start()
batches = {batches}
watch.step(1.0)
for x, _ in watch.wrap(batches, phase="validation"):
    watch.step(x.mean())
watch.step(1.0)
with watch.phase("validation"):
    for x, _ in watch.wrap(batches):
        watch.step(x.mean())
""")
    assert values(lab.load(), "val_loss") == pytest.approx({1: 73 / 65, 2: 73 / 65})


def test_an_errors_colour_codes_are_left_out(lab):
    lab.train(
        'import watchtrain\nwatchtrain.start()\nraise ValueError("a \\x1b[1mbold\\x1b[0m word")', status=1
    )
    assert "ValueError: a bold word" in lab.finding("crash")["message"]
