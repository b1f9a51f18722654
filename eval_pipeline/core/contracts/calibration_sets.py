"""Calibration sets: outputs with people's labels, in a normal form that is hashed and frozen."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.contracts.annotations import Annotation, person, standing
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.load_cases import derived_ids
from eval_pipeline.core.contracts.review_forms import Form
from eval_pipeline.core.contracts.side_files import SideFileReader
from eval_pipeline.core.contracts.spec import LabelSource
from eval_pipeline.core.results.case_scores import Indices, pick
from eval_pipeline.core.tables.reader import Table, read_table

_ABOUT = ("annotator", "qualification", "rubric", "reason", "adjudicated", "label_id", "corrects")
_FLAGS = {"": False, "no": False, "false": False, "0": False, "yes": True, "true": True, "1": True, "x": True}


class Item(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One labelled output. It has an `input` only where no case of the suite has its id and that input."""

    id: str
    input: Any = None
    reference: Any = None
    output: Any
    labels: list[Annotation]


@dataclass(frozen=True)
class CalibrationSet:
    """Labelled outputs. `cases` has a row per item, so a case occurs once for each of its outputs."""

    items: list[Item]
    cases: Cases
    places: Indices  # in the suite's cases, or -1
    strays: int  # items that name no case and bring none

    @property
    def id(self) -> pa.Array:
        return self.cases.id

    @property
    def input(self) -> pa.Array:
        return self.cases.input

    @property
    def outputs(self) -> pa.Array:
        return cells.encode([item.output for item in self.items])

    @classmethod
    def of(cls, items: list[Item], cases: Cases) -> "CalibrationSet":
        places = cells.positions(cells.texts([item.id for item in items]), cases.id)
        usable = [place >= 0 or item.input is not None for item, place in zip(items, places.tolist(), strict=True)]
        matched, places = [item for item, use in zip(items, usable, strict=True) if use], places[np.array(usable, bool)]
        ids, inputs = cells.texts([item.id for item in matched]), cells.encode([item.input for item in matched])
        from_items = {"id": ids, "input": inputs, "family": ids, "input_hash": hash_each(inputs)}
        from_items |= {name: cells.filled(text, len(matched)) for name, text in (("metadata", "{}"), ("slices", "[]"))}
        columns = {name: pc.coalesce(pick(getattr(cases, name), places), other) for name, other in from_items.items()}
        for name in ("input", "input_hash"):
            columns[name] = pc.if_else(pc.equal(inputs, cells.NULL), columns[name], from_items[name])
        seen = cells.encode([item.reference for item in matched])
        reference = pc.if_else(pc.equal(seen, cells.NULL), pc.coalesce(pick(cases.reference, places), seen), seen)
        # Each label counts once: weights say how much a case matters to a score, not how well it was graded.
        return cls(
            matched,
            Cases(**columns, reference=reference, weight=np.ones(len(matched))),
            places,
            len(items) - len(matched),
        )


def file_of(metric: str) -> str:
    return f"calibration/{metric}.jsonl"


def calibration_set(contract: Contract, metric: str, without: Collection[str] | None = None) -> CalibrationSet:
    """A grader's frozen calibration set, by default without the cases that have been erased."""
    left_out = contract.tombstones if without is None else without
    return CalibrationSet.of(
        [item for item in load_items(contract.sources[file_of(metric)]) if item.id not in left_out], contract.cases
    )


def load_items(content: bytes) -> list[Item]:
    return msgspec.json.Decoder(Item).decode_lines(content)


def dump_items(items: list[Item]) -> bytes:
    return "".join(sorted(cells.encode_value(msgspec.to_builtins(item)) + "\n" for item in items)).encode()


def read_items(folder: Path, source: LabelSource, metric: str, side_files: SideFileReader, setting: str) -> list[Item]:
    """Read a file of labels. `setting` is how the user names an option, with {} for its name."""
    grader, cases = side_files.spec.graders[metric], side_files.cases
    form = Form.of(metric, grader, "")
    if source.reference and grader.reference_column:
        raise EvalError(
            f"'{metric}' takes its reference from the cases' column '{grader.reference_column}', so it would never "
            f"see that of `{setting.format('reference')}`. Leave that out."
        )
    expected = [source.input or source.id, source.output, source.label, *source.annotators]
    table = read_table(folder, source.file, expected, source.encoding)
    lo, hi = form.range
    if source.pass_at is not None and (not lo <= source.pass_at <= hi or source.pass_at == form.ends[0]):
        name = setting.format("pass-at" if setting.startswith("--") else "pass_at")
        raise EvalError(
            f"With `{name}` at {source.pass_at:g}, every score would pass or none. Give the worst score that passes, "
            f"within {lo:g} to {hi:g}."
        )
    by_person = bool(source.annotator or (table.find("annotator") and not source.annotators))
    items: dict[tuple[str, str] | int, Item] = {}
    rows: dict[tuple[str, str] | int, list[int]] = {}
    given = zip(_outputs(table, source, side_files, setting), _labels(table, source, form, setting), strict=True)
    for index, (item, labels) in enumerate(given):
        if labels:
            key = (item.id, cells.encode_value([item.input, item.reference, item.output])) if by_person else index
            items.setdefault(key, item).labels.extend(labels)
            rows.setdefault(key, []).extend([index] * len(labels))
    if not items:
        raise EvalError(f"{table.name}: no row has a label. Fill some in, or set `{setting.format('label')}`.")
    for key, item in items.items():
        _check_corrections(table, item.labels, rows[key])
        item.labels.sort(key=msgspec.json.encode)
    labelled = list(items.values())
    if _match_no_case(labelled, cases):
        used, other = map(setting.format, ("input", "id") if source.input else ("id", "input"))
        raise EvalError(
            f"No row of {table.name} belongs to a case of the suite. Check `{used}`, or join with `{other}`."
        )
    return labelled


def _match_no_case(items: list[Item], cases: Cases) -> bool:
    places = cells.positions(cells.texts([item.id for item in items]), cases.id)
    return bool((places < 0).all()) and all(item.input is None for item in items)


def _outputs(table: Table, source: LabelSource, side_files: SideFileReader, setting: str) -> list[Item]:
    """Each row's item, as yet without labels."""
    if source.json:
        table.parse_json([source.output], setting.format("json"))
    column = table.require(source.output, setting.format("output"))
    if cells.is_empty(table.columns[column]).all():
        raise EvalError(
            f"{table.name}: '{column}' is empty in every row. Fill it in, or set `{setting.format('output')}`."
        )
    outputs, cases = cells.decode(table.columns[column]), side_files.cases
    if source.input:
        side_files.read_inputs(table, table.require(source.input, setting.format("input")))
    ids, inputs = _cases_named(table, source, cases, setting)
    references: list[Any] = [None] * len(table)
    if source.reference:
        side_files.read_references(table, column := table.require(source.reference, setting.format("reference")))
        references = cells.decode(table.columns[column])
    else:  # without its reference, a row that matches no case is more likely a slip than a case of its own
        places = cells.positions(cells.texts(ids), cases.id)
        for name, read in (("seen_input", side_files.read_inputs), ("seen_reference", side_files.read_references)):
            if table.is_sheet and name in table.columns:  # `review collect` writes JSON, which needs no reading
                read(table, name)
        inputs = _as_seen_by_reviewers(table, "seen_input", cases.input, places)
        references = _as_seen_by_reviewers(table, "seen_reference", cases.reference, places)
    return [
        Item(
            id=case,
            input=case_input,
            reference=None if reference == "" else reference,
            output="" if out is None else out,
            labels=[],
        )
        for case, case_input, reference, out in zip(ids, inputs, references, outputs, strict=True)
    ]


def _as_seen_by_reviewers(table: Table, name: str, now: pa.Array, places: Indices) -> list[Any]:
    """The input or reference that `review collect` says people saw, where the case has changed since."""
    if name not in table.columns:
        return [None] * len(table)
    changed = pc.not_equal(table.columns[name], pick(now, places)).fill_null(False)
    return cells.decode(pc.if_else(changed, table.columns[name], cells.filled(cells.NULL, len(table))))


def _cases_named(table: Table, source: LabelSource, cases: Cases, setting: str) -> tuple[list[str], list[Any]]:
    """Each row's case and, where the suite has no such case, its input."""
    if not source.input:
        return table.ids(table.require(source.id, setting.format("id"))).to_pylist(), [None] * len(table)
    column = table.require(source.input, setting.format("input"))
    texts, known = table.ids(column), cells.stripped_text(cases.input)
    places = np.array(pc.index_in(texts, value_set=known).fill_null(-1), np.int64)
    if not source.reference:
        first = np.array(pc.index_in(known, value_set=known), np.int64)
        unlike = first[cells.mask(pc.not_equal(cases.reference, cases.reference.take(first)))]
        if len(unclear := np.flatnonzero(np.isin(places, unlike))):
            raise EvalError(
                f"{table.where(unclear[0])}: several cases have this input, with different references. Join with "
                f"`{setting.format('id')}`, or name the one that people saw with `{setting.format('reference')}`."
            )
    ids = pc.coalesce(pick(cases.id, places), derived_ids(hash_each(table.columns[column])))
    given = cells.decode(table.columns[column])
    return ids.to_pylist(), [value if place < 0 else None for value, place in zip(given, places.tolist(), strict=True)]


def _labels(table: Table, source: LabelSource, form: Form, setting: str) -> list[list[Annotation]]:
    def text(column: str | None) -> list[str]:
        texts: list[str] = cells.stripped_text(table.columns[column]).to_pylist() if column else []
        return texts or [""] * len(table)

    about = {
        role: text(table.require(named, setting.format(role)) if (named := getattr(source, role)) else table.find(role))
        for role in _ABOUT
    }
    people = [table.require(name, setting.format("annotators")) for name in source.annotators]
    optional = people and source.label == "label"
    label = table.find("label") if optional else table.require(source.label, setting.format("label"))
    by_row: list[list[Annotation]] = [[] for _ in range(len(table))]
    for column in filter(None, (*people, label)):
        for index, score in enumerate(form.scores_in(table, column)):
            if score is None:
                continue
            given = Annotation(score=score, rubric=about["rubric"][index], annotator=column)
            if column == label:
                is_adjudicated = _FLAGS.get(about["adjudicated"][index].lower())
                if is_adjudicated is None:
                    raise EvalError(f"{table.where(index)}: `adjudicated` must be yes, no or empty. Fix it.")
                given.id, given.adjudicated = about["label_id"][index], is_adjudicated or bool(people)
                for role in ("annotator", "qualification", "reason", "corrects"):
                    setattr(given, role, about[role][index])
            by_row[index].append(given)
    return by_row


def _check_corrections(table: Table, labels: list[Annotation], rows: list[int]) -> None:
    """Refuse a correction of no label, and two uncorrected labels by one person or two adjudications."""
    ids, live = [label.id for label in labels], standing(labels)
    seen: dict[str | None, int] = {}
    for label, row in zip(labels, rows, strict=True):
        if label.corrects and (label.corrects not in ids or label.corrects == label.id or not live):
            raise EvalError(
                f"{table.where(row)}: it corrects '{label.corrects}', which is no earlier label on this output. Keep "
                "the old label's row, with that `label_id`, and name each label's `annotator`."
            )
        who = None if label.adjudicated else person(label.annotator)
        if any(label is other for other in live) and who != "" and (first := seen.setdefault(who, row)) != row:
            what = "two outcomes" if who is None else f"two labels by {label.annotator}"
            raise EvalError(
                f"{table.where_both(first, row)} give one output {what}. For a correction, give the old row a "
                "`label_id` and name it in the new row's `corrects`."
            )
