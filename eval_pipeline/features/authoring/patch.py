"""`patch` and `drop`: edit the draft's cases, and note the reasons for the next freeze."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, PlainUnfinishedError, counted, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument, as_list
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.load_cases import case_ids, read_case_table
from eval_pipeline.core.project.draft_edits import edits_drafts
from eval_pipeline.core.project.pending_reasons import with_reasons
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.authoring import FreezeResult
from eval_pipeline.core.results.base import Done
from eval_pipeline.core.tables.column_paths import parse_nested
from eval_pipeline.core.tables.edit_rows import Change, edited_rows, rewrite
from eval_pipeline.core.tables.reader import Table
from eval_pipeline.features.authoring.freeze import freeze as freeze_draft
from eval_pipeline.features.authoring.freeze import require_class


@edits_drafts
def patch(
    suite: str,
    case: str | None = None,
    changes: Mapping[str, Any] | None = None,
    *,
    reason: str,
    column: str | None = None,
    from_run: str | None = None,
    freeze: bool = False,
    change_class: str | None = None,
    by: str | None = None,
    project: Where = None,
) -> Done | FreezeResult:
    """Set columns of one case, named by their role, such as `reference`, or as in the file.

    With `column` and `from_run` in place of a case, that column of every case gets the run's output. With `freeze`,
    the draft is then frozen for the same reason.
    """
    freezing = _Freezing(freeze, change_class, by)
    if column is not None and from_run is not None and case is None and not changes:
        from eval_pipeline.features.authoring.outputs_as_column import fill_column

        fill = partial(fill_column, column=column, run=from_run, reason=reason.strip())
        return _edit_and_freeze(suite, fill, reason, project, freezing)
    if case is None or column is not None or from_run is not None:
        raise PlainError(
            "Name one case and its changes, or else pass only --column NAME and --from-run RUN to fill a column of "
            "every case with a run's outputs."
        )
    if not changes:
        raise PlainError("Nothing to change. Pass --reference VALUE or --set COLUMN=VALUE.")
    edit = partial(_edit, ids=[case], change=dict(changes), reason=reason)
    return _edit_and_freeze(suite, edit, reason, project, freezing)


@edits_drafts
def drop(
    suite: str,
    cases: Sequence[str],
    *,
    reason: str,
    freeze: bool = False,
    change_class: str | None = None,
    by: str | None = None,
    project: Where = None,
) -> Done | FreezeResult:
    """Remove cases from the draft. With `freeze`, the draft is then frozen for the same reason."""
    if not cases:
        raise PlainError("Name the cases to drop.")
    ids = list(dict.fromkeys(as_list(cases)))
    edit = partial(_edit, ids=ids, change=None, reason=reason)
    return _edit_and_freeze(suite, edit, reason, project, _Freezing(freeze, change_class, by))


class _Freezing(NamedTuple):
    wanted: bool
    change_class: str | None
    by: str | None


def _edit_and_freeze(
    name: str, edit: Callable[[Suite], tuple[str, str]], reason: str, project: Where, freezing: _Freezing
) -> Done | FreezeResult:
    suite = Project.find(project).draft_of(name)
    if freezing.wanted:
        require_class(freezing.change_class)
        suite.project.person(freezing.by)
    elif freezing.change_class or freezing.by:
        raise PlainError("--class and --by describe the new version. Add --freeze, or leave them out.")
    if not reason.strip():
        raise PlainError("--reason is empty. Say what was wrong with the case; it goes into the changelog.")
    action, path = edit(suite)
    step = f'eval-pipeline freeze {suite.name} --reason "…"'
    if not freezing.wanted:
        return Done(message=f"{action}. The reason goes into the next changelog.\nNext: {step}", path=path)
    try:
        frozen = freeze_draft(
            suite.name, reason=reason, change_class=freezing.change_class, by=freezing.by, project=suite.project
        )
    except EvalError as error:
        step += f" --by {argument(freezing.by)}" if freezing.by else ""
        raise PlainUnfinishedError(f"{action}, but the draft is not frozen. {error}\nTo finish: {step}") from None
    frozen.notes.insert(0, f"{action}.")
    return frozen


def _edit(suite: Suite, ids: list[str], change: Change | None, reason: str) -> tuple[str, str]:
    """What was done, in words, and the name of the file of cases."""
    source = suite.draft_spec().cases
    table = read_case_table(suite.data_folder(source.file), source)
    header = source.header
    places = cells.positions(cells.texts(ids), case_ids(table, source))
    if unknown := [ids[index] for index in np.flatnonzero(places < 0)]:
        raise PlainError(f"{table.name} has no case {some(unknown)}. Check the id.")
    if change:
        change = _by_column(table, source, places[0], change)
    elif len(ids) == len(table):
        raise PlainError(f"That would leave {table.name} with no case. Add the new cases first.")
    contents = edited_rows(table, dict.fromkeys(places.tolist(), change), header, source.encoding)
    for path, content in (with_reasons(suite.folder, dict.fromkeys(ids, reason.strip())) | contents).items():
        rewrite(path, content)
    verb = "Changed" if change else "Dropped"
    return f"{verb} {counted(len(ids), 'case')} in {some(list(map(shown, contents)))}", table.name


def _by_column(table: Table, source: CaseSource, place: int, change: Change) -> Change:
    # A role wins over a column of the same name: --reference must never reach a column of citations.
    only_input = source.inputs[0] if len(source.inputs) == 1 else None
    roles = {"id": source.id, "reference": source.reference, "family": source.family, "input": only_input}
    id_column = table.find(source.id or "id")
    id_columns = [id_column] if id_column else [table.find(name) for name in source.inputs]
    by_column = {}
    for name, value in change.items():
        column = table.require(roles.get(name) or name, "--set")
        if column in id_columns:
            raise PlainError(
                f"A case's id comes from '{column}', so this would be another case. Drop it, and add that."
            )
        cell = table.columns[column][place].as_py()
        if cells.encode_value(new := _coerce_like(cell, value)) != cell:
            by_column[column] = new
    if not by_column:
        raise PlainError(f"{table.where(place)} says that already, so there is nothing to change.")
    return by_column


def _coerce_like(cell: str, value: Any) -> Any:
    """Parse a value from the command line as a list or number, if the cell that it replaces holds one."""
    if not isinstance(value, str) or cell.startswith('"') or cell == cells.NULL:
        return value
    try:
        return cells.decode_value(value)
    except ValueError:
        return parse_nested(value) or value
