"""Commands that look after the store."""

from typing import Annotated

import typer

from eval_pipeline.cli.output import Json, finish

app = typer.Typer()


@app.command()
def clean(
    older_than: Annotated[float, typer.Option(metavar="HOURS", help="Keep whatever is younger. At least 1.")] = 24,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
    as_json: Json = False,
) -> int:
    """Remove what killed commands left behind.

    Outputs, verdicts, journals, cases and all that a record cites always stay.
    """
    from eval_pipeline.api.operations.cleaning import clean
    from eval_pipeline.reports.leftovers import clean_report

    return finish(clean(older_than=older_than, dry_run=dry_run), as_json, clean_report)
