"""Scores over several draws of one system, and the interval for a difference on these very cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.stats.intervals import Groups, Linear, reach

_MOST_DRAWN_ONCE = 0.1  # of a slice's weight; with more, its noise counts as not measured


@dataclass(frozen=True)
class DrawScores:
    """One metric's score per case in each draw. It is NaN where a draw left the case out."""

    draws: Sequence[Bounds]
    exact: bool = False  # another draw would give the same scores

    @cached_property
    def counts(self) -> Indices:
        return np.asarray(sum(~np.isnan(draw.low) for draw in self.draws), np.int64)

    @cached_property
    def mean(self) -> Bounds:
        """Samples are pooled and not averaged, as if the draws were further repeats."""
        if len(self.draws) == 1:
            return self.draws[0]
        low = self._mean([draw.low for draw in self.draws])
        all_scored = all(draw.low is draw.high for draw in self.draws)
        return Bounds(low, low if all_scored else self._mean([draw.high for draw in self.draws]), self._samples())

    def _samples(self) -> Bounds | None:
        if not (samples := [draw.samples for draw in self.draws if draw.samples]):
            return None
        low = np.concatenate([one.low for one in samples], axis=1)
        all_known = all(one.low is one.high for one in samples)
        return Bounds(low, low if all_known else np.concatenate([one.high for one in samples], axis=1))

    def _mean(self, draws: list[Floats]) -> Floats:
        # Rounded, so that equal scores in every draw have that very score as their mean.
        mean: Floats = np.nansum(draws, axis=0) / np.where(self.counts, self.counts, np.nan)
        return np.round(mean, 14)

    def assuming(self, *, high: bool) -> "DrawScores":
        """With every unscored case at one end of its bounds."""
        return DrawScores([draw.at_end(high=high) for draw in self.draws], self.exact)

    def is_measured(self, groups: Groups) -> Mask:
        """For each slice, whether enough of it was drawn twice to tell its noise."""
        return np.asarray(self.exact | (groups.mean((self.counts < 2).astype(np.float64)) <= _MOST_DRAWN_ONCE))

    def noise(self, groups: Groups, linear: Callable[[Groups, Bounds], Linear], span: float) -> Floats:
        """The variance of each slice's figure between sets of draws. The cases of a family may move together.

        A case with one draw is taken to vary as much as a score in this span can. So is an unscored one.
        """
        if self.exact:
            return np.zeros(groups.count)
        counts, centre = self.counts[groups.cases], linear(groups, self.mean.at_end(high=False))
        unknown = (counts < 2) | ~self.mean.known[groups.cases]
        widest = np.where(unknown, span / 2 / np.sqrt(np.maximum(counts, 1)), 0)
        variance = groups.squared_family_sums(widest) * centre.leverage
        scale = np.where(unknown, 0, 1 / np.sqrt(np.maximum(counts * (counts - 1), 1)))
        for draw in self.draws if len(self.draws) > 1 else ():
            own = linear(groups, self.mean.where(np.isnan(draw.low), draw).at_end(high=False))
            gap = own.values.low - centre.values.low
            variance += groups.squared_family_sums(np.where(np.isnan(gap), 0, gap * scale))
        return variance


@dataclass(frozen=True)
class SuiteDifference:
    """Candidate minus baseline on each slice's own cases, where only the noise between draws is uncertain."""

    groups: Groups
    candidate: DrawScores
    baseline: DrawScores
    difference: Linear
    candidate_noise: Floats
    baseline_noise: Floats
    span: float  # of the metric's range

    @cached_property
    def is_measured(self) -> Mask:
        return self.candidate.is_measured(self.groups) & self.baseline.is_measured(self.groups)

    @cached_property
    def _concentration(self) -> Floats:
        """It allows for flips that no draw has shown yet, so it goes by the side with the fewer draws."""
        noisy = [np.maximum(side.counts, 1) for side in (self.candidate, self.baseline) if not side.exact]
        if not noisy:
            return np.zeros(self.groups.count)
        fewest = np.min(noisy, axis=0)[self.groups.cases]
        return self.groups.squared_family_sums(1 / np.sqrt(fewest)) * self.difference.leverage

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        values = self.difference.values
        return self.groups.mean_of_entries(values.low), self.groups.mean_of_entries(values.high)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        (low, high), no_skew = self._bounds, np.zeros(self.groups.count)
        variance = self.candidate_noise + self.baseline_noise
        below, above = self.difference.rooms(self.span + low, self.span - high)
        lower = low - reach(no_skew, below, variance, self._concentration, level)
        upper = high + reach(no_skew, above, variance, self._concentration, level)
        return np.maximum(lower, -self.span), np.minimum(upper, self.span)
