"""How much the readers take. Each limit is well above real use, and docs/reference/limits.md states it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError

FILE_BYTES = 4 * 10**9  # one table: all the files of a glob, and Parquet once it is unpacked
WORKBOOK_BYTES = 10**9  # unpacked
WORKBOOK_CELLS = 100_000_000  # calamine's own limit
ROW_BYTES = 64 * 10**6
CASE_FILE_BYTES = 50 * 10**6  # one that `cases.files` names
COLUMNS = 16_384  # as in Excel
CELLS = 200_000_000
DEPTH = 100
SLICES = 100_000
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")  # a level down, a level up, and a quote
_NO_MARKS = bytes(set(range(256)) - set(b'[{]}"'))


def size(count: int) -> str:
    return f"{count // 10**9} GB" if count >= 10**9 else f"{count // 10**6} MB"


def check_bytes(where: str, count: int, most: int, *, unpacked: bool = False) -> None:
    if count > most:
        raise EvalError(
            f"{where} {'unpacks to' if unpacked else 'is'} over {size(most)}, which is the limit. "
            "Drop the columns that you do not need, or use part of the rows."
        )


def check_shape(where: str, rows: int, columns: int, most: int = CELLS) -> None:
    if columns > COLUMNS:
        raise EvalError(
            f"{where} has over {COLUMNS:,} columns, which is the limit. Put keys that vary from row to row inside one "
            "column."
        )
    if rows * columns > most:
        raise EvalError(
            f"{where} has {rows:,} rows of {columns:,} columns, and the limit is {most:,} cells, empty ones included. "
            "Drop the columns that you do not need, and any stray cell far from the table."
        )


def row_too_large(where: str) -> EvalError:
    return EvalError(f"{where}: over {size(ROW_BYTES)}, which is the limit for one row. Shorten it, or drop it.")


def too_deep(where: str) -> EvalError:
    return EvalError(f"{where}: a value is too deep. The limit is {DEPTH} levels of lists and objects. Flatten it.")


def first_too_deep(column: pa.Array) -> int | None:
    """The position of the first JSON cell that is nested past the limit."""
    if not (is_long := (lengths := np.asarray(pc.binary_length(column))) > 2 * DEPTH).any():
        return None
    places = np.flatnonzero(is_long & cells.mask(pc.or_(pc.starts_with(column, "["), pc.starts_with(column, "{"))))
    for batch in np.split(places, np.flatnonzero(np.diff(np.cumsum(lengths[places]) // 10**6)) + 1):
        if _depth(bytes(cells.content(column.take(batch)))) > DEPTH:
            return next(int(place) for place in batch if _depth(column[int(place)].as_py().encode()) > DEPTH)
    return None


def _depth(text: bytes) -> int:
    """The depth of the deepest of these JSON values. Each closes what it opens, so one running sum serves them all."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(text.translate(_STEPS, _NO_MARKS), np.int8)
    quoted = np.logical_xor.accumulate(steps == 0)
    return int(np.cumsum(steps * ~quoted, dtype=np.int32).max(initial=0))
