"""`review import`: taking people's sheets back, whatever a spreadsheet program has done to them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import pyarrow.compute as pc

from eval_pipeline.api.history import History
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.reviewing import review_row
from eval_pipeline.api.scoring import Scoring, run_result
from eval_pipeline.contracts.annotations import person, standing
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.forms import form_of
from eval_pipeline.contracts.graders import Review
from eval_pipeline.contracts.manifest import DRAFT
from eval_pipeline.execution.meter import Meter
from eval_pipeline.execution.systems import Source
from eval_pipeline.records import cells, stored
from eval_pipeline.records.calibration import ImportedLabels
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.hashing import hash_value
from eval_pipeline.records.results import RunResult
from eval_pipeline.records.tables import Table, read_table
from eval_pipeline.records.workbooks import fitted
from eval_pipeline.store.labels import Label
from eval_pipeline.store.records import Sheet

_ITEM = re.compile(r"(sheet-[0-9a-f]{10})-([0-9a-f]{12})")
# What a spreadsheet may rewrite when it takes text for a number, a date or a formula.
_NOT_WORDS = re.compile(r"_x[0-9A-F]{4}_|[\W\d_]+")


@dataclass
class _Exported:
    suite: Suite
    sheet: Sheet

    @cached_property
    def contract(self) -> Contract:
        suite, sheet = self.suite, self.sheet
        contract = suite.draft if sheet.version == DRAFT else suite.by_digest(sheet.digest, sheet.id)
        if sheet.metric not in contract.spec.graders or form_of(contract, sheet.metric).key != sheet.form:
            raise EvalError(f"{sheet.id} was exported under a rubric that the draft no longer has. Restore that first.")
        return suite.opened(contract)

    @cached_property
    def items(self) -> dict[str, dict[str, str]]:
        return {row["item"][:12]: row for row in self.suite.store.texts.read_table(self.sheet.items).to_pylist()}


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
    found, names = Project.find(project), [files] if isinstance(files, Path | str) else list(files)
    tables = [read_table(Path.cwd(), str(name), ["item", "label", "output"], encoding) for name in names]
    suite = _suite_of(found, tables[0])
    exported: dict[str, _Exported] = {}
    with suite.discreetly():
        # Copies of one sheet that name nobody are several people's, and must not pass for one person's corrections.
        default = by or ("" if len(tables) > 1 else found.person(None, otherwise=" ").strip())
        given = [row for table in tables for row in _rows(suite, table, exported, default, qualification or "")]
        with suite.store.files.holding(f"the labels of {suite.name}"):
            counts = _store(suite, given, exported, named=bool(by))
    forms = {(one.sheet.form, one.sheet.run): one for one in exported.values()}.values()
    rows = list({one.sheet.form: review_row(suite, one.contract, one.sheet.metric) for one in forms}.values())
    run = next(iter(forms)).sheet.run
    return ImportedLabels(
        suite=suite.name,
        **{name: counts[name] for name in ("added", "corrected", "unchanged")},
        blank=sum(map(len, tables)) - len(given),
        rows=rows,
        runs=[result for one in forms if (result := _graded_again(one))],
        notes=[f"To settle disputes: eval-pipeline review adjudicate {run} --out FILE"]
        * any(r.undecided and r.people.disputed for r in rows),
    )


def _text(table: Table, name: str) -> list[str]:
    column = table.find(name)
    return pc.utf8_trim_whitespace(cells.as_text(table.columns[column])).to_pylist() if column else [""] * len(table)


def _item(table: Table, index: int, text: str) -> tuple[str, str]:
    if not (found := _ITEM.fullmatch(text.lower())):
        raise EvalError(
            f"{table.where(index)}: 'item' is missing or was changed, so the row cannot be placed. Import a sheet from "
            "`review export` with that column as it was; for other files, use `calibrate --labels`."
        )
    return found[1], found[2]


def _suite_of(project: Project, table: Table) -> Suite:
    sheet, _ = _item(table, 0, _text(table, "item")[0])
    store = project.open_store()
    if name := next((name for name in store.suites() if store.has(Sheet, name, sheet)), None):
        return project.suite(name)
    raise EvalError(f"{table.name} was exported from another store. Point EVAL_PIPELINE_STORE at that one.")


def _rows(
    suite: Suite, table: Table, exported: dict[str, _Exported], by: str, qualification: str
) -> Iterator[tuple[str, Label]]:
    """Each filled-in row's place in its file, and its label."""
    table.require("label", "a header")
    text = {name: _text(table, name) for name in ("item", "output", "label", "reason", "annotator", "qualification")}
    # People write their name once.
    named = set(filter(None, text["annotator"]))
    by, at = named.pop() if len(named) == 1 else by, stored.now()
    for index in range(len(table)):
        sheet_id, key = _item(table, index, text["item"][index])
        if sheet_id not in exported:
            if not suite.store.has(Sheet, suite.name, sheet_id):
                raise EvalError(f"{table.where(index)} is not from a sheet of {suite.name}. Import it on its own.")
            exported[sheet_id] = _Exported(suite, suite.store.get(Sheet, suite.name, sheet_id))
        source, answer = exported[sheet_id], text["label"][index]
        if not answer:
            continue
        item, form = source.items.get(key), form_of(source.contract, source.sheet.metric)
        if item is None or (table.find("output") and not _same(text["output"][index], item["output"])):
            raise EvalError(
                f"{table.where(index)}: the output is not the one that was exported for this item. It was edited or "
                "erased, or the rows were sorted without the 'item' column. Undo that, or remove the row."
            )
        if (score := form.score(answer)) is None:
            raise EvalError(f"{table.where(index)}: '{answer[:60]}' is not a label. {form.remedy}")
        if not (annotator := text["annotator"][index] or by):
            raise EvalError(
                f"{table.where(index)} names no annotator. Fill that column in, or import it with --by NAME."
            )
        label = Label(
            **item,
            score=score,
            annotator=annotator,
            qualification=text["qualification"][index] or qualification,
            rubric=f"{source.sheet.version}/{form.key[:12]}",
            reason=text["reason"][index],
            adjudicated=source.sheet.purpose == "adjudication",
            sheet=sheet_id,
            purpose=source.sheet.purpose,
            at=at,
        )
        yield (
            table.where(index),
            msgspec.structs.replace(label, id="" if text["annotator"][index] or len(named) else "?"),
        )


def _same(shown: str, output: str) -> bool:
    exported = cells.text_of(cells.decode_value(output) if output != cells.NULL else "")
    ours, theirs = (
        {_NOT_WORDS.sub("", text).casefold() for text in side} for side in ((exported, fitted(exported)), (shown,))
    )
    return bool(ours & theirs)


def _store(
    suite: Suite, given: list[tuple[str, Label]], exported: dict[str, _Exported], *, named: bool
) -> Counter[str]:
    forms = {one.sheet.form for one in exported.values()}
    known = {form: suite.store.labels(suite.name, form).by_item() for form in forms}
    new: dict[str, list[Label]] = {form: [] for form in forms}
    counts, seen = Counter[str](), dict[object, tuple[str, float]]()
    for where, label in given:
        form, who = exported[label.sheet].sheet.form, None if label.adjudicated else person(label.annotator)
        first, score = seen.setdefault((form, label.item, who), (where, label.score))
        if score != label.score:
            raise EvalError(f"{first} and {where} give one output two labels by {label.annotator}. Keep one.")
        earlier = known[form].setdefault(label.item, [])
        own = [one for one in standing(earlier) if (None if one.adjudicated else person(one.annotator)) == who]
        if own and (own[-1].score, own[-1].reason) == (label.score, label.reason):
            counts["unchanged"] += 1
            continue
        if own and label.id and not named:
            raise EvalError(
                f"{where} names no annotator, and {label.annotator} has labelled this output otherwise. Say whose "
                "sheet it is with --by NAME; under the same name it is a correction."
            )
        label.corrects = own[-1].id if own else ""
        label.id = "label-" + hash_value(msgspec.to_builtins(label))[:12]
        counts["corrected" if own else "added"] += 1
        earlier.append(label)
        new[form].append(label)
    for form, labels in new.items():
        suite.store.labels(suite.name, form).add(labels)
    return counts


def _graded_again(source: _Exported) -> RunResult | None:
    """A `review` grader's run, with the verdicts that it has now. Nothing is called."""
    suite, sheet, contract = source.suite, source.sheet, source.contract
    if not isinstance(contract.spec.graders[sheet.metric], Review):
        return None
    history = History(suite)
    exported = history.find(sheet.run)
    if exported.run.fingerprint != contract.manifest.fingerprint:  # a sample under another rubric, which `bridge` reads
        return None
    alike = [r for r in history.under(contract) if (r.draw, r.system) == (sheet.draw, exported.run.system)]
    latest = history.load(alike[-1], contract) if alike and exported.run.whole else exported
    origin, chosen = Source(latest.run.system, latest.draw, None), suite.store.chosen_cases(latest.run, contract.cases)
    now = Scoring(history, dry=True).score(contract, origin, latest.run.kind, chosen).grades[sheet.metric]
    if now.score.tobytes() != latest.grades[sheet.metric].score.tobytes():
        latest = Scoring(History(suite), Meter(max_calls=0)).score(contract, origin, exported.run.kind, chosen)
    return run_result(latest, [], [])
