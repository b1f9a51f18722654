"""A baseline against a candidate on one metric: each slice's label and difference, and the cases that flipped."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.comparison.causes import Causes, MixedScores, tidy
from eval_pipeline.core.comparison.comparability import DIRECT, AnchorEvidence, anchor_evidence
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.scores import number
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.results.scoring import ComparedEffects, CompareRow, Effects, Flip
from eval_pipeline.core.stats.estimator import Estimator
from eval_pipeline.core.stats.intervals import LEVEL, Estimates, Groups, paired_scale

_NO_EFFECTS = Effects(**dict.fromkeys(Effects.__struct_fields__, 0.0))


@dataclass(frozen=True)
class Paired:
    """Candidate minus baseline over some groups of cases."""

    groups: Groups
    estimates: Estimates
    improved: Indices
    regressed: Indices


@dataclass
class Comparison:
    contracts: ContractPair
    metric: str
    baseline: Bounds | None  # under the old contract, if that has this metric
    candidate: Bounds
    restated: Bounds | None  # the baseline's own draw under the new contract, if it has been scored there
    mixed_scores: Callable[[], MixedScores]
    anchors: Callable[[], dict[str, tuple[Bounds, Bounds]]]
    unfit: str | None  # why the change's class rules a bridge out
    command: str  # what would restate the baseline
    level: float = LEVEL
    moved_ruler: str | None = None  # what shows that the grader differs though the contracts do not say so

    @cached_property
    def rows(self) -> list[CompareRow]:
        contracts = self.contracts
        changes, unit = contracts.changes(self.metric), contracts.new.metrics[self.metric].unit
        candidate = self._estimator.value(contracts.new_full, self.candidate)
        baseline = np.full(len(changes), np.nan)
        if self.baseline:
            baseline = self._old_estimator.value(contracts.old_full, self.baseline)
        gaps = contracts.new_full.tally(~self.restated.known) if self.restated else contracts.new_full.sizes
        rows = []
        for index, (name, change) in enumerate(zip(contracts.names, changes, strict=True)):
            row = CompareRow(
                metric=self.metric,
                slice=name,
                label="not_comparable",
                reason=change or DIRECT,
                n=int(contracts.new_full.sizes[index]),
                baseline=number(baseline[index]),
                candidate=number(candidate[index]),
            )
            if self.moved_ruler:
                row.reason = self.moved_ruler
            elif change is None:
                row.label = "direct"
                self._fill(row, index, self._on_core, _NO_EFFECTS)
            elif row.n and not gaps[index]:
                self._restate(row, index)
            elif row.n:
                self._bridge(row, index, int(gaps[index]))
            before = row.restated_baseline if row.label == "restated" else row.baseline
            if unit and before and row.delta is not None:
                row.ratio = 1 + row.delta / before
            rows.append(row)
        return rows

    @cached_property
    def baseline_figures(self) -> Floats:
        """Per slice, the least that the baseline has: under the new contract if it was scored there, else the old."""
        if self.restated:
            return self._estimator.limits(self.contracts.new_full, self.restated)[0]
        if self.baseline:
            return self._old_estimator.limits(self.contracts.old_full, self.baseline)[0]
        return np.full(len(self.contracts.names), np.nan)

    def changes(self, label: str) -> Estimates:
        """Each slice's change, for the rows with this label."""
        return (self._on_new if label == "restated" else self._on_core).estimates

    @property
    def _estimator(self) -> Estimator:
        return self.contracts.estimators(self.metric)[1]

    @property
    def _old_estimator(self) -> Estimator:
        return self.contracts.estimators(self.metric)[0]

    @property
    def _scale(self) -> tuple[float, float]:
        return paired_scale(self.contracts.new.metrics[self.metric].range)

    def _gain(self, difference: Floats) -> Floats:
        return np.round(difference, 12) * self.contracts.new.metrics[self.metric].sign

    def _pair(self, groups: Groups, after: Bounds, before: Bounds) -> Paired:
        gain = self._gain(after.values - before.values)
        estimates = self._estimator.difference(groups, after, before, self.level)
        return Paired(groups, estimates, groups.tally(gain > 0), groups.tally(gain < 0))

    @cached_property
    def _on_core(self) -> Paired:
        assert self.baseline
        diff = self.contracts.diff
        return self._pair(self.contracts.core, self.candidate[diff.new_core], self.baseline[diff.old_core])

    @cached_property
    def _on_new(self) -> Paired:
        assert self.restated
        return self._pair(self.contracts.new_full, self.candidate, self.restated)

    @cached_property
    def _restated_figures(self) -> Floats:
        assert self.restated
        return self._estimator.value(self.contracts.new_full, self.restated)

    @cached_property
    def _causes(self) -> Causes:
        return Causes(self.contracts, self.metric, self.mixed_scores())

    @cached_property
    def _anchor_shift(self) -> AnchorEvidence:
        contracts = self.contracts
        old_score = self._core_figures[1] if self.baseline else None
        return anchor_evidence(contracts, self.metric, {} if self.unfit else self.anchors(), self.unfit, old_score)

    def _fill(self, row: CompareRow, index: int, paired: Paired, ruler: Effects | None) -> None:
        delta = paired.estimates
        row.delta, row.lower, row.upper = [number(tidy(v.item(index))) for v in (delta.mean, delta.lower, delta.upper)]
        row.method, row.effective_families = delta.methods[index], number(paired.groups.effective_families[index])
        row.improved, row.regressed = int(paired.improved[index]), int(paired.regressed[index])
        self._attribute(row, ruler)

    @staticmethod
    def _attribute(row: CompareRow, ruler: Effects | None) -> None:
        if ruler and row.delta is not None and row.lower is not None and row.upper is not None:
            row.effects = ComparedEffects(**msgspec.structs.asdict(ruler), system=row.delta)
            row.raw = tidy(sum(msgspec.structs.astuple(row.effects)))
            row.effect_intervals = row.effect_intervals | {"system": (row.lower, row.upper)}

    def _ruler_effects(self, row: CompareRow, index: int) -> Effects | None:
        effects, details = self._causes.split(index)
        for name in details.keys() - {"raw"}:
            setattr(row, name, details[name])
        return effects

    def _restate(self, row: CompareRow, index: int) -> None:
        row.label, row.restated_baseline = "restated", number(self._restated_figures[index])
        row.reason += f"; the baseline was scored again under {self.contracts.new.version}"
        # A new slice or metric has no old score, so the system is all that can have moved.
        has_past = self.baseline and self.contracts.old_full.sizes[index]
        self._fill(row, index, self._on_new, self._ruler_effects(row, index) if has_past else _NO_EFFECTS)

    def _bridge(self, row: CompareRow, index: int, gaps: int) -> None:
        contracts, evidence = self.contracts, self._anchor_shift
        if self.restated:
            row.reason += f"; the baseline has no score on {counted(gaps, 'case')} under {contracts.new.version}"
        if obstacle := evidence.obstacles[index]:
            if self.restated:
                row.reason += f"; {obstacle}. {contracts.remedy(row.metric, 'its outputs')}"
            else:
                tried = f"; {obstacle}" if self.anchors() else ""
                row.reason += f"; the baseline has not been scored under {contracts.new.version}{tried}. Run: "
            row.reason += self.command
            return
        assert evidence.shift and evidence.margins is not None and self.baseline
        shift, paired = evidence.shift.mean[index], self._across
        row.label, row.n = "bridged", int(contracts.core.sizes[index])
        row.reason += f"; {evidence.reason(index)}"
        # The anchors' shift is itself uncertain, and the baseline's own may differ from it by up to the margin.
        uncertainty = math.hypot(evidence.shift.reach[index], evidence.margins[index])
        low, high = paired.at_least[index], paired.at_most[index]
        row.delta = number(tidy(paired.mean[index] - shift))
        row.lower = float(max(low - shift - math.hypot(low - paired.lower[index], uncertainty), self._scale[0]))
        row.upper = float(min(high - shift + math.hypot(paired.upper[index] - high, uncertainty), self._scale[1]))
        row.method, row.effective_families = paired.methods[index], float(contracts.core.effective_families[index])
        if row.baseline is not None and row.candidate is not None:
            old_core, reweighted, candidate_core = (figures[index] for figures in self._core_figures)
            ruler = {"removed": old_core - row.baseline, "weights": reweighted - old_core, "unattributed": shift}
            ruler["added"] = row.candidate - candidate_core
            row.unattributed_reason = "the shift was measured on the anchors, not on the baseline"
            self._attribute(row, msgspec.structs.replace(_NO_EFFECTS, **{k: tidy(v) for k, v in ruler.items()}))

    @cached_property
    def _across(self) -> Estimates:
        """The candidate under the new contract minus the baseline under the old, on the core."""
        assert self.baseline
        terms = self.contracts.shift_terms(self.metric, self.baseline, self.candidate)
        return self._estimator.contrast(self.contracts.core, terms, self._scale, self.level)

    @cached_property
    def _core_figures(self) -> tuple[Floats, Floats, Floats]:
        """The baseline's with the old weights and with the new, and the candidate's."""
        assert self.baseline
        contracts, old, new = self.contracts, self._old_estimator, self._estimator
        before, after = self.baseline[contracts.diff.old_core], self.candidate[contracts.diff.new_core]
        return (
            old.value(contracts.old_core, before),
            old.value(contracts.core, before),
            new.value(contracts.core, after),
        )

    def flips(self, mean_change: Floats | None = None) -> tuple[Indices, Floats, Mask]:
        """The cases of direct and restated slices whose score moved, regressions first: their places in the new
        contract, their baseline scores, and whether each improved.

        `mean_change` is each case's change over several draws. A flip that it does not bear out was only noise.
        A measurement moves on every case, and has no flips.
        """
        contracts = self.contracts
        before = np.full(len(contracts.new.cases), np.nan)
        for index, row in enumerate(() if contracts.new.metrics[self.metric].unit else self.rows):
            members = contracts.new_members[index]
            if row.label == "direct" and self.baseline:
                before[members] = self.baseline[contracts.diff.old_core[contracts.cores[index]]].values
            elif row.label == "restated" and self.restated:
                before[members] = self.restated[members].values
        gain = self._gain(self.candidate.values - before)
        if mean_change is not None:
            gain = np.where(self._gain(mean_change) * gain >= gain**2 / 2, gain, 0)
        moved = np.flatnonzero(np.abs(gain) > 0)
        moved = moved[np.lexsort((-np.abs(gain[moved]), gain[moved] > 0))]
        return moved, before[moved], gain[moved] > 0


# The baseline's and the candidate's outputs for these cases of the new contract, each with the grader's reason.
Explained = list[tuple[Any, str | None]]
OutputsOf = Callable[[Comparison, Indices], tuple[Explained, Explained]]


def listed_flips(
    comparisons: list[Comparison], limit: int, outputs: OutputsOf, mean_changes: Mapping[str, Floats] = {}
) -> tuple[list[Flip], int]:
    """At most `limit` flips, regressions first, and how many there are in all. A holdout's are only counted.

    Where a metric only follows a grader beneath it, the flip is that grader's.
    """
    flips: list[Flip] = []
    by_metric = {one.metric: one.flips(mean_changes.get(one.metric)) for one in comparisons}
    moved = []
    for comparison in comparisons:
        places, before, improved = by_metric[comparison.metric]
        is_own = np.ones(len(places), np.bool_)
        beneath = comparison.contracts.new.metrics[comparison.metric].graders.keys() - {comparison.metric}
        for theirs, _, better in (by_metric[grader] for grader in beneath & by_metric.keys()):
            is_own &= ~np.where(improved, np.isin(places, theirs[better]), np.isin(places, theirs[~better]))
        moved.append((comparison, places[is_own], before[is_own], improved[is_own]))
    count = sum(len(places) for _, places, _, _ in moved)
    # A continuous metric moves on nearly every case, and would crowd out the flips from pass to fail.
    continuous = {c.metric: not np.isin(before, c.contracts.new.ranges[c.metric]).all() for c, _, before, _ in moved}
    for comparison, places, before, improved in sorted(moved, key=lambda entry: continuous[entry[0].metric]):
        flips += flips_at(comparison, places[:limit], before, improved, outputs)
    flips.sort(key=lambda flip: flip.direction == "improved")
    return flips[:limit], count


def flips_at(comparison: Comparison, places: Indices, before: Floats, improved: Mask, outputs: OutputsOf) -> list[Flip]:
    """The flips at these places, as `Comparison.flips` gives them."""
    if comparison.contracts.new.spec.role == "holdout" or not len(places):
        return []
    cases, (earlier, later) = comparison.contracts.new.cases, outputs(comparison, places)
    new = comparison.contracts.new
    inputs = cells.decode(new.for_people("input", places))
    grader = new.spec.graders[new.first_grader(comparison.metric)]
    references = cells.decode(new.case_files.named(grader.references(cases, places)))
    return [
        Flip(
            metric=comparison.metric,
            id=case,
            direction="improved" if improved[index] else "regressed",
            input=inputs[index],
            reference=references[index],
            baseline_score=float(before[index]),
            candidate_score=float(comparison.candidate.low[places[index]]),
            baseline_output=earlier[index][0],
            candidate_output=later[index][0],
            baseline_reason=earlier[index][1],
            candidate_reason=later[index][1],
        )
        for index, case in enumerate(cases.id.take(places).to_pylist())
    ]
