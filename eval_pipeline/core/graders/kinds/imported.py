"""The `imported` grader: another tool's scorer. It cannot run here, so its scores come inside the recorded outputs.

Such an output is `{"text": …, "logged": {CASE: {SCORER: score}}}`. Both keys are hashes, of what the scorer read of
the case and of the scorer's description, so a score never counts under a ruler that did not give it.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import some
from eval_pipeline.core.common.hashing import hash_each, hash_value
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.graders import GraderSpec, ScoreSource
from eval_pipeline.core.graders.cached import GradingContext
from eval_pipeline.core.graders.grader import Batch, LocalGrader
from eval_pipeline.core.results.case_scores import GRADER_ERROR, MISSING, SCORED, Grades

_KEY_LENGTH = 12
# What a log may leave unsaid of a scorer. The short words enter hashes; their explanations do not.
CODE, SETTINGS, PROMPT, MODEL = "code", "settings", "prompt", "model"
_EXPLAINED = {
    MODEL: "which model was the judge",
    PROMPT: "the judge's prompt",
    SETTINGS: "the scorer's settings and code, of which only the name is logged",
    CODE: "the code that the scorer ran, beyond its name and logged settings",
}


class Output(msgspec.Struct, omit_defaults=True, gc=False):
    text: Any
    logged: dict[str, dict[str, float | None]]
    trace: str | None = None  # a hash of what else of the run its scorers saw, such as an agent's tool calls
    messages: list[Any] | None = None  # its conversation, where the log has one


class _Scores(msgspec.Struct, gc=False):
    logged: dict[str, dict[str, float | None]]


class Imported(LocalGrader, frozen=True, kw_only=True, tag="imported"):
    """Another tool's scorer. Its scores come with the recorded outputs."""

    scored_by: ClassVar[ScoreSource] = "log"
    tool: str
    scorer: dict[str, Any] = {}
    unknown: list[str] = []  # what its logs do not record of it

    @property
    def can_drift(self) -> bool:
        """A scorer that reads more than the log holds may rightly give one output two scores."""
        return not self.scorer.get("reads_more")

    @property
    def is_noisy(self) -> bool:
        return bool(self.scorer.get("model") or self.scorer.get("judges") or hidden_judge(self))

    @property
    def pools_repeats(self) -> bool:
        return bool(self.scorer.get("reducer"))

    def reads(self, cases: Cases) -> list[pa.Array]:
        return [cases.input, cases.reference_text]

    def graded_part(self, outputs: pa.Array) -> pa.Array:
        """Without the scores that came with them, and null where the log has no text."""

        def part(output: Any) -> str | None:
            if (output["text"] if _is_logged(output) else output) in (None, ""):
                return None
            return cells.encode_value([output["text"], output.get("trace")] if _is_logged(output) else output)

        return cells.texts(list(map(part, cells.decode(outputs.fill_null(cells.NULL)))))

    def grade(self, batch: Batch, context: GradingContext) -> Grades:
        outputs, keys = batch.outputs, case_keys(batch.case_columns(), len(batch.outputs))
        scorer, (low, high), decode = scorer_key(self), self.range, msgspec.json.Decoder(_Scores).decode
        scores, status = np.full(len(outputs), np.nan), np.full(len(outputs), MISSING, np.int8)
        reasons: list[str | None] = [None] * len(outputs)
        for slot, (case, output) in enumerate(zip(keys, outputs.to_pylist(), strict=True)):
            try:
                score = decode(output).logged[case][scorer]
            except msgspec.ValidationError:
                reasons[slot] = f"only {self.tool} can run this scorer: run the system there, and import the log"
            except KeyError:
                reasons[slot] = (
                    f"its log has another scorer or reference: score it again in {self.tool}, and import that"
                )
            else:
                if score is not None and low <= score <= high:
                    scores[slot], status[slot] = score, SCORED
                else:
                    status[slot] = GRADER_ERROR
                    reasons[slot] = "the log has no score for it" if score is None else "its score is outside `range`"
        return Grades(scores, status, cells.texts(reasons))


def scorer_key(grader: Imported) -> str:
    """The key of this scorer's scores. It leaves out the range, since a wider one changes no score."""
    return hash_value([grader.tool, grader.scorer, grader.unknown])[:_KEY_LENGTH]


def case_keys(columns: list[pa.Array], count: int) -> list[str]:
    return [key[:_KEY_LENGTH] for key in hash_each(cells.join(cells.filled("", count), *columns)).to_pylist()]


def without_scores(output: Any) -> Any:
    """An output without the scores that came with it."""
    if not _is_logged(output):
        return output
    return {key: output[key] for key in ("text", "messages")} if "messages" in output else output["text"]


def _is_logged(output: Any) -> bool:
    return isinstance(output, dict) and output.keys() - {"trace", "messages"} == {"text", "logged"}


def _unknown(grader: GraderSpec) -> list[str]:
    return grader.unknown if isinstance(grader, Imported) else []


def hidden_judge(grader: GraderSpec) -> str:
    """Which of a judge's model and prompt its log leaves out. Without both, no two logs are known to share it."""
    return " or ".join(part for part in (MODEL, PROMPT) if part in _unknown(grader))


def unknowns(*suites: Mapping[str, GraderSpec]) -> list[str]:
    """A sentence for each thing that the logs leave unsaid, naming the metrics that it concerns."""
    graders = [entry for suite in suites for entry in suite.items()]
    sentences = []
    for part, explanation in _EXPLAINED.items():
        if metrics := list(dict.fromkeys(name for name, grader in graders if part in _unknown(grader))):
            sentences.append(f"{some(metrics)}: {explanation}.")
    return sentences
