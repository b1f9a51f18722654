"""Dagster's own state for a repository. It holds no result, so it can be deleted at any time."""

from pathlib import Path

import dagster as dg

from eval_pipeline.api.project import STORE, Project
from eval_pipeline.orchestration import internals
from eval_pipeline.records.files import publish

UNDER_WAY = dg.RunsFilter(
    statuses=[dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
)
_SETTINGS = b"""\
telemetry:
  enabled: false
nux:
  enabled: false
# A pool is one endpoint. One run at a time keeps to the concurrency and rates that its systems declare.
concurrency:
  pools: {default_limit: 1, granularity: run}
  runs: {max_concurrent_runs: 4}
# A run whose process died is tried again, and resumes. One that failed for a reason is not.
run_retries: {enabled: true, max_retries: 2, retry_on_asset_or_op_failure: false}
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  max_runtime_seconds: 43200
  free_slots_after_run_end_seconds: 30
"""


def home(project: Project) -> Path:
    """$DAGSTER_HOME. Its dagster.yaml is written once, and is then the user's to edit."""
    folder = project.root / STORE / "dagster"
    if not (folder / "dagster.yaml").exists():
        project.open_store().create()  # first, or the store would take its folder for the user's and not ignore it
        publish(folder / ".gitignore", b"*\n")
        publish(folder / "dagster.yaml", _SETTINGS)
    return folder


def open_instance(project: Project) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(str(home(project)))


def fail_orphaned_runs(instance: dg.DagsterInstance) -> None:
    """Before Dagster starts, any run that says it is under way has died. Failing it frees its pool and retries it."""
    for run in instance.get_runs(UNDER_WAY):
        if run.status == dg.DagsterRunStatus.CANCELING:
            instance.report_run_canceled(run)
        else:
            instance.report_run_failed(run, "Its process was gone when Dagster was started again.")
        internals.free_pool_slots(instance, run.run_id)
