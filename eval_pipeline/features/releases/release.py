"""The `release` verb, which writes the release record, and `waive`, which records an exception for it."""

import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, require_known, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.spec import require_name
from eval_pipeline.core.project.decisions import Release, Reviewed, Waiver
from eval_pipeline.core.project.error_redaction import showing_errors
from eval_pipeline.core.project.project import Project, Where
from eval_pipeline.core.results.releases import ADDED, GateRow, ReleaseResult, WaiveResult
from eval_pipeline.core.runs.history import History, suite_of_run
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.measurements import at_baseline_prices
from eval_pipeline.core.runs.run_to_gate import current_run
from eval_pipeline.core.tables.reader import read_table
from eval_pipeline.features.calibration.review_status import reviewed_disagreements
from eval_pipeline.features.releases.abridge import ReleaseTables, categories
from eval_pipeline.features.releases.baselines import commit_run, require_approved_run
from eval_pipeline.features.releases.gate import GateOutcome, gate_run, today, valid_waivers

WAIVER_DAYS = 30


def waive(
    run: str,
    *,
    slice: str,
    owner: str,
    reason: str,
    metric: str | None = None,
    expires: str | datetime.date | None = None,
    by: str | None = None,
    project: Where = None,
) -> WaiveResult:
    """Record an exception for one slice of one run, until the end of the day `expires` (in 30 days by default)."""
    suite = suite_of_run(Project.find(project), run)
    loaded = current_run(History(suite), run)
    contract = loaded.contract
    require_approved_run(loaded, "have exceptions")
    _require_whole(loaded)
    if not (owner.strip() and reason.strip()):
        raise PlainError("An exception needs an --owner and a --reason. Fill both in.")
    require_known(contract.name, "slice", slice, [*contract.manifest.slices, ADDED])
    require_known(contract.name, "metric", metric, contract.metrics)
    try:
        day = datetime.date.fromisoformat(str(expires or today())) + datetime.timedelta(0 if expires else WAIVER_DAYS)
    except ValueError:
        raise PlainError(f"--expires '{expires}' is not a date. Write it like {today()}.") from None
    if day.isoformat() < today():
        raise PlainError(f"--expires {day} is in the past. Give the last day on which the exception holds.")
    fields: dict[str, Any] = {
        "run": loaded.run.id,
        "slice": slice,
        "owner": owner.strip(),
        "reason": reason.strip(),
        "expires": day.isoformat(),
    }
    person = suite.project.person(by, otherwise=owner)
    waiver = suite.decisions.record(Waiver(**suite.decision_fields(contract, person), **fields, metric=metric))
    where = {"id": waiver.id, "path": shown(suite.decisions.path(waiver)), "suite": suite.name}
    return WaiveResult(**where, **fields, version=waiver.version, digest=waiver.digest, metric=metric)


def release(
    run: str,
    *,
    name: str,
    reject: bool = False,
    reason: str | None = None,
    reviewed: Path | str | None = None,
    by: str | None = None,
    project: Where = None,
) -> ReleaseResult:
    """Write the release record, if the gate and the exceptions allow it; or with `reject`, a rejection.

    `reviewed` is a table of disagreements that people looked at: `id`, `note` and, optionally, `reviewer`.
    """
    suite = suite_of_run(Project.find(project), run)
    history = History(suite)
    candidate, person = current_run(history, run), suite.project.person(by)
    require_name(name, "release")
    if reject and not (reason or "").strip():
        raise PlainError("A rejection needs a --reason.")
    _require_whole(candidate)
    gated = gate_run(history, candidate, 0)
    if not reject:
        _require_clear(gated)
    gate = gated.result
    contract = suite.load(suite.active)
    disagreements = [*_read_reviewed(reviewed, candidate.contract, person), *reviewed_disagreements(candidate)]
    with suite.deciding():
        earlier = suite.decisions.all(Release)
        if any(other.name.casefold() == name.casefold() for other in earlier):
            raise PlainError(
                f"{suite.name} already has a record called {name}, and records never change. Choose another name."
            )
        notes = [*gate.notes, *([f"Not comparable: {gate.reason}"] if gate.reason else [])]
        notes += [
            f"These outputs were {other.decision} before, as {other.name}."
            for other in earlier
            if other.candidate.run.draw == candidate.run.draw
        ]
        record = Release(
            **suite.decision_fields(contract, person),
            name=name,
            decision="rejected" if reject else "released",
            reason=(reason or "").strip() or None,
            verdict=gate.verdict,
            claim=gate.claim,
            summary=gate.summary,
            fingerprint=contract.manifest.fingerprint,
            components=contract.manifest.components,
            settings=contract.manifest.settings,
            candidate=commit_run(at_baseline_prices(candidate), gated.further),
            baseline=suite.baseline,
            activation=next(iter(suite.activation_heads), None),
            rows=gate.rows,
            categories=categories(candidate),
            attempts=gate.attempts,
            exceptions=valid_waivers(suite, candidate.run.id, today()),
            reviewed_disagreements=disagreements,
            notes=notes,
            exposures=[exposure.id for exposure in gated.exposures],
        )
        tables = ReleaseTables(suite, record)
        record.id = suite.decisions.record(tables.abridged()).id
    return release_result(tables.filled(record.rows, record.categories), suite.decisions.path(record))


def release_result(record: Release, path: Path) -> ReleaseResult:
    shared = {name: getattr(record, name) for name in ReleaseResult.__struct_fields__ if hasattr(record, name)}
    return ReleaseResult(**shared, path=shown(path), record=msgspec.to_builtins(record))


def _require_whole(loaded: LoadedRun) -> None:
    if not loaded.run.whole:
        raise PlainError(f"{loaded.run.id} covers only part of the suite, and can never release. Run the whole.")


def _require_clear(gated: GateOutcome) -> None:
    gate = gated.result
    run = gate.candidate.run
    refusal = f"{run} cannot be released"

    def remedy(name: str) -> str:
        return (
            f'To accept that: eval-pipeline waive {run} --slice {argument(name)} --owner NAME --reason "…". '
            "To record a rejection, pass --reject."
        )

    if gate.verdict == "not_comparable":
        why = gate.reason or next(f"on {r.slice}, {r.why}" for r in gate.rows if r.blocks and r.verdict == gate.verdict)
        raise PlainError(f"{refusal}, and no exception can change that. It is not comparable with the baseline: {why}")
    if unfinished := [row for row in gate.rows if row.blocks and row.candidate is None]:
        raise PlainError(
            f"{refusal}: {_listed(unfinished)}. No exception covers a slice with unscored cases. Fix the cause and "
            "run it again, or pass --reject."
        )
    if blocking := [row for row in gate.rows if row.blocks and not row.waived_by]:
        raise PlainError(f"{refusal}: {_listed(blocking)}. {remedy(blocking[0].slice)}")
    if gated.unexcused:
        attempt = gated.unexcused[0][0]
        rows = [row for other, row in gated.unexcused if other is attempt]
        raise PlainError(
            f"{refusal}: another attempt of the same system, {attempt.run}, did not pass: {_listed(rows)}. Rerunning "
            f"until it passes is no evidence. {remedy(rows[0].slice)}"
        )


def _listed(rows: list[GateRow]) -> str:
    return some([f"{row.metric} on {row.slice} ({row.verdict}: {row.why})" for row in rows], 5)


@showing_errors()
def _read_reviewed(file: Path | str | None, contract: Contract, person: str) -> list[Reviewed]:
    if file is None:
        return []
    table = read_table(Path.cwd(), str(file), ["id", "note"])
    ids = table.ids(table.require("id", "a header"))
    if len(strays := np.flatnonzero(cells.positions(ids, contract.cases.id) < 0)):
        raise PlainError(f"{table.where(strays[0])}: {contract.name} has no case '{ids[strays[0]]}'. Check the id.")
    notes = cells.as_text(table.columns[table.require("note", "a header")]).to_pylist()
    column = table.find("reviewer")
    reviewers = cells.as_text(table.columns[column]).to_pylist() if column else [""] * len(table)
    return [
        Reviewed(case, note, who or person) for case, note, who in zip(ids.to_pylist(), notes, reviewers, strict=True)
    ]
