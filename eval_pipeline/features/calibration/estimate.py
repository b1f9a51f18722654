"""`estimate`: a run's score corrected by people's labels on a sample. Also the shift between two rubrics."""

from pathlib import Path

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted
from eval_pipeline.core.comparison.comparability import finding
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.scores import number
from eval_pipeline.core.contracts.annotations import Annotation, independent, outcome
from eval_pipeline.core.contracts.calibration_sets import read_items
from eval_pipeline.core.contracts.side_files import SideFileReader
from eval_pipeline.core.project.case_samples import fixed_sample
from eval_pipeline.core.project.project import Where
from eval_pipeline.core.results.bridges import SubsetRow
from eval_pipeline.core.results.calibration import CorrectedRow, EstimateResult
from eval_pipeline.core.results.case_scores import SYSTEM_ERROR, Bounds, Floats, Indices
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.stats.correction import Corrected, corrected
from eval_pipeline.core.stats.intervals import Groups
from eval_pipeline.features.calibration.calibrate import Columns, label_source
from eval_pipeline.features.calibration.review_sample import ReviewSample, open_run

BySlot = dict[int, list[Annotation]]


def estimate(
    run: str,
    grader: str | None = None,
    *,
    labels: Path | str | None = None,
    columns: Columns | None = None,
    project: Where = None,
) -> EstimateResult:
    """The score that people would have given the whole run, from the grader's scores and their labels on a sample.

    The sample is the one that `review export` drew, or the file `labels`, which must be a random one too.
    """
    _, review = open_run(run, grader, project)
    loaded, contract, metric = review.loaded, review.contract, review.metric
    if not loaded.run.whole:
        raise PlainError(f"{loaded.run.id} covers only part of the suite. Run the whole suite.")
    if labels is not None:
        sample, given, notes = _from_file(review, labels, columns or {})
    elif columns:
        raise PlainError(f"--{next(iter(columns))} describes a file of labels. Name one with --labels, or drop it.")
    else:
        sample, notes = review.sampled(), []
        items = review.items(sample).select(["slot", "item"]).to_pylist()
        given = {item["slot"]: list(review.labels.get(item["item"], [])) for item in items}
    if labels is not None and not any(given.values()):
        raise PlainError(
            f"{labels} labels none of the outputs of {loaded.run.id}. Check --output, and pass --json-outputs if they "
            "are JSON."
        )
    if not any(given.values()):
        raise PlainError(
            f"People have labelled no sample of the outputs of {loaded.run.id}. Draw one, and import it when it is "
            f"filled in: eval-pipeline review export {loaded.run.id} --grader {metric} --sample 200 --out sheet.xlsx"
        )
    scale, cases = contract.ranges[metric], contract.cases
    people, members = _people_scores(review, given), list(cases.members.values())
    correction = corrected(members, cases.weight, cases.family_codes, _predicted(review), sample, people, scale)
    if waiting := int(np.sum(~people.known[sample])):
        notes.append(
            f"The sample has {counted(waiting, 'case')} with no label or in dispute. They stay in, as people may have "
            "skipped the hard ones, so the estimate is a range."
        )
    return EstimateResult(
        suite=contract.suite,
        version=contract.version,
        run=loaded.run.id,
        system=loaded.run.system,
        grader=metric,
        range=scale,
        sample=len(sample),
        waiting=waiting,
        trust=correction.trust,
        rows=_rows(review, correction),
        notes=notes,
    )


def _predicted(review: ReviewSample) -> Floats:
    """The grader's score per case, with the middle of the range where it has none. The labels correct that guess.

    Partial verdicts by people may be the sample's own labels, which would make the guess look right, so they are not
    used.
    """
    scores = review.loaded.scores(review.metric)
    if review.grader.scored_by in ("people", "file") and not scores.known.all():
        return np.zeros(len(scores.low))
    return (scores.low + scores.high) / 2


def _rows(review: ReviewSample, correction: Corrected) -> list[CorrectedRow]:
    figures, (lo, hi) = correction.estimates, review.form.range
    raw = [row for row in review.loaded.run.rows if row.metric == review.metric]
    return [
        CorrectedRow(
            metric=review.metric,
            slice=row.slice,
            n=row.n,
            labelled=size,
            raw=row.estimate,
            raw_lower=row.lower,
            raw_upper=row.upper,
            estimate=number(figures.mean[index]) if size else None,
            at_least=number(figures.at_least[index]) if size else None,
            at_most=number(figures.at_most[index]) if size else None,
            lower=float(figures.lower[index]) if size else lo,
            upper=float(figures.upper[index]) if size else hi,
        )
        for index, (row, size) in enumerate(zip(raw, correction.sample.sizes.tolist(), strict=True))
    ]


def _from_file(review: ReviewSample, file: Path | str, columns: Columns) -> tuple[Indices, BySlot, list[str]]:
    contract, outputs, repeats = review.contract, review.loaded.outputs, review.contract.spec.runner.repeats
    like = SideFileReader(contract.spec, contract.cases)
    items = read_items(Path.cwd(), label_source(file, columns), review.metric, like, "--{}")
    known: dict[tuple[str, str], list[Annotation]] = {}
    for item in (item for item in items if item.input is None):
        known.setdefault((item.id, cells.text_of(item.output).strip()), []).extend(item.labels)
    places = cells.positions(cells.texts([item.id for item in items]), contract.cases.id)
    of_run = review.items(np.unique(places[places >= 0]))
    texts = cells.as_text(cells.column_of(of_run, "output")).to_pylist()
    keys = [(case, text.strip()) for case, text in zip(of_run["case_id"].to_pylist(), texts, strict=True)]
    given = {slot: known.get(key, []) for slot, key in zip(of_run["slot"].to_pylist(), keys, strict=True)}
    notes = ["This holds only if the labelled outputs were picked at random, and not by their scores or looks."]
    if others := len(known.keys() - set(keys)):
        notes.append(f"Left out: {counted(others, 'labelled output')} that this run did not give.")
    sample = np.unique([slot // repeats for slot, labels in given.items() if labels]).astype(np.int64)
    # Nobody labels an output that does not exist, so such cases join the sample at the rate of the others.
    without_output = np.flatnonzero(~cells.mask(outputs.value.is_valid()).reshape(-1, repeats).any(axis=1))
    share = len(sample) / max(len(contract.cases) - len(without_output), 1)
    return np.union1d(sample, fixed_sample(contract, without_output, round(share * len(without_output)))), given, notes


def _people_scores(review: ReviewSample, given: BySlot) -> Bounds:
    """People's score per case. A disputed output lies between its labels, and an unlabelled one anywhere."""
    grader, status = review.contract.spec.graders[review.metric], review.loaded.outputs.status
    low, high = (np.where(status == SYSTEM_ERROR, grader.worst, end) for end in grader.range)
    reviewers = review.grader.question_for(review.metric).reviewers
    for slot, labels in given.items():
        if (score := outcome(labels, reviewers)) is not None:
            low[slot] = high[slot] = score
        elif len(votes := [label.score for label in independent(labels)]) >= reviewers:
            low[slot], high[slot] = min(votes), max(votes)
    repeats = review.loaded.contract.spec.runner.repeats
    return Bounds(low.reshape(-1, repeats).mean(axis=1), high.reshape(-1, repeats).mean(axis=1))


def subset_rows(contracts: ContractPair, anchor: str, old: LoadedRun, new: LoadedRun) -> list[SubsetRow]:
    """For each `review` grader whose form changed, its shift on the cases that were sampled under the new one."""
    rows, diff = [], contracts.diff
    for metric, earlier in diff.metrics.items():
        grader = new.contract.spec.graders.get(metric)
        if not (grader and grader.scored_by == "people" and contracts.grader_changed(metric)):
            continue
        sample = ReviewSample(new, new.contract, metric).sampled(of_core=True)
        drawn = np.isin(diff.new_core, sample) & ~diff.needs_new_output
        if not drawn.any():
            continue
        cases, core = new.contract.cases, diff.new_core
        members = [in_slice[drawn[in_slice]] for in_slice in contracts.cores]
        groups = Groups(members, cases.weight[core], cases.family_codes[core])
        before, after = old.scores(earlier)[diff.old_core], new.scores(metric)[core]
        shift = groups.estimate(after - before, contracts.shift_scale(metric))
        old_means, new_means = groups.mean(before.values), groups.mean(after.values)
        rows += [
            SubsetRow(
                metric=metric,
                slice=name,
                anchor=anchor,
                n=int(groups.sizes[index]),
                old=number(old_means[index]),
                new=number(new_means[index]),
                shift=number(shift.mean[index]),
                lower=float(shift.lower[index]),
                upper=float(shift.upper[index]),
                finding=finding(shift.lower[index], shift.upper[index], contracts.margins(metric, old_means)[index]),
            )
            for index, name in enumerate(contracts.names)
            if groups.sizes[index]
        ]
    return rows
