"""`freeze`: checks the draft and writes it, or with `--stage` its data or its graders alone, as the next version."""

import posixpath
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import cast, get_args

import msgspec

from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import EvalError, PlainError, some, suggest
from eval_pipeline.core.common.files import read_normalized, shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.calibration_sets import file_of
from eval_pipeline.core.contracts.case_files import LISTING
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.change_classes import CLASSES, next_version, objections, summarize
from eval_pipeline.core.contracts.changelog import changelog
from eval_pipeline.core.contracts.contract import DRAFT, Contract, Manifest
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.draft import check_thresholds
from eval_pipeline.core.contracts.environment import ENVIRONMENT, FROZEN_FILE
from eval_pipeline.core.contracts.fingerprints import draft_manifest
from eval_pipeline.core.contracts.snapshots import SETTINGS, cases_go_to_git, snapshot_folder, write_snapshot
from eval_pipeline.core.graders.grading import check_graders
from eval_pipeline.core.project.draft_edits import edits_drafts
from eval_pipeline.core.project.error_redaction import showing_errors
from eval_pipeline.core.project.pending_reasons import PENDING, using_reasons
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.project.proposals import propose, why_inseparable
from eval_pipeline.core.project.seal_holdout import refuse_copies, seal_draft
from eval_pipeline.core.results.authoring import DiffResult, FreezeResult, Proposal
from eval_pipeline.core.results.base import ChangeClass, Label
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.store.lasting import cleaned_by_git
from eval_pipeline.core.store.store import open_files
from eval_pipeline.core.tables.reader import Table, read_table
from eval_pipeline.features.authoring.private_files import (
    back_up_ignored,
    case_files_go_to_git,
    check_copies,
    ignore_draft,
)
from eval_pipeline.features.authoring.status import approve_step, first_run_step
from eval_pipeline.features.holdouts.copies import refuse_open_copies
from eval_pipeline.features.leakage.leakage import holdout_check
from eval_pipeline.features.releases.activate import candidates_to_rerun
from eval_pipeline.features.releases.gate_power import gate_power

CLAIMS = ("direction", "compatibility", "leakage", "reannotation")


@edits_drafts
def freeze(
    suite: str,
    *,
    reason: str,
    change_class: str | None = None,
    by: str | None = None,
    case_reasons: Mapping[str, str] | None = None,
    reasons_file: Path | str | None = None,
    stage: str | None = None,
    claims: Mapping[str, str] | None = None,
    project: Where = None,
) -> FreezeResult:
    """Snapshot the draft. Single cases may have their own reasons, by id or in a table of `id` and `reason`.

    `change_class` defaults to the one that the diff suggests. `stage` freezes only the draft's "data" or only its
    "graders". `claims` overrides what the proposal takes from the diff: `direction`, `compatibility`, `leakage` and
    `reannotation`.
    """
    target = Project.find(project).suite(suite)
    if suite.partition("@")[2] not in ("", DRAFT):
        raise PlainError(f"The version number follows from the class. Write: eval-pipeline freeze {target.name}")
    if not reason.strip():
        raise PlainError("--reason is empty. Say why this version exists; it goes into the changelog.")
    require_class(change_class)
    author, draft = target.project.person(by), target.draft
    _refuse_erased(target, draft)
    settings = read_normalized(target.folder / SETTINGS)
    if stage is not None:
        draft = _stage(target, stage)
        settings = b"# One stage of the draft, as it was understood.\n" + record_format.dump(draft.manifest.settings)
    manifest = msgspec.structs.replace(
        draft.manifest, version="1.0.0", reason=reason.strip(), author=author, created_at=record_format.now()
    )
    leakage_note = None
    if target.is_holdout:
        refuse_copies(target, draft)
        leakage_note = holdout_check(target, draft)
    ignored = check_copies(target, draft)
    in_git = cases_go_to_git(draft, ignored=bool(ignored))
    if draft.listed_files and not (in_git and case_files_go_to_git(target, draft)):
        manifest.case_files_in_store = True
    changes = summary = None
    if target.versions:
        parent = target.versions[-1]
        changes = target.diff(target.require_readable(target.load(parent)), draft)
        summary = summarize(changes)
        manifest.change_class = _checked_class(changes, summary, change_class)
        manifest.parent, manifest.parent_digest = parent.version, parent.digest
        manifest.version = next_version(parent.version, manifest.change_class, changes)
        summary.new = f"{target.name}@{manifest.version}"
    reasons = _gather_reasons(target, draft, summary, reasons_file, case_reasons or {})
    if changes and summary:
        stated = {"leakage": leakage_note.removeprefix("Leakage: ")} if leakage_note else {}
        manifest.proposal = _with_claims(propose(changes, summary, reasons), {**(claims or {}), **stated})
    elif claims:
        raise PlainError(f"The first version changes nothing, so it has no proposal. Leave out --{next(iter(claims))}.")

    if target.is_holdout:
        refuse_open_copies(target, draft.cases, [reason, *reasons.values(), *(claims or {}).values()])
    notes = [leakage_note, *seal_draft(target)] if leakage_note else []
    text = changelog(manifest, changes, reasons, in_git=in_git)
    target.store.create()
    ignored += ignore_draft(target, draft)
    back_up_ignored(target, ignored)
    pending = nullcontext() if stage == "graders" else using_reasons(target.folder, manifest.version)
    with target.store.files.holding(target.name), pending:
        keep = target.store.snapshot_parts(target.name)
        manifest = write_snapshot(target.folder, draft, manifest, text, settings, keep, in_git=in_git)
    if target.is_holdout:
        target.access.remember()
    notes += [] if in_git else [_storage_note(target, ignored)]
    notes += [_files_note(target)] if in_git and manifest.case_files_in_store else []
    notes += _notes(target, draft, manifest, changes, reasons, stage)
    name = f"{target.name}@{manifest.version}"
    return FreezeResult(
        suite=target.name,
        version=manifest.version,
        fingerprint=manifest.fingerprint,
        digest=manifest.digest,
        parent=manifest.parent,
        change_class=manifest.change_class,
        cases=manifest.cases,
        path=shown(snapshot_folder(target.folder, manifest.version)),
        diff=summary,
        proposal=manifest.proposal,
        outlook=gate_power(draft.spec, draft.cases),
        notes=notes,
        next_step=approve_step(name, draft) if manifest.parent else first_run_step(target),
    )


def require_class(change_class: str | None) -> None:
    if change_class is not None and change_class not in CLASSES:
        raise PlainError(f"'{change_class}' is not a change class. {suggest(change_class, CLASSES)}")


def _storage_note(suite: Suite, ignored: list[Path]) -> str:
    project, files = suite.project, suite.store.texts
    why = f"Git ignores {some(list(map(shown, ignored)))}, so it gets" if ignored else "Git gets"
    place = files.shown() if suite.is_holdout else files.shown("cases")
    note = f"{why} only the hashes of the cases. They are in {place}: back that up."
    if cleaned_by_git(project.root, project.sealed if suite.is_holdout else project.store_location):
        note += " `git clean -x` would delete it, so name a folder outside the repository."
    return note


def _files_note(suite: Suite) -> str:
    place = suite.store.files.shown(suite.store.snapshot_parts(suite.name).file_name(""))
    return (
        f"The cases' files are large or git ignores some, so the version has only their hashes. They are in {place}: "
        "back that up. Another clone needs the same store to run them."
    )


def _notes(
    suite: Suite, draft: Contract, manifest: Manifest, changes: Diff | None, reasons: dict[str, str], stage: str | None
) -> list[str]:
    notes = []
    if changes and (warning := why_inseparable(changes)):
        notes.append(f"{warning} {_undo_advice(suite, manifest, reasons)}")
    if stage and (rest := suite.diff(draft, suite.draft).components):
        notes.append(f"The rest of the draft ({', '.join(rest)}) is still to be frozen.")
    if manifest.change_class == "correction" and len(suite.activation_heads) < 2 and len(suite.baseline_heads) < 2:
        rerun = candidates_to_rerun(History(suite), suite.load(suite.active), suite.load(manifest))
        notes += ["\n  ".join(["Once this is active, these candidates must be run again:", *rerun])] if rerun else []
    return notes


def _refuse_erased(suite: Suite, draft: Contract) -> None:
    """An erased case can come back into the draft, as when a branch from before the erasure is merged."""
    for erasure in suite.erasures:
        (place,) = cells.positions(cells.texts([erasure.case]), draft.cases.id)
        erased_inputs = {tombstone.input for tombstone in erasure.tombstones.values()}
        if place >= 0 and draft.cases.input_hash[place].as_py() in erased_inputs:
            raise PlainError(
                f"The draft holds the case {erasure.case}, which was erased. Remove it: eval-pipeline erase "
                f'{suite.name} {argument(erasure.case)} --reason "…"'
            )


def _undo_advice(suite: Suite, manifest: Manifest, reasons: dict[str, str]) -> str:
    """Say how to take the version back. Its cases' reasons would be deleted with it, so they are saved aside."""
    advice = f"To do so, first delete {shown(snapshot_folder(suite.folder, manifest.version))}."
    if not reasons:
        return advice
    name = f"reasons/{suite.name}-{manifest.digest[:12]}.json"
    files = open_files(suite.project.local_folder)
    files.create()
    files.write(name, record_format.dump([{"id": case, "reason": why} for case, why in reasons.items()]))
    return f"{advice} Freeze the data with --reasons {argument(files.shown(name))}"


def _stage(suite: Suite, stage: str) -> Contract:
    if stage not in ("data", "graders") or not suite.versions:
        raise PlainError("--stage is data or graders, and needs an earlier version to take the other half from.")
    parent, draft = suite.load(suite.versions[-1]), suite.draft
    try:
        half = _partial_draft(suite.require_readable(parent), draft, stage)
        check_graders(half)
    except EvalError as error:
        raise PlainError(
            f"The draft's {stage} cannot be frozen alone, with the rest of {parent.name}. Try the other stage first. "
            f"The obstacle: {error}"
        ) from None
    if not suite.diff(parent, half).components:
        raise PlainError(f"The draft has the same {stage} as {parent.name}. Freeze it without --stage.")
    return half


def _with_claims(proposal: Proposal, claims: Mapping[str, str]) -> Proposal:
    choices = {"direction": ("up", "down", "none", "unknown"), "compatibility": get_args(Label)}
    for name, value in claims.items():
        if name not in CLAIMS:
            raise PlainError(f"A proposal has no '{name}'. {suggest(name, CLAIMS)}")
        if value not in choices.get(name, [value]):
            raise PlainError(f"'{value}' is no {name}. {suggest(value, choices[name])}")
    return msgspec.structs.replace(proposal, **claims)


def _checked_class(changes: Diff, summary: DiffResult, claimed: str | None) -> ChangeClass:
    if summary.suggested_class is None:
        raise PlainError(f"The draft is the same as {changes.old.name}, so there is nothing to freeze. Edit it first.")
    remedy = f"The diff suggests `--class {summary.suggested_class}`, and allows: {', '.join(summary.allowed_classes)}."
    chosen = cast(ChangeClass, claimed or summary.suggested_class)
    if objection := objections(changes)[chosen]:
        raise PlainError(f"The class '{chosen}' does not fit: {objection}. {remedy}")
    return chosen


@showing_errors()
def _gather_reasons(
    suite: Suite, draft: Contract, summary: DiffResult | None, file: Path | str | None, given: Mapping[str, str]
) -> dict[str, str]:
    """`given` overrides the file, which overrides the pending reasons. `summary` is None for a first version."""
    reasons = _read_reasons(file) | dict(given)
    if reasons:
        changed = set(summary.changed_ids() if summary else draft.cases.id.to_pylist())
        if unchanged := [case for case in reasons if case not in changed]:
            raise PlainError(
                f"A reason is given for {some(unchanged)}, which this version does not change. Check the ids."
            )
    return _pending_reasons(suite, set(summary.changed_ids())) | reasons if summary else reasons


def _pending_reasons(suite: Suite, changed: set[str]) -> dict[str, str]:
    """What `patch` and `drop` noted. A case that was changed back needs no reason."""
    path, reasons = suite.folder / PENDING, dict[str, list[str]]()
    if path.exists() and read_normalized(path).strip():
        for case, reason in _reason_rows(read_table(suite.folder, PENDING)):
            reasons.setdefault(case, []).append(reason)
    return {case: "; ".join(dict.fromkeys(given)) for case, given in reasons.items() if case in changed}


def _reason_rows(table: Table) -> list[tuple[str, str]]:
    ids = table.ids(table.require("id", "a header")).to_pylist()
    reasons = cells.as_text(table.columns[table.require("reason", "a header")]).to_pylist()
    return [(case, reason) for case, reason in zip(ids, reasons, strict=True) if reason.strip()]


def _read_reasons(file: Path | str | None) -> dict[str, str]:
    if file is None:
        return {}
    table = read_table(Path.cwd(), str(file), ["id", "reason"])
    table.refuse_repeats(table.ids(table.require("id", "a header")), "id", "Give each case one reason.")
    return dict(_reason_rows(table))


def _partial_draft(parent: Contract, draft: Contract, stage: str) -> Contract:
    """The draft's cases under the parent's graders, or the parent's cases under the draft's."""
    data, grading = (draft, parent) if stage == "data" else (parent, draft)
    if data.tombstones:
        raise EvalError("some of those cases have been erased.")
    spec = msgspec.structs.replace(
        parent.spec,
        **{name: getattr(data.spec, name) for name in ("cases", "schema", "slices", "weights", "population")},
        graders=grading.spec.graders,
        metrics=grading.spec.metrics,
        # A new `k` may need the new repeats.
        runner=(parent if grading.spec.metrics == parent.spec.metrics else grading).spec.runner,
        rubric=grading.spec.rubric,
        environment=data.spec.environment,
        calibration=grading.spec.calibration,
    )
    try:
        check_thresholds(spec, data.cases)
    except EvalError:  # they name a metric or slice that this half has renamed or removed
        spec = msgspec.structs.replace(spec, gate=draft.spec.gate)
        check_thresholds(spec, data.cases)
    _check_readable(grading, data.cases)
    files = {name: grading.sources[name] for entry in grading.manifest.graders.values() for name in entry.files}
    for side, path in ((grading, spec.rubric), (data, spec.schema)):
        files |= {name: content for name, content in side.sources.items() if path and name == posixpath.normpath(path)}
    files |= {file_of(metric): grading.sources[file_of(metric)] for metric in spec.calibration}
    files |= {LISTING: data.sources[LISTING]} if LISTING in data.sources else {}
    if spec.environment:  # it goes with the cases, whose columns it reads
        files |= {name: data.sources[name] for name in (FROZEN_FILE, *data.frozen_environment.code_files)}
    of_data = data.manifest.components
    hashes = grading.manifest.components | {name: of_data[name] for name in of_data.keys() & {"schema", ENVIRONMENT}}
    manifest = draft_manifest(draft.suite, spec, data.cases, grading.manifest.graders, hashes)
    return Contract(manifest, spec, files, lambda: data.cases, root=draft.root, case_files=draft.case_files)


def _check_readable(grading: Contract, cases: Cases) -> None:
    """Refuse a grader that reads a column which only the other half brings, since it would read as empty."""
    for name, grader in grading.spec.graders.items():
        if grader.scored_by == "code":
            pairs = [(grading.cases.column(column), cases.column(column)) for column in grader.columns_read]
        elif grader.scored_by in ("rule", "model"):
            pairs = list(zip(grader.reads(grading.cases), grader.reads(cases), strict=True))
        else:
            continue
        if any(cells.is_empty(after).any() and not cells.is_empty(before).any() for before, after in pairs):
            raise EvalError(f"the grader '{name}' reads a column that these cases leave empty.")
