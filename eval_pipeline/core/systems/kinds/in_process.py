"""A function that is passed to `run` from Python, and is called in the caller's own process.

What it answers may rest on anything in that process, such as a closure, a global or a mock, and no source shows that.
So each `run` gives it an identity of its own, which no other run can have.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from eval_pipeline.core.calls.functions.in_process import InProcessFunction
from eval_pipeline.core.calls.worker import check_signature
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.kinds.python import FunctionSystem
from eval_pipeline.core.systems.system import Assignment, SuiteContext, System, SystemSpec

_MOST_REMEMBERED = 16  # a function may hold a whole model in memory
_called: dict[str, "LoadedInProcessSystem"] = {}  # by identity, the latest last


class InProcessSystem(SystemSpec, frozen=True, kw_only=True, tag="function"):
    """It is never written in systems.yaml."""

    revision: str | None = None
    depends_on: list[str] = []
    settings: dict[str, Any] = {}
    function: str  # its name, and a random token

    is_in_process = True


class LoadedInProcessSystem(FunctionSystem):
    def __init__(self, name: str, function: Callable[[Any], Any], suite: SuiteContext) -> None:
        if not callable(function):
            raise PlainError(f"A system is a name or a function, and this is a {type(function).__name__}. Pass one.")
        try:
            check_signature(function, 1, {})
        except TypeError as error:
            raise PlainError(
                f"The function '{name}' cannot be called with a case's input alone: {error}. Bind its other arguments "
                "with functools.partial or a lambda."
            ) from None
        spec = InProcessSystem(function=f"{name} {os.urandom(8).hex()}")
        super().__init__(name, spec, suite, stated(spec), {})
        self._function, self._variables = function, _variables(function)

    @contextmanager
    def _calling(self, assignment: Assignment) -> Iterator[InProcessFunction]:
        runner, quiet = assignment.contract.spec.runner, bool(assignment.store.sealed)
        yield InProcessFunction(self.title, self._function, runner.timeout, runner.retries, quiet)
        self._variables, _called[self.identity] = _variables(self._function), self
        if len(_called) > _MOST_REMEMBERED:
            del _called[next(iter(_called))]

    def reassigned(self) -> list[str]:
        """The variables that it reads and that were given another value since its last call, as in a loop."""
        now = _variables(self._function)
        return [name for name, value in self._variables.items() if now.get(name) is not value]


def _variables(function: Callable[[Any], Any]) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # it is no plain function, or a variable has no value yet
        read = inspect.getclosurevars(getattr(function, "func", function))
        return {**read.globals, **read.nonlocals}
    return {}


def function_of(draw: Draw) -> System:
    """The very function that made the draw, to draw it again. Raises with the reason if it cannot be had."""
    if (system := _called.get(draw.identity)) is None:
        why = "this process does not have it"
    elif reassigned := system.reassigned():
        why = f"its variable '{reassigned[0]}' has been given another value since"
    else:
        return system
    raise PlainError(
        f"The noise of '{draw.system}' cannot be measured: it is a function that was passed to `run` in Python, and "
        f"{why}. Call `bless` in the same process, right after `run`, or bless this run alone with --draws 1."
    )
