import threading
from itertools import pairwise

import numpy as np
import pytest

from tests.support.processes import until
from tests.support.streams import FakeHost
from tests.tui import scenes
from watchtrain.records import tables
from watchtrain.records.hardware import Gpu
from watchtrain.records.lifecycle import Dropped, Notice
from watchtrain.records.stacks import Stack, Stacks

SIZES = [(80, 24), (160, 48), (200, 60)]


def missing(screen, *texts):
    return [text for text in texts if text not in screen]


@pytest.mark.parametrize("size", SIZES)
def test_a_sick_run_tells_its_whole_story_on_the_first_screen(view, size):
    screen = view(scenes.sick(), size=size).look()
    assert not missing(
        screen,
        *("starved", "● running", "step 4,001/9,000", "ETA 9 min, but job ends in 5 min", "live"),
        *("▲ INPUT-BOUND", "train.py:31", "try num_workers=8"),
        *("loss 0.4125", "val 0.5023", "step time 100 ms", "wait 63 ms"),
        *("GPU 0 memory 9.5 GiB", "limit 11 GiB", "full in ~3 min", "GPU use", "0: 35%", "1: 36%"),
        *("wait 60%", "compute 37%", "RAM 14 GiB of 32 GiB", "? help"),
    )


@pytest.mark.parametrize("size", SIZES)
def test_without_a_gpu_the_host_is_shown_and_one_line_says_why(view, size):
    screen = view(scenes.healthy(), size=size).look()
    assert not missing(screen, "✓ No findings", "host memory", "CPU cores", "no NVIDIA driver on this host")


@pytest.mark.parametrize("size", SIZES)
def test_a_dead_run_says_why_and_how_it_last_stood(view, size):
    screen = view(scenes.dead(), size=size).look()
    assert not missing(
        screen, "✕ failed", "CRASH", "image file is truncated", "last step 4,121", "14 GiB of 32 GiB"
    )
    assert not missing(screen, "loss NaN", "×")
    assert "ETA" not in screen


def test_a_killed_run_shows_where_it_was_last_seen(view):
    fake = scenes.healthy(epochs=1)
    fake.add(Stacks(fake.now, "last", (Stack(0, 100, False, (scenes.LOOP, scenes.DECODE)),)))
    fake.end("killed", signal="SIGKILL")
    assert not missing(view(fake).look(), "✕ killed", "SIGKILL", "train.py:31")


def test_an_empty_run_makes_up_no_figure(view):
    screen = view(scenes.empty(), size=(80, 24)).look()
    assert not missing(screen, "step 0", "Waiting for the first step", "No readings")
    assert "%" not in screen


def test_a_gpu_reading_that_fails_is_unknown_and_not_zero(view):
    fake = scenes.empty()
    fake.add(Gpu("GPU-0", 0, "Test Card", True))
    for use in (0.9, None):
        fake.steps(10, loss=1.0)
        fake.row(tables.GPU, None, "GPU-0", utilization=use, memory_bytes=None)
    assert not missing(view(fake).look(), "GPU use –", "No readings")


def test_the_chart_says_which_line_adds_a_validation_loss(view):
    fake = scenes.empty()
    fake.steps(10, loss=1.0)
    assert "watch.log(val_loss=…)" in view(fake, size=(80, 24)).look()


def test_it_waits_for_a_run_and_follows_it(view, runs_folder):
    viewer = view("later")
    assert "Waiting for a run" in viewer.look()
    fake = scenes.empty("later")
    for loss in (1.5, 0.75):
        fake.steps(10, loss=loss)
        fake.save(runs_folder)
        viewer.wait_for(f"loss {loss}")
    assert "step 20" in viewer.look()


def test_a_run_that_starts_later_takes_the_place_of_an_old_one(view, runs_folder):
    scenes.dead(epochs=1).save(runs_folder)
    viewer = view(None)
    assert "crashed" in viewer.look()
    scenes.empty("today").save(runs_folder)
    viewer.wait_for("today  ● running")


def test_a_run_that_was_watched_to_its_end_stays(view, runs_folder):
    fake = scenes.empty("first")
    fake.save(runs_folder)
    viewer = view(None)
    until(lambda: viewer.state.readers[0].seen_running)
    fake.end()
    fake.save(runs_folder)
    scenes.empty("second").save(runs_folder)
    assert "first  ✓ finished" in viewer.wait_for("a newer run, second, is live")


def test_a_read_that_hangs_is_shown_and_holds_up_no_key(view):
    viewer, released = view(scenes.healthy(epochs=1)), threading.Event()
    viewer.state.readers[0].send(lambda feed: released.wait())
    assert "live" not in viewer.wait_for("has had no answer for").splitlines()[0]
    assert "hottest lines" in viewer.press("4")
    released.set()
    until(lambda: "no answer" not in viewer.look())


def test_trouble_with_the_recording_is_shown(view):
    fake = scenes.healthy(epochs=1)
    fake.add(Dropped(0, "trainer", 1234), Notice("disk", "the disk is full"))
    assert not missing(view(fake).look(), "1,234 steps were dropped", "! the disk is full")


def test_a_stuck_run_says_for_how_long_and_a_validating_one_that_it_validates(view):
    stuck, validating = scenes.healthy("stuck", epochs=1), scenes.healthy("validating", epochs=1)
    for fake, phase in ((stuck, tables.TRAINING), (validating, tables.VALIDATION)):
        fake.now += 12
        fake.heartbeat(phase, idle_seconds=12)
    assert "no step for 12 s" in view(stuck).look()
    assert "validation" in view(validating).look().splitlines()[1]


def test_a_log_without_a_clock_shows_its_metrics_and_no_times(view):
    fake = FakeHost("results.csv", origin="CSV", timed=False)
    for step in range(1, 30):
        fake.now, fake.step = fake.now + 1, step
        row = {"train/loss": 1 / step, "val/loss": 2 / step, "mAP50": step / 30}
        fake.row(tables.VALUES, 0, step=step, order=0, **row)
    viewer = view(fake, size=(80, 24))
    assert not missing(viewer.look(), "step 29", "loss 0.03448", "val 0.06897", "mAP50 0.9667")
    assert missing(viewer.look(), "step time", "host memory", "ETA") == ["step time", "host memory", "ETA"]
    assert "no clock" in viewer.press("x")


def test_overlaid_runs_share_the_charts(view):
    screen = view(scenes.healthy("first"), scenes.healthy("second", seed=1, wait=0.03)).look()
    assert not missing(
        screen, "first 0.4125", "second 0.4125", "val loss  first 0.5", "first 40 ms", "second 68 ms"
    )


def test_users_text_stays_text(view):
    fake = FakeHost("[red]\x1b[2Jx")
    fake.steps(5, loss=1.0, **{"[b]\x1b]0;title\x07": np.arange(5)})
    screen = view(fake).look()
    assert not missing(screen, r"[red]\x1b[2Jx", r"[b]\x1b]0;title\x07")


def test_marks_never_take_the_place_of_tick_labels(view):
    lines = view(scenes.sick(), size=(80, 24)).look().splitlines()
    marks, labels = next(pair for pair in pairwise(lines) if "╰" in pair[1])
    assert marks.count("▲") == 4 and labels.count(" 0 ") == labels.count(" 2k ") == labels.count(" 4k ") == 2


@pytest.mark.parametrize("width", [60, 80, 100])
def test_a_finding_that_is_cut_short_keeps_its_place_in_the_code(view, width):
    line = view(scenes.sick(), size=(width, 24)).press("2").splitlines()[2]
    assert "INPUT-BOUND  61% of the time" in line and line.rstrip().endswith("train.py:31")


def test_a_run_that_has_ended_gets_no_forecast(view):
    fake = scenes.sick()
    fake.end()
    viewer = view(fake)
    assert "full in ~" not in viewer.look() and " 10m " not in viewer.look()


def test_a_run_that_died_before_a_step_is_not_waited_for(view):
    fake = scenes.empty()
    fake.end("failed")
    screen = view(fake, size=(80, 24)).look()
    assert "No step was made" in screen and "Waiting" not in screen


def test_losses_lead_the_metrics_and_counters_come_last(view):
    fake = scenes.empty()
    fake.steps(10, epoch=1.0, lr=0.1, loss=2.0)
    screen = view(fake).press("2")
    assert screen.index(" loss 2") < screen.index(" lr 0.1") < screen.index(" epoch 1")


def test_a_small_chart_of_overlaid_runs_gives_every_figure_and_leaves_out_the_names(view):
    runs = scenes.healthy("first", epochs=1), scenes.healthy("second", epochs=1, wait=0.03)
    assert not missing(view(*runs, size=(80, 24)).look(), "━ 40 ms", "━ 67 ms")


def test_no_findings_comes_with_what_was_not_checked(view):
    viewer = view(scenes.healthy(), size=SIZES[-1])
    assert "✓ No findings · not checked: " in viewer.look()
    assert "Not checked: GPU: none seen. no NVIDIA driver on this host." in viewer.press("3")
