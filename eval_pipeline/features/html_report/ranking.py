"""Lays out the leaderboard: for each metric a table of the whole set, and of as many slices as fit."""

from dataclasses import dataclass

from markupsafe import Markup
from msgspec.structs import replace

from eval_pipeline.core.render.document import Document
from eval_pipeline.core.render.leaderboard import leaderboard_notes, rank_range, system_names
from eval_pipeline.core.render.numbers import money, scale_of
from eval_pipeline.core.render.svg import Axis, tag
from eval_pipeline.core.results.leaderboard import RankRow
from eval_pipeline.features.html_report.charts import tick_row, whisker
from eval_pipeline.features.html_report.report_data import ReportData, SizeBudget

MAX_ROWS = 1500


@dataclass(frozen=True)
class RankLine:
    row: RankRow
    name: str
    could_be: str
    spending: str  # cost and latency
    is_candidate: bool
    plot: Markup


@dataclass(frozen=True)
class Ranking:
    slice: str
    lines: list[RankLine]
    axis: Markup


def rankings(data: ReportData, metric: str, budget: SizeBudget) -> list[Ranking]:
    if not (board := data.leaderboard):
        return []
    by_slice: dict[str, list[RankRow]] = {}
    for row in board.leaderboard:
        if row.metric == metric:
            by_slice.setdefault(row.slice, []).append(row)
    if not by_slice:
        return []
    names, scale = system_names(board), scale_of(board, metric)
    where = f"All are in: eval-pipeline compare {board.suite}@{board.version} --json"
    most = MAX_ROWS // len(board.ranges) // len(names)
    tables = []
    for name in budget.take(list(by_slice), most, f"slices in the leaderboard of {metric}", where):
        axis = Axis.over_intervals(((row.estimate, row.lower, row.upper) for row in by_slice[name]), scale)
        lines = []
        for row in by_slice[name]:
            is_candidate = data.has_candidate and bool(data.run and data.run.id == row.run)
            mark = whisker(axis, row.estimate, row.lower, row.upper, "s0", 12)
            plot = tag("svg", "chart", mark, width="100%", height=24, aria_hidden="true")
            lines.append(RankLine(row, names[row.run], rank_range(row), _spending(row), is_candidate, plot))
        tables.append(Ranking(name, lines, tick_row(axis)))
    return tables


def rank_changes(data: ReportData, metric: str) -> Document:
    if not (board := data.leaderboard):
        return []
    changes = [change for change in board.rank_changes if change.metric == metric]
    return leaderboard_notes(replace(board, rank_changes=changes, unranked=[], prices=[], notes=[]))


def notes(data: ReportData) -> Document:
    """Who is not ranked, and whatever else holds for every metric."""
    return leaderboard_notes(replace(data.leaderboard, rank_changes=[])) if data.leaderboard else []


def _spending(row: RankRow) -> str:
    parts = [] if row.cost is None else [f"cost {'at least ' * bool(row.unpriced_calls)}{money(row.cost)}"]
    if row.median_seconds is not None and row.p95_seconds and row.p95_seconds >= 0.001:
        parts.append(f"median {row.median_seconds:.3g} s, p95 {row.p95_seconds:.3g} s")
    return " · ".join(parts)
