"""`bridge`: scoring the same outputs under two contracts."""

from collections.abc import Sequence
from contextlib import nullcontext

import msgspec
import numpy as np

from eval_pipeline.core.common.errors import PlainError, counted
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.comparison.bridge import (
    AnchorScores,
    bridge_labels,
    bridge_rows,
    dropped_metric_labels,
    rank_changes,
)
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.approval import class_of, steps_between, unfit_to_bridge
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.project.proposals import check_claims
from eval_pipeline.core.results.base import Calls, Plan
from eval_pipeline.core.results.bridges import Anchor, BridgeResult
from eval_pipeline.core.runs.attribution import anchor_scores
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun, ruler_drift
from eval_pipeline.core.runs.outdated_graders import gradable, usable_anchors
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder
from eval_pipeline.core.store.records import Bridge, new_id
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.features.calibration.estimate import subset_rows


def bridge(
    old: str,
    new: str,
    anchors: Sequence[str] = (),
    *,
    dry_run: bool = False,
    max_cost: float | None = None,
    max_calls: int | None = None,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> BridgeResult | Plan:
    """Score anchors under both contracts, on the same outputs wherever the input is unchanged.

    An anchor is a system's name or a run's id. `dry_run` only counts the calls.
    """
    suite = Project.find(project).suite(old)
    before, after = suite.contract(old), suite.contract(new)
    if before is after:
        raise PlainError(
            f"Both sides are {before.name}. Name two versions, such as {suite.name}@1.0.0 {suite.name}@1.1.0."
        )
    scoring = RunRecorder.of(suite, after, CallSettings(max_cost, max_calls, same_system, by), dry=dry_run)
    names = as_list(anchors)
    names = list(map(scoring.history.system_or_id, names)) or default_anchors(scoring.history, before, after)
    if not names:
        raise PlainError(
            f"A bridge needs an anchor, and no system has run under {before.name}. Pass --anchor SYSTEM, or list some "
            "under `bridge.anchors` in suite.yaml."
        )
    sources = scoring.check_and_save_draws(gradable(before, after), lambda: pin_anchors(scoring, names, before, after))
    if dry_run:
        for source in sources:
            score_under_both(scoring, source, before, after)
        return scoring.plan()
    return run_bridge(scoring, before, after, sources)


def run_bridge(scoring: RunRecorder, before: Contract, after: Contract, sources: list[Source]) -> BridgeResult:
    suite = scoring.suite
    pinned, scores, notes, runs_by_anchor = [], [], [], {}
    drift: dict[str, str] = {}
    for source in sources:
        old_run, new_run, scored = score_under_both(scoring, source, before, after)
        pinned.append(Anchor(name=source.name, draw=source.draw.id, old_run=old_run.run.id, new_run=new_run.run.id))
        scores.append(scored)
        notes += gap_notes(source, new_run if new_run.run.unscored else old_run)
        drift |= ruler_drift(suite.diff(before, after), old_run, new_run)
        # Without their outputs and reasons, so that memory holds those of one anchor at a time.
        old_run, new_run = (LoadedRun(suite, side.contract, side.run) for side in (old_run, new_run))
        runs_by_anchor[source.name] = old_run, new_run

    contracts = ContractPair(suite.diff(before, after), drift)
    steps = steps_between(suite.versions, before.manifest, after.manifest)
    unfit = unfit_to_bridge(steps, suite.approved)
    by_metric = {metric: [bridge_rows(contracts, metric, anchor) for anchor in scores] for metric in after.metrics}
    result = BridgeResult(
        **scoring.spending(),
        bridge=new_id("bridge"),
        suite=suite.name,
        old_version=before.version,
        new_version=after.version,
        old_digest=before.manifest.digest,
        new_digest=after.manifest.digest,
        change_class=class_of(steps),
        margin=after.spec.bridge.margin,
        anchors=pinned,
        labels=[row for metric in by_metric for row in bridge_labels(contracts, metric, scores, unfit)]
        + dropped_metric_labels(contracts),
        rows=[row for rows in by_metric.values() for in_slice in zip(*rows, strict=True) for row in in_slice],
        rank_changes=[change for metric, rows in by_metric.items() for change in rank_changes(contracts, metric, rows)],
        claims=[],
        ranges=after.ranges,
        units=after.units,
        unfinished=scoring.unfinished,
        notes=notes,
        subsets=[row for name, runs in runs_by_anchor.items() for row in subset_rows(contracts, name, *runs)],
    )
    # People's labels on a sample are all that a bridge between two rubrics asks for.
    labelled_metrics = {row.metric for row in result.subsets}
    labelled_metrics -= {row.metric for row in result.subsets if row.shift is None}
    runs = [side.run for sides in runs_by_anchor.values() for side in sides]
    unscored_metrics = {row.metric for run in runs for row in run.rows if row.estimate is None}
    if labelled_metrics and unscored_metrics <= labelled_metrics:
        result.unfinished = False
    # A proposal's claims are about one step, so only a bridge over that step can test them.
    moving = [step for step in steps if step.change_class != "metadata"] or steps
    if len(moving) == 1 and moving[0].proposal and steps[-1] is after.manifest:
        old_scores = {row.metric: np.array([row.old_core], np.float64) for row in result.rows if row.slice == ALL}
        margins = {metric: float(contracts.margins(metric, old)[0]) for metric, old in old_scores.items()}
        result.claims = check_claims(moving[0].proposal, result.labels, result.rows, margins)
    head = {name: getattr(result, name) for name in Bridge.__struct_fields__ if hasattr(result, name)}
    suite.store.save(Bridge(**head, id=result.bridge, result=msgspec.to_builtins(result)))
    return result


def default_anchors(history: History, old: Contract, new: Contract) -> list[str]:
    """Those that the contract lists; else the baseline; else the systems that ran under `old`; else recorded ones."""
    baseline_runs = {baseline.measured.run.id for baseline in history.suite.baselines}
    blessed = {run.system: run.id for run in history.runs if run.id in baseline_runs}
    ran = [run.system for run in history.under(old)]
    specs = history.suite.systems.specs
    # The name of the baseline's system means the outputs that the gate compares with, whatever has been drawn since.
    named = [blessed.get(name, name) for name in new.spec.bridge.anchors]
    free = [name for name in specs if specs[name].is_recorded]
    groups = (usable_anchors(history, old, names) for names in (named, list(blessed.values())[-1:], ran, free))
    return next(filter(None, groups), [])


def bridge_calls(suite: Suite, old: Contract, new: Contract) -> Calls:
    """The calls that a bridge with the default anchors would make."""
    scoring = RunRecorder(History(suite), dry=True)
    for source in pin_anchors(scoring, default_anchors(scoring.history, old, new), old, new):
        score_under_both(scoring, source, old, new)
    return scoring.runner.meter.calls


def pin_anchors(scoring: RunRecorder, names: list[str], old: Contract, new: Contract) -> list[Source]:
    draws = Draws(scoring.history, scoring.vouched_by)
    sources: dict[str, Source] = {}
    for name in dict.fromkeys(names):
        source = draws.anchor(name, old, new)
        if sources.setdefault(source.name, source).draw.id != source.draw.id:
            raise PlainError(f"Two anchors are draws of '{source.name}', and a bridge pins one per system. Drop one.")
    return list(sources.values())


def score_under_both(
    scoring: RunRecorder, source: Source, old: Contract, new: Contract
) -> tuple[LoadedRun, LoadedRun, AnchorScores]:
    """Score one draw under the old contract, under the new one, and under the mixes that attribution needs."""
    before, after = scoring.restated(old, source, as_it_was=True), scoring.restated(new, source)
    with nullcontext() if scoring.runner.dry else scoring.suite.store.files.holding(source.draw.id):
        return before, after, anchor_scores(scoring.runner.grading, source.name, before, after)


def gap_notes(source: Source, loaded: LoadedRun) -> list[str]:
    notes = [
        f"{source.name} has no score on {counted(problem.count, 'case')} of {loaded.run.version}: {problem.reason}."
        for problem in loaded.run.problems[:3]
        if problem.status != "system_error"
    ]
    if source.system is None and source.gone == Source.gone:
        drawn = f"{source.name} is its outputs of {source.draw.created_at[:10]}; it has changed since."
        advice = " If it still behaves the same, --same-system fills the gaps." if loaded.run.unscored else ""
        notes.append(drawn + advice)
    return notes
