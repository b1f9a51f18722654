"""The gate's rows for a run with the draws that count beside it, from the store or from a release record."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eval_pipeline.core.comparison.compare import Comparison
from eval_pipeline.core.project.decisions import Exposure
from eval_pipeline.core.project.exposure import exposed_cases
from eval_pipeline.core.results.case_scores import Floats, Mask
from eval_pipeline.core.results.releases import GateRow, Verdict
from eval_pipeline.core.runs.carried_run import CarriedRun
from eval_pipeline.core.runs.comparison import Pair
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, CountedDraw, LoadedRun
from eval_pipeline.core.runs.redraws import can_redraw, is_exact
from eval_pipeline.core.stats.draws import DrawScores
from eval_pipeline.features.releases.gate_evidence import Coverage, MetricEvidence, coverage_of
from eval_pipeline.features.releases.gate_rules import (
    apply_gate_rules,
    hold_to_all_draws,
    overall_verdict,
    rows_assuming,
)


def added_cases(baseline: BaselineRun) -> Mask | None:
    return baseline.added if isinstance(baseline, CarriedRun) and baseline.added.any() else None


def run_coverage(baseline: BaselineRun, candidate: LoadedRun, exposures: Sequence[Exposure]) -> Coverage:
    contract = candidate.contract
    exposed = exposed_cases(contract.cases, exposures) if exposures else None
    redraws = can_redraw(contract, candidate.draw)
    quick, added = candidate.run.quick, added_cases(baseline)
    return coverage_of(contract, candidate.chosen, exposed, quick=quick, can_redraw=redraws, added=added)


@dataclass
class GatedDraws:
    baseline: BaselineRun
    candidate: LoadedRun
    further: Sequence[CountedDraw]
    coverage: Coverage
    comparisons: Sequence[Comparison]  # of the two runs' first draws

    @cached_property
    def rows(self) -> list[GateRow]:
        rows = apply_gate_rules(self._trusted_evidence, self.coverage)
        if any(draw.against_only for draw in self.further):
            rows = hold_to_all_draws(rows, apply_gate_rules(self._evidence(self.further), self.coverage))
        if isinstance(self.baseline, CarriedRun) and (origin := self.baseline.carried_from):
            for row in (row for row in rows if row.label == "direct"):
                row.carried, row.reason = True, f"the baseline's scores were carried over from {origin}"
        return rows

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(self.rows, self.coverage)

    def rows_at_best(self) -> list[GateRow]:
        """The rows if every unscored case had the best score."""
        return rows_assuming(self._trusted_evidence, self.coverage, "best")

    def mean_changes(self) -> dict[str, Floats]:
        """Per metric, each case's change in its mean over all draws, where either side has several."""
        if not (self.further or self.baseline.further):
            return {}
        comparisons = (evidence.comparison for evidence in self._trusted_evidence)
        return {
            comparison.metric: comparison.candidate.values - comparison.baseline.values
            for comparison in comparisons
            if comparison.baseline and self._shares_ruler(comparison)
        }

    @cached_property
    def _trusted_evidence(self) -> list[MetricEvidence]:
        return self._evidence([draw for draw in self.further if not draw.against_only])

    def _shares_ruler(self, comparison: Comparison) -> bool:
        same_contract = self.baseline.run.fingerprint == self.candidate.run.fingerprint
        return same_contract and bool(comparison.baseline) and comparison.metric not in comparison.contracts.drift

    def _evidence(self, further: Sequence[CountedDraw]) -> list[MetricEvidence]:
        contract, evidence = self.candidate.contract, []
        is_pooled_part = further and not self.candidate.run.whole
        drawn = np.isin(np.arange(len(contract.cases)), self.candidate.chosen) if is_pooled_part else None
        for comparison in self.comparisons:
            metric, baseline = comparison.metric, None
            first = comparison.candidate if drawn is None else comparison.candidate.only(drawn)
            draws = [first, *(draw.scores[metric] for draw in further)]
            if self._shares_ruler(comparison):
                assert comparison.baseline
                earlier = comparison.contracts.diff.metrics[metric]
                before = [comparison.baseline, *(draw.scores[earlier] for draw in self.baseline.further)]
                baseline = DrawScores(before, is_exact(contract, self.baseline.draw, metric))
            candidate = DrawScores(draws, is_exact(contract, self.candidate.draw, metric))
            evidence.append(MetricEvidence(comparison, candidate, baseline))
        return evidence


def gate_draws(
    history: History,
    baseline: BaselineRun,
    candidate: LoadedRun,
    further: Sequence[CountedDraw],
    exposures: Sequence[Exposure],
    *,
    outputs: bool = False,
) -> tuple[GatedDraws, Pair]:
    """With `outputs`, they are searched for signs that the ruler has moved. Without, the scores alone decide."""
    coverage = run_coverage(baseline, candidate, exposures)
    pair = Pair(history, baseline, candidate, coverage.paired, outputs=outputs)
    return GatedDraws(baseline, candidate, further, coverage, pair.comparisons), pair
