"""Calling a system for as long as its gate is undecided, for `run` and the nightly."""

from eval_pipeline.core.common.errors import counted, log
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.decisions import Exposure
from eval_pipeline.core.project.exposure import exposed_cases
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.results.releases import GateRow
from eval_pipeline.core.runs.carried_run import baseline_run
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.redraws import Redraws
from eval_pipeline.core.runs.scoring import RunRecorder
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.features.releases.gate import gate_rows
from eval_pipeline.features.releases.gate_steps import sample_until_decided
from eval_pipeline.features.releases.gate_verdict import added_cases


def run_until_decided(
    recorder: RunRecorder,
    contract: Contract,
    source: Source,
    chosen: Indices | None,
    *,
    quick: bool = False,
    redraw: bool = True,
    alone: bool = False,
) -> LoadedRun:
    """The run of the first draw. `alone` leaves the system's other runs out of the evidence.

    It is stored last, so that a command that is killed on the way leaves a draw that the next one continues.
    """
    sampler = _SystemSampler(recorder, contract, source, quick=quick, alone=alone)
    if sampler.widen(chosen):
        active = recorder.suite.load(recorder.suite.active)  # it has the thresholds
        baseline = recorder.suite.baseline
        added = added_cases(baseline_run(recorder.suite, baseline, active)) if baseline and baseline.carried else None
        exposures = recorder.suite.decisions.all(Exposure)
        exposed = exposed_cases(active.cases, exposures) if exposures else None
        max_draws = active.spec.gate.most_draws if redraw and source.system else 1
        sample_until_decided(active, sampler, max_draws, added, exposed)
    recorder.save(sampler.first)
    return sampler.first


class _SystemSampler:
    first: LoadedRun

    def __init__(self, recorder: RunRecorder, contract: Contract, source: Source, *, quick: bool, alone: bool) -> None:
        self._recorder, self._contract, self._source = recorder, contract, source
        self._quick, self._alone = quick, alone
        self._redraws, self._has_run = Redraws(recorder, contract, source), False

    @property
    def chosen(self) -> Indices:
        return self.first.chosen

    def rows(self) -> list[GateRow]:
        return gate_rows(self._recorder.history, self.first, alone=self._alone)

    def widen(self, chosen: Indices | None) -> bool:
        earlier = self.first if self._has_run else None
        self.first = self._recorder.measure(self._contract, self._source, "run", chosen, extending=earlier)
        self.first.run.quick, self._has_run = self._quick, True
        return not self._recorder.is_stopped

    def redraw(self, cases: Indices, draws: int) -> bool:
        log.info("The gate is undecided. Drawing %s until each has %d draws.", counted(len(cases), "case"), draws)
        for number in range(2, draws + 1):
            self._redraws.cover(number, cases, self.first.run)
            if self._recorder.is_stopped:
                return False
        return True
