"""The one reader for users' tables: cases, recorded outputs and verdicts, in any supported format."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, suggest
from eval_pipeline.core.common.files import reading, shown
from eval_pipeline.core.common.globs import matching, short_names, split_sheet
from eval_pipeline.core.tables import limits
from eval_pipeline.core.tables.column_paths import Columns, follow, parse_nested, parsed, with_part
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.decimals import with_points
from eval_pipeline.core.tables.formats import LINES_COLUMN, LINES_SUFFIX, SHEETS, Batch, read_aligned, read_batches

FILE_COLUMNS = ("file", "file_name")  # each is the name of a row's file, unless a column is called that


@dataclass
class Table:
    """Columns of JSON cells, and where each row came from."""

    name: str
    files: list[Path]
    columns: dict[str, pa.Array] = field(default_factory=dict)
    file_of_row: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    row_numbers: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    file_names: list[str] = field(default_factory=list)
    separators: dict[str, str] = field(default_factory=dict)  # of the columns that `split` has read
    folder: Path | None = None  # for a draft's cases, the folder that its settings start from

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, Columns(value) if name == "columns" else value)

    @property
    def _columns(self) -> Columns:
        assert isinstance(self.columns, Columns)
        return self.columns

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def is_sheet(self) -> bool:
        return any(path.suffix.lower() in SHEETS for path in self.files)

    @property
    def is_lines(self) -> bool:
        return all(path.suffix.lower() == LINES_SUFFIX for path in self.files)

    def take(self, rows: NDArray[np.int64]) -> "Table":
        columns = self._columns.take(rows)
        return replace(self, columns=columns, file_of_row=self.file_of_row[rows], row_numbers=self.row_numbers[rows])

    def files_of(self, row: int) -> list[Path]:
        """The file that a row is in. Line-aligned text files each have a part of it."""
        return self.files if self.is_lines else [self.files[self.file_of_row[row]]]

    def where(self, index: int) -> str:
        """A row's file and number, for a message."""
        return f"{shown(self.files[self.file_of_row[index]])}, row {self.row_numbers[index]}"

    def where_both(self, first: int, second: int) -> str:
        same_file = self.file_of_row[first] == self.file_of_row[second]
        return f"{self.where(first)} and " + (f"row {self.row_numbers[second]}" if same_file else self.where(second))

    def find(self, name: str) -> str | None:
        """The key in `columns` for a column's name, for a path into one, or for the name of each row's file."""
        column = self._columns.find(name)
        if column is None and fold(name) in FILE_COLUMNS and self.file_names:
            self._columns.derived[column := fold(name)] = cells.encode(self.file_names).take(self.file_of_row)
        return column

    def require(self, name: str, setting: str) -> str:
        """Like `find`, but a missing column is an error that tells the user to fix `setting`."""
        column = self.find(name)
        if column is None:
            root, _ = self._columns.split_path(name)
            raise EvalError(
                f"{self.name} has no column '{name}'. Name the right one with `{setting}`. "
                + suggest(name, self.paths_in(root) or self.columns if root else self.columns)
                + " If the file has no header, name its columns by position, as in column_1." * self.is_sheet
            )
        return column

    def paths_in(self, column: str) -> list[str]:
        """The paths one step into a column, going by its first rows."""
        values = map(parsed, cells.decode(self.columns[column][:100]))
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        return list(dict.fromkeys(f"{column}.{key}" for item in items if isinstance(item, dict) for key in item))

    def root_of(self, column: str) -> str:
        """The file's own column that holds this one's cells."""
        return column if column in self.columns else self._columns.split_path(column)[0] or column

    def file_columns(self) -> dict[str, pa.Array]:
        """The columns of file names that have been asked for. A copy of the rows must take these along."""
        return {name: column for name, column in self._columns.derived.items() if name in FILE_COLUMNS}

    def as_written(self, values: Mapping[str, Any], row: int | None = None) -> dict[str, Any]:
        """A row's values by the file's own columns, with a path's value inside its cell. `row` is None if new."""
        by_column = {name: value for name, value in values.items() if name not in self._columns.derived}
        for path in (path for path in values if path not in by_column):
            root, steps = self._columns.split_path(path)
            if root is None and row is None:  # a new row has the name of the file that it is put in
                continue
            if root is None:
                raise PlainError(f"'{path}' is the name of a case's file. Move the row to another file yourself.")
            if root in self.separators and root in by_column:
                by_column[root] = _split_cell(by_column[root], self.separators[root])
            old = None if row is None else cells.decode_value(self.columns[root][row].as_py())
            try:
                if follow(by_column.setdefault(root, old), steps) != values[path]:
                    by_column[root] = with_part(by_column[root], steps, values[path])
            except ValueError:
                raise PlainError(f"'{path}' leads to no single place in '{root}'. Set the whole of '{root}'.") from None
            if root in self.separators and isinstance(by_column[root], list) and self.is_sheet:
                by_column[root] = self.separators[root].join(map(cells.text_of, by_column[root]))
        return by_column

    def put(self, column: str, values: list[Any]) -> None:
        """Replace a column's values. Those of a path are also replaced in the column that holds them."""
        root, steps = self._columns.split_path(column)
        if root and column not in self.columns:
            try:
                pairs = zip(cells.decode(self.columns[root]), values, strict=True)
                whole = [old if follow(old, steps) == new else with_part(old, steps, new) for old, new in pairs]
            except ValueError:
                raise PlainError(f"'{column}' leads to no single place in '{root}'. Name one, as with [0].") from None
            self.columns[root] = cells.encode(whole)
            self.find(column)
        self.columns[column] = cells.encode(values)

    def ids(self, column: str) -> pa.Array:
        """A column of ids as plain text, each present."""
        ids = cells.stripped_text(self.columns[column])
        if len(blank := np.flatnonzero(cells.mask(pc.equal(ids, "")))):
            raise EvalError(f"{self.where(blank[0])}: '{column}' is empty. Give the row an id, or remove it.")
        return ids

    def refuse_repeats(self, keys: pa.Array, what: str, remedy: str) -> None:
        if repeat := cells.first_repeat(keys):
            first, second = repeat
            where = self.where_both(first, second)
            raise EvalError(f"{where} have the same {what} '{str(keys[first])[:80]}'. {remedy}")

    def parse_json(self, names: Sequence[str], setting: str) -> None:
        """Read as JSON the lists and objects that these columns hold as text."""
        for name in names:
            column = self.require(name, setting)
            values = cells.decode(self.columns[column])
            for index, value in enumerate(values):
                if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
                    values[index] = parse_nested(value)
                    if values[index] is None:
                        raise EvalError(
                            f"{self.where(index)}: '{column}' is not valid JSON. Fix the cell, or take the column "
                            f"out of `{setting}`."
                        )
            self.columns[column] = cells.encode(values)
            self.check_depth(column)

    def split(self, separators: Mapping[str, str], setting: str) -> None:
        """Read as lists the cells of these columns, each joined by its separator. Lists and empty cells stay."""
        for name, separator in separators.items():
            column = self.require(name, setting)
            if not separator:
                raise EvalError(f"`{setting}` gives '{name}' no separator. Name one, such as ';'.")
            self.separators = self.separators | {column: separator}
            self.columns[column] = cells.map_values(self.columns[column], partial(_split_cell, separator=separator))

    def with_points(self, column: str) -> pa.Array:
        """The cells of a column that should hold numbers, with points for decimal commas. Other cells stay."""
        converted, ambiguous = with_points(self.columns[column])
        if ambiguous is not None:
            typed = cells.decode_value(self.columns[column][ambiguous].as_py()).strip()
            whole, fraction = re.split("[.,]", typed)
            raise EvalError(
                f"{self.where(ambiguous)}: '{typed}' in '{column}' could be {whole}{fraction} or a number with "
                f"decimals. Write {whole}{fraction} or {typed}0."
            )
        return converted

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column as numbers, written with decimal points or commas. NaN where a cell is empty or no number."""
        distinct = pc.dictionary_encode(self.with_points(column))
        values = np.array([_number(value) for value in cells.decode(distinct.dictionary)], np.float64)
        return values.take(np.asarray(distinct.indices))

    def to_jsonl(self) -> memoryview:
        pieces = [
            piece for name, column in self.columns.items() for piece in (", ", f"{cells.encode_value(name)}: ", column)
        ]
        return cells.content(cells.join("{", *pieces[1:], "}\n"))

    def check_depth(self, column: str) -> None:
        if (deep := limits.first_too_deep(self.columns[column])) is not None:
            raise limits.too_deep(f"{self.where(deep)}, column '{column}'")


def _split_cell(value: object, separator: str) -> object:
    if value is None or value == "" or isinstance(value, list | dict):
        return value
    return [item for item in map(str.strip, cells.text_of(value).split(separator)) if item]


def _number(value: object) -> float:
    try:
        return float(cells.text_of(value))
    except ValueError:
        return math.nan


def read_table(folder: Path, pattern: str, expected: Sequence[str] = (), encoding: str | None = None) -> Table:
    """Read a file, `FILE.xlsx#SHEET`, or all that a glob matches. A header is known by the `expected` columns."""
    name = shown(folder / pattern)
    with reading(folder / pattern):
        pattern, sheet = split_sheet(folder, pattern)
        table = Table(name, matching(folder, pattern) or [folder / pattern])
    _check_size(table)
    table.file_names = short_names(folder, pattern, table.files)
    if table.is_lines:
        names = [LINES_COLUMN] if (folder / pattern).exists() else table.file_names
        return read_lines(name, dict(zip(names, table.files, strict=True)), encoding)
    if stray := next((path for path in table.files if path.suffix.lower() == LINES_SUFFIX), None):
        raise EvalError(f"{name} matches tables and the text file {shown(stray)}. Narrow it, as in '*.jsonl'.")
    return _read_and_check(table, (read_batches(path, expected, encoding, sheet) for path in table.files))


def read_lines(name: str, files: Mapping[str, Path], encoding: str | None) -> Table:
    """Line-aligned text files, each as the column of its name."""
    table = Table(name, list(files.values()))
    _check_size(table)
    return _read_and_check(table, [read_aligned(files, encoding)])


def _check_size(table: Table) -> None:
    total = 0
    for path in table.files:
        with reading(path):
            total += path.stat().st_size
        if not path.is_file():
            what = "a folder" if path.is_dir() else "not a regular file"
            raise EvalError(f"{shown(path)} is {what}. Name a file, or several with a glob such as '*.jsonl'.")
    limits.check_bytes(table.name, total, limits.FILE_BYTES)


def _read_and_check(table: Table, files: Iterable[Iterable[Batch]]) -> Table:
    try:
        _read_into(table, files)
    except MemoryError:
        raise EvalError(f"{table.name} does not fit in memory. Drop columns, or use part of the rows.") from None
    lengths = sum((np.asarray(pc.binary_length(column)) for column in table.columns.values()), np.zeros(1, np.int64))
    if lengths.max() > limits.ROW_BYTES:
        raise limits.row_too_large(table.where(int(lengths.argmax())))
    for column in table.columns:
        table.check_depth(column)
    return table


def _read_into(table: Table, files: Iterable[Iterable[Batch]]) -> None:
    pieces: dict[str, list[pa.Array]] = {}
    numbers: list[NDArray[np.int64]] = []
    sources: list[NDArray[np.int32]] = []
    count = 0
    for index, batches in enumerate(files):
        for rows, columns in batches:
            limits.check_shape(table.name, count + len(rows), len(pieces.keys() | columns.keys()))
            _append(pieces, columns, len(rows), count, table.files[index])
            count += len(rows)
            numbers.append(np.asarray(rows, np.int64))
            sources.append(np.full(len(rows), index, np.int32))
    if not count:
        raise EvalError(f"{table.name} has no rows. Add some below the header, or name another file.")
    table.columns = {name: cells.concat(pieces.pop(name)) for name in list(pieces)}
    # The pieces' memory is too fragmented for a whole column. Taking memory anew is slow, so a little of it is kept.
    if sum(column.nbytes for column in table.columns.values()) > 50_000_000:
        pa.default_memory_pool().release_unused()
    table.row_numbers, table.file_of_row = np.concatenate(numbers), np.concatenate(sources)


def _append(
    pieces: dict[str, list[pa.Array]], columns: dict[str, Sequence[Any]], rows: int, earlier: int, path: Path
) -> None:
    """Add a batch. A column that some rows or files lack is null there."""
    spelling = {fold(name): name for name in pieces if name not in columns}
    added = set()
    for given, values in columns.items():
        name = given if given in pieces else spelling.pop(fold(given), given)
        try:
            encoded = cells.encode(values)
        except RecursionError:
            raise limits.too_deep(f"{shown(path)}, column '{given}'") from None
        except (TypeError, ValueError) as error:
            raise EvalError(
                f"{shown(path)}: column '{given}' holds a value that is not text or JSON ({error}). Convert or drop it."
            ) from None
        if name not in pieces:
            pieces[name] = [cells.filled(cells.NULL, earlier)] if earlier else []
        pieces[name].append(encoded)
        added.add(name)
    for name in pieces.keys() - added:
        pieces[name].append(cells.filled(cells.NULL, rows))
