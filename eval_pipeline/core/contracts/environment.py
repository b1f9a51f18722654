"""The `environment` of suite.yaml: the simulated user and the tools that a system talks to."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import Settings, stated
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.endpoints import PACING, ApiName, Endpoint, chat_service, check_chat, names_function
from eval_pipeline.core.contracts.source_files import FrozenCode, freeze_code
from eval_pipeline.core.tables.reader import Table

ENVIRONMENT = "environment"  # the name of its component
FROZEN_FILE = "environment/frozen.json"
SERVED_USER = "simulated user"  # its key among a run's `judge_models`, which no grader can have
PACKAGE = "package "  # likewise, the start of the key for the versions of a package that its code used
STOP = "###STOP###"
_HOW_TO_STOP = f"\n\nWrite only the user's next message. When the conversation is over, write {STOP} instead."


def is_of_environment(key: str) -> bool:
    """Whether this key of a run's `judge_models` is no grader's."""
    return key == SERVED_USER or key.startswith(PACKAGE)


class User(Endpoint, frozen=True, kw_only=True, tag=False):
    """A model with a prompt, or the function that `call` names."""

    model: str | None = None
    api: ApiName = "openai"
    base_url: str | None = None
    prompt: str | None = None
    call: str | None = None
    concurrency: int | None = None  # type: ignore[assignment]  # by default as for a system of the same sort
    max_turns: int = 10
    starts: bool = False  # it writes the first message, and the system never sees the case's input

    def __post_init__(self) -> None:
        super().__post_init__()
        check_chat(self, self.model or "", self.base_url)
        if not 1 <= self.max_turns <= 1_000:
            raise ValueError("`max_turns` must be from 1 to 1,000.")
        if not self.call and not (self.model and self.prompt):
            raise ValueError("a user needs a `model` and a `prompt`, or `call: 'FILE.py:FUNCTION'`.")
        if self.call and (extra := stated(self, without=("call", "max_turns", "starts", "concurrency", "price"))):
            raise ValueError(f"`{next(iter(extra))}` is for a model, and `call` names a function. Remove one.")

    @property
    def service(self) -> str | None:
        return None if self.call else chat_service(self.api, self.model or "", self.base_url)

    @property
    def code(self) -> str | None:
        """The function that stands for the user, or for its model."""
        return self.call or (self.model if names_function(self.model or "") else None)


class Environment(Settings, frozen=True, kw_only=True):
    user: User | None = None
    tools: str | None = None
    columns: list[str] = []  # what they see of a case besides its input; those in the user's prompt are added
    depends_on: list[str] = []
    max_steps: int = 50  # tool calls in one conversation

    def __post_init__(self) -> None:
        if not (self.user or self.tools):
            raise ValueError("an environment needs a `user`, `tools` or both.")
        if not 1 <= self.max_steps <= 1_000:
            raise ValueError("`max_steps` must be from 1 to 1,000.")

    @property
    def max_turns(self) -> int:
        return self.user.max_turns if self.user else 1

    def reads(self, cases: Cases) -> dict[str, pa.Array]:
        """Its columns, as JSON cells. Only code can tell 4 from "4"."""
        is_typed = self.tools or (self.user and self.user.call)
        return {
            name: cases.column(name) if is_typed else cells.quote_scalars(cases.column(name)) for name in self.columns
        }


class FrozenEnvironment(msgspec.Struct, kw_only=True):
    """What a snapshot keeps of an environment besides its settings and the files of its code."""

    prompt: str = ""
    greeting: str = "Hello! How can I help you?"  # what a model that plays the user hears first
    user: FrozenCode | None = None
    tools: FrozenCode | None = None

    @property
    def code_files(self) -> list[str]:
        return [name for code in (self.user, self.tools) if code for name in code.files]


class EnvironmentDraft(NamedTuple):
    settings: Environment  # with all the columns that it reads
    hash: str
    files: dict[str, bytes]


def read_environment(environment: Environment, folder: Path, root: Path) -> EnvironmentDraft:
    """Its texts and code are hashed, and not the names of their files."""
    frozen, user, columns = FrozenEnvironment(), environment.user, set(environment.columns)
    where, files = f"{shown(folder / 'suite.yaml')}, key 'environment.{{}}'", dict[str, bytes]()
    identity: dict[str, Any] = {"max_steps": environment.max_steps}
    for party, call in (("user", user and user.code), ("tools", environment.tools)):
        if call:
            code, identity[f"{party} code"], contents = freeze_code(
                call, environment.depends_on, folder, root, where.replace("{}", party)
            )
            setattr(frozen, party, code)
            files |= contents
    if user:
        names_files = ("prompt", "call", "model") if user.code else ("prompt",)
        identity["user"] = stated(user, without=(*PACING, *names_files)) | {"max_turns": user.max_turns}
    if user and user.prompt:
        from eval_pipeline.core.sandbox.templates import Template, prompt_text  # late: Jinja is slow to import

        text = prompt_text(folder, user.prompt)
        frozen.prompt = text if STOP in text else text.rstrip() + _HOW_TO_STOP
        identity |= {"prompt": frozen.prompt, "greeting": frozen.greeting}
        columns |= Template(text, where.replace("{}", "user.prompt"), None).variables
    settings = msgspec.structs.replace(environment, columns=sorted(columns - {"input"}))
    hashed = hash_value(identity | {"columns": settings.columns})
    return EnvironmentDraft(settings, hashed, files | {FROZEN_FILE: record_format.dump(frozen)})


def check_columns(environment: Environment, table: Table, source: CaseSource) -> None:
    """A column with a role is not metadata, and would read as empty."""
    for name in environment.columns:
        column = table.find(name)
        roles = (
            role for role, named in source.role_columns if name == role or (column and table.find(named) == column)
        )
        if role := next(roles, None):
            remedy = "Write `input`." if role == "input" else "Copy what it needs into a column of its own."
            raise PlainError(
                f"suite.yaml, key 'environment': '{name}' is the case's {role}, and the environment reads only the "
                f"input and the columns that have no role. {remedy}"
            )
        table.require(name, "environment")
