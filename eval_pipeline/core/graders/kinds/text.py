"""The built-in graders that compare text: `exact`, `contains`, `regex` and `token_f1`."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.json_values import UnusableError
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.answers.normalize import (
    Normalization,
    apart_at_apostrophes,
    has_words,
    normalizer,
    normalizer_revision,
    steps_of,
)
from eval_pipeline.core.graders.answers.reasons import NoAnswerError, quoted, shortened
from eval_pipeline.core.graders.builtin import ReferenceGrader, Scorer
from eval_pipeline.core.sandbox.patterns import Patterns
from eval_pipeline.core.systems.outputs import output_text


def check_pattern(pattern: str | None, key: str) -> None:
    try:
        re.compile(pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"`{key}` is not a valid regular expression ({error}). Fix it.") from None


class TextGrader(ReferenceGrader, frozen=True, kw_only=True):
    reads_text: ClassVar[bool] = True
    extract: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_pattern(self.extract, "extract")

    @property
    def lists_answers(self) -> bool:
        return True

    @property
    def revision(self) -> int:
        # An output in which `extract` finds nothing scores worst, where revision 1 gave it the low end.
        return 2 if self.extract and self.better == "lower" else 1

    @property
    def reads_answers(self) -> bool:
        return self.needs_reference

    def answers(self, outputs: pa.Array) -> pa.Array:
        distinct, scorer = pc.dictionary_encode(outputs), self.scorer()
        answers: list[str | None] = [None] * len(distinct.dictionary)
        for place, output in enumerate(self._prepared(scorer, distinct.dictionary)):
            with suppress(NoAnswerError, UnusableError, ValueError, RecursionError):
                answer = scorer.answer(scorer.select(output, self.select) if self.select else output)
                answers[place] = cells.encode_value(answer.encode(errors="replace").decode())
        return cells.texts(answers).take(distinct.indices)

    def class_keys(self, labels: pa.Array) -> list[str | None]:
        scorer, keys = self.scorer(), list[str | None]([None] * len(labels))
        for place, label in enumerate(cells.decode(labels)):
            with suppress(ValueError):  # also where a list names several classes
                (keys[place],) = set(map(str, scorer.expect(label)))
        return keys


def _reference_texts(reference: Any) -> list[str]:
    items = reference if isinstance(reference, list) else [reference]
    return [text for item in items if item is not None and (text := text_of(item).strip())]


class TextScorer(Scorer):
    """Where the reference is a list, each of its items is a right answer."""

    def __init__(self, grader: TextGrader) -> None:
        self._extract, self._patterns = grader.extract, Patterns()

    def prepare(self, pairs: Iterable[Any]) -> None:
        if self._extract:
            texts = (output if type(output) is str else self.text_of_output(output) for _, output in pairs)
            self._patterns.find_all.prefetch([(self._extract, text) for text in texts])

    def text_of_output(self, output: Any) -> str:
        return output_text(output)

    def expect(self, reference: Any) -> list[Any]:
        if type(reference) is str and (text := reference.strip()):
            return [self.expect_one(text)]
        if not (texts := _reference_texts(reference)):
            raise ValueError("it is empty")
        return [self.expect_one(text) for text in texts]

    def check_reference(self, reference: Any) -> None:
        if isinstance(reference, dict) or (isinstance(reference, list) and dict in map(type, reference)):
            raise ValueError(
                "it is an object, and this grader compares text. Name the part with a path, as in "
                "`cases.reference: COLUMN.text`, or compare objects with `kind: json_fields`"
            )
        self.expect(reference)

    def expect_one(self, text: str) -> Any:
        return text

    def answer(self, output: Any) -> Any:
        return self.answer_in(self._text_read(output))

    def answer_in(self, text: str) -> str:
        return text

    def score(self, expected: list[Any], output: Any) -> tuple[float, str]:
        return self.score_text(expected, self._text_read(output))

    def _text_read(self, output: Any) -> str:
        text = output if type(output) is str else self.text_of_output(output)
        if self._extract:
            matches = self._patterns.find_all(self._extract, text)
            if not matches:
                raise NoAnswerError("`extract` matches nothing")
            text = matches[-1]
        return text.strip()

    def score_text(self, expected: list[Any], text: str) -> tuple[float, str]:
        raise NotImplementedError


class NormalizingGrader(TextGrader, frozen=True, kw_only=True):
    normalize: Normalization = False

    @property
    def revision(self) -> int:
        return max(super().revision, normalizer_revision(self.normalize))


class ExactScorer(TextScorer):
    def __init__(self, grader: NormalizingGrader) -> None:
        super().__init__(grader)
        self._normalize = normalizer(grader.normalize)

    def expect_one(self, text: str) -> Any:
        return self._normalize(text)

    def score_text(self, expected: list[str], text: str) -> tuple[float, str]:
        return self._normalize(text) in expected, quoted(text)


class Exact(NormalizingGrader, frozen=True, kw_only=True, tag="exact"):
    scorer_class = ExactScorer

    @property
    def reads_classes(self) -> bool:
        return self.better == "higher"


class ContainsScorer(ExactScorer):
    def __init__(self, grader: "Contains") -> None:
        super().__init__(grader)
        self._enough = all if grader.match == "all" else any
        self._whole_words = "punctuation" in steps_of(grader.normalize)
        self._value = grader.value
        listed = shortened(", ".join(map(quoted, grader.values)))
        self.expectation = f"it to contain all of {listed}" if grader.match == "all" else f"it to contain {listed}"

    def expect(self, reference: Any) -> list[Any]:
        return super().expect(self._value or reference)

    def expect_one(self, text: str) -> str:
        """Words have a space at each end, which tells them from punctuation that is looked for as it is."""
        return f" {self._normalize(text)} " if self._whole_words and has_words(text) else self._normalize(text)

    def score_text(self, expected: list[str], text: str) -> tuple[float, str]:
        if self._whole_words:
            words = "\n".join(f" {self._normalize(form)} " for form in {text, apart_at_apostrophes(text)})
            return self._enough(part in (words if part[0] == " " else text) for part in expected), quoted(text)
        return self._enough(map(self._normalize(text).__contains__, expected)), quoted(text)


class Contains(NormalizingGrader, frozen=True, kw_only=True, tag="contains"):
    scorer_class = ContainsScorer
    value: str | list[str] | None = None
    match: Literal["any", "all"] = "any"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None and not (self.value and all(self.value)):
            raise ValueError("`value` is empty, and every output contains that. Give the text to look for.")

    @property
    def values(self) -> list[str]:
        return [self.value] if isinstance(self.value, str) else self.value or []

    @property
    def needs_reference(self) -> bool:
        return self.value is None

    @property
    def lists_answers(self) -> bool:
        return self.match == "any"

    def check(self, contract: Contract, metric: str, cases: Cases) -> None:
        if not all(map(str.strip, self.values)):
            raise EvalError(
                f"suite.yaml, key 'graders.{metric}.value': white space around a value is ignored, so this one is "
                "empty. To look for white space, use `kind: regex`."
            )
        super().check(contract, metric, cases)


class TokenF1Scorer(ExactScorer):
    expectation = "the words of "

    def expect_one(self, text: str) -> Counter[str]:
        return Counter(self._normalize(text).split())

    def score_text(self, expected: list[Any], text: str) -> tuple[float, str]:
        given = self.expect_one(text)
        return max(2 * (given & wanted).total() / (given.total() + wanted.total()) for wanted in expected), quoted(text)


class TokenF1(NormalizingGrader, frozen=True, kw_only=True, tag="token_f1"):
    scorer_class = TokenF1Scorer
    gives_pass_or_fail: ClassVar[bool] = False
    normalize: Normalization = True


class RegexScorer(TextScorer):
    def __init__(self, grader: "Regex") -> None:
        super().__init__(grader)
        self._fixed = None if grader.pattern is None else [grader.pattern]
        self._valid: set[str] = set()  # references that the helper has compiled, which need no second check
        self.expectation = f"a match of {quoted(grader.pattern) if grader.pattern is not None else ''}"

    def prepare(self, pairs: Iterable[Any]) -> None:
        super().prepare(pairs := list(pairs))
        searches = []
        for reference, output in pairs:
            text = output if type(output) is str else self.text_of_output(output)
            if self._extract:
                if not (matches := self._patterns.find_all.prefetched.get((self._extract, text))):
                    continue
                text = matches[-1]
            for pattern in self._fixed or _reference_texts(reference):
                searches.append((pattern, text.strip()))
        self._patterns.is_in.prefetch(searches)
        if not self._fixed:
            self._valid = {pattern for pattern, _ in self._patterns.is_in.prefetched}

    def expect(self, reference: Any) -> list[Any]:
        return self._fixed or super().expect(reference)

    def expect_one(self, text: str) -> str:
        try:
            return text if text in self._valid else re.compile(text).pattern
        except (re.error, OverflowError) as error:
            raise ValueError(f"it is not a regular expression ({error})") from None

    def score_text(self, expected: list[str], text: str) -> tuple[float, str]:
        for pattern in expected:
            if self._patterns.is_in(pattern, text):
                return True, quoted(text)
        return False, quoted(text)


class Regex(TextGrader, frozen=True, kw_only=True, tag="regex"):
    scorer_class = RegexScorer
    pattern: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_pattern(self.pattern, "pattern")

    @property
    def needs_reference(self) -> bool:
        return self.pattern is None
