"""A user's Parquet file as batches of values."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eval_pipeline.records import cells, limits
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import shown


def read_parquet(path: Path) -> Iterator[tuple[Sequence[int], dict[str, Sequence[Any]]]]:
    try:
        with pq.ParquetFile(path) as file:
            _check_unpacked(path, file.metadata)
            start = 1
            for batch in file.iter_batches(cells.BATCH_ROWS):
                batch.validate(full=True)
                columns = batch.to_pydict(maps_as_pydicts="lossy")
                columns.pop("__index_level_0__", None)  # the row numbers that pandas saves
                yield range(start, start + batch.num_rows), columns
                start += batch.num_rows
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:  # damaged pages come as OSError
        raise EvalError(f"{shown(path)} is not readable Parquet ({error}). Export it again.") from None


def _check_unpacked(path: Path, metadata: Any) -> None:
    """A few bytes can stand for a billion rows, or for one long text a million times."""
    where = shown(path)
    limits.check_shape(where, metadata.num_rows, max(metadata.num_columns, 1))
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
    if sum(chunk.num_values for chunk in chunks) > limits.CELLS:
        raise EvalError(f"{where} unpacks to over {limits.CELLS:,} values, which is the limit. Use part of the rows.")
    widths = {column.path: column.length for column in metadata.schema}
    total = sum(max(chunk.total_uncompressed_size, chunk.num_values * widths[chunk.path_in_schema]) for chunk in chunks)
    limits.check_bytes(where, total, limits.FILE_BYTES, unpacked=True)
    texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    if sum(chunk.total_uncompressed_size * chunk.num_values for chunk in texts) <= limits.FILE_BYTES:
        return
    # Read as dictionaries, repeats are measured without being copied. Delta encodings allow only small batches.
    delta = {chunk.path_in_schema for chunk in texts if any("DELTA" in name for name in chunk.encodings)}
    total = 0
    for name in {chunk.path_in_schema for chunk in texts}:
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=None if name in delta else [name]) as file:
            for batch in file.iter_batches(32 if name in delta else 10**6, columns=[name]):
                total += sum(map(_text_bytes, batch.columns))
                limits.check_bytes(where, total, limits.FILE_BYTES, unpacked=True)


def _text_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if pa.types.is_struct(column.type):
        return sum(map(_text_bytes, column.flatten()))
    return _text_bytes(column.values) if pa.types.is_nested(column.type) else int(column.nbytes)
