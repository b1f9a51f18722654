"""Evaluating a `where` condition of suite.yaml, which is SQL, on a table of cases."""

import re
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.contracts.spellings import Spellings
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.tables import limits
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.decimals import with_points
from eval_pipeline.core.tables.reader import Table

# A text, a name in double quotes, or a bare name with any dots in it that is not called as a function.
_TOKEN = re.compile(r"""'((?:[^']|'')*+)'|"([^"]*)"|(\w++(?:\.\w++(?!\s*\())*+)""")


def names_in(condition: str) -> list[str]:
    """The words of a condition that may name a column or a path."""
    return [quoted or bare for _, quoted, bare in _TOKEN.findall(condition) if quoted or bare]


def rows_where(table: Table, condition: str, setting: str, spellings: Spellings | None = None) -> Mask:
    """Which rows meet the condition. It is an error if none does or, with `spellings`, if a row's spelling decides."""
    where = f"suite.yaml, key '{setting}'"
    unquoted = re.sub("'[^']*'", "", condition)
    if max(accumulate((mark in "([") - (mark in ")]") for mark in unquoted), default=0) > limits.DEPTH:
        raise EvalError(f"{where}: its brackets are nested over {limits.DEPTH} deep, which is the limit. Simplify it.")
    named = {name: column for name in names_in(condition) if (column := table.find(name))}
    sql = _TOKEN.sub(lambda token: f'"{named[token[3]]}"' if _is_path(token[3], named) else token[0], condition)
    # A superset of the columns that the condition names; typing the rest would be wasted.
    used = [*(column for column in table.columns if fold(column) in fold(condition)), *named.values()]
    typed = {column: _sql_column(table.columns[column]) for column in dict.fromkeys(used)}
    # 1,5 may be a number or a code such as two item numbers. What the condition does with it tells which.
    commas = {column: numbers for column in typed if (numbers := _comma_numbers(table, column, typed)) is not None}
    readings, failure = [], None
    for columns in [typed, typed | commas] if commas else [typed]:
        try:
            readings.append((_evaluate(table, columns, sql, where), columns))
        except EvalError as error:
            failure = error
    if failure and not readings:
        raise failure
    members, reading = max(readings, key=lambda pair: pair[0].any())
    if spellings and (literals := [text.replace("''", "'") for text, _, _ in _TOKEN.findall(condition) if text]):
        for column in dict.fromkeys(named.values()):
            if reading[column].type == cells.TEXT or pa.types.is_list(reading[column].type):

                def meets(other: pa.Array, column: str = column) -> Mask:
                    return _evaluate(
                        table, reading | {column: _sql_column(other).cast(reading[column].type)}, sql, where
                    )

                spellings.check_condition(column, setting, literals, meets)
    if not members.any():
        raise EvalError(f"{where}: no case in {table.name} meets `{condition}`. Fix the condition, or remove it.")
    if any(other.any() and not np.array_equal(members, other) for other, _ in readings):
        raise EvalError(
            f"{where}: {some(list(commas))} could hold numbers with decimal commas or text, and the result depends on "
            "which. Compare with a number, as in `a - b > 0`, or use LIKE for text."
        )
    return members


def _is_path(bare: str | None, named: dict[str, str]) -> bool:
    return bare is not None and "." in bare and bare in named


def refuse_empty_flags(table: Table, condition: str, setting: str, members: Mask) -> None:
    """Refuse a condition that drops rows for an empty flag, which to SQL is neither true nor false."""
    for column in dict.fromkeys(filter(None, map(table.find, names_in(condition)))):
        flags, empty = table.columns[column], cells.is_empty(table.columns[column])
        if empty.any() and _sql_column(flags).type == pa.bool_() and not re.search(r"(?i)\bis\b", condition):
            filled = table.take(np.arange(len(table)))
            filled.columns[column] = pc.if_else(empty, pa.scalar("false", cells.TEXT), flags)
            if len(lost := np.flatnonzero(rows_where(filled, condition, setting) & ~members)):
                raise EvalError(
                    f"suite.yaml, key '{setting}': '{column}' is empty in {table.where(lost[0])}, and so neither true "
                    f"nor false. Write `{column} IS NOT TRUE` to take such rows, or `{column} IS NOT NULL AND …`."
                )


def _comma_numbers(table: Table, column: str, typed: dict[str, pa.Array]) -> pa.Array | None:
    """The column as numbers, if decimal commas are all that makes it text."""
    written = table.columns[column]
    if typed[column].type != cells.TEXT:
        return None
    converted, ambiguous = with_points(written)
    if converted is written or ambiguous is not None or (numbers := _sql_column(converted)).type == cells.TEXT:
        return None
    return numbers


def _evaluate(table: Table, typed: dict[str, pa.Array], condition: str, where: str) -> Mask:
    import duckdb

    from eval_pipeline.core.common.database import shared_database

    aliases = {fold(column): typed[column] for column in typed if " " in column and fold(column) not in typed}
    try:
        with shared_database().cursor() as database:
            relation = database.from_arrow(pa.table(typed | aliases or {"_": np.zeros(len(table))}))
            result = relation.select(duckdb.SQLExpression(condition)).to_arrow_table()
    except (duckdb.Error, pa.ArrowException) as error:
        shared_database.cache_clear()  # after some errors DuckDB refuses every later query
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
        converted = _sql_column(table.with_points(column)).cast(cells.TEXT)
        number = pc.match_substring_regex(converted, f"^({_WHOLE.pattern}|{_DECIMAL.pattern})$")
        rows = np.flatnonzero(~cells.mask(number.fill_null(True)))
        if len(rows) and pc.any(number).as_py():
            raise EvalError(
                f"{where}: '{column}' counts as text, because {table.where(rows[0])} has "
                f"'{str(typed[column][rows[0]])[:60]}'. Write a plain number such as 1.5 there, empty the cell, or "
                "compare the column with text in quotes."
            )


_WHOLE = re.compile(r"-?(0|[1-9]\d{0,17})", re.ASCII)
# 1e5 may be a code; no program writes a number that way.
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+([eE]\d{1,2})?|(\.\d+)?([eE][-+]\d{1,3})?)", re.ASCII)


def _sql_column(column: pa.Array) -> pa.Array:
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
