"""Which slices each case is in. Decided once, when the draft is read, and frozen with the cases."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts.spec import Slice
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.scores import Mask
from eval_pipeline.records.sheets import fold
from eval_pipeline.records.tables import Table

MAX_SLICES = 100_000
BLANK = "(empty)"


def slice_cells(table: Table, slices: dict[str, Slice]) -> pa.Array:
    """For each row, the JSON list of its slices' names."""
    nothing = pa.scalar("", cells.TEXT)
    pieces = []
    for name, rule in sorted(slices.items()):
        piece = _by(table, name, rule.by) if rule.by else cells.filled("," + cells.encode_value(name), len(table))
        pieces.append(pc.if_else(_where(table, name, rule.where), piece, nothing) if rule.where else piece)
    names = cells.join(cells.filled("", len(table)), *pieces)
    return cells.join("[", pc.utf8_ltrim(names, ","), "]")


def group_name(value: object) -> str:
    """A cell as the name of its group."""
    text = "" if value is None else cells.text_of(value).strip()
    # Python, JSON and spreadsheets each spell these their own way.
    return text.lower() if text.lower() in ("true", "false") else text or BLANK


def _by(table: Table, name: str, column: str) -> pa.Array:
    distinct = pc.dictionary_encode(table.columns[table.require(column, f"slices.{name}.by")])
    if len(distinct.dictionary) > MAX_SLICES:
        raise EvalError(
            f"{table.name}: slicing by '{column}' gives over {MAX_SLICES:,} slices. "
            f"Set `slices.{name}.by` to a column with fewer values."
        )

    def members(value: object) -> Iterator[str]:
        for group in sorted({group_name(item) for item in (value or [None] if isinstance(value, list) else [value])}):
            yield "," + cells.encode_value(f"{name}={group}")

    return cells.texts(["".join(members(value)) for value in cells.decode(distinct.dictionary)]).take(distinct.indices)


def _where(table: Table, name: str, condition: str) -> Mask:
    import duckdb

    from eval_pipeline.records.database import connect

    # A superset of the columns that the condition names; typing the rest would be wasted.
    mentioned = [column for column in table.columns if fold(column) in fold(condition)]
    typed = {column: _typed(table.columns[column]) for column in mentioned}
    typed |= {fold(column): typed[column] for column in mentioned if " " in column and fold(column) not in typed}
    where = f"suite.yaml, key 'slices.{name}.where'"
    try:
        with connect() as database:
            relation = database.from_arrow(pa.table(typed or {"_": np.zeros(len(table))}))
            result = relation.select(duckdb.SQLExpression(condition)).to_arrow_table()
    except duckdb.Error as error:
        if isinstance(error, duckdb.BinderException | duckdb.ConversionException) and "VARCHAR" in str(error).upper():
            _refuse_stray_text(table, typed, mentioned, where)
        raise EvalError(
            f"{where}: {str(error).splitlines()[0]} Write an SQL condition such as \"language = 'de'\" over the "
            f"columns of {table.name}: {some(list(table.columns), 20)}."
        ) from None
    if result.shape != (len(table), 1) or result.column(0).type != pa.bool_():
        raise EvalError(f'{where}: this is not true or false for each case. Write a condition such as "size > 3".')
    members = cells.mask(result.column(0).combine_chunks().fill_null(False))
    if not members.any():
        raise EvalError(f"{where}: no case in {table.name} meets `{condition}`. Mend the condition, or drop the slice.")
    return members


def _refuse_stray_text(table: Table, typed: dict[str, pa.Array], columns: list[str], where: str) -> None:
    """Name the cell that keeps a column of numbers from being compared as numbers."""
    for column in (column for column in columns if typed[column].type == cells.TEXT):
        number = pc.match_substring_regex(typed[column], f"^({_WHOLE.pattern}|{_DECIMAL.pattern})$")
        strays = np.flatnonzero(~cells.mask(number.fill_null(True)))
        if len(strays) and pc.any(number).as_py():
            raise EvalError(
                f"{where}: '{column}' counts as text, because {table.where(strays[0])} has "
                f"'{str(typed[column][strays[0]])[:60]}'. Write a plain number such as 1.5 there, empty the cell, or "
                "compare the column with text in quotes."
            )


_WHOLE = re.compile(r"-?(0|[1-9]\d{0,17})", re.ASCII)
# 1e5 may be a code; no program writes a number that way.
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+([eE]\d{1,2})?|(\.\d+)?([eE][-+]\d{1,3})?)", re.ASCII)


def _typed(column: pa.Array) -> pa.Array:
    """A column for SQL, typed by what it holds and not by its file's format, so that CSV and JSONL agree."""
    distinct = pc.dictionary_encode(column)
    values = [None if value == "" else value for value in cells.decode(distinct.dictionary)]
    if any(values) and all(value is None or isinstance(value, list) for value in values):
        lists = [value and [cells.text_of(item) for item in value] for value in values]
        return pa.array(lists, pa.list_(pa.string())).take(distinct.indices)
    texts = [None if value is None else cells.text_of(value).strip() for value in values]
    filled = [text for text in texts if text]
    typed = cells.texts([text or None for text in texts])
    if filled and all(text.lower() in ("true", "false") for text in filled):
        typed = typed.cast(pa.bool_())
    elif filled and all(map(_WHOLE.fullmatch, filled)):
        typed = typed.cast(pa.int64())
    elif filled and all(map(_DECIMAL.fullmatch, filled)):
        typed = typed.cast(pa.float64())
    return typed.take(distinct.indices)
