"""The list of the kinds of grader that suite.yaml can name.

A kind holds its own scoring code, so it lies above this package, in `core/graders/kinds/`. The kinds are therefore
named here as plug-ins are, and all are imported when msgspec first resolves `AnyGrader` to read a suite.
"""

import operator
from functools import cache, reduce
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from eval_pipeline.core.contracts.graders import GraderSpec

KINDS = (
    "text:Exact",
    "text:Contains",
    "text:Regex",
    "final_answer:Numeric",
    "final_answer:Choice",
    "final_answer:Math",
    "text:TokenF1",
    "structured:JsonSchema",
    "structured:JsonFields",
    "structured:Evidence",
    "structured:ToolCalls",
    "python:Python",
    "judge.grader:Judge",
    "judge.pairwise:Pairwise",
    "recorded:Recorded",
    "review:Review",
    "imported:Imported",
)


def kind_named(kind: str) -> type[GraderSpec]:
    return cast(type[GraderSpec], resolve_name(f"eval_pipeline.core.graders.kinds.{kind}"))


if TYPE_CHECKING:
    AnyGrader = GraderSpec
else:

    @cache
    def __getattr__(name: str) -> object:
        """`AnyGrader` is the union of the kinds."""
        if name != "AnyGrader":
            raise AttributeError(name)
        return reduce(operator.or_, map(kind_named, KINDS))
