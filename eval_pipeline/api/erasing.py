"""`erase`: one case's text leaves the draft, every snapshot and the store."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.api.baselines import Consent, require_consent
from eval_pipeline.api.bundles import write_bundle
from eval_pipeline.api.pending import with_reasons
from eval_pipeline.api.pool import forget
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.sealing import REPLACED
from eval_pipeline.contracts.editing import TEXT_FORMATS, edited_rows, rewrite
from eval_pipeline.contracts.erasing import without_case
from eval_pipeline.contracts.graders import Recorded
from eval_pipeline.contracts.label_source import LabelSource
from eval_pipeline.contracts.loading import case_ids, read_case_table
from eval_pipeline.contracts.snapshots import CHANGELOG, snapshot_folder
from eval_pipeline.contracts.spec import read_spec
from eval_pipeline.execution.system_spec import RecordedSystem
from eval_pipeline.execution.systems import read_entries
from eval_pipeline.governance.decisions import Erasure
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, PlainError
from eval_pipeline.records.files import publish, read_normalized, shown
from eval_pipeline.records.globs import matching
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.holdouts import EraseResult
from eval_pipeline.records.scores import Mask
from eval_pipeline.records.tables import Table, read_table
from eval_pipeline.store.erasing import Eraser, holds
from eval_pipeline.store.records import Night

TELLING = 12  # characters; a shorter text is found everywhere
GIT = (
    "Git history still holds every version of these files that was committed. It needs its own rewrite (with git "
    "filter-repo, say), and then a fresh clone for everyone."
)
COPIES = (
    "Exported bundles, reports, sheets and backups are not touched. Run this on every "
    "other machine with a store of its own."
)


def erase(
    suite: str, case: str, *, reason: str, by: str | None = None, yes: Consent = False, project: Where = None
) -> EraseResult:
    """Remove a case's input, reference, metadata, outputs and reasons for good. Its hashes and scores stay."""
    found = Project.find(project).suite(suite)
    if "@" in suite or not reason.strip():
        raise EvalError(
            f"A case is erased from every version, for a reason. Write: eval-pipeline erase {found.name} ID --reason "
            '"…"'
        )
    person, snapshots = found.project.person(by), [found.opened(found.load(manifest)) for manifest in found.line]
    inputs, hashes = [], []
    for snapshot in snapshots:
        if (place := cells.positions(cells.texts([case]), snapshot.cases.id)[0]) >= 0:
            hashes.append(snapshot.cases.input_hash[place].as_py())
            inputs += [] if snapshot.cases.erased[place] else [cells.decode_value(snapshot.cases.input[place].as_py())]
    with found.discreetly():
        draft = _draft_without(found, case, inputs)
        texts = {cells.text_of(value).strip() for value in inputs}
        draft |= _joined_files_without(found, case, texts)
    plans = {
        one.manifest.digest: without_case(
            one, case, texts, read_normalized(snapshot_folder(found.folder, one.version) / CHANGELOG)
        )
        for one in snapshots
    }
    stones = {digest: stone for digest, (stone, _) in plans.items() if stone}
    if not (stones or draft or holds(found.store, found.name, [case])):
        raise EvalError(f"No version or draft of {found.name} has a case '{case}'. Check the id.")
    require_consent(yes, f"Erasing {case} from {found.name} cannot be undone.")

    found.store.create()
    with found.store.files.holding(found.name):
        # The decision goes first: it lets each file load both as it was and as it will be.
        record = next((one for one in found.erasures if (one.case, one.tombstones) == (case, stones)), None)
        if stones and not record:
            cited = found.citing(snapshots[-1], person)
            record = found.decisions.record(Erasure(**cited, case=case, reason=reason.strip(), tombstones=stones))
        eraser = Eraser(found.store, found.name, case)
        eraser.run()
        if not found.is_holdout:
            eraser.changed += bool(forget(found, [case], [*hashes, *hash_each(cells.encode(inputs)).to_pylist()]))
        changed = list(draft)
        for path, content in draft.items():
            rewrite(path, content)
        for snapshot in snapshots:
            for name, content in plans[snapshot.manifest.digest][1].items():
                if name in snapshot.manifest.stored:
                    found.store.keep(found.name).put_source(snapshot.manifest.stored[name], content)
                elif read_normalized(path := snapshot_folder(found.folder, snapshot.version) / name) != content:
                    publish(path, content)
                    changed.append(path)
        eraser.cases()
        shutil.rmtree(found.sealed_draft / REPLACED, ignore_errors=True)
        _bundle_again(found.project.suite(found.name))
    notes = [COPIES] if found.is_holdout else [GIT, COPIES]
    if snapshots and len(snapshots[-1].cases.id.filter(pc.equal(snapshots[-1].cases.id, case))):
        for path, content in with_reasons(found.folder, {case: "erased"}, replace=True).items():
            rewrite(path, content)
        notes.append(
            f'New runs need a version without it: eval-pipeline freeze {found.name} --class correction --reason "…"'
        )
    return EraseResult(
        suite=found.name,
        case=case,
        versions=[snapshot.version for snapshot in snapshots if snapshot.manifest.digest in stones],
        changed=list(map(shown, changed)),
        stored_files=eraser.changed,
        path=shown(found.decisions.path(record)) if record else None,
        remaining=list(map(shown, _remaining(found.project.suite(found.name), inputs))),
        notes=notes,
    )


def still_stored(suite: Suite) -> list[str]:
    """The erased cases that this store has not been rid of. An id may have been given to a new case since."""
    latest = suite.load(suite.line[-1])
    reused = set(latest.cases.id.filter(~latest.cases.erased).to_pylist())
    return holds(suite.store, suite.name, [one.case for one in suite.erasures if one.case not in reused])


def _dropped(table: Table, rows: Mask, expected: list[str], encoding: str | None) -> dict[Path, bytes]:
    for row in np.flatnonzero(rows).tolist():
        if table.files[table.file_of_row[row]].suffix.lower() not in TEXT_FORMATS:
            raise PlainError(f"{table.where(row)} is not in a text file. Delete that row yourself, and run this again.")
    return edited_rows(table, np.flatnonzero(rows), None, expected, encoding)


def _draft_without(suite: Suite, case: str, inputs: list[Any]) -> dict[Path, bytes]:
    """Also adds the draft's wording of the input to `inputs`."""
    source = read_spec(suite.folder / "suite.yaml").cases
    if not suite.has_draft:
        return {}
    table = read_case_table(suite.home(source.file), source)
    rows = cells.mask(pc.equal(case_ids(table, source), case))
    columns = {name: table.columns[table.require(name, "cases.input")].filter(rows) for name in source.inputs}
    inputs += cells.decode(
        columns[source.input] if isinstance(source.input, str) else cells.objects(columns, int(rows.sum()))
    )
    return _dropped(table, rows, [source.id or "id", *source.inputs, source.reference or "reference"], source.encoding)


def _joined_files_without(suite: Suite, case: str, inputs: set[str]) -> dict[Path, bytes]:
    """The draft's files of outputs, verdicts and labels."""
    spec = read_spec(suite.folder / "suite.yaml")
    joined = [*read_entries(suite.systems.path).values(), *spec.graders.values(), *spec.calibration.values()]
    found: dict[Path, bytes] = {}
    for source in joined:
        if isinstance(source, RecordedSystem | Recorded | LabelSource) and matching(
            suite.home(source.file), source.file
        ):
            expected = [source.input or source.id, source.output]
            table = read_table(suite.home(source.file), source.file, expected, source.encoding)
            keys = pc.utf8_trim_whitespace(cells.as_text(table.columns[table.require(expected[0], "id")]))
            rows = cells.mask(pc.is_in(keys, cells.texts(list(inputs) if source.input else [case])))
            found |= _dropped(table, rows, expected, source.encoding)
    return found


def _bundle_again(suite: Suite) -> None:
    """Each night's bundle holds the snapshots. A holdout's has no text."""
    for night in () if suite.is_holdout else suite.store.all(Night, suite.name):
        if (name := night.result.bundle) and suite.store.files.exists(name):
            with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
                write_bundle(suite, Path(temporary, "night.zip"), only={row.run for row in night.result.rows})
                suite.store.files.write(name, Path(temporary, "night.zip").read_bytes())


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(part)


def _remaining(suite: Suite, inputs: list[Any]) -> list[Path]:
    """A last look through the files that no setting names. Text that other cases have too is not this case's own."""
    others = [suite.load(manifest).cases.input for manifest in suite.line[-1:]]
    own = {
        text
        for text in _strings(inputs)
        if len(text) >= TELLING
        and not any(pc.any(pc.match_substring(column, cells.encode_value(text)[1:-1])).as_py() for column in others)
    }
    needles = {
        spelling.encode() for text in own for spelling in (text, json.dumps(text)[1:-1], cells.encode_value(text)[1:-1])
    }
    project = suite.project
    files = (
        path for folder in (project.datasets, project.local_folder, project.sealed_folder) for path in folder.rglob("*")
    )
    plain = (path for path in files if needles and path.is_file() and path.suffix != ".parquet")
    return sorted(
        path for path in plain if (content := path.read_bytes()) and any(needle in content for needle in needles)
    )
