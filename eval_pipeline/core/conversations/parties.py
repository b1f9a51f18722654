"""The simulated user and the tools of a contract, ready to be called, and the checks that come before any call."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from eval_pipeline.core.calls.attachments import Attachments
from eval_pipeline.core.calls.callers import Caller, EndpointCaller, WorkerCaller
from eval_pipeline.core.calls.functions.as_model import function_address
from eval_pipeline.core.calls.functions.budget import FunctionBudget
from eval_pipeline.core.calls.functions.frozen import OnPackages, laid_out
from eval_pipeline.core.calls.functions.function import Function, FunctionCaller, Reply, check_function, observe_replies
from eval_pipeline.core.calls.http.address import Address, chat_address
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.providers.provider import Message, UnsupportedError, for_repeat
from eval_pipeline.core.calls.providers.registry import provider_for
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, RenderError
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.contracts.case_files import TemporaryCopies
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint
from eval_pipeline.core.contracts.environment import User
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.systems.dialogue import BadInputError, opening_messages
from eval_pipeline.core.systems.system import Assignment

USER_TITLE = "The simulated user"
_OTHER_SIDE = {"user": "assistant", "assistant": "user"}


class Heard(NamedTuple):
    """What the user is given for its next message."""

    case: dict[str, Any]
    repeat: int
    messages: list[Message]  # what it and the system have said in turn, without tool calls or their results


def visible_cases(contract: Contract, places: Indices) -> pa.Array:
    """All that the environment sees of these cases, as JSON objects."""
    environment, cases = contract.spec.environment, contract.cases
    assert environment
    columns = {"id": cells.quote(cases.id), "input": cases.input} | environment.reads(cases)
    return cells.objects({name: column.take(places) for name, column in columns.items()}, len(places))


class _ModelUser:
    def __init__(self, contract: Contract, user: User) -> None:
        from eval_pipeline.core.sandbox.templates import Template  # late: Jinja is slow to import

        self._contract, self._user, self._frozen = contract, user, contract.frozen_environment
        self._provider = provider_for(user.api, str(user.model))
        self._template = Template(self._frozen.prompt, f"The prompt of the simulated user in {contract.name}", None)

    def address(self) -> Address:
        if self._frozen.user:
            return function_address(USER_TITLE, self._provider, self._contract, self._frozen.user)
        return chat_address(USER_TITLE, self._user, self._provider, self._user.base_url)

    def request(self, heard: Heard) -> Request:
        """The model speaks as the assistant, so the two sides change roles."""
        settings = for_repeat(self._user.settings, heard.repeat)
        said = [{"role": _OTHER_SIDE[one["role"]], "content": one["content"] or "(no reply)"} for one in heard.messages]
        greeting = [] if said and said[0]["role"] == "user" else [{"role": "user", "content": self._frozen.greeting}]
        try:
            files = Attachments(self._contract.case_files)
            prompt = self._template.render(files.for_template(heard.case))
            messages = files.attach([{"role": "system", "content": prompt}, *greeting, *said])
            return Request(msgspec.json.encode(self._provider.body(str(self._user.model), messages, settings)))
        except (RenderError, UnsupportedError) as error:
            raise CallError("final", f"its prompt does not fit the case: {error}") from None

    def read(self, body: bytes, content_type: str) -> Answer:
        answer = self._provider.read(body)
        answer.split_reasoning()
        return answer


@contextmanager
def _user_function(contract: Contract, user: User, on_packages: OnPackages | None = None) -> Iterator[Function]:
    assert contract.frozen_environment.user
    title = f"{USER_TITLE} ({user.call})"
    with laid_out(
        contract, contract.frozen_environment.user, title, "function(case, messages)", on_packages
    ) as function:
        yield replace(function, concurrency=user.concurrency, columns=[])


@contextmanager
def user_caller(assignment: Assignment, on_packages: OnPackages) -> Iterator[Caller[Heard] | None]:
    contract, meter = assignment.contract, assignment.meter
    if not (user := contract.simulated_user):
        yield None
    elif user.call:
        with _user_function(contract, user, on_packages) as function:
            budget = FunctionBudget(USER_TITLE, "user", meter, user.price)
            yield WorkerCaller[Heard](function, budget, lambda heard: [heard.case, heard.messages], contract.case_files)
    else:
        from eval_pipeline.core.calls.http.client import EndpointClient

        model, key = _ModelUser(contract, user), f"the user of {contract.manifest.digest}"
        if key not in assignment.clients:
            paced = msgspec.structs.replace(user, concurrency=user.concurrency or Endpoint().concurrency)
            assignment.clients[key] = EndpointClient(USER_TITLE, paced, model.address(), meter, "user")
        yield EndpointCaller(assignment.clients[key], "user", contract.spec.runner, model.request, model.read)


@contextmanager
def tools_function(contract: Contract, on_packages: OnPackages | None = None) -> Iterator[Function | None]:
    """The function that takes the jobs of `calls/tool_host.py`."""
    if not (contract.spec.environment and (code := contract.frozen_environment.tools)):
        yield None
        return
    title, form = f"The tools' class ({contract.spec.environment.tools})", f"{code.name}(case) or {code.name}()"
    with laid_out(contract, code, title, form, on_packages) as function:
        yield replace(function, hosts_tools=True)


def with_hint(reason: str) -> str:
    """The reason why the environment's code failed, with the remedy for the usual cause."""
    lacks_column = reason.startswith(("KeyError", "AttributeError: the case"))
    return reason + "; a column of the case must be listed in `environment.columns`" * lacks_column


def check_environment(contract: Contract) -> None:
    """Find now what would make conversations fail later."""
    if not (environment := contract.spec.environment):
        return
    user, visible = environment.user, visible_cases(contract, np.flatnonzero(~contract.cases.erased))
    model = _ModelUser(contract, user) if user and not user.call else None
    for case in cells.each_value(visible):
        try:
            if not (user and user.starts):
                opening_messages(case["input"])
            if model:
                model.request(Heard(case, 0, []))
        except (BadInputError, CallError) as error:
            reason = error.reason if isinstance(error, CallError) else error
            raise EvalError(f"The environment cannot begin the case {case['id']}: {reason}. Fix either.") from None
    _check_code(contract)


def _check_code(contract: Contract) -> None:
    if (user := contract.simulated_user) and user.call:
        with _user_function(contract, user) as function:
            check_function(function)
    with tools_function(contract) as tools, closing(TemporaryCopies(contract.case_files)) as copies:
        if tools and len(visible := visible_cases(contract, np.flatnonzero(~contract.cases.erased)[:1])):
            _try_tools(tools, cells.decode_value(copies.with_paths(visible[0].as_py())))


def _try_tools(tools: Function, case: dict[str, Any]) -> None:
    """Make them for one case, and read their state."""
    replies: list[Reply] = []
    with closing(FunctionCaller(tools, 1, 1)) as worker:
        worker.feed(np.arange(1), cells.encode([{"id": "", "case": case, "earlier": [], "call": None}]))
        while not replies:
            replies = worker.receive(tools.timeout)
    observe_replies(tools.observe, replies)
    (reply,) = replies
    if reply.outcome in ("error", "timeout"):
        reason = with_hint(Secrets().from_message(reply.value or "it took longer than `runner.timeout`"))
        raise EvalError(f"{tools.title} fails on the case {case['id']}: {reason}. {tools.remedy}")


def check_before_calls(contract: Contract, meter: Meter) -> None:
    """What is installed, the user's key and its price belong to this machine, so `freeze` cannot vouch for them."""
    _check_code(contract)
    if (user := contract.simulated_user) and not user.call:
        _ModelUser(contract, user).address().check()
        meter.require_price(USER_TITLE, price_of(user))
