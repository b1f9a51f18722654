"""Where a call goes and with which credentials. The environment is read here and nowhere else."""

import ipaddress
import os
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from eval_pipeline.core.calls.dask.setting import dask_scheduler
from eval_pipeline.core.calls.http.exchange import ModelFunction
from eval_pipeline.core.calls.providers.provider import Provider, is_azure
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.contracts.endpoints import VARIABLE, Endpoint, check_url, is_secret


@dataclass(frozen=True)
class Address:
    host: str
    provider: Provider | None
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)
    secrets: Secrets = field(repr=False)
    key_advice: str  # the remedy if the key is refused
    recipe: "AddressRecipe | None" = None  # set where a cluster's workers resolve the address, with their keys
    function: ModelFunction | None = None  # set where a Python function stands for the model

    def check(self) -> None:
        """Fail now if it is that of a function which cannot be loaded."""
        if self.function:
            self.function.check()


def http_address(title: str, endpoint: Endpoint, url: str) -> Address:
    return AddressRecipe(title, url, endpoint.headers, endpoint.api_key_env).address()


def chat_address(title: str, endpoint: Endpoint, provider: Provider, base_url: str | None) -> Address:
    url = _chat_url(provider, base_url)
    return AddressRecipe(title, url, endpoint.headers, endpoint.api_key_env, provider, not base_url).address()


def _chat_url(provider: Provider, base_url: str | None) -> str:
    parts = urlsplit(base_url or provider.default_url)
    path = parts.path.rstrip("/").removesuffix(provider.path)
    if provider.path.startswith("/v1"):  # Anthropic's base URL has no /v1, and people add one from habit
        path = path.removesuffix("/v1")
    return parts._replace(path=path + provider.path).geturl()


def gateway_url(provider: Provider) -> str | None:
    """The base URL that the provider's own SDK would take from the environment, unless it is the provider's."""
    url = os.environ.get(provider.url_variable, "").strip()
    if not url:
        return None
    try:
        check_url(url, f"${provider.url_variable}")
    except ValueError as error:
        raise PlainError(f"The environment variable {error}") from None
    return None if _chat_url(provider, url) == _chat_url(provider, None) else url


@dataclass(frozen=True)
class AddressRecipe:
    """An address before the environment is read. It holds no key, so it can be sent to a Dask worker."""

    title: str
    url: str
    headers: dict[str, str]
    api_key_env: str | None
    provider: Provider | None = None
    is_default_url: bool = False

    def address(self) -> Address:
        """With a cluster the keys are the workers', and this machine needs none."""
        if not dask_scheduler():
            return self.resolve()
        self._refuse_to_bypass_gateway()
        return Address(urlsplit(self.url).netloc, self.provider, self.url, {}, None, Secrets(), "", self)

    def fill(self, url: str) -> str:
        return VARIABLE.sub(lambda match: quote(self._variable(match[1]), safe=""), url)

    def resolve(self) -> Address:
        """The address with this machine's keys and proxy."""
        self._refuse_to_bypass_gateway()
        used = [self._variable(name) for name in VARIABLE.findall(self.url)]

        def variable(name: str) -> str:
            used.append(self._variable(name))
            return used[-1]

        parts = urlsplit(self.url)
        host = parts.hostname or ""
        key_name = self.api_key_env or self._usual_key_variable(host)
        key = variable(key_name) if key_name else None
        headers = {"Content-Type": "application/json"}
        if self.provider:
            headers |= self.provider.headers(key, host)
        elif key:
            headers["Authorization"] = f"Bearer {key}"
        stated = {name: VARIABLE.sub(lambda match: variable(match[1]), value) for name, value in self.headers.items()}
        headers = {name: value for name, value in headers.items() if name.lower() not in map(str.lower, stated)}
        is_direct = _is_loopback(host) or urllib.request.proxy_bypass(host)
        proxy = None if is_direct else urllib.request.getproxies().get(parts.scheme)
        secret_headers = [value for name, value in self.headers.items() if is_secret(name, "headers")]
        keys = [key or "", urlsplit(proxy or "").password or ""]
        keys += [variable(name) for value in secret_headers for name in VARIABLE.findall(value)]
        secrets = Secrets(keys, [*used, *(quote(value, safe="") for value in used)])
        advice = "Name the environment variable that holds the key with `api_key_env`."
        advice = f"Check ${key_name}." if key_name else advice
        return Address(parts.netloc, self.provider, self.fill(self.url), headers | stated, proxy, secrets, advice)

    def _refuse_to_bypass_gateway(self) -> None:
        """A judge's endpoint is frozen, and a worker's environment may differ from the command's."""
        if (provider := self.provider) and self.is_default_url and (gateway := gateway_url(provider)):
            raise PlainError(
                f"{self.title} has no `base_url`, so it stands for {provider.default_url}, but "
                f"${provider.url_variable} names {urlsplit(gateway).netloc}. Nothing was sent. To use that endpoint, "
                "write it as `base_url`, which for a judge takes a new version. To use the provider's own, unset "
                f"{provider.url_variable}."
            )

    def _variable(self, name: str) -> str:
        value = os.environ.get(name, "").strip()
        if not value or not (value.isascii() and value.isprintable()):
            raise PlainError(
                f"{self.title} needs the environment variable {name}, which is empty or not one line. Set it."
            )
        return value

    def _usual_key_variable(self, host: str) -> str | None:
        """A provider's key goes unasked only to that provider, to the gateway named beside it, or to this machine."""
        provider = self.provider
        if not provider or any(name.lower() in ("authorization", "api-key", "x-api-key") for name in self.headers):
            return None
        names = ["AZURE_OPENAI_API_KEY"] if is_azure(host) else []
        if _origin(self.url) == _origin(os.environ.get(provider.url_variable, "").strip()):
            names += [provider.key_variable, *provider.gateway_key_variables]
        if name := next(filter(os.environ.get, names), None):
            return name
        if is_azure(host):
            return names[0]
        is_providers_host = host == urlsplit(provider.default_url).hostname
        if is_providers_host or (_is_loopback(host) and os.environ.get(provider.key_variable)):
            return provider.key_variable
        return None


def _origin(url: str) -> list[str]:
    """The scheme, host and port, as they are written."""
    return url.split("/")[:3]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
