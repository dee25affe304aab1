import math

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_tensor_proto

from tests.runs.importers.samples import THEN, events, framed, pairs, scalar
from watchtrain.model import timing
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import load

NAME = "events.out.tfevents.1.host"


def write(folder, points, start=THEN):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"events.out.tfevents.{start:.0f}.host").write_bytes(events(points, start))


def test_a_real_writer_s_scalars_come_back_among_its_other_events(tmp_path):
    from tensorboard.summary import Writer

    writer = Writer(str(tmp_path / "tb"))  # which stores scalars as tensors, as TensorFlow 2 does
    for step in range(300):
        writer.add_scalar("train/loss", step / 4, step)
        writer.add_scalar("train/läng", -step, step)
    writer.close()
    run = load(str(tmp_path / "tb"))
    assert pairs(run, "train/loss") == [(step, step / 4) for step in range(300)]
    assert pairs(run, "train/läng") == [(step, -step) for step in range(300)]
    assert (run.name, run.opening.origin, run.opening.timed) == ("tb", "TensorBoard", True)


@pytest.mark.parametrize("count", [3, 200])
def test_every_kind_of_scalar_and_nothing_else(opened, count):
    def event(step):
        values = [
            Summary.Value(tag="loss", simple_value=math.inf if step else 0.0),
            Summary.Value(tag="double", tensor=make_tensor_proto(np.float64(0.1))),
            Summary.Value(tag="vector", tensor=make_tensor_proto(np.ones(1, np.float32))),
            Summary.Value(tag="text", tensor=make_tensor_proto("four")),
        ]
        return Event(wall_time=THEN + step / 2**30, step=step, summary=Summary(value=values))

    steps = [number * 2**30 for number in range(count)]
    huge = Event(wall_time=THEN, graph_def=bytes(3 * 2**20))
    run = opened(framed(event(0), huge, *map(event, steps[1:])), NAME)
    assert run.metrics == ["loss", "double"]
    assert pairs(run, "loss") == [(step, math.inf if step else 0) for step in steps]
    assert pairs(run, "double") == [(step, 0.1) for step in steps]


def test_damage_anywhere_costs_that_event_only_and_is_told(opened):
    records = [framed(scalar("loss", step, step, THEN + step)) for step in range(1, 41)]
    for place in range(len(records[20])):
        hurt = bytearray(records[20])
        hurt[place] ^= 0x02
        run = opened(b"".join([*records[:20], hurt, *records[21:], records[0][:-3]]), NAME)
        assert pairs(run, "loss") == [(step, step) for step in range(1, 41) if step != 21]
        assert "Skipped a damaged event" in run.notices


def test_validation_numbered_by_epoch_goes_to_the_step_that_training_had_reached(opened):
    points = []
    for epoch in range(3):
        points += [("loss", 10 * epoch + step, 1) for step in range(1, 11)] + [("val_loss", epoch, epoch)]
    run = opened(events(points), NAME)
    assert (pairs(run, "val_loss"), run.lead.history.resumes) == ([(10, 0), (20, 1), (30, 2)], [])


def test_keras_numbers_one_metric_by_batch_among_its_epochs(opened):
    run = opened(events([("epoch_loss", 1, 2), ("evaluation_loss_vs_iterations", 500, 3)]), NAME)
    assert pairs(run, "evaluation_loss_vs_iterations") == [(1, 3)]


def test_values_written_late_keep_their_steps(opened):
    points = [("loss", step, 1) for step in range(10, 100, 10)] + [("val_loss", 0, 3), ("val_loss", 25, 2)]
    run = opened(events(points), NAME)
    assert (pairs(run, "val_loss"), run.step, run.lead.history.resumes) == ([(0, 3), (25, 2)], 90, [])
    assert timing.pace(run.lead).step_seconds == pytest.approx(0.1)


def test_a_restart_s_file_continues_the_first(tmp_path):
    write(tmp_path, [(tag, step, 1) for step in (1, 2, 3) for tag in ("lr", "loss")])
    write(tmp_path, [(tag, step, 2) for step in (2, 3) for tag in ("lr", "loss")], THEN + 100)
    run = load(str(tmp_path))
    assert pairs(run, "lr") == pairs(run, "loss") == [(1, 1), (2, 1), (3, 1), (2, 2), (3, 2)]


def test_ranks_that_write_at_once_stay_apart(tmp_path):
    for rank in range(2):
        write(tmp_path, [("loss", step, rank) for step in range(9)], THEN + 3 * rank)
    run = load(str(tmp_path))
    assert (pairs(run, "loss"), pairs(run, "loss (2)")) == tuple(
        [(n, rank) for n in range(9)] for rank in (0, 1)
    )


def test_subfolders_of_keras_and_of_add_scalars_are_one_run(tmp_path):
    for part in ("keras/train", "keras/validation"):
        write(tmp_path / part, [("epoch_loss", 1, 1)])
    assert load(str(tmp_path / "keras")).metrics == ["train/epoch_loss", "validation/epoch_loss"]
    write(tmp_path / "torch", [])
    for part in ("Loss_train", "Loss_val"):
        write(tmp_path / "torch" / part, [("Loss", 1, 1)])
    assert load(str(tmp_path / "torch")).metrics == ["Loss_train", "Loss_val"]


def test_a_folder_gives_its_latest_version_but_does_not_choose_among_runs(tmp_path):
    for version in (9, 10):
        write(tmp_path / f"a/lightning_logs/version_{version}", [("loss", version, 1)])
    assert load(str(tmp_path / "a")).name == "lightning_logs/version_10"
    for name in ("one", "two"):
        write(tmp_path / "b" / name, [("loss", 1, 1)])
    with pytest.raises(RunError, match=r"holds 2 logs \(one, two\)"):
        load(str(tmp_path / "b"))
    (tmp_path / "c").mkdir()
    with pytest.raises(RunError, match="holds no watchtrain run, TensorBoard"):
        load(str(tmp_path / "c"))
