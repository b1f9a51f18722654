"""What the kinds that call an HTTP endpoint share: checking each request, and sending them all.

Jinja and aiohttp are imported late, since commands that call nothing read systems.yaml too.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eval_pipeline.core.calls.http.address import Address
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.meter import usual_cost
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, RenderError
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import PACING, Endpoint
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.store.ledger import Append
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.dialogue import BadInputError, Dialogue
from eval_pipeline.core.systems.system import (
    Arrival,
    Assignment,
    Generation,
    SuiteContext,
    System,
    SystemSpec,
    answer_count,
    earlier_outputs,
)

if TYPE_CHECKING:
    from eval_pipeline.core.calls.callers import Caller
    from eval_pipeline.core.calls.http.client import EndpointClient
    from eval_pipeline.core.sandbox.templates import Template


def input_template(text: str, where: str, escape: Callable[[str], str] = str) -> "Template":
    """A system's template sees the input, and never the reference."""
    from eval_pipeline.core.sandbox.templates import Template

    return Template(text, where, ("input",), escape)


class EndpointSpec(Endpoint, SystemSpec, frozen=True, kw_only=True):
    revision: str | None = None
    depends_on: list[str] = []


class EndpointSystem(System, ABC):
    endpoint: Endpoint

    def __init__(
        self, name: str, spec: EndpointSpec, suite: SuiteContext, prompts: dict[str, str], code: dict[Path, bytes]
    ) -> None:
        """In the identity, the text of each of the `prompts` takes the place of its path."""
        super().__init__(name, spec, suite, stated(spec, without=("depends_on", *PACING)) | prompts, code)
        self.endpoint = spec

    @abstractmethod
    def address(self, contract: Contract) -> Address: ...

    @abstractmethod
    def request(self, value: Any, repeat: int, address: Address, files: CaseFiles) -> Request:
        """The request for one input. Raises RenderError or BadInputError."""

    def next_request(self, dialogue: Dialogue, address: Address) -> Request:
        """The request for its next reply in a conversation."""
        return self.request(dialogue.as_input(), dialogue.repeat, address, dialogue.files)

    @abstractmethod
    def read(self, body: bytes, content_type: str) -> Answer:
        """Raises CallError."""

    def cost_per_call(self, store: Store, draw: Draw) -> float | None:
        return usual_cost(price_of(self.endpoint), earlier_outputs(store, draw))

    def check_calls(self, contract: Contract, places: Indices) -> None:
        address = self.address(contract)
        address.check()
        user_starts = contract.simulated_user and contract.simulated_user.starts
        for index, value in enumerate(cells.each_value(contract.cases.input.take(places))):
            try:
                if contract.spec.environment:
                    first = "Hello." if user_starts else value
                    self.next_request(Dialogue("", first, 0, [], [], contract.case_files), address)
                else:
                    self.request(value, 0, address, contract.case_files)
            except (RenderError, BadInputError) as error:
                raise EvalError(
                    f"{self.title} cannot make a request for the case {contract.cases.id[places[index]]}: "
                    f"{error}. Fix its template in systems.yaml, or the case."
                ) from None

    @contextmanager
    def generate(self, assignment: Assignment) -> Iterator[Generation]:
        with assignment.appending() as append:
            yield _EndpointCalls(assignment, append, self)

    @contextmanager
    def caller(self, assignment: Assignment) -> Iterator["Caller[Dialogue]"]:
        from eval_pipeline.core.calls.callers import EndpointCaller

        client = self.client(assignment)
        request = partial(_declining, partial(self.next_request, address=client.address))
        yield EndpointCaller[Dialogue](client, "system", assignment.contract.spec.runner, request, self.read)

    def client(self, assignment: Assignment) -> "EndpointClient":
        from eval_pipeline.core.calls.http.client import EndpointClient

        # Two entries of one identity may differ in their key or price.
        if (key := self.identity + self.name) not in assignment.clients:
            address, shared = self.address(assignment.contract), assignment.limits.get(self.spec.host)
            assignment.clients[key] = EndpointClient(
                self.title, self.endpoint, address, assignment.meter, "system", shared
            )
        return assignment.clients[key]


def _declining(request: Callable[..., Request], *arguments: Any) -> Request:
    try:
        return request(*arguments)
    except (RenderError, BadInputError) as error:  # it passed the check before the run, so it is close to a limit
        raise CallError("declined", f"no request could be made: {error}") from None


class _EndpointCalls(Generation):
    """A request for each job. It is the handler of a `RequestQueue`."""

    def __init__(self, assignment: Assignment, append: Append, system: EndpointSystem) -> None:
        super().__init__(assignment, append)
        self._system, self._client, self.read = system, system.client(assignment), system.read
        self._has_answered = answer_count(assignment.stored) > 0
        self._expect_models(system, assignment)

    def run(self) -> Generator[list[Arrival]]:
        from eval_pipeline.core.calls.http.retries import RequestQueue

        self._client.probes_first |= bool(self._models)
        # In random order the running score is fair, and a stretch of bad cases cannot pass for an outage.
        jobs = random.sample(range(len(self._slots)), len(self._slots))
        with RequestQueue(self._client, self, "system", self._runner, proven=self._has_answered) as queue:
            queue.feed(jobs)
            for _ in queue.drain():
                yield self._take_arrivals()

    def request(self, job: int) -> Request:
        value, repeat = cells.decode_value(self._inputs[job].as_py()), self._slots[job] % self._runner.repeats
        return _declining(self._system.request, value, repeat, self._client.address, self._case_files)

    def accept(self, job: int, answer: Answer) -> None:
        self._require_same_model(answer)
        self._append([self._answer_row(job, answer, self._client.address.secrets)])

    def fail(self, job: int, error: CallError) -> None:
        if error.kind == "final":
            self._append([self._row(job, None, error.reason, None, False)])
        else:
            self._leave_unscored(job, error.reason)

    def adapt(self, job: int, request: Request) -> bool:
        return False
