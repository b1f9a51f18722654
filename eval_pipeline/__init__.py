"""Versioned LLM evals: was it the system that moved, or the ruler?

Each verb of the command line is a function here, and returns a typed result with `.to_pandas()` and `.to_dict()`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eval_pipeline.api.audit.bundles import export
    from eval_pipeline.api.audit.case_history import case_history
    from eval_pipeline.api.audit.checking import check
    from eval_pipeline.api.audit.querying import sql
    from eval_pipeline.api.audit.reporting import report
    from eval_pipeline.api.audit.showing import show
    from eval_pipeline.api.audit.timeline import history
    from eval_pipeline.api.audit.verifying import verify
    from eval_pipeline.api.growth.pool import pool_list, pool_purge
    from eval_pipeline.api.growth.pool_intake import pool_add
    from eval_pipeline.api.growth.pool_review import pool_accept, pool_export, pool_reject, pool_review
    from eval_pipeline.api.growth.promoting import pool_promote
    from eval_pipeline.api.growth.scanning import scan
    from eval_pipeline.api.growth.splitting import split
    from eval_pipeline.api.holdouts.erasing import erase
    from eval_pipeline.api.holdouts.retiring import retire
    from eval_pipeline.api.holdouts.revealing import reveal
    from eval_pipeline.api.labels.calibrating import calibrate
    from eval_pipeline.api.labels.estimating import estimate
    from eval_pipeline.api.labels.labelling import review_import
    from eval_pipeline.api.labels.reviewing import review_collect, review_status
    from eval_pipeline.api.labels.sheets import review_adjudicate, review_export
    from eval_pipeline.api.leaks.leaking import leakage
    from eval_pipeline.api.logs.importing import import_logs
    from eval_pipeline.api.operations.cleaning import clean
    from eval_pipeline.api.operations.nightly import nightly
    from eval_pipeline.api.project import Project
    from eval_pipeline.api.releases.activating import activate
    from eval_pipeline.api.releases.baselines import bless
    from eval_pipeline.api.releases.gating import gate
    from eval_pipeline.api.releases.releasing import release, waive
    from eval_pipeline.api.runs.bridging import bridge
    from eval_pipeline.api.runs.comparing import compare
    from eval_pipeline.api.runs.restating import restate
    from eval_pipeline.api.runs.running import run
    from eval_pipeline.api.versions.branches import renumber, tag
    from eval_pipeline.api.versions.editors import schema
    from eval_pipeline.api.versions.patching import drop, patch
    from eval_pipeline.api.versions.starting import init
    from eval_pipeline.api.versions.status import status
    from eval_pipeline.api.versions.updating import update
    from eval_pipeline.api.versions.versioning import approve, diff, freeze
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
    "api.releases.activating": ("activate",),
    "api.releases.baselines": ("bless",),
    "api.versions.branches": ("renumber", "tag"),
    "api.runs.bridging": ("bridge",),
    "api.audit.bundles": ("export",),
    "api.labels.calibrating": ("calibrate",),
    "api.audit.case_history": ("case_history",),
    "api.audit.checking": ("check",),
    "api.operations.cleaning": ("clean",),
    "api.runs.comparing": ("compare",),
    "api.versions.editors": ("schema",),
    "api.holdouts.erasing": ("erase",),
    "api.labels.estimating": ("estimate",),
    "api.releases.gating": ("gate",),
    "api.logs.importing": ("import_logs",),
    "api.labels.labelling": ("review_import",),
    "api.leaks.leaking": ("leakage",),
    "api.operations.nightly": ("nightly",),
    "api.versions.patching": ("drop", "patch"),
    "api.growth.pool": ("pool_list", "pool_purge"),
    "api.growth.pool_intake": ("pool_add",),
    "api.growth.pool_review": ("pool_accept", "pool_export", "pool_reject", "pool_review"),
    "api.project": ("Project",),
    "api.growth.promoting": ("pool_promote",),
    "api.audit.querying": ("sql",),
    "api.releases.releasing": ("release", "waive"),
    "api.audit.reporting": ("report",),
    "api.runs.restating": ("restate",),
    "api.holdouts.retiring": ("retire",),
    "api.holdouts.revealing": ("reveal",),
    "api.labels.reviewing": ("review_collect", "review_status"),
    "api.runs.running": ("run",),
    "api.growth.scanning": ("scan",),
    "api.labels.sheets": ("review_adjudicate", "review_export"),
    "api.audit.showing": ("show",),
    "api.growth.splitting": ("split",),
    "api.versions.starting": ("init",),
    "api.versions.status": ("status",),
    "api.audit.timeline": ("history",),
    "api.versions.updating": ("update",),
    "api.audit.verifying": ("verify",),
    "api.versions.versioning": ("approve", "diff", "freeze"),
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
