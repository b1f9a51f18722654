"""`cases --suspect`: the cases to which the stored systems agree on another answer than the reference."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted, some
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.grader import graders_of
from eval_pipeline.core.results.case_scores import SCORED, Indices, Mask
from eval_pipeline.core.results.cases import SuspectRow, SuspectsResult
from eval_pipeline.core.runs.case_table import answers, shortfall
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.ruler import latest_runs
from eval_pipeline.features.cases.label_model import NO_ANSWER, REFERENCE, likeliest_rivals
from eval_pipeline.features.cases.patches import Patches

ONE_SIDED = (
    "This looks only where systems disagree with the reference, so fixes from it tend to raise scores. A wrong "
    "reference that the systems share is never listed. Check each case before you patch it, and audit a random sample "
    "too."
)


def suspects(
    history: History, contract: Contract, metric: str | None, wanted: Mask, limit: int | None
) -> SuspectsResult:
    """The model is fitted to all cases, and the `wanted` ones are listed."""
    metric, cases = _metric(contract, metric), contract.cases
    runs, notes = _runs(history, contract)
    codes, given = _answers_read(runs, contract, metric)
    rivals, chance = likeliest_rivals(codes, np.asarray(pc.dictionary_encode(cases.slices).indices, np.int64))
    agreeing = codes == rivals[:, None]
    ranked = np.flatnonzero(wanted & (agreeing.sum(axis=1) > 1) & ~cases.erased)
    ranked = ranked[np.argsort(-chance[ranked].round(12), kind="stable")]
    places, names = ranked[:limit], np.array([loaded.run.system for loaded in runs])
    patches = Patches(history.suite, contract, metric)
    columns: list[list[Any]] = [
        cases.id.take(places).to_pylist(),
        cells.decode(contract.for_people("input", places)),
        cells.decode(contract.spec.graders[metric].references(cases, places)),
        cells.decode(given.take((rivals[places] - 1) * len(cases) + places)),
    ]
    rows = []
    for place, case, case_input, reference, suggested in zip(places, *columns, strict=True):
        systems = names[agreeing[place]].tolist()
        why = f"{len(systems)} of {len(runs)} systems agree on another answer"  # it goes to git, so it quotes nothing
        rows.append(
            SuspectRow(
                id=case,
                input=case_input,
                reference=reference,
                suggested=suggested,
                agreeing=len(systems),
                with_reference=int((codes[place] == REFERENCE).sum()),
                systems=systems,
                chance=float(chance[place]),
                patch=patches.command(place, case, reference, suggested, why),
            )
        )
    return SuspectsResult(
        suite=contract.suite,
        version=contract.version,
        metric=metric,
        systems=names.tolist(),
        count=len(ranked),
        rows=rows,
        notes=[ONE_SIDED, *notes, *patches.notes],
    )


def _metric(contract: Contract, named: str | None) -> str:
    """The named metric, or else the first whose grader compares with a reference, a built-in one if there is one."""
    # Where lower is better, a reference is something to avoid and not a right answer.
    graders = {name: one for name, one in contract.spec.graders.items() if one.better == "higher"}
    cases = contract.cases
    has_references = not cells.is_empty(cases.reference).all()

    def reads_reference(metric: str) -> bool:
        read = graders[metric].reads(cases) if has_references else []
        return any(column.equals(cases.reference) or column.equals(cases.reference_text) for column in read)

    usable = [metric for metric, grader in graders.items() if grader.needs_reference]
    usable += [metric for metric in graders if metric not in usable and reads_reference(metric)]
    if not usable:
        raise PlainError(f"No grader of {contract.name} takes a reference for the right answer, so none is suspect.")
    if named in contract.spec.metrics:
        raise PlainError(
            f"'{named}' is derived from graders, and has no references. Give --metric one of: {some(usable)}."
        )
    if named and named not in usable:
        raise PlainError(f"The grader '{named}' has no right answers. Give --metric one that has: {some(usable)}.")
    return named or usable[0]


def _runs(history: History, contract: Contract) -> tuple[list[LoadedRun], list[str]]:
    """Each system's latest run, and a note on those left out. Two names for one draw are one witness."""
    latest, unranked = latest_runs(history, contract)
    runs = sorted({loaded.run.draw: loaded for loaded in latest}.values(), key=lambda loaded: loaded.run.system)
    notes = []
    if unranked:
        names = some([entry.system for entry in unranked], 4)
        notes.append(f"Left out, with no run under this ruler: {names}. For the first: {unranked[0].command}")
    if len(runs) < 2:
        remedy = notes[0] if notes else f"Run more: eval-pipeline run {contract.name} --system NAME"
        raise PlainError(
            f"--suspect looks for answers on which systems agree, and {contract.name} has whole runs of "
            f"{counted(len(runs), 'system')}. {remedy}"
        )
    return runs, notes


def _answers_read(runs: list[LoadedRun], contract: Contract, metric: str) -> tuple[Indices, pa.Array]:
    """Each system's answer to each case, numbered as the model takes them, and the answers as one system after another.

    With repeats, a system's answer is its most frequent one.
    """
    grader, repeats, count = graders_of(contract)[metric], contract.spec.runner.repeats, len(contract.cases)
    grades = [loaded.grades[metric] for loaded in runs]
    scored = np.concatenate([one.status for one in grades]) == SCORED
    short = shortfall(np.concatenate([one.score for one in grades]), contract, metric)
    wrong = np.flatnonzero(scored & (short > 0))
    outputs = cells.concat([loaded.outputs.value for loaded in runs]).take(wrong)
    distinct = pc.dictionary_encode(answers(outputs, grader) if grader.scored_by != "rule" else outputs)
    read, keys = grader.read_answers(contract, metric, distinct.dictionary)
    which = np.zeros(len(short), np.int64)
    which[wrong] = np.asarray(distinct.indices)
    same = np.where(scored, REFERENCE, NO_ANSWER)  # equal answers get equal numbers
    numbers = np.asarray(pc.dictionary_encode(keys).indices.fill_null(-1), np.int64)[which[wrong]]
    same[wrong] = np.where(numbers < 0, NO_ANSWER, numbers + 1)

    by_repeat = same.reshape(-1, repeats)
    frequency = np.stack([(by_repeat == by_repeat[:, [repeat]]).sum(axis=1) for repeat in range(repeats)], axis=1)
    slots = np.arange(len(by_repeat)) * repeats + (frequency * (by_repeat != NO_ANSWER)).argmax(axis=1)
    by_system = same[slots].reshape(len(runs), count).T
    first_to_give = np.stack([(by_system == column[:, None]).argmax(axis=1) for column in by_system.T], axis=1)
    given = read.take(pa.array(which[slots], mask=same[slots] <= REFERENCE))
    return np.where(by_system > REFERENCE, first_to_give + 1, by_system), given
