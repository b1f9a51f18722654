"""The text reports of `activate`, `bless`, `waive` and `release`."""

from typing import Any

import msgspec

from eval_pipeline.core.common.cells import encode_value
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.project.abridged_tables import omission
from eval_pipeline.core.project.decisions import CommittedRun, Release, Waiver
from eval_pipeline.core.render.document import Document, Heading, facts, table
from eval_pipeline.core.render.numbers import Scale, minute, scales_of
from eval_pipeline.core.results.releases import ActivateResult, BlessResult, WaiveResult
from eval_pipeline.core.runs.report import score_tables
from eval_pipeline.features.bridges.report import bridge_report
from eval_pipeline.features.calibration.report import calibration_report
from eval_pipeline.features.releases.gate_report import attempts_table, gate_tables
from eval_pipeline.features.releases.gate_wording import carried_note

_MOST_REVIEWED = 20
_NO_OUTPUTS = "No bridge was run, since the baseline's outputs were not graded again."
_BASELINE = {
    "none": "There is no baseline yet.",
    "unchanged": "The baseline's scores stand as they are.",
    "restated": "The baseline was restated: its own outputs were scored again.",
    "carried": "",
    "break": 'The baseline ends here. Name a new one: eval-pipeline bless RUN --reason "…"',
}


def _commit(commit: str | None, dirty: bool | None = False) -> str:
    return f"commit {commit[:12]}{' with uncommitted changes' * bool(dirty)}" if commit else "no commit"


def activate_report(result: ActivateResult) -> Document:
    name = f"{result.suite}@{result.version}"
    notes = [*result.notes, *([carried_note(result.carried, name)] if result.carried else [])]
    if result.path is None:
        return ["\n".join([f"{name} is active already.", *notes])]
    lines = [*filter(None, [_BASELINE[result.baseline]]), *notes, f"Commit {result.path}."]
    if result.evidence == "bridge" and not result.bridge:
        is_carried = result.baseline == "carried"
        lines.insert(0, _NO_OUTPUTS if is_carried else "No system has run, so there was nothing to bridge.")
    lines[:0] = [
        f"The judge '{judge}' is new or changed, and was not tested against people's labels. To measure it: "
        f"eval-pipeline calibrate {name} --grader {judge}"
        for judge in result.uncalibrated
    ]
    lines[:0] = [f"Under an exception by {exception.by}, {exception.summary}" for exception in result.exceptions]
    if result.rerun:
        lines += [
            "These candidates were scored under the old version, and must be run again:",
            *(f"  {c}" for c in result.rerun),
        ]
    title = Heading(f"{name} is now active ({result.change_class or 'no change'}, from {result.previous})")
    if result.previous == result.version and result.baseline in ("restated", "carried"):
        title = Heading(f"The baseline is now restated under {name}")
    calibrated = [block for calibration in result.calibrations for block in calibration_report(calibration)]
    return [*calibrated, *(bridge_report(result.bridge) if result.bridge else []), title, "\n".join(lines)]


def bless_report(result: BlessResult) -> Document:
    start, end = map(minute, result.window)
    # An imported or restated run is stored long after its outputs were made.
    when = f"measured {start} UTC" if start == end else f"begun {start} UTC and stored {end}"
    step = f"Next: eval-pipeline run {result.suite} --system NAME --gate"
    return [
        Heading(f"The {'provisional ' * result.provisional}baseline of {result.suite} is now {result.name}"),
        f"{result.run} under {result.version}, {_commit(result.commit)}, {when}."
        + f" Its noise was measured in {result.draws} draws; the table shows the first." * (result.draws > 1),
        *score_tables(result.rows, scales_of(result)),
        "\n".join(
            [f"Commit {result.path}{', which now holds its outputs' * result.with_outputs}.", *(result.notes or [step])]
        ),
    ]


def waive_report(result: WaiveResult) -> Document:
    what = f"{_waived(result)} of {result.run}"
    return [f"{result.owner} owns an exception for {what}, until {result.expires}.\nCommit {result.path}."]


def _waived(waiver: Waiver | WaiveResult) -> str:
    return f"{waiver.metric} on {waiver.slice}" if waiver.metric else waiver.slice


def _who(measured: CommittedRun) -> str:
    return f"{measured.run.system}, {measured.run.id}, {_commit(measured.draw.commit, measured.draw.dirty)}"


def release_report(record: dict[str, Any]) -> Document:
    release = msgspec.convert(record, Release)
    baseline, activation, reviewed = release.baseline, release.activation, release.reviewed_disagreements
    bridge, fingerprint = "none: the first version", release.fingerprint[:12]
    if activation:
        labels = ", ".join(dict.fromkeys(row.label for row in activation.labels if row.slice == "all"))
        bridge = (
            f"from {activation.bridged_from}, {activation.bridge}: {labels}" if activation.bridge else "none was run"
        )
    measured_under = f", measured under {baseline.measured.run.version}" if baseline and baseline.carried else ""
    run = release.candidate.run
    errors = max(row.system_error for row in run.rows)
    about = [
        ("cases", f"{run.unscored:,} unscored, and {counted(errors, 'system error')}"),
        ("decided by", f"{release.by}, {minute(release.at)} UTC"),
        ("reason", release.reason),
        ("gate", f"{release.verdict}. {release.summary}" if release.summary else release.verdict),
        ("claim", release.claim),
        ("contract", f"{release.suite}@{release.version}, digest {release.digest[:12]}, fingerprint {fingerprint}"),
        ("bridge", bridge),
        ("candidate", _who(release.candidate)),
        ("  settings", encode_value(release.candidate.draw.definition)),
        ("baseline", _who(baseline.measured) + measured_under if baseline else "none"),
        ("  settings", encode_value(baseline.measured.draw.definition) if baseline else ""),
        *(("exception", f"{_waived(w)}, owned by {w.owner} until {w.expires}: {w.reason}") for w in release.exceptions),
        *(("exception", f"by {e.by}, {e.summary}") for e in (activation.exceptions if activation else [])),
        *(("follow-up", row.follow_up) for row in release.rows if row.follow_up),
        *(("reviewed", f"{r.id} by {r.reviewer}: {r.note}") for r in reviewed[:_MOST_REVIEWED]),
        ("reviewed", f"and {more:,} more, in the record" if (more := len(reviewed) - _MOST_REVIEWED) > 0 else ""),
        *(("note", note) for note in release.notes),
    ]
    metrics = msgspec.convert(release.settings, SuiteSpec).all_metrics
    counts = [
        (
            c.metric,
            c.slice,
            f"{c.passed:,}",
            f"{c.failed:,}",
            *(f"{n:,}" if n else "" for n in (c.system_error, c.unscored)),
        )
        for c in release.categories
    ]
    return [
        Heading(f"{release.name}: {release.decision.upper()}"),
        *facts(about),
        *gate_tables(release.rows, {name: Scale(one.range, one.unit) for name, one in metrics.items()}),
        *table(["metric", "slice", "passed", "failed", "of which errors", "unscored"], counts, "llrrrr"),
        *attempts_table(release.attempts),
        *_more_rows(release),
    ]


def _more_rows(release: Release) -> Document:
    if not omission(release.left_out, "categories"):
        return []
    command = f"eval-pipeline show {argument(f'{release.suite}/{release.name}')} --json"
    return [f"These tables leave out most slices. All are in: {command}"]
