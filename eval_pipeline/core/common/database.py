"""DuckDB in memory, shut off from the network and from every file that it is not handed."""

from collections.abc import Sequence
from functools import cache

import duckdb


def connect(folders: Sequence[str] = (), **settings: int) -> duckdb.DuckDBPyConnection:
    no_extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**no_extensions, **settings})
    if folders:
        database.execute("SET allowed_directories = ?", [list(folders)])
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL python_enable_replacements = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return database


@cache
def shared_database() -> duckdb.DuckDBPyConnection:
    """For small queries that create nothing, each on a `cursor` of its own, since a new database costs far more.

    It has no threads of its own, which a forked process would lack.
    """
    return connect(threads=1)
