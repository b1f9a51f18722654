"""Turns a report's data into the charts of how a score moved: its trend, and the waterfalls of causes."""

from msgspec.structs import replace

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.comparison.causes import tidy
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.render.numbers import covering, scale_of
from eval_pipeline.core.render.svg import Chart
from eval_pipeline.core.results.audit import TrendRow
from eval_pipeline.core.results.scoring import CompareRow
from eval_pipeline.features.html_report import charts
from eval_pipeline.features.html_report.report_data import ReportData, SizeBudget, Step
from eval_pipeline.features.html_report.trend_chart import COLOURS, Point, day_in, trend

MAX_POINTS = 12_000
EXPORT = "All are in: eval-pipeline history --out FILE"


def trend_chart(data: ReportData, metric: str, budget: SizeBudget) -> tuple[Chart, list[TrendRow]] | None:
    """A run is plotted in the band of the version that it ran under, with its restated and bridged scores."""
    limits, history = data.contract.ranges[metric], data.history
    rows = [row for row in history.rows if (row.active_metric or row.metric) == metric]
    bands = {step.manifest.version: step.manifest.change_class or "first" for step in data.steps}
    order = {version: place for place, version in enumerate(bands)}
    draws: dict[tuple[str, str], list[TrendRow]] = {}
    for row in sorted((row for row in rows if row.version in order), key=lambda row: order[row.version]):
        draws.setdefault((row.draw, row.system), []).append(row)
    placed = _with_standings([pair for draw_rows in draws.values() for pair in _placed(draw_rows)])
    same_range = [(row, band) for row, band in placed if data.ranges[row.version].get(row.metric) == limits]
    if other_range := len(placed) - len(same_range):
        budget.left_out.append(f"{counted(other_range, 'score')} on another range, in the trend of {metric}. {EXPORT}")
    same_range.sort(key=lambda pair: pair[0].at, reverse=True)
    first = [run.system for run in (data.run, data.baseline and data.baseline.measured.run) if run]
    present = [row.system for row, _ in same_range]
    best = _best_first([row for row, _ in same_range], lower_is_better=data.contract.metrics[metric].better == "lower")
    systems = list(dict.fromkeys([*(name for name in first if name in present), *best[: COLOURS // 2], *present]))
    what = f"systems in the trend of {metric}, neither among the best nor the latest"
    systems = list(budget.take(systems, COLOURS, what, EXPORT))
    limit, what = MAX_POINTS // len(data.contract.ranges), f"scores in the trend of {metric}, the oldest"
    shown = budget.take([pair for pair in same_range if pair[0].system in systems], limit, what, EXPORT)
    if not shown:
        return None
    points = [
        Point(
            band=band,
            at=row.at,
            day=day_in(data.zone, row.at),
            system=row.system,
            estimate=row.estimate,
            lower=row.lower,
            upper=row.upper,
            style="restated" if row.label == "direct" and band != row.version else row.label,
            line=row.reason if row.label == "not_comparable" else "",  # another served model is another line
        )
        for row, band in shown
    ]
    scale = scale_of(data.contract, metric)
    title = f"{metric} over time ({scale.unit}), with 95% intervals"
    return trend(title, points, bands, scale, systems), list({id(row): row for row, _ in shown}.values())


def _best_first(rows: list[TrendRow], *, lower_is_better: bool) -> list[str]:
    """The systems by their latest score, those that are comparable first."""
    latest = {row.system: row for row in sorted(rows, key=lambda row: (row.label != "not_comparable", row.at))}

    def standing(row: TrendRow) -> tuple[bool, float]:
        score = (row.upper if lower_is_better else row.lower) if row.estimate is None else row.estimate
        return row.label == "not_comparable", score if lower_is_better else -score

    return [row.system for row in sorted(latest.values(), key=standing)]


def _with_standings(placed: list[tuple[TrendRow, str]]) -> list[tuple[TrendRow, str]]:
    """A system that has not run under a version, but is restated there, stands in its band by its latest score."""
    has_run = {(row.system, band) for row, band in placed if row.version == band}
    restated: dict[tuple[str, str], list[TrendRow]] = {}
    for row, _ in placed:
        if row.label in ("direct", "restated") and (row.system, row.version) not in has_run:
            restated.setdefault((row.system, row.version), []).append(row)
    # A line of restated scores stays where its runs were made. A single score is moved, and not drawn twice.
    moved = {id(rows[0]) for rows in restated.values() if len(rows) == 1}
    standings = [(max(rows, key=lambda row: row.at), version) for (_, version), rows in restated.items()]
    return [pair for pair in placed if id(pair[0]) not in moved] + standings


def _placed(rows: list[TrendRow]) -> list[tuple[TrendRow, str]]:
    """One draw's points, each with its band: every time that it was run, or else its first score.

    If the first is not comparable with the active version, the draw's best comparable score is plotted beside it.
    """
    measured = list({(row.version, row.label): row for row in rows if row.kind == "run"}.values()) or rows[:1]
    comparable = [row for row in rows if row.label != "not_comparable"]
    if measured[0].label != "not_comparable" or not comparable:
        return [(row, row.version) for row in measured]
    best = min(reversed(comparable), key=lambda row: (row.estimate is None, row.label == "bridged"))
    return [*((row, row.version) for row in measured), (best, measured[0].version)]


def waterfall(data: ReportData, metric: str) -> tuple[Chart | None, CompareRow] | None:
    movement = data.movement
    row = next((row for row in movement.rows if (row.metric, row.slice) == (metric, ALL)), None) if movement else None
    if not movement or not row:
        return None
    if not row.effects or row.candidate is None or row.raw is None or (data.gate and data.gate.carried):
        return None, row
    # A new metric has no old score, so its waterfall starts from the baseline's restated one.
    old = movement.candidate.version if row.baseline is None else movement.baseline.version
    before, redrawn = row.candidate - row.raw, 0.0
    gated = (
        next((one for one in data.gate.rows if (one.metric, one.slice) == (metric, ALL)), None) if data.gate else None
    )
    if gated and gated.n == row.n and gated.label != "bridged" and gated.effects and gated.candidate is not None:
        # The system's step is the gate's own, which may rest on several draws and have another interval.
        redrawn = tidy(gated.candidate - gated.effects.system - (row.candidate - row.effects.system))
        intervals = row.effect_intervals | {"system": (gated.lower or 0, gated.upper or 0)}
        effects = replace(row.effects, system=gated.effects.system)
        row = replace(row, candidate=gated.candidate, effects=effects, effect_intervals=intervals)
        if row.label == "direct":
            before, redrawn = before + redrawn, 0
    assert row.effects and row.candidate is not None
    start = f"baseline under {old}", before
    end = f"candidate under {movement.candidate.version}", row.candidate
    title = f"{metric}: from {movement.baseline.system} to {movement.candidate.system}"
    scale = covering(scale_of(movement, metric), before)
    lower = metric in movement.lower_is_better
    return charts.waterfall(title, start, row.effects, row, end, scale, lower_is_better=lower, redrawn=redrawn), row


def bridge_charts(step: Step) -> dict[str, Chart]:
    """Per metric, the first anchor whose score the change moved."""
    by_metric: dict[str, Chart] = {}
    if bridge := step.bridge:
        for row in bridge.rows:
            if row.slice == ALL and row.effects and row.raw and row.metric not in by_metric:
                scale = scale_of(bridge, row.metric)
                by_metric[row.metric] = charts.bridge_waterfall(row, scale, bridge.old_version, bridge.new_version)
    return by_metric
