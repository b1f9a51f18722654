"""The columns of a user's table that name files, and those files' paths from a draft."""

import os
import shutil
from pathlib import Path

import numpy as np

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.contracts.find_case_files import read_files, with_paths_changed
from eval_pipeline.core.contracts.source_files import relative
from eval_pipeline.core.project.moved_files import COPIES, name_of_copy
from eval_pipeline.core.tables.reader import Table

_MEDIA_NAME = r"(?i)\.(png|jpe?g|gif|webp|pdf|wav|mp3)\b"


def find_file_columns(table: Table) -> list[str]:
    """The columns whose first cells are paths, most of which lead to a file. One of a text file is not taken, since
    it more often says where a case came from."""
    first = table.take(np.arange(min(len(table), 1000)))
    return [column for column in table.columns if _names_files(first, column)]


def _names_files(table: Table, column: str) -> bool:
    paths: list[Path] = []

    def note(row: int, _: str, name: str) -> str:
        paths.append(table.files_of(row)[0].parent / name)
        return name

    if cells.matches(table.columns[column], _MEDIA_NAME).any():
        with_paths_changed(table, [column], note)
    return 2 * sum(map(os.path.isfile, paths)) > len(paths)


class DraftPaths:
    """A table whose paths lead from a draft's folder. A file in the project stays, and one outside it is copied."""

    def __init__(self, table: Table, columns: list[str], root: Path, folder: Path) -> None:
        root, folder = root.resolve(), folder.resolve()
        homes = {path.parent.resolve() for path in table.files}
        found = read_files(table, columns, [*(home for home in homes if not home.is_relative_to(root)), root]).found
        self._copies: dict[str, str] = {}  # the original of each
        paths: dict[tuple[int, str], str] = {}
        for file in found:
            if Path(file.path).is_relative_to(root):
                paths[file.row, file.name] = relative(Path(file.path), folder)
            else:
                paths[file.row, file.name] = name = name_of_copy(file.name, file.key)
                self._copies[name] = file.path
        self.table = with_paths_changed(table, columns, lambda row, _, name: paths[row, name])

    def copy_to(self, folder: Path, *, ignored: bool) -> None:
        for name, original in self._copies.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, folder / name)
        if ignored and self._copies:
            git.ignore(folder / COPIES)

    def note(self, folder: Path) -> str:
        return f" Those outside the project are copied to {shown(folder / COPIES)}." * bool(self._copies)
