"""Which files make up the log that a path stands for."""

import os
import re

from watchtrain.runs.feed import NoRunYet, RunError
from watchtrain.runs.importers.entries import MAX_FILES

_STATE = "trainer_state.json"
_USUAL_NAMES = ("metrics.csv", "results.csv", "metrics.json", "metrics.jsonl", "scalars.json", "progress.csv")
_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
_KERAS_FOLDERS = ("train", "validation")

# The limits are judgements. The first two keep a search of a whole home folder short.
_MAX_DEPTH = 4
_MAX_NAMES_SEEN = 50_000
_MAX_LOGS_LISTED = 5
# Files that were copied together differ by moments. Then the run's own state goes before a checkpoint's.
_SAME_AGE_SECONDS = 10


def log_home(path: str) -> str:
    """The file or folder that holds the one log under `path`. Raises RunError."""
    level = [path]
    seen = 0
    for _ in range(_MAX_DEPTH + 1):
        if homes := [folder for folder in level if log_files(folder)]:
            return _only(path, _without_aliases(homes))
        listings = [_listing(folder) for folder in level]
        level = [entry.path for entries in listings for entry in entries if entry.is_dir()]
        if (seen := seen + sum(map(len, listings))) > _MAX_NAMES_SEEN or len(level) > MAX_FILES:
            raise RunError(f"{path} holds too much to search for a log: name the log's own folder")
    raise NoRunYet(
        f"{path} holds no watchtrain run, TensorBoard event file, {_STATE}, CSV or JSON Lines file"
    )


def log_files(home: str) -> list[tuple[str, str]]:
    """Paths, each with the subfolder that it is in. Only event files come in numbers, the oldest first."""
    if not os.path.isdir(home):
        return [(home, "")]
    entries = _listing(home)
    folders = [entry for entry in entries if entry.is_dir()]
    own = _event_files(entries)
    # `add_scalars` gives each line a subfolder, and Keras each split.
    parts = [entry for entry in folders[:MAX_FILES] if own or entry.name in _KERAS_FOLDERS]
    events = [(path, "") for path in own]
    events += [(path, part.name) for part in parts for path in _event_files(_listing(part.path))]
    if len(events) > MAX_FILES:
        raise RunError(f"{home} holds more than {MAX_FILES:,} event files, which is the limit")
    if events:
        return events
    checkpoints = [entry.path for entry in folders if entry.name.startswith("checkpoint-")]
    states = [os.path.join(folder, _STATE) for folder in (*sorted(checkpoints, key=_in_numeric_order), home)]
    if states := list(filter(os.path.isfile, states)):
        return [(max(states[-2:][::-1], key=lambda state: modified_time(state) // _SAME_AGE_SECONDS), "")]
    files = [entry.name for entry in entries if entry.is_file()]
    tables = [name for name in _USUAL_NAMES if name in files][:1]
    tables = tables or [name for name in files if name.lower().endswith(_ENDINGS)]
    return [(_only(home, [os.path.join(home, name) for name in tables]), "")] if tables else []


def run_name(home: str) -> str:
    """A file with its tool's own name goes by its folder's."""
    folder, name = os.path.split(os.path.abspath(home))
    if name in (_STATE, *_USUAL_NAMES) or "tfevents" in name:
        folder, name = os.path.split(folder)
    numbered = re.fullmatch(r"(version_|checkpoint-)\d+", name)
    return f"{os.path.basename(folder)}/{name}" if numbered else name


def _only(path: str, found: list[str]) -> str:
    """Of Lightning's numbered versions, the latest."""
    if len(found) == 1 or len({re.sub(r"version_\d+$", "", name) for name in found}) == 1:
        return max(found, key=_in_numeric_order)
    listed = ", ".join(os.path.relpath(name, path) for name in found[:_MAX_LOGS_LISTED])
    more = ", …" if len(found) > _MAX_LOGS_LISTED else ""
    raise RunError(f"{path} holds {len(found)} logs ({listed}{more}): name one")


def _without_aliases(homes: list[str]) -> list[str]:
    """A link such as `latest` names a log that is listed already."""
    links_first = sorted(homes, key=lambda home: not os.path.islink(home))
    return sorted({os.path.realpath(home): home for home in links_first}.values())


def _event_files(entries: list[os.DirEntry[str]]) -> list[str]:
    return [entry.path for entry in entries if "tfevents" in entry.name and entry.is_file()]


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if entry.name[0] != "."]
    except OSError:
        return []  # deleted meanwhile, as old checkpoints are, or someone else's
    # Asking a link that loops, or that leads to a closed folder, for its kind would raise.
    reachable = [entry for entry in visible if not entry.is_symlink() or os.path.exists(entry.path)]
    return sorted(reachable, key=lambda entry: entry.name)


def modified_time(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def _in_numeric_order(name: str) -> tuple[int, str]:
    return len(name), name
