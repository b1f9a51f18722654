"""The report on a comparison: the verdict first, then the split into causes, then the slices."""

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.render.comparison import flips, legend
from eval_pipeline.core.render.document import MOST_ROWS, Document, Heading, paragraph, table
from eval_pipeline.core.render.numbers import (
    Scale,
    baseline_score,
    covering,
    effective_size,
    price_lines,
    ratio_note,
    run_cost,
    scale_of,
)
from eval_pipeline.core.render.replies import reply_notes
from eval_pipeline.core.results.scoring import (
    CompareResult,
    CompareRow,
)
from eval_pipeline.features.importers.report import log_notes

CAUSES = {
    "removed": "cases were removed",
    "weights": "weights changed",
    "grader": "the grader changed",
    "reference": "references (labels) changed",
    "inputs": "inputs were edited",
    "environment": "the environment changed",
    "added": "cases were added",
    "unattributed": "cannot be told apart",
    "system": "the system changed",
}


def compare_report(result: CompareResult) -> Document:
    sides = (("baseline", result.baseline), ("candidate", result.candidate))
    named = [(role, s.system if result.logs else f"{result.suite}@{s.version}/{s.system}", s.run) for role, s in sides]
    document = table([], named, "lll")
    differs = [(entry.what, entry.detail) for entry in result.differs]
    document += (
        [Heading("What differs"), *table([], differs, "ll")] if differs else ["The suite and the system are the same."]
    )
    if result.logs and differs and all(what == "system" for what, _ in differs):
        document.append("The cases, references and scorers are the same, as far as the logs show.")
    document += [Heading("What is unknown"), "\n".join(result.unknown)] if result.unknown else []
    for metric in result.ranges:
        rows = [row for row in result.rows if row.metric == metric]
        scale = covering(scale_of(result, metric), *(row.baseline for row in rows))
        document += [Heading(f"{metric}: {verdict(rows[0], scale, metric in result.lower_is_better)}")]
        document += split(rows[0], result, scale) + _compared_slices(rows, scale, bool(result.carried_from))
        if result.logs and rows[0].improved is not None:
            moved = f"{counted(rows[0].improved, 'case')} improved, and {rows[0].regressed:,} regressed"
            document.append(moved + ", among those that both logs scored" * (rows[0].delta is None) + ".")
    notes = [*reply_notes(result.rows), *_cost_lines(result), *result.notes, *log_notes(result.logs)]
    return (
        document
        + legend([] if result.carried_from else result.rows)
        + flips(result, by_input=bool(result.logs))
        + paragraph(notes)
    )


def _cost_lines(result: CompareResult) -> list[str]:
    if not (result.prices and result.baseline_cost and result.candidate_cost):
        return []
    old, new = (
        f"{run_cost(cost)} for {counted(cost.calls, 'answer')}" if cost.calls else run_cost(cost)
        for cost in (result.baseline_cost, result.candidate_cost)
    )
    return [f"The baseline's cost is {old}, and the candidate's {new}.", *price_lines(result.prices)]


def verdict(row: CompareRow, scale: Scale, lower_is_better: bool) -> str:
    """The `all` row in a sentence."""
    if row.label == "not_comparable" or row.lower is None or row.upper is None:
        if row.baseline is None or row.candidate is None:
            return "NOT COMPARABLE."
        return (
            f"NOT COMPARABLE. {scale.score(row.baseline)} and {scale.score(row.candidate)} come from different rulers."
        )
    interval = f"95% interval {scale.change_interval(row.lower, row.upper)}"
    if row.label == "bridged":
        interval += ", estimated from the anchors"
    if row.delta is None:
        return f"some cases are unscored, so the difference is only bounded ({interval})."
    if row.lower <= 0 <= row.upper:
        return f"no clear difference between the systems: {scale.change(row.delta)} ({interval})."
    direction = "better" if (row.delta > 0) != lower_is_better else "worse"
    return f"the candidate is {scale.amount(row.delta)} {direction} ({interval}){ratio_note(row, 'at')}."


def split(row: CompareRow, result: CompareResult, scale: Scale) -> Document:
    """From the baseline's score to the candidate's, a line per cause."""
    if row.effects is None or row.label == "direct" or row.baseline is None:
        return []
    lines = [(f"baseline under {result.baseline.version}", scale.score(row.baseline), "")]
    for cause, text in CAUSES.items():
        interval = row.effect_intervals.get(cause)
        if (value := getattr(row.effects, cause)) or interval:
            lines.append((f"  {text}", scale.change(value), scale.change_interval(*interval) if interval else ""))
    lines.append((f"candidate under {result.candidate.version}", scale.score(row.candidate), ""))
    notes = [f"Not told apart because {row.unattributed_reason}"] if row.unattributed_reason else []
    if row.interaction:
        notes.append(f"Grader and references interact by {scale.change(row.interaction)}, shared evenly between them.")
    title = f"Why the score moved by {scale.change(row.raw)}"
    return [*table([title, "", "95% interval"], lines, "lrr"), *notes]


def _compared_slices(rows: list[CompareRow], scale: Scale, carried: bool) -> Document:
    if all(row.label == "not_comparable" for row in rows):
        return []
    if len(rows) > MOST_ROWS:  # the table will be cut, so the clear movements go first
        rows = [rows[0], *sorted(rows[1:], key=lambda row: -max(row.lower or 0, -(row.upper or 0), 0))]
    lines = [
        (
            *(row.slice, "carried" if carried and row.label == "direct" else row.label),
            *(f"{row.n:,}", effective_size(row.n, row.effective_families)),
            *map(scale.score, (baseline_score(row), row.candidate)),
            *(scale.change(row.delta), scale.change_interval(row.lower, row.upper)),
        )
        for row in rows
    ]
    header = ["slice", "label", "cases", "effective", "baseline", "candidate", "change", "95% interval"]
    return table(header, lines, "llrrrrrr")
