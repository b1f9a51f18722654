"""Commands on drafts and snapshots. Each imports its work only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.output import By, Json, Reason, finish, finish_plainly
from eval_pipeline.records.errors import EvalError

app = typer.Typer()
Suite = Annotated[str, typer.Argument(metavar="SUITE", show_default=False)]


def _pairs(entries: list[str] | None, option: str, form: str) -> dict[str, str]:
    if malformed := next((entry for entry in entries or () if "=" not in entry), None):
        raise EvalError(f"{option} '{malformed}' has no '='. Write {option} '{form}'.")
    return dict(entry.split("=", 1) for entry in entries or ())


@app.command()
def init(
    suite: Suite,
    source: Annotated[
        Path, typer.Option("--from", metavar="FILE", help="CSV, TSV, XLSX[#SHEET], JSONL, JSON or Parquet.")
    ],
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of ids.")] = None,
    input: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="What the system sees. Repeatable.")] = None,
    reference: Annotated[str | None, typer.Option(metavar="COLUMN", help="The right answers.")] = None,
    family: Annotated[str | None, typer.Option(metavar="COLUMN", help="What groups related cases.")] = None,
    decision: Annotated[str | None, typer.Option(metavar="TEXT", help="The question that the suite answers.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The file's encoding, if not UTF-8.")] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=MARK", help="Lists joined in one cell, as in 'answers=;'. Repeatable."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Replace an existing draft's cases, keeping their ids.")
    ] = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="This proposed match, or `all`, is the same case reworded.")
    ] = None,
    refuse: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="This proposed match, or `all`, is another case.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Start a suite from a spreadsheet or any file of cases, or update its draft from one."""
    from eval_pipeline.reports.versions import init_report

    separators = _pairs(split, "--split", "COLUMN=;")
    if update:
        from eval_pipeline.api.versions import updating
        from eval_pipeline.reports.updates import update_report

        if id or input or reference or family or decision:
            raise EvalError("--update takes the columns and the decision from suite.yaml. Change them there.")
        updated = updating.update(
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
        encoding=encoding,
    )
    return finish(result, as_json, init_report)


@app.command()
def status(suite: Annotated[str | None, typer.Argument(metavar="[SUITE]")] = None, as_json: Json = False) -> int:
    """Show the draft against the latest snapshot, and the next step."""
    from eval_pipeline.reports.versions import status_report

    return finish(api.status(suite), as_json, status_report)


@app.command()
def freeze(
    suite: Suite,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why this version exists.")],
    change_class: Annotated[
        str | None,
        typer.Option("--class", metavar="CLASS", help="metadata, correction, extension, refresh or redesign."),
    ] = None,
    by: By = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="ID=TEXT", help="One case's own reason. Repeatable.")
    ] = None,
    reasons: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of id and reason.")] = None,
    stage: Annotated[
        str | None, typer.Option(metavar="PART", help="Freeze only the data, or only the graders.")
    ] = None,
    direction: Annotated[str | None, typer.Option(metavar="WAY", help="Expected of scores: up, down or none.")] = None,
    compatibility: Annotated[str | None, typer.Option(metavar="LABEL", help="The label that you expect.")] = None,
    leakage: Annotated[str | None, typer.Option(metavar="TEXT", help="What was checked for leakage.")] = None,
    reannotation: Annotated[str | None, typer.Option(metavar="TEXT", help="What needs labelling again.")] = None,
    as_json: Json = False,
) -> int:
    """Snapshot the draft as a new, immutable version."""
    from eval_pipeline.reports.versions import freeze_report

    own = _pairs(case, "--case", "ID=the reason")
    stated = {"direction": direction, "compatibility": compatibility, "leakage": leakage, "reannotation": reannotation}
    claims = {name: value for name, value in stated.items() if value}
    result = api.freeze(
        suite,
        reason=reason,
        change_class=change_class,
        by=by,
        case_reasons=own,
        reasons_file=reasons,
        stage=stage,
        claims=claims,
    )
    return finish(result, as_json, freeze_report)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="SUITE@A")],
    new: Annotated[str, typer.Argument(metavar="SUITE@B")],
    as_json: Json = False,
) -> int:
    """List the cases and components that differ between two versions."""
    from eval_pipeline.reports.versions import diff_report

    return finish(api.diff(old, new), as_json, diff_report)


@app.command()
def approve(version: Annotated[str, typer.Argument(metavar="SUITE@V")], by: By = None, as_json: Json = False) -> int:
    """Confirm a version's change class, as someone other than its author."""
    from eval_pipeline.reports.versions import approve_report

    return finish(api.approve(version, by=by), as_json, approve_report)


@app.command()
def patch(
    suite: Suite,
    case: Annotated[str, typer.Argument(metavar="ID")],
    reason: Reason,
    reference: Annotated[str | None, typer.Option(metavar="VALUE", help="The right answer.")] = None,
    values: Annotated[list[str] | None, typer.Option("--set", metavar="COLUMN=VALUE", help="Repeatable.")] = None,
    as_json: Json = False,
) -> int:
    """Correct one case of the draft, with a reason."""
    changes = _pairs(values, "--set", "COLUMN=VALUE") | ({} if reference is None else {"reference": reference})
    return finish_plainly(api.patch(suite, case, changes, reason=reason), as_json)


@app.command()
def drop(
    suite: Suite, cases: Annotated[list[str], typer.Argument(metavar="ID...")], reason: Reason, as_json: Json = False
) -> int:
    """Remove cases from the draft, with a reason."""
    return finish_plainly(api.drop(suite, cases, reason=reason), as_json)


@app.command()
def renumber(
    suite: Suite,
    onto: Annotated[str, typer.Option(metavar="REVISION", help="The branch whose versions stay, such as origin/main.")],
    as_json: Json = False,
) -> int:
    """Freeze this branch's change again, after another branch took its version."""
    from eval_pipeline.reports.versions import freeze_report

    return finish(api.renumber(suite, onto=onto), as_json, freeze_report)


@app.command()
def tag(version: Annotated[str, typer.Argument(metavar="SUITE@V")], as_json: Json = False) -> int:
    """Give a committed snapshot a git tag."""
    return finish_plainly(api.tag(version), as_json)
