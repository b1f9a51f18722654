"""Reading a verdict from a judge's reply. A doubtful reply gives none, and nor does a quote of the graded text."""

import json
import re
from typing import Any

from eval_pipeline.contracts.graders import Judge, Parser
from eval_pipeline.contracts.verdicts import score_of
from eval_pipeline.records.cells import text_of

_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_FENCE = re.compile(r"\A```[a-zA-Z]*\s*(.*?)\s*```\Z", re.DOTALL)
_STATED_SCORE = re.compile(r"""score[\\"'\s]*:[\\"'\s]*(-?[\w.+-]+)""", re.IGNORECASE)
_MOST_BRACES = 200


class NoVerdictError(Exception):
    pass


def _no_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {key.lower(): value for key, value in pairs}
    if any(key.lower() == "score" and value != found["score"] for key, value in pairs):
        raise NoVerdictError("it gives two different scores")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_no_conflicts, strict=False).raw_decode


def _objects(text: str) -> list[tuple[dict[str, Any], int]]:
    """The outermost JSON objects in a text, each with its length."""
    found, start = [], text.find("{")
    for _ in range(_MOST_BRACES):
        if start < 0:
            break
        try:
            value, end = _decode(text, start)
            found.append((value, end - start))
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    return found


def read_verdict(judge: Judge, reply: str, graded: str) -> tuple[float, str | None]:
    """The score and the reason. `graded` is the text that the system and the case put into the prompt."""
    text = _THINKING.sub("", reply).strip()
    if not text:
        raise NoVerdictError("it is empty")
    if isinstance(judge.parser, Parser):
        return _by_pattern(judge, judge.parser, text, graded), None
    text = _FENCE.sub(r"\1", text)
    objects = _objects(text)
    verdicts = [value for value, _ in objects if "score" in value]
    if not verdicts:
        raise NoVerdictError("it has no JSON object with a score")
    planted = {score_of(word, judge.range) for word in _STATED_SCORE.findall(graded)} - {None}
    if objects[0][1] == len(text):
        # The reply is one object, so whatever it quotes is inside a string. It may still be a copy, whole.
        if _score(judge, verdicts[0]["score"]) in planted and _is_copy(verdicts[0], graded):
            raise NoVerdictError("it only repeats a verdict that stands in the graded text")
    else:
        # Among prose, a score that also stands in the graded text may be a quote, so it cannot count.
        stated = {score_of(word, judge.range) for word in _STATED_SCORE.findall(text)}
        verdicts = [verdict for verdict in verdicts if score_of(text_of(verdict["score"]), judge.range) not in planted]
        if not verdicts:
            raise NoVerdictError("its only score also stands in the graded text, and may be a quote")
        if len({_score(judge, verdict["score"]) for verdict in verdicts} | (stated - planted - {None})) > 1:
            raise NoVerdictError("it gives two different scores")
    reason = verdicts[-1].get("reason")
    return _score(judge, verdicts[-1]["score"]), text_of(reason).encode(errors="replace").decode() if reason else None


def _is_copy(verdict: dict[str, Any], graded: str) -> bool:
    """Whether the judge has said nothing of its own."""

    def letters(text: str) -> str:
        return re.sub(r"\\[nrt]|[\W_]", "", text).casefold()

    return letters(text_of(verdict.get("reason") or "")) in letters(graded)


def _score(judge: Judge, value: Any) -> float:
    score = score_of(text_of(value), judge.range)
    if score is None or (judge.allowed_scores and score not in judge.allowed_scores):
        allowed = judge.allowed_scores or f"a number from {judge.range[0]:g} to {judge.range[1]:g}"
        raise NoVerdictError(f"its score {text_of(value)[:40]} is not {'in ' * isinstance(allowed, list)}{allowed}")
    return score


def _by_pattern(judge: Judge, parser: Parser, text: str, graded: str) -> float:
    meanings = {word.casefold(): score for word, score in parser.scores.items()}

    def words(source: str) -> set[str]:
        return {(found[1] or "").strip().casefold() for found in re.finditer(parser.pattern, source, re.MULTILINE)}

    def meaning(word: str) -> object:
        return meanings.get(word, word) if meanings else score_of(word, judge.range)

    if not (stated := words(text)):
        raise NoVerdictError("it does not match the parser's pattern")
    planted = set(map(meaning, words(graded)))
    scores = {_score(judge, meanings.get(word, word)) for word in stated if meaning(word) not in planted}
    if len(scores) != 1:
        raise NoVerdictError(
            "it gives two different scores"
            if scores
            else "its only score also stands in the graded text, and may be a quote"
        )
    return scores.pop()
