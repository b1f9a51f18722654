"""From a user's table to cases: which column plays which role, and stable ids where there are none."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts.case_source import CaseSource
from eval_pipeline.contracts.cases import Cases
from eval_pipeline.contracts.families import Frozen
from eval_pipeline.contracts.graders import Numeric, ReferenceGrader
from eval_pipeline.contracts.provenance import inherited_families
from eval_pipeline.contracts.slices import slice_cells
from eval_pipeline.contracts.spec import SuiteSpec
from eval_pipeline.contracts.weights import case_weights
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.reading.decimals import has_commas
from eval_pipeline.records.reading.tables import Table, parse_nested, read_table


def read_case_table(folder: Path, source: CaseSource) -> Table:
    table = read_table(folder, source.file, source.header, source.encoding)
    table.parse_json(source.json or [], "cases.json")
    table.split(source.split, "cases.split")
    return table


def load_cases(table: Table, spec: SuiteSpec, versions: Frozen = tuple) -> Cases:
    source = spec.cases
    inputs = {name: table.require(name, "cases.input") for name in source.inputs}
    roles = {role: _role(table, source, role) for role in ("id", "reference", "family")}
    if not source.family and roles["family"] in (*inputs.values(), roles["reference"]):
        roles["family"] = None  # the question is about a plant's family, say, and groups nothing
    if roles["reference"] in inputs.values():
        raise EvalError(
            f"{table.name}: '{roles['reference']}' is both an input and the reference, so the system would see the "
            "answer. Take it out of `cases.input`."
        )
    if source.json is None and roles["reference"] and holds_lists(table, roles["reference"]):
        raise EvalError(
            f"{table.name}: every cell of '{roles['reference']}' looks like a list, which could be several right "
            f"answers or one answer with brackets. Under `cases:` add `json: [{roles['reference']}]` for lists, or "
            "`json: []` for text."
        )

    given = input_cells(table, inputs, several=not isinstance(source.input, str))
    input_hash = hash_each(given)
    if roles["id"]:
        ids = table.ids(roles["id"])
        table.refuse_repeats(ids, "id", "Give each case its own id.")
    else:
        table.refuse_repeats(given, "input", "Remove one, or add an id column to tell them apart.")
        ids = derived_ids(input_hash)

    columns = table.columns | _numeric_references(table, spec, roles["reference"])
    reference = cells.filled(cells.NULL, len(table))
    if roles["reference"]:
        column = columns[roles["reference"]]
        reference = pc.if_else(cells.is_empty(column), reference, column)
    family = ids
    if roles["family"]:
        named = pc.utf8_trim_whitespace(cells.as_text(table.columns[roles["family"]]))
        family = pc.if_else(pc.equal(named, ""), ids, named)
    family = inherited_families(table, ids, family, spec.provenance, versions)

    used = {*inputs.values(), *roles.values()}
    metadata = {name: column for name, column in columns.items() if name not in used}
    # Slices and weights may name a column as the file does, or by its role.
    extra = {}
    if spec.slices or spec.weights:
        by_role = {"id": cells.quote(ids), "input": given, "reference": reference, "family": cells.quote(family)}
        extra = {role: column for role, column in by_role.items() if not table.find(role)}
    visible = Table(table.name, table.files, table.columns | extra, table.file_of_row, table.row_numbers)

    unsorted = Cases(
        id=ids,
        input=given,
        reference=reference,
        family=family,
        metadata=cells.objects(metadata, len(table), skip_empty=True),
        slices=slice_cells(visible, spec.slices),
        weight=case_weights(visible, spec.weights),
        input_hash=input_hash,
    )
    return unsorted.take(cells.sort_order(ids))


def _role(table: Table, source: CaseSource, role: str) -> str | None:
    named: str | None = getattr(source, role)
    return table.require(named, f"cases.{role}") if named else table.find(role)


def _numeric_references(table: Table, spec: SuiteSpec, reference: str | None) -> dict[str, pa.Array]:
    """Points for the decimal commas in columns that graders read only as numbers with a point."""
    numeric: dict[str, bool] = {}
    for grader in spec.graders.values():
        reads = isinstance(grader, ReferenceGrader) and grader.needs_reference and (grader.reference or reference)
        if reads and (column := table.find(reads)):
            numeric[column] = numeric.get(column, True) and isinstance(grader, Numeric) and grader.decimal == "."
    # To such a grader 1,234 is a thousand, unless another cell shows that the column's commas are decimal.
    return {name: table.with_points(name) for name in numeric if numeric[name] and has_commas(table.columns[name])}


def input_cells(table: Table, inputs: dict[str, str], *, several: bool) -> pa.Array:
    columns = {name: table.columns[column] for name, column in inputs.items()}
    empty = {name: cells.is_empty(column) for name, column in columns.items()}
    if len(blank := np.flatnonzero(np.logical_and.reduce(list(empty.values())))):
        raise EvalError(
            f"{table.where(blank[0])}: the input ({', '.join(inputs.values())}) is empty. Fill it in, or drop the row."
        )
    if not several:
        return next(iter(columns.values()))
    # A sheet cannot tell null from "", so neither do we.
    nothing = pa.scalar(cells.EMPTY, cells.TEXT)
    return cells.objects({name: pc.if_else(empty[name], nothing, columns[name]) for name in columns}, len(table))


def case_inputs(table: Table, source: CaseSource) -> pa.Array:
    """Each row's input, in the file's order."""
    inputs = {name: table.require(name, "cases.input") for name in source.inputs}
    return input_cells(table, inputs, several=not isinstance(source.input, str))


def case_ids(table: Table, source: CaseSource) -> pa.Array:
    """Each row's id, in the file's order."""
    if column := _role(table, source, "id"):
        ids = table.ids(column)
    else:
        ids = derived_ids(hash_each(case_inputs(table, source)))
    table.refuse_repeats(ids, "id", "Give each case its own id.")
    return ids


def derived_ids(hashes: pa.Array) -> pa.Array:
    """Ids from content, which survive any reordering of the rows."""
    return cells.join("c-", pc.utf8_slice_codeunits(hashes, 0, 14))


def holds_lists(table: Table, column: str) -> bool:
    """Whether each filled cell of a sheet's column is a list written as text."""
    filled = table.columns[column].filter(~cells.is_empty(table.columns[column]))
    if not table.is_sheet or not pc.all(pc.starts_with(filled, '"[')).as_py():
        return False
    return all(parse_nested(text) is not None for text in cells.decode(filled))
