"""Why a run died. Read off its endings by whoever looks, as no collector may have outlived it."""

from watchtrain.model.run import Run
from watchtrain.records.findings import Finding


def cause_of_death(run: Run) -> Finding | None:
    for rank in run.current_ranks:
        if rank.ending and (failure := rank.ending.failure):
            return Finding("crash", "critical", f"{failure.type}: {failure.message}", "", step=rank.step)
    return None
