from tests.support.streams import FakeHost
from watchtrain.records.observations import (
    SkipLine,
    SkippedBackward,
    ValidationWithGrad,
    VariableGrowth,
    VariableUse,
)
from watchtrain.records.stacks import Frame
from watchtrain.rules.leaks import RULES

LINE = Frame("/src/train.py", 31, "train", True)


def judged(*facts, ranks=(0,)):
    host = FakeHost(rules=RULES, ranks=ranks)
    host.steps(100, seconds=0.1)
    host.add(*(fact._replace(time=host.now) if isinstance(fact, VariableGrowth) else fact for fact in facts))
    host.judge()
    return host


def kept(name="trainer.history", rank=0, **changes):
    growth = VariableGrowth(rank, name, 0.0, "list", "graphs", (), "cuda", 12, 63.0, 50.0, 400, 4.0, 1.0)
    return growth._replace(looks=9, seconds=9.0, **changes), VariableUse(rank, name, LINE, "self.history")


def test_a_leak_is_named_as_found_and_as_written_and_clears_once_it_rests():
    host = judged(*kept())
    finding = host.firing["memory-leak"]
    assert finding.message.startswith("trainer.history (self.history) keeps tensors")
    assert "63 graph nodes a step" in finding.message
    assert (finding.where, finding.step, ".item()" in finding.advice) == (LINE, 12, True)
    for _ in range(3):
        host.steps(200, seconds=0.25)
        host.judge()
    assert not host.firing


def test_nothing_is_said_until_the_source_has_been_read():
    assert not judged(kept()[0], SkippedBackward(0, ("loss",), 7, LINE)).fired


def test_several_variables_and_ranks_give_one_finding():
    outputs = kept("outputs", holds="tensors", item_bytes=2**20)
    (finding,) = judged(*outputs, *kept(), *kept(rank=1), ranks=(0, 1)).fired
    assert finding.message.startswith("trainer.history")
    assert finding.advice.endswith("The same goes for outputs.")
    assert {"outputs grows by 1 MiB of CUDA memory a step.", "Seen on ranks 0-1."} <= set(finding.evidence)


def test_a_skipped_backward_says_what_to_delete():
    host = judged(SkippedBackward(0, ("loss", "output"), 7, LINE), SkipLine(0, LINE._replace(line=33)))
    finding = host.firing["skipped-backward"]
    assert ("`del loss, output`" in finding.advice, finding.step, finding.where.line) == (True, 7, 33)


def test_validation_with_grad_fires_only_while_it_stands():
    assert "no_grad" in judged(ValidationWithGrad(0, 7, LINE)).firing["validation-with-grad"].advice
    assert not judged(ValidationWithGrad(0, 7, LINE, active=False)).fired
