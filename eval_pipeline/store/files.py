"""The one layer through which the store touches its file system."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import publish, reading, shown
from eval_pipeline.records.hashing import hash_bytes
from eval_pipeline.records.messages import log


@dataclass(frozen=True)
class Files:
    root: Path

    def path(self, name: str) -> Path:
        return self.root / name

    def shown(self, name: str = "") -> str:
        """Where a file is, for a message."""
        return shown(self.path(name))

    def create(self, *, private: bool = False) -> None:
        """Make the location if it is not there, hidden from git and, if `private`, from other users."""
        if not self.root.exists():
            self.root.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
            self.write(".gitignore", b"*\n")

    def local(self, name: str) -> Path:
        """A file on this machine with this content, for a library that takes only paths."""
        return self.path(name)

    def walk(self, folder: str) -> list[str]:
        """Every file below a folder."""
        found = (path for path in self.path(folder).rglob("[!.]*") if path.is_file())
        return sorted(path.relative_to(self.root).as_posix() for path in found)

    def delete(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def stamp(self, folder: str) -> object:
        """Changes whenever a file is added to the folder."""
        path = self.path(folder)
        return path.stat().st_mtime_ns if path.exists() else None

    def names(self, folder: str, suffix: str) -> list[str]:
        return sorted(f"{folder}/{path.name}" for path in self.path(folder).glob(f"[!.]*{suffix}"))

    def exists(self, name: str) -> bool:
        return self.path(name).exists()

    def read(self, name: str) -> bytes:
        with reading(self.path(name)):
            return self.path(name).read_bytes()

    def write(self, name: str, content: bytes | memoryview) -> None:
        publish(self.path(name), content)

    def write_table(self, folder: str, table: pa.Table) -> str:
        """Publish a table under its own checksum, and return its name."""
        content = _parquet(table)
        name = f"{folder}/{hash_bytes(content)[:32]}.parquet"
        if not self.exists(f"{name}.erased"):  # the same work done again must not bring erased text back
            self.write(name, content)
        return name

    def erase_in_table(self, name: str, table: pa.Table) -> None:
        """The one way in which a table changes. Records cite it by name, so its new checksum goes beside it."""
        content, mark = _parquet(table), f"{name}.erased"
        earlier = self.read(mark) if self.exists(mark) else b""
        self.write(mark, earlier + hash_bytes(content).encode() + b"\n")
        self.write(name, content)

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.read_checked(name))).read(columns)

    def read_checked(self, name: str) -> bytes:
        content = self.read(name)
        hashed, mark = hash_bytes(content), f"{name}.erased"
        if hashed[:32] != Path(name).stem and not (self.exists(mark) and hashed.encode() in self.read(mark).split()):
            raise EvalError(f"{self.shown(name)} was changed after it was stored. Restore it from a backup.")
        return content

    def lock(self, name: str) -> filelock.BaseFileLock:
        """A lock that the operating system frees when its process dies."""
        return filelock.FileLock(self.path(f"locks/{hash_bytes(name.encode())[:32]}"))

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        lock = self.lock(name)
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            log.info("Waiting for another process that is working on %s.", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def open_files(location: str | Path) -> Files:
    if "://" in str(location):
        raise EvalError(f"{location} is not a folder, and the store must be a folder. Name one.")
    return Files(Path(location))


def _parquet(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", compression_level=1, write_statistics=False)
    return memoryview(sink.getvalue())
