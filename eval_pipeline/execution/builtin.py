"""Grading with the built-in graders. They cost next to nothing, so their grades are computed, never looked up."""

import json
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts import graders
from eval_pipeline.contracts.cases import Cases
from eval_pipeline.contracts.contract import Contract, reads
from eval_pipeline.execution import logged, structure_scorers, text_scorers
from eval_pipeline.execution.scorers import Scorer, UnusableError, output_text, select
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.scores import GRADER_ERROR, SCORED, SYSTEM_ERROR, Grades
from eval_pipeline.records.text import clipped

_SCORERS: dict[type, Any] = {
    graders.Exact: text_scorers.Exact,
    graders.Contains: text_scorers.Contains,
    graders.Regex: text_scorers.Regex,
    graders.Numeric: text_scorers.Numeric,
    graders.Choice: text_scorers.Choice,
    graders.TokenF1: text_scorers.TokenF1,
    graders.JsonFields: structure_scorers.JsonFields,
    graders.Evidence: structure_scorers.Evidence,
    graders.ToolCalls: structure_scorers.ToolCalls,
}


class _Verdicts(Scorer):
    """A `recorded` grader: its "reference" is the case's id or input, and its scores are in its own range."""

    def __init__(self, grader: graders.Recorded, content: bytes) -> None:
        self._scores = {(key, output): score for key, output, score in msgspec.json.Decoder().decode_lines(content)}
        self._normalize, self._alike = text_scorers.normalizer(grader.normalize), dict[tuple[str, str], set[float]]()
        for (key, output), score in self._scores.items() if grader.normalize else ():
            self._alike.setdefault((key, self._normalize(output)), set()).add(score)

    def expect(self, reference: Any) -> str:
        return cells.text_of(reference).strip()

    def score(self, expected: str, output: Any) -> float:
        for text in (output_text(output), cells.text_of(output)):
            if (expected, text.strip()) in self._scores:
                return float(self._scores[expected, text.strip()])
        alike = self._alike.get((expected, self._normalize(output_text(output))), set())
        if len(alike) == 1:
            return next(iter(alike))
        raise ValueError(f"the grader's file has {'conflicting verdicts' if alike else 'no verdict'} on this output")


def _scorer(contract: Contract, metric: str) -> Scorer:
    grader, entry = contract.spec.graders[metric], contract.manifest.graders[metric]
    if entry.revision != grader.revision:
        raise EvalError(
            f"{contract.name} was frozen with revision {entry.revision} of its grader '{metric}', and this release has "
            f"revision {grader.revision}. Its stored scores stand; to grade more, freeze a new version."
        )
    if isinstance(grader, graders.Recorded):
        return _Verdicts(grader, contract.sources[entry.files[0]])
    if isinstance(grader, graders.JsonSchema):
        return structure_scorers.JsonSchema(
            json.loads(contract.sources[entry.files[0]]) if entry.files else grader.schema
        )
    scorer: Scorer = _SCORERS[type(grader)](grader)
    return scorer


def grade(contract: Contract, metric: str, seen: list[pa.Array], outputs: pa.Array) -> Grades:
    """Grade each output beside what the grader reads of its case. Equal pairs are graded once."""
    grader = contract.spec.graders[metric]
    if isinstance(grader, graders.Imported):
        return logged.grade(grader, seen, outputs)
    scorer = _scorer(contract, metric)
    lo, hi = grader.range
    offset, span = (0.0, 1.0) if isinstance(grader, graders.Recorded) else (lo, hi - lo)
    distinct = pc.dictionary_encode(cells.join("[", seen[0] if seen else cells.NULL, ",", outputs, "]"))
    scores: list[float] = []
    failures: dict[int, tuple[int, str]] = {}
    expect, score, path = scorer.expect, scorer.score, grader.select
    for batch in cells.batches(distinct.dictionary):
        for reference, output in cells.decode(batch):
            try:
                scores.append(offset + span * score(expect(reference), select(output, path) if path else output))
            except UnusableError as error:
                failures[len(scores)] = SYSTEM_ERROR, str(error)
                scores.append(grader.worst)
            except (ValueError, RecursionError) as error:
                failures[len(scores)] = GRADER_ERROR, str(error)
                scores.append(np.nan)
    status, reasons = np.full(len(scores), SCORED, np.int8), np.full(len(scores), None, object)
    for index, failure in failures.items():
        status[index], reasons[index] = failure
    codes = np.asarray(distinct.indices)
    return Grades(np.clip(scores, lo, hi)[codes], status[codes], pa.array(reasons, cells.TEXT).take(codes))


def check_references(contract: Contract, metric: str, cases: Cases | None = None) -> None:
    """Refuse references that the grader could never score."""
    grader = contract.spec.graders[metric]
    if isinstance(grader, graders.Contains) and grader.value is not None:
        parts = [grader.value] if isinstance(grader.value, str) else grader.value
        if not all(map(str.strip, parts)):
            raise EvalError(
                f"suite.yaml, key 'graders.{metric}.value': white space around a value is ignored, so this one is "
                "empty. To look for white space, use `kind: regex`."
            )
    cases = cases or contract.cases
    if not grader.needs_reference:
        return
    scorer = _scorer(contract, metric)
    distinct = pc.dictionary_encode(reads(grader, cases)[0])
    faults: dict[int, str] = {}
    for number, batch in enumerate(cells.batches(distinct.dictionary)):
        for index, reference in enumerate(cells.decode(batch), number * cells.BATCH_ROWS):
            try:
                scorer.expect(reference)
            except ValueError as error:
                faults[index] = f"The first is '{clipped(cells.text_of(reference), 60)}': {error}"
    if faults:
        ids = cases.id.filter(np.isin(np.asarray(distinct.indices), list(faults))).to_pylist()
        raise EvalError(
            f"{contract.spec.cases.file}: the grader '{metric}' cannot use the reference of {some(ids)}. "
            f"{next(iter(faults.values()))}. Mend the references, or choose another kind of grader."
        )
