"""Every suite of a repository as Dagster `Definitions`."""

import os

import dagster as dg

from eval_pipeline.api.project import Project, Where
from eval_pipeline.governance.decisions import Release
from eval_pipeline.orchestration.assets import broken_suite, suite_assets
from eval_pipeline.orchestration.keys import systems_partitions
from eval_pipeline.orchestration.releases import cited_partitions
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.messages import log

ROOT = "EVAL_PIPELINE_ROOT"


def definitions(project: Where = None) -> dg.Definitions:
    """The assets of the repository at `project`, or at $EVAL_PIPELINE_ROOT, or around the current folder."""
    found = Project.find(project or os.environ.get(ROOT))
    assets = []
    for suite in found.suite_names():
        try:
            assets += suite_assets(found, suite)
        except EvalError as error:
            assets.append(broken_suite(suite, error))

    @dg.sensor(default_status=dg.DefaultSensorStatus.RUNNING, description="Adds a partition for each new system.")
    def new_systems(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        add_system_partitions(found, context.instance)
        return dg.SkipReason("Every system has its partition.")

    # One step per run at a time, and a process per step would cost more than most steps do.
    return dg.Definitions(assets=assets, sensors=[new_systems], executor=dg.in_process_executor)


def add_system_partitions(project: Project, instance: dg.DagsterInstance) -> None:
    for suite in project.suite_names():
        try:
            found = project.suite(suite)
            # A release still points at its systems after systems.yaml has dropped them.
            cited = [cited_partitions(found, release) for release in found.decisions.all(Release)]
            systems = [*found.systems.specs, *(name for keys in cited for names in keys.values() for name in names)]
        except EvalError as error:
            log.warning("%s", error)
        else:
            instance.add_dynamic_partitions(str(systems_partitions(suite).name), list(dict.fromkeys(systems)))
