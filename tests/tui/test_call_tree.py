"""The tree of calls on the Time page."""

import pytest

from tests.tui import scenes
from watchtrain.records import tables
from watchtrain.records.stacks import Call, Site

SECONDS = {
    "Model.train Trainer.step Tensor.backward": 50.0,
    "Model.train Trainer.step Net.forward Conv2d.forward": 30.0,
    "Model.train Trainer.save torch.save": 19.0,
    "Model.train Bar.update": 0.5,
    "Model.train Bar.close": 0.5,
}


@pytest.fixture
def fake():
    fake = scenes.empty()
    fake.steps(200, loss=1.0)
    for path, seconds in SECONDS.items():
        calls = tuple(Call(name, "library") for name in path.split())
        fake.sample(Site(scenes.LOOP, "Model.train", tables.TRAINING, False, False, path=calls), seconds)
    return fake


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
def test_the_hot_path_starts_open_and_enter_opens_and_closes_rows(view, fake, size):
    viewer = view(fake, size=size)
    screen = viewer.press("4")
    assert "▾ Trainer.step" in screen and "▸ Net.forward" in screen and "▸ 2 more" in screen
    assert "Conv2d.forward" not in screen and "Enter hide calls" in screen
    assert "Conv2d.forward" in viewer.press("down down down down enter")
    assert "Trainer.step" not in viewer.press("up up up up enter")
    assert "Conv2d.forward" in viewer.press("enter")


def test_a_double_click_opens_a_row(view, fake):
    viewer = view(fake)
    viewer.press("4")
    assert "torch.save" in viewer.mouse("double", *viewer.find("Trainer.save"))
    assert "Bar.close" in viewer.mouse("double", *viewer.find("2 more"))


def test_m_maximises_the_chart_and_enter_restores_it(view, fake):
    viewer = view(fake)
    assert "hottest lines" not in viewer.press("4 m")
    assert "▾ Trainer.step" in viewer.press("enter")
