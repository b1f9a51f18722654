"""Where a call goes and with which credentials. The environment is read here and nowhere else."""

import ipaddress
import os
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from eval_pipeline.contracts.endpoints import VARIABLE, Endpoint, is_secret
from eval_pipeline.execution.live.protocols import Chat, is_azure
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.secrets import Secrets


@dataclass(frozen=True)
class Address:
    host: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)
    secrets: Secrets = field(repr=False)
    key_advice: str


def chat_url(chat: Chat, base_url: str | None) -> str:
    parts = urlsplit(base_url or chat.default_url)
    path = parts.path.rstrip("/").removesuffix(chat.path)
    # Anthropic's base URL has no /v1, and people add one from habit.
    return parts._replace(path=(path.removesuffix("/v1") if chat.path.startswith("/v1") else path) + chat.path).geturl()


def resolve(title: str, endpoint: Endpoint, url: str, chat: Chat | None) -> Address:
    used: list[str] = []

    def variable(name: str) -> str:
        used.append(os.environ.get(name, "").strip())
        if not used[-1] or not (used[-1].isascii() and used[-1].isprintable()):
            raise EvalError(f"{title} needs the environment variable {name}, which is empty or not one line. Set it.")
        return used[-1]

    parts = urlsplit(url)
    host = parts.hostname or ""
    name = endpoint.api_key_env or (_usual_key(chat, host, endpoint) if chat else None)
    key = variable(name) if name else None
    headers = {"Content-Type": "application/json"}
    headers |= chat.headers(key, host) if chat else {"Authorization": f"Bearer {key}"} if key else {}
    own = {header: VARIABLE.sub(lambda found: variable(found[1]), value) for header, value in endpoint.headers.items()}
    headers = {header: value for header, value in headers.items() if header.lower() not in map(str.lower, own)} | own
    url = VARIABLE.sub(lambda found: quote(variable(found[1]), safe=""), url)
    direct = _is_loopback(host) or urllib.request.proxy_bypass(host)
    proxy = None if direct else urllib.request.getproxies().get(parts.scheme)
    keys = [key or "", urlsplit(proxy or "").password or ""]
    keys += [
        variable(found)
        for header, value in endpoint.headers.items()
        if is_secret(header, "headers")
        for found in VARIABLE.findall(value)
    ]
    secrets = Secrets(keys, [*used, *(quote(value, safe="") for value in used)])
    advice = f"Check ${name}." if name else "Name the environment variable that holds the key with `api_key_env`."
    return Address(parts.netloc, url, headers, proxy, secrets, advice)


def _usual_key(chat: Chat, host: str, endpoint: Endpoint) -> str | None:
    """A provider's key goes unasked only to that provider, or to this machine."""
    if any(header.lower() in ("authorization", "api-key", "x-api-key") for header in endpoint.headers):
        return None
    if is_azure(host):
        return "AZURE_OPENAI_API_KEY"
    if host == urlsplit(chat.default_url).hostname or (_is_loopback(host) and os.environ.get(chat.key_variable)):
        return chat.key_variable
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
