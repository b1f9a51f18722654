"""The text of a file or a column in pieces, whatever its format, for a search."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.archives import opened_zip
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.tables.read_xlsx import read_grids

_CHUNK = 2**20
_MAX_UNPACKED = 2**30  # bytes of one packed file


def file_pieces(file: IO[bytes], name: str, path: Path | None) -> Iterator[str]:
    """A file's text. One that is not what its first bytes say is read as plain text."""
    start = file.read(4)
    file.seek(0)
    with suppress(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, pa.ArrowException):
        if start == b"PAR1":
            for batch in pq.ParquetFile(file).iter_batches(1000):
                spaced = [piece for column in batch.columns for piece in (" ", _as_text(column))]
                yield str(cells.content(cells.join(*spaced[1:], "\n")), "utf-8", "replace") if spaced else "\n"
            return
        if start.startswith(b"\x1f\x8b"):
            yield from _decoded(gzip.GzipFile(fileobj=file), _MAX_UNPACKED)
            return
        if start == b"PK\x03\x04":
            with suppress(EvalError):  # only read as a table are a row's cells side by side
                for grid in read_grids(path, None).values() if path and name.endswith(".xlsx") else ():
                    yield from _chunks("\n".join(map(" ".join, grid)) + "\n")
            with opened_zip(path) if path else zipfile.ZipFile(file) as archive:
                yield from _members(archive, markup=name.endswith((".xlsx", ".ods", ".docx")))
            return
    file.seek(0)
    yield from _decoded(file)


def _as_text(column: pa.Array) -> pa.Array:
    """Each cell's text, with the keys of a struct as JSON has them. The result need not be valid UTF-8."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return _as_text(column.storage)
    if pa.types.is_dictionary(kind):
        return _as_text(column.dictionary_decode())
    if pa.types.is_map(kind):  # a cast to a list damages values of the type null
        return _as_text(pa.ListArray.from_arrays(column.offsets, column.values))
    if pa.types.is_struct(kind):
        keys = (f" {cells.encode_value(field.name)}:" for field in kind)
        members = chain.from_iterable(zip(keys, map(_as_text, column.flatten()), strict=True))
        text = pc.if_else(column.is_valid(), cells.join(*members), None)
    elif pa.types.is_nested(kind):
        ends = np.concatenate([[0], np.cumsum(pc.list_value_length(column).fill_null(0))])
        lists = pa.LargeListArray.from_arrays(ends, _as_text(column.flatten()), mask=column.is_null())
        text = pc.binary_join(lists, pa.scalar(" ", cells.TEXT))
    elif kind == pa.bool_() or pa.types.is_integer(kind):
        text = column.cast(cells.TEXT)
    elif re.search("string|binary", str(kind)):  # some writers store text as bytes
        text = column.cast(pa.large_binary()).view(cells.TEXT)
    else:
        text = cells.texts(list(map(_time, column) if pa.types.is_temporal(kind) else map(str, column.to_pylist())))
    return text.fill_null("None")


def _time(cell: pa.Scalar) -> str:
    try:
        return str(cell.as_py())
    except (OverflowError, ValueError, KeyError):  # a database's "infinity", or an unknown time zone
        return str(cell.value)


def _members(archive: zipfile.ZipFile, *, markup: bool) -> Iterator[str]:
    budget = _MAX_UNPACKED
    for member in archive.infolist():
        if (budget := budget - member.file_size) < 0:
            return
        with archive.open(member) as file:
            if member.filename.endswith(".parquet"):
                yield from file_pieces(io.BytesIO(file.read()), member.filename, None)
            elif markup:  # a cell's text may be in several runs of formatting
                text = re.sub(r"</(?:si|c|w:p|text:p)>|_x000D_", " ", "".join(_decoded(file)))
                yield from _chunks(re.sub(r"<[^<>]*>", "", text))
            else:
                yield from _decoded(file)
        yield "\n"


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find(" ", start + _CHUNK) + 1 or len(text)
        yield text[start:end]
        start = end


def _decoded(file: IO[bytes] | gzip.GzipFile, limit: float = float("inf")) -> Iterator[str]:
    """As UTF-8, as UTF-16 where it is marked so, or else as Windows saves Western text."""
    chunk = file.read(_CHUNK)
    if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        while chunk and (limit := limit - len(chunk)) > 0:
            yield decoder.decode(chunk)
            chunk = file.read(_CHUNK)
        return
    while chunk and (limit := limit - len(chunk)) > 0:
        chunk += file.readline(_CHUNK)
        try:
            yield chunk.decode()
        except UnicodeError:
            yield chunk.decode(errors="replace")
            yield "\n" + chunk.decode("cp1252", "replace")
        chunk = file.read(_CHUNK)


def column_pieces(column: pa.Array) -> Iterator[str]:
    """A column of text or JSON, for `in_pieces`. No text runs on from one cell into the next."""
    for batch in cells.batches(column.drop_null()):
        yield from _chunks(str(cells.content(cells.join(batch, " \x01 ")), "utf-8"))
