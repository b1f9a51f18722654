"""Accepting and rejecting candidates, by id or in a spreadsheet."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import EvalError, counted, suggest
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument, as_list
from eval_pipeline.core.project.git_ignored import keep_from_git
from eval_pipeline.core.project.project import Where
from eval_pipeline.core.results.base import Done
from eval_pipeline.core.results.pool import Candidate, CandidateState, ReviewResult
from eval_pipeline.core.store.pool import changing_pool, read_pool
from eval_pipeline.core.tables.reader import read_table
from eval_pipeline.core.tables.write_xlsx import fitted, write_sheet
from eval_pipeline.features.pool.candidates import GrowingDraft, by_ids, in_state, next_step
from eval_pipeline.features.pool.columns import reader_for
from eval_pipeline.features.pool.messages import messages_in

_DECISIONS: dict[str, CandidateState] = {
    **dict.fromkeys(("accept", "accepted", "yes", "y"), "accepted"),
    **dict.fromkeys(("reject", "rejected", "no", "n"), "rejected"),
}
_SHEET_COLUMNS = ("id", "input", "output", "similar_to", "reference", "decision", "reason")


class _Verdict(NamedTuple):
    id: str
    state: CandidateState
    reason: str
    texts: dict[str, Any]  # for `reference` and metadata columns
    where: str


def pool_accept(
    suite: str,
    ids: Sequence[str],
    *,
    reason: str,
    reference: Any = None,
    values: Mapping[str, Any] | None = None,
    by: str | None = None,
    project: Where = None,
) -> ReviewResult:
    """Accept candidates for the next batch. `values` fills in metadata columns."""
    draft, texts = GrowingDraft.find(suite, project), {} if reference is None else {"reference": reference}
    for name, value in (values or {}).items():
        if draft.column(name) not in draft.others:
            raise EvalError(f"--set '{name}': that is no metadata column of the suite. {suggest(name, draft.others)}")
        texts[draft.column(name)] = value
    return _record(draft, _same_verdict(ids, "accepted", reason, texts), by)


def pool_reject(
    suite: str, ids: Sequence[str], *, reason: str, by: str | None = None, project: Where = None
) -> ReviewResult:
    """Reject candidates. They stay in the pool, so that they are not proposed again."""
    return _record(GrowingDraft.find(suite, project), _same_verdict(ids, "rejected", reason, {}), by)


def _same_verdict(ids: Sequence[str], state: CandidateState, reason: str, texts: dict[str, Any]) -> list[_Verdict]:
    if not ids or not reason.strip():
        raise EvalError("Name the candidates, and say why with --reason.")
    names = dict.fromkeys(as_list(ids))
    return [_Verdict(name, state, reason.strip(), texts, name) for name in names]


def pool_export(suite: str, out: Path | str, *, state: str = "new", project: Where = None) -> Done:
    """Write candidates to .xlsx or .csv, for a reviewer to fill in `decision`, `reference` and `reason`."""
    draft, path = GrowingDraft.find(suite, project), Path(out).absolute()
    if path.exists():
        raise EvalError(f"{shown(path)} exists, and may hold someone's review. Name another file, or delete it.")
    chosen = in_state(read_pool(draft.suite.store, draft.suite.name), state)
    if not chosen:
        raise EvalError(f"The pool has no such candidates. See: eval-pipeline pool list {draft.suite.name} --state all")
    context = {
        "output": [_cell(candidate.output) for candidate in chosen],
        "similar_to": [candidate.similar_to or "" for candidate in chosen],
    }
    columns = {
        "id": [candidate.id for candidate in chosen],
        "input": [_readable(candidate.input) for candidate in chosen],
        **{name: texts for name, texts in context.items() if any(texts)},
        "reference": [_cell(candidate.reference) for candidate in chosen],
        **{name: [_cell(candidate.metadata.get(name)) for candidate in chosen] for name in _editable(draft)},
        **{name: [""] * len(chosen) for name in ("decision", "reason")},
    }
    keep_from_git([path])
    write_sheet(path, columns, choices={"decision": ["accept", "reject"]})
    return Done(
        message=f"Wrote {counted(len(chosen), 'candidate')} to {shown(path)}. Fill in decision (accept or reject), "
        "reference and reason.\n"
        f"Next: eval-pipeline pool review {draft.suite.name} --from {argument(shown(path))}",
        path=shown(path),
    )


def _editable(draft: GrowingDraft) -> list[str]:
    return [name for name in draft.others if name.casefold() not in _SHEET_COLUMNS]


def _cell(value: Any) -> str:
    return "" if value is None else cells.text_of(value)


def _readable(value: Any) -> str:
    if isinstance(value, list) and (turns := messages_in(value)):
        return "\n".join(f"{turn['role']}: {_cell(turn.get('content'))}" for turn in turns)
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_cell(item)}" for key, item in value.items())
    return _cell(value)


def pool_review(
    suite: str,
    source: Path | str,
    *,
    reason: str | None = None,
    by: str | None = None,
    encoding: str | None = None,
    project: Where = None,
) -> ReviewResult:
    """Record the decisions in a sheet from `pool_export`, all or none. `reason` is for the rows that give none."""
    draft = GrowingDraft.find(suite, project)
    table = read_table(Path.cwd(), str(source), _SHEET_COLUMNS, encoding)
    table.refuse_repeats(ids := table.ids(table.require("id", "a header")), "id", "Give each candidate one row.")
    table.require("decision", "a header")
    names = {name: column_name for name in (*_SHEET_COLUMNS, *_editable(draft)) if (column_name := table.find(name))}
    texts = {name: cells.as_text(table.columns[column_name]).to_pylist() for name, column_name in names.items()}
    verdicts = []
    for row, name in enumerate(ids.to_pylist()):
        given, where = {column: values[row] for column, values in texts.items()}, table.where(row)
        if not (decision := given["decision"].strip().lower()):
            continue
        if decision not in _DECISIONS:
            raise EvalError(f"{where}: '{decision[:40]}' is no decision. Write accept or reject, or leave it empty.")
        if not (why := given.get("reason", "").strip() or (reason or "").strip()):
            raise EvalError(f"{where}: there is no reason. Write one, or pass --reason TEXT for all such rows.")
        edits = {column: given[column] for column in ("reference", *_editable(draft)) if column in given}
        verdicts.append(_Verdict(name, _DECISIONS[decision], why, edits, where))
    if not verdicts:
        raise EvalError(f"{table.name}: no row has a decision. Write accept or reject in that column, and save.")
    result = _record(draft, verdicts, by, dict(zip(ids.to_pylist(), texts.get("input", ()), strict=False)))
    result.undecided = len(table) - len(verdicts)
    return result


def _record(
    draft: GrowingDraft, verdicts: list[_Verdict], by: str | None, shown_inputs: Mapping[str, str] | None = None
) -> ReviewResult:
    suite, person, now = draft.suite, draft.suite.project.person(by), record_format.now()
    readers = {name: reader_for(draft.table.columns[name]) for name in draft.others}
    readers["reference"] = reader_for(draft.cases.reference)
    graders = draft.spec.graders.values()
    needs_reference = any(grader.needs_reference and not grader.reference_column for grader in graders)
    ids = [verdict.id for verdict in verdicts]
    in_draft = cells.positions(cells.texts(ids), draft.cases.id) >= 0
    with changing_pool(suite.store, suite.name) as pool:
        for verdict, candidate, is_case in zip(verdicts, by_ids(suite.name, pool, ids), in_draft, strict=True):
            if is_case and candidate.state == "promoted":
                raise EvalError(f"{verdict.where}: this is a case of the draft now. Change it with `patch` or `drop`.")
            if verdict.state == "accepted":
                _refuse_edited_input(verdict, candidate, (shown_inputs or {}).get(candidate.id))
            for name, text in verdict.texts.items():
                old = candidate.reference if name == "reference" else candidate.metadata.get(name)
                if isinstance(text, str) and _is_unchanged(text, _cell(old)):
                    continue
                new = readers[name](_without_guard(text) if shown_inputs is not None else text)
                if name == "reference":
                    candidate.reference, candidate.reference_by = new, person
                else:
                    candidate.metadata[name] = new
            if verdict.state == "accepted" and needs_reference and candidate.reference is None:
                remedy = "Pass --reference VALUE." if shown_inputs is None else "Fill it in."
                raise EvalError(f"{verdict.where}: there is no reference, and the suite's graders need one. {remedy}")
            candidate.state, candidate.reason = verdict.state, verdict.reason
            candidate.reviewed_by, candidate.reviewed_at = person, now
    return ReviewResult(
        suite=suite.name,
        accepted=[verdict.id for verdict in verdicts if verdict.state == "accepted"],
        rejected=[verdict.id for verdict in verdicts if verdict.state == "rejected"],
        undecided=0,
        next_step=next_step(suite.name, pool),
    )


def _refuse_edited_input(verdict: _Verdict, candidate: Candidate, text: str | None) -> None:
    """Refuse an edited input, or a name that a reviewer took out of the sheet would still reach git."""
    if text and _words(text) not in map(_words, (whole := _readable(candidate.input), fitted(whole))):
        raise EvalError(
            f"{verdict.where}: the input is not that of {candidate.id}, and a review cannot change it. If you edited "
            "it, reject this row and add the new text with `pool add`. If not, clear the cell."
        )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _is_unchanged(text: str, old: str) -> bool:
    return any(form.replace("\r\n", "\n") in (text, _without_guard(text)) for form in (old, fitted(old)))


def _without_guard(text: str) -> str:
    """Remove the apostrophe that keeps a CSV cell from being read as a formula."""
    return re.sub(r"^'(?=\s*[=+@-])", "", text)
