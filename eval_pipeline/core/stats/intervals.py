"""Weighted means with intervals, for many slices at once.

docs/reference/statistics.md has the formula and its coverage.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.stats.bootstrap import MIN_FAMILIES, TOO_FEW_FAMILIES, Bootstrap

LEVEL = 0.95
# For a question that is asked daily: a grader that is merely noisy raises about one false alarm a year.
ALARM_LEVEL = 1 - 1 / 365

_is_revised = ContextVar("is_revised", default=True)


@cache
def z_score(level: float = LEVEL) -> float:
    """How many standard errors a two-sided normal interval of this level reaches."""
    return NormalDist().inv_cdf((1 + level) / 2)


@contextmanager
def intervals_of_format(record_format: int) -> Iterator[None]:
    """Compute intervals as a record of this format did, in order to check it.

    Format 1 had no variance floor, and always took its room from the range.
    """
    token = _is_revised.set(record_format > 1)
    try:
        yield
    finally:
        _is_revised.reset(token)


@dataclass(frozen=True)
class Estimates:
    """An entry per slice, NaN for an empty one. The mean lies from `at_least` to `at_most`."""

    at_least: Floats
    at_most: Floats
    lower: Floats
    upper: Floats
    methods: list[str]

    @cached_property
    def mean(self) -> Floats:
        """NaN where a case is unscored."""
        return np.where(self.at_least == self.at_most, self.at_least, np.nan)

    @cached_property
    def reach(self) -> Floats:
        """The larger distance from the mean to a limit."""
        return np.maximum(self.upper - self.mean, self.mean - self.lower)


@dataclass(frozen=True)
class Linear:
    """Each slice's figure, written as the weighted mean of a value for each entry of its `Groups`."""

    values: Bounds
    leverage: Floats  # per slice, how many times as far as in a plain mean a single family can move the figure
    most_room: tuple[Floats, Floats] | None = None  # how far below and above the figure a missed family may lie
    room: tuple[Floats, Floats] | None = None  # the same, in place of what the range leaves

    def rooms(self, below: Floats, above: Floats) -> tuple[Floats, Floats]:
        """From the room that the range leaves on each side."""
        if self.most_room is None or not _is_revised.get():
            return self.room or (below, above)
        return np.fmin(below, self.most_room[0]), np.fmin(above, self.most_room[1])

    def times(self, factor: float) -> "Linear":
        return Linear(self.values.times(factor), self.leverage)

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.values + other.values, np.maximum(self.leverage, other.leverage))


class Groups:
    """Slices of cases that have weights and families. Built once, it serves every metric and system.

    An entry is a case within a slice. Entries run slice by slice, and `cases`, `slices` and `weights` describe each.
    """

    def __init__(
        self, members: Sequence[Indices], weight: Floats, family: Indices, bootstrap: Bootstrap | None = None
    ) -> None:
        self.count = len(members)
        self.sizes = np.array([len(cases) for cases in members], np.int64)
        self.cases = np.concatenate(members)
        self.slices = np.repeat(np.arange(self.count), self.sizes)
        self.weights = weight[self.cases]
        self._families, self._bootstrap = family, bootstrap
        self._starts = (np.cumsum(self.sizes) - self.sizes)[self.sizes > 0]
        self.weight = np.where(self.sizes > 0, self._sum(self.weights), np.nan)

    def _sum(self, entries: Floats) -> Floats:
        sums = np.zeros(self.count)
        if len(entries):
            sums[self.sizes > 0] = np.add.reduceat(entries, self._starts)
        return sums

    def mean(self, values: Floats) -> Floats:
        return self.mean_of_entries(values[self.cases])

    def mean_of_entries(self, entries: Floats) -> Floats:
        return self._sum(entries * self.weights) / self.weight

    def by_entry(self, of_slices: NDArray[Any]) -> NDArray[Any]:
        return of_slices[self.slices]

    def largest(self, entries: Floats) -> Floats:
        most = np.full(self.count, np.nan)
        if len(entries):
            most[self.sizes > 0] = np.maximum.reduceat(entries, self._starts)
        return most

    @cached_property
    def shares(self) -> Floats:
        """Each entry's share of its slice's weight."""
        return self.weights / self.weight[self.slices]

    def tally(self, flags: Mask) -> Indices:
        flagged = self.slices[flags[self.cases]] if flags.any() else self.slices[:0]
        return np.bincount(flagged, minlength=self.count)

    @cached_property
    def _clusters(self) -> tuple[Indices, Indices, Floats]:
        """A cluster is a family within a slice: each entry's cluster, and each cluster's slice and weight."""
        span = int(self._families.max(initial=0)) + 1
        pairs = self.slices * span + self._families[self.cases]
        if (pairs[1:] >= pairs[:-1]).all():  # as where related cases have neighbouring ids
            first = np.diff(pairs, prepend=-1) > 0
            keys, cluster = pairs[first], np.cumsum(first) - 1
        else:
            keys, cluster = np.unique(pairs, return_inverse=True)
        return cluster, keys // span, summed_by(cluster, self.weights, len(keys))

    @property
    def clusters(self) -> Indices:
        return self._clusters[0]

    @property
    def cluster_slices(self) -> Indices:
        return self._clusters[1]

    def pseudo_values(self, figures: Floats, effects: Floats) -> Floats:
        """The jackknife's value per entry, given how far each cluster moves its slice's figure by being there.

        Their weighted mean is that figure, and leaving a cluster out moves the mean as it moves the figure.
        """
        spread = (effects * (1 - self._share) / self._share)[self.clusters]
        return spread + (figures - self.mean_of_entries(spread))[self.slices]

    def _per_slice(self, values: Floats) -> Floats:
        return summed_by(self._clusters[1], values, self.count)

    @cached_property
    def _share(self) -> Floats:
        _, slices, weight = self._clusters
        return weight / self.weight[slices]

    @cached_property
    def effective_families(self) -> Floats:
        return 1 / np.where(self.sizes > 0, self._per_slice(self._share**2), np.nan)

    def residuals(self, entries: Floats) -> Floats:
        """What each entry adds to its slice's error: its share of the weight, times its distance from the mean."""
        return self.shares * (entries - self.mean_of_entries(entries)[self.slices])

    def standard_error(self, residuals: Floats) -> Floats:
        by_family = np.bincount(self._clusters[0], residuals, len(self._share))
        return np.sqrt(self._per_slice(by_family**2 / np.maximum(1 - self._share, 1e-12)))

    def squared_family_sums(self, entries: Floats) -> Floats:
        """Per slice, the sum over its families of the square of what each adds to the weighted mean of these."""
        parts = self.shares * entries
        return self._per_slice(summed_by(self.clusters, parts, len(self._share)) ** 2)

    def estimate(self, values: Bounds, scale: tuple[float, float], level: float = LEVEL) -> Estimates:
        """The weighted mean of a value per case."""
        return self.estimate_linear(Linear(values[self.cases], np.ones(self.count)), scale, level)

    def estimate_linear(self, linear: Linear, scale: tuple[float, float], level: float = LEVEL) -> Estimates:
        """The lower limit takes every unscored case at its lowest, and the upper limit at its highest."""
        values = linear.values
        at_least, lower, upper, methods = self._interval(values.low, linear, scale, level)
        at_most = at_least
        if values.high is not values.low:
            at_most, _, upper, upper_methods = self._interval(values.high, linear, scale, level)
            methods = [a if a == b else f"{a} and {b}" for a, b in zip(methods, upper_methods, strict=True)]
        return Estimates(at_least, at_most, lower, upper, methods)

    def _interval(
        self, entries: Floats, linear: Linear, scale: tuple[float, float], level: float
    ) -> tuple[Floats, Floats, Floats, list[str]]:
        lo, hi = scale
        cluster, slices, weight = self._clusters
        weighted = entries * self.weights
        mean = np.clip(self._sum(weighted) / self.weight, lo, hi)
        sums = summed_by(cluster, weighted, len(weight))
        error = (sums - mean[slices] * weight) / self.weight[slices]
        # What is left of equal scores after rounding has no skew to speak of.
        error[np.abs(error) < 1e-13 * (hi - lo) * self._share] = 0
        squared = error * error
        concentration = 1 / self.effective_families
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = self._per_slice(squared / (1 - self._share))
            if _is_revised.get():
                # A few heavy families may agree by chance, so the spread of the light ones counts for them too.
                floor = concentration / (1 - concentration) * self._per_slice(squared / self._share)
                variance = np.where(floor > variance * (1 + 1e-9), floor, variance)  # never by rounding alone
        concentration = concentration * linear.leverage
        skew = ratio(self._per_slice(squared * error), concentration * self._per_slice(squared))

        down, up = (
            reach(s * skew, room, variance, concentration, level)
            for s, room in zip((-1, 1), linear.rooms(mean - lo, hi - mean), strict=True)
        )
        one_family = (self.effective_families < 1 + 1e-12) & (self.sizes > 0)
        lower = np.where(one_family, lo, np.maximum(mean - down, lo))
        upper = np.where(one_family, hi, np.minimum(mean + up, hi))
        methods = ["default"] * self.count
        if self._bootstrap:
            ends = np.searchsorted(slices, np.arange(self.count + 1))
            for index in np.flatnonzero(self.sizes):
                part = slice(ends[index], ends[index + 1])
                is_rare = linear.leverage[index] > 1 and concentration[index] * MIN_FAMILIES > 1
                if obstacle := TOO_FEW_FAMILIES if is_rare else self._bootstrap.obstacle(sums[part], weight[part]):
                    methods[index] = f"default ({obstacle})"
                else:
                    methods[index] = "bootstrap"
                    lower[index], upper[index] = self._bootstrap.interval(sums[part], weight[part], level)
        return mean, lower, upper, methods


def reach(skew: Floats, room: Floats, variance: Floats, concentration: Floats, level: float) -> Floats:
    """One arm of the default interval. `skew` is towards that arm, and `room` is what the range has left there."""
    z2 = z_score(level) ** 2
    c = z2 * concentration
    b = c / 2 * np.minimum(np.maximum(skew, 0), room)
    return np.asarray((b + np.sqrt((c * room - b) ** 2 + (1 + c) * z2 * variance)) / (1 + c))


def paired_scale(scale: tuple[float, float]) -> tuple[float, float]:
    """The range of a difference between two scores."""
    return scale[0] - scale[1], scale[1] - scale[0]


def ratio(above: Floats, below: Floats, otherwise: float = 0.0) -> Floats:
    """`otherwise` where `below` is not positive."""
    return np.asarray(np.divide(above, below, out=np.full(np.shape(below), float(otherwise)), where=below > 0))


def summed_by(owners: Indices, amounts: Floats, size: int) -> Floats:
    return np.bincount(owners, amounts, size).astype(np.float64, copy=False)
