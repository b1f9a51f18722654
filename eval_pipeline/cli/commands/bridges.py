"""Commands that score earlier work under another version."""

from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import (
    By,
    DryRun,
    Json,
    MaxCalls,
    MaxCost,
    SameSystem,
    Version,
)
from eval_pipeline.cli.output import finish


@app.command()
def bridge(
    old: Annotated[str, typer.Argument(metavar="SUITE@A")],
    new: Annotated[str, typer.Argument(metavar="SUITE@B")],
    anchor: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An anchor, by its name or a run's id. Repeatable.")
    ] = None,
    same_system: SameSystem = False,
    by: By = None,
    dry_run: DryRun = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> int:
    """Measure how far a change of version moves scores, and why."""
    from eval_pipeline.features.bridges.report import bridge_report

    result = api.bridge(
        old,
        new,
        anchor or (),
        same_system=same_system,
        by=by,
        dry_run=dry_run,
        max_cost=max_cost,
        max_calls=max_calls,
    )
    return finish(result, as_json, bridge_report)


@app.command()
def restate(
    version: Version,
    system: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this system or run. Repeatable.")
    ] = None,
    same_system: SameSystem = False,
    by: By = None,
    dry_run: DryRun = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> int:
    """Score the runs of earlier versions under this one."""
    from eval_pipeline.features.bridges.report import restate_report

    result = api.restate(
        version,
        system or (),
        same_system=same_system,
        by=by,
        dry_run=dry_run,
        max_cost=max_cost,
        max_calls=max_calls,
    )
    return finish(result, as_json, restate_report)
