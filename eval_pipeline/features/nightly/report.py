"""The text report of `nightly`: what needs attention, then the scores."""

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.render.document import Document, Heading, paragraph, sentence, table
from eval_pipeline.core.render.numbers import calls_made, minute, scale_of, spending_lines
from eval_pipeline.core.results.nightly import NightResult


def findings(night: NightResult) -> dict[str, str]:
    """The night's judge drift and gate failures as sentences, keyed by what each is about."""
    by_kind = {}
    for drift in night.drift:
        if drift.drifted:
            scale, served = scale_of(night, drift.metric), ""
            if drift.served_before and drift.served_now and drift.served_before != drift.served_now:
                served = f" Its served model went from {some(drift.served_before)} to {some(drift.served_now)}."
            shift = scale.change(drift.delta) or "otherwise"
            by_kind[f"drift {drift.metric}"] = (
                f"judge drift. '{drift.metric}' now scores {drift.n} unchanged outputs {shift} "
                f"({scale.change_interval(drift.lower, drift.upper)}), so the judge has changed.{served}"
            )
    for gate in night.gates:
        if failed := [row for row in gate.obstacles if row.verdict == "fail"]:
            rows = []
            for row in failed:
                change = scale_of(night, row.metric).change(row.delta) or "bounded"
                rows.append(f"{row.metric} on {row.slice}, {row.why} ({change})")
            steady = night.drift and not (night.drifted or night.unfinished or night.unchecked)
            cause = " The judges show no drift, so the system has moved." if steady else ""
            by_kind[f"gate {gate.system}"] = f"the gate failed for {gate.system}: {some(rows, 5)}.{cause}"
    return by_kind


def night_report(night: NightResult) -> Document:
    ran = f", run late at {minute(night.at)} UTC" if night.late else ""
    verdicts = {gate.run: gate.verdict for gate in night.gates}
    scores = []
    for row in sorted(night.rows, key=lambda row: (row.system, row.metric)):
        scale = scale_of(night, row.metric)
        version = f"{row.version} (next)" if row.version == night.next_version else row.version
        figures = scale.score(row.estimate) or "unscored", scale.interval(row.lower, row.upper)
        scores.append((row.system, row.metric, version, *figures, verdicts.get(row.run, "")))
    drift = []
    for check in night.drift:
        scale = scale_of(night, check.metric)
        shift = scale.change(check.delta), scale.change_interval(check.lower, check.upper)
        state = "DRIFT" if check.drifted else "NOT CHECKED" if check.delta is None else "steady"
        drift.append((check.metric, f"{check.n:,}", f"{check.changed:,}", *shift, state))
    attention = [
        f"{gate.system}: {counted(gate.unscored, 'unscored case')} and {counted(gate.system_errors, 'system error')}."
        for gate in night.gates
    ]
    attention += [
        f"{gate.system}, under the claim {gate.claim}: {gate.summary}" for gate in night.gates if gate.summary
    ]
    attention += [sentence(text) for text in findings(night).values()]
    attention += [f"{gate.system} is not comparable: {gate.reason}" for gate in night.gates if gate.reason]
    if night.unfinished:
        attention.append("Some cases are unscored. The same night, run again, continues.")
    closing = [*spending_lines(night), *night.notes]
    if night.bundle:
        closing.append(f"Bundle, in the store: {night.bundle}")
    return [
        Heading(f"{night.suite}@{night.version}, night of {night.date}{ran} ({calls_made(night.calls)})"),
        *attention,
        *table(["system", "metric", "version", "score", "95% interval", "gate"], scores, "lllrrl"),
        *table(["judge, on old outputs", "cases", "changed", "shift", "95% interval", ""], drift, "lrrrrl"),
        *paragraph(closing),
    ]
