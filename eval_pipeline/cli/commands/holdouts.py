"""Commands that make a holdout, reveal its cases and retire them."""

from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import (
    AnyIds,
    By,
    Json,
    Reason,
    Suite,
)
from eval_pipeline.cli.output import finish


@app.command()
def reveal(
    what: Annotated[
        str, typer.Argument(metavar="SUITE[@V]|RUN", help="With a run, its outputs and grades are shown too.")
    ],
    reason: Reason,
    cases: AnyIds = None,
    failures: Annotated[int | None, typer.Option(metavar="N", help="Pick N cases on which the run failed.")] = None,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Show a holdout's cases, and record who saw them and why."""
    from eval_pipeline.features.holdouts.report import reveal_report

    return finish(api.reveal(what, cases or (), reason=reason, failures=failures, by=by), as_json, reveal_report)


@app.command()
def retire(
    suite: Annotated[str, typer.Argument(metavar="HOLDOUT")],
    to: Annotated[str, typer.Option(metavar="SUITE", help="The development suite that takes them.")],
    as_json: Json = False,
) -> int:
    """Move a holdout's exposed families to a development suite."""
    return finish(api.retire(suite, to=to), as_json)


@app.command()
def split(
    suite: Suite,
    holdout: Annotated[str | None, typer.Option(metavar="NAME", help="Defaults to SUITE-holdout.")] = None,
    share: Annotated[
        float | None, typer.Option("--share", metavar="SHARE", help="The holdout's part. Defaults to 0.2.")
    ] = None,
    stratify: Annotated[str | None, typer.Option(metavar="COLUMN", help="Give each value that share.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed picks other families.")] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also move cases that are frozen or committed, and so no secret.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Move a share of the draft's families to a holdout suite."""
    from eval_pipeline.features.holdouts.report import split_report

    result = api.split(suite, holdout=holdout, share=share, seed=seed, stratify=stratify, include_seen=include_seen)
    return finish(result, as_json, split_report)
