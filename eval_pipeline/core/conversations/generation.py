"""The conversations for the outputs that a draw lacks, many at a time on one event loop."""

import random
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial

from eval_pipeline.core.calls.background import Background, run_copies
from eval_pipeline.core.calls.callers import StoppedError, TimedOutError, WorkerCaller
from eval_pipeline.core.calls.functions.awaited import AwaitedFunction
from eval_pipeline.core.calls.functions.in_process import InProcessFunction
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.conversations.conversation import Conversation, DivergedError, EnvironmentFailedError, Parties
from eval_pipeline.core.conversations.parties import tools_function, user_caller, visible_cases
from eval_pipeline.core.conversations.stored_turns import Begun, Party, begun_conversations
from eval_pipeline.core.store.ledger import messages_of
from eval_pipeline.core.systems.outputs import timeout_reason
from eval_pipeline.core.systems.system import Arrival, Assignment, Generation, System, answer_cells, answer_count

_TICK = 0.1
_MOST_FAILURES_IN_A_ROW = 16
_MOST_RESTARTS = 2


@contextmanager
def conversations(system: System, assignment: Assignment) -> Iterator[Generation]:
    with ExitStack() as stack:
        yield _Conversations(system, assignment, stack)


class _Conversations(Generation):
    def __init__(self, system: System, assignment: Assignment, stack: ExitStack) -> None:
        contract, ledger = assignment.contract, assignment.store.turns(assignment.draw)
        self._packages: dict[str, str] = {}  # gains those that the environment imports, before the reply that used them
        assert contract.spec.environment
        caller = stack.enter_context(system.caller(assignment))
        user = stack.enter_context(user_caller(assignment, self._packages.update))
        tools = stack.enter_context(tools_function(contract, self._packages.update))
        super().__init__(assignment, stack.enter_context(assignment.appending()))
        turns, self._draw, self._is_probe = ledger.read_all(recover=True), assignment.draw.id, assignment.is_probe
        self._append_turn = (lambda rows: None) if self._is_probe else stack.enter_context(ledger.appending())
        self._cases = visible_cases(contract, assignment.slots // self._runner.repeats)
        self._begun = {} if self._is_probe else begun_conversations(turns, contract, assignment.slots)
        self._expect_models(system, assignment, messages_of(turns, "system"))
        host = AwaitedFunction(tools, self._case_files) if tools else None
        self._parties = Parties(
            contract.spec.environment,
            self._meter,
            caller,
            user,
            host,
            self._require_same_model,
            Secrets(),
            [],
            self._case_files,
        )
        self._title, self._has_finished_one = system.title, answer_count(assignment.stored) > 0
        self._rejected: list[tuple[int, Conversation, CallError]] = []
        self._failures_in_a_row = 0

    def run(self) -> Generator[list[Arrival]]:
        system = self._parties.system
        here = system.awaited if isinstance(system, WorkerCaller) else None
        here = here if here and isinstance(here.function, InProcessFunction) else None
        yielded_at = time.monotonic()
        with Background(self._hold_all) as background:
            for _ in background.ticks(0 if here else _TICK):
                if here:
                    here.serve(_TICK / 10)
                if time.monotonic() - yielded_at >= _TICK:
                    yielded_at = time.monotonic()
                    yield self._take_arrivals()
        yield self._take_arrivals()

    async def _hold_all(self) -> None:
        parties = self._parties
        callers = [caller for caller in (parties.system, parties.user) if caller]
        # Those that were begun go first, so that under a cap the money finishes them. In random order the running
        # score is fair, and a stretch of bad cases cannot pass for an outage.
        fresh = [job for job in range(len(self._slots)) if job not in self._begun]
        jobs = deque([*self._begun, *random.sample(fresh, len(fresh))])

        async def consume() -> None:
            while jobs and not parties.is_stopped:
                await self._hold(jobs.popleft())

        async with AsyncExitStack() as stack:
            for caller in callers:
                await stack.enter_async_context(caller.opened())
            if parties.tools:
                await stack.enter_async_context(parties.tools)
                parties.schemas = (await parties.tools.call(None)).value
            await run_copies(consume, sum(caller.concurrency for caller in callers))
        for job, conversation, error in self._rejected:
            if self._has_finished_one:  # which shows that the settings and the tools' schemas are not the cause
                self._finish(job, conversation, error)
            else:
                self._leave_unscored(job, error.reason)

    async def _hold(self, job: int) -> None:
        begun, case = self._begun.get(job, Begun()), cells.decode_value(self._cases[job].as_py())
        for _ in range(_MOST_RESTARTS + 1):
            name = hash_bytes(f"{self._draw} {self._key(job)} {begun.attempt}".encode())[:24]
            store = partial(self._store_message, job, begun.attempt)
            conversation = Conversation(self._parties, name, case, self._key(job)[2], begun, store)
            try:
                await conversation.play()
            except DivergedError:
                begun = Begun(begun.attempt + 1)
                continue
            except StoppedError:
                self._parties.is_stopped = True
            except EnvironmentFailedError as error:
                self._give_up(job, str(error))
            except CallError as error:
                self._fail(job, conversation, error)
            else:
                self._finish(job, conversation)
            return
        self._give_up(job, "the tools' process kept failing, and their state could not be made again")

    def _store_message(self, job: int, attempt: int, step: int, party: Party, answer: Answer, secrets: Secrets) -> None:
        written = cells.encode_value(answer.value)
        if (output := secrets.from_answer(written)) != written:  # it goes on as it would from the store
            answer.value = cells.decode_value(output)
        self._append_turn([(party, attempt, step, *self._key(job), output, None, *answer_cells(answer, secrets))])
        if self._is_probe and party == "system":  # one reply shows which model answers
            self._arrivals.append((self._slots[job], output))
            raise StoppedError

    def _fail(self, job: int, conversation: Conversation, error: CallError) -> None:
        if error.kind == "fatal":
            self._stop(f"{self._title} was stopped: {error.reason}")
        elif error.kind == "final":
            self._finish(job, conversation, error)
        elif error.kind == "rejected":
            self._rejected.append((job, conversation, error))
            if not self._has_finished_one:
                self._count_failure(job, error.reason)
        else:
            self._give_up(job, error.reason)

    def _give_up(self, job: int, reason: str) -> None:
        self._leave_unscored(job, reason)
        self._count_failure(job, reason)

    def _count_failure(self, job: int, reason: str) -> None:
        # One that was begun earlier may fail every time, and must not keep the others from their turn.
        self._failures_in_a_row += job not in self._begun
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW and not self._parties.is_stopped:
            self._stop(
                f"The run was stopped: {self._failures_in_a_row} conversations in a row failed, the last as {reason}."
            )

    def _stop(self, reason: str) -> None:
        self._parties.is_stopped = True
        self._meter.stop(reason)

    def _finish(self, job: int, conversation: Conversation, error: CallError | None = None) -> None:
        """Store its output. One that the system failed keeps its transcript beside the error."""
        secrets, total, replies = self._parties.system.secrets, conversation.total(), conversation.replies
        seconds, _, *usage = answer_cells(total, secrets)
        reason, longest = error and error.reason, max((reply.seconds for reply in replies), default=0.0)
        if timed_out := isinstance(error, TimedOutError):
            reason, longest = timeout_reason(self._runner.timeout), self._runner.timeout
            seconds = total.seconds + longest
        output = secrets.from_answer(cells.encode_value(total.value))
        of_conversation = conversation.turns, len(replies), longest, ", ".join(sorted(conversation.user_models)) or None
        packages = cells.encode_value(self._packages.copy()) if self._packages else None
        row = self._row(job, output, reason, seconds, timed_out, *usage, *of_conversation, packages, gradable=not error)
        self._append([row])
        if not error:
            self._has_finished_one, self._failures_in_a_row = True, 0
