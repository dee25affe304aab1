"""cuDNN's tuning needs a GPU, so its cost is played here on a fake clock."""

from types import SimpleNamespace

import pytest
import torch

from watchtrain.trainer.hooks import shapes


def posted(monkeypatch, lengths, tuning_seconds):
    facts, clock, seen = [], [1.0], set()
    outbox = SimpleNamespace(rank=0, post=facts.append)
    monkeypatch.setattr(shapes, "monotonic", lambda: clock[0])
    monkeypatch.setattr(shapes, "_is_tuned_by_cudnn", lambda *_: True)
    costs = shapes.ShapeCosts(SimpleNamespace(outbox=outbox, number=0))
    for length in lengths:
        costs.batch_came(None, (torch.empty(length),), ())
        clock[0] += 0.1 + (length not in seen) * tuning_seconds
        seen.add(length)
        costs.step_ended()
    return facts


def test_costly_new_shapes_are_reported_and_clear_once_all_are_known(monkeypatch):
    facts = posted(monkeypatch, [step // 2 % 40 for step in range(800)], 0.2)
    assert (facts[0].cause, facts[0].lost_share) == ("cudnn.benchmark", pytest.approx(0.5, abs=0.05))
    assert not facts[-1].active


def test_cheap_or_few_new_shapes_are_not(monkeypatch):
    assert not posted(monkeypatch, [step // 2 for step in range(300)], 0.01)
    assert not posted(monkeypatch, [step % 10 for step in range(300)], 5.0)


def test_shapes_that_never_repeat_are_reported_without_a_figure(monkeypatch):
    assert posted(monkeypatch, range(60), 0.2)[-1].lost_share is None
