"""Reports on bridges and comparisons: the verdict first, then the split into causes, then the slices."""

from collections.abc import Iterable
from typing import Any

from eval_pipeline.records.cells import text_of
from eval_pipeline.records.errors import counted, some
from eval_pipeline.records.results.rulings import GateResult
from eval_pipeline.records.results.scoring import (
    BridgeResult,
    BridgeRow,
    CompareResult,
    CompareRow,
    Effects,
    LabelRow,
    SubsetRow,
)
from eval_pipeline.records.text import clipped
from eval_pipeline.reports.document import MOST_ROWS, Document, Heading, table
from eval_pipeline.reports.figures import Scale, calls_made
from eval_pipeline.reports.imports import log_notes
from eval_pipeline.reports.spending import spending_lines

SHOWN_FLIPS = 5
CAUSES = {
    "removed": "cases were removed",
    "weights": "weights changed",
    "grader": "the grader changed",
    "reference": "references (labels) changed",
    "inputs": "inputs were edited",
    "added": "cases were added",
    "unattributed": "cannot be told apart",
    "system": "the system changed",
}
_MEANINGS = {
    "direct": "measured the same way on both sides",
    "restated": "the old outputs were scored again under the new version",
    "bridged": "estimated from the anchors, on the shared cases only",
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
    for metric, limits in result.ranges.items():
        rows = [row for row in result.rows if row.metric == metric]
        scale = covering(limits, *(row.baseline for row in rows))
        document += [Heading(f"{metric}: {verdict(rows[0], scale, metric in result.lower_is_better)}")]
        document += split(rows[0], result, scale) + _compared_slices(rows, scale)
        if result.logs and rows[0].improved is not None:
            moved = f"{counted(rows[0].improved, 'case')} improved, and {rows[0].regressed:,} regressed"
            document.append(moved + ", among those that both logs scored" * (rows[0].delta is None) + ".")
    notes = [*result.notes, *log_notes(result.logs)]
    return (
        document + _legend(result.rows) + flips(result, by_input=bool(result.logs)) + ["\n".join(notes)] * bool(notes)
    )


def covering(limits: tuple[float, float], *old_scores: float | None) -> Scale:
    """An old score from 1 to 5 must not be shown as a percentage because the new metric is one."""
    old = [round(score, 9) for score in old_scores if score is not None]
    return Scale((min([limits[0], *old]), max([limits[1], *old])))


def flips(result: CompareResult | GateResult, *, by_input: bool = False) -> Document:
    """`by_input` is for cases whose ids the reader has never seen."""
    document: Document = []
    if shown := result.flips[:MOST_ROWS]:
        several = len(result.ranges) > 1
        listed = [
            (
                _brief(_question(flip.input)) if by_input else flip.id,
                flip.metric * several,
                flip.direction,
                *map(_brief, (_answer(flip.reference), flip.baseline_output, flip.candidate_output)),
            )
            for flip in shown
        ]
        more = f", the first {len(shown)} (--flips N shows more)" if result.flip_count > len(shown) else ""
        header = ["case", "metric", "", "reference", "baseline said", "candidate said"]
        document += [Heading(f"{counted(result.flip_count, 'flipped case')}{more}"), *table(header, listed, "llllll")]
    return document


def _question(given: Any) -> Any:
    """The part of an input that tells it from others: the last message of a chat, or the only field."""
    if isinstance(given, list) and given and isinstance(given[-1], dict):
        return given[-1].get("content", given)
    return (
        given.get("ask", next(iter(given.values())) if len(given) == 1 else given) if isinstance(given, dict) else given
    )


def _answer(reference: Any) -> Any:
    """Without the fields that lm-evaluation-harness hands its scorer besides."""
    return reference["answer"] if isinstance(reference, dict) and reference.keys() == {"answer", "doc"} else reference


def _brief(value: Any) -> str:
    return "" if value is None else clipped(text_of(value), 60) or '""'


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
    return f"the candidate is {scale.amount(row.delta)} {direction} ({interval})."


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


def _compared_slices(rows: list[CompareRow], scale: Scale) -> Document:
    if all(row.label == "not_comparable" for row in rows):
        return []
    if len(rows) > MOST_ROWS:  # the table will be cut, so the clear movements go first
        rows = [rows[0], *sorted(rows[1:], key=lambda row: -max(row.lower or 0, -(row.upper or 0), 0))]
    lines = [
        (
            *(row.slice, row.label, f"{row.n:,}", f"{row.effective_families:,.0f}" if row.effective_families else ""),
            # The baseline under the candidate's ruler where there is one, so that the columns subtract.
            *map(scale.score, (row.restated_baseline if row.label == "restated" else row.baseline, row.candidate)),
            *(scale.change(row.delta), scale.change_interval(row.lower, row.upper)),
        )
        for row in rows
    ]
    header = ["slice", "label", "cases", "eff. fam.", "baseline", "candidate", "change", "95% interval"]
    return table(header, lines, "llrrrrrr")


def _legend(rows: Iterable[CompareRow | LabelRow]) -> Document:
    """What the labels in use mean, and for each refusal the reason and the remedy."""
    by_label: dict[str, list[CompareRow | LabelRow]] = {}
    for row in rows:
        by_label.setdefault(row.label, []).append(row)
    lines = [f"{label}: {meaning}." for label, meaning in _MEANINGS.items() if label in by_label]
    several = len({row.metric for found in by_label.values() for row in found}) > 1
    refusals: dict[str, list[str]] = {}
    for row in by_label.get("not_comparable", []):
        refusals.setdefault(row.reason, []).append(f"{row.metric} on {row.slice}" if several else row.slice)
    for reason, slices in list(refusals.items())[:3]:
        lines.append(f"not_comparable ({some(list(dict.fromkeys(slices)), 4)}): {reason}")
    if len(refusals) > 3:
        lines.append("The other slices' reasons are in --json.")
    return ["\n".join(lines)]


def bridge_report(result: BridgeResult) -> Document:
    about = ", ".join(filter(None, (result.change_class, calls_made(result.calls))))
    document: Document = [
        Heading(f"Bridge from {result.suite}@{result.old_version} to {result.new_version} ({about})"),
        "Each anchor's outputs are scored under both versions, so every movement here is the ruler's.",
    ]
    for metric, limits in result.ranges.items():
        rows = [row for row in result.rows if row.metric == metric]
        scale = covering(limits, *(row.old_full for row in rows))
        whole = [row for row in rows if row.slice == "all"]
        document += [Heading(f"{metric} ({Scale(limits).unit if scale.range == limits else 'its range changed'})")]
        document += _anchor_scores(whole, scale) + _anchor_causes(whole, scale) + _distribution(whole, scale)
        document += _bridged_slices([label for label in result.labels if label.metric == metric], rows, scale)
        document += _subsets([row for row in result.subsets if row.metric == metric], scale)
        moves = [
            f"{change.anchor} from {change.old_rank} to {change.new_rank}"
            for change in result.rank_changes
            if (change.metric, change.slice) == (metric, "all")
        ]
        slices = {change.slice for change in result.rank_changes if change.metric == metric} - {"all"}
        if len(result.anchors) > 1:
            overall = f"Ranks change: {', '.join(moves)}." if moves else "The anchors keep their overall ranks."
            if not moves and any(row.shift is None and (row.old_bounds or row.new_bounds) for row in whole):
                overall = "With cases unscored, no change of overall rank can be shown."
            document.append(overall + (f" Ranks change within {counted(len(slices), 'slice')}." if slices else ""))
    notes = [
        f"Proposed {claim.what} '{claim.claimed}' {'held' if claim.held else 'did NOT hold'}: found '{claim.found}'."
        for claim in result.claims
        if claim.held is not None
    ]
    notes += [*spending_lines(result), *result.notes]
    return document + _legend(result.labels) + (["\n".join(notes)] if notes else [])


def _anchor_scores(rows: list[BridgeRow], scale: Scale) -> Document:
    first = rows[0]
    lines = [
        (
            row.anchor,
            scale.interval(*row.old_bounds) if row.old_bounds else scale.score(row.old_full),
            scale.score(row.old_core) if first.n_core < first.n_old else "",
            scale.score(row.new_core) if first.n_core < first.n_new else "",
            scale.score(row.added_only),
            scale.interval(*row.new_bounds) if row.new_bounds else scale.score(row.new_full) or "unscored",
            scale.change(row.shift),
            scale.change_interval(row.lower, row.upper),
            f"{row.improved:,}/{row.unchanged:,}/{row.regressed:,}" if row.differences else "",
        )
        for row in rows
    ]
    header = [
        "anchor",
        "old",
        "old core",
        "new core",
        "added",
        "new",
        "core shift",
        "95% interval",
        "won/same/lost",
    ]
    document = table(header, lines, "lrrrrrrrr")
    if not first.n_old == first.n_core == first.n_new:
        core = counted(first.n_core, "case")
        document.append(f"The core is the {core} in both versions, of {first.n_old:,} old and {first.n_new:,} new.")
    return document


def _anchor_causes(rows: list[BridgeRow], scale: Scale) -> Document:
    split_rows = [(row, row.effects) for row in rows if row.effects]
    causes = [name for name in Effects.__struct_fields__ if any(getattr(effects, name) for _, effects in split_rows)]
    interact = any(row.interaction for row in rows)
    lines = [
        (
            *(row.anchor, scale.change(row.raw), *(scale.change(getattr(effects, name)) for name in causes)),
            scale.change(row.interaction) if interact else "",
        )
        for row, effects in split_rows
    ]
    header = ["split by cause", "total", *causes, "(interaction)"]
    reasons = dict.fromkeys(f"Unattributed: {row.unattributed_reason}." for row in rows if row.unattributed_reason)
    return [*table(header, lines, "l" + "r" * (len(header) - 1)), *reasons] if causes else []


def _distribution(rows: list[BridgeRow], scale: Scale) -> Document:
    """How far the core cases moved. For passes and fails, the three counts have said it already."""
    span = scale.range[1] - scale.range[0]
    if all(found.low == found.high and abs(found.low) in (0, span) for row in rows for found in row.differences):
        return []
    lines = [
        (
            "" if place else row.anchor,
            scale.change(found.low) if found.low == found.high else scale.change_interval(found.low, found.high),
            f"{found.count:,}",
        )
        for row in rows
        for place, found in enumerate(row.differences)
    ]
    return table(["anchor", "moved by", "cases"], lines, "lrr")


def _bridged_slices(labels: list[LabelRow], rows: list[BridgeRow], scale: Scale) -> Document:
    by_slice: dict[str, list[BridgeRow]] = {}
    for row in rows:
        by_slice.setdefault(row.slice, []).append(row)
    lines = []
    for label in labels:
        anchors = by_slice.get(label.slice, [])
        shifts = [row.shift for row in anchors if row.shift is not None and label.label != "direct"]
        spread = " to ".join(dict.fromkeys(map(scale.change, (min(shifts), max(shifts))))) if shifts else ""
        lines.append((label.slice, label.label, f"{anchors[0].n_new:,}" if anchors else "", spread))
    return table(["slice", "label", "cases", "anchors' shifts"], lines, "llrr")


def _subsets(rows: list[SubsetRow], scale: Scale) -> Document:
    lines = [
        (
            *(row.slice, row.anchor, f"{row.n:,}", scale.score(row.old), scale.score(row.new)),
            *(scale.change(row.shift), scale.change_interval(row.lower, row.upper), row.finding),
        )
        for row in rows
    ]
    header = ["labelled under both rubrics", "anchor", "cases", "old", "new", "shift", "95% interval", ""]
    return table(header, lines, "llrrrrrl")


def label_matrix(labels: list[LabelRow]) -> Document:
    """A row per slice and a column per metric."""
    metrics = list(dict.fromkeys(row.metric for row in labels))
    cells = {(row.slice, row.metric): row.label for row in labels}
    lines = [
        (name, *(cells.get((name, metric), "") for metric in metrics))
        for name in dict.fromkeys(r.slice for r in labels)
    ]
    return table(["slice", *metrics], lines, "l" * (len(metrics) + 1))
