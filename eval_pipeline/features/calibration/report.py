"""The text reports of `calibrate`, `estimate` and the `review` verbs."""

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.common.text import argument, clipped
from eval_pipeline.core.render.document import Document, Heading, facts, paragraph, sentence, table
from eval_pipeline.core.render.numbers import PERCENT, Scale, calls_made, scales_of, spending_lines
from eval_pipeline.core.results.calibration import (
    AcceptanceRow,
    AnnotatorPair,
    CalibrationResult,
    Disagreement,
    EstimateResult,
    ImportedLabels,
    Rate,
    ReviewRow,
    ReviewStatus,
    SheetResult,
)
from eval_pipeline.core.runs.report import score_tables
from eval_pipeline.features.calibration.rules import ENOUGH_LABELS

MAX_SHOWN = 8


def _coefficient(value: float | None) -> str:
    return "" if value is None else f"{value:z.3f}"


def _rate(rate: Rate) -> str:
    return f"{PERCENT.score(rate.estimate)} ({PERCENT.interval(rate.lower, rate.upper)})" if rate.n else ""


def calibration_report(result: CalibrationResult) -> Document:
    whole = result.rows[0]
    agrees = f"agrees with people on {PERCENT.score(whole.agreement)}% of {counted(whole.n, 'output')}"
    lines = [f"Labels: {result.source}." + (f" It took {calls_made(result.calls)}." if result.calls.judge else "")]
    if whole.unscored:
        lines.append(
            f"The grader gave no verdict on {counted(whole.unscored, 'more output')}. The intervals allow for any."
        )
    rows = [
        (
            row.slice,
            f"{row.n:,}",
            _rate(Rate(n=row.n, estimate=row.agreement, lower=row.lower, upper=row.upper)),
            _coefficient(row.kappa),
            _rate(row.false_pass),
            _rate(row.false_fail),
            _coefficient(row.people.alpha),
        )
        for row in result.rows
    ]
    notes = [*result.notes, f"Commit {result.path}."] if result.path else result.notes
    kappa = "weighted kappa" if result.weighted else "kappa"
    header = ["slice", "outputs", "agreement %", kappa, "false pass %", "false fail %", "people's alpha"]
    return [
        Heading(f"'{result.grader}' of {result.suite}@{result.version} {agrees if whole.n else 'judged no output'}"),
        "\n".join([*lines, *spending_lines(result)]),
        *table(header, rows, "lrrrrrr"),
        "False passes are a share of what people failed, and false fails of what they passed. Intervals are at 95%.",
        *_confusion(result),
        *_pairs(result.pairs),
        *_outputs(counted(result.disagreement_count, "disagreement"), result.disagreements),
        *_outputs(f"{whole.unscored:,} without a verdict", result.unjudged),
        *_acceptance(result),
        *paragraph(notes),
    ]


def _confusion(result: CalibrationResult) -> Document:
    counts = {(cell.people, cell.grader): cell.count for cell in result.rows[0].confusion}
    levels = sorted({level for pair in counts for level in pair})
    rows = [(f"people {a:g}", *(f"{counts.get((a, b), 0):,}" for b in levels)) for a in levels]
    return table(["", *(f"grader {level:g}" for level in levels)], rows, "l" + "r" * len(levels))


def _pairs(pairs: list[AnnotatorPair]) -> Document:
    rows = [(f"{p.one}, {p.other}", f"{p.n:,}", PERCENT.score(p.agreement), _coefficient(p.kappa)) for p in pairs]
    return table(["between people", "outputs", "agreement %", "kappa"], rows[:MAX_SHOWN], "lrrr")


def _outputs(title: str, outputs: list[Disagreement]) -> Document:
    rows = [
        (
            *(row.id, *(clipped(text_of("" if v is None else v), 40) for v in (row.reference, row.output))),
            *(f"{row.people:g}", "" if row.grader is None else f"{row.grader:.3g}", clipped(row.reason or "", 60)),
        )
        for row in outputs[:MAX_SHOWN]
    ]
    more = f", the first {MAX_SHOWN} (more in --json)" if len(outputs) > MAX_SHOWN else ""
    header = ["case", "reference", "output", "people", "grader", "reason"]
    return [Heading(title + more), *table(header, rows, "lllrrl")] if rows else []


def shortfall(result: CalibrationResult) -> str:
    """Why a changed grader is not accepted, and what would help."""
    assert result.against
    if result.verdict == "worse":
        losses = [_loss(row) for row in result.against.rows if row.finding == "worse"]
        return f"'{result.grader}' is worse. {' '.join(losses)} Fix the grader."
    doubts = [_doubt(row, result.against.margin) for row in result.against.rows if row.finding != "holds"]
    if result.more_labels:
        counts = " and ".join(f"{count:,} more {labels}" for labels, count in result.more_labels.items())
        doubts.append(f"Label more outputs: about {counts} should settle it, if it is as good as the old grader.")
    return f"'{result.grader}' is undecided: it is not shown to be worse, nor to be as good. {' '.join(doubts)}"


def _among(row: AcceptanceRow) -> str:
    return f"the {counted(row.n, 'output')} that people {'passed' if row.labels == 'passes' else 'failed'}"


def _loss(row: AcceptanceRow) -> str:
    how = "harsher" if row.labels == "passes" else "kinder"
    return f"It is {how}: right on {PERCENT.score(row.new)}% of {_among(row)}, down from {PERCENT.score(row.old)}%."


def _doubt(row: AcceptanceRow, margin: float) -> str:
    if row.lower is None:
        return f"The labels have no {row.labels}. Label at least {ENOUGH_LABELS}."
    if row.delta is None:
        return f"Some of {_among(row)} lack a verdict. Have both graders score them."
    leaning = "it leans worse, and " if row.delta < 0 else ""
    loss, allowed = PERCENT.amount(-row.lower), PERCENT.amount(margin)
    return f"On {_among(row)}, {leaning}it may lose up to {loss}, where the margin is {allowed}."


def _acceptance(result: CalibrationResult) -> Document:
    if not (against := result.against):
        return []
    rows = [
        (
            *(row.labels, f"{row.n:,}", PERCENT.score(row.old), PERCENT.score(row.new), PERCENT.change(row.delta)),
            *(PERCENT.change_interval(row.lower, row.upper), row.finding),
        )
        for row in against.rows
    ]
    right_in = f"right in {against.version}", f"right in {result.version}"
    header = ["people's", "outputs", *right_in, "change", "95% interval", ""]
    held = f"It loses less than {PERCENT.amount(against.margin)} on each."
    why = held if against.accepted else shortfall(result)
    if result.exception:
        why += f" {result.exception.by} recorded an exception: {result.exception.reason}"
    verdict = "ACCEPTED" if against.accepted else f"{against.verdict.upper()}, NOT ACCEPTED"
    title = Heading(f"Against {against.version}: {verdict}")
    return [title, *table(header, rows, "lrrrrrl"), sentence(why)]


def estimate_report(result: EstimateResult) -> Document:
    scale, whole = Scale(result.range), result.rows[0]
    rows = [
        (
            *(row.slice, f"{row.n:,}", scale.score(row.raw), scale.interval(row.raw_lower, row.raw_upper)),
            *(f"{row.labelled:,}", scale.score_or_bounds(row.estimate, row.at_least, row.at_most)),
            scale.interval(row.lower, row.upper),
        )
        for row in result.rows
    ]
    by_grader = f"; '{result.grader}' gave {scale.score(whole.raw)}" if whole.raw is not None else ""
    return [
        Heading(f"People would have given {result.system} {rows[0][5]} (95% interval {rows[0][6]}){by_grader}"),
        f"{result.run} under {result.suite}@{result.version}, {scale.unit}.",
        *table(["slice", "cases", "grader", "95% interval", "sampled", "people", "95% interval"], rows, "lrrrrrr"),
        *result.notes,
    ]


def sheet_report(result: SheetResult) -> Document:
    written = [row for row in result.rows if row.path]
    if not written:
        more = " For more labels, ask for a larger --sample." if result.purpose == "sample" else ""
        return [f"No output is waiting for this, so no sheet was written.{more}"]
    lines = [
        f"Wrote {counted(row.outputs, 'output')} to {row.path}, under the rubric of {row.version}." for row in written
    ]
    who = "have it filled in" if result.purpose == "adjudication" else "give each person a copy"
    files = " ".join(argument(str(row.path)) for row in written)
    step = f"Next: {who}, then: eval-pipeline review import {files} --by NAME"
    return ["\n".join([*lines, *result.notes, step])]


def review_tables(rows: list[ReviewRow]) -> Document:
    document: Document = []
    for row in rows:
        twice = f"{row.people.n:,}, of which people disagree on {row.people.disputed:,}" if row.people.n else ""
        counts = {"adjudicated": row.adjudicated, "without an outcome": row.undecided, "corrections": row.corrections}
        about = [
            ("outputs", f"{row.outputs:,}, with {counted(row.labels, 'label')} by {some(row.annotators)}"),
            ("labelled twice or more", twice),
            ("people's alpha", _coefficient(row.people.alpha)),
            *((name, f"{count:,}") for name, count in counts.items() if count),
        ]
        title = Heading(f"People's labels for '{row.grader}', under the rubric of {row.version}")
        document += [title, *facts(about), *_pairs(row.pairs)]
    return document


def review_report(result: ReviewStatus) -> Document:
    if not result.rows:
        return ["There are no labels yet. Start with: eval-pipeline review export RUN --out FILE"]
    return review_tables(result.rows)


def import_report(result: ImportedLabels) -> Document:
    counts = {"corrected": result.corrected, "as they were": result.unchanged, "rows left empty": result.blank}
    others = [f"{count:,} {what}" for what, count in counts.items() if count]
    summary = ", ".join([f"{counted(result.added, 'label')} added", *others])
    document = [f"{summary}.", *review_tables(result.rows)]
    for run in result.runs:
        document += [
            f"{run.suite}@{run.version}/{run.system} is now {run.run}.",
            *score_tables(run.rows, scales_of(run)),
        ]
    return [*document, *result.notes]
