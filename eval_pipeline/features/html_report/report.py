"""`report`: gathers a suite's scores and changelog, and writes them as one HTML file. No system or grader is called."""

from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.files import publish, read_normalized, shown
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.comparison.comparability import DIRECT
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.differences import dataset_changes, grader_changes
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.spec import Nightly
from eval_pipeline.core.project.decisions import Activation, Approval, Baseline, Calibration, Release
from eval_pipeline.core.project.git_ignored import keep_quotes_from_git
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.render.document import Document
from eval_pipeline.core.results.audit import ReportResult
from eval_pipeline.core.results.bridges import BridgeResult, LabelRow
from eval_pipeline.core.results.calibration import CalibrationResult
from eval_pipeline.core.runs.carried_run import baseline_run
from eval_pipeline.core.runs.case_table import is_sealed
from eval_pipeline.core.runs.comparison import Pair
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.leaderboard import suite_leaderboard
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.store.records import Bridge, GraderCheck
from eval_pipeline.features.audit.history import history_of
from eval_pipeline.features.audit.show import aggregates
from eval_pipeline.features.calibration.review_status import review_rows
from eval_pipeline.features.calibration.trials import calibrations
from eval_pipeline.features.html_report.flips import MAX_FLIPS, flipped_cases
from eval_pipeline.features.html_report.page import MAX_CHANGED, render_page
from eval_pipeline.features.html_report.report_data import ChangedCase, ReportData, Step
from eval_pipeline.features.html_report.subject import default_candidate, named_run
from eval_pipeline.features.nightly.settings import nightly_settings
from eval_pipeline.features.releases.abridge import whole_decision
from eval_pipeline.features.releases.baselines import require_approved_run
from eval_pipeline.features.releases.gate import gate_run, require_gate
from eval_pipeline.features.releases.gate_verdict import gate_draws


def report(
    suite: str, out: Path | str | None = None, *, candidate: str | None = None, project: Where = None
) -> ReportResult:
    """Write a suite's report as one HTML file, by default SUITE.html.

    `candidate` is a run, or a system's name. By default it is the latest whole run since the baseline's,
    other than a night's rerun of that.
    """
    target = Project.find(project).suite(suite)
    target.require_frozen("a report")
    if "@" in suite:
        raise PlainError(
            f"A report covers every version. Write: eval-pipeline report {target.name} --candidate {suite}/SYSTEM"
        )
    path = Path(out or f"{target.name}.html")
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise PlainError(f"--out {shown(path)} cannot hold a report. Name a file that ends in .html.")
    report_marker = f'"light dark">\n<title>{target.name}: '.encode()
    if out is None and path.exists() and report_marker not in read_normalized(path):
        raise PlainError(f"{shown(path)} exists, and is no report of {target.name}. Name another file with --out.")
    data = _gather(target, candidate)
    page = render_page(data)
    keep_quotes_from_git(target, path)
    publish(path, page.content)
    return ReportResult(
        suite=target.name,
        path=shown(path),
        bytes=len(page.content),
        verdict=data.gate.verdict if data.gate else None,
        summary=page.verdict.sentence,
        candidate=data.run.id if data.run and data.has_candidate else None,
        left_out=page.left_out,
    )


def _gather(suite: Suite, named: str | None) -> ReportData:
    active, history, baseline = suite.load(suite.active), History(suite), suite.baseline
    candidate = named_run(history, named) if named else default_candidate(history)
    shown_run = candidate or (BaselineRun(suite, baseline.measured) if baseline else None)
    contract = shown_run.contract if shown_run else active
    holdout = suite.is_holdout or is_sealed(contract)
    newest = max(active, contract, key=lambda one: suite.versions.index(one.manifest))
    releases = suite.decisions.all(Release)
    if holdout:
        releases = msgspec.convert(aggregates("release", msgspec.to_builtins(releases)), list[Release])
    data = ReportData(
        made_at=record_format.now(),
        zone=ZoneInfo((nightly_settings(suite) or Nightly()).timezone),
        contract=active if contract.manifest.fingerprint == active.manifest.fingerprint else contract,
        holdout=holdout,
        history=history_of(suite),
        ranges={manifest.version: suite.load(manifest).ranges for manifest in suite.versions},
        steps=_steps_of(suite, 0 if holdout else MAX_CHANGED),
        releases=releases,
        calibrations=_calibrations(suite),
        reviews=review_rows(suite, contract),
        baseline=baseline,
        run=msgspec.structs.replace(shown_run.run, rows=shown_run.rows) if shown_run else None,
        loaded=shown_run,
        leaderboard=suite_leaderboard(history, newest),
        problems=shown_run.run.problems if shown_run and not holdout else [],
    )
    if candidate and data.has_candidate:
        _add_comparison(data, history, candidate)
    return data


def _calibrations(suite: Suite) -> list[CalibrationResult]:
    """The recorded ones, and the latest of each grader and version on other labels. The newest comes last."""
    digests = {manifest.digest for manifest in suite.versions}
    checks = {
        (check.digest, check.result.grader, check.result.source): (check.created_at, check.result)
        for check in suite.store.all(GraderCheck, suite.name)
        if check.digest in digests
    }
    recorded = zip((record.at for record in suite.decisions.all(Calibration)), calibrations(suite), strict=True)
    return [result for _, result in sorted([*recorded, *checks.values()], key=lambda dated: dated[0])]


def _add_comparison(data: ReportData, history: History, candidate: LoadedRun) -> None:
    suite, baseline = history.suite, data.baseline
    outcome = None
    try:
        require_approved_run(candidate, "gate")
        require_gate(suite)
    except EvalError as error:
        data.ungated = str(error)
    else:
        outcome = gate_run(history, candidate, 0)
        data.gate = outcome.result
    if not baseline or (data.gate and data.gate.reason):  # where the gate refuses a difference, none is shown
        return
    compared = baseline_run(suite, baseline, candidate.contract)
    pair, mean_changes = Pair(history, compared, candidate), {}
    if outcome and outcome.result.rows:
        data.rows, gated = list(outcome.result.rows), candidate.under(data.contract)
        draws, pair = gate_draws(history, compared, gated, outcome.further, outcome.exposures, outputs=True)
        mean_changes = draws.mean_changes()
    elif candidate.run.whole:
        data.rows = [row for comparison in pair.comparisons for row in comparison.rows]
    if data.rows and not data.holdout:
        data.flips, data.flipped = flipped_cases(pair, MAX_FLIPS, mean_changes)
    for row in data.gate.rows if data.gate and data.holdout else ():
        row.failed_cases = []
    if candidate.run.whole:
        blessings = [decision for decision in suite.decisions.all(Baseline) if not decision.restated_from]
        of_this_draw = (decision for decision in blessings if decision.measured.draw.id == compared.draw.id)
        first = max(of_this_draw, key=lambda decision: decision.at, default=baseline)
        data.movement = Pair(history, BaselineRun(suite, first.measured), candidate).result(0)


def written_report(result: ReportResult) -> Document:
    """What the command prints."""
    size = f"{result.bytes / 1e6:.1f} MB" if result.bytes >= 1e6 else f"{result.bytes / 1e3:.0f} KB"
    lines = [f"Wrote {result.path} ({size}).", *(f"Left out: {note}" for note in result.left_out)]
    return [result.summary, "\n".join(lines)]


def _steps_of(suite: Suite, max_cases: int) -> list[Step]:
    """What each version changed, oldest first. Each lists at most `max_cases` of the cases that it changed."""
    approvals, activations = suite.decisions.all(Approval), suite.decisions.all(Activation)
    bridges = suite.store.all(Bridge, suite.name)
    steps = []
    for place, manifest in enumerate(suite.versions):
        reviewers = list(dict.fromkeys(approval.by for approval in approvals if approval.digest == manifest.digest))
        if not (diff := suite.parent_diff(suite.load(manifest))):
            steps.append(Step(manifest, reviewers))
            continue
        # The bridge from the nearest earlier version, and of those the latest.
        earlier = [version.digest for version in suite.versions[:place]]
        ending = [bridge for bridge in bridges if bridge.new_digest == manifest.digest and bridge.old_digest in earlier]
        stored = max(reversed(ending), key=lambda bridge: earlier.index(bridge.old_digest), default=None)
        bridge = msgspec.convert(stored.result, BridgeResult) if stored else None
        labelled = [decision for decision in activations if decision.digest == manifest.digest and decision.labels]
        activation = labelled[-1] if labelled else None
        if bridge:
            origin, labels = bridge.old_version, bridge.labels
        elif activation:
            origin, labels = activation.bridged_from or activation.previous, whole_decision(suite, activation).labels
        else:
            origin, labels = diff.old.version, _unbridged(diff)
        changes = dataset_changes(diff) + grader_changes(diff)
        changes += [f"the {part} changed" for part in ("thresholds", "notes", "metadata") if part in diff.components]
        steps.append(Step(manifest, reviewers, changes, *_cases(diff, max_cases), bridge, labels, origin))
    return steps


def _unbridged(diff: Diff) -> list[LabelRow]:
    contracts = ContractPair(diff, {})
    remedy = f"no bridge has run. Run: eval-pipeline bridge {diff.old.name} {diff.new.name}"
    return [
        LabelRow(
            metric=metric,
            slice=name,
            label="not_comparable" if change else "direct",
            reason=f"{change}; {remedy}" if change else DIRECT,
        )
        for metric in diff.new.metrics
        for name, change in zip(contracts.names, contracts.changes(metric), strict=True)
    ]


def _cases(diff: Diff, limit: int) -> tuple[list[ChangedCase], int]:
    old, new, proposal = diff.old.cases, diff.new.cases, diff.new.manifest.proposal
    modified = np.flatnonzero(diff.input_changed | diff.reference_changed | diff.metadata_changed)
    changes = []
    for place in modified[:limit]:
        parts = ["input edited"] if diff.input_changed[place] else []
        if diff.reference_changed[place]:
            sides = old.reference[diff.old_core[place]], new.reference[diff.new_core[place]]
            was, now = (clipped(cells.text_of(cells.decode_value(side.as_py())), 120) for side in sides)
            parts.append(f"reference: {was} → {now}")
        changes.append((new.id[diff.new_core[place]].as_py(), "; ".join(parts) or "metadata edited"))
    changes += [(case, "removed") for case in old.id.take(diff.removed[:limit]).to_pylist()]
    changes += [(case, "added") for case in new.id.take(diff.added[:limit]).to_pylist()]
    reasons = proposal.case_reasons if proposal else {}
    listed = [ChangedCase(case, change, reasons.get(case, "")) for case, change in changes[:limit]]
    return listed, len(modified) + len(diff.removed) + len(diff.added)
