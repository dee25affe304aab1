"""Where the time went: the names of the parts, and the hottest lines with the calls below them."""

from collections.abc import Iterator
from typing import Any

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.call_tree import Node, call_trees
from watchtrain.model.rank import Rank
from watchtrain.report import layout

# For the keys of `timing.measured_seconds`, in the order shown.
LABELS = {
    "data_wait": "data wait",
    "compute": "compute",
    "steps": "steps",
    "rollout": "rollouts",
    "validation": "validation",
    "checkpoint": "checkpoint",
    "other": "other",
}
# The parts that hold forward, backward and optimizer.
STEP_PARTS = ("compute", "steps")
# Judgements of what fits a terminal, and is worth a row.
MAX_HOT_LINES = 8
_MIN_LINE_SHARE = 0.01
_MAX_CODE_LENGTH = 60
_MAX_CALL_ROWS = 16  # for all the lines together
_MIN_CALL_SHARE = 0.03


def split_lines(rank: Rank) -> Iterator[str]:
    if timing.pace(rank) is None:
        return
    measured = timing.measured_seconds(rank)
    if not measured:
        yield "Time: unknown, since only whole steps were timed"
        return
    total = sum(measured.values())
    within = ", ".join(
        f"{name} {formatting.percent(seconds / total)}"
        for name, seconds in timing.compute_parts(rank).items()
    )
    parts = []
    for name, seconds in measured.items():
        detail = f" ({within})" if within and name in STEP_PARTS else ""
        parts.append(f"{LABELS[name]} {formatting.percent(seconds / total)}{detail}")
    parts += [
        f"{LABELS[name]} unknown"
        for name in ("data_wait", "validation", "checkpoint")
        if name not in measured
    ]
    yield f"{'Time of a step' if rank.host.is_log else 'Time'}: {' · '.join(parts)}"


def hot_line_tables(rank: Rank) -> Iterator[str]:
    if timing.pace(rank) is None:
        return
    for worker, title in ((False, "Lines, by share of the trainer's time:"), (True, "In loader workers:")):
        roots = call_trees(rank, worker=worker)[:MAX_HOT_LINES]
        roots = [root for root in roots if root.share >= _MIN_LINE_SHARE]
        if not roots:
            continue
        yield from ("", title)
        chosen = _hottest_calls(roots)
        for root, row in zip(roots, layout.columns(list(map(_line_cells, roots))), strict=True):
            yield row
            calls = list(_chosen_below(root, chosen, 1))
            if not root.line or [node.name for node, _ in calls] != [root.line.call]:
                yield from (_call_row(node, depth) for node, depth in calls)


def profile_json(rank: Rank) -> list[dict[str, Any]]:
    return [
        {
            "where": root.line and root.line.frame.place,
            "text": root.line and root.line.frame.text,
            "worker": worker,
            **_node_json(root),
        }
        for worker in (False, True)
        for root in call_trees(rank, worker=worker)[:MAX_HOT_LINES]
    ]


def _line_cells(root: Node) -> tuple[str, ...]:
    text = root.line.frame.text[:_MAX_CODE_LENGTH] if root.line else ""
    return f"{formatting.percent(root.share):>6}", root.name, text, root.line.note if root.line else ""


def _hottest_calls(roots: list[Node]) -> list[Node]:
    chosen: list[Node] = []
    candidates = [child for root in roots for child in root.children]
    while candidates and len(chosen) < _MAX_CALL_ROWS:
        hottest = max(candidates, key=lambda node: node.seconds)
        if hottest.share < _MIN_CALL_SHARE:
            break
        chosen.append(hottest)
        candidates.remove(hottest)
        candidates += hottest.children
    return chosen


def _chosen_below(parent: Node, chosen: list[Node], depth: int) -> Iterator[tuple[Node, int]]:
    for node in parent.children:
        if node in chosen:
            yield node, depth
            yield from _chosen_below(node, chosen, depth + 1)


def _call_row(node: Node, depth: int) -> str:
    return f"{formatting.percent(node.share):>6}  {'  ' * depth}{formatting.printable(node.name)}"


def _node_json(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "library": node.call and node.call.library,
        "via": node.via,
        "seconds": node.seconds,
        "share": node.share,
        "calls": [_node_json(child) for child in node.children if child.share >= _MIN_LINE_SHARE],
    }
