"""The gate's rules: margins, budgets, minimums and must-pass cases, per metric and slice. No I/O."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.comparison.scores import groups_of, number
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.thresholds import Limits, limits_by_slice
from eval_pipeline.core.project.case_samples import largest_sample_within
from eval_pipeline.core.render.numbers import Scale
from eval_pipeline.core.results.case_scores import NO_CASES, Indices
from eval_pipeline.core.results.releases import ADDED, Cause, GateRow, Verdict
from eval_pipeline.core.results.scoring import CompareRow
from eval_pipeline.core.stats.sequential import FIRST_FAMILIES, Levels, levels
from eval_pipeline.features.releases.gate_evidence import Change, Coverage, MetricEvidence

_SLACK = 1e-12  # a score of exactly the minimum meets it, whatever the rounding
WORST_FIRST: tuple[Verdict, ...] = ("not_comparable", "fail", "inconclusive", "pass")


class _Finding(NamedTuple):
    verdict: Verdict
    why: str
    cause: Cause | None = None
    is_noise: bool = False  # more evidence may change it


def apply_gate_rules(metrics: Sequence[MetricEvidence], coverage: Coverage) -> list[GateRow]:
    rows = _rows(metrics, coverage)
    if any(row.unscored or row.bounded for row in rows):
        for row, at_worst in zip(rows, rows_assuming(metrics, coverage, "worst"), strict=True):
            _hold_to_the_worst(row, at_worst)
    return rows


def overall_verdict(rows: Sequence[GateRow], coverage: Coverage) -> Verdict:
    verdicts: list[Verdict] = [row.verdict for row in rows if row.blocks]
    verdicts.append("inconclusive" if coverage.tier == "partial" else "pass")
    return min(verdicts, key=WORST_FIRST.index)


def hold_to_all_draws(rows: list[GateRow], with_all: list[GateRow]) -> list[GateRow]:
    """A pass must also hold with the draws that are not known to be of the same system. They never make one."""
    for row, pooled in zip(rows, with_all, strict=True):
        if pooled.blocks and not row.blocks:
            pooled.verdict, pooled.why = "inconclusive", f"with the system's other runs counted, {pooled.why}"
            pooled.cause = "other_runs"
    return [row if row.blocks else pooled for row, pooled in zip(rows, with_all, strict=True)]


def rows_assuming(
    metrics: Sequence[MetricEvidence], coverage: Coverage, end: Literal["worst", "best"]
) -> list[GateRow]:
    """The rows if each unknown score turned out this way for the candidate."""
    return _rows([metric.assuming(end) for metric in metrics], coverage)


def _rows(metrics: Sequence[MetricEvidence], coverage: Coverage) -> list[GateRow]:
    contracts = metrics[0].comparison.contracts
    spec = contracts.new.spec
    redraws = spec.gate.most_draws > 1 and coverage.can_redraw
    level = levels(redraws=redraws, quick_families=coverage.quick_families)
    rules = [limits_by_slice(spec, metric.comparison.metric, contracts.names) for metric in metrics]
    tested = [
        rule
        for metric, of_metric in zip(metrics, rules, strict=True)
        for row, rule in zip(metric.at_level(level.passing).rows, of_metric, strict=True)
        if row.n and row.label in ("direct", "restated") and rule.action != "report"
    ]
    counts = len(tested), sum(rule.required for rule in tested)
    return [
        row
        for metric, of_metric in zip(metrics, rules, strict=True)
        for row in _Metric(metric, coverage, level, *counts, redraws=redraws).rows(of_metric)
    ]


def _hold_to_the_worst(row: GateRow, at_worst: GateRow) -> None:
    if row.bounded and at_worst.verdict == "fail" and row.needs == "draws":
        row.needs = None  # no draw can make it pass
    if row.blocks or row.no_baseline or not (row.unscored or row.bounded):
        return
    kinds = ((row.unscored, "unscored case"), (row.bounded, "changed case"))
    unknown = " and ".join(counted(count, noun) for count, noun in kinds if count)
    if row.bounded:
        row.follow_up = row.follow_up or at_worst.follow_up
    if at_worst.blocks:
        row.verdict, row.blocks, row.needs = "inconclusive", True, at_worst.needs
        row.why = f"{unknown} may hide a failure; at worst, {at_worst.why}"
    elif row.unscored == row.n and row.verdict == "pass":
        # Nothing was measured, which is no pass. It stands in the way only where a pass is required.
        row.verdict, row.blocks = "inconclusive", row.required
        row.why = "none of its cases was scored, though the worst scores would show no drop"
    elif at_worst.verdict != "pass" == row.verdict:
        row.verdict = "inconclusive"
        row.why = f"{unknown} may hide a drop; at worst, {at_worst.why}"
    if row.verdict == "inconclusive":
        row.cause = "unknown_scores"


def _limits(rule: Limits) -> dict[str, Any]:
    return {name: getattr(rule, name) for name in ("required", "action", "margin", "budget", "minimum")}


def _allowance(rule: Limits) -> str:
    return "budget" if rule.budget > rule.margin else "margin"


class _Metric:
    """Figures are multiplied by `sign`, so that the rules can be written for a metric where higher is better."""

    def __init__(
        self, evidence: MetricEvidence, coverage: Coverage, level: Levels, tested: int, required: int, *, redraws: bool
    ) -> None:
        self._evidence, self._coverage, self._level = evidence, coverage, level.passing
        self._level_of_any, self._level_of_required = level.failing_among(tested), level.failing_among(required)
        self._contracts, self._metric, self._sign = evidence.comparison.contracts, evidence.metric, evidence.sign
        self._scores = evidence.candidate.mean
        self._unscored = self._contracts.new_full.tally(~self._scores.known)
        self._scale, self._word = Scale(self._metric.range, self._metric.unit), "rise" if self._metric.unit else "drop"
        self._redraws = redraws and not evidence.candidate.exact

    def rows(self, rules: list[Limits]) -> list[GateRow]:
        # A slice that the quick tier has not reached still has to be decided, if the gate asks anything of it.
        asks = self._coverage.tier == "quick"
        rows, added = [], self._coverage.added
        rules = [rule.in_unit(unit) for rule, unit in zip(rules, self._evidence.units.tolist(), strict=True)]
        for index, (row, rule) in enumerate(zip(self._evidence.at_level(self._level).rows, rules, strict=True)):
            if added is not None and added[members := self._members(index)].all() and len(members):
                if len(self._coverage.covered(members)) or (asks and rule.must_decide):
                    rows.append(self._row_without_baseline(row.slice, members, rule))
            elif self._contracts.new_full.sizes[index] or (asks and rule.must_decide) or self._covers_added(index):
                rows.append(self._row(index, row, rule))
        if added is not None:
            of_all = rules[self._contracts.names.index(ALL)]
            rule = dataclasses.replace(of_all, required=False, must_pass=False)
            rows.append(self._row_without_baseline(ADDED, np.flatnonzero(added), rule))
        return rows

    def _members(self, index: int) -> Indices:
        return self._contracts.new.cases.members.get(self._contracts.names[index], NO_CASES)

    def _covered(self, index: int) -> Indices:
        """The slice's cases that the candidate's own score rests on, whether or not they have a baseline."""
        if self._coverage.added is None:
            return self._contracts.new_members[index]
        return self._coverage.covered(self._members(index))

    def _covers_added(self, index: int) -> bool:
        return self._coverage.added is not None and bool(len(self._covered(index)))

    def _row_without_baseline(self, name: str, members: Indices, rule: Limits) -> GateRow:
        """Nothing can be said of a drop, so it never passes. It blocks where the candidate's own score falls short."""
        contract, cases = self._contracts.new, self._coverage.covered(members)
        whole, unscored = name not in self._coverage.unfinished, int((~self._scores.known[cases]).sum())
        failed, findings = self._must_pass(cases, rule) if rule.must_pass else ([], [])
        findings += self._minimum(members, cases, rule, whole)
        if unscored and (name == ADDED or rule.required):
            findings.append(_Finding("inconclusive", f"{counted(unscored, 'added case')} unscored", "unknown_scores"))
        if rule.required:
            findings.append(_Finding("inconclusive", "it is critical, and none of its cases has a baseline"))
        no_finding = _Finding("not_comparable", "these cases were added, and have no baseline")
        verdict, why, cause, is_noise = min(findings, key=lambda f: WORST_FIRST.index(f.verdict), default=no_finding)
        if verdict == "fail" and rule.action == "review":
            verdict, why = "inconclusive", f"{why}; a person must review it"
        blocks = bool(findings) and (rule.action != "report" or bool(failed))
        unseen = name == ADDED and not whole and len(np.unique(contract.cases.family_codes[cases])) < FIRST_FAMILIES
        return GateRow(
            metric=self._evidence.comparison.metric,
            slice=name,
            label="not_comparable",
            reason=no_finding.why,
            n=len(cases),
            baseline=None,
            candidate=number(self._metric.estimator.value(groups_of(contract, [cases]), self._scores)[0]),
            verdict=verdict,
            why=why,
            cause=cause,
            **_limits(rule),
            failed_cases=failed,
            blocks=blocks,
            unscored=unscored,
            needs="cases" if (blocks and is_noise) or unseen else None,
            added=len(members),
            no_baseline=True,
        )

    def _row(self, index: int, row: CompareRow, rule: Limits) -> GateRow:
        comparable, whole = row.label in ("direct", "restated"), row.slice not in self._coverage.unfinished
        change = self._evidence.change(index, self._level, whole=whole) if comparable and row.n else None
        members, cases, added = self._members(index), self._covered(index), self._coverage.added
        failed, findings = self._must_pass(cases, rule) if rule.must_pass else ([], [])
        findings += self._minimum(members, cases, rule, whole)
        if change:
            findings += self._drop(index, change, rule, whole)
        elif comparable and rule.required:
            findings.append(_Finding("inconclusive", "none of its cases has been run", is_noise=True))
        is_sample = self._coverage.tier == "quick" and not whole
        if is_sample and rule.must_decide and not self._metric.can_speak_for(self._contracts.new.cases, cases, members):
            findings.append(_Finding("inconclusive", "some of its classes have not been run", is_noise=True))
        no_finding = _Finding("pass", f"no {self._word} was shown")
        verdict, why, cause, is_noise = min(findings, key=lambda f: WORST_FIRST.index(f.verdict), default=no_finding)
        if verdict == "fail" and rule.action == "review":
            verdict, why = "inconclusive", f"{why}; a person must review it"
        blocks = (verdict != "pass" or (rule.required and not comparable)) and (rule.action != "report" or bool(failed))
        if not comparable and (rule.required or verdict == "pass"):
            verdict = "not_comparable"
            why = "a bridged estimate cannot gate; restate the baseline" if row.label == "bridged" else row.reason
        elif verdict == "pass" and rule.required and self._coverage.tier != "partial":
            why = f"any {self._word} is within the {_allowance(rule)}"
        elif verdict == "pass" and row.delta is not None and row.delta * self._sign < -rule.allowed - _SLACK:
            drop = self._scale.amount(row.delta)
            verdict, why = "inconclusive", f"it is {drop} worse, beyond the {_allowance(rule)}, but does not block"
        spent = verdict == "pass" and rule.budget and row.delta is not None and row.delta * self._sign < 0
        gate_row = GateRow(
            **msgspec.structs.asdict(row),
            verdict=verdict,
            why=why,
            cause=cause,
            **_limits(rule),
            failed_cases=failed,
            follow_up=f"win back {abs(row.delta or 0):.3g} of {row.metric} on {row.slice}" if spent else None,
            blocks=blocks,
            unscored=int(self._unscored[index]),
            draws=int(self._evidence.fewest_draws[index]),
            bounded=int(self._evidence.bounded[index]),
            added=0 if added is None else int(added[members].sum()),
        )
        if gate_row.bounded:
            least, most = self._evidence.baseline_bounds
            gate_row.baseline_bounds = float(least[index]), float(most[index])
        if change and change.method:
            gate_row.population_lower, gate_row.population_upper = row.lower, row.upper
            gate_row.lower, gate_row.upper = self._evidence.unsigned(change.worse, change.better)
            gate_row.method = change.method
        if blocks and verdict == "inconclusive" and is_noise:
            self._say_what_would_settle(gate_row, index, change, rule, whole)
        return gate_row

    def _drop(self, index: int, change: Change, rule: Limits, whole: bool) -> list[_Finding]:
        evidence, allowed = self._evidence, rule.allowed
        on_any_cases = evidence.better_population_limit(index, self._level)
        # Nearly any edit moves a measurement a little, so there a proven change must also reach the margin.
        matters = not self._metric.unit or change.at_best <= _SLACK - allowed
        if matters and on_any_cases < 0 and evidence.better_population_limit(index, self._level_of_any) < -rule.budget:
            return [_Finding("fail", f"a proven {self._word}" + " beyond its budget" * bool(rule.budget), "drop")]
        if self._coverage.tier == "partial":
            return []
        is_beyond = rule.required and evidence.claim == "suite" and whole and change.at_best <= _SLACK - allowed
        if is_beyond and evidence.change(index, self._level_of_required, whole=True).better < -rule.budget:
            return [_Finding("fail", f"a {self._word} on these cases that reaches the {_allowance(rule)}", "drop")]
        if on_any_cases < -allowed:
            why = f"a {self._word} beyond the {_allowance(rule)} is likely, though not proven among this many rows"
            return [_Finding("inconclusive", why, "interval", is_noise=True)]
        if rule.required and change.worse <= _SLACK - allowed:
            cause = "unscored cases leave room for" if self._unscored[index] else "the interval leaves room for"
            if bounded := int(evidence.bounded[index]):
                cause = f"with the baseline at its best on {counted(bounded, 'changed case')}, {cause}"
            return [
                _Finding(
                    "inconclusive", f"{cause} a {self._word} beyond the {_allowance(rule)}", "interval", is_noise=True
                )
            ]
        return []

    def _say_what_would_settle(
        self, row: GateRow, index: int, change: Change | None, rule: Limits, whole: bool
    ) -> None:
        if change and row.unscored and self._evidence.unscored_spread[index] >= rule.allowed:
            return  # its unscored cases alone leave room for the drop
        if (
            change
            and row.bounded
            and change.at_worst + change.reach <= -rule.allowed
            and change.at_best >= -rule.budget
        ):
            return  # so do the changed ones, and only restating the baseline can settle those
        if not whole:
            row.needs = "cases"
        elif change and self._redraws and self._draws_could_decide(index, change, rule):
            row.needs = "draws"
        if change and whole and not row.bounded and change.at_worst > -rule.allowed:
            row.cases_needed = math.ceil(row.n * self._evidence.growth_to_clear(index, change, rule.allowed))

    def _draws_could_decide(self, index: int, change: Change, rule: Limits) -> bool:
        """More draws of the candidate remove its own noise, and may move its mean by as much."""
        may_move, least_reach = self._evidence.after_more_draws(index, change)
        can_pass = change.at_worst + may_move - least_reach > -rule.allowed
        can_fail = change.at_best - may_move + least_reach < -rule.budget
        if change.method or self._metric.unit:
            can_fail &= change.at_best - may_move <= -rule.allowed
        return can_pass or can_fail

    def _minimum(self, members: Indices, cases: Indices, rule: Limits, whole: bool) -> list[_Finding]:
        if rule.minimum is None:
            return []
        floor = rule.minimum * self._sign - _SLACK
        worse, better = self._evidence.signed(*self._score(members, cases, whole, self._level))
        if better < floor and not whole:  # any one of many rows can fail the candidate
            _, better = self._evidence.signed(*self._score(members, cases, whole, self._level_of_any))
        if better < floor:
            side = "under" if self._sign > 0 else "over"
            limit = self._scale.score(rule.minimum) if self._metric.unit else f"{rule.minimum:g}"
            return [_Finding("fail", f"the score is {side} its limit of {limit}", "minimum")]
        if worse >= floor or self._coverage.tier == "partial":
            return []
        cause = "unscored cases" if whole else "the cases that were not run"
        return [_Finding("inconclusive", f"{cause} may put it past its limit", "minimum", is_noise=not whole)]

    def _score(self, members: Indices, cases: Indices, whole: bool, level: float) -> tuple[float, float]:
        """The least and the most that a slice's score can be. A part of a slice shows only what its interval proves."""
        contract = self._contracts.new
        if not whole and self._coverage.tier == "partial":
            cases = largest_sample_within(contract, members, cases)
        if not len(cases):
            return self._metric.range
        score = self._metric.estimator.estimate(groups_of(contract, [cases]), self._scores, level)
        return (score.at_least[0], score.at_most[0]) if whole else (score.lower[0], score.upper[0])

    def _must_pass(self, members: Indices, rule: Limits) -> tuple[list[str], list[_Finding]]:
        """A case must reach the slice's minimum or, without one, the metric's best score."""
        bounds = self._scores[members]
        worse, better = (bounds.low, bounds.high) if self._sign > 0 else (-bounds.high, -bounds.low)
        floor = (self._metric.best if rule.minimum is None else rule.minimum) * self._sign - _SLACK
        failed = self._contracts.new.cases.id.take(members[better < floor]).to_pylist()
        if failed:
            return failed[:100], [_Finding("fail", f"{counted(len(failed), 'must-pass case')} failed", "must_pass")]
        unsure = int(np.sum(worse < floor))
        why = f"{counted(unsure, 'must-pass case')} unscored"
        return [], [_Finding("inconclusive", why, "unknown_scores")] if unsure else []
