"""Regenerates docs/images from real training runs, through the real command in tmux.

    python docs/screenshots.py

Needs tmux, Pillow, torch and the DejaVu fonts.
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from watchtrain.charts.raster import BRAILLE, DOT_BITS  # noqa: E402

CELL_WIDTH, CELL_HEIGHT, MARGIN = 12, 24, 12
FONTS = {bold: ImageFont.truetype(f"DejaVuSansMono{'-Bold' * bold}.ttf", 20) for bold in (False, True)}


def picture(capture: str, width: int) -> Image.Image:
    """What `tmux capture-pane -e` printed, as a terminal would paint it."""
    console, lines = Console(), Text.from_ansi(capture).split("\n")
    background = lines[1].get_style_at_offset(console, 0).bgcolor
    paper = (0, 0, 0) if background is None else background.get_truecolor(foreground=False)
    image = Image.new("RGB", (width * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN), paper)
    draw = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        column = 0
        for text, style, _ in line.render(console):
            style = style or console.get_style("none")
            ink = style.color.get_truecolor() if style.color else (200, 200, 200)
            behind = style.bgcolor.get_truecolor(foreground=False) if style.bgcolor else paper
            for character in text:
                x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
                draw.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), behind)
                paint_character(draw, x, y, character, ink, bool(style.bold))
                column += 1
    return image


def paint_character(
    draw: ImageDraw.ImageDraw, x: int, y: int, character: str, ink: tuple, bold: bool
) -> None:
    """DejaVu Sans Mono has no braille; many terminals draw the dots themselves, as here."""
    if ord(character) >> 8 != BRAILLE >> 8:
        draw.text((x, y), character, ink, FONTS[bold])
        return
    for side, bits in enumerate(DOT_BITS):
        for height, bit in enumerate(bits):
            if ord(character) & bit:
                left, top = x + 1 + side * CELL_WIDTH // 2, y + 1 + (3 - height) * CELL_HEIGHT // 4
                draw.ellipse((left, top, left + 3, top + 3), ink)
