"""Scoring a draw under a contract and recording the run. `run`, `bridge` and `restate` all come through here."""

import importlib.metadata
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET, UnsetType

from eval_pipeline.core.calls.meter import Meter, add_counts
from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import PlainError, log
from eval_pipeline.core.comparison.contract_pair import served_alike
from eval_pipeline.core.comparison.derived_grades import panels, with_derived
from eval_pipeline.core.comparison.scores import SliceScores
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.environment import PACKAGE, SERVED_USER
from eval_pipeline.core.contracts.snapshots import CASES
from eval_pipeline.core.graders.answers.reasons import UNREADABLE
from eval_pipeline.core.graders.grader import check_revisions, outdated_graders
from eval_pipeline.core.graders.grading import check_functions
from eval_pipeline.core.graders.kinds.python import CachedFunction
from eval_pipeline.core.graders.kinds.review import UNDECIDED, UNLABELLED
from eval_pipeline.core.graders.rereading import reread_metrics
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.project.seal_holdout import seal_outputs
from eval_pipeline.core.results.base import Plan
from eval_pipeline.core.results.case_scores import GRADER_ERROR, SCORED, Indices
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.costs import spec_of
from eval_pipeline.core.runs.grader_recheck import recheck
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.measurements import Measurements
from eval_pipeline.core.runs.outdated_graders import stored_run
from eval_pipeline.core.runs.repeats import sampling, unstable_cases
from eval_pipeline.core.runs.runner import ERASED, STOPPED, Runner
from eval_pipeline.core.runs.whole_set_grades import confusion, with_whole_set
from eval_pipeline.core.store.observations import Observations
from eval_pipeline.core.store.records import Draw, Run, RunHead, new_id
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.draw_identity import with_reads
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.core.systems.outputs import CUT_OFF, REFUSED, timeout_reason

_VERSION = importlib.metadata.version("eval-pipeline")
_OUR_OWN = (STOPPED, ERASED, UNLABELLED, UNDECIDED, CUT_OFF, REFUSED, Source.gone)  # reasons that quote no case


class CallSettings(NamedTuple):
    """What every verb that makes calls takes."""

    max_cost: float | None  # caps for this command, in place of those under `runner` in suite.yaml
    max_calls: int | None
    same_system: bool  # your recorded word that today's definition is the system that made the stored outputs
    by: str | None


class RunRecorder:
    def __init__(self, history: History, meter: Meter | None = None, *, dry: bool = False) -> None:
        self.history, self.suite = history, history.suite
        self.runner = Runner(self.suite.store, meter, dry=dry)
        self.unfinished = False  # trying again may score more
        self.is_stopped = False  # by a cap or an outage, in the latest run
        self.vouched_by: str | None = None
        self.group: str | UnsetType = UNSET  # set by a `run` of several systems
        self._scorecards: dict[str, SliceScores] = {}
        self._rechecked: set[CachedFunction] = set()
        self._planned: dict[tuple[str, str, str], LoadedRun] = {}  # what a dry recorder has restated, and not stored

    @classmethod
    def of(cls, suite: Suite, contract: Contract, settings: CallSettings, *, dry: bool) -> "RunRecorder":
        cost, calls, runner = settings.max_cost, settings.max_calls, contract.spec.runner
        if not (cost or 0) >= 0 or (calls or 0) < 0:
            raise PlainError("--max-cost and --max-calls must be 0 or more.")
        meter = Meter(runner.max_cost if cost is None else cost, runner.max_calls if calls is None else calls)
        scoring = cls(History(suite), meter, dry=dry)
        scoring.vouched_by = suite.project.person(settings.by) if settings.same_system else None
        return scoring

    def check_and_save_draws(
        self, contracts: list[Contract], choose: Callable[[], list[Source]], chosen: Indices | None = None
    ) -> list[Source]:
        """Check all that can be checked, and only then record the draws that `choose` picks."""
        for contract in contracts:
            check_revisions(contract)
        contracts, sources = list(map(self.suite.require_readable, contracts)), choose()
        # A bridge's old side may be fully scored already, by a grader that no longer loads.
        for contract in contracts:
            scored = {run.draw for run in self.history.under(contract) if not run.unscored}
            if contract is contracts[-1] or not all(source.draw.id in scored for source in sources):
                check_functions(contract)
        self.runner.check_before_calls(contracts, sources, chosen)
        if self.runner.dry:
            return sources
        for note in seal_outputs(self.suite) if self.suite.is_holdout else ():
            log.info("%s", note)
        store = self.suite.store
        store.create()
        if len(self.suite.versions) > 1 or self.suite.project.unattended:
            self.suite.last_read.keep()
        # Chosen again under a lock: two processes that start together must settle on one draw, or both would pay.
        with store.files.holding(f"the draws of {self.suite.name}"):
            if not all(store.has(Draw, self.suite.name, source.draw.id) for source in sources):
                sources = choose()
            for source in sources:
                if not store.has(Draw, self.suite.name, source.draw.id):
                    store.save(source.draw)
        return sources

    def judged_as_today(self, contract: Contract, run: RunHead) -> bool:
        """Whether the run had today's ruler: its judges' models, Python graders and way of reading outputs."""
        if self.history.needs_rereading(contract, run):
            return False
        self._recheck_functions(contract)
        judges = self.runner.grading.judges(contract)
        today = {metric: [model] if (model := judge.served_model()) else [""] for metric, judge in judges.items()}
        today |= {SERVED_USER: []} if SERVED_USER in run.judge_models else {}  # grading again cannot change it
        return served_alike(run.judge_models, today | self._behaviours(contract))

    def _functions(self, contract: Contract) -> dict[str, CachedFunction]:
        graders = self.runner.grading.cached(contract)
        return {metric: cached for metric, cached in graders.items() if isinstance(cached, CachedFunction)}

    def _behaviours(self, contract: Contract) -> dict[str, list[str]]:
        """Of the Python graders that no longer behave as they first did."""
        return {
            metric: [name] for metric, cached in self._functions(contract).items() if (name := cached.served_model())
        }

    def _recheck_functions(self, contract: Contract) -> None:
        """New scores will be compared with stored ones, so each Python grader must still give the stored ones."""
        for metric, function in self._functions(contract).items():
            if function not in self._rechecked:
                self._rechecked.add(function)
                recheck(self.history, function, contract, metric, dry=self.runner.dry)

    def restated(self, contract: Contract, source: Source, *, as_it_was: bool = False) -> LoadedRun:
        """The draw under this contract: the run that exists, if nothing is left to do, or else a new one.

        `as_it_was` accepts a run whose judge has since been served by another model.
        """
        if outdated_graders(contract):
            return stored_run(self.history, contract, source)
        wanted = contract.manifest.digest, source.draw.id, source.name, 0
        for run in reversed(self.history.under(contract)):
            if (run.digest, run.draw, run.system, run.unscored) == wanted and (
                as_it_was or self.judged_as_today(contract, run)
            ):
                return self.history.load(run, contract)
        if not self.runner.dry:
            return self.score(contract, source, "restated")
        if (key := wanted[:3]) not in self._planned:
            self._planned[key] = self.measure(contract, source, "restated")
        return self._planned[key]

    def score(
        self, contract: Contract, source: Source, kind: Literal["run", "restated"], chosen: Indices | None = None
    ) -> LoadedRun:
        loaded = self.measure(contract, source, kind, chosen)
        self.save(loaded)
        return loaded

    def measure(
        self,
        contract: Contract,
        source: Source,
        kind: Literal["run", "restated"],
        chosen: Indices | None = None,
        extending: LoadedRun | None = None,
    ) -> LoadedRun:
        """A run that is not stored yet. `extending` is this command's own such run, on fewer of the same cases."""
        suite, manifest, meter = self.suite, contract.manifest, self.runner.meter
        everything = np.arange(len(contract.cases))
        if chosen is None or len(chosen) == len(everything):
            chosen = everything
            if manifest.digest not in self._scorecards:
                self._scorecards[manifest.digest] = SliceScores(contract, chosen)
        scorecard = self._scorecards[manifest.digest] if chosen is everything else SliceScores(contract, chosen)
        before = meter.reading()
        self._recheck_functions(suite.require_readable(contract))
        graded = self.runner.run(suite.require_readable(contract), source, chosen)
        spec = source.system.spec if source.system else spec_of(source.draw)
        measurements = Measurements(source.name, spec, graded.outputs, graded.stored, {})
        measured = {name: measurements.grades(metric) for name, metric in contract.metrics.items() if metric.measures}
        over_set = with_whole_set(contract, chosen, graded.outputs, graded.grades)
        graded = replace(graded, grades=with_derived(contract, over_set | measured))
        calls, saved, usage = meter.since(before)
        if extending:  # what it paid for or found was found again just now, which saved nothing
            shorter = extending.run
            add_counts(calls, shorter.calls)
            add_counts(usage, shorter.usage)
            add_counts(saved, shorter.calls, -1)
            add_counts(meter.saved, shorter.calls, -1)
            add_counts(meter.saved, shorter.saved, -1)
        self.is_stopped = graded.outage or bool(meter.stops)
        self.unfinished |= graded.outage or any((g.status == GRADER_ERROR).any() for g in graded.grades.values())
        rows = scorecard.rows(graded.grades)
        for metric, grades in graded.grades.items():
            scorecard.count(rows, metric, "cut_off", graded.outputs.cut_off)
            scorecard.count(rows, metric, "refused", graded.outputs.refused)
            if metric in contract.spec.graders:  # a derived metric reads no output
                unreadable = cells.mask(pc.starts_with(grades.reason, UNREADABLE).fill_null(False))
                scorecard.count(rows, metric, "unreadable", unreadable)
                if contract.spec.graders[metric].judges_both_orders:
                    scorecard.share_order_dependent(rows, metric, grades, (grades.status == SCORED) & ~unreadable)
        draw = with_reads(suite.store, source.draw)
        # The user's word stays with the outputs, whichever run they are graded in.
        earlier = [head for head in self.history.runs if head.draw == draw.id]
        vouched_by = next(filter(None, (one.vouched_by for one in reversed(earlier))), None)
        unstable, unstable_count = unstable_cases(contract, graded.grades)
        served = {metric: grades.served_models() for metric, grades in graded.grades.items()}
        if contract.simulated_user:
            served[SERVED_USER] = sorted(graded.stored["user_model"].unique().drop_null().to_pylist())
        served |= _environment_packages(graded.stored["packages"])
        run = Run(
            id=new_id("run"),
            suite=suite.name,
            version=manifest.version,
            digest=manifest.digest,
            fingerprint=manifest.fingerprint,
            system=source.name,
            identity=draw.identity,
            draw=source.draw.id,
            drawn_at=source.draw.created_at,
            follows=source.draw.follows,
            group=self.group,
            kind=kind,
            whole=chosen is everything,
            unscored=max(row.grader_error + row.missing for row in rows if row.slice == ALL),
            judge_models={metric: models for metric, models in served.items() if models is not None}
            | self._behaviours(contract),
            grader_packages={m: used for m, cached in self._functions(contract).items() if (used := cached.packages())},
            reread=reread_metrics(contract, graded.outputs),
            commit=suite.git_state[0],
            dirty=suite.git_state[1],
            runner_version=_VERSION,
            runner=msgspec.structs.asdict(contract.spec.runner),
            vouched_by=source.vouched_by or vouched_by,
            resumed=source.resumed or any(head.resumed for head in earlier),
            outputs=graded.parts,
            reads=Observations.of(suite.store, suite.name, draw.id).parts() if kind_of(draw).watches_files else [],
            grades="",
            calls=calls,
            saved=saved,
            usage=usage,
            sampling=sampling(source.draw, contract),
            seconds=measurements.latency(contract, chosen),
            served_models=sorted(graded.stored["served_model"].unique().drop_null().to_pylist()),
            unstable=unstable,
            unstable_count=unstable_count,
            rows=rows,
            problems=scorecard.problems(graded.grades),
            units=contract.units,
            prices=measurements.prices,
            panels=panels(contract, graded.grades),
        )
        for problem in run.problems:
            if problem.reason not in (*_OUR_OWN, timeout_reason(contract.spec.runner.timeout)):
                problem.reason = suite.store.redact_message(problem.reason)
        loaded = LoadedRun(suite, contract, run)
        loaded.draw, loaded.chosen, loaded.grades, loaded.outputs = draw, chosen, graded.grades, graded.outputs
        return loaded

    def save(self, loaded: LoadedRun) -> None:
        store, contract, run = self.suite.store, loaded.contract, loaded.run
        if self.runner.dry:
            return
        run.grades = store.save_grades(
            run.suite, contract.cases, loaded.chosen, contract.spec.runner.repeats, loaded.grades
        )
        run.sequence, run.created_at = self.history.next_sequence, record_format.now()
        if CASES in contract.manifest.files:
            store.snapshot_parts(run.suite).put_cases(contract.manifest.files[CASES], contract.cases)
        store.save(run)
        self.history.add(run)

    def spending(self) -> dict[str, Any]:
        """The fields of `Spending` for the whole command."""
        meter = self.runner.meter
        return {name: getattr(meter, name) for name in ("calls", "saved", "usage", "capped")} | {"stopped": meter.stops}

    def plan(self) -> Plan:
        meter = self.runner.meter
        return Plan(calls=meter.calls, saved=meter.saved, estimated_cost=meter.planned_cost)


def _environment_packages(stored: pa.ChunkedArray) -> dict[str, list[str]]:
    """The versions that a run's conversations were held with. One that went on after an upgrade has several."""
    used = cells.decode(stored.unique().drop_null())
    names = sorted({name for packages in used for name in packages})
    return {PACKAGE + name: sorted({packages[name] for packages in used if name in packages}) for name in names}


def run_result(scored: LoadedRun, notes: list[str], stopped: list[str]) -> RunResult:
    run = scored.run
    shared = {name: getattr(run, name) for name in RunResult.__struct_fields__ if name in Run.__struct_fields__}
    shared |= {"ranges": scored.contract.ranges, "units": scored.contract.units, "confusion": confusion(scored)}
    return RunResult(**shared, run=run.id, notes=notes, stopped=stopped)
