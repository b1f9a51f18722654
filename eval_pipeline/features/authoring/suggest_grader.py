"""Suggests the grader that fits a file's references, and the part of each reference that it should read."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.reader import Table

_DIGITS = r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+|\d*\.\d+|[1-9]\d{0,2}(,\d{3})+\.\d+)"
_NUMBER = rf"^{_DIGITS}([eE][-+]?\d{{1,3}})?$"
_FRACTION = r"^-?\d+/[1-9]\d*$"
_FINAL_MARK = "####"  # GSM8K puts the answer after it, below the working
_SENTENCE_WORDS = 6  # from this length on, a right answer seldom has the reference's exact wording


@dataclass
class GraderSuggestion:
    """Settings for suite.yaml, and the reason for them."""

    reference: str
    graders: dict[str, str] = field(default_factory=lambda: {"correct": "{kind: exact}"})
    split: dict[str, str] = field(default_factory=dict)
    first_choice: int | None = None
    note: str = "The grader is `exact`: an output must equal the reference."


def suggest_grader(table: Table, reference: str, inputs: list[str]) -> GraderSuggestion:
    column = table.columns[reference]
    column = column.filter(~cells.is_empty(column))
    if not len(column):
        return GraderSuggestion(reference)
    if cells.matches(column, r"^(\{|\[\{|\[\]$)").all() and cells.matches(column, r"\{").any():
        return _for_objects(table, reference)
    if cells.matches(column, r'^"\{').all() and table.find(f"{reference}.text"):  # objects, as a sheet holds them
        return _for_objects(table, reference)
    texts = _texts(column)
    if not len(texts):
        return GraderSuggestion(reference)
    all_text = pc.all(pc.starts_with(column, '"')).as_py()
    if all_text and cells.matches(texts, rf"\S\s+{_FINAL_MARK}\s*[^\s#][^\n#]*$").all():
        finals = pc.replace_substring_regex(texts, rf"(?s)^.*{_FINAL_MARK}\s*", "")
        suggestion = _for_texts(f"{reference}[-1]", finals)
        suggestion.split = {reference: _FINAL_MARK}
        suggestion.note = f"The reference is what follows {_FINAL_MARK} in '{reference}'. {suggestion.note}"
        return suggestion
    return _for_indexes(table, reference, inputs, texts) or _for_texts(reference, texts)


def _texts(column: pa.Array) -> pa.Array:
    """The distinct references as text, with each item of a list on its own."""
    distinct = pc.unique(column)
    lists = cells.mask(pc.starts_with(distinct, "["))
    items = [item for value in cells.each_value(distinct.filter(lists)) for item in value]
    texts = cells.stripped_text(cells.concat([distinct.filter(~lists), cells.encode(items)]))
    return texts.filter(pc.not_equal(texts, ""))


def _for_objects(table: Table, reference: str) -> GraderSuggestion:
    keys = {fold(path[len(reference) + 1 :]): path for path in table.paths_in(reference)}
    if "text" in keys and (path := table.find(keys["text"])):
        return GraderSuggestion(
            path,
            {"correct": "{kind: exact, normalize: squad}", "f1": "{kind: token_f1, normalize: squad}"},
            note=f"The reference is '{path}', the text in '{reference}'. The graders are SQuAD's exact match and F1.",
        )
    if ("name" in keys and keys.keys() & {"arguments", "args", "kwargs"}) or "function" in keys:
        note = "The references are tool calls, so the grader is `tool_calls`."
        return GraderSuggestion(reference, {"correct": "{kind: tool_calls}"}, note=note)
    for key in ("aliases", "answer", "value"):
        if (path := keys.get(key)) and (key == "aliases" or len(keys) == 1) and table.find(path):
            suggestion = suggest_grader(table, path, [])
            suggestion.note = f"The reference is '{path}'. {suggestion.note}"
            return suggestion
    note = (
        "The references are objects, so the grader is `json_fields`, which compares an output's fields with theirs. To "
        f"grade text against one part, set `cases.reference` to its path, such as {next(iter(keys.values()), 'a.b')}."
    )
    return GraderSuggestion(reference, {"correct": "{kind: json_fields}"}, note=note)


def _for_indexes(table: Table, reference: str, inputs: list[str], texts: pa.Array) -> GraderSuggestion | None:
    """Where each reference is the number of one of its case's choices."""
    if not cells.matches(texts, r"^\d\d?(\.0)?$").all() or (choices := _choices(table, inputs)) is None:
        return None
    name, options_by_row = choices
    pairs = [
        (item, options)
        for value, options in zip(cells.decode(table.columns[reference]), options_by_row, strict=True)
        if value not in (None, "")
        for item in (value if isinstance(value, list) else [value])
    ]
    numbers = np.array([float(value) for value, _ in pairs])
    counts = np.array([len(options) for _, options in pairs])
    starts = [first for first in (0, 1) if ((numbers >= first) & (numbers < np.minimum(counts, 26) + first)).all()]
    if not starts or all(value in options for value, options in pairs):  # then they are the choices themselves
        return None
    note = (
        f"'{reference}' numbers the choices in {name} from {starts[0]}, so it is read as a letter ({starts[0]} is A), "
        "and the grader is `choice`. Have the system answer with the letter."
    )
    if len(starts) > 1:
        note += " No reference is 0: if they count from 1, set `cases.first_choice: 1`."
    return GraderSuggestion(reference, {"correct": "{kind: choice}"}, first_choice=starts[0], note=note)


def _choices(table: Table, inputs: list[str]) -> tuple[str, list[list[object]]] | None:
    """Where the choices are, and those of each row."""
    lettered = [name for name in inputs if len(name) == 1]
    if len(lettered) > 1:
        rows = zip(*(cells.decode(table.columns[name]) for name in lettered), strict=True)
        return ", ".join(lettered), [list(row) for row in rows]
    for name in (*inputs, *table.columns):
        if not any(word in fold(name) for word in ("choices", "options", "endings")):
            continue
        for path in filter(None, map(table.find, (name, f"{name}.text"))):
            if pc.all(pc.starts_with(table.columns[path], "[")).as_py():
                return f"'{path}'", cells.decode(table.columns[path])
    return None


def _for_texts(reference: str, texts: pa.Array) -> GraderSuggestion:
    def suggest(grader: str, what: str, effect: str) -> GraderSuggestion:
        note = f"The references are {what}, so the grader is `{grader}`: {effect}."
        return GraderSuggestion(reference, {"correct": f"{{kind: {grader}}}"}, note=note)

    numbers = cells.matches(texts, _NUMBER)
    if numbers.any() and (numbers | cells.matches(texts, _FRACTION)).all():
        return suggest("numeric", "numbers", "it reads the number that an output gives, and 27 equals 27.0")
    if cells.matches(texts, r"^([A-J]|\([A-Z]\))$").all():
        return suggest("choice", "letters of choices", "it reads the letter that an output chooses")
    if cells.matches(texts, "(?i)^(true|false)$").all():  # each file format spells these its own way
        note = "The references are true or false, so the grader is `exact` in any letter case."
        return GraderSuggestion(reference, {"correct": "{kind: exact, normalize: [case]}"}, note=note)
    if cells.matches(texts, r"\\(d?frac|sqrt|pi|left|infty|cdot|times|circ)\b").mean() >= 0.05:
        return suggest("math", "expressions in LaTeX", "it needs the extra of that name")
    if np.median(np.asarray(pc.count_substring(texts, " "))) + 1 >= _SENTENCE_WORDS:
        effect = (
            "it scores the words that an output shares with them. A `judge` can tell whether the meaning is the same"
        )
        return suggest("token_f1", "sentences", effect)
    plain = GraderSuggestion(reference)
    if numbers.any() and len(odd := texts.filter(numbers & cells.matches(texts, r"^0\d|\.\d*0$|,"))):
        plain.note += f" Not all are numbers, so '{clipped(odd[0].as_py(), 30)}' must be matched digit for digit."
    return plain
