"""How the ranks moved since the previous version, and how much of that is the ruler's doing."""

from collections import Counter

import numpy as np

from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract, match_metrics
from eval_pipeline.core.results.leaderboard import Leaderboard, RankChange
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.ruler import latest_runs, newest_ruler
from eval_pipeline.core.stats.ranks import places


def add_rank_changes(board: Leaderboard, history: History, contract: Contract, runs: list[LoadedRun]) -> None:
    """Look back to the nearest version that scores differently, and under which two of these systems have run."""
    versions = history.suite.versions
    earlier = versions[: versions.index(contract.manifest)] if contract.manifest in versions else versions
    names = Counter(loaded.run.system for loaded in runs)
    for manifest in reversed(earlier):
        if manifest.fingerprint == contract.manifest.fingerprint:
            continue
        if not (under := history.under(old := history.suite.look_back(manifest.digest))):
            continue
        latest = {loaded.run.system: loaded for loaded in latest_runs(history, old)[0]}
        like, pairs = history.load(newest_ruler(under), old), []
        for now in runs:
            if head := history.of_draw(like, now.run.draw):
                pairs.append((history.load(head, old), now))
            elif names[now.run.system] == 1 and now.run.system in latest:
                pairs.append((latest[now.run.system], now))
        if len(pairs) > 1:
            board.previous_version = manifest.version
            _compare_ranks(board, history, [before for before, _ in pairs], [now for _, now in pairs])
            return


def _compare_ranks(board: Leaderboard, history: History, before: list[LoadedRun], now: list[LoadedRun]) -> None:
    old, new = before[0].contract, now[0].contract
    restated = [_restated(history, earlier, later) for earlier, later in zip(before, now, strict=True)]
    if lacking := [earlier.run.id for earlier, again in zip(before, restated, strict=True) if again is None]:
        board.notes.append(
            f"To tell the ruler's part in the ranks from that of new outputs, score the outputs of {old.version} "
            f"again: eval-pipeline restate {new.name} " + " ".join(f"--system {run}" for run in lacking)
        )
    for metric, earlier_metric in match_metrics(old, new).items():
        if metric not in board.ranges:
            continue
        old_scores, old_ranks = _standing(before, earlier_metric)
        scores, ranks = _standing(now, metric)
        middle_scores, middle_ranks = (
            ([None] * len(now), []) if lacking else _standing(list(filter(None, restated)), metric)
        )
        known = None not in (*old_scores, *middle_scores, *scores)
        changes = [
            RankChange(
                system=now[place].run.system,
                metric=metric,
                previous_run=before[place].run.id,
                previous_score=old_scores[place],
                previous_rank=old_ranks[place],
                restated_score=middle_scores[place],
                restated_rank=middle_ranks[place] if known else None,
                score=scores[place],
                rank=ranks[place],
                by_ruler=old_ranks[place] - middle_ranks[place] if known else None,
                by_outputs=middle_ranks[place] - ranks[place] if known else None,
            )
            for place in range(len(now))
        ]
        board.rank_changes += sorted(changes, key=lambda change: change.rank)
        if not (known or lacking):
            board.notes.append(f"Some cases are unscored on '{metric}', so the ruler's part in its ranks is unknown.")


def _restated(history: History, before: LoadedRun, now: LoadedRun) -> LoadedRun | None:
    if before.run.draw == now.run.draw:
        return now
    head = history.of_draw(now, before.run.draw)
    return history.load(head, now.contract) if head else None


def _standing(runs: list[LoadedRun], metric: str) -> tuple[list[float | None], list[int]]:
    """Each run's score on the whole suite, and its rank among these."""
    rows = [next(row for row in loaded.rows if (row.metric, row.slice) == (metric, ALL)) for loaded in runs]
    sign = runs[0].contract.metrics[metric].sign
    at_worst = np.array([min(row.at_least * sign, row.at_most * sign) for row in rows])
    return [row.estimate for row in rows], places(at_worst).tolist()
