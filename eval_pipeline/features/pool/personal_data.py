"""Finding and replacing personal data: patterns find it, and libphonenumber or python-stdnum validates it."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import phonenumbers
import pyarrow as pa
from stdnum import iban, luhn
from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.es import nif
from stdnum.fr import nir
from stdnum.in_ import aadhaar
from stdnum.it import codicefiscale
from stdnum.us import ssn

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.tables.reader import Table

REGIONS = ("US", "GB", "DE", "FR")
_GAP = "[ \u00a0\u202f-]"
_LETTER = "A-Za-z0-9_\u00c0-\u052f"  # not the scripts without spaces, or an address would swallow its sentence
_EMAIL = re.compile(
    rf"(?!(?<=\\)[nrt])[{_LETTER}][{_LETTER}.%+'-]{{0,63}}(?:@|%40)(?:[{_LETTER}-]{{1,63}}\.){{1,8}}"
    r"(?:xn--[a-z0-9]+|[A-Za-z\u0430-\u044f]{2,24})"
)
_PHONE = re.compile(r"(?:[+\uff0b] ?)?\(?\d(?:[ \u00a0\u202f()./\u2010-\u2015-]{0,3}\d){6,}")
# Dates, and decimals alone or in a row.
_NO_PHONE = re.compile(r"\d\d?[./-]\d\d?[./-]\d{4}|\d{4}[./-]\d\d[./-]\d\d|\d+\.\d+(?:[ -]+\d+\.\d+)*")
_CHUNK = re.compile(r"[^\W_]+")


class Span(NamedTuple):
    start: int
    end: int
    kind: str


def _standalone(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<![A-Za-z\d])|(?<=\\[nrt]))(?<!\d\.)(?:{pattern})(?![A-Za-z\d]|\.\d)", re.IGNORECASE)


def _is_card(text: str) -> bool:
    digits = re.sub(r"\D", "", text)
    # One number in ten passes the check digit, so the length must also suit the issuer.
    issued = r"(2[2-7]|3[5]|[4-6]\d)\d{14}(\d{3})?|3[47]\d{13}|3[068]\d{12}"
    return bool(re.fullmatch(issued, digits)) and luhn.is_valid(digits)


def _is_address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    # Python's x[1::2] is a valid address too, in a range that nobody has.
    return not (address.is_loopback or address.is_unspecified or address.is_reserved) and len(text) > 6


_VALIDATED: list[tuple[str, re.Pattern[str], Callable[[str], bool]]] = [
    ("IBAN", _standalone(rf"[a-z]{{2}}\d\d(?:{_GAP}?[a-z\d]){{11,30}}"), lambda text: iban.is_valid(text, False)),
    ("CARD", _standalone(rf"\d{{4}}(?:{_GAP}?\d){{10,15}}"), _is_card),
    ("NATIONAL_ID", _standalone(r"\d{3}([- ])\d\d\1\d{4}"), lambda text: ssn.is_valid(text.replace(" ", "-"))),
    ("NATIONAL_ID", _standalone(r"\d{3}\.\d{3}\.\d{3}-\d\d"), cpf.is_valid),
    ("NATIONAL_ID", _standalone(r"\d{17}[\dx]"), ric.is_valid),
    ("NATIONAL_ID", _standalone(r"[\dxyz]\d{7}-?[a-z]"), nif.is_valid),
    ("NATIONAL_ID", _standalone(r"[12] \d\d \d\d \d[\dab] \d{3} \d{3} \d\d|[12]\d{14}"), nir.is_valid),
    ("NATIONAL_ID", _standalone(r"(?<!\d )\d{4} \d{4} \d{4}(?! \d)"), aadhaar.is_valid),
    ("NATIONAL_ID", _standalone(r"[a-z]{6}\d\d[a-z]\d\d[a-z]\d{3}[a-z]"), codicefiscale.is_valid),
    ("IP_ADDRESS", _standalone(r"\d{1,3}(?:\.\d{1,3}){3}|[\da-f]{1,4}(?::[\da-f]{0,4}){2,7}"), _is_address),
]
# What every kind has, for Arrow to pass over the cells that cannot hold any. With \PL between the seven digits,
# the pattern would be too large for RE2's fast engine.
_POSSIBLE = (
    r"@|%40|\p{Nd}([^A-Za-z]{0,3}\p{Nd}){6}"  # an address; seven digits
    r"|\p{Nd}(\.\p{Nd}+){3}|:[0-9A-Fa-f]*:"  # IPv4 and IPv6
    r"|[A-Za-z]{2}\d\d(\PL?[A-Za-z\d]){11}|\d\d[A-Za-z]\d\d"  # an IBAN; a codice fiscale
)
_TWO_DIGITS = re.compile(r"\d\D{0,3}\d|::")


def suspects(column: pa.Array) -> list[int]:
    """The rows of a column that may hold personal data."""
    rows: list[int] = np.flatnonzero(cells.matches(column, _POSSIBLE)).tolist()
    return rows


class Scanner:
    def __init__(self, regions: Sequence[str] = ()) -> None:
        """`regions` are the countries whose phone numbers are known even without a leading +."""
        self._regions = [region.upper() for region in regions or REGIONS]
        for region in set(self._regions) - phonenumbers.SUPPORTED_REGIONS:
            raise EvalError(f"--region '{region}' is not a country's code. Write two letters, such as US, GB or DE.")

    def spans(self, text: str) -> list[Span]:
        """The personal data in a text, in order. Spans that overlap are merged."""
        emails = _EMAIL.finditer(text) if "@" in text or "%40" in text else ()
        spans = [Span(*match.span(), "EMAIL") for match in emails]
        if _TWO_DIGITS.search(text):
            for kind, pattern, valid in _VALIDATED:
                spans += _valid_spans(text, kind, pattern, valid)
            spans += self._phones(text)
        merged: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            if merged and span.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
            else:
                merged.append(span)
        return merged

    def _phones(self, text: str) -> Iterator[Span]:
        for run in _PHONE.finditer(text):
            if _NO_PHONE.fullmatch(run[0]):
                continue
            # With a character either side, by which the matcher tells a price or a part of a code.
            start = run.start() - (run.start() > 0 and text[run.start() - 2 : run.start() - 1] != "\\")
            for region in self._regions:
                matches = phonenumbers.PhoneNumberMatcher(text[start : run.end() + 1], region)
                yield from (
                    Span(start + match.start, start + match.end, "PHONE")
                    for match in matches
                    if not _NO_PHONE.fullmatch(match.raw_string) and _as_dialled(match.raw_string, match.number)
                )


def _as_dialled(text: str, number: phonenumbers.PhoneNumber) -> bool:
    """Bare digits that merely begin with a country's code, as an order number may, are not a phone number."""
    return not (text.isdigit() and number.country_code != 1 and text.startswith(str(number.country_code)))


def _valid_spans(text: str, kind: str, pattern: re.Pattern[str], valid: Callable[[str], bool]) -> Iterator[Span]:
    place = 0
    while match := pattern.search(text, place):
        # The match may run on into the next word, or a card's expiry date.
        grouped = kind in ("IBAN", "CARD")
        ends = [chunk.end() for chunk in _CHUNK.finditer(text, *match.span())][::-1] if grouped else [match.end()]
        end = next((end for end in ends if valid(text[match.start() : end])), None)
        if end:
            yield Span(match.start(), end, kind)
        place = end or match.start() + 1


def pseudonym(value: object, salt: str) -> str:
    """A stand-in for an id or a family. A shared placeholder would merge different ones."""
    return f"p-{hash_value([salt, value])[:14]}"


class Redaction:
    """The redaction of one case. A value gets the same placeholder throughout, so an answer fits its question."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._known: dict[str, dict[str, int]] = {}  # by kind, the number of each value

    def of_row(self, value: Any, counts: Counter[str], table: Table, row: int) -> Any:
        """As `of`, for a value from a user's file."""
        try:
            return self.of(value, counts)
        except RecursionError:
            raise EvalError(f"{table.where(row)}: a value is nested too deeply. Simplify it.") from None

    def of(self, value: Any, counts: Counter[str]) -> Any:
        """The value with placeholders. What was replaced is added to `counts`, by kind."""
        if isinstance(value, dict):
            return {self.of(key, counts): self.of(item, counts) for key, item in value.items()}
        if isinstance(value, list):
            return [self.of(item, counts) for item in value]
        if type(value) not in (str, int) or not (spans := self._scanner.spans(text := str(value))):
            return value
        pieces, place = [], 0
        for start, end, kind in spans:
            known, canonical = self._known.setdefault(kind, {}), re.sub(r"[\s()-]", "", text[start:end].casefold())
            number = known.setdefault(canonical, len(known) + 1)
            pieces += [text[place:start], f"[{kind}]" if number == 1 else f"[{kind}_{number}]"]
            counts[kind] += 1
            place = end
        return "".join(pieces) + text[place:]
