"""The text reports of `check`, `verify`, `history`, `show` and `sql`."""

import json

import msgspec

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.render.document import MOST_ROWS, Document, Heading, facts, table
from eval_pipeline.core.render.numbers import PERCENT, covering, minute, scales_of
from eval_pipeline.core.results.audit import (
    CaseHistory,
    CheckResult,
    HistoryResult,
    ShowResult,
    SqlResult,
    VerifyResult,
)
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.features.bridges.report import bridge_report
from eval_pipeline.features.releases.report import release_report


def verify_report(result: VerifyResult) -> Document:
    checked = ", ".join(counted(count, kind.removesuffix("s")) for kind, count in result.checked.items()) or "nothing"
    passed = "All that can be checked here verifies" if result.notes else "Everything verifies"
    title = passed if result.ok else f"DAMAGED: {counted(len(result.problems), 'problem')}"
    lines = [*(finding.problem for finding in result.problems), f"Checked {checked}.", *result.notes]
    return [Heading(title), "\n".join(lines)]


def check_report(result: CheckResult) -> Document:
    title = "Evals are in order" if result.ok else f"Eval check FAILED: {counted(len(result.problems), 'problem')}"
    lines = [finding.problem for finding in result.problems] or [f"Checked {some(result.suites)}."]
    rows = [(row.suite, row.system or "(the suite)", row.kind, row.detail) for row in result.triggers]
    document: Document = [Heading(title), "\n".join(lines)]
    if rows:
        document += [Heading("These changes call for a run"), *table(["suite", "system", "kind", "what"], rows, "llll")]
    elif result.ok:
        document.append("No change calls for a run.")
    return document


def history_report(result: HistoryResult) -> Document:
    if result.path:
        return [f"Wrote {result.path}: {counted(len(result.rows), 'score')} of {result.suite}."]
    sliced = any(row.slice != "all" for row in result.rows)
    title = result.suite + (f" as of {minute(result.as_of)} UTC" if result.as_of else "")
    latest = result.events[-MOST_ROWS:]
    events = [(minute(event.at), event.what, event.version, event.by, clipped(event.detail, 90)) for event in latest]
    scores = []
    for row in result.rows[-MOST_ROWS:]:
        # A score under another contract may be on another scale.
        scale = covering(scales_of(result).get(row.active_metric or row.metric, PERCENT), row.lower, row.upper)
        figures = scale.score(row.estimate) or "unscored", scale.interval(row.lower, row.upper)
        names = row.run, row.version, row.system, row.metric, row.slice * sliced
        scores.append((minute(row.at), *names, *figures, row.label))
    header = ["UTC", "run", "version", "system", "metric", "slice", "score", "95% interval", "against active"]
    cut = max(len(result.events), len(result.rows)) > MOST_ROWS
    return [
        Heading(title),
        f"Active version: {result.active or 'none'}. Baseline: {result.baseline or 'none'}",
        *table(["UTC", "what", "version", "by", ""], events, "lllll"),
        *table(header, scores, "llllllrrl"),
        *["Earlier entries are in --json, and every score is in --out FILE."] * cut,
    ]


def case_report(result: CaseHistory) -> Document:
    document: Document = []
    for row in result.rows:
        span = f"{row.version} until {row.until}" if row.until else f"since {row.version}"
        about = [
            ("reference", "" if row.reference is None else clipped(text_of(row.reference), 200)),
            ("by", f"{row.author}, {minute(row.at)} UTC: {row.reason}"),
            ("reviewed by", ", ".join(row.reviewers)),
            ("runs", some(row.runs)),
            ("releases", some(row.releases)),
        ]
        document += [Heading(f"{result.case}, {span}: {row.change}"), *facts(about)]
    return document


def record_report(result: ShowResult) -> Document:
    if result.kind == "release":
        return release_report(result.record)
    if result.kind == "bridge":
        return bridge_report(msgspec.convert(result.record, BridgeResult))
    return [json.dumps(result.record, indent=2, ensure_ascii=False)]


def sql_report(result: SqlResult) -> Document:
    if not result.rows:
        return [f"No rows. The columns are: {', '.join(result.columns)}"]
    numeric = [any(isinstance(row[name], int | float) for row in result.rows[:100]) for name in result.columns]
    rows = [[_cell(value) for value in row.values()] for row in result.rows]
    return table(result.columns, rows, "".join("r" if flag else "l" for flag in numeric))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "NULL" if value is None else clipped(text_of(value), 80) or " "
