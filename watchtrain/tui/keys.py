"""One table for what each key does, the footer's hints and the help page."""

from typing import NamedTuple


class Key(NamedTuple):
    actions: dict[str, str]  # by Textual's name for the key, or by the character that it types
    label: str
    hint: str
    help: str


def _one(action: str, keys: str, label: str, hint: str, help: str) -> Key:
    return Key(dict.fromkeys(keys.split(), action), label, hint, help)


def _two(actions: str, first: str, second: str, label: str, hint: str, help: str) -> Key:
    one, other = actions.split()
    return Key(dict.fromkeys(first.split(), one) | dict.fromkeys(second.split(), other), label, hint, help)


GROUPS: dict[str, tuple[Key, ...]] = {
    "Everywhere": (
        Key({str(number): f"page {number}" for number in range(1, 9)}, "1…8", "", "Go to a page"),
        _two("previous_page next_page", "[", "]", "[ ]", "", "Previous, next page"),
        _two("up down", "up k", "down j", "↑↓", "choose", "Choose a chart or row; scroll (also k j)"),
        _two("page_up page_down", "pageup", "pagedown", "PgUp PgDn", "scroll", "Scroll by a screen"),
        _two("first last", "home g", "end G", "Home End", "ends", "First, last step or row (also g G)"),
        _one("back", "escape backspace", "Esc", "back", "Back, one thing at a time (also Backspace)"),
        _one("filter", "/", "/", "filter", "Filter metrics, log lines or runs"),
        _one("stacks", "d", "d", "take stacks", "Take every process's stack now"),
        _one("log_in", "c", "c", "", "Connect again, where ssh needs a password"),
        _one("theme", "t", "t", "", "Dark or light"),
        _one("glyphs", "b", "b", "", "Braille, blocks or ASCII"),
        _one("repaint", "ctrl+l", "Ctrl L", "", "Paint the screen anew"),
        _one("help", "?", "?", "help", "This page"),
        _one("quit", "q ctrl+c", "q", "quit", "Quit; the run goes on"),
    ),
    "Charts": (
        _two("next previous", "tab", "shift+tab", "Tab", "next", "Next chart (Shift: previous)"),
        _one("open", "enter m", "Enter", "maximise", "Maximise a chart; open a finding, rank or run"),
        _two("left right", "left", "right", "←→", "crosshair", "Move the crosshair, for exact values"),
        _two("far_left far_right", "shift+left", "shift+right", "Shift ←→", "", "Move it further"),
        _two("zoom_out zoom_in", "- _", "+ =", "+-", "zoom", "Zoom in and out, down to single steps"),
        _two("pan_left pan_right", ", <", ". >", ", .", "pan", "Pan (also < >)"),
        _one("pause", "space p", "Space", "pause", "Pause, or follow the newest step"),
        _one("reset", "0 r", "0", "whole run", "The whole run again"),
        _one("log", "l", "l", "log", "Log scale for the chosen chart"),
        _one("outliers", "o", "o", "outliers", "Fit the scale to huge values too"),
        _one("smooth", "s", "s", "smooth", "Smoothing: none, light, medium, heavy"),
        _one("axis", "x", "x", "time/steps", "Steps or time on the x axis"),
    ),
    "Other pages": (
        _one("host", "h", "h", "next host", "System: the next host"),
        _one("errors", "e", "e", "output/errors", "Log: standard output or standard error"),
        _one("overlay", "a", "a", "overlay", "Runs: add to the charts, or take away"),
    ),
}

MOUSE = (
    ("Point", "Move the crosshair"),
    ("Click", "Choose a chart, row, tab or hint"),
    ("Double-click", "Maximise or open"),
    ("Wheel", "Zoom; on a page that scrolls, scroll (Ctrl: zoom)"),
    ("Drag", "Pan"),
)

ACTIONS = {name: action for keys in GROUPS.values() for key in keys for name, action in key.actions.items()}
KEY_OF = {action: key for keys in GROUPS.values() for key in keys for action in key.actions.values()}
