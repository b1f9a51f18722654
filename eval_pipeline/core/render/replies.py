"""Replies that were cut off, refused or unreadable, which can explain a score without the system being wrong."""

from collections.abc import Sequence

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.results.scoring import CompareRow, ScoreRow

_DESCRIPTIONS = {
    "cut_off": "the reply was cut off at the token limit",
    "refused": "the reply was refused or filtered",
    "unreadable": "no answer could be read from the output",
}


def reply_notes(rows: Sequence[ScoreRow | CompareRow]) -> list[str]:
    """A sentence for each kind of bad reply that a run has, or in which the two sides of a comparison differ.

    A `pairwise` metric always has one, on how often the order decided.
    """
    overall_rows, notes = [row for row in rows if row.slice == ALL], []
    for row in overall_rows:
        for field, description in _DESCRIPTIONS.items():
            count, baseline_count = getattr(row, field), getattr(row, f"baseline_{field}", None)
            if count is None or count == (baseline_count or 0):
                continue
            note = f"In {counted(count, 'case')} {description}"
            if field == "unreadable" and len(overall_rows) > 1:
                note += f" for '{row.metric}'"
            if baseline_count is not None:
                note += f", against {baseline_count:,} for the baseline, which may explain a difference"
            notes.append(f"{note}.")
        if row.order_dependent is not None:
            notes.append(
                f"For '{row.metric}', {row.order_dependent:.1%} of the verdicts changed with the order of the two "
                "outputs. Those count as ties."
                + " With so many, a worse system can score as well as a better one. Try another judge."
                * (row.order_dependent >= 0.5)
            )
    return list(dict.fromkeys(notes))
