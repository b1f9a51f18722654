"""`history` and `show`: what was known and decided, and when."""

import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from eval_pipeline.api.history import RUN_ID, History, suite_of_run
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.manifest import DRAFT
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.governance.decisions import (
    KINDS,
    Activation,
    Approval,
    Baseline,
    Break,
    Decision,
    Release,
    Waiver,
    heads,
    kind_of,
)
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.rulings import CaseHistory, CaseLabel, Event, HistoryResult, Shown, TrendRow
from eval_pipeline.store.records import Bridge, Run


def _moment(as_of: str | datetime.date | None) -> str:
    """The last moment that counts, as records write it. A date means the end of that day, in UTC."""
    if as_of is None:
        return "9999"
    text = str(as_of)
    try:
        moment = datetime.datetime.fromisoformat(text if len(text) > 10 else f"{text}T23:59:59.999999")
        moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise EvalError(f"--as-of '{text}' is not a date. Write it like 2026-03-31 or 2026-03-31T14:00.") from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def _only_suite(project: Project, name: str | None) -> Suite:
    names = project.suite_names()
    if name is None and len(names) != 1:
        raise EvalError(f"Name a suite. This repository has: {', '.join(names) or 'none'}.")
    return project.suite(name or names[0])


def history(
    suite: str | None = None, *, as_of: str | datetime.date | None = None, project: Where = None
) -> HistoryResult:
    """A suite's versions, decisions and scores, as they stood at the end of the day `as_of` or now."""
    found, until = _only_suite(Project.find(project), suite), _moment(as_of)
    line = [manifest for manifest in found.line if manifest.created_at <= until]
    decisions = [decision for kind in KINDS for decision in found.decisions.all(kind) if decision.at <= until]
    events = [
        Event(
            at=m.created_at,
            what="freeze",
            version=m.version,
            by=m.author,
            detail=f"{m.change_class or 'first'}: {m.reason}",
        )
        for m in line
    ]
    events += [Event(at=d.at, what=kind_of(d), version=d.version, by=d.by, detail=_detail(d)) for d in decisions]
    activations = heads([decision for decision in decisions if isinstance(decision, Activation)])
    baselines = heads([decision for decision in decisions if isinstance(decision, Baseline | Break)])
    active = found.by_digest(activations[-1].digest) if activations else found.load(line[0]) if line else None
    runs = [run for run in History(found, until=until).runs if run.whole and run.version != DRAFT]
    rows = [row for run in runs for row in _trend(found.store.get(Run, found.name, run.id), active)]
    return HistoryResult(
        suite=found.name,
        as_of=None if as_of is None else until,
        active=active.version if active else None,
        baseline=next((_detail(b) for b in baselines if isinstance(b, Baseline)), None),
        events=sorted(events, key=lambda event: event.at),
        rows=sorted(rows, key=lambda row: row.at),
        ranges=active.ranges if active else {},
    )


def _trend(run: Run, active: Contract | None) -> list[TrendRow]:
    """A score is dated by its outputs, so that scoring them again does not move it along the trend."""
    alike = active and run.fingerprint == active.manifest.fingerprint
    return [
        TrendRow(
            at=run.drawn_at,
            run=run.id,
            version=run.version,
            system=run.system,
            metric=row.metric,
            estimate=row.estimate,
            lower=row.lower,
            upper=row.upper,
            label="not_comparable" if not alike else "restated" if run.kind == "restated" else "direct",
        )
        for row in run.rows
        if row.slice == ALL
    ]


def _detail(decision: Decision) -> str:
    match decision:
        case Baseline(restated_from=origin):
            how = f"restated from {origin}" if origin else decision.reason
            return f"{decision.name}, {decision.measured.run.id}{', provisional' * decision.provisional}: {how}"
        case Activation():
            return f"from {decision.previous}" + (f", with {decision.bridge}" if decision.bridge else "")
        case Waiver():
            owned = f"owned by {decision.owner} until {decision.expires}"
            return f"{decision.slice} of {decision.run}, {owned}: {decision.reason}"
        case Release():
            return f"{decision.name} {decision.decision}: {decision.candidate.run.system}, {decision.candidate.run.id}"
        case Break():
            return decision.reason
        case Approval():
            return f"as {decision.change_class}"
    return ""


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
    found, until = _only_suite(Project.find(project), suite), _moment(as_of)
    approvals = [approval for approval in found.decisions.all(Approval) if approval.at <= until]
    releases = [release for release in found.decisions.all(Release) if release.at <= until]
    # Decisions bring their runs with them, so a fresh clone knows those too.
    cited = [b.measured.run for b in found.decisions.all(Baseline) if b.at <= until]
    known = {run.id: run for run in (*cited, *(r.candidate.run for r in releases), *History(found, until=until).runs)}
    runs = sorted(known.values(), key=lambda run: run.created_at)
    rows: list[CaseLabel] = []
    state: _State | None = None
    for manifest in (manifest for manifest in found.line if manifest.created_at <= until):
        cases = found.load(manifest).cases
        (place,) = cells.positions(cells.texts([case]), cases.id)
        before = state
        state = None if place < 0 else _State(cases.input_hash[place].as_py(), cases.reference_text[place].as_py())
        if state != before:
            own = manifest.proposal.case_reasons.get(case) if manifest.proposal else None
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
                    reason=own or manifest.reason,
                    reviewers=[approval.by for approval in approvals if approval.digest == manifest.digest],
                    runs=[],
                    releases=[],
                )
            )
        if state:
            for run in (run for run in runs if run.digest == manifest.digest):
                if run.whole or place in found.store.chosen_cases(found.store.get(Run, found.name, run.id), cases):
                    rows[-1].runs.append(run.id)
            rows[-1].releases += [r.name for r in releases if r.candidate.run.digest == manifest.digest]
    if not rows:
        raise EvalError(f"No version of {found.name} has a case '{case}'. Check the id.")
    return CaseHistory(suite=found.name, case=case, rows=rows)


def show(name: str, *, project: Where = None) -> Shown:
    """One record: a snapshot, a run, a bridge by its id, a release by its name, or any decision by its id or file."""
    found = Project.find(project)
    suites = [found.suite(suite) for suite in found.suite_names()]
    owner, _, rest = name.partition("/")
    matches: list[tuple[str, Any]] = []
    for suite in suites:
        for decision in (decision for kind in KINDS for decision in suite.decisions.all(kind)):
            called = isinstance(decision, Release) and name in (decision.name, f"{suite.name}/{decision.name}")
            filed = Path(name).name.removesuffix(".json") == suite.decisions.path(decision).stem
            if called or filed or (len(name) >= 8 and decision.id.startswith(name)):
                matches.append((kind_of(decision), decision))
        if name.startswith("bridge-") and name in suite.store.ids(Bridge, suite.name):
            matches.append(("bridge", suite.store.get(Bridge, suite.name, name).result))
    if len(matches) > 1:
        raise EvalError(f"Several records are called {name}. Write SUITE/NAME, or more of the id.")
    if not matches and (rest or RUN_ID.fullmatch(name)):
        matches.append(("run", History(suite_of_run(found, name)).find(name).run))
    if not matches and owner.partition("@")[0] in found.suite_names():
        matches.append(("snapshot", found.suite(name).contract(name).manifest))
    if not matches:
        raise EvalError(f"Nothing is called '{name}'. Give SUITE@VERSION, a run, a bridge's id or a release's name.")
    return Shown(kind=matches[0][0], record=msgspec.to_builtins(matches[0][1]))
