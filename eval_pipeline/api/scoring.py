"""Scoring a draw under a contract and recording the run. `run`, `bridge` and `restate` all come through here."""

import importlib.metadata
from typing import Literal

import msgspec
import numpy as np

from eval_pipeline.api.draws import Source
from eval_pipeline.api.history import History, Scored
from eval_pipeline.comparison.scores import Scorecard
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.snapshots import CASES
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.execution.grading import check_functions
from eval_pipeline.execution.runner import Runner
from eval_pipeline.records.results import Calls, RunResult
from eval_pipeline.records.scores import GRADER_ERROR, Indices
from eval_pipeline.store.records import Draw, Run, new_id


class Scoring:
    def __init__(self, history: History, *, dry: bool = False) -> None:
        self.history, self.suite = history, history.suite
        self.runner = Runner(self.suite.store, dry)
        self.unfinished = False  # trying again may score more
        self._scorecards: dict[str, Scorecard] = {}

    def check(self, contracts: list[Contract], sources: list[Source]) -> None:
        """Refuse what cannot work, before anything is called or written."""
        for contract in contracts:
            check_functions(contract)
        for source in sources:
            if source.system and not self.suite.store.has(Draw, source.draw.suite, source.draw.id):
                source.system.check(contracts)

    def begin(self, source: Source) -> None:
        store = self.suite.store
        if not self.runner.dry and not store.has(Draw, source.draw.suite, source.draw.id):
            store.create()
            store.save(source.draw)

    def restated(self, contract: Contract, source: Source) -> Scored:
        """The draw under this contract: the run that exists, if nothing is left to do, or else a new one."""
        for run in reversed(self.history.under(contract)):
            if (run.digest, run.draw, run.system, run.unscored) == (
                contract.manifest.digest,
                source.draw.id,
                source.name,
                0,
            ):
                return self.history.load(run, contract)
        return self.score(contract, source, "restated")

    def score(
        self, contract: Contract, source: Source, kind: Literal["run", "restated"], chosen: Indices | None = None
    ) -> Scored:
        suite, manifest, dry = self.suite, contract.manifest, self.runner.dry
        everything = np.arange(len(contract.cases))
        if chosen is None or len(chosen) == len(everything):
            chosen = everything
            if manifest.digest not in self._scorecards:
                self._scorecards[manifest.digest] = Scorecard(contract, chosen)
        scorecard = self._scorecards[manifest.digest] if chosen is everything else Scorecard(contract, chosen)
        self.begin(source)
        before = msgspec.structs.astuple(self.runner.calls)
        graded = self.runner.run(contract, source.draw, source.system, chosen)
        made = zip(Calls.__struct_fields__, msgspec.structs.astuple(self.runner.calls), before, strict=True)
        self.unfinished |= graded.outage or any((g.status == GRADER_ERROR).any() for g in graded.grades.values())
        rows, repeats = scorecard.rows(graded.grades), contract.spec.runner.repeats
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
            commit=suite.git_state[0],
            dirty=suite.git_state[1],
            runner_version=importlib.metadata.version("eval-pipeline"),
            runner=msgspec.structs.asdict(contract.spec.runner),
            vouched_by=source.vouched_by,
            outputs=graded.parts,
            grades="" if dry else suite.store.save_grades(suite.name, contract.cases, chosen, repeats, graded.grades),
            calls=Calls(**{name: now - then for name, now, then in made}),
            rows=rows,
            problems=scorecard.problems(graded.grades),
        )
        if not dry:
            if CASES in manifest.files:
                suite.store.cache_cases(suite.name, manifest.files[CASES], contract.cases)
            suite.store.save(run)
            self.history.runs.append(run)
        scored = Scored(suite, contract, run)
        scored.draw, scored.grades, scored.outputs = source.draw, graded.grades, graded.outputs
        return scored


def run_result(scored: Scored, notes: list[str]) -> RunResult:
    run = scored.run
    shared = {name: getattr(run, name) for name in RunResult.__struct_fields__ if name in Run.__struct_fields__}
    return RunResult(**shared, run=run.id, ranges=scored.contract.ranges, notes=notes)
