"""The settings that live systems and judges share: how to reach an endpoint, how fast, and at what price."""

import re
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from eval_pipeline.core.common.settings import Settings

# The registry of providers: each names a module of `core/calls/providers/`, a kind of system, and a judge's `api`.
ProviderName = Literal["openai", "anthropic"]
ApiName = Literal[ProviderName, "responses"]  # OpenAI's second protocol is an `api` of the kind `openai`

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
# These change what a call costs and when it is made, never what it answers, so they enter no identity.
PACING = ("api_key_env", "concurrency", "requests_per_minute", "tokens_per_minute", "price")
_IN_RESPONSES = {
    "input": "`prompt`",
    "max_tokens": "`max_output_tokens`",
    "max_completion_tokens": "`max_output_tokens`",
    "reasoning_effort": "`reasoning: {effort: …}`",
    "response_format": "`text: {format: …}`",
}
_SECRET_NAME = re.compile(
    r"(^|[-_.])((api|access|auth|subscription)?[-_]?(key|token)|secret|password|sig|cookie|authorization)$", re.I
)
_SECRET_VALUE = re.compile(r"(Bearer |sk-)[\w.~+/=-]{16,}")


class Price(Settings, frozen=True, kw_only=True):
    """Tokens are priced per million, in any one currency."""

    input: float = 0.0
    output: float = 0.0
    cached_input: float | None = None
    cache_write: float | None = None
    call: float = 0.0

    def __post_init__(self) -> None:
        if min(self.input, self.output, self.cached_input or 0, self.cache_write or 0, self.call) < 0:
            raise ValueError("a price cannot be negative.")

    def of(
        self, input_tokens: float, output_tokens: float, cached: float = 0, written: float = 0, for_an_hour: float = 0
    ) -> float:
        """The cost of a call. `cached` and `written` are among the input tokens, and `for_an_hour` among `written`."""
        discount = 0 if self.cached_input is None else (self.input - self.cached_input) * cached
        if self.cache_write is None:  # Anthropic's rates: a quarter more than input, and double for an hour
            premium = self.input * (0.25 * written + 0.75 * for_an_hour)
        else:
            premium = (self.cache_write - self.input) * written
        return self.call + (self.input * input_tokens - discount + premium + self.output * output_tokens) / 1e6


class Endpoint(Settings, frozen=True, kw_only=True, tag_field="kind"):
    settings: dict[str, Any] = {}
    headers: dict[str, str] = {}
    api_key_env: str | None = None
    concurrency: int = 16
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    price: Price | None = None

    def __post_init__(self) -> None:
        check_concurrency(self.concurrency)
        if any(rate is not None and rate <= 0 for rate in (self.requests_per_minute, self.tokens_per_minute)):
            raise ValueError("a rate limit must be above 0.")
        # The message must not repeat the value: it is probably the key itself.
        if self.api_key_env is not None and not re.fullmatch("[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("`api_key_env` takes the name of an environment variable, such as MY_KEY, not the key.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not value.isprintable():
                raise ValueError("a header's name must be one word, and its value one line.")
        refuse_secrets(self.headers, "headers")
        refuse_secrets(self.settings, "settings")


def check_concurrency(concurrency: int | None) -> None:
    if concurrency is not None and not 1 <= concurrency <= 4096:
        raise ValueError("`concurrency` must be from 1 to 4096.")


def refuse_secrets(values: dict[str, Any], key: str) -> None:
    """Settings are stored and frozen, so a key written into them would end up in the store and in git."""
    for name, value in values.items():
        if isinstance(value, dict):
            refuse_secrets(value, key)
        elif isinstance(value, list):
            for item in value:
                refuse_secrets({name: item}, key)
        elif not isinstance(value, str):
            continue
        elif VARIABLE.search(value):
            if key in ("settings", "body") and (is_secret(name, key) or VARIABLE.fullmatch(value)):
                raise ValueError(
                    f"'{name}' in `{key}` would be sent as written: ${{NAME}} is filled in only in a header or in the "
                    "URL's query. For a key, use one of those or `api_key_env: NAME`."
                )
        elif (is_secret(name, key) or _SECRET_VALUE.fullmatch(value)) and "{{" not in value:
            raise ValueError(
                f"'{name}' in `{key}` looks like a secret, and would be stored. Keep it in the environment: use "
                "`api_key_env: NAME`, or write ${NAME} in a header or in the URL's query."
            )


def is_secret(name: str, key: str) -> bool:
    # In a request's body, names such as prompt_cache_key and eos_token are ordinary.
    if key in ("headers", "url", "base_url"):
        return bool(_SECRET_NAME.search(name))
    return bool(
        re.search(r"(api[-_]?key|(access|auth|authorization)[-_]?token|secret|password|authorization)$", name, re.I)
    )


def check_url(url: str, key: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "{" in parts.netloc or "${" in parts.path:
        raise ValueError(f"`{key}` must be a URL with a fixed host, such as http://127.0.0.1:8080/v1.")
    if "@" in parts.netloc:
        raise ValueError(f"`{key}` holds a password, which would be stored. Send it in a header, as ${{NAME}}.")
    refuse_secrets(dict(parse_qsl(parts.query)), key)


def names_function(model: str) -> bool:
    """Whether a `model` is a Python function, as in 'bedrock.py:chat'."""
    return ".py:" in model or model.endswith(".py")


def chat_service(api: str, model: str, base_url: str | None) -> str:
    """The function, the URL or the provider that takes a model's calls, whichever protocol they use."""
    return model if names_function(model) else base_url or ("openai" if api == "responses" else api)


def check_chat(endpoint: Endpoint, model: str, base_url: str | None) -> None:
    settings, is_function = endpoint.settings, names_function(model)
    if is_function and (base_url or endpoint.headers or endpoint.api_key_env):
        raise ValueError("a function makes its own calls. Remove `base_url`, `headers` and `api_key_env`.")
    if base_url is not None:
        check_url(base_url, "base_url")
    for name in ("messages", "stream", "n") if is_function else ("model", "messages", "stream", "n"):
        if name in settings:
            advice = "Use `runner.repeats` for several samples." if name == "n" else "Remove it."
            raise ValueError(f"`settings` cannot hold '{name}', which the runner sets. {advice}")
    if getattr(endpoint, "api", None) == "responses":  # some servers would ignore these without a word
        for name in sorted(settings.keys() & _IN_RESPONSES):
            raise ValueError(f"with `api: responses`, `settings` cannot hold '{name}'. Use {_IN_RESPONSES[name]}.")
