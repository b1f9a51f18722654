"""A suite's nightly asset and its schedule."""

import datetime
from collections.abc import Iterator

import dagster as dg

import eval_pipeline as api
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.render.document import sentence
from eval_pipeline.core.results.nightly import NightResult, NightRow
from eval_pipeline.core.store.records import Night
from eval_pipeline.features.nightly.report import findings
from eval_pipeline.orchestration import internals, outcomes
from eval_pipeline.orchestration.events import Step, as_failure, check_specs, unfinished
from eval_pipeline.orchestration.jobs import CAPS
from eval_pipeline.orchestration.keys import ALERTED_TAG, SUITE_TAG, active_key, group_name, nightly_key, snapshot_key
from eval_pipeline.orchestration.layout import Layout


def active_asset(suite: Suite) -> dg.AssetsDefinition:
    """Stands between the snapshot and the nights. Dagster calls a partition unsynced if its asset's parent changes."""

    @dg.asset(
        key=active_key(suite.name),
        deps=[snapshot_key(suite.name, suite.active.version)],
        group_name=group_name(suite.name),
        description=f"Nights now run under {suite.active.version}. Materialising never activates.",
    )
    def active_version(context: dg.AssetExecutionContext) -> Iterator[Step]:
        with as_failure():
            outcome = outcomes.of_active(suite.project.suite(suite.name))
        yield from outcome.from_asset(context)

    return active_version


def nightly_asset(layout: Layout) -> dg.AssetsDefinition:
    project, suite, settings = layout.suite.project, layout.suite.name, layout.nightly
    assert settings
    key = nightly_key(suite)

    @dg.asset(
        key=key,
        deps=[active_key(suite)],
        # A night is named after the day on which it is due, so today must be a partition already.
        partitions_def=dg.DailyPartitionsDefinition(
            start_date=layout.first_day, timezone=settings.timezone, end_offset=1
        ),
        group_name=group_name(suite),
        description="A fresh draw of each system under the active version, gated against the baseline. A partition per "
        "day. It never moves the baseline.",
        check_specs=check_specs(key, "is_fully_scored", "passes_gate", "judges_are_steady"),
        config_schema=CAPS,
        pool=layout.pool,
        output_required=False,
    )
    def nightly(context: dg.AssetExecutionContext) -> Iterator[Step]:
        with as_failure():
            store, caps = project.open_store(), internals.asset_config(context)
            finished = _finished_by_earlier_try(context, store.all(Night, suite))
            night = finished or api.nightly(suite, context.partition_key, project=project, **caps)
            earlier = [record.result for record in store.all(Night, suite)]
            should_retry = context.retry_number < settings.retries and _is_worth_a_retry(project.suite(suite), night)
        outcome = outcomes.of_night(night, earlier, settings.timezone)
        if should_retry:
            internals.mark_seen(context.instance, night.night)
            raise dg.RetryRequested(settings.retries, settings.retry_minutes * 60)
        yield from outcome.from_asset(context)
        if not outcome.complete:
            raise unfinished(night, outcome.metadata())
        if alarm := _alarm(night):
            context.instance.add_run_tags(context.run.run_id, {ALERTED_TAG: "true"})
            internals.fail_partition(context.instance, context.run, key, night.date)
            raise dg.Failure(alarm, allow_retries=False)

    return nightly


def show_night(instance: dg.DagsterInstance, layout: Layout, night: NightResult) -> None:
    """Report a night that was run outside Dagster."""
    assert layout.nightly
    earlier = [record.result for record in layout.suite.store.all(Night, night.suite)]
    outcome = outcomes.of_night(night, earlier, layout.nightly.timezone)
    outcomes.of_active(layout.suite).refresh(instance)  # the night's parent must be there before it
    outcome.from_outside(instance)
    if outcome.complete and (alarm := _alarm(night)):
        tags = {SUITE_TAG: night.suite, ALERTED_TAG: "true", "dagster/partition": night.date}
        run = internals.add_failed_run(instance, _job_name(night.suite), tags, f"It ran outside Dagster. {alarm}")
        internals.fail_partition(instance, run, outcome.key, night.date)


def _alarm(night: NightResult) -> str:
    """A failed gate or a drifting judge, for which the night keeps its scores and is shown as failed."""
    return " ".join(map(sentence, findings(night).values()))


def _job_name(suite: str) -> str:
    return f"{group_name(suite)}_night"


def _is_worth_a_retry(suite: Suite, night: NightResult) -> bool:
    """Only a failed call may succeed next time. Missing labels, a slow pattern and a cap all need a person."""
    if night.capped or not night.unfinished:
        return False

    def makes_calls(row: NightRow) -> bool:
        metric = suite.contract(f"{suite.name}@{row.version}").metrics[row.metric]
        return any(grader.makes_calls for grader in metric.graders.values())

    lacks_verdicts = any(row.grader_error and makes_calls(row) for row in night.rows)
    return lacks_verdicts or any(row.missing for row in night.rows) or any(row.delta is None for row in night.drift)


def _finished_by_earlier_try(context: dg.AssetExecutionContext, nights: list[Night]) -> NightResult | None:
    """A run can die after it has stored its night. Its automatic retry must not pay for another."""
    tags = context.run.tags
    first = "dagster/retry_number" in tags and context.instance.get_run_record_by_id(
        tags.get("dagster/root_run_id", "")
    )
    if not first:
        return None
    for night in reversed(nights):
        since = datetime.datetime.fromisoformat(night.created_at) >= first.create_timestamp
        if since and night.date == context.partition_key and not night.result.unfinished:
            return night.result
    return None


def nightly_schedule(layout: Layout) -> dg.ScheduleDefinition:
    suite, settings = layout.suite.name, layout.nightly
    assert settings

    def tonight(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        day = context.scheduled_execution_time.date().isoformat()
        return dg.RunRequest(run_key=day, partition_key=day, tags={SUITE_TAG: suite})

    return dg.ScheduleDefinition(
        name=f"{group_name(suite)}_nightly",
        job=dg.define_asset_job(_job_name(suite), [nightly_key(suite)], description=f"One night of {suite}."),
        cron_schedule=settings.cron,
        execution_timezone=settings.timezone,
        execution_fn=tonight,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
