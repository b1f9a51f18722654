"""Prints a command's result: a report for people, or with --json one object for programs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import msgspec

from eval_pipeline.core.common.text import printable
from eval_pipeline.core.results.base import Done, Plan, Result, Spending
from eval_pipeline.core.results.leaderboard import RankedRuns

if TYPE_CHECKING:
    from eval_pipeline.core.render.document import Document

R = TypeVar("R", bound=Result)


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_error(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)


def finish(result: R | Plan, as_json: bool, report: Callable[[R], "Document"] | None = None) -> int:
    """Print the result and return its exit status. A `Plan` and a `Done` need no `report`."""
    if as_json:
        print_json(result)
    else:
        from eval_pipeline.core.render.glossary import explained
        from eval_pipeline.core.render.numbers import plan_report
        from eval_pipeline.core.render.terminal import show

        if isinstance(result, Plan):
            show(plan_report(result))
        else:
            show(explained(report(result)) if report else [cast(Done, result).message])
    for reason in result.stopped if isinstance(result, Spending | RankedRuns) else ():
        print_error(f"{reason} Finished work is kept.")
    return result.exit_code


def write_report(path: Path | None, make: Callable[[], str]) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(make(), encoding="utf-8")


def ask(question: str) -> bool:
    """Ask for consent on the terminal. No answer, as in CI, is a no."""
    print(f"{printable(question)} Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    try:
        answer = sys.stdin.readline() if sys.stdin else ""
    except OSError:
        answer = ""
    if not answer:
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
