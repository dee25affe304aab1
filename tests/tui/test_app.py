from tests.tui import scenes
from watchtrain.tui.pages.ranks import RanksPage


def test_keys_reach_the_pages_and_q_quits_unless_it_is_typed(view):
    viewer = view(scenes.sick(), size=(80, 24))
    screen = viewer.press("tab enter left")
    assert "step 4,001 " in screen and "GPU use" not in screen
    assert "Everywhere" in viewer.press("?")
    assert "No metric matches “lrq”" in viewer.press("escape / l r q")
    viewer.press("escape")
    viewer.send_key("q")
    assert viewer.wait_for_exit() == 0


def test_keys_that_arrive_together_act_in_order(view):
    viewer = view(scenes.sick())
    for key in ["3", "5", "2", "tab", "enter"]:
        viewer.send_key(key)
    screen = viewer.look()
    assert screen.count("╭") == 1 and "╭─ lr " in screen


def test_resizing_adds_charts_and_the_footer_follows_the_page(view):
    viewer = view(scenes.sick(), size=(80, 24))
    assert "grad_norm" not in viewer.look()
    assert "grad_norm" in viewer.resize(200, 60)
    assert "Enter restore" in viewer.mouse("double", 20, 12)
    assert "Evidence" in viewer.mouse("click", *viewer.find("INPUT-BOUND"))
    assert viewer.resize(40, 24).splitlines()[-1].split()[-4:] == ["?", "help", "q", "quit"]


def test_an_error_in_a_page_ends_the_app_and_is_kept_for_the_command(view, monkeypatch):
    viewer = view(scenes.empty())
    monkeypatch.setattr(RanksPage, "draw", lambda page: 1 / 0)
    viewer.send_key("6")
    assert viewer.wait_for_exit() == 1 and isinstance(viewer.app.failure, ZeroDivisionError)
