"""The `python` system: the user's function, called in a worker process."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from eval_pipeline.core.calls.callers import Caller, WorkerCaller
from eval_pipeline.core.calls.functions.budget import FunctionBudget
from eval_pipeline.core.calls.functions.function import Function, check_function
from eval_pipeline.core.calls.functions.in_process import InProcessFunction
from eval_pipeline.core.calls.functions.retries import call_function
from eval_pipeline.core.calls.meter import usual_cost, usual_function_cost
from eval_pipeline.core.calls.replies import Answer, Tokens
from eval_pipeline.core.common.errors import UnfinishedError
from eval_pipeline.core.common.files import read_normalized, shown
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts import source_files as sources
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Price, check_concurrency, refuse_secrets
from eval_pipeline.core.contracts.spec import Runner
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.store.ledger import Append
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.dialogue import Dialogue
from eval_pipeline.core.systems.files_read import ReadRecorder
from eval_pipeline.core.systems.outputs import timeout_reason
from eval_pipeline.core.systems.system import (
    Arrival,
    Assignment,
    Generation,
    SuiteContext,
    System,
    SystemSpec,
    earlier_outputs,
)

_MOST_ARGUMENT_BYTES = 100_000  # they reach the worker on its command line


class PythonSystem(SystemSpec, frozen=True, kw_only=True, tag="python"):
    revision: str | None = None
    depends_on: list[str] = []
    settings: dict[str, Any] = {}
    call: str
    arguments: dict[str, Any] = {}
    concurrency: int | None = None
    price: Price | None = None

    watches_files = True

    def __post_init__(self) -> None:
        check_concurrency(self.concurrency)
        refuse_secrets(self.settings, "settings")
        refuse_secrets(self.arguments, "arguments")
        if len(json.dumps(self.arguments)) > _MOST_ARGUMENT_BYTES:
            raise ValueError("`arguments` is over 100 kB. Keep long texts in files, and pass their paths.")

    def load(self, name: str, suite: SuiteContext) -> System:
        return LoadedPythonSystem(name, self, suite)

    def authored(self, name: str, suite: SuiteContext) -> tuple[list[object], list[Path]]:
        values = super().authored(name, suite)[0] + ([self.arguments] if self.arguments else [])
        main = sources.absolute(suite.folder, sources.split_call(self.call, suite.where(name))[0])
        return values, list(sources.local_sources(main, sources.import_roots(main, suite.folder, suite.root)))


class FunctionSystem(System, ABC):
    """A system that is a Python function, in a process of its own or in this one."""

    price: Price | None = None

    @abstractmethod
    def _calling(self, assignment: Assignment) -> AbstractContextManager[Function | InProcessFunction]:
        """The function, for as long as these calls last."""

    @contextmanager
    def generate(self, assignment: Assignment) -> Iterator[Generation]:
        with self._calling(assignment) as function, assignment.appending() as append:
            yield _FunctionCalls(assignment, append, function, self.price)

    @contextmanager
    def caller(self, assignment: Assignment) -> Iterator[Caller[Dialogue]]:
        with self._calling(assignment) as function:
            budget = FunctionBudget(function.title, "system", assignment.meter, self.price)
            yield WorkerCaller(function, budget, Dialogue.as_input, assignment.contract.case_files)


class LoadedPythonSystem(FunctionSystem):
    spec: PythonSystem

    def __init__(self, name: str, spec: PythonSystem, suite: SuiteContext) -> None:
        file, self._function_name = sources.split_call(spec.call, suite.where(name))
        self._main, self._root, self.price = sources.absolute(suite.folder, file), suite.root, spec.price
        self._import_roots = sources.usual_roots(self._main, suite.folder, suite.root)
        settings = stated(spec, without=("depends_on", "concurrency", "price"))
        super().__init__(name, spec, suite, settings, sources.local_sources(self._main, self._import_roots))

    def function(self, runner: Runner) -> Function:
        return Function(
            title=f"{self.title} ({self.spec.call})",
            file=self._main,
            name=self._function_name,
            import_roots=self._import_roots,
            folder=self._root,
            repository=sources.repository_of(self._root),
            timeout=runner.timeout,
            retries=runner.retries,
            concurrency=self.spec.concurrency,
            arguments=self.spec.arguments,
            remedy="Fix the function, `call` or `arguments`." if self.spec.arguments else Function.remedy,
            files=self._unchanged_files,
        )

    def _unchanged_files(self) -> dict[Path, bytes]:
        """The files that its identity covers, as they are on disk."""
        for path, value in self.file_hashes.items():
            if hash_bytes(read_normalized(path)) != value:
                raise UnfinishedError(f"{shown(path)} has changed since the command began. Give the command again.")
        return {path: path.read_bytes() for path in self.file_hashes}

    def cost_per_call(self, store: Store, draw: Draw) -> float | None:
        earlier = earlier_outputs(store, draw)
        if self.spec.price and not earlier["own_cost"].drop_null().to_numpy().any():
            return usual_cost(self.spec.price, earlier)
        return usual_function_cost(earlier)

    def check_calls(self, contract: Contract, places: Indices) -> None:
        check_function(replace(self.function(contract.spec.runner), quiet=contract.spec.role == "holdout"))

    @contextmanager
    def _calling(self, assignment: Assignment) -> Iterator[Function]:
        recorder = ReadRecorder(assignment.store, assignment.draw, self.folder)
        named = sources.named_files(self.files, self._root)
        with recorder.watching(self.title, named, vouched=assignment.is_vouched) as observe:
            function = self.function(assignment.contract.spec.runner)
            yield replace(function, quiet=bool(assignment.store.sealed), observe=observe)


class _FunctionCalls(Generation):
    def __init__(
        self, assignment: Assignment, append: Append, function: Function | InProcessFunction, price: Price | None
    ) -> None:
        super().__init__(assignment, append)
        self._function, self._budget = function, FunctionBudget(function.title, "system", self._meter, price)

    def run(self) -> Generator[list[Arrival]]:
        function, allowed = self._function, self._meter.admit("system", len(self._slots))
        if allowed < len(self._slots):
            self._meter.stop(f"{function.title} was stopped: {self._meter.calls_spent}")
        secrets, timeout, yielded_at = Secrets(), self._runner.timeout, 0.0
        for replies in call_function(function, self._inputs[:allowed], self._budget, self._case_files):
            rows = []
            allowed -= len(replies)
            for reply in replies:
                if reply.outcome == "ok":
                    answer = reply.answer or Answer(reply.value, None, Tokens())
                    answer.seconds = reply.seconds
                    answer.split_reasoning()
                    rows.append(self._answer_row(reply.index, answer, secrets))
                elif reply.outcome == "timeout":
                    rows.append(self._row(reply.index, None, timeout_reason(timeout), timeout, True))
                elif reply.outcome == "error":
                    rows.append(self._row(reply.index, None, secrets.from_message(reply.value), reply.seconds, False))
                else:
                    reason = secrets.from_message(reply.value)
                    self._leave_unscored(reply.index, reason)
                    if reply.outcome == "skipped":
                        self._meter.admit("system", -1)
                        self._meter.stop(f"{function.title} was stopped: {reason}. Check its key and its service.")
            self._append(rows)
            if time.monotonic() - yielded_at > 0.1:
                yielded_at = time.monotonic()
                yield self._take_arrivals()
        self._meter.admit("system", -allowed)  # those that the spending cap left unmade
        yield self._take_arrivals()
