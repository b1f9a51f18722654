"""`patch` and `drop`: editing cases of the draft, with reasons that wait for the next freeze."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.contracts.editing import Edits, edited
from eval_pipeline.contracts.loading import read_case_table
from eval_pipeline.contracts.spec import read_spec
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, counted, some
from eval_pipeline.records.files import publish, read_normalized, shown
from eval_pipeline.records.rulings import Done
from eval_pipeline.records.tables import parse_nested

PENDING = "pending-reasons.jsonl"


def patch(suite: str, case: str, changes: Mapping[str, Any], *, reason: str, project: Where = None) -> Done:
    """Set columns of one case, named as in the file or by their role, such as `reference`."""
    if not changes:
        raise EvalError("Nothing to change. Pass --reference VALUE or --set COLUMN=VALUE.")
    return _edit(Project.find(project).suite(suite), [case], dict(changes), reason)


def drop(suite: str, cases: Sequence[str], *, reason: str, project: Where = None) -> Done:
    """Remove cases from the draft."""
    return _edit(Project.find(project).suite(suite), [cases] if isinstance(cases, str) else list(cases), None, reason)


def _edit(suite: Suite, ids: list[str], changes: dict[str, Any] | None, reason: str) -> Done:
    if not reason.strip():
        raise EvalError("--reason is empty. Say what was wrong with the case; it goes into the changelog.")
    source = read_spec(suite.folder / "suite.yaml").cases
    table = read_case_table(suite.folder, source)
    id_column = table.require(source.id or "id", "cases.id")
    known = table.ids(id_column)
    table.refuse_repeats(known, "id", "Give each case its own id.")
    places = cells.positions(cells.texts(ids), known)
    if strays := [ids[index] for index in np.flatnonzero(places < 0)]:
        raise EvalError(f"{table.name} has no case {some(strays)}. Check the id.")
    if changes:
        roles = {"reference": source.reference, "family": source.family, "input": source.inputs[0]}
        columns = {
            table.require(table.find(name) or roles.get(name) or name, "--set"): v for name, v in changes.items()
        }
        changes = {name: _like(table.columns[name][places[0]].as_py(), value) for name, value in columns.items()}
    by_file: dict[Path, Edits] = {}
    for place in places:
        by_file.setdefault(table.files[table.file_of_row[place]], {})[int(table.row_numbers[place])] = changes
    contents = {path: edited(path, edits, id_column, source.encoding) for path, edits in by_file.items()}
    pending = suite.folder / PENDING
    notes = "".join(cells.encode_value({"id": case, "reason": reason.strip()}) + "\n" for case in ids).encode()
    publish(pending, (read_normalized(pending) if pending.exists() else b"") + notes)
    for path, content in contents.items():
        publish(path.resolve(), content)
    did = f"{'Changed' if changes else 'Dropped'} {counted(len(ids), 'case')} in {some([shown(p) for p in contents])}"
    step = f'eval-pipeline freeze {suite.name} --class correction --reason "…"'
    return Done(message=f"{did}. The reason goes into the next changelog.\nNext: {step}", path=table.name)


def _like(cell: str, value: Any) -> Any:
    """A command line has only text. Where the cell holds a list or a number, so does its replacement."""
    if not isinstance(value, str) or cell.startswith('"') or cell == cells.NULL:
        return value
    try:
        return cells.decode_value(value)
    except ValueError:
        return parse_nested(value) or value
