"""`run`."""

from typing import Literal, Unpack, overload

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.api.draws import Draws
from eval_pipeline.api.project import Project
from eval_pipeline.api.scoring import CallOptions, Scoring, run_result
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.execution.systems import Source
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.results import Plan, RunResult
from eval_pipeline.records.scores import Indices


class RunOptions(CallOptions, total=False):
    reuse: bool  # take stored outputs wherever the input is unchanged
    fresh: bool  # start anew even if a run is unfinished
    slice: str | None
    limit: int | None


@overload
def run(suite: str, system: str, *, dry_run: Literal[False] = False, **options: Unpack[RunOptions]) -> RunResult: ...
@overload
def run(suite: str, system: str, *, dry_run: bool, **options: Unpack[RunOptions]) -> RunResult | Plan: ...
def run(suite: str, system: str, *, dry_run: bool = False, **options: Unpack[RunOptions]) -> RunResult | Plan:
    """Call a system and grade its outputs under `SUITE`, `SUITE@VERSION` or `SUITE@draft`.

    Each run is a new draw, except that an unfinished one is continued. `dry_run` only counts the calls.
    """
    reuse, fresh = options.get("reuse"), options.get("fresh")
    if reuse and fresh:
        raise EvalError("--reuse takes stored outputs and --fresh takes none. Choose one.")
    found = Project.find(options.get("project")).suite(suite)
    contract, called = found.contract(suite), found.systems.get(system)
    chosen = _choose(contract, options.get("slice"), options.get("limit"))
    scoring = Scoring.of(found, contract, options, RunOptions, dry=dry_run)
    draws = Draws(scoring.history, scoring.vouched_by)
    notes: list[str] = []

    def choose() -> list[Source]:
        notes.clear()
        if reuse:
            return [draws.reused(called)]
        if not fresh and (source := draws.unfinished(called)):
            notes.append(f"Continued the unfinished run of {source.draw.created_at[:16]} UTC. --fresh starts anew.")
            return [source]
        return [draws.new(called)]

    (source,) = scoring.settle([contract], choose, chosen)
    scored = scoring.score(contract, source, "run", chosen)
    if "@" not in suite and (latest := found.line[-1].version) != contract.version:
        notes.append(f"This used the active version, {contract.version}. For the newest, run {suite}@{latest}.")
    return scoring.plan() if dry_run else run_result(scored, notes, scoring.runner.meter.stops)


def _choose(contract: Contract, name: str | None, limit: int | None) -> Indices:
    members = contract.cases.members
    if name is not None and name not in members:
        raise EvalError(f"{contract.name} has no slice '{name}'. {suggest(name, members)}")
    chosen = members[name or ALL]
    if limit is None:
        return chosen
    if limit < 1:
        raise EvalError(f"--limit is {limit}. Give 1 or more.")
    # By the hash of the id: the same sample each time, and not just the first subject in the alphabet.
    order = np.asarray(pc.sort_indices(hash_each(contract.cases.id.take(chosen))))
    return np.sort(chosen[order[:limit]])
