import pytest

from tests.support.streams import FakeHost
from watchtrain.records.observations import Objectives, OptimizerUse, ShapeCosts, ValidationInTrainMode
from watchtrain.rules.mistakes import RULES

HEALTHY = OptimizerUse(0, "AdamW", 30, has_updated=True)
STARVED = HEALTHY._replace(starved_updates=20, unchanged_backwards=10, gets_gradients=False)
LEFT_OUT = HEALTHY._replace(left_out=("fc.weight",))


def findings(*facts, steps=400):
    """Each fact is stated in turn."""
    host = FakeHost(rules=RULES)
    for fact in facts:
        host.add(fact)
        host.steps(steps, seconds=0.1)
        host.judge()
    return host.fired


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (OptimizerUse(0, "AdamW", unchanged_backwards=10), "never steps"),
        (HEALTHY._replace(discarded_batches=(9, 9, 9)), "only after each epoch"),
        (STARVED, "other parameters than the model's"),
        (STARVED._replace(gets_gradients=True), "are cleared before"),
        (STARVED._replace(reaches_weights=False), "cut off from the model"),
        (LEFT_OUT._replace(holds_replaced_layer=True), "never updated"),
    ],
)
def test_each_cause_of_an_idle_optimizer_fires_and_clears(use, words):
    fired, cleared = findings(use, HEALTHY)
    assert (fired.kind, fired.subject, cleared.active) == ("not-learning", "optimizer", False)
    assert "AdamW optimizer" in fired.message and words in fired.message


def test_updates_by_hand_a_frozen_part_and_a_short_wait_are_no_mistakes():
    assert not findings(STARVED._replace(unchanged_backwards=0), OptimizerUse(0, "SGD"))
    assert not findings(
        LEFT_OUT, LEFT_OUT._replace(has_twin=True), HEALTHY._replace(discarded_batches=(9, 1, 9))
    )
    assert not findings(OptimizerUse(0, "SGD", unchanged_backwards=90), steps=100)


def test_one_long_pass_without_updates_is_never_critical():
    assert {one.severity for one in findings(OptimizerUse(0, "SGD", unchanged_backwards=900))} == {"warning"}


def test_two_objectives_whose_optimizers_hold_one_network():
    (finding,) = findings(Objectives(0, 2), LEFT_OUT._replace(has_twin=True))
    assert finding.evidence == ("Never updated: fc.weight.",)


def test_train_mode_names_only_the_effects_that_the_model_has():
    (finding,) = findings(ValidationInTrainMode(0, "Net", 0, 2, 5))
    assert finding.message == "Validation runs Net in train mode: dropout is on in 2 layers"
    assert "1 batch-norm layer" in findings(ValidationInTrainMode(0, "Net", 1, 0, 5))[0].message
    assert not findings(Objectives(0, 2), ValidationInTrainMode(0, "Generator", 1, 0, 5))


def test_recompiling_stays_while_new_shapes_come_though_the_compiler_has_given_up():
    costs = ShapeCosts(0, 5, 9, ("8×31",), False, 10, 10.0, 9, 9.0, 8, 6.0)
    given_up = costs._replace(compiled_steps=0, compile_seconds=0.0)
    (finding,) = findings(costs, given_up, given_up)
    assert "60%" in finding.message and "dynamic=True" in finding.advice
    assert not findings(costs, given_up._replace(new_steps=0))[-1].active
