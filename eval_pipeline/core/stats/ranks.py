"""Ranks of systems on the same cases, with ranges that all hold together.

For a pair, u is what a family adds to the weighted mean difference, as a share of the metric's range, with the leader's
unscored cases at their worst and the other's at their best. The lead is d = sum(u). Were the two tied, its variance
would be max(sum(u^2) + d * max(0, -sum(u^3)) / sum(u^2), d * H), where 1/H is the number of effective families.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.stats.intervals import LEVEL, reach, z_score

_SIMULATIONS = 4000
_ROUNDING = 1e-12  # as a share of the metric's range

Compare = Callable[[int, int], bool]  # whether a comparison finds the first system clearly better than the second


@dataclass(frozen=True)
class Ranks:
    """An entry per system. 1 is the best, and equal scores share a rank."""

    rank: Indices
    best: Indices
    worst: Indices


def places(merit: Floats) -> Indices:
    """One more than the number of systems with a greater merit."""
    return np.asarray(1 + (merit[None, :] > merit[:, None] + _ROUNDING).sum(axis=1))


def rank_systems(
    merit: Bounds, weight: Floats, family: Indices, leverage: float = 1, compare: Compare | None = None
) -> Ranks:
    """`merit` has a row per case and a column per system. It is in shares of the metric's unit, and higher is better.

    A system is ranked by the least that it may have. `compare` stands in for the default interval of two systems.
    """
    count = merit.low.shape[1]
    # A system with unscored cases has a second column, for the most that it may have.
    gaps = np.flatnonzero((merit.low != merit.high).any(axis=0))
    most = np.arange(count)
    most[gaps] = count + np.arange(len(gaps))
    columns = np.hstack([merit.low, merit.high[:, gaps]])
    # What all systems share cancels in every difference. Taking it out first keeps small differences exact.
    shared = columns[:, [np.abs(columns).max(axis=0).argmin()]]
    parts, share = _by_family(columns - shared, weight / weight.sum(), family)
    ahead = np.zeros((count, count), np.bool_)
    if len(share) > 1 and share.max() < 1 - _ROUNDING:
        ahead = _clearly_ahead(parts, share, most, leverage, compare)
    return Ranks(places(parts.sum(axis=0)[:count]), 1 + ahead.sum(axis=0), count - ahead.sum(axis=1))


def _by_family(values: Floats, share: Floats, family: Indices) -> tuple[Floats, Floats]:
    """What each family adds to each column's weighted mean, and its share of the weight."""
    order = np.argsort(family, kind="stable")
    starts = np.flatnonzero(np.diff(family[order], prepend=-1))
    parts = values * share[:, None]
    if len(starts) == len(family):
        return parts, share
    return np.add.reduceat(parts[order], starts), np.add.reduceat(share[order], starts)


def _squares(parts: Floats) -> Floats:
    """For each two columns, the sum of the squares of their differences."""
    products = parts.T @ parts
    own = np.diag(products)
    return np.asarray(np.maximum(own[:, None] + own[None, :] - 2 * products, 0))


def _cubes(parts: Floats) -> Floats:
    """For columns i and j, the sum of the cubes of i less j."""
    products = (parts * parts).T @ parts
    own = np.diag(products)
    return np.asarray(own[:, None] - own[None, :] - 3 * (products - products.T))


def _clearly_ahead(parts: Floats, share: Floats, most: Indices, leverage: float, compare: Compare | None) -> Mask:
    """Whether system i, at the least, is ahead of system j at the most, allowing for the number of pairs."""
    count, means = len(most), parts.sum(axis=0)
    lead, residuals = means[:, None] - means[None, :], parts - share[:, None] * means
    lead[lead < _ROUNDING] = 0
    statistic = _statistics(parts, lead, share)[:count, most]
    first, second = np.triu_indices(count, 1)
    swap = lead[second, most[first]] > lead[first, most[second]]
    leader, other = np.where(swap, second, first), np.where(swap, first, second)
    clear = _step_down(statistic[leader, other], leader, most[other], residuals)
    ahead = np.zeros((count, count), np.bool_)
    if compare:
        ahead[leader[clear], other[clear]] = list(map(compare, leader[clear].tolist(), other[clear].tolist()))
        return ahead
    ahead[leader[clear], other[clear]] = True
    return ahead & _clear_alone(residuals, lead, share, leverage)[:count, most] if clear.any() else ahead


def _statistics(parts: Floats, lead: Floats, share: Floats) -> Floats:
    """Each lead in standard errors, with the variance that it would have if the two were tied.

    For unrelated cases that pass or fail, this is McNemar's statistic. A lead made of many small gains may be offset by
    rare, large losses, so the variance grows with the skew of the losses seen, and has a floor for those not seen.
    """
    squares = _squares(parts)
    skew = np.maximum(-_cubes(parts), 0) / np.where(squares > 0, squares, 1)
    variance = np.maximum(squares + lead * skew, lead * (share @ share))
    return np.asarray(lead / np.sqrt(np.where(lead > 0, variance, 1)))


def _clear_alone(residuals: Floats, lead: Floats, share: Floats, leverage: float) -> Mask:
    """Whether each lead's default interval is above 0, so that no two are told apart here and not in a comparison."""
    concentration, squares = share @ share, _squares(residuals)
    floor = concentration / (1 - concentration) * _squares(residuals / np.sqrt(share)[:, None])
    variance = np.maximum(_squares(residuals / np.sqrt(1 - share)[:, None]), floor)
    concentration *= leverage
    skew = _cubes(residuals) / (concentration * np.where(squares > 0, squares, 1))
    return lead > reach(-skew, 1 + lead, variance, np.asarray(concentration), LEVEL)


def _step_down(statistic: Floats, leader: Indices, other: Indices, residuals: Floats) -> Mask:
    """Westfall and Young's step-down test, with normal errors that are correlated as the systems' residuals are.

    From the largest statistic down, each must exceed what chance gives as the largest of the pairs that are left.
    """
    certain = statistic > NormalDist().inv_cdf(1 - (1 - LEVEL) / (2 * max(len(statistic), 1)))  # by Bonferroni's bound
    left, limit = np.flatnonzero(~certain), z_score()
    if statistic[left].max(initial=0) <= limit:
        return certain
    values, vectors = np.linalg.eigh(residuals.T @ residuals)
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    errors, spread = (root @ _normals(len(root))).astype(np.float32), np.sqrt(_squares(root))
    largest, negligible = np.zeros(_SIMULATIONS, np.float32), 1e-6 * spread.max()
    # Going up from the smallest gives each pair's maximum in one pass. The last to fail stops all below it.
    for pair in left[np.argsort(statistic[left].round(9), kind="stable")].tolist():
        one, two, observed = leader[pair], other[pair], float(statistic[pair])
        if spread[one, two] > negligible:  # two that agree on every case have no error between them
            np.maximum(largest, np.abs(errors[one] - errors[two]) / float(spread[one, two]), out=largest)
        if observed > limit and np.count_nonzero(largest >= observed) > (1 - LEVEL) * _SIMULATIONS:
            limit = observed + 1e-9
    return statistic > limit


@lru_cache(maxsize=1)
def _normals(count: int) -> Floats:
    """Seeded, so that the same scores always get the same ranks."""
    return np.random.default_rng(0).standard_normal((count, _SIMULATIONS))
