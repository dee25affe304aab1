import random
import re

import numpy as np
import pytest

from tests.support.streams import FakeHost
from tests.tui import scenes
from watchtrain.tui.keys import HELP_GROUPS

STEPS_OF_CHANCE = 60


def counting(steps=10_000):
    """Each step's loss gives away its number."""
    fake = scenes.empty("counting")
    fake.steps(steps, loss=np.arange(1, steps + 1) + 0.125)
    return fake


def test_zooming_reaches_single_steps_with_their_exact_values(view):
    viewer = view(counting())
    viewer.press("left shift+left" + " +" * 14)
    step = viewer.state.viewport.crosshair.x
    assert viewer.window().span == 4
    screen = viewer.press("left")
    assert f"step {step - 1:,}" in screen and f"loss {step - 1}.125" in screen


def test_the_crosshair_is_on_every_chart(view):
    screen = view(scenes.healthy(gpus=1)).press("home")
    assert screen.count(" step 0 ") == 5  # the other two charts go by time
    assert re.search(r"val [\d.]+ @500", screen)


def test_panning_pauses_and_space_follows_again(view, runs_folder):
    fake = counting()
    viewer = view(fake)
    assert "paused" not in viewer.press("+ +")
    assert "paused" in viewer.press(",")
    held = viewer.window()
    fake.steps(5000, loss=1.0)
    fake.save(runs_folder)
    viewer.wait_for("step 15,000")
    assert viewer.window() == held
    viewer.press("space")
    assert viewer.window().span == held.span and viewer.window().start < 15_000 <= viewer.window().end


def test_a_paused_chart_keeps_its_figures_until_it_follows_again(view, runs_folder):
    fake = counting(100)
    viewer = view(fake)
    viewer.press("space")
    fake.steps(100, loss=7.0)
    fake.save(runs_folder)
    assert "loss 100.1" in viewer.wait_for("step 200")
    assert "loss 7 " in viewer.press("space")
    assert not viewer.state.viewport.zoomed


def test_the_axis_shows_steps_or_time(view):
    viewer = view(counting())
    assert "─ 4k ─" in viewer.look()
    assert "─ 10m ─" in viewer.press("x")


def test_log_scale_and_smoothing_are_named_on_the_chart(view):
    viewer = view(counting())
    screen = viewer.press("l s")
    assert "log · smoothed" in screen and screen.count(" log ·") == 1


def test_maximising_and_going_back(view):
    viewer = view(scenes.healthy())
    assert viewer.press("tab enter").count("╭") == 1 and "step time" in viewer.look()
    assert "host memory" in viewer.press("tab")
    assert viewer.press("escape").count("╭") == 7


def test_a_resume_is_marked_and_its_repeated_steps_show_their_later_values(view):
    fake = scenes.empty()
    fake.steps(100, loss=5.0)
    fake.step = 50
    fake.steps(50, loss=2.0)
    viewer = view(fake)
    assert "↻" in viewer.look()
    assert "loss 2 " in viewer.press("end shift+left")
    assert "loss 5 " in viewer.press("home right")


def test_epochs_checkpoints_and_findings_are_marked(view):
    marks = view(scenes.sick()).press("enter").splitlines()[-3]
    assert (marks.count("◆"), marks.count("▲"), marks.count("○")) == (
        1,
        2,
        2,
    ) and "·" in marks  # a finding hides a checkpoint


def test_the_mouse_points_zooms_drags_and_maximises(view):
    viewer = view(counting())
    x, y = viewer.find("─ 4k ─")
    viewer.mouse("move", x + 3, y - 4)
    assert viewer.state.viewport.crosshair.x == pytest.approx(4000, abs=300)
    viewer.mouse("wheel", x + 3, y - 4, -1)
    before = viewer.window()
    assert before.span == 7500
    viewer.mouse("drag", x, y - 4, -5)
    assert viewer.window().start > before.start
    assert viewer.mouse("double", x, y - 4).count("╭") == 1
    viewer.mouse("move", 0, 0)
    assert viewer.state.viewport.crosshair is None


def test_tabs_and_hints_can_be_clicked(view):
    viewer = view(scenes.sick())
    assert "hottest lines" in viewer.mouse("click", *viewer.find("4 Time"))
    assert "Everywhere" in viewer.mouse("click", *viewer.find("? help"))


def odd_values():
    fake = FakeHost("損失" * 30, ranks=(0, 1))
    fake.steps(3, loss=[0, -1e308, 1e308], nan=np.nan, **{"": 1.0, "val": 0.0, "x" * 200: 1e-320})
    return fake


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "runs",
    [[scenes.sick], [scenes.dead], [scenes.empty], [odd_values], [scenes.empty, scenes.sick, odd_values]],
)
def test_no_keys_gestures_or_size_break_it(view, runs):
    viewer = view(*(make() for make in runs), size=(80, 24))
    chance = random.Random(len(runs))
    keys = [binding.key.split(",")[0] for group in HELP_GROUPS.values() for binding in group]
    keys = [key for key in keys if key not in ("q", "ctrl+z", "slash", "[", "]")] + list("12345678")
    width = 80
    height = 24
    for _ in range(STEPS_OF_CHANCE):
        if chance.random() < 0.1:
            width, height = chance.choice(
                [(80, 24), (200, 60), (chance.randint(1, 90), chance.randint(1, 26))]
            )
            viewer.resize(width, height)
        if chance.random() < 0.2:
            kind = chance.choice(["move", "click", "double", "drag", "wheel", "zoom"])
            row = chance.randrange(max(height - 1, 1))  # the last row has the hint that quits
            screen = viewer.mouse(kind, chance.randrange(width), row, chance.choice([-1, 1]))
        else:
            screen = viewer.press(chance.choice(keys))
        assert len(screen.split("\n")) == height
