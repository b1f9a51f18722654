"""Bridging from a snapshot whose built-in graders have since been fixed. Only its stored scores can be used."""

from eval_pipeline.core.common.errors import PlainError, some
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.grader import outdated_graders
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.systems.catalog import Source


def gradable(*contracts: Contract) -> list[Contract]:
    """The contracts under which this release can grade."""
    return [contract for contract in contracts if not outdated_graders(contract)]


def usable_anchors(history: History, old: Contract, names: list[str]) -> list[str]:
    """The systems and run ids that can have a score under the old contract."""
    if not outdated_graders(old):
        return names
    runs = history.under(old)
    draws = {run.draw for run in runs}
    scored = {run.system for run in runs} | {run.id for run in history.runs if run.draw in draws}
    return [name for name in names if name in scored]


def stored_run(history: History, contract: Contract, source: Source) -> LoadedRun:
    """The draw's most complete run under a contract that can no longer grade."""
    runs = [run for run in reversed(history.under(contract)) if run.draw == source.draw.id]
    if not runs:
        raise PlainError(
            f"This store has no run of '{source.name}' under {contract.name}, and this release cannot make one: it has "
            f"another revision of the grader {some(outdated_graders(contract))}. Choose an anchor that has run there, "
            "or point EVAL_PIPELINE_STORE at the store that has the run. To activate without the baseline, pass "
            '--break "the reason".'
        )
    return history.load(min(runs, key=lambda run: (run.unscored, run.system != source.name)), contract)
