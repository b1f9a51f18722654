"""The one layer through which the store touches its files, whether they are in a folder or on S3."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.hashing import hash_bytes

T = TypeVar("T")
_PAGE_BYTES = 2_000_000
MARKER = "format.json"
WAITING = "Waiting for another process that is working on %s."
# A check for each lease that this thread holds, in any location. It raises if the lease is known to be lost.
LEASE_CHECKS: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("lease_checks", default=())


class StoreError(OSError):
    """The store is out of reach. Like a full disk, this says nothing about the input or about what is stored."""


class MissingError(PlainError):
    """The store has no file of this name."""


class Entry(NamedTuple):
    name: str
    size: int
    modified: float  # by the store's clock: compare it with `Files.now`


class Files(ABC):
    """The files of one store. A name is a path with forward slashes, from the store's top."""

    @abstractmethod
    def shown(self, name: str = "") -> str:
        """Where a file is, for a message."""

    @abstractmethod
    def create(self, *, private: bool = False) -> None:
        """Make the location if it is not there, hidden from git and, if `private`, from other users."""

    @abstractmethod
    def names(self, folder: str, suffix: str) -> list[str]:
        """The files and folders directly in a folder."""

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """Every file below a folder, in order, hidden ones too."""

    @abstractmethod
    def entry(self, name: str) -> Entry | None: ...

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def stamp(self, folder: str) -> object:
        """A value that changes whenever a file is added to the folder."""

    @abstractmethod
    def now(self) -> float:
        """The time by the clock that dates the files."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def write(self, name: str, content: bytes | memoryview) -> None:
        """Write a file, which appears whole or not at all."""

    @abstractmethod
    def delete(self, *names: str) -> None: ...

    @abstractmethod
    def local_copies(self, names: Sequence[str]) -> AbstractContextManager[Path]:
        """A folder on this machine that has these files, under their names, for the length of the block."""

    @abstractmethod
    def holding(self, name: str) -> AbstractContextManager[None]:
        """Take the lock of this name, once no other process has it. A process that dies frees its locks."""

    @abstractmethod
    def remove_lock(self, name: str, *, dry: bool) -> bool:
        """Remove a file of `locks/`, unless it is held."""

    @abstractmethod
    def appending(self, journal: str) -> AbstractContextManager[Callable[[bytes], None]]:
        """Yield a function that stores whole lines, in `JOURNAL.journal` or in pieces `JOURNAL.NUMBER.journal`."""

    @abstractmethod
    def claiming(self, journal: str, *, wait: bool) -> AbstractContextManager[bool]:
        """Yield whether the journal's lines so far may be compacted and deleted during the block."""

    def each(self, work: Callable[[str], T], names: Sequence[str]) -> list[T]:
        """Work on many files, side by side where each is a request."""
        return [work(name) for name in names]

    def walk(self, folder: str) -> list[str]:
        """Every file below a folder."""
        return [entry.name for entry in self.entries(folder) if not entry.name.rpartition("/")[2].startswith(".")]

    def write_table(self, folder: str, table: pa.Table) -> str:
        """Publish a table under its own checksum, and return its name."""
        content = _to_parquet(table)
        name = f"{folder}/{hash_bytes(content)[:32]}.parquet"
        if not self.exists(f"{name}.erased"):  # the same work done again must not bring erased text back
            self.write(name, content)
        return name

    def erase_in_table(self, name: str, table: pa.Table) -> None:
        """Rewrite a table without erased text. Records cite it by name, so its new checksum goes beside it."""
        content, mark = _to_parquet(table), f"{name}.erased"
        earlier = self.read(mark) if self.exists(mark) else b""
        self.write(mark, earlier + hash_bytes(content).encode() + b"\n")
        self.write(name, content)

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        # One column is most of a table, so threads would gain nothing, and each takes memory of its own.
        return self.open_table(name).read(columns, use_threads=False)

    def open_table(self, name: str) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.read_checked(name)), pre_buffer=False)

    def read_checked(self, name: str) -> bytes:
        """A table's bytes, checked against the checksum in its name or the one that erasing left."""
        content = self.read(name)
        hashed, mark = hash_bytes(content), f"{name}.erased"
        if hashed[:32] != Path(name).stem and not (self.exists(mark) and hashed.encode() in self.read(mark).split()):
            raise PlainError(f"{self.shown(name)} was changed after it was stored. Restore it from a backup.")
        return content

    def _missing(self, name: str) -> MissingError:
        return MissingError(f"{self.shown(name)} cannot be read: No such file or directory. Check the path.")

    def _gone(self) -> StoreError:
        return StoreError(f"The store {self.shown()} has gone away: it was unmounted, moved or removed")


def lock_name(name: str) -> str:
    return f"locks/{hash_bytes(name.encode())[:32]}"


def _to_parquet(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    # A page ends only between batches, and is held whole by whoever writes or reads it.
    batch = min(1024, 1 + _PAGE_BYTES * len(table) // (table.nbytes + 1))
    pq.write_table(table, sink, compression="zstd", compression_level=1, write_statistics=False, write_batch_size=batch)
    return memoryview(sink.getvalue())
