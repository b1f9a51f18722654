"""`ui` with Dagster's storage on a real PostgreSQL server."""

import shutil
from pathlib import Path

import pytest
import sqlalchemy

from eval_pipeline.orchestration import instance
from eval_pipeline.orchestration.postgres import URL
from tests.support.measuring import answers, cases
from tests.support.orchestration import graphql, serving
from tests.support.repo import ROOT, Repo
from tests.support.servers import PASSWORD, free_ports, until

pytest_plugins = ["tests.support.servers"]
LAUNCH = """mutation { launchRun(executionParams: {selector: {
  repositoryLocationName: "eval-pipeline", repositoryName: "__repository__", jobName: "__ASSET_JOB",
  assetSelection: [{path: ["qa", "snapshot_v1_0_0"]}]
}}) { __typename } }"""
MARK = PASSWORD.partition("@")[0]  # in the password however it is escaped


@pytest.fixture
def suite(repo):
    repo.draft(cases(4))
    repo.record(model=answers(4, wrong=[0]))
    repo.freeze()
    repo.run(system="model")
    return repo


def ask(url, query):
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg2://"), poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return [tuple(found) for found in connection.execute(sqlalchemy.text(query))]


def test_dagster_keeps_its_state_there_and_the_password_is_written_nowhere(suite, postgres, monkeypatch):
    monkeypatch.setenv(URL, postgres)
    other = Repo(Path(shutil.copytree(suite.root, suite.root.with_name("other"))))
    with serving(suite) as (_, address):
        assert "Another `ui`" in other.json("ui", "--port", *free_ports(1), status=2)["error"]
        # The webserver queues the run, the daemon starts it, and it is a process of its own.
        assert graphql(address, LAUNCH)["launchRun"]["__typename"] == "LaunchRunSuccess"
        until(lambda: ask(postgres, "SELECT status FROM runs") == [("SUCCESS",)], 180, pause=0.5)
        until(
            lambda: ('["qa", "grader_run_v1_0_0"]',) in ask(postgres, "SELECT asset_key FROM event_logs"),
            180,
            pause=0.5,
        )
    assert not list(suite.root.rglob("*.db"))
    assert not [path for path, content in suite.files().items() if MARK.encode() in content]
    for (table,) in ask(postgres, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        assert MARK not in str(ask(postgres, f"SELECT * FROM {table}"))


def test_a_database_that_cannot_be_used_is_named_without_its_password(suite, postgres, monkeypatch):
    for url, status, said in (
        (postgres.replace(MARK, MARK + "wrong"), 4, "password authentication failed"),
        (postgres + "_other", 4, "does not exist"),
        (postgres.replace("%40", "@"), 2, "%40"),
        (postgres.replace("postgresql", "mysql"), 2, "must look like"),
        (PASSWORD, 2, "must look like"),
    ):
        monkeypatch.setenv(URL, url)
        outcome = suite.cli("ui", "--port", *free_ports(1))
        assert outcome.status == status and said in outcome.err and MARK not in outcome.err


def test_the_checkout_and_ui_have_one_set_of_dagster_settings():
    ours = Path(instance.__file__).with_name("dagster.yaml").read_text()
    assert (ROOT / "dagster.yaml").read_text() == ours and "telemetry:\n  enabled: false" in ours
