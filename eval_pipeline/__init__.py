"""Versioned LLM evals: was it the system that moved, or the ruler?

Each verb of the command line is a function here, and returns a typed result with `.to_pandas()` and `.to_dict()`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eval_pipeline.api.activating import activate
    from eval_pipeline.api.baselines import bless
    from eval_pipeline.api.branches import renumber, tag
    from eval_pipeline.api.bridging import bridge
    from eval_pipeline.api.bundles import export
    from eval_pipeline.api.calibrating import calibrate
    from eval_pipeline.api.case_history import case_history
    from eval_pipeline.api.checking import check
    from eval_pipeline.api.cleaning import clean
    from eval_pipeline.api.comparing import compare
    from eval_pipeline.api.editors import schema
    from eval_pipeline.api.erasing import erase
    from eval_pipeline.api.estimating import estimate
    from eval_pipeline.api.gating import gate
    from eval_pipeline.api.importing import import_logs
    from eval_pipeline.api.labelling import review_import
    from eval_pipeline.api.leaking import leakage
    from eval_pipeline.api.nightly import nightly
    from eval_pipeline.api.patching import drop, patch
    from eval_pipeline.api.pool import pool_list, pool_purge
    from eval_pipeline.api.pool_intake import pool_add
    from eval_pipeline.api.pool_review import pool_accept, pool_export, pool_reject, pool_review
    from eval_pipeline.api.project import Project
    from eval_pipeline.api.promoting import pool_promote
    from eval_pipeline.api.querying import sql
    from eval_pipeline.api.releasing import release, waive
    from eval_pipeline.api.reporting import report
    from eval_pipeline.api.restating import restate
    from eval_pipeline.api.retiring import retire
    from eval_pipeline.api.revealing import reveal
    from eval_pipeline.api.reviewing import review_collect, review_status
    from eval_pipeline.api.running import run
    from eval_pipeline.api.scanning import scan
    from eval_pipeline.api.sheets import review_adjudicate, review_export
    from eval_pipeline.api.showing import show
    from eval_pipeline.api.splitting import split
    from eval_pipeline.api.starting import init
    from eval_pipeline.api.status import status
    from eval_pipeline.api.timeline import history
    from eval_pipeline.api.updating import update
    from eval_pipeline.api.verifying import verify
    from eval_pipeline.api.versioning import approve, diff, freeze
    from eval_pipeline.records.errors import EvalError

__all__ = [
    "EvalError",
    "Project",
    "activate",
    "approve",
    "bless",
    "bridge",
    "calibrate",
    "case_history",
    "check",
    "clean",
    "compare",
    "diff",
    "drop",
    "erase",
    "estimate",
    "export",
    "freeze",
    "gate",
    "history",
    "import_logs",
    "init",
    "leakage",
    "nightly",
    "patch",
    "pool_accept",
    "pool_add",
    "pool_export",
    "pool_list",
    "pool_promote",
    "pool_purge",
    "pool_reject",
    "pool_review",
    "release",
    "renumber",
    "report",
    "restate",
    "retire",
    "reveal",
    "review_adjudicate",
    "review_collect",
    "review_export",
    "review_import",
    "review_status",
    "run",
    "scan",
    "schema",
    "show",
    "split",
    "sql",
    "status",
    "tag",
    "update",
    "verify",
    "waive",
]

# Imported on first use, so that `--help` does not wait for Arrow.
_MODULES = {
    "api.activating": ("activate",),
    "api.baselines": ("bless",),
    "api.branches": ("renumber", "tag"),
    "api.bridging": ("bridge",),
    "api.bundles": ("export",),
    "api.calibrating": ("calibrate",),
    "api.case_history": ("case_history",),
    "api.checking": ("check",),
    "api.cleaning": ("clean",),
    "api.comparing": ("compare",),
    "api.editors": ("schema",),
    "api.erasing": ("erase",),
    "api.estimating": ("estimate",),
    "api.gating": ("gate",),
    "api.importing": ("import_logs",),
    "api.labelling": ("review_import",),
    "api.leaking": ("leakage",),
    "api.nightly": ("nightly",),
    "api.patching": ("drop", "patch"),
    "api.pool": ("pool_list", "pool_purge"),
    "api.pool_intake": ("pool_add",),
    "api.pool_review": ("pool_accept", "pool_export", "pool_reject", "pool_review"),
    "api.project": ("Project",),
    "api.promoting": ("pool_promote",),
    "api.querying": ("sql",),
    "api.releasing": ("release", "waive"),
    "api.reporting": ("report",),
    "api.restating": ("restate",),
    "api.retiring": ("retire",),
    "api.revealing": ("reveal",),
    "api.reviewing": ("review_collect", "review_status"),
    "api.running": ("run",),
    "api.scanning": ("scan",),
    "api.sheets": ("review_adjudicate", "review_export"),
    "api.showing": ("show",),
    "api.splitting": ("split",),
    "api.starting": ("init",),
    "api.status": ("status",),
    "api.timeline": ("history",),
    "api.updating": ("update",),
    "api.verifying": ("verify",),
    "api.versioning": ("approve", "diff", "freeze"),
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
