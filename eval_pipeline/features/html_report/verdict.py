"""Words the top of the report: what was decided, the gate's verdict, and what stands in the way. Each is said once."""

from dataclasses import dataclass, field, replace

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.render.numbers import scale_of
from eval_pipeline.core.render.replies import reply_notes
from eval_pipeline.core.results.releases import ADDED, GateResult, GateRow
from eval_pipeline.core.results.scoring import CompareRow
from eval_pipeline.features.html_report.report_data import ReportData
from eval_pipeline.features.releases.baselines import system_errors
from eval_pipeline.features.releases.gate_report import claim_line, gaps_line, has_fallen, outdated_line, why_sentence

TONES = {"pass": "good", "fail": "bad", "inconclusive": "unsure", "not_comparable": "unsure"}
MAX_NOTES = 5  # of one kind


@dataclass(frozen=True)
class Verdict:
    word: str
    tone: str
    sentence: str  # stands alone, as the command prints it
    metric: str  # the one to look at first
    notes: list[str] = field(default_factory=list)
    record: str = ""  # of the release, to follow the word
    headline: str = ""  # the sentence without what `explanation` says
    explanation: list[str] = field(default_factory=list)
    waivers: list[str] = field(default_factory=list)
    next_step: str | None = None
    basis: str = ""  # the gate's claim and draws


def verdict(data: ReportData) -> Verdict:
    """A release's decision, where there is one, comes before the gate's verdict."""
    measured = _measured(data)
    measured = replace(measured, headline=measured.headline or measured.sentence)
    run = data.run
    releases = [
        release
        for release in data.releases
        if run and (of := release.candidate.run)
        if (of.draw, of.system, of.fingerprint) == (run.draw, run.system, run.fingerprint)
    ]
    return _decided(measured, releases) if releases else measured


def _decided(measured: Verdict, releases: list[Release]) -> Verdict:
    *earlier, release = releases
    word, tone, how = release.decision.capitalize(), "good" if release.decision == "released" else "bad", ""
    if release.decision == "released" and release.exceptions:
        word, tone, how = "Released with exceptions", "unsure", f" with {counted(len(release.exceptions), 'exception')}"
    reasons = [release.reason] if release.reason else [waiver.reason for waiver in release.exceptions if how]
    why = clipped("; ".join(dict.fromkeys(reasons)), 300).removesuffix(".")
    headline = f"“{release.candidate.run.system}” was {release.decision}{how}{f': {why}' * bool(why)}."
    waivers = [
        f"Waived by {waiver.owner} until {waiver.expires}: {_place(waiver.metric, waiver.slice)}"
        + f" ({waiver.reason})" * bool(release.reason)
        + "."
        for waiver in release.exceptions
    ]
    return replace(
        measured,
        word=word,
        tone=tone,
        sentence=f"{headline} {measured.sentence}",
        headline=headline,
        record=_record(release),
        explanation=[" ".join([measured.headline, *measured.explanation])],
        waivers=waivers[:MAX_NOTES] + ["The other exceptions are under Releases."] * (len(waivers) > MAX_NOTES),
        notes=[*measured.notes, *(f"Earlier it was {one.decision} {_record(one)}." for one in earlier[-MAX_NOTES:])],
        next_step=None,
    )


def _record(release: Release) -> str:
    return f"as {release.name} by {release.by} on {release.at[:10]}"


def _place(metric: str | None, name: str) -> str:
    return f"{f'{metric} on ' * bool(metric)}{_slice(name)}"


def _slice(name: str) -> str:
    return {ALL: "the whole set", ADDED: "the added cases"}.get(name, name)


def _measured(data: ReportData) -> Verdict:
    contract, run, gate = data.contract, data.run, data.gate
    metric, next_run = next(iter(contract.ranges)), f"eval-pipeline run {contract.suite} --system NAME"
    if run is None:
        sentence = f"No system has been scored on the whole of {contract.name} yet."
        return Verdict("No runs", "none", sentence, metric, next_step=f"Score one: {next_run}")
    notes = _gaps(data)
    if gate and gate.rows:
        return _gated(data, gate, notes)
    notes += reply_notes(run.rows)
    if not data.has_candidate:
        sentence = f"“{run.system}” is the baseline and {_scores(data, metric)}."
        return Verdict("No candidate", "none", sentence, metric, notes, next_step=f"Score a candidate: {next_run}")
    if gate and gate.reason:
        sentence, reason = f"“{run.system}” cannot be compared with the baseline.", gate.reason
        explanation = [reason[0].upper() + reason[1:]]
        return Verdict("Not comparable", "unsure", sentence, metric, notes + _gate_notes(gate), explanation=explanation)
    why = "it cannot be gated yet" if data.baseline else "there is no baseline to compare it with"
    sentence = f"“{run.system}” {_scores(data, metric)}, and {why}."
    return Verdict("No verdict", "none", sentence, metric, notes, next_step=data.ungated)


def _gated(data: ReportData, gate: GateResult, gaps: list[str]) -> Verdict:
    blocking = sorted(
        (row for row in gate.rows if row.blocks),
        key=lambda row: (row.verdict != gate.verdict, row.slice != ALL, not row.required),  # as the summary chooses
    )
    whole = sorted((row for row in gate.rows if row.slice == ALL), key=lambda row: not row.required)
    lead = (blocking or whole)[0]
    claim, detail = _gate_sentence(data, gate, lead, blocking)
    is_gain = gate.verdict == "pass" and tone_of(data, lead) == "good"  # which the gate's summary does not tell
    sentence = f"{claim}{f': {detail}' * bool(detail)}."
    follow_ups = [f"Follow-up: {row.follow_up}." for row in gate.rows if row.follow_up][:MAX_NOTES]
    return Verdict(
        word=gate.verdict.replace("_", " ").capitalize() + " (quick tier)" * (gate.tier == "quick"),
        tone=TONES[gate.verdict],
        sentence=sentence,
        metric=lead.metric,
        notes=gaps
        + _obstacles(gate, blocking)
        + _fallen(gate)
        + reply_notes(gate.rows)
        + follow_ups
        + _gate_notes(gate),
        headline=sentence if is_gain else f"{claim}.",
        explanation=[*filter(None, [outdated_line(gate)]), gate.summary],
        waivers=_waived(blocking),
        next_step=gate.next_step,
        basis=claim_line(gate) + f" {gaps_line(gate)}" * (not gaps),
    )


def _gate_notes(gate: GateResult) -> list[str]:
    """Without the one that `outdated_line` tells more fully."""
    return [note for note in gate.notes if not (gate.rows and note.startswith(f"{gate.newest_approved} ("))]


def _gate_sentence(data: ReportData, gate: GateResult, lead: GateRow, blocking: list[GateRow]) -> tuple[str, str]:
    """The verdict, and its main reason."""
    system, several = f"“{gate.candidate.system}”", len(gate.ranges) > 1
    metrics = list(dict.fromkeys(row.metric for row in blocking if row.verdict == gate.verdict))
    where = " in ".join([lead.metric] * several + [_slice(lead.slice)] * (lead.slice != ALL))
    on = f" on {where}" if where else ""
    if len(metrics) > 1:
        on = f" on {some(metrics, 4)}" if len(metrics) > 4 else f" on {', '.join(metrics[:-1])} and {metrics[-1]}"
    of_lead = f"on {where}, " * (len(metrics) > 1)
    if gate.verdict == "not_comparable":
        return f"{system} cannot be compared with the baseline{on}", "their scores come from different tests"
    if gate.verdict == "pass" and gate.tier == "quick":
        return f"{system} passes the quick tier, which can never release", ""
    if gate.verdict == "pass":
        if not several:
            return f"{system} passes the gate", _movement(data, lead)
        gated = {row.metric for row in gate.rows if row.action != "report"}
        return f"{system} passes the gate" + f" on all {len(gated)} metrics" * (len(gated) == len(gate.ranges)), ""
    if gate.verdict == "fail":
        return f"{system} fails the gate{on}", of_lead + (_movement(data, lead) if lead.cause == "drop" else lead.why)
    if not lead.blocks:
        return f"{system} ran on only part of the suite, which can show a proven drop and nothing more", ""
    return f"{system} is not cleared{on}", of_lead + lead.why


def tone_of(data: ReportData, row: CompareRow) -> str:
    """Good or bad only where the interval leaves out zero."""
    if row.lower is None or row.upper is None or row.lower <= 0 <= row.upper or row.label == "bridged":
        return "none"
    return "good" if row.lower * data.contract.metrics[row.metric].sign > 0 else "bad"


def _movement(data: ReportData, row: GateRow) -> str:
    tone, scale = tone_of(data, row), scale_of(data.contract, row.metric)
    if tone == "none":
        return row.why if row.delta is None else "no clear difference from the baseline"
    amount = "" if row.delta is None else f"{scale.amount(row.delta)} "
    return f"it is {amount}{'better' if tone == 'good' else 'worse'} than the baseline"


def _scores(data: ReportData, metric: str) -> str:
    assert data.run
    row, scale = next(row for row in data.run.rows if row.metric == metric), scale_of(data.contract, metric)
    score = scale.score(row.estimate) or f"from {scale.interval(row.at_least, row.at_most)}"
    return f"scores {score}{'%' * scale.percent}" + f" on {metric}" * (len(data.contract.ranges) > 1)


def _where(rows: list[GateRow]) -> str:
    """These rows of one metric, as in "on the whole set and in 20 slices (a, b, c and 17 more)"."""
    names = [_slice(row.slice) for row in rows if row.slice != ALL]
    slices = f"in {names[0]}" if len(names) == 1 else f"in {len(names):,} slices ({some(names, 3)})"
    return " and ".join(["on the whole set"] * (len(names) < len(rows)) + [slices] * bool(names))


def _obstacles(gate: GateResult, blocking: list[GateRow]) -> list[str]:
    """A line for each metric and reason, unless the gate's summary gives the only one. Every metric has its say."""
    if len(blocking) == 1 and blocking[0].verdict != "not_comparable":
        (row,) = blocking
        return [f"Must pass, and failed: {some(row.failed_cases, 5)}."] * bool(row.failed_cases)
    causes: dict[str, dict[str, list[GateRow]]] = {}
    for row in blocking:
        causes.setdefault(row.metric, {}).setdefault(why_sentence(row), []).append(row)
    lines, most = [], max(MAX_NOTES // max(len(causes), 1), 1)
    for metric, by_reason in causes.items():
        for why, rows in list(by_reason.items())[:most]:
            if rows == blocking[:1] and len(causes) == 1 and why == f"{rows[0].why}.":
                continue  # the summary's own row
            where = _where(rows)
            lines.append(f"{f'{metric}, {where}' if len(gate.ranges) > 1 else where[0].upper() + where[1:]}: {why}")
    is_cut = any(len(by_reason) > most for by_reason in causes.values())
    return lines + ["The other obstacles are under Slices."] * is_cut


def _waived(blocking: list[GateRow]) -> list[str]:
    owners = dict.fromkeys(row.waived_by for row in blocking if row.waived_by)
    places = {owner: list(dict.fromkeys(row.slice for row in blocking if row.waived_by == owner)) for owner in owners}
    return [f"Waived by {owner}: {some([_place(None, name) for name in names], 3)}." for owner, names in places.items()]


def _fallen(gate: GateResult) -> list[str]:
    by_metric: dict[str, list[GateRow]] = {}
    for row in sorted(filter(has_fallen, gate.rows), key=lambda row: -abs(row.delta or 0)):
        by_metric.setdefault(row.metric, []).append(row)
    places = [f"on {metric}, " * (len(gate.ranges) > 1) + _where(rows) for metric, rows in by_metric.items()]
    return [f"It is worse by more than the margin {'; '.join(places)}. That does not block."] * bool(places)


def _gaps(data: ReportData) -> list[str]:
    """The cases on which the system failed, and those without a score."""
    assert data.run
    gate, notes = data.gate, []
    cases = gate.cases if gate else max(row.n for row in data.run.rows)
    if errors := system_errors(data.run):
        crashes = [problem for problem in data.problems if problem.status == "system_error"]
        commonest = max(crashes, key=lambda problem: problem.count, default=None)
        why = (
            f" {'Most often' if len(crashes) > 1 else 'The error'}: {clipped(commonest.reason, 200)}"
            if commonest
            else ""
        )
        notes.append(
            f"The system failed on {errors:,} of {counted(cases, 'case')}, and there gets the worst score.{why}"
        )
    if unscored := gate.unscored if gate else data.run.unscored:
        notes.append(f"{unscored:,} of {counted(cases, 'case')} unscored, so the score is only bounded.")
    return notes
