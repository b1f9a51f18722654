"""The one reader for users' tables: cases, recorded outputs and verdicts, in any supported format."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.records import cells, limits
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.files import reading, shown
from eval_pipeline.records.globs import matching, split_sheet
from eval_pipeline.records.reading.decimals import with_points
from eval_pipeline.records.reading.formats import SHEETS, read_batches
from eval_pipeline.records.reading.sheets import fold

# A quoted string, and the gap to another if nothing but white space stands between them.
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?""")


@dataclass
class Table:
    """Columns of JSON cells, and where each row came from."""

    name: str
    files: list[Path]
    columns: dict[str, pa.Array] = field(default_factory=dict)
    file_of_row: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    row_numbers: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def is_sheet(self) -> bool:
        return any(path.suffix.lower() in SHEETS for path in self.files)

    def where(self, index: int) -> str:
        return f"{shown(self.files[self.file_of_row[index]])}, row {self.row_numbers[index]}"

    def where_both(self, first: int, second: int) -> str:
        same_file = self.file_of_row[first] == self.file_of_row[second]
        return f"{self.where(first)} and " + (f"row {self.row_numbers[second]}" if same_file else self.where(second))

    def find(self, name: str) -> str | None:
        """The column that `name` means."""
        if name in self.columns:
            return name
        return next((column for column in self.columns if fold(column) == fold(name)), None)

    def require(self, name: str, setting: str) -> str:
        found = self.find(name)
        if found is None:
            raise EvalError(
                f"{self.name} has no column '{name}'. Name the right one with `{setting}`. "
                + suggest(name, self.columns)
            )
        return found

    def ids(self, column: str) -> pa.Array:
        """A column of ids as plain text, each present."""
        ids = pc.utf8_trim_whitespace(cells.as_text(self.columns[column]))
        if len(blank := np.flatnonzero(cells.mask(pc.equal(ids, "")))):
            raise EvalError(f"{self.where(blank[0])}: '{column}' is empty. Give the row an id, or remove it.")
        return ids

    def refuse_repeats(self, keys: pa.Array, what: str, remedy: str) -> None:
        if repeat := cells.first_repeat(keys):
            first, second = repeat
            raise EvalError(
                f"{self.where_both(first, second)} have the same {what} '{str(keys[first])[:80]}'. {remedy}"
            )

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
                            f"{self.where(index)}: '{column}' is not valid JSON. Mend the cell, or take the column "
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
            self.columns[column] = cells.concat(
                [
                    cells.encode([_items(value, separator) for value in cells.decode(batch)])
                    for batch in cells.batches(self.columns[column])
                ]
            )

    def with_points(self, column: str) -> pa.Array:
        """The cells of a column that should hold numbers, with points for decimal commas. Other cells stay."""
        pointed, doubtful = with_points(self.columns[column])
        if doubtful is not None:
            typed = cells.decode_value(self.columns[column][doubtful].as_py()).strip()
            whole, fraction = re.split("[.,]", typed)
            raise EvalError(
                f"{self.where(doubtful)}: '{typed}' in '{column}' could be {whole}{fraction} or a number with "
                f"decimals. Write {whole}{fraction} or {typed}0."
            )
        return pointed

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


def _items(value: object, separator: str) -> object:
    if value is None or value == "" or isinstance(value, list | dict):
        return value
    return [item for item in map(str.strip, cells.text_of(value).split(separator)) if item]


def _number(value: object) -> float:
    try:
        return float(cells.text_of(value))
    except ValueError:
        return math.nan


def parse_nested(text: str) -> list[Any] | dict[str, Any] | None:
    """A list or object written as JSON, or as pandas or NumPy writes one into a cell."""
    for parse in (json.loads, _python_literal):
        try:
            value = parse(text.strip())
            cells.encode_value(value).encode()  # half of an emoji is no text
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list | dict) else None
    return None


def _python_literal(text: str) -> Any:
    # NumPy writes ['a' 'b'], which Python would read as ['ab'].
    with warnings.catch_warnings(action="ignore"):  # about escapes, in what is not the user's code
        return ast.literal_eval(_QUOTED.sub(lambda found: found[1] + ("," if found[2] else ""), text))


def read_table(folder: Path, pattern: str, expected: Sequence[str] = (), encoding: str | None = None) -> Table:
    """Read a file, `FILE.xlsx#SHEET`, or all that a glob matches. A header is known by the `expected` columns."""
    name = shown(folder / pattern)
    with reading(folder / pattern):
        pattern, sheet = split_sheet(folder, pattern)
        table = Table(name, matching(folder, pattern) or [folder / pattern])
    limits.check_bytes(name, sum(map(_size, table.files)), limits.FILE_BYTES)
    try:
        _fill(table, expected, encoding, sheet)
    except MemoryError:
        raise EvalError(f"{name} does not fit in memory. Drop columns, or use part of the rows.") from None
    lengths = sum((np.asarray(pc.binary_length(column)) for column in table.columns.values()), np.zeros(1, np.int64))
    if lengths.max() > limits.ROW_BYTES:
        raise limits.row_too_large(table.where(int(lengths.argmax())))
    for column in table.columns:
        table.check_depth(column)
    return table


def _size(path: Path) -> int:
    with reading(path):
        size = path.stat().st_size
    if not path.is_file():
        what = "a folder" if path.is_dir() else "not a regular file"
        raise EvalError(f"{shown(path)} is {what}. Name a file, or several with a glob such as '*.jsonl'.")
    return size


def _fill(table: Table, expected: Sequence[str], encoding: str | None, sheet: str | None) -> None:
    pieces: dict[str, list[pa.Array]] = {}
    numbers: list[NDArray[np.int64]] = []
    sources: list[NDArray[np.int32]] = []
    count = 0
    for index, path in enumerate(table.files):
        for rows, columns in read_batches(path, expected, encoding, sheet):
            limits.check_shape(table.name, count + len(rows), len(pieces.keys() | columns.keys()))
            _append(pieces, columns, len(rows), count, path)
            count += len(rows)
            numbers.append(np.asarray(rows, np.int64))
            sources.append(np.full(len(rows), index, np.int32))
    if not count:
        raise EvalError(f"{table.name} has no rows. Add some below the header, or name another file.")
    table.columns = {name: cells.concat(pieces.pop(name)) for name in list(pieces)}
    pa.default_memory_pool().release_unused()  # the pieces, whose room no whole column could use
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
