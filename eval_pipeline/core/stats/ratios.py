"""Means and quantiles of amounts that have no upper end, such as seconds or cost. Two of them compare as a ratio.

An interval allows for what the sample has missed, which a range would otherwise limit. Here the sample's own sizes set
that limit. benchmarks/measurements.py has the simulation behind the constants.

A ratio of means has the default interval for its logarithm, over each case's `candidate / its mean - baseline / its
mean`. A ratio of quantiles likewise, with each value's logarithm held within a standard error of the quantile. It is at
least as wide as the two sides' own limits, scaled by how little the sides agree around the quantile, and where values
tie it reaches the next value unless every case has the same ratio.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eval_pipeline.core.results.case_scores import UNBOUNDED, Bounds, Floats, Mask, capped
from eval_pipeline.core.stats.draws import DrawScores, SuiteDifference
from eval_pipeline.core.stats.estimator import Estimator, Term
from eval_pipeline.core.stats.intervals import LEVEL, Estimates, Groups, Linear, ratio, reach, z_score

_UNSEEN_TIMES_MEAN, _UNSEEN_TIMES_LARGEST = 11, 2  # how large a case that the sample has missed may be
_FAMILIES_BEYOND = 15  # a quantile of noisy amounts needs about this many on each side of it
_LEAST_ROOM = 0.5  # how far a missed case may move a ratio, even where all others agree
_ROUGHNESS = 1.15  # a quantile is one amount, and varies more than the mean of those around it
_LEAST_UNIT = 1e-9  # so that a baseline of 0 has a margin, within which another 0 passes


def _has_one_family(groups: Groups) -> Mask:
    return np.asarray(groups.effective_families < 1 + 1e-12)


def _exact(entries: Floats, groups: Groups) -> Linear:
    return Linear(Bounds(entries, entries), np.ones(groups.count))


@dataclass(frozen=True)
class _Side:
    """The terms of one sign in a contrast, with their unscored cases at one end."""

    groups: Groups
    terms: list[Term]

    @classmethod
    def of(cls, groups: Groups, terms: Sequence[Term], sign: int, *, high: bool) -> "_Side":
        chosen = (term for term in terms if term.factor * sign > 0)
        return cls(groups, [Term(abs(factor), each, scores.at_end(high=high)) for factor, each, scores in chosen])

    def figure(self) -> Floats:
        return np.asarray(sum(factor * each.limits(self.groups, scores)[0] for factor, each, scores in self.terms))

    def relative(self) -> Floats:
        """Each entry's part in its slice's figure, as a multiple of that."""
        return self._normalised([each.linear(self.groups, scores).values.low for _, each, scores in self.terms])

    def case_means(self) -> Floats:
        """Each entry's mean amount, as a multiple of its slice's."""
        return self._normalised([scores.low[self.groups.cases] for *_, scores in self.terms])

    def _normalised(self, parts: list[Floats]) -> Floats:
        entries = np.sum([term.factor * part for term, part in zip(self.terms, parts, strict=True)], axis=0)
        return ratio(entries, self.groups.by_entry(self.groups.mean_of_entries(entries)))


@dataclass(frozen=True)
class MeanAmount(Estimator):
    """The weighted mean. A difference is the baseline's figure times the ratio less one, and so are its limits."""

    range: tuple[float, float] = (0.0, UNBOUNDED)
    failure: float = 0.0  # what a failed call counts as, which the sample may hold none of
    missed_excess = 2 * (10 - 1)  # in means: what two missed cases would add, if each took ten times the mean
    room_times_largest = 2.5  # how far a missed case may move a ratio, against the case that moves it most

    def limits(self, groups: Groups, scores: Bounds) -> tuple[Floats, Floats]:
        least, most = super().limits(groups, scores)
        return capped(least), capped(most)

    def unit(self, baseline: Floats) -> Floats:
        return np.maximum(baseline, _LEAST_UNIT)

    def unseen(self, families: float, z: float) -> float:
        return self.missed_excess / families

    def families_needed(self, margin: float) -> int:
        """With fewer, an equal system seldom or never passes this margin under the claim `population`."""
        return math.floor(round(self.missed_excess / margin, 6)) + 1

    def estimate(self, groups: Groups, scores: Bounds, level: float = LEVEL) -> Estimates:
        def at(values: Floats) -> tuple[Floats, Floats, list[str]]:
            entries = values[groups.cases]
            top = np.maximum(_UNSEEN_TIMES_MEAN * groups.mean(values), _UNSEEN_TIMES_LARGEST * groups.largest(entries))
            top = np.maximum(top, self.failure)
            shares = groups.estimate_linear(_exact(ratio(entries, groups.by_entry(top)), groups), (0, 1), level)
            return shares.lower * top, np.where(_has_one_family(groups), UNBOUNDED, shares.upper * top), shares.methods

        lower, upper, methods = at(scores.low)
        upper = upper if scores.low is scores.high else at(scores.high)[1]
        return Estimates(*self.limits(groups, scores), capped(lower), capped(upper), methods)

    def contrast(
        self, groups: Groups, terms: Sequence[Term], scale: tuple[float, float], level: float = LEVEL
    ) -> Estimates:
        def at(*, high: bool) -> tuple[Floats, Floats, Floats, list[str]]:
            after, before = _Side.of(groups, terms, 1, high=high), _Side.of(groups, terms, -1, high=not high)
            moves, room = self._moves(after, before)
            arms = groups.estimate_linear(_exact(ratio(moves, groups.by_entry(room)), groups), (-1, 1), level)
            down, up = (np.where(_has_one_family(groups), np.inf, abs(arm) * room) for arm in (arms.lower, arms.upper))
            down, up = self._widened(after, before, down, up, level)
            return *_limits(after, before, down, self._with_missed(up, 1 / groups.effective_families)), arms.methods

        at_least, lower, upper, methods = at(high=False)
        at_most = at_least
        if any(term.scores.low is not term.scores.high for term in terms):
            at_most, _, upper, _ = at(high=True)
        return Estimates(at_least, at_most, lower, upper, methods)

    def _moves(self, after: _Side, before: _Side) -> tuple[Floats, Floats]:
        """How far each entry moves the ratio's logarithm, and per slice how far one that was missed may."""
        groups, moves = after.groups, after.relative() - before.relative()
        moves -= groups.by_entry(groups.mean_of_entries(moves))
        return moves, np.maximum(_LEAST_ROOM, self.room_times_largest * groups.largest(np.abs(moves)))

    def _with_missed(self, up: Floats, concentration: Floats) -> Floats:
        """Only the newer side is taken to hide huge amounts. To grant the older side that would excuse a plain rise."""
        return np.maximum(up, np.log1p(self.missed_excess * concentration))

    def _widened(
        self, after: _Side, before: _Side, down: Floats, up: Floats, level: float, draws: Floats | float = 1
    ) -> tuple[Floats, Floats]:
        """The two arms of the ratio's logarithm, with whatever a mean of the entries does not show."""
        return down, up

    def noise(self, groups: Groups, draws: DrawScores) -> Floats:
        """A case with one draw is taken to vary by as much as its slice's figure."""
        figures = self.limits(groups, draws.mean)[0]

        def relative(groups: Groups, scores: Bounds) -> Linear:
            return _exact(ratio(self._beside(groups, scores, draws.mean), groups.by_entry(figures)), groups)

        return draws.noise(groups, relative, 2) * figures**2

    def _beside(self, groups: Groups, scores: Bounds, pooled: Bounds) -> Floats:
        """The entries of one draw, on the same footing as those of all draws together."""
        return scores.low[groups.cases]

    def suite_difference(self, groups: Groups, candidate: DrawScores, baseline: DrawScores) -> SuiteDifference:
        plain = super().suite_difference(groups, candidate, baseline)
        return _SuiteRatio(**{name: getattr(plain, name) for name in plain.__dataclass_fields__}, estimator=self)


def _limits(after: _Side, before: _Side, down: Floats, up: Floats) -> tuple[Floats, Floats, Floats]:
    """The difference and its limits, from the arms of the ratio's logarithm."""
    new, old = after.figure(), before.figure()
    upper = np.where(up > 40, UNBOUNDED, new * np.exp(np.minimum(up, 40)) - old)
    return capped(new - old), capped(new * np.exp(-down) - old), capped(upper)


@dataclass(frozen=True, kw_only=True)
class _SuiteRatio(SuiteDifference):
    estimator: MeanAmount

    def interval(self, level: float) -> tuple[Floats, Floats]:
        groups, estimator = self.groups, self.estimator
        terms = Term(1, estimator, self.candidate.mean), Term(-1, estimator, self.baseline.mean)
        figures = (estimator.limits(groups, term.scores)[0] for term in terms)
        noises = self.candidate_noise, self.baseline_noise
        variance = np.sum([ratio(noise, figure**2) for noise, figure in zip(noises, figures, strict=True)], axis=0)

        def at(*, high: bool) -> tuple[Floats, Floats, Floats]:
            after, before = _Side.of(groups, terms, 1, high=high), _Side.of(groups, terms, -1, high=not high)
            room = estimator._moves(after, before)[1]
            down = up = reach(np.zeros(groups.count), room, variance, self._concentration, level)
            if not (self.candidate.exact and self.baseline.exact):
                draws = 1 / (self._concentration * groups.effective_families)
                down, up = estimator._widened(after, before, down, up, level, draws)
            if not self.candidate.exact:
                per_draw = 1 / np.sqrt(np.maximum(self.candidate.counts, 1)[groups.cases])
                up = estimator._with_missed(up, groups.squared_family_sums(per_draw))
            return _limits(after, before, down, up)

        return at(high=False)[1], at(high=True)[2]


class _Sorted:
    """Every output's amount in rising order within each slice. A case's outputs share its weight."""

    def __init__(self, groups: Groups, scores: Bounds, *, high: bool = False) -> None:
        assert scores.samples
        self._groups = groups
        self.amounts = np.clip(scores.samples.at_end(high=high).low[groups.cases, :, 0], 0, UNBOUNDED)
        self._present = ~np.isnan(self.amounts)
        self._counts = np.maximum(self._present.sum(axis=1), 1)
        entries = np.nonzero(self._present)[0]
        slices, values = groups.slices[entries], self.amounts[self._present]
        order = np.argsort(values)  # two sorts of these kinds take a fraction of the time of `lexsort`
        order = order[np.argsort(slices[order].astype(np.min_scalar_type(groups.count)), kind="stable")]
        self._values = np.append(values[order], np.nan)
        self._ends = np.searchsorted(slices, np.arange(groups.count + 1))
        self._weight_up_to = np.append(0, np.cumsum((groups.shares / self._counts)[entries][order]))

    def at(self, share: Floats | float) -> Floats:
        """The least amount that this share of each slice's weight does not exceed."""
        first, end = self._ends[:-1], self._ends[1:]
        places = np.searchsorted(self._weight_up_to, self._weight_up_to[first] + np.nan_to_num(share) - 1e-9) - 1
        return self._values[np.where(end > first, np.clip(places, first, end - 1), -1)]

    def beside_ties(self, value: Floats) -> tuple[Floats, Floats]:
        """The next amounts below and above each slice's value where three cases or more have it, and else that."""
        groups, own = self._groups, self._groups.by_entry(value)[:, None]
        below = groups.largest(np.where(self.amounts < own, self.amounts, 0).max(axis=1))
        above = -groups.largest(np.where(self.amounts > own, -self.amounts, -UNBOUNDED).max(axis=1))
        is_tied = np.bincount(groups.slices, (self.amounts == own).any(axis=1), len(value)) >= 3
        return np.where(is_tied, below, value), np.where(is_tied, above, value)

    def logs_within(self, least: Floats, most: Floats) -> Floats:
        """Per entry, the mean logarithm of its amounts, with each held between its slice's two values."""
        most = np.maximum(most, _LEAST_UNIT)
        ends = (self._groups.by_entry(end)[:, None] for end in (np.where(least > 0, least, most / 100), most))
        return np.asarray(np.nansum(np.log(np.clip(self.amounts, *ends)), axis=1) / self._counts)


@dataclass(frozen=True, kw_only=True)
class QuantileAmount(MeanAmount):
    """The least amount that a share `q` of the outputs does not exceed. It is over outputs, and not means of cases."""

    q: float
    missed_excess = 0  # however large a missed amount is, it moves a quantile by one place
    room_times_largest = 1

    def limits(self, groups: Groups, scores: Bounds) -> tuple[Floats, Floats]:
        least = _Sorted(groups, scores).at(self.q)
        return least, least if scores.low is scores.high else _Sorted(groups, scores, high=True).at(self.q)

    def families_needed(self, margin: float) -> int:
        return math.ceil(round(_FAMILIES_BEYOND / min(self.q, 1 - self.q), 6))

    def window(self, families: Floats, z: float) -> tuple[Floats, Floats]:
        """The shares that a sample of this size may have below the true quantile. They can lie beyond 0 and 1."""
        arm = z * np.sqrt(self.q * (1 - self.q) / families) + 0.5 / families
        return self.q - arm, self.q + arm

    def open_ends(self, families: Floats, level: float) -> tuple[Mask, Mask]:
        """Where the families are too few to rule out a quantile below all of them, and above."""
        arm = z_score(level) * np.sqrt(self.q * (1 - self.q) / families)
        return self.q - arm < 0, self.q + arm > 1

    def estimate(self, groups: Groups, scores: Bounds, level: float = LEVEL) -> Estimates:
        low = _Sorted(groups, scores)
        high = low if scores.low is scores.high else _Sorted(groups, scores, high=True)
        families = groups.effective_families
        (below, above), (no_lower, no_upper) = self.window(families, z_score(level)), self.open_ends(families, level)
        lower, upper = np.where(no_lower, 0, low.at(below)), np.where(no_upper, UNBOUNDED, high.at(above))
        return Estimates(low.at(self.q), high.at(self.q), lower, upper, ["default"] * groups.count)

    def linear(self, groups: Groups, scores: Bounds) -> Linear:
        low = self._beside(groups, scores, scores)
        if scores.low is scores.high:
            return _exact(low, groups)
        least, most = self.limits(groups, scores)
        return Linear(Bounds(low, low + groups.by_entry(most - least)), np.ones(groups.count))

    def _beside(self, groups: Groups, scores: Bounds, pooled: Bounds) -> Floats:
        """Only the amounts near the quantile move it, so it varies as the mean of those does."""
        below, above = np.clip(self.window(groups.effective_families, 1), 0, 1)
        whole = _Sorted(groups, pooled)
        ends = whole.at(below), whole.at(above)
        logs = whole.logs_within(*ends)
        own = logs if scores is pooled else _Sorted(groups, scores).logs_within(*ends)
        moves = (own - groups.by_entry(groups.mean_of_entries(logs))) / groups.by_entry(above - below)
        return np.asarray(groups.by_entry(whole.at(self.q)) * (1 + moves))

    def _widened(
        self, after: _Side, before: _Side, down: Floats, up: Floats, level: float, draws: Floats | float = 1
    ) -> tuple[Floats, Floats]:
        """A quantile can jump, as from answers to time-outs. Each side's own limits show that, and count as far as the
        two sides differ around their quantiles. Whole numbers can also move by a step on one side alone."""
        groups = after.groups
        families = groups.effective_families * draws
        new, old = (_Spread.of(side, families, level) for side in (after, before))
        of_new, of_old, between = (
            groups.standard_error(groups.residuals(logs)) for logs in (new.logs, old.logs, new.logs - old.logs)
        )
        apart = np.minimum(ratio(between, np.hypot(of_new, of_old)), 1)
        can_step = groups.largest(np.abs(after.case_means() - before.case_means())) > 1e-9
        down, up = down * _ROUGHNESS, up * _ROUGHNESS
        down = np.max([down, apart * np.hypot(new.down, old.up), can_step * (new.step_down + old.step_up)], axis=0)
        up = np.max([up, apart * np.hypot(new.up, old.down), can_step * (new.step_up + old.step_down)], axis=0)
        too_few = np.logical_or(*self.open_ends(families, LEVEL))
        return np.where(too_few, np.inf, down), np.where(too_few, np.inf, up)


class _Spread(NamedTuple):
    """How a side's amounts lie around its quantile, in logarithms."""

    down: Floats  # to its limits
    up: Floats
    step_down: Floats  # to the neighbouring amounts within those, where many cases tie at the quantile
    step_up: Floats
    logs: Floats  # its entries, held within its limits

    @classmethod
    def of(cls, side: _Side, families: Floats, level: float) -> "_Spread":
        groups, parts = side.groups, []
        for _, estimator, scores in side.terms:
            if isinstance(estimator, QuantileAmount):
                amounts = _Sorted(groups, scores)
                least, most = map(amounts.at, estimator.window(families, z_score(level)))
                middle = amounts.at(estimator.q)
                ends = np.array([least, most, *np.clip(amounts.beside_ties(middle), least, most)])
                floor = np.maximum(most * 1e-6, _LEAST_UNIT)
                arms = np.abs(np.log(np.maximum(ends, floor) / np.maximum(middle, floor)))
                parts.append((*arms, amounts.logs_within(least, most)))
        none = (*np.zeros((4, groups.count)), np.zeros(len(groups.cases)))  # a bridge's old metric may be of any kind
        return cls(*(np.mean(each, axis=0) for each in zip(*parts or [none], strict=True)))
