"""`run`."""

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.api.draws import Draws
from eval_pipeline.api.history import History
from eval_pipeline.api.project import Project, Where
from eval_pipeline.api.scoring import Scoring, run_result
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.results import RunResult
from eval_pipeline.records.scores import Indices


def run(
    suite: str,
    system: str,
    *,
    reuse: bool = False,
    fresh: bool = False,
    slice: str | None = None,
    limit: int | None = None,
    project: Where = None,
) -> RunResult:
    """Call a system and grade its outputs under `SUITE`, `SUITE@VERSION` or `SUITE@draft`.

    Each run is a new draw, except that an unfinished one is continued (unless `fresh`), and that `reuse` takes
    stored outputs wherever the input is unchanged.
    """
    if reuse and fresh:
        raise EvalError("--reuse takes stored outputs and --fresh takes none. Choose one.")
    found = Project.find(project).suite(suite)
    contract, called = found.contract(suite), found.systems.get(system)
    chosen = _choose(contract, slice, limit)
    notes = []
    if "@" not in suite and (latest := found.line[-1].version) != contract.version:
        notes.append(f"This used the active version, {contract.version}. For the newest, run {suite}@{latest}.")

    history = History(found)
    scoring, draws = Scoring(history), Draws(history)
    scoring.check([contract], [draws.new(called)])
    found.store.create()
    # Two processes that start together must settle on one draw, or both would pay for it.
    with found.store.files.holding(f"{found.name}/{called.identity}"):
        source = draws.reused(called) if reuse else None if fresh else draws.unfinished(called)
        if source and not reuse:
            notes.append(f"Continued the unfinished run of {source.draw.created_at[:16]} UTC. --fresh starts anew.")
        source = source or draws.new(called)
        scoring.begin(source)
    return run_result(scoring.score(contract, source, "run", chosen), notes)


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
