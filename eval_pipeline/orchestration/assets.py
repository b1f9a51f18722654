"""A suite as Dagster assets. Dagster draws edges between assets only, so versions are assets and systems partitions."""

import dagster as dg

import eval_pipeline as api
from eval_pipeline.api.project import Project
from eval_pipeline.contracts.manifest import Manifest
from eval_pipeline.orchestration import metadata
from eval_pipeline.orchestration.failures import as_failure, unfinished
from eval_pipeline.orchestration.keys import bridge_key, group_name, run_key, snapshot_key, systems_partitions
from eval_pipeline.orchestration.releases import release_assets
from eval_pipeline.records.errors import EvalError, counted
from eval_pipeline.records.hashing import hash_value
from eval_pipeline.records.text import markdown


def suite_assets(project: Project, suite: str) -> list[dg.AssetsDefinition]:
    found = project.suite(suite)
    line = found.line
    return [
        *(_snapshot(project, manifest) for manifest in line),
        *(_grader_run(project, manifest) for manifest in line),
        *(_bridge(project, manifest) for manifest in line[1:]),
        *release_assets(found),
    ]


def _snapshot(project: Project, manifest: Manifest) -> dg.AssetsDefinition:
    suite = manifest.suite

    @dg.asset(
        key=snapshot_key(suite, manifest.version),
        deps=[snapshot_key(suite, manifest.parent)] if manifest.parent else [],
        group_name=group_name(suite),
        description=f"{markdown(manifest.reason)} ({manifest.change_class or 'first version'}). The frozen contract, "
        f"with {counted(manifest.cases, 'case')}. Materialising checks its hashes, and never freezes or approves.",
        code_version=manifest.digest[:12],
    )
    def snapshot() -> dg.MaterializeResult[None]:
        with as_failure():
            found = project.suite(suite)
            contract = found.contract(f"{suite}@{manifest.version}")
            details = metadata.of_snapshot(found, contract)
        return dg.MaterializeResult(metadata=details, data_version=dg.DataVersion(contract.manifest.digest))

    return snapshot


def _grader_run(project: Project, manifest: Manifest) -> dg.AssetsDefinition:
    suite = manifest.suite

    @dg.asset(
        key=run_key(suite, manifest.version),
        deps=[snapshot_key(suite, manifest.version)],
        partitions_def=systems_partitions(suite),
        group_name=group_name(suite),
        description=f"Scores under {manifest.version}. A partition per system, a grade per case, repeat and metric. "
        "Stored outputs are reused wherever the input is unchanged.",
    )
    def grader_run(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with as_failure():
            result = api.run(f"{suite}@{manifest.version}", context.partition_key, reuse=True, project=project)
        details = metadata.of_run(result)
        if result.exit_code:
            raise unfinished(result, details)
        return dg.MaterializeResult(
            metadata=details, data_version=dg.DataVersion(hash_value([result.digest, result.draw]))
        )

    return grader_run


def _bridge(project: Project, manifest: Manifest) -> dg.AssetsDefinition:
    suite, old, new = manifest.suite, str(manifest.parent), manifest.version

    @dg.asset(
        key=bridge_key(suite, old, new),
        deps=[run_key(suite, old), run_key(suite, new)],
        partitions_def=systems_partitions(suite),
        group_name=group_name(suite),
        description=f"How far {old} to {new} moves scores, and why. A partition per anchor; rows by metric and slice.",
    )
    def bridge(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with as_failure():
            result = api.bridge(f"{suite}@{old}", f"{suite}@{new}", [context.partition_key], project=project)
        details = metadata.of_bridge(result)
        if result.exit_code:
            raise unfinished(result, details)
        version = hash_value([result.old_digest, result.new_digest, result.anchors[0].draw])
        return dg.MaterializeResult(metadata=details, data_version=dg.DataVersion(version))

    return bridge


def broken_suite(suite: str, error: EvalError) -> dg.AssetsDefinition:
    """Stands in for a suite that cannot be read, so that the others still load."""

    @dg.asset(key=[group_name(suite), "unreadable"], group_name=group_name(suite), description=markdown(str(error)))
    def unreadable() -> None:
        raise dg.Failure(str(error), allow_retries=False)

    return unreadable
