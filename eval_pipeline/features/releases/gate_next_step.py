"""What to do after the gate's verdict, with a command that works for this run as it is printed."""

from collections.abc import Sequence

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.results.case_scores import UNBOUNDED
from eval_pipeline.core.results.releases import ADDED, GateResult, GateRow
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.runs.redraws import can_redraw
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.features.releases.gate_draws import is_unknown_service
from eval_pipeline.features.releases.gate_wording import leading_row

_MOST_BLESSED_DRAWS = 256


class NextStep:
    def __init__(self, result: GateResult, history: History, candidate: LoadedRun, baseline: BaselineRun) -> None:
        self._result, self._candidate, self._baseline = result, candidate, baseline
        self._contract, self._kind = candidate.contract, kind_of(candidate.draw)
        self._further = list(history.further(candidate.run).values())

    def text(self, unexcused: Sequence[GateRow]) -> str | None:
        """`unexcused` has the rows that other attempts did not pass, and that have no exception."""
        result = self._result
        if result.verdict == "not_comparable":
            return None
        if result.tier == "full" and all(row.waived_by for row in result.rows if row.blocks):
            if unexcused:
                return f"To accept the other attempt, before the release: {self._waive(unexcused[0])}"
            return f"To release it: eval-pipeline release {result.candidate.run} --name NAME"
        if result.verdict == "pass":
            return f"The quick tier never releases. For a release: {self._run()}"
        if (row := leading_row(result)) is None:
            return f"Run the whole suite: {self._run()}"
        return self._after_failure(row) if result.verdict == "fail" else self._to_settle(row)

    def _run(self, options: str = "") -> str:
        suite, system = self._result.suite, self._result.candidate.system
        if self._kind.is_in_process:
            return f"pass the function to `run` in Python again, with gate=True{' and no tier' * self._is_quick}."
        return f"eval-pipeline run {suite} --system {argument(system)} --gate{options}"

    @property
    def _is_quick(self) -> bool:
        return self._result.tier == "quick"

    def _waive(self, row: GateRow) -> str:
        run = self._result.candidate.run
        return f'eval-pipeline waive {run} --slice {argument(row.slice)} --owner NAME --reason "…"'

    def _after_failure(self, row: GateRow) -> str:
        result = self._result
        if self._candidate.suite.is_holdout:
            return "Fix the cause, and run it again."
        where = f" --slice {argument(row.slice)}" * (row.slice not in (ALL, ADDED))
        where += f" --metric {argument(row.metric)}" * (row.metric in result.units)
        if (
            row.cause == "drop"
            and self._baseline.run.fingerprint == self._candidate.run.fingerprint
            and not row.carried
        ):
            cases = f"{result.suite}/@baseline {result.candidate.run} --flipped"
        else:
            cases = f"{result.candidate.run} --failed"
        return f"Fix the cause, and run it again. To read the cases: eval-pipeline cases {cases}{where}"

    def _to_settle(self, row: GateRow) -> str:
        result, gate = self._result, self._contract.spec.gate
        if result.unscored and self._candidate.run.unscored:
            return "Fix the cause of the unscored cases, and run the same command again."
        if any(draw.unscored for draw in self._further):
            return self._to_finish_the_draws()
        if result.carried and (row.no_baseline or row.bounded) and not row.needs:
            return f"More runs will not settle it. Complete the baseline: eval-pipeline restate {self._contract.name}"
        if row.needs == "cases":
            is_limited = gate.quick.limit and result.cases >= gate.quick.limit
            limit = f"The quick tier stops at `quick.limit`, {gate.quick.limit:,}. " if is_limited else ""
            return f"{limit}More cases may settle it: {self._run()}"
        is_noise = row.cause in ("interval", "other_runs")
        if is_noise and result.claim == "suite" and result.baseline_draws == 1 and self._baseline_is_noisy:
            return f"The baseline has one draw, so its noise is unknown. To measure it, {self._bless()}"
        if row.needs == "draws" and 1 + len(self._further) < gate.most_draws:
            return f"More draws may settle it: {self._run()}"
        if result.tier != "full":
            return f"Run the whole suite: {self._run()}"
        accept = f"To accept it as it is: {self._waive(row)}"
        if row.cause == "other_runs":
            return f"If the system has changed since those runs, give it a new `revision`. {accept}"
        remedies = self._remedies(row)
        return f"What may settle it: {'; or '.join(remedies)}. {accept}" if remedies else accept

    def _to_finish_the_draws(self) -> str:
        unfinished = "A further draw has unscored cases"
        if is_unknown_service(self._candidate) and not (self._kind.is_in_process or self._kind.is_recorded):
            return f"{unfinished}. If the service has not changed, finish it: {self._run(self._tier + ' --resume')}"
        return f"{unfinished}. To finish it: {self._run(self._tier)}"

    @property
    def _tier(self) -> str:
        return " --tier quick" * self._is_quick

    def _remedies(self, row: GateRow) -> list[str]:
        """For a row that has had all the draws that could help, or that `max_draws` allows."""
        result, remedies = self._result, []
        if row.needs == "draws":
            if self._kind.is_recorded or self._kind.is_in_process:
                remedies.append("a higher `gate.max_draws`")
            elif is_unknown_service(self._candidate):
                remedies.append("a higher `gate.max_draws`, or a `revision` for the system, so that its runs add up")
            else:
                remedies.append("another run, whose draws count with these")
        if row.method == "suite" and self._baseline_is_noisy and result.baseline_draws <= 2 * row.draws:
            draws = min(2 * max(result.baseline_draws, row.draws), _MOST_BLESSED_DRAWS)
            if draws > result.baseline_draws:
                is_the_baselines = row.metric in result.units and row.draws >= 3 * result.baseline_draws
                remedies = [*remedies * (not is_the_baselines), f"a baseline that is blessed with `--draws {draws}`"]
        undecided = [one for one in result.rows if one.blocks and (one.slice, one.cause) == (row.slice, row.cause)]
        if row.cases_needed:
            needed = max(one.cases_needed or 0 for one in undecided)
            remedies.append(f"about {counted(needed, 'more case')}{f' in {row.slice}' * (row.slice != ALL)}")
        measurements = [one for one in undecided if one.metric in result.units and one.cause == "interval"]
        if margins := [f"`gate.metrics.{one.metric}.margin`" for one in measurements if (one.upper or 0) < UNBOUNDED]:
            remedies.append(f"a wider {' and '.join(margins)}")
        if result.claim == "population" and row.cause == "interval" and row.required:
            remedies.append("the weaker `gate.claim: suite`, which speaks of these cases alone")
        return remedies

    @property
    def _baseline_is_noisy(self) -> bool:
        return can_redraw(self._contract, self._baseline.draw)

    def _bless(self) -> str:
        baseline = self._baseline
        if baseline.is_stored and not self._result.carried and not kind_of(baseline.draw).is_in_process:
            return f'bless it again with its system as it was then: eval-pipeline bless {baseline.run.id} --reason "…"'
        return f"run '{baseline.run.system}' as it was when it was blessed, and bless the new run."
