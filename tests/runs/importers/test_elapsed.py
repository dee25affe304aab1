import pytest

from watchtrain.model import timing
from watchtrain.runs.sources import load


@pytest.mark.parametrize(
    ("times", "step_seconds"),
    [(range(30, 330, 30), 30), ([30, 31, 29, 30, 32, 28, 30, 31, 29, 30], None), ([30] * 10, None)],
)
def test_a_time_column_is_a_clock_if_it_keeps_rising(tmp_path, times, step_seconds):
    rows = [f"{epoch},{time},{1 / epoch}" for epoch, time in enumerate(times, 1)]
    (tmp_path / "log.csv").write_text("\n".join(["epoch,time,loss", *rows, ""]))
    pace = timing.pace(load(str(tmp_path / "log.csv")).lead)
    assert (pace and round(pace.step_seconds)) == step_seconds
