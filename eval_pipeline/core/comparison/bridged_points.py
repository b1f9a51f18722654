"""Bridged points of a trend: an old score on the core, plus the anchors' mean shift. No gate uses them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eval_pipeline.core.comparison.comparability import AnchorEvidence, anchor_evidence
from eval_pipeline.core.comparison.compare import Comparison
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask


@dataclass(frozen=True)
class ScoreConverter:
    """Converts one metric's scores from an old contract to a new one, by a shift that is worked out once.

    Scores come as three rows (estimate, lower, upper) with a column per slice.
    """

    contracts: ContractPair
    metric: str
    evidence: AnchorEvidence

    @classmethod
    def of(cls, comparison: Comparison) -> "ScoreConverter | None":
        """None where no slice can be bridged."""
        contracts = comparison.contracts
        anchors = {} if comparison.unfit else comparison.anchors()
        evidence = anchor_evidence(contracts, comparison.metric, anchors, comparison.unfit)
        return None if all(evidence.obstacles) else cls(contracts, comparison.metric, evidence)

    @cached_property
    def bridgeable(self) -> Mask:
        return np.array([obstacle is None for obstacle in self.evidence.obstacles])

    @cached_property
    def only_core(self) -> Mask:
        """The slices whose old score is their core's: no case has left, and weights and families are as they were."""
        contracts, diff = self.contracts, self.contracts.diff
        reweighted = np.array([diff.weights_changed(core) for core in contracts.cores])
        same: Mask = contracts.core.sizes == contracts.old_full.sizes
        same &= contracts.core.tally(diff.family_changed) == 0
        same &= ~reweighted & (not diff.component_changed("aggregation"))
        return same

    def core_scores(self, scores: Bounds) -> Floats:
        contracts = self.contracts
        old, _ = contracts.estimators(self.metric)
        estimates = old.estimate(contracts.core, scores[contracts.diff.old_core])
        return np.array([estimates.mean, estimates.lower, estimates.upper])

    def convert(self, old: Floats, slices: Indices) -> Floats:
        """Add the shift. NaN where the old score is unknown, or outside the range of the anchors' scores."""
        assert self.evidence.shift and self.evidence.margins is not None
        (score, lower, upper), shift = old, self.evidence.shift
        point = np.where(self.evidence.covers(score, slices), score + shift.mean[slices], np.nan)
        uncertainty = np.hypot(shift.reach[slices], self.evidence.margins[slices])
        ends = point - np.hypot(score - lower, uncertainty), point + np.hypot(upper - score, uncertainty)
        carried: Floats = np.clip([point, *ends], *self.contracts.new.ranges[self.metric])
        return carried
