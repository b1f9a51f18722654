"""The command that looks for cases in development data."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import AnyVersion, By, Json, Markdown, Reason
from eval_pipeline.cli.output import finish, write_report


@app.command()
def leakage(
    suite: AnyVersion,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A file, folder or glob. Defaults to the registered sources. Repeatable."),
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The column of --against that has the text. Repeatable.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SIMILARITY", help="From which a text is near. Defaults to 0.8.")
    ] = None,
    ngram: Annotated[
        int | None, typer.Option(metavar="N", help="Compare sets of N words in a row, not of single words.")
    ] = None,
    semantic: Annotated[bool | None, typer.Option(help="Also find paraphrases, with an embedding model.")] = None,
    run: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="RUN", help="Score this run with and without the leaked cases. Repeatable."),
    ] = None,
    review: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new sheet of the unreviewed matches, to fill in.")
    ] = None,
    verdicts: Annotated[Path | None, typer.Option(metavar="FILE", help="Record the verdicts in that sheet.")] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="This case has leaked; '*' is every unreviewed match. Repeatable."),
    ] = None,
    dismiss: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="This case's matches are no leak; '*' as for --accept. Repeatable."),
    ] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", metavar="KIND", help="Accept or dismiss only matches of this kind.")
    ] = None,
    below: Annotated[
        float | None, typer.Option(metavar="SIMILARITY", help="Accept or dismiss only matches weaker than this.")
    ] = None,
    reason: Reason = "",
    by: By = None,
    markdown: Markdown = None,
    as_json: Json = False,
) -> int:
    """Find cases that development data has too.

    Exits 1 on a leak.
    """
    from eval_pipeline.core.project.git_ignored import keep_from_git
    from eval_pipeline.core.render.pr_comment import comment
    from eval_pipeline.features.leakage.report import leakage_report

    result = api.leakage(
        suite,
        against or (),
        column=column or (),
        threshold=threshold,
        ngram=ngram,
        semantic=semantic,
        runs=run or (),
        review=review,
        verdicts=verdicts,
        accept=accept or (),
        dismiss=dismiss or (),
        kind=kind,
        below=below,
        reason=reason,
        by=by,
    )
    if markdown and result.matches and not result.holdout:
        keep_from_git([markdown])
    write_report(markdown, lambda: comment(leakage_report(result)))
    return finish(result, as_json, leakage_report)
