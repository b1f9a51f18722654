"""Inputs and references in files of labels, verdicts and examples, read as the suite reads those of its cases."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.load_cases import choice_letters
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.tables.column_paths import follow, parse_nested, parsed, steps_of
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.decimals import has_commas
from eval_pipeline.core.tables.reader import Table

_USUAL_SEPARATORS = ";|,\n"


@dataclass(frozen=True)
class SideFileReader:
    """Each method replaces the cells of a table's column by what they mean to this suite."""

    spec: SuiteSpec
    cases: Cases

    def read_inputs(self, table: Table, column: str) -> None:
        in_suite = self.spec.cases.input
        self._read(table, column, in_suite if isinstance(in_suite, str) else "", self.cases.input)

    def read_references(self, table: Table, column: str) -> None:
        self._read(table, column, self.spec.cases.reference or "reference", self.cases.reference)
        if (first := self.spec.cases.first_choice) is not None:
            table.columns[column] = choice_letters(table.columns[column], first)
        readers = [
            grader for grader in self.spec.graders.values() if grader.needs_reference and not grader.reference_column
        ]
        numeric = readers and all(grader.needs_numbers for grader in readers)
        if numeric and has_commas(table.columns[column]):
            table.columns[column] = table.with_points(column)

    def _read(self, table: Table, column: str, suite_column: str, in_suite: pa.Array) -> None:
        source, name = self.spec.cases, fold(suite_column)
        if len(steps := steps_of(suite_column)) > 1:
            mark = next((mark for key, mark in source.split.items() if fold(key) == fold(steps[0])), None)
            _take_part(table, column, in_suite, steps[1:], mark)
        separator = next((mark for key, mark in source.split.items() if fold(key) == name), None)
        nested = in_suite.filter(cells.matches(in_suite, r"^[\[{]"))
        if name in map(fold, source.json or ()):
            table.parse_json([column], "cases.json")
        elif len(nested):
            _parse_unless_text(table, column, in_suite)
        if separator:
            table.split({column: separator}, "cases.split")
        elif len(nested):
            _refuse_joined_lists(table, column, in_suite, nested)


def _take_part(table: Table, column: str, in_suite: pa.Array, steps: list[str], separator: str | None) -> None:
    """Where the suite takes a part of a column, a cell may hold that part or the whole."""

    def part(value: Any) -> Any:
        whole = parsed(value)
        if separator and isinstance(value, str) and separator in value:
            whole = [item for item in map(str.strip, value.split(separator)) if item]
        return value if (inner := follow(whole, steps)) in (None, []) else inner

    given = table.columns[column]
    table.columns[column] = cells.map_where(given, cells.positions(given, in_suite) < 0, part)


def _parse_unless_text(table: Table, column: str, in_suite: pa.Array) -> None:
    """A sheet holds a list as text. What the suite itself has as text, alone or as a list's only item, stays text."""
    given = table.columns[column]
    as_text = (cells.positions(given, in_suite) >= 0) | (cells.positions(cells.join("[", given, "]"), in_suite) >= 0)
    written = cells.matches(given, r'^"\s*[\[{]') & ~as_text
    table.columns[column] = cells.map_where(
        given, written, lambda text: text if (value := parse_nested(text)) is None else value
    )
    table.check_depth(column)


def _refuse_joined_lists(table: Table, column: str, in_suite: pa.Array, nested: pa.Array) -> None:
    given = table.columns[column]
    rows = np.flatnonzero(cells.matches(given, '^"[^"]') & (cells.positions(given, in_suite) < 0))
    values = cells.decode(pc.unique(nested)) if len(rows) else []
    lists = {tuple(map(cells.text_of, value)) for value in values if isinstance(value, list) and len(value) > 1}
    for row, text in zip(rows.tolist(), cells.decode(given.take(rows)), strict=True):
        for separator in _USUAL_SEPARATORS:
            if tuple(map(str.strip, text.split(separator))) in lists:
                raise EvalError(
                    f"{table.where(row)}: '{column}' joins with {separator!r} what the suite has as a list, and the "
                    'suite names no separator under `cases.split`. Write such cells as JSON, as in ["a", "b"].'
                )
