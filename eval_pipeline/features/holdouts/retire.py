"""`retire`: a holdout's exposed families move to a development suite, where they can still be of use."""

from pathlib import Path

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.load_cases import case_ids, read_case_table
from eval_pipeline.core.project.decisions import Exposure
from eval_pipeline.core.project.draft_edits import editing, edits_drafts
from eval_pipeline.core.project.exposure import exposed_cases
from eval_pipeline.core.project.moved_files import MovingFiles, remove
from eval_pipeline.core.project.pending_reasons import with_reasons
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.base import Done
from eval_pipeline.core.tables.edit_rows import Change, appended, edited_rows
from eval_pipeline.features.pool.candidates import GrowingDraft


@edits_drafts
def retire(suite: str, *, to: str, project: Where = None) -> Done:
    """Move every exposed family from a holdout's draft to the draft of the suite `to`."""
    holdout = Project.find(project).suite(suite)
    if not holdout.is_holdout:
        raise PlainError(
            f"{holdout.name} is not a holdout, so none of its cases is exposed. Use `drop` to remove some."
        )
    target, draft = GrowingDraft.find(to, holdout.project, "cannot take exposed cases"), holdout.draft
    exposed = np.flatnonzero(exposed_cases(draft.cases, holdout.decisions.all(Exposure)))
    if not len(exposed):
        raise PlainError(f"No case in the draft of {holdout.name} is exposed. There is nothing to move.")
    if len(exposed) == len(draft.cases):
        raise PlainError(f"Every case in the draft of {holdout.name} is exposed. Add fresh cases first.")
    moving, source = draft.cases.take(exposed), draft.spec.cases
    ids = moving.id.to_pylist()
    # An interrupted try may have added some of them already.
    already_moved = cells.positions(moving.input_hash, target.cases.input_hash) >= 0
    if clashes := moving.id.filter((cells.positions(moving.id, target.cases.id) >= 0) & ~already_moved).to_pylist():
        raise PlainError(
            f"{target.suite.name} has other cases called {some(clashes)}. Rename those, or choose another suite."
        )
    table, path = read_case_table(holdout.data_folder(source.file), source), target.table.files[-1]
    copies = MovingFiles(draft.case_files, path.parent)
    rows = [copies.with_paths(_row(target, moving, place)) for place in np.flatnonzero(~already_moved).tolist()]
    contents = {path: appended(path, rows, target.spec.cases.header, target.spec.cases.encoding)}
    contents |= with_reasons(target.suite.folder, dict.fromkeys(ids, f"exposed in {holdout.name}"))
    contents |= with_reasons(holdout.folder, dict.fromkeys(ids, f"exposed, and moved to {target.suite.name}"))
    places = cells.positions(moving.id, case_ids(table, source))
    contents |= edited_rows(table, dict.fromkeys(places.tolist()), source.header, source.encoding)
    sealed = holdout.draft_files()
    with copies.written(), editing(contents):
        grown, rest = (Suite(holdout.project, name).draft for name in (target.suite.name, holdout.name))
        if copies.names.keys() - grown.file_sizes.keys():
            raise PlainError(
                f"{target.suite.name} would lose the cases' files. Give it the `cases.files` of {holdout.name}."
            )
    remove({Path(file.path) for file in sealed if file.key not in rest.file_sizes})
    steps = f'eval-pipeline freeze {holdout.name} --class refresh --reason "…", and freeze {target.suite.name} too'
    return Done(message=f"Moved {counted(len(ids), 'exposed case')} to {shown(path)}.\nNext: {steps}", path=shown(path))


def _row(target: GrowingDraft, cases: Cases, place: int) -> Change:
    given, reference, metadata = (
        cells.decode_value(column[place].as_py()) for column in (cases.input, cases.reference, cases.metadata)
    )
    roles = {"id": cases.id[place].as_py(), "reference": reference, "family": cases.family[place].as_py()}
    if not target.table.find(target.roles.get("id", "")):
        del roles["id"]
    row = {column: roles[role] for role, column in target.roles.items() if roles.get(role) is not None}
    row |= target.input_cells(given, "The holdout", "Choose a suite with the same.")
    return target.table.as_written(row | {target.column(name): value for name, value in metadata.items()})
