"""The one reader for users' tables: cases, recorded outputs and verdicts, in any supported format."""

import ast
import codecs
import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.files import reading, shown
from eval_pipeline.records.globs import matching
from eval_pipeline.records.sheets import fold, read_sheet

SHEETS = (".csv", ".tsv", ".xlsx")
FORMATS = (".jsonl", ".ndjson", ".json", ".parquet", *SHEETS)
# A quoted string, and the gap to another if nothing but white space stands between them.
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""")
Batch = tuple[Sequence[int], dict[str, Sequence[Any]]]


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


def parse_nested(text: str) -> list[Any] | dict[str, Any] | None:
    """A list or object written as JSON, or as pandas or NumPy writes one into a cell."""
    for parse in (json.loads, _python_literal):
        try:
            value = parse(text.strip())
            cells.encode_value(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list | dict) else None
    return None


def _python_literal(text: str) -> Any:
    # NumPy writes ['a' 'b'], which Python would read as ['ab'].
    with warnings.catch_warnings(action="ignore"):  # about escapes, in what is not the user's code
        return ast.literal_eval(_QUOTED.sub(lambda found: found[1] + ("," if found[2] else ""), text))


def read_table(folder: Path, pattern: str, expected: Sequence[str] = (), encoding: str | None = None) -> Table:
    """Read a file, or all that a glob matches. `expected` names the columns by which a header is known."""
    whole = folder / pattern
    table = Table(shown(whole), matching(folder, pattern) or [whole])
    pieces: dict[str, list[pa.Array]] = {}
    numbers: list[NDArray[np.int64]] = []
    sources: list[NDArray[np.int32]] = []
    for index, path in enumerate(table.files):
        for rows, columns in _read(path, expected, _codec(path, encoding)):
            _append(pieces, columns, len(rows), sum(map(len, numbers)), path)
            numbers.append(np.asarray(rows, np.int64))
            sources.append(np.full(len(rows), index, np.int32))
    if not sum(map(len, numbers)):
        raise EvalError(f"{table.name} has no rows. Add some below the header, or name another file.")
    table.columns = {name: cells.concat(pieces.pop(name)) for name in list(pieces)}
    table.row_numbers, table.file_of_row = np.concatenate(numbers), np.concatenate(sources)
    return table


def _codec(path: Path, encoding: str | None) -> str:
    try:
        # `codecs` alone also knows hex and zip, which no file can be opened with.
        name = codecs.lookup(io.TextIOWrapper(io.BytesIO(), encoding or "utf-8").encoding).name
    except (LookupError, ValueError):
        raise EvalError(f"{shown(path)}: '{encoding}' is not an encoding. Try utf-8, cp1252 or utf-16.") from None
    return "utf-8-sig" if name == "utf-8" else name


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
        except (TypeError, UnicodeError, RecursionError) as error:
            raise EvalError(
                f"{shown(path)}: column '{given}' holds a value that is not text or JSON ({error}). Convert or drop it."
            ) from None
        pieces.setdefault(name, [cells.filled(cells.NULL, earlier)] if earlier else []).append(encoded)
        added.add(name)
    for name in pieces.keys() - added:
        pieces[name].append(cells.filled(cells.NULL, rows))


def _read(path: Path, expected: Sequence[str], encoding: str) -> Iterator[Batch]:
    suffix = path.suffix.lower()
    with reading(path):
        path.stat()
        if path.is_dir():
            raise EvalError(f"{shown(path)} is a folder. Name a file, or several with a glob such as '*.jsonl'.")
        if suffix in SHEETS:
            yield from _sheet(path, expected, encoding)
        elif suffix == ".parquet":
            yield from _parquet(path)
        elif suffix == ".json":
            yield from _json(path, encoding)
        elif suffix in FORMATS:
            yield from _jsonl(path, encoding)
        else:
            raise EvalError(f"{shown(path)}: unknown format. Save it as one of {', '.join(FORMATS)}.")


def _sheet(path: Path, expected: Sequence[str], encoding: str) -> Iterator[Batch]:
    header, rows = read_sheet(path, expected, encoding)
    folded = [fold(name) for name in header if name]
    if twice := next((name for name in header if folded.count(fold(name)) > 1), None):
        raise EvalError(f"{shown(path)}: the header has '{twice}' twice. Rename one of them.")
    while batch := list(islice(rows, cells.BATCH_ROWS)):
        numbers, grid = zip(*batch, strict=True)
        columns = enumerate(zip(header, zip(*grid, strict=True), strict=True), 1)
        yield numbers, {name or f"column_{place}": values for place, (name, values) in columns if name or any(values)}


def _parquet(path: Path) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    try:
        start = 1
        for batch in pq.ParquetFile(path).iter_batches(cells.BATCH_ROWS):
            columns = batch.to_pydict(maps_as_pydicts="lossy")
            columns.pop("__index_level_0__", None)  # the row numbers that pandas saves
            yield range(start, start + batch.num_rows), columns
            start += batch.num_rows
    except (pa.ArrowException, OSError) as error:  # damaged pages come as OSError
        raise EvalError(f"{shown(path)} is not readable Parquet ({error}). Export it again.") from None


def _json(path: Path, encoding: str) -> Iterator[Batch]:
    document = _parse(path.read_text(encoding), path, 1)
    if isinstance(document, dict) and len(lists := [v for v in document.values() if isinstance(v, list)]) == 1:
        document = lists[0]
    if not isinstance(document, list):
        raise EvalError(f"{shown(path)} does not hold a list. Write a JSON list with an object per row.")
    yield _objects(range(1, len(document) + 1), document, path)


def _jsonl(path: Path, encoding: str) -> Iterator[Batch]:
    decode = msgspec.json.Decoder().decode
    start = 1
    with path.open(encoding=encoding) as file:
        while lines := file.readlines(8_000_000):
            numbers: Sequence[int] = range(start, start + len(lines))
            try:
                rows = list(map(decode, lines))
            except (msgspec.DecodeError, RecursionError):  # a blank line, a NaN or a real fault: go line by line
                numbers = [number for number in numbers if lines[number - start].strip()]
                rows = [_parse(lines[number - start].rstrip(), path, number) for number in numbers]
            yield _objects(numbers, rows, path)
            start += len(lines)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if path.suffix.lower() != ".json" and text.strip() in ("[", "{"):
            raise EvalError(
                f"{shown(path)}, line {first_line}: a value goes on over several lines. Write one object per line or, "
                "if the file is one JSON list, name it .json."
            ) from None
        hint = (
            "write one object per line" if path.suffix.lower() != ".json" else "name it .jsonl if it has a row a line"
        )
        raise EvalError(
            f"{shown(path)}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}, character "
            f"{error.colno}). Mend it, or {hint}."
        ) from None
    except (RecursionError, ValueError):
        raise EvalError(f"{shown(path)}, line {first_line}: a value is too deep or too large. Simplify it.") from None


def _objects(numbers: Sequence[int], rows: list[Any], path: Path) -> Batch:
    if set(map(type, rows)) - {dict}:
        number = next(number for number, row in zip(numbers, rows, strict=True) if not isinstance(row, dict))
        raise EvalError(f'{shown(path)}, row {number}: not an object. Write each row like {{"id": …, "input": …}}.')
    columns: dict[str, Sequence[Any]] = {}
    spelling: dict[str, str] = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name) for row in rows]
        # `Reference` in some rows and `reference` in others is one column, unless a row has both.
        twin = spelling.setdefault(fold(name), name)
        if twin == name or any(name in row and twin in row for row in rows):
            columns[name] = values
        else:
            columns[twin] = [old if new is None else new for old, new in zip(columns[twin], values, strict=True)]
    return numbers, columns
