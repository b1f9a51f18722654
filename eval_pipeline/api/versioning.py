"""`status`, `freeze`, `diff` and `approve`."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from eval_pipeline.api.bridging import bridge_calls
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.contracts.changelog import changelog
from eval_pipeline.contracts.classes import CLASSES, next_version, objections, summarize
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.diff import Diff
from eval_pipeline.contracts.manifest import DRAFT
from eval_pipeline.contracts.snapshots import CASES, read_line, snapshot_folder, write_snapshot
from eval_pipeline.governance.approval import check_reviewer, same_person
from eval_pipeline.governance.decisions import Approval
from eval_pipeline.records import cells, stored
from eval_pipeline.records.errors import EvalError, some, suggest
from eval_pipeline.records.files import shown
from eval_pipeline.records.results import (
    ApproveResult,
    ChangeClass,
    DiffResult,
    FreezeResult,
    StatusResult,
    SuiteStatus,
    VersionRow,
)
from eval_pipeline.records.tables import read_table
from eval_pipeline.store.records import BridgeHead, RunHead


def diff(old: str, new: str, *, project: Where = None) -> DiffResult:
    """The cases and components that differ between two versions, either of which may be `SUITE@draft`."""
    suite = Project.find(project).suite(old)
    return summarize(suite.diff(suite.contract(old), suite.contract(new)))


def freeze(
    suite: str,
    *,
    reason: str,
    change_class: str | None = None,
    by: str | None = None,
    case_reasons: Mapping[str, str] | None = None,
    reasons_file: Path | str | None = None,
    project: Where = None,
) -> FreezeResult:
    """Snapshot the draft. Single cases may have their own reasons, by id or in a table of `id` and `reason`."""
    found = Project.find(project).suite(suite)
    if suite.partition("@")[2] not in ("", DRAFT):
        raise EvalError(f"The version number follows from the class. Write: eval-pipeline freeze {found.name}")
    if not reason.strip():
        raise EvalError("--reason is empty. Say why this version exists; it goes into the changelog.")
    if change_class is not None and change_class not in CLASSES:
        raise EvalError(f"'{change_class}' is not a change class. {suggest(change_class, CLASSES)}")
    author, draft = found.project.person(by), found.draft
    if draft.spec.role == "holdout":
        raise EvalError(
            "suite.yaml, key 'role': a snapshot's cases go into git, where a holdout's must not, and this release "
            "cannot seal them. Use `role: regression`, in a repository that only those with access can read."
        )
    manifest = msgspec.structs.replace(
        draft.manifest, version="1.0.0", reason=reason.strip(), author=author, created_at=stored.now()
    )
    changes = summary = None
    if found.line:
        parent = found.line[-1]
        changes = found.diff(found.load(parent), draft)
        summary = summarize(changes)
        manifest.change_class = _checked_class(changes, summary, change_class)
        manifest.parent, manifest.parent_digest = parent.version, parent.digest
        manifest.version = next_version(parent.version, manifest.change_class, changes)
        summary.new = f"{found.name}@{manifest.version}"
    reasons = _read_reasons(reasons_file) | dict(case_reasons or {})
    _check_reasons(reasons, draft, summary)

    found.store.create()
    with found.store.files.holding(found.name):
        if len(read_line(found.folder)) != len(found.line):
            raise EvalError(f"Another freeze of {found.name} has just finished. Look at `eval-pipeline status` again.")
        manifest = write_snapshot(found.folder, draft, manifest, changelog(manifest, changes, reasons))
    found.store.cache_cases(found.name, manifest.files[CASES], draft.cases)
    name = f"{found.name}@{manifest.version}"
    return FreezeResult(
        suite=found.name,
        version=manifest.version,
        fingerprint=manifest.fingerprint,
        digest=manifest.digest,
        parent=manifest.parent,
        change_class=manifest.change_class,
        cases=manifest.cases,
        path=shown(snapshot_folder(found.folder, manifest.version)),
        diff=summary,
        next_step=_approve_step(name, draft) if manifest.parent else _first_run_step(found),
    )


def _checked_class(changes: Diff, summary: DiffResult, claimed: ChangeClass | None) -> ChangeClass:
    if summary.suggested_class is None:
        raise EvalError(f"The draft is the same as {changes.old.name}, so there is nothing to freeze. Edit it first.")
    remedy = f"The diff suggests `--class {summary.suggested_class}`, and allows: {', '.join(summary.allowed_classes)}."
    if claimed is None:
        raise EvalError(f"Say what kind of change this is (changed: {', '.join(summary.components)}). {remedy}")
    if objection := objections(changes)[claimed]:
        raise EvalError(f"The class '{claimed}' does not fit: {objection}. {remedy}")
    return claimed


def _read_reasons(file: Path | str | None) -> dict[str, str]:
    if file is None:
        return {}
    table = read_table(Path.cwd(), str(file), ["id", "reason"])
    ids = table.ids(table.require("id", "a header"))
    table.refuse_repeats(ids, "id", "Give each case one reason.")
    reasons = cells.as_text(table.columns[table.require("reason", "a header")]).to_pylist()
    return {case: reason for case, reason in zip(ids.to_pylist(), reasons, strict=True) if reason.strip()}


def _check_reasons(reasons: dict[str, str], draft: Contract, summary: DiffResult | None) -> None:
    if not reasons:
        return
    changed = set(draft.cases.id.to_pylist() if summary is None else summary.changed_ids())
    if strays := [case for case in reasons if case not in changed]:
        raise EvalError(f"A reason is given for {some(strays)}, which this version does not change. Check the ids.")


def approve(version: str, *, by: str | None = None, project: Where = None) -> ApproveResult:
    """Confirm a snapshot's class. Approving twice records nothing new."""
    suite = Project.find(project).suite(version)
    if version.partition("@")[2] in ("", DRAFT):
        example = f"{suite.name}@{suite.line[-1].version}" if suite.line else "SUITE@VERSION, once it is frozen"
        raise EvalError(f"Name the frozen version to approve, such as {example}.")
    snapshot, person = suite.contract(version), suite.project.person(by)
    manifest, changes = snapshot.manifest, suite.parent_diff(snapshot)
    approval = None
    if changes:
        check_reviewer(snapshot, person)
        given = [a for a in suite.decisions.all(Approval) if a.digest == manifest.digest and same_person(a.by, person)]
        approval = (
            given[0]
            if given
            else suite.decisions.record(
                Approval(
                    suite=suite.name,
                    version=manifest.version,
                    digest=manifest.digest,
                    by=person,
                    change_class=manifest.change_class,
                )
            )
        )
    return ApproveResult(
        suite=suite.name,
        version=manifest.version,
        digest=manifest.digest,
        change_class=manifest.change_class,
        author=manifest.author,
        reason=manifest.reason,
        by=person,
        diff=summarize(changes) if changes else None,
        path=shown(suite.decisions.path(approval)) if approval else None,
    )


def status(suite: str | None = None, *, project: Where = None) -> StatusResult:
    """How each suite's draft stands against its latest snapshot, and what to do next."""
    found = Project.find(project)
    if suite:
        return StatusResult(rows=[_status(found.suite(suite))])
    rows = []
    for name in found.suite_names():
        try:
            rows.append(_status(found.suite(name)))
        except EvalError as error:
            rows.append(SuiteStatus(suite=name, error=str(error)))
    return StatusResult(rows=rows)


def _status(suite: Suite) -> SuiteStatus:
    row, draft = SuiteStatus(suite=suite.name, changed=True), suite.draft
    if not suite.line:
        row.next_step = f'eval-pipeline freeze {suite.name} --reason "First version"'
        return row
    latest = [suite.load(manifest) for manifest in suite.line][-1]  # loading each one shows any that was edited
    row.active, row.latest = suite.active.version, latest.version
    row.versions = [
        VersionRow(
            version=m.version,
            change_class=m.change_class,
            cases=m.cases,
            approved=m.digest in suite.approved,
            reason=m.reason,
        )
        for m in suite.line
    ]
    summary = summarize(suite.diff(latest, draft))
    row.changed = summary.suggested_class is not None
    if row.changed:
        row.diff, row.suggested_class = summary, summary.suggested_class
        row.bridge_calls = bridge_calls(suite, latest, draft)
        row.next_step = f'eval-pipeline freeze {suite.name} --class {summary.suggested_class} --reason "…"'
    else:
        row.next_step = _next_step(suite, latest)
    return row


def _next_step(suite: Suite, latest: Contract) -> str:
    if waiting := next((manifest for manifest in suite.line if manifest.digest not in suite.approved), None):
        return _approve_step(f"{suite.name}@{waiting.version}", suite.load(waiting))
    if not suite.store.all(RunHead, suite.name):
        return _first_run_step(suite)
    bridged = {bridge.new_digest for bridge in suite.store.all(BridgeHead, suite.name)}
    if latest.manifest.change_class not in (None, "metadata") and latest.manifest.digest not in bridged:
        return f"eval-pipeline bridge {suite.name}@{latest.manifest.parent} {latest.name}"
    return f"eval-pipeline run {latest.name} --system SYSTEM, then compare two runs"


def _approve_step(name: str, contract: Contract) -> str:
    return f"eval-pipeline approve {name}" + (" (by someone else)" if contract.spec.review == "independent" else "")


def _first_run_step(suite: Suite) -> str:
    return f"eval-pipeline run {suite.name} --system NAME (as defined in {shown(suite.systems.path)})"
