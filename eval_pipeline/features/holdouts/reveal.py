"""`reveal`: the only way to see a holdout's cases. The exposure is recorded before they are shown."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.project.case_samples import fixed_sample
from eval_pipeline.core.project.decisions import Exposure
from eval_pipeline.core.project.draft_edits import edits_drafts
from eval_pipeline.core.project.exposure import exposed_cases, exposure_state
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.case_scores import Indices, slots_of
from eval_pipeline.core.results.holdouts import RevealedCase, RevealedGrade, RevealResult
from eval_pipeline.core.runs.history import RUN_ID, History, suite_of_run
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.features.leakage.development_sources import role_today


@edits_drafts
def reveal(
    what: str,
    cases: Sequence[str] = (),
    *,
    reason: str,
    failures: int | None = None,
    by: str | None = None,
    project: Where = None,
) -> RevealResult:
    """Show cases of a holdout, which exposes their families. `what` is a version, or a run to see its outputs too.

    `failures` picks that many of the run's failed cases, starting with those that are exposed already.
    """
    repository, of_run = Project.find(project), "/" in what or bool(RUN_ID.fullmatch(what))
    suite = suite_of_run(repository, what) if of_run else repository.suite(what)
    run = History(suite).find(what).require_stored() if of_run else None
    contract, person = run.contract if run else suite.contract(what), repository.person(by)
    if not suite.is_holdout or contract.version == DRAFT:
        raise PlainError(
            f"{contract.name} is not a frozen holdout, so there is nothing to reveal. Open its file of cases."
        )
    if not reason.strip():
        raise PlainError("--reason is empty. Say why you need to see this; it is recorded.")
    ids = list(dict.fromkeys(as_list(cases)))
    places = _places_to_reveal(suite, suite.require_readable(contract), run, ids, failures)
    rows = [_case(contract, run, place) for place in places.tolist()]
    seen, families = [row.id for row in rows], sorted({row.family for row in rows})
    new = Exposure(**suite.decision_fields(contract, person), cases=seen, families=families, reason=reason.strip())
    # The same command given again, as after a kill, needs no new record.
    key = (new.digest, new.by, new.reason, set(new.cases))
    same = [old for old in suite.decisions.all(Exposure) if (old.digest, old.by, old.reason, set(old.cases)) == key]
    exposure = same[0] if same else suite.decisions.record(new)
    return RevealResult(
        suite=suite.name,
        version=contract.version,
        run=run.run.id if run else None,
        by=person,
        path=shown(suite.decisions.path(exposure)),
        rows=rows,
        exposure=exposure_state(contract, suite.decisions.all(Exposure)),
        next_step=retire_step(suite),
    )


def retire_step(suite: Suite) -> str:
    likely = []
    for name in suite.project.suite_names():
        with suppress(EvalError):
            if role_today(suite.project.suite(name)) == "development":
                likely.append(name)
    return f"eval-pipeline retire {suite.name} --to {likely[0] if len(likely) == 1 else 'DEVELOPMENT-SUITE'}"


def _places_to_reveal(
    suite: Suite, contract: Contract, run: LoadedRun | None, ids: list[str], failures: int | None
) -> Indices:
    if bool(ids) == (failures is not None) or (failures is not None and (failures < 1 or run is None)):
        raise PlainError("Name the cases to reveal, or a run with --failures N.")
    if run is None or failures is None:
        places = cells.positions(cells.texts(ids), contract.cases.id)
        if unknown := [case for case, place in zip(ids, places.tolist(), strict=True) if place < 0]:
            raise PlainError(f"{contract.name} has no case {some(unknown)}. Check the id.")
        if erased := contract.cases.id.take(places).filter(contract.cases.erased[places]).to_pylist():
            raise PlainError(f"{some(erased)} was erased, so there is nothing to see. Name another case.")
        return places
    best = {name: metric.best for name, metric in contract.metrics.items() if not metric.unit}
    below_best = [np.abs(run.scores(metric).values - score) > 0 for metric, score in best.items()]
    failed = np.logical_or.reduce(below_best) & ~contract.cases.erased
    exposures = suite.decisions.all(Exposure)
    exposed = exposed_cases(contract.cases, exposures)
    seen = cells.is_in(contract.cases.id, (case for exposure in exposures for case in exposure.cases))
    if not failed.any():
        raise PlainError(f"{run.run.id} failed on no case. Name the cases to reveal.")
    parts = (seen, exposed & ~seen, ~exposed)
    samples = [fixed_sample(contract, np.flatnonzero(failed & part), failures) for part in parts]
    return np.concatenate(samples)[:failures]


def _case(contract: Contract, run: LoadedRun | None, place: int) -> RevealedCase:
    cases, outputs, grades = contract.cases, [], []
    if run:
        given = run.outputs.take(slots_of(np.array([place]), contract.spec.runner.repeats))
        outputs = cells.decode(given.value.fill_null(cells.NULL))
        table = run.suite.store.sealed_grades(run.run)
        table = table.filter(pc.equal(table["case_id"], cases.id[place])).select(RevealedGrade.__struct_fields__)
        grades = [RevealedGrade(**row) for row in table.to_pylist()]
    texts = ("input", "reference", "metadata")
    values = {name: cells.decode(contract.for_people(name, np.array([place])))[0] for name in texts}
    values |= {"id": cases.id[place].as_py(), "family": cases.family[place].as_py()}
    return RevealedCase(outputs=outputs, grades=grades, **values)
