"""Moves a holdout's text to the sealed location, from wherever it was before the suite was one."""

import shutil
from pathlib import Path

import numpy as np

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.errors import PlainError, counted, some
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.source_files import absolute, relative
from eval_pipeline.core.project.case_removal import Removal, header_of
from eval_pipeline.core.project.draft_files import backups, data_patterns, new_set_aside_folder, recorded_systems
from eval_pipeline.core.project.moved_files import copies_among, remove
from eval_pipeline.core.project.pending_reasons import without_reasons
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.store.erasing import Eraser, drop_unfinished, ids_with_text
from eval_pipeline.core.store.pool import changing_pool, read_pool
from eval_pipeline.core.store.records import Run
from eval_pipeline.core.store.store import TABLES, Store, without_text
from eval_pipeline.core.tables.edit_rows import TEXT_FORMATS, rewrite


def seal_draft(suite: Suite) -> list[str]:
    """Move the files of cases, verdicts, labels and outputs out of git's reach. Returns notes for the user."""
    # The cases' files are copied first and deleted last, so that the draft is whole wherever its cases are.
    folder = suite.folder.resolve()
    for path, key in {Path(file.path): file.key for file in suite.draft_files()}.items():
        if path.is_relative_to(folder):
            suite.project.create_sealed_folder()
            publish(sealed := suite.sealed_draft / relative(path, folder), path.read_bytes())
            suite.case_files.originals[key] = str(sealed)
    return _seal(suite, data_patterns(suite)) + _remove_sealed_files(suite) + _seal_stored(suite)


def _remove_sealed_files(suite: Suite) -> list[str]:
    """Delete from the suite's folder the cases' files that are sealed now."""
    files, sealed = suite.draft_files(), suite.sealed_draft.resolve()
    twins = {
        suite.folder / relative(Path(file.path), sealed) for file in files if Path(file.path).is_relative_to(sealed)
    }
    if not (left := copies_among(sorted(twins), {file.key: file.size for file in files})):
        return []
    committed = git.tracked(suite.project.root, set(left))
    remove(left)
    return [
        f"Moved {counted(len(left), 'file')} that the cases name to {shown(suite.sealed_draft)}."
        + f" Git has seen {len(committed):,} of them." * bool(committed)
    ]


def seal_outputs(suite: Suite) -> list[str]:
    if suite.versions:
        suite.access.remember()
    return _seal(suite, [spec.file for spec in recorded_systems(suite)]) + _seal_stored(suite)


def refuse_copies(suite: Suite, draft: Contract) -> None:
    """Refuse a grader that depends on a holdout's file, since the snapshot would copy that into git."""
    secret = {
        path.resolve() for pattern in data_patterns(suite) for path in matching(suite.data_folder(pattern), pattern)
    }
    coded = [draft.manifest.graders[name] for name, grader in draft.spec.graders.items() if grader.scored_by == "code"]
    for name in (*(name for grader in coded for name in grader.files), *draft.frozen_environment.code_files):
        if (path := (suite.folder / name).resolve()) in secret or path.is_relative_to(suite.project.sealed_folder):
            raise PlainError(
                f"A grader or the environment depends on {name}, so git would get a copy of the holdout's text. Take "
                "it out of `depends_on`, and give the code what it needs as a column of the cases."
            )


def _seal(suite: Suite, patterns: list[str]) -> list[str]:
    root, target = suite.project.root, suite.sealed_draft
    paths = {absolute(path.parent, path.name) for pattern in patterns for path in matching(suite.folder, pattern)}
    paths = {
        path for path in paths if path.is_relative_to(root) and not path.is_relative_to(suite.project.sealed_folder)
    }
    inside = sorted(path for path in paths if path.is_relative_to(suite.folder))
    elsewhere = paths - set(inside)
    if outside := list(map(shown, sorted(elsewhere.difference(git.ignored(root, elsewhere) if elsewhere else ())))):
        raise PlainError(
            f"{some(outside)} holds a holdout's text where git can take it. Move it into {shown(suite.folder)}, from "
            "where it is sealed, or out of the repository, and fix its path in the settings."
        )
    if links := [shown(path) for path in inside if path.is_symlink()]:
        raise PlainError(
            f"{some(links)} is a link, and sealing it would leave the text behind. Put the file itself there."
        )
    if inside or suite.project.sealed_folder.exists():
        suite.project.create_sealed_folder()
    if not inside:
        return []
    committed, earlier = (
        [shown(path) for path in inside if git.was_ever_tracked(root, path)],
        new_set_aside_folder(suite),
    )
    for path in inside:
        name = path.relative_to(suite.folder)
        if (target / name).exists():  # it may have edits that were never frozen
            _move(target / name, earlier / name)
        _move(path, target / name)
    notes = [
        f"Moved {some([shown(path) for path in inside])} to {shown(target)}. Edit it there; the settings still find it."
    ]
    if committed:
        notes.append(
            f"Git has seen {some(committed)}, so whoever can read its history can read the holdout. Take it out of the "
            "index and the history, or replace these cases."
        )
    return notes


def _move(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, target)


def _seal_stored(suite: Suite) -> list[str]:
    """Seal what the draft left in the open store before it was a holdout."""
    if replaced := sorted(backups(suite).glob("*.jsonl")):
        suite.project.create_sealed_folder()
    for path in replaced:
        _move(path, new_set_aside_folder(suite) / path.name)
    candidates = read_pool(suite.store, suite.name).candidates
    if promoted := {candidate.id for candidate in candidates if candidate.state == "promoted"}:
        with changing_pool(suite.store, suite.name) as pool:
            pool.erase(promoted, set())
    if not _move_results(suite.store, suite.name):
        return []
    return [f"Earlier runs of the draft were in the open store. Their text is now in {suite.store.texts.shown()}."]


def remove_moved_cases(suite: Suite, holdout: Suite, cases: Cases) -> list[str]:
    """Take the last traces of cases that moved to a holdout out of their old suite. Returns notes for the user."""
    ids, inputs = cases.id.to_pylist(), cells.stripped_text(cases.input).to_pylist()
    removal, target, notes = Removal(suite, ids), new_set_aside_folder(holdout), list[str]()
    for source, table, rows in removal.joined(inputs):
        if not rows.any():
            continue
        if not all(p.suffix.lower() in TEXT_FORMATS and p.resolve().is_relative_to(suite.folder) for p in table.files):
            notes.append(f"{table.name} has rows on the moved cases. Take them out, or keep the file out of git.")
            continue
        columns = {name: column.filter(rows) for name, column in table.columns.items()}
        if not source.input and (named := table.find(source.id)):  # so that `erase` knows the rows
            columns["id"] = table.columns[named].filter(rows)
        lines = cells.join(cells.objects(columns, int(rows.sum())), "\n")
        publish(target / f"{table.files[0].resolve().relative_to(suite.folder)}.jsonl", cells.content(lines))
        removal.drop(table, rows, header_of(source), source.encoding)
        notes.append(f"The moved cases' rows of {table.name} are now in {shown(target)}.")
    removal.from_earlier_copies(inputs)
    for path, content in (removal.contents() | without_reasons(suite.folder, ids)).items():
        rewrite(path, content)
    if ids_with_text(suite.store, suite.name, ids):
        with suite.store.files.holding(suite.name):
            Eraser(suite.store, suite.name, ids).run()
        notes.append("Runs of the draft keep their scores, and have lost the moved cases' outputs and reasons.")
    return list(dict.fromkeys(notes))


def _move_results(store: Store, suite: str) -> bool:
    """Move the text, and return whether there was any. Outputs go last, so a second try after a crash does the rest."""
    files, sealed = store.files, store.texts
    names = [name for top in TABLES if top != "grades" for name in files.walk(f"{top}/{suite}")]
    if not names or files is sealed:
        return False
    store.create()
    for name in files.names(f"grades/{suite}", ".parquet"):
        if not sealed.names(folder := name.removesuffix(".parquet"), ".parquet"):
            sealed.write_table(folder, files.read_table(name))
        table = files.read_table(name)
        if not (scores_only := without_text(table, np.ones(len(table), np.bool_))).equals(table):
            files.erase_in_table(name, scores_only)
    for run in (run for run in store.all(Run, suite) if run.problems):
        for problem in run.problems:
            problem.reason = store.redact_message(problem.reason)
        store.save(run)
    for name in names:
        sealed.write(name, files.read(name))
    drop_unfinished(files, suite)
    files.delete(*names)
    return True
