"""The Textual app: the tabs, header and footer around the pages, and when they are redrawn."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any, ClassVar, get_args

from rich.console import Console, RenderableType
from textual import events
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.filter import LineFilter
from textual.message import Message
from textual.reactive import var
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import ContentSwitcher, Tab, Tabs

from watchtrain.common.formatting import printable
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import list_runs
from watchtrain.tui.driver import TerminalDriver
from watchtrain.tui.header import RunHeader, age_line
from watchtrain.tui.keys import APP_KEYS, key
from watchtrain.tui.pages.base import Page
from watchtrain.tui.pages.findings import FindingsPage
from watchtrain.tui.pages.help import HelpPage, WaitingPage
from watchtrain.tui.pages.log import LogPage
from watchtrain.tui.pages.metrics import MetricsPage
from watchtrain.tui.pages.overview import OverviewPage
from watchtrain.tui.pages.ranks import RanksPage
from watchtrain.tui.pages.runs import RunsPage
from watchtrain.tui.pages.system import SystemPage
from watchtrain.tui.pages.time import TimePage
from watchtrain.tui.reader import RUNS_LOCK, RunReader
from watchtrain.tui.state import DashboardState
from watchtrain.tui.theme import GLYPH_FILTERS, Glyphs, Palette, textual_theme
from watchtrain.tui.widgets import HintBar, LaidOutOnce, TextView

# A page that is listed here gets a tab and a number key.
TAB_PAGES: tuple[type[Page], ...] = (
    OverviewPage,
    MetricsPage,
    FindingsPage,
    TimePage,
    SystemPage,
    RanksPage,
    LogPage,
    RunsPage,
)
_TITLES = [page.TITLE for page in TAB_PAGES]
_ALL_PAGES: tuple[type[Page], ...] = (*TAB_PAGES, HelpPage, WaitingPage)
_PAGES = {page.TITLE: page for page in _ALL_PAGES}

# News is drawn at once, but no sooner than this after the last frame, and in at most this share of the time.
_FRAME_SECONDS = 0.09
_DRAWING_SHARE = 0.03  # Textual takes about as long again to paint
_TICK_SECONDS = 1.0  # readings, ages and messages change without news
_CATCH_UP_SECONDS = 0.5
_MOUNT_AFTER_SECONDS = 0.1  # the first screen is painted by then
_MOUNT_PAUSE_SECONDS = 0.005  # between two pages, for keys and paints to go first
# Over SSH, plots wait while the output is above this rate. It stays under `wandb leet`'s 2.5 kB/s.
_SSH_BYTES_PER_SECOND = 1500
_MAX_BACKLOG_SECONDS = 10.0
_SLICES = 16  # with the gaps between them, 256 columns
_AGE_COLUMNS = 9  # as in the stylesheet


class _CoveredScreen(Screen[None]):
    BLANK = True  # so that Textual spends no time on what lies behind the widgets
    focused: var[Widget | None] = var(None, init=False)  # Textual's own repaints the screen when it changes


class _PageSwitcher(ContentSwitcher, LaidOutOnce):
    current: var[str | None] = var(None, init=False)


class _PageTabs(Tabs, can_focus=False):
    def watch_active(self, previously_active: str, active: str) -> None:
        """Textual's own also moves an underline and scrolls the tabs, which here do neither."""
        for tab in self.query(Tab):
            tab.set_class(tab.id == active, "-active")
            if tab.id == active:
                self.post_message(self.TabActivated(self, tab))


class _Slice(Widget):
    BLANK = True


class DashboardApp(App[None]):
    TITLE = "watchtrain"
    CSS_PATH = "dashboard.tcss"
    AUTO_FOCUS = None
    ALLOW_SELECT = False  # dragging pans the charts
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *(key(str(number), f"page({title!r})") for number, title in enumerate(_TITLES, 1)),
        *APP_KEYS,
    ]

    class Changed(Message):
        """The user changed something with the mouse or the filter."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, DashboardApp.Changed)

    def __init__(self, readers: list[RunReader], *, light: bool = False, glyphs: Glyphs = "braille") -> None:
        super().__init__(TerminalDriver, ansi_color=True)
        self.error_console = Console(quiet=True)  # it would print a traceback with every local variable
        self.animation_level = "none"
        self.failure: Exception | None = None  # what ended it, for the command to tell
        self.state = DashboardState(readers, self._on_news, lambda: self.post_message(self.Changed()))
        self.state.glyphs = glyphs
        self.state.over_ssh = "SSH_CONNECTION" in os.environ
        # Without its watcher, which would parse the stylesheet and style every widget a second time.
        self.set_reactive(App.theme, self._use_palette(self._palette_for(light)))
        self.stylesheet.set_variables(self.get_css_variables())
        self.page: Page | None = None
        self._pages: dict[str, Page] = {}
        self._before_help = self.state.page
        self._event_loop: asyncio.AbstractEventLoop | None = None
        self._news = asyncio.Event()
        self._drawing = asyncio.Lock()
        self._painted = False
        self._drawn_runs: object = None
        self._drawn_header: object = None
        self._page_drawn_at = 0.0
        self._link_free_at = 0.0

    def get_default_screen(self) -> Screen[None]:
        return _CoveredScreen()

    def get_line_filters(self) -> Sequence[LineFilter]:
        glyphs = GLYPH_FILTERS[self.state.glyphs]
        return [*super().get_line_filters(), glyphs] if glyphs.enabled else super().get_line_filters()

    def compose(self) -> ComposeResult:
        with RUNS_LOCK:
            self.state.update()
        self._tab_labels = self._label_tabs()
        self._tabs = _PageTabs(*(Tab(label, id=f"tab-{title}") for title, label in self._tab_labels.items()))
        self._age = TextView(self.state, id="age")
        self._header = RunHeader(self.state)
        self._switcher = _PageSwitcher()
        self._hints = HintBar(self.state)
        yield Horizontal(self._tabs, self._age, id="top")
        yield self._header
        yield self._switcher
        yield self._hints

    async def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self.app_resume_signal.subscribe(self.screen, lambda _: self.action_repaint())
        if not self.is_headless:
            self._event_loop.add_signal_handler(signal.SIGTERM, self.exit)  # leaves the terminal in order
        await self.redraw()

    def on_ready(self) -> None:
        self._painted = True
        self.run_worker(self._follow_news())
        if self.state.over_ssh:
            self.call_after_refresh(self._mount_slices)

    def on_unmount(self) -> None:
        self._event_loop = None
        self.state.watch([])

    def on_app_blur(self, event: events.AppBlur) -> None:
        """The page keeps the focus, and so its hints, while the user works in another window."""
        event.prevent_default()

    def bell(self) -> None:
        """Textual rings as it gives up over an exception, which is its only public sign of one."""
        if isinstance(error := sys.exc_info()[1], Exception):
            self._fail(error)

    def panic(self, *renderables: RenderableType) -> None:
        """Textual gives up this way over its own errors, and over those of the thread that reads keys."""
        error = sys.exc_info()[1]
        self._fail(error if isinstance(error, Exception) else RuntimeError("the keys cannot be read"))
        super().panic()

    def on_resize(self) -> None:
        if self._painted:
            self.action_repaint()  # a terminal that shrank and grew back has lost cells, at the same size
            self.state.on_change()

    async def on_dashboard_app_changed(self) -> None:
        await self.redraw()

    async def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        # The message for a tab that a key activated may arrive after the next key.
        title = (event.tab.id or "").removeprefix("tab-")
        if event.tab.id == self._tabs.active and title != self.state.page:
            self.state.page = title
            await self.redraw()

    async def run_action(self, *arguments: Any, **options: Any) -> bool:
        """Actions may read the runs, and are followed by a redraw."""
        self.state.say("")
        try:
            with RUNS_LOCK:
                handled = await super().run_action(*arguments, **options)
        except Exception as error:
            self._fail(error)
            return True
        if handled:
            await self.redraw()
        return handled

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        typing = self.page is not None and self.page.typing
        return not typing or action in ("quit", "repaint", "suspend_process")

    async def redraw(self, *, for_news: bool = False) -> None:
        try:
            async with self._drawing:
                with RUNS_LOCK:
                    self.state.update()
                needs_run = _PAGES[self.state.page].NEEDS_RUN
                title = WaitingPage.TITLE if needs_run and not self.state.runs else self.state.page
                if self.page and title == self.page.TITLE:
                    self._draw(self.page, for_news)
                    return
                with self.batch_update():
                    self.page = await self._mounted(title)
                    self._switcher.current = title
                    self._draw(self.page, for_news=False)
                    # Last, since it wakes the screen, which would paint before the others had asked to be.
                    self.screen.set_focus(self.page, scroll_visible=False)
        except Exception as error:
            self._fail(error)

    def action_page(self, title: str) -> None:
        self.state.page = title

    def action_turn_page(self, distance: int) -> None:
        title = self.state.page if self.state.page in _TITLES else self._before_help
        self.state.page = _TITLES[(_TITLES.index(title) + distance) % len(_TITLES)]

    def action_help(self) -> None:
        if self.state.page == HelpPage.TITLE:
            self.state.page = self._before_help
        else:
            self._before_help = self.state.page
            self.state.page = HelpPage.TITLE

    async def action_back(self) -> None:
        if self.state.page == HelpPage.TITLE:
            self.action_help()
        elif self.page and not self.page.back():
            self.state.page = OverviewPage.TITLE

    async def action_filter(self) -> None:
        if self.page and not self.page.FILTERS:
            self.state.page = MetricsPage.TITLE
            await self.redraw()
        if self.page and self.page.FILTERS:
            self.page.edit_filter()

    def action_stacks(self) -> None:
        if self.state.runs:
            self.state.page = RanksPage.TITLE
            self.state.request_stacks()

    def action_toggle_theme(self) -> None:
        self.theme = self._use_palette(self._palette_for(light=self.state.palette != "light"))

    def action_next_glyphs(self) -> None:
        kinds = get_args(Glyphs)
        self.state.glyphs = kinds[(kinds.index(self.state.glyphs) + 1) % len(kinds)]
        self.state.say(f"Drawing with {self.state.glyphs}")
        for widget in self.screen.query("*"):
            widget.refresh()

    def action_repaint(self) -> None:
        self.screen.refresh()

    def action_log_in(self) -> None:
        """ssh may ask for a password only on this thread, and needs the terminal for it."""
        if not self.state.remote_hosts:
            self.state.say("No run here is on another host")
            return
        with self.suspend():
            usual = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C at the prompt ends only ssh
            for host in self.state.remote_hosts:
                print(f"watchtrain: logging in to {printable(host)}", flush=True)
                try:
                    list_runs(host)
                except RunError as error:
                    self.state.say(str(error))
            signal.signal(signal.SIGINT, usual)

    def _fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.exit(return_code=1)

    def _palette_for(self, light: bool) -> Palette:
        if self.no_color or self.console.color_system is None:
            return "none"
        if self.console.color_system == "standard":
            return "16"
        return "light" if light else "dark"

    def _use_palette(self, palette: Palette) -> str:
        """Returns the name of its theme."""
        self.state.palette = palette
        theme = textual_theme(palette)
        self.register_theme(theme)
        self.ansi_color = palette in ("16", "none")
        return theme.name

    async def _mount_slices(self) -> None:
        """Textual resends a changed row from the nearest edge of a widget, even of a covered one.

        Narrow widgets behind everything else therefore keep it from sending whole rows of the charts.
        """
        await self.screen.mount(Horizontal(*(_Slice() for _ in range(_SLICES)), id="slices"))

    def _on_news(self) -> None:
        """Called on any thread."""
        if loop := self._event_loop:
            with contextlib.suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(self._news.set)

    async def _follow_news(self) -> None:
        """Every pass sets the alarm for the next, so news that came too early is late by a tick at worst."""
        loop = asyncio.get_running_loop()
        while True:
            started = loop.time()
            cpu_before = time.thread_time()
            self._news.clear()
            await self.redraw(for_news=True)
            # Over SSH the frames between two ticks are cheap, and need not wait after a costly one.
            rest = 0.0 if self.state.over_ssh else (time.thread_time() - cpu_before) / _DRAWING_SHARE
            behind = self.page and self.page.behind and not self.state.over_ssh
            alarm = loop.call_at(started + (_CATCH_UP_SECONDS if behind else _TICK_SECONDS), self._news.set)
            await asyncio.sleep(started + min(max(rest, _FRAME_SECONDS), _TICK_SECONDS) - loop.time())
            await self._news.wait()
            alarm.cancel()

    async def _mounted(self, title: str) -> Page:
        if title not in self._pages:
            if title == OverviewPage.TITLE:
                self.run_worker(self._mount_ahead())
            self._pages[title] = _PAGES[title](self.state)
            await self._switcher.add_content(self._pages[title])
        return self._pages[title]

    async def _mount_ahead(self) -> None:
        """Mounting a page takes as long as showing it, so that is done before a key asks for it."""
        await asyncio.sleep(_MOUNT_AFTER_SECONDS)
        for title in _PAGES:
            await asyncio.sleep(_MOUNT_PAUSE_SECONDS)
            async with self._drawing:
                await self._mounted(title)
            self.screen.check_idle()  # it does not paint during a mount

    def _draw(self, page: Page, for_news: bool) -> None:
        now = time.monotonic()
        state = self.state
        if not for_news:
            self._link_free_at = 0.0
        state.viewport.link = ("busy" if now < self._link_free_at else "free") if state.over_ssh else None
        state.bytes_sent = 0
        # Over SSH only the step count follows every frame, and the rest is drawn once a tick.
        steps_only = for_news and state.over_ssh and now < self._page_drawn_at + 0.95 * _TICK_SECONDS
        with RUNS_LOCK:
            if steps_only:
                self._header.show_steps()
            else:
                self._page_drawn_at = now
                header = (state.runs, state.readers, state.page, state.palette, state.glyphs, self.size)
                if for_news or header != self._drawn_header:
                    self._drawn_header = header
                    self._header.redraw()
                runs = [(view.run, view.run.revision, view.state) for view in state.runs]
                if not for_news or page.POLLS or page.behind or runs != self._drawn_runs:
                    self._drawn_runs = runs
                    page.redraw()
                self._draw_tabs()
                self._hints.show([("keep", ""), ("discard", "")] if page.typing else page.hints())
        backlog = max(self._link_free_at - now, 0) + state.bytes_sent / _SSH_BYTES_PER_SECOND
        self._link_free_at = now + min(backlog, _MAX_BACKLOG_SECONDS)

    def _draw_tabs(self) -> None:
        for title, label in self._label_tabs().items():
            if label != self._tab_labels[title]:
                self._tab_labels[title] = label
                self._tabs.query_one(f"#tab-{title}", Tab).label = label
        active = f"tab-{self.state.page}" if self.state.page in _TITLES else ""
        if active != self._tabs.active:  # setting it takes a millisecond, even to the same value
            self._tabs.active = active
        self._age.show([age_line(self.state)])

    def _label_tabs(self) -> dict[str, str]:
        """Markup, by title. On a narrow screen only the current tab has its name."""
        labels = {}
        current = self.state.page
        findings = sum(len(view.active) for view in self.state.runs)
        spare = self.size.width - _AGE_COLUMNS - sum(len(f" 1 {title}") for title in _TITLES)
        roomy = spare >= len(_TITLES) + len(" (99)")
        for number, title in enumerate(_TITLES, 1):
            label = f" [$muted]{number}[/]"
            if spare >= 0 or title == current:
                label += f" {title}"
            if roomy:
                label += f" [b $warning]({findings})[/] " if findings and title == FindingsPage.TITLE else " "
            labels[title] = label
        return labels
