"""Commands for other tools' logs."""

from pathlib import Path
from typing import Annotated

import typer

from eval_pipeline.cli.output import By, Json, finish
from eval_pipeline.records.errors import EvalError

app = typer.Typer()
Metrics = Annotated[
    list[str] | None, typer.Option("--metric", metavar="NAME", help="Only this metric of the logs. Repeatable.")
]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--range", metavar="METRIC=LOW:HIGH", help="The range of a logged metric. Repeatable."),
]
MappingFile = Annotated[Path | None, typer.Option(metavar="FILE", help="YAML that names the columns of an export.")]


def parse_ranges(entries: list[str] | None) -> dict[str, tuple[float, float]]:
    ranges = {}
    for entry in entries or ():
        metric, _, limits = entry.rpartition("=")
        try:
            low, high = map(float, limits.split(":"))
        except ValueError:
            raise EvalError(f"--range '{entry}' cannot be read. Write it like --range helpful=1:5.") from None
        ranges[metric] = low, high
    return ranges


@app.command("import")
def import_logs(
    logs: Annotated[
        list[str], typer.Argument(metavar="LOG...", help="Files or folders. PATH#NAME picks a system or task.")
    ],
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Defaults to the task's name.")] = None,
    metric: Metrics = None,
    ranges: Ranges = None,
    mapping: MappingFile = None,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Turn logs of Inspect AI, lm-eval, promptfoo and others into a suite, versions and runs."""
    from eval_pipeline.api.logs import importing
    from eval_pipeline.reports.imports import import_report

    result = importing.import_logs(
        logs, suite=suite, metrics=metric or (), ranges=parse_ranges(ranges), mapping=mapping, by=by
    )
    return finish(result, as_json, import_report)
