import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from watchtrain.charts import units
from watchtrain.charts.raster import COLOR_SHIFT
from watchtrain.tui.canvas import text_of
from watchtrain.tui.plot import PlotSpec, Series, extends, plot
from watchtrain.tui.theme import pale, series_color

COLOR = series_color(0)


def drawn(values, earlier=None, nan="value", **options):
    y = np.array(values, float)
    spec = PlotSpec(**{"width": 57, "height": 10, "start": 0, "end": max(len(y) - 1, 1), **options})
    return plot([Series(np.arange(len(y), dtype=float), y, COLOR, nan=nan)], spec, earlier)


def rows(result):
    return [text_of(row[result.gutter :]) for row in result.cells]


def dotted(text):
    return [index for index, character in enumerate(text) if "⠀" < character <= "⣿"]


def test_a_rising_line_runs_unbroken_from_corner_to_corner():
    lines = rows(drawn(np.linspace(0, 9, 100)))
    assert 0 in dotted(lines[-1]) and 49 in dotted(lines[0])
    assert {column for line in lines for column in dotted(line)} == set(range(50))


def test_nan_leaves_a_gap_and_a_mark():
    values = np.ones(100)
    values[40:60] = np.nan
    lines = rows(drawn(values))
    assert lines[0][20:30] == "×" * 10
    assert {column for line in lines for column in dotted(line)} == {*range(20), *range(30, 50)}


@pytest.mark.parametrize(("meaning", "columns"), [("unknown", 40), ("absent", 50)])
def test_a_missing_reading_is_neither_marked_as_nan_nor_drawn_as_zero(meaning, columns):
    values = np.ones(100)
    values[40:60] = np.nan
    lines = rows(drawn(values, nan=meaning, unit=units.CORES))
    assert "×" not in "".join(lines)
    assert [len(dotted(line)) for line in lines if dotted(line)] == [columns]


def test_a_spike_shows_in_the_band_behind_the_line():
    values = np.random.default_rng(0).uniform(1, 2, 100_000)
    values[50_000] = 3
    result = drawn(values)
    top = next(index for index, line in enumerate(rows(result)) if dotted(line))
    assert dotted(rows(result)[top]) in ([24], [25])
    assert result.cells[top, result.gutter + dotted(rows(result)[top])[0]] >> COLOR_SHIFT == pale(COLOR)


def test_a_huge_first_loss_is_named_and_does_not_flatten_the_rest():
    values = np.append(5000, np.linspace(2, 1, 999))
    result = drawn(values)
    assert result.scale.high < 3
    assert rows(result)[0].startswith("↑5,000")
    assert drawn(values, outliers=True).scale.high >= 4500


def test_a_loss_that_is_blowing_up_stays_on_the_chart():
    assert drawn([*np.linspace(2, 1, 97), 10, 100, 1000]).scale.high >= 900


def test_a_scale_holds_still_for_as_long_as_it_suits():
    first = drawn(np.linspace(0, 9, 100)).scale
    assert drawn(np.linspace(1, 7, 100), first).scale == first
    assert drawn(np.linspace(0, 12, 100), first).scale.high > 11
    assert drawn(np.linspace(0, 2, 100), first).scale.high < 3


def test_the_limit_and_the_forecast_are_drawn():
    options = {"unit": units.BYTES, "reach": 2**30, "limit": 2**30, "end": 199}
    lines = rows(drawn(np.linspace(0, 2**29, 100), forecast=(99, 2**29, 199, 2**30), **options))
    assert any(line.startswith("limit 1 GiB ╌╌╌") for line in lines)
    assert max(column for line in lines for column in dotted(line)) == 49


@given(st.lists(st.floats(), max_size=60), st.booleans(), st.sampled_from([0, 0.05]), st.integers(1, 12))
@pytest.mark.filterwarnings("error")
def test_any_values_can_be_drawn(values, log, smoothing, height):
    result = drawn(values, log=log, smoothing=smoothing, height=height, width=24)
    assert result.cells.shape == (height, 24)
    assert (result.scale is not None) == any(
        np.isfinite(value) and (value > 0 or not log) for value in values
    )


def test_a_marked_line_runs_behind_the_other_and_shows_by_its_markers():
    x = np.arange(100.0)
    lines = [Series(x, x, COLOR), Series(x[::33], x[::33], series_color(1), marker="●")]
    result = plot(lines, PlotSpec(57, 10, 0, 99))
    field = result.cells[:, result.gutter :].ravel()
    colors = field >> COLOR_SHIFT
    assert text_of(field[colors == series_color(1)]).count("●") == 4
    assert (colors == COLOR).sum() >= 45


@pytest.mark.parametrize(
    ("new", "expected"), [([1.5], False), ([1.5] * 300, True), ([1.5, 9], True), ([np.nan], True)]
)
def test_new_samples_extend_a_picture_when_they_would_show(new, expected):
    values = np.tile([1.0, 2.0], 2500)
    grown = np.append(values, new)
    line = Series(np.arange(len(grown), dtype=float), grown, COLOR)
    assert extends(drawn(values, end=12_000), line, len(values), 0, 12_000) == expected
