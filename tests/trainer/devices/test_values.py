import math
import threading
import types
import weakref

import numpy as np
import pytest
import torch

from tests.support.fake_cuda import Stream
from watchtrain.common.status_page import StatusPage
from watchtrain.trainer.devices import values
from watchtrain.trainer.events import Events
from watchtrain.trainer.recorder import Recorder


def on_another_thread(work):
    errors = []

    def run():
        try:
            work()
        except ValueError as error:
            errors.append(str(error))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return errors


def test_a_value_comes_when_the_card_has_made_it_and_survives_a_change_in_place(cuda, devices):
    got, loss = [], cuda.tensor(8.0)
    cuda.launch(1.0)
    devices.read_later(loss, got.append)
    loss /= 4
    devices.on_tick(0.0)
    assert got == []
    cuda.advance(1.0)
    devices.on_tick(1.0)
    assert got == [8.0]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.1, torch.float64),
        (math.inf, torch.float32),
        (math.nan, torch.float16),
        ([[1.5]], torch.bfloat16),
        (2**40 + 1, torch.int64),
        ([-3], torch.int8),
        (True, torch.bool),
        (2, torch.complex128),
    ],
)
def test_any_dtype_and_shape_comes_exactly(cuda, devices, value, dtype):
    got = []
    devices.read_later(cuda.tensor(value, dtype=dtype), got.append)
    devices.on_tick(0.0)
    np.testing.assert_equal(got, [float(np.ravel(value)[0])])


def test_lazy_negation_is_resolved_and_an_imaginary_part_refused(cuda, devices, capsys):
    got = []
    devices.read_later(cuda.tensor(1 + 2j).conj().imag, got.append)
    devices.read_later(cuda.tensor(1 + 2j), got.append)
    devices.on_tick(0.0)
    assert (got, "imaginary" in capsys.readouterr().err) == ([-2.0], True)


def test_neither_the_tensor_nor_its_graph_is_kept(cuda, devices):
    weight = cuda.tensor(2.0).requires_grad_()
    hidden = weight * 3
    loss = hidden * hidden
    cuda.launch(1.0)
    devices.read_later(loss, print)
    references = weakref.ref(loss), weakref.ref(hidden)
    del loss, hidden
    assert [reference() for reference in references] == [None, None]


def test_a_first_value_in_inference_mode_does_not_spoil_the_slots(cuda, devices):
    got = []
    with torch.inference_mode():
        devices.read_later(cuda.tensor(1.0), got.append)
        devices.on_tick(0.0)
    devices.read_later(cuda.tensor(2.0), got.append)
    devices.on_tick(0.1)
    assert got == [1.0, 2.0]


def test_each_card_and_stream_is_followed_with_no_context_made_elsewhere(cuda, devices):
    got = []
    devices.read_later(cuda.tensor(1.0, card=1), got.append)  # the current card, 0, has no context
    cuda.streams[1] = Stream(1)
    cuda.launch(5.0, card=1)
    devices.read_later(cuda.tensor(2.0, card=1), got.append)
    devices.on_tick(0.0)
    assert (got, cuda.current) == ([1.0], 0)
    devices.read_later(cuda.tensor(3.0, card=0), got.append)
    cuda.advance(5.0)
    devices.on_tick(5.0)
    assert sorted(got) == [1.0, 2.0, 3.0]


def test_slots_are_reused_and_bounded(cuda, devices, monkeypatch):
    monkeypatch.setattr(values, "MAX_WAITING_VALUES", 300)
    got = []
    for number in range(1000):
        devices.read_later(cuda.tensor(number), got.append)
    assert cuda.events <= 256
    cuda.launch(1.0)
    with pytest.raises(ValueError, match="300 values already wait"):
        for number in range(1000, 2000):
            devices.read_later(cuda.tensor(number), got.append)
    cuda.advance(1.0)
    devices.close(0.0)
    assert (got, cuda.events) == (list(range(1300)), 300)


def test_nothing_is_called_during_a_capture(cuda, devices):
    got, loss = [], cuda.tensor(1.0)
    devices.on_tick(0.0)
    devices.read_later(loss, got.append)
    cuda.capturing = True
    with pytest.raises(ValueError, match="CUDA graph"):
        devices.read_later(loss, got.append)
    devices.fetch_began()
    devices.fetch_ended()
    devices.on_tick(10.0)
    devices.close(0.0)
    cuda.capturing = False
    devices.on_tick(11.0)
    assert got == [1.0]


def test_another_thread_never_calls_cuda_while_the_training_thread_lives(cuda, devices):
    loss = cuda.tensor(1.0)
    devices.read_later(loss, print)
    assert (
        "only the thread that makes the steps"
        in on_another_thread(lambda: devices.read_later(loss, print))[0]
    )
    assert on_another_thread(lambda: devices.close(0.01)) == []


def test_values_of_a_training_thread_that_has_ended_are_read_at_the_close(cuda, devices):
    got = []

    def train():
        cuda.thread = threading.get_ident()
        devices.on_tick(0.0)
        devices.read_later(cuda.tensor(1.0), got.append)

    on_another_thread(train)
    cuda.thread = threading.get_ident()
    devices.close(0.0)
    assert got == [1.0]


def test_closing_gives_up_on_a_card_that_hangs_or_has_failed(cuda, devices, capsys, monkeypatch):
    monkeypatch.setattr("watchtrain.trainer.faults._said", set())
    got = []
    cuda.launch(math.inf)
    devices.read_later(cuda.tensor(1.0), got.append)
    devices.close(0.01)
    cuda.failed = True
    devices.close(0.01)
    assert got == []
    assert "the last values (1) are left out" in capsys.readouterr().err


@pytest.mark.skipif(torch.__version__ < (2, 5), reason="DTensor became public in torch 2.5")
def test_a_distributed_tensor_is_read_only_if_every_rank_has_the_whole(cuda, devices):
    from torch.distributed.tensor import Partial, Replicate

    got, whole = [], types.SimpleNamespace(to_local=lambda: cuda.tensor(3.0))
    devices.read_later(
        types.SimpleNamespace(is_cuda=True, placements=[Replicate()], detach=lambda: whole), got.append
    )
    with pytest.raises(ValueError, match="full_tensor"):
        devices.read_later(types.SimpleNamespace(is_cuda=True, placements=[Partial()]), got.append)
    devices.on_tick(0.0)
    assert got == [3.0]


class JaxLike:
    ready = deleted = False

    def copy_to_host_async(self):
        pass

    def is_ready(self):
        return self.ready

    def is_deleted(self):
        return self.deleted

    def item(self):
        if self.deleted:
            raise RuntimeError("Array has been deleted")
        assert self.ready, "this would wait for the device"
        return 4.0


def test_a_jax_array_is_read_once_it_is_ready_and_a_donated_one_is_left_out(cuda, devices, capsys):
    got, donated, array = [], JaxLike(), JaxLike()
    assert devices.holds(array)
    devices.read_later(donated, got.append)
    devices.read_later(array, got.append)
    devices.on_tick(0.0)
    donated.deleted = array.ready = True
    devices.on_tick(0.1)
    assert (got, capsys.readouterr().err.count("left out")) == ([4.0], 1)


def test_an_mps_tensor_is_copied_in_the_background(cuda, devices, monkeypatch):
    got, copy, done = [], torch.zeros(()), []
    event = types.SimpleNamespace(record=lambda: None, query=lambda: bool(done))
    monkeypatch.setattr(torch.mps, "Event", lambda: event)
    source = types.SimpleNamespace(to=lambda place, non_blocking: copy if non_blocking else None)
    devices.read_later(types.SimpleNamespace(is_mps=True, detach=lambda: source), got.append)
    devices.on_tick(0.0)
    done.append(copy.fill_(6.0))
    devices.on_tick(0.1)
    assert got == [6.0]


@pytest.mark.parametrize(
    "value",
    [
        torch.empty((), device="meta"),
        type("CupyLike", (), {"__cuda_array_interface__": {}})(),
        types.SimpleNamespace(device="/job:localhost/replica:0/task:0/device:GPU:0"),
    ],
    ids=["another torch device", "CuPy", "TensorFlow"],
)
def test_what_cannot_be_read_without_a_sync_is_refused(devices, value):
    assert devices.holds(value)
    with pytest.raises(TypeError, match="would hold up training"):
        devices.read_later(value, print)


def test_values_on_the_host_are_not_held(devices):
    assert not any(map(devices.holds, (1, np.float32(1), np.ones(1), torch.ones(()))))


def test_late_values_land_on_their_own_steps(cuda, outbox, recorded):
    status_page = StatusPage()
    recorder = Recorder(outbox, status_page, Events())
    for number in range(1, 6):
        cuda.launch(1.0)
        recorder.step(cuda.tensor(number / 2), None, {"lr": 0.5})
    cuda.advance(5.0)
    recorder.close(0.0)
    status_page.close()
    curve = recorded().history.curve("loss")
    assert (curve.steps.tolist(), curve.values.tolist()) == ([1, 2, 3, 4, 5], [0.5, 1.0, 1.5, 2.0, 2.5])
