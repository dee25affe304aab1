from hypothesis import given
from hypothesis import strategies as st
from rich.cells import get_character_cell_size

from watchtrain.charts.grid import Grid
from watchtrain.charts.inks import Ink


def written(text, width):
    grid = Grid(width, 1)
    grid.write(0, 0, [(text, Ink.TEXT)])
    return grid.lines()[0]


def test_escape_sequences_and_markup_stay_text():
    assert written("\x1b[2J[bold]a\nb", 20) == r"\x1b[2J[bold]a\nb   "


def test_long_text_ends_in_an_ellipsis_and_never_in_half_a_character():
    assert written("abcdefgh", 5) == "abcd…"
    assert written("損失関数です", 6) == "損失 …"


@given(st.text(st.characters()), st.integers(1, 30))
def test_any_text_fills_exactly_its_cells_and_holds_no_control_character(text, width):
    line = written(text, width)
    assert sum(map(get_character_cell_size, line)) == width
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in line)
