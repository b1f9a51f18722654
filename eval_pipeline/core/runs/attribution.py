"""Grading a draw's old outputs under the mixes of old and new grader and references that the split needs."""

import numpy as np

from eval_pipeline.core.comparison.bridge import AnchorScores
from eval_pipeline.core.comparison.causes import MixedScores
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.graders.grader import outdated_graders
from eval_pipeline.core.graders.grading import GradingSession
from eval_pipeline.core.results.case_scores import Bounds, Mask, slot_scores, slots_of
from eval_pipeline.core.runs.loaded_run import LoadedRun, ruler_drift
from eval_pipeline.core.runs.measurements import Measurements, at_prices


def score_mixes(grading: GradingSession, diff: Diff, metric: str, old: LoadedRun, new: LoadedRun) -> MixedScores:
    """Only cases on which both the grader and what it reads have changed cost a grade; the rest are known."""
    earlier, repeats = diff.metrics[metric], diff.old.spec.runner.repeats
    old_scores, new_scores = old.scores(earlier), new.scores(metric)
    before, after = old_scores[diff.old_core], new_scores[diff.new_core]

    def regrade(known: Bounds, where: Mask, like: LoadedRun, name: str, *, new_cases: bool) -> Bounds:
        if not where.any():
            return known
        measured, chosen = like.contract.metrics[name], np.flatnonzero(where)
        cases, places = (diff.new.cases, diff.new_core) if new_cases else (diff.old.cases, diff.old_core)
        # No access to the outputs, or a grader of which only the stored scores remain.
        if diff.old.masked or diff.new.masked or measured.graders.keys() & outdated_graders(like.contract):
            return known.with_cases(chosen, measured.unscored(None, chosen))
        slots = slots_of(diff.old_core[where], repeats)
        if measured.measures:
            amounts = Measurements.of(old, {}).grades(measured).score
            return known.with_cases(chosen, measured.bounds({name: amounts[slots]}, repeats))
        outputs = old.outputs.take(slots)
        places, served = np.repeat(places[where], repeats), like.run.judge_models
        graded = {
            grader: grading.grade(like.contract, grader, cases, places, outputs, served.get(grader, []))
            for grader in measured.graders
        }
        beneath = next(iter(graded.values()), outputs)
        if own := measured.grade(cases, places, outputs.value, beneath.status, beneath.reason):
            graded[name] = own
        return known.with_cases(chosen, measured.bounds(slot_scores(graded), repeats))

    edited = diff.input_changed
    drift = ruler_drift(diff, old, new)
    same_grader = diff.graders.get(metric) != "changed" and metric not in drift
    new_reads_changed = diff.reads_changed(*diff.new.metrics[metric].readers)
    untouched = ~new_reads_changed & same_grader
    # With other repeats, another time-out or another environment, the new run's outputs are not the old ones.
    other_outputs = ~edited & ~untouched & (diff.environment_changed | diff.component_changed("runner"))
    both = regrade(before.where(untouched, after), other_outputs, new, metric, new_cases=True)
    if same_grader:
        new_grader, new_references = before, before.where(edited, both)
    else:
        new_grader = regrade(both, edited | new_reads_changed, new, metric, new_cases=False)
        old_reads_changed = diff.reads_changed(*diff.old.metrics[earlier].readers)
        new_references = regrade(before, old_reads_changed & ~edited, old, earlier, new_cases=True)
    return MixedScores(old_scores, new_scores, new_grader, new_references, new_grader.where(edited, both))


def anchor_scores(grading: GradingSession, name: str, old: LoadedRun, new: LoadedRun) -> AnchorScores:
    diff, new = old.suite.diff(old.contract, new.contract), at_prices(new, old.run.prices)
    mixed = {metric: score_mixes(grading, diff, metric, old, new) for metric in diff.metrics}
    return AnchorScores(name, new.run.identity, {metric: new.scores(metric) for metric in diff.new.metrics}, mixed)
