"""`review export` and `review adjudicate`: sheets of outputs for people to label, which show no grader's verdict."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, counted
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.contracts.annotations import disputed, independent, outcome, standing
from eval_pipeline.core.contracts.contract import Contract, match_metrics
from eval_pipeline.core.contracts.review_forms import form_of
from eval_pipeline.core.project.git_ignored import keep_quotes_from_git
from eval_pipeline.core.project.project import Where
from eval_pipeline.core.results.calibration import Purpose, SheetResult, SheetRow
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.runs.history import RUN_ID, History
from eval_pipeline.core.store.labels import Label
from eval_pipeline.core.store.records import Sheet, new_id
from eval_pipeline.core.tables.write_xlsx import Cell, write_sheet
from eval_pipeline.features.calibration.review_sample import ReviewSample, open_run, output_texts

DEFAULT_SAMPLE = 200


def review_export(
    run: str,
    out: Path | str,
    *,
    grader: str | None = None,
    sample: int | None = None,
    disagreements: bool = False,
    unjudged: bool = False,
    against: str | None = None,
    both: str | None = None,
    project: Where = None,
) -> SheetResult:
    """Write some of a run's outputs as a sheet for people to label.

    By default it is a stratified random `sample`, which keeps the cases that people have worked on so far.
    `disagreements` takes those that score otherwise in the run or under the grader `against` (by default, in the
    baseline), and `unjudged` those without a verdict. `both` names a version with another rubric, and writes the same
    sample once for each.
    """
    if (sample is not None or bool(both)) + disagreements + unjudged > 1 or (against and not disagreements):
        raise PlainError("Choose one of --sample (with --both), --disagreements (with --against) and --unjudged.")
    if sample is not None and sample < 1:
        raise PlainError(f"--sample is {sample}. Give 1 or more.")
    history, review = open_run(run, grader, project)
    loaded, reviews = review.loaded, [review]
    among = loaded.suite.store.chosen_cases(loaded.run, review.contract.cases)
    if unjudged:
        return _export("unjudged", reviews, among[~loaded.scores(review.metric).known[among]], Path(out))
    if disagreements:
        return _export("disagreements", reviews, _differing(history, review, against), Path(out))
    if both:
        reviews.append(_under_other_rubric(review, loaded.suite.version(both)))
    return _export("sample", reviews, review.draw(among, reviews[-1].sampled(), sample or DEFAULT_SAMPLE), Path(out))


def review_adjudicate(run: str, out: Path | str, *, grader: str | None = None, project: Where = None) -> SheetResult:
    """Write the outputs on which people disagree, with what each said. Labels imported from it settle them."""
    _, review = open_run(run, grader, project)
    return _export("adjudication", [review], np.arange(len(review.contract.cases)), Path(out))


def _under_other_rubric(review: ReviewSample, other: Contract) -> ReviewSample:
    metric = next((new for new, old in match_metrics(review.contract, other).items() if old == review.metric), None)
    if metric is None or form_of(other, metric) == review.form:
        raise PlainError(f"{other.name} has no other rubric or form for '{review.metric}'. Leave out --both.")
    return ReviewSample(review.loaded, other, metric)


def _differing(history: History, review: ReviewSample, against: str | None) -> Indices:
    loaded, baseline = review.loaded, history.suite.baseline
    scores = loaded.scores(review.metric).values
    if against in review.contract.spec.graders:
        return np.flatnonzero(np.abs(scores - loaded.scores(against).values) > 0)
    if against and not (RUN_ID.fullmatch(against) or "/" in against):
        raise PlainError(
            f"--against '{against}' is neither a run nor a grader of {review.contract.name}. Check the name."
        )
    if not (against or baseline):
        raise PlainError("There is no baseline to disagree with. Name a run or another grader with --against.")
    other = history.find(against or (baseline.measured.run.id if baseline else ""))
    diff = history.suite.diff(other.contract, review.contract)
    if review.metric not in diff.metrics:
        raise PlainError(f"{other.run.id} has no score on '{review.metric}'. Name another run with --against.")
    other_scores = other.scores(diff.metrics[review.metric]).values[diff.old_core]
    return diff.new_core[np.abs(scores[diff.new_core] - other_scores) > 0]


def _export(purpose: Purpose, reviews: list[ReviewSample], chosen: Indices, out: Path) -> SheetResult:
    loaded, suite = reviews[0].loaded, reviews[0].loaded.suite
    paths = [out.with_stem(f"{out.stem}-{review.contract.version}") if len(reviews) > 1 else out for review in reviews]
    paths = [suite.place_for(path) for path in paths]
    if taken := next((path for path in paths if path.exists()), None):
        raise PlainError(f"{shown(taken)} exists already, and may hold someone's labels. Name another file with --out.")
    keep_quotes_from_git(suite, *paths)
    rows = [_export_sheet(purpose, review, chosen, path) for review, path in zip(reviews, paths, strict=True)]
    notes = []
    if purpose == "sample" and any(row.outputs < len(chosen) for row in rows):
        notes.append(f"The sample has {counted(len(chosen), 'case')}. Outputs that need no label were left out.")
    return SheetResult(
        suite=suite.name, run=loaded.run.id, grader=reviews[0].metric, purpose=purpose, rows=rows, notes=notes
    )


def _export_sheet(purpose: Purpose, review: ReviewSample, chosen: Indices, path: Path) -> SheetRow:
    loaded, store, items = review.loaded, review.loaded.suite.store, review.items(chosen)
    wanted, sheet_id, is_sample = _needing_labels(purpose, review, items), new_id("sheet"), purpose == "sample"
    # A sample keeps its settled outputs too: they were drawn at random, whatever they were first labelled for.
    if len(stored := (items if is_sample else wanted).select(["item", "case_id", "output"])):
        folder = f"sheets/{review.contract.suite}"
        earlier = store.texts.names(folder, ".parquet")
        sheet = Sheet(
            id=sheet_id,
            suite=review.contract.suite,
            version=review.contract.version,
            digest=review.contract.manifest.digest,
            run=loaded.run.id,
            draw=loaded.run.draw,
            metric=review.metric,
            form=review.form.key,
            purpose=purpose,
            sample=loaded.contract.cases.id.take(chosen).to_pylist() if is_sample else [],
            items=store.texts.write_table(folder, stored),
        )
        store.save(sheet)  # first, so that nobody fills in a file that cannot be imported
        try:
            if len(wanted):
                _write(path, review, wanted, sheet_id, purpose)
        except EvalError:
            store.files.delete(store.name(Sheet, sheet.suite, sheet.id))
            store.texts.delete(*{sheet.items}.difference(earlier))
            raise
    place = shown(path) if len(wanted) else None
    return SheetRow(sheet=sheet_id, version=review.contract.version, path=place, outputs=len(wanted))


def _needing_labels(purpose: Purpose, review: ReviewSample, items: pa.Table) -> pa.Table:
    """The items that still need a label, each once, in an order that says nothing of slice or verdict."""

    def needs_label(labels: list[Label]) -> bool:
        if purpose == "adjudication":
            return disputed(labels) and not any(label.adjudicated for label in standing(labels))
        return outcome(labels, review.grader.question_for(review.metric).reviewers) is None

    rows = {key: row for row, key in enumerate(items["item"].to_pylist()) if needs_label(review.labels.get(key, []))}
    return items.take(np.array([rows[key] for key in sorted(rows)], np.int64))


def _write(path: Path, review: ReviewSample, items: pa.Table, sheet: str, purpose: Purpose) -> None:
    form, cases = review.form, review.contract.cases
    keys, places = items["item"].to_pylist(), np.asarray(items["place"])
    seen = {name: review.contract.for_people(name, places) for name in ("input", "reference")}
    if (case_criteria := review.grader.case_rubrics(cases)) is not None:
        seen["criteria"] = case_criteria.take(places)
    texts = {name: cells.as_text(column).to_pylist() for name, column in seen.items()}
    texts["output"] = output_texts(cells.column_of(items, "output"))
    columns: dict[str, list[Cell]] = {name: column for name, column in texts.items() if any(column) or name == "output"}
    if purpose == "adjudication":
        columns["people said"] = [
            "\n".join(
                f"{label.annotator}: {form.shown(label.score)}" + (f" ({label.reason})" if label.reason else "")
                for label in independent(review.labels[key])
            )
            for key in keys
        ]
    columns |= {name: [""] * len(keys) for name in ("label", "reason", "annotator")}
    columns["item"] = [f"{sheet}-{key[:12]}" for key in keys]
    guide = f"Answer under 'label'. {form.remedy} You may sort the rows, and leave some empty. Change no other cell."
    guide += " Write your name once under 'annotator'."
    notes = "\n\n".join(filter(None, (form.question, guide, form.rubric.strip())))
    hint = f"{form.question} {form.remedy}" + (" The rubric is on the page 'notes'." if form.rubric.strip() else "")
    write_sheet(path, columns, choices={"label": form.answers}, notes=notes, hints={"label": hint})
