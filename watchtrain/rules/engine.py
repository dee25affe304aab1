"""Runs the rules and turns what they see into findings that fire and clear."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records.findings import Finding
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.thresholds import Thresholds

# A firing finding's figures are brought up to date this often at first, and more rarely as it ages.
# Both are judgements: each rewording is stored, so a finding that lasts a week must not fill the disk.
_REWORD_SECONDS = 5.0
_REWORD_SHARE_OF_AGE = 0.02
# The collector's turns come a little early or late. A rule that is nearly due must not wait a whole turn.
_NEARLY_DUE = 0.9

_Key = tuple[str, str]


@dataclass
class _Episode:
    """Something that a rule sees, from before it fires until it clears."""

    rule: Rule
    first_seen: float
    last_seen: float
    written: float = -math.inf


class Engine:
    def __init__(self, rules: Sequence[Rule], thresholds: Thresholds | None = None) -> None:
        self.thresholds = thresholds or Thresholds()
        self.muted: Collection[str] = ()
        self.firing: dict[_Key, Finding] = {}
        self.failures: dict[str, Exception] = {}  # by kind: a broken rule must not silence the others
        self._rules = rules
        self._judged: dict[Rule, float] = {}
        self._episodes: dict[_Key, _Episode] = {}

    def adopt(self, findings: Iterable[Finding], now: float) -> None:
        """Carry on with what an earlier collector left firing."""
        for finding in findings:
            key = finding.kind, finding.subject
            rule = next((rule for rule in self._rules if rule.kind == finding.kind), None)
            if rule and finding.active and key not in self.firing:
                self.firing[key] = finding
                self._episodes[key] = _Episode(rule, first_seen=now, last_seen=now, written=now)

    def judge(
        self, run: Run, host: Host, now: float, *, leads: bool = True, final: bool = False
    ) -> list[Finding]:
        """The findings that fired, changed or cleared."""
        changes: list[Finding] = []
        scopes = {"host": run.ranks_on(host), "run": run.current_ranks if leads else []}
        for rule in self._rules:
            if not final and now - self._judged.get(rule, -math.inf) < rule.every_seconds * _NEARLY_DUE:
                continue
            self._judged[rule] = now
            context = Context(run, host, scopes[rule.scope], now, self.thresholds, self.firing, final)
            try:
                seen = list(rule.check(context)) if context.ranks and rule.kind not in self.muted else []
            except Exception as error:
                self.failures[rule.kind] = error
                continue
            changes += self._update(rule, context, {(item.kind, item.subject): item for item in seen})
        return changes

    def _update(self, rule: Rule, context: Context, seen: dict[_Key, Finding]) -> Iterable[Finding]:
        now = context.now
        for key, finding in seen.items():
            episode = self._episodes.setdefault(key, _Episode(rule, first_seen=now, last_seen=now))
            episode.rule = rule
            episode.last_seen = now
            if key in self.firing or now - episode.first_seen >= rule.fire_after_seconds:
                finding = self._dated(finding, self.firing.get(key), context)
                if self._is_news(finding, context):
                    self.firing[key] = finding
                    episode.written = now
                    yield finding
        for key, episode in list(self._episodes.items()):
            if episode.rule is not rule or key in seen:
                continue
            if key in self.firing and now - episode.last_seen < rule.clear_after_seconds:
                continue
            del self._episodes[key]
            if ended := self.firing.pop(key, None):
                healed = rule.heals and ended.severity == "critical"
                yield ended._replace(cleared=now, severity="warning" if healed else ended.severity)

    def _dated(self, finding: Finding, before: Finding | None, context: Context) -> Finding:
        """An episode keeps its first time, by which viewers know it; a rule may correct its step."""
        time = before.time if before else context.now if finding.time is None else finding.time
        step = finding.step if finding.step is not None else before.step if before else context.ranks[0].step
        return finding._replace(time=time, step=step)

    def _is_news(self, finding: Finding, context: Context) -> bool:
        key = finding.kind, finding.subject
        before = self.firing.get(key)
        if before is None or before.severity != finding.severity:
            return True
        episode = self._episodes[key]
        interval = max(_REWORD_SECONDS, (context.now - episode.first_seen) * _REWORD_SHARE_OF_AGE)
        return finding != before and (context.final or context.now - episode.written >= interval)
