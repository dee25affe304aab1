"""What the hooks make of the loops in loops.py, which all run in one process."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.processes import Lab, until
from watchtrain.model.timing import phase_seconds
from watchtrain.records import tables
from watchtrain.records.observations import (
    BatchShape,
    IdleOptimizer,
    LargestBatch,
    Loader,
    NewShapes,
    Objectives,
    SkippedBackward,
    ValidationInTrainMode,
    ValidationWithGrad,
)
from watchtrain.runs.follower import load

pytestmark = pytest.mark.xdist_group("loops")

MISTAKES = IdleOptimizer, NewShapes, SkippedBackward, ValidationInTrainMode, ValidationWithGrad
FAULTY = {
    "never_steps": IdleOptimizer,
    "other_parameters": IdleOptimizer,
    "zero_rate": IdleOptimizer,
    "recompiles": NewShapes,
    "skipped_backward": SkippedBackward,
    "validation_in_train_mode": ValidationInTrainMode,
    "validation_with_grad": ValidationWithGrad,
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("loops"))
    try:
        done = lab.call([sys.executable, Path(__file__).with_name("loops.py")])
        until(lambda: not lab.collectors())
        runs = [load(str(folder)) for folder in lab.runs.iterdir() if any(folder.glob("*.wt"))]
        return {run.name: run for run in runs}, json.loads(done.stdout), done.stderr
    finally:
        lab.close()


@pytest.fixture
def ranks(outcome):
    return {name: run.lead for name, run in outcome[0].items()}


def test_steps_and_values_are_those_that_the_loop_knows(outcome):
    runs, truths, errors = outcome
    assert "watchtrain:" not in errors
    assert len(truths) > 15
    for name, truth in truths.items():
        for metric, values in truth.items():
            assert runs[name].curve(metric).values.tolist() == pytest.approx(values, rel=1e-6), (name, metric)
        if "loss" in truth:
            assert runs[name].curve("loss").steps.tolist() == list(range(1, len(truth["loss"]) + 1)), name
            assert runs[name].step == len(truth["loss"]), name


def test_values_belong_to_the_step_in_which_they_were_logged(outcome):
    runs = outcome[0]
    assert runs["tensorboard"].curve("before").steps.tolist() == [1, 2, 3]
    assert runs["tensorboard"].curve("logged/loss").steps.tolist() == [1, 2, 3]
    assert runs["script_only_logs"].curve("index").steps.tolist() == [1, 2, 3, 4, 5]
    assert runs["epochs"].curve("lr").values.tolist() == [0.01] * 18


def test_epochs_validation_and_checkpoints_are_found(ranks):
    rank = ranks["epochs"]
    assert rank.table(tables.EPOCHS)["batches"].tolist() == [6, 6, 6]
    assert rank.table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [6, 12, 18]
    assert rank.table(tables.PHASES, tables.CHECKPOINT)["step"].tolist() == [6, 12, 18]
    assert phase_seconds(rank)[tables.VALIDATION] >= 0.3
    assert (rank.history.steps["wait_seconds"] > 0).all()
    assert rank.tally("samples") == 3 * 44
    assert all(rank.tally(f"{part}_seconds") > 0 for part in ("forward", "backward", "optimizer"))


def test_quick_steps_lose_nothing(ranks):
    rank = ranks["many_quick_steps"]
    assert rank.tally("samples") == 1604
    assert rank.table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [50, 100, 150, 200]


def test_neither_a_peek_nor_an_attack_makes_validation_data_training_data(ranks):
    rank = ranks["peeks_and_attacks"]
    assert (rank.tally("samples"), rank.fact(Loader, "training").batch_size) == (48, 8)
    assert rank.table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [3, 6]


def test_loaders_and_batches_are_described(ranks):
    rank = ranks["epochs"]
    loaders = {
        found.phase: (found.batches, found.batch_size, found.num_workers) for found in rank.facts(Loader)
    }
    assert loaders == {"training": (6, 8, 1), "validation": (2, 4, 0)}
    assert {found.subject: found.shape for found in rank.facts(BatchShape)} == {
        "training": "8×6, 8×1",
        "validation": "4×6, 4×1",
    }
    assert ranks["outsized_batch"].fact(LargestBatch)[1:] == ("80×6, 80×1", 2240, 224, 4)


def test_validation_is_found_without_a_loader(ranks):
    phases = ranks["no_loader"].table(tables.PHASES, tables.VALIDATION)
    assert phases["step"].tolist() == [6, 12]
    assert (phases["seconds"] >= 0.1).all()
    assert len(ranks["no_loader"].table(tables.PHASES, tables.STARTUP)) == 1


def test_training_is_not_taken_for_validation(ranks):
    for name in ("new_loader_in_eval_mode", "summed_before_backward", "accumulation"):
        assert not len(ranks[name].table(tables.PHASES, tables.VALIDATION)), name
    assert ranks["summed_before_backward"].step == 4


def test_the_script_and_the_hooks_count_nothing_twice(ranks):
    rank = ranks["script_steps_too"]
    assert len(rank.table(tables.EPOCHS)) == len(rank.table(tables.PHASES, tables.VALIDATION)) == 1
    assert rank.tally("samples") == 40


def test_two_objectives_are_noted(ranks):
    assert [name for name, rank in ranks.items() if rank.fact(Objectives)] == ["two_optimizers"]


def test_each_mistake_is_seen_in_its_loop_and_in_no_other(ranks):
    seen = {(name, kind) for name, rank in ranks.items() for kind in MISTAKES if rank.fact(kind)}
    assert seen == set(FAULTY.items())


def test_mistakes_come_with_their_cause_and_line(ranks):
    facts = {name: ranks[name].fact(kind) for name, kind in FAULTY.items()}
    causes = [facts[name].cause for name in ("never_steps", "other_parameters", "zero_rate", "recompiles")]
    assert causes == ["never steps", "other parameters", "zero rate", "torch.compile"]
    assert facts["other_parameters"].where.function == "setting"
    assert facts["skipped_backward"].holders == ("penalty",)
    assert (facts["skipped_backward"].step, facts["skipped_backward"].where.text) == (61, "continue")
    assert facts["validation_with_grad"].where.text == "model(x)"
    assert facts["validation_in_train_mode"][1:4] == ("Sequential", 1, 1)
