"""The text report of `leakage`."""

from itertools import groupby

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.render.document import Document, Heading, table
from eval_pipeline.core.render.numbers import Scale, scale_of
from eval_pipeline.core.results.leakage import KINDS, LeakageResult, LeakScore, Match

MAX_MATCHES = 10


def leakage_report(result: LeakageResult) -> Document:
    leaks = [match for match in result.matches if match.status != "dismissed"]
    share = f"{result.leaked:,}" if leaks else "none"
    rows = [
        [row.source, ", ".join(row.columns), f"{row.records:,}"]
        + [f"{n:,}" if n else "" for n in (*row.kinds.values(), row.dismissed)]
        for row in result.sources
    ]
    document: Document = [
        Heading(f"{result.suite}@{result.version}: {share} of {counted(result.n, 'case')} found in development data")
    ]
    document += table(["source", "columns", "records", *KINDS, "dismissed"], rows, "ll" + "r" * (len(KINDS) + 2))
    if leaks:
        document += [Heading("Strongest matches"), *_matches(leaks, several=len(result.sources) > 1)]
    if conflicts := [match for match in leaks if match.conflict]:
        rows = [
            [m.id, m.kind, m.source_id, *(clipped(cells.text_of(v), 40) for v in (m.reference, m.source_label))]
            for m in conflicts[:MAX_MATCHES]
        ]
        document.append(Heading(f"Conflicting labels: {counted(result.conflicts or 0, 'case')}"))
        document += table(["case", "kind", "found at", "reference", "source's label"], rows, "lllll")
    if result.scores:
        document += [Heading("Scores with and without these cases, with 95% intervals"), *_scores(result)]
    document += result.notes
    if result.unreviewed and not any(note.startswith("Wrote") for note in result.notes):
        document.append(
            f"Unreviewed: {counted(result.unreviewed, 'case')}. Run this again with --review matches.xlsx for a "
            "sheet to fill in, or with --accept ID or --dismiss ID and --reason TEXT."
        )
    return document


def _matches(matches: list[Match], *, several: bool) -> Document:
    """The first few of each kind, so that a common kind hides no other."""
    kinds = [list(group) for _, group in groupby(matches, lambda match: match.kind)]
    shown = [match for kind in kinds for match in kind[: max(MAX_MATCHES // len(kinds), 3)]]
    rows = [
        [
            *(m.id, m.kind, "" if m.similarity is None else f"{m.similarity:.2f}"),
            "accepted" if m.status == "accepted" else "",
            f"{m.source}, {m.source_id}" if several else m.source_id,
            *(clipped(text or "", 60) for text in (m.text, m.source_text)),
        ]
        for m in shown
    ]
    header = ["case", "kind", "similarity", "review", "found at", "case's text", "source's text"]
    rest = len(matches) - len(shown)
    return table(header, rows, "llrllll") + ([f"{rest:,} more are in --json."] if rest else [])


def _scores(result: LeakageResult) -> Document:
    def cell(row: LeakScore | None, scale: Scale) -> str:
        if row is None:
            return "no cases"
        score = scale.score_or_bounds(row.estimate, row.at_least, row.at_most)
        return f"{score} ({scale.interval(row.lower, row.upper)})"

    rows = []
    whole = (row for row in result.scores if row.slice == "all")
    for (run, system, metric), group in groupby(whole, lambda row: (row.run, row.system, row.metric)):
        parts, scale = {row.cases: row for row in group}, scale_of(result, metric)
        shown = [cell(parts.get("all"), scale), cell(parts.get("clean"), scale), cell(parts.get("leaked"), scale)]
        rows.append([system, run, f"{metric}, {scale.unit}", *shown])
    sizes = [f"all {result.n:,}", f"clean {result.n - result.leaked:,}", f"leaked {result.leaked:,}"]
    return table(["system", "run", "metric", *sizes], rows, "lllrrr")
