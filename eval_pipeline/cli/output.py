"""One result out: a report for people, or with --json one object for programs."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import msgspec
import typer

from eval_pipeline.records.results import Result

if TYPE_CHECKING:
    from eval_pipeline.reports.document import Document

R = TypeVar("R", bound=Result)
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who does this. Defaults to git's user.")]


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def finish(result: R, as_json: bool, report: Callable[[R], "Document"]) -> int:
    """Print the result and return the exit status that it calls for."""
    if as_json:
        print_json(result)
    else:
        from eval_pipeline.reports.terminal import show

        show(report(result))
    return result.exit_code
