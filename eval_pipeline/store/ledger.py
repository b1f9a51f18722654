"""Rows that cost something to get: each reaches disk as it arrives, and none is ever rewritten."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import filelock
import msgspec
import pyarrow as pa

from eval_pipeline.records.cells import TEXT
from eval_pipeline.records.scores import DETAILS
from eval_pipeline.store.files import Files

# A row may stop short, and the rest of it is null.
Append = Callable[[Sequence[Sequence[Any]]], None]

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
    }
)
# The score is null where the attempt failed.
VERDICTS = pa.schema([("key", TEXT), ("at", TEXT), ("score", pa.float64()), ("reason", TEXT), *DETAILS])


@dataclass(frozen=True)
class Ledger:
    """A folder of Parquet files. Rows go to a journal first, which becomes one more file when its writer is done."""

    files: Files
    folder: str
    schema: pa.Schema

    def parts(self) -> list[str]:
        return self.files.names(self.folder, ".parquet")

    def read(self, parts: Sequence[str]) -> pa.Table:
        return pa.concat_tables([self.files.read_table(part) for part in parts] or [self.schema.empty_table()])

    def add(self, table: pa.Table) -> None:
        if len(table):
            self.files.write_table(self.folder, table)

    def stamp(self) -> list[tuple[str, int]]:
        """Changes whenever the rows do."""
        stamp = []
        for journal in self.files.names(self.folder, ".journal"):
            with suppress(FileNotFoundError):
                stamp.append((journal, self.files.path(journal).stat().st_size))
        return stamp + [(part, 0) for part in self.parts()]

    def everything(self, *, recover: bool) -> pa.Table:
        """All rows, those in journals too. `recover` first seals the journals that killed processes left."""
        unsealed = []
        for journal in self.files.names(self.folder, ".journal"):
            with suppress(FileNotFoundError):  # its writer has just sealed it
                if not (recover and self._recover(journal)):
                    unsealed.append(self._read_journal(journal))
        return pa.concat_tables([self.read(self.parts()), *unsealed])

    def _recover(self, journal: str) -> bool:
        with suppress(filelock.Timeout), self.files.lock(journal).acquire(blocking=False):
            self._seal(journal)
            return True
        return False

    @contextmanager
    def appending(self) -> Iterator[Append]:
        journal = f"{self.folder}/{os.urandom(8).hex()}.journal"
        path = self.files.path(journal)
        path.parent.mkdir(parents=True, exist_ok=True)
        encode = msgspec.json.Encoder().encode_lines
        with self.files.lock(journal):
            try:
                with path.open("xb") as file:

                    def append(rows: Sequence[Sequence[Any]]) -> None:
                        file.write(encode(rows))
                        file.flush()

                    yield append
            finally:
                self._seal(journal)

    def _read_journal(self, journal: str) -> pa.Table:
        tables = [self.schema.empty_table()]
        # Rows that the garbage collector tracks would take several times as long to read.
        row = msgspec.defstruct("Row", [(name, Any, None) for name in self.schema.names], array_like=True, gc=False)
        decode = msgspec.json.Decoder(row).decode_lines
        with self.files.path(journal).open("rb") as file:
            while chunk := file.read(2_000_000) + file.readline():
                # A kill can cut the last line short.
                if rows := _whole_rows(decode, chunk[: chunk.rfind(b"\n") + 1]):
                    columns = [list(map(attrgetter(name), rows)) for name in self.schema.names]
                    tables.append(pa.table(columns, schema=self.schema))
        return pa.concat_tables(tables)

    def _seal(self, journal: str) -> None:
        self.add(self._read_journal(journal))
        self.files.path(journal).unlink()


def _whole_rows(decode: Callable[[bytes], list[Any]], lines: bytes) -> list[Any]:
    with suppress(ValueError):
        return decode(lines)
    rows = []
    for line in lines.split(b"\n"):  # a power cut or a full disk can tear a line anywhere
        with suppress(ValueError):
            rows += decode(line)
    return rows
