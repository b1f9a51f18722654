"""Choosing runs that share one ruler: the same contract, served judges and way of reading outputs."""

from collections.abc import Sequence

from eval_pipeline.core.common.text import argument
from eval_pipeline.core.comparison.contract_pair import served_alike
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.results.leaderboard import Unranked
from eval_pipeline.core.runs.carried_run import carried_in_place_of
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun, ruler_drift
from eval_pipeline.core.store.records import NIGHT_DRAW, RunHead


def newest_ruler(runs: Sequence[RunHead]) -> RunHead:
    """The run whose judges the others must share: the newest for which one model served each."""
    return max(runs, key=lambda run: (all(len(models) == 1 for models in run.judge_models.values()), run.order))


def by_ruler(history: History, like: LoadedRun, loaded: LoadedRun) -> LoadedRun | None:
    """This run if it has the ruler of `like`, or else a run of the same outputs that has."""
    loaded = carried_in_place_of(loaded, like.contract) or loaded
    run = loaded.run
    if (
        run.fingerprint == like.run.fingerprint
        and served_alike(run.judge_models, like.run.judge_models)
        and (run.read_the_old_way == like.run.read_the_old_way or not (loaded.reread or like.reread))
    ):
        return loaded.under(like.contract)
    head = history.of_draw(like, run.draw, run.system)
    return history.load(head, like.contract) if head else None


def latest_runs(history: History, contract: Contract) -> tuple[list[LoadedRun], list[Unranked]]:
    """Each system's latest draw under this contract and its newest judges, and the systems that have no such run."""
    under, ranked, unranked = history.under(contract), [], []
    like = history.load(newest_ruler(under), contract) if under else None
    for system in dict.fromkeys(run.system for run in history.runs):
        if not (like and (head := history.latest(contract, system))):
            unranked.append(_without_run(history, contract, [run for run in history.runs if run.system == system]))
        elif same := by_ruler(history, like, loaded := history.load(head, contract)):
            ranked.append(same)
        else:
            unranked.append(of_other_ruler(history, like, loaded))
    return ranked, sorted(unranked, key=lambda entry: entry.system)


def of_other_ruler(history: History, like: LoadedRun, loaded: LoadedRun) -> Unranked:
    """Why a run cannot be ranked beside `like`."""
    run, contract = loaded.run, like.contract
    if run.fingerprint != contract.manifest.fingerprint:
        entry = _without_run(history, contract, [run])
    else:
        drift = ruler_drift(history.suite.diff(contract, contract), loaded, like)
        reason = "; ".join(f"'{metric}': {how}" for metric, how in drift.items()) or "its graders have changed since"
        command = _restate(history, contract, run) if contract.version != DRAFT else _reuse(contract, run.system)
        entry = Unranked(system=run.system, run=run.id, reason=reason, command=command)
    if not loaded.is_stored:
        entry.reason += ", and its outputs are in another store"
    return entry


def _without_run(history: History, contract: Contract, runs: list[RunHead]) -> Unranked:
    """For a system that has only these runs, none of them whole under this contract."""
    digests = [manifest.digest for manifest in history.suite.versions]
    earlier = digests[: digests.index(contract.manifest.digest)] if contract.version != DRAFT else digests

    def can_restate(run: RunHead) -> bool:
        return run.whole and run.digest in earlier

    run = max(
        runs,
        key=lambda run: (can_restate(run), run.whole, not run.draw.startswith(NIGHT_DRAW), run.drawn_at, run.order),
    )
    command = _restate(history, contract, run) if can_restate(run) else _reuse(contract, run.system)
    where = "a draft" if run.version == DRAFT else run.version
    reason = f"scored under {where}" if run.whole else "run on only part of the suite"
    return Unranked(system=run.system, run=run.id, reason=reason, command=command)


def _restate(history: History, contract: Contract, run: RunHead) -> str:
    """A system's name would have every draw of it graded again, where one is enough."""
    draws = {other.draw for other in history.runs if other.system == run.system}
    name = run.system if draws == {run.draw} else run.id
    return f"eval-pipeline restate {contract.name} --system {argument(name)}"


def _reuse(contract: Contract, system: str) -> str:
    return f"eval-pipeline run {contract.name} --system {argument(system)} --reuse"
