"""Run at the start of each process of Dagster, Dask or pip that the tests start, with this folder on PYTHONPATH."""

import atexit
import gc
import sys

# A third of such a process's time would go on looking for garbage among the modules that it imports.
gc.set_threshold(200_000, 20, 100)
atexit.register(gc.freeze)

# Dagster's daemon looks for work each second, where it would wait 5 or, for backfills, 30. That one has no setting.
if "dagster._daemon" in str(sys.orig_argv):
    from dagster._daemon import controller

    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 1

# Each of Dagster's runs is still a process of its own, but forked from one that has done the importing.
if "grpc" in sys.orig_argv:
    import multiprocessing

    forking, get_context = multiprocessing.get_context("forkserver"), multiprocessing.get_context
    forking.set_forkserver_preload(
        ["dagster._grpc.server", "dagster._core.storage.sqlite_storage", "eval_pipeline.orchestration.definitions"]
    )
    multiprocessing.get_context = lambda method=None: forking if method == "spawn" else get_context(method)

# Dagster makes an engine for each query of SQLite, and so compiles the same SQL again each time.
if "dagster" in str(sys.orig_argv[1:]):
    import sqlalchemy

    engines, create_engine = {}, sqlalchemy.create_engine

    def shared_engine(url, **options):
        if not str(url).startswith("sqlite"):
            return create_engine(url, **options)
        if url not in engines:
            engines[url] = create_engine(url, **options)
        return engines[url]

    sqlalchemy.create_engine = shared_engine
