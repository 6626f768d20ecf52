"""How often the 95% intervals of `gce-eval compare` hold the true value, in simulated benchmarks.

    python -m benchmarks.evaluator_coverage [--trials N]

Each scenario draws values whose true mean is 0, and says which molecule each belongs to.
"""

import argparse

import numpy as np

from gce_eval.tools.compare import interval


def trajectories(count, effects):
    """100 windows each. The windows of one trajectory share most of their variation."""

    def draw(rng):
        owners = np.arange(count).repeat(100)
        return effects(rng, count)[owners] + 0.3 * rng.normal(size=len(owners)), owners

    return draw


def molecules(count, effects):
    """A third of them have no value."""
    return lambda rng: (np.where(rng.random(count) < 1 / 3, np.nan, effects(rng, count)), np.arange(count))


def normal(rng, count):
    return rng.normal(size=count)


def skewed(rng, count):
    return rng.exponential(size=count) - 1


def hits(rng, count):
    return (rng.random(count) < 0.3) - 0.3


def paired(rng, count):
    """The difference of two models that find the same molecules hard."""
    ease = rng.normal(size=count)
    return np.tanh(ease + 0.3 * rng.normal(size=count)) - np.tanh(ease + 0.3 * rng.normal(size=count))


SCENARIOS = {
    "3 trajectories": trajectories(3, normal),
    "10 trajectories": trajectories(10, normal),
    "10 trajectories, skewed": trajectories(10, skewed),
    "10 trajectories, paired difference": trajectories(10, paired),
    "40 parents, hit or miss": molecules(40, hits),
    "40 parents, skewed": molecules(40, skewed),
    "300 molecules, paired difference": molecules(300, paired),
    "3,903 parents, skewed": molecules(3903, skewed),
}


def coverage(draw, trials):
    rng = np.random.default_rng(0)
    return np.mean([low <= 0 <= high for _, low, high in (interval(*draw(rng)) for _ in range(trials))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    trials = parser.parse_args().trials
    for name, draw in SCENARIOS.items():
        print(f"{name:<36} {coverage(draw, trials):.1%}", flush=True)
