"""What each asset shows in Dagster: its results as numbers that plot, its report, and its hashes."""

from typing import Any

import dagster as dg
import msgspec

from eval_pipeline.api.project import Suite
from eval_pipeline.contracts.classes import summarize
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.governance.decisions import Release
from eval_pipeline.records.results import BridgeResult, RunResult, Spending
from eval_pipeline.reports.comparisons import bridge_report
from eval_pipeline.reports.document import Document, to_markdown
from eval_pipeline.reports.releases import release_report
from eval_pipeline.reports.runs import run_report
from eval_pipeline.reports.versions import diff_report

Metadata = dict[str, Any]


def _report(document: Document) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(to_markdown(document))


def _numbers(prefix: str, values: dict[str, float | None]) -> Metadata:
    return {f"{prefix}{name}": float(value) for name, value in values.items() if value is not None}


def _spending(result: Spending) -> Metadata:
    counts = {"system calls": result.calls.system, "judge calls": result.calls.judge}
    return counts | _numbers("", {"cost": result.usage.cost})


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
    for row in result.rows:
        if row.slice == ALL:
            details |= _numbers(f"{row.metric}/", {"score": row.estimate, "lower": row.lower, "upper": row.upper})
    return details | {
        "report": _report(run_report(result)),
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
                "lower": row.lower,
                "upper": row.upper,
            }
            effects = msgspec.structs.asdict(row.effects) if row.effects else {}
            details |= _numbers(f"{row.metric}/", scores)
            details |= _numbers(f"{row.metric}/effect/", {name: value for name, value in effects.items() if value})
    return details | {
        "report": _report(bridge_report(result)),
        **_spending(result),
        "bridge": result.bridge,
        "old run": result.anchors[0].old_run,
        "new run": result.anchors[0].new_run,
        "old digest": result.old_digest,
        "new digest": result.new_digest,
    }


def of_release(release: Release) -> Metadata:
    details: Metadata = {"decision": release.decision, "gate": release.verdict, "decided by": release.by}
    for row in release.rows:
        if row.slice == ALL:
            details |= _numbers(f"{row.metric}/", {"delta": row.delta, "lower": row.lower, "upper": row.upper})
    return details | {
        "report": _report(release_report(msgspec.to_builtins(release))),
        "candidate run": release.candidate.run.id,
        "baseline run": release.baseline.measured.run.id if release.baseline else "none",
        "record": release.id,
        "digest": release.digest,
    }
