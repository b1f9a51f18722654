"""The text reports of `bridge` and `restate`."""

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.render.comparison import legend
from eval_pipeline.core.render.document import Document, Heading, paragraph, table
from eval_pipeline.core.render.glossary import MEANINGS
from eval_pipeline.core.render.numbers import Scale, calls_made, covering, minute, scale_of, scales_of, spending_lines
from eval_pipeline.core.results.bridges import BridgeResult, BridgeRow, LabelRow, RestateResult, SubsetRow
from eval_pipeline.core.results.scoring import Effects


def bridge_report(result: BridgeResult) -> Document:
    about = ", ".join(filter(None, (result.change_class, calls_made(result.calls))))
    document: Document = [
        Heading(f"Bridge from {result.suite}@{result.old_version} to {result.new_version} ({about})"),
        f"An anchor is {MEANINGS['anchor']}, so every movement here is the ruler's.",
    ]
    for metric, own in scales_of(result).items():
        rows = [row for row in result.rows if row.metric == metric]
        scale = covering(own, *(row.old_full for row in rows))
        whole = [row for row in rows if row.slice == "all"]
        document += [Heading(f"{metric} ({own.unit if scale == own else 'its range changed'})")]
        document += _anchor_scores(whole, scale) + _anchor_causes(whole, scale) + _distribution(whole, scale)
        document += _bridged_slices([label for label in result.labels if label.metric == metric], rows, scale)
        document += _subsets([row for row in result.subsets if row.metric == metric], scale)
        document += _ranks(result, metric, whole)
    notes = [
        f"Proposed {claim.what} '{claim.claimed}' {'held' if claim.held else 'did NOT hold'}: found '{claim.found}'."
        for claim in result.claims
        if claim.held is not None
    ]
    notes += [*spending_lines(result), *result.notes]
    return document + legend(result.labels) + paragraph(notes)


def _ranks(result: BridgeResult, metric: str, whole: list[BridgeRow]) -> Document:
    if len(result.anchors) < 2:
        return []
    changes = [change for change in result.rank_changes if change.metric == metric]
    if moves := [f"{c.anchor} from {c.old_rank} to {c.new_rank}" for c in changes if c.slice == "all"]:
        overall = f"Ranks change: {', '.join(moves)}."
    elif any(row.shift is None and (row.old_bounds or row.new_bounds) for row in whole):
        overall = "With cases unscored, no change of overall rank can be shown."
    else:
        overall = "The anchors keep their overall ranks."
    slices = {change.slice for change in changes} - {"all"}
    return [overall + (f" Ranks change within {counted(len(slices), 'slice')}." if slices else "")]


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
    same_cases = first.n_old == first.n_core == first.n_new
    shift = "shift" if same_cases else "core shift"
    header = ["anchor", "old", "old core", "new core", "added", "new", shift, "95% interval", "won/same/lost"]
    document = table(header, lines, "lrrrrrrrr")
    if not same_cases:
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
    """How far the core cases moved. For passes and fails, the won, same and lost counts show that already."""
    span = scale.range[1] - scale.range[0]
    if all(move.low == move.high and abs(move.low) in (0, span) for row in rows for move in row.differences):
        return []
    lines = [
        (
            "" if place else row.anchor,
            scale.change(move.low) if move.low == move.high else scale.change_interval(move.low, move.high),
            f"{move.count:,}",
        )
        for row in rows
        for place, move in enumerate(row.differences)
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


def restate_report(result: RestateResult) -> Document:
    origins = {
        origin.run: f"{minute(origin.drawn_at)} UTC, {'a night ' * origin.nightly}under {origin.version}"
        for origin in result.origins
    }
    rows = [
        (
            run.system,
            origins.get(run.run, ""),
            run.run,
            row.metric,
            scale.score_or_bounds(row.estimate, row.at_least, row.at_most),
            scale.interval(row.lower, row.upper),
        )
        for run in result.runs
        for row in run.rows
        if row.slice == "all" and (scale := scale_of(run, row.metric))
    ]
    runs = counted(len(result.runs), "run")
    return [
        Heading(f"Restated {runs} under {result.suite}@{result.version}, {calls_made(result.calls)}"),
        *table(["system", "outputs of", "run", "metric", "score", "95% interval"], rows, "llllrr"),
        *spending_lines(result),
        *result.notes,
    ]
