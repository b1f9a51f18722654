"""Jobs for the UI's launchpad: a bridge between any two versions, and a restatement of history."""

from typing import Any

import dagster as dg

import eval_pipeline as api
from eval_pipeline.core.common.errors import PlainError, some
from eval_pipeline.core.contracts.contract import Manifest
from eval_pipeline.core.project.project import Project
from eval_pipeline.core.render.document import Document
from eval_pipeline.core.results.base import Plan, Spending
from eval_pipeline.features.bridges.report import bridge_report, restate_report
from eval_pipeline.orchestration import metadata
from eval_pipeline.orchestration.events import as_failure, unfinished

# The configuration of every job and asset that makes calls.
CAPS = {
    "max_cost": dg.Field(dg.Noneable(float), default_value=None, description="In place of the suite's spending cap."),
    "max_calls": dg.Field(dg.Noneable(int), default_value=None, description="In place of the suite's cap on calls."),
}


def _finish(context: dg.OpExecutionContext, result: Spending, report: Document) -> None:
    details = {"report": metadata.report(report)}
    if result.exit_code:
        raise unfinished(result, details)
    context.add_output_metadata(details)


def _named(project: Project, *versions: str) -> list[str]:
    """The versions as SUITE@VERSION. A bare one is of the suite that another names, or of the only suite."""
    suites = project.suite_names()
    suites = [name.partition("@")[0] for name in versions if "@" in name or name in suites][:1] or suites
    if len(suites) != 1:
        raise PlainError(f"Say which suite is meant. Write SUITE@{versions[0]}, with one of: {some(suites)}.")
    return [name if "@" in name or name in suites else f"{suites[0]}@{name}" for name in versions]


def launchable_jobs(project: Project, example: Manifest | None) -> list[dg.JobDefinition]:
    """Their results reach the assets through the store, like those of the command line.

    The launchpad opens with a configuration for the `example` version.
    """

    def version(what: str) -> dg.Field:
        return dg.Field(str, description=f"{what}, as SUITE@VERSION, or as VERSION where the suite is clear.")

    def filled_in(op: str, **config: str) -> dict[str, Any]:
        return {"ops": {op: {"config": config}}}

    names = dg.Field([str], default_value=[], description="Systems or run ids. Empty means the usual ones.")
    by = dg.Field(dg.Noneable(str), default_value=None, description="Who completes a carried baseline.")
    suite, old, new = (example.suite, example.parent, example.version) if example else ("SUITE", None, "1.1.0")

    @dg.op(
        config_schema={"old": version("The earlier version"), "new": version("The later one"), "anchors": names, **CAPS}
    )
    def bridge(context: dg.OpExecutionContext) -> None:
        config = dict(context.op_config)
        with as_failure():
            before, after = _named(project, config.pop("old"), config.pop("new"))
            result = api.bridge(before, after, **config, project=project)
        assert not isinstance(result, Plan)
        _finish(context, result, bridge_report(result))

    @dg.op(config_schema={"version": version("The version to score under"), "systems": names, "by": by, **CAPS})
    def restate(context: dg.OpExecutionContext) -> None:
        config = context.op_config | {"by": project.person(context.op_config["by"], otherwise="Dagster")}
        with as_failure():
            (name,) = _named(project, config.pop("version"))
            result = api.restate(name, **config, project=project)
        assert not isinstance(result, Plan)
        _finish(context, result, restate_report(result))

    @dg.job(
        description="Score anchors under any two versions of a suite.",
        config=filled_in("bridge", old=f"{suite}@{old or '1.0.0'}", new=new),
    )
    def bridge_versions() -> None:
        bridge()

    @dg.job(
        description="Score a suite's earlier runs under one version, and complete a baseline that was carried to it.",
        config=filled_in("restate", version=f"{suite}@{new}"),
    )
    def restate_history() -> None:
        restate()

    return [bridge_versions, restate_history]
