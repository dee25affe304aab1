"""What the hooks make of the loops in loops.py, which all run in one process."""

import pytest

from tests.trainer.hooks.playing import play
from watchtrain.model.timing import phase_seconds
from watchtrain.records import tables
from watchtrain.records.observations import (
    BatchShape,
    LargestBatch,
    Loader,
    Objectives,
)

pytestmark = pytest.mark.xdist_group("loops")

MISTAKES = "skipped-backward", "validation-in-train-mode", "validation-with-grad", "changing-shapes"
FAULTY = {
    "never_steps": "not-learning",
    "other_parameters": "not-learning",
    "recompiles": "changing-shapes",
    "skipped_backward": "skipped-backward",
    "skipped_without_loader": "skipped-backward",
    "validation_in_train_mode": "validation-in-train-mode",
    "fixed_data_in_train_mode": "validation-in-train-mode",
    "validation_with_grad": "validation-with-grad",
    "fixed_data_with_grad": "validation-with-grad",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return play("loops.py", tmp_path_factory.mktemp("loops"))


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
    assert rank.counter_total("samples") == 3 * 44
    assert all(rank.counter_total(f"{part}_seconds") > 0 for part in ("forward", "backward", "optimizer"))


def test_quick_steps_lose_nothing(ranks):
    rank = ranks["many_quick_steps"]
    assert rank.counter_total("samples") == 1604
    assert rank.table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [50, 100, 150, 200]


def test_neither_a_peek_nor_an_attack_makes_validation_data_training_data(ranks):
    rank = ranks["peeks_and_attacks"]
    assert (rank.counter_total("samples"), rank.fact(Loader, "training").batch_size) == (48, 8)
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


def test_validation_ends_though_its_iterator_lives_on(ranks):
    rank = ranks["validates_from_a_kept_iterator"]
    assert rank.table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [4, 8, 12]
    assert rank.counter_total("samples") == 96


def test_training_is_not_taken_for_validation(ranks):
    for name in ("new_loader_in_eval_mode", "summed_before_backward", "accumulation"):
        assert not len(ranks[name].table(tables.PHASES, tables.VALIDATION)), name
    assert ranks["summed_before_backward"].step == 4


def test_the_script_and_the_hooks_count_nothing_twice(ranks):
    rank = ranks["script_steps_too"]
    assert len(rank.table(tables.EPOCHS)) == len(rank.table(tables.PHASES, tables.VALIDATION)) == 1
    assert rank.counter_total("samples") == 40


def test_two_objectives_are_noted(ranks):
    assert [name for name, rank in ranks.items() if rank.fact(Objectives)] == ["two_optimizers"]


@pytest.fixture
def mistakes(outcome):
    return [
        (name, finding)
        for name, run in outcome[0].items()
        for finding in run.lead.host.findings.values()
        if finding.kind in MISTAKES or finding.subject == "optimizer"
    ]


def test_each_mistake_is_seen_in_its_loop_and_in_no_other(mistakes):
    assert {(name, finding.kind) for name, finding in mistakes} == set(FAULTY.items())


def test_mistakes_come_with_their_cause_and_line(mistakes):
    found = dict(mistakes)
    assert "never steps" in found["never_steps"].message
    assert "holds other parameters" in found["other_parameters"].message
    assert found["other_parameters"].where.function == "setting"
    assert "torch.compile" in found["recompiles"].message
    assert "del penalty" in found["skipped_backward"].advice
    assert (found["skipped_backward"].step, found["skipped_backward"].where.text) == (61, "continue")
    assert found["skipped_without_loader"].where.text == "continue"
    assert found["validation_with_grad"].where.text == "model(x)"
    assert "1 batch-norm layer, and dropout is on in 1 layer" in found["validation_in_train_mode"].message


def test_what_the_data_are_called_makes_no_validation(ranks):
    assert not len(ranks["acts_between_updates"].table(tables.PHASES, tables.VALIDATION))
    assert ranks["fixed_data_with_grad"].table(tables.PHASES, tables.VALIDATION)["step"].tolist() == [
        *range(2, 9)
    ]
