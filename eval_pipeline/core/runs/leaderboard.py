"""The leaderboard: stored runs of one suite, ranked under one ruler. It makes no call, and stores nothing."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from eval_pipeline.core.common.errors import PlainError, require_known
from eval_pipeline.core.comparison.scores import SliceScores
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.contracts.metrics import Metric
from eval_pipeline.core.results.case_scores import Bounds, Indices, Mask
from eval_pipeline.core.results.leaderboard import Leaderboard, RankRow, Unranked
from eval_pipeline.core.runs.carried_run import carried_in_place_of, carried_notes
from eval_pipeline.core.runs.costs import Costs
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.runs.measurements import at_one_price
from eval_pipeline.core.runs.rank_changes import add_rank_changes
from eval_pipeline.core.runs.ruler import by_ruler, latest_runs, newest_ruler, of_other_ruler
from eval_pipeline.core.stats.intervals import Groups
from eval_pipeline.core.stats.ranks import Compare, rank_systems

_FIGURES = ("n", "estimate", "lower", "upper", "at_least", "at_most")


class RankScope(NamedTuple):
    """The metrics and the slice to rank on. By default, all."""

    metrics: Sequence[str] = ()
    slice: str | None = None


_EVERYTHING = RankScope()


def suite_leaderboard(history: History, contract: Contract, only: RankScope = _EVERYTHING) -> Leaderboard:
    """Each system's latest run under this contract. It has no rows if there is none."""
    ranked, unranked = latest_runs(history, contract)
    known = {run.system for run in history.runs}
    for measured in (baseline.measured for baseline in history.suite.baselines):
        if measured.run.system not in known:  # as in a fresh clone, where only git has the baseline
            known.add(measured.run.system)
            committed = BaselineRun(history.suite, measured)
            committed = carried_in_place_of(committed, contract) or committed
            if committed.run.fingerprint == contract.manifest.fingerprint:
                like = next(iter(ranked), committed.under(contract))
                if same := by_ruler(history, like, committed):
                    ranked.append(same)
                else:
                    unranked.append(of_other_ruler(history, like, committed))
    board = _board(history, contract, ranked, unranked, only)
    board.complete = bool(ranked)
    return board


def leaderboard(history: History, runs: Sequence[LoadedRun], only: RankScope = _EVERYTHING) -> Leaderboard:
    """These runs, under the newest ruler among them. A run of another ruler counts if it has been restated."""
    order = [*(manifest.version for manifest in history.suite.versions), DRAFT]
    contract = max((loaded.contract for loaded in runs), key=lambda contract: order.index(contract.version))
    alike = {loaded.run.id: loaded for loaded in runs if loaded.run.fingerprint == contract.manifest.fingerprint}
    like = alike[newest_ruler([loaded.run for loaded in alike.values()]).id].under(contract)
    ranked, unranked = {}, []
    for loaded in runs:
        if same := by_ruler(history, like, loaded):
            ranked[same.run.id] = same
        else:
            unranked.append(of_other_ruler(history, like, loaded))
    board = _board(history, contract, list(ranked.values()), unranked, only)
    board.complete = not unranked
    return board


def _board(
    history: History, contract: Contract, runs: list[LoadedRun], unranked: list[Unranked], only: RankScope
) -> Leaderboard:
    for metric in only.metrics:
        require_known(contract.name, "metric", metric, contract.ranges)
    require_known(contract.name, "slice", only.slice, contract.manifest.slices)
    metrics = [name for name in contract.ranges if name in only.metrics or not only.metrics]
    runs = sorted(runs, key=lambda loaded: (loaded.run.system, loaded.run.order))
    board = Leaderboard(
        suite=contract.suite,
        version=contract.version,
        digest=contract.manifest.digest,
        judge_models={name: models for one in runs for name, models in one.run.judge_models.items() if models},
        leaderboard=[],
        ranges={name: contract.ranges[name] for name in metrics},
        units={name: unit for name, unit in contract.units.items() if name in metrics},
        lower_is_better=[name for name in metrics if contract.metrics[name].better == "lower"],
        unranked=unranked,
        notes=carried_notes(runs),
    )
    if not runs:
        return board
    shared = np.arange(len(contract.cases))
    shared = reduce(np.intersect1d, (loaded.chosen for loaded in runs if not loaded.run.whole), shared)
    if not np.isin(contract.cases.members[only.slice or ALL], shared).any():
        raise PlainError("These runs have no case in common there. Run each on the whole suite, or on the same slice.")
    costs = Costs(runs)
    runs = at_one_price(runs, costs)
    board.leaderboard = _rows(history, contract, runs, shared, RankScope(metrics, only.slice), costs)
    board.prices = costs.prices
    if len(shared) < len(contract.cases):
        board.notes.append(f"Ranked on the {len(shared):,} of {len(contract.cases):,} cases that every run covers.")
    elif only.slice in (None, ALL):
        add_rank_changes(board, history, contract, runs)
    return board


def _rows(
    history: History, contract: Contract, runs: list[LoadedRun], shared: Indices, only: RankScope, costs: Costs
) -> list[RankRow]:
    cases, rows = contract.cases, []
    baselines = {baseline.measured.draw.id for baseline in history.suite.baselines}
    of_run: list[dict[str, Any]] = [
        {
            "system": loaded.run.system,
            "run": loaded.run.id,
            "baseline": loaded.run.draw in baselines,
            "median_seconds": seconds.get("median"),
            "p95_seconds": seconds.get("p95"),
            "cost": cost.cost,
            "unpriced_calls": cost.unpriced_calls,
        }
        for loaded, cost, seconds in zip(runs, costs.of_runs, map(_latency, runs), strict=True)
    ]
    slices = SliceScores(contract, shared)
    figures = [_figures(loaded, slices, whole=len(shared) == len(cases)) for loaded in runs]
    groups = slices.groups
    ends = np.cumsum(groups.sizes)
    for metric in only.metrics:
        measured = contract.metrics[metric]
        merits = _Merits(measured, groups, [loaded.scores(metric) for loaded in runs])
        for index, name in enumerate(slices.names):
            if only.slice not in (None, name):
                continue
            entries = slice(ends[index] - groups.sizes[index], ends[index])
            among = groups.cases[entries]
            ranks = rank_systems(
                merits.values[entries],
                cases.weight[among],
                cases.family_codes[among],
                merits.leverage[index],
                merits.compare(index),
            )
            rank, best, worst = ranks.rank.tolist(), ranks.best.tolist(), ranks.worst.tolist()
            rows += [
                RankRow(
                    **of_run[place],
                    **figures[place][metric, name],
                    metric=metric,
                    slice=name,
                    rank=rank[place],
                    best_rank=best[place],
                    worst_rank=worst[place],
                )
                for place in sorted(range(len(runs)), key=rank.__getitem__)
            ]
    return rows


def _latency(loaded: LoadedRun) -> dict[str, float]:
    """Release 0.2.0 took a failed call for as quick as it was."""
    is_flattered = loaded.run.read_the_old_way and any(row.system_error for row in loaded.rows)
    return {} if is_flattered else loaded.run.seconds


class _Merits:
    """One metric's scores, as `rank_systems` takes them: a row per entry and a column per system."""

    def __init__(self, metric: Metric, groups: Groups, scores: list[Bounds]) -> None:
        self._metric, self._groups, self._scores = metric, groups, scores
        self._is_better: dict[tuple[int, int], Mask] = {}
        estimator = metric.estimator
        systems = [estimator.linear(groups, one).times(metric.sign) for one in scores]
        low = np.column_stack([one.values.low for one in systems])
        all_scored = all(one.low is one.high for one in scores)
        high = low if all_scored else np.column_stack([one.values.high for one in systems])
        figures = [estimator.limits(groups, one)[0] for one in (scores if metric.unit else scores[:1])]
        unit = estimator.unit(np.median(figures, axis=0))
        room = estimator.room_for(groups.largest(high.max(axis=1) - low.min(axis=1)))
        self._is_narrow = (room > 0) & (room < unit)
        unit = groups.by_entry(np.where(self._is_narrow, room, unit))[:, None]
        self.values = Bounds(scaled := low / unit, scaled if all_scored else high / unit)
        self.leverage = np.max([one.leverage for one in systems], axis=0)

    def compare(self, index: int) -> Compare | None:
        """For a slice where a comparison takes its room from the scores, and not from their range."""
        if not (self._metric.unit or self._is_narrow[index]):
            return None

        def is_better(one: int, other: int) -> bool:
            if (one, other) not in self._is_better:
                change = self._metric.estimator.difference(self._groups, self._scores[one], self._scores[other])
                self._is_better[one, other] = change.lower > 0 if self._metric.sign > 0 else change.upper < 0
            return bool(self._is_better[one, other][index])

        return is_better


def _figures(loaded: LoadedRun, slices: SliceScores, *, whole: bool) -> dict[tuple[str, str], dict[str, Any]]:
    """The run's score and interval, by metric and slice. Release 0.2.0 stored intervals of an older formula."""
    if whole and not loaded.run.read_the_old_way:
        return {(row.metric, row.slice): {name: getattr(row, name) for name in _FIGURES} for row in loaded.rows}
    rows = (row for metric in loaded.contract.metrics for row in slices.estimates(metric, loaded.scores(metric)))
    return {(row["metric"], row["slice"]): {name: row[name] for name in _FIGURES} for row in rows}
