"""Scoring a draw under a contract and recording the run. `run`, `bridge` and `restate` all come through here."""

import importlib.metadata
from collections.abc import Callable
from typing import Any, Literal, TypedDict

import msgspec
import numpy as np

from eval_pipeline.api.history import History, Scored
from eval_pipeline.api.holdouts.sealing import seal_outputs
from eval_pipeline.api.project import Suite, Where
from eval_pipeline.api.runs.preflight import check_before_calls
from eval_pipeline.comparison.scores import Scorecard
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.snapshots import CASES
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.execution.meter import Meter
from eval_pipeline.execution.outputs import timeout_reason
from eval_pipeline.execution.repeats import latency, sampling, unstable_cases
from eval_pipeline.execution.reviews import UNDECIDED, UNLABELLED
from eval_pipeline.execution.runner import ERASED, STOPPED, Runner
from eval_pipeline.execution.systems import Source
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.messages import log
from eval_pipeline.records.results.scoring import Plan, RunResult
from eval_pipeline.records.scores import GRADER_ERROR, Indices
from eval_pipeline.store.records import Draw, Run, RunHead, new_id

_OUR_OWN = (STOPPED, ERASED, UNLABELLED, UNDECIDED, Source.gone)  # reasons that quote no case


class CallOptions(TypedDict, total=False):
    """What every verb that makes calls takes."""

    max_cost: float | None  # caps for this command, in place of those under `runner` in suite.yaml
    max_calls: int | None
    same_system: bool  # your recorded word that today's definition is the system that made the stored outputs
    by: str | None
    project: Where


class Scoring:
    def __init__(self, history: History, meter: Meter | None = None, *, dry: bool = False) -> None:
        self.history, self.suite = history, history.suite
        self.runner = Runner(self.suite.store, meter, dry=dry)
        self.unfinished = False  # trying again may score more
        self.vouched_by: str | None = None
        self._scorecards: dict[str, Scorecard] = {}

    @classmethod
    def of(cls, suite: Suite, contract: Contract, options: CallOptions, allowed: type, *, dry: bool) -> "Scoring":
        for name in options.keys() - allowed.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument '{name}'. {suggest(name, allowed.__annotations__)}")
        cost, calls, runner = options.get("max_cost"), options.get("max_calls"), contract.spec.runner
        if not (cost or 0) >= 0 or (calls or 0) < 0:
            raise EvalError("--max-cost and --max-calls must be 0 or more.")
        meter = Meter(runner.max_cost if cost is None else cost, runner.max_calls if calls is None else calls)
        scoring = cls(History(suite), meter, dry=dry)
        scoring.vouched_by = suite.project.person(options.get("by")) if options.get("same_system") else None
        return scoring

    def settle(
        self, contracts: list[Contract], choose: Callable[[], list[Source]], chosen: Indices | None = None
    ) -> list[Source]:
        """Check all that can be checked, and only then record the draws that `choose` picks."""
        contracts, sources = list(map(self.suite.opened, contracts)), choose()
        with self.suite.discreetly():
            check_before_calls(self.runner, contracts, sources, chosen)
        if self.runner.dry:
            return sources
        for note in seal_outputs(self.suite) if self.suite.is_holdout else ():
            log.info("%s", note)
        store = self.suite.store
        store.create()
        # Chosen again under a lock: two processes that start together must settle on one draw, or both would pay.
        with store.files.holding(f"the draws of {self.suite.name}"):
            if not all(store.has(Draw, self.suite.name, source.draw.id) for source in sources):
                sources = choose()
            for source in sources:
                if not store.has(Draw, self.suite.name, source.draw.id):
                    store.save(source.draw)
        return sources

    def judged_as_today(self, contract: Contract, run: RunHead) -> bool:
        """Whether the run's judges were served by the models that were seen last."""
        judges = self.runner.grading.judges(contract)
        return all(models in ([], [judges[metric].served_model()]) for metric, models in run.judge_models.items())

    def restated(self, contract: Contract, source: Source, *, as_it_was: bool = False) -> Scored:
        """The draw under this contract: the run that exists, if nothing is left to do, or else a new one.

        `as_it_was` accepts a run whose judge has since been served by another model.
        """
        wanted = contract.manifest.digest, source.draw.id, source.name, 0
        for run in reversed(self.history.under(contract)):
            if (run.digest, run.draw, run.system, run.unscored) == wanted and (
                as_it_was or self.judged_as_today(contract, run)
            ):
                return self.history.load(run, contract)
        return self.score(contract, source, "restated")

    def score(
        self, contract: Contract, source: Source, kind: Literal["run", "restated"], chosen: Indices | None = None
    ) -> Scored:
        suite, manifest, dry, meter = self.suite, contract.manifest, self.runner.dry, self.runner.meter
        everything = np.arange(len(contract.cases))
        if chosen is None or len(chosen) == len(everything):
            chosen = everything
            if manifest.digest not in self._scorecards:
                self._scorecards[manifest.digest] = Scorecard(contract, chosen)
        scorecard = self._scorecards[manifest.digest] if chosen is everything else Scorecard(contract, chosen)
        before = meter.reading()
        with suite.discreetly():
            graded = self.runner.run(suite.opened(contract), source, chosen)
        calls, saved, usage = meter.since(before)
        self.unfinished |= graded.outage or any((g.status == GRADER_ERROR).any() for g in graded.grades.values())
        rows, repeats = scorecard.rows(graded.grades), contract.spec.runner.repeats
        unstable, unstable_count = unstable_cases(contract, graded.grades)
        served = {metric: grades.served_models() for metric, grades in graded.grades.items()}
        run = Run(
            id=new_id("run"),
            suite=suite.name,
            version=manifest.version,
            digest=manifest.digest,
            fingerprint=manifest.fingerprint,
            system=source.name,
            identity=source.draw.identity,
            draw=source.draw.id,
            drawn_at=source.draw.created_at,
            kind=kind,
            whole=chosen is everything,
            unscored=max(row.grader_error + row.missing for row in rows if row.slice == ALL),
            judge_models={metric: models for metric, models in served.items() if models is not None},
            commit=suite.git_state[0],
            dirty=suite.git_state[1],
            runner_version=importlib.metadata.version("eval-pipeline"),
            runner=msgspec.structs.asdict(contract.spec.runner),
            vouched_by=source.vouched_by,
            outputs=graded.parts,
            grades="" if dry else suite.store.save_grades(suite.name, contract.cases, chosen, repeats, graded.grades),
            calls=calls,
            saved=saved,
            usage=usage,
            sampling=sampling(source.draw.definition, repeats),
            seconds=latency(graded.stored["seconds"]),
            served_models=sorted(graded.stored["served_model"].unique().drop_null().to_pylist()),
            unstable=unstable,
            unstable_count=unstable_count,
            rows=rows,
            problems=scorecard.problems(graded.grades),
        )
        for problem in run.problems:
            if problem.reason not in (*_OUR_OWN, timeout_reason(contract.spec.runner.timeout)):
                problem.reason = suite.store.veiled(problem.reason)
        if not dry:
            if CASES in manifest.files:
                suite.store.keep(suite.name).put_cases(manifest.files[CASES], contract.cases)
            suite.store.save(run)
            self.history.runs.append(run)
        scored = Scored(suite, contract, run)
        scored.draw, scored.grades, scored.outputs = source.draw, graded.grades, graded.outputs
        return scored

    def spending(self) -> dict[str, Any]:
        """The fields of `Spending` for the whole command."""
        meter = self.runner.meter
        return {name: getattr(meter, name) for name in ("calls", "saved", "usage", "capped")} | {"stopped": meter.stops}

    def plan(self) -> Plan:
        meter = self.runner.meter
        return Plan(calls=meter.calls, saved=meter.saved, estimated_cost=meter.planned_cost)


def run_result(scored: Scored, notes: list[str], stopped: list[str]) -> RunResult:
    run = scored.run
    shared = {name: getattr(run, name) for name in RunResult.__struct_fields__ if name in Run.__struct_fields__}
    return RunResult(**shared, run=run.id, ranges=scored.contract.ranges, notes=notes, stopped=stopped)
