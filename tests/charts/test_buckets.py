import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from watchtrain.charts.buckets import LARGEST, Blocks, downsample, downsample_parts, smoothed


@given(st.lists(st.floats(), max_size=200), st.integers(2, 40))
def test_every_sample_lands_in_the_bucket_that_a_plain_loop_gives_it(values, width):
    y, end = np.array(values, float), 211.0
    buckets = downsample(np.arange(len(y), dtype=float), y, 0, end, width)

    columns = np.floor(np.arange(len(y)) / end * (width - 1) + 0.5).astype(int)
    finite = np.isfinite(y)
    assert buckets.columns.tolist() == sorted(set(columns[finite]))
    assert buckets.non_finite.tolist() == sorted(set(columns[~finite]))
    for column, low, high, mean, count in zip(*buckets[:5], strict=True):
        own = y[finite & (columns == column)].clip(-LARGEST, LARGEST)
        assert (low, high, count) == (own.min(), own.max(), len(own))
        assert low <= mean <= high


@pytest.mark.parametrize("seed", range(20))
def test_blocks_give_the_same_buckets_while_a_line_grows_and_takes_late_samples(seed):
    random = np.random.default_rng(seed)
    x = np.cumsum(random.pareto(1.2, 30_000) + 0.01)  # some columns are nearly empty
    y = random.normal(size=len(x))
    y[random.integers(0, len(y), seed)] = random.choice([np.nan, np.inf, -np.inf], seed)
    y[5_000 : 5_000 + 200 * seed] = np.nan
    blocks = Blocks()
    for rows in (np.arange(12_800), np.delete(np.arange(20_000), 15_000), np.arange(30_000)):
        blocks.follow(x[rows], y[rows])
        parts = [slice(random.integers(300), 9_000), slice(9_100, None)][seed % 2 :]
        window = (x[rows], y[rows], parts, x[random.integers(900)], x[rows[-random.integers(1, 900)]], 6)
        for quick, plain in zip(downsample_parts(*window, blocks), downsample_parts(*window), strict=True):
            assert quick == pytest.approx(plain)


def test_one_spike_and_one_nan_survive_among_a_million_steps():
    y = np.ones(1_000_000)
    y[123_456], y[800_000] = 50, np.nan
    buckets = downsample(np.arange(1e6), y, 0, 1e6, 101)
    assert buckets.columns[buckets.highs == 50].tolist() == [12]
    assert buckets.non_finite.tolist() == [80]
    assert buckets.means[80] == 1


def test_a_line_between_samples_outside_the_window_still_crosses_it():
    buckets = downsample(np.array([0.0, 100]), np.array([0.0, 10]), 40, 60, 11)
    assert buckets.columns.tolist() == [0, 10]
    assert buckets.means == pytest.approx([4, 6])
    assert not buckets.counts.any()


def test_no_line_leaves_the_window_towards_a_nan():
    assert not len(downsample(np.array([0.0, 100]), np.array([0.0, np.nan]), 40, 60, 11).columns)


def test_smoothing_removes_noise_and_does_not_lag():
    x = np.arange(200.0)
    buckets = downsample(x, x + np.where(x % 2, 5, -5), 0, 199, 200)
    assert smoothed(buckets, 4)[20:-20] == pytest.approx(x[20:-20], abs=0.05)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_parts_give_what_their_joined_copy_gives(count):
    x = np.concatenate([np.arange(130.0) + 100 * part for part in range(count)])
    y = np.random.default_rng(0).normal(size=len(x))
    y[50] = np.nan
    parts = [slice(130 * part, 130 * part + 100) for part in range(count)]
    kept = np.r_[tuple(parts)]
    found = downsample_parts(x, y, parts, 0, 100 * count, 17)
    for column, expected in zip(found, downsample(x[kept], y[kept], 0, 100 * count, 17), strict=True):
        np.testing.assert_allclose(column, expected)
