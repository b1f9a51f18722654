"""From a user's table to cases: which column plays which role, and stable ids where there are none.

Each case's slices and weight are decided here too, and frozen with the cases.
"""

from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.conditions import refuse_empty_flags, rows_where
from eval_pipeline.core.contracts.find_case_files import NamedFiles, name_files
from eval_pipeline.core.contracts.provenance import FACTS, EarlierCases, inherited_families
from eval_pipeline.core.contracts.spec import Slice, SuiteSpec, Weights
from eval_pipeline.core.contracts.spellings import Spellings
from eval_pipeline.core.results.case_scores import Floats
from eval_pipeline.core.tables import limits
from eval_pipeline.core.tables.column_paths import is_within, parse_nested
from eval_pipeline.core.tables.decimals import has_commas
from eval_pipeline.core.tables.reader import Table, read_table

BLANK = "(empty)"


def read_case_rows(folder: Path, source: CaseSource) -> Table:
    """Every row of the case files, whether or not `cases.where` makes it a case."""
    table = read_table(folder, source.file, source.header, source.encoding)
    table.folder = folder
    table.parse_json(source.json or [], "cases.json")
    table.split(source.split, "cases.split")
    return without_blank_lines(table)


def without_blank_lines(table: Table) -> Table:
    if not table.is_lines:
        return table
    filled = [~cells.matches(column, r'^"(\s|\\[rt])*"$') for column in table.columns.values()]
    if not len(rows := np.flatnonzero(np.logical_or.reduce(filled))):
        raise EvalError(f"{table.name} has only blank lines. Write a case on each line, or name another file.")
    return table.take(rows)


def read_case_table(folder: Path, source: CaseSource, *, check_spelling: bool = False) -> Table:
    return only_cases(read_case_rows(folder, source), source, check_spelling=check_spelling)


def only_cases(table: Table, source: CaseSource, *, check_spelling: bool = False) -> Table:
    """The rows that meet `cases.where`. Each keeps its number, by which it is edited."""
    if source.where is None:
        return table
    members = rows_where(table, source.where, "cases.where", _spellings(table, source) if check_spelling else None)
    refuse_empty_flags(table, source.where, "cases.where", members)
    return table.take(np.flatnonzero(members))


def _spellings(table: Table, source: CaseSource) -> Spellings:
    return Spellings(table, {table.find(name) or name for name in source.case_sensitive})


def load_cases(
    table: Table,
    spec: SuiteSpec,
    versions: EarlierCases = tuple,
    *,
    check_spelling: bool = False,
    files: NamedFiles | None = None,
) -> Cases:
    """The cases of a table. Commands that could fix a spelling load them without `check_spelling`."""
    source = spec.cases
    inputs = {name: table.require(name, "cases.input") for name in source.inputs}
    roles = {role: _role(table, source, role) for role in ("id", "reference", "family")}
    if not source.family and roles["family"] in (*inputs.values(), roles["reference"]):
        roles["family"] = None  # the question is about a plant's family, say, and groups nothing
    if roles["reference"] and any(is_within(roles["reference"], column) for column in inputs.values()):
        raise EvalError(
            f"{table.name}: '{roles['reference']}' is both an input and the reference, so the system would see the "
            "answer. Take it out of `cases.input`, or name only the other parts there."
        )
    if source.json is None and roles["reference"] and holds_lists(table, roles["reference"]):
        raise EvalError(
            f"{table.name}: every cell of '{roles['reference']}' looks like a list, which could be several right "
            f"answers or one answer with brackets. Under `cases:` add `json: [{roles['reference']}]` for lists, or "
            "`json: []` for text."
        )

    with_files = (files or name_files(table, source)).table
    given = input_cells(with_files, inputs, several=not isinstance(source.input, str))
    input_hash = hash_each(given)
    if roles["id"]:
        ids = table.ids(roles["id"])
        table.refuse_repeats(ids, "id", "Give each case its own id.")
    else:
        table.refuse_repeats(given, "input", "Remove one, or add an id column to tell them apart.")
        ids = derived_ids(input_hash)

    columns = with_files.columns | _numeric_references(table, spec, roles["reference"])
    reference = cells.filled(cells.NULL, len(table))
    if roles["reference"]:
        column = columns.get(roles["reference"], with_files.columns[roles["reference"]])
        reference = pc.if_else(cells.is_empty(column), reference, column)
        if source.first_choice is not None:
            reference = choice_letters(reference, source.first_choice)
    family = ids
    if roles["family"]:
        named = cells.stripped_text(table.columns[roles["family"]])
        family = pc.if_else(pc.equal(named, ""), ids, named)
    family = inherited_families(table, ids, family, spec.provenance, versions)

    used = {*inputs.values(), *roles.values()}
    columns = {column: with_files.columns[column] for column in _named_metadata(table, spec)} | columns
    metadata = {name: column for name, column in columns.items() if name not in used}
    # Slices and weights may name a column as the file does, or by its role.
    extra = {}
    if spec.slices or spec.weights:
        by_role = {"id": cells.quote(ids), "input": given, "reference": reference, "family": cells.quote(family)}
        extra = {role: column for role, column in by_role.items() if not table.find(role)}
    visible = replace(table)
    visible.columns.update(extra)
    spellings = _spellings(visible, source) if check_spelling else None
    if spellings and roles["family"]:
        spellings.check_groups(roles["family"], "cases.family")
    if spellings and spec.weights and spec.weights.by:
        spellings.check_groups(visible.require(spec.weights.by, "weights.by"), "weights.by")

    unsorted = Cases(
        id=ids,
        input=given,
        reference=reference,
        family=family,
        metadata=cells.objects(metadata, len(table), skip_empty=True),
        slices=slice_cells(visible, spec.slices, spellings),
        weight=case_weights(visible, spec.weights),
        input_hash=input_hash,
    )
    for name in visible.file_columns():
        table.find(name)  # so that the caller knows that the suite uses it
    return unsorted.take(cells.sort_order(ids))


def _role(table: Table, source: CaseSource, role: str) -> str | None:
    named: str | None = getattr(source, role)
    return table.require(named, f"cases.{role}") if named else table.find(role)


def _named_metadata(table: Table, spec: SuiteSpec) -> list[str]:
    """The columns that graders and other settings name. A snapshot keeps a path among them as a column of its own."""
    names: list[str | None] = []
    for grader in spec.graders.values():
        names += [*grader.columns_read, grader.reference_column]
    names += spec.environment.columns if spec.environment else []
    if spec.provenance:
        names += [*spec.provenance.columns(*FACTS).values(), *spec.provenance.coverage]
    names += [spec.leakage.collected] if spec.leakage else []
    return [column for name in names if name and (column := table.find(name))]


def choice_letters(references: pa.Array, first: int) -> pa.Array:
    """References that number a choice, as its letter. Others stay, for the grader to accept or refuse."""
    letters = {
        spelling: letter
        for number, letter in enumerate(ascii_uppercase, first)
        for spelling in (f"{number}", f"{number}.0")
    }

    def letter(value: object) -> object:
        return list(map(letter, value)) if isinstance(value, list) else letters.get(cells.text_of(value).strip(), value)

    distinct = pc.dictionary_encode(references)
    return cells.encode(list(map(letter, cells.decode(distinct.dictionary)))).take(distinct.indices)


def _numeric_references(table: Table, spec: SuiteSpec, reference: str | None) -> dict[str, pa.Array]:
    """Points for the decimal commas in columns that graders read only as numbers with a point."""
    numeric: dict[str, bool] = {}
    for grader in spec.graders.values():
        reads = grader.needs_reference and (grader.reference_column or reference)
        if reads and (column := table.find(reads)):
            numeric[column] = numeric.get(column, True) and grader.needs_numbers
    # To such a grader 1,234 is a thousand, unless another cell shows that the column's commas are decimal.
    return {name: table.with_points(name) for name in numeric if numeric[name] and has_commas(table.columns[name])}


def input_cells(table: Table, inputs: dict[str, str], *, several: bool) -> pa.Array:
    columns = {name: table.columns[column] for name, column in inputs.items()}
    empty = {name: cells.is_empty(column) for name, column in columns.items()}
    if len(blank := np.flatnonzero(np.logical_and.reduce(list(empty.values())))):
        raise EvalError(
            f"{table.where(blank[0])}: the input ({', '.join(inputs.values())}) is empty. Fill it in, or drop the row."
        )
    return _as_input(columns, several=several)


def _as_input(columns: dict[str, pa.Array], *, several: bool) -> pa.Array:
    first = next(iter(columns.values()))
    if not several:
        return first
    # A sheet cannot tell null from "", so both become "".
    nothing = pa.scalar(cells.EMPTY, cells.TEXT)
    parts = {name: pc.if_else(cells.is_empty(column), nothing, column) for name, column in columns.items()}
    return cells.objects(parts, len(first))


def case_inputs(table: Table, source: CaseSource, *, strict: bool = False) -> pa.Array:
    """Each row's input, in the file's order. Unless `strict`, a file that is missing stands there as its path."""
    table = name_files(table, source, strict=strict).table
    inputs = {name: table.require(name, "cases.input") for name in source.inputs}
    return input_cells(table, inputs, several=not isinstance(source.input, str))


def case_ids(table: Table, source: CaseSource) -> pa.Array:
    """Each row's id, in the file's order."""
    if column := _role(table, source, "id"):
        ids = table.ids(column)
    else:
        ids = derived_ids(hash_each(case_inputs(table, source, strict=True)))
    table.refuse_repeats(ids, "id", "Give each case its own id.")
    return ids


def ids_of_rows(table: Table, source: CaseSource) -> pa.Array:
    """The id that each row would have as a case. Rows that are no cases may repeat an id, or lack one."""
    if column := _role(table, source, "id"):
        return cells.stripped_text(table.columns[column])
    return derived_ids(hash_each(inputs_of_rows(table, source)))


def inputs_of_rows(table: Table, source: CaseSource) -> pa.Array:
    """As `case_inputs`, and an input may be empty."""
    table = name_files(table, source, strict=False).table
    columns = {name: table.columns[table.require(name, "cases.input")] for name in source.inputs}
    return _as_input(columns, several=not isinstance(source.input, str))


def derived_ids(hashes: pa.Array) -> pa.Array:
    """Ids from content, which survive any reordering of the rows."""
    return cells.join("c-", pc.utf8_slice_codeunits(hashes, 0, 14))


def holds_lists(table: Table, column: str) -> bool:
    """Whether each filled cell of a sheet's column is a list written as text."""
    filled = table.columns[column].filter(~cells.is_empty(table.columns[column]))
    if not table.is_sheet or not pc.all(pc.starts_with(filled, '"[')).as_py():
        return False
    return all(parse_nested(text) is not None for text in cells.decode(filled))


def slice_cells(table: Table, slices: dict[str, Slice], spellings: Spellings | None = None) -> pa.Array:
    """For each row, the JSON list of its slices' names."""
    nothing = pa.scalar("", cells.TEXT)
    pieces = []
    seen = {name for name, rule in slices.items() if not rule.by}
    for name, rule in sorted(slices.items()):
        piece = (
            _slices_by_column(table, name, rule.by, seen)
            if rule.by
            else cells.filled("," + cells.encode_value(name), len(table))
        )
        members = rows_where(table, rule.where, f"slices.{name}.where", spellings) if rule.where else None
        if spellings and rule.by:
            spellings.check_groups(table.require(rule.by, f"slices.{name}.by"), f"slices.{name}.by", members)
        pieces.append(piece if members is None else pc.if_else(members, piece, nothing))
    names = cells.join(cells.filled("", len(table)), *pieces)
    return cells.join("[", pc.utf8_ltrim(names, ","), "]")


def group_name(value: object) -> str:
    """A cell as the name of its group."""
    text = "" if value is None else cells.text_of(value).strip()
    # Python, JSON and spreadsheets each spell these their own way.
    return text.lower() if text.lower() in ("true", "false") else text or BLANK


def _slices_by_column(table: Table, name: str, column: str, seen: set[str]) -> pa.Array:
    """For each row, the names of its `NAME=VALUE` slices, each after a comma. `seen` collects the suite's slices."""
    distinct = pc.dictionary_encode(table.columns[table.require(column, f"slices.{name}.by")])

    def members(value: object) -> str:
        items = (value or [None]) if isinstance(value, list) else [value]
        names = sorted({f"{name}={group_name(item)}" for item in items})
        seen.update(names)
        if len(seen) > limits.SLICES:
            raise EvalError(
                f"{table.name}: slicing by '{column}' gives the suite over {limits.SLICES:,} slices, which is the "
                f"limit. Set `slices.{name}.by` to a column with fewer values."
            )
        return "".join("," + cells.encode_value(slice_name) for slice_name in names)

    return cells.texts(list(map(members, cells.each_value(distinct.dictionary)))).take(distinct.indices)


def case_weights(table: Table, rule: Weights | None) -> Floats:
    if rule is None:
        return np.ones(len(table))
    column = table.require(rule.by or rule.column or "", "weights.by" if rule.by else "weights.column")
    if rule.by:
        distinct = pc.dictionary_encode(table.columns[column])
        values = [group_name(value) for value in cells.decode(distinct.dictionary)]
        groups, group_of_value = np.unique(values, return_inverse=True)
        group = group_of_value[np.asarray(distinct.indices)]
        return np.asarray(_shares(table, rule, groups.tolist())[group] / np.bincount(group)[group])
    weights = table.numbers(column)
    if len(bad := np.flatnonzero(~((weights > 0) & np.isfinite(weights)))):
        typed = group_name(cells.decode_value(table.columns[column][bad[0]].as_py()))
        raise EvalError(
            f"{table.where(bad[0])}: the weight '{typed[:60]}' in '{column}' is not a number above 0. "
            "Write one such as 1 or 0.5."
        )
    return weights


def _shares(table: Table, rule: Weights, groups: list[str]) -> Floats:
    if not isinstance(rule.shares, dict):
        return np.ones(len(groups))
    where = "suite.yaml, key 'weights.shares'"
    if unlisted := [group for group in groups if group not in rule.shares]:
        raise EvalError(f"{where}: {table.name} also has {rule.by} {some(unlisted)}. Give each a share.")
    if unused := sorted(rule.shares.keys() - set(groups)):
        raise EvalError(f"{where}: no case in {table.name} has {rule.by} {some(unused)}. Remove its share.")
    return np.array([rule.shares[group] for group in groups])
