"""Cases as cards: the question, the reference, and each answer with its score and reason."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.transcripts import transcript_of
from eval_pipeline.core.render.document import Card, Cards, Document, Field
from eval_pipeline.core.render.numbers import case_score
from eval_pipeline.core.render.transcripts import outline, step_fields
from eval_pipeline.core.render.values import NOT_STORED, brief, readable
from eval_pipeline.core.results.cases import CaseRow, PairedCaseRow

_LENGTHS = {"input": 600, "reference": 200, "answer": 280, "reason": 280, "reasoning": 140}
_MOST_ANSWERS = 3  # to one case
_STATUSES = {"system_error": "the system failed", "grader_error": "the grader failed", "missing": "no output"}


def case_cards(
    rows: Sequence[CaseRow],
    *,
    sides: Sequence[str] = (),
    name_metric: bool,
    whole: bool = False,
    units: Mapping[str, str] = {},
) -> Document:
    """A card for each case and metric. `sides` names the two runs of paired rows, and `whole` cuts no text."""
    cards, printed = [], set[str]()
    for (case, metric), group in groupby(rows, key=lambda row: (row.id, row.metric)):
        attempts = list(group)
        direction = attempts[0].direction if isinstance(attempts[0], PairedCaseRow) else None
        title = "  ".join(filter(None, (case, metric if name_metric else "", direction)))
        cards.append(Card(title, _fields(attempts, sides, whole, printed, units.get(metric, ""))))
    return [Cards(cards, sides)] if cards else []


def _fields(attempts: list[CaseRow], sides: Sequence[str], whole: bool, printed: set[str], unit: str) -> list[Field]:
    """`printed` has the conversations that earlier cards show, and gains this card's."""
    prefixes = ("baseline_", "") if sides else ("",)

    def field(label: str, row: CaseRow, name: str, among: Sequence[str] = prefixes) -> Field:
        values = [_value(row, prefix, name) for prefix in among]
        return Field(label, [readable(v) if whole else brief(v, _LENGTHS[label] // len(among)) for v in values])

    def answer(row: CaseRow) -> list[Field]:
        outputs = [getattr(row, f"{prefix}output") for prefix in prefixes]
        transcripts, plain = list(map(transcript_of, outputs)), field("answer", row, "output")
        if not any(transcripts):
            return [plain]
        if (key := repr([row.id, outputs])) in printed:
            return [Field("answer", ["as above"])]
        printed.add(key)
        pairs = list(zip(transcripts, plain.texts, strict=True))
        if not whole:
            return [Field("answer", [outline(one) if one else text for one, text in pairs], wraps=False)]
        fields = []  # one side after the other, since their steps do not line up
        for side, (one, text) in zip(sides or [""], pairs, strict=True):
            fields += [Field("", [side and f"{side}:"]), *(step_fields(one) if one else [Field("answer", [text])])]
        return fields

    def shared(name: str) -> Field:
        """Once, unless the two versions differ in it."""
        row = attempts[0]
        by_text = {readable(getattr(row, side + name)): side for side in prefixes if getattr(row, f"{side}status")}
        return field(name, row, name, list(by_text.values()))

    fields, shown = [shared("input"), shared("reference")], attempts if whole else _examples(attempts, prefixes)
    if len(attempts) > 1:
        fields.append(Field("scores", [_scores(attempts, prefix, unit) for prefix in prefixes]))
    for row in shown:
        if len(attempts) > 1 or row.repeat:
            fields.append(Field("", [_attempt(row, attempts)]))
        fields += [field("reasoning", row, "reasoning"), *answer(row)]
        fields.append(Field("score", [_outcome(row, prefix, unit) for prefix in prefixes]))
        fields.append(field("reason", row, "reason"))
    if len(shown) < len(attempts):
        fields.append(Field("", [f"and {counted(len(attempts) - len(shown), 'more answer')}"]))
    return [one for one in fields if any(one.texts)]


def _examples(attempts: list[CaseRow], prefixes: tuple[str, ...]) -> list[CaseRow]:
    """The first answer with each score."""
    by_score: dict[Any, CaseRow] = {}
    for row in attempts:
        by_score.setdefault(tuple(getattr(row, f"{prefix}score") for prefix in prefixes), row)
    return list(by_score.values())[:_MOST_ANSWERS]


def _value(row: CaseRow, prefix: str, name: str) -> Any:
    value = getattr(row, prefix + name)
    if name == "output" and value is None and getattr(row, f"{prefix}status") == "scored":
        return None if getattr(row, f"{prefix}reason") else NOT_STORED
    return '""' if name == "output" and isinstance(value, str) and not value.strip() else value


def _attempt(row: CaseRow, attempts: list[CaseRow]) -> str:
    draw = f"draw {row.draw}" if any(other.draw > 1 for other in attempts) else ""
    repeat = f"repeat {row.repeat}" if any(other.repeat for other in attempts) else ""
    return ", ".join(filter(None, (draw, repeat))) + ":"


def _scores(attempts: list[CaseRow], prefix: str, unit: str) -> str:
    scores = [getattr(row, f"{prefix}score") for row in attempts if getattr(row, f"{prefix}status")]
    return " ".join("?" if score is None else case_score(score, unit) for score in scores)


def _outcome(row: CaseRow, prefix: str, unit: str) -> str:
    score, status, stop = (getattr(row, prefix + name) for name in ("score", "status", "stop_reason"))
    if status is None:
        return "not in this run"
    problem = None if unit and status == "missing" else _STATUSES.get(status)
    remarks = "; ".join(filter(None, (problem, stop and f"stop reason: {stop}")))
    return ("unscored" if score is None else case_score(score, unit)) + f" ({remarks})" * bool(remarks)
