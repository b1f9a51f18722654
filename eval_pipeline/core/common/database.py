"""DuckDB in memory, shut off from the network and from every file that it is not handed."""

import os
import sys
from collections.abc import Sequence
from functools import cache

import duckdb


def connect(folders: Sequence[str] = ()) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    if folders:
        database.execute("SET allowed_directories = ?", [list(folders)])
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL python_enable_replacements = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return database


@cache
def shared_database() -> duckdb.DuckDBPyConnection:
    """For small queries that create nothing, each on a `cursor` of its own, since a new database costs far more."""
    return connect()


if sys.platform != "win32":
    os.register_at_fork(before=shared_database.cache_clear)  # a child that inherited it would crash as it exits
