"""What a system is given for one reply in a conversation, and how an input is read as messages."""

from typing import Any, NamedTuple

from eval_pipeline.core.calls.attachments import Attachments, as_prompt
from eval_pipeline.core.calls.providers.provider import Message
from eval_pipeline.core.contracts.case_files import CaseFiles


class BadInputError(Exception):
    """No request can be made from a case's input."""


class Dialogue(NamedTuple):
    id: str  # the same throughout a conversation, and after a kill
    input: Any  # the case's, or the first message of a user who starts
    repeat: int
    later: list[Message]  # those after the input
    tools: list[dict[str, Any]]
    files: CaseFiles

    def as_input(self) -> dict[str, Any]:
        """For a function or an `http` system."""
        messages = Attachments(self.files).attach([*opening_messages(self.input), *self.later])
        return {"id": self.id, "input": self.input, "messages": messages, "tools": self.tools}


def opening_messages(value: Any) -> list[Message]:
    """An input as a list of messages: those that it holds, or else one from the user."""
    given = as_messages(value.get("messages") if wraps_messages(value) else value)
    return given or [{"role": "user", "content": as_prompt(value)}]


def wraps_messages(value: Any) -> bool:
    """Whether an input is an object with nothing but `messages` and `tools`."""
    return isinstance(value, dict) and value.keys() <= {"messages", "tools"}


def as_messages(value: Any) -> list[Message] | None:
    """The value as a list of messages, if it is one."""
    if isinstance(value, list) and value and all(isinstance(turn, list) and as_messages(turn) for turn in value):
        if len(value) > 1:  # a list of messages for each turn of the user
            raise BadInputError(
                "it holds several lists of messages, and one request takes one. Name one with a path, as in "
                "`cases.input: question[0]`"
            )
        value = value[0]
    if isinstance(value, list) and value and all(isinstance(item, dict) and "role" in item for item in value):
        return value
    return None
