"""From a real trainer, through the collector, to the stored run."""

import pytest

from watchtrain.records.decoder import Decoder
from watchtrain.records.progress import InferredLength, LoopSnapshot

PLAIN_API = """
    import watchtrain
    watch = watchtrain.start({options})
    pin = 73914628
    batches = [pin] * 20
    for epoch in range({first_epoch}, 10):
        for i, batch in enumerate(watch.wrap(batches)):
            watch.step(1.0, {number})
"""


@pytest.mark.parametrize(
    ("first_epoch", "number", "total"),
    [(0, "", 200), (0, "step=20 * epoch + i", 199), (4, "step=20 * epoch + i + 1", 200), (4, "", 120)],
)
def test_the_plain_api_gets_a_total_in_the_scripts_own_numbers(lab, first_epoch, number, total):
    lab.train(PLAIN_API.format(options="", first_epoch=first_epoch, number=number))
    run = lab.load()
    assert (run.step, run.total_steps) == (total, total)


def test_a_total_that_the_script_gives_wins(lab):
    lab.train(PLAIN_API.format(options="total_steps=500", first_epoch=0, number=""))
    assert lab.load().total_steps == 500


def test_the_scripts_values_are_not_stored(lab):
    lab.train(PLAIN_API.format(options="", first_epoch=0, number=""))
    (stream,) = [path.read_bytes() for path in lab.runs.glob("*/*.wt")]
    kinds = set(map(type, Decoder().feed(stream)))
    assert InferredLength in kinds
    assert LoopSnapshot not in kinds
    assert b'"pin"' not in stream
