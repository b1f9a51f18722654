"""Chooses the run that a report is about."""

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import DRAFT
from eval_pipeline.core.project.decisions import Baseline
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.leaderboard import RankScope, leaderboard
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.store.records import NIGHT_DRAW, RunHead


def named_run(history: History, name: str) -> LoadedRun:
    is_system = any(run.system == name for run in history.runs) or not ("/" in name or name.startswith("run-"))
    loaded = history.find(f"{history.suite.name}/{name}" if is_system else name)
    if loaded.run.version == DRAFT:
        raise PlainError(
            f"{loaded.run.id} is a run of the draft, whose results decide nothing. Freeze it, and run again."
        )
    return loaded


def default_candidate(history: History) -> LoadedRun | None:
    """The latest whole run that challenges the baseline. Without a baseline, the latest that is not outdated."""
    suite, baseline = history.suite, history.suite.baseline
    digests = [manifest.digest for manifest in suite.versions]
    runs = [run for run in history.runs if run.whole and run.digest in digests]
    fresh = [run for run in runs if run.kind == "run"]
    if baseline:
        fresh = _challengers(fresh, baseline, suite.decisions.all(Baseline))
    if not fresh:  # a bridge may have scored systems that were never run
        return history.load(runs[-1]) if runs and not baseline else None
    current = [run for run in fresh if run.fingerprint == suite.active.fingerprint]
    if baseline:
        # Otherwise each night's rerun of the baseline's system would displace the real candidate.
        draw = baseline.measured.draw
        tried = [run for run in current if not (run.identity == draw.identity and run.draw.startswith(NIGHT_DRAW))]
        current = tried if tried and tried[-1].drawn_at > draw.created_at else current
    elif digests.index(fresh[-1].digest) > digests.index(suite.active.digest):
        current = fresh  # with nothing to gate against, a version that is not active yet is as good as any
    # Outputs that were restated under the active version can be gated without another run.
    restated = [run for run in runs if run.draw == fresh[-1].draw and run.fingerprint == suite.active.fingerprint]
    return _latest_or_leader(history, current or restated or fresh)


def _latest_or_leader(history: History, runs: list[RunHead]) -> LoadedRun:
    """The last run or, if one command ran several systems, the best of those. Their order says nothing."""
    last = history.load(runs[-1])
    if not last.run.group:
        return last
    together = {run.id: history.load(run) for run in runs if run.group == last.run.group}
    first_metric = RankScope(list(last.contract.ranges)[:1], ALL)
    return together.get(leaderboard(history, list(together.values()), first_metric).leaderboard[0].run, last)


def _challengers(runs: list[RunHead], baseline: Baseline, decisions: list[Baseline]) -> list[RunHead]:
    """The runs that came after the baseline's own, or after it took another system's place. Earlier ones lost to it."""
    draw = baseline.measured.draw
    blessings = sorted((decision for decision in decisions if not decision.restated_from), key=lambda one: one.at)
    others = [one.at for one in blessings if one.measured.draw.identity != draw.identity and one.at <= baseline.at]
    first = next((one for one in blessings if one.at > max(others, default="")), baseline)
    since = first.at if others else first.measured.run.created_at
    blessed = {decision.measured.draw.id for decision in decisions}
    return [run for run in runs if run.draw not in blessed and run.created_at >= since]
