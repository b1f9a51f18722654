"""Every suite of a repository as Dagster `Definitions`."""

import os

import dagster as dg

from eval_pipeline.core.common.errors import log
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.orchestration.assets import layout_assets, unreadable_asset
from eval_pipeline.orchestration.events import as_eval_error
from eval_pipeline.orchestration.jobs import launchable_jobs
from eval_pipeline.orchestration.layout import Layout, signature
from eval_pipeline.orchestration.nightly import nightly_schedule
from eval_pipeline.orchestration.partitions import update_partitions
from eval_pipeline.orchestration.sensor import sync_sensor

ROOT = "EVAL_PIPELINE_ROOT"


def definitions(project: Where = None) -> dg.Definitions:
    """The assets, schedules, jobs and sensor of the repository at `project`, or at $EVAL_PIPELINE_ROOT, or around the
    current folder. Merge them into your own with `Definitions.merge`."""
    project = Project.find(project or os.environ.get(ROOT))
    loaded = signature(project, project.suite_names())
    assets, schedules, examples = [], [], []
    for suite in project.suite_names():
        try:
            layout = Layout.of(Suite(project, suite))
            assets += layout_assets(layout)
            schedules += [nightly_schedule(layout)] if layout.nightly else []
            examples += layout.versions[-1:]
        except Exception as error:  # noqa: BLE001 - whatever is wrong with one suite, the others must load
            assets.append(unreadable_asset(suite, str(as_eval_error(error))))
    jobs = launchable_jobs(project, max(examples, key=lambda manifest: manifest.created_at, default=None))
    return dg.Definitions(assets=assets, schedules=schedules, jobs=jobs, sensors=[sync_sensor(project, loaded)])


def add_system_partitions(project: Project, instance: dg.DagsterInstance) -> None:
    for suite in project.suite_names():
        try:
            update_partitions(instance, Layout.of(Suite(project, suite)))
        except Exception as error:  # noqa: BLE001 - as above
            log.warning("%s", as_eval_error(error))
