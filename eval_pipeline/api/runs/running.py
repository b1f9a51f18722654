"""`run`."""

from typing import Literal, Unpack, overload

import msgspec

from eval_pipeline.api.project import Project
from eval_pipeline.api.releases.gating import gate_run, require_gate
from eval_pipeline.api.runs.comparing import MOST_FLIPS
from eval_pipeline.api.runs.draws import Draws
from eval_pipeline.api.runs.scoring import CallOptions, Scoring, run_result
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.execution.systems import Source
from eval_pipeline.governance.thresholds import quick_cases, sample
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.results.rulings import GatedRun
from eval_pipeline.records.results.scoring import Plan, RunResult
from eval_pipeline.records.scores import Indices


class RunOptions(CallOptions, total=False):
    reuse: bool  # take stored outputs wherever the input is unchanged
    fresh: bool  # start anew even if a run is unfinished
    slice: str | None
    limit: int | None
    tier: str  # "quick" for the suite's subset for pull requests
    gate: bool  # also judge the run; the result is then a GatedRun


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
    contract, called = found.opened(found.contract(suite)), found.systems.get(system)
    chosen = _choose(contract, options.get("slice"), options.get("limit"))
    if (tier := options.get("tier", "full")) not in ("full", "quick"):
        raise EvalError(f"There is no tier '{tier}'. Choose full or quick.")
    if tier == "quick":
        if options.get("slice") or options.get("limit"):
            raise EvalError("The quick tier chooses its own cases. Drop --slice and --limit.")
        chosen = quick_cases(contract)
    if options.get("gate"):
        found.require_approved(contract, "gate")
        require_gate(found)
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
        notes.append(f"This used the active version, {contract.version}. {latest} is frozen, and not yet activated.")
    if dry_run:
        return scoring.plan()
    result = run_result(scored, notes, scoring.runner.meter.stops)
    result.capped = scoring.runner.meter.capped
    if not options.get("gate"):
        return result
    verdict = gate_run(scoring.history, scored, MOST_FLIPS).result
    return GatedRun(**msgspec.structs.asdict(result), verdict=verdict.verdict, gate=verdict)


def _choose(contract: Contract, name: str | None, limit: int | None) -> Indices:
    members = contract.cases.members
    if name is not None and name not in members:
        raise EvalError(f"{contract.name} has no slice '{name}'. {suggest(name, members)}")
    chosen = members[name or ALL]
    if limit is None:
        return chosen
    if limit < 1:
        raise EvalError(f"--limit is {limit}. Give 1 or more.")
    return sample(contract, chosen, limit)
