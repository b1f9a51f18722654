"""Bridging a newly approved version: once, over its anchors, unless that would pass the suite's cap."""

import dagster as dg

import eval_pipeline as api
from eval_pipeline.api.alerts import Alert
from eval_pipeline.api.bridging import default_anchors
from eval_pipeline.api.history import RUN_ID, History
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.orchestration import internals
from eval_pipeline.orchestration.keys import SUITE_TAG, bridge_key, systems_partitions
from eval_pipeline.orchestration.layout import Layout
from eval_pipeline.records.results import Plan
from eval_pipeline.reports.figures import calls_made
from eval_pipeline.store.records import Bridge


def due(context: dg.SensorEvaluationContext, layout: Layout) -> tuple[list[dg.RunRequest], list[Alert]]:
    suite, requests, held = layout.suite, [], []
    for manifest in suite.pending:
        tags = {SUITE_TAG: suite.name, "eval-pipeline/bridge-to": manifest.digest[:32]}
        if manifest.change_class == "metadata" or manifest not in layout.bridges:
            continue
        if internals.has_backfill(context.instance, tags):
            continue
        old, new, history = suite.by_digest(str(manifest.parent_digest)), suite.load(manifest), History(suite)
        names = default_anchors(history, old, new)
        anchors = [history.find(name).run.system if RUN_ID.fullmatch(name) else name for name in names]
        done = {
            anchor.name
            for bridge in suite.store.all(Bridge, suite.name)
            if (bridge.old_digest, bridge.new_digest) == (manifest.parent_digest, manifest.digest)
            for anchor in (() if bridge.result["unfinished"] else bridge.anchors)
        }
        if not (anchors := [name for name in dict.fromkeys(anchors) if name not in done]):
            continue
        plan = api.bridge(old.name, new.name, anchors, dry_run=True, project=suite.project)
        assert isinstance(plan, Plan)
        if why := _over_cap(plan, new):
            text = f"The bridge to {new.name} waits for a person: {why}. Run it with `eval-pipeline bridge {old.name} "
            held.append(
                Alert(f"held {manifest.digest}", f"{text}{new.name}` or the job bridge_versions, with a higher cap.")
            )
            continue
        context.instance.add_dynamic_partitions(str(systems_partitions(suite.name).name), anchors)
        # The bridge scores each anchor's pinned draw on both sides, and those runs then fill the grader runs.
        requests.append(
            internals.backfill_request(context, [bridge_key(suite.name, old.version, new.version)], anchors, tags)
        )
    return requests, held


def _over_cap(plan: Plan, contract: Contract) -> str | None:
    runner, calls = contract.spec.runner, plan.calls.system + plan.calls.judge
    if runner.max_calls is not None and calls > runner.max_calls:
        return f"it would make {calls_made(plan.calls)}, over the cap of {runner.max_calls:,}"
    if runner.max_cost is not None and calls and (plan.estimated_cost is None or plan.estimated_cost > runner.max_cost):
        cost = "an unknown amount" if plan.estimated_cost is None else f"about {plan.estimated_cost:.3g}"
        return f"it would cost {cost}, and the cap is {runner.max_cost:g}"
    return None
