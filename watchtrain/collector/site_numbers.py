"""Numbers the sites that a host's samplers report, within a bound on memory and disk."""

from collections.abc import Mapping

from watchtrain.records.stacks import OTHER_LINES, Site, SiteNumber

# A site with a path takes about 500 bytes, in each file of the run and for each viewer that connects.
# The more sites there are, the less detail a new one keeps. A framework's loop makes some hundreds.
_MAX_WITH_WHOLE_PATH = 3000
_MAX_WITH_SHORT_PATH = 4000
_SHORT_PATH_CALLS = 4
# Only a script that generates code without end has so many lines.
_MAX_SITES = 20_000


class SiteNumbers:
    def __init__(self) -> None:
        self._numbers: dict[Site, int] = {}

    def numbered(self, sampled: Mapping[Site, float]) -> tuple[list[SiteNumber], dict[int, float]]:
        """The sites that are new, and the seconds for each number. No time is lost at a limit."""
        new = []
        seconds: dict[int, float] = {}
        for site, time in sampled.items():
            kept = self._within_limits(site)
            if kept not in self._numbers:
                self._numbers[kept] = len(self._numbers)
                new.append(SiteNumber(self._numbers[kept], kept))
            number = self._numbers[kept]
            seconds[number] = seconds.get(number, 0.0) + time
        return new, seconds

    def _within_limits(self, site: Site) -> Site:
        count = len(self._numbers)
        if count < _MAX_WITH_WHOLE_PATH or site in self._numbers:
            return site
        short = site._replace(path=site.path[:_SHORT_PATH_CALLS])
        if count < _MAX_WITH_SHORT_PATH or short in self._numbers:
            return short
        line = site._replace(path=())
        if count < _MAX_SITES or line in self._numbers:
            return line
        return Site(OTHER_LINES, "", site.phase, site.fetching, site.worker)
