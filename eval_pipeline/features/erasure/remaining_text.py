"""Finding where an erased case's text remains, and a local log of each erasure that is not finished.

Once the text is erased nothing is left to search for, so the files that hold it are remembered by their hashes.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import git, record_format
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.common.hashing import hash_file, hash_value
from eval_pipeline.core.common.json_values import texts_in
from eval_pipeline.core.contracts.file_types import HANDLE
from eval_pipeline.core.contracts.source_files import absolute, relative
from eval_pipeline.core.project.project import Project
from eval_pipeline.core.store.lasting import STORE
from eval_pipeline.core.store.store import open_files
from eval_pipeline.features.leakage.search.file_text import column_pieces
from eval_pipeline.features.leakage.search.literal import TextSearch, plain

_STORED_TABLE = re.compile(r"[0-9a-f]{32}\.parquet")
_LABEL = re.compile(rb"[a-z_.-]+")


def search_for_case(inputs: list[Any], answers: list[Any], others: Iterable[pa.Array]) -> TextSearch:
    """A search for a case's inputs, references and outputs, without the texts that the `others` have too."""
    not_labels = (text for text in map(plain, texts_in(answers)) if not _LABEL.fullmatch(text))
    asked = (text for text in texts_in(inputs) if not HANDLE.fullmatch(text))  # a file's hash gives nothing away
    search = TextSearch([*map(plain, asked), *not_labels])
    for column in others if search.texts else ():
        if shared := search.in_pieces(column_pieces(column)):
            search = TextSearch(search.texts - shared)
    return search


def searched_files(project: Project) -> set[Path]:
    """The suites, all that git would take, and the local folders. The store's own tables are erased by case."""
    folders = {project.local_folder, project.lasting_folder, project.sealed_folder}
    local = (path for folder in folders for path in folder.rglob("*") if not _STORED_TABLE.fullmatch(path.name))
    paths = (*project.datasets.rglob("*"), *local, *git.committable_files(project.root))
    return {path for path in paths if path.is_file()}


def files_with_text(search: TextSearch, files: Iterable[Path]) -> list[Path]:
    holders = []
    for path in sorted(files) if search.texts else ():
        with suppress(OSError):
            if any(search.in_file(path)):
                holders.append(path)
    return holders


class EraseLog(msgspec.Struct, kw_only=True):
    format: int = record_format.FORMAT
    suite: str
    case: str
    reason: str
    by: str
    finished: bool = False
    holders: dict[str, str] = {}  # the hash of each file, by its path from the root

    def add_holders(self, project: Project, files: Iterable[Path]) -> None:
        self.holders |= {relative(path, project.root): hash_file(path) for path in files}

    def unchanged(self, project: Project) -> list[Path]:
        paths = {absolute(project.root, name): hashed for name, hashed in self.holders.items()}
        return sorted(path for path, hashed in paths.items() if path.is_file() and hash_file(path) == hashed)

    def save(self, project: Project) -> None:
        path = _folder(project) / f"{hash_value([self.suite, self.case])[:16]}.json"
        if self.finished and not self.holders:
            path.unlink(missing_ok=True)
        else:
            open_files(project.root / STORE).create()
            publish(path, record_format.dump(self))


def erase_logs(project: Project) -> list[EraseLog]:
    paths = sorted(_folder(project).glob("*.json"))
    return [record_format.load(path.read_bytes(), EraseLog, shown(path)) for path in paths]


def _folder(project: Project) -> Path:
    """Never in a shared store, since it speaks of this working tree."""
    return project.root / STORE / "erasing"
