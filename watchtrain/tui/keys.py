"""The key bindings. The footer and the help page are made from them."""

from textual.binding import Binding

Hint = tuple[str, str]  # for the footer: an action, and its wording if that is not the binding's own


def key(keys: str, action: str, label: str = "", hint: str = "", help: str = "") -> Binding:
    """Of two keys that share a line of the help page, only the first has a `label` and `help`."""
    # Textual runs priority bindings in the order of the keys, even when a slow link delivers them together.
    return Binding(keys, action, hint, show=False, key_display=label or None, priority=True, tooltip=help)


APP_KEYS = [
    key("[", "turn_page(-1)", "[ ]", "", "Previous, next page"),
    key("]", "turn_page(1)"),
    key("escape,backspace", "back", "Esc", "back", "Back, one thing at a time (also Backspace)"),
    key("slash", "filter", "/", "filter", "Filter metrics, log lines or runs"),
    key("d", "stacks", "d", "take stacks", "Take every process's stack now"),
    key("c", "log_in", "c", "", "Connect again, where ssh needs a password"),
    key("t", "toggle_theme", "t", "", "Dark or light"),
    key("b", "next_glyphs", "b", "", "Braille, blocks or ASCII"),
    key("ctrl+l", "repaint", "Ctrl L", "", "Paint the screen anew"),
    key("ctrl+z", "suspend_process"),
    key("question_mark", "help", "?", "help", "List the keys"),
    key("q,ctrl+c", "quit", "q", "quit", "Quit; the run goes on"),
]

PAGE_KEYS = [
    key("down,j", "move(1)", "↑↓", "choose", "Choose a chart or row; scroll (also k j)"),
    key("up,k", "move(-1)"),
    key("pagedown", "move_screen(1)", "PgUp PgDn", "scroll", "Scroll by a screen"),
    key("pageup", "move_screen(-1)"),
    key("end,G", "move_to_end(1)", "Home End", "ends", "First, last step or row (also g G)"),
    key("home,g", "move_to_end(-1)"),
    key("enter,m", "open", "Enter", "maximise", "Maximise a chart; open a finding, rank or run"),
]

CHART_KEYS = [
    key("tab", "next_chart(1)", "Tab", "next", "Next chart (Shift: previous)"),
    key("shift+tab", "next_chart(-1)"),
    key("left", "crosshair(-1)", "←→", "crosshair", "Move the crosshair, for exact values"),
    key("right", "crosshair(1)"),
    key("shift+left", "crosshair(-8)", "Shift ←→", "", "Move it further"),
    key("shift+right", "crosshair(8)"),
    key("plus,equals_sign", "zoom(0.5)", "+-", "zoom", "Zoom in and out, down to single steps"),
    key("minus,underscore", "zoom(2)"),
    key("full_stop,greater_than_sign", "pan(0.25)", ", .", "pan", "Pan (also < >)"),
    key("comma,less_than_sign", "pan(-0.25)"),
    key("space,p", "pause", "Space", "pause", "Pause, or follow the newest step"),
    key("0,r", "reset", "0", "whole run", "The whole run again"),
    key("l", "log_scale", "l", "log", "Log scale for the chosen chart"),
    key("o", "outliers", "o", "outliers", "Fit the scale to huge values too"),
    key("s", "smooth", "s", "smooth", "Smoothing: none, light, medium, heavy"),
    key("x", "axis", "x", "time/steps", "Steps, the script's own steps or time on the x axis"),
]

TREE_KEYS = [
    key("enter", "toggle_calls", "Enter", "calls", "Time: show or hide the calls below a row"),
    key("m", "open", "m", "maximise", "Time: maximise the chart"),
]
NEXT_HOST = key("h", "next_host", "h", "next host", "System: the next host")
ERRORS = key("e", "errors", "e", "output/errors", "Log: standard output or standard error")
OVERLAY = key("a", "overlay", "a", "overlay", "Runs: add to the charts, or take away")

HELP_GROUPS = {
    "Everywhere": [*PAGE_KEYS, *APP_KEYS],
    "Charts": CHART_KEYS,
    "Other pages": [*TREE_KEYS, NEXT_HOST, ERRORS, OVERLAY],
}
