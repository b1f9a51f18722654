"""Erasing a case's files, unless another case has the same content."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from eval_pipeline.core.common.errors import EvalError, counted
from eval_pipeline.core.contracts.case_files import FOLDER, LISTING, ListedFile, load_listing
from eval_pipeline.core.contracts.load_cases import ids_of_rows, read_case_table
from eval_pipeline.core.contracts.snapshots import snapshot_folder
from eval_pipeline.core.contracts.spec import read_spec
from eval_pipeline.core.project.moved_files import copies_among, remove
from eval_pipeline.core.project.project import Project, Suite


class _SuiteFiles:
    """A suite's files, as those of one case and those of the rest."""

    def __init__(self, suite: Suite, case: str | None) -> None:
        self.suite, self._case, found = suite, case, suite.draft_files()
        source = read_spec(suite.folder / "suite.yaml").cases
        home = suite.data_folder(source.file)
        ids = ids_of_rows(read_case_table(home, source), source).to_pylist() if found else []
        drafted = [ListedFile(ids[file.row], file.key, file.name, file.size) for file in found]
        snapshots = [suite.load(manifest) for manifest in suite.versions]
        # Not `listed_files`, which hides the lines that an erasure has left if it was cut short.
        listed = (file for snapshot in snapshots for file in load_listing(snapshot.sources.get(LISTING, b"")))
        self.own = [file for file in (*listed, *drafted) if file.id == case]
        in_use = (*(file for snapshot in snapshots for file in snapshot.listed_files), *drafted)
        self.other_keys = {file.key for file in in_use if file.id != case}
        self.other_paths = {Path(file.path) for file in found if ids[file.row] != case}
        # The draft may since have named another file, and left the earlier one where it was.
        earlier = ((home / file.name).resolve() for file in self.own)
        self.own_paths = {
            path for path in earlier if path.is_relative_to(home if suite.is_holdout else suite.project.root)
        }
        self.own_paths |= {Path(file.path) for file in found if ids[file.row] == case}

    def remove_copies(self) -> list[Path]:
        """Delete the versions' copies, and return those that were in their folders."""
        suite, own = self.suite, {file.key for file in self.own}
        if unused := sorted(own - self.other_keys):
            suite.store.texts.delete(*map(suite.store.snapshot_parts(suite.name).file_name, unused))
        renumbered = (suite.project.lasting_folder / "renumbered").glob(f"{suite.name}-*/*/{FOLDER}")
        # A killed run leaves the copies that it made for Python code.
        temporary = suite.case_files.local_folder.glob("*/") if suite.case_files.local_folder else ()
        remove([folder / key for folder in (*renumbered, *temporary) for key in unused])
        frozen = [
            snapshot_folder(suite.folder, snapshot.version) / FOLDER / key
            for snapshot in map(suite.load, suite.versions)
            for key in sorted(own - {file.key for file in snapshot.listed_files if file.id != self._case})
        ]
        remove(frozen := list(filter(Path.exists, frozen)))
        return frozen


class FileErasure:
    """The files of a case in the `suites` that it is erased from. `unique` has the size of each that no other has."""

    def __init__(self, project: Project, suites: Sequence[Suite], case: str) -> None:
        self._erased = [_SuiteFiles(suite, case) for suite in suites]
        own = [file for files in self._erased for file in files.own]
        everywhere = [*self._erased, *(_other_suites(project, {suite.name for suite in suites}) if own else ())]
        shared = {key for files in everywhere for key in files.other_keys}
        self.unique = {file.key: file.size for file in own if file.key not in shared}
        self._shared, self._sealed = {file.key for file in own} & shared, project.sealed_folder.resolve()
        paths = {path for files in self._erased for path in files.own_paths}
        paths -= {path for files in everywhere for path in files.other_paths}
        self._originals = copies_among(sorted(paths), {file.key: file.size for file in own})

    def remove_copies(self, suite: Suite) -> list[Path]:
        return [path for files in self._erased if files.suite is suite for path in files.remove_copies()]

    def remove_originals(self) -> list[Path]:
        """Delete the drafts' files, and return those whose names are no secret."""
        remove(self._originals)
        return [path for path in self._originals if not path.is_relative_to(self._sealed)]

    def notes(self) -> list[str]:
        note = (
            f"Other cases have the content of {len(self._shared)} of its files too, and keep it until they are erased."
        )
        deleted = f"Deleted {counted(len(self._originals), 'file')} that the draft named for it."
        return [deleted] * bool(self._originals) + [note] * bool(self._shared)


def _other_suites(project: Project, erased_from: Collection[str]) -> list[_SuiteFiles]:
    others = []
    for name in set(project.suite_names()).difference(erased_from):
        with suppress(EvalError):
            others.append(_SuiteFiles(project.suite(name), None))
    return others
