"""Which line a leak inside a meter points at, and what it says to do there."""

import ast
import textwrap

import pytest

from tests.support.streams import FakeHost
from watchtrain.records.observations import VariableGrowth
from watchtrain.rules import leaks, variable_use

METER = """
class Meter:
    def update(self, value, n=1):
        self.sum += n * value
        self.avg = self.sum / n
"""
LOGGER = """
class Logger:
    def __init__(self):
        self.meters = defaultdict(Meter)

    def update(self, **kwargs):
        for name, value in kwargs.items():
            self.meters[name].update(value)
"""


def blamed(subjects, script, other_file="", holds="chain"):
    """Checks that the finding points at the line marked `# cause`, and returns its advice."""
    sources = {"utils.py": other_file, "train.py": script}
    trees = {file: ast.parse(source) for file, source in sources.items()}
    host = FakeHost(rules=leaks.RULES)
    host.steps(100)
    kind = "tensor" if holds == "chain" else "list"
    for subject in subjects.split():
        growth = VariableGrowth(0, subject, host.now, kind, holds, tuple(trees), "cpu", 90, 9.0, 50.0, 90)
        host.add(growth, variable_use.use_of(growth, trees))
    host.judge()
    finding = host.firing["memory-leak"]
    assert sources[finding.where.file].splitlines()[finding.where.line - 1].endswith("# cause")
    return finding.advice


@pytest.mark.parametrize(
    ("subject", "call", "passed"),
    [
        ("losses.sum", "losses.update(loss, 32)", "loss"),
        ("losses.sum", "losses.update(n=32, value=out.loss)", "out.loss"),
        ("trainer.losses.sum", "self.losses.update(loss * steps)", "(loss * steps)"),
        ("meters['loss'].sum", "meters['loss'].update(terms[0])", "terms[0]"),
    ],
)
def test_a_meter_that_serves_a_timer_too_is_fixed_at_its_caller(subject, call, passed):
    script = f"a, b = Meter(), Meter()\ntimes.update(now)\nmeters['time'].update(now)\n{call}  # cause"
    assert f"`{passed}.item()`" in blamed(subject, METER + script)


def test_a_meter_with_one_user_is_fixed_inside():
    meter = METER.replace("n * value", "n * value  # cause")
    assert "self.sum" in blamed("losses.sum", meter + "losses = Meter()\nlosses.update(loss)\nbar.update(1)")


def test_a_meter_in_another_file_is_taken_to_be_shared_and_its_average_is_no_second_leak():
    advice = blamed("losses.avg losses.sum", "losses = Meter()\nlosses.update(loss)  # cause", METER)
    assert "`loss.item()`" in advice and "same goes" not in advice


@pytest.mark.parametrize("meter", [METER, ""], ids=["own", "library"])
@pytest.mark.parametrize(
    "validation",
    [
        "def validate():\n  for x in data:\n    losses.update(loss)",
        "def validate():\n  with torch.no_grad():\n    losses.update(loss)",
        "def validate():\n  losses.update(loss.item() * n)",
    ],
)
def test_of_two_meters_with_one_name_the_one_in_training_is_meant(validation, meter):
    training = "\ndef train():\n  for x in data:\n    loss.backward()\n    losses.update(loss)  # cause"
    assert "same goes" not in blamed("losses.avg losses.sum", validation + training, meter)


@pytest.mark.parametrize("library", [METER + LOGGER, ""], ids=["own", "library"])
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("lr=rate, loss=total", "`total.item()`"),
        ("**{'lr': rate, 'loss': total}", "`total.item()`"),
        ("**terms", "'loss' in `terms`"),
    ],
)
def test_a_logger_is_followed_to_the_keyword(arguments, advice, library):
    script = f"log.update(time=now)\nlog.update({arguments})  # cause"
    assert advice in blamed("log.meters['loss'].sum", script, library)


def test_meters_that_are_updated_in_a_loop_name_the_key():
    script = "for name, value in terms.items():\n    meters[name].update(value)  # cause"
    assert "'kl' in `value`" in blamed("meters['kl'].sum", METER + script)


@pytest.mark.parametrize(
    ("subject", "adding"),
    [
        ("history['loss']", "def log(name, value):\n  history[name].append(value)"),
        (
            "book.history['loss']",
            "class Book:\n def log(self, name, value):\n  self.history[name].append(value)",
        ),
    ],
)
def test_a_function_that_logs_by_name_is_followed_to_the_call_with_that_name(subject, adding):
    calls = "\nbook.log('lr', rate)\nbook.log('loss', loss)  # cause"
    assert "`loss.item()`" in blamed(subject, adding + calls, holds="graphs")


def test_a_state_that_a_model_carries_over_is_not_put_down_to_its_input():
    script = """
        class Cell:
            def step(self, x):
                self.state = self.state + self.layer(x)  # cause
        actor, critic = Cell(), Cell()
        actor.step(x)
    """
    assert "detach it after each step" in blamed("actor.state", textwrap.dedent(script))


def test_a_graph_inside_a_librarys_model_is_not_put_down_to_any_call_on_it():
    growth = VariableGrowth(0, "model.state", 0.0, "tensor", "chain", ("train.py",), "cpu", 90)
    use = variable_use.use_of(growth, {"train.py": ast.parse("model.to(device)")})
    assert (use.where, use.passed) == (None, "")
