import numpy as np
import pytest

from tests.rules.learning.replay import alarms, replay
from watchtrain.common.metric_names import rewards

pytestmark = pytest.mark.filterwarnings("error")


def through(*levels, count=600):
    return np.interp(np.linspace(0, len(levels) - 1, count), range(len(levels)), levels)


def episodes(random, *levels, count=600):
    return through(*levels, count=count) * random.lognormal(0, 0.4, count)


HEALTHY = {
    "learns": lambda random: episodes(random, 20, 100, 400, 500, 500),
    "never learns": lambda random: episodes(random, 20, 20),
    "dips and recovers": lambda random: episodes(random, 20, *[400] * 8, 30, *[450] * 8),
    "loses a little": lambda random: episodes(random, 20, 400, 500, 300, 300),
    "is negative": lambda random: episodes(random, -1500, -800, -200, -200),
    "is rare": lambda random: random.random(600) < 0.03,
    "is short and noisy": lambda random: random.normal(0, 1, 30),
}
COLLAPSED = {
    "at once": lambda random: episodes(random, 20, 200, 480, 480, 480, 10, 10, 10),
    "below zero": lambda random: episodes(random, -1500, -200, -200, -1500, -1500),
    "in successes": lambda random: random.random(600) < through(0, 0.8, 0.9, 0, 0),
    "in a few means": lambda random: (
        through(20, 22, 300, 310, 300, 15, 15, 15, count=40) + random.normal(0, 5, 40)
    ),
}


@pytest.mark.parametrize("name", [*HEALTHY, *COLLAPSED])
def test_only_a_lasting_collapse_is_a_finding(name):
    for seed in range(8):
        values = (HEALTHY | COLLAPSED)[name](np.random.default_rng(seed))
        host = replay({"charts/episodic_return": values})
        assert alarms(host) == ({"reward-collapse"} if name in COLLAPSED else set()), seed


def test_it_names_the_fall_and_clears_on_recovery():
    host = replay({"reward": np.r_[through(10, 10, 100, 100, count=300), [12.0] * 200]})
    assert host.firing["reward-collapse"].message == "reward has fallen from 100 to 12 since step 301"
    assert not replay({"reward": [95.0] * 100}, host=host).firing


def test_the_reward_that_was_earned_in_training_comes_first():
    names = [
        "eval/mean_reward",
        "reward",
        "rewards/chosen",
        "reward_std",
        "reward_loss",
        "rollout/ep_rew_mean",
    ]
    assert rewards(names) == ["rollout/ep_rew_mean", "reward", "eval/mean_reward"]
