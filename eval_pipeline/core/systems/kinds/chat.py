"""The chat systems, such as `openai` and `anthropic`: a prompt and a model. Each provider is a kind."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.attachments import Attachments, as_prompt, holds_inline_file
from eval_pipeline.core.calls.functions.as_model import function_address
from eval_pipeline.core.calls.http.address import Address, chat_address, gateway_url
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.providers.provider import Provider, UnsupportedError, for_repeat
from eval_pipeline.core.calls.providers.registry import PROVIDERS, provider_for
from eval_pipeline.core.calls.replies import Answer
from eval_pipeline.core.common.json_values import as_json
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import chat_service, check_chat, names_function
from eval_pipeline.core.contracts.source_files import FrozenCode, absolute, freeze_code
from eval_pipeline.core.systems.dialogue import BadInputError, Dialogue, as_messages, wraps_messages
from eval_pipeline.core.systems.kinds.endpoint import EndpointSpec, EndpointSystem, input_template
from eval_pipeline.core.systems.system import SuiteContext, System, SystemSpec

_encode = msgspec.json.Encoder().encode


class ChatSystem(EndpointSpec, frozen=True, kw_only=True):
    """Its `settings` go into each request's body."""

    model: str
    api: Literal["responses"] | None = None
    base_url: str | None = None
    system: str | None = None
    prompt: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_chat(self, self.model, self.base_url)
        if self.api and self.__struct_config__.tag != "openai":
            raise ValueError("`api: responses` is OpenAI's. Remove it, or write `kind: openai`.")

    @property
    def provider(self) -> Provider:
        return provider_for(self.api or str(self.__struct_config__.tag), self.model)

    @property
    def has_code(self) -> bool:
        return names_function(self.model)

    def code(self, name: str, suite: SuiteContext) -> tuple[FrozenCode | None, dict[str, bytes]]:
        """The function that `model` names, if it names one, and its files."""
        if not self.has_code:
            return None, {}
        code, _, files = freeze_code(self.model, self.depends_on, suite.folder, suite.root, suite.where(name))
        return code, files

    def with_environment(self) -> Self:
        gateway = None if self.base_url or self.has_code else gateway_url(self.provider)
        return msgspec.structs.replace(self, base_url=gateway) if gateway else self

    def load(self, name: str, suite: SuiteContext) -> System:
        return LoadedChatSystem(name, self, suite)

    @property
    def service(self) -> str:
        return chat_service(str(self.__struct_config__.tag), self.model, self.base_url)

    def _prompt_files(self) -> list[str]:
        from eval_pipeline.core.sandbox.templates import is_inline

        return [prompt for prompt in (self.prompt, self.system) if prompt and not is_inline(prompt)]

    def file_patterns(self) -> list[str]:
        return [*self._prompt_files(), *self.depends_on]

    def authored(self, name: str, suite: SuiteContext) -> tuple[list[object], list[Path]]:
        (values, _), files = super().authored(name, suite), self._prompt_files()
        values += [prompt for prompt in (self.system, self.prompt) if prompt and prompt not in files]
        return values, [absolute(suite.folder, file) for file in (*files, *self.code(name, suite)[1])]

    @classmethod
    def describe_sampling(cls, settings: dict[str, Any], repeats: int) -> list[str]:
        phrases = super().describe_sampling(settings, repeats)
        if "seed" in settings and repeats > 1:
            phrases[-1] += " plus the repeat's number"
        return phrases or ["the server's default sampling"]


def chat_kind(name: str) -> type[SystemSpec]:
    """The kind of system that calls this provider."""
    title = f"{type(PROVIDERS[name]).__name__}System"
    return type(title, (ChatSystem,), {}, frozen=True, kw_only=True, tag=name)


class LoadedChatSystem(EndpointSystem):
    spec: ChatSystem

    def __init__(self, name: str, spec: ChatSystem, suite: SuiteContext) -> None:
        from eval_pipeline.core.sandbox.templates import prompt_text

        stated = {"system": spec.system, "prompt": spec.prompt}
        prompts = {key: prompt_text(suite.folder, prompt) for key, prompt in stated.items() if prompt is not None}
        # Outputs that were cut off at another release's default are not this system's.
        limit = spec.provider.default_token_limit(spec.settings)
        defaults = {"default max_tokens": str(limit)} if limit else {}
        self._code, self._code_files = spec.code(name, suite)
        files = {absolute(suite.folder, file): content for file, content in self._code_files.items()}
        super().__init__(name, spec, suite, prompts | defaults, files)
        templates = {key: input_template(text, suite.where(f"{name}.{key}")) for key, text in prompts.items()}
        user = templates.get("prompt")
        # A prompt that never shows the input can only be meant as instructions to go before it.
        self._user = user if user and user.variables else None
        self._instructions = [template for template in templates.values() if template is not self._user]
        self._provider, self._wants_json = spec.provider, spec.provider.wants_json(spec.settings)

    def address(self, contract: Contract) -> Address:
        if self._code:  # it runs from the files that were hashed, as a judge's does
            with_code = replace(contract, sources=self._code_files)
            return function_address(self.title, self._provider, with_code, self._code)
        return chat_address(self.title, self.spec, self._provider, self.spec.base_url)

    def attaches_files(self, inputs: pa.Array) -> bool:
        with_file = inputs.filter(holds_inline_file(inputs))
        if self._user or any(template.variables for template in self._instructions):
            return len(with_file) > 0
        # Chat messages were always sent as they stand.
        return not pc.all(pc.match_substring(with_file, '"role":'), min_count=0).as_py()

    def request(self, value: Any, repeat: int, address: Address, files: CaseFiles) -> Request:
        return self.next_request(Dialogue("", value, repeat, [], [], files), address)

    def next_request(self, dialogue: Dialogue, address: Address) -> Request:
        settings, value = for_repeat(self.spec.settings, dialogue.repeat), dialogue.input
        files = Attachments(dialogue.files)
        if self._user:
            # A test from promptfoo may bring text to go around the prompt.
            around = value if isinstance(value, dict) else {}
            filled = self._user.render({"input": files.for_template(value)})
            prompt = f"{around.get('__prefix', '')}{filled}{around.get('__suffix', '')}"
            turns = [{"role": "user", "content": prompt}]
        elif wraps_messages(value) and (given := as_messages(value.get("messages"))):
            turns = given
            settings = settings | {"tools": value["tools"]} if value.get("tools") else settings
        else:
            turns = as_messages(value) or [{"role": "user", "content": as_prompt(files.for_template(value))}]
        if self._instructions:
            shown = files.for_template(value) if any(one.variables for one in self._instructions) else None
            instructions = "\n\n".join(template.render({"input": shown}) for template in self._instructions)
            turns = [{"role": "system", "content": instructions}, *turns]
        if dialogue.later:  # some servers refuse a message with nothing in it
            turns = turns + [one for one in dialogue.later if one["content"] or one.keys() & {"tool_calls", "name"}]
        if dialogue.tools:
            settings = settings | {"tools": [*self.spec.settings.get("tools", ()), *dialogue.tools]}
        try:
            return Request(_encode(self._provider.body(self.spec.model, files.attach(turns), settings)))
        except UnsupportedError as error:
            raise BadInputError(str(error)) from None
        except (LookupError, TypeError, AttributeError) as error:
            raise BadInputError(f"its messages or tools are not in a chat format ({error!r})") from None

    def read(self, body: bytes, content_type: str) -> Answer:
        answer = self._provider.read(body)
        answer.split_reasoning()
        if self._wants_json and not answer.paused:
            with suppress(ValueError):  # broken JSON is the system's answer, for the grader to see
                answer.value = as_json(answer.value)
        return answer
