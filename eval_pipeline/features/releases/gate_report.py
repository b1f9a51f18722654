"""The gate's report, for a terminal or a pull request: the verdict, what stands in the way, then the rows."""

import msgspec

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.render.comparison import SHOWN_FLIPS, flips
from eval_pipeline.core.render.document import Document, Heading, paragraph, table
from eval_pipeline.core.render.numbers import Scale, baseline_score, minute, scales_of
from eval_pipeline.core.render.replies import reply_notes
from eval_pipeline.core.results.releases import ADDED, Attempt, GateResult, GateRow

_CLAIMS = {"suite": "these cases", "population": "cases like these"}


def gate_report(result: GateResult, most_flips: int = SHOWN_FLIPS) -> Document:
    candidate = result.candidate
    against = f" against the baseline {result.baseline_name}" if result.baseline else ""
    title = result.verdict.replace("_", " ").upper() + " (quick tier)" * (result.tier == "quick")
    document: Document = [
        Heading(f"Gate: {title}"),
        *paragraph([*filter(None, [outdated_line(result)])]),
        gaps_line(result),
        _one_line(result.summary),
        _one_line(f"{candidate.system} ({candidate.run}){against}, under {result.suite}@{result.version}.")
        + f"\n{claim_line(result)}",
    ]
    if result.reason:
        return [*document, _one_line(f"This is a mixed comparison, so no difference or flip is shown: {result.reason}")]
    fallen = sorted(filter(has_fallen, result.rows), key=lambda row: -abs(row.delta or 0) / row.margin)
    lines = _first([_obstacle(row, len(result.ranges) > 1) for row in result.rows if row.blocks])
    lines += _first([_obstacle(row, len(result.ranges) > 1) for row in fallen], 3)
    if mixed := [
        row.slice for row in result.rows if row.label in ("bridged", "not_comparable") and not row.no_baseline
    ]:
        lines.append(f"A mixed comparison, with no flips shown, on: {some(list(dict.fromkeys(mixed)))}.")
    lines += _first([f"Follow-up: {row.follow_up}." for row in result.rows if row.follow_up])
    lines += reply_notes(result.rows)
    lines += [*result.notes, *filter(None, [result.next_step])]
    document += paragraph([_one_line(line) for line in lines])
    document += gate_tables(result.rows, scales_of(result)) + attempts_table(result.attempts)
    return document + flips(msgspec.structs.replace(result, flips=result.flips[:most_flips]))


def outdated_line(result: GateResult) -> str | None:
    if not result.newest_approved:
        return None
    return (
        f"This gate ran under {result.version}, but {result.newest_approved} is approved and not yet active. To use "
        f"it: eval-pipeline activate {result.suite}@{result.newest_approved}"
    )


def gaps_line(result: GateResult) -> str:
    """What every report of the gate leads with."""
    errors = counted(result.system_errors, "system error")
    return f"{result.unscored:,} of {counted(result.cases, 'case')} unscored, and {errors}."


def claim_line(result: GateResult) -> str:
    draws = f" {counted(result.draws, 'draw')} against the baseline's {result.baseline_draws}."
    line = f"Claim: {result.claim}, which speaks of {_CLAIMS[result.claim]}."
    return line + draws * (max(result.draws, result.baseline_draws) > 1)


def has_fallen(row: GateRow) -> bool:
    """Whether it is worse by more than its margin, and yet does not block."""
    return row.verdict == "inconclusive" and not row.blocks and row.delta is not None and row.action != "report"


def shown_label(row: GateRow) -> str:
    return "no baseline" if row.no_baseline else "carried" if row.carried else row.label


def shown_verdict(row: GateRow) -> str:
    if row.no_baseline and row.verdict == "not_comparable":
        return "not compared"
    if row.action == "report" and not row.blocks:
        return "report only"
    return "worse, not blocking" if has_fallen(row) else row.verdict + " (waived)" * bool(row.waived_by)


def why_sentence(row: GateRow) -> str:
    """The reason for a row's verdict, with any must-pass cases that failed."""
    cases = f" ({some(row.failed_cases, 5)})" if row.failed_cases else ""
    may_end_in_command = row.label == "not_comparable" and not row.no_baseline
    return row.why + cases + ("" if may_end_in_command else ".")


def _one_line(text: str) -> str:
    """A line break in a name must not start a line of the report."""
    return " ".join(text.split())


def _first(lines: list[str], most: int = 10) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"And {len(lines) - most:,} more, listed in --json."]


def _obstacle(row: GateRow, several: bool) -> str:
    waived = f" Waived by {row.waived_by}." if row.waived_by else ""
    return f"{f'{row.metric} on ' * several}{row.slice}: {why_sentence(row)}{waived}"


def gate_tables(rows: list[GateRow], scales: dict[str, Scale]) -> Document:
    document: Document = []
    for metric, scale in scales.items():
        lines = [
            (
                *(row.slice, shown_verdict(row), shown_label(row), f"{row.n:,}"),
                f"{row.unscored:,}" if row.unscored else "",
                scale.interval(*row.baseline_bounds) if row.baseline_bounds else scale.score(baseline_score(row)),
                scale.score(row.candidate),
                *(
                    (scale.change(row.delta), scale.change_interval(row.lower, row.upper))
                    if row.label != "bridged"
                    else ("", "")
                ),
                scale.score(row.allowed) if row.required else "",
            )
            for row in sorted(
                rows,
                key=lambda row: (
                    not row.blocks and row.slice not in (ALL, ADDED),
                    not row.required,
                    not has_fallen(row),
                ),
            )
            if row.metric == metric
        ]
        header = [
            "slice",
            "verdict",
            "label",
            "cases",
            "unscored",
            "baseline",
            "candidate",
            "change",
            "interval",
            "margin",
        ]
        leading = [row for row in rows if row.metric == metric and (row.blocks or row.slice in (ALL, ADDED))]
        deciding = len(leading) if any(row.blocks for row in leading) else 0
        if lines:
            document += [Heading(f"{metric} ({scale.unit})"), *table(header, lines, "lllrrrrrrr", deciding)]
    return document


def attempts_table(attempts: list[Attempt]) -> Document:
    if not attempts:
        return []
    lines = [
        (a.run, minute(a.at), a.tier, a.verdict, some(a.slices, 4), "" if a.same_system else "edited since")
        for a in attempts
    ]
    title = f"{counted(len(attempts), 'other attempt')} of this system"
    return [Heading(title), *table(["run", "UTC", "tier", "verdict", "on", "system"], lines, "llllll")]
