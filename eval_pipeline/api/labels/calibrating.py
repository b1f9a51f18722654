"""`calibrate`: a grader against people's labels, and a changed grader against the one that it replaces."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import msgspec
import numpy as np

from eval_pipeline.api.labels.desk import choose_grader
from eval_pipeline.api.labels.reviewing import stored_items
from eval_pipeline.api.project import Project, Suite
from eval_pipeline.api.runs.preflight import check_before_calls
from eval_pipeline.api.runs.scoring import CallOptions, Scoring
from eval_pipeline.contracts.calibration import CalibrationSet, calibration_set, read_items
from eval_pipeline.contracts.contract import Contract, match_metrics
from eval_pipeline.contracts.forms import form_of
from eval_pipeline.contracts.graders import Imported, Review
from eval_pipeline.contracts.label_source import LabelSource
from eval_pipeline.contracts.manifest import DRAFT
from eval_pipeline.execution.outputs import Outputs
from eval_pipeline.governance.calibration import ENOUGH_LABELS, Standard, rescaled
from eval_pipeline.governance.decisions import Calibration
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, PlainError, counted
from eval_pipeline.records.files import shown
from eval_pipeline.records.results.calibration import Acceptance, Calibrated, CalibrationResult, Disagreement
from eval_pipeline.records.results.scoring import Calls, Plan, Usage
from eval_pipeline.records.scores import SCORED, Bounds, Floats, Grades, Indices

MOST_LISTED = 1000
Columns = dict[str, Any]  # the keys of a `calibration` entry in suite.yaml


@dataclass(frozen=True)
class Ruler:
    """One grader of one contract."""

    contract: Contract
    metric: str

    @property
    def labels(self) -> str | None:
        """The hash of its calibration set."""
        return self.contract.manifest.components.get(f"calibration:{self.metric}")


@dataclass
class Trial:
    """Labelled outputs, on the scale of the grader `owner`."""

    owner: Ruler
    labelled: CalibrationSet
    settings: LabelSource
    name: str
    frozen: bool = False

    @classmethod
    def of(cls, owner: Ruler, without: Collection[str] | None = None) -> "Trial":
        """The contract's own calibration set."""
        contract, metric = owner.contract, owner.metric
        name, frozen = f"the calibration set of {contract.name}", contract.version != DRAFT
        return cls(owner, calibration_set(contract, metric, without), contract.spec.calibration[metric], name, frozen)

    @cached_property
    def standard(self) -> Standard:
        labels, form = [item.labels for item in self.labelled.items], form_of(self.owner.contract, self.owner.metric)
        return Standard(self.labelled.cases, labels, form, self.settings.pass_at)

    def grade(self, scoring: Scoring, ruler: Ruler) -> Grades:
        count, outputs = len(self.labelled.items), self.labelled.outputs
        given = Outputs(outputs, np.full(count, SCORED, np.int8), cells.filled(None, count), np.zeros(count, np.int64))
        grades = scoring.runner.grading.grade(
            ruler.contract, ruler.metric, self.labelled.cases, np.arange(count), given
        )
        scores = rescaled(grades.score, form_of(ruler.contract, ruler.metric), self.standard.form)
        return Grades(scores, grades.status, grades.reason)

    def figures(self, scores: Floats, old: Ruler | None, old_scores: Floats | None) -> Calibrated:
        standard, against = self.standard, None
        if old and old_scores is not None:
            rows = standard.acceptance(old_scores, scores, self.settings.margin)
            against = Acceptance(
                version=old.contract.version,
                digest=old.contract.manifest.digest,
                grader=old.metric,
                margin=self.settings.margin,
                accepted=all(row.finding == "holds" for row in rows),
                rows=rows,
            )
        return Calibrated(
            labels=len(scores),
            weighted=standard.weighted,
            rows=standard.rows(scores),
            pairs=standard.panel.pairs(),
            against=against,
        )


@overload
def calibrate(
    suite: str,
    grader: str | None = None,
    *,
    labels: Path | str | None = None,
    against: str | None = None,
    columns: Columns | None = None,
    dry_run: Literal[False] = False,
    **options: Unpack[CallOptions],
) -> CalibrationResult: ...
@overload
def calibrate(
    suite: str,
    grader: str | None = None,
    *,
    labels: Path | str | None = None,
    against: str | None = None,
    columns: Columns | None = None,
    dry_run: bool,
    **options: Unpack[CallOptions],
) -> CalibrationResult | Plan: ...
def calibrate(
    suite: str,
    grader: str | None = None,
    *,
    labels: Path | str | None = None,
    against: str | None = None,
    columns: Columns | None = None,
    dry_run: bool = False,
    **options: Unpack[CallOptions],
) -> CalibrationResult | Plan:
    """Hold a grader against the file `labels`, or else the contract's calibration set, or else the imported sheets.

    `columns` names the file's columns as an entry under `calibration` does. `against` is an earlier version, whose
    grader this one must match on the people's passes and on their failures.
    """
    found = Project.find(options.get("project")).suite(suite)
    contract = found.opened(found.contract(suite))
    new, old = Ruler(contract, choose_grader(contract, grader)), None
    if against:
        earlier = found.opened(found.contract(against if "@" in against else f"{found.name}@{against}"))
        old = Ruler(earlier, _replaced(earlier, new))
    for ruler in filter(None, (new, old)):
        if isinstance(ruler.contract.spec.graders[ruler.metric], Imported):
            raise EvalError(
                f"'{ruler.metric}' is another tool's scorer, which cannot be run here. Name another grader."
            )
    scoring = Scoring.of(found, contract, options, CallOptions, dry=dry_run)
    with found.discreetly():
        trial = _trial(found, new, old, labels, columns or {})
        result = run_trial(scoring, trial, new, old, options.get("by"))
    return scoring.plan() if dry_run else result


def _replaced(earlier: Contract, new: Ruler) -> str:
    if new.metric in earlier.spec.graders:
        return new.metric
    if renamed := match_metrics(earlier, new.contract).get(new.metric):
        return renamed
    gone = [name for name in earlier.spec.graders if name not in new.contract.spec.graders]
    if len(gone) != 1:
        raise EvalError(f"{earlier.name} has no grader that '{new.metric}' replaces. Leave out --against.")
    return gone[0]


def label_source(file: Path | str, columns: Columns) -> LabelSource:
    try:
        return msgspec.convert(columns | {"file": str(file)}, LabelSource)
    except msgspec.ValidationError as error:
        raise EvalError(f"The options for the labels do not fit: {error}") from None


def _trial(suite: Suite, ruler: Ruler, old: Ruler | None, labels: Path | str | None, columns: Columns) -> Trial:
    contract, metric = ruler.contract, ruler.metric
    own = contract.spec.calibration.get(metric)
    owner = next((one for one in (ruler, old) if one and one.metric in one.contract.spec.calibration), None)
    if labels is None and owner:
        if columns:
            option = next(iter(columns)).replace("_", "-")
            raise PlainError(f"The calibration set has its settings in suite.yaml. Drop --{option}.")
        return Trial.of(owner)
    settings = label_source(labels or "", ({"pass_at": own.pass_at, "margin": own.margin} if own else {}) | columns)
    if labels is not None:
        items = read_items(Path.cwd(), settings, form_of(contract, metric), contract.cases, "--{}")
    elif isinstance(contract.spec.graders[metric], Review):
        raise PlainError(
            f"The imported labels are the verdicts of '{metric}', so they cannot test it. Pass --labels FILE, or see "
            f"how far the people agree: eval-pipeline review status {contract.name}"
        )
    elif not (items := stored_items(suite, contract, metric)):
        raise PlainError(
            f"There are no labels for '{metric}'. Pass --labels FILE (columns id, output, label), or collect some: "
            f"eval-pipeline review export {contract.name}/SYSTEM --grader {metric} --sample 200 --out sheet.xlsx"
        )
    return Trial(ruler, CalibrationSet.of(items, contract.cases), settings, str(labels or "the imported sheets"))


def run_trial(scoring: Scoring, trial: Trial, new: Ruler, old: Ruler | None, by: str | None) -> CalibrationResult:
    """Grade the labelled outputs. With a frozen set and frozen graders, the figures are recorded as a decision."""
    suite, rulers = scoring.suite, [new, *filter(None, [old])]
    check_before_calls(scoring.runner, [ruler.contract for ruler in rulers], [], None)
    if not scoring.runner.dry:
        suite.store.create()
    grades = [trial.grade(scoring, ruler) for ruler in rulers]
    figures = trial.figures(grades[0].score, old, grades[1].score if old else None)
    result = _result(new, trial.name, trial.standard.form.range, figures, scoring.spending())
    # The rule takes every missing verdict at its worst, so none of them could overturn an acceptance.
    result.unfinished = not result.accepted and any(
        np.isnan(graded.score).any() and scoring.runner.grading.paid(ruler.contract, ruler.metric) is not None
        for ruler, graded in zip(rulers, grades, strict=True)
    )
    result.notes = _notes(trial, new, old, figures)
    people, said = trial.standard.levels(grades[0].score)
    differ = np.flatnonzero(np.abs(people - said) > 0)
    result.disagreement_count = len(differ)
    if not suite.is_holdout:
        widest = differ[np.argsort(-np.abs(people - said)[differ], kind="stable")]
        result.disagreements = _listed(trial, grades[0], widest)
        result.unjudged = _listed(trial, grades[0], np.flatnonzero(np.isnan(said) & trial.standard.decided))
    frozen = trial.frozen and all(ruler.contract.version != DRAFT for ruler in rulers)
    if frozen and not (scoring.runner.dry or result.unfinished):
        scores = {side: graded.score for side, graded in zip(("new", "old"), grades, strict=False)}
        record = _record(suite, trial, new, figures, scores, by)
        result.record, result.path = record.id, shown(suite.decisions.path(record))
    return result


def _result(
    ruler: Ruler, source: str, scale: tuple[float, float], figures: Calibrated, spending: dict[str, Any]
) -> CalibrationResult:
    return CalibrationResult(
        **spending,
        **msgspec.structs.asdict(figures),
        suite=ruler.contract.suite,
        version=ruler.contract.version,
        grader=ruler.metric,
        source=source,
        range=scale,
        accepted=figures.against.accepted if figures.against else None,
    )


def _record(
    suite: Suite, trial: Trial, ruler: Ruler, figures: Calibrated, scores: dict[str, Floats], by: str | None
) -> Calibration:
    scale, owner = trial.standard.form.range, trial.owner
    new = Calibration(
        **suite.citing(ruler.contract, suite.project.person(by, otherwise="unknown")),
        grader=ruler.metric,
        labels_of=(owner.contract.manifest.digest, owner.metric),
        scores=suite.decisions.record_scores({side: Bounds.of_repeats(s, 1, scale) for side, s in scores.items()}),
        figures=figures,
    )
    for earlier in suite.decisions.all(Calibration):
        if msgspec.structs.replace(earlier, id="", at=new.at, by=new.by) == new:
            return earlier
    return suite.decisions.record(new)


def _listed(trial: Trial, grades: Grades, places: Indices) -> list[Disagreement]:
    cases = trial.labelled.cases
    return [
        Disagreement(
            id=trial.labelled.items[place].id,
            **{
                name: cells.decode_value(getattr(cases, name)[place].as_py())
                for name in ("slices", "input", "reference")
            },
            output=trial.labelled.items[place].output,
            people=float(trial.standard.truth[place]),
            grader=None if np.isnan(grades.score[place]) else float(grades.score[place]),
            reason=grades.reason[place].as_py(),
        )
        for place in places[:MOST_LISTED].tolist()
    ]


def _notes(trial: Trial, ruler: Ruler, old: Ruler | None, figures: Calibrated) -> list[str]:
    notes, whole = [], figures.rows[0]
    if strays := trial.labelled.strays:
        notes.append(f"Left out: {counted(strays, 'labelled output')} of cases that {trial.owner.contract.name} lacks.")
    if whole.undecided:
        notes.append(f"Left out: {counted(whole.undecided, 'output')} with no majority and no adjudicated label.")
    if min(whole.false_pass.n, whole.false_fail.n) < ENOUGH_LABELS:
        notes.append(
            f"People passed {whole.false_fail.n:,} of these outputs and failed {whole.false_pass.n:,}. It takes at "
            f"least {ENOUGH_LABELS} of each to accept a changed grader."
        )
    if old and trial.frozen and old.labels not in (None, trial.owner.labels):
        notes.append(f"{old.contract.name} has another calibration set, which `activate` may apply as well.")
    by_people = isinstance(ruler.contract.spec.graders[ruler.metric], Review)
    if ruler.metric not in ruler.contract.spec.calibration and not (trial.frozen or by_people):
        notes.append(
            "To have `activate` hold later changes of this grader to these labels, name their file in suite.yaml: "
            f"`calibration: {{{ruler.metric}: {{file: …}}}}`."
        )
    return notes


def figures_again(suite: Suite, record: Calibration) -> Calibrated:
    """From the frozen labels and the scores that the decision keeps."""
    (digest, metric), against = record.labels_of, record.figures.against
    trial = Trial.of(Ruler(suite.by_digest(digest), metric), [one.case for one in suite.erasures if one.at < record.at])
    scores = {side: bounds.values for side, bounds in suite.decisions.read_scores(record.scores).items()}
    old = Ruler(suite.by_digest(against.digest), against.grader) if against else None
    return trial.figures(scores["new"], old, scores.get("old"))


def recorded_result(suite: Suite, record: Calibration) -> CalibrationResult:
    owner = suite.by_digest(record.labels_of[0])
    free = {"calls": Calls(), "saved": Calls(), "usage": Usage()}
    ruler, name = Ruler(suite.by_digest(record.digest), record.grader), f"the calibration set of {owner.name}"
    result = _result(ruler, name, owner.ranges[record.labels_of[1]], record.figures, free)
    return msgspec.structs.replace(result, record=record.id)


def calibrations(suite: Suite) -> list[CalibrationResult]:
    """The recorded ones, oldest first."""
    return [recorded_result(suite, record) for record in suite.decisions.all(Calibration)]
