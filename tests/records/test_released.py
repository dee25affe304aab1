"""A real run of each format, which every later version must open. Never write one of them anew."""

import math
import shutil
from pathlib import Path

import numpy as np

from watchtrain.model import timing
from watchtrain.model.hot_lines import hot_lines
from watchtrain.rules.grouping import finding_groups
from watchtrain.runs.sources import load

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_format_1_opens_whole(tmp_path):
    run = load(str(shutil.copytree(FIXTURES / "format-1", tmp_path / "run")))
    assert (run.name, run.state, run.step, run.total_steps) == ("format-1", "failed", 150, 200)
    assert run.notices == []
    losses = [1 / step if step < 90 else math.nan for step in range(1, 151)]
    np.testing.assert_array_equal(run.curve("loss").values, losses)
    assert run.curve("val_loss").steps.tolist() == [50, 100, 150]
    assert run.curve("val_loss").values.tolist() == [2, 3, 4]
    assert run.curve("val/top1").values.tolist() == [0, 0.25, 0.5]
    split = timing.time_split(run.lead)
    assert min(split.data_wait, split.compute) > 1.5
    assert min(split.validation, split.checkpoint) > 0.15
    assert hot_lines(run.lead)[0].frame.text == "time.sleep(0.015)"
    found = {finding.kind: finding for finding, _ in finding_groups(run)}
    assert found["crash"].where.text == 'raise RuntimeError("the end")'
    assert found["non-finite"].step == 90
