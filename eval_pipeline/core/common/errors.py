"""The errors that users see, each saying where, what and the remedy, and the log of progress messages."""

import difflib
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar

log = logging.getLogger("eval_pipeline")  # the command line sends it to standard error; a library stays quiet


class Redaction:
    """How the running verb hides a message, once it has opened a holdout. See `project/error_redaction.py`."""

    redact: Callable[[str], str] | None = None


current_redaction: ContextVar[Redaction | None] = ContextVar("current_redaction", default=None)


class EvalError(Exception):
    """Bad input or a refused action. Nothing was changed."""

    exit_code = 2
    is_plain = False
    question = ""  # the one that was not agreed to, which the message begins with

    def __str__(self) -> str:
        """Redacted here, so that a verb which catches an error and reports it gives nothing away either."""
        message, redaction = super().__str__(), current_redaction.get()
        return redaction.redact(message) if redaction and redaction.redact and not self.is_plain else message


class PlainError(EvalError):
    """An error whose message quotes no case, so it is shown even for a holdout."""

    is_plain = True


class UnfinishedError(EvalError):
    """The work stopped part way. What was finished is kept."""

    exit_code = 4


class PlainUnfinishedError(PlainError, UnfinishedError):
    """The work stopped part way, for a reason that quotes no case."""


class RenderError(Exception):
    """A template does not fit this case."""


def needs_extra(what: str, extra: str) -> PlainError:
    """The error for a missing optional dependency. The package is on no registry, so it is installed by path."""
    return PlainError(f"{what} needs the extra '{extra}'. In a clone of eval-pipeline, run: pip install '.[{extra}]'")


def some(items: Sequence[object], most: int = 8) -> str:
    """List the first few items and count the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that does not exist."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {some(choices, 20)}." if choices else "There are none yet."


def require_known(owner: str, kind: str, name: str | None, known: Collection[str]) -> None:
    """Refuse a name, if one is given, that is none of the owner's slices, metrics or the like."""
    if name is not None and name not in known:
        raise PlainError(f"{owner} has no {kind} '{name}'. {suggest(name, known)}")
