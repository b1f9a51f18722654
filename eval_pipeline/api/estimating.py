"""What people's labels say of a whole run: `estimate`, the shift between two rubrics, and reviewed disagreements."""

from pathlib import Path

import numpy as np

from eval_pipeline.api.calibrating import Columns, label_source
from eval_pipeline.api.history import Scored
from eval_pipeline.api.project import Where
from eval_pipeline.api.sheets import Desk, open_run, sampled_cases
from eval_pipeline.comparison.frame import Frame
from eval_pipeline.comparison.labels import finding
from eval_pipeline.comparison.scores import number
from eval_pipeline.contracts.annotations import Annotation, disputed, independent, outcome, standing
from eval_pipeline.contracts.calibration import read_items
from eval_pipeline.contracts.forms import form_of
from eval_pipeline.contracts.graders import Review
from eval_pipeline.governance.decisions import Reviewed
from eval_pipeline.governance.thresholds import sample as fixed_sample
from eval_pipeline.records import cells
from eval_pipeline.records.calibration import CorrectedRow, EstimateResult, SubsetRow
from eval_pipeline.records.errors import EvalError, counted
from eval_pipeline.records.scores import SYSTEM_ERROR, Bounds, Indices
from eval_pipeline.stats.correction import corrected
from eval_pipeline.stats.intervals import Groups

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
    _, desk = open_run(run, grader, project)
    scored, contract, metric = desk.scored, desk.contract, desk.metric
    if not scored.run.whole:
        raise EvalError(f"{scored.run.id} covers only part of the suite. Run the whole.")
    notes = []
    if labels is None:
        sample = sampled_cases(desk)
        given = _stored(desk, sample)
    else:
        with scored.suite.discreetly():
            sample, given = _from_file(desk, labels, columns or {})
        notes.append("This holds only if the labelled outputs were picked at random, and not by their scores or looks.")
    if not any(given.values()):
        raise EvalError(
            f"People have labelled no sample of the outputs of {scored.run.id}. Draw one, and import it when it is "
            f"filled in: eval-pipeline review export {scored.run.id} --grader {metric} --sample 200 --out sheet.xlsx"
        )
    scale, cases = contract.ranges[metric], contract.cases
    said, judged = _people_said(desk, given), scored.scores(metric)
    # A guess costs no validity, since the labels correct it like any other score.
    predicted = (judged.low + judged.high) / 2
    found = corrected(list(cases.members.values()), cases.weight, cases.family_codes, predicted, sample, said, scale)
    rows, figures = [], found.estimates
    for index, raw in enumerate(row for row in scored.run.rows if row.metric == metric):
        some = found.sample.sizes[index] > 0
        rows.append(
            CorrectedRow(
                metric=metric,
                slice=raw.slice,
                n=raw.n,
                labelled=int(found.sample.sizes[index]),
                raw=raw.estimate,
                raw_lower=raw.lower,
                raw_upper=raw.upper,
                estimate=number(figures.mean[index]),
                at_least=number(figures.at_least[index]),
                at_most=number(figures.at_most[index]),
                lower=float(figures.lower[index]) if some else scale[0],
                upper=float(figures.upper[index]) if some else scale[1],
            )
        )
    if waiting := int(np.sum(~said.known[sample])):
        notes.append(
            f"The sample has {counted(waiting, 'case')} with no label or in dispute. They stay in, as people may have "
            "skipped the hard ones, so the estimate is a range."
        )
    return EstimateResult(
        suite=contract.suite,
        version=contract.version,
        run=scored.run.id,
        system=scored.run.system,
        grader=metric,
        range=scale,
        sample=len(sample),
        waiting=waiting,
        trust=found.trust,
        rows=rows,
        notes=notes,
    )


def _stored(desk: Desk, chosen: Indices) -> BySlot:
    items = desk.items(chosen)
    pairs = zip(items["slot"].to_pylist(), items["item"].to_pylist(), strict=True)
    return {slot: list(desk.labels.get(key, [])) for slot, key in pairs}


def _from_file(desk: Desk, file: Path | str, columns: Columns) -> tuple[Indices, BySlot]:
    contract, outputs, repeats = desk.contract, desk.scored.outputs, desk.contract.spec.runner.repeats
    items = read_items(Path.cwd(), label_source(file, columns), form_of(contract, desk.metric), contract.cases, "--{}")
    known: dict[tuple[str, str], list[Annotation]] = {}
    for item in items:
        known.setdefault((item.id, cells.text_of(item.output).strip()), []).extend(item.labels)
    places = cells.positions(cells.texts([item.id for item in items]), contract.cases.id)
    ours = desk.items(np.unique(places[places >= 0]))
    keys = zip(ours["case_id"].to_pylist(), cells.as_text(cells.column_of(ours, "output")).to_pylist(), strict=True)
    given = {
        slot: known.get((case, text.strip()), [])
        for slot, (case, text) in zip(ours["slot"].to_pylist(), keys, strict=True)
    }
    sample = np.unique([slot // repeats for slot, labels in given.items() if labels]).astype(np.int64)
    # Nobody labels an output that does not exist, so such cases join the sample at the rate of the others.
    silent = np.flatnonzero(~cells.mask(outputs.value.is_valid()).reshape(-1, repeats).any(axis=1))
    share = len(sample) / max(len(contract.cases) - len(silent), 1)
    return np.union1d(sample, fixed_sample(contract, silent, round(share * len(silent)))), given


def _people_said(desk: Desk, given: BySlot) -> Bounds:
    """Per case. A dispute lies between its labels, and an output with no label anywhere in the range."""
    grader, status = desk.contract.spec.graders[desk.metric], desk.scored.outputs.status
    low, high = (np.where(status == SYSTEM_ERROR, grader.worst, end) for end in grader.range)
    for slot, labels in given.items():
        if (score := outcome(labels, desk.reviewers)) is not None:
            low[slot] = high[slot] = score
        elif len(votes := [label.score for label in independent(labels)]) >= desk.reviewers:
            low[slot], high[slot] = min(votes), max(votes)
    repeats = desk.scored.contract.spec.runner.repeats
    return Bounds(low.reshape(-1, repeats).mean(axis=1), high.reshape(-1, repeats).mean(axis=1))


def subset_rows(frame: Frame, anchor: str, old: Scored, new: Scored) -> list[SubsetRow]:
    """For each `review` grader whose form changed, its shift on the cases that were sampled under the new one."""
    rows, diff = [], frame.diff
    for metric, earlier in diff.metrics.items():
        if not (isinstance(new.contract.spec.graders[metric], Review) and frame.grader_changed(metric)):
            continue
        drawn = np.isin(diff.new_core, sampled_cases(Desk(new, new.contract, metric))) & ~diff.input_changed
        if not drawn.any():
            continue
        cases, core = new.contract.cases, diff.new_core
        groups = Groups([own[drawn[own]] for own in frame.cores], cases.weight[core], cases.family_codes[core])
        before, after = old.scores(earlier)[diff.old_core], new.scores(metric)[core]
        shift, means = (
            groups.estimate(after - before, frame.shift_scale(metric)),
            [groups.mean(s.values) for s in (before, after)],
        )
        rows += [
            SubsetRow(
                metric=metric,
                slice=name,
                anchor=anchor,
                n=int(groups.sizes[index]),
                old=number(means[0][index]),
                new=number(means[1][index]),
                shift=number(shift.mean[index]),
                lower=float(shift.lower[index]),
                upper=float(shift.upper[index]),
                finding=finding(shift.lower[index], shift.upper[index], frame.margin(metric)),
            )
            for index, name in enumerate(frame.names)
            if groups.sizes[index]
        ]
    return rows


def reviewed_disagreements(scored: Scored) -> list[Reviewed]:
    """The run's outputs that went to people as disagreements, or on which they differ from the grader or each other."""
    found, contract = [], scored.contract
    for metric in () if contract.masked else contract.spec.graders:
        desk, form = Desk(scored, contract, metric), form_of(contract, metric)
        places = cells.positions(cells.texts([labels[0].case_id for labels in desk.labels.values()]), contract.cases.id)
        items = desk.items(np.unique(places[places >= 0])).to_pylist() if desk.labels else []
        for item in {item["item"]: item for item in items if item["item"] in desk.labels}.values():
            labels, score = desk.labels[item["item"]], float(scored.grades[metric].score[item["slot"]])
            said, live = outcome(labels, desk.reviewers), standing(labels)
            if disputed(labels) or said not in (None, score) or any(one.purpose == "disagreements" for one in labels):
                reasons = (
                    ""
                    if scored.suite.is_holdout
                    else "; ".join(dict.fromkeys(one.reason for one in live if one.reason))
                )
                theirs = "are split" if said is None else f"say {form.shown(said)}"
                note = f"{metric}: scored {form.shown(score)}; people {theirs}"
                people = ", ".join(dict.fromkeys(one.annotator for one in live))
                found.append(Reviewed(item["case_id"], note + f" ({reasons})" * bool(reasons), people))
    return found
