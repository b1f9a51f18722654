"""`init --update`: replaces the draft's cases with an edited sheet's, so that its questions keep their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.errors import EvalError, PlainError, counted, some, suggest
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.load_cases import (
    case_ids,
    holds_lists,
    input_cells,
    load_cases,
    only_cases,
    read_case_rows,
)
from eval_pipeline.core.contracts.rewording import Pair, rewordings
from eval_pipeline.core.contracts.spec import read_spec
from eval_pipeline.core.project.draft_edits import edits_drafts
from eval_pipeline.core.project.draft_files import aligned_systems, backups
from eval_pipeline.core.project.git_ignored import refuse_copy
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.authoring import Rewording, UpdateResult
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.store.store import open_files
from eval_pipeline.core.tables.edit_rows import rewrite
from eval_pipeline.core.tables.reader import Table
from eval_pipeline.features.authoring.benchmark_files import file_column, qualify_ids, read_source
from eval_pipeline.features.authoring.file_columns import DraftPaths
from eval_pipeline.features.authoring.match_rows import comparable, fresh_ids, match_unchanged, unclaimed

ALL = "all"


@edits_drafts
def update(
    suite: str,
    source: Path | str,
    *,
    accept: str | Sequence[str] = (),
    refuse: str | Sequence[str] = (),
    split: Mapping[str, str] | None = None,
    encoding: str | None = None,
    project: Where = None,
) -> UpdateResult:
    """Replace the draft's cases, once each proposed match is accepted or refused, by its id or as `all`."""
    target = Project.find(project).draft_of(suite)
    spec = read_spec(target.folder / "suite.yaml")
    old = read_case_rows(target.data_folder(spec.cases.file), spec.cases)  # with the rows that `cases.where` leaves out
    if len(old.files) > 1 or old.files[0].suffix.lower() not in (".jsonl", ".ndjson"):
        raise EvalError(
            f"{target.name} reads its cases from {old.name}, and --update rewrites only a single JSONL file. Edit "
            "that source itself; with an id column, a reworded case keeps its id there too."
        )
    old_ids, id_column = case_ids(old, spec.cases), old.find(spec.cases.id or "id") or "id"
    if old.root_of(id_column) != id_column:
        raise EvalError(
            f"--update writes ids to a column of their own, and `cases.id` is a path. Edit {old.name} itself."
        )
    if target.is_holdout and spec.cases.files:
        raise PlainError(f"--update cannot seal new files with a holdout's cases. Edit {old.name} itself.")
    new = _read_sheet(old, spec.cases, str(source), split or {}, encoding)
    paths = DraftPaths(new, list(filter(new.find, spec.cases.files)), target.project.root, old.files[0].parent)
    new = paths.table
    inputs = {name: old.require(name, "cases.input") for name in spec.cases.inputs}
    given = input_cells(new, inputs, several=not isinstance(spec.cases.input, str))
    given_ids = cells.stripped_text(new.columns.pop(id_column, cells.filled(cells.NULL, len(new))))
    without_id = cells.mask(pc.equal(given_ids, ""))
    origin = cells.positions(given_ids, old_ids)
    reference = old.find(spec.cases.reference or "reference")
    match_unchanged(old, new, origin, np.flatnonzero(without_id), list(inputs.values()), reference)
    rows, cases = np.flatnonzero(without_id & (origin < 0)), unclaimed(origin, len(old))
    before, after, others = (
        _wording(table, list(inputs.values()), part)
        for table, part in ((old, cases), (new, rows), (old, origin[origin >= 0]))
    )
    pairs = rewordings(before, after, others)
    matches = _decide_matches(pairs, old_ids.take(cases), before, after, new.row_numbers[rows], accept, refuse)
    for pair, match in zip(pairs, matches, strict=True):
        if match.accepted:
            origin[rows[pair.new]] = cases[pair.old]

    places, fresh = pa.array(origin, mask=origin < 0), without_id & (origin < 0)
    ids = pc.coalesce(old_ids.take(places), given_ids)
    if fresh.any():
        ids = pc.replace_with_mask(ids, fresh, fresh_ids(given.filter(fresh), cells.concat([old_ids, given_ids])))
    new.refuse_repeats(ids, "id", "Give each case its own id.")
    columns, changed = _merge_columns(old, new, places, ids, id_column)
    merged = replace(new, columns=columns)
    removed = old_ids.take(unclaimed(origin, len(old))).to_pylist()
    new_columns = [name for name in new.columns if name not in old.columns]
    differs = bool(changed or removed or new_columns or (origin < 0).any())
    undecided, backup = sum(match.accepted is None for match in matches), None
    step = f"eval-pipeline status {target.name}" if differs else None
    if undecided:
        step = "run this again with --accept all, or decide by id with --accept ID and --refuse ID"
    elif differs:
        # Slices, weights and families must still work. The first file says which suite this is; rows cite the sheet.
        cited = replace(merged, files=[*old.files, *new.files], file_of_row=new.file_of_row + 1, file_names=[])
        load_cases(only_cases(cited, spec.cases), spec, target.frozen_cases)
        shifted = aligned_systems(target, with_draft=True)
        if shifted and not np.array_equal(origin[: len(old)], range(len(old))):
            raise EvalError(
                f"The outputs of '{shifted[0]}' are joined to {old.name} by position, and this would move its rows. "
                "Copy that file, and name the copy in `aligned_with`."
            )
        if ignored := git.ignored(target.project.root, new.files):
            refuse_copy(target, shown(ignored[0]), old.files[0])
        paths.copy_to(old.files[0].parent, ignored=bool(git.ignored(target.project.root, old.files)))
        backup = _replace_draft(target, old.files[0], merged)
    missing = [name for name in old.columns if name not in new.columns and name != id_column]
    note = f"The draft keeps {counted(len(missing), 'column')} that the file lacks: {some(missing)}."
    if target.is_holdout:
        for match in matches:
            match.old = match.new = None
    return UpdateResult(
        suite=target.name,
        path=old.name,
        written=backup is not None,
        cases=len(new),
        kept=int((origin >= 0).sum()),
        added=ids.filter(origin < 0).to_pylist(),
        removed=removed,
        changed=changed,
        new_columns=new_columns,
        matches=matches,
        backup=backup,
        notes=[note] if missing else [],
        next_step=step,
    )


def _read_sheet(old: Table, source: CaseSource, file: str, split: Mapping[str, str], encoding: str | None) -> Table:
    """The sheet with the draft's spelling of each column, and lists where the draft has lists."""
    new = read_source(file, list(old.columns), source.inputs, encoding)
    if (files := file_column(new, file)) and files in old.columns:
        new.columns = dict(new.columns) | {files: new.columns[files]}
    if len(new.files) > 1 and (ids := new.find(source.id or "id")):
        qualify_ids(new, ids)
    names = {name: old.find(name) or name for name in new.columns}
    if len(set(names.values())) == len(names):
        new.columns = {names[name]: column for name, column in new.columns.items()}
    for name in (*source.inputs, source.reference or "reference"):
        if (path := old.find(name)) and (column := old.root_of(path)) not in new.columns:
            raise EvalError(
                f"{new.name} has no column '{column}', which the suite needs. Give it that name again. "
                + suggest(column, new.columns)
            )
    separators = {name: mark for name, mark in source.split.items() if new.find(name)} | dict(split)
    joined = {new.require(name, "--split") for name in separators}
    nested = {name for name, column in old.columns.items() if cells.matches(column, r"^[\[{]").any()}
    for name in new.columns:
        listed = name in nested - joined or ((name in joined or name not in old.columns) and holds_lists(new, name))
        if new.is_sheet and listed:
            new.parse_json([name], "cases.json")
    new.parse_json([name for name in source.json or () if new.find(name)], "cases.json")
    new.split(separators, "--split")
    for name in nested & new.columns.keys():
        lists = cells.is_empty(old.columns[name]) | cells.matches(old.columns[name], r"^\[")
        texts = cells.matches(new.columns[name], '^"[^"]')
        if new.is_sheet and lists.all() and texts.any() and not cells.matches(new.columns[name], r"^\[").any():
            raise EvalError(
                f"'{name}' holds lists in the draft, and text in {new.name}. Say what joins its items, as in "
                f"--split {argument(name + '=;')}."
            )
    for name in (name for name in (*source.inputs, source.reference) if name and old.find(name)):
        new.require(name, "cases")  # a path may lead nowhere in the new cells
    return new


def _wording(table: Table, inputs: list[str], rows: Indices) -> pa.Array:
    return cells.join(*[piece for name in inputs for piece in (" ", cells.as_text(table.columns[name].take(rows)))][1:])


def _decide_matches(
    pairs: list[Pair],
    ids: pa.Array,
    before: pa.Array,
    after: pa.Array,
    rows: Indices,
    accept: str | Sequence[str],
    refuse: str | Sequence[str],
) -> list[Rewording]:
    names, old, new = ids.to_pylist(), before.to_pylist(), after.to_pylist()
    accepted, refused = ({given} if isinstance(given, str) else set(given) for given in (accept, refuse))
    if both := sorted(accepted & refused):
        raise EvalError(f"'{both[0]}' is both accepted and refused. Choose one.")
    proposed = [names[pair.old] for pair in pairs]
    if unknown := sorted((accepted | refused) - {ALL, *proposed}):
        raise EvalError(f"No match is proposed for '{unknown[0]}'. {suggest(unknown[0], proposed)}")
    decisions = dict.fromkeys(accepted, True) | dict.fromkeys(refused, False)
    return [
        Rewording(
            id=name,
            old=old[pair.old],
            new=new[pair.new],
            row=int(rows[pair.new]),
            similarity=pair.similarity,
            accepted=decisions.get(name, decisions.get(ALL)),
        )
        for name, pair in zip(proposed, pairs, strict=True)
    ]


def _merge_columns(
    old: Table, new: Table, places: pa.Array, ids: pa.Array, id_column: str
) -> tuple[dict[str, pa.Array], dict[str, list[str]]]:
    """The draft's new columns, and by column the ids that changed. A cell that reads the same keeps its type."""
    columns, changed = {id_column: cells.quote(ids)}, {}
    for name in dict.fromkeys([*old.columns, *new.columns]):
        if name not in old.columns:
            columns[name] = new.columns[name]
        elif name not in new.columns:
            columns.setdefault(name, old.columns[name].take(places).fill_null(cells.NULL))
        else:
            same = pc.equal(comparable(old.columns[name]).take(places), comparable(new.columns[name]))
            columns[name] = pc.if_else(same.fill_null(False), old.columns[name].take(places), new.columns[name])
            if edited := ids.filter(pc.invert(same)).to_pylist():
                changed[name] = edited
    return columns, changed


def _replace_draft(suite: Suite, path: Path, table: Table) -> str:
    """Write the draft's cases, and return the path of a backup of the old file, which may hold unfrozen edits."""
    content, project = path.read_bytes(), suite.project
    open_files(project.sealed_folder if suite.is_holdout else project.lasting_folder).create(private=suite.is_holdout)
    backup = backups(suite, sealed=suite.is_holdout) / f"{hash_bytes(content)[:12]}.jsonl"
    publish(backup, content)
    rewrite(path, bytes(table.to_jsonl()))
    return shown(backup)
