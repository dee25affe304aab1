"""Families of made-up curves. Each takes a random generator, and gives the arguments of `replay`."""

import numpy as np


def length(random):
    return int(random.choice([600, 1500, 4000, 12_000]))


def falling(random, count, floor=None):
    """From its start to a floor, fast or slowly, without noise."""
    floor = random.uniform(0.02, 0.45) if floor is None else floor
    steps = np.arange(count) / count * random.choice([5, 15, 60])
    shape = np.exp(-steps) if random.random() < 0.5 else 1 / (1 + steps) ** 1.5
    return 10 ** random.uniform(-1, 1) * (floor + (1 - floor) * shape)


def noisy(random, values, most=0.3):
    return values * random.lognormal(0, random.uniform(0.01, most), len(values))


def wandering(random, count, memory):
    """Noise of unit size that forgets over about `memory` values."""
    kernel = np.exp(-np.arange(5 * memory) / memory)
    return np.convolve(random.normal(size=count + len(kernel) - 1), kernel / np.hypot.reduce(kernel), "valid")


def passes(values, noise, count):
    steps = np.linspace(0, len(values), count + 1, dtype=int)[1:]
    return dict(zip(steps.tolist(), values[steps - 1] * np.exp(noise), strict=True))


def converging(random):
    return ({"loss": noisy(random, falling(random, length(random)), 1.0)},)


def converged_at_once(random):
    count = length(random) * 10
    return ({"loss": noisy(random, 0.5 + 2 * np.exp(-np.arange(count) / 5), 0.1)},)


def near_zero_with_bursts(random):
    count = length(random)
    return ({"loss": noisy(random, falling(random, count, 1e-5) * np.exp(wandering(random, count, 99) / 3))},)


def fine_tuning(random):
    count = length(random)
    return ({"loss": noisy(random, np.linspace(0.3, random.uniform(0.2, 0.26), count))},)


def long_warm_up(random):
    rate = np.minimum(np.arange(3000) / 1500, 1)
    return ({"loss": noisy(random, 0.3 + 2 / (1 + (rate.cumsum() / 800) ** 3), 0.05), "lr": rate * 1e-3},)


def spikes(random):
    loss = falling(random, length(random))
    for at in random.integers(100, len(loss), 3):
        loss[at:] *= 1 + 10 ** random.uniform(0, 2) * np.exp(
            -np.arange(len(loss) - at) / random.uniform(1, 20)
        )
    return ({"loss": noisy(random, loss)},)


def warm_restarts(random):
    count = length(random)
    rate = (1 + np.cos(np.pi * (np.arange(count) / count * random.integers(2, 7) % 1))) / 2
    loss = falling(random, count, 0.1) * (1 + 1.5 * rate)
    return {"loss": noisy(random, loss), "lr": rate}, passes(loss, random.normal(0, 0.03, 40), 40)


def negative(random):
    loss = noisy(random, falling(random, length(random)))
    return ({"loss": loss - loss[:20].mean() * random.uniform(0.2, 3)},)


def adversarial(random):
    count = length(random)
    swing = random.uniform(0.1, 0.25) * wandering(random, count, int(random.integers(5, 200)))
    return ({"loss": 0.8 * np.exp(swing + random.normal(0, 0.15, count))},)


def named_adversaries(random):
    count = length(random)
    return ({"d_loss": noisy(random, np.full(count, 1.38), 0.02), "g_loss": np.linspace(0.7, 9, count)},)


def wasserstein(random):
    count = length(random)
    critic = -np.geomspace(0.01, 5, count) + random.normal(0, 0.1, count)
    return ({"g_loss": noisy(random, np.geomspace(0.01, 80, count), 0.05), "d_loss": critic},)


def actor_and_critic(random):
    count = length(random)
    critic = noisy(random, np.geomspace(0.05, 60, count), 0.1)
    return ({"critic_loss": critic, "actor_loss": -np.linspace(0, 300, count)},)


def policy_beside_a_reference(random):
    count = length(random)
    return ({"loss": noisy(random, 0.05 * np.linspace(0, 1, count) ** 2, 0.1)},)


def policy_gradient(random):
    count = length(random)
    return ({"loss": wandering(random, count, int(random.integers(1, 300))) + random.normal(size=count)},)


def value_function(random):
    count = length(random)
    return ({"loss": np.geomspace(0.02, 3, count) * random.lognormal(0, 0.6, count)},)


def smooth_value_function(random):
    count = length(random)
    return ({"loss": noisy(random, np.geomspace(0.1, random.uniform(1, 3), count), 0.03)},)


def noisy_validation(random):
    loss, count = falling(random, length(random)), int(random.choice([8, 20, 60, 200]))
    noise = random.uniform(0.02, 0.4) * wandering(random, count, int(random.integers(1, 3)))
    return {"loss": noisy(random, loss)}, passes(loss, noise, count)


def validation_levels_off(random):
    loss, count = falling(random, length(random), 0.01), int(random.choice([8, 20, 60, 200]))
    level = np.maximum(loss, 0.3 * loss[0])
    return {"loss": noisy(random, loss)}, passes(
        level, random.normal(0, random.uniform(0, 0.1), count), count
    )


HEALTHY = (
    converging,
    converged_at_once,
    near_zero_with_bursts,
    fine_tuning,
    long_warm_up,
    spikes,
    warm_restarts,
    negative,
    adversarial,
    named_adversaries,
    wasserstein,
    actor_and_critic,
    policy_beside_a_reference,
    policy_gradient,
    value_function,
    smooth_value_function,
    noisy_validation,
    validation_levels_off,
)


def explodes(random):
    loss = falling(random, length(random))
    at = int(len(loss) * random.uniform(0.2, 0.8))
    loss[at:] *= np.geomspace(1, 10 ** random.uniform(2.5, 30), len(loss) - at)
    return ({"loss": noisy(random, loss)},)


def collapses(random):
    loss = falling(random, length(random), 0.15)
    loss[int(len(loss) * random.uniform(0.4, 0.8)) :] = loss[0] * random.uniform(0.8, 3)
    return ({"loss": noisy(random, loss, 0.2)},)


def climbs(random):
    loss = falling(random, length(random), 0.2)
    loss[len(loss) // 2 :] += np.linspace(0, 2 * loss[0], len(loss) // 2)
    return ({"loss": noisy(random, loss, 0.2)},)


def flat(random):
    return ({"loss": noisy(random, np.full(length(random), random.uniform(0.1, 7)), 0.07)},)


def schedule_runs_out(random):
    count = length(random)
    rate = np.maximum(1 - np.arange(count) / (count * random.uniform(0.1, 0.6)), 0)
    return ({"loss": noisy(random, 1 + np.exp(-rate.cumsum() / 50)), "lr": rate * 1e-3},)


def overfits(random):
    count, checks = length(random), int(random.choice([10, 20, 60, 200]))
    way = np.linspace(0, 1, count)
    loss = 0.02 + 2 * np.exp(-5 * way)
    validation = 0.5 + 1.5 * np.exp(-10 * way) + random.uniform(0.6, 2) * np.maximum(way - 0.35, 0)
    return {"loss": noisy(random, loss)}, passes(validation, random.normal(0, 0.03, checks), checks)


SICK = {
    explodes: "divergence",
    collapses: "divergence",
    climbs: "divergence",
    flat: "not-learning",
    schedule_runs_out: "not-learning",
    overfits: "overfitting",
}
