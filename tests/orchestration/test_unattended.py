"""The real webserver and daemon, left alone."""

import asyncio
import contextlib
import datetime
import os
import shutil
import signal
import time
from collections import Counter

import dagster as dg
import pytest
from aiohttp import web

from eval_pipeline import Project
from eval_pipeline.orchestration.instance import open_instance
from eval_pipeline.orchestration.keys import SUITE_TAG
from tests.support.endpoint import Endpoint, echo_cases, verdict
from tests.support.orchestration import BRIDGE, Daemon, graphql, processes, serving

LAUNCH = "mutation($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }"
BACKFILL = "mutation($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) { __typename } }"
STATUS = """query($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { ... on AssetNode {
  partitionKeys partitionStats { numPartitions numMaterialized numFailed }
} } }"""
STALE = """query($key: AssetKeyInput!, $of: [String!]) { assetNodeOrError(assetKey: $key) { ... on AssetNode {
  staleStatusByPartition(partitions: $of)
} } }"""
SECRET = "zebra-crossing"


def until(ask):
    for _ in range(600):
        if answer := ask():
            return answer
        time.sleep(0.5)
    raise AssertionError("it never happened")


def filled(instance, name):
    return instance.get_materialized_partitions(dg.AssetKey(["qa", name]))


def backfills(instance, suite="qa"):
    """Their statuses, oldest first."""
    launched = sorted(instance.get_backfills(), key=lambda backfill: backfill.backfill_timestamp)
    return [backfill.status.value for backfill in launched if backfill.tags[SUITE_TAG] == suite]


def is_green(address, suite, name):
    """Whether every partition of the asset is filled, and none is unsynced."""
    node = graphql(address, STATUS, key={"path": [suite, name]})["assetNodeOrError"]
    stale = graphql(address, STALE, key={"path": [suite, name]}, of=node["partitionKeys"])["assetNodeOrError"]
    counts = node["partitionStats"]
    return counts["numMaterialized"] == counts["numPartitions"] and set(stale["staleStatusByPartition"]) == {"FRESH"}


def hanging_holdout(repo, server):
    """The holdout `sealed`, with an approved extension. Its endpoint hangs on one new case and quotes another."""
    folder = repo.root / "datasets" / "sealed"
    folder.mkdir()
    settings = {"decision": "Good?", "role": "holdout", "cases": {"file": "cases.jsonl"}}
    settings |= {"graders": {"correct": {"kind": "exact"}}, "runner": {"timeout": 3, "retries": 0}}
    repo.write(folder / "suite.yaml", settings)
    repo.write(folder / "systems.yaml", {"s": server.system()})
    rows = [{"id": f"c{n}", "input": f"{SECRET} {n}", "reference": f"{SECRET} {n}"} for n in range(13)]
    repo.write(folder / "cases.jsonl", rows[:10])
    repo.json("freeze", "sealed", "--reason", "a test", "--by", "author")
    repo.run(suite="sealed")
    repo.write(next(repo.root.glob(".eval-pipeline-sealed/drafts/sealed/cases.jsonl")), rows)
    repo.json("freeze", "sealed", "--reason", "more", "--class", "extension", "--by", "author")
    repo.json("approve", "sealed@1.1.0", "--by", "reviewer")

    def reply(call):
        if call.prompt.endswith("11"):
            return web.Response(status=500, text=f"cannot answer {call.prompt}")
        return asyncio.sleep(600) if call.prompt.endswith("12") else call.prompt

    server.reply = reply


@pytest.fixture
def hook(monkeypatch):
    server = Endpoint()
    server.reply = lambda call: web.Response(text="ok")
    monkeypatch.setenv("EVAL_PIPELINE_WEBHOOK_URL", server.url)
    yield server
    server.close()


@pytest.fixture
def other():
    with contextlib.closing(Endpoint()) as server:
        yield server


def test_backfills_nights_and_alerts_need_no_hand(repo, endpoint, judge, hook, other):
    settings = {
        "graders": {"judged": judge.judge()},
        "bridge": {"anchors": ["s", "t"]},
        "nightly": {"cron": "* * * * *"},
    }
    repo.draft(echo_cases(200, wrong=40), **settings)
    repo.write("systems.yaml", {"s": endpoint.system(), "t": endpoint.system(model="older"), "u": judge.system()})
    repo.freeze()
    repo.json("bless", repo.run()["run"], "--reason", "in production", "--by", "owner")
    hanging_holdout(repo, other)

    def alerts(*, of_holdout=False):
        return [call.body["text"] for call in hook.calls if ("sealed" in call.body["text"]) == of_holdout]

    with serving(repo) as (_, address), open_instance(Project.find(repo.root)) as instance:

        def failed(suite, name):
            return graphql(address, STATUS, key={"path": [suite, name]})["assetNodeOrError"]["partitionStats"][
                "numFailed"
            ]

        def check(name):
            return instance.get_latest_asset_check_evaluation_record(
                dg.AssetCheckKey(dg.AssetKey(["qa", "nightly"]), name)
            )

        def night_again():
            before = len(instance.fetch_materializations(dg.AssetKey(["qa", "nightly"]), 9).records)
            selector = {
                "repositoryLocationName": "eval-pipeline",
                "repositoryName": "__repository__",
                "jobName": "qa_night",
            }
            tags = [{"key": "dagster/partition", "value": datetime.datetime.now(datetime.UTC).date().isoformat()}]
            launched = graphql(address, LAUNCH, run={"selector": selector, "executionMetadata": {"tags": tags}})
            assert launched == {"launchRun": {"__typename": "LaunchRunSuccess"}}
            until(lambda: len(instance.fetch_materializations(dg.AssetKey(["qa", "nightly"]), 9).records) > before)
            until(lambda: all(run.is_finished for run in instance.get_runs()))
            return [check(name).evaluation.passed for name in ("passes_gate", "judges_are_steady")]

        repo.draft(echo_cases(205, wrong=35), **settings)
        repo.freeze("correction", approve=True)
        until(lambda: backfills(instance) == ["COMPLETED_SUCCESS"])
        assert (
            filled(instance, BRIDGE)
            == {"s", "t"}
            == until(lambda: len(f := filled(instance, "grader_run_v1_1_0")) == 2 and f)
        )

        until(lambda: all(is_green(address, "qa", name) for name in (BRIDGE, "grader_run_v1_0_0", "grader_run_v1_1_0")))

        # The holdout's backfill has failed meanwhile. The sensor launches no other, and a person's pays for the rest.
        until(lambda: backfills(instance, "sealed") == ["COMPLETED_FAILED"] and alerts(of_holdout=True))
        assert (failed("sealed", BRIDGE), len(other.calls)) == (1, 13)
        other.reply = lambda call: call.prompt
        again = {"assetSelection": [{"path": ["sealed", BRIDGE]}], "partitionNames": ["s"]}
        graphql(address, BACKFILL, p=again | {"tags": [{"key": SUITE_TAG, "value": "sealed"}]})
        until(lambda: backfills(instance, "sealed") == ["COMPLETED_FAILED", "COMPLETED_SUCCESS"])
        assert sorted(call.prompt for call in other.calls[13:]) == [f"{SECRET} 11", f"{SECRET} 12"]
        until(lambda: is_green(address, "sealed", BRIDGE))
        until(lambda: instance.get_latest_materialization_event(dg.AssetKey(["sealed", "leaderboard_v1_1_0"])))

        (scheduled,) = until(
            lambda: instance.get_runs(dg.RunsFilter(job_name="qa_night", statuses=[dg.DagsterRunStatus.SUCCESS]))
        )
        assert scheduled.tags["dagster/schedule_name"] == "qa_nightly" and filled(instance, "nightly")
        assert check("passes_gate").evaluation.passed and not alerts() and not failed("qa", "nightly")

        endpoint.reply = lambda call: "worse" if call.prompt.endswith(("0", "1")) else call.prompt
        assert night_again() == [False, True] and failed("qa", "nightly")
        endpoint.reply, judge.reply = lambda call: call.prompt, lambda call: verdict(1)
        assert night_again() == [True, False]
        assert backfills(instance) == ["COMPLETED_SUCCESS"]
    worse, drifted = alerts()
    assert "the gate failed for s" in worse and "the system has moved" in worse and "judge drift" in drifted
    assert [text.split(". ")[0] for text in alerts(of_holdout=True)] == [f"A run failed: sealed/{BRIDGE} (s)"]
    quoting = [path for path, content in repo.files().items() if SECRET.encode() in content]
    assert quoting and all(path.is_relative_to(repo.root / ".eval-pipeline-sealed") for path in quoting)


def descendants(root):
    listed, found = processes(), [root]
    for parent in found:
        found += [pid for pid, its_parent, _ in listed if its_parent == parent]
    return found


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_it_survives_a_kill_in_mid_backfill_and_the_loss_of_its_database(repo, endpoint):
    repo.start(echo_cases(10), endpoint.system(concurrency=1))
    repo.run()
    repo.draft(echo_cases(30))
    repo.freeze("extension", approve=True)
    endpoint.reply = lambda call: call.prompt if len(endpoint.calls) != 20 else asyncio.sleep(600)
    project = Project.find(repo.root)

    with serving(repo) as (process, _):
        until(lambda: len(endpoint.calls) == 20)
        for pid in descendants(process.pid):
            os.kill(pid, signal.SIGKILL)
    with open_instance(project) as instance:
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.STARTED]
        with serving(repo):
            until(lambda: backfills(instance) == ["COMPLETED_SUCCESS"])
        assert filled(instance, BRIDGE) == {"s"} and all(run.is_finished for run in instance.get_runs())
    assert sorted(Counter(call.prompt for call in endpoint.calls).values()) == [1] * 29 + [2]

    shutil.rmtree(repo.root / ".eval-pipeline" / "dagster")
    daemon = Daemon(repo, on_disk=True)
    with daemon.instance as instance:
        assert not daemon.tick().run_requests and filled(instance, BRIDGE)
        assert filled(instance, "grader_run_v1_0_0") == filled(instance, "grader_run_v1_1_0") == {"s"}
        assert instance.get_latest_materialization_event(dg.AssetKey(["qa", "snapshot_v1_1_0"]))
        assert not instance.get_runs() and not backfills(instance)
    assert len(endpoint.calls) == 31
