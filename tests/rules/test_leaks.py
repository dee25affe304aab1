from tests.support.streams import FakeHost
from watchtrain.records.observations import Leak, SkippedBackward, ValidationWithGrad
from watchtrain.records.stacks import Frame
from watchtrain.rules.leaks import RULES

LINE = Frame("/src/train.py", 31, "train", True)
KEPT = Leak(0, "trainer.history", "graphs", False, 400, 1.0, 4.0, 63.0, "cuda", 12, LINE, "self.history")


def judged(*facts, ranks=(0,)):
    host = FakeHost(rules=RULES, ranks=ranks)
    host.steps(100, seconds=0.1)
    host.add(*facts)
    host.judge()
    return host


def test_a_leak_is_named_as_found_and_as_written_and_clears():
    host = judged(KEPT)
    finding = host.firing["memory-leak"]
    assert finding.message.startswith("trainer.history (self.history) keeps tensors")
    assert "63 graph nodes a step" in finding.message
    assert (finding.where, finding.step, ".item()" in finding.advice) == (LINE, 12, True)
    host.add(KEPT._replace(active=False))
    host.steps(20)
    host.judge()
    assert not host.firing


def test_several_holders_and_ranks_give_one_finding():
    outputs = KEPT._replace(subject="outputs", holds="tensors", bytes_per_step=2**20)
    (finding,) = judged(outputs, KEPT, KEPT._replace(rank=1), ranks=(0, 1)).fired
    assert finding.message.startswith("trainer.history")
    assert finding.advice.endswith("The same goes for outputs.")
    assert {"outputs grows by 1 MiB of CUDA memory a step.", "Seen on ranks 0-1."} <= set(finding.evidence)


def test_a_workers_growth_in_a_second_becomes_growth_in_a_step():
    seen = Leak(0, "self.seen", "arrays", True, 50, 10.0, 10 * 2**20, 0.0, "cpu", None, LINE)
    assert [finding.message for finding in judged(seen).fired] == [
        "self.seen grows by 1 MiB a step in each loader worker"
    ]


def test_a_skipped_backward_says_what_to_delete():
    finding = judged(SkippedBackward(0, ("loss", "output"), 7, LINE)).firing["skipped-backward"]
    assert ("`del loss, output`" in finding.advice, finding.step) == (True, 7)


def test_validation_with_grad_fires_only_while_it_stands():
    assert "no_grad" in judged(ValidationWithGrad(0, 7, LINE)).firing["validation-with-grad"].advice
    assert not judged(ValidationWithGrad(0, 7, LINE, active=False)).fired
