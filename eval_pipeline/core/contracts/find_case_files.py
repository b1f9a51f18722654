"""Finding, checking and hashing the files that the columns of `cases.files` name."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.file_types import PREFIX, SUPPORTED, identify
from eval_pipeline.core.tables import limits
from eval_pipeline.core.tables.column_paths import parsed
from eval_pipeline.core.tables.reader import Table

# Where a part of a chat message has its file, by the part's type.
PART_SLOTS = {"image_url": "url", "file": "file_data", "input_audio": "data"}
_URLS = ("http://", "https://", "data:")
_LONGEST_PATH = 1_000  # a longer text in a content part is base64
_SETTLED_SECONDS = 2  # a file may change again within one tick of the file system's clock


class NamedFile(NamedTuple):
    row: int
    name: str  # as the cell has it
    path: str  # with links followed
    key: str
    size: int


@dataclass(frozen=True)
class NamedFiles:
    table: Table  # with a handle in place of each path
    found: list[NamedFile]


class _RefusedError(Exception):
    """What is wrong with a file, and the remedy."""


def name_files(table: Table, source: CaseSource, *, strict: bool = True) -> NamedFiles:
    """The files of a table of cases. Unless `strict`, a path that leads to no usable file is left as it is."""
    if not (source.files and table.folder):
        return NamedFiles(table, [])
    # A holdout's sealed draft is in no project.
    root = table.folder.parent.parent if table.folder.parent.name == "datasets" else table.folder
    memory = _KnownKeys(local_folder(root), table.folder.name)
    named = read_files(table, source.files, [table.folder, root], memory, strict=strict)
    memory.save()
    return named


def read_files(
    table: Table, columns: list[str], within: list[Path], known: "_KnownKeys | None" = None, *, strict: bool = True
) -> NamedFiles:
    """Each path is relative to its row's own file, and must lead into one of the folders `within`."""
    finder, found = _Finder(within, known or _KnownKeys(None, "")), []
    folders = [str(path.parent) for path in table.files]

    def handle(row: int, column: str, name: str) -> str:
        try:
            file = NamedFile(row, name, *finder.find(folders[table.file_of_row[row]], name))
        except _RefusedError as error:
            if strict:
                raise EvalError(f"{table.where(row)}: '{clipped(name, 200)}' in '{column}' {error}") from None
            return name
        found.append(file)
        return PREFIX + file.key

    return NamedFiles(with_paths_changed(table, columns, handle), found)


def with_paths_changed(table: Table, columns: list[str], change: Callable[[int, str, str], str]) -> Table:
    """A copy of the table. `change` takes a row, a column and a path there, and returns what replaces the path."""
    changed = replace(table)
    for column in dict.fromkeys(table.require(name, "cases.files") for name in columns):
        values = cells.decode(changed.columns[column])
        changed.put(column, [_map_paths(value, partial(change, row, column)) for row, value in enumerate(values)])
    return changed


def _map_paths(value: Any, change: Callable[[str], str], *, in_message: bool = False) -> Any:
    """A cell is a path, a list of paths, or chat messages with paths in their content parts."""
    value = value if in_message else parsed(value)
    if isinstance(value, list):
        return [_map_paths(item, change, in_message=in_message) for item in value]
    if not isinstance(value, dict):
        return value if in_message or value in (None, "") else change(cells.text_of(value).strip())
    if (kind := cells.text_of(value.get("type"))) not in PART_SLOTS:
        inner = value.keys() & {"messages", "content"}
        return value | {key: _map_paths(value[key], change, in_message=True) for key in inner}
    part = value[kind] if isinstance(value.get(kind), dict) else {PART_SLOTS[kind]: value.get(kind)}
    name = part.get(PART_SLOTS[kind])
    if not isinstance(name, str) or name.startswith(_URLS) or len(name) > _LONGEST_PATH:
        return value
    return value | {kind: part | {PART_SLOTS[kind]: change(name)}}


class _Finder:
    def __init__(self, within: list[Path], known: "_KnownKeys") -> None:
        self._within, self._known = [f"{folder.resolve()}{os.sep}" for folder in within], known
        self._real_folder = cache(os.path.realpath)

    def find(self, folder: str, name: str) -> tuple[str, str, int]:
        """A file's real path, key and size. Paths are plain text here, for speed."""
        if name.startswith(_URLS):
            raise _RefusedError("is a URL, whose content could change unseen. Save the file, and write its path.")
        try:
            parent, last = os.path.split(os.path.join(folder, name.replace("\\", "/")))  # noqa: PTH118
            path = self._real_folder(parent) + os.sep + last
            path = os.path.realpath(path) if os.path.islink(path) else path  # noqa: PTH114
            self._require_within(path, name)
            status = os.stat(path)  # noqa: PTH116
            return path, self._key(path, status), status.st_size
        except FileNotFoundError:
            raise _RefusedError(
                f"is not there. Paths start from {shown(Path(folder))}. Fix the path or, if git does not have the "
                "file, copy it into this clone."
            ) from None
        except (OSError, ValueError) as error:
            raise _RefusedError(f"cannot be read: {getattr(error, 'strerror', error)}. Check the path.") from None

    def _require_within(self, path: str, name: str) -> None:
        """A table may come from a stranger, and what it names is sent to models."""
        top = next(filter(path.startswith, self._within), None)
        if top is None or name.startswith("~"):
            raise _RefusedError(f"leads out of {self._within[-1]}. Copy the file into it, and write that path.")
        if f"{os.sep}." in path[len(top) - 1 :]:
            raise _RefusedError("is hidden, or in a hidden folder, where secrets are kept. Copy it to another place.")

    def _key(self, path: str, status: os.stat_result) -> str:
        if not stat.S_ISREG(status.st_mode):
            raise _RefusedError("is no regular file. Name a file, or a list of files.")
        if status.st_size > limits.CASE_FILE_BYTES:
            raise _RefusedError(f"is over {limits.size(limits.CASE_FILE_BYTES)}, which is the limit. Make it smaller.")
        if key := self._known.get(status, path):
            return key
        if not (identified := identify(Path(path))):
            if Path(path).read_bytes().startswith(b"version https://git-lfs"):
                raise _RefusedError("is only a pointer of Git LFS. Fetch the file: git lfs pull")
            raise _RefusedError(f"is of no supported type. Convert it to {SUPPORTED}.")
        self._known.add(status, path, identified[0])
        return identified[0]


def local_folder(root: Path) -> Path:
    """The folder for what can be made again from the files of the project, or sealed draft, at `root`."""
    return root / ".eval-pipeline" / "case-files"


def create_local_folder(folder: Path) -> None:
    if not (folder.parent / ".gitignore").exists():
        publish(folder.parent / ".gitignore", b"*\n")
    folder.mkdir(exist_ok=True)


class _KnownKeys:
    """The keys of the files that have not changed since they were last read. It holds no file's name."""

    def __init__(self, folder: Path | None, suite: str) -> None:
        self._path = folder / f"{suite}.json" if folder else None
        self._earlier: dict[str, str] = {}
        self._now: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._earlier = msgspec.json.decode(self._path.read_bytes(), type=dict[str, str]) if self._path else {}

    @staticmethod
    def _stamp(status: os.stat_result, path: str) -> str:
        # No program can set the time of the last change, as it can the time of the last write.
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path.rpartition('.')[2]}"

    def get(self, status: os.stat_result, path: str) -> str | None:
        stamp = self._stamp(status, path)
        if stamp in self._earlier:
            self._now[stamp] = self._earlier[stamp]
        return self._now.get(stamp)

    def add(self, status: os.stat_result, path: str, key: str) -> None:
        if status.st_ino and time.time() - max(status.st_ctime, status.st_mtime) > _SETTLED_SECONDS:
            self._now[self._stamp(status, path)] = key

    def save(self) -> None:
        if self._path and self._now.keys() - self._earlier.keys():
            with suppress(OSError):  # a read-only checkout
                create_local_folder(self._path.parent)
                publish(self._path, msgspec.json.encode(self._now))
