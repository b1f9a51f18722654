"""What a model costs: its stated `price`, or else its provider's, from the list that ships in `genai-prices`.

Only the package's own data is read, so nothing is fetched. It is imported when a provider's model is first priced.
"""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from eval_pipeline.core.contracts.endpoints import Endpoint, Price, names_function

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# Where a model's name says what is billed. The package's own patterns also match gateways and self-hosted servers.
PROVIDER_OF_HOST = {
    "api.anthropic.com": "anthropic",
    "api.cerebras.ai": "cerebras",
    "api.cohere.ai": "cohere",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.moonshot.ai": "moonshotai",
    "api.openai.com": "openai",
    "api.together.xyz": "together",
    "api.x.ai": "x-ai",
    "generativelanguage.googleapis.com": "google",
    "openrouter.ai": "openrouter",
}
_DEFAULT_HOSTS = {"openai": "api.openai.com", "responses": "api.openai.com", "anthropic": "api.anthropic.com"}
# Models whose weights are not published, so that the name alone tells the provider.
_CLOSED_MODELS = {"openai": r"gpt-[3-9]|o\d", "anthropic": "claude-", "google": "gemini-", "x-ai": "grok-[3-9]"}
_TIER_SETTINGS = ("service_tier", "speed")
_USUAL_TIERS = (None, "auto", "default", "standard", "standard_only")

Tier = tuple[tuple[str, str], ...]  # the settings that choose another price for the same model


class ListedPrice(Price, frozen=True, kw_only=True):
    """In US dollars. `of` also takes arrays, with an entry per call."""

    source: str = ""
    hour_premium: float = 0.0  # what writing to an hour's cache costs beyond `cache_write`
    long_from: int = 0
    long: "ListedPrice | None" = None  # the price of a call with over `long_from` input tokens

    def of(
        self, input_tokens: float, output_tokens: float, cached: float = 0, written: float = 0, for_an_hour: float = 0
    ) -> float:
        tokens = input_tokens, output_tokens, cached, written, for_an_hour
        cost = Price.of(self, *tokens) + self.hour_premium * for_an_hour / 1e6
        return cost + (input_tokens > self.long_from) * (self.long.of(*tokens) - cost) if self.long else cost


def billed_model(endpoint: Endpoint) -> tuple[str, str, Tier] | None:
    """The server, the model and its tier of service. None for an endpoint that names no model, as an `http` system."""
    if not (model := getattr(endpoint, "model", None)):
        return None
    protocol = str(getattr(endpoint, "api", None) or endpoint.__struct_config__.tag)
    server = urlsplit(getattr(endpoint, "base_url", None) or "").netloc.lower().removesuffix(":443")
    tier = ((name, endpoint.settings.get(name)) for name in _TIER_SETTINGS)
    chosen = tuple((name, str(value)) for name, value in tier if value not in _USUAL_TIERS)
    if names_function(model):  # it may call any provider, and any model that `settings` names
        return model, str(endpoint.settings.get("model", model)), chosen
    return server or _DEFAULT_HOSTS.get(protocol, protocol), model, chosen


def price_of(endpoint: Endpoint) -> Price | None:
    """None where it is unknown, as for any model on a local server or behind a gateway."""
    return endpoint.price or listed_price(endpoint)


def listed_price(endpoint: Endpoint) -> ListedPrice | None:
    if (billed := billed_model(endpoint)) and (provider := PROVIDER_OF_HOST.get(billed[0])):
        return _look_up(provider, *billed[1:])
    return None


@lru_cache(maxsize=256)
def price_by_name(name: str) -> ListedPrice | None:
    """For a model that a Python function names: `PROVIDER:MODEL`, or a model that only its maker serves."""
    provider, _, model = name.partition(":")
    if provider in PROVIDER_OF_HOST.values():
        return _look_up(provider, model, ())
    maker = next((maker for maker, start in _CLOSED_MODELS.items() if re.match(start, name)), None)
    return _look_up(maker, name, ()) if maker else None


@lru_cache(maxsize=256)
def _look_up(provider_id: str, name: str, tier: Tier) -> ListedPrice | None:
    import genai_prices
    from genai_prices.data import providers

    model = next((provider.find_model(name) for provider in providers if provider.id == provider_id), None)
    if model is None or (tier and not any(variant.when == dict(tier) for variant in model.price_variants or ())):
        return None
    source, today = f"genai-prices {genai_prices.__version__}", datetime.now(UTC)
    by_hour = [model.get_prices(today.replace(hour=hour), dict(tier)) for hour in range(24)]
    # The list leaves out a rate that it does not know. Reasoning is stored within the output, and has no rate apart.
    if any(None in (one.input_mtok, one.output_mtok) or one.output_reasoning_mtok is not None for one in by_hour):
        return None
    # The dearest hour's, so that the time of day moves no comparison and breaks no cap.
    return max((_converted(one, source, 0) for one in by_hour), key=lambda price: price.input + price.output)


def _converted(prices: "ModelPrice", source: str, start: int) -> ListedPrice:
    """The rates of a call with over `start` input tokens."""
    later: set[int] = set()

    def rate(name: str, default: float) -> float:
        listed: Any = getattr(prices, name)
        if not (tiers := getattr(listed, "tiers", None)):
            return default if listed is None else float(getattr(listed, "base", listed))
        later.update(tier.start for tier in tiers if tier.start > start)
        return float([listed.base, *(tier.price for tier in tiers if tier.start <= start)][-1])

    fresh, output = rate("input_mtok", 0), rate("output_mtok", 0)
    cached, written = rate("cache_read_mtok", fresh), rate("cache_write_mtok", fresh)
    return ListedPrice(
        input=fresh,
        output=output,
        cached_input=cached,
        cache_write=written,
        hour_premium=rate("cache_write_1h_mtok", written) - written,
        call=rate("requests_kcount", 0) / 1000,
        source=source,
        long_from=min(later, default=0),
        long=_converted(prices, source, min(later)) if later else None,
    )
