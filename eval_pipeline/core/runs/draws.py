"""Choosing the draw that a command works on, and deciding whether today's system may add outputs to it.

A draw is one set of a system's outputs. Each `run` makes a new one, and several runs can grade the same one.
"""

import datetime
import os
from contextlib import suppress

import msgspec

from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.source_files import can_read_files
from eval_pipeline.core.runs.history import RUN_ID, History
from eval_pipeline.core.store.ledger import messages_of
from eval_pipeline.core.store.records import NIGHT_DRAW, Draw, Run, RunHead, new_id, next_sequence
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.draw_identity import reads_of, seen_of
from eval_pipeline.core.systems.files_read import CONNECTED, changed_packages, declared, differences, edited_sources
from eval_pipeline.core.systems.kinds.registry import AnySystem, kind_of
from eval_pipeline.core.systems.system import System

# After this long an endpoint may have changed behind its name, so an unfinished run is no longer continued unasked.
RESUME_WITHIN = datetime.timedelta(hours=24)
_NO_EVIDENCE = (
    "nothing shows that the endpoint is still the system that made this draw (declare a `revision`, or vouch for it "
    "with --same-system)"
)
_SHELL_STATE = ("_", "PWD", "OLDPWD", "SHLVL")


def _environment_hash() -> str:
    return hash_value({name: value for name, value in os.environ.items() if name not in _SHELL_STATE})[:8]


class Draws:
    def __init__(self, history: History, vouched_by: str | None = None) -> None:
        self._history, self._suite, self._vouched_by = history, history.suite, vouched_by

    @property
    def _stored(self) -> list[Draw]:
        return [draw for draw in self._suite.store.all(Draw, self._suite.name) if not draw.follows]

    def change_since(self, draw: Draw, system: System) -> str | None:
        """What keeps today's system from being the one that made the draw, as far as its files can tell."""
        if changed := differences(declared(draw.parts), system.parts):
            return f"{some([part.removeprefix('file ') for part in changed], 3)} changed since"
        if system.endpoint and self._was_sent_files_as_text(draw, system):
            return "the release that ran it sent the inputs' base64 as text, where it now gets files"
        if (reads := reads_of(self._suite.store, draw)) is None:
            unknown = can_read_files(system.files)
            return "it may read files, and the release that ran it did not record which" if unknown else None
        if any(name.startswith("source ") for name in reads) and (
            modules := edited_sources(seen_of(self._suite.store, draw))
        ):
            return f"{some(modules, 3)} changed since"
        edited = self._suite.systems.workspace.changed(reads)
        names = "a file that it read" if self._suite.is_holdout else some(edited, 3)  # a name may quote a case
        return f"{names} changed since" if edited else None

    def _was_sent_files_as_text(self, draw: Draw, system: System) -> bool:
        for run in (run for run in self._history.runs if run.draw == draw.id and run.read_the_old_way):
            with suppress(EvalError):  # its draft has changed since
                return system.attaches_files(self._suite.by_run(run).cases.input)
        return False

    def _unproven(self, draw: Draw, system: System) -> str | None:
        """Why an unchanged definition is no proof that this is the same system, if it is not.

        What is behind a URL needs a declared revision, or a served model's name to check new replies against.
        """
        if not system.endpoint or system.spec.revision:
            return None
        store = self._suite.store
        stored = store.outputs(draw).read_all(recover=False)
        stored = stored if len(stored) else messages_of(store.turns(draw).read_all(recover=False), "system")
        return _NO_EVIDENCE if len(stored) and stored["served_model"].null_count == len(stored) else None

    def new(self, system: System) -> Source:
        """Start a draw. A recorded system has only one, which is named after its file's content."""
        suite = self._suite
        draw_id = f"draw-{system.identity[:16]}" if system.spec.is_recorded else new_id("draw")
        if suite.store.has(Draw, suite.name, draw_id):
            return Source(system.name, suite.store.get(Draw, suite.name, draw_id), system)
        commit, dirty = suite.git_state
        draw = Draw(
            id=draw_id,
            suite=suite.name,
            sequence=0 if system.spec.is_recorded else next_sequence(self._stored),
            system=system.name,
            identity=system.identity,
            definition=stated(system.spec),
            parts=system.parts,
            commit=commit,
            dirty=dirty,
            environment="" if system.spec.is_recorded else _environment_hash(),
        )
        return Source(system.name, draw, system)

    def reused(self, system: System, contract: Contract) -> Source:
        """The newest draw of this very system, preferring one that has answered these cases or a whole suite, and
        then one of the user's to a night's."""
        manifests, cases = (*self._suite.versions, contract.manifest), contract.manifest.components["cases"]
        same_cases = {manifest.fingerprint for manifest in manifests if manifest.components["cases"] == cases}
        whole = {run.draw for run in self._history.runs if run.whole}
        fitting = {run.draw for run in self._history.runs if run.whole and run.fingerprint in same_cases}
        alike = [draw for draw in self._stored if draw.identity == system.identity]
        # Among the user's own, the newest is meant even if it has yet to answer a few new cases.
        users = [draw for draw in alike if draw.id in whole and not draw.id.startswith(NIGHT_DRAW)]
        fitting |= {draw.id for draw in users} if any(draw.id in fitting for draw in users) else set()
        alike.sort(
            key=lambda d: (d.id in fitting, d.id in whole, not d.id.startswith(NIGHT_DRAW), d.order), reverse=True
        )
        for draw in alike:
            if self._vouched_by:
                return Source(system.name, draw, system, None if system.spec.is_recorded else self._vouched_by)
            if self.change_since(draw, system):
                continue
            # One that lacks outputs and may not be filled would stay unfinished for ever.
            if not self._unproven(draw, system) or self._has_all_outputs(draw):
                return self._source_if_proven(system.name, draw, system)
        return self.new(system)

    def _source_if_proven(self, name: str, draw: Draw, system: System) -> Source:
        if not self._vouched_by and (why := self._unproven(draw, system)):
            return Source(name, draw, None, gone=why)
        return Source(name, draw, system, self._vouched_by if system.endpoint else None)

    def unfinished(self, system: System, *, gating: bool) -> Draw | None:
        """The user's newest draw of this system or name, if its run was interrupted or left cases unscored.

        For a gate, so is one with a further draw that did.
        """
        own = [
            draw
            for draw in ([] if system.spec.is_recorded or system.spec.is_in_process else self._stored)
            if not draw.id.startswith(NIGHT_DRAW) and not (kind_of(draw).is_recorded or kind_of(draw).is_in_process)
            if draw.identity == system.identity or draw.system == system.name
        ]
        # Another branch's draw under the same name must not hide this one's.
        newest = next((draw for draw in reversed(own) if not self.change_since(draw, system)), None)
        candidates = (draw for draw in filter(None, (newest, *own[-1:])))

        def is_unfinished(run: RunHead) -> bool:
            further = self._history.further(run).values() if gating else ()
            return any(map(self._may_score_more, (run, *further)))

        runs = self._history.runs
        return next((draw for draw in candidates if all(is_unfinished(r) for r in runs if r.draw == draw.id)), None)

    def of_batch(self, system: System, batch: str) -> Draw | None:
        """The draw that this system, as it is now, made in a batch of several systems."""
        draws = (draw for draw in reversed(self._stored) if (draw.batch, draw.system) == (batch, system.name))
        return next((draw for draw in draws if not self.change_since(draw, system)), None)

    def is_stored(self, draw: Draw) -> bool:
        return self._suite.store.has(Draw, draw.suite, draw.id)

    def obstacle_to_continuing(self, draw: Draw, system: System, *, gating: bool) -> str | None:
        """Why an unfinished draw is continued only on the user's word."""
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(draw.created_at)
        if change := self.change_since(draw, system):
            return change
        if draw.commit != self._suite.git_state[0]:
            return "it was begun at another commit"
        if age > RESUME_WITHIN:
            return "it is over a day old"
        if self._unproven(draw, system):
            return "the endpoint names no served model and has no `revision`, so it may have changed"
        seen = seen_of(self._suite.store, draw)
        if packages := changed_packages(seen):
            return f"it was begun with another version of {some(packages, 3)}"
        if gating and not system.spec.revision and CONNECTED in seen:
            return "its function calls a service and has no `revision`, and a gate needs that service as it is now"
        return None

    def _has_all_outputs(self, draw: Draw) -> bool:
        runs = (run for run in self._history.runs if run.draw == draw.id)
        store = self._suite.store
        return any(
            not run.unscored or not any(row.missing for row in store.get(Run, run.suite, run.id).graded_rows)
            for run in runs
        )

    def _may_score_more(self, run: RunHead) -> bool:
        """Whether a retry could score more cases. A built-in grader that failed would only fail again."""
        if not run.unscored:
            return False
        try:
            loaded = self._history.load(run)
        except EvalError:  # its draft has changed since
            return True
        graders = loaded.contract.spec.graders.items()
        retried = {name for name, grader in graders if grader.scored_by in ("code", "model", "people")}
        return any(row.missing or (row.grader_error and row.metric in retried) for row in loaded.run.graded_rows)

    def anchor(self, name: str, old: Contract, new: Contract) -> Source:
        """The one draw that a bridge scores on both sides: the one that stands for this name under the old contract,
        else under the new, else today's system."""
        history = self._history
        if RUN_ID.fullmatch(name):
            loaded = history.find(name)
            return self.earlier(loaded.run.system, loaded.draw, loaded.contract)
        for contract in (old, new):
            if run := history.latest(contract, name):
                return self.earlier(name, self._suite.store.get(Draw, run.suite, run.draw), contract)
        return self.reused(self._suite.systems.get(name), new)

    def earlier(self, name: str, draw: Draw, known_under: Contract) -> Source:
        """An earlier draw. Today's system fills its gaps only if evidence or the user says that it is the same."""
        systems = self._suite.systems
        # The stored definition finds a system that has been renamed or dropped from systems.yaml.
        stored = None if kind_of(draw).is_in_process else msgspec.convert(draw.definition, AnySystem)
        for spec in filter(None, (systems.specs.get(name), stored)):
            try:
                system = systems.resolve(name, spec)
            except EvalError:
                continue
            if system.was_misread(draw):
                return self.new(system)
            if self.is_same(system, draw, known_under):
                return self._source_if_proven(name, draw, system)
        return Source(name, draw, systems.get(name), self._vouched_by) if self._vouched_by else Source(name, draw, None)

    def is_same(self, system: System, draw: Draw, known_under: Contract) -> bool:
        return not self.change_since(draw, system) or system.still_holds(draw, self._suite.store, known_under)
