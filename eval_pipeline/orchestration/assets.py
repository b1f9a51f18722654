"""A suite as Dagster assets. Dagster draws edges between assets only, so versions are assets and systems partitions."""

from collections.abc import Iterator
from dataclasses import replace

import dagster as dg

import eval_pipeline as api
from eval_pipeline.core.common.errors import PlainError, counted
from eval_pipeline.core.common.text import markdown
from eval_pipeline.core.contracts.contract import Manifest
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Project, Suite
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.history import History
from eval_pipeline.features.audit.recompute import check_release
from eval_pipeline.orchestration import catch_up, internals, outcomes
from eval_pipeline.orchestration.backfills import usual_anchors
from eval_pipeline.orchestration.events import Step, as_failure, check_specs, unfinished
from eval_pipeline.orchestration.jobs import CAPS
from eval_pipeline.orchestration.keys import (
    bridge_ends,
    group_name,
    leaderboard_key,
    release_key,
    run_key,
    snapshot_key,
    systems_partitions,
    unreadable_key,
)
from eval_pipeline.orchestration.layout import Layout, cited_partitions
from eval_pipeline.orchestration.nightly import active_asset, nightly_asset

_ADD_A_SYSTEM = "For another system, choose Materialize and add a partition with its name."


def suite_assets(project: Project, suite: str) -> list[dg.AssetsDefinition]:
    return layout_assets(Layout.of(project.suite(suite)))


def layout_assets(layout: Layout) -> list[dg.AssetsDefinition]:
    stand_in = f"{layout.draft_fault} Until then, the last settings that could be read are used, if there are any."
    return [
        *(_snapshot(layout, manifest) for manifest in layout.snapshots),
        *(_grader_run(layout, manifest) for manifest in layout.versions),
        *(_leaderboard(layout.suite.project, manifest) for manifest in layout.versions),
        *(_bridge(layout, key, manifest) for key, manifest in layout.bridges.items()),
        *(_release_asset(layout.suite, release, name) for name, release in layout.releases.items()),
        *([active_asset(layout.suite), nightly_asset(layout)] if layout.nightly else []),
        *([unreadable_asset(layout.suite.name, stand_in)] if layout.draft_fault else []),
    ]


def _snapshot(layout: Layout, manifest: Manifest) -> dg.AssetsDefinition:
    project, suite, key = layout.suite.project, manifest.suite, snapshot_key(manifest.suite, manifest.version)

    @dg.asset(
        key=key,
        deps=layout.parent_key(manifest),
        group_name=group_name(suite),
        description=f"{markdown(manifest.reason)} ({manifest.change_class or 'first version'}). The frozen contract, "
        f"with {counted(manifest.cases, 'case')}. Materialising checks its hashes, and never freezes or approves.",
        check_specs=check_specs(key, "is_intact", "is_approved"),
        output_required=False,
    )
    def snapshot(context: dg.AssetExecutionContext) -> Iterator[Step]:
        with as_failure():
            outcome = outcomes.of_snapshot(replace(layout, suite=project.suite(suite)), manifest)
        yield from outcome.from_asset(context)
        if not outcome.complete:
            raise dg.Failure(outcome.faults["is_intact"], allow_retries=False)

    return snapshot


def _grader_run(layout: Layout, manifest: Manifest) -> dg.AssetsDefinition:
    project, suite, key = layout.suite.project, manifest.suite, run_key(manifest.suite, manifest.version)

    @dg.asset(
        key=key,
        deps=[snapshot_key(suite, manifest.version)],
        partitions_def=systems_partitions(key),
        group_name=group_name(suite),
        description=f"Scores under {manifest.version}. A partition per system, a grade per case, repeat and metric. "
        f"Stored outputs are reused wherever the input is unchanged. {_ADD_A_SYSTEM}",
        check_specs=check_specs(key, "is_fully_scored"),
        config_schema=CAPS,
        pool=layout.pool,
        output_required=False,
    )
    def grader_run(context: dg.AssetExecutionContext) -> Iterator[Step]:
        caps = internals.asset_config(context)
        with as_failure():
            result = api.run(f"{suite}@{manifest.version}", context.partition_key, reuse=True, project=project, **caps)
        assert isinstance(result, RunResult)
        outcome = outcomes.of_run(result)
        yield from outcome.from_asset(context)
        if not outcome.complete:
            raise unfinished(result, outcome.metadata())

    return grader_run


def _bridge(layout: Layout, key: dg.AssetKey, manifest: Manifest) -> dg.AssetsDefinition:
    project, suite, old, new = layout.suite.project, manifest.suite, str(manifest.parent), manifest.version

    @dg.asset(
        key=key,
        deps=[dg.AssetDep(end, partition_mapping=dg.IdentityPartitionMapping()) for end in bridge_ends(manifest)],
        partitions_def=systems_partitions(key),
        group_name=group_name(suite),
        description=f"How far {old} to {new} moves scores, and why. A partition per anchor; rows by metric and slice.",
        check_specs=check_specs(key, "is_comparable", "can_start"),
        config_schema=CAPS,
        pool=layout.pool,
        output_required=False,
    )
    def bridge(context: dg.AssetExecutionContext) -> Iterator[Step]:
        caps = internals.asset_config(context)
        with as_failure():
            current, system = project.suite(suite), context.partition_key
            sides = current.contract(f"{suite}@{old}"), current.contract(f"{suite}@{new}")
            anchor = usual_anchors(current, *sides).get(system, system)
            result = api.bridge(sides[0].name, sides[1].name, [anchor], project=project, **caps)
            assert isinstance(result, BridgeResult)
            (outcome,) = catch_up.of_bridge(context.instance, current, result)
        yield from outcome.from_asset(context)
        if not outcome.complete:
            raise unfinished(result, outcome.metadata())

    return bridge


def _leaderboard(project: Project, manifest: Manifest) -> dg.AssetsDefinition:
    suite = manifest.suite

    @dg.asset(
        key=leaderboard_key(suite, manifest.version),
        deps=[run_key(suite, manifest.version)],
        group_name=group_name(suite),
        description=f"Each system's latest run under {manifest.version}, ranked. It makes no call, and the sensor "
        "keeps it up to date.",
    )
    def leaderboard(context: dg.AssetExecutionContext) -> Iterator[Step]:
        with as_failure():
            outcome = outcomes.of_leaderboard(History(project.suite(suite)), manifest)
            if not outcome.complete:
                raise PlainError(f"{suite}@{manifest.version} has no run to rank. Materialise its grader run first.")
        yield from outcome.from_asset(context)

    return leaderboard


def unreadable_asset(suite: str, fault: str) -> dg.AssetsDefinition:
    """Shows why a suite, or only its draft, cannot be read."""
    key = unreadable_key(suite)

    @dg.asset(
        key=key, group_name=group_name(suite), description=markdown(fault), check_specs=check_specs(key, "is_intact")
    )
    def unreadable(context: dg.AssetExecutionContext) -> Iterator[Step]:
        yield from outcomes.of_unreadable(suite, fault).from_asset(context)
        raise dg.Failure(fault, allow_retries=False)

    return unreadable


def _release_asset(suite: Suite, release: Release, name: str) -> dg.AssetsDefinition:
    """A release record, downstream of exactly the runs and the bridge that it cites."""
    project, path, key = suite.project, suite.decisions.path(release), release_key(suite.name, name)

    @dg.asset(
        key=key,
        deps=[
            dg.AssetDep(cited, partition_mapping=dg.SpecificPartitionsPartitionMapping(systems))
            for cited, systems in cited_partitions(suite, release).items()
        ],
        group_name=group_name(suite.name),
        description=f"{release.decision.capitalize()}: {markdown(release.candidate.run.system)}, under "
        f"{release.version}. One record. Materialising checks it against its scores, and never releases.",
        kinds={release.decision},
        check_specs=check_specs(key, "is_released"),
    )
    def record(context: dg.AssetExecutionContext) -> Iterator[Step]:
        with as_failure():
            current = project.suite(suite.name)
            recorded = current.decisions.read(path, Release)
            check_release(current, recorded)
            outcome = catch_up.of_release(context.instance, current, recorded, name)
        yield from outcome.from_asset(context)

    return record
