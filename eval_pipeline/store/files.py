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
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", compression_level=1, write_statistics=False)
        content = memoryview(sink.getvalue())
        name = f"{folder}/{hash_bytes(content)[:32]}.parquet"
        self.write(name, content)
        return name

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.read_checked(name))).read(columns)

    def read_checked(self, name: str) -> bytes:
        content = self.read(name)
        if hash_bytes(content)[:32] != Path(name).stem:
            raise EvalError(f"{shown(self.path(name))} was changed after it was stored. Restore it from a backup.")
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
