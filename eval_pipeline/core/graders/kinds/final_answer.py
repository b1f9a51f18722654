"""The built-in graders that read a final answer: `numeric`, `choice` and `math`.

Each scorer imports its reader late, since the readers' patterns take a while to compile.
"""

import string
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar, Literal

from eval_pipeline.core.graders.answers.reasons import quoted
from eval_pipeline.core.graders.kinds.text import TextGrader, TextScorer


class FinalAnswerScorer(TextScorer):
    def __init__(self, grader: TextGrader) -> None:
        from eval_pipeline.core.graders.answers.statements import answer_text

        super().__init__(grader)
        self._answer_text = answer_text


def _exactly(tolerance: float) -> int | Fraction:
    """The tolerance as it was typed, without a float's rounding."""
    value = Fraction(repr(tolerance))
    return value.numerator if value.denominator == 1 else value


class NumericScorer(FinalAnswerScorer):
    def __init__(self, grader: "Numeric") -> None:
        from eval_pipeline.core.graders.answers.numbers import NumberReader

        super().__init__(grader)
        self._absolute, self._relative = _exactly(grader.tolerance), _exactly(grader.relative_tolerance)
        self._point, self._reader = grader.decimal, NumberReader(grader.decimal)
        self.expectation = "about " if self._absolute or self._relative else ""

    def expect_one(self, text: str) -> int | Fraction:
        value = self._reader.reference_value(text)
        if value is None:
            raise ValueError(
                f"it is not one number with '{self._point}' as its decimal mark (see `decimal`; for expressions, "
                "`kind: math`)"
            )
        return value

    def text_of_output(self, output: Any) -> str:
        # A JSON number always has a point, whatever the mark in text is.
        return repr(output).replace(".", self._point) if type(output) is float else super().text_of_output(output)

    def answer_in(self, text: str) -> str:
        """The number alone, without the unit or the notation in which it was given."""
        value = self._reader.read(self._answer_text(text, self._point)).values[0]
        digits = format(Decimal(value.numerator) / value.denominator, "f").replace(".", self._point)
        return digits if self._reader.reference_value(digits) == value else str(value)

    def score_text(self, expected: list[int | Fraction], text: str) -> tuple[float, str]:
        values, read = self._reader.read(self._answer_text(text, self._point))
        right = values[0] in expected or any(self._is_near(value, wanted) for value in values for wanted in expected)
        return right, quoted(read)

    def _is_near(self, value: int | Fraction, right: int | Fraction) -> bool:
        slack = max(self._absolute, self._relative * max(right, -right))
        return -slack <= value - right <= slack


class Numeric(TextGrader, frozen=True, kw_only=True, tag="numeric"):
    scorer_class = NumericScorer
    revision: ClassVar[int] = 2
    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    decimal: Literal[".", ","] = "."

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.tolerance, self.relative_tolerance) < 0:
            raise ValueError("a tolerance cannot be negative. Use 0 or more.")

    @property
    def needs_numbers(self) -> bool:
        return self.decimal == "."

    @property
    def reads_classes(self) -> bool:
        return self.better == "higher" and not (self.tolerance or self.relative_tolerance)


class ChoiceScorer(FinalAnswerScorer):
    def __init__(self, grader: "Choice") -> None:
        from eval_pipeline.core.graders.answers.choices import ChoiceReader

        super().__init__(grader)
        self._reader = ChoiceReader(grader.choices or list(string.ascii_uppercase))

    def expect_one(self, text: str) -> str:
        choice = self._reader.bare_choice(text)
        if choice is None:
            raise ValueError("it is not one of the choices (the letters A to Z, unless `choices` lists others)")
        return choice

    def answer_in(self, text: str) -> str:
        return self._reader.read(self._answer_text(text))

    def score_text(self, expected: list[str], text: str) -> tuple[float, str]:
        choice = self.answer_in(text)
        return choice in expected, quoted(choice)


class Choice(TextGrader, frozen=True, kw_only=True, tag="choice"):
    scorer_class = ChoiceScorer
    revision: ClassVar[int] = 2
    choices: list[str] | None = None

    @property
    def reads_classes(self) -> bool:
        return self.better == "higher"


class MathScorer(FinalAnswerScorer):
    def __init__(self, grader: "Math") -> None:
        from eval_pipeline.core.graders.answers import expressions

        super().__init__(grader)
        expressions.check_installed()
        self._expressions = expressions

    def expect_one(self, text: str) -> str:
        return self._expressions.reference_expression(text)

    def answer_in(self, text: str) -> str:
        return self._expressions.final_expression(self._answer_text(text))

    def score_text(self, expected: list[str], text: str) -> tuple[float, str]:
        formula = self.answer_in(text)
        return formula in expected or self._expressions.is_equivalent(expected, formula), quoted(formula)


class Math(TextGrader, frozen=True, kw_only=True, tag="math"):
    scorer_class = MathScorer
    revision: ClassVar[int] = 1

    def check_installed(self) -> None:
        from eval_pipeline.core.graders.answers.expressions import check_installed

        check_installed()
