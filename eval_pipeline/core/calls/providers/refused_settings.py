"""Recognising that a model refuses a setting, which no case can then get past, and saying what to write instead."""

import re
from typing import Any

from eval_pipeline.core.calls.providers.provider import Provider

_QUOTES = r"""[\\'"`]*"""
_BEFORE = rf"(?:unsupported|unknown|unrecognized) (?:parameter|value|request argument supplied)s?: {_QUOTES}"
_AFTER = (
    rf"[\w.]*{_QUOTES}(?: is deprecated| is not supported| may only be| and \S+ cannot both|: extra inputs are not)"
)
_TOO_HIGH = r"(?:: \d+ > \d+| is too large)"
_NEEDS_RESPONSES = re.compile(r"(?:use|only supported in) /?v1/responses", re.IGNORECASE)
# A judge's schema goes into these, and a server that refuses it is asked again without it.
_SCHEMA_SETTINGS = ("response_format", "output_config", "text")


def remedy_for(error: str, provider: Provider, settings: dict[str, Any]) -> str | None:
    """What to change, if the error blames the protocol or one of these settings."""
    if _NEEDS_RESPONSES.search(error):
        return "This model needs `api: responses`"
    limits = provider.token_limit_settings
    for name in limits:
        if re.search(name + _TOO_HIGH, error):
            return f"Set a lower `{name}` in `settings`"
    for name in settings:
        word = re.escape(name)
        if name not in _SCHEMA_SETTINGS and re.search(rf"(?i){_BEFORE}{word}\b|\b{word}{_AFTER}", error):
            if name in ("max_tokens", "max_completion_tokens") and name != limits[-1]:
                return f"Rename `{name}` in `settings` to `{limits[-1]}`, which counts reasoning too"
            return f"Remove or change `{name}` in `settings`"
    return None
