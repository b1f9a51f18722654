"""What each asset shows in Dagster: its results as numbers that plot, its report, and its hashes."""

import base64
import datetime
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg
import msgspec

from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.change_classes import summarize
from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.render.comparison import label_matrix
from eval_pipeline.core.render.document import Document, to_markdown
from eval_pipeline.core.render.leaderboard import leaderboard_report
from eval_pipeline.core.render.numbers import PERCENT, Scale, covering, is_endless, scale_of
from eval_pipeline.core.render.svg import Chart
from eval_pipeline.core.results.base import Spending
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.leaderboard import Leaderboard
from eval_pipeline.core.results.nightly import NightResult
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.report import run_report
from eval_pipeline.features.authoring.report import diff_report
from eval_pipeline.features.bridges.report import bridge_report
from eval_pipeline.features.html_report import charts
from eval_pipeline.features.nightly.report import night_report
from eval_pipeline.features.releases.report import release_report
from eval_pipeline.orchestration.keys import snapshot_key

Metadata = dict[str, Any]
_OPENS_IN_A_DIALOG = 1000  # characters; Dagster squeezes shorter Markdown into a table's cell, which cuts it off


def report(document: Document) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(to_markdown(document).ljust(_OPENS_IN_A_DIALOG, "\n"))


def _image(chart: Chart) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(f"![chart](data:image/svg+xml;base64,{base64.b64encode(chart.standalone()).decode()})")


def event_link(key: dg.AssetKey, at: int | None) -> str:
    """The address of one materialisation. That of a partition would lead to whichever is its latest."""
    return f"/assets/{'/'.join(key.path)}?view=events&time={at}&asOf={at}"


def _links(links: dict[str, str]) -> Metadata:
    return {name: dg.MetadataValue.url(link) for name, link in links.items()}


def _numbers(values: dict[str, float | None]) -> Metadata:
    return {name: float(f"{value:.6g}") for name, value in values.items() if value is not None}


def _scores(prefix: str, scale: Scale, values: dict[str, float | None]) -> Metadata:
    """In the unit of the reports, which each key names."""
    known = {name: value for name, value in values.items() if value is not None and not is_endless(value)}
    unit = scale.unit.removeprefix("in ")
    return _numbers({f"{prefix}/{name} ({unit})": scale.number(value) for name, value in known.items()})


def _spending(result: Spending) -> Metadata:
    counts = {"system calls": result.calls.system, "judge calls": result.calls.judge}
    of_environment = {"simulated user calls": result.calls.user, "tool calls": result.calls.tool}
    usage = result.usage
    shares = {"system cost": usage.system_cost, "simulated user cost": usage.user_cost, "judge cost": usage.judge_cost}
    return counts | {name: n for name, n in of_environment.items() if n} | _numbers({"cost": usage.cost} | shares)


def of_snapshot(suite: Suite, manifest: Manifest) -> Metadata:
    contract, changes = suite.load(manifest), {}
    with suppress(EvalError):  # the parent is damaged, which its own asset shows
        diff = suite.parent_diff(contract)
        changes = {"changes": report(diff_report(summarize(diff)))} if diff else {}
    return {
        "snapshot": contract.name,
        "class": manifest.change_class or "first version",
        "reason": manifest.reason,
        "author": manifest.author,
        "cases": manifest.cases,
        **changes,
        "fingerprint": manifest.fingerprint,
        "digest": manifest.digest,
        "components": dg.MetadataValue.json(manifest.components),
    }


def of_run(result: RunResult) -> Metadata:
    details: Metadata = {}
    first = result.rows[0].metric
    for row in result.rows:
        if row.slice == ALL:
            scores = {"score": row.estimate, "lower": row.lower, "upper": row.upper}
            details |= _scores(row.metric, scale_of(result, row.metric), scores)
    for panel in result.panels:
        details |= _scores(panel.metric, PERCENT, {"disagreement": panel.disagreement})
    return details | {
        # Without failures or classes, since `erase` cannot reach a case's text in Dagster's database.
        "report": report(run_report(msgspec.structs.replace(result, failures=[], confusion=[]))),
        "chart": _image(charts.intervals([row for row in result.rows if row.metric == first], scale_of(result, first))),
        "snapshot": dg.MetadataValue.asset(snapshot_key(result.suite, result.version)),
        **_spending(result),
        "run": result.run,
        "draw": result.draw,
        "system identity": result.identity,
        "fingerprint": result.fingerprint,
        "digest": result.digest,
    }


def of_leaderboard(board: Leaderboard) -> Metadata:
    rows = [row for row in board.leaderboard if row.slice == ALL]
    details: Metadata = {"report": report(leaderboard_report(board))}
    for metric in board.ranges:
        details[f"{metric}/first"] = some([row.system for row in rows if (row.metric, row.rank) == (metric, 1)])
    for row in rows:
        details |= _scores(f"{row.system}/{row.metric}", scale_of(board, row.metric), {"score": row.estimate})
    return details | {"runs": dg.MetadataValue.json({row.system: row.run for row in rows}), "digest": board.digest}


def of_bridge(result: BridgeResult, links: dict[str, str]) -> Metadata:
    details: Metadata = {f"{row.metric}/label": row.label for row in result.labels if row.slice == ALL}
    for row in result.rows:
        if row.slice == ALL:
            scores = {
                "old, all cases": row.old_full,
                "old, shared cases": row.old_core,
                "new, shared cases": row.new_core,
                "new, added cases": row.added_only,
                "new, all cases": row.new_full,
                "shift, shared cases": row.shift,
                "shift/lower": row.lower,
                "shift/upper": row.upper,
            }
            effects = msgspec.structs.asdict(row.effects) if row.effects else {}
            scores |= {f"effect/{name}": value for name, value in effects.items() if value}
            details |= _scores(row.metric, covering(scale_of(result, row.metric), row.old_full), scores)
    if split := next((row for row in result.rows if row.slice == ALL and row.effects), None):
        details["chart"] = _image(
            charts.bridge_waterfall(split, scale_of(result, split.metric), result.old_version, result.new_version)
        )
    return details | {
        "report": report(bridge_report(result)),
        "labels": report(label_matrix(result.labels)),
        **_links(links),
        **_spending(result),
        "bridge": result.bridge,
        "old run": result.anchors[0].old_run,
        "new run": result.anchors[0].new_run,
        "old digest": result.old_digest,
        "new digest": result.new_digest,
    }


def of_release(release: Release, contract: Contract, links: dict[str, str]) -> Metadata:
    details: Metadata = {
        "decision": release.decision,
        "gate": release.verdict,
        "claim": release.claim,
        "decided by": release.by,
    }
    for row in release.rows:
        if row.slice == ALL:
            scores = {"baseline/carried" if row.carried else "baseline": row.baseline, "candidate": row.candidate}
            change = {"delta": row.delta, "delta/lower": row.lower, "delta/upper": row.upper}
            details |= _scores(row.metric, scale_of(contract, row.metric), scores | change)
    details["report"] = report(release_report(msgspec.to_builtins(release)))
    return details | {
        **_links(links),
        "candidate run": release.candidate.run.id,
        "baseline run": release.baseline.measured.run.id if release.baseline else "none",
        "record": release.id,
        "digest": release.digest,
    }


def of_night(night: NightResult, nights: list[NightResult], timezone: str) -> Metadata:
    details: Metadata = {f"{gate.system}/gate": gate.verdict for gate in night.gates}
    details |= {f"{gate.system}/claim": gate.claim for gate in night.gates}
    for row in night.rows:
        name = f"{row.system}/{row.metric}" + (f"/{row.version}" if row.version == night.next_version else "")
        scores = {"score": row.estimate, "lower": row.lower, "upper": row.upper}
        details |= _scores(name, scale_of(night, row.metric), scores)
    for drift in night.drift:
        details |= _scores(drift.metric, scale_of(night, drift.metric), {"judge drift": drift.delta})
    first, recent = night.rows[0].metric, [other for other in nights if other.at <= night.at][-90:]
    return details | {
        "report": report(night_report(night)),
        "chart": _image(charts.night_trend(recent, first, scale_of(night, first), ZoneInfo(timezone))),
        "ran at": dg.MetadataValue.timestamp(datetime.datetime.fromisoformat(night.at)),
        "late": night.late,
        "snapshot": dg.MetadataValue.asset(snapshot_key(night.suite, night.version)),
        **_spending(night),
        "bundle": night.bundle or "none",
        "commit": night.commit or "none",
        "night": night.night,
        "digest": night.digest,
    }
