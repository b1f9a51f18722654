"""The labels that people have given: `review status` and `review collect`."""

from pathlib import Path

import numpy as np

from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.contracts.annotations import outcome, person
from eval_pipeline.contracts.calibration import Item
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.forms import form_of, item_keys
from eval_pipeline.contracts.graders import Judge, Review
from eval_pipeline.governance.calibration import Panel
from eval_pipeline.records import cells
from eval_pipeline.records.calibration import ReviewRow, ReviewStatus
from eval_pipeline.records.errors import EvalError, counted, suggest
from eval_pipeline.records.files import publish, shown
from eval_pipeline.records.rulings import Done


def choose_grader(contract: Contract, name: str | None) -> str:
    """The named grader, or the only one that it could be."""
    graders = contract.spec.graders
    if name is not None and name not in graders:
        raise EvalError(f"{contract.name} has no grader '{name}'. {suggest(name, graders)}")
    likely = [name] if name else [key for key in graders if isinstance(graders[key], Judge | Review)] or list(graders)
    if len(likely) > 1:
        raise EvalError(f"Which grader? Pass --grader with one of: {', '.join(graders)}.")
    return likely[0]


def stored_items(suite: Suite, contract: Contract, metric: str) -> list[Item]:
    """The labelled outputs that still hold for this contract's cases. Those that were picked because graders disagreed
    on them are left out, as they would make any grader look worse than it is."""
    found = list(suite.store.labels(suite.name, form_of(contract, metric).key).by_item().values())
    found = [labels for labels in found if any(label.purpose in ("sample", "unjudged") for label in labels)]
    places = cells.positions(cells.texts([labels[0].case_id for labels in found]), contract.cases.id)
    keys = item_keys(contract.cases, np.maximum(places, 0), cells.texts([labels[0].output for labels in found]))
    return [
        Item(id=labels[0].case_id, output=cells.decode_value(labels[0].output), labels=list(labels))
        for labels, key, place in zip(found, keys.to_pylist(), places.tolist(), strict=True)
        if place >= 0 and key == labels[0].item
    ]


def review_row(suite: Suite, contract: Contract, metric: str) -> ReviewRow:
    form, grader = form_of(contract, metric), contract.spec.graders[metric]
    items = list(suite.store.labels(suite.name, form.key).by_item().values())
    labels, panel = [label for item in items for label in item], Panel(items)
    return ReviewRow(
        grader=metric,
        version=contract.version,
        rubric=form.key[:12],
        outputs=len(items),
        labels=len(labels),
        corrections=sum(bool(label.corrects) for label in labels),
        adjudicated=sum(any(label.adjudicated for label in item) for item in items),
        undecided=sum(outcome(item, grader.reviewers if isinstance(grader, Review) else 1) is None for item in items),
        annotators=sorted({person(label.annotator): label.annotator for label in reversed(labels)}.values()),
        people=panel.on(np.arange(len(items))),
        pairs=panel.pairs(),
    )


def review_rows(suite: Suite, contract: Contract) -> list[ReviewRow]:
    """For each grader that has labels. Without access to a holdout there are none to count."""
    rows = [] if contract.masked else [review_row(suite, contract, metric) for metric in contract.spec.graders]
    return [row for row in rows if row.labels]


def review_status(suite: str, *, project: Where = None) -> ReviewStatus:
    """Count the imported labels under a version's rubrics, and say how far the people agree."""
    found = Project.find(project).suite(suite)
    return ReviewStatus(suite=found.name, rows=review_rows(found, found.opened(found.contract(suite))))


def review_collect(suite: str, out: Path | str, *, grader: str | None = None, project: Where = None) -> Done:
    """Write the imported labels, corrections and all, as a file that can be frozen as a calibration set."""
    found = Project.find(project).suite(suite)
    contract = found.opened(found.contract(suite))
    metric, path = choose_grader(contract, grader), found.place_for(Path(out))
    if path.suffix != ".jsonl" or path.exists():
        raise EvalError(f"{shown(path)} must be a new file whose name ends in .jsonl. Name another with --out.")
    if not (items := stored_items(found, contract, metric)):
        raise EvalError(f"No sample of '{metric}' has been labelled. Start with: eval-pipeline review export RUN")
    about = ("annotator", "qualification", "rubric", "reason", "adjudicated", "corrects")
    rows = [
        {"id": item.id, "output": item.output, "label": label.score, "label_id": label.id}
        | {name: getattr(label, name) for name in about}
        for item in items
        for label in item.labels
    ]
    publish(path, "".join(cells.encode_value(row) + "\n" for row in rows).encode())
    step = f"To freeze it, name it in suite.yaml: `calibration: {{{metric}: {{file: {path.name}}}}}`."
    said = f"Wrote {counted(len(rows), 'label')} on {counted(len(items), 'output')} to {shown(path)}. {step}"
    return Done(message=said, path=str(path))
