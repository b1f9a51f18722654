"""Commands that lead to a release: the active version, the baseline, the gate and its exceptions."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import (
    AcceptUndecided,
    BreakReason,
    By,
    Flips,
    Json,
    Junit,
    Markdown,
    MaxCalls,
    MaxCost,
    Reason,
    Run,
    SameSystem,
    Version,
    Yes,
)
from eval_pipeline.cli.output import ask, finish, write_report
from eval_pipeline.core.results.releases import GateResult

MARKDOWN_FLIPS = 20


@app.command()
def activate(
    version: Version,
    break_reason: BreakReason = None,
    accept_undecided: AcceptUndecided = None,
    yes: Yes = False,
    same_system: SameSystem = False,
    by: By = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> int:
    """Make a version the default, carrying the baseline over."""
    from eval_pipeline.features.releases.report import activate_report

    result = api.activate(
        version,
        break_reason=break_reason,
        accept_undecided=accept_undecided,
        yes=yes or ask,
        same_system=same_system,
        by=by,
        max_cost=max_cost,
        max_calls=max_calls,
    )
    return finish(result, as_json, activate_report)


@app.command()
def bless(
    run: Run,
    reason: Reason,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="What the baseline is called. Defaults to the system's name."),
    ] = None,
    provisional: Annotated[bool, typer.Option("--provisional", help="Mark it as a starting point only.")] = False,
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Draw the system this many times in all, to measure its noise.")
    ] = None,
    with_outputs: Annotated[
        bool, typer.Option("--with-outputs", help="Commit its outputs too, so that a clone can grade them again.")
    ] = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    yes: Yes = False,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Name the baseline: the run to beat."""
    from eval_pipeline.features.releases.report import bless_report

    result = api.bless(
        run,
        reason=reason,
        name=name,
        provisional=provisional,
        draws=draws,
        with_outputs=with_outputs,
        max_cost=max_cost,
        max_calls=max_calls,
        by=by,
        yes=yes or ask,
    )
    return finish(result, as_json, bless_report)


def write_gate_reports(result: GateResult, markdown: Path | None, junit: Path | None, flips: int | None = None) -> None:
    from eval_pipeline.core.project.git_ignored import has_private_text, keep_from_git
    from eval_pipeline.core.project.project import Project
    from eval_pipeline.core.render.pr_comment import comment
    from eval_pipeline.features.releases.gate_report import gate_report
    from eval_pipeline.features.releases.junit import gate_junit

    if markdown and result.flips and has_private_text(Project.find().suite(result.suite)):
        flips = flips or 0  # it is posted where the repository is read, and a flip quotes its case
        keep_from_git([markdown] if flips else [])
    write_report(markdown, lambda: comment(gate_report(result, MARKDOWN_FLIPS if flips is None else flips)))
    write_report(junit, lambda: gate_junit(result))


@app.command()
def gate(run: Run, flips: Flips = None, markdown: Markdown = None, junit: Junit = None, as_json: Json = False) -> int:
    """Judge a candidate against the baseline.

    It only reads. Exits 1 on a failure, and 3 if it is inconclusive or not comparable.
    """
    from eval_pipeline.features.releases.gate_report import gate_report

    most_flips = MARKDOWN_FLIPS if flips is None and not as_json else flips
    result = api.gate(run) if most_flips is None else api.gate(run, flips=most_flips)
    write_gate_reports(result, markdown, junit, flips)
    return finish(result, as_json, gate_report if flips is None else lambda _: gate_report(result, flips))


@app.command()
def waive(
    run: Run,
    slice: Annotated[str, typer.Option(metavar="NAME", help="The slice that may fall short.")],
    owner: Annotated[str, typer.Option(metavar="NAME", help="Who answers for it.")],
    reason: Reason,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="Only this metric.")] = None,
    expires: Annotated[str | None, typer.Option(metavar="DATE", help="Its last day. Defaults to 30 days on.")] = None,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Record an exception for one slice of one run."""
    from eval_pipeline.features.releases.report import waive_report

    result = api.waive(run, slice=slice, owner=owner, reason=reason, metric=metric, expires=expires, by=by)
    return finish(result, as_json, waive_report)


@app.command()
def release(
    run: Run,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What the release is called.")],
    reject: Annotated[bool, typer.Option("--reject", help="Record a rejection instead.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. A rejection needs it.")] = None,
    reviewed: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Reviewed disagreements: id, note, reviewer.")
    ] = None,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Record a release that the gate and the exceptions allow."""
    from eval_pipeline.features.releases.report import release_report

    result = api.release(run, name=name, reject=reject, reason=reason, reviewed=reviewed, by=by)
    return finish(result, as_json, lambda _: [*release_report(result.record), f"Commit {Path(result.path).parent}."])
