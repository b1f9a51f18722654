"""Sends alerts to a Slack-compatible webhook, each of them once."""

import html
import http.client
import os
import urllib.error
import urllib.request
from dataclasses import dataclass

import msgspec

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import log
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.results.nightly import NightResult
from eval_pipeline.core.store.store import Store
from eval_pipeline.features.nightly.report import findings

WEBHOOK = "EVAL_PIPELINE_WEBHOOK_URL"  # the URL is itself the secret, so it is kept out of suite.yaml
TIMEOUT = 10


@dataclass(frozen=True)
class Alert:
    about: str  # identifies the alert, so that it is sent only once
    text: str


def of_night(night: NightResult) -> list[Alert]:
    """A night's alerts. A night that is retried or drawn again raises no second alert of the same kind."""
    return [
        Alert(f"{night.suite} {night.date} {kind}", f"{night.suite}, night of {night.date}: {text}")
        for kind, text in findings(night).items()
    ]


def of_fault(suite: str, fault: str) -> Alert:
    return Alert(f"{suite} {fault}", f"{suite} needs fixing: {fault}")


def send(store: Store, alerts: list[Alert]) -> None:
    """Send the alerts that the store has not noted as sent. One that fails is left for the next time."""
    url = os.environ.get(WEBHOOK, "").strip()
    for alert in alerts if url else ():
        name = f"alerts/{hash_value(alert.about)[:32]}.json"
        if store.files.exists(name):
            continue
        store.create()
        with store.files.holding("the webhook"):
            if store.files.exists(name):
                continue
            text = Secrets([url]).from_message(alert.text)[:3000]
            if not _post(url, text):
                return
            sent = {"format": record_format.FORMAT, "at": record_format.now(), "text": text}
            store.files.write(name, record_format.dump_with_checksum(sent))


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST arrives as a GET with no body, and would count as sent."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(url: str, text: str) -> bool:
    # Escaped as Slack asks, so that a slice called <!channel> stays text.
    body = msgspec.json.encode({"text": html.escape(text, quote=False), "mrkdwn": False})
    try:
        if not url.startswith(("https://", "http://")):
            raise ValueError
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = f"HTTP {error.code}" if isinstance(error, urllib.error.HTTPError) else type(error).__name__
        log.warning("An alert could not be sent (%s). Check $%s.", cause, WEBHOOK)
        return False
    return True
