import asyncio
import html
import re

from tests.support.processes import until
from tests.tui import scenes
from watchtrain.tui.app import DashboardApp
from watchtrain.tui.source import Source


def pilot_through(fake, runs_folder, script):
    source = Source(str(scenes.saved(fake, runs_folder)))
    until(lambda: source.loaded, every=0.01)
    app = DashboardApp([source])

    async def shown(pilot, text):
        """Waits for the text to be in Textual's own picture of the screen."""
        for _ in range(1000):
            picture = html.unescape(re.sub("<[^>]*>", "", app.export_screenshot())).replace("\xa0", " ")
            if text in picture:
                return picture
            await pilot.pause(0.02)
        raise AssertionError(f"{text!r} never appeared in {picture}")

    async def drive():
        async with app.run_test(size=(80, 24)) as pilot:
            await script(pilot, lambda text: shown(pilot, text))

    asyncio.run(drive())
    return app


def test_keys_reach_the_pages_and_q_quits(runs_folder):
    async def script(pilot, shown):
        await shown("INPUT-BOUND")
        await pilot.press("tab", "enter", "left")
        assert "GPU use" not in await shown("step 4,001 ")
        await pilot.press("question_mark")
        await shown("Everywhere")
        await pilot.press("escape", "slash", "l", "r", "q")
        await shown("No metric matches “lrq”")
        await pilot.press("escape", "q")

    assert pilot_through(scenes.sick(), runs_folder, script).return_code == 0


def test_the_mouse_and_resizing(runs_folder):
    async def script(pilot, shown):
        assert "grad_norm" not in await shown("GPU use")
        await pilot.resize_terminal(200, 60)
        await shown("grad_norm")
        await pilot.hover(offset=(8, 10))
        await shown("step 0")
        await pilot.double_click(offset=(8, 10))
        await shown("restore")
        await pilot.click(offset=(28, 0))
        await shown("Evidence")

    pilot_through(scenes.sick(), runs_folder, script)


def test_news_is_drawn_without_a_key(runs_folder):
    fake = scenes.empty()

    async def script(pilot, shown):
        await shown("Waiting for the first step")
        fake.steps(42, loss=0.5)
        fake.save(runs_folder)
        await shown("step 42")

    pilot_through(fake, runs_folder, script)
