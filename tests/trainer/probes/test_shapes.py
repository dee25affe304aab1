"""cuDNN's tuning needs a GPU, so its cost is played here on a fake clock."""

from types import SimpleNamespace

import torch

from tests.support.streams import FakeHost
from watchtrain.rules.mistakes import RULES
from watchtrain.trainer.events import ModelCall
from watchtrain.trainer.probes import shapes


def findings(monkeypatch, lengths, tuning_seconds):
    host, seen = FakeHost(rules=RULES), set()
    clock = [1.0]
    monkeypatch.setattr(shapes, "monotonic", lambda: clock[0])
    monkeypatch.setattr(shapes, "_is_tuned_by_cudnn", lambda *_: True)
    probe = shapes.ShapeProbe(SimpleNamespace(outbox=SimpleNamespace(rank=0, post=host.add), number=0))
    for length in lengths:
        probe.on_training_forward(ModelCall(None, (torch.empty(length),), True, True), None)
        seconds = 0.1 + (length not in seen) * tuning_seconds
        clock[0] += seconds
        seen.add(length)
        probe.on_training_update(None, 0)
        host.steps(1, seconds=seconds)
        host.judge()
    return host.fired


def test_costly_new_shapes_are_reported_and_clear_once_all_are_known(monkeypatch):
    found = findings(monkeypatch, [step // 2 % 40 for step in range(800)], 0.2)
    assert "cudnn.benchmark try its algorithms again, for 5" in found[0].message
    assert not found[-1].active


def test_cheap_or_few_new_shapes_are_not(monkeypatch):
    assert not findings(monkeypatch, [step // 2 for step in range(300)], 0.01)
    assert not findings(monkeypatch, [step % 10 for step in range(300)], 5.0)


def test_shapes_that_never_repeat_are_reported_without_a_figure(monkeypatch):
    assert findings(monkeypatch, range(70), 0.2)[-1].message.endswith("at nearly every step")
