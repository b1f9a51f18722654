"""Spares Dagster's real storage on SQLite the preparations that it would repeat. Call it before that is imported."""

import functools

import sqlalchemy
from alembic.script import ScriptDirectory


def prepare_once():
    create_engine, from_config = sqlalchemy.create_engine, ScriptDirectory.from_config
    engines, statements = {}, sqlalchemy.util.LRUCache(2000)
    with create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        dialect = connection.dialect  # a compiled statement is found again only under the same one

    def shared_engine(url, **options):
        """Dagster makes an engine for each query, and each engine would compile the same SQL again."""
        if not str(url).startswith("sqlite"):
            return create_engine(url, **options)
        if url not in engines:
            engines[url] = create_engine(url, execution_options={"compiled_cache": statements}, **options)
            engines[url].dialect = dialect
        return engines[url]

    sqlalchemy.create_engine = shared_engine
    # Each run has a database of its own, for which all of Dagster's migration scripts would be loaded again.
    ScriptDirectory.from_config = functools.cache(from_config)
