"""The whole screen as a function of the runs and of what the user has pressed. It knows no terminal."""

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.common import formatting
from watchtrain.tui import bars, status
from watchtrain.tui.keys import ACTIONS
from watchtrain.tui.pages.findings import FindingsPage
from watchtrain.tui.pages.help import HelpPage
from watchtrain.tui.pages.log import LogPage
from watchtrain.tui.pages.metrics import MetricsPage
from watchtrain.tui.pages.overview import Overview
from watchtrain.tui.pages.page import Mouse, Page, draw_notice
from watchtrain.tui.pages.ranks import RanksPage
from watchtrain.tui.pages.runs import RunsPage
from watchtrain.tui.pages.system import SystemPage
from watchtrain.tui.pages.time import TimePage
from watchtrain.tui.prose import GAP, Line
from watchtrain.tui.session import Session

_TABS = (Overview, MetricsPage, FindingsPage, TimePage, SystemPage, RanksPage, LogPage, RunsPage)
_TITLES = [tab.title for tab in _TABS]
_MAX_NOTICES = 2


class Dashboard:
    """`key` and `mouse` return the action that is the terminal's business, if any, such as quit."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._pages = {kind.title: kind(session) for kind in (*_TABS, HelpPage)}
        self._before_help = session.page
        self._typing = False
        self._buttons: bars.Buttons = []

    @property
    def page(self) -> Page:
        return self._pages[self.session.page]

    @property
    def _page_is_shown(self) -> bool:
        return bool(self.session.runs) or not self.page.needs_run

    def draw(self, width: int, height: int) -> Grid:
        self.session.update()
        grid, runs = Grid(width, height), self.session.runs
        tabs, rest = grid.area.cut(1)
        rest, hints = rest.cut(rest.height - 1)
        lines = self._status_lines(width - 2, height)
        verdict = self._verdict_lines(width - 2, height)
        head, body = rest.cut(len(lines) + len(verdict))
        grid.write_lines(head.inset(1), lines + verdict)
        if self._page_is_shown:
            self.page.draw(grid, body)
        else:
            self._draw_waiting(grid, body)
        active = sum(len(shown.active) for shown in runs)
        self._buttons = [
            *bars.draw_tabs(grid, tabs, _TITLES, self.session.page, active, self._corner()),
            *self._draw_hints(grid, hints),
            (head.cut(len(lines))[1], f"page {_TITLES.index(FindingsPage.title) + 1}"),
        ]
        return grid

    def key(self, name: str, character: str | None) -> str | None:
        if self._typing and self._type(name, character):
            return None
        action = ACTIONS.get(name) or ACTIONS.get(character or "")
        return self._act(action) if action else None

    def mouse(self, event: Mouse) -> str | None:
        if event.kind in ("click", "double"):
            self._typing = False
            for area, action in self._buttons:
                if area.contains(event.x, event.y):
                    return self._act(action)
        if self._page_is_shown:
            self.page.mouse(event)
        return None

    def do_page(self, number: str) -> None:
        self.session.page = _TITLES[(int(number) - 1) % len(_TITLES)]

    def do_next_page(self, distance: int = 1) -> None:
        title = self.session.page if self.session.page in _TITLES else self._before_help
        self.do_page(str(_TITLES.index(title) + 1 + distance))

    def do_previous_page(self) -> None:
        self.do_next_page(-1)

    def do_help(self) -> None:
        if self.session.page == HelpPage.title:
            self.session.page = self._before_help
        else:
            self._before_help, self.session.page = self.session.page, HelpPage.title

    def do_back(self) -> None:
        if self.session.page == HelpPage.title:
            self.do_help()
        elif not self.page.back():
            self.session.page = Overview.title

    def do_filter(self) -> None:
        if self.page.filter is None:
            self.session.page = MetricsPage.title
        self._typing = True

    def do_stacks(self) -> None:
        if self.session.runs:
            self.session.page = RanksPage.title
            self.session.request_stacks()

    def _act(self, action: str) -> str | None:
        self.session.say("")
        name, *arguments = action.split()
        handler = getattr(self.page, f"do_{name}", None) if self._page_is_shown else None
        if handler := handler or getattr(self, f"do_{name}", None):
            handler(*arguments)
            return None
        return action

    def _type(self, name: str, character: str | None) -> bool:
        """Whether the key went to the filter."""
        text = self.page.filter or ""
        if character and character.isprintable():
            self.page.filter = text + character
        elif name == "backspace":
            self.page.filter, self._typing = text[:-1], bool(text)
        elif name in ("escape", "ctrl+u"):
            self.page.filter, self._typing = "", name != "escape"
        else:
            self._typing = False
            return name == "enter"
        return True

    def _status_lines(self, width: int, height: int) -> list[Line]:
        runs, sources = self.session.runs, self.session.sources
        most = max(height // 8, 1)
        lines = [status.status_line(shown, runs, width) for shown in runs[:most]]
        if not runs:
            return []
        notices = [
            f"{source.reference}: {text}" if len(sources) > 1 else text
            for source in sources
            if (text := source.trouble or source.waiting)
        ]
        # What is noted about another tool's log says how it was read, and is no alarm.
        ink = Ink.MUTED if not notices and all(shown.is_log for shown in runs) else Ink.WARNING
        notices += [notice for shown in runs for notice in shown.notices]
        notices += [
            f"a newer run, {source.successor}, is live: 8 lists it" for source in sources if source.successor
        ]
        if len(notices) > _MAX_NOTICES:
            notices[_MAX_NOTICES - 1 :] = [" · ".join(notices[_MAX_NOTICES - 1 :])]
        return lines + [[(f"! {notice}", ink)] for notice in notices]

    def _verdict_lines(self, width: int, height: int) -> list[Line]:
        if not self.session.runs or self.session.page == FindingsPage.title:
            return []
        most = min(max(height // 6, 1), 7) if self.session.page == Overview.title else 1
        return status.verdict_lines(self.session.runs, width, most)

    def _corner(self) -> Line:
        runs = self.session.runs
        if not runs:
            return []
        if self.session.viewport.paused and self.session.viewport.live:
            return [("paused", Ink.WARNING)]
        return status.freshness(
            min(runs, key=lambda shown: (shown.state != "running", -shown.run.age_seconds))
        )

    def _draw_hints(self, grid: Grid, area: Rect) -> bars.Buttons:
        hints = self.page.hints if self._page_is_shown else []
        lead: Line = [("/", Ink.ACCENT), (self.page.filter, Ink.STRONG)] if self.page.filter else []
        if self._typing:
            lead, hints = (
                [*(lead or [("/", Ink.ACCENT)]), ("█", Ink.ACCENT), GAP],
                [("open", "keep"), ("back", "clear")],
            )
        elif message := self.session.message:
            lead = [(message, Ink.STRONG)]
        return bars.draw_hints(grid, area, lead, hints)

    def _draw_waiting(self, grid: Grid, area: Rect) -> None:
        source = self.session.sources[0]
        if source.error:
            draw_notice(grid, area, "The run cannot be read", source.error)
        elif source.waiting:
            how = "It opens here once a script calls watchtrain.start() or runs under watchtrain run."
            draw_notice(grid, area, "Waiting for a run", f"({source.waiting})", how)
        elif source.loaded:
            draw_notice(grid, area, "Waiting for the first records", source.trouble or "")
        else:
            draw_notice(
                grid,
                area,
                "Reading the run…",
                formatting.counted(source.steps_read, "step") * bool(source.steps_read),
            )
