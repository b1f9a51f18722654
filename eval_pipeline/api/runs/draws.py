"""Which draw a command works on, and whether its gaps may be filled today."""

import datetime

import msgspec
import numpy as np
import pyarrow.compute as pc

from eval_pipeline.api.history import RUN_ID, History
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.graders import Judge, Python, Review
from eval_pipeline.execution.outputs import line_up
from eval_pipeline.execution.system_spec import AnySystem
from eval_pipeline.execution.systems import Source, System
from eval_pipeline.records.config import stated
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.scores import SCORED
from eval_pipeline.store.records import Draw, RunHead, new_id

# After this long an endpoint may have changed behind its name, so an unfinished run is no longer continued unasked.
RESUME_WITHIN = datetime.timedelta(hours=24)
_NO_EVIDENCE = (
    "nothing shows that the endpoint is still the system that made this draw (declare a `revision`, or vouch for it "
    "with --same-system)"
)


class Draws:
    def __init__(self, history: History, vouched_by: str | None = None) -> None:
        self._history, self._suite, self._vouched_by = history, history.suite, vouched_by

    def _of(self, system: System) -> list[Draw]:
        return [draw for draw in self._suite.store.all(Draw, self._suite.name) if draw.identity == system.identity]

    def new(self, system: System) -> Source:
        """A file holds just one draw, so a recorded system's is named after its content."""
        suite = self._suite
        draw_id = f"draw-{system.identity[:16]}" if system.recording else new_id("draw")
        if suite.store.has(Draw, suite.name, draw_id):
            return Source(system.name, suite.store.get(Draw, suite.name, draw_id), system)
        commit, dirty = suite.git_state
        draw = Draw(
            id=draw_id,
            suite=suite.name,
            system=system.name,
            identity=system.identity,
            definition=stated(system.spec),
            parts=system.parts,
            commit=commit,
            dirty=dirty,
        )
        return Source(system.name, draw, system)

    def reused(self, system: System) -> Source:
        """The newest draw of this very system, preferring one that covers a whole suite."""
        whole = {run.draw for run in self._history.runs if run.whole}
        draw = max(self._of(system), key=lambda draw: (draw.id in whole, draw.created_at), default=None)
        return self._same(system.name, draw, system) if draw else self.new(system)

    def _same(self, name: str, draw: Draw, system: System) -> Source:
        """An unchanged definition proves a function or a file to be the same, but not what is behind a URL. There it
        takes a declared revision, or a served model's name that the runner can hold new replies to."""
        if system.calls and not (self._vouched_by or system.spec.revision or self._is_unfinished(draw)):
            stored = self._suite.store.outputs(draw).everything(recover=False)
            if len(stored) and stored["served_model"].null_count == len(stored):
                return Source(name, draw, None, gone=_NO_EVIDENCE)
        return Source(name, draw, system, self._vouched_by if system.calls else None)

    def unfinished(self, system: System) -> Source | None:
        """The newest draw of this system, if its run was interrupted or left cases unscored."""
        draws = [] if system.recording else self._of(system)
        return self._same(system.name, draws[-1], system) if draws and self._is_unfinished(draws[-1]) else None

    def _is_unfinished(self, draw: Draw) -> bool:
        runs = [run for run in self._history.runs if run.draw == draw.id]
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(draw.created_at)
        return age <= RESUME_WITHIN and all(map(self._may_score_more, runs))

    def _may_score_more(self, run: RunHead) -> bool:
        """Not where all outputs are in, and what is unscored is a built-in grader's, which would fail as before."""
        if not run.unscored:
            return False
        try:
            scored = self._history.load(run)
        except EvalError:  # its draft has changed since
            return True
        graders = scored.contract.spec.graders
        return any(
            row.missing or (row.grader_error and isinstance(graders[row.metric], Judge | Python | Review))
            for row in scored.run.rows
        )

    def anchor(self, name: str, old: Contract, new: Contract) -> Source:
        """The one draw that a bridge scores on both sides: the one that stands for this name under the old contract,
        else under the new, else today's system."""
        history = self._history
        if RUN_ID.fullmatch(name):
            scored = history.find(name)
            return self.earlier(scored.run.system, scored.draw, scored.contract)
        for contract in (old, new):
            if run := history.latest(contract, name):
                return self.earlier(name, self._suite.store.get(Draw, run.suite, run.draw), contract)
        return self.reused(self._suite.systems.get(name))

    def earlier(self, name: str, draw: Draw, known_under: Contract) -> Source:
        """An old system is never today's code, unless the evidence or the user says that they are the same."""
        systems = self._suite.systems
        # The stored definition finds a system that has been renamed or dropped from systems.yaml.
        for spec in filter(None, (systems.specs.get(name), msgspec.convert(draw.definition, AnySystem))):
            try:
                system = systems.resolve(name, spec)
            except EvalError:
                continue
            if system.identity == draw.identity or self._agrees(system, draw, known_under):
                return self._same(name, draw, system)
        return Source(name, draw, systems.get(name), self._vouched_by) if self._vouched_by else Source(name, draw, None)

    def _agrees(self, system: System, draw: Draw, contract: Contract) -> bool:
        """A recorded file that has only grown, or been given its `recorded_for`, still holds the same system."""
        changed = {key for key in {*system.parts, *draw.parts} if system.parts.get(key) != draw.parts.get(key)}
        if not system.recording or not changed <= {"recorded outputs", "recorded_for"} - draw.definition.keys():
            return False
        ledger = self._suite.store.outputs(draw)
        stored = line_up(ledger.read(ledger.parts()), contract)
        slots = np.flatnonzero(stored.status == SCORED)
        rows = system.recording.rows(contract, slots)
        if (rows < 0).any():
            return False
        return bool(pc.all(pc.equal(system.recording.outputs.take(rows), stored.value.take(slots))).as_py())
