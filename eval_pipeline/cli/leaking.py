"""Commands that look for leakage."""

from pathlib import Path
from typing import Annotated, Any

import typer

from eval_pipeline.cli.output import By, Json, Markdown, Reason, finish, write_report

app = typer.Typer()


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


@app.command()
def leakage(
    suite: Annotated[str, typer.Argument(metavar="SUITE[@V]")],
    against: Annotated[
        list[str] | None, _option("FILE", "A file, folder or glob; repeatable. Defaults to the registered sources.")
    ] = None,
    column: Annotated[list[str] | None, _option("C", "The column of --against that has the text; repeatable.")] = None,
    threshold: Annotated[float | None, _option("0.8", "The Jaccard similarity from which a text is near.")] = None,
    ngram: Annotated[int | None, _option("N", "Compare sets of N words in a row, not of single words.")] = None,
    semantic: Annotated[bool | None, typer.Option(help="Also find paraphrases, with an embedding model.")] = None,
    run: Annotated[
        list[str] | None, _option("RUN", "Score this run with and without the leaked cases; repeatable.", "--run")
    ] = None,
    review: Annotated[Path | None, _option("FILE", "Write the unreviewed matches to a sheet to fill in.")] = None,
    verdicts: Annotated[Path | None, _option("FILE", "Record the verdicts in that sheet.")] = None,
    accept: Annotated[
        list[str] | None, _option("ID", "This case has leaked; repeatable. '*' is every unreviewed match.")
    ] = None,
    dismiss: Annotated[
        list[str] | None, _option("ID", "This case's matches are no leak; repeatable. '*' as for --accept.")
    ] = None,
    kind: Annotated[str | None, _option("KIND", "Accept or dismiss only matches of this kind.", "--kind")] = None,
    below: Annotated[float | None, _option("SIMILARITY", "Accept or dismiss only matches weaker than this.")] = None,
    reason: Reason = "",
    by: By = None,
    markdown: Markdown = None,
    as_json: Json = False,
) -> int:
    """Find cases that development data has too. Exits 1 on a leak."""
    from eval_pipeline.api.leaks.leaking import leakage
    from eval_pipeline.reports.document import to_markdown
    from eval_pipeline.reports.leaks import leakage_report

    result = leakage(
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
    write_report(markdown, lambda: to_markdown(leakage_report(result)))
    return finish(result, as_json, leakage_report)
