"""`review import`: storing the labels of filled-in sheets, whatever a spreadsheet program has done to them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import EvalError, counted
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.contracts.annotations import person, standing
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.contracts.review_forms import Form, form_of, item_keys
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.calibration import ImportedLabels
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.scoring import RunRecorder, run_result
from eval_pipeline.core.store.labels import Label
from eval_pipeline.core.store.records import Run, Sheet
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.tables.reader import Table, read_table
from eval_pipeline.core.tables.write_xlsx import is_same
from eval_pipeline.features.calibration.review_sample import output_texts
from eval_pipeline.features.calibration.review_status import review_row

_ITEM = re.compile(r"(sheet-[0-9a-f]{10})-([0-9a-f]{12})", re.IGNORECASE)
_COLUMNS = ("item", "input", "output", "label", "reason", "annotator", "qualification")


class _Item(NamedTuple):
    key: str
    case_id: str
    output: str
    shown: dict[str, list[str]]  # the cells that tell it from the other rows, each in the forms that a sheet may have


@dataclass
class _ExportedSheet:
    suite: Suite
    sheet: Sheet

    @cached_property
    def contract(self) -> Contract:
        suite, sheet = self.suite, self.sheet
        contract = suite.draft if sheet.version == DRAFT else suite.by_digest(sheet.digest, sheet.id)
        if sheet.metric not in contract.spec.graders or form_of(contract, sheet.metric).key != sheet.form:
            raise EvalError(f"{sheet.id} was exported under a rubric that the draft no longer has. Restore that first.")
        return suite.require_readable(contract)

    @cached_property
    def form(self) -> Form:
        return form_of(self.contract, self.sheet.metric)

    @cached_property
    def items(self) -> dict[str, _Item]:
        table, cases = self.suite.store.texts.read_table(self.sheet.items), self.contract.cases
        keys, ids, outputs = (cells.column_of(table, name) for name in ("item", "case_id", "output"))
        places = np.maximum(cells.positions(ids, cases.id), 0)
        current_keys = item_keys(self.contract.spec.graders[self.sheet.metric], cases, places, outputs)
        inputs = self.contract.for_people("input", places)
        columns = keys, ids, outputs, current_keys, cells.as_text(outputs), cells.as_text(inputs)
        rows = zip(*(column.to_pylist() for column in columns), output_texts(outputs), strict=True)
        # A draft's case may have changed since, and then its input is not the one that people saw. A sheet of release
        # 0.2.0 has a conversation as JSON.
        return {
            key[:12]: _Item(key, case, output, {"output": [text, plain]} | ({"input": [asked]} if key == today else {}))
            for key, case, output, today, plain, asked, text in rows
        }


class _FilledRow(NamedTuple):
    table: Table
    row: int
    form: str
    label: Label


def review_import(
    files: Path | str | Sequence[Path | str],
    *,
    by: str | None = None,
    qualification: str | None = None,
    encoding: str | None = None,
    project: Where = None,
) -> ImportedLabels:
    """Store the labels of filled-in sheets. `by` is the annotator of the rows that name none.

    A person's new label on an output corrects their old one, which is kept. Importing twice changes nothing.
    """
    repository, names = Project.find(project), [files] if isinstance(files, Path | str) else list(files)
    if not names:
        raise EvalError("There is nothing to import. Name at least one sheet.")
    tables = [read_table(Path.cwd(), str(name), ["item", "label", "output"], encoding) for name in names]
    suite = _suite_of(repository, tables[0])
    exported: dict[str, _ExportedSheet] = {}
    given = [row for table in tables for row in _rows(suite, table, exported, by or "", qualification or "")]
    _refuse_conflicts(given)
    sources = list({(source.sheet.form, source.sheet.run): source for source in exported.values()}.values())
    # Scoring is held too, so that the latest run has every label.
    with suite.store.files.holding(f"the labels of {suite.name}"):
        counts = _store(suite, given)
        runs = [result for source in sources if (result := _regraded_run(source))]
    by_form = {source.sheet.form: source for source in sources}
    rows = [review_row(suite, source.contract, source.sheet.metric) for source in by_form.values()]
    texts = (pair for table in tables for pair in zip(_text(table, "label"), _text(table, "reason"), strict=True))
    unstored = sum(1 for label, reason in texts if reason and not label)
    notes = [f"Not stored: the reason in {counted(unstored, 'row')} without a label."] if unstored else []
    notes += _baseline_notes(suite) if runs else []
    if any(row.undecided and row.people.disputed for row in rows):
        notes.append(f"To settle disputes: eval-pipeline review adjudicate {sources[0].sheet.run} --out FILE")
    return ImportedLabels(
        suite=suite.name,
        **{name: counts[name] for name in ("added", "corrected", "unchanged")},
        blank=sum(map(len, tables)) - len(given),
        rows=rows,
        runs=runs,
        notes=notes,
    )


def _text(table: Table, name: str) -> list[str]:
    column = table.find(name)
    return cells.stripped_text(table.columns[column]).to_pylist() if column else [""] * len(table)


def _misplaced(where: str) -> EvalError:
    return EvalError(
        f"{where}: 'item' is missing or was changed, so the row cannot be placed. Import a sheet from `review export` "
        "with that column as it was; for other files, use `calibrate --labels`."
    )


def _suite_of(project: Project, table: Table) -> Suite:
    if not (first := next(filter(None, map(_ITEM.fullmatch, _text(table, "item"))), None)):
        raise _misplaced(table.where(0))
    store = project.open_store()
    if name := next((name for name in project.suite_names() if store.has(Sheet, name, first[1].lower())), None):
        return project.suite(name)
    raise EvalError(f"{table.name} was exported from another store. Point EVAL_PIPELINE_STORE at that one.")


def _rows(
    suite: Suite, table: Table, exported: dict[str, _ExportedSheet], by: str, qualification: str
) -> Iterator[_FilledRow]:
    table.require("label", "a header")
    text = {name: _text(table, name) for name in _COLUMNS if table.find(name)}
    # People write their name once. Nobody's name is guessed: whoever imports a sheet has seldom filled it in.
    named = {person(name): name for name in reversed(text.get("annotator", [])) if name}
    by = next(iter(named.values())) if len(named) == 1 else by.strip()
    for index, values in enumerate(zip(*text.values(), strict=True)):
        row = dict(zip(text, values, strict=True))
        if not (place := _ITEM.fullmatch(row.get("item", "").lower())):
            if row["label"]:
                raise _misplaced(table.where(index))
            continue
        if place[1] not in exported:
            if not suite.store.has(Sheet, suite.name, place[1]):
                raise EvalError(f"{table.where(index)} is not from a sheet of {suite.name}. Import it on its own.")
            exported[place[1]] = _ExportedSheet(suite, suite.store.get(Sheet, suite.name, place[1]))
        if row["label"]:
            source = exported[place[1]]
            row |= {"annotator": row.get("annotator") or by, "qualification": row.get("qualification") or qualification}
            label = _label(source, source.items.get(place[2]), row)
            if isinstance(label, str):
                raise EvalError(f"{table.where(index)}: {label}")
            yield _FilledRow(table, index, source.sheet.form, label)


def _label(source: _ExportedSheet, item: _Item | None, row: dict[str, str]) -> Label | str:
    """The row's label, or what is wrong with it."""
    shown = item.shown.items() if item else ()
    changed = [name for name, forms in shown if not any(is_same(text, row.get(name, text)) for text in forms)]
    if changed or not item:
        return (
            f"the {changed[0] if changed else 'output'} is not the one that was exported for this item. It was edited "
            "or erased, or the rows were sorted without the 'item' column. Undo that, or remove the row."
        )
    if (score := source.form.score(row["label"])) is None:
        return f"'{row['label'][:60]}' is not a label. {source.form.remedy}"
    if not row["annotator"]:
        return "it names no annotator. Fill that column in, or import each person's sheet with --by NAME."
    return Label(
        item=item.key,
        case_id=item.case_id,
        output=item.output,
        score=score,
        annotator=row["annotator"],
        qualification=row["qualification"],
        rubric=f"{source.sheet.version}/{source.form.key[:12]}",
        reason=row.get("reason", ""),
        adjudicated=source.sheet.purpose == "adjudication",
        sheet=source.sheet.id,
        purpose=source.sheet.purpose,
        at="",
    )


def _label_owner(label: Label) -> str | None:
    """An output has one standing label per person, and one ruling."""
    return None if label.adjudicated else person(label.annotator)


def _refuse_conflicts(given: list[_FilledRow]) -> None:
    seen: dict[tuple[str, str, str | None], _FilledRow] = {}
    for filled in given:
        first = seen.setdefault((filled.form, filled.label.item, _label_owner(filled.label)), filled)
        if first.label.score != filled.label.score:
            what = "rulings" if filled.label.adjudicated else f"labels by {filled.label.annotator}"
            raise EvalError(
                f"{first.table.where(first.row)} and {filled.table.where(filled.row)} give one output two {what}. "
                "Keep one, or import each person's sheet on its own with --by NAME."
            )


def _store(suite: Suite, given: list[_FilledRow]) -> Counter[str]:
    counts = Counter[str]()
    for form in dict.fromkeys(row.form for row in given):
        store, new = suite.store.labels(suite.name, form), []
        known, at = store.by_item(), record_format.now()
        for label in (row.label for row in given if row.form == form):
            earlier, owner = known.setdefault(label.item, []), _label_owner(label)
            previous = next((old for old in reversed(standing(earlier)) if _label_owner(old) == owner), None)
            if previous:
                label.corrects = previous.id
                if not label.qualification and person(previous.annotator) == person(label.annotator):
                    label.qualification = previous.qualification
                if all(getattr(previous, key) == getattr(label, key) for key in ("score", "reason", "qualification")):
                    counts["unchanged"] += 1
                    continue
            label.at = at
            label.id = "label-" + hash_bytes(msgspec.json.encode(label))[:12]
            counts["corrected" if previous else "added"] += 1
            earlier.append(label)
            new.append(label)
        store.add(new)
    return counts


def _regraded_run(source: _ExportedSheet) -> RunResult | None:
    """A `review` grader's run, with the verdicts that it has now. Nothing is called."""
    suite, sheet, contract = source.suite, source.sheet, source.contract
    if contract.spec.graders[sheet.metric].scored_by != "people" or not suite.store.has(Run, suite.name, sheet.run):
        return None
    history = History(suite)
    exported = history.find(sheet.run)
    if exported.run.fingerprint != contract.manifest.fingerprint:  # a sample under another rubric, which `bridge` reads
        return None
    same_draw = [r for r in history.under(contract) if (r.draw, r.system) == (sheet.draw, exported.run.system)]
    latest = history.load(same_draw[-1], contract) if same_draw and exported.run.whole else exported
    if _outdated(history, latest):
        latest = _score(RunRecorder(History(suite), Meter(max_calls=0)), latest, exported.run.kind)
    return run_result(latest, [], [])


def _score(scoring: RunRecorder, loaded: LoadedRun, kind: Literal["run", "restated"]) -> LoadedRun:
    chosen = loaded.suite.store.chosen_cases(loaded.run, loaded.contract.cases)
    return scoring.score(loaded.contract, Source(loaded.run.system, loaded.draw, None), kind, chosen)


def _outdated(history: History, loaded: LoadedRun) -> bool:
    """Whether people's labels would now score the run otherwise."""
    metrics = [name for name, grader in loaded.contract.spec.graders.items() if grader.scored_by == "people"]
    now = _score(RunRecorder(history, dry=True), loaded, loaded.run.kind).grades if metrics else {}
    return any(not np.array_equal(now[name].score, loaded.grades[name].score, equal_nan=True) for name in metrics)


def _baseline_notes(suite: Suite) -> list[str]:
    """A baseline's scores are a decision, which no import may change."""
    history = History(suite)
    baseline_runs = [head.measured.run.id for head in suite.baselines]
    return [
        "The baseline keeps the labels that it was blessed with, and some have changed. Until it has today's, a gate "
        f"puts that down to the candidate. Run {run.system} with --reuse, and bless it again."
        for run in history.runs
        if run.id in baseline_runs and _outdated(history, history.find(run.id))
    ]
