"""Opening a store, and where each kind of result lives in it. docs/reference/store.md shows the layout.

A record is a JSON file with a `format` number, whose last field is the SHA-256 of the bytes before it. A Parquet file
is named after its checksum; once `erase` has rewritten it, `NAME.erased` has the new one.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import EvalError, PlainError, needs_extra
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.contracts.case_files import is_content_of
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.results.case_scores import (
    DETAILS,
    MISSING,
    STATUSES,
    Floats,
    Grades,
    Indices,
    Mask,
    pick,
    slots_of,
)
from eval_pipeline.core.store.files import MARKER, Files, MissingError
from eval_pipeline.core.store.labels import Labels
from eval_pipeline.core.store.ledger import OUTPUTS, TURNS, VERDICTS, Ledger
from eval_pipeline.core.store.records import Bridge, BridgeHead, Draw, GraderCheck, Night, Record, Run, RunHead, Sheet

R = TypeVar("R", bound=Record)
_FOLDERS: dict[type[Record], str] = {
    Draw: "draws",
    RunHead: "runs",
    Run: "runs",
    BridgeHead: "bridges",
    Bridge: "bridges",
    GraderCheck: "calibrations",
    Night: "nights",
    Sheet: "reviews",
}
TABLES = ("cases", "turns", "outputs", "grades", "verdicts", "annotations", "sheets")
MESSAGES = "messages"


@dataclass(frozen=True)
class SnapshotParts:
    """One suite's cases and files that stay out of git because they are large, private or sealed, by hash.

    For a snapshot that has its cases in git, they are only a cache.
    """

    files: Files
    suite: str

    def _tables(self, hashed: str) -> list[str]:
        return self.files.names(f"cases/{self.suite}/{hashed[:32]}", ".parquet")

    def has_cases(self, hashed: str) -> bool:
        with suppress(EvalError, OSError):  # which is what no access looks like
            return bool(self._tables(hashed))
        return False

    def cases(self, hashed: str) -> Cases | None:
        for name in self._tables(hashed):
            with suppress(EvalError):
                return _on_demand(self.files.open_table(name))
        return None

    def put_cases(self, hashed: str, cases: Cases) -> None:
        if not self._tables(hashed):
            self.files.write_table(f"cases/{self.suite}/{hashed[:32]}", cases.to_table())

    def source_name(self, hashed: str) -> str:
        return f"cases/{self.suite}/{hashed[:32]}.source"

    def source(self, hashed: str) -> bytes | None:
        return self.files.read(self.source_name(hashed)) if self.files.exists(self.source_name(hashed)) else None

    def put_source(self, hashed: str, content: bytes) -> None:
        self.files.write(self.source_name(hashed), content)

    def file_name(self, key: str) -> str:
        return f"cases/{self.suite}/files/{key}"

    def file(self, key: str) -> bytes | None:
        """A file that `cases.files` names."""
        with suppress(MissingError):
            return self.files.read(self.file_name(key))
        return None

    def put_file(self, key: str, read: Callable[[str], bytes]) -> None:
        if (stored := self.file(key)) is None or not is_content_of(key, stored):
            self.files.write(self.file_name(key), read(key))

    def names(self, hashed: str) -> list[str]:
        """The files that hold what has this hash."""
        return self._tables(hashed) or [self.source_name(hashed)]

    def key(self) -> str:
        """The secret that goes into a holdout's public hashes. Call it while holding the suite."""
        name = f"cases/{self.suite}/key"
        if not self.files.exists(name):
            self.files.write(name, os.urandom(32).hex().encode())
        return self.files.read(name).decode()


def _on_demand(file: pq.ParquetFile) -> Cases:
    return Cases.on_demand(
        lambda name: cells.column_of(file.read([name], use_threads=False), name), partial(_read_rows, file)
    )


def _read_rows(file: pq.ParquetFile, name: str, places: Indices) -> pa.Array:
    """Some cells of a column. It holds a hundredth of the column at a time, and stops after the last one wanted."""
    wanted, original_order = np.unique(places, return_inverse=True)
    pieces, start = [], 0
    for batch in file.iter_batches(file.metadata.num_rows // 100 + 1, columns=[name], use_threads=False):
        pieces.append(batch[name].take(wanted[(wanted >= start) & (wanted < start + len(batch))] - start))
        start += len(batch)
        if start > wanted.max(initial=0):
            break
    return cells.concat(pieces).take(original_order)


class _Marker(msgspec.Struct):
    format: int = record_format.FORMAT


@dataclass(frozen=True)
class Store:
    """The results of a project: records as JSON, and outputs, grades and labels as Parquet."""

    files: Files
    sealed: Files | None = None  # for a holdout: all that holds its text goes here
    _salt: bytes = field(default_factory=lambda: os.urandom(16))

    @property
    def texts(self) -> Files:
        """Where cases' text is stored: the sealed location for a holdout, and else the open store."""
        return self.sealed or self.files

    @classmethod
    def open(cls, location: str | Path) -> "Store":
        files = open_files(location)
        if files.exists(MARKER):
            record_format.load(files.read(MARKER), _Marker, files.shown(MARKER))
        return cls(files)

    def create(self, *, sealed: bool = True) -> None:
        """Make the store, and with `sealed` a holdout's sealed location, unless they exist."""
        for files in filter(None, (self.files, self.sealed if sealed else None)):
            if not files.exists(MARKER):
                files.create(private=files is self.sealed)
                files.write(MARKER, record_format.dump(_Marker()))

    def name(self, kind: type[Record], suite: str, record_id: str) -> str:
        return f"{_FOLDERS[kind]}/{suite}/{record_id}.json"

    def save(self, record: Record) -> None:
        self.files.write(self.name(type(record), record.suite, record.id), record_format.dump_with_checksum(record))

    def get(self, kind: type[R], suite: str, record_id: str) -> R:
        name = self.name(kind, suite, record_id)
        return record_format.load_checked(self.files.read(name), kind, self.files.shown(name))

    def has(self, kind: type[R], suite: str, record_id: str) -> bool:
        return self.files.exists(self.name(kind, suite, record_id))

    def ids(self, kind: type[Record], suite: str) -> list[str]:
        return [Path(name).stem for name in self.files.names(f"{_FOLDERS[kind]}/{suite}", ".json")]

    def all(self, kind: type[R], suite: str) -> list[R]:
        """A suite's records of one kind, oldest first."""
        records = self.files.each(lambda record_id: self.get(kind, suite, record_id), self.ids(kind, suite))
        return sorted(records, key=lambda record: record.order)

    def suites(self) -> list[str]:
        return [Path(name).name for name in self.files.names("runs", "")]

    def tables(self) -> list[str]:
        """The name of every Parquet file."""
        return [name for top in TABLES for name in self.files.walk(top) if name.endswith(".parquet")]

    def outputs(self, draw: Draw) -> Ledger:
        return Ledger(self.texts, f"outputs/{draw.suite}/{draw.id}", OUTPUTS)

    def turns(self, draw: Draw) -> Ledger:
        return Ledger(self.texts, f"turns/{draw.suite}/{draw.id}", TURNS)

    def verdicts(self, suite: str, grader_hash: str) -> Ledger:
        return Ledger(self.texts, f"verdicts/{suite}/{grader_hash[:32]}", VERDICTS)

    def labels(self, suite: str, form: str) -> Labels:
        return Labels(self.texts, f"annotations/{suite}/{form}")

    def snapshot_parts(self, suite: str) -> SnapshotParts:
        return SnapshotParts(self.texts, suite)

    def redact_message(self, message: str) -> str:
        """A message that is safe to show. A holdout's may quote a case, so it is stored and only its path is given."""
        if self.sealed is None:
            return message
        name = f"{MESSAGES}/{hash_bytes(self._salt + message.encode(errors='replace'))[:12]}.txt"
        with suppress(EvalError, OSError):
            self.sealed.create(private=True)
            if not self.sealed.exists(name):
                self.sealed.write(name, message.encode(errors="replace") + b"\n")
            return f"the message may quote a sealed case, so it is in {self.sealed.shown(name)}"
        return f"the message may quote a sealed case, and {self.sealed.shown()} cannot be written to"

    def save_grades(self, suite: str, cases: Cases, chosen: Indices, repeats: int, grades: dict[str, Grades]) -> str:
        """Store a row per metric, chosen case and repeat, in that order, and return the file's name."""
        slots = slots_of(chosen, repeats)
        ids, repeat = pick(cases.id, slots // repeats), (slots % repeats).astype(np.int16)
        tables = [
            pa.table(
                {
                    "metric": pa.DictionaryArray.from_arrays(np.zeros(len(slots), np.int8), [metric]),
                    "case_id": ids,
                    "repeat": repeat,
                    "status": pa.DictionaryArray.from_arrays(graded.status[slots], list(STATUSES)),
                    "score": pa.array(graded.score[slots], from_pandas=True),
                    "reason": pick(graded.reason, slots),
                    **{
                        f.name: graded.details[f.name].take(slots) if graded.details else pa.nulls(len(slots), f.type)
                        for f in DETAILS
                    },
                }
            )
            for metric, graded in grades.items()
        ]
        table = pa.concat_tables(tables)
        if any(graded.samples is not None for graded in grades.values()):
            table = table.append_column("sample", pa.chunked_array([_lists(g.samples, slots) for g in grades.values()]))
        if self.sealed is None:
            return self.files.write_table(f"grades/{suite}", table)
        name = self.files.write_table(f"grades/{suite}", without_text(table, np.ones(len(table), np.bool_)))
        self.sealed.write_table(name.removesuffix(".parquet"), table)
        return name

    def sealed_grades(self, run: Run) -> pa.Table:
        """A holdout's grades with their reasons."""
        return self.texts.read_table(self.texts.names(run.grades.removesuffix(".parquet"), ".parquet")[0])

    def chosen_cases(self, run: Run, cases: Cases) -> Indices:
        if run.whole:
            return np.arange(len(cases))
        return np.unique(
            cells.positions(cells.column_of(self.files.read_table(run.grades, ["case_id"]), "case_id"), cases.id)
        )

    def load_scores(self, run: Run) -> dict[str, Floats]:
        """A whole run's scores, per metric and slot. They are far quicker to read than its grades."""
        metrics = run.metrics
        scores = np.asarray(self.files.read_table(run.grades, ["score"])["score"])
        return dict(zip(metrics, scores.reshape(len(metrics), -1), strict=True))

    def load_samples(self, run: Run) -> dict[str, Floats]:
        """Of a run that has metrics over the whole set: their samples, with a row per stored slot."""
        metrics = run.metrics
        column = cells.column_of(self.files.read_table(run.grades, ["sample"]), "sample")
        size = len(column) // len(metrics)
        parts = {metric: column.slice(number * size, size) for number, metric in enumerate(metrics)}
        return {
            name: np.asarray(part.flatten()).reshape(size, -1) for name, part in parts.items() if not part.null_count
        }

    def load_grades(self, run: Run, cases: Cases, repeats: int, samples: dict[str, Floats]) -> dict[str, Grades]:
        """Grades for every case of the contract; those that a partial run left out are `missing`."""
        file, metrics = self.files.open_table(run.grades), run.metrics
        size = file.metadata.num_rows // len(metrics)
        keys = ["case_id", "repeat"] if size < len(cases) * repeats else []
        table = file.read([*keys, "status", "score", "reason"], use_threads=False)
        grades = {}
        for number, metric in enumerate(metrics):
            part = table.slice(number * size, size)
            names = pc.dictionary_encode(cells.column_of(part, "status"))
            status = pc.index_in(names.dictionary, pa.array(STATUSES)).take(names.indices)
            graded = Grades(np.asarray(part["score"]), np.asarray(status, np.int8), cells.column_of(part, "reason"))
            graded = replace(graded, samples=samples.get(metric))
            if keys:
                places = cells.positions(cells.column_of(part, "case_id"), cases.id)
                slots = places * repeats + np.asarray(part["repeat"])
                graded = graded.spread(slots, len(cases) * repeats, MISSING)
            grades[metric] = graded
        return grades


def _lists(samples: Floats | None, slots: Indices) -> pa.Array:
    kind = pa.large_list(pa.float64())
    if samples is None:
        return pa.nulls(len(slots), kind)
    return pa.FixedSizeListArray.from_arrays(samples[slots].ravel(), samples.shape[1]).cast(kind)


def without_text(grades: pa.Table, where: Mask) -> pa.Table:
    """Grades or verdicts, with no reason, reply or reasoning in these rows."""
    for name in {"reason", "reply", "reasoning"}.intersection(grades.column_names):
        column = pc.if_else(where, pa.scalar(None, cells.TEXT), cells.column_of(grades, name))
        grades = grades.set_column(grades.column_names.index(name), name, column)
    return grades


def open_files(location: str | Path) -> Files:
    if "://" not in str(location):
        from eval_pipeline.core.store.folder import Folder

        return Folder(Path(location))
    if not str(location).startswith("s3://"):
        scheme = str(location).partition("://")[0]
        raise PlainError(f"A store cannot be at a {scheme}:// URL. Name a folder, or s3://BUCKET/PREFIX.")
    try:
        from eval_pipeline.core.store.bucket import Bucket
    except ModuleNotFoundError:
        raise needs_extra("A store on S3", "s3") from None
    return Bucket(str(location))
