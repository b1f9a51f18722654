"""Commands that check a repository and look back over its history."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import AnySuite, Json, Junit, Markdown
from eval_pipeline.cli.output import finish, write_report
from eval_pipeline.core.common.errors import EvalError


@app.command()
def check(
    base: Annotated[
        str | None, typer.Option(metavar="REVISION", help="The branch that this one will merge into.")
    ] = None,
    approvals: Annotated[bool, typer.Option(help="Whether versions must be approved already.")] = True,
    markdown: Markdown = None,
    junit: Junit = None,
    as_json: Json = False,
) -> int:
    """Check a pull request's versions and decisions, for CI.

    Exits 1 on an edited snapshot, an unfrozen change or a missing approval.
    """
    from eval_pipeline.core.render.pr_comment import comment
    from eval_pipeline.features.audit.report import check_report
    from eval_pipeline.features.releases.junit import check_junit

    result = api.check(base, approvals=approvals)
    write_report(markdown, lambda: comment(check_report(result)))
    write_report(junit, lambda: check_junit(result))
    return finish(result, as_json, check_report)


@app.command()
def verify(bundle: Annotated[Path | None, typer.Argument(metavar="[BUNDLE]")] = None, as_json: Json = False) -> int:
    """Check every hash and recompute every number.

    It checks this repository, or a bundle that `export` wrote. Exits 1 on damage.
    """
    from eval_pipeline.features.audit.report import verify_report

    return finish(api.verify(bundle), as_json, verify_report)


@app.command()
def history(
    suite: AnySuite = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE", help="As it stood at the end of that day, in UTC.")
    ] = None,
    case: Annotated[str | None, typer.Option(metavar="ID", help="One case's labels over time.")] = None,
    slices: Annotated[bool, typer.Option("--slices", help="Also the scores of every slice.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file of scores to write or replace: .csv, .tsv, .xlsx or .parquet."),
    ] = None,
    as_json: Json = False,
) -> int:
    """List versions, decisions and scores over time."""
    from eval_pipeline.features.audit.report import case_report, history_report

    if case is not None:
        if out or slices:
            raise EvalError("--case lists one case's labels, and --out and --slices are for scores. Drop one.")
        return finish(api.case_history(suite, case, as_of=as_of), as_json, case_report)
    return finish(api.history(suite, as_of=as_of, slices=slices, out=out), as_json, history_report)


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="SUITE@V, a run, a release's name, or a record's id.")],
    as_json: Json = False,
) -> int:
    """Print one version, run, bridge, release or decision."""
    from eval_pipeline.features.audit.report import record_report

    return finish(api.show(name), as_json, record_report)


@app.command()
def sql(query: Annotated[str, typer.Argument(metavar="QUERY")], as_json: Json = False) -> int:
    """Query the store with DuckDB.

    The views are snapshots, cases, runs, scores, grades, outputs, bridges, labels and annotations.
    Try: DESCRIBE scores
    """
    from eval_pipeline.features.audit.report import sql_report

    return finish(api.sql(query), as_json, sql_report)
