import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from watchtrain.charts import scales, units

values = st.floats(-1e300, 1e300)


def labels(scale):
    return [label for _, label in scale.ticks]


@given(values, values, st.integers(2, 70))
def test_any_range_fits_with_labels_that_tell_their_rows_true_value(one, other, rows):
    low, high = sorted((one, other))
    scale = scales.linear_scale(low, high, rows, units.NUMBER._replace(multiples=((1, ""),)))
    bottom, top = scale.dots(np.array([low, high]))
    assert -0.51 <= bottom <= top <= rows * 4 - 0.5
    assert len(set(labels(scale))) == len(scale.ticks)
    for row, label in scale.ticks:
        assert scale.dots(np.array(float(label))) == pytest.approx(row * 4 + 1, abs=0.1)


@given(st.floats(1e-300, 1e300), st.floats(1e-300, 1e300), st.integers(2, 70))
def test_any_positive_range_fits_a_log_scale(one, other, rows):
    bounds = np.sort([one, other])
    bottom, top = scales.log_scale(*bounds.tolist(), rows, units.NUMBER).dots(bounds)
    assert 0 <= bottom <= top <= rows * 4 - 0.5


@pytest.mark.parametrize(
    ("high", "unit", "expected"),
    [
        (0.039, units.SECONDS, ["0", "20ms", "40ms"]),
        (7.9 * 2**30, units.BYTES, ["0", "2GiB", "4GiB", "6GiB", "8GiB"]),
        (1.0, units.SHARE, ["0", "50%", "100%"]),
        (3.9e-4, units.NUMBER, ["0", "2e-4", "4e-4"]),
        (79_000, units.NUMBER, ["0", "20k", "40k", "60k", "80k"]),
    ],
)
def test_ticks_are_round_in_their_unit(high, unit, expected):
    assert labels(scales.linear_scale(0, high, 9, unit)) == expected


def test_a_log_scale_has_decades():
    assert labels(scales.log_scale(1e-4, 1, 12, units.NUMBER)) == ["1e-4", "0.001", "0.01", "0.1", "1"]


@pytest.mark.parametrize(
    ("ticks", "start", "end", "expected"),
    [
        (scales.step_ticks, 0, 1e6, ["0", "200k", "400k", "600k", "800k", "1M"]),
        (scales.step_ticks, 0, 2000, ["0", "500", "1k", "1.5k", "2k"]),
        (scales.step_ticks, 512_340, 512_343, ["512,340", "512,341", "512,342", "512,343"]),
        (scales.time_ticks, 0, 7200, ["0s", "30m", "1h", "1h30m", "2h"]),
        (scales.time_ticks, 0, 4 * 86400, ["0s", "1d", "2d", "3d", "4d"]),
    ],
)
def test_the_x_axis_has_round_ticks(ticks, start, end, expected):
    assert [label for _, label in ticks(start, end, 45)] == expected
