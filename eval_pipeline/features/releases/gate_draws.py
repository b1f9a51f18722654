"""Which draws of a system count in its gate, so that a rerun adds evidence and cannot pick the lucky draw."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from eval_pipeline.core.comparison.scores import groups_of, slice_groups
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint
from eval_pipeline.core.contracts.metrics import Metric
from eval_pipeline.core.contracts.thresholds import limits_by_slice
from eval_pipeline.core.results.case_scores import Bounds
from eval_pipeline.core.runs.carried_scores import Scores
from eval_pipeline.core.runs.draws import RESUME_WITHIN
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import CountedDraw, LoadedRun
from eval_pipeline.core.runs.measurements import at_prices
from eval_pipeline.core.runs.redraws import scores_drawn, served_the_same
from eval_pipeline.core.stats.draws import DrawScores
from eval_pipeline.core.stats.intervals import Groups
from eval_pipeline.core.store.records import Draw, RunHead
from eval_pipeline.core.systems.draw_identity import seen_of, with_reads
from eval_pipeline.core.systems.files_read import CONNECTED, changed_packages, declared, differences
from eval_pipeline.core.systems.kinds.registry import kind_of

_MOST_SCORES = 2**20  # per metric, in the other runs that are pooled; a release record keeps them all
_FEWEST_DRAWS, _MOST_DRAWS = 4, 64
_MOST_UNSCORED = 0.05  # of a further draw's cases; with more, it was cut short
_FALSE_ALARMS = 0.002  # of the test that two sets of draws come from different systems


@dataclass
class Pool:
    draws: list[CountedDraw] = field(default_factory=list)
    same_system: set[str] = field(default_factory=set)  # the first draws that no definition tells from the candidate's
    settled: set[str] = field(default_factory=set)  # those of them that need no verdict of their own


def own_further_draws(history: History, first: LoadedRun) -> list[CountedDraw]:
    """The draws that `run --gate` or `bless` made after this run's."""
    draws = []
    for head in history.further(first.run).values():
        loaded = at_prices(history.load(head, first.contract), first.run.prices)
        if served_the_same(loaded.run, first.run):
            gaps = max(row.grader_error + row.missing for row in loaded.run.graded_rows)
            cut_short = gaps > _MOST_UNSCORED * len(loaded.chosen)
            draws.append(CountedDraw(head.id, scores_drawn(loaded, without_unscored=cut_short), cut_short))
    return draws


def pool_draws(history: History, candidate: LoadedRun, baseline_draw: str) -> Pool:
    """The candidate's further draws, and those of its system's other runs under the same ruler, the newest first."""
    contract, run = candidate.contract, candidate.run
    pool = Pool(own_further_draws(history, candidate), _same_system(history, candidate) - {run.draw, baseline_draw})
    own = [scores_drawn(candidate), *(draw.scores for draw in pool.draws)] if pool.same_system else []
    room = min(max(_MOST_SCORES // len(contract.cases), _FEWEST_DRAWS), _MOST_DRAWS)
    for head in _fullest_runs(history, pool.same_system, run.fingerprint):
        if room <= 0:
            pool.settled.add(head.draw)
            continue
        other = at_prices(history.load(head, contract), run.prices)
        if not (standing := _standing(candidate, other)):
            continue
        draws = _all_draws(history, other)
        if counted := weigh_run(contract, draws, own, proven=standing == "proven"):
            pool.draws += counted
            pool.settled.add(head.draw)
            room -= len(counted)
    return pool


def weigh_run(
    contract: Contract, draws: list[CountedDraw], own: Sequence[Scores], *, proven: bool
) -> list[CountedDraw]:
    """Another run's draws as they count beside the candidate's own; none if it seems to have been fixed since."""
    sides = _side_by_side(contract, [draw.scores for draw in draws], own)
    worse, better = _beyond_noise(sides)
    if not proven and (worse or _is_only_worse(sides)):
        return []
    counts_fully = proven and not better and not _is_well_ahead(contract, sides)
    return draws if counts_fully else [replace(draw, against_only=True) for draw in draws]


def _same_system(history: History, candidate: LoadedRun) -> set[str]:
    store, own = history.suite.store, candidate.draw
    if not kind_of(own).watches_files:
        return {run.draw for run in history.runs if run.identity == own.identity}
    alike = (draw for draw in store.all(Draw, own.suite) if not draw.follows and draw.parts == declared(own.parts))
    return {draw.id for draw in alike if not differences(with_reads(store, draw).parts, own.parts)}


def _fullest_runs(history: History, draws: set[str], fingerprint: str) -> list[RunHead]:
    """One run of each of these draws, a whole one where there is any."""
    runs = [run for run in history.runs if run.draw in draws and run.fingerprint == fingerprint]
    by_draw = {run.draw: run for run in sorted(runs, key=lambda run: run.whole)}
    return sorted(by_draw.values(), key=lambda run: run.order, reverse=True)


def _standing(candidate: LoadedRun, other: LoadedRun) -> Literal["proven", "unproven"] | None:
    """Whether the other run is known to be of the same system, by the evidence that lets a draw be continued.

    None if there is a sign that it is not: another served model, or a service that another commit may have built.
    """
    own, draw = candidate.draw, other.draw
    if not served_the_same(candidate.run, other.run) or other.run.read_the_old_way != candidate.run.read_the_old_way:
        return None
    seen = seen_of(candidate.suite.store, draw) if kind_of(draw).watches_files else None
    is_unknown = is_unknown_service(other) or is_unknown_service(candidate)
    if draw.commit != own.commit:
        return None if is_unknown else "unproven"
    one, two = (datetime.datetime.fromisoformat(made.created_at) for made in (own, draw))
    is_recent = abs(one - two) <= RESUME_WITHIN
    is_alike = draw.environment == own.environment and not (seen and changed_packages(seen))
    return "proven" if is_recent and is_alike and not is_unknown else "unproven"


def is_unknown_service(loaded: LoadedRun) -> bool:
    """Whether it called a service that can change with no sign in the run: no `revision`, and no served model."""
    draw = loaded.draw
    if draw.definition.get("revision"):
        return False
    if kind_of(draw).watches_files:
        return CONNECTED in seen_of(loaded.suite.store, draw)
    # The model that a function names in its `usage` says nothing of what else it calls.
    return not (issubclass(kind_of(draw), Endpoint) and loaded.run.served_models)


def _all_draws(history: History, first: LoadedRun) -> list[CountedDraw]:
    """Another run's draws. An outage in one says nothing of the system, and so neither helps nor harms."""
    # First draws share the stored verdicts on equal outputs, so they would hide a judge's noise.
    shares_verdicts = any(grader.scored_by == "model" for grader in first.contract.spec.graders.values())
    heads = history.further(first.run).values()
    further = (at_prices(history.load(head, first.contract), first.run.prices) for head in heads)
    return [
        CountedDraw(
            loaded.run.id,
            scores_drawn(loaded, without_unscored=True),
            bool(loaded.run.unscored) or (loaded is first and shares_verdicts),
        )
        for loaded in (first, *further)
        if served_the_same(loaded.run, first.run)
    ]


class _Sides(NamedTuple):
    """One metric in two sets of draws, with the slices cut down to the cases that both have scored."""

    metric: Metric
    groups: Groups
    these: Bounds
    others: Bounds


def _side_by_side(contract: Contract, draws: Sequence[Scores], others: Sequence[Scores]) -> list[_Sides]:
    sides = []
    for name, metric in contract.metrics.items():
        one, other = (DrawScores([scores[name] for scores in side]).mean for side in (draws, others))
        groups = slice_groups(contract)
        if not (shared := one.known & other.known).all():
            groups = groups_of(contract, [cases[shared[cases]] for cases in contract.cases.members.values()])
        sides.append(_Sides(metric, groups, one.at_end(high=False).only(shared), other.at_end(high=False)))
    return sides


def _is_only_worse(sides: list[_Sides]) -> bool:
    """Whether some case is worse and none is better. Noise moves cases both ways, and a fix one."""
    by_case = np.concatenate(
        [(these.low - others.low) * metric.sign for metric, _, these, others in sides if not metric.unit]
    )
    return bool((by_case < 0).any() and not (by_case > 0).any())


def _is_well_ahead(contract: Contract, sides: list[_Sides]) -> bool:
    """Whether the gain on a required row is over half of what that row may drop.

    A service can get worse behind the same name. Its earlier draws would then outvote the few new ones, long before
    those prove anything.
    """
    for metric, groups, these, others in sides:
        ahead, behind = (metric.estimator.value(groups, scores) for scores in (these, others))
        rules = limits_by_slice(contract.spec, metric.name, list(contract.cases.members))
        allowed = metric.estimator.unit(ahead) * [rule.allowed if rule.required else np.nan for rule in rules]
        if (np.round((ahead - behind) * metric.sign - allowed / 2, 12) > 0).any():
            return True
    return False


def provably_differ(contract: Contract, draws: Sequence[Scores], others: Sequence[Scores]) -> tuple[bool, bool]:
    """Whether these draws are worse than the others on some row, beyond any noise; and whether they are better."""
    return _beyond_noise(_side_by_side(contract, draws, others))


def _beyond_noise(sides: list[_Sides]) -> tuple[bool, bool]:
    level = 1 - _FALSE_ALARMS / sum(side.groups.count for side in sides)
    worse = better = False
    for metric, groups, these, others in sides:
        change = metric.estimator.difference(groups, these, others, level)
        # A measurement drifts a little between draws of one system.
        drift = metric.default_margin * metric.estimator.value(groups, others) if metric.unit else 0
        fell, rose = bool((change.upper < -drift).any()), bool((change.lower > drift).any())
        worse, better = worse or (fell, rose)[metric.sign < 0], better or (rose, fell)[metric.sign < 0]
    return worse, better
