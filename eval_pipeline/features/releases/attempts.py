"""The system's other runs that are not pooled with the candidate, each with a verdict of its own."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.project.decisions import Baseline, Exposure
from eval_pipeline.core.results.releases import Attempt, GateRow, Tier, Verdict
from eval_pipeline.core.runs.carried_run import baseline_run
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.runs.measurements import at_prices
from eval_pipeline.core.store.records import Run, RunHead
from eval_pipeline.features.releases.gate_draws import Pool, own_further_draws
from eval_pipeline.features.releases.gate_verdict import GatedDraws, gate_draws


def other_attempts(
    history: History, baseline: Baseline, candidate: LoadedRun, pool: Pool, exposures: Sequence[Exposure]
) -> Iterator[tuple[Attempt, list[GateRow]]]:
    """The unpooled draws of this system, and those of its name since the baseline was blessed.

    Each comes with the rows that count against the candidate: those on which the same definition, under the same
    contract, did not pass.
    """
    suite, run = history.suite, candidate.run
    current = baseline_run(suite, baseline, candidate.contract)
    blessed = current.run
    chain = [earlier for earlier in suite.decisions.all(Baseline) if earlier.measured.run.draw == blessed.draw]
    bars = {each.run.fingerprint: each for each in (*(baseline_run(suite, each) for each in chain), current)}
    first = min((each.measured.run for each in chain), key=lambda head: head.order)

    def is_comparable(other: RunHead) -> bool:
        return other.fingerprint == run.fingerprint and (other.whole or blessed.fingerprint == run.fingerprint)

    def is_attempt(other: RunHead) -> bool:
        if other.draw in pool.same_system and other.fingerprint == run.fingerprint:
            return is_comparable(other)
        # Either order will do, since the baseline may have been run against another store.
        since = other.order > first.order or other.created_at > first.created_at
        return other.system == run.system and other.kind == "run" and other.version != DRAFT and since

    judged: dict[Hashable, _Judged] = {}

    def judge(bar: BaselineRun, head: RunHead, contract: Contract) -> _Judged:
        other = at_prices(history.load(head, contract), bar.run.prices)
        further = own_further_draws(history, other)
        can_count = head.draw in pool.same_system and is_comparable(head)
        if (key := (head.id if further else _evidence_key(other.run), can_count)) not in judged:
            result = gate_draws(history, bar, other, further, exposures)[0]
            judged[key] = _Judged.of(result, can_count=can_count)
        return judged[key]

    skipped = {run.draw, blessed.draw, *pool.settled}
    others = [other for other in history.runs if other.draw not in skipped and is_attempt(other)]
    others.sort(key=lambda other: (other.fingerprint == run.fingerprint, other.whole))
    for other in sorted({other.draw: other for other in others}.values(), key=lambda other: other.order):
        if is_comparable(other):
            result = judge(bars[blessed.fingerprint], other, candidate.contract)
        elif bar := bars.get(other.fingerprint):
            result = judge(bar, other, bar.contract)
        else:
            result = _Judged("full" if other.whole else "partial", "not_comparable", [], [])
        attempt = Attempt(
            run=other.id,
            at=other.created_at,
            tier=result.tier,
            verdict=result.verdict,
            slices=list(result.slices),
            same_system=other.draw in pool.same_system,
        )
        yield attempt, result.shortfalls


class _Judged(NamedTuple):
    """What is kept of an attempt's gate."""

    tier: Tier
    verdict: Verdict
    slices: list[str]  # those that block
    shortfalls: list[GateRow]

    @classmethod
    def of(cls, result: GatedDraws, *, can_count: bool) -> "_Judged":
        slices = list(dict.fromkeys(row.slice for row in result.rows if row.blocks))
        return cls(result.coverage.tier, result.verdict, slices, _shortfalls(result) if can_count else [])


def _evidence_key(run: Run) -> Hashable:
    """All that a run's verdict rests on, so that the nights of a steady system are judged once.

    A file of grades is named after its content. Costs, and what release 0.2.0 read, are worked out from the outputs.
    """
    if run.prices or run.read_the_old_way:
        return run.id
    return run.fingerprint, run.identity, run.grades, run.whole, run.quick, repr((run.judge_models, run.reread))


def _shortfalls(result: GatedDraws) -> list[GateRow]:
    """The rows that did not pass, unless they were only left unfinished or an outage may be to blame."""
    at_best = result.rows_at_best() if result.candidate.run.unscored else result.rows
    return [
        row
        for row, best in zip(result.rows, at_best, strict=True)
        if row.blocks and best.blocks and row.verdict != "not_comparable" and not row.needs
    ]
