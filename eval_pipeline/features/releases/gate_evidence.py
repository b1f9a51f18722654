"""What the gate's rules are applied to: the cases that a run covers, and each row's change under the claim. No I/O."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from eval_pipeline.core.comparison.causes import tidy
from eval_pipeline.core.comparison.compare import Comparison
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.case_samples import quick_order
from eval_pipeline.core.results.case_scores import UNBOUNDED, Floats, Indices, Mask
from eval_pipeline.core.results.releases import ADDED, Tier
from eval_pipeline.core.stats.draws import DrawScores
from eval_pipeline.core.stats.intervals import z_score
from eval_pipeline.core.stats.sequential import FIRST_FAMILIES


@dataclass(frozen=True)
class Coverage:
    """How much of the suite a run covers, and how it came to stop there."""

    tier: Tier = "full"
    can_redraw: bool = False
    quick_families: int = 0  # those that it had run when it stopped, if it took them a look at a time
    unfinished: frozenset[str] = frozenset()  # the slices that have cases left to run
    narrow: Callable[[Indices], Indices] | None = None  # from a slice's cases to those that are evidence
    added: Mask | None = None  # the cases that have no baseline, and so are no part of any change

    def covered(self, members: Indices) -> Indices:
        return self.narrow(members) if self.narrow else members

    @property
    def paired(self) -> Callable[[Indices], Indices] | None:
        """From a slice's cases to those on which the two sides are compared."""
        if (added := self.added) is None:
            return self.narrow
        return lambda members: (cases := self.covered(members))[~added[cases]]


def coverage_of(
    contract: Contract,
    chosen: Indices,
    exposed: Mask | None,
    *,
    quick: bool,
    can_redraw: bool,
    added: Mask | None = None,
) -> Coverage:
    """The exposed cases of a holdout are no evidence, and need not be run."""
    cases = contract.cases
    is_sequential = quick and cases.family_codes.max() >= FIRST_FAMILIES
    families = quick_order(contract).families(chosen) if is_sequential else 0
    if len(chosen) == len(cases) and exposed is None:
        return Coverage("full", can_redraw, families, added=added)
    tier: Tier = "full" if len(chosen) == len(cases) else "quick" if quick else "partial"
    fresh = np.ones(len(cases), np.bool_) if exposed is None else ~exposed
    covered = ~fresh
    covered[chosen] = True

    def narrow(members: Indices) -> Indices:
        part = quick_order(contract).fair_part(members, covered) if tier == "quick" else members[covered[members]]
        return part[fresh[part]]

    slices = cases.members if added is None else cases.members | {ADDED: np.flatnonzero(added)}
    unfinished = frozenset(name for name, members in slices.items() if not covered[members].all())
    return Coverage(tier, can_redraw, families, unfinished, narrow, added)


class Change(NamedTuple):
    """A row's change, signed so that a drop is negative. The two estimates differ only with unknown scores."""

    worse: float
    at_worst: float
    at_best: float
    better: float
    z: float
    unseen: float  # the part of the reach that allows for families that the sample has missed
    method: Literal["suite", "exact"] | None = None  # None for the population's interval

    @property
    def reach(self) -> float:
        return self.at_worst - self.worse

    def growth_to_clear(self, limit: float) -> float:
        """The share of further cases with which the worse limit would clear this one, if the estimate stays."""
        room, sampled = self.at_worst - limit, max(self.reach**2 - self.unseen**2, 0)
        return (sampled + math.hypot(sampled, 2 * room * self.unseen)) / (2 * room**2) - 1


class MetricEvidence:
    """One metric's draws on both sides. `baseline` is None where its further draws had another ruler."""

    def __init__(self, comparison: Comparison, candidate: DrawScores, baseline: DrawScores | None) -> None:
        self.candidate, self._baseline = candidate, baseline
        before = baseline.mean if baseline else comparison.baseline
        if candidate.mean is not comparison.candidate or before is not comparison.baseline:
            comparison = dataclasses.replace(comparison, candidate=candidate.mean, baseline=before)
        self.comparison, self._groups = comparison, comparison.contracts.new_full
        spec = comparison.contracts.new.spec
        self.metric, self.claim = comparison.contracts.new.metrics[comparison.metric], spec.gate.claim
        self.sign, self._estimator = self.metric.sign, self.metric.estimator
        self._suite = None
        if baseline and self.claim == "suite":
            self._suite = self._estimator.suite_difference(self._groups, candidate, baseline)
        self._comparisons, self._suite_intervals = {comparison.level: comparison}, dict[float, tuple[Floats, Floats]]()

    def assuming(self, end: Literal["worst", "best"]) -> "MetricEvidence":
        """With the candidate's unscored cases at this end. At its worst, the baseline is at its best."""
        high, baseline = (self.sign > 0) == (end == "best"), self._baseline
        if baseline and end == "worst" and self.bounded.any():
            baseline = baseline.assuming(high=not high)
        return MetricEvidence(self.comparison, self.candidate.assuming(high=high), baseline)

    @cached_property
    def bounded(self) -> Indices:
        """Per slice, the number of cases on which the baseline's score is not known."""
        scores = self._baseline.mean if self._baseline else None
        if scores is None or scores.low is scores.high:
            return np.zeros(self._groups.count, np.int64)
        return self._groups.tally(~scores.known)

    @cached_property
    def baseline_bounds(self) -> tuple[Floats, Floats]:
        assert self._baseline
        return self._estimator.limits(self._groups, self._baseline.mean)

    @cached_property
    def units(self) -> Floats:
        """Per slice, what the margin and the budget are shares of."""
        return self._estimator.unit(self.comparison.baseline_figures)

    def at_level(self, level: float) -> Comparison:
        if level not in self._comparisons:
            self._comparisons[level] = dataclasses.replace(self.comparison, level=level)
        return self._comparisons[level]

    def signed(self, low: float, high: float) -> tuple[float, float]:
        """The worse and the better of two figures, as if higher were better."""
        return (low, high) if self.sign > 0 else (-high + 0.0, -low + 0.0)

    unsigned = signed  # it is its own inverse

    @cached_property
    def fewest_draws(self) -> list[int]:
        """Per slice, how often the candidate has answered each of its cases, at the least."""
        members = self.comparison.contracts.new_members
        if len(self.candidate.draws) == 1:
            return [min(len(cases), 1) for cases in members]
        return [int(self.candidate.counts[cases].min()) if len(cases) else 0 for cases in members]

    @cached_property
    def unscored_spread(self) -> Floats:
        """Per slice, how far the candidate's unscored cases can move its figure."""
        least, most = self._estimator.limits(self._groups, self.candidate.mean)
        return np.round(most - least, 14)

    def better_population_limit(self, index: int, level: float) -> float:
        row = self.at_level(level).rows[index]
        assert row.lower is not None and row.upper is not None
        return self.signed(row.lower, row.upper)[1]

    def population_change(self, index: int, level: float) -> Change:
        row = (comparison := self.at_level(level)).rows[index]
        assert row.lower is not None and row.upper is not None
        changes = comparison.changes(row.label)
        at_worst, at_best = self.signed(tidy(changes.at_least.item(index)), tidy(changes.at_most.item(index)))
        (worse, better), z = self.signed(row.lower, row.upper), z_score(level)
        unseen = self._estimator.unseen(self._groups.effective_families.item(index), z) * self.units.item(index)
        return Change(worse, at_worst, at_best, better, z, min(unseen, at_worst - worse))

    def growth_to_clear(self, index: int, change: Change, allowed: float) -> float:
        """The share of further cases that would rule out a drop of `allowed`. An open limit tells nothing of that."""
        if change.reach < UNBOUNDED / 2:
            return change.growth_to_clear(-allowed)
        needed = self._estimator.families_needed(allowed / self.units[index])
        return max(needed / float(self._groups.effective_families[index]) - 1, 0)

    def change(self, index: int, level: float, *, whole: bool) -> Change:
        """Under the claim `suite`, a slice that was run whole and whose noise is measured needs no more than that."""
        change = self.population_change(index, level)
        if not (self._suite and whole and self._suite.is_measured[index]):
            return change
        if level not in self._suite_intervals:
            self._suite_intervals[level] = self._suite.interval(level)
        worse, better = self.signed(*(tidy(limits[index]) for limits in self._suite_intervals[level]))
        exact = self._suite.candidate.exact and self._suite.baseline.exact
        return change._replace(worse=worse, better=better, unseen=0, method="exact" if exact else "suite")

    @cached_property
    def _candidate_noise(self) -> tuple[Mask, Floats]:
        noise = self._suite.candidate_noise if self._suite else self._estimator.noise(self._groups, self.candidate)
        return self.candidate.is_measured(self._groups), noise

    def after_more_draws(self, index: int, change: Change) -> tuple[float, float]:
        """How far any number of further draws of the candidate may move the estimate, and the reach that would stay."""
        is_measured, noise = (values[index] for values in self._candidate_noise)
        if not is_measured:
            return change.reach, 0
        own_reach = change.z * math.sqrt(noise)
        if self._suite and change.method:
            return own_reach, change.z * math.sqrt(self._suite.baseline_noise[index])
        return own_reach, math.sqrt(max(change.reach**2 - own_reach**2, 0))
