"""Commands that start, edit, freeze and approve a suite."""

import json
from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import (
    AcceptUndecided,
    AnySuite,
    BreakReason,
    By,
    Encoding,
    Ids,
    Json,
    MaxCalls,
    MaxCost,
    Reason,
    Reference,
    SameSystem,
    Suite,
    Values,
    Version,
    Yes,
    parse_pairs,
    parse_values,
)
from eval_pipeline.cli.output import ask, finish
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.results.authoring import FreezeResult
from eval_pipeline.core.results.base import Done

ChangeClass = Annotated[
    str | None,
    typer.Option(
        "--class", metavar="CLASS", help="metadata, correction, extension, refresh or redesign. Defaults to the diff's."
    ),
]
Freeze = Annotated[bool, typer.Option("--freeze", help="Then freeze the draft, for the same reason.")]


@app.command()
def init(
    suite: Suite,
    source: Annotated[
        Path,
        typer.Option("--from", metavar="FILE", help="CSV, TSV, XLSX[#SHEET], JSONL, JSON, Parquet, TXT or a glob."),
    ],
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of ids.")] = None,
    input: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="What the system sees. Repeatable.")] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The right answers; for TXT, their file.")
    ] = None,
    family: Annotated[str | None, typer.Option(metavar="COLUMN", help="What groups related cases.")] = None,
    where: Annotated[str | None, typer.Option(metavar="CONDITION", help="The rows that are cases, in SQL.")] = None,
    decision: Annotated[str | None, typer.Option(metavar="TEXT", help="The question that the suite answers.")] = None,
    encoding: Encoding = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=MARK", help="Lists joined in one cell, as in 'answers=;'. Repeatable."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Replace an existing draft's cases, keeping their ids.")
    ] = False,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="This proposed match, or `all`, is the same case. Repeatable."),
    ] = None,
    refuse: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="This proposed match, or `all`, is another case. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Start a suite from a file of cases, or update its draft."""
    from eval_pipeline.features.authoring.report import init_report, update_report

    separators = parse_pairs(split, "--split", "COLUMN=;")
    if update:
        if id or input or reference or family or decision or where:
            raise EvalError("--update takes the columns and the decision from suite.yaml. Change them there.")
        updated = api.update(
            suite, source, accept=accept or (), refuse=refuse or (), split=separators, encoding=encoding
        )
        return finish(updated, as_json, update_report)
    if accept or refuse:
        raise EvalError("--accept and --refuse answer the matches that --update proposes. Add --update.")
    result = api.init(
        suite,
        source,
        id=id,
        input=input or (),
        reference=reference,
        family=family,
        decision=decision,
        split=separators,
        where=where,
        encoding=encoding,
    )
    return finish(result, as_json, init_report)


@app.command()
def status(suite: AnySuite = None, as_json: Json = False) -> int:
    """Show what the draft changes, and the next step."""
    from eval_pipeline.features.authoring.report import status_report

    return finish(api.status(suite), as_json, status_report)


@app.command()
def freeze(
    suite: Suite,
    reason: Reason,
    change_class: ChangeClass = None,
    by: By = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="ID=TEXT", help="One case's own reason. Repeatable.")
    ] = None,
    reasons: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of id and reason.")] = None,
    stage: Annotated[
        str | None, typer.Option(metavar="PART", help="Freeze only the `data`, or only the `graders`.")
    ] = None,
    direction: Annotated[str | None, typer.Option(metavar="WAY", help="Expected of scores: up, down or none.")] = None,
    compatibility: Annotated[str | None, typer.Option(metavar="LABEL", help="The label that you expect.")] = None,
    leakage: Annotated[str | None, typer.Option(metavar="TEXT", help="What was checked for leakage.")] = None,
    reannotation: Annotated[str | None, typer.Option(metavar="TEXT", help="What needs labelling again.")] = None,
    as_json: Json = False,
) -> int:
    """Snapshot the draft as a new, immutable version."""
    from eval_pipeline.features.authoring.report import freeze_report

    case_reasons = parse_pairs(case, "--case", "ID=the reason")
    stated = {"direction": direction, "compatibility": compatibility, "leakage": leakage, "reannotation": reannotation}
    claims = {name: value for name, value in stated.items() if value}
    result = api.freeze(
        suite,
        reason=reason,
        change_class=change_class,
        by=by,
        case_reasons=case_reasons,
        reasons_file=reasons,
        stage=stage,
        claims=claims,
    )
    return finish(result, as_json, freeze_report)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="SUITE[@A]", help="With no other argument, the latest unless named.")],
    new: Annotated[str | None, typer.Argument(metavar="[SUITE@B]", help="The draft unless named.")] = None,
    as_json: Json = False,
) -> int:
    """List what differs in the draft, or between two versions."""
    from eval_pipeline.features.authoring.report import diff_report

    return finish(api.diff(old, new), as_json, diff_report)


@app.command()
def approve(
    version: Version,
    by: By = None,
    activate: Annotated[bool, typer.Option("--activate", help="Then make it the default.")] = False,
    break_reason: BreakReason = None,
    accept_undecided: AcceptUndecided = None,
    yes: Yes = False,
    same_system: SameSystem = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> int:
    """Confirm a version's change class, as its reviewer."""
    from eval_pipeline.features.authoring.report import approve_report

    result = api.approve(
        version,
        by=by,
        activate=activate,
        break_reason=break_reason,
        accept_undecided=accept_undecided,
        yes=yes or ask,
        same_system=same_system,
        max_cost=max_cost,
        max_calls=max_calls,
    )
    return finish(result, as_json, approve_report)


def _finish_edit(result: Done | FreezeResult, as_json: bool) -> int:
    from eval_pipeline.features.authoring.report import freeze_report

    return finish(result, as_json) if isinstance(result, Done) else finish(result, as_json, freeze_report)


@app.command()
def patch(
    suite: Suite,
    reason: Reason,
    case: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    reference: Reference = None,
    values: Values = None,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The column that --from-run fills.")] = None,
    from_run: Annotated[
        str | None,
        typer.Option("--from-run", metavar="RUN", help="Write this run's outputs to a column of every case."),
    ] = None,
    freeze: Freeze = False,
    change_class: ChangeClass = None,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Correct one case of the draft, or fill a column."""
    changes = parse_values(values) | ({} if reference is None else {"reference": reference})
    result = api.patch(
        suite,
        case,
        changes,
        reason=reason,
        column=column,
        from_run=from_run,
        freeze=freeze,
        change_class=change_class,
        by=by,
    )
    return _finish_edit(result, as_json)


@app.command()
def drop(
    suite: Suite,
    cases: Ids,
    reason: Reason,
    freeze: Freeze = False,
    change_class: ChangeClass = None,
    by: By = None,
    as_json: Json = False,
) -> int:
    """Remove cases from the draft, with a reason."""
    return _finish_edit(api.drop(suite, cases, reason=reason, freeze=freeze, change_class=change_class, by=by), as_json)


@app.command()
def renumber(
    suite: Suite,
    onto: Annotated[str, typer.Option(metavar="REVISION", help="The branch whose versions stay, such as origin/main.")],
    as_json: Json = False,
) -> int:
    """Freeze again, after another branch took this version."""
    from eval_pipeline.features.authoring.report import freeze_report

    return finish(api.renumber(suite, onto=onto), as_json, freeze_report)


@app.command()
def tag(version: Version, as_json: Json = False) -> int:
    """Give a committed snapshot a git tag."""
    return finish(api.tag(version), as_json)


@app.command()
def schema(
    kind: Annotated[str | None, typer.Argument(metavar="[suite|systems]")] = None,
    write: Annotated[bool, typer.Option("--write", help="Save them in datasets/.schemas/, for editors.")] = False,
    as_json: Json = False,
) -> int:
    """Print the JSON Schema of suite.yaml or systems.yaml."""
    from eval_pipeline.features.authoring.schema import schema_comment

    result = api.schema(kind or (None if write else "suite"), write=write)
    if not (write or as_json):
        print(json.dumps(*result.schemas.values(), indent=1))
        return 0
    lines = [f"Wrote {' and '.join(result.written)}."]
    for name in result.schemas:
        lines.append(f"An editor finds {name}.yaml's by this first line:\n{schema_comment(name).rstrip()}")
    return finish(result, as_json, lambda _: [*lines])
