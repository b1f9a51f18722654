"""How the rows of a file of outputs say which cases they answer: by id, by input, or by their place."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, counted, some
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.load_cases import ids_of_rows, read_case_rows, read_case_table
from eval_pipeline.core.contracts.spec import read_spec
from eval_pipeline.core.results.case_scores import Measurement
from eval_pipeline.core.systems.system import SystemSpec
from eval_pipeline.core.tables.column_paths import follow, parsed
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.reader import Table, read_table

_BETWEEN_PARTS = "\x1f"


class OutputsFile(SystemSpec, frozen=True, kw_only=True):
    """The keys of a `recorded` system: its file, and the columns to read."""

    revision: str | None = None
    depends_on: list[str] = []
    settings: dict[str, Any] = {}
    file: str
    id: str = "id"
    input: str | list[str] | None = None
    aligned_with: str | None = None  # the file of cases whose order the rows follow
    output: str = "output"
    outputs: str | list[str] | None = None  # a system per matching column, named after it
    repeat: str | None = None
    json: bool = False
    split: str | None = None  # the separator, where each output is a joined list
    encoding: str | None = None
    recorded_for: str | None = None
    measurements: dict[Measurement, str] = {}  # the column of each

    def __post_init__(self) -> None:
        if self.outputs is not None and self.measurements:
            raise ValueError("`measurements` are those of one system. Give each its own entry, with `output`.")
        if self.outputs is not None and self.output != "output":
            raise ValueError("use `output` for one system or `outputs` for several, not both.")

    @property
    def inputs(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input or []

    @property
    def header(self) -> list[str]:
        """The columns by which a sheet's header is known."""
        return [*(self.inputs or [self.id]), self.output]


@dataclass
class DraftFiles:
    """The suite's draft, which is read only if a join needs it."""

    folder: Path
    home: Callable[[str], Path]

    @cached_property
    def source(self) -> CaseSource:
        return read_spec(self.folder / "suite.yaml").cases

    def paths(self, pattern: str) -> list[Path]:
        return [path.resolve() for path in matching(self.home(pattern), pattern)]

    def is_case_file(self, pattern: str) -> bool:
        return self.paths(pattern) == self.paths(self.source.file)


@dataclass(frozen=True)
class Join:
    """`keys` has each row's id, or else its input as text, from the `inputs` columns."""

    keys: pa.Array
    inputs: tuple[str, ...] = ()
    parses: bool = False  # some keys are lists or objects written as text, in whatever style
    references: Callable[[], pa.Array | None] = lambda: None  # where the file has them

    def parts(self, source: CaseSource) -> list[str] | None:
        """Those of a suite's input columns that the keys hold, or None if they hold its input as one value."""
        if isinstance(source.input, str):
            return None
        by_folded_name = {fold(name): name for name in source.inputs}
        named = [by_folded_name[fold(name)] for name in self.inputs if fold(name) in by_folded_name]
        if len(self.inputs) == 1:
            return named if named and not pc.all(pc.starts_with(self.keys, "{")).as_py() else None
        if len(named) < len(self.inputs) and len(by_folded_name) != len(self.inputs):
            raise EvalError(
                f"systems.yaml: `input` lists {some(self.inputs)}, and the suite's input has {some(source.inputs)}. "
                "Name the same columns, or as many in the same order."
            )
        return named if len(named) == len(self.inputs) else source.inputs

    def is_partial(self, source: CaseSource) -> bool:
        """Whether cases with different inputs can have the same key."""
        return not self.inputs or len(self.parts(source) or source.inputs) < len(source.inputs)

    def keys_of(self, inputs: pa.Array, source: CaseSource) -> pa.Array:
        """The keys of cases with these inputs."""
        if (names := self.parts(source)) is None:
            return _text_keys([inputs], self.parses)
        values = cells.decode(inputs) if len(inputs) else []
        return _text_keys([cells.encode([follow(value, [name]) for value in values]) for name in names], self.parses)


def _text_keys(columns: list[pa.Array], parses: bool) -> pa.Array:
    pieces = []
    for column in columns:
        if parses:
            column = cells.map_where(column, _is_nested_text(column), parsed)
        pieces += [_BETWEEN_PARTS, cells.stripped_text(column)]
    return cells.join(*pieces[1:]) if len(columns) > 1 else pieces[1]


def _is_nested_text(column: pa.Array) -> np.ndarray:
    return cells.matches(column, r'^"\s*[\[{]')


def find_join(table: Table, name: str, spec: OutputsFile, draft: DraftFiles) -> Join:
    """A file without the column of ids is joined on the suite's own columns, if it has them. Never by position,
    unless `aligned_with` asks for that."""
    if spec.aligned_with:
        table = aligned_rows(table, name, spec.aligned_with, draft)
        if draft.is_case_file(spec.aligned_with):
            return Join(ids_of_rows(table, draft.source))
    inputs = [table.require(column, f"{name}.input") for column in spec.inputs]
    if not inputs and (spec.id != "id" or table.find("id")):
        return Join(table.ids(table.require(spec.id, f"{name}.id")))
    if not inputs and draft.source.id and (column := table.find(draft.source.id)):
        return Join(table.ids(column))
    names = spec.inputs or _suite_inputs(table, name, spec, draft.source)
    table = replace(table)
    if table.is_sheet:
        table.split(
            {key: mark for key, mark in draft.source.split.items() if fold(key) in map(fold, names)}, "cases.split"
        )
    columns = [table.columns[table.require(column, f"{name}.input")] for column in names]
    parses = any(_is_nested_text(column).any() for column in columns)

    def references() -> pa.Array | None:
        column = table.find(draft.source.reference or "reference")
        is_output = not spec.aligned_with and column == table.find(spec.output)
        return None if column is None or is_output else reference_keys(table.columns[column])

    return Join(_text_keys(columns, parses), tuple(names), parses, references)


def _suite_inputs(table: Table, name: str, spec: OutputsFile, source: CaseSource) -> list[str]:
    """Those of the suite's input columns that the table has."""
    output = None if spec.aligned_with else table.find(spec.output)
    if names := [column for column in source.inputs if table.find(column) not in (None, output)]:
        return names
    if spec.aligned_with and len(table.columns) == 1:
        return list(table.columns)
    raise EvalError(
        f"{table.name} has no column 'id', and none of the suite's input ({some(source.inputs)}). Name the ids with "
        f"`{name}.id`, or the input with `{name}.input`. To join by position, name the file of cases whose order the "
        f"rows follow, as in `aligned_with: {source.file}`."
    )


def reference_keys(references: pa.Array) -> pa.Array:
    return _text_keys([references], parses=True)


def aligned_rows(outputs: Table, name: str, pattern: str, draft: DraftFiles) -> Table:
    """The rows of the file that `aligned_with` names: one for each row of the outputs."""
    home, source = draft.home(pattern), draft.source
    if not draft.is_case_file(pattern):
        table = read_table(home, pattern, source.header, source.encoding)
    elif len(table := read_case_rows(home, source)) != len(outputs):
        table = read_case_table(home, source)
    if table.is_lines and len(table) > len(outputs):
        table = _without_last_blanks(table, len(outputs))
    if len(table) != len(outputs):
        raise EvalError(
            f"{outputs.name} has {counted(len(outputs), 'row')} and {table.name} has {len(table):,}, so they cannot be "
            f"joined by position. Point `{name}.aligned_with` to the cases as they were when the outputs were made."
        )
    return table


def _without_last_blanks(table: Table, count: int) -> Table:
    blank = all(cells.is_empty(column[count:]).all() for column in table.columns.values())
    return table.take(np.arange(count)) if blank else table
