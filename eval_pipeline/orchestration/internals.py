"""Every use of Dagster beyond its public API, so that an upgrade of Dagster can break only this file."""

import datetime
import importlib.metadata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions import data_version
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.definitions.events import AssetKeyPartitionKey
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.storage.dagster_run import NOT_FINISHED_STATUSES
from dagster._utils.schedules import is_valid_cron_string, reverse_cron_string_iterator

_SEEN = "eval-pipeline/seen/"


def backfill_request(
    context: dg.SensorEvaluationContext, keys: Iterable[dg.AssetKey], partitions: list[str], tags: dict[str, str]
) -> dg.RunRequest:
    assert context.repository_def
    wanted = {AssetKeyPartitionKey(key, partition) for key in keys for partition in partitions}
    with partition_loading_context(dynamic_partitions_store=context.instance):
        subset = AssetGraphSubset.from_asset_partition_set(wanted, context.repository_def.asset_graph)
    return dg.RunRequest.for_asset_graph_subset(subset, tags)


def has_asset(repository: dg.RepositoryDefinition, key: dg.AssetKey) -> bool:
    return repository.asset_graph.has(key)


def location_name(context: dg.SensorEvaluationContext) -> str | None:
    return origin.location_name if (origin := context.code_location_origin) else None


def asset_config(context: dg.AssetExecutionContext) -> Any:
    return context.op_execution_context.op_config


def has_backfill(instance: dg.DagsterInstance, tags: dict[str, str]) -> bool:
    return instance.get_backfills_count(BulkActionsFilter(tags=tags)) > 0


def is_busy(instance: dg.DagsterInstance) -> bool:
    """Whether any run or backfill has yet to end."""
    return bool(
        instance.get_runs_count(dg.RunsFilter(statuses=NOT_FINISHED_STATUSES))
        or instance.get_backfills_count(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    )


def filled_partitions(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[str]:
    return instance.get_materialized_partitions(key)


def check_result(instance: dg.DagsterInstance, key: dg.AssetKey, name: str) -> tuple[bool, str | None] | None:
    """Whether a check passed when it was last evaluated, and what it said."""
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, name))
    evaluation = record and record.evaluation
    if not isinstance(evaluation, dg.AssetCheckEvaluation):  # as when a run has planned it, and not got so far
        return None
    return evaluation.passed, evaluation.description


def materialized_at(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str, run: str) -> int | None:
    """When the partition last showed this run, in the milliseconds by which the UI names an event."""
    wanted, cursor = dg.AssetRecordsFilter(key, asset_partitions=[partition]), None
    while (page := instance.fetch_materializations(wanted, 20, cursor)).records:
        for record in page.records:
            shown = record.asset_materialization and record.asset_materialization.metadata.get("run")
            if shown and shown.value == run:
                return int(record.timestamp * 1000)
        cursor = page.cursor
    return None


def version_tags(instance: dg.DagsterInstance, version: str, upstream: Iterable[dg.AssetKey]) -> dict[str, str]:
    """The data version, and those of the inputs as they are now. Dagster decides from these what is unsynced.

    By itself it notes no inputs for work that was done elsewhere, and for a step those from before the step began.
    """
    tags = {
        data_version.DATA_VERSION_TAG: version,
        data_version.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
        data_version.CODE_VERSION_TAG: importlib.metadata.version("eval-pipeline"),
    }
    for key in upstream:
        latest = next(iter(instance.fetch_materializations(key, 1).records), None)
        theirs = latest and data_version.extract_data_version_from_entry(latest.event_log_entry)
        pointer = str(latest.storage_id) if latest else data_version.NULL_EVENT_POINTER
        tags[data_version.get_input_data_version_tag(key)] = (theirs or data_version.NULL_DATA_VERSION).value
        tags[data_version.get_input_event_pointer_tag(key)] = pointer
    return tags


def add_failed_run(instance: dg.DagsterInstance, job: str, tags: dict[str, str], reason: str) -> dg.DagsterRun:
    """A run that stands for work which failed elsewhere."""
    run = instance.add_run(dg.DagsterRun(job_name=job, status=dg.DagsterRunStatus.FAILURE, tags=tags))
    instance.report_engine_event(reason, run)
    return run


def fail_partition(instance: dg.DagsterInstance, run: dg.DagsterRun, key: dg.AssetKey, partition: str) -> None:
    """Turn a filled partition red, and keep its metadata. A partition is red if a run that failed planned it last."""
    planned = AssetMaterializationPlannedData(key, partition)
    event = dg.DagsterEvent.build_asset_materialization_planned_event(run.job_name, key.to_python_identifier(), planned)
    instance.report_dagster_event(event, run.run_id)


def open_instance(home: str) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(home)


def find_runs(instance: dg.DagsterInstance, wanted: dg.RunsFilter, limit: int | None = None) -> Sequence[dg.DagsterRun]:
    return instance.get_runs(wanted, limit=limit)


def planned_assets(instance: dg.DagsterInstance, run_id: str) -> list[dg.AssetKey]:
    entries = instance.all_logs(run_id, dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    return [key for entry in entries if (key := entry.get_dagster_event().asset_key)]


def end_dead_run(instance: dg.DagsterInstance, run: dg.DagsterRun, reason: str) -> None:
    """Mark a run as failed, or as canceled if it was being canceled, and free its slot in the pool."""
    if run.status == dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run)
    else:
        instance.report_run_failed(run, reason)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def seen(instance: dg.DagsterInstance, records: list[str]) -> set[str]:
    """Which records Dagster has shown. This is kept in its own database, so that deleting that brings them all back."""
    shown: set[str] = set()
    for start in range(0, len(records), 500):
        keys = {_SEEN + record for record in records[start : start + 500]}
        shown |= {key.removeprefix(_SEEN) for key in instance.daemon_cursor_storage.get_cursor_values(keys)}
    return shown


def mark_seen(instance: dg.DagsterInstance, record: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({_SEEN + record: "1"})


def is_cron(text: str) -> bool:
    return is_valid_cron_string(text)


def ticks_before(moment: float, cron: str, timezone: str) -> Iterator[datetime.datetime]:
    return reverse_cron_string_iterator(moment, cron, timezone)
