from hypothesis import given
from hypothesis import strategies as st
from rich.cells import get_character_cell_size

from watchtrain.tui.canvas import Canvas
from watchtrain.tui.text import shortened, wrapped
from watchtrain.tui.theme import Color


def written(text, width):
    canvas = Canvas(width, 1)
    canvas.write(0, 0, [(text, Color.TEXT)])
    return canvas.lines()[0]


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


def plain(line):
    return "".join(text for text, _ in line)


def test_a_full_stop_stays_with_the_word_before_it_whatever_their_colours():
    spans = [("stuck at ", Color.TEXT), ("hang.py:10", Color.ACCENT), (".", Color.TEXT)]
    assert [plain(line) for line in wrapped(spans, 19)] == ["stuck at", "hang.py:10."]


def test_a_line_is_never_cut_within_a_number():
    assert plain(shortened([("stuck at hang.py:10", Color.TEXT)], 18)) == "stuck at…"


@given(st.text("ab 損"), st.integers(4, 20))
def test_wrapping_keeps_every_character_and_the_width(text, width):
    lines = [plain(line) for line in wrapped([(text, Color.TEXT)], width, 2)]
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(sum(map(get_character_cell_size, line)) <= width for line in lines)
