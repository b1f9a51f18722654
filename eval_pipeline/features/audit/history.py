"""`history`: a suite's versions, decisions and scores over time or, with `--case`, one case's labels."""

import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.project import decisions as kinds
from eval_pipeline.core.project.decisions import KINDS, Activation, Baseline, Break, Decision, heads, kind_of
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.audit import CaseHistory, CaseLabel, Event, HistoryResult, TrendRow
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.store.records import Run
from eval_pipeline.features.audit.trends import Trend, cited_runs

_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet")
ALWAYS = "9999"


def history(
    suite: str | None = None,
    *,
    as_of: str | datetime.date | None = None,
    slices: bool = False,
    out: Path | str | None = None,
    project: Where = None,
) -> HistoryResult:
    """A suite's versions, decisions and scores, as they stood at the end of the day `as_of` or now.

    `slices` adds the scores of every slice. `out` also writes the scores as CSV, TSV, XLSX or Parquet.
    """
    if out is not None and (Path(out).suffix.lower() not in _FORMATS or Path(out).is_dir()):
        raise PlainError(f"--out {out} cannot hold a table. Name a file that ends in one of: {', '.join(_FORMATS)}")
    result = history_of(_only_suite(Project.find(project), suite), _last_moment(as_of), slices=slices)
    if out is not None:
        _export(result.rows, Path(out))
        result.path = shown(Path(out))
    return result


def history_of(suite: Suite, until: str = ALWAYS, *, slices: bool = False) -> HistoryResult:
    versions = [manifest for manifest in suite.versions if manifest.created_at <= until]
    decisions = [decision for kind in KINDS for decision in suite.decisions.all(kind) if decision.at <= until]
    events = []
    for manifest in versions:
        at, detail = manifest.created_at, f"{manifest.change_class or 'first'}: {manifest.reason}"
        events.append(Event(at=at, what="freeze", version=manifest.version, by=manifest.author, detail=detail))
    for decision in decisions:
        what, detail = kind_of(decision), _detail(decision)
        events.append(Event(at=decision.at, what=what, version=decision.version, by=decision.by, detail=detail))
    events += _grader_exceptions([decision for decision in decisions if isinstance(decision, Activation)])
    activations = heads([decision for decision in decisions if isinstance(decision, Activation)])
    baselines = heads([decision for decision in decisions if isinstance(decision, Baseline | Break)])
    active = suite.by_digest(activations[-1].digest) if activations else suite.load(versions[0]) if versions else None
    return HistoryResult(
        suite=suite.name,
        as_of=None if until == ALWAYS else until,
        active=active.version if active else None,
        baseline=next((_detail(head) for head in baselines if isinstance(head, Baseline)), None),
        events=sorted(events, key=lambda event: event.at),
        rows=Trend(suite, active, until, slices=slices).rows() if active else [],
        ranges=active.ranges if active else {},
        units=active.units if active else {},
    )


def _grader_exceptions(activations: list[Activation]) -> list[Event]:
    """Each is dated by the activation that first recorded it. Later ones repeat it while its grader is in use."""
    events: dict[tuple[str, str], Event] = {}
    for activation in activations:
        for exception in activation.exceptions:
            by, detail = exception.by, exception.summary
            event = Event(at=activation.at, what="exception", version=activation.version, by=by, detail=detail)
            events.setdefault((by, detail), event)
    return list(events.values())


def _detail(decision: Decision) -> str:
    match decision:
        case Baseline(restated_from=origin):
            restated = "restated" if origin == decision.version else f"restated from {origin}"
            how = restated if origin else decision.reason
            if decision.carried:
                is_regraded = decision.measured.run.version == decision.version
                how = f"partly {how}" if is_regraded else f"scores carried over from {origin}"
            return f"{decision.name}, {decision.measured.run.id}{', provisional' * decision.provisional}: {how}"
        case Activation():
            return f"from {decision.previous}" + (f", with {decision.bridge}" if decision.bridge else "")
        case kinds.Waiver():
            owned = f"owned by {decision.owner} until {decision.expires}"
            return f"{decision.slice} of {decision.run}, {owned}: {decision.reason}"
        case kinds.Release():
            return f"{decision.name} {decision.decision}: {decision.candidate.run.system}, {decision.candidate.run.id}"
        case Break():
            return decision.reason
        case kinds.Approval():
            return f"as {decision.change_class}"
        case kinds.Calibration() | kinds.Exposure() | kinds.Erasure():
            return decision.summary
    return ""


def _export(rows: list[TrendRow], path: Path) -> None:
    fields = msgspec.structs.fields(TrendRow)
    columns = {field.name: [getattr(row, field.name) for row in rows] for field in fields}
    if path.suffix.lower() != ".parquet":
        from eval_pipeline.core.tables.write_xlsx import write_sheet

        write_sheet(path, columns)
        return
    import pyarrow.parquet as pq

    # With an explicit schema, an empty column has the type that it would have with values.
    numbers = {int: pa.int64(), float: pa.float64(), float | None: pa.float64()}
    table = pa.table(columns, pa.schema({field.name: numbers.get(field.type, pa.string()) for field in fields}))
    sink = pa.BufferOutputStream()
    pq.write_table(table.set_column(0, "at", table["at"].cast(pa.timestamp("us", "UTC"))), sink)
    publish(path, memoryview(sink.getvalue()))


def _last_moment(as_of: str | datetime.date | None) -> str:
    """The last moment that counts, as records write it. A date means the end of that day, in UTC."""
    if as_of is None:
        return ALWAYS
    text = str(as_of)
    try:
        moment = datetime.datetime.fromisoformat(text if len(text) > 10 else f"{text}T23:59:59.999999")
        moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise PlainError(f"--as-of '{text}' is not a date. Write it like 2026-03-31 or 2026-03-31T14:00.") from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def _only_suite(project: Project, name: str | None) -> Suite:
    names = project.suite_names()
    if name is None and len(names) != 1:
        raise PlainError(f"Name a suite. This repository has: {', '.join(names) or 'none'}.")
    return project.suite(name or names[0])


class _State(NamedTuple):
    input: str
    reference: str


def _change(before: _State | None, after: _State | None) -> str:
    if before is None or after is None:
        return "added" if after else "removed"
    return "relabelled" if before.reference != after.reference else "edited"


def case_history(
    suite: str | None, case: str, *, as_of: str | datetime.date | None = None, project: Where = None
) -> CaseHistory:
    """A case's labels over time: who changed and reviewed each, and which runs and releases used it."""
    target, until = _only_suite(Project.find(project), suite), _last_moment(as_of)
    if target.is_holdout:
        raise PlainError(
            f"{target.name} is a holdout, so its history holds aggregates only. To see a case, and have that recorded, "
            f"use: eval-pipeline reveal {target.name} {argument(case)} --reason TEXT"
        )
    approvals = [approval for approval in target.decisions.all(kinds.Approval) if approval.at <= until]
    releases = [release for release in target.decisions.all(kinds.Release) if release.at <= until]
    cited_only = [cited.run for cited in cited_runs(target, until)]
    known = {run.id: run for run in (*cited_only, *History(target, until=until).runs)}
    runs = sorted(known.values(), key=lambda run: run.created_at)
    rows: list[CaseLabel] = []
    state: _State | None = None
    for manifest in (manifest for manifest in target.versions if manifest.created_at <= until):
        cases = target.load(manifest).cases
        (place,) = cells.positions(cells.texts([case]), cases.id)
        before = state
        state = None if place < 0 else _State(cases.input_hash[place].as_py(), cases.reference_text[place].as_py())
        if state != before:
            case_reason = manifest.proposal.case_reasons.get(case) if manifest.proposal else None
            if rows:
                rows[-1].until = manifest.version
            rows.append(
                CaseLabel(
                    version=manifest.version,
                    until=None,
                    change=_change(before, state),
                    reference=cells.decode_value(cases.reference[place].as_py()) if state else None,
                    at=manifest.created_at,
                    author=manifest.author,
                    reason=case_reason or manifest.reason,
                    reviewers=[approval.by for approval in approvals if approval.digest == manifest.digest],
                    runs=[],
                    releases=[],
                )
            )
        if state:
            for run in (run for run in runs if run.digest == manifest.digest):
                if run.whole or place in target.store.chosen_cases(target.store.get(Run, target.name, run.id), cases):
                    rows[-1].runs.append(run.id)
            decided = (release for release in releases if release.candidate.run.digest == manifest.digest)
            rows[-1].releases += [release.name for release in decided]
    if not rows:
        raise PlainError(f"No version of {target.name} has a case '{case}'. Check the id.")
    return CaseHistory(suite=target.name, case=case, rows=rows)
