"""`review export` and `review adjudicate`: which outputs go to people, in a sheet that shows no verdict."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.api.history import RUN_ID, History, Scored, suite_of_run
from eval_pipeline.api.project import Project, Where
from eval_pipeline.api.reviewing import choose_grader
from eval_pipeline.contracts.annotations import disputed, independent, outcome, standing
from eval_pipeline.contracts.contract import Contract, match_metrics
from eval_pipeline.contracts.forms import form_of, item_keys
from eval_pipeline.contracts.graders import Judge, Review
from eval_pipeline.records import cells
from eval_pipeline.records.calibration import Purpose, SheetResult, SheetRow
from eval_pipeline.records.errors import EvalError, counted
from eval_pipeline.records.files import shown
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.scores import SCORED, Indices, slots_of
from eval_pipeline.records.workbooks import Cell, write_sheet
from eval_pipeline.store.labels import Label
from eval_pipeline.store.records import Sheet, new_id

DEFAULT_SAMPLE = 200


@dataclass
class Desk:
    """A run's outputs before one form. The contract may be a later one, with the same cases in question."""

    scored: Scored
    contract: Contract
    metric: str

    @cached_property
    def labels(self) -> dict[str, list[Label]]:
        return self.scored.suite.store.labels(self.contract.suite, form_of(self.contract, self.metric).key).by_item()

    @property
    def reviewers(self) -> int:
        grader = self.contract.spec.graders[self.metric]
        return grader.reviewers if isinstance(grader, Review) else 1

    def items(self, chosen: Indices) -> pa.Table:
        """A row per output of these cases of the run."""
        own, repeats = self.scored.contract.cases, self.scored.contract.spec.runner.repeats
        slots = slots_of(chosen, repeats)
        slots = slots[self.scored.outputs.status[slots] == SCORED]
        ids, outputs = own.id.take(slots // repeats), self.scored.outputs.value.take(slots)
        places = cells.positions(ids, self.contract.cases.id)
        keys = item_keys(self.contract.cases, places, outputs)
        return pa.table({"item": keys, "case_id": ids, "output": outputs, "place": places, "slot": slots})


def open_run(run: str, grader: str | None, project: Where) -> tuple[History, Desk]:
    history = History(suite_of_run(Project.find(project), run))
    scored = history.find(run)
    history.suite.opened(scored.contract)
    return history, Desk(scored, scored.contract, choose_grader(scored.contract, grader))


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

    By default it is a stratified random `sample`. `disagreements` takes those that score otherwise in the run or under
    the grader `against` (by default, in the baseline), and `unjudged` those without a verdict. `both` names a version
    with another rubric, and writes the same sample once for each.
    """
    if (sample is not None or bool(both)) + disagreements + unjudged > 1 or (against and not disagreements):
        raise EvalError("Choose one of --sample (with --both), --disagreements (with --against) and --unjudged.")
    if sample is not None and sample < 1:
        raise EvalError(f"--sample is {sample}. Give 1 or more.")
    history, desk = open_run(run, grader, project)
    scored, desks = desk.scored, [desk]
    among = scored.suite.store.chosen_cases(scored.run, desk.contract.cases)
    if unjudged:
        return _export("unjudged", desks, among[~scored.scores(desk.metric).known[among]], Path(out))
    if disagreements:
        return _export("disagreements", desks, _differing(history, desk, against), Path(out))
    if both:
        other = scored.suite.contract(both if "@" in both else f"{scored.suite.name}@{both}")
        desks.append(_under(desk, other))
        diff = scored.suite.diff(desk.contract, other)
        among = np.intersect1d(among, diff.old_core[~diff.input_changed])
    return _export("sample", desks, _stratified(desks, among, sample or DEFAULT_SAMPLE), Path(out))


def review_adjudicate(run: str, out: Path | str, *, grader: str | None = None, project: Where = None) -> SheetResult:
    """Write the outputs on which people disagree, with what each said. Labels imported from it settle them."""
    _, desk = open_run(run, grader, project)
    return _export("adjudication", [desk], np.arange(len(desk.contract.cases)), Path(out))


def _under(desk: Desk, other: Contract) -> Desk:
    metric = next((new for new, old in match_metrics(desk.contract, other).items() if old == desk.metric), None)
    if metric is None or form_of(other, metric) == form_of(desk.contract, desk.metric):
        raise EvalError(f"{other.name} has no other rubric or form for '{desk.metric}'. Leave out --both.")
    return Desk(desk.scored, other, metric)


def _differing(history: History, desk: Desk, against: str | None) -> Indices:
    scored, baseline = desk.scored, history.suite.baseline
    ours = scored.scores(desk.metric).values
    if against in desk.contract.spec.graders:
        return np.flatnonzero(np.abs(ours - scored.scores(against).values) > 0)
    if against and not (RUN_ID.fullmatch(against) or "/" in against):
        raise EvalError(f"--against '{against}' is neither a run nor a grader of {desk.contract.name}. Check the name.")
    if not (against or baseline):
        raise EvalError("There is no baseline to disagree with. Name a run or another grader with --against.")
    other = history.find(against or (baseline.measured.run.id if baseline else ""))
    diff = history.suite.diff(other.contract, desk.contract)
    if desk.metric not in diff.metrics:
        raise EvalError(f"{other.run.id} has no score on '{desk.metric}'. Name another run with --against.")
    theirs = other.scores(diff.metrics[desk.metric]).values[diff.old_core]
    return diff.new_core[np.abs(ours[diff.new_core] - theirs) > 0]


def sampled_cases(desk: Desk) -> Indices:
    """The cases that were drawn at random from this run's outputs for this form, on any sheet."""
    suite, form = desk.scored.suite, form_of(desk.contract, desk.metric).key
    sheets = [s for s in suite.store.all(Sheet, suite.name) if (s.draw, s.form) == (desk.scored.run.draw, form)]
    places = cells.positions(cells.texts([case for s in sheets for case in s.sample]), desk.scored.contract.cases.id)
    return np.unique(places[places >= 0])


def _stratified(desks: list[Desk], among: Indices, size: int) -> Indices:
    """Every n-th case, in order of slices and verdict. Each stratum gets its share and each case the same chance, so
    no figure from the sample needs reweighting. Asking again adds to the sample."""
    desk, cases = desks[0], desks[0].contract.cases
    drawn = sampled_cases(desks[-1])
    among = np.setdiff1d(among, drawn)
    if size >= len(among):
        return among
    luck = hash_each(cells.join(f"{desk.scored.run.draw} {len(drawn)} ", cases.id.take(among)))
    verdict = np.round(np.nan_to_num(desk.scored.scores(desk.metric).values[among], nan=np.inf), 1)
    strata = pa.table({"slices": cases.slices.take(among), "verdict": verdict, "luck": luck})
    order = among[np.asarray(pc.sort_indices(strata, [(name, "ascending") for name in strata.column_names]), np.int64)]
    start = int(luck[0].as_py()[-8:], 16) / 16**8
    return np.sort(order[((np.arange(size) + start) * len(order) / size).astype(np.int64)])


def _export(purpose: Purpose, desks: list[Desk], chosen: Indices, out: Path) -> SheetResult:
    scored, suite = desks[0].scored, desks[0].scored.suite
    paths = [out.with_stem(f"{out.stem}-{desk.contract.version}") if len(desks) > 1 else out for desk in desks]
    paths = [suite.place_for(path) for path in paths]
    if taken := next((path for path in paths if path.exists()), None):
        raise EvalError(f"{shown(taken)} exists already, and may hold someone's labels. Name another file with --out.")
    rows, notes = [], []
    for desk, path in zip(desks, paths, strict=True):
        items, sheet_id = _wanted(purpose, desk, chosen), new_id("sheet")
        if len(items):
            _write(path, desk, items, sheet_id, purpose)
        if len(items) or (purpose == "sample" and len(chosen)):
            sheet = Sheet(
                id=sheet_id,
                suite=suite.name,
                version=desk.contract.version,
                digest=desk.contract.manifest.digest,
                run=scored.run.id,
                draw=scored.run.draw,
                metric=desk.metric,
                form=form_of(desk.contract, desk.metric).key,
                purpose=purpose,
                sample=scored.contract.cases.id.take(chosen).to_pylist() if purpose == "sample" else [],
                items=suite.store.texts.write_table(
                    f"sheets/{suite.name}", items.select(["item", "case_id", "output"])
                ),
            )
            suite.store.save(sheet)
        place = shown(path) if len(items) else None
        rows.append(SheetRow(sheet=sheet_id, version=desk.contract.version, path=place, outputs=len(items)))
    if purpose == "sample" and any(row.outputs < len(chosen) for row in rows):
        notes.append(f"The sample has {counted(len(chosen), 'case')}. Outputs that are settled already were left out.")
    return SheetResult(
        suite=suite.name, run=scored.run.id, grader=desks[0].metric, purpose=purpose, rows=rows, notes=notes
    )


def _wanted(purpose: Purpose, desk: Desk, chosen: Indices) -> pa.Table:
    """Each output once, in an order that says nothing of its slice or verdict."""

    def open_question(labels: list[Label]) -> bool:
        if purpose == "adjudication":
            return disputed(labels) and not any(label.adjudicated for label in standing(labels))
        return outcome(labels, desk.reviewers) is None

    items = desk.items(chosen)
    rows = {key: row for row, key in enumerate(items["item"].to_pylist()) if open_question(desk.labels.get(key, []))}
    return items.take(np.array([rows[key] for key in sorted(rows)], np.int64))


def _write(path: Path, desk: Desk, items: pa.Table, sheet: str, purpose: Purpose) -> None:
    form, cases, grader = (
        form_of(desk.contract, desk.metric),
        desk.contract.cases,
        desk.contract.spec.graders[desk.metric],
    )
    keys, places = items["item"].to_pylist(), np.asarray(items["place"])
    seen = {"input": cases.input.take(places), "reference": cases.reference.take(places)}
    if isinstance(grader, Judge) and grader.rubric_column:
        seen["criteria"] = cases.column(grader.rubric_column).take(places)
    seen["output"] = cells.column_of(items, "output")
    texts = {name: cells.as_text(column).to_pylist() for name, column in seen.items()}
    columns: dict[str, list[Cell]] = {name: column for name, column in texts.items() if any(column) or name == "output"}
    if purpose == "adjudication":
        columns["people said"] = [
            "\n".join(
                f"{one.annotator}: {form.shown(one.score)}" + f" ({one.reason})" * bool(one.reason)
                for one in independent(desk.labels[key])
            )
            for key in keys
        ]
    columns |= {name: [""] * len(keys) for name in ("label", "reason", "annotator")}
    columns["item"] = [f"{sheet}-{key[:12]}" for key in keys]
    guide = f"Answer under 'label'. {form.remedy} You may sort the rows, and leave some empty. Change no other cell."
    notes = "\n\n".join(filter(None, (form.question, guide, form.rubric.strip())))
    write_sheet(path, columns, choices={"label": form.answers}, notes=notes)
