"""The `http` system: any service, with a template for the request and paths into its reply."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from eval_pipeline.core.calls.attachments import Attachments
from eval_pipeline.core.calls.http.address import Address, http_address
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.replies import (
    Answer,
    CallError,
    Tokens,
    decode_reply,
    failure_of,
    text_or_none,
    token_count,
)
from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.json_values import ENVELOPE, UnusableError, select
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import VARIABLE, check_url, refuse_secrets
from eval_pipeline.core.systems.kinds.endpoint import EndpointSpec, EndpointSystem, input_template
from eval_pipeline.core.systems.system import SuiteContext, System

_encode = msgspec.json.Encoder().encode


class HttpSystem(EndpointSpec, frozen=True, kw_only=True, tag="http"):
    """`output` and the keys after it are paths into the reply."""

    url: str
    method: Literal["POST", "GET", "PUT"] = "POST"
    body: dict[str, Any] | list[Any] | str | None = None
    output: str | dict[str, str] | None = None
    served_model: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    stop_reason: str | None = None
    reasoning: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url(self.url, "url")
        refuse_secrets({"body": self.body}, "body")
        if (self.body is not None or self.method == "GET") and "{{" not in f"{self.url} {self.body}":
            raise ValueError("neither `url` nor `body` has {{ input }}, so every case would send the same request.")
        if isinstance(self.body, str) and not (self.body.strip().startswith("{{") and self.body.strip().endswith("}}")):
            raise ValueError(
                "write `body` as a block, such as {question: '{{ input }}'}, so that it is always valid JSON."
            )

    def load(self, name: str, suite: SuiteContext) -> System:
        return LoadedHttpSystem(name, self, suite)

    @property
    def service(self) -> str:
        return self.url

    def authored(self, name: str, suite: SuiteContext) -> tuple[list[object], list[Path]]:
        values, files = super().authored(name, suite)
        return [*values, self.body] if self.body else values, files


def _in_url(text: str) -> str:
    # "." and ".." are the only whole values that quoting leaves able to change the path.
    if text in (".", ".."):
        raise ValueError(f"'{text}' cannot stand in a URL")
    return quote(text, safe="")


class LoadedHttpSystem(EndpointSystem):
    spec: HttpSystem

    def __init__(self, name: str, spec: HttpSystem, suite: SuiteContext) -> None:
        super().__init__(name, spec, suite, {}, {})
        self._url_varies = "{" in VARIABLE.sub("", spec.url)
        self._url_template = lru_cache(1)(partial(input_template, where=suite.where(f"{name}.url"), escape=_in_url))
        self._body_where = suite.where(f"{name}.body")
        body = {"input": "{{ input }}"} if spec.body is None and spec.method != "GET" else spec.body
        self._body = None if body is None else self._builder(body)

    def _builder(self, shape: Any) -> Callable[[Any], Any]:
        """The body is built as a value and then encoded, so no input can break out of its field."""
        if isinstance(shape, dict):
            fields = {name: self._builder(item) for name, item in shape.items()}
            return lambda value: {name: build(value) for name, build in fields.items()}
        if isinstance(shape, list):
            items = [self._builder(item) for item in shape]
            return lambda value: [build(value) for build in items]
        if not isinstance(shape, str) or "{" not in shape:
            return lambda value: shape
        if re.fullmatch(r"\{\{\s*input\s*\}\}", shape):
            return lambda value: value
        if alone := re.fullmatch(r"\{\{([^{}]*)\}\}", shape.strip()):  # keeps its type: a list stays a list
            typed = input_template("{{ [" + alone[1] + "] }}", self._body_where)
            return lambda value: msgspec.json.decode(typed.render({"input": value}))[0]
        template = input_template(shape, self._body_where)
        return lambda value: template.render({"input": value})

    def address(self, contract: Contract) -> Address:
        return http_address(self.title, self.spec, self.spec.url)

    def request(self, value: Any, repeat: int, address: Address, files: CaseFiles) -> Request:
        value = Attachments(files).inlined(value)
        url = self._url_template(address.url).render({"input": value}) if self._url_varies else None
        return Request(_encode(self._body(value)) if self._body else None, url, self.spec.method)

    def read(self, body: bytes, content_type: str) -> Answer:
        if self.spec.output is None and "json" not in content_type:
            answer = Answer(body.decode(errors="replace"), None, Tokens())
        else:
            answer = self._read_json(body)
        answer.split_reasoning()
        return answer

    def _read_json(self, body: bytes) -> Answer:
        spec = self.spec
        try:
            reply = decode_reply(body)
        except ValueError:
            raise CallError("outage", f"the reply is cut off or is not JSON: {body.decode(errors='replace')}") from None

        def optional(path: str | None) -> Any:
            with suppress(UnusableError):
                return select(reply, path) if path else None

        tokens = Tokens(token_count(optional(spec.input_tokens)), token_count(optional(spec.output_tokens)))
        if spec.output_tokens and isinstance(usage := optional(spec.output_tokens.rpartition(".")[0] or "$"), dict):
            tokens.with_total(usage.get("total_tokens") or usage.get("totalTokenCount"))
        stop_reason = text_or_none(optional(spec.stop_reason or "choices[0].finish_reason"))
        answer = Answer(
            "", text_or_none(optional(spec.served_model)), tokens, stop_reason, text_or_none(optional(spec.reasoning))
        )
        answer.failure = failure_of(stop_reason)
        try:
            if isinstance(spec.output, dict):
                # A reply that retrieved nothing or called no tool often leaves the field out.
                answer.value = {
                    key: (optional(path) or []) if key in ENVELOPE - {"text"} else select(reply, path)
                    for key, path in spec.output.items()
                }
            else:
                answer.value = select(reply, spec.output or "")
        except UnusableError as error:
            if not answer.failure:
                answer.failure, answer.failure_kind = f"{error} (see `output`): {text_of(reply)}", "rejected"
        return answer
