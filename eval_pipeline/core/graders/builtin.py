"""What the built-in graders share. They cost next to nothing, so their grades are computed, never looked up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.common.json_values import UnusableError, select
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.graders import FrozenGrader, GraderDraft
from eval_pipeline.core.graders.answers.reasons import SHOWN, UNREADABLE, NoAnswerError
from eval_pipeline.core.graders.cached import GradingContext
from eval_pipeline.core.graders.grader import Batch, LocalGrader, check_revision
from eval_pipeline.core.results.case_scores import GRADER_ERROR, SCORED, SYSTEM_ERROR, Grades, pick
from eval_pipeline.core.sandbox.patterns import PREFETCH_ROWS


class Scorer:
    """Scores one output at a time against its reference, with a built-in grader's settings compiled."""

    expectation = ""  # a reason ends with "expected", these words, and the reference if the grader has one
    gives_shares = True  # it scores from 0 to 1, which is then stretched to the grader's range

    def prepare(self, pairs: Iterable[Any]) -> None:
        """Do at once whatever is cheaper in bulk for these pairs of reference and output, which are scored next."""

    def expect(self, reference: Any) -> Any:
        """The reference in the form that `score` takes. Raises ValueError for one that this grader cannot use."""
        return reference

    def check_reference(self, reference: Any) -> None:
        """Like `expect`, when a draft is read. It may be stricter."""
        self.expect(reference)

    def select(self, output: Any, path: str) -> Any:
        return select(output, path)

    def answer(self, output: Any) -> Any:
        """What it reads in the output, written as a reference would be. Raises as `score` does."""
        return output

    def score(self, expected: Any, output: Any) -> tuple[float, str]:
        """The score, and what was read. Raises NoAnswerError, UnusableError or, for its own failure, ValueError."""
        raise NotImplementedError


def _selected(scorer: Scorer, pairs: list[Any], path: str) -> Iterator[tuple[Any, Any]]:
    """The pairs whose outputs have the part at `path`, with that part as the output."""
    for reference, output in pairs:
        with suppress(UnusableError):
            yield reference, scorer.select(output, path)


class BuiltInGrader(LocalGrader, frozen=True, kw_only=True):
    """A grader that a `Scorer` does the work of. It reads at most one cell of a case."""

    scorer_class: ClassVar[Callable[..., Scorer]]  # takes the grader

    def scorer(self, files: Iterable[bytes] = ()) -> Scorer:
        """`files` are those that `freeze` kept, for a kind whose scorer needs them."""
        return type(self).scorer_class(self)

    def grade(self, batch: Batch, context: GradingContext) -> Grades:
        """Equal pairs of reference and output are scored once."""
        check_revision(batch.contract, batch.metric)
        scorer = self.scorer(batch.contract.grader_files(batch.metric))
        (references,) = batch.case_columns() or [cells.NULL]
        distinct = pc.dictionary_encode(cells.join("[", references, ",", batch.outputs, "]"))
        grades, rows = self._grade_pairs(scorer, distinct.dictionary), np.asarray(distinct.indices)
        examples = np.empty(len(distinct.dictionary), np.int64)  # a row of each pair
        examples[rows] = np.arange(len(rows))
        expected = _shown(references.take(examples)) if self.needs_reference else ""
        explained = cells.join(grades.reason, f"; expected {scorer.expectation}", expected)
        # Errors are counted by their reason, so theirs names no reference.
        reasons = pc.if_else(grades.status == SCORED, explained, grades.reason)
        return Grades(grades.score[rows], grades.status[rows], pick(reasons, rows))

    def read_answers(self, contract: Contract, metric: str, outputs: pa.Array) -> tuple[pa.Array, pa.Array]:
        """An answer counts only if its output would get the best score with that answer as the reference."""
        scorer = self.scorer(contract.grader_files(metric))
        answers: list[str | None] = [None] * len(outputs)
        keys: list[str | None] = [None] * len(outputs)
        for place, output in enumerate(self._prepared(scorer, outputs)):
            with suppress(NoAnswerError, UnusableError, ValueError, RecursionError):
                part = scorer.select(output, self.select) if self.select else output
                scorer.check_reference(answer := scorer.answer(part))
                if scorer.score(expected := scorer.expect(answer), part)[0] == 1:
                    answers[place], keys[place] = cells.encode_value(answer), repr(expected)
        return _text_column(answers), _text_column(keys)

    def _prepared(self, scorer: Scorer, outputs: pa.Array) -> Iterator[Any]:
        """Each output, once the scorer has prepared for its batch with no references."""
        for batch in map(cells.decode, cells.batches(outputs, PREFETCH_ROWS)):
            self._prepare(scorer, [(None, output) for output in batch])
            yield from batch

    def _prepare(self, scorer: Scorer, pairs: list[Any]) -> None:
        with suppress(RecursionError):  # scoring raises it again, for the one output that is too deep
            scorer.prepare(_selected(scorer, pairs, self.select) if self.select else pairs)

    def _grade_pairs(self, scorer: Scorer, pairs: pa.Array) -> Grades:
        low, high = self.range
        offset, span = (low, high - low) if scorer.gives_shares else (0.0, 1.0)
        expect, score, path = scorer.expect, scorer.score, self.select  # looked up once: this loop is the hot one
        scores: list[float] = []
        status, reason_columns = np.full(len(pairs), SCORED, np.int8), []
        for part in cells.batches(pairs, PREFETCH_ROWS):
            decoded, reasons = cells.decode(part), []
            self._prepare(scorer, decoded)
            for reference, output in decoded:
                try:
                    share, read = score(expect(reference), scorer.select(output, path) if path else output)
                    scores.append(offset + span * share)
                    reasons.append(f"read {read}")
                except NoAnswerError as error:
                    scores.append(self.worst)
                    reasons.append(f"{UNREADABLE}: {error}")
                except (UnusableError, ValueError, RecursionError) as error:
                    unusable = isinstance(error, UnusableError)
                    status[len(scores)] = SYSTEM_ERROR if unusable else GRADER_ERROR
                    scores.append(self.worst if unusable else np.nan)
                    reasons.append(str(error))
            reason_columns.append(_text_column(reasons))
        return Grades(np.clip(scores, low, high), status, cells.concat(reason_columns))


class ReferenceGrader(BuiltInGrader, frozen=True, kw_only=True):
    """Compares the output with the case's reference, or with the metadata column named by `reference`."""

    accepts_empty_list: ClassVar[bool] = False  # as a reference
    reference: str | None = None

    @property
    def needs_reference(self) -> bool:
        return True

    @property
    def reference_column(self) -> str | None:
        return self.reference

    @property
    def columns_read(self) -> list[str]:
        return [self.reference] if self.reference and self.needs_reference else []

    def reads(self, cases: Cases) -> list[pa.Array]:
        if not self.needs_reference:
            return []
        return [cells.quote_scalars(cases.column(self.reference)) if self.reference else cases.reference_text]

    def freeze(self, draft: GraderDraft) -> FrozenGrader:
        if self.needs_reference:
            if self.reference:
                column = draft.metadata_column(self.reference, "reference")
            else:
                column = draft.table.require(draft.source.reference or "reference", "cases.reference")
            (references,) = self.reads(draft.cases)
            empty = cells.is_empty(references) | cells.matches(references, r'^"(\s|\\[nrt])*"$')
            if not self.accepts_empty_list:
                empty |= cells.matches(references, r"^(\[\]|\{\})$")
            draft.refuse_empty(column, empty)
        return super().freeze(draft)

    def check(self, contract: Contract, metric: str, cases: Cases) -> None:
        """Refuse references that it could never score."""
        if not self.needs_reference:
            return
        check_revision(contract, metric)
        scorer = self.scorer(contract.grader_files(metric))
        distinct = pc.dictionary_encode(self.reads(cases)[0])
        faults: dict[int, str] = {}
        for index, reference in enumerate(cells.each_value(distinct.dictionary)):
            try:
                scorer.check_reference(reference)
            except ValueError as error:
                faults[index] = f"The first is '{clipped(cells.text_of(reference), 60)}': {error}"
        if faults:
            ids = cases.id.filter(np.isin(np.asarray(distinct.indices), list(faults))).to_pylist()
            raise EvalError(
                f"{contract.spec.cases.file}: the grader '{metric}' cannot use the reference of {some(ids)}. "
                f"{next(iter(faults.values()))}. Fix the references, or choose another kind of grader."
            )


def _text_column(texts: Sequence[str | None]) -> pa.Array:
    try:
        return cells.texts(texts)
    except UnicodeEncodeError:  # JSON inside an output can spell half an emoji
        return cells.texts([text and text.encode(errors="replace") for text in texts])


def _shown(references: pa.Array) -> pa.Array:
    """Each reference as its JSON, cut short, and with LaTeX's backslashes as they were typed."""
    references = pc.replace_substring(references, "\\\\", "\\")
    is_long = pc.greater(pc.utf8_length(references), SHOWN)
    if not pc.any(is_long).as_py():
        return references
    return pc.if_else(is_long, cells.join(pc.utf8_slice_codeunits(references, 0, SHOWN), "…"), references)
