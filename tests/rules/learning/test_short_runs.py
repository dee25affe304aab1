import numpy as np

from tests.support.streams import FakeHost
from watchtrain.rules import learning


def test_the_noise_of_a_few_small_batches_is_no_finding():
    random = np.random.default_rng(0)
    for count in (6, 9, 15, 30) * 50:
        host = FakeHost(rules=learning.RULES)
        for losses in np.array_split(random.chisquare(4, count) / 4, 3):
            host.steps(len(losses), loss=losses)
            host.log(val_loss=1.0)
        host.end()
        host.judge(final=True)
        assert not host.fired
