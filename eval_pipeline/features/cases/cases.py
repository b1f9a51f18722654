"""The `cases` verb. It calls no system or grader, and stores nothing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted, require_known, some, suggest
from eval_pipeline.core.common.text import argument, as_list
from eval_pipeline.core.contracts.contract import Contract, match_metrics
from eval_pipeline.core.project.project import Project, Where
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.results.cases import CaseRow, CasesResult, PairedCaseRow, SuspectsResult
from eval_pipeline.core.runs.carried_run import carried_in_place_of, carried_notes
from eval_pipeline.core.runs.case_table import refuse_sealed, rows_of
from eval_pipeline.core.runs.history import RUN_ID, History, suite_of_run
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.measurements import at_one_price
from eval_pipeline.features.cases.selection import Listing, Side, chosen_rows
from eval_pipeline.features.cases.sheet import check_sheet, write_rows


def cases(
    run: str,
    other: str | None = None,
    *,
    failed: bool = False,
    flipped: bool = False,
    unscored: bool = False,
    unstable: bool = False,
    suspect: bool = False,
    slice: str | None = None,
    metric: str | Sequence[str] = (),
    id: str | Sequence[str] = (),
    limit: int | None = None,
    out: Path | str | None = None,
    project: Where = None,
) -> CasesResult | SuspectsResult:
    """Read a run case by case, or two side by side, each under its own version. `.to_pandas()` gives a DataFrame.

    `failed` keeps the answers short of the best score, `unscored` those with no score, `flipped` the cases that two
    runs score differently, and `unstable` those whose repeats or further draws disagree. With `suspect`, `run` names a
    suite, and the cases are ranked by how likely their reference is wrong. `limit` keeps the first so many cases, and
    `out` also writes the rows as .xlsx, .csv or .tsv.
    """
    flags = {"failed": failed, "flipped": flipped, "unscored": unscored, "unstable": unstable}
    filters, metrics, ids = [name for name, given in flags.items() if given], _listed(metric), _listed(id)
    repository, sheet = Project.find(project), None if out is None else check_sheet(Path(out))
    if limit is not None and limit < 0:
        raise PlainError(f"--limit is {limit}. Give 0 or more.")
    names_a_run = "/" in run or bool(RUN_ID.fullmatch(run))
    if suspect and (names_a_run or other or filters or len(metrics) > 1):
        raise PlainError(
            "--suspect reads all of a suite's systems on one metric, so it takes no run and none of --failed, "
            "--flipped, --unscored and --unstable. Write: eval-pipeline cases SUITE --suspect"
        )
    history = History(suite_of_run(repository, run) if names_a_run else repository.suite(run))
    result: CasesResult | SuspectsResult
    if suspect:
        from eval_pipeline.features.cases.suspects import suspects

        refuse_sealed(contract := history.suite.contract_or_draft(run))
        require_known(contract.name, "metric", only := next(iter(metrics), None), contract.metrics)
        wanted = _wanted([contract], contract.cases.id, slice, ids)
        result = suspects(history, contract, only, wanted, limit)
    elif names_a_run:
        result = _read(history, _find(history, run, other, flipped=flipped), filters, slice, metrics, ids, limit)
    else:
        refuse_sealed(contract := history.suite.contract_or_draft(run))
        systems = sorted({head.system for head in history.under(contract)})
        example = argument(f"{run}/{systems[0] if systems else 'SYSTEM'}")
        raise PlainError(
            f"'{run}' is a suite. Name one of its runs, as in {example} (it has: {some(systems) or 'none'}), or "
            "add --suspect to rank its references."
        )
    result.notes += history.suite.draft_notes
    if sheet:
        result.path = write_rows(history.suite, sheet, result)
    return result


def _listed(names: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys(as_list(names)))


def _find(history: History, run: str, other: str | None, *, flipped: bool) -> list[LoadedRun]:
    if flipped and other is None:
        raise PlainError(
            "--flipped needs two runs. Name the earlier one first, as in: eval-pipeline cases "
            f"{history.suite.name}/@baseline {argument(run)} --flipped"
        )
    runs = [history.find(name) for name in (run, other) if name is not None]
    for loaded in runs:
        refuse_sealed(loaded.contract)
    if other is not None and runs[0].run.id == runs[1].run.id:
        raise PlainError(f"{run} and {other} are the same run, {runs[0].run.id}. Name it once, or name another.")
    # Beside a run of the version that a baseline was carried to, its old score on a changed case is no flip.
    return [
        carried_in_place_of(loaded, beside.contract) or loaded for loaded, beside in zip(runs, runs[::-1], strict=True)
    ]


def _read(
    history: History,
    runs: list[LoadedRun],
    filters: list[str],
    slice: str | None,
    metrics: list[str],
    ids: list[str],
    limit: int | None,
) -> CasesResult:
    contracts, runs = [loaded.contract for loaded in runs], at_one_price(runs)
    names = _metric_names(contracts)
    for metric in metrics:
        require_known(contracts[-1].name, "metric", metric, names)
    listed = contracts[-1].cases.id
    if not listed.equals(contracts[0].cases.id):
        listed = pc.unique(cells.concat([contracts[0].cases.id, listed])).sort()
    listed = listed.filter(_wanted(contracts, listed, slice, ids))
    draws = [[loaded, *(_further(history, loaded) if "unstable" in filters else ())] for loaded in runs]
    places = [cells.positions(listed, contract.cases.id) for contract in contracts]
    shape = len(listed), max(map(len, draws)), max(contract.spec.runner.repeats for contract in contracts)
    units = contracts[0].units | contracts[-1].units
    # A measurement has no best score, so it fails, flips and varies only where it is asked for by name.
    left_out = units if {"failed", "flipped", "unstable"} & set(filters) else {}
    listings = [
        Listing(metric, [Side(*side, shape) for side in zip(draws, names[metric], places, strict=True)])
        for metric in metrics or [name for name in names if name not in left_out]
    ]
    table, count = chosen_rows(listings, listed, filters, limit)
    return CasesResult(
        suite=history.suite.name,
        runs=[loaded.run.id for loaded in runs],
        names=[f"{loaded.contract.name}/{loaded.run.system}" for loaded in runs],
        metrics=[listing.metric for listing in listings],
        units=units,
        filters=filters,
        count=count,
        rows=rows_of(table, PairedCaseRow if len(runs) > 1 else CaseRow),
        notes=_notes(runs, listings, filters),
    )


def _metric_names(contracts: list[Contract]) -> dict[str, list[str | None]]:
    """Each metric, with its name in each run's version. A grader that was only renamed is one metric."""
    old, new = contracts[0], contracts[-1]
    if len(contracts) == 1:
        return {name: [name] for name in new.metrics}
    earlier = match_metrics(old, new)
    names: dict[str, list[str | None]] = {name: [earlier.get(name), name] for name in new.metrics}
    return names | {name: [name, None] for name in old.metrics if name not in (*earlier.values(), *names)}


def _wanted(contracts: list[Contract], listed: pa.Array, slice: str | None, ids: list[str]) -> Mask:
    """Which of the listed cases have one of these ids, and are in this slice in either version."""
    wanted, version = np.ones(len(listed), np.bool_), contracts[-1].name
    if slice is not None:
        having = [contract.cases for contract in contracts if slice in contract.cases.members]
        if not having:
            raise PlainError(f"{version} has no slice '{slice}'. {suggest(slice, contracts[-1].cases.members)}")
        wanted &= cells.is_in(listed, cells.concat([one.id.take(one.members[slice]) for one in having]))
    if ids:
        if unknown := [ids[place] for place in np.flatnonzero(cells.positions(cells.texts(ids), listed) < 0)]:
            raise PlainError(f"{version} has no case {some(unknown)}. Check the id, or leave out --id to list them.")
        wanted &= cells.is_in(listed, ids)
    return wanted


def _further(history: History, first: LoadedRun) -> list[LoadedRun]:
    """The further draws of the same system and judges. Another served model's answers are no sign of noise."""
    from eval_pipeline.core.runs.redraws import served_the_same

    loaded = (history.load(head, first.contract) for head in history.further(first.run).values())
    return [one for one in loaded if served_the_same(one.run, first.run)]


def _notes(runs: list[LoadedRun], listings: list[Listing], filters: list[str]) -> list[str]:
    notes = [
        f"This store does not have {loaded.run.id}. Git brings each case's mean score"
        + (" and its answers, but no reasons." if loaded.has_outputs else ", but no answers or reasons.")
        for loaded in runs
        if not loaded.is_stored
    ] + carried_notes(runs)
    if runs[0].run.fingerprint != runs[-1].run.fingerprint:
        same = "The answers are the same draw's" if runs[0].run.draw == runs[-1].run.draw else "The draws differ too"
        notes.append(f"Each run was graded under its own version. {same}; `compare` says what moved the score.")
    if "unstable" in filters and listings[0].sides[0].shape[1:] == (1, 1):
        notes.append("Each case was answered once, so none can be unstable. Set `runner.repeats` in suite.yaml.")
    if filters and "unscored" not in filters:
        sides = [side for listing in listings for side in listing.sides]
        unscored = np.logical_or.reduce([(side.present & np.isnan(side.scores)).any(axis=(1, 2)) for side in sides])
        if count := int(unscored.sum()):
            notes.append(f"There is an unknown score in {counted(count, 'case')}, which --unscored lists.")
    return notes
