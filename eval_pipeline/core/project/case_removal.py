"""Takes some cases out of every file of a draft that holds their text, for `erase` and `split`."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.globs import matching, split_sheet
from eval_pipeline.core.contracts.changelog import changelog_without
from eval_pipeline.core.contracts.load_cases import (
    case_ids,
    case_inputs,
    ids_of_rows,
    inputs_of_rows,
    only_cases,
    read_case_rows,
)
from eval_pipeline.core.contracts.snapshots import CASES, CHANGELOG, HASHES
from eval_pipeline.core.contracts.source_files import absolute
from eval_pipeline.core.contracts.spec import read_spec
from eval_pipeline.core.project.draft_files import SET_ASIDE, Joined, backups, data_patterns, joined_sources
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.systems.joins import DraftFiles, find_join
from eval_pipeline.core.systems.kinds.recorded import RecordedSystem
from eval_pipeline.core.tables.edit_rows import TEXT_FORMATS, edited, edits_by_file
from eval_pipeline.core.tables.reader import Table, read_table
from eval_pipeline.core.tables.remove_rows import parquet_without, sheet_name, workbook_without


def _earlier_copies(suite: Suite) -> Iterator[Path]:
    """The backups that `init --update`, `renumber` and sealing have left."""
    project, year = suite.project, "[0-9]" * 4
    folders = [backups(suite), *(project.lasting_folder / "renumbered").glob(f"{suite.name}-{year}-*T*")]
    if suite.is_holdout:
        folders += [backups(suite, sealed=True), suite.sealed_draft / SET_ASIDE]
        for pattern in data_patterns(suite):  # a sealed file behind a newer one in the suite's folder
            yield from matching(suite.sealed_draft, pattern) if suite.data_folder(pattern) == suite.folder else ()
    for top in folders:  # a renumbered version also has records and hashes, which hold no text
        is_version = top.parent.name == "renumbered"
        yield from (p for p in top.rglob("*") if not (is_version and (p.suffix == ".json" or p.name == HASHES)))


class Removal:
    """Collects the rows of some cases, file by file. It writes nothing: `contents` gives the files without them."""

    def __init__(self, suite: Suite, ids: Collection[str]) -> None:
        self._suite, self._ids, self._spec = suite, cells.texts(list(ids)), read_spec(suite.folder / "suite.yaml")
        source = self._spec.cases
        self._header = source.header
        self._rows: dict[Path, tuple[set[int], list[str], str | None]] = {}
        self._sheets: dict[Path, dict[str, set[int]]] = {}
        self._rewritten: dict[Path, bytes] = {}
        self._all_rows: Table | None = None
        self.inputs: list[Any] = []  # of these cases, as the draft has them
        self.other_inputs = cells.texts([])
        self.references: list[Any] = []
        self.other_references = cells.texts([])

    def from_cases(self) -> None:
        """Collect the rows of the case files, unless those are kept out of git and are not on this machine."""
        source = self._spec.cases
        if not matching(home := self._suite.data_folder(source.file), source.file):
            return
        self._all_rows = read_case_rows(home, source)
        table = only_cases(self._all_rows, source)
        matched = cells.is_in(case_ids(table, source), self._ids)
        given = case_inputs(table, source)
        self.inputs, self.other_inputs = cells.decode(given.filter(matched)), given.filter(~matched)
        if reference := table.find(source.reference or "reference"):
            column = table.columns[reference]
            self.references, self.other_references = cells.decode(column.filter(matched)), column.filter(~matched)
        self.drop(table, matched, self._header, source.encoding)

    def joined(self, inputs: Collection[str]) -> Iterator[tuple[Joined, Table, Mask]]:
        """Each file of outputs, verdicts or labels, and these cases' rows in it, found by id or by `inputs`."""
        for source in joined_sources(self._suite, self._spec):
            if matching(home := self._suite.data_folder(source.file), source.file):
                table = read_table(home, source.file, header_of(source), source.encoding)
                if isinstance(source, RecordedSystem):
                    yield source, table, self._outputs_in(table, source, inputs)
                    continue
                keys = cells.stripped_text(table.columns[table.require(source.input or source.id, "id")])
                yield source, table, cells.is_in(keys, inputs if source.input else self._ids)

    def _outputs_in(self, table: Table, system: RecordedSystem, inputs: Collection[str]) -> Mask:
        draft, source = DraftFiles(self._suite.folder, self._suite.data_folder), self._spec.cases
        join, keys = find_join(table, "the system", system, draft), self._ids
        if join.inputs:  # a row may hold only a part of the input, which another case has too
            keys = join.keys_of(cells.encode(list(inputs)), source)
            keys = keys.filter(~cells.is_in(keys, join.keys_of(self.other_inputs, source)))
        rows = cells.is_in(join.keys, keys)
        if rows.any() and system.aligned_with and not draft.is_case_file(system.aligned_with):
            raise PlainError(
                f"{table.where(int(rows.argmax()))} is joined by position to {system.aligned_with}. Delete that row "
                "from both yourself, and from any other file that is aligned with them, and run this again."
            )
        return rows

    def from_earlier_copies(self, inputs: Collection[str]) -> None:
        """Collect the rows of backups. No setting describes those files, so one that cannot be read is skipped."""
        suite, source = self._suite, self._spec.cases
        id_columns = [source.id or "id", *(joined.id for joined in joined_sources(suite, self._spec)), "id"]
        if source.where and (rows := self._all_rows):  # a case of an earlier version, which the draft now leaves out
            same_id = cells.is_in(ids_of_rows(rows, source), self._ids)
            same_input = cells.is_in(cells.stripped_text(inputs_of_rows(rows, source)), inputs)
            self.drop(rows, same_id & same_input, self._header, source.encoding)
        for path in filter(Path.is_file, _earlier_copies(suite)):
            if path.name == CHANGELOG:
                self._rewritten[path] = changelog_without(path.read_bytes(), self._ids.to_pylist())
            if path.name == CASES and path.parent.parent.parent.name == "renumbered":  # it may have merge conflicts
                starts = tuple(f'{{"id":{cells.encode_value(case)},'.encode() for case in self._ids.to_pylist())
                lines = path.read_bytes().splitlines(keepends=True)
                self._rewritten[path] = b"".join(line for line in lines if not line.startswith(starts))
                continue
            if path.suffix.lower() not in (*TEXT_FORMATS, ".xlsx", ".parquet"):
                continue
            with suppress(EvalError):
                table = read_table(path.parent, path.name, self._header, None)
                if column := next(filter(None, map(table.find, id_columns)), None):
                    matched = cells.is_in(cells.stripped_text(table.columns[column]), self._ids)
                elif all(map(table.find, source.inputs)):
                    matched = cells.is_in(case_ids(table, source), self._ids)
                else:
                    texts = cells.texts(list(inputs))
                    matched = np.logical_or.reduce(
                        [cells.is_in(cells.stripped_text(c), texts) for c in table.columns.values()]
                    )
                self.drop(table, matched, self._header, None)

    def drop(self, table: Table, rows: Mask, header: list[str], encoding: str | None) -> None:
        for path, numbers in edits_by_file(table, dict.fromkeys(np.flatnonzero(rows).tolist())).items():
            whole = absolute(path.parent, path.name)
            self._rows.setdefault(whole, (set(), header, encoding))[0].update(numbers)
            if path.suffix.lower() == ".xlsx":  # one workbook may have a sheet of cases and one of outputs
                sheet = sheet_name(path, header, split_sheet(Path(), table.name)[1])
                self._sheets.setdefault(whole, {}).setdefault(sheet, set()).update(numbers)

    def contents(self) -> dict[Path, bytes]:
        """The new files, in the order to write them. The cases come last, since a second try needs them."""
        tables = {path: self._without_rows(path) for path in reversed(self._rows)}
        return {path: new for path, new in self._rewritten.items() if new != path.read_bytes()} | tables

    def _without_rows(self, path: Path) -> bytes:
        rows, header, encoding = self._rows[path]
        if path in self._sheets:
            return workbook_without(path, self._sheets[path])
        if path.suffix.lower() == ".parquet":
            return parquet_without(path, rows)
        return edited(path, dict.fromkeys(rows), header, encoding)


def header_of(source: Joined) -> list[str]:
    return source.header if isinstance(source, RecordedSystem) else [source.input or source.id, source.output]
