"""The `recorded` grader, which looks each output up in a file of verdicts.

The verdicts are hashed and frozen in a normal form, in place of the user's file.
"""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec
import pyarrow as pa

from eval_pipeline.core.calls.reasoning import split_reasoning
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.common.transcripts import transcript_of
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.graders import FrozenGrader, GraderDraft, ScoreSource, score_of
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.graders.answers.normalize import Normalization, normalizer, normalizer_revision
from eval_pipeline.core.graders.answers.reasons import quoted
from eval_pipeline.core.graders.builtin import BuiltInGrader, Scorer
from eval_pipeline.core.systems.outputs import output_text
from eval_pipeline.core.tables.reader import Table, read_table


class Recorded(BuiltInGrader, frozen=True, kw_only=True, tag="recorded"):
    scored_by: ClassVar[ScoreSource] = "file"
    file: str
    id: str = "id"
    input: str | None = None
    output: str = "output"
    score: str = "score"
    normalize: Normalization = False  # for an output that the file spells otherwise
    encoding: str | None = None

    @property
    def revision(self) -> int:
        return normalizer_revision(self.normalize)

    def reads(self, cases: Cases) -> list[pa.Array]:
        return [cases.input if self.input else cells.quote(cases.id)]

    def freeze(self, draft: GraderDraft) -> FrozenGrader:
        verdicts = _read_verdicts(self, draft)
        identity = stated(self, without=("file", "id", "input", "output", "score", "encoding"))
        identity |= {"verdicts": hash_bytes(verdicts), "by_input": self.input is not None}
        return FrozenGrader(identity, {f"verdicts/{draft.name}.jsonl": verdicts})

    def scorer(self, files: Iterable[bytes] = ()) -> Scorer:
        return RecordedScorer(self, *files)


def recorded_graders(spec: SuiteSpec) -> dict[str, Recorded]:
    """The graders with a file of verdicts, which quotes cases and so must be kept secret and erased with them."""
    return {metric: grader for metric, grader in spec.graders.items() if isinstance(grader, Recorded)}


class RecordedScorer(Scorer):
    """Its "reference" is the case's id or input."""

    expectation = "one that the grader's file accepts"
    gives_shares = False

    def __init__(self, grader: Recorded, content: bytes) -> None:
        self._scores = {(key, output): score for key, output, score in msgspec.json.Decoder().decode_lines(content)}
        self._normalize = normalizer(grader.normalize)
        self._normalized: dict[tuple[str, str], set[float]] = {}
        for (key, output), score in self._scores.items():
            answer, reasoning = split_reasoning(output)  # the outputs to be graded have lost theirs
            if grader.normalize or reasoning is not None:
                self._normalized.setdefault((key, self._normalize(answer)), set()).add(score)

    def expect(self, reference: Any) -> str:
        return cells.text_of(reference).strip()

    def score(self, expected: str, output: Any) -> tuple[float, str]:
        # Conversations that end in the same words may differ, so one without a `text` counts only as a whole.
        answer = cells.text_of(output) if transcript_of(output) and "text" not in output else output_text(output)
        for text in (answer, cells.text_of(output)):
            if (expected, text.strip()) in self._scores:
                return float(self._scores[expected, text.strip()]), quoted(text.strip())
        scores = self._normalized.get((expected, self._normalize(answer)), set())
        if len(scores) == 1:
            return next(iter(scores)), quoted(answer)
        raise ValueError(f"the grader's file has {'conflicting verdicts' if scores else 'no verdict'} on this output")


def _read_verdicts(grader: Recorded, draft: GraderDraft) -> bytes:
    """Sorted JSON lines of [id or input, output, score]. A row with an empty score is no verdict."""
    setting, folder = f"graders.{draft.name}", draft.data_folder(grader.file)
    table = read_table(folder, grader.file, [grader.input or grader.id, grader.output, grader.score], grader.encoding)

    def text(column: str, key: str) -> list[str]:
        column = table.require(column, f"{setting}.{key}")
        given = table.with_points(column) if key == "score" else table.columns[column]
        values: list[str] = cells.stripped_text(given).to_pylist()
        return values

    if grader.input:
        draft.case_cells.read_inputs(table, table.require(grader.input, f"{setting}.input"))
        keys = text(grader.input, "input")
    else:
        keys = table.ids(table.require(grader.id, f"{setting}.id")).to_pylist()
    scores: dict[tuple[str, str], set[float]] = {}
    for output, score in _column_pairs(table, grader):
        rows = zip(keys, text(output, "output"), text(score, "score"), strict=True)
        for pair, value in _verdicts(table, rows, grader, setting).items():
            scores.setdefault(pair, set()).add(value)
    # Two systems may give one output, and get different verdicts on it. Then its score is not known.
    verdicts = {pair: next(iter(values)) for pair, values in scores.items() if len(values) == 1}
    if not verdicts:
        raise EvalError(f"{table.name}: '{grader.score}' is empty in every row. Fill it in, or set `{setting}.score`.")
    return "".join(cells.encode_value([*pair, verdicts[pair]]) + "\n" for pair in sorted(verdicts)).encode()


def _column_pairs(table: Table, grader: Recorded) -> list[tuple[str, str]]:
    """The columns of outputs and scores. In `answer_*` and `judge_*`, the star stands for the same system."""
    if table.find(grader.output) or grader.output.count("*") != 1 or grader.score.count("*") != 1:
        return [(grader.output, grader.score)]
    pattern = re.compile("(.+)".join(map(re.escape, grader.output.split("*"))), re.IGNORECASE)
    systems = {column: match[1] for column in table.columns if (match := pattern.fullmatch(column))}
    pairs = [(column, grader.score.replace("*", system)) for column, system in systems.items()]
    return [pair for pair in pairs if table.find(pair[1])] or pairs or [(grader.output, grader.score)]


def _verdicts(
    table: Table, rows: Iterable[tuple[str, str, str]], grader: Recorded, setting: str
) -> dict[tuple[str, str], float]:
    verdicts: dict[tuple[str, str], tuple[float, int]] = {}
    for index, (key, output, verdict) in enumerate(rows):
        if verdict.lower() in ("", "nan"):  # pandas writes nan for an empty cell
            continue
        score = score_of(verdict, grader.range)
        if score is None:
            raise EvalError(
                f"{table.where(index)}: '{verdict}' is not a score. Write yes or no, true or false, pass or fail, or "
                f"a number from {grader.range[0]:g} to {grader.range[1]:g} (see `{setting}.range`)."
            )
        earlier, first = verdicts.setdefault((key, output), (score, index))
        if earlier != score:
            raise EvalError(f"{table.where_both(first, index)} judge the same output differently. Keep one.")
    return {pair: score for pair, (score, _) in verdicts.items()}
