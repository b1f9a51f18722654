"""The labels that people have given: `review status`, `review collect`, and what a release records of them."""

import os
from pathlib import Path

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.contracts.annotations import disputed, outcome, person, standing
from eval_pipeline.core.contracts.calibration_sets import Item
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.review_forms import Form, form_of, item_keys
from eval_pipeline.core.project.decisions import Reviewed
from eval_pipeline.core.project.git_ignored import keep_quotes_from_git
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.base import Done
from eval_pipeline.core.results.calibration import ReviewRow, ReviewStatus
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.store.labels import Label
from eval_pipeline.features.calibration.review_sample import ReviewSample, choose_grader, returned_samples
from eval_pipeline.features.calibration.rules import Annotators


def stored_items(suite: Suite, contract: Contract, metric: str) -> list[Item]:
    """The labelled outputs that hold for this contract. Disagreements would bias them, so count only if sampled."""
    form = form_of(contract, metric)
    stored = suite.store.labels(suite.name, form.key).by_item()
    drawn = {key for _, keys in returned_samples(suite, form, stored) for key in keys}
    usable = [
        labels
        for key, labels in stored.items()
        if key in drawn or any(label.purpose in ("sample", "unjudged") for label in labels)
    ]
    places = cells.positions(cells.texts([labels[0].case_id for labels in usable]), contract.cases.id)
    outputs = cells.texts([labels[0].output for labels in usable])
    keys = item_keys(contract.spec.graders[metric], contract.cases, np.maximum(places, 0), outputs)
    return [
        Item(id=labels[0].case_id, output=cells.decode_value(labels[0].output), labels=list(labels))
        for labels, key, place in zip(usable, keys.to_pylist(), places.tolist(), strict=True)
        if place >= 0 and key == labels[0].item
    ]


def review_row(suite: Suite, contract: Contract, metric: str) -> ReviewRow:
    form, grader = form_of(contract, metric), contract.spec.graders[metric]
    items = list(suite.store.labels(suite.name, form.key).by_item().values())
    labels, panel = [label for item in items for label in item], Annotators(items)
    return ReviewRow(
        grader=metric,
        version=contract.version,
        rubric=form.key[:12],
        outputs=len(items),
        labels=len(labels),
        corrections=sum(bool(label.corrects) for label in labels),
        adjudicated=sum(any(label.adjudicated for label in item) for item in items),
        undecided=sum(outcome(item, grader.question_for(metric).reviewers) is None for item in items),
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
    target = Project.find(project).suite(suite)
    return ReviewStatus(suite=target.name, rows=review_rows(target, target.require_readable(target.contract(suite))))


def review_collect(suite: str, out: Path | str, *, grader: str | None = None, project: Where = None) -> Done:
    """Write the imported labels, corrections and all, as a file that can be frozen as a calibration set."""
    target = Project.find(project).suite(suite)
    contract = target.require_readable(target.contract(suite))
    metric, path = choose_grader(contract, grader), target.place_for(Path(out))
    if path.suffix != ".jsonl" or path.exists():
        raise PlainError(f"{shown(path)} must be a new file whose name ends in .jsonl. Name another with --out.")
    if not (items := stored_items(target, contract, metric)):
        raise PlainError(f"No sample of '{metric}' has been labelled. Start with: eval-pipeline review export RUN")
    about = ("annotator", "qualification", "rubric", "reason", "adjudicated", "corrects")
    cases = contract.cases
    places = cells.positions(cells.texts([item.id for item in items]), cases.id)
    inputs, references = (cells.decode(column.take(places)) for column in (cases.input, cases.reference))
    rows = [
        {"id": item.id, "output": item.output, "label": label.score, "label_id": label.id}
        | {name: getattr(label, name) for name in about}
        | {"seen_input": asked, "seen_reference": reference}
        for item, asked, reference in zip(items, inputs, references, strict=True)
        for label in item.labels
    ]
    keep_quotes_from_git(target, path)
    publish(path, "".join(cells.encode_value(row) + "\n" for row in rows).encode())
    named = Path(os.path.relpath(path, target.sealed_draft if target.is_holdout else target.folder)).as_posix()
    step = f"To freeze it, name it in suite.yaml: `calibration: {{{metric}: {{file: {named}}}}}`."
    message = f"Wrote {counted(len(rows), 'label')} on {counted(len(items), 'output')} to {shown(path)}. {step}"
    return Done(message=message, path=str(path))


def reviewed_disagreements(loaded: LoadedRun) -> list[Reviewed]:
    """The run's outputs that went to people as disagreements, or on which they differ from the grader or each other."""
    reviewed, contract = [], loaded.contract
    for metric in () if contract.masked else contract.spec.graders:
        review, settings = ReviewSample(loaded, contract, metric), contract.spec.calibration.get(metric)
        if not review.labels:
            continue
        items = review.items(np.arange(len(contract.cases)))
        items = items.filter(cells.positions(cells.column_of(items, "item"), cells.texts(list(review.labels))) >= 0)
        for item in {(item["case_id"], item["item"]): item for item in items.to_pylist()}.values():
            labels, score = review.labels[item["item"]], float(loaded.grades[metric].score[item["slot"]])
            people = outcome(labels, review.grader.question_for(review.metric).reviewers)
            differs = people is not None and _differ(review.form, people, score, settings.pass_at if settings else None)
            if differs or disputed(labels) or any(label.purpose == "disagreements" for label in labels):
                reviewed.append(_reviewed(review, item["case_id"], standing(labels), people, score))
    return reviewed


def _differ(form: Form, people: float, score: float, pass_at: float | None) -> bool:
    """Whether the two differ. A score that the form lacks, such as 0.9 for yes or no, is a pass or a fail."""
    if form.shown(score) in form.answers:
        return people != score
    people_pass, grader_passes = form.passes(np.array([people, score]), pass_at)
    return bool(people_pass != grader_passes) and not np.isnan(score)


def _reviewed(review: ReviewSample, case: str, labels: list[Label], people: float | None, score: float) -> Reviewed:
    by_grader = "unscored" if np.isnan(score) else f"scored {review.form.shown(score)}"
    by_people = "have no outcome" if people is None else f"say {review.form.shown(people)}"
    quotable = [] if review.loaded.suite.is_holdout else labels
    reasons = "; ".join(dict.fromkeys(label.reason for label in quotable if label.reason))
    note = f"{review.metric}: {by_grader}; people {by_people}" + (f" ({reasons})" if reasons else "")
    return Reviewed(case, note, ", ".join(dict.fromkeys(label.annotator for label in labels)))
