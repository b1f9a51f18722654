"""The text report of a run."""

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.contracts.environment import PACKAGE, SERVED_USER
from eval_pipeline.core.render.cases import case_cards
from eval_pipeline.core.render.document import Document, Heading, paragraph, table
from eval_pipeline.core.render.numbers import Scale, calls_made, effective_size, scales_of, spending_lines
from eval_pipeline.core.render.replies import reply_notes
from eval_pipeline.core.results.scoring import ConfusionMatrix, Panel, Problem, RunResult, ScoreRow

_STATUS = {
    "system_error": "system error, given the worst score",
    "grader_error": "grader error, unscored",
    "missing": "no output, unscored",
}
_NO_CLASS = "(no class)"
_WIDEST_MATRIX = 80  # characters


def _how(result: RunResult) -> list[str]:
    lines = [f"Sampling: {result.sampling}."]
    if result.seconds.get("p95", 0) >= 0.001:
        line = "Latency: median {median:.3g} s, 95th percentile {p95:.3g} s.".format(**result.seconds)
        has_failures = any(row.system_error for row in result.rows)
        lines.append(line + " A failed call counts as a time-out, or as `on_error`." * has_failures)
    served = {"system": result.served_models} | {
        name if name == SERVED_USER else f"grader {name}": m
        for name, m in result.judge_models.items()
        if not name.startswith(PACKAGE)
    }
    if named := [f"{who}: {', '.join(models)}" for who, models in served.items() if models]:
        lines.append(f"Served models: {'; '.join(named)}.")
    return lines


def panel_lines(panels: list[Panel]) -> list[str]:
    return [
        f"The members of '{panel.metric}' disagreed on {panel.split:,} of {counted(panel.outputs, 'output')} "
        f"({panel.disagreement:.1%}). Outvoted: {', '.join(f'{name} {n:,}' for name, n in panel.outvoted.items())}."
        for panel in panels
        if panel.outputs
    ]


def confusion_tables(matrices: list[ConfusionMatrix]) -> Document:
    """A matrix where it fits, and otherwise the commonest mistakes."""
    document: Document = []
    for matrix in matrices:
        counts = {(cell.reference, cell.answer): cell.outputs for cell in matrix.cells}
        classes = list(dict.fromkeys(cell.reference for cell in matrix.cells))
        answers = list(dict.fromkeys([*classes, *(cell.answer for cell in matrix.cells)]))
        names = {answer: _NO_CLASS if answer is None else clipped(answer, 40) for answer in answers}
        if sum(max(len(name), 5) + 2 for name in names.values()) <= _WIDEST_MATRIX:
            rows = [(names[own], *(f"{counts.get((own, other), 0):,}" for other in answers)) for own in classes]
            title = f"Answers that '{matrix.grader}' read, by reference"
            document += [Heading(title), *table(["reference", *names.values()], rows, "l" + "r" * len(answers))]
        elif wrong := sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda pair: -counts[pair]):
            rows = [(names[own], names[other], f"{counts[own, other]:,}") for own, other in wrong[:10]]
            title = f"The commonest mistakes that '{matrix.grader}' read, among {len(classes):,} classes"
            document += [Heading(title), *table(["reference", "answer", "outputs"], rows, "llr")]
    return document


def _unstable(result: RunResult) -> Document:
    if not result.unstable:
        return []
    rows = [
        (case.id, case.metric, " ".join("?" if score is None else f"{score:.3g}" for score in case.scores[:20]))
        for case in result.unstable[:10]
    ]
    more = f", the first {len(rows)} (see `cases --unstable`)" if result.unstable_count > len(rows) else ""
    title = f"{counted(result.unstable_count, 'unstable case')}, whose repeats disagree{more}"
    return [Heading(title), *table(["case", "metric", "scores"], rows, "lll")]


def _failures(result: RunResult) -> Document:
    if not result.failure_count:
        return []
    title = counted(result.failure_count, "failure")
    if result.failure_count > len(result.failures) > 0:
        title += f", the first {len(result.failures)}"
    cards = case_cards(result.failures, name_metric=len(result.ranges) > 1)
    return [Heading(title), *cards, f"Read them all: eval-pipeline cases {result.run} --failed"]


def score_tables(scores: list[ScoreRow], scales: dict[str, Scale]) -> Document:
    document: Document = []
    for metric, scale in scales.items():
        rows = [
            (
                *(row.slice, f"{row.n:,}", effective_size(row.n, row.effective_families)),
                scale.score_or_bounds(row.estimate, row.at_least, row.at_most),
                scale.interval(row.lower, row.upper),
                *(f"{count:,}" if count else "" for count in (row.system_error, row.grader_error + row.missing)),
                "" if row.method == "default" else row.method,
            )
            for row in scores
            if row.metric == metric
        ]
        header = ["slice", "cases", "effective", "score", "95% interval", "errors", "unscored", "method"]
        document += [Heading(f"{metric} ({scale.unit})"), *table(header, rows, "lrrrrrrl")]
    return document


def _status(problem: Problem) -> str:
    return "unscored" if problem.metric and problem.status == "missing" else _STATUS[problem.status]


def problem_lines(result: RunResult) -> list[str]:
    """Why some of the run's cases have no ordinary score."""
    problems = [
        f"{counted(p.count, 'case')} ({', '.join(p.ids)}{', …' * (p.count > len(p.ids))}): "
        f"{p.metric + ': ' if p.metric else ''}{_status(p)}: {clipped(p.reason, 300)}"
        for p in result.problems[:8]
    ]
    problems += reply_notes(result.rows)
    if any(row.estimate is None for row in result.rows):
        problems.append("Unscored cases stay in the count, so the score is a range. Fix the cause, and run it again.")
    return problems


def run_report(result: RunResult) -> Document:
    part = "" if result.whole else ", on part of the suite"
    document: Document = [
        Heading(f"{result.suite}@{result.version}/{result.system}{part}"),
        "\n".join([f"{result.run}, {calls_made(result.calls)}", *spending_lines(result), *_how(result)]),
    ]
    document += score_tables(result.rows, scales_of(result)) + paragraph(panel_lines(result.panels))
    document += confusion_tables(result.confusion)
    return document + _unstable(result) + paragraph(problem_lines(result)) + paragraph(result.notes) + _failures(result)
