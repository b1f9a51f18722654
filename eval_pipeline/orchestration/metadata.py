"""What each asset shows in Dagster: its results as numbers that plot, its report, and its hashes."""

import base64
import datetime
from typing import Any
from urllib.parse import quote

import dagster as dg
import msgspec

from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.change_classes import summarize
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.render.comparison import label_matrix
from eval_pipeline.core.render.document import Document, to_markdown
from eval_pipeline.core.render.numbers import scale_of
from eval_pipeline.core.render.svg import Chart
from eval_pipeline.core.results.base import Spending
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.nightly import NightResult
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.report import run_report
from eval_pipeline.features.authoring.report import diff_report
from eval_pipeline.features.bridges.report import bridge_report
from eval_pipeline.features.html_report import charts
from eval_pipeline.features.nightly.report import night_report
from eval_pipeline.features.releases.report import release_report
from eval_pipeline.orchestration.keys import run_key, snapshot_key

Metadata = dict[str, Any]


def _report(document: Document) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(to_markdown(document))


def _image(chart: Chart) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(f"![chart](data:image/svg+xml;base64,{base64.b64encode(chart.standalone()).decode()})")


def _link(key: dg.AssetKey, partition: str) -> dg.UrlMetadataValue:
    return dg.MetadataValue.url(f"/assets/{'/'.join(key.path)}?view=partitions&partition={quote(partition, safe='')}")


def _numbers(prefix: str, values: dict[str, float | None]) -> Metadata:
    return {f"{prefix}{name}": float(f"{value:.6g}") for name, value in values.items() if value is not None}


def _spending(result: Spending) -> Metadata:
    counts = {"system calls": result.calls.system, "judge calls": result.calls.judge}
    of_environment = {"simulated user calls": result.calls.user, "tool calls": result.calls.tool}
    usage = result.usage
    shares = {"system cost": usage.system_cost, "simulated user cost": usage.user_cost, "judge cost": usage.judge_cost}
    return counts | {name: n for name, n in of_environment.items() if n} | _numbers("", {"cost": usage.cost} | shares)


def of_snapshot(suite: Suite, contract: Contract) -> Metadata:
    manifest, diff = contract.manifest, suite.parent_diff(contract)
    return {
        "snapshot": contract.name,
        "class": manifest.change_class or "first version",
        "reason": manifest.reason,
        "author": manifest.author,
        "approved": manifest.digest in suite.approved,
        "cases": manifest.cases,
        **({"changes": _report(diff_report(summarize(diff)))} if diff else {}),
        "fingerprint": manifest.fingerprint,
        "digest": manifest.digest,
        "components": dg.MetadataValue.json(manifest.components),
    }


def of_run(result: RunResult) -> Metadata:
    details: Metadata = {}
    first = result.rows[0].metric
    for row in result.rows:
        if row.slice == ALL:
            details |= _numbers(f"{row.metric}/", {"score": row.estimate, "lower": row.lower, "upper": row.upper})
    for panel in result.panels:
        details |= _numbers(f"{panel.metric}/", {"disagreement": panel.disagreement})
    return details | {
        # Without the failures, since `erase` cannot reach a case's text in Dagster's database.
        "report": _report(run_report(msgspec.structs.replace(result, failures=[]))),
        "chart": _image(charts.intervals([row for row in result.rows if row.metric == first], scale_of(result, first))),
        "snapshot": dg.MetadataValue.asset(snapshot_key(result.suite, result.version)),
        **_spending(result),
        "run": result.run,
        "draw": result.draw,
        "system identity": result.identity,
        "fingerprint": result.fingerprint,
        "digest": result.digest,
    }


def of_bridge(result: BridgeResult) -> Metadata:
    details: Metadata = {f"{row.metric}/label": row.label for row in result.labels if row.slice == ALL}
    for row in result.rows:
        if row.slice == ALL:
            scores = {
                "old": row.old_full,
                "new": row.new_full,
                "shift": row.shift,
                "shift/lower": row.lower,
                "shift/upper": row.upper,
            }
            effects = msgspec.structs.asdict(row.effects) if row.effects else {}
            details |= _numbers(f"{row.metric}/", scores)
            details |= _numbers(f"{row.metric}/effect/", {name: value for name, value in effects.items() if value})
    if split := next((row for row in result.rows if row.slice == ALL and row.effects), None):
        details["chart"] = _image(
            charts.bridge_waterfall(split, scale_of(result, split.metric), result.old_version, result.new_version)
        )
    anchor = result.anchors[0].name
    return details | {
        "report": _report(bridge_report(result)),
        "labels": _report(label_matrix(result.labels)),
        **{
            f"scores under {v}": _link(run_key(result.suite, v), anchor)
            for v in (result.old_version, result.new_version)
        },
        **_spending(result),
        "bridge": result.bridge,
        "old run": result.anchors[0].old_run,
        "new run": result.anchors[0].new_run,
        "old digest": result.old_digest,
        "new digest": result.new_digest,
    }


def of_release(release: Release) -> Metadata:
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
            details |= _numbers(f"{row.metric}/", scores | change)
    details["report"] = _report(release_report(msgspec.to_builtins(release)))
    for role, measured in (
        ("candidate", release.candidate),
        ("baseline", release.baseline and release.baseline.measured),
    ):
        if measured:
            details[role] = _link(run_key(release.suite, measured.run.version), measured.run.system)
    return details | {
        "candidate run": release.candidate.run.id,
        "baseline run": release.baseline.measured.run.id if release.baseline else "none",
        "record": release.id,
        "digest": release.digest,
    }


def of_night(night: NightResult, nights: list[NightResult]) -> Metadata:
    details: Metadata = {f"{gate.system}/gate": gate.verdict for gate in night.gates}
    details |= {f"{gate.system}/claim": gate.claim for gate in night.gates}
    for row in night.rows:
        name = f"{row.system}/{row.metric}/" + (f"{row.version}/" if row.version == night.next_version else "")
        details |= _numbers(name, {"score": row.estimate, "lower": row.lower, "upper": row.upper})
    for drift in night.drift:
        details |= _numbers(f"{drift.metric}/", {"judge drift": drift.delta})
    first, recent = night.rows[0].metric, [other for other in nights if other.at <= night.at][-90:]
    return details | {
        "report": _report(night_report(night)),
        "chart": _image(charts.night_trend(recent, first, scale_of(night, first))),
        "ran at": dg.MetadataValue.timestamp(datetime.datetime.fromisoformat(night.at)),
        "late": night.late,
        "snapshot": dg.MetadataValue.asset(snapshot_key(night.suite, night.version)),
        **_spending(night),
        "bundle": night.bundle or "none",
        "commit": night.commit or "none",
        "night": night.night,
        "digest": night.digest,
    }
