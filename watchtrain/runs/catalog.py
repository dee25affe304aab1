"""Lists this machine's runs, and finds one by what the user typed."""

import contextlib
import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from watchtrain.common import paths
from watchtrain.model.states import STATE_WITHOUT_ENDING, combined_state
from watchtrain.records.findings import SEVERITIES
from watchtrain.runs import liveness
from watchtrain.runs.feed import NoRunYet, RunError
from watchtrain.runs.pointers import pointed_folders
from watchtrain.runs.summary import Headline, StreamName, Summary, announcements, read_summary


def local_runs(*, everywhere: bool = False) -> list[Summary]:
    """Live runs first, then the newest.

    They come from this process's runs folder and from those that jobs have left pointers to. Setting
    WATCHTRAIN_DIR limits them to that folder, unless `everywhere`.
    """
    found = list(_runs_in(paths.runs_folder()))
    if everywhere or not paths.chosen_runs_folder():
        for folder in pointed_folders():
            if folder != paths.runs_folder():
                with contextlib.suppress(RunError):  # an old job's folder must not hide the others
                    found += _runs_in(folder)
    unique: dict[tuple[str, float], Summary] = {}  # a folder may be known by two paths
    for run in sorted(filter(None, found), key=lambda run: (run.state != "running", -run.started)):
        unique.setdefault((run.id, run.started), run)
    return list(unique.values())


def _searched() -> str:
    own = paths.runs_folder()
    if paths.chosen_runs_folder():
        return f"{own} (WATCHTRAIN_DIR)"
    return f"{own} or your jobs' own folders" if set(pointed_folders()) - {own} else own


def _runs_in(runs: str) -> Iterator[Summary | None]:
    clock = liveness.FolderClock(runs)
    announced: dict[str, list[Summary]] = {}
    for summary in announcements(runs).values():
        announced.setdefault(summary.id, []).append(summary)
    for run_id in {*_own_folders(runs), *announced}:
        yield summarize_folder(os.path.join(runs, run_id), clock, announced.get(run_id, []))


def find_run(reference: str | None, runs: list[Summary]) -> Summary:
    """Of several that match, the first listed."""
    if not reference and not runs:
        raise NoRunYet(f"there is no run in {_searched()} yet")
    return matching_runs(reference, runs)[0] if reference else runs[0]


def matching_runs(reference: str, runs: list[Summary]) -> list[Summary]:
    """By id, job id, name or the start of an id. Raises RunError if there is none."""
    matches = (
        [run for run in runs if reference in (run.id, run.job)]
        or [run for run in runs if run.name == reference]
        or [run for run in runs if run.job and reference in _short_forms(run.job)]
    )
    if matches:
        return matches
    matches = [run for run in runs if run.id.startswith(reference)]
    if len(matches) > 1:
        ids = ", ".join(run.id for run in matches[:5])
        raise RunError(f"{reference!r} starts the ids of {len(matches)} runs ({ids}): give more of the id")
    if not matches:
        raise NoRunYet(f"no run in {_searched()} has the name, id or job id {reference!r}")
    return matches


def summarize_folder(folder: str, clock: liveness.FolderClock, announced: list[Summary]) -> Summary | None:
    """One summary for all of a run's streams, or None if the folder holds no run."""
    try:
        files = {entry.name: entry.stat() for entry in os.scandir(folder) if not entry.name.endswith(".new")}
    except OSError:
        files = {}
    names = [name.removesuffix(paths.STREAM_SUFFIX) for name in files if name.endswith(paths.STREAM_SUFFIX)]
    live = {summary.stream: summary for summary in announced}
    streams = {StreamName.parse(name): name for name in [*names, *live]}
    if not streams:
        return None
    newest = {
        stream.node: streams[stream] for stream in sorted(streams) if stream.attempt == max(streams).attempt
    }
    hosts = []
    for name in newest.values():
        summary = read_summary(os.path.join(folder, name + paths.SUMMARY_SUFFIX))
        if name in live and (summary is None or live[name].step > summary.step):
            summary = live[name]
        if summary is None:
            return _summarize_by_reading(folder, files)
        hosts.append(_as_it_is_now(summary, os.path.join(folder, name + paths.STREAM_SUFFIX), clock))
    state = combined_state([host.state for host in hosts])
    if not names and state != "running":
        return None
    worst = max(hosts, key=lambda host: SEVERITIES.index(host.worst_severity) if host.worst_severity else -1)
    return replace(
        hosts[0],
        state=state,
        eta_seconds=hosts[0].eta_seconds if state == "running" else None,
        worst_kind=worst.worst_kind,
        worst_severity=worst.worst_severity,
        worst_message=worst.worst_message,
        path=folder,
        size_bytes=sum(file.st_size for file in files.values()),
        age_seconds=min(host.age_seconds for host in hosts),
    )


def _short_forms(job: str) -> tuple[str, str]:
    """An array's own id, and a PBS id without its server."""
    return re.split(r"[_.\[]", job)[0], job.partition(".")[0]


def _own_folders(runs: str) -> list[str]:
    """Another user who can write to the runs folder cannot pass a run off as one of ours."""
    try:
        return [name for name in os.listdir(runs) if paths.is_own_folder(os.path.join(runs, name))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise RunError(f"cannot read {runs}: {error.strerror}") from None


def _as_it_is_now(summary: Summary, stream_file: str, clock: liveness.FolderClock) -> Summary:
    presence = liveness.presence(summary.stream, summary, liveness.modified_time(stream_file), clock)
    summary = replace(summary, age_seconds=presence.age_seconds)
    if summary.state != "running" or presence.status == "alive":
        return summary
    unexplained = Headline("crash", "critical", f"No word from {summary.host} after step {summary.step:,}")
    death = summary.if_killed or unexplained
    return replace(
        summary,
        state=STATE_WITHOUT_ENDING[presence.status],
        worst_kind=death.kind,
        worst_severity=death.severity,
        worst_message=death.message,
    )


def _summarize_by_reading(folder: str, files: dict[str, os.stat_result]) -> Summary | None:
    # Imported here: listing runs that have their summaries needs no NumPy.
    from watchtrain.runs.folder import FolderFeed
    from watchtrain.runs.follower import Follower, summarize

    with Follower(FolderFeed(folder), keep=256) as follower:
        try:
            follower.refresh()
            if follower.run.lead is None and follower.is_abandoned:
                raise RunError(follower.feed.error or "it holds no readable records")
        except RunError as error:
            name = os.path.basename(folder)
            summary = Summary(id=name, name=name, state="lost", started=0, host="", worst_message=str(error))
        else:
            if follower.run.lead is None:
                return None
            summary = summarize(follower.run)
    return replace(summary, path=folder, size_bytes=sum(file.st_size for file in files.values()))
