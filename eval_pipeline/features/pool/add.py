"""`pool add`: reading candidates from files or traces, redacting them, and dropping the duplicates."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.core.common import cells, git, record_format
from eval_pipeline.core.common.errors import EvalError, counted
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.contracts.leakage_settings import Leakage
from eval_pipeline.core.contracts.load_cases import derived_ids
from eval_pipeline.core.contracts.provenance import DATES
from eval_pipeline.core.project.draft_files import refuse_sealed
from eval_pipeline.core.project.project import Where
from eval_pipeline.core.results.pool import Candidate, Duplicate, IntakeResult
from eval_pipeline.core.store.pool import Pool, changing_pool
from eval_pipeline.core.tables.dates import Order
from eval_pipeline.core.tables.reader import Table
from eval_pipeline.features.leakage.search.duplicates import Repeat, find_repeats
from eval_pipeline.features.pool import traces
from eval_pipeline.features.pool.candidates import GrowingDraft, next_step
from eval_pipeline.features.pool.columns import CandidateColumns, find_columns, reader_for
from eval_pipeline.features.pool.messages import messages_in
from eval_pipeline.features.pool.personal_data import Redaction, Scanner, pseudonym


class _NewRow(NamedTuple):
    number: int  # in the table that was read
    candidate: Candidate
    other_input: Any  # the raw input if the candidate's is redacted, and the other way round; never stored
    personal_data: Counter[str]
    shortened: bool


def pool_add(
    suite: str,
    source: Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    values: Mapping[str, str] | None = None,
    redact: bool = True,
    regions: Sequence[str] = (),
    near: float | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    project: Where = None,
) -> IntakeResult:
    """Add the rows of a file or glob to a suite's pool.

    `columns` gives the column or path for `input`, `reference`, `family`, `output`, a fact of provenance or a metadata
    column, and `values` one value for all rows. `near` also drops what shares that much of its words with another.
    """
    if near is not None and not 0 < near <= 1:
        raise EvalError("--near is a share of words above 0 and up to 1, such as 0.9.")
    if dates not in (None, *get_args(Order)):
        raise EvalError("--dates is day-first or month-first.")
    draft, scanner = GrowingDraft.find(suite, project), Scanner(regions)
    refuse_sealed(draft.suite.project, Path.cwd(), str(source))
    table = traces.read_traces(Path.cwd(), str(source), [*draft.spec.cases.header, *(columns or {}).values()], encoding)
    found_columns = find_columns(draft, table, columns or {}, values or {}, cast(Order | None, dates))
    rows = list(_candidates(draft, table, found_columns, scanner, redact))
    if not rows:
        raise EvalError(
            f"{table.name}: no row has an input like the suite's, such as text or a user's message. Name where it is "
            "with a path, as in --input input.question."
        )
    _join_parents_families(draft, table, rows)
    with changing_pool(draft.suite.store, draft.suite.name) as pool:
        added, duplicates = _drop_duplicates(draft, pool, table, rows, near)
        personal_data = sum((row.personal_data for row in added), Counter[str]())
        for row in added:
            _redact_family(row.candidate, scanner, pool.salt if redact else None, personal_data)
            pool.candidates.append(row.candidate)
    return IntakeResult(
        suite=draft.suite.name,
        read=len(table),
        added=[row.candidate.id for row in added],
        duplicates=duplicates,
        similar=sum(bool(row.candidate.similar_to) for row in added),
        without_input=len(table) - len(rows),
        personal_data=dict(personal_data.most_common()),
        redacted=redact,
        columns=found_columns.read_as,
        notes=_notes(draft, found_columns, added) if added else [],
        next_step=next_step(draft.suite.name, pool),
    )


def _notes(draft: GrowingDraft, columns: CandidateColumns, added: list[_NewRow]) -> list[str]:
    notes = []
    if shortened := sum(row.shortened for row in added):
        notes.append(
            f"The suite's inputs are text, so of {counted(shortened, 'longer chat')} only the last question is kept."
        )
    if "origin" in draft.facts.keys() - columns.facts.keys():
        notes.append("Their origin is recorded as production. For other files, pass --set origin=written or synthetic.")
    return [*notes, "Names and street addresses are not detected. Look for them as you review."]


def _read_rows(
    draft: GrowingDraft, table: Table, columns: CandidateColumns
) -> Iterator[tuple[int, dict[str, Any], bool]]:
    """For each row with an input: its number, its fields as a candidate has them, and whether a chat was shortened."""
    input_columns = {name: draft.table.columns[draft.column(name)] for name in columns.inputs}
    shapes = {name: traces.shape_of(column) for name, column in input_columns.items()}
    readers = {name: reader_for(column) for name, column in input_columns.items()}
    readers |= {name: reader_for(draft.table.columns.get(name)) for name in columns.others}
    read_reference = reader_for(draft.cases.reference)
    parts = (columns.inputs, columns.roles, columns.facts, columns.others)
    rows = zip(*(cells.decode(cells.objects(part, len(table), skip_empty=True)) for part in parts), strict=True)
    for number, (given, roles, facts, others) in enumerate(rows):
        fitted = {name: traces.fitted_input(given.get(name), shape) for name, shape in shapes.items()}
        inputs = {name: readers[name](fit.input) for name, fit in fitted.items()}
        wrong_shape = any(inputs[name] is None and isinstance(given.get(name), dict | list) for name in inputs)
        # A sheet that was pasted from a chat ends with the fence that closed it.
        if wrong_shape or all(value in (None, "```") for value in inputs.values()):
            continue
        inputs = {name: "" if value is None else value for name, value in inputs.items()}
        output = roles.get("output")
        if turns := messages_in(output):
            output = turns[-1].get("content") or output
        chat_answer = next((fit.answer for fit in fitted.values() if fit.answer), None)
        fields = {
            "input": next(iter(inputs.values())) if isinstance(draft.spec.cases.input, str) else inputs,
            "reference": read_reference(roles.get("reference")),
            "output": output or chat_answer,
            "metadata": {name: readers[name](value) for name, value in others.items()},
            "provenance": {"source": table.files[table.file_of_row[number]].name, "origin": "production"} | facts,
            "source_id": cells.text_of(roles["id"]) if "id" in roles else None,
            "family": cells.text_of(roles.get("family", "")).strip() or None,
        }
        yield number, fields, any(fit.shortened for fit in fitted.values())


def _candidates(
    draft: GrowingDraft, table: Table, columns: CandidateColumns, scanner: Scanner, redact: bool
) -> Iterator[_NewRow]:
    """Each row as a candidate, still without its id. Its family, dates and parent are not redacted."""
    now, ignored = record_format.now(), set(git.ignored(draft.suite.project.root, table.files))
    for number, raw, shortened in _read_rows(draft, table, columns):
        family, facts = raw.pop("family"), raw["provenance"]
        exact_facts = {fact: facts.pop(fact) for fact in (*DATES, "parent") if fact in facts}
        personal_data = Counter[str]()
        redacted = Redaction(scanner).of_row(raw, personal_data, table, number)
        fields, other = (redacted, raw) if redact else (raw, redacted)
        candidate = Candidate(id="", input_hash="", added_at=now, family=family, **fields)
        candidate.provenance |= exact_facts
        candidate.from_ignored = table.files[table.file_of_row[number]] in ignored
        yield _NewRow(number, candidate, other["input"], personal_data, shortened)


def _join_parents_families(draft: GrowingDraft, table: Table, rows: list[_NewRow]) -> None:
    derived = [row for row in rows if "parent" in row.candidate.provenance]
    parents = [cells.text_of(row.candidate.provenance["parent"]).strip() for row in derived]
    for row, place in zip(derived, cells.positions(cells.texts(parents), draft.cases.id), strict=True):
        if place >= 0:
            row.candidate.family = str(draft.cases.family[place])
        elif not row.candidate.family:
            raise EvalError(
                f"{table.where(row.number)}: the parent is no case of {draft.suite.name}. Check the id. If the parent "
                "is kept elsewhere, give this row its family."
            )


def _redact_family(candidate: Candidate, scanner: Scanner, salt: str | None, personal_data: Counter[str]) -> None:
    """Count the personal data in a family's name and, given a `salt`, replace the name by a pseudonym."""
    if candidate.family and "parent" not in candidate.provenance and (spans := scanner.spans(candidate.family)):
        personal_data.update(span.kind for span in spans)
        candidate.family = pseudonym(candidate.family, salt) if salt else candidate.family


def _drop_duplicates(
    draft: GrowingDraft, pool: Pool, table: Table, rows: list[_NewRow], near: float | None
) -> tuple[list[_NewRow], list[Duplicate]]:
    """Compare each row with the suite, the pool and the rows before it. Return those to add, and the duplicates."""
    cases, new = draft.cases, [row.candidate for row in rows]
    inputs = cells.encode([candidate.input for candidate in new])
    hashes, other_hashes = hash_each(inputs), hash_each(cells.encode([row.other_input for row in rows]))
    for candidate, name, input_hash in zip(new, derived_ids(hashes).to_pylist(), hashes.to_pylist(), strict=True):
        candidate.id, candidate.input_hash = name, input_hash
    # A place counts through the suite's cases, then the pool's candidates, then these rows.
    ids = cells.concat([cases.id, cells.texts([candidate.id for candidate in pool.candidates + new])])
    all_hashes = cells.concat([cases.input_hash, cells.texts([c.input_hash for c in pool.candidates]), hashes])
    known_inputs = cells.concat([cases.input, cells.encode([candidate.input for candidate in pool.candidates])])
    repeats = find_repeats(known_inputs, inputs, near or (draft.spec.leakage or Leakage()).threshold)
    # A case keeps its id when its input is corrected, and may have been stored with or without its personal data.
    keys = ((hashes, all_hashes), (other_hashes, all_hashes), (ids[len(known_inputs) :], ids))
    first_equal = np.min([np.asarray(pc.index_in(key, among).fill_null(len(ids))) for key, among in keys], axis=0)
    erased_hashes = cells.texts(pool.erased)
    erased = cells.is_in(hashes, erased_hashes) | cells.is_in(other_hashes, erased_hashes)

    added, duplicates = [], []
    for index, row in enumerate(rows):
        repeat = repeats[index]
        if first_equal[index] < len(known_inputs) + index:
            repeat = Repeat(int(first_equal[index]), "exact", 1.0)
        elif "parent" in row.candidate.provenance:
            repeat = None  # it is meant to be like its parent
        if erased[index]:
            duplicate = Duplicate(place=table.where(row.number), of=None, among="erased", kind="exact", similarity=1)
            duplicates.append(duplicate)
        elif repeat and (repeat.kind != "near" or near):
            place, kind, similarity = repeat
            where, among = table.where(row.number), _among(place - len(cases), pool)
            duplicates.append(Duplicate(place=where, of=str(ids[place]), among=among, kind=kind, similarity=similarity))
        else:
            row.candidate.similar_to = str(ids[repeat.place]) if repeat else None
            added.append(row)
    return added, duplicates


def _among(place_in_pool: int, pool: Pool) -> Literal["suite", "pool", "rejected", "batch"]:
    if place_in_pool < 0:
        return "suite"
    if place_in_pool >= len(pool.candidates):
        return "batch"
    return "rejected" if pool.candidates[place_in_pool].state == "rejected" else "pool"
