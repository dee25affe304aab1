"""`pauses`: something other than training keeps taking a large share of the time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.model import words
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.observations import Loader
from watchtrain.records.stacks import Frame, Site
from watchtrain.rules.rule import Context, Rule

_MIN_SECONDS = 6.0
_WINDOW_SECONDS = 120.0
_MIN_TIMES, _WINDOW_TIMES = 3, 6  # rare pauses are judged over that many of them
_CLEARS_AT = 0.8  # of the threshold
_MIN_EPOCH_START_SECONDS = 0.02
_BUSY_GPU = 0.7

_CHECKPOINTS, _LOGGING, _GARBAGE, _EPOCH_STARTS = (
    "checkpoints",
    "logging",
    "garbage collection",
    "epoch starts",
)
_ADVICE = {
    _CHECKPOINTS: "Save less often, or copy the state and write it in the background.",
    _LOGGING: "Log every so many steps, and keep images, histograms and plots for the end of an epoch.",
    _GARBAGE: "Take gc.collect() and empty_cache() out of the loop, and call gc.freeze() after loading.",
}
# Lines that nobody marked with a phase are known by what they call, or the function they are in.
_LINES = {
    _CHECKPOINTS: re.compile(
        r"\b(torch\.save|save_pretrained|save_file|save_state|pickle\.dump"
        r"|save_\w*(ckpt|checkpoint|model))\b"
    ),
    _LOGGING: re.compile(
        r"\b(logger\.|Logger\.|logging\.|wandb\.|mlflow\.|SummaryWriter\.|savefig|plt\.|save_image|print\("
        r"|add_(scalars?|images?|histogram|figure)\b|tqdm\.(set_|refresh|update|write)"
        r"|to_csv|json\.dump\b|log_(metrics|step|images?|stats)\b)"
    ),
    _GARBAGE: re.compile(r"\b(gc\.collect|empty_cache)\b"),
}
# A run may well spend its time on these.
_NOT_PAUSES = (tables.VALIDATION, tables.TEST, tables.STARTUP, tables.BETWEEN_EPOCHS)
_PHASE_KINDS = {
    _CHECKPOINTS: re.compile(r"checkpoint|ckpt|sav(e|ing)|snapshot", re.I),
    _LOGGING: re.compile(r"log|plot|print|report|visuali|upload", re.I),
    _GARBAGE: re.compile(r"\bgc\b|garbage", re.I),
}


class _Pause(NamedTuple):
    what: str
    share: float
    where: Frame | None = None
    evidence: tuple[str, ...] = ()


def check(context: Context) -> Iterator[Finding]:
    rank = context.ranks[0]
    steps = rank.history.pace.between(rank.started + rank.clock_shift)
    if not len(steps) or rank.now - steps.time[0] < _MIN_SECONDS:
        return
    since = max(float(steps.time[0]), rank.now - _WINDOW_SECONDS)
    limit = context.thresholds.pauses_share * (_CLEARS_AT if context.is_firing("pauses") else 1)
    pauses = [*_phases(rank), *_epoch_starts(rank), *_collections(rank, since), *_lines(rank, since, limit)]
    worst = max(pauses, key=lambda pause: pause.share, default=None)
    if worst is None or worst.share < limit:
        return
    place = (
        f", most of it at {worst.where.short_place}" if worst.where and worst.what != _EPOCH_STARTS else ""
    )
    message = f"{words.percent(min(worst.share, 1))} of the time goes to {worst.what}{place}"
    advice = _epoch_start_advice(rank) if worst.what == _EPOCH_STARTS else _ADVICE[worst.what]
    yield Finding("pauses", "warning", message, advice, worst.where, worst.evidence)


def _recurring(rank: Rank, table_name: str, label: str, column: str) -> tuple[float, float, float] | None:
    """The share of the time, the mean length, and since when. The first, often the slowest, is left out."""
    table = rank.table(table_name, label).between(rank.started)
    if len(table) < _MIN_TIMES:
        return None
    first = min(int(table.time.searchsorted(rank.now - _WINDOW_SECONDS)), max(len(table) - _WINDOW_TIMES, 0))
    first = max(first, len(table) - (table.keep or 2000))
    since = float(table.time[first])
    lengths = table[column][first + 1 :]
    # One freak among them is no pattern.
    seconds = float(lengths.clip(max=sorted(lengths)[-2] * 2).sum())
    return seconds / max(rank.now - since, _MIN_SECONDS / 2), seconds / len(lengths), since


def _phases(rank: Rank) -> Iterator[_Pause]:
    for name in rank.tables(tables.PHASES):
        what = next((what for what, pattern in _PHASE_KINDS.items() if pattern.search(name)), None)
        if what and name not in _NOT_PAUSES and (found := _recurring(rank, tables.PHASES, name, "seconds")):
            share, mean, since = found
            yield _Pause(
                what, share, _line_in_phase(rank, name, since), (f"Each takes {words.duration(mean)}.",)
            )


def _line_in_phase(rank: Rank, phase: str, since: float) -> Frame | None:
    lines = hot_lines(rank, since, only=lambda site: site.phase == phase)
    return next((line.frame for line in lines if line.frame.own), None)


def _epoch_starts(rank: Rank) -> Iterator[_Pause]:
    found = _recurring(rank, tables.EPOCHS, "", "first_wait_seconds")
    if found and found[1] > _MIN_EPOCH_START_SECONDS and (rank.table(tables.EPOCHS).last("batches") or 0) > 2:
        epochs = rank.table(tables.EPOCHS).between(found[2])
        # With a slow loader every batch takes as long as the first.
        if found[1] > 3 * (epochs.total("seconds") - epochs.total("first_wait_seconds")) / epochs.total(
            "batches"
        ):
            where = next(
                (loader.where for loader in rank.facts(Loader) if loader.phase == tables.TRAINING), None
            )
            evidence = f"Each epoch waits {words.duration(found[1])} for its first batch."
            yield _Pause(_EPOCH_STARTS, found[0], where, (evidence,))


def _epoch_start_advice(rank: Rank) -> str:
    if any(loader.num_workers and not loader.persistent_workers for loader in rank.facts(Loader)):
        return "The loader starts new workers for each epoch: set persistent_workers=True."
    return "Move set-up out of the dataset's __iter__ and the sampler, or make epochs longer."


def _collections(rank: Rank, since: float) -> Iterator[_Pause]:
    if seconds := rank.tally("gc_seconds", since):
        explicit = hot_lines(rank, since, only=lambda site: "gc.collect" in site.frame.text)
        yield _Pause(_GARBAGE, seconds / (rank.now - since), explicit[0].frame if explicit else None)


def _lines(rank: Rank, since: float, limit: float) -> Iterator[_Pause]:
    uses = [
        table.between(since).mean("utilization") or 0.0 for table in rank.host.tables(tables.GPU).values()
    ]
    if max(uses, default=0.0) > _BUSY_GPU:
        return  # a line that prints the loss only waits for the GPU's work
    sampled = {site: seconds for site, seconds in rank.profile.seconds(since).items() if not site.worker}
    kinds = {site: _kind_of(site) for site in sampled}
    for what in _LINES:
        if sum(seconds for site, seconds in sampled.items() if kinds[site] == what) < limit * sum(
            sampled.values()
        ):
            continue
        # In both halves of the window, so that one long save is no pattern.
        middle = (since + rank.now) / 2
        sites = {site for site in sampled if kinds[site] == what}
        halves = [
            hot_lines(rank, *span, only=sites.__contains__) for span in ((since, middle), (middle, rank.now))
        ]
        shares = [sum(line.share for line in lines) for lines in halves]
        if min(shares) > limit / 2:
            yield _Pause(
                what, sum(shares) / 2, next((line.frame for line in halves[1] if line.frame.own), None)
            )


def _kind_of(site: Site) -> str | None:
    if (
        site.fetching
        or site.phase not in (tables.TRAINING, tables.BETWEEN_EPOCHS)
        or site.call.endswith("forward")
    ):
        return None
    clues = f"{site.frame.text} {site.call} {site.frame.function}"
    return next((what for what, pattern in _LINES.items() if pattern.search(clues)), None)


RULES = (Rule("pauses", check, scope="run", fire_after_seconds=1.5, clear_after_seconds=30.0),)
