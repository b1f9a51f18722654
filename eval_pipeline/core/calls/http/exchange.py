"""An HTTP request and its response, and what sends them: this machine, a Dask worker or a function."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self


class Request(NamedTuple):
    body: bytes | None
    url: str | None = None  # where it differs from case to case
    method: str = "POST"
    structured: bool = False  # it asks for a reply that fits a schema


class Response(NamedTuple):
    body: bytes
    content_type: str
    seconds: float


class Sender(Protocol):
    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *_: object) -> None: ...

    async def send(self, request: Request) -> Response:
        """Raises CallError."""


class ModelFunction(Protocol):
    """A Python function that takes the requests in place of a server."""

    def check(self) -> None:
        """Raises EvalError if it cannot be loaded."""

    def worker_check(self) -> tuple[Callable[[Any], None], object]:
        """What checks the same on a Dask worker, and its argument."""

    def sender(self, concurrency: int, timeout: float) -> Sender: ...
