"""The curves and phases that the hooks find in the loops of curves.py."""

import pytest

from tests.trainer.hooks.playing import play
from watchtrain.model import timing
from watchtrain.records import tables
from watchtrain.report.unchecked import unchecked

pytestmark = pytest.mark.xdist_group("curves")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return play("curves.py", tmp_path_factory.mktemp("curves"))


@pytest.fixture
def runs(outcome):
    return outcome[0]


@pytest.mark.parametrize("values_come_late", [False, True])
def test_each_curve_is_the_one_that_its_loop_knows(outcome, values_come_late, tmp_path):
    runs, truths, errors = play("late_curves.py", tmp_path) if values_come_late else outcome
    assert "watchtrain:" not in errors
    assert len(truths) > 30
    wrong = {
        (name, metric): (found, values)
        for name, truth in truths.items()
        for metric, values in truth.items()
        if (found := runs[name].curve(metric).values.tolist()) != pytest.approx(values, rel=1e-4, nan_ok=True)
    }
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_a_validation_loss_belongs_to_the_step_before_it(runs):
    assert runs["loss_function"].curve("val_loss").steps.tolist() == [0, 5, 10, 15]
    assert runs["both_splits_by_name"].curve("val_loss").steps.tolist() == [0, 10, 20, 30]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("only_a_score", "was not computed there"), ("splits_without_names", "which one is held out")],
)
def test_the_verdict_says_why_there_is_no_validation_loss(runs, name, reason):
    assert any(reason in gap.detail for gap in unchecked(runs[name]))


def test_a_loader_that_is_read_ahead_has_each_batch_counted_once(runs):
    assert (runs["fetching_ahead"].step, runs["fetching_ahead"].lead.counter_total("samples")) == (15, 120)


def test_further_optimizers_make_no_steps(runs):
    assert (runs["delayed_actor"].step, runs["unfreezing"].step) == (6, 10)


def test_a_resumed_script_counts_on_and_a_fine_tuned_one_does_not(runs):
    names = ("resumed_adam", "resumed_by_step", "resumed_by_epoch", "fine_tuned")
    assert [runs[name].curve("loss").steps[0] for name in names] == [71, 71, 71, 1]


@pytest.mark.parametrize("name", ["on_policy", "off_policy", "acts_with_autograd_on"])
def test_rollouts_have_their_own_share_and_are_no_samples(runs, name):
    rank = runs[name].lead
    shares = timing.shares(rank)
    assert (shares["validation"], shares["rollout"] > 0) == (0, True)
    assert rank.counter_total("samples") == 8 * 40


def test_validation_with_autograd_on_is_no_rollout_and_shows_at_its_second_time(runs):
    run = runs["validates_with_autograd_on"]
    assert "rollout" not in timing.shares(run.lead)
    assert run.curve("val_loss").steps.tolist() == [10, 15, 20]


def test_sampling_from_a_model_is_no_rollout(runs):
    assert "rollout" not in timing.shares(runs["samples_now_and_then"].lead)


def test_values_between_updates_keep_the_scripts_step(runs):
    run = runs["episodes"]
    assert run.curve("episode/return").steps.tolist() == [0, 0, 0, 2, 2, 2, 4, 4, 4]
    assert run.curve(tables.SCRIPT_STEP).values.tolist() == list(range(100, 1000, 100))
    assert run.curve(tables.SCRIPT_STEP).times.tolist() == run.curve("episode/length").times.tolist()
