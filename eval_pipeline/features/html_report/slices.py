"""Builds the report's table of intervals per slice, and its matrix of comparability labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from msgspec.structs import replace

from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.render.numbers import Scale
from eval_pipeline.core.render.svg import Axis, tag
from eval_pipeline.core.results.bridges import LabelRow
from eval_pipeline.core.results.releases import ADDED, GateRow
from eval_pipeline.core.results.scoring import CompareRow, ScoreRow
from eval_pipeline.features.html_report.charts import tick_row, whisker
from eval_pipeline.features.html_report.report_data import ReportData, SizeBudget, Step
from eval_pipeline.features.html_report.verdict import TONES, tone_of
from eval_pipeline.features.releases.gate_report import has_fallen, shown_label, shown_verdict

MAX_SLICES, MAX_CELLS, MAX_COLUMNS = 2500, 6000, 6
_WORST_FIRST = ("not_comparable", "bridged", "restated", "direct")


@dataclass(frozen=True)
class SliceLine:
    name: str
    score_row: ScoreRow
    compared: CompareRow | None
    gated: GateRow | None
    baseline: float | None  # under the candidate's contract, so that the columns subtract
    tone: str
    plot: Markup
    number: int | None  # by which the filters know it, if it is a slice of the suite
    regressed: int
    improved: int

    @property
    def finding(self) -> tuple[str, str] | None:
        """What the gate says of it, and the tone, where that matters."""
        if not (row := self.gated):
            return None
        if row.action == "report" and not row.blocks:
            return (shown_verdict(row), "none") if row.slice == ALL else None
        tone = "none" if row.no_baseline and not row.blocks else TONES[row.verdict]
        return (shown_verdict(row), tone) if row.required or row.verdict != "pass" else None

    @property
    def label(self) -> str:
        return shown_label(self.gated) if self.gated else self.compared.label if self.compared else "direct"

    @property
    def added(self) -> int:
        """The cases beside `n`, which have no baseline."""
        return self.gated.added if self.gated and not self.gated.no_baseline else 0

    def baseline_text(self, scale: Scale) -> str:
        """Changed cases leave a carried baseline's score only bounded."""
        bounds = self.gated.baseline_bounds if self.gated else None
        return scale.interval(*bounds) if bounds else scale.score(self.baseline)

    @property
    def is_own_score(self) -> bool:
        """Whether the score is the run's own, so that the run's interval belongs to it."""
        return self.number is not None and self.n == self.score_row.n and not (self.gated and self.gated.draws > 1)

    @property
    def n(self) -> int:
        """The gate leaves out a holdout's exposed cases, and the figures beside its verdict must too."""
        return self.gated.n if self.gated and self.gated.label != "bridged" else self.score_row.n

    @property
    def score(self) -> float | None:
        return self.gated.candidate if self.gated else self.score_row.estimate


@dataclass(frozen=True)
class SliceTable:
    lines: list[SliceLine]
    axis: Markup
    compares: bool


def slice_table(data: ReportData, metric: str, budget: SizeBudget) -> SliceTable | None:
    if not data.run:
        return None
    grader, ranges = data.contract.metrics[metric], data.contract.ranges
    scale, sign = Scale(grader.range, grader.unit), grader.sign
    score_rows = {row.slice: row for row in data.run.rows if row.metric == metric}
    compared = {row.slice: row for row in data.rows if row.metric == metric and row.n}
    if isinstance(added := compared.get(ADDED), GateRow):  # a row of the gate alone, whose cases are in no one slice
        counts = {"n": added.n, "effective_families": added.n, "missing": added.unscored}
        score_rows[ADDED] = replace(score_rows[ALL], slice=ADDED, system_error=0, grader_error=0, **counts)
    compares = any(row.lower is not None for row in compared.values())

    def urgency(name: str) -> tuple[bool, bool, bool, bool, float]:
        row = compared.get(name)
        gated, shown = row if isinstance(row, GateRow) else None, row if compares else score_rows[name]
        best = max(sign * (shown.lower or 0), sign * (shown.upper or 0)) if shown else 0
        blocks, required, fell = (gated.blocks, gated.required, has_fallen(gated)) if gated else (False,) * 3
        return name != ALL, not blocks, not (required or name == ADDED), not fell, best

    what, where = f"slices of {metric}, the least troubling", f"All are in: eval-pipeline show {data.run.id}"
    names = budget.take(sorted(score_rows, key=urgency), MAX_SLICES // len(ranges), what, where)
    plotted = [compared.get(name) if compares else score_rows[name] for name in names]
    required = (row if isinstance(row, GateRow) and row.required else None for row in plotted)
    limits = [-sign * row.allowed if row else None for row in required]
    ends = [end for row in plotted if row for end in (row.lower, row.upper)] + limits + [0.0] * compares
    axis = Axis.over((end for end in ends if end is not None), scale, 5)
    members = data.contract.cases.members
    numbers, moves = {name: number for number, name in enumerate(members)}, np.zeros(len(members[ALL]), np.int8)
    if flipped := data.flipped.get(metric):
        moves[flipped.places] = np.where(flipped.improved, 1, -1)
    lines = []
    for name, shown, limit in zip(names, plotted, limits, strict=True):
        row = compared.get(name)
        tone = tone_of(data, row) if row else "none"
        # A score under another contract is left out, since it cannot be subtracted from the candidate's.
        baseline = {"direct": row.baseline, "restated": row.restated_baseline}.get(row.label) if row else None
        gated = row if isinstance(row, GateRow) else None
        plot = Markup() if name == ADDED else _plot(axis, shown, tone, limit)
        flips = (int(np.sum(moves[members.get(name, [])] == way)) for way in (-1, 1))
        lines.append(SliceLine(name, score_rows[name], row, gated, baseline, tone, plot, numbers.get(name), *flips))
    return SliceTable(lines, tick_row(axis, signed=compares), compares)


def _plot(axis: Axis, row: CompareRow | ScoreRow | None, tone: str, limit: float | None) -> Markup:
    if row is None or row.lower is None or row.upper is None:
        return Markup()
    rules = {"zero": 0.0, "limit": limit} if isinstance(row, CompareRow) else {}
    marks = [tag("line", name, x1=axis.x(at), x2=axis.x(at), y2=24) for name, at in rules.items() if at is not None]
    estimate = row.delta if isinstance(row, CompareRow) else row.estimate
    marks.append(whisker(axis, estimate, row.lower, row.upper, "s0" if tone == "none" else tone, 12))
    return tag("svg", "chart", *marks, width="100%", height=24, aria_hidden="true")


@dataclass(frozen=True)
class Matrix:
    steps: Sequence[Step]
    rows: list[tuple[str, list[LabelRow | None]]]


def label_matrix(data: ReportData, metric: str, budget: SizeBudget) -> Matrix | None:
    """A row per slice and a column per change of version, the newest first."""
    steps = [step for step in reversed(data.steps) if any(row.metric == metric for row in step.labels)]
    if not steps:
        return None
    where = "See: eval-pipeline history --slices"
    shown = budget.take(steps, MAX_COLUMNS, f"changes of version in the labels of {metric}, the oldest", where)
    columns = [{row.slice: row for row in step.labels if row.metric == metric} for step in shown]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [(name, [column.get(name) for column in columns]) for name in names]
    rows.sort(key=lambda row: (row[0] != ALL, min(_WORST_FIRST.index(cell.label) for cell in row[1] if cell)))
    limit = MAX_CELLS // len(data.contract.ranges) // (len(shown) + 1)
    return Matrix(shown, list(budget.take(rows, limit, f"slices in the labels of {metric}, the most direct", where)))
