"""CSV, TSV and XLSX files as rows of text, with the header found wherever people put it."""

import csv
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from eval_pipeline.records import limits
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.files import shown
from eval_pipeline.records.reading.xlsx import Grid, read_grids

Rows = Iterator[tuple[int, list[str]]]
HEADER_WITHIN = 30
DELIMITERS = ",;\t|"


def fold(name: str) -> str:
    """A column's name as it is matched: letter case, and spaces for underscores, make no difference."""
    return "_".join(name.casefold().replace("_", " ").split())


def read_sheet(path: Path, expected: Sequence[str], encoding: str, sheet: str | None = None) -> tuple[list[str], Rows]:
    """The header, and each filled row below it with the number that a spreadsheet shows beside it."""
    readings: list[Callable[..., Rows]]
    if path.suffix.lower() == ".xlsx":
        grid = _workbook(path, expected, sheet)
        readings = [lambda **_: enumerate(grid, 1)]
    elif has_bare_quotes(path, encoding):
        readings = [_delimited(path, "\t", encoding, quoted=False)]
    else:
        order = "\t" + DELIMITERS if path.suffix.lower() == ".tsv" else DELIMITERS
        readings = [_delimited(path, delimiter, encoding) for delimiter in dict.fromkeys(order)]
    # The header is the first row that names most of the columns asked for and is as wide as the rows below it.
    candidates = [(*_header_row(list(islice(read(spaced=True), HEADER_WITHIN)), expected), read) for read in readings]
    _, number, read = max(candidates, key=lambda candidate: candidate[0])
    # Under a header typed as "id, question", a space after the separator belongs to the separator.
    later_names = [name for _, row in islice(read(), number - 1, number) for name in row[1:] if name]
    spaced = bool(later_names) and all(name.startswith(" ") for name in later_names)
    rows = islice(read(strict=True, spaced=spaced), number - 1, None)
    header = [name.strip() for name in next(rows, (0, []))[1]]
    return header, _body(path, rows, header)


def has_bare_quotes(path: Path, encoding: str) -> bool:
    """TSV as it is registered has no quoting, and spreadsheets add it. A file is of the first kind if it cannot be of
    the second and each of its lines is a whole row."""
    if path.suffix.lower() != ".tsv":
        return False
    try:
        deque(_delimited(path, "\t", encoding)(strict=True), maxlen=0)
    except EvalError:
        widths = {len(row) for _, row in _delimited(path, "\t", encoding, quoted=False)(strict=True) if row}
        return len(widths) == 1 and widths != {1}
    return False


def _header_row(rows: list[tuple[int, list[str]]], expected: Sequence[str]) -> tuple[tuple[int, int], int]:
    filled = [(number, row) for number, row in rows if "".join(row).strip()]
    wanted = set(map(fold, expected))
    widest = max((sum(1 for cell in row if cell.strip()) for _, row in filled), default=0)
    best, best_number, table_began = (0, 0), 1, False
    for place, (number, row) in enumerate(filled):
        names = [fold(cell) for cell in row if cell.strip()]
        fits = all(len(below) <= len(row) or not any(below[len(row) :]) for _, below in filled[place:])
        rank = (len(wanted.intersection(names)), min(len(names), 2) if fits else 0)
        # Inside a table, one cell that says "question" or "label" is a value, and taking it would drop the rows above.
        if rank > best and (not table_began or rank[0] > max(best[0], 1)):
            best, best_number = rank, number
        table_began |= len(names) == widest > 1 and any(below == number + 1 for below, _ in filled)
    return best, best_number


def _body(path: Path, rows: Rows, header: list[str]) -> Rows:
    width = len(header)
    for number, row in rows:
        if not any(map(str.strip, row)):
            continue
        if len(row) != width:
            if any(row[width:]):
                raise EvalError(
                    f"{shown(path)}, row {number}: {len(row)} cells under a header of {width}. "
                    "Put double quotes around any cell that holds the separator."
                )
            row = (row + [""] * width)[:width]
        if width > 1 and row[-1] == header[-1] and [cell.strip("\ufeff ") for cell in row] == header:
            raise EvalError(f"{shown(path)}, row {number}: the header stands here again. Remove this row.")
        yield number, row


def _delimited(path: Path, delimiter: str, encoding: str, *, quoted: bool = True) -> Callable[..., Rows]:
    def read(*, strict: bool = False, spaced: bool = False) -> Rows:
        """Until the separator is settled nothing is `strict`, since the fault may be the separator's."""
        csv.field_size_limit(limits.ROW_BYTES)
        number = 0
        with path.open(encoding=encoding) as file:
            try:
                reader = csv.reader(
                    _lines(file, path),
                    delimiter=delimiter,
                    strict=strict,
                    skipinitialspace=spaced,
                    quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                )
                for number, row in enumerate(reader, 1):
                    yield number, row if strict else row[: limits.COLUMNS + 1]
            except csv.Error as error:
                where = f"{shown(path)}, row {number + 1}"
                if strict and "field limit" in str(error):
                    raise EvalError(f"{limits.row_too_large(where)} A quote may have been left open.") from None
                if strict:
                    raise EvalError(
                        f"{where}: a quoted cell is not closed properly ({error}). "
                        'Put the whole cell in double quotes, and write "" for a quote inside it.'
                    ) from None

    return read


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, limits.ROW_BYTES + 1), ""), 1):
        if len(line) > limits.ROW_BYTES:
            raise limits.row_too_large(f"{shown(path)}, line {number}")
        yield line


def _workbook(path: Path, expected: Sequence[str], sheet: str | None) -> Grid:
    filled = read_grids(path, sheet)
    # A sheet of notes is passed over where another has a header with two or more of the columns asked for.
    named = {name: _header_row(list(enumerate(g[:HEADER_WITHIN], 1)), expected)[0][0] for name, g in filled.items()}
    filled = {name: grid for name, grid in filled.items() if named[name] > 1} or filled
    if len(filled) > 1:
        raise EvalError(
            f"{shown(path)} has several filled sheets ({some(list(filled), 20)}). Name the one you mean after the "
            f"file, as in '{path.name}#{next(iter(filled))}'."
        )
    return next(iter(filled.values()), [])
