"""`pool promote`: the accepted candidates join the draft as a dated batch."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, counted, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.load_cases import load_cases, read_case_table
from eval_pipeline.core.project.draft_edits import editing, edits_drafts
from eval_pipeline.core.project.git_ignored import refuse_copy
from eval_pipeline.core.project.pending_reasons import with_reasons
from eval_pipeline.core.project.project import Suite, Where
from eval_pipeline.core.results.pool import Candidate, PromoteResult
from eval_pipeline.core.store.pool import changing_pool, read_pool
from eval_pipeline.core.tables.dates import today
from eval_pipeline.core.tables.edit_rows import Change, appended
from eval_pipeline.features.pool.candidates import GrowingDraft, next_step

_FORMULA = re.compile(r"\s*(=|[-+@][\w.+*-]*[(|])")


@edits_drafts
def pool_promote(
    suite: str, *, batch: str | None = None, into: Path | str | None = None, project: Where = None
) -> PromoteResult:
    """Append the accepted candidates to the draft's case file, or to `into` if it has several.

    `batch` defaults to today's date. Each case's reason waits for the next freeze.
    """
    draft, label = GrowingDraft.find(suite, project), (batch or "").strip() or str(today())
    name, store = draft.suite.name, draft.suite.store
    if "accepted" not in (pool := read_pool(store, name)).counts():
        raise EvalError(f"The pool of {name} has no accepted candidate. First: {next_step(name, pool)}")
    with changing_pool(store, name) as pool:
        path, expired = _case_file(draft, into), set(pool.past_retention())
        accepted = [candidate for candidate in pool.candidates if candidate.state == "accepted"]
        chosen = [candidate for candidate in accepted if candidate.id not in expired]
        hashes = cells.texts([candidate.input_hash for candidate in chosen])
        in_draft = cells.positions(hashes, draft.cases.input_hash) >= 0
        new = [candidate for candidate, present in zip(chosen, in_draft, strict=True) if not present]
        if private := [candidate.id for candidate in new if candidate.from_ignored]:
            refuse_copy(draft.suite, f"the file that {some(private, 3)} came from", path)
        if new:
            _append(draft, path, new, label)
        for candidate in chosen:
            candidate.state = "promoted"
    notes = []
    if left_out := len(accepted) - len(chosen):
        notes.append(f"Left out as past retention: {counted(left_out, 'candidate')}. See `pool purge --expired`.")
    if in_draft.any():
        notes.append(f"The draft had {int(in_draft.sum()):,} of them already.")
    kind = " --class extension" if draft.suite.versions else ""
    step = f"eval-pipeline freeze {name}{kind} --reason {argument(f'Batch {label}')}"
    return PromoteResult(
        suite=name,
        batch=label,
        added=[candidate.id for candidate in new],
        path=shown(path),
        notes=notes,
        next_step=step if chosen else f"eval-pipeline pool purge {name} --expired",
    )


def _case_file(draft: GrowingDraft, into: Path | str | None) -> Path:
    files = [path for path in draft.table.files if into is None or path.resolve() == Path(into).resolve()]
    if len(files) != 1:
        listed = some([shown(path) for path in draft.table.files])
        raise EvalError(f"Say with --into which of the suite's case files takes the batch: {listed}.")
    return files[0]


def _append(draft: GrowingDraft, path: Path, new: list[Candidate], batch: str) -> None:
    rows = [_row(draft, candidate, batch) for candidate in new]
    if path.suffix.lower() in (".csv", ".tsv"):
        _refuse_formulas(path, new, rows)
    reasons = {case.id: f"{case.reason} (batch {batch}, accepted by {case.reviewed_by})" for case in new}
    contents = with_reasons(draft.suite.folder, reasons)  # first: a second try passes over cases that are there
    contents[path] = appended(path, rows, draft.spec.cases.header, draft.spec.cases.encoding)
    try:
        with editing(contents):
            _check_round_trip(draft, new)
    except EvalError as error:
        raise EvalError(
            f"Nothing was promoted, because the draft would not be valid with this batch. {error}"
        ) from None


def _row(draft: GrowingDraft, candidate: Candidate, batch: str) -> Change:
    source, roles = draft.spec.cases, draft.roles
    remedy = "Change that setting back, or reject the candidate and add its file again."
    row: dict[str, Any] = {roles["id"]: candidate.id} if "id" in roles and draft.table.find(roles["id"]) else {}
    row |= draft.input_cells(candidate.input, f"The candidate {candidate.id}", remedy)
    row |= {roles[role]: getattr(candidate, role) for role in ("reference", "family") if role in roles}
    lineage = [
        candidate.provenance.get("annotation"),
        candidate.reference_by and f"reference by {candidate.reference_by}",
        f"accepted by {candidate.reviewed_by} on {(candidate.reviewed_at or '')[:10]}",
    ]
    facts = candidate.provenance | {"annotation": "; ".join(map(cells.text_of, filter(None, lineage))), "batch": batch}
    if candidate.source_id:
        row[draft.column("source_id")] = candidate.source_id if "source" in draft.facts else None
    row = row | candidate.metadata | {column: facts.get(fact) for fact, column in draft.facts.items()}
    for name, separator in source.split.items():
        if isinstance(items := row.get(draft.column(name)), list):
            row[draft.column(name)] = separator.join(map(cells.text_of, items))
    return draft.table.as_written({column: value for column, value in row.items() if value is not None})


def _refuse_formulas(path: Path, new: list[Candidate], rows: list[Change]) -> None:
    """Refuse text that a spreadsheet would run. An apostrophe before it would become part of the case."""
    ids = [
        candidate.id
        for candidate, row in zip(new, rows, strict=True)
        if any(isinstance(value, str) and _FORMULA.match(value) for value in row.values())
    ]
    if ids:
        raise EvalError(
            f"In {shown(path)}, a spreadsheet program would run the text of {some(ids)} as a formula. Reject those, "
            "or keep the cases in a .jsonl file and name it in `cases.file`."
        )


def _check_round_trip(before: GrowingDraft, new: list[Candidate]) -> None:
    """Check that the draft loads, and reads the new cases as they were accepted."""
    suite = Suite(before.suite.project, before.suite.name)
    cases = suite.draft.cases
    if before.spec.cases.files:  # candidates have paths, where cases have their files' hashes
        cases = load_cases(
            replace(read_case_table(suite.folder, before.spec.cases), folder=None), before.spec, suite.frozen_cases
        )
    places = cells.positions(cells.texts([candidate.id for candidate in new]), cases.id)
    inputs, references = (cells.decode(column.take(np.maximum(places, 0))) for column in (cases.input, cases.reference))
    for candidate, place, given, reference in zip(new, places, inputs, references, strict=True):
        if place < 0 and before.spec.cases.where:
            raise EvalError(
                f"`cases.where` would leave {candidate.id} out. Add the candidates again with the columns that it "
                "asks for, as in `pool add --set COLUMN=VALUE`."
            )
        flattened = isinstance(candidate.reference, list | dict) and reference != candidate.reference
        if place < 0 or flattened or cells.text_of(given) != cells.text_of(candidate.input):
            raise EvalError(
                f"{before.table.name} would not give {candidate.id} back as it is. Name the columns that hold lists or "
                "objects in `cases.json`, or keep the cases in a .jsonl file."
            )
