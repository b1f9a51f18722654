"""Making calls from Dask's workers. The command's own process still hands out the work, paces it and journals it."""

import os

SETTING = "EVAL_PIPELINE_DASK"
MOST_LOSSES = 3  # a call that outlives more workers than this is probably what kills them


def scheduler() -> str | None:
    """Where work runs is no part of a contract, so the environment says it."""
    return os.environ.get(SETTING, "").strip() or None
