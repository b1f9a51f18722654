"""`restate`: scoring earlier runs under a later contract, and completing a baseline that was carried over to it."""

from collections.abc import Sequence

from eval_pipeline.core.common.errors import UnfinishedError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.project.decisions import Baseline
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.base import Plan
from eval_pipeline.core.results.bridges import RestateResult
from eval_pipeline.core.runs.carried_run import carried_summary
from eval_pipeline.core.runs.loaded_run import BaselineRun
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder, run_result
from eval_pipeline.features.bridges.restate import draws_to_restate, restate_draws
from eval_pipeline.features.releases.carry_over import complete_baseline
from eval_pipeline.features.releases.gate_wording import carried_note


def restate(
    version: str,
    systems: Sequence[str] = (),
    *,
    dry_run: bool = False,
    max_cost: float | None = None,
    max_calls: int | None = None,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> RestateResult | Plan:
    """Score earlier runs under this contract, each from its own outputs: the whole runs of earlier versions, and
    this version's own whose judge has since been served by another model.

    `systems` keeps only those with these names or run ids. `dry_run` only counts the calls. A baseline that was
    carried over to this version is completed by a new decision.
    """
    suite = Project.find(project).suite(version)
    contract, settings = suite.contract(version), CallSettings(max_cost, max_calls, same_system, by)
    scoring = RunRecorder.of(suite, contract, settings, dry=dry_run)
    wanted = list(map(scoring.history.system_or_id, as_list(systems)))
    baseline = _carried_to(suite, contract)
    names = {baseline.measured.run.system, baseline.measured.run.id} if baseline else set()
    plan = draws_to_restate(scoring, contract, wanted, names)
    decision, notes = None, list[str]()
    if baseline and (not wanted or names & set(wanted)):
        try:
            decision, notes = complete_baseline(suite, scoring, settings, yes=True)
        except UnfinishedError as error:
            scoring.unfinished, notes = True, [str(error)]
        if decision:
            notes.append(f"The baseline '{baseline.name}' was restated. Commit {shown(suite.decisions.folder)}.")
        elif not BaselineRun(suite, baseline.measured).has_outputs:
            notes.append(f"This store lacks the outputs of the baseline '{baseline.name}', so it stays as it is.")
        if carried := carried_summary(suite, decision or baseline):
            notes.append(carried_note(carried, contract.name))
    result = restate_draws(scoring, contract, plan)
    if dry_run:
        return scoring.plan()
    if decision and all(run.draw != decision.measured.draw.id for run in result.runs):
        result.runs.append(run_result(scoring.history.find(decision.measured.run.id), [], []))
    result.baseline = decision.id if decision else None
    result.notes = [*(result.notes if plan or not notes else []), *notes]
    return result


def _carried_to(suite: Suite, contract: Contract) -> Baseline | None:
    """The baseline, if it is settled, and was carried over to this version or to one that scores alike."""
    if len(suite.baseline_heads) != 1 or contract.version == DRAFT or not (baseline := suite.baseline):
        return None
    is_here = (
        baseline.carried and suite.by_digest(baseline.digest).manifest.fingerprint == contract.manifest.fingerprint
    )
    return baseline if is_here else None
