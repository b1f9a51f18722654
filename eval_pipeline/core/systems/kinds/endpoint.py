"""What the kinds that call an HTTP endpoint share: checking each request, and sending them all.

Jinja and aiohttp are imported late, since commands that call nothing read systems.yaml too.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.http.address import Address
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.meter import usual_cost
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import PACING, Endpoint
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.store.ledger import Append
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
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
    from eval_pipeline.core.sandbox.templates import Template


class BadInputError(Exception):
    """No request can be made from a case's input."""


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
    def request(self, value: Any, repeat: int, address: Address) -> Request:
        """The request for one input. Raises RenderError or BadInputError."""

    @abstractmethod
    def read(self, body: bytes, content_type: str) -> Answer:
        """Raises CallError."""

    def cost_per_call(self, store: Store, draw: Draw) -> float | None:
        return usual_cost(price_of(self.endpoint), earlier_outputs(store, draw))

    def check_calls(self, contract: Contract, places: Indices) -> None:
        from eval_pipeline.core.sandbox.templates import RenderError

        address = self.address(contract)
        address.check()
        for number, batch in enumerate(cells.batches(contract.cases.input.take(places))):
            for index, value in enumerate(cells.decode(batch), number * cells.BATCH_ROWS):
                try:
                    self.request(value, 0, address)
                except (RenderError, BadInputError) as error:
                    raise EvalError(
                        f"{self.title} cannot make a request for the case {contract.cases.id[places[index]]}: "
                        f"{error}. Fix its template in systems.yaml, or the case."
                    ) from None

    @contextmanager
    def generate(self, assignment: Assignment) -> Iterator[Generation]:
        with assignment.appending() as append:
            yield _EndpointCalls(assignment, append, self)


class _EndpointCalls(Generation):
    """A request for each job. It is the handler of a `RequestQueue`."""

    def __init__(self, assignment: Assignment, append: Append, system: EndpointSystem) -> None:
        from eval_pipeline.core.calls.http.client import EndpointClient

        super().__init__(assignment, append)
        # Two entries of one identity may differ in their key or price.
        clients, key, limits = assignment.clients, system.identity + system.name, assignment.limits
        if key not in clients:
            shared = limits.get(system.spec.host)
            clients[key] = EndpointClient(
                system.title, system.endpoint, system.address(assignment.contract), self._meter, "system", shared
            )
        self._system, self._client, self.read = system, clients[key], system.read
        self._has_answered = answer_count(assignment.stored) > 0
        # Unless someone vouches for the system, a reply from any other model is from another system.
        is_trusted = assignment.is_vouched or system.spec.revision
        self._models = set() if is_trusted else _served_models(assignment.stored)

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
        from eval_pipeline.core.sandbox.templates import RenderError

        value = cells.decode_value(self._inputs[job].as_py())
        try:
            return self._system.request(value, self._slots[job] % self._runner.repeats, self._client.address)
        except (RenderError, BadInputError) as error:  # it passed the check before the run, so it is close to a limit
            raise CallError("declined", f"no request could be made: {error}") from None

    def accept(self, job: int, answer: Answer) -> None:
        if self._models and answer.model not in self._models:
            self.other_model = answer.model or "an unnamed model"
            raise CallError(
                "fatal",
                f"the endpoint now serves {answer.model}, and the stored outputs are from "
                f"{', '.join(sorted(self._models))}. Use `run --fresh`, or vouch for it with --same-system.",
            )
        self._append([self._answer_row(job, answer, self._client.address.secrets)])

    def fail(self, job: int, error: CallError) -> None:
        if error.kind == "final":
            self._append([self._row(job, None, error.reason, None, False)])
        else:
            self._leave_unscored(job, error.reason)

    def adapt(self, job: int, request: Request) -> bool:
        return False


def _served_models(stored: pa.Table) -> set[str]:
    return set(pc.unique(stored["served_model"]).drop_null().to_pylist())
