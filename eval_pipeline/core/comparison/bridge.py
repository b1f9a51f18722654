"""A bridge's rows, labels and changes of rank, from its anchors' scores under both contracts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.comparison.causes import Causes, MixedScores
from eval_pipeline.core.comparison.comparability import DIRECT, anchor_evidence, finding
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.scores import number
from eval_pipeline.core.results.base import Label
from eval_pipeline.core.results.bridges import BridgeRow, Difference, LabelRow, RankChange
from eval_pipeline.core.results.case_scores import Bounds, Floats
from eval_pipeline.core.stats.estimator import Estimator
from eval_pipeline.core.stats.intervals import Estimates, Groups, z_score

BINS = 10


@dataclass(frozen=True)
class AnchorScores:
    name: str
    identity: str
    new: dict[str, Bounds]  # every metric of the new contract
    mixed: dict[str, MixedScores]  # those that the old one has too


def distinct_anchors(anchors: list[AnchorScores], metric: str) -> dict[str, tuple[Bounds, Bounds]]:
    """One system under two names, or drawn twice, is one anchor."""
    by_identity = {anchor.identity: anchor for anchor in anchors if metric in anchor.mixed}
    return {a.name: (a.mixed[metric].old, a.mixed[metric].new) for a in by_identity.values()}


def bridge_rows(contracts: ContractPair, metric: str, anchor: AnchorScores) -> list[BridgeRow]:
    new, (old_estimator, estimator) = anchor.new[metric], contracts.estimators(metric)
    new_full, added_only = estimator.value(contracts.new_full, new), estimator.value(contracts.added, new)
    new_core = estimator.value(contracts.core, new[contracts.diff.new_core])
    new_bounds = _bounds(estimator, contracts.new_full, new)
    rows = [
        BridgeRow(
            metric=metric,
            slice=name,
            anchor=anchor.name,
            n_old=int(contracts.old_full.sizes[index]),
            n_core=int(contracts.core.sizes[index]),
            n_new=int(contracts.new_full.sizes[index]),
            new_core=number(new_core[index]),
            new_full=number(new_full[index]),
            added_only=number(added_only[index]),
            new_bounds=new_bounds[index],
        )
        for index, name in enumerate(contracts.names)
    ]
    if metric not in anchor.mixed:
        return rows
    mixed = anchor.mixed[metric]
    for row, bounds in zip(rows, _bounds(old_estimator, contracts.old_full, mixed.old), strict=True):
        row.old_bounds = bounds
    causes = Causes(contracts, metric, mixed)
    terms = contracts.shift_terms(metric, mixed.old, mixed.new)
    shift = estimator.contrast(contracts.core, terms, contracts.shift_scale(metric))
    shift, margins = (
        _with_reweighting(contracts, metric, shift, causes.before),
        contracts.margins(metric, causes.old_core),
    )
    moved = np.round(causes.after.values - causes.before.values, 12)
    gain = moved * contracts.new.metrics[metric].sign
    improved, unchanged, regressed = (contracts.core.tally(flags) for flags in (gain > 0, gain == 0, gain < 0))
    differences = _distribution(contracts, moved)
    for index, row in enumerate(rows):
        row.old_full, row.old_core = number(causes.old_full[index]), number(causes.old_core[index])
        row.effects, details = causes.split(index)
        for name, value in details.items():
            setattr(row, name, value)
        if row.n_core:
            row.shift, row.lower, row.upper = (number(v[index]) for v in (shift.mean, shift.lower, shift.upper))
            row.finding = finding(shift.lower[index], shift.upper[index], margins[index])
            row.method, row.differences = shift.methods[index], differences[index]
            row.improved, row.unchanged, row.regressed = (int(n[index]) for n in (improved, unchanged, regressed))
    return rows


def _with_reweighting(contracts: ContractPair, metric: str, paired: Estimates, before: Bounds) -> Estimates:
    """Add what changed weights did to the core's shift. Pairing misses that, as it uses the new weights twice."""
    reweighted = np.array([contracts.diff.weights_changed(core) for core in contracts.cores])
    if not reweighted.any():
        return paired
    old, new, estimator = contracts.old_core, contracts.core, contracts.estimators(metric)[0]
    (old_least, old_most), (new_least, new_most) = (estimator.limits(groups, before) for groups in (old, new))
    ends = (estimator.linear(groups, before).values for groups in (old, new))
    old_middle, new_middle = ((values.low + values.high) / 2 for values in ends)
    error = np.where(reweighted, new.standard_error(new.residuals(new_middle) - old.residuals(old_middle)), 0)
    reach, (lo, hi) = z_score() * error, contracts.shift_scale(metric)
    at_least = paired.at_least + np.where(reweighted, new_least - old_most, 0)
    at_most = paired.at_most + np.where(reweighted, new_most - old_least, 0)
    lower = np.maximum(at_least - np.hypot(paired.at_least - paired.lower, reach), lo)
    upper = np.minimum(at_most + np.hypot(paired.upper - paired.at_most, reach), hi)
    return Estimates(at_least, at_most, lower, upper, paired.methods)


def _bounds(estimator: Estimator, groups: Groups, scores: Bounds) -> list[tuple[float, float] | None]:
    if scores.low is scores.high:
        return [None] * groups.count
    ends = zip(*(end.tolist() for end in estimator.limits(groups, scores)), strict=True)
    return [(low, high) if low < high else None for low, high in ends]


def _distribution(contracts: ContractPair, moved: Floats) -> list[list[Difference]]:
    """Per slice, how many cases moved by how much: exact amounts where there are few, else bins and zero."""
    amounts = np.unique(moved[~np.isnan(moved)]) + 0.0
    if len(amounts) <= BINS + 1:
        bins = [(amount, amount, moved == amount) for amount in amounts]
    else:
        edges = np.round(np.linspace(-1, 1, BINS + 1) * np.abs(amounts).max(), 12)  # rounded as `moved` is
        which = np.where(np.isnan(moved) | (moved == 0), -1, np.digitize(moved, edges[1:-1]))
        bins = [(edges[place], edges[place + 1], which == place) for place in range(BINS)]
        bins.insert(BINS // 2, (0.0, 0.0, moved == 0))
    tallies = [(float(low), float(high), contracts.core.tally(flags).tolist()) for low, high, flags in bins]
    return [
        [Difference(low=low, high=high, count=counts[index]) for low, high, counts in tallies if counts[index]]
        for index in range(len(contracts.names))
    ]


def bridge_labels(
    contracts: ContractPair, metric: str, anchors: list[AnchorScores], unfit: str | None
) -> list[LabelRow]:
    changes = contracts.changes(metric)
    unscored = {anchor.name: contracts.new_full.tally(~anchor.new[metric].known) for anchor in anchors}
    evidence = None
    rows = []
    for index, name in enumerate(contracts.names):
        label: Label
        gaps = [(anchor, int(counts[index])) for anchor, counts in unscored.items() if counts[index]]
        if (change := changes[index]) is None:
            label, reason = "direct", DIRECT
        elif not contracts.new_full.sizes[index]:
            label, reason = "not_comparable", change
        elif not gaps:
            label, reason = "restated", f"{change}; scored again under {contracts.new.version}"
        else:
            evidence = evidence or anchor_evidence(contracts, metric, distinct_anchors(anchors, metric), unfit)
            gap = f"{change}; {gaps[0][0]} has no score on {counted(gaps[0][1], 'case')} under {contracts.new.version}"
            if obstacle := evidence.obstacles[index]:
                remedy = contracts.remedy(metric, "the outputs or verdicts")
                remedy += f"eval-pipeline bridge {contracts.old.name} {contracts.new.name}"
                label, reason = "not_comparable", f"{gap}; {obstacle}. {remedy}"
            else:
                label, reason = "bridged", f"{gap}; {evidence.reason(index)}"
        rows.append(LabelRow(metric=metric, slice=name, label=label, reason=reason))
    return rows


def dropped_metric_labels(contracts: ContractPair) -> list[LabelRow]:
    reason = f"the metric is not in {contracts.new.version}"
    return [
        LabelRow(metric=metric, slice=name, label="not_comparable", reason=reason)
        for metric in contracts.old.metrics
        if metric not in contracts.diff.metrics.values()
        for name in contracts.old.manifest.slices
    ]


def rank_changes(contracts: ContractPair, metric: str, by_anchor: list[list[BridgeRow]]) -> list[RankChange]:
    """Rank the anchors by their full scores or, where one lacks that, by the core's, or else by the bounds."""
    if metric not in contracts.diff.metrics:
        return []
    sides = contracts.old.metrics[contracts.diff.metrics[metric]], contracts.new.metrics[metric]
    signs = np.array([side.sign for side in sides])
    changes = []
    for rows in zip(*by_anchor, strict=True):
        scores = np.array([(row.old_full, row.new_full) for row in rows], np.float64)
        if np.isnan(scores).any():
            scores = np.array([(row.old_core, row.new_core) for row in rows], np.float64)
        if np.isnan(scores).any() and (proven := _proven_order(rows)) is not None:
            scores = proven
        scores[np.isnan(scores).any(axis=1)] = np.nan
        signed = np.round(scores * signs, 12)
        ranks = 1 + (signed[None, :, :] > signed[:, None, :]).sum(axis=1)
        changes += [
            RankChange(metric=metric, slice=row.slice, anchor=row.anchor, old_rank=old, new_rank=new)
            for row, (old, new) in zip(rows, ranks.tolist(), strict=True)
            if old != new
        ]
    return changes


def _proven_order(rows: Sequence[BridgeRow]) -> Floats | None:
    """Old and new scores in the anchors' true order, if no grade of the unscored cases could change it."""
    ends = [[row.old_bounds or (row.old_full,) * 2, row.new_bounds or (row.new_full,) * 2] for row in rows]
    low, high = np.moveaxis(np.array(ends, np.float64), 2, 0)
    apart, exact = low[:, None] > high[None, :], low == high
    ordered = apart | apart.swapaxes(0, 1) | (exact[:, None] & exact[None, :])
    return np.asarray(low) if ordered[~np.eye(len(rows), dtype=bool)].all() else None
