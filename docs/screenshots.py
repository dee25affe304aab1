"""Regenerates docs/images from real training runs, through the real command in tmux.

    python docs/screenshots.py

Needs tmux, Pillow, torch and the DejaVu fonts.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.support.processes import WATCHTRAIN, until  # noqa: E402
from tests.tui.terminal import Terminal  # noqa: E402
from watchtrain.charts.raster import BRAILLE, DOT_BITS  # noqa: E402

SIZE = 132, 36
CELL_WIDTH = 12
CELL_HEIGHT = 24
MARGIN = 12
FONTS = {
    False: ImageFont.truetype("DejaVuSansMono.ttf", 20),
    True: ImageFont.truetype("DejaVuSansMono-Bold.ttf", 20),
}


def picture(capture: str, width: int) -> Image.Image:
    """What `tmux capture-pane -e` printed, as a terminal would paint it."""
    console = Console()
    lines = Text.from_ansi(capture).split("\n")
    background = lines[1].get_style_at_offset(console, 0).bgcolor
    page = (0, 0, 0) if background is None else background.get_truecolor(foreground=False)
    image = Image.new("RGB", (width * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN), page)
    draw = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        column = 0
        for text, style, _ in line.render(console):
            style = style or console.get_style("none")
            color = style.color.get_truecolor() if style.color else (200, 200, 200)
            behind = style.bgcolor.get_truecolor(foreground=False) if style.bgcolor else page
            if style.reverse:
                color, behind = behind, color
            for character in text:
                x = MARGIN + column * CELL_WIDTH
                y = MARGIN + row * CELL_HEIGHT
                draw.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), behind)
                paint_character(draw, x, y, character, color, bool(style.bold))
                column += 1
    return image


def paint_character(
    draw: ImageDraw.ImageDraw, x: int, y: int, character: str, color: tuple, bold: bool
) -> None:
    """DejaVu Sans Mono has no braille; many terminals draw the dots themselves, as here."""
    if ord(character) >> 8 != BRAILLE >> 8:
        draw.text((x, y), character, color, FONTS[bold])
        return
    for side, bits in enumerate(DOT_BITS):
        for height, bit in enumerate(bits):
            if ord(character) & bit:
                left = x + 1 + side * CELL_WIDTH // 2
                top = y + 1 + (3 - height) * CELL_HEIGHT // 4
                draw.ellipse((left, top, left + 3, top + 3), color)


@contextlib.contextmanager
def watching(scenario: str, folder: str, steps: int) -> Iterator[Terminal]:
    """Starts the demo's training, and yields its dashboard once it has made so many steps."""
    env = {"PATH": os.environ["PATH"], "WATCHTRAIN_DIR": f"{folder}/runs", "OMP_NUM_THREADS": "1"}
    # From a copy, so that no image shows where the checkout is.
    script = shutil.copy(ROOT / "demo" / "train.py", folder)
    with open(f"{folder}/{scenario}.log", "w") as log:
        trainer = subprocess.Popen(
            [sys.executable, script, scenario], env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        with Terminal([*WATCHTRAIN, "attach", scenario], env, SIZE) as terminal:
            until(lambda: step_shown(terminal) >= steps, 900, 1)
            yield terminal
    finally:
        os.killpg(trainer.pid, signal.SIGTERM)
        trainer.wait()


def step_shown(terminal: Terminal) -> int:
    found = re.search(r"step ([\d,]+)", terminal.screen())
    return int(found[1].replace(",", "")) if found else 0


def save(name: str, terminal: Terminal, keys: str = "") -> None:
    terminal.press(*keys.split())
    time.sleep(1)
    picture(terminal.screen(colours=True), SIZE[0]).save(
        ROOT / "docs" / "images" / f"{name}.png", optimize=True
    )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="demo-", ignore_cleanup_errors=True) as folder:
        with watching("starved", folder, steps=1000) as terminal:
            terminal.wait_for("INPUT-BOUND")
            save("overview", terminal)
            save("time", terminal, "4")
            save("crosshair", terminal, "1 t Left S-Left S-Left + + + s")
        with watching("hanging", folder, steps=300) as terminal:
            terminal.wait_for("STALL", seconds=300)
            save("findings", terminal, "3")


if __name__ == "__main__":
    main()
