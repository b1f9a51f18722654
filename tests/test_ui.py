"""`ui`: the real webserver and daemon, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

from tests.measuring import answers, cases, freeze, query

BRIDGE = "bridge_v1_0_0_to_v1_1_0"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]
LAUNCH = """mutation($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }"""


@pytest.fixture
def suite(repo):
    repo.draft(cases(4))
    repo.record(model=answers(4, wrong=[0]))
    freeze(repo)
    repo.draft(cases(4, reference=lambda n: "yes" if n else "no"))
    freeze(repo)
    return repo


@contextmanager
def serving(repo):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "eval_pipeline", "ui", "--port", str(port), "--json"]
    with subprocess.Popen(command, cwd=repo.root, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline()) == {"url": f"http://127.0.0.1:{port}/asset-groups"}
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def graphql(address, text, **variables):
    body = json.dumps({"query": text, "variables": variables}).encode()
    request = urllib.request.Request(f"{address}/graphql", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)["data"]


def processes():
    """The id, parent and group of each live process."""
    listed = subprocess.run(["ps", "-Ao", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True, check=True).stdout
    return [tuple(map(int, ids)) for *ids, state in map(str.split, listed.splitlines()) if state[0] != "Z"]


def eventually(ask):
    for _ in range(600):
        if answer := ask():
            return answer
        time.sleep(0.2)
    raise AssertionError("it never happened")


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_a_closed_terminal_and_an_impatient_user_leave_nothing_running(suite):
    with serving(suite) as (process, address):
        assert len(graphql(address, "{ assetNodes { id } }")["assetNodes"]) == 5
        groups = {group for _, parent, group in processes() if parent == process.pid} - {os.getpgrp()}
        assert len(groups) == 3
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert eventually(lambda: not [pid for pid, _, group in processes() if group in groups])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_the_lineage_and_a_bridge_that_the_daemon_ran(suite):
    playwright = pytest.importorskip("playwright.sync_api")
    with serving(suite) as (_, address), playwright.sync_playwright() as driver:
        (found,) = graphql(
            address, "{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } } } } }"
        )["repositoriesOrError"]["nodes"]
        job = {"repositoryLocationName": found["location"]["name"], "repositoryName": found["name"]}
        run = {
            "selector": job | {"jobName": "__ASSET_JOB", "assetSelection": [{"path": ["qa", BRIDGE]}]},
            "executionMetadata": {"tags": [{"key": "dagster/partition", "value": "model"}]},
        }
        assert graphql(address, LAUNCH, run=run)["launchRun"]["__typename"] == "LaunchRunSuccess"

        def outcome():
            runs = graphql(address, "{ runsOrError { ... on Runs { results { status } } } }")["runsOrError"]["results"]
            return {run["status"] for run in runs} & {"SUCCESS", "FAILURE"}

        assert eventually(outcome) == {"SUCCESS"}
        assert query(suite, "SELECT shift FROM bridges") == [(0.25,)]

        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1900, "height": 1100})
        page.route(lambda url: not url.startswith((f"{address}/", "blob:", "data:")), lambda route: route.abort())
        page.goto(f"{address}/asset-groups")
        for name in ("snapshot_v1_0_0", "grader_run_v1_1_0", BRIDGE):
            playwright.expect(page.get_by_text(name).first).to_be_visible(timeout=60_000)
        page.goto(f"{address}/assets/qa/{BRIDGE}?view=partitions&partition=model")
        playwright.expect(page.get_by_text("correct/effect/reference")).to_be_visible(timeout=60_000)
        playwright.expect(page.get_by_role("cell", name="+25.0", exact=True).first).to_be_visible()
        browser.close()


def test_it_refuses_a_folder_with_no_suite(repo):
    assert "no suite" in repo.refused("ui")


def test_it_refuses_a_port_in_use(suite):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in suite.refused("ui", "--port", taken.getsockname()[1])
