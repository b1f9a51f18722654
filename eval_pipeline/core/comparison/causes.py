"""Attribution: splitting one system's movement from the old contract to the new into its causes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.scores import number
from eval_pipeline.core.results.case_scores import Bounds, Floats, Mask
from eval_pipeline.core.results.scoring import Effects
from eval_pipeline.core.stats.estimator import Term
from eval_pipeline.core.stats.intervals import Estimates, paired_scale


@dataclass(frozen=True)
class MixedScores:
    """One draw's scores on one metric, under both contracts and under mixes of the two.

    The mixes are per core case, for the old outputs. A case whose input was edited keeps its old reference.
    """

    old: Bounds
    new: Bounds
    new_grader: Bounds  # with the old references
    new_references: Bounds  # with the old grader
    new_both: Bounds
    remedy: str | None = None  # the command that would grade the missing mixes


class Causes:
    def __init__(self, contracts: ContractPair, metric: str, scores: MixedScores) -> None:
        self._contracts, self._metric, self._scores = contracts, metric, scores
        self.before, self.after = scores.old[contracts.diff.old_core], scores.new[contracts.diff.new_core]
        self._old, self._new = old, new = contracts.estimators(metric)
        self.old_full = old.value(contracts.old_full, scores.old)
        self.old_core = old.value(contracts.old_core, self.before)
        self.reweighted = old.value(contracts.core, self.before)
        self.new_core = new.value(contracts.core, self.after)
        self.new_full = new.value(contracts.new_full, scores.new)

    @cached_property
    def _old_inputs(self) -> Bounds:
        """The new scores, but for the cases whose input was edited."""
        return self._scores.new_both.where(self._contracts.diff.input_changed, self.after)

    @cached_property
    def _old_environment(self) -> Bounds:
        """And but for those whose environment changed."""
        return self._scores.new_both.where(self._contracts.diff.needs_new_output, self.after)

    @cached_property
    def _steps(self) -> dict[str, Floats]:
        """Each is a difference of exact figures. Grader and reference are each averaged over both orders."""
        scores, core, old = self._scores, self._contracts.core, self.reweighted
        new_references = self._old.value(core, scores.new_references)
        new_grader, new_both, old_inputs = (
            self._new.value(core, mix) for mix in (scores.new_grader, scores.new_both, self._old_inputs)
        )
        has_changed = self._contracts.diff.environment_changed.any()
        old_environment = self._new.value(core, self._old_environment) if has_changed else old_inputs
        return {
            "grader": ((new_grader - old) + (new_both - new_references)) / 2,
            "reference": ((new_references - old) + (new_both - new_grader)) / 2,
            "inputs": self.new_core - old_inputs,
            "environment": old_inputs - old_environment if has_changed else np.zeros_like(old),
            "interaction": (new_both - new_references) - (new_grader - old),
            "runner": old_environment - new_both,
        }

    def _terms(self, step: str) -> list[Term]:
        """A paired step of `_steps`, as the sum of its figures."""
        scores, old, new = self._scores, self._old, self._new
        if step == "inputs":
            return [Term(1, new, self.after), Term(-1, new, self._old_inputs)]
        if step == "environment":
            return [Term(1, new, self._old_inputs), Term(-1, new, self._old_environment)]
        half = 0.5 if step == "grader" else -0.5
        mixes = [Term(half, new, scores.new_grader), Term(-half, old, scores.new_references)]
        return [Term(0.5, new, scores.new_both), Term(-0.5, old, self.before), *mixes]

    @cached_property
    def _intervals(self) -> dict[str, tuple[Estimates, Mask]]:
        """For each paired step whose cause is present, its interval and the slices where the cause is."""
        contracts, metric, diff = self._contracts, self._metric, self._contracts.diff
        ends = *contracts.old.metrics[diff.metrics[metric]].range, *contracts.new.metrics[metric].range
        present = {
            "grader": np.full(len(diff.new_core), contracts.grader_changed(metric)),
            "reference": diff.metric_reads_changed(metric) & ~diff.input_changed,
            "inputs": diff.input_changed,
            "environment": diff.environment_changed,
        }
        scale = paired_scale((min(ends), max(ends)))
        return {
            name: (self._new.contrast(contracts.core, self._terms(name), scale), contracts.core.tally(cases) > 0)
            for name, cases in present.items()
            if cases.any()
        }

    def split(self, index: int) -> tuple[Effects | None, dict[str, Any]]:
        """A slice's effects, and the fields of `AttributedRow` that go with them."""
        raw = self.new_full[index] - self.old_full[index]
        if math.isnan(raw):
            return None, {}
        effects = {
            "removed": self.old_core[index] - self.old_full[index],
            "weights": self.reweighted[index] - self.old_core[index],
            **{name: self._steps[name][index] for name in ("grader", "reference", "inputs", "environment")},
            "added": self.new_full[index] - self.new_core[index],
        }
        incomplete = any(map(math.isnan, effects.values()))
        if not self._contracts.core.sizes[index]:
            reason = "the two versions of this slice share no case"
        elif incomplete and self._scores.remedy:
            reason = f"the old outputs have not been graded under every mix of old and new. Run: {self._scores.remedy}"
        elif incomplete:
            reason = "the old outputs could not be scored under every mix of old and new grader and references"
        elif abs(self._steps["runner"][index]) > 1e-12:
            reason = "the repeats or the time-out changed"
        else:
            reason = None
        known = {name: value for name, value in effects.items() if not math.isnan(value)}
        effects = {name: tidy(known.get(name, 0.0)) for name in effects}
        intervals = {
            name: (float(estimates.lower[index]), float(estimates.upper[index]))
            for name, (estimates, present) in self._intervals.items()
            if name in known and present[index]
        }
        details = {
            "raw": tidy(raw),
            "interaction": number(tidy(self._steps["interaction"][index])),
            "effect_intervals": intervals,
            "unattributed_reason": reason,
        }
        return Effects(**effects, unattributed=tidy(raw - sum(effects.values()))), details


def tidy(value: float) -> float:
    """Zero in place of a value that is only floating-point error."""
    return 0.0 if abs(value) < 1e-14 else float(value)
