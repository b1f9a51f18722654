"""A run as git keeps it, and the further draws that measure a baseline's noise."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.comparison.scores import groups_of
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.thresholds import slices_to_decide
from eval_pipeline.core.project.decisions import CommittedDraw, CommittedRun
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.runs.loaded_run import BaselineRun, CountedDraw, LoadedRun
from eval_pipeline.core.runs.redraws import Redraws
from eval_pipeline.core.runs.scoring import RunRecorder
from eval_pipeline.core.stats.sequential import baseline_draws
from eval_pipeline.core.store.records import Run
from eval_pipeline.core.systems.catalog import Source

# True goes ahead, False refuses, and a function is asked the question.
Consent = bool | Callable[[str], bool]


def require_consent(consent: Consent, question: str) -> None:
    if not (consent(question) if callable(consent) else consent):
        refusal = PlainError(f"{question} Nothing was changed. To go ahead, pass --yes.")
        refusal.question = question
        raise refusal


def commit_run(loaded: LoadedRun, further: Sequence[CountedDraw] = ()) -> CommittedRun:
    """Write a run's per-case scores beside the decisions. Error messages may quote a case, so they stay behind."""
    committed = CommittedRun(
        run=replace(loaded.run, problems=[], unstable=[]),
        draw=replace(loaded.draw, environment=""),  # a hash of variables that may hold a weak password
        scores=loaded.suite.decisions.record_scores(
            {metric: loaded.scores(metric) for metric in loaded.contract.metrics}
        ),
        further=commit_draws(loaded.suite, further),
    )
    return BaselineRun(loaded.suite, committed).abridged()


def commit_draws(suite: Suite, draws: Sequence[CountedDraw]) -> list[CommittedDraw]:
    write = suite.decisions.record_scores
    return [CommittedDraw(run=draw.run, scores=write(draw.scores), against_only=draw.against_only) for draw in draws]


def require_approved_run(loaded: LoadedRun, to: str) -> None:
    """`SUITE@VERSION/SYSTEM` may find a run of another version that scores alike, and both must be approved."""
    for contract in (loaded.contract, loaded.suite.by_run(loaded.run)):
        loaded.suite.require_approved(contract, to)


def system_errors(run: Run) -> int:
    return max(row.system_error for row in run.rows if row.slice == ALL)


def planned_draws(contract: Contract, draws: int | None) -> list[Indices]:
    """The cases of each further draw of a baseline. A small critical slice gets more draws than the whole set."""
    members = contract.cases.members
    if draws is not None or contract.spec.gate.claim == "population":
        return [members[ALL]] * ((draws or 1) - 1)
    names = slices_to_decide(contract.spec, members)
    groups = groups_of(contract, [members[name] for name in names])
    sizes = groups.effective_families / np.max(
        [m.leverage(contract.cases, groups) for m in contract.metrics.values()], 0
    )
    wanted = np.zeros(len(contract.cases), np.int64)
    for name, families in zip(names, sizes.tolist(), strict=True):
        wanted[members[name]] = np.maximum(wanted[members[name]], baseline_draws(families))
    return [np.flatnonzero(wanted >= number) for number in range(2, wanted.max() + 1)]


def draw_baseline(
    recorder: RunRecorder, contract: Contract, source: Source, first: Run, plan: list[Indices]
) -> list[LoadedRun]:
    """The runs of the planned draws, up to the first that a cap or an outage stops."""
    redraws, runs = Redraws(recorder, contract, source), []
    for number, cases in enumerate(plan, 2):
        runs.append(redraws.cover(number, cases, first))
        if recorder.is_stopped:
            break
    return runs
