"""Runs the rules and turns what they see into findings that fire and clear."""

import math
from collections.abc import Collection, Iterable, Sequence

from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records.findings import Finding
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.thresholds import Thresholds

# A firing finding's figures are brought up to date this often at first, and more rarely as it ages.
_REWORD_SECONDS = 5.0
_REWORD_SHARE_OF_AGE = 0.02

_Key = tuple[str, str]


class Engine:
    def __init__(self, rules: Sequence[Rule], thresholds: Thresholds | None = None) -> None:
        self.thresholds = thresholds or Thresholds()
        self.muted: Collection[str] = ()
        self.firing: dict[_Key, Finding] = {}
        self.failures: dict[str, Exception] = {}  # by kind: a broken rule must not silence the others
        self._rules = rules
        self._judged: dict[Rule, float] = {}
        self._owners: dict[_Key, Rule] = {}
        self._first_seen: dict[_Key, float] = {}
        self._last_seen: dict[_Key, float] = {}
        self._written: dict[_Key, float] = {}

    def adopt(self, findings: Iterable[Finding], now: float) -> None:
        """Carry on with what an earlier collector left firing."""
        for finding in findings:
            key = finding.kind, finding.subject
            rule = next((rule for rule in self._rules if rule.kind == finding.kind), None)
            if rule and finding.active and key not in self.firing:
                self.firing[key], self._owners[key] = finding, rule
                self._first_seen[key] = self._last_seen[key] = self._written[key] = now

    def judge(
        self, run: Run, host: Host, now: float, *, leads: bool = True, final: bool = False
    ) -> list[Finding]:
        """The findings that fired, changed or cleared."""
        changes: list[Finding] = []
        scopes = {"host": run.ranks_on(host), "run": run.current_ranks if leads else []}
        for rule in self._rules:
            if not final and now - self._judged.get(rule, -math.inf) < rule.every_seconds * 0.9:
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
            self._owners[key], self._last_seen[key] = rule, now
            waited = now - self._first_seen.setdefault(key, now) >= rule.fire_after_seconds
            if key in self.firing or waited:
                finding = self._dated(finding, self.firing.get(key), context)
                if self._is_news(finding, context):
                    self.firing[key], self._written[key] = finding, now
                    yield finding
        for key in [key for key, owner in self._owners.items() if owner is rule and key not in seen]:
            if key in self.firing and now - self._last_seen[key] < rule.clear_after_seconds:
                continue
            del self._owners[key], self._first_seen[key], self._last_seen[key]
            if key in self.firing:
                yield self.firing.pop(key)._replace(cleared=now)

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
        interval = max(_REWORD_SECONDS, (context.now - self._first_seen[key]) * _REWORD_SHARE_OF_AGE)
        return finding != before and (context.final or context.now - self._written[key] >= interval)
