"""Run at the start of each process of Dagster, Dask or pip that the tests start, with this folder on PYTHONPATH."""

import atexit
import gc
import os
import re
import sys

# A third of such a process's time would go on looking for garbage among the modules that it imports.
gc.set_threshold(1_000_000, 20, 100)
atexit.register(gc.freeze)
os.register_at_fork(before=gc.freeze)

# Dagster's daemon looks for work each second, where it would wait 5 or, for backfills, 30. That one has no setting.
if "dagster._daemon" in str(sys.orig_argv):
    from dagster._daemon import controller

    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 1

# Each of Dagster's runs is still a process of its own, but forked from one that has done the importing.
if "grpc" in sys.orig_argv:
    import multiprocessing

    forking, get_context = multiprocessing.get_context("forkserver"), multiprocessing.get_context
    dagsters = ["dagster._grpc.server", "dagster._core.storage.sqlite_storage", "upath"]
    ours = ["eval_pipeline.orchestration.definitions", "ruamel.yaml", "pandas", "aiohttp", "jinja2.sandbox"]
    forking.set_forkserver_preload(dagsters + ours)
    multiprocessing.get_context = lambda method=None: forking if method == "spawn" else get_context(method)

# Dagster's servers and runs open its storage, as `ui` and `demo` do. The script that watches a run's log does not.
if re.search(r"dagster|'ui'|'demo'", str(sys.orig_argv[1:])) and "watch_orphans" not in str(sys.orig_argv):
    import quick_storage

    quick_storage.prepare_once()
