"""Guesses which column of a user's file is the id, input, reference and family, from their usual names."""

import re
from collections.abc import Mapping, Sequence

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.common.text import argument, clipped
from eval_pipeline.core.tables.column_paths import is_within
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.reader import Table

_IDS = ("id", "case_id", "example_id", "question_id", "uid")
_IDS_IF_UNIQUE = ("key", "task_id")
_INPUTS = (
    *("input", "question", "user_input", "prompt", "query", "messages", "problem"),
    *("text", "ticket", "message", "instruction"),
)
_PARTS = ("instruction", "context", "passage", "choices", "options", "endings")  # added to the input if present
_CHOICE_COLUMNS = ("a", "b", "c", "d", "e")
# These can only be right answers. The others are also the names of a model's answers, of classes or of citations.
_SURE_REFERENCES = (
    *("expected", "expected_output", "expected_answer", "gold", "gold_answer", "golden_answer", "golden_answers"),
    *("ideal", "ground_truth", "ground_truths", "correct_answer", "best_answer", "reference_answer", "answerkey"),
)
_REFERENCES = ("reference", "answer", "label", "target", "answers")
_RETRIEVED = ("contexts", "retrieved_contexts")  # beside these, Ragas's `answer` is the model's
_FAMILIES = ("family", "family_id", "conversation", "conversation_id", "thread_id")
USUAL_NAMES = (*_IDS, *_INPUTS, *_SURE_REFERENCES, *_REFERENCES, *_FAMILIES)

Roles = dict[str, list[str]]


def find_roles(table: Table, named: Mapping[str, Sequence[str]], files: Sequence[str] = ()) -> tuple[Roles, list[str]]:
    """The columns of each role that has any, and notes for the user. `named` has the user's own choices.

    The columns that name `files` join an input that the user has not chosen.
    """
    roles = {role: [table.require(name, f"--{role}") for name in names] for role, names in named.items()}
    if both := [name for name in roles["reference"] if any(is_within(name, given) for given in roles["input"])]:
        raise EvalError(f"'{both[0]}' is both --input and --reference, so the system would see the answer. Drop one.")
    _refuse_case_as_header(table, [*roles["input"], *roles["reference"]])

    def free(names: Sequence[str]) -> list[str]:
        taken = [name for names in roles.values() for name in names]
        return [name for name in map(table.find, names) if name and not any(is_within(path, name) for path in taken)]

    def nested(names: Sequence[str]) -> list[str]:
        paths = (path for column in table.columns for path in _object_paths(table, column))
        return free([path for path in paths if fold(path.rpartition(".")[2]) in names])

    roles["id"] = roles["id"] or (free(_IDS) or [name for name in free(_IDS_IF_UNIQUE) if _is_key(table, name)])[:1]
    if not roles["input"]:
        texts = free(_INPUTS) or nested(_INPUTS)
        roles["input"] = _choose_input(table, texts) if texts or not free(files) else []
        roles["input"] += free(files)
        letters = free(_CHOICE_COLUMNS)
        roles["input"] += free(_PARTS)
        if list(map(fold, letters[:2])) == ["a", "b"]:
            roles["input"] += letters
    notes = []
    if not roles["reference"]:
        candidates, model_answers = _reference_candidates(table, free(_SURE_REFERENCES), free(_REFERENCES))
        if not candidates and not model_answers:
            paths = nested((*_SURE_REFERENCES, *_REFERENCES))
            candidates = [path for path in paths if not any(is_within(path, given) for given in roles["input"])]
        roles["reference"] = _single(table, candidates, "holds the right answers", "--reference")
        notes += [
            f"'{name}' is taken for a model's answers, which systems.yaml shows how to score. If it holds the right "
            f"ones, start again with --reference {argument(name)}."
            for name in model_answers
        ]
    roles["family"] = roles["family"] or free(_FAMILIES)[:1]
    return {role: names for role, names in roles.items() if names}, notes


def _reference_candidates(table: Table, certain: list[str], others: list[str]) -> tuple[list[str], list[str]]:
    """The columns that may hold the right answers, and those that hold a model's."""
    empty = {name: cells.is_empty(table.columns[name]).mean() for name in certain}
    is_settled = 0 in empty.values()
    if others:  # a `correct_answer` that is mostly empty corrects another column, here and there
        certain = [name for name in certain if fold(name) != "correct_answer" or empty[name] <= 0.5]
    is_ragas = any(map(table.find, _RETRIEVED))
    model_answers = [name for name in others if fold(name) == "answer" and (is_settled or is_ragas)]
    rivals = [name for name in others if name not in model_answers and (not is_settled or fold(name) == "reference")]
    return [*certain, *rivals], model_answers


def has_input(table: Table, inputs: Sequence[str]) -> bool:
    return all(map(table.find, inputs)) if inputs else any(map(table.find, _INPUTS))


def _object_paths(table: Table, column: str) -> list[str]:
    return table.paths_in(column) if cells.matches(table.columns[column][:100], r'^"?\{').any() else []


def _is_key(table: Table, column: str) -> bool:
    """Whether a column can be an id. One called `key` may instead hold answers, such as A or B."""
    keys = table.columns[column]
    return cells.first_repeat(keys) is None and not cells.matches(keys, r'^(null|""|"[A-Za-z]"|[\[{].*)$').any()


def _choose_input(table: Table, candidates: list[str]) -> list[str]:
    if not candidates:
        paths = [path for column in table.columns for path in _object_paths(table, column) or [column]]
        paths = paths if len(paths) <= 20 else list(table.columns)  # an object keyed by ids must not hide the rest
        names = some([clipped(path, 40) for path in paths], 20)
        if not table.is_sheet:
            raise EvalError(
                f"{table.name}: which column is the input? Name it with --input, and the right answers with "
                f"--reference. The columns are: {names}."
            )
        by_name = "If that is a header, name the input with --input, and the right answers with --reference. "
        raise EvalError(
            f"{table.name}: which column is the input? The first row has: {names}. "
            + by_name * (not any(_is_like_its_cells(table, column) for column in table.columns))
            + "If the file has no header, name the columns by position, as in --input column_1 --reference column_2."
        )
    if fold(candidates[0]) == "input":
        return candidates[:1]
    questions = [name for name in candidates if fold(name) not in _PARTS]
    return _single(table, questions or candidates, "is the input", "--input")


def _single(table: Table, candidates: list[str], what: str, option: str) -> list[str]:
    """The one candidate, if any, and an error if there are several. Empty and duplicate columns do not count."""
    distinct: list[str] = []
    for name in candidates:
        column = table.columns[name]
        if not cells.is_empty(column).all() and not any(column.equals(table.columns[other]) for other in distinct):
            distinct.append(name)
    if len(distinct) > 1:
        choices = " or ".join(f"{option} {argument(name)}" for name in distinct)
        again = " Repeat it for a system that sees several." * (option == "--input")
        raise EvalError(f"{table.name}: which column {what}? Say so with {choices}.{again}")
    return (distinct or candidates)[:1]


def _refuse_case_as_header(table: Table, named: list[str]) -> None:
    if not table.is_sheet or any(map(table.find, USUAL_NAMES)):
        return
    for column in named:
        if column not in table.columns or not _is_like_its_cells(table, column):
            continue
        place = list(table.columns).index(column) + 1
        raise EvalError(
            f"{table.name}: '{clipped(column, 60)}' reads like the cells below it, so the first row may be a case, "
            f"which would be lost. If the file has no header, name the columns by position: this one is "
            f"column_{place}. Otherwise give it a plainer name."
        )


def _is_like_its_cells(table: Table, name: str) -> bool:
    """Whether a column's name stands among its values, or is like them a number, a list, a question or a long text."""
    texts = cells.stripped_text(table.columns[name][:1000])
    kinds = (r"^[-+]?[0-9][0-9.,]*$", r"^[\[{]", r"\S+ \S+ .*[?.]$", r"(\S+ ){6}")
    alike = any(re.search(kind, name) and cells.matches(texts, kind).mean() >= 0.5 for kind in kinds)
    return alike or name in texts.to_pylist()
