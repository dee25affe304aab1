"""The row of tabs and the row of hints. Each returns where a click sets off which action."""

from watchtrain.charts.grid import Grid, Rect, width_of
from watchtrain.charts.inks import Ink, Paper
from watchtrain.tui.keys import KEY_OF
from watchtrain.tui.prose import Line

Buttons = list[tuple[Rect, str]]

_CORNER_COLUMNS = 11


def draw_tabs(
    grid: Grid, area: Rect, titles: list[str], current: str, findings: int, corner: Line
) -> Buttons:
    room = grid.write_right(area, [*corner, (" ", Ink.TEXT)])
    # By the screen's width alone, so that the tabs never move.
    spare = area.width - _CORNER_COLUMNS - sum(len(title) + 3 for title in titles)
    margin = " " * (spare >= len(titles) + 5)
    buttons, x = [], area.x
    for number, title in enumerate(titles, 1):
        chosen = title == current
        spans: Line = [(f" {number}", Ink.ACCENT if chosen else Ink.MUTED)]
        spans += [(f" {title}", Ink.STRONG if chosen else Ink.TEXT)] * (chosen or spare >= 0)
        spans += [(f" ({findings})", Ink.WARNING)] * bool(title == "Findings" and findings and margin)
        right = grid.write(x, area.y, [*spans, (margin, Ink.TEXT)], room - x)
        buttons.append((Rect(x, area.y, right - x, 1), f"page {number}"))
        x = right
    grid.tint(area, Paper.BAR)
    if current in titles:
        tab = buttons[titles.index(current)][0]
        grid.tint(tab._replace(width=tab.width + (not margin)), Paper.CHOSEN)
    return buttons


def draw_hints(grid: Grid, area: Rect, lead: Line, hints: list[tuple[str, str]]) -> Buttons:
    """`lead` comes first; help and quit always have their place."""
    buttons, end = [], area.right
    for action in ("quit", "help"):
        spans = _hint(action, "")
        left = grid.write_right(area._replace(width=end - area.x), spans)
        buttons.append((Rect(left, area.y, end - left, 1), action))
        end = left
    x = (
        grid.write(area.x, area.y, [(" ", Ink.TEXT), *lead, (" ", Ink.TEXT)], end - area.x)
        if lead
        else area.x
    )
    for action, wording in hints:
        spans = _hint(action, wording)
        if x + width_of(spans) > end:
            break
        buttons.append((Rect(x, area.y, width_of(spans), 1), action))
        x = grid.write(x, area.y, spans)
    grid.tint(area, Paper.BAR)
    return buttons


def _hint(action: str, wording: str) -> Line:
    key = KEY_OF[action]
    return [(f" {key.label}", Ink.ACCENT), (f" {wording or key.hint} ", Ink.MUTED)]
