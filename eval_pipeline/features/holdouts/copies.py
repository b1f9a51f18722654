"""Refusing to go on while a file that git would commit holds a copy of a holdout's case."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.errors import EvalError, PlainError, counted, some
from eval_pipeline.core.common.files import reading, shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.file_types import HANDLE, keys_in
from eval_pipeline.core.project.decisions import Exposure
from eval_pipeline.core.project.draft_files import data_patterns
from eval_pipeline.core.project.exposure import exposed_cases
from eval_pipeline.core.project.moved_files import copies_among, open_keys
from eval_pipeline.core.project.pending_reasons import PENDING
from eval_pipeline.core.project.project import Project, Suite
from eval_pipeline.features.leakage.reviews import LeakReview
from eval_pipeline.features.leakage.search.inputs import Input
from eval_pipeline.features.leakage.search.literal import MIN_LENGTH, TextSearch, plain

# Parts of an input that come from a corpus, which the repository may well hold.
_BACKGROUND = ("context", "document", "passage", "choice", "option")


def refuse_open_copies(suite: Suite, cases: Cases, reasons: Sequence[str] | None = None) -> None:
    """Raise if git would take a copy. With `reasons`, from `freeze`, the files that it is about to seal pass."""
    secret = cases.take(np.flatnonzero(~exposed_cases(cases, suite.decisions.all(Exposure)) & ~cases.erased))
    _refuse_copied_files(suite, secret, is_sealing=reasons is not None)
    root, case_of_text = suite.project.root, _identifying_texts(suite, secret)
    search = TextSearch(case_of_text)
    if not search.texts:
        return
    if quoted := sorted(case_of_text[text] for text in search.in_pieces(["\n".join(reasons or ())])):
        raise PlainError(
            f"A reason quotes the case {some(quoted, 3)} of the holdout {suite.name}, and reasons go into git. Reword "
            f"it, on the command line or in {shown(suite.folder / PENDING)}."
        )
    patterns = (PENDING, *data_patterns(suite))
    draft_files = {path.resolve() for pattern in patterns for path in matching(suite.folder, pattern)}
    holders: dict[Path, set[bytes]] = {}
    for path in git.committable_files(root):
        if reasons is None or path.resolve() not in draft_files:
            with reading(path):
                holders[path] = set(search.in_file(path))
    staged = {path: texts for path, content in git.staged(root) if (texts := set(search.in_file(path, content)))}
    holders = {path: texts for path, texts in holders.items() if texts} | staged
    if not holders:
        return
    ids = sorted({case_of_text[text] for texts in holders.values() for text in texts})
    tracked = [argument(shown(path)) for path in holders if path in staged or git.was_ever_tracked(root, path)]
    raise PlainError(
        f"Git would take {some(list(map(shown, holders)))}, with the text of {counted(len(ids), 'case')} of the "
        f"holdout {suite.name} ({some(ids, 3)}). Move each file out of the repository, or add it to .gitignore, or "
        "drop those cases from the holdout."
        + (f" Git has seen some already: git rm --cached {' '.join(tracked[:8])}" if tracked else "")
    )


def _refuse_copied_files(suite: Suite, secret: Cases, *, is_sealing: bool) -> None:
    """A file that an open suite's case has too is no secret."""
    if not (keys := set(keys_in(secret.input, secret.reference, secret.metadata))):
        return
    keys, drafted = keys - open_keys(suite.project), suite.draft_files()
    sizes = {file.key: file.size for file in drafted} | {
        key: size for manifest in suite.versions for key, size in suite.load(manifest).file_sizes.items()
    }
    to_seal = {Path(file.path) for file in drafted if is_sealing}
    open_files = (path for path in git.committable_files(suite.project.root) if path not in to_seal)
    if copies := copies_among(open_files, {key: size for key, size in sizes.items() if key in keys}):
        raise PlainError(
            f"Git would take {some(list(map(shown, copies)))}, with the content of a file of the holdout {suite.name}. "
            "Move each out of the repository, or add it to .gitignore, or drop those cases from the holdout."
        )


def _questions(given: Any) -> list[str]:
    if isinstance(given, dict):
        given = {key: part for key, part in given.items() if not key.lower().startswith(_BACKGROUND)} or given
    return [part for part in Input.of(given).parts if not HANDLE.fullmatch(part)]


def _open_questions(project: Project) -> set[bytes]:
    inputs = []
    for suite in map(project.suite, project.suite_names()):
        with suppress(EvalError):
            if not suite.is_holdout and suite.draft_spec().cases.files:
                inputs += [suite.draft_cases().input, *(cases.input for cases in suite.frozen_cases())]
    return {plain(part) for column in inputs for given in cells.decode(column) for part in _questions(given)}


def _identifying_texts(suite: Suite, secret: Cases) -> dict[bytes, str]:
    """The texts that give a case away, with its id. Dismissed leakage matches are left out."""
    dismissed = {
        case
        for review in suite.decisions.all(LeakReview)
        if review.finding == "dismissed"
        for case in review.pairs.values()
    }
    parts = [list(dict.fromkeys(map(plain, _questions(given)))) for given in cells.decode(secret.input)]
    if keys_in(secret.input):  # a question that open cases ask of other files gives nothing away
        asked = _open_questions(suite.project)
        parts = [[part for part in of_case if part not in asked] for of_case in parts]
    uses = Counter(part for of_case in parts for part in of_case)
    case_of_text = {}
    for case, of_case, reference in zip(secret.id.to_pylist(), parts, secret.reference.to_pylist(), strict=True):
        if case in dismissed:
            continue
        # What many cases share is an instruction, and what one has alone is its question.
        question = max(of_case, key=lambda part: (len(part) >= MIN_LENGTH, -uses[part], len(part)), default=b"")
        answer = b"" if reference == cells.NULL else plain(reference)
        # A short text gives nothing away alone, and neither does a label. Side by side in a row, they do.
        if 0 < len(question) < MIN_LENGTH:
            question = b" ".join([question, answer]).strip()
        case_of_text[question] = case
        if len(answer) >= MIN_LENGTH:
            case_of_text[b" ".join([plain(case), answer])] = case
    return case_of_text
