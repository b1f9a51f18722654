"""Append-only tables for what is paid for: outputs, turns and verdicts. Each row is stored as it arrives.

A line of a journal is one row as a JSON list, whose last item is the CRC-32 of the bytes before it.
"""

import io
import os
import re
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common.cells import TEXT
from eval_pipeline.core.results.case_scores import DETAILS
from eval_pipeline.core.store.files import LEASE_CHECKS, Files, MissingError, StoreError

# Release 0.2.0 wrote no checksums. The name says which kind a journal is, as a damaged line could pass for either.
_CHECKED = "crc-"
_END = b',"%08x"]'
_ANY_END = re.compile(rb',"[0-9a-f]{8}"]\n')
_END_BYTES = len(_END % 0)
_encode = msgspec.json.Encoder().encode
# A row may stop short, and the rest of it is null.
Append = Callable[[Sequence[Sequence[Any]]], None]
_PIECES = b"journal"

# The input tokens that have prices of their own. Null in what release 0.2.0 stored.
CACHE_COUNTS = pa.schema(dict.fromkeys(("cached_tokens", "cache_write_tokens", "cache_write_hour_tokens"), pa.int64()))
OUTPUTS = pa.schema(
    {
        "case_id": TEXT,
        "input_hash": TEXT,
        "repeat": pa.int16(),
        "output": TEXT,  # JSON; null where the system failed
        "error": TEXT,
        "seconds": pa.float64(),
        "timed_out": pa.bool_(),
        "served_model": TEXT,
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
        "cost": pa.float64(),
        "stop_reason": TEXT,  # as the provider wrote it
        "reasoning": TEXT,  # plain text; null where there was none, and in what release 0.2.0 stored
        "untagged": pa.bool_(),  # true where it is known that none of the reasoning stood in the text
        **dict.fromkeys(CACHE_COUNTS.names, pa.int64()),
        "own_cost": pa.bool_(),  # true where a function returned the cost itself, so that no price applies
        # These are null but for a conversation, whose seconds, tokens and cost are sums over the system's calls.
        "turns": pa.int64(),
        "calls": pa.int64(),
        "longest_call": pa.float64(),  # in seconds
        "user_model": TEXT,  # as the simulated user's server named it
        "packages": TEXT,  # JSON: the version of each that the code of the user and the tools had imported
    }
)
# A row for each message of a conversation, with the message as its `output`.
TURNS = pa.schema([("party", TEXT), ("attempt", pa.int16()), ("step", pa.int32()), *OUTPUTS])
# The score is null where the attempt failed.
VERDICTS = pa.schema([("key", TEXT), ("at", TEXT), ("score", pa.float64()), ("reason", TEXT), *DETAILS, *CACHE_COUNTS])


def messages_of(turns: pa.Table, party: str) -> pa.Table:
    return turns.filter(pc.equal(turns["party"], party))


class _LineWriter:
    """Makes a journal's lines. It can verify them all by one checksum, which is far quicker than one for each."""

    def __init__(self) -> None:
        self._checksum = 0

    def lines_of(self, rows: Sequence[Sequence[Any]]) -> bytes:
        lines = b"".join([(start := _encode(row)[:-1]) + _END % zlib.crc32(start) + b"\n" for row in rows])
        self._checksum = zlib.crc32(lines, self._checksum)
        return lines

    def rows_if_unchanged(self, content: bytes) -> bytes | None:
        """The rows without their checksums, or None unless `content` is exactly what this writer wrote."""
        return _ANY_END.sub(b"]\n", content) if zlib.crc32(content) == self._checksum else None


def _intact_rows(name: str, content: bytes) -> bytes:
    """The rows of a journal's file, without their checksums and without those that fail them."""
    content = content[: content.rfind(b"\n") + 1]  # a kill can cut the last line short
    if not name.rpartition("/")[2].startswith(_CHECKED):
        return content
    parts = ((line[: -_END_BYTES - 1], line[-_END_BYTES - 1 : -1]) for line in io.BytesIO(content))
    return b"".join([start + b"]\n" for start, end in parts if end == _END % zlib.crc32(start)])


def _table_of(lines: bytes, schema: pa.Schema) -> pa.Table:
    """Decode JSON rows into a table. A row may stop short, and the rest of it is null."""
    # Rows that the garbage collector tracks would take several times as long to read.
    row = msgspec.defstruct("Row", [(name, Any, None) for name in schema.names], array_like=True, gc=False)
    decode = msgspec.json.Decoder(row).decode_lines
    tables, file = [schema.empty_table()], io.BytesIO(lines)
    while chunk := file.read(2_000_000) + file.readline():
        tables += _decode_undamaged(decode, schema, chunk)
    return pa.concat_tables(tables)


def _decode_undamaged(decode: Callable[[bytes], list[Any]], schema: pa.Schema, content: bytes) -> list[pa.Table]:
    """Decode all but the damaged lines, which are found by halving. A power cut can tear a line anywhere."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        rows = decode(content)
        return [pa.table([list(map(attrgetter(name), rows)) for name in schema.names], schema=schema)]
    lines = content.split(b"\n")
    halves = (lines[: len(lines) // 2], lines[len(lines) // 2 :]) if len(lines) > 1 else ()
    return [table for half in halves for table in _decode_undamaged(decode, schema, b"\n".join(half))]


@dataclass(frozen=True)
class Ledger:
    """A folder of Parquet files, called parts.

    Rows go to a journal first, which is compacted into one more part when its writer is done. A journal is one file in
    a folder and several, called pieces, on S3.
    """

    files: Files
    folder: str
    schema: pa.Schema

    def parts(self) -> list[str]:
        return self.files.names(self.folder, ".parquet")

    def read(self, parts: Sequence[str]) -> pa.Table:
        """The rows of these parts."""
        return self.joined(*self.files.each(self.files.read_table, parts))

    def joined(self, *tables: pa.Table) -> pa.Table:
        """Their rows as one table, with all the columns of this ledger."""
        return pa.concat_tables([self.schema.empty_table(), *map(self._widened, tables)], promote_options="default")

    def _widened(self, table: pa.Table) -> pa.Table:
        """The table with null for each column that it lacks. Those of one type share their memory."""
        absent = [column for column in self.schema if column.name not in table.column_names]
        nulls = {kind: pa.nulls(len(table), kind) for kind in {column.type for column in absent}}
        for column in absent:
            table = table.append_column(column, nulls[column.type])
        return table

    def add(self, table: pa.Table) -> None:
        if len(table):
            self.files.write_table(self.folder, table)

    def stamp(self) -> list[tuple[str, int]]:
        """A value that changes whenever the rows do."""
        journals = filter(None, self.files.each(self.files.entry, self._pieces()))
        return [(entry.name, entry.size) for entry in journals] + [(part, 0) for part in self.parts()]

    def read_all(self, *, recover: bool) -> pa.Table:
        """All rows, those in journals too. `recover` first compacts the journals that killed processes left."""
        pieces = self._pieces()
        if recover and pieces:
            for journal in sorted(set(map(_journal_of, pieces))):
                with self.files.claiming(journal, wait=False) as claimed:
                    if claimed:
                        self._compact(journal, self._compacted_pieces())
            pieces = self._pieces()
        journal_rows = self._read_pieces(pieces)  # first, as a piece that has just gone is then in a part
        return pa.concat_tables([self.read(self.parts()), journal_rows])

    @contextmanager
    def appending(self) -> Iterator[Append]:
        journal, writer = f"{self.folder}/{_CHECKED}{os.urandom(8).hex()}", _LineWriter()
        with self.files.claiming(journal, wait=True):
            try:
                with self.files.appending(journal) as write:
                    yield partial(_append, write, writer, LEASE_CHECKS.get())
            except StoreError:
                raise  # compacting would only wait for the same error
            except BaseException:
                self._compact(journal)
                raise
            self._compact(journal, writer=writer)

    def _pieces(self) -> list[str]:
        return self.files.names(self.folder, ".journal")

    def _compact(self, journal: str, compacted: Container[str] = (), writer: _LineWriter | None = None) -> None:
        pieces = [piece for piece in self._pieces() if _journal_of(piece) == journal]
        fresh = [piece for piece in pieces if piece not in compacted]
        table = self._read_pieces(fresh, writer)
        # The part lists its pieces: a kill may leave some behind, and compacting those again would double their rows.
        self.add(table.replace_schema_metadata({_PIECES: "\n".join(fresh)}) if len(fresh) > 1 else table)
        if pieces:
            self.files.delete(*pieces)

    def _compacted_pieces(self) -> set[str]:
        """The pieces whose rows are in a part."""
        metadata = self.files.each(lambda part: self.files.read_table(part).schema.metadata or {}, self.parts())
        return {piece for entries in metadata for piece in entries.get(_PIECES, b"").decode().splitlines()}

    def _read_piece(self, writer: _LineWriter | None, piece: str) -> bytes:
        with suppress(MissingError):  # another process has just compacted it
            content = self.files.read(piece)
            return (writer and writer.rows_if_unchanged(content)) or _intact_rows(piece, content)
        return b""

    def _read_pieces(self, pieces: Sequence[str], writer: _LineWriter | None = None) -> pa.Table:
        if not pieces:
            return self.schema.empty_table()
        lines = self.files.each(partial(self._read_piece, writer), pieces)
        return _table_of(b"".join(lines), self.schema)


def _append(
    write: Callable[[bytes], None],
    writer: _LineWriter,
    lease_checks: Sequence[Callable[[], None]],
    rows: Sequence[Any],
) -> None:
    for check in lease_checks:  # a holdout's rows go to another location than the one that has its locks
        check()
    write(writer.lines_of(rows))


def _journal_of(piece: str) -> str:
    folder, _, name = piece.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"
