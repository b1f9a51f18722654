"""The text reports of `split` and `reveal`."""

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.common.transcripts import transcript_text
from eval_pipeline.core.render.document import Document, Heading, table
from eval_pipeline.core.results.holdouts import ExposureState, RevealResult, SplitResult


def exposure_lines(state: ExposureState) -> list[str]:
    if not state.exposed_cases:
        return [f"No case of {state.version} has been exposed."]
    lines = [
        f"Exposed: {state.exposed_families:,} of {state.families:,} families, with "
        f"{counted(state.exposed_cases, 'case')}. They no longer count as evidence for a release."
    ]
    if state.replenish:
        lines.append(f"It is time to replenish: add {state.replenish:,} or more fresh families.")
    return lines


def reveal_report(result: RevealResult) -> Document:
    document: Document = []
    for case in result.rows:
        facts = [("input", case.input), ("reference", case.reference), *case.metadata.items()]
        facts += [("output", transcript_text(output) or output) for output in case.outputs]
        facts += [
            (grade.metric, f"{'unscored' if grade.score is None else f'{grade.score:g}'} {grade.reason or ''}")
            for grade in case.grades
        ]
        lines = [f"{name}: {text_of(value)}" for name, value in facts if value is not None]
        document += [Heading(case.id), "\n".join(lines)]
    lines = [f"It is on record that {result.by} saw this. Commit {result.path}.", *exposure_lines(result.exposure)]
    return [*document, "\n".join([*lines, f"To put them to use in development: {result.next_step}"])]


def split_report(result: SplitResult) -> Document:
    rows = [(clipped(row.value, 40) or "(empty)", f"{row.development:,}", f"{row.holdout:,}") for row in result.rows]
    families = "1 family" if result.moved_families == 1 else f"{result.moved_families:,} families"
    moved = f"{counted(result.moved, 'case')} ({families})"
    return [
        Heading(f"Moved {moved} to {result.holdout}; {result.suite} keeps {result.kept:,}"),
        *(table(["", result.suite, result.holdout], rows, "lrr") if len(rows) <= 20 else ["The strata are in --json."]),
        "\n".join([*result.notes, f"Next: {result.next_step}"]),
    ]
