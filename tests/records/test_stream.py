import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.streams import FakeHost
from watchtrain.model.run import Run
from watchtrain.records import framing, tables
from watchtrain.records.decoder import Decoder
from watchtrain.records.encoder import Encoder
from watchtrain.records.lifecycle import Notice
from watchtrain.records.registry import TYPES
from watchtrain.records.rows import Rows
from watchtrain.records.wire import Chunk
from watchtrain.rules.grouping import finding_groups

COLUMNS = (*tables.STEP_COLUMNS, "loss")


def step_rows(first, losses):
    steps = np.arange(first, first + len(losses), dtype=float)
    return Rows(
        tables.STEPS, 0, "", COLUMNS, np.stack([1.8e9 + steps, steps, steps * 0 + 1, steps * 0, losses])
    )


def decoded_losses(pieces):
    decoder = Decoder()
    blocks = [item.data for piece in pieces for item in decoder.feed(piece) if isinstance(item, Rows)]
    data = np.concatenate(blocks or [np.empty((5, 0))], axis=1)
    return data[4, np.argsort(data[0])], decoder


def small_run(frames_of_steps=12):
    host = FakeHost()
    ends = []
    for number in range(frames_of_steps):
        host.steps(2, loss=number + 0.1)
        ends.append(len(host.data))
    return bytes(host.data), ends


def opened(data):
    run = Run()
    run.feed("stream", data)
    return run


@given(st.lists(st.lists(st.floats(), min_size=1, max_size=20), min_size=1, max_size=12), st.integers(1, 400))
def test_values_come_back_exactly_however_the_bytes_are_cut(batches, piece_size):
    encoder, first = Encoder(), 1
    data = encoder.begin()
    for losses in batches:
        data += encoder.encode([step_rows(first, losses)])
        first += len(losses)
    losses, decoder = decoded_losses(data[at : at + piece_size] for at in range(0, len(data), piece_size))
    expected = np.concatenate(batches)
    np.testing.assert_array_equal(losses, expected)
    np.testing.assert_array_equal(np.signbit(losses[expected == 0]), np.signbit(expected[expected == 0]))
    assert decoder.damaged_frames == 0


@pytest.mark.parametrize("piece_size", [1000, 20_001, 10**7])
def test_many_small_frames_read_the_same_in_bulk(piece_size):
    encoder, expected = Encoder(), np.random.default_rng(0).random(3000)
    expected[1234] = struct.unpack("<d", framing.SYNC * 2)[0]  # looks like the start of a frame
    data = encoder.begin() + encoder.encode(step_rows(n + 1, [loss]) for n, loss in enumerate(expected))
    losses, _ = decoded_losses(data[at : at + piece_size] for at in range(0, len(data), piece_size))
    np.testing.assert_array_equal(losses, expected)


def test_a_step_with_five_exact_floats_takes_under_64_bytes():
    host, random = FakeHost(), np.random.default_rng(0)
    for _ in range(200):
        host.steps(10, seconds=0.01, **{name: random.random(10) for name in "abcde"})
    assert len(host.data) / host.step < 64


def test_a_stream_cut_at_any_byte_opens_with_all_its_whole_frames():
    data, ends = small_run(4)
    for cut in range(len(data) + 1):
        run = opened(data[:cut])
        assert len(run.curve("loss").values) == 2 * sum(end <= cut for end in ends)
        assert run.notices == []


@pytest.mark.parametrize("frames_of_steps", [3, 300])
def test_a_damaged_byte_costs_one_frame_at_most_and_is_reported(frames_of_steps):
    data, _ = small_run(frames_of_steps)
    for at in range(0, len(data), 1 if frames_of_steps == 3 else 211):
        run = opened(data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :])
        assert len(run.curve("loss").values) >= 2 * frames_of_steps - 2
        assert run.name == "demo"
        assert run.notices == ["1 damaged frame was skipped"]


def test_frames_are_found_again_after_bytes_go_missing():
    data, ends = small_run(400)
    run = opened(data[: ends[5] + 21] + data[ends[5] + 24 :])
    assert len(run.curve("loss").values) == 798


@pytest.mark.parametrize("start", [0, 512])
def test_a_lost_block_at_the_start_costs_only_what_was_in_it(start):
    host = FakeHost("named")
    for _ in range(1000):
        host.steps(loss=0.5)
    host.data[start : start + 512] = bytes(512)
    run = Run()
    run.feed(host.stream, bytes(host.data))
    assert (run.name, run.step) == ("named", 1000)
    assert len(run.curve("loss").steps) > 980
    assert "damaged" in run.notices[0]


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(framing.FormatError, match=r"format 2.*upgrade watchtrain"):
        Decoder().feed(framing.preamble(2))


def test_an_oversized_record_is_refused():
    with pytest.raises(framing.FormatError, match="over the limit"):
        Encoder().encode([Notice("big", "x" * framing.MAX_FRAME_BYTES)])


@given(st.binary(max_size=300), st.integers(0, 2**40))
def test_chunks_keep_their_bytes(data, offset):
    assert Decoder().feed(Chunk("a b", offset, data).encode()) == [Chunk("a b", offset, data)]


JSON = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=8),
    max_leaves=12,
).map(lambda value: json.dumps(value).encode())
ROWS = st.lists(st.floats(width=32), min_size=7, max_size=21).map(
    lambda row: struct.pack(f"<{len(row)}f", *row)
)


@pytest.mark.timeout(60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([*TYPES, 99, 100, 256, 257]),
            JSON | ROWS | st.binary(max_size=64) | st.just(b"[" * 9000),
        ),
        max_size=12,
    ),
    st.binary(max_size=40),
)
def test_nonsense_with_good_checksums_never_breaks_the_reader(nonsense, noise):
    data, _ = small_run(2)
    with np.errstate(all="ignore"):
        run = opened(
            data + b"".join(framing.frame(channel, payload) for channel, payload in nonsense) + noise
        )
        finding_groups(run)
    assert {0.1, 1.1} <= set(run.ranks[0].history.curve("loss").values)
