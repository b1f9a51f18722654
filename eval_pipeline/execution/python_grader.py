"""A `python` grader, run from the contract's own copies of its files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from eval_pipeline.contracts.cases import Cases
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.graders import Python
from eval_pipeline.contracts.sources import absolute
from eval_pipeline.execution.functions import Function, Reply
from eval_pipeline.execution.outputs import timeout_reason
from eval_pipeline.records import cells
from eval_pipeline.records.results.scoring import Usage

Verdict = tuple[int, float | None, str | None]  # the job, its score if it got one, and the reason


@contextmanager
def unpacked(contract: Contract, metric: str, cases: Cases) -> Iterator[Function]:
    """Lay out just the files that were hashed, so that a draft runs exactly as its snapshot will."""
    grader, entry = contract.spec.graders[metric], contract.manifest.graders[metric]
    assert isinstance(grader, Python)
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
        depth = max(path.split("/").count("..") for path in (*entry.files, *entry.import_roots))
        folder = Path(temporary, *["_"] * depth, "datasets", contract.suite)
        folder.mkdir(parents=True, exist_ok=True)
        for name in entry.files:
            path = absolute(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contract.sources[name])
        yield Function(
            title=f"The grader '{metric}' of {contract.name} ({grader.call})",
            file=absolute(folder, entry.files[0]),
            name=grader.call.rpartition(":")[2],
            import_roots=[absolute(folder, name) for name in entry.import_roots],
            folder=folder,
            timeout=contract.spec.runner.timeout,
            retries=contract.spec.runner.retries,
            concurrency=grader.concurrency,
            columns=list(cases.metadata_columns) if grader.columns is None else grader.columns,
            quiet=contract.spec.role == "holdout",
            files=lambda: {absolute(folder, name): contract.sources[name] for name in entry.files},
            remedy="It is called as function(case, output), and sees only its own file, the local modules that this "
            "imports, and the files listed in its `depends_on`.",
        )


def call(contract: Contract, metric: str, cases: Cases, jobs: pa.Array, usage: Usage) -> Iterator[list[Verdict]]:
    scale = contract.spec.graders[metric].range
    with unpacked(contract, metric, cases) as function:
        for replies in function.call(jobs, usage):
            yield [_verdict(reply, scale, function.timeout) for reply in replies]


def _verdict(reply: Reply, scale: tuple[float, float], timeout: float) -> Verdict:
    if reply.outcome != "ok":
        return reply.index, None, reply.value or timeout_reason(timeout)
    score: Any = reply.value
    reason = None
    if isinstance(score, dict) and "score" in score:
        score, reason = score["score"], score.get("reason") and cells.text_of(score["reason"])
    if isinstance(score, bool):
        return reply.index, scale[score], reason or None
    if isinstance(score, int | float) and scale[0] <= score <= scale[1]:
        return reply.index, float(score), reason or None
    problem = f"it returned {repr(score)[:80]}; return a bool, or a number from {scale[0]:g} to {scale[1]:g}"
    return reply.index, None, problem
