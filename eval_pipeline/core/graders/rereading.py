"""Which scores release 0.2.0 may have given otherwise, though the grader is the same.

It graded reasoning as part of the answer, let an empty output earn any score, and showed a judge all of an object.
It also left a Python system's `usage` in the output, and read a conversation as any other JSON. A file that
stood in a case or an output as base64 reached a judge as text.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.attachments import holds_inline_file
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.json_values import ENVELOPE, UnusableError, select
from eval_pipeline.core.common.transcripts import MAY_BE_TRANSCRIPT, transcript_of
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.grader import graders_of
from eval_pipeline.core.graders.kinds.judge.shown_output import conversation, has_text
from eval_pipeline.core.systems.outputs import Outputs


def reread_metrics(contract: Contract, outputs: Outputs) -> list[str]:
    """The metrics on which these outputs, one for each slot of the contract, are now read differently."""
    blank, metrics = np.flatnonzero(outputs.blank), []
    stopped_short = (outputs.cut_off | outputs.refused)[blank].any()
    values = outputs.value.take(blank)
    references = contract.cases.reference.take(blank // contract.spec.runner.repeats)
    has_transcripts = _any_transcript(outputs)
    for metric, grader in graders_of(contract).items():
        if grader.scored_by == "log":
            continue
        # An empty output never matched a reference, so it already scored worst there.
        scored_worst = grader.reads_text and grader.needs_reference and grader.better == "higher"
        has_unanswered = stopped_short or grader.unanswered(contract, metric, values, references).any()
        if (
            outputs.had_tags
            or (has_transcripts and grader.scored_by in ("rule", "model"))
            or (outputs.had_usage and (grader.scored_by != "rule" or grader.select or not grader.reads_text))
            or (has_unanswered and not scored_worst)
            or (grader.scored_by == "model" and _any_shown_whole(outputs, grader.select))
            or (grader.scored_by == "model" and _any_inline_file(outputs.value, *grader.reads(contract.cases)))
        ):
            metrics.append(metric)
    return metrics


def _any_inline_file(*columns: pa.Array) -> bool:
    return any(pc.any(holds_inline_file(column)).as_py() for column in columns)


def _any_transcript(outputs: Outputs) -> bool:
    likely = outputs.value.filter(pc.match_substring(outputs.value, MAY_BE_TRANSCRIPT))
    return any(map(transcript_of, cells.each_value(likely, 100)))


def _any_shown_whole(outputs: Outputs, path: str | None) -> bool:
    def shown_whole(output: Any) -> bool:
        with suppress(UnusableError):
            output = select(output, path or "")
            return has_text(output) and bool(output["text"] is None or output.keys() - ENVELOPE or conversation(output))
        return False

    with_text = outputs.value.filter(pc.match_substring(outputs.value, "text"))
    return any(map(shown_whole, cells.each_value(with_text)))
