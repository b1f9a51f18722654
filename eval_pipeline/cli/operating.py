"""Commands for looking around: the store, Dagster and the demo."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.output import Json, MaxCalls, MaxCost, finish, print_json
from eval_pipeline.cli.progress import watching

app = typer.Typer()


@app.command()
def sql(query: Annotated[str, typer.Argument(metavar="QUERY")], as_json: Json = False) -> int:
    """Query the store with DuckDB.

    The views are snapshots, cases, runs, scores, grades, outputs, bridges, labels and annotations.
    Try: DESCRIBE scores
    """
    from eval_pipeline.reports.runs import sql_report

    return finish(api.sql(query), as_json, sql_report)


@app.command()
def nightly(
    suite: Annotated[str, typer.Argument(metavar="SUITE")],
    date: Annotated[
        str | None, typer.Option("--date", metavar="DATE", help="A missed night. Defaults to today.")
    ] = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> int:
    """Run one night now: a fresh draw, the gate, judge drift and a bundle."""
    from eval_pipeline.reports.nights import night_report

    with watching():
        result = api.nightly(suite, date, max_cost=max_cost, max_calls=max_calls)
    return finish(result, as_json, lambda night: [*night_report(night), *night.stopped])


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 3000, as_json: Json = False) -> int:
    """Open this repository's suites in Dagster, on loopback."""
    from eval_pipeline.orchestration.server import serve

    def announce(url: str) -> None:
        if as_json:
            print_json({"url": url})
        else:
            print(f"Dagster is at {url}\nCtrl-C stops it.", flush=True)

    serve(api.Project.find(), port, announce)
    return 0


@app.command()
def demo(folder: Annotated[Path | None, typer.Argument(metavar="[DIR]")] = None, as_json: Json = False) -> int:
    """Play the whole story offline, in a new folder."""
    from eval_pipeline.orchestration.demo import play
    from eval_pipeline.reports.terminal import show

    with watching():
        result = play(folder, lambda document: None if as_json else show(document))
    if as_json:
        print_json(result)
    return 0
