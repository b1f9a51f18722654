"""Versioned LLM evals: was it the system that moved, or the ruler?

Each verb of the command line is a function here, and returns a typed result with `.to_pandas()` and `.to_dict()`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eval_pipeline.api.bridging import bridge
    from eval_pipeline.api.comparing import compare
    from eval_pipeline.api.project import Project
    from eval_pipeline.api.querying import sql
    from eval_pipeline.api.restating import restate
    from eval_pipeline.api.running import run
    from eval_pipeline.api.starting import init
    from eval_pipeline.api.versioning import approve, diff, freeze, status
    from eval_pipeline.records.errors import EvalError

__all__ = [
    "EvalError",
    "Project",
    "approve",
    "bridge",
    "compare",
    "diff",
    "freeze",
    "init",
    "restate",
    "run",
    "sql",
    "status",
]

# Imported on first use, so that `--help` does not wait for Arrow.
_MODULES = {
    "api.bridging": ("bridge",),
    "api.restating": ("restate",),
    "api.comparing": ("compare",),
    "api.project": ("Project",),
    "api.querying": ("sql",),
    "api.running": ("run",),
    "api.starting": ("init",),
    "api.versioning": ("approve", "diff", "freeze", "status"),
    "records.errors": ("EvalError",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
