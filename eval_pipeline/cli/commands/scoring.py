"""Commands that score a system and compare two runs."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.commands.releases import write_gate_reports
from eval_pipeline.cli.options import (
    AnyVersion,
    By,
    DryRun,
    Flips,
    Json,
    Junit,
    MappingFile,
    Markdown,
    MaxCalls,
    MaxCost,
    Metrics,
    Ranges,
    SameSystem,
    parse_ranges,
)
from eval_pipeline.cli.output import finish, write_report
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.results.leaderboard import RankedRuns
from eval_pipeline.core.results.releases import GatedRun


@app.command()
def run(
    suite: AnyVersion,
    system: Annotated[
        list[str], typer.Option(metavar="NAME", help="A system of systems.yaml, or a pattern: 'trial-*'. Repeatable.")
    ],
    reuse: Annotated[bool, typer.Option("--reuse", help="Take stored outputs where the input is unchanged.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start anew, even if a run is unfinished.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue an unfinished run, on your word that the system is the same.")
    ] = False,
    slice: Annotated[str | None, typer.Option(metavar="NAME", help="Only this slice.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only a fixed sample of N cases.")] = None,
    tier: Annotated[str, typer.Option(metavar="NAME", help="full, or quick for pull requests.")] = "full",
    gate: Annotated[bool, typer.Option("--gate", help="Then judge it against the baseline.")] = False,
    markdown: Markdown = None,
    junit: Junit = None,
    same_system: SameSystem = False,
    by: By = None,
    dry_run: DryRun = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> int:
    """Call a system and grade its outputs, or several and rank them."""
    from eval_pipeline.features.scoring.run_report import report_of_run

    if (markdown or junit) and not gate:
        raise EvalError("--markdown and --junit report on the gate. Add --gate.")
    result = api.run(
        suite,
        system if len(system) > 1 else system[0],
        reuse=reuse,
        fresh=fresh,
        resume=resume,
        slice=slice,
        limit=limit,
        tier=tier,
        gate=gate,
        same_system=same_system,
        by=by,
        dry_run=dry_run,
        max_cost=max_cost,
        max_calls=max_calls,
    )
    if isinstance(result, GatedRun):
        write_gate_reports(result.gate, markdown, junit)
    elif isinstance(result, RankedRuns):
        _write_reports_of_several(result, markdown, junit)
    return finish(result, as_json, report_of_run)


def _write_reports_of_several(result: RankedRuns, markdown: Path | None, junit: Path | None) -> None:
    from eval_pipeline.core.render.leaderboard import leaderboard_report
    from eval_pipeline.core.render.pr_comment import comment
    from eval_pipeline.features.releases.junit import gates_junit
    from eval_pipeline.features.scoring.run_report import gates_report

    gated = [run for run in result.runs if isinstance(run, GatedRun)]
    write_report(markdown, lambda: comment(gates_report(gated) + leaderboard_report(result)))
    write_report(junit, lambda: gates_junit({run.system: run.gate for run in gated}))


@app.command()
def compare(
    baseline: Annotated[
        str,
        typer.Argument(
            metavar="BASELINE", help="A run, another tool's LOG[#SYSTEM], or a SUITE[@V] to rank its systems."
        ),
    ],
    candidate: Annotated[
        str | None, typer.Argument(metavar="[CANDIDATE]", help="A run or a log. Not needed for one log of two systems.")
    ] = None,
    others: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Further runs, to rank them all.")
    ] = None,
    slice: Annotated[str | None, typer.Option(metavar="NAME", help="Rank on this slice alone.")] = None,
    flips: Flips = None,
    shared: Annotated[bool, typer.Option("--shared", help="Of two logs, only the cases that both have.")] = False,
    metric: Metrics = None,
    ranges: Ranges = None,
    mapping: MappingFile = None,
    as_json: Json = False,
) -> int:
    """Say whether the system moved or the ruler did, or rank systems.

    Two runs or two logs are compared. A suite, or three runs or more, give a leaderboard. A run is its id,
    SUITE[@V]/SYSTEM[~N] or SUITE/@baseline. It only reads, and exits 3 if they are not comparable.
    """
    from eval_pipeline.core.render.comparison import SHOWN_FLIPS
    from eval_pipeline.core.render.leaderboard import leaderboard_report
    from eval_pipeline.core.results.leaderboard import Leaderboard
    from eval_pipeline.core.runs.comparison import MOST_FLIPS
    from eval_pipeline.features.scoring.compare_report import compare_report

    default_flips = MOST_FLIPS if as_json else SHOWN_FLIPS
    result = api.compare(
        baseline,
        candidate,
        *(others or ()),
        slice=slice,
        flips=default_flips if flips is None else flips,
        shared=shared,
        metrics=metric or (),
        ranges=parse_ranges(ranges),
        mapping=mapping,
    )
    if isinstance(result, Leaderboard):
        return finish(result, as_json, leaderboard_report)
    return finish(result, as_json, compare_report)
