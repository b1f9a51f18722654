"""What the reports of comparisons share: the comparability labels with their legend, and the flipped cases."""

from collections.abc import Iterable
from typing import Any

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.common.json_values import ENVELOPE
from eval_pipeline.core.common.transcripts import transcript_of
from eval_pipeline.core.render.document import MOST_ROWS, Card, Cards, Document, Field, Heading, table
from eval_pipeline.core.render.glossary import MEANINGS
from eval_pipeline.core.render.values import NOT_STORED, excerpt, question, readable
from eval_pipeline.core.results.bridges import LabelRow
from eval_pipeline.core.results.releases import GateResult
from eval_pipeline.core.results.scoring import CompareResult, CompareRow, Flip

_MEANINGS = {
    "direct": "measured the same way on both sides",
    "restated": MEANINGS["restated"],
    "bridged": "estimated from the anchors, on the shared cases only",
}
SHOWN_FLIPS = 5


def legend(rows: Iterable[CompareRow | LabelRow]) -> Document:
    """What the labels in use mean, and for each refusal the reason and the remedy."""
    by_label: dict[str, list[CompareRow | LabelRow]] = {}
    for row in rows:
        by_label.setdefault(row.label, []).append(row)
    lines = [f"{label}: {meaning}." for label, meaning in _MEANINGS.items() if label in by_label]
    several_metrics = len({row.metric for labelled in by_label.values() for row in labelled}) > 1
    refusals: dict[str, list[str]] = {}
    for row in by_label.get("not_comparable", []):
        refusals.setdefault(row.reason, []).append(f"{row.metric} on {row.slice}" if several_metrics else row.slice)
    for reason, slices in list(refusals.items())[:3]:
        lines.append(f"not_comparable ({some(list(dict.fromkeys(slices)), 4)}): {reason}")
    if len(refusals) > 3:
        lines.append("The other slices' reasons are in --json.")
    return ["\n".join(lines)]


def label_matrix(labels: list[LabelRow]) -> Document:
    """A row per slice and a column per metric."""
    metrics = list(dict.fromkeys(row.metric for row in labels))
    cells = {(row.slice, row.metric): row.label for row in labels}
    lines = [
        (name, *(cells.get((name, metric), "") for metric in metrics))
        for name in dict.fromkeys(r.slice for r in labels)
    ]
    return table(["slice", *metrics], lines, "l" * (len(metrics) + 1))


def flips(result: CompareResult | GateResult, *, by_input: bool = False) -> Document:
    """`by_input` is for cases whose ids the reader has never seen."""
    if not (shown := result.flips[:MOST_ROWS]):
        return []
    title = counted(result.flip_count, "flipped case")
    if result.flip_count > len(shown):
        title += f", the first {len(shown)} ({'--flips N shows more' if len(shown) < MOST_ROWS else 'more in --json'})"
    cards = [flip_card(flip, by_input, name_metric=len(result.ranges) > 1) for flip in shown]
    return [Heading(title), Cards(cards, ("baseline", "candidate"))]


def flip_card(flip: Flip, by_input: bool, *, name_metric: bool) -> Card:
    title = f"{flip.direction} from {flip.baseline_score:.4g} to {flip.candidate_score:.4g}"
    texts = {
        "question": [question(flip.input)],
        "reference": [readable(_reference(flip.reference))],
        "answer": [_answer(flip.baseline_output), _answer(flip.candidate_output)],
        "reason": [flip.baseline_reason or "", flip.candidate_reason or ""],
    }
    if flip.baseline_output is None and not flip.baseline_reason and flip.candidate_output is not None:
        texts["answer"][0] = NOT_STORED
    fields = [Field(label, [excerpt(text, 200 // len(each)) for text in each]) for label, each in texts.items()]
    name = "  ".join(filter(None, ("" if by_input else flip.id, flip.metric if name_metric else "", title)))
    return Card(name, [field for field in fields if any(field.texts)])


def _reference(reference: Any) -> Any:
    """A reference without the `doc` field that lm-evaluation-harness passes to its scorer."""
    return reference["answer"] if isinstance(reference, dict) and reference.keys() == {"answer", "doc"} else reference


def _has_answer(output: Any) -> bool:
    return (isinstance(output, dict) and "text" in output) or bool(transcript_of(output))


def _answer(output: Any) -> str:
    """An output's text and tool calls, or those of each repeat that differs. Of a conversation it is the last reply."""
    if transcript := transcript_of(output):
        return f"after {counted(len(transcript.calls), 'tool call')}: " * bool(transcript.calls) + transcript.reply
    if isinstance(output, list) and output and all(map(_has_answer, output)):
        return "\n".join(dict.fromkeys(map(_answer, output)))
    if isinstance(output, dict) and "text" in output and output.keys() <= ENVELOPE:
        output = {key: output[key] for key in ("text", "tool_calls")} if output.get("tool_calls") else output["text"]
    return '""' if isinstance(output, str) and not output.strip() else readable(output)
