"""How a metric gets from its cases to a figure for each slice, with an interval. By default it is the weighted mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eval_pipeline.core.results.case_scores import Bounds, Floats
from eval_pipeline.core.stats.draws import DrawScores, SuiteDifference
from eval_pipeline.core.stats.intervals import LEVEL, Estimates, Groups, Linear, paired_scale

_CLEAR_ERRORS = 3  # a change of this many standard errors is clear
_ROOM_TIMES_LARGEST = 3


class Term(NamedTuple):
    """One set of scores in a sum of figures. Across a change of contract, each side brings its own estimator."""

    factor: float
    estimator: "Estimator"
    scores: Bounds


@dataclass(frozen=True)
class Estimator:
    """All that scoring, comparing, bridging, ranking and gating ask of a metric. Every answer is per slice of `groups`.

    A figure that is no mean overrides `limits` and `linear`, from which the rest follows.
    """

    range: tuple[float, float]

    def limits(self, groups: Groups, scores: Bounds) -> tuple[Floats, Floats]:
        """The least and the most that the figure can be. They are equal unless a case is unscored."""
        least = groups.mean(scores.low)
        return least, least if scores.low is scores.high else groups.mean(scores.high)

    def linear(self, groups: Groups, scores: Bounds) -> Linear:
        """The figure as a weighted mean, which is what intervals, the noise between draws and ranks are made from."""
        return Linear(Bounds(scores.low, scores.high)[groups.cases], np.ones(groups.count))

    def unit(self, baseline: Floats) -> Floats:
        """What a margin or a budget is a share of, given the baseline's figures."""
        return np.full(len(baseline), self.range[1] - self.range[0])

    def room_for(self, largest: Floats) -> Floats:
        """How far a missed case may move in a clear change, given the largest move seen. Only the range limits it."""
        return np.full(len(largest), np.inf)

    def unseen(self, families: float, z: float) -> float:
        """How far the worse limit of a difference reaches for missed families alone, as a share of `unit`."""
        return z * z / families

    def families_needed(self, margin: float) -> int:
        """The least that its kind of figure takes to pass this margin, however little the two sides differ."""
        return 2

    def value(self, groups: Groups, scores: Bounds) -> Floats:
        """The exact figure, or NaN where unscored cases leave it open."""
        least, most = self.limits(groups, scores)
        return np.where(least == most, least, np.nan)

    def estimate(self, groups: Groups, scores: Bounds, level: float = LEVEL) -> Estimates:
        return groups.estimate_linear(self.linear(groups, scores), self.range, level)

    def contrast(
        self, groups: Groups, terms: Sequence[Term], scale: tuple[float, float], level: float = LEVEL
    ) -> Estimates:
        """A sum of figures on the same cases, each times its factor, which is known to lie within `scale`."""
        return groups.estimate_linear(self._sum(groups, terms), scale, level)

    def _sum(self, groups: Groups, terms: Sequence[Term]) -> Linear:
        parts = [estimator.linear(groups, scores).times(factor) for factor, estimator, scores in terms]
        return sum(parts[1:], parts[0])

    def difference(self, groups: Groups, after: Bounds, before: Bounds, level: float = LEVEL) -> Estimates:
        """One system's figure minus another's, under one contract."""
        return self.contrast(groups, [Term(1, self, after), Term(-1, self, before)], paired_scale(self.range), level)

    def noise(self, groups: Groups, draws: DrawScores) -> Floats:
        """The variance of the figure between sets of draws."""
        return draws.noise(groups, self.linear, self.range[1] - self.range[0])

    def suite_difference(self, groups: Groups, candidate: DrawScores, baseline: DrawScores) -> SuiteDifference:
        """The difference on these very cases, where only the noise between draws is uncertain."""
        difference = self._sum(groups, [Term(1, self, candidate.mean), Term(-1, self, baseline.mean)])
        noise = self.noise(groups, candidate), self.noise(groups, baseline)
        return SuiteDifference(groups, candidate, baseline, difference, *noise, self.range[1] - self.range[0])


@dataclass(frozen=True)
class MeanScore(Estimator):
    """The mean of scores, in which a clear change of most cases does not drown in a wide range.

    There the cases that the sample has missed may move a few times as far as any that it has. Towards the worse end
    they may also move by as much as the scores lie above the bottom of the range, as a case does that fails.
    """

    sign: int

    def room_for(self, largest: Floats) -> Floats:
        return _ROOM_TIMES_LARGEST * largest

    def _sum(self, groups: Groups, terms: Sequence[Term]) -> Linear:
        change = super()._sum(groups, terms)
        low, high = change.values.low, change.values.high
        near = self.room_for(groups.largest(np.abs(low) if low is high else np.maximum(np.abs(low), np.abs(high))))
        may_narrow = (near > 0) & (near < 2 * (self.range[1] - self.range[0]))
        if may_narrow.any():  # never with passes and fails
            may_narrow &= groups.mean_of_entries(np.sign(low) ** 2) > 0.5
        if not may_narrow.any():
            return change
        error = groups.standard_error(groups.residuals(low))
        is_clear = may_narrow & (np.abs(groups.mean_of_entries(low)) > _CLEAR_ERRORS * error)
        highest = groups.largest(np.max([scores.high[groups.cases] for *_, scores in terms], axis=0))
        worse, better = (np.where(is_clear, room, np.inf) for room in (np.fmax(near, highest - self.range[0]), near))
        return replace(change, most_room=(worse, better) if self.sign > 0 else (better, worse))
