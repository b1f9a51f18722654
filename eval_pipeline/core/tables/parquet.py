"""A user's Parquet file as batches of values."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.database import connect
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.tables import limits

_CHUNKS = """
SELECT coalesce(sum(num_values), 0), coalesce(sum(total_uncompressed_size), 0),
    coalesce(sum(num_values::DOUBLE * total_uncompressed_size), 0), bool_or(encodings LIKE '%DELTA%')
FROM parquet_metadata(?) GROUP BY column_id ORDER BY column_id
"""
_NO_TEXT = re.compile(rb"^%PDF-|[\0-\x08]")


def read_parquet(path: Path) -> Iterator[tuple[Sequence[int], dict[str, Sequence[Any]]]]:
    try:
        with pq.ParquetFile(path) as file:
            _check_unpacked(path, file.metadata)
            start = 1
            for batch in file.iter_batches(cells.BATCH_ROWS):
                batch.validate(full=True)
                columns = batch.to_pydict(maps_as_pydicts="lossy")
                for name in {field.name for field in batch.schema if "binary" in str(field.type)}:
                    columns[name] = _with_text(columns[name])
                columns.pop("__index_level_0__", None)  # the row numbers that pandas saves
                yield range(start, start + batch.num_rows), columns
                start += batch.num_rows
    except (pa.ArrowException, duckdb.Error, OSError, ValueError, OverflowError) as error:  # OSError: damaged pages
        raise EvalError(f"{shown(path)} is not readable Parquet ({error}). Export it again.") from None


def _with_text(value: Any) -> Any:
    """Some writers store text as bytes. Other bytes stay, and become base64 in a cell."""
    if isinstance(value, list):
        return list(map(_with_text, value))
    if isinstance(value, dict):
        return {_with_text(key): _with_text(item) for key, item in value.items()}
    with suppress(UnicodeError):
        if isinstance(value, bytes) and not _NO_TEXT.search(value):
            return value.decode()
    return value


def _check_unpacked(path: Path, metadata: Any) -> None:
    """Refuse a file that unpacks past the limits: a few bytes can stand for a billion rows or texts."""
    where = shown(path)
    limits.check_shape(where, metadata.num_rows, max(metadata.num_columns, 1))
    # pyarrow's own view of a damaged column chunk aborts the process.
    with connect([str(path.resolve().parent)]) as database:
        chunks = database.execute(_CHUNKS, [glob.escape(str(path.resolve()))]).fetchall()
    columns = [(column, *chunk) for column, chunk in zip(metadata.schema, chunks, strict=False)]
    if sum(values for _, values, *_ in columns) > limits.CELLS:
        raise EvalError(f"{where} unpacks to over {limits.CELLS:,} values, which is the limit. Use part of the rows.")
    total = sum(max(size, values * column.length) for column, values, size, *_ in columns)
    limits.check_bytes(where, total, limits.FILE_BYTES, unpacked=True)
    texts = {column.path: rest for column, _, _, *rest in columns if column.physical_type == "BYTE_ARRAY"}
    if sum(at_most for at_most, _ in texts.values()) <= limits.FILE_BYTES:
        return
    # Read as dictionaries, repeats are measured without being copied. Delta encodings allow only small batches.
    total = 0
    for name, (_, delta) in texts.items():
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=None if delta else [name]) as file:
            for batch in file.iter_batches(32 if delta else 10**6, columns=[name]):
                total += sum(map(_text_bytes, batch.columns))
                limits.check_bytes(where, total, limits.FILE_BYTES, unpacked=True)


def _text_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if pa.types.is_struct(column.type):
        return sum(map(_text_bytes, column.flatten()))
    return _text_bytes(column.values) if pa.types.is_nested(column.type) else int(column.nbytes)
