import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.learning import shapes
from tests.rules.learning.replay import alarms, new_host, replay
from watchtrain.records.findings import Finding
from watchtrain.records.observations import Loader, Objectives, OptimizerBuilt
from watchtrain.records.stacks import Frame

pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = math.nan, math.inf


def noise(count, size=0.03):
    return np.random.default_rng(0).lognormal(0, size, count)


def healthy(count):
    return (0.2 + 2 * np.exp(-np.arange(count) / 100)) * noise(count)


@pytest.mark.parametrize("shape", [*shapes.HEALTHY, *shapes.SICK], ids=lambda shape: shape.__name__)
def test_each_family_of_curves_gets_its_verdict_live_and_all_at_once(shape):
    for seed in range(8):
        for looks in (30, 1):
            host = replay(*shape(np.random.default_rng(seed)), looks=looks)
            assert alarms(host) == {shapes.SICK.get(shape)} - {None}, (seed, looks)


@given(st.lists(st.tuples(st.floats(), st.floats(), st.floats()), min_size=1, max_size=60))
def test_no_values_break_a_rule(rows):
    host = replay(dict(zip(("loss", "val_loss", "lr"), zip(*rows, strict=True), strict=True)), looks=3)
    assert all(0 <= finding.step <= len(rows) for finding in host.fired)


@pytest.mark.parametrize("shape", shapes.SICK, ids=lambda shape: shape.__name__)
def test_no_other_metric_silences_a_rule(shape):
    metrics, *validation = shape(np.random.default_rng(0))
    names = ["grad_norm/q_proj", "adam_epsilon", "rewards/chosen", "policy_loss", "episode", "D"]
    names += [f"grad_norm/layer{number}" for number in range(70)]
    others = dict.fromkeys(names, np.full(len(metrics["loss"]), 0.5))
    assert alarms(replay(others | metrics, *validation, looks=3)) == {shapes.SICK[shape]}


class TestNonFinite:
    def test_without_a_loss_any_metric_that_turns_nan_for_good_counts(self):
        metrics = {"best": [INF] * 100, "precision": [1, NAN] * 50}
        assert not replay(metrics).fired
        host = replay(metrics | {"mse": np.r_[healthy(50), [NAN] * 50]})
        assert host.firing["non-finite"].message == "mse became NaN at step 51"

    def test_names_the_first_bad_step_and_rank_and_clears(self):
        host = new_host(ranks=(0, 1))
        host.steps(100, loss=healthy(100))
        host.steps(9000, loss={0: 0.5, 1: NAN})
        host.judge()
        finding = host.firing["non-finite"]
        assert (finding.severity, finding.step, finding.rank) == ("critical", 101, 1)
        assert finding.message == "loss became NaN at step 101 on rank 1"
        host.steps(30, loss=0.5)
        host.judge()
        assert not host.firing

    def test_a_bad_step_between_two_looks_is_told_once(self):
        host = new_host()
        for values in (np.r_[healthy(50), INF, healthy(50)], healthy(50), healthy(50), healthy(50)):
            host.steps(len(values), loss=values)
            host.judge()
        assert [(item.step, item.severity, item.active) for item in host.fired] == [
            (51, "warning", True),
            (51, "warning", False),
        ]
        host.steps(5, seconds=1, loss=NAN)
        host.judge()
        assert host.firing["non-finite"].step == 252

    def test_one_that_healed_before_the_end_is_listed_as_cleared(self):
        (finding,) = replay({"loss": np.r_[healthy(50), NAN, 1, 1]}, looks=1).fired
        assert (finding.step, finding.active) == (51, False)

    def test_a_resume_from_before_it_clears_it(self):
        host = replay({"loss": np.r_[healthy(100), [NAN] * 100]})
        host.step = 50
        host.steps(10, loss=1)
        host.judge()
        assert not host.firing

    @pytest.mark.parametrize(
        "others",
        [
            {"grad_norm": np.r_[[INF] * 16, np.ones(83), INF]},
            {"best": [INF] * 100, "best_val_loss": [INF] * 100, "val_auc": [NAN] * 100},
            {"val_loss": np.r_[[NAN] * 60, [1] * 40]},
            {"mask_loss": [1, NAN] * 50},
            {"loss": np.r_[[NAN] * 3, healthy(97)]},
        ],
    )
    def test_what_is_undefined_by_design_is_no_alarm(self, others):
        assert not replay({"loss": healthy(100)} | others, looks=10).fired

    def test_gradients_that_stay_infinite_and_a_validation_loss_count(self):
        host = replay({"loss": healthy(100), "grad_norm": np.r_[np.ones(30), [INF] * 70]})
        assert host.firing["non-finite"].message == "grad_norm became infinite at step 31"
        host = replay({"loss": healthy(100)}, {50: 1, 100: NAN})
        assert host.firing["non-finite"].message == "val_loss became NaN at step 100"

    def test_the_advice_tells_a_blow_up_from_a_bad_batch(self):
        host = replay({"loss": np.r_[healthy(100), 1e3, 1e9, 1e30, INF, NAN]})
        assert "learning rate" in host.firing["non-finite"].advice
        assert "batch" in replay({"loss": np.r_[healthy(100), NAN]}).firing["non-finite"].advice


class TestDivergence:
    def test_losses_without_a_total_count_if_all_rise_or_one_rises_far(self):
        risen = np.r_[healthy(700), 2.3 * noise(300)]
        assert alarms(replay({"policy_loss": risen, "cls_loss": risen})) == {"divergence"}
        assert not replay({"box_loss": risen, "cls_loss": healthy(1000)}).fired
        far = np.r_[healthy(700), 400 * noise(300)]
        assert alarms(replay({"box_loss": far, "cls_loss": healthy(1000)})) == {"divergence"}

    def test_gives_the_onset_and_clears_on_recovery(self):
        host = replay({"loss": np.r_[healthy(700), 2.3 * noise(300)]})
        assert host.firing["divergence"].step == 701
        host.steps(50, loss=0.3)
        host.judge()
        assert not host.firing

    def test_a_slow_rise_counts_after_a_level_start_on_a_fixed_data_set_or_when_it_goes_far(self):
        rise = np.geomspace(1, 10, 1000) * noise(1000)
        assert alarms(replay({"loss": np.r_[noise(400), rise]})) == {"divergence"}
        assert alarms(replay({"loss": rise**3})) == {"divergence"}
        host = new_host()
        host.add(Loader(0, "train", "training", 100, 32, 0, False, False, None, "Data"))
        assert alarms(replay({"loss": rise}, host=host)) == {"divergence"}

    def test_a_jump_late_in_a_long_run(self):
        assert alarms(replay({"loss": np.r_[healthy(2000), 8 * noise(150)]})) == {"divergence"}

    def test_a_loss_that_explodes_from_the_first_step(self):
        assert alarms(replay({"loss": 2 * 3.0 ** np.arange(25)})) == {"divergence"}

    def test_an_average_that_starts_at_zero_and_slow_swings_are_no_divergence(self):
        steps = np.arange(1, 2001)
        assert not replay({"loss": (0.2 + 2 * np.exp(-steps / 400)) * (1 - 0.98**steps)}).fired
        assert not replay({"loss": (1 + 0.7 * np.sin(steps / 80)) * noise(2000)}).fired

    def test_tasks_that_take_turns_are_no_divergence(self):
        assert not replay({"loss": np.tile(np.repeat([3, 0.5], 300), 5)[:-300] * noise(2700)}, looks=1).fired


class TestNotLearning:
    def test_a_loss_at_chance_says_so(self):
        finding = replay({"loss": math.log(10) * noise(600, 0.01)}).firing["not-learning"]
        assert "10 classes" in finding.evidence[-1]

    def test_thirty_flat_epochs_are_enough(self):
        host = replay({"train_loss": 0.1 * noise(30), "val_loss": 0.1 * noise(30)[::-1]})
        assert alarms(host) == {"not-learning"}

    def test_clears_when_the_loss_falls(self):
        host = replay({"loss": 2.3 * noise(600, 0.01)})
        host.steps(300, loss=np.linspace(2.3, 1, 300))
        host.judge()
        assert [finding.active for finding in host.fired][-1:] == [False]

    @pytest.mark.parametrize("value", [0.5, 0.51234])
    def test_a_constant_loss_is_not_learning_whatever_its_digits(self, value):
        assert alarms(replay({"loss": np.full(3000, value)})) == {"not-learning"}

    @pytest.mark.parametrize("factor", [0.1, 0.5])
    def test_a_rate_that_decays_to_nothing_names_the_optimizers_line(self, factor):
        host = new_host()
        line = Frame("/src/train.py", 12, "main", True)
        host.add(OptimizerBuilt(0, "SGD", line))
        host.add(Loader(0, "train", "training", 5000, 32, 0, False, False, None, "Data"))
        rate = 1e-3 * factor ** (np.arange(500) // 7)
        finding = replay({"loss": noise(500, 0.3), "lr": rate}, host=host).firing["not-learning"]
        assert (finding.where, finding.step) == (line, (rate > 1e-12).sum() + 1)

    @pytest.mark.parametrize("epoch", [256, 6000])
    def test_a_schedule_by_epoch_may_rest_at_zero_for_one_epoch_but_not_two(self, epoch):
        for resting, expected in ((1, set()), (2, {"not-learning"})):
            rate = np.repeat([1, 0.7, 0.2] + [0] * resting, epoch)
            assert alarms(replay({"loss": healthy(len(rate)) + 0.5, "lr": rate})) == expected

    def test_a_resumed_run_is_no_alarm(self):
        host = new_host()
        host.step = 50_000
        assert not replay({"loss": 0.4 * noise(3000)}, host=host).fired

    def test_stays_quiet_while_another_rule_knows_the_cause(self):
        host = new_host()
        host.engine.firing["not-learning", "optimizer"] = Finding("not-learning", "warning", "", "")
        assert not replay({"loss": 2.3 * noise(600, 0.01)}, host=host).fired

    def test_a_loss_that_oscillates_is_alive(self):
        assert not replay({"loss": 0.8 + 0.08 * np.sin(np.arange(2500) / 3) * noise(2500)}).fired

    def test_two_losses_with_their_own_optimizers_may_stay_level(self):
        host = new_host()
        host.add(Objectives(0, 2))
        assert not replay({"loss": 1.38 * noise(600, 0.01)}, host=host).fired

    def test_a_rate_of_zero_from_the_start(self):
        finding = replay({"loss": noise(150), "lr": np.zeros(150)}).firing["not-learning"]
        assert finding.message == "The learning rate has been zero for all 150 steps"

    def test_a_first_epoch_at_zero_a_frozen_group_and_a_rounded_rate_are_no_alarm(self):
        host = new_host()
        host.add(Loader(0, "train", "training", 800, 32, 0, False, False, None, "Data"))
        loss = np.r_[2.2 * noise(800), healthy(800)]
        assert not replay({"loss": loss, "lr": np.repeat([0, 1e-3], 800)}, host=host).fired
        assert not replay({"loss": healthy(2000), "lr/0": np.zeros(2000), "lr/1": np.ones(2000)}).fired
        cosine = np.round(5e-4 * (1 + np.cos(np.linspace(0, np.pi, 2000))), 4)
        assert not replay({"loss": healthy(2000), "lr": cosine}).fired


class TestOverfitting:
    U_SHAPE = (1.5, 1.1, 0.9, 0.8, 0.85, 0.92, 1.0, 1.1, 1.15, 1.25)

    def judged(self, loss=None, **curves):
        passes = {30 * (n + 1): {name: values[n] for name, values in curves.items()} for n in range(10)}
        return replay({"loss": healthy(300) if loss is None else loss}, passes).firing.get("overfitting")

    def test_gives_the_best_step(self):
        finding = self.judged(val_loss=self.U_SHAPE)
        assert (finding.step, finding.severity) == (120, "warning")
        assert "best at step 120 (0.8)" in finding.message

    def test_a_short_curve_with_a_sharp_bend(self):
        passes = dict(zip(range(50, 401, 50), (1.5, 1, 0.8, 0.75, 0.8, 0.9, 1, 1.15), strict=True))
        assert replay({"loss": healthy(400)}, passes).firing["overfitting"].step == 200

    def test_half_of_several_sets_must_agree(self):
        fine = np.linspace(2, 1, 10)
        finding = self.judged(eval_a_loss=self.U_SHAPE, eval_b_loss=self.U_SHAPE, eval_c_loss=fine)
        assert "eval_a_loss" in finding.evidence[-1]
        assert not self.judged(eval_a_loss=self.U_SHAPE, eval_b_loss=fine, eval_c_loss=fine)

    def test_a_training_loss_that_rises_too_is_no_overfitting(self):
        assert not self.judged(np.repeat(self.U_SHAPE, 30), val_loss=self.U_SHAPE)

    def test_is_only_a_note_while_accuracy_improves(self):
        assert self.judged(val_loss=self.U_SHAPE, val_acc=np.linspace(0.5, 0.9, 10)).severity == "info"
