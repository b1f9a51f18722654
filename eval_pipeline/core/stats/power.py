"""How likely a candidate that is exactly as good as the baseline is to pass, and how much evidence that takes."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from eval_pipeline.core.results.case_scores import Floats
from eval_pipeline.core.stats.intervals import LEVEL, reach, z_score
from eval_pipeline.core.stats.sequential import baseline_draws, levels

FLIP_RATE = 0.1
AIM = 0.8
_TRIALS = 20_000


def lower_limits(families: float, flip_rate: float = FLIP_RATE) -> Floats:
    """The default interval's lower limit on seeded trials, where families flip either way equally often."""
    count = max(1, round(families))
    if count == 1:
        return np.full(_TRIALS, -1.0)
    rng = np.random.default_rng(0)
    up, down, same = rng.multinomial(count, [flip_rate / 2, flip_rate / 2, 1 - flip_rate], _TRIALS).T
    mean = (up - down) / count
    gaps = np.array([1 - mean, -1 - mean, -mean])
    weighted = np.array([up, down, same]) * gaps**2
    squares, cubes = weighted.sum(axis=0), (weighted * gaps).sum(axis=0)  # NumPy's own cube is many times slower
    skew = np.divide(cubes, squares, out=np.zeros(_TRIALS), where=squares > 0)
    return np.asarray(mean - reach(-skew, 1 + mean, squares / count / (count - 1), np.full(_TRIALS, 1 / count), LEVEL))


def _suite_lower_limit(families: int, draws: int) -> NormalDist:
    """The spread of the lower limit under the claim `suite`, after all the draws that the gate and `bless` may make."""
    of_baseline = baseline_draws(families)
    variance = FLIP_RATE / 2 / families * (1 / draws + 1 / of_baseline)
    concentration, level = 1 / families / min(draws, of_baseline), levels(redraws=True).passing
    (arm,) = reach(np.zeros(1), np.ones(1), np.array([variance]), np.array([concentration]), level)
    return NormalDist(-arm, math.sqrt(variance))


@cache
def pass_chance(families: float, margin: float, suite_draws: int | None = None) -> float:
    """`suite_draws` is `max_draws` under the claim `suite`, and None under `population`."""
    if suite_draws:
        return 1 - _suite_lower_limit(max(1, round(families)), suite_draws).cdf(-margin)
    return float(np.mean(lower_limits(families) > -margin))


def margin_needed(families: float, suite_draws: int | None = None) -> float:
    """The margin at which the chance reaches `AIM`."""
    if suite_draws:
        return -_suite_lower_limit(max(1, round(families)), suite_draws).inv_cdf(1 - AIM)
    return float(-np.quantile(lower_limits(families), 1 - AIM))


@cache
def families_needed(margin: float, suite_draws: int | None = None) -> int:
    """Roughly how many families it takes for the chance to reach `AIM`."""
    low, high = 2.0, 16 / max(margin, 1e-6) ** 2
    while high > low * 1.02:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if pass_chance(middle, margin, suite_draws) >= AIM else (middle, high)
    return math.ceil(high)


def more_families_needed(families: float, mean: float, error: float, margin: float, chance: float) -> float:
    """How many further families give this chance of a lower limit above `-margin`, if their true difference is 0.

    The families so far have this mean difference, in -1 to 1, and this standard error.
    """
    # Half a flip is added, since a small sample with none does not show that there are none.
    flip_rate = ((families * error) ** 2 + families * mean**2 + 0.5) / (families + 1)
    more = np.geomspace(1, 1000 * (families + 1 / margin**2), 2000)
    total = families + more
    unlucky_mean = (families * mean - NormalDist().inv_cdf(chance) * np.sqrt(flip_rate * more)) / total
    # Where most flips go down, the differences are skewed that way, which lengthens the lower arm.
    skew = -unlucky_mean / flip_rate
    lower = unlucky_mean - reach(skew, 1 + unlucky_mean, flip_rate / total, 1 / total, LEVEL)
    return float(more[lower <= -margin].max(initial=1))


def detectable_drop(families: float) -> float:
    """The smallest drop in a pass rate that is proven four times out of five."""
    z, power, drop = z_score(), NormalDist().inv_cdf(AIM), 0.0
    for _ in range(30):
        variance = (FLIP_RATE + drop - drop**2) / families
        drop = min(math.sqrt(z**2 * variance + (z**2 / families) ** 2) + power * math.sqrt(variance), 1)
    return drop
