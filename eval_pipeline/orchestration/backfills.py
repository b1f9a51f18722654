"""Requests the bridge to a newly approved version, once, unless that would pass the suite's cap."""

import dagster as dg

import eval_pipeline as api
from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.render.numbers import calls_planned
from eval_pipeline.core.results.base import Plan
from eval_pipeline.core.runs.history import RUN_ID, History
from eval_pipeline.core.store.records import Bridge
from eval_pipeline.features.bridges.bridge import default_anchors
from eval_pipeline.features.nightly.alerts import Alert
from eval_pipeline.orchestration import internals
from eval_pipeline.orchestration.events import Outcome
from eval_pipeline.orchestration.keys import SUITE_TAG, bridge_ends
from eval_pipeline.orchestration.layout import Layout
from eval_pipeline.orchestration.partitions import add_partitions


def usual_anchors(suite: Suite, old: Contract, new: Contract) -> dict[str, str]:
    """Each partition's anchor as `bridge` takes it. The baseline's is a run id, so that no newer draw replaces it."""
    history = History(suite)
    names = default_anchors(history, old, new)
    if old.manifest in suite.pending and not (new.spec.bridge.anchors or suite.baselines):
        # The bridge to the old version may not have run yet, and its anchors are this one's too.
        names = [*(run.system for run in history.under(suite.load(suite.active))), *names]
    return {history.find(name).run.system if RUN_ID.fullmatch(name) else name: name for name in names}


def due_backfills(context: dg.SensorEvaluationContext, layout: Layout) -> tuple[list[dg.RunRequest], list[Alert]]:
    """A backfill for each approved version that lacks its bridge, or an alert where that needs a person."""
    suite, instance, requests, held = layout.suite, context.instance, [], []
    for key, manifest in layout.bridges.items():
        tags = {SUITE_TAG: suite.name, "eval-pipeline/bridge-to": manifest.digest[:32]}
        is_due = manifest in suite.pending and manifest.change_class != "metadata"
        anchors, waiting = [], None
        try:
            anchors = _unbridged(suite, manifest) if is_due and not internals.has_backfill(instance, tags) else []
        except EvalError as error:
            waiting = f"The bridge to {suite.name}@{manifest.version} waits for a person: {error}"
            held.append(Alert(f"held {manifest.digest}", waiting))
        Outcome(manifest.digest, key, faults={"can_start": waiting}, complete=False).refresh(instance)
        if anchors:
            # The bridge scores each anchor's pinned draw on both sides, and those runs fill the grader runs.
            for asset in (key, *bridge_ends(manifest)):
                add_partitions(instance, asset, anchors)
            requests.append(internals.backfill_request(context, [key], anchors, tags))
    return requests, held


def _unbridged(suite: Suite, manifest: Manifest) -> list[str]:
    """The partitions left to fill. Raises if filling them would pass a cap."""
    old, new = suite.by_digest(str(manifest.parent_digest)), suite.load(manifest)
    done = {
        anchor.name
        for bridge in suite.store.all(Bridge, suite.name)
        if (bridge.old_digest, bridge.new_digest) == (manifest.parent_digest, manifest.digest)
        for anchor in (() if bridge.result["unfinished"] else bridge.anchors)
    }
    anchors = {system: name for system, name in usual_anchors(suite, old, new).items() if system not in done}
    if anchors:
        plan = api.bridge(old.name, new.name, list(anchors.values()), dry_run=True, project=suite.project)
        assert isinstance(plan, Plan)
        if why := _over_cap(plan, new):
            raise PlainError(
                f"{why}. Launch the job bridge_versions with a higher max_calls or max_cost, or raise the cap of: "
                f"eval-pipeline bridge {old.name} {new.name}"
            )
    return list(anchors)


def _over_cap(plan: Plan, contract: Contract) -> str | None:
    runner, calls = contract.spec.runner, plan.calls.paid
    if runner.max_calls is not None and calls > runner.max_calls:
        return f"it would make {calls_planned(plan.calls)}, over the cap of {runner.max_calls:,}"
    if runner.max_cost is not None and calls and (plan.estimated_cost is None or plan.estimated_cost > runner.max_cost):
        cost = "an unknown amount" if plan.estimated_cost is None else f"about {plan.estimated_cost:.3g}"
        return f"it would cost {cost}, and the cap is {runner.max_cost:g}"
    return None
