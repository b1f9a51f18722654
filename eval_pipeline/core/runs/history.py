"""A suite's stored runs, and which of them a name means."""

import re
from collections import defaultdict
from itertools import chain

from eval_pipeline.core.common.errors import PlainError, counted
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.comparison.contract_pair import served_alike
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.project.decisions import Baseline
from eval_pipeline.core.project.project import Project, Suite
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.store.records import NIGHT_DRAW, Run, RunHead

RUN_ID = re.compile(r"run-[0-9a-f]{10}")
BASELINE = "@baseline"
_STEPS_BACK = re.compile(r"(.+)~([1-9][0-9]{0,8})", re.DOTALL)


class History:
    def __init__(self, suite: Suite, until: str | None = None) -> None:
        self.suite = suite
        self.runs: list[RunHead] = []  # of first draws, which are what names and reports mean
        self._further: dict[str, list[RunHead]] = defaultdict(list)
        self.next_sequence = 1
        for run in suite.store.all(RunHead, suite.name):
            if until is None or run.created_at <= until:
                self.add(run)

    def add(self, run: RunHead) -> None:
        (self._further[run.follows] if run.follows else self.runs).append(run)
        self.next_sequence = max(self.next_sequence, run.sequence + 1)

    def further(self, first: RunHead) -> dict[str, RunHead]:
        """The newest run of each draw that follows this run's, under the same contract, by the draw's id."""
        return {run.draw: run for run in self._further.get(first.draw, ()) if run.fingerprint == first.fingerprint}

    def under(self, contract: Contract) -> list[RunHead]:
        """The whole runs under this contract, or under another version of it that scores alike."""
        manifest = contract.manifest
        return [
            run
            for run in self.runs
            if run.whole and run.fingerprint == manifest.fingerprint
            if run.version != DRAFT or manifest.version == DRAFT
        ]

    def named(self, contract: Contract, system: str) -> list[RunHead]:
        """The newest whole run of each draw of this system name, the latest draw first.

        Draws that the user ran come before those of nights, and before older ones that a bridge has scored again.
        """
        began = {run.draw: place for place, run in reversed(list(enumerate(self.runs)))}
        runs = [run for run in self.under(contract) if run.system == system]
        made = {run.draw: place for place, run in enumerate(runs) if run.kind == "run"}

        def rank(run: RunHead) -> tuple[bool, bool, int]:
            return not run.draw.startswith(NIGHT_DRAW), run.draw in made, made.get(run.draw, began[run.draw])

        return sorted({run.draw: run for run in runs}.values(), key=rank, reverse=True)

    def latest(self, contract: Contract, system: str) -> RunHead | None:
        """The run that `SUITE@VERSION/SYSTEM` names."""
        return next(iter(self.named(contract, system)), None)

    def of_draw(self, like: LoadedRun, draw: str, system: str | None = None) -> RunHead | None:
        """The draw's latest run by the same ruler as `like`: its contract, and the models that served its judges.

        Two names may share a draw, and `system` keeps to one.
        """
        for run in reversed(self.under(like.contract)):
            if (
                run.draw == draw
                and system in (None, run.system)
                and served_alike(run.judge_models, like.run.judge_models)
            ):
                read_alike = run.read_the_old_way == like.run.read_the_old_way
                if read_alike or not (like.reread or self.load(run, like.contract).reread):
                    return run
        return None

    def needs_rereading(self, contract: Contract, run: RunHead) -> bool:
        """Whether release 0.2.0 made it, and its way of reading outputs keeps it from comparing with a later run."""
        return run.read_the_old_way and bool(
            any(other.reread for other in self.under(contract)) or self.load(run, contract).reread
        )

    def load(self, head: RunHead, contract: Contract | None = None) -> LoadedRun:
        run = self.suite.store.get(Run, head.suite, head.id)
        return LoadedRun(self.suite, contract or self.suite.by_run(head), run)

    def find(self, name: str) -> LoadedRun:
        """The run that an id, `SUITE@VERSION/SYSTEM`, `SUITE/SYSTEM~1` or `SUITE/@baseline` means."""
        if RUN_ID.fullmatch(name):
            if head := next((run for run in chain(self.runs, *self._further.values()) if run.id == name), None):
                return self.load(head)
            raise PlainError(
                f"{self.suite.name} has no run {name}, and different suites are never comparable. "
                "List the runs: eval-pipeline sql 'FROM runs'"
            )
        version, system = _split(name)
        contract = self.suite.contract_or_draft(version)
        if system == BASELINE:
            return self._baseline(contract if "@" in version else None)
        if back := self._steps_back(system):
            return self._earlier(contract, back[1], int(back[2]), any_version="@" not in version)
        if head := self.latest(contract, system):
            return self.load(head, contract)
        others = ", ".join(sorted({run.system for run in self.under(contract)})) or "none"
        reuse = " --reuse" if any(run.whole and run.system == system for run in self.runs) else ""
        raise PlainError(
            f"{contract.name} has no whole run of '{system}' (it has: {others}). "
            f"Make one: eval-pipeline run {contract.name} --system {argument(system)}{reuse}"
        )

    def names_one_run(self, name: str) -> bool:
        """Whether the name picks a certain run, and not whichever is a system's latest."""
        suite, _, system = name.partition("/")
        is_relative = suite.partition("@")[0] == self.suite.name and (system == BASELINE or self._steps_back(system))
        return bool(RUN_ID.fullmatch(name) or is_relative)

    def system_or_id(self, name: str) -> str:
        """For an option that takes a system or a run: the id of the run that the name picks, or else the name."""
        is_relative = self.names_one_run(name) and not RUN_ID.fullmatch(name)
        return self.find(name).require_stored().run.id if is_relative else name

    def _steps_back(self, system: str) -> re.Match[str] | None:
        """A system that is itself called `x~1` keeps its name."""
        return None if any(run.system == system for run in self.runs) else _STEPS_BACK.fullmatch(system)

    def _baseline(self, contract: Contract | None) -> LoadedRun:
        """The baseline's run or, given a contract, its outputs' run under that."""
        suite = self.suite
        if not (baseline := suite.baseline):
            raise PlainError(f'{suite.name} has no baseline. Name one: eval-pipeline bless RUN --reason "…"')
        measured, run = baseline.measured, baseline.measured.run
        if contract is None or run.fingerprint == contract.manifest.fingerprint:
            stored = any(head.id == run.id for head in self.runs)
            loaded = self.load(run) if stored else BaselineRun(suite, measured)
            return loaded.under(contract) if contract else loaded
        if head := next((head for head in reversed(self.under(contract)) if head.draw == run.draw), None):
            return self.load(head, contract)
        for other in (decision.measured for decision in reversed(suite.decisions.all(Baseline))):
            if (other.run.draw, other.run.fingerprint) == (run.draw, contract.manifest.fingerprint):
                return BaselineRun(suite, other).under(contract)
        remedy = ", since this store lacks its outputs. Scores that were carried over are then used where they apply."
        if BaselineRun(suite, measured).has_outputs:
            bridge = f"eval-pipeline bridge {suite.name}@{run.version} {contract.name} --anchor {run.id}"
            remedy = f", or score its outputs there: {bridge}"
        raise PlainError(
            f"The baseline was scored under {run.version}, and has no run under {contract.name}. Write "
            f"{suite.name}/{BASELINE}{remedy}"
        )

    def _earlier(self, contract: Contract, system: str, steps: int, *, any_version: bool) -> LoadedRun:
        """Counting back from the name's latest run. `any_version` goes on into the versions before this one."""
        latest = self.find(f"{contract.name}/{system}").run
        versions = self.suite.versions if any_version and contract.version != DRAFT else [contract.manifest]
        places = {one.fingerprint: place for place, one in enumerate(versions[: versions.index(contract.manifest) + 1])}
        runs = [
            run
            for run in self.runs
            if run.whole and run.system == system and run.id != latest.id and run.fingerprint in places
            if run.version != DRAFT or contract.version == DRAFT
        ]
        runs.sort(key=lambda run: (not run.draw.startswith(NIGHT_DRAW), places[run.fingerprint], run.kind == "run"))
        if steps > len(runs):
            raise PlainError(
                f"'{system}' has {counted(len(runs), 'whole run')} before its latest under {contract.name}, so there "
                f"is no ~{steps}. Run it again, or list the runs: eval-pipeline sql 'FROM runs'"
            )
        head = runs[-steps]
        return self.load(head, contract if head.fingerprint == contract.manifest.fingerprint else None)


def _split(name: str) -> tuple[str, str]:
    version, _, system = name.partition("/")
    if not version or not system:
        raise PlainError(f"'{name}' is not a run. Give a run's id, or SUITE@VERSION/SYSTEM.")
    return version, system


def suite_of_run(project: Project, name: str) -> Suite:
    if not RUN_ID.fullmatch(name):
        return project.suite(_split(name)[0])
    store = project.open_store()
    if suite := next((suite for suite in store.suites() if store.has(RunHead, suite, name)), None):
        return project.suite(suite)
    raise PlainError(f"The store has no run {name}. List them: eval-pipeline sql 'FROM runs'")
