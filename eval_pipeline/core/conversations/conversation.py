"""One conversation: whose turn it is, when it ends, and its transcript.

It is played from the start each time. A message that is stored is taken from there, and only the others are called for.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from eval_pipeline.core.calls.callers import Caller, StoppedError, require_ok
from eval_pipeline.core.calls.functions.awaited import AwaitedFunction
from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.providers.provider import NATIVE, Message, content_text, tool_call_entry, tool_calls
from eval_pipeline.core.calls.replies import Answer, CallError, Tokens
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.environment import STOP, Environment
from eval_pipeline.core.conversations.parties import Heard, with_hint
from eval_pipeline.core.conversations.stored_turns import Begun, Party
from eval_pipeline.core.systems.dialogue import Dialogue, opening_messages
from eval_pipeline.core.systems.outputs import stopped_short

_BESIDES = "besides"  # in a stored message: the other keys of a function's or a service's reply, such as `contexts`


class EnvironmentFailedError(Exception):
    """The user or the tools failed, which says nothing of the system."""


class DivergedError(Exception):
    """The tools gave other results when their calls were repeated, so their state cannot be made again."""


@dataclass
class Parties:
    """What all the conversations of one assignment share."""

    environment: Environment
    meter: Meter
    system: Caller[Dialogue]
    user: Caller[Heard] | None
    tools: AwaitedFunction | None
    check_model: Callable[[Answer], None]
    secrets: Secrets
    schemas: list[dict[str, Any]]
    files: CaseFiles
    is_stopped: bool = False  # by any party, so that none is paid while another cannot go on


class Conversation:
    def __init__(
        self,
        parties: Parties,
        name: str,
        case: dict[str, Any],
        repeat: int,
        begun: Begun,
        store: Callable[[int, Party, Answer, Secrets], None],
    ) -> None:
        """`store` takes each new message, with its number."""
        self._parties, self._name, self._case, self._repeat = parties, name, case, repeat
        self._stored, self._store, self._step = begun.answers, store, 0
        self._input: Any = case["input"]
        self._opening: list[Message] = []
        self._later: list[Message] = []
        self._calls: list[tuple[str, Any]] = []  # of tools, with `_results`
        self._results: list[str] = []
        self._closing: dict[str, Any] = {}
        self.replies: list[Answer] = []  # the system's
        self.user_models: set[str] = set()
        self.turns = 0
        self.ended = "error"

    async def play(self) -> None:
        """Raises CallError for a failure of the system, and StoppedError or one of the errors above."""
        environment = self._parties.environment
        if environment.user and environment.user.starts:
            self._input = (await self._next("user", self._ask_user))["content"]
        # Instructions and tool calls that the input holds are not this system's doing.
        said = (one for one in opening_messages(self._input) if one["role"] in ("user", "assistant"))
        self._opening = [{"role": one["role"], "content": one["content"]} for one in said if one.get("content")]
        ending = "max_turns" if environment.user else "answer"
        while True:
            await self._answer_turn()
            self.turns += 1
            if self.turns == environment.max_turns:
                break
            text = (await self._next("user", self._ask_user))["content"]
            if said := text.replace(STOP, "").strip():
                self._later.append({"role": "user", "content": said})
            if STOP in text:
                ending = "user"
                break
        if self._parties.tools:
            self._closing |= await self._send_to_tools(None)
        self.ended = ending

    async def _answer_turn(self) -> None:
        """The system replies until it calls no more tools."""
        parties = self._parties
        while True:
            message = dict(await self._next("system", self._ask_system))
            self._closing = message.pop(_BESIDES, {})
            self._later.append(message)
            calls = tool_calls(message)
            failure = stopped_short(self.replies[-1].stop_reason)
            if failure and not (calls or message["content"].strip()):
                raise CallError("final", failure)
            if not calls or "tool_calls" in self._closing:
                self._closing.pop("tool_calls", None)
                return
            for call in calls:
                if len(self._calls) == parties.environment.max_steps:
                    self.ended = "max_steps"
                    raise CallError("final", f"it was still calling tools after `max_steps`, {len(self._calls)}")
                result = await self._next("tool", partial(self._call_tool, call.name, call.arguments))
                self._later.append({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": result})
                self._calls.append((call.name, call.arguments))
                self._results.append(result)

    async def _next(self, party: Party, ask: Callable[[], Awaitable[tuple[Answer, Secrets]]]) -> Any:
        if self._step < len(self._stored):
            answer = self._stored[self._step]
        elif self._parties.is_stopped:
            raise StoppedError
        else:
            answer, secrets = await ask()
            self._store(self._step, party, answer, secrets)
        self._step += 1
        if party == "system":
            self.replies.append(answer)
        elif party == "user" and answer.model:
            self.user_models.add(answer.model)
        return answer.value

    async def _ask_system(self) -> tuple[Answer, Secrets]:
        parties = self._parties
        answer = await parties.system.call(
            Dialogue(self._name, self._input, self._repeat, self._later, parties.schemas, parties.files)
        )
        parties.check_model(answer)
        answer.value = answer.message or _as_message(answer.value, self._step, runs_own_tools=not parties.tools)
        return answer, parties.system.secrets

    async def _ask_user(self) -> tuple[Answer, Secrets]:
        user = self._parties.user
        assert user
        try:
            answer = await user.call(Heard(self._case, self._repeat, _spoken([*self._opening, *self._later])))
        except CallError as error:
            raise EnvironmentFailedError(f"the simulated user failed: {with_hint(error.reason)}") from None
        text = answer.value.get("text", "") if isinstance(answer.value, dict) else answer.value
        text = STOP if text is None else text
        if stopped_short(answer.stop_reason):
            problem = f"its reply was cut off or refused ({answer.stop_reason})"
        elif not isinstance(text, str) or not text.strip():
            problem = "its reply has no text"
        elif STOP in text and not self._step:
            problem = "it ended the conversation before it began"
        else:
            answer.value = {"role": "user", "content": text}
            return answer, user.secrets
        raise EnvironmentFailedError(f"the simulated user failed: {problem}")

    async def _call_tool(self, name: str, arguments: Any) -> tuple[Answer, Secrets]:
        if self._parties.tools:
            self._parties.meter.count("tool", 1)
            result = (await self._send_to_tools((name, arguments)))["result"]
        else:
            result = "Error: there are no tools."
        return Answer(result, None, Tokens()), self._parties.secrets

    async def _send_to_tools(self, call: tuple[str, Any] | None) -> dict[str, Any]:
        tools, secrets = self._parties.tools, self._parties.secrets
        assert tools
        reply = await tools.call({"id": self._name, "case": self._case, "earlier": self._calls, "call": call})
        try:
            require_ok(reply, secrets)
        except CallError as error:
            who = f"the tool {call[0]}" if call else "the tools' state"
            hint = "; to tell the system of its mistake, raise ValueError" if call and reply.outcome == "error" else ""
            raise EnvironmentFailedError(f"{who} failed: {error.reason}{hint}") from None
        value: dict[str, Any] = reply.value
        if "replayed" in value and list(map(secrets.from_answer, value.pop("replayed"))) != self._results:
            raise DivergedError
        return value

    def transcript(self) -> dict[str, Any]:
        """The output that graders see."""
        later = [{key: part for key, part in message.items() if key != NATIVE} for message in self._later]
        text = next((message["content"] for message in reversed(later) if message["role"] == "assistant"), "")
        return self._closing | {"text": text, "messages": [*self._opening, *later], "ended": self.ended}

    def total(self) -> Answer:
        """The system's replies as one answer, whose value is the transcript."""
        if not self.replies:
            return Answer(self.transcript(), None, Tokens())
        total = Answer(self.transcript(), None, Tokens(0, 0), cost=0.0)
        for reply in reversed(self.replies):
            total.prepend(reply)
            total.model, total.own_cost = total.model or reply.model, total.own_cost or reply.own_cost
            if not total.stop_reason or stopped_short(reply.stop_reason):
                total.stop_reason = reply.stop_reason
        return total


def _as_message(value: Any, step: int, *, runs_own_tools: bool) -> Message:
    """A function's or a service's reply: text, `{text, tool_calls}`, or a message in OpenAI's form."""
    if not (isinstance(value, dict) and value.keys() & {"text", "content", "tool_calls"}):
        return {"role": "assistant", "content": "" if value is None else cells.text_of(value)}
    text = value.get("text", value.get("content"))
    message: Message = {"role": "assistant", "content": "" if text is None else cells.text_of(text)}
    own = ("role", "text", "content", "tool_calls", "messages", "state", "ended")  # no system may write the state
    besides = {key: part for key, part in value.items() if key not in own and part is not None}
    if calls := value.get("tool_calls"):
        try:
            message["tool_calls"] = [_as_call(call, f"call_{step}_{number}") for number, call in enumerate(calls)]
        except (LookupError, TypeError, AttributeError):
            raise CallError("final", "its `tool_calls` are not a list of {name, arguments} objects") from None
        if runs_own_tools:  # they are its report of what it did, and need no results
            besides["tool_calls"] = None
    return message | ({_BESIDES: besides} if besides else {})


def _as_call(call: dict[str, Any], default_id: str) -> dict[str, Any]:
    called = call.get("function") or call
    call_id, name = cells.text_of(call.get("id") or default_id), cells.text_of(called["name"])
    return tool_call_entry(call_id, name, called.get("arguments") or {})


def _spoken(messages: list[Message]) -> list[Message]:
    """What the user and the system have said to each other, with the parts of one turn joined."""
    spoken: list[Message] = []
    for message in messages:
        if (role := message["role"]) in ("user", "assistant"):
            text = content_text(message.get("content"))
            if spoken and spoken[-1]["role"] == role:
                spoken[-1]["content"] = "\n\n".join(filter(None, (spoken[-1]["content"], text)))
            else:
                spoken.append({"role": role, "content": text})
    return spoken
