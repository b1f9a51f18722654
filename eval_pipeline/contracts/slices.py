"""Which slices each case is in. Decided once, when the draft is read, and frozen with the cases."""

import re
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts.spec import Slice
from eval_pipeline.records import cells, limits
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.reading.decimals import with_points
from eval_pipeline.records.reading.sheets import fold
from eval_pipeline.records.reading.tables import Table
from eval_pipeline.records.scores import Mask

BLANK = "(empty)"


def slice_cells(table: Table, slices: dict[str, Slice]) -> pa.Array:
    """For each row, the JSON list of its slices' names."""
    nothing = pa.scalar("", cells.TEXT)
    pieces = []
    seen = {name for name, rule in slices.items() if not rule.by}
    for name, rule in sorted(slices.items()):
        piece = _by(table, name, rule.by, seen) if rule.by else cells.filled("," + cells.encode_value(name), len(table))
        pieces.append(pc.if_else(_where(table, name, rule.where), piece, nothing) if rule.where else piece)
    names = cells.join(cells.filled("", len(table)), *pieces)
    return cells.join("[", pc.utf8_ltrim(names, ","), "]")


def group_name(value: object) -> str:
    """A cell as the name of its group."""
    text = "" if value is None else cells.text_of(value).strip()
    # Python, JSON and spreadsheets each spell these their own way.
    return text.lower() if text.lower() in ("true", "false") else text or BLANK


def _by(table: Table, name: str, column: str, seen: set[str]) -> pa.Array:
    """`seen` gathers the names of the suite's slices."""
    distinct = pc.dictionary_encode(table.columns[table.require(column, f"slices.{name}.by")])

    def members(value: object) -> str:
        items = value or [None] if isinstance(value, list) else [value]
        names = sorted({f"{name}={group_name(item)}" for item in items})
        seen.update(names)
        if len(seen) > limits.SLICES:
            raise EvalError(
                f"{table.name}: slicing by '{column}' gives the suite over {limits.SLICES:,} slices, which is the "
                f"limit. Set `slices.{name}.by` to a column with fewer values."
            )
        return "".join("," + cells.encode_value(one) for one in names)

    lists = [members(value) for batch in cells.batches(distinct.dictionary) for value in cells.decode(batch)]
    return cells.texts(lists).take(distinct.indices)


def _where(table: Table, name: str, condition: str) -> Mask:
    where = f"suite.yaml, key 'slices.{name}.where'"
    unquoted = re.sub("'[^']*'", "", condition)
    if max(accumulate((mark in "([") - (mark in ")]") for mark in unquoted), default=0) > limits.DEPTH:
        raise EvalError(f"{where}: its brackets are nested over {limits.DEPTH} deep, which is the limit. Simplify it.")
    # A superset of the columns that the condition names; typing the rest would be wasted.
    typed = {column: _typed(table.columns[column]) for column in table.columns if fold(column) in fold(condition)}
    # 1,5 may be a number or a code such as two item numbers. What the condition does with it tells which.
    commas = {column: numbers for column in typed if (numbers := _comma_numbers(table, column, typed)) is not None}
    readings, failure = [], None
    for columns in [typed, typed | commas] if commas else [typed]:
        try:
            readings.append(_meets(table, columns, condition, where))
        except EvalError as error:
            failure = error
    if failure and not readings:
        raise failure
    if not (readings := [members for members in readings if members.any()]):
        raise EvalError(f"{where}: no case in {table.name} meets `{condition}`. Mend the condition, or drop the slice.")
    if not np.array_equal(readings[0], readings[-1]):
        raise EvalError(
            f"{where}: {some(list(commas))} could hold numbers with decimal commas or text, and the slice depends on "
            "which. Compare with a number, as in `a - b > 0`, or use LIKE for text."
        )
    return readings[0]


def _comma_numbers(table: Table, column: str, typed: dict[str, pa.Array]) -> pa.Array | None:
    """The column as numbers, if decimal commas are all that makes it text."""
    given = table.columns[column]
    if typed[column].type != cells.TEXT:
        return None
    pointed, doubtful = with_points(given)
    if pointed is given or doubtful is not None or (numbers := _typed(pointed)).type == cells.TEXT:
        return None
    return numbers


def _meets(table: Table, typed: dict[str, pa.Array], condition: str, where: str) -> Mask:
    import duckdb

    from eval_pipeline.records.database import connect

    aliases = {fold(column): typed[column] for column in typed if " " in column and fold(column) not in typed}
    try:
        with connect() as database:
            relation = database.from_arrow(pa.table(typed | aliases or {"_": np.zeros(len(table))}))
            result = relation.select(duckdb.SQLExpression(condition)).to_arrow_table()
    except (duckdb.Error, pa.ArrowException) as error:
        if isinstance(error, duckdb.BinderException | duckdb.ConversionException) and "VARCHAR" in str(error).upper():
            _refuse_stray_text(table, typed, where)
        raise EvalError(
            f"{where}: {str(error).splitlines()[0]} Write an SQL condition such as \"language = 'de'\" over the "
            f"columns of {table.name}: {some(list(table.columns), 20)}."
        ) from None
    if result.shape != (len(table), 1) or result.column(0).type != pa.bool_():
        raise EvalError(f'{where}: this is not true or false for each case. Write a condition such as "size > 3".')
    return cells.mask(result.column(0).combine_chunks().fill_null(False))


def _refuse_stray_text(table: Table, typed: dict[str, pa.Array], where: str) -> None:
    """Name the cell that keeps a column of numbers from being compared as numbers."""
    for column in (column for column in typed if typed[column].type == cells.TEXT):
        pointed = _typed(table.with_points(column)).cast(cells.TEXT)
        number = pc.match_substring_regex(pointed, f"^({_WHOLE.pattern}|{_DECIMAL.pattern})$")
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
