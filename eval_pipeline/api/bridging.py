"""`bridge` and `restate`: scoring the same outputs under two contracts."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.api.draws import Draws, Source
from eval_pipeline.api.history import History, Scored
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.scoring import Scoring, run_result
from eval_pipeline.api.walks import walk
from eval_pipeline.comparison.bridge import (
    AnchorScores,
    bridge_labels,
    bridge_rows,
    dropped_metric_labels,
    rank_changes,
)
from eval_pipeline.comparison.frame import Frame
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.execution.system_spec import RecordedSystem
from eval_pipeline.governance.approval import class_of, steps_between, unfit_to_bridge
from eval_pipeline.records.errors import EvalError, counted, suggest
from eval_pipeline.records.results import Anchor, BridgeResult, Calls, RestateResult
from eval_pipeline.store.records import Bridge, Draw, new_id


def bridge(
    old: str,
    new: str,
    anchors: Sequence[str] = (),
    *,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> BridgeResult:
    """Score anchors under both contracts, on the same outputs wherever the input is unchanged.

    An anchor is a system's name or a run's id. `same_system` is your recorded word that today's definitions are the
    systems that made the stored outputs, so that they may be called for the cases that those lack.
    """
    suite = Project.find(project).suite(old)
    before, after = suite.contract(old), suite.contract(new)
    if before is after:
        raise EvalError(
            f"Both sides are {before.name}. Name two versions, such as {suite.name}@1.0.0 {suite.name}@1.1.0."
        )
    scoring = Scoring(History(suite))
    names = [anchors] if isinstance(anchors, str) else list(anchors)
    names = names or default_anchors(scoring.history, before, after)
    if not names:
        raise EvalError(
            f"A bridge needs an anchor, and no system has run under {before.name}. Pass --anchor SYSTEM, or list some "
            "under `bridge.anchors` in suite.yaml."
        )
    sources = _pin(scoring, names, before, after, suite.project.person(by) if same_system else None)
    scoring.check([before, after], sources)
    frame = Frame(suite.diff(before, after))
    pinned, scores, notes = [], [], []
    for source in sources:
        old_run, new_run, scored = _cross(scoring, source, before, after)
        pinned.append(Anchor(name=source.name, draw=source.draw.id, old_run=old_run.run.id, new_run=new_run.run.id))
        scores.append(scored)
        notes += _notes(source, new_run if new_run.run.unscored else old_run)

    steps = steps_between(suite.line, before.manifest, after.manifest)
    unfit = unfit_to_bridge(steps, suite.approved)
    by_metric = {metric: [bridge_rows(frame, metric, anchor) for anchor in scores] for metric in after.spec.graders}
    result = BridgeResult(
        bridge=new_id("bridge"),
        suite=suite.name,
        old_version=before.version,
        new_version=after.version,
        old_digest=before.manifest.digest,
        new_digest=after.manifest.digest,
        change_class=class_of(steps),
        margin=after.spec.bridge.margin,
        anchors=pinned,
        calls=scoring.runner.calls,
        labels=[row for metric in by_metric for row in bridge_labels(frame, metric, scores, unfit)]
        + dropped_metric_labels(frame),
        rows=[row for rows in by_metric.values() for in_slice in zip(*rows, strict=True) for row in in_slice],
        rank_changes=[change for metric, rows in by_metric.items() for change in rank_changes(frame, metric, rows)],
        ranges=after.ranges,
        unfinished=scoring.unfinished,
        notes=notes,
    )
    head = {name: getattr(result, name) for name in Bridge.__struct_fields__ if hasattr(result, name)}
    suite.store.save(Bridge(**head, id=result.bridge, result=msgspec.to_builtins(result)))
    return result


def default_anchors(history: History, old: Contract, new: Contract) -> list[str]:
    """The contract's own; else the systems that have run under the old one; else those that cost no call."""
    ran = [run.system for run in history.under(old)]
    specs = history.suite.systems.specs
    return new.spec.bridge.anchors or ran or [name for name in specs if isinstance(specs[name], RecordedSystem)]


def bridge_calls(suite: Suite, old: Contract, new: Contract) -> Calls:
    """The calls that a bridge with the default anchors would make."""
    scoring = Scoring(History(suite), dry=True)
    for source in _pin(scoring, default_anchors(scoring.history, old, new), old, new, None):
        _cross(scoring, source, old, new)
    return scoring.runner.calls


def _pin(scoring: Scoring, names: list[str], old: Contract, new: Contract, vouched_by: str | None) -> list[Source]:
    draws = Draws(scoring.history)
    sources: dict[str, Source] = {}
    for name in dict.fromkeys(names):
        source = draws.anchor(name, old, new, vouched_by)
        if sources.setdefault(source.name, source).draw.id != source.draw.id:
            raise EvalError(f"Two anchors are draws of '{source.name}', and a bridge pins one per system. Drop one.")
    return list(sources.values())


def _cross(scoring: Scoring, source: Source, old: Contract, new: Contract) -> tuple[Scored, Scored, AnchorScores]:
    before, after = scoring.restated(old, source), scoring.restated(new, source)
    diff = scoring.suite.diff(old, new)
    walks = {metric: walk(scoring.runner.grading, diff, metric, before, after) for metric in diff.metrics}
    scores = {metric: after.scores(metric) for metric in new.spec.graders}
    return before, after, AnchorScores(source.name, source.draw.identity, scores, walks)


def _notes(source: Source, scored: Scored) -> list[str]:
    notes = [
        f"{source.name} has no score on {counted(problem.count, 'case')} of {scored.run.version}: {problem.reason}."
        for problem in scored.run.problems[:3]
        if problem.status != "system_error"
    ]
    if source.system is None:
        drawn = f"{source.name} is its outputs of {source.draw.created_at[:10]}; its definition has changed since."
        advice = " If it still behaves the same, --same-system fills the gaps." if scored.run.unscored else ""
        notes.append(drawn + advice)
    return notes


def restate(
    version: str,
    systems: Sequence[str] = (),
    *,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> RestateResult:
    """Score the whole runs of earlier versions under this contract, each from its own outputs.

    `systems` keeps only those with these names or run ids.
    """
    suite = Project.find(project).suite(version)
    contract, history = suite.contract(version), History(suite)
    digests = [manifest.digest for manifest in suite.line]
    earlier = digests[: digests.index(contract.manifest.digest)] if contract.manifest.digest in digests else digests
    runs = [run for run in history.runs if run.whole and run.digest in earlier]
    wanted = [systems] if isinstance(systems, str) else list(systems)
    for name in wanted:
        if not any(name in (run.system, run.id) for run in runs):
            known = sorted({run.system for run in runs})
            raise EvalError(f"No version before {contract.name} has a whole run of '{name}'. {suggest(name, known)}")
    vouched_by = suite.project.person(by) if same_system else None
    # Each draw is walked from the contract that it was first scored under.
    first = {(r.draw, r.system): r for r in reversed(runs) if not wanted or {r.system, r.id} & set(wanted)}
    scoring, draws = Scoring(history), Draws(history)
    plan = []
    for run in sorted(first.values(), key=lambda run: run.created_at):
        origin = suite.load(suite.line[digests.index(run.digest)])
        plan.append((origin, draws.earlier(run.system, suite.store.get(Draw, run.suite, run.draw), origin, vouched_by)))
    scoring.check([contract], [])
    results, notes = [], []
    for origin, source in plan:
        _, restated, _ = _cross(scoring, source, origin, contract)
        results.append(run_result(restated, []))
        notes += _notes(source, restated)
    return RestateResult(
        suite=suite.name,
        version=contract.version,
        calls=scoring.runner.calls,
        runs=results,
        unfinished=scoring.unfinished,
        notes=notes if plan else [f"No version before {contract.version} has a whole run."],
    )
