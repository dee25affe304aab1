import pytest

from tests.support.streams import one_row
from tests.tui import scenes
from watchtrain.records import tables

RETURN = "charts/episodic_return"


def log(fake, script_step, values):
    """On a row of its own, as between two updates."""
    values = {**values, tables.SCRIPT_STEP: script_step}
    row = (fake.now, fake.step, len(fake.data), *values.values())
    fake.add(one_row(tables.VALUES, 0, "", (*tables.VALUE_COLUMNS, *values), row))


def agent(name="ppo", first=0, metric=RETURN):
    """Five rollouts of 40 episodes. An episode's return gives away the script's step."""
    fake = scenes.empty(name)
    for episode in range(1, 201):
        fake.phase(tables.ROLLOUT, 0.05 + episode % 7 / 100)
        log(fake, first + 50 * episode, {"charts/SPS": 900, metric: 50 * episode + 0.5})
        if episode % 40 == 0:
            fake.steps(4, loss=1.0, lr=0.1)
    fake.end()
    return fake


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
def test_the_reward_is_the_first_chart_and_the_scripts_step_is_none(view, size):
    viewer = view(agent(), size=size)
    assert "rollouts" in viewer.look() and "add val" not in viewer.look()
    for page in "12":
        assert "script_step" not in viewer.press(page)
        assert next(iter(viewer.app.page.grid.charts)) == f"metric {RETURN}"


def test_episodes_between_two_updates_lie_at_the_scripts_own_steps(view):
    viewer = view(agent())
    assert viewer.window() == ("script steps", 0, 10_000)
    viewer.state.viewport.point_at("script steps", 3_050)
    screen = viewer.look()
    assert "script step 3,050" in screen and "3050.5 " in screen and "3050.5 @" not in screen
    viewer.state.viewport.point_at("script steps", 3_090)
    assert "3100.5 @3,100" in viewer.look()


def test_x_goes_through_three_axes_and_keeps_the_zoom_and_the_crosshair(view):
    viewer = view(agent())
    viewer.state.viewport.point_at("script steps", 5_000)
    viewer.press("+ +")
    zoomed = viewer.window()
    viewer.press("x")
    assert viewer.window().axis == "time" and viewer.window().span == pytest.approx(4.4, abs=0.5)
    assert "step 8 " in viewer.press("x")
    viewer.press("x")
    assert viewer.window() == zoomed and viewer.state.viewport.crosshair.x == 5_000


def test_without_a_reward_the_scripts_steps_are_only_offered(view):
    viewer = view(agent(metric="accuracy"))
    assert viewer.window().axis == "steps"
    viewer.press("x")
    assert viewer.window().axis == "script steps"


def test_a_count_from_a_checkpoint_and_a_second_smaller_count_leave_the_axis_in_order(view):
    fake = agent(first=1_000_000)
    fake.now += 1
    log(fake, 5, {"eval/mean_reward": 7.0})
    viewer = view(fake)
    assert viewer.window() == ("script steps", 1_000_050, 1_010_000)
    chart = viewer.press("enter")
    assert RETURN in chart and "eval/mean_reward 7" in chart


def test_overlaid_runs_share_the_axis_only_if_all_have_it(view):
    assert view(agent("a"), agent("b")).window().axis == "script steps"
    viewer = view(agent("c"), scenes.healthy(epochs=1))
    assert viewer.window().axis == "steps" and "reward" in viewer.look()
