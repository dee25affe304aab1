from typing import get_args

import pytest

from tests.support.streams import FakeHost
from watchtrain.records.observations import IdleCause, IdleOptimizer, NewShapes, ValidationInTrainMode
from watchtrain.rules.mistakes import RULES


def finding_for(fact):
    """The one finding that it raises, which clears when the fact is withdrawn."""
    host = FakeHost(rules=RULES)
    for stated in (fact, fact._replace(active=False)):
        host.add(stated)
        host.steps(100)
        host.judge()
    fired, cleared = host.fired
    assert not cleared.active
    return fired


@pytest.mark.parametrize("cause", get_args(IdleCause))
def test_each_cause_of_an_idle_optimizer_is_worded(cause):
    finding = finding_for(IdleOptimizer(0, cause, "AdamW", 3, parameters=("fc.weight",)))
    assert (finding.kind, finding.subject, finding.step) == ("not-learning", "optimizer", 3)
    assert "AdamW optimizer" in finding.message
    assert finding.evidence == ("Never updated: fc.weight.",)


def test_train_mode_names_only_the_effects_that_the_model_has():
    assert finding_for(ValidationInTrainMode(0, "Net", 0, 2, 5)).message == (
        "Validation runs Net in train mode: dropout is on in 2 layers"
    )
    assert "1 batch-norm layer" in finding_for(ValidationInTrainMode(0, "Net", 1, 0, 5)).message


def test_new_shapes_give_a_cost_only_if_it_was_measured():
    measured = finding_for(NewShapes(0, "torch.compile", 9, ("8×31",), 4.0, 0.6, 5))
    assert "60%" in measured.message and "dynamic=True" in measured.advice
    unmeasured = finding_for(NewShapes(0, "cudnn.benchmark", 90, ("8×31",), None, None, 5))
    assert "%" not in unmeasured.message and "benchmark = False" in unmeasured.advice
