"""Built-in graders of text."""

import re
import string
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

from eval_pipeline.contracts import graders
from eval_pipeline.contracts.patterns import Pattern, allowance
from eval_pipeline.execution.scorers import Scorer, output_text
from eval_pipeline.records.cells import text_of

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b", re.IGNORECASE)
# SQuAD's steps, in its order, so that scores match published ones.
_STEPS: dict[str, Callable[[str], str]] = {
    "case": str.lower,
    "punctuation": lambda text: text.translate(_PUNCTUATION),
    "articles": lambda text: " ".join(_ARTICLES.sub(" ", text).split()),
    "whitespace": lambda text: " ".join(text.split()),
}


def normalizer(setting: bool | list[graders.Normalize]) -> Callable[[str], str]:
    steps = [step for name, step in _STEPS.items() if setting is True or (setting and name in setting)]

    def normalize(text: str) -> str:
        for step in steps:
            # The answer "A" or "?" must not shrink to nothing and then match an empty output.
            text = step(text).strip() or text
        return text

    return normalize


class TextScorer(Scorer):
    """Any item of a list of references is right."""

    def __init__(self, grader: graders.TextGrader) -> None:
        self._allowance = allowance()
        self._extract = Pattern(grader.extract, re.MULTILINE, self._allowance) if grader.extract else None

    def expect(self, reference: Any) -> list[Any]:
        items = reference if isinstance(reference, list) else [reference]
        texts = [text for item in items if item is not None and (text := text_of(item).strip())]
        if not texts:
            raise ValueError("it is empty")
        return [self.expect_one(text) for text in texts]

    def expect_one(self, text: str) -> Any:
        return text

    def score(self, expected: list[Any], output: Any) -> float:
        text = output_text(output)
        if self._extract:
            matches = self._extract.find_all(text)
            if not matches:
                return 0.0
            text = matches[-1]
        return self.score_text(expected, text.strip())

    def score_text(self, expected: list[Any], text: str) -> float:
        raise NotImplementedError


class Exact(TextScorer):
    def __init__(self, grader: graders.Exact | graders.Contains | graders.TokenF1) -> None:
        super().__init__(grader)
        self._normalize = normalizer(grader.normalize)

    def expect_one(self, text: str) -> Any:
        return self._normalize(text)

    def score_text(self, expected: list[str], text: str) -> float:
        return self._normalize(text) in expected


class Contains(Exact):
    def __init__(self, grader: graders.Contains) -> None:
        super().__init__(grader)
        self._value, self._enough = grader.value, all if grader.match == "all" else any

    def expect(self, reference: Any) -> list[Any]:
        return super().expect(self._value or reference)

    def score_text(self, expected: list[str], text: str) -> float:
        text = self._normalize(text)
        return self._enough(part in text for part in expected)


class TokenF1(Exact):
    def expect_one(self, text: str) -> Counter[str]:
        return Counter(self._normalize(text).split())

    def score_text(self, expected: list[Any], text: str) -> float:
        given = self.expect_one(text)
        return float(max(2 * (given & wanted).total() / (given.total() + wanted.total()) for wanted in expected))


class Regex(TextScorer):
    def __init__(self, grader: graders.Regex) -> None:
        super().__init__(grader)
        self._compile = lru_cache(512)(lambda text: Pattern(text, 0, self._allowance))
        self._fixed = None if grader.pattern is None else [self._compile(grader.pattern)]

    def expect(self, reference: Any) -> list[Any]:
        return self._fixed or super().expect(reference)

    def expect_one(self, text: str) -> Pattern:
        try:
            return self._compile(text)
        except (re.error, OverflowError) as error:
            raise ValueError(f"it is not a regular expression ({error})") from None

    def score_text(self, expected: list[Pattern], text: str) -> float:
        return any(pattern.is_in(text) for pattern in expected)


# A sign counts only where it is not a hyphen; the digits are taken greedily and judged afterwards.
_NUMBER = re.compile(r"((?<![\w)])[-\u2212\u2013])?[$€£]?((?:(?<![\w.,])\.)?\d+(?:[.,]\d+)*)([eE][-+]?\d{1,3}\b|/\d+)?")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
# LaTeX's thin space, and the no-break ones with which many locales group thousands.
_GROUPING_SPACE = re.compile(r"(?<=\d)(?:\\,|[\xa0\u2009\u202f])(?=\d{3}(?!\d))")


def _numbers(text: str) -> list[tuple[str, str, str]]:
    if "{" in text or "\\" in text or not text.isascii():
        text = _GROUPING_SPACE.sub("", _LATEX_FRACTION.sub(r"\1/\2", text)).replace("{,}", ",")
    return _NUMBER.findall(text)


Number = int | Fraction  # both are exact, and whole numbers are much quicker as ints


def _exactly(tolerance: float) -> Number:
    value = Fraction(repr(tolerance))
    return value.numerator if value.denominator == 1 else value


class Numeric(TextScorer):
    def __init__(self, grader: graders.Numeric) -> None:
        super().__init__(grader)
        self._absolute, self._relative = _exactly(grader.tolerance), _exactly(grader.relative_tolerance)
        self._point, self._group = (".", ",") if grader.decimal == "." else (",", ".")
        self._digits = re.compile(rf"(\d*|[1-9]\d{{0,2}}(\{self._group}\d{{3}})+)(\{self._point}\d+)?")

    def _value(self, sign: str, digits: str, tail: str) -> Number | None:
        if len(digits) + len(tail) > 400 or not self._digits.fullmatch(digits):
            return None
        whole, _, decimals = digits.replace(self._group, "").partition(self._point)
        value: Number = Fraction(int(whole + decimals), 10 ** len(decimals)) if decimals else int(whole)
        if tail.startswith("/"):
            if not int(tail[1:]):
                return None
            value = Fraction(value, int(tail[1:]))
        elif tail:
            value *= Fraction(10) ** int(tail[1:])
        return -value if sign else value

    def expect_one(self, text: str) -> Number:
        found = _numbers(text)
        value = self._value(*found[0]) if len(found) == 1 else None
        if value is None:
            raise ValueError(f"it is not one number with '{self._point}' as its decimal mark (see `decimal`)")
        return value

    def score(self, expected: list[Number], output: Any) -> float:
        # A JSON number always has a point, whatever the mark in text is.
        return super().score(expected, repr(output).replace(".", self._point) if type(output) is float else output)

    def score_text(self, expected: list[Number], text: str) -> float:
        found = _numbers(text)
        value = self._value(*found[-1]) if found else None
        if value is None:
            return 0.0
        return value in expected or any(self._is_near(value, right) for right in expected)

    def _is_near(self, value: Number, right: Number) -> bool:
        slack = max(self._absolute, self._relative * max(right, -right))
        return -slack <= value - right <= slack


class Choice(TextScorer):
    """The choice alone, a reply that opens with "B) …", or the last "the answer is B". Naming two is wrong."""

    def __init__(self, grader: graders.Choice) -> None:
        super().__init__(grader)
        choices = grader.choices or list(string.ascii_uppercase)
        self._choices = {choice.casefold() for choice in choices}
        # Inside a sentence a single letter must be in the right case, or "the answer is a dog" would choose A.
        labels = [re.escape(c) if len(c) == 1 else f"(?i:{re.escape(c)})" for c in sorted(choices, key=len)[::-1]]
        label = f"(?:{'|'.join(labels)})"
        # "B, C is wrong" and "B and I am sure" name one choice; after "or" or "/" a second is always a hedge.
        hedge = rf"(?:,?\s*or\b|/)\s*[(\[*]*{label}(?![\w'])"
        listed = rf"(?:,?\s*and\b|,)\s*[(\[*]*{label}(?:[^\w ']| or\b| and\b|$)"
        alone = rf"(?![\w']|\.\d|\.\w\.)(?![)\]*]*\s*+(?:{hedge}|{listed}))"
        opens = r"(?:[(\[*\"'$]|\\boxed\{|\\text\{)*"
        # Giving back part of a long row of stars takes quadratic time, and helps only a choice that starts with one.
        gap = r"[\s:*]*" if any(re.match(r"[\s:*]|$", choice) for choice in choices) else r"[\s:*]*+"
        self._stated = re.compile(rf"(?i:\banswer\b[*\s]*(?:is\b|:){gap}(?:option\s+)?){opens}({label}){alone}")
        self._opening = re.compile(rf"[(\[*]*({label}){alone}\**(?:[.):\]]|\n)")

    def expect_one(self, text: str) -> str:
        choice = self._bare(text)
        if choice is None:
            raise ValueError("it is not one of the choices (the letters A to Z, unless `choices` lists others)")
        return choice

    def _bare(self, text: str) -> str | None:
        forms = (text.casefold(), text.strip("()[]*.:\"' ").casefold())
        return next((form for form in forms if form in self._choices), None)

    def score_text(self, expected: list[str], text: str) -> float:
        if (choice := self._bare(text)) is None:
            opening = self._opening.match(text)
            found = self._stated.findall(text) or ([opening[1]] if opening else [""])
            choice = found[-1].casefold()
        return choice in expected
