"""The `compare` verb: two runs, two logs, or a leaderboard. It calls no system or grader, and stores nothing."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack, overload

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.text import argument, as_list
from eval_pipeline.core.comparison.differences import dataset_changes
from eval_pipeline.core.project.project import Project, Where
from eval_pipeline.core.results.leaderboard import Leaderboard
from eval_pipeline.core.results.scoring import CompareResult, Differs
from eval_pipeline.core.runs.carried_run import carried_in_place_of, carried_notes
from eval_pipeline.core.runs.comparison import MOST_FLIPS, Pair, side
from eval_pipeline.core.runs.costs import Costs
from eval_pipeline.core.runs.history import RUN_ID, History, suite_of_run
from eval_pipeline.core.runs.leaderboard import RankScope, leaderboard, suite_leaderboard
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.measurements import at_one_price
from eval_pipeline.core.tables.formats import FORMATS

_SCORES_ONLY = "The baseline came with git, which brings its scores and not its outputs."


class _Options(TypedDict, total=False):
    """The keywords of `compare`. Its overloads tell type checkers that two names never give a leaderboard."""

    slice: str | None
    flips: int
    shared: bool
    metrics: Sequence[str]
    ranges: Mapping[str, tuple[float, float]] | None
    mapping: str | Path | None
    project: Where


@overload
def compare(baseline: str | Path, candidate: str | Path, **options: Unpack[_Options]) -> CompareResult: ...
@overload
def compare(
    baseline: str | Path, candidate: str | Path | None = None, *others: str, **options: Unpack[_Options]
) -> CompareResult | Leaderboard: ...
def compare(
    baseline: str | Path,
    candidate: str | Path | None = None,
    *others: str,
    slice: str | None = None,
    flips: int = MOST_FLIPS,
    shared: bool = False,
    metrics: Sequence[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    mapping: str | Path | None = None,
    project: Where = None,
) -> CompareResult | Leaderboard:
    """Compare two runs, each given by its id or as `SUITE@VERSION/SYSTEM`. At most `flips` flipped cases are listed.

    Or rank three runs or more, or every system of `SUITE` or `SUITE@VERSION`, as a `Leaderboard`. `slice` keeps one
    slice of it, and `metrics` some of its metrics.

    Or compare two logs of another tool, each a path or `PATH#SYSTEM`, or the two systems of one log. `shared` keeps
    the cases that both have. `metrics`, `ranges` and `mapping` are as in `import_logs`.
    """
    if flips < 0:
        raise PlainError(f"--flips is {flips}. Give 0 or more.")
    repository = Project.find(project)
    names = [name for name in (baseline, candidate, *others) if name is not None]
    logs = [name for name in names if _is_log(name, repository)]
    if others or (len(names) == 1 and not logs and "/" not in str(baseline) and not RUN_ID.fullmatch(str(baseline))):
        if logs:
            raise PlainError(f"{logs[0]} is taken for a log, and only runs are ranked. First: eval-pipeline import LOG")
        if shared or ranges or mapping:
            raise PlainError("--shared, --range and --mapping are for two logs. Leave them out for a leaderboard.")
        return _leaderboard(repository, list(map(str, names)), metrics, slice)
    if slice is not None:
        raise PlainError("--slice is for a leaderboard. Leave it out: a comparison of two shows every slice.")
    if len(logs) == 2 or (logs and candidate is None):
        from eval_pipeline.features.importers.compare_logs import compare_logs

        return compare_logs(baseline, candidate, flips, shared, metrics, ranges or {}, mapping)
    if candidate is None:
        raise PlainError(
            "Name two runs or two logs: the baseline, then the candidate. Or name a suite, to rank its systems."
        )
    if logs and (other := candidate if logs[0] is baseline else baseline):
        raise PlainError(
            f"{logs[0]} is taken for a log, and there is no such file as {other}. Check the path. To compare a log "
            "with a run, first: eval-pipeline import LOG"
        )
    if shared or metrics or ranges or mapping:
        raise PlainError("--shared, --metric, --range and --mapping are for two logs. Leave them out for runs.")
    history = History(suite_of_run(repository, str(baseline)))
    old, new = _different_runs(history, [str(baseline), str(candidate)])
    carried = carried_in_place_of(old, new.contract)
    costs = Costs([old, new])
    before, after = at_one_price([carried or old, new], costs)
    result = Pair(history, before, after).result(flips)
    if carried:
        result.baseline, result.carried_from, result.notes = side(old), carried.carried_from, carried_notes([carried])
        if changes := dataset_changes(history.suite.diff(old.contract, new.contract)):
            result.differs.insert(0, Differs(what="dataset", detail=", ".join(changes)))
    (result.baseline_cost, result.candidate_cost), result.prices = costs.of_runs, costs.prices
    result.notes += [_SCORES_ONLY] * (not (old.has_outputs and new.has_outputs)) + history.suite.draft_notes
    return result


def _leaderboard(project: Project, names: list[str], metrics: Sequence[str], slice: str | None) -> Leaderboard:
    only = RankScope(as_list(metrics), slice)
    if len(names) > 1:
        history = History(suite_of_run(project, names[0]))
        board = leaderboard(history, _different_runs(history, names), only)
    else:
        history = History(project.suite(names[0]))
        contract = history.suite.contract_or_draft(names[0])
        board = suite_leaderboard(history, contract, only)
        if not (board.leaderboard or board.unranked):
            raise PlainError(
                f"{contract.name} has no run to rank. Make some: eval-pipeline run {names[0]} --system '*'"
            )
        if "@" not in names[0] and history.suite.versions[-1:] not in ([], [contract.manifest]):
            newest = history.suite.versions[-1].version
            board.notes.append(f"This is the active version. For the newest: eval-pipeline compare {names[0]}@{newest}")
    board.notes += history.suite.draft_notes
    return board


def _different_runs(history: History, names: list[str]) -> list[LoadedRun]:
    runs, seen = list(map(history.find, names)), dict[str, str]()
    for name, run in zip(names, (loaded.run for loaded in runs), strict=True):
        if run.id in seen:
            suite = history.suite.name
            raise PlainError(
                f"{seen[run.id]} and {name} are the same run, which cannot differ from itself. Name "
                f"another: {argument(f'{suite}/{run.system}~1')} is the run before that system's latest. To rank "
                f"every system: eval-pipeline compare {suite}"
            )
        seen[run.id] = name
    return runs


def _is_log(name: str | Path, project: Project) -> bool:
    """`SUITE` stays a suite and `SUITE/SYSTEM` a run, whatever folders there are."""
    if isinstance(name, Path):
        return True
    if RUN_ID.fullmatch(name) or re.split("[@/]", name)[0] in project.suite_names():
        return os.path.isfile(name)  # noqa: PTH113  (unlike Path's, it takes any text)
    path = name.rpartition("#")[0] or name
    return any(map(os.path.exists, (name, path))) or path.lower().endswith((".eval", *FORMATS))
