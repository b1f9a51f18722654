"""`ui`: the real webserver and daemon, on loopback. The tests of the screen share one server and one browser."""

import base64
import datetime
import json
import operator
import os
import re
import runpy
import shutil
import signal
import socket
import time
from itertools import pairwise
from pathlib import Path

import pytest

from eval_pipeline.demo.examples import shipped_suite
from tests.support.browser import chromium
from tests.support.histories import activate
from tests.support.measuring import answers, cases, freeze, read_jsonl
from tests.support.orchestration import Daemon, graphql, processes, serving
from tests.support.repo import Repo, make_repo

CURSOR = """{ sensorOrError(sensorSelector: {
  repositoryLocationName: "eval-pipeline", repositoryName: "__repository__", sensorName: "eval_pipeline"
}) { ... on Sensor { sensorState { typeSpecificData { ... on SensorData { lastCursor } } } } } }"""
DEMO = "/assets/support_triage"
# A zone whose date is not that of UTC, and stays what it is for an hour at least.
ZONE = "Pacific/Kiritimati" if datetime.datetime.now(datetime.UTC).hour >= 10 else "Etc/GMT+12"


@pytest.fixture
def suite(repo):
    repo.draft(cases(4))
    repo.record(model=answers(4, wrong=[0]))
    freeze(repo)
    repo.draft(cases(4, reference=lambda n: "yes" if n else "no"))
    freeze(repo)
    return repo


def eventually(ask):
    for _ in range(600):
        if answer := ask():
            return answer
        time.sleep(0.2)
    raise AssertionError("it never happened")


def right(system, version):
    """In the demo's suite, the percentage of the router's answers that pass that version's grader."""
    router = runpy.run_path(str(shipped_suite("support-triage") / "triage.py"))[system]
    rows = read_jsonl(shipped_suite("support-triage") / f"v{version}" / "cases.jsonl")
    passes = operator.eq if version < "2" else operator.contains
    return 100 * sum(passes(router(case["input"]), case["reference"]) for case in rows) / len(rows)


def demo_edges():
    line = ["v1_0_0", "v1_1_0", "v2_0_0", "v2_1_0"]
    edges = {"snapshot_v1_0_0": set(), "active_version": {"snapshot_v2_1_0"}, "nightly": {"active_version"}}
    edges |= {f"grader_run_{version}": {f"snapshot_{version}"} for version in line}
    edges |= {f"leaderboard_{version}": {f"grader_run_{version}"} for version in line}
    for old, new in pairwise(line):
        edges[f"snapshot_{new}"] = {f"snapshot_{old}"}
        edges[f"bridge_{old}_to_{new}"] = {f"grader_run_{old}", f"grader_run_{new}"}
    cited = {"grader_run_v2_1_0", "bridge_v2_0_0_to_v2_1_0"}
    return edges | {"release_cheaper_model": cited, "release_more_german": cited}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def after_the_demo(demo):
    """The released router is changed and run again, a system is added, and a night fails its gate."""
    folder = demo.root / "datasets" / "support-triage"
    edit(folder / "systems.yaml", "triage.py:bilingual", "triage.py:candidate")
    demo.run(suite="support-triage", system="bilingual")
    edit(folder / "systems.yaml", "production: {", "added: {kind: python, call: 'triage.py:previous'}\nproduction: {")
    edit(folder / "systems.yaml", "triage.py:production", "triage.py:candidate")
    edit(folder / "suite.yaml", "systems: [production]", f"systems: [production], timezone: {ZONE}")
    return demo.json("nightly", "support-triage", status=1)["date"]


def troubled(repo):
    """The suite `qa`: 1.0.0 has left the graph and is damaged, the bridge to 1.3.0 waits, and the draft has a typo."""
    repo.write("app.py", "def answer(text):\n    return 'yes'\n")
    repo.start(cases(4), {"kind": "python", "call": "app.py:answer"})
    repo.run()
    repo.draft(cases(5))
    activate(repo, repo.freeze("extension", approve=True))
    daemon = Daemon(repo, on_disk=True)
    daemon.tick()
    repo.draft(cases(6))
    activate(repo, repo.freeze("extension", approve=True))
    repo.draft(decision="Better?")
    repo.freeze("metadata", approve=True)
    repo.draft(cases(9), runner={"max_calls": 1}, nightly={"cron": "0 0 1 1 *"})
    name = repo.freeze("extension")
    daemon.tick()
    daemon.instance.dispose()
    repo.json("approve", name, "--by", "reviewer")
    edit(repo.folder / "v1.0.0" / "manifest.json", "a test", "a better reason")
    edit(repo.folder / "systems.yaml", "}", "")


def has_caught_up(address):
    data = graphql(address, CURSOR)["sensorOrError"]["sensorState"]["typeSpecificData"] or {}
    states = json.loads(data.get("lastCursor") or "{}")
    return states and all(state["done"] for state in states.values())


class Screen:
    def __init__(self, page, address, night):
        self.page, self.address, self.night = page, address, night

    def open(self, path, size=(1400, 900)):
        """Without loading the application again, which is most of what a page costs."""
        self.page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        for step in ("/locations", path):
            self.page.evaluate(
                "to => { history.pushState({}, '', to); dispatchEvent(new PopStateEvent('popstate')) }", step
            )

    def text(self, text, *, exact=False):
        (found := self.page.get_by_text(text, exact=exact).first).wait_for()
        return found

    def entry(self, name):
        return self.page.get_by_role("row").filter(has=self.page.get_by_text(name, exact=True)).first

    def figures(self, *names):
        return [float(self.entry(f"correct/{name} (%)").inner_text().split()[-1]) for name in names]

    def follow(self, name):
        self.open(self.entry(name).get_by_role("link").first.get_attribute("href"))

    def dialog(self, name):
        self.entry(name).get_by_text("[Show Markdown]").click()
        return self.page.get_by_role("dialog")

    def colours(self, group, names):
        """The colour of each node's last row in the lineage, once all have their status."""
        self.open(f"/locations/eval-pipeline/asset-groups/{group}/lineage", (3400, 2200))

        def colour(name):
            node = self.page.locator("[class*=_assetNodeBox]").filter(has=self.page.get_by_text(name, exact=True))
            status = node.get_by_text(re.compile(r"\d partitions?$|[Mm]aterialized$")).locator("xpath=ancestor::div[1]")
            rgb = status.evaluate("row => getComputedStyle(row).backgroundColor")
            red, green, *_ = map(float, re.findall(r"[\d.]+", rgb))
            return "red" if red > green + 30 else "green" if green > red + 30 else "grey"

        return {name: colour(name) for name in names}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    demo = Repo(Path(make_repo(tmp_path_factory.mktemp("ui")).json("demo")["path"]))
    night = after_the_demo(demo)
    troubled(demo)
    (too_long_for_a_socket := tmp_path_factory.mktemp("tmp") / ("long" * 30)).mkdir()
    with serving(demo, TMPDIR=str(too_long_for_a_socket)) as (process, address):
        eventually(lambda: has_caught_up(address))
        yield process, address, night


@pytest.fixture(scope="class")
def screen(served):
    _, address, night = served
    with chromium() as browser:
        page = browser.new_page(reduced_motion="reduce")
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith((f"{address}/", "blob:", "data:")), lambda route: route.abort())
        page.goto(f"{address}/locations")
        page.get_by_text("eval-pipeline", exact=True).first.wait_for()
        page.add_style_tag(content="* { animation: none !important; transition: none !important }")  # no idle frames
        yield Screen(page, address, night)


class TestScreen:
    def test_the_lineage_has_its_edges_and_only_trouble_is_not_green(self, screen):
        nodes = graphql(screen.address, "{ assetNodes { assetKey { path } dependencyKeys { path } staleStatus } }")
        assert not [node for node in nodes["assetNodes"] if node["staleStatus"] == "STALE"]
        nodes = {n["assetKey"]["path"][1]: n for n in nodes["assetNodes"] if n["assetKey"]["path"][0] != "qa"}
        assert {name: {key["path"][-1] for key in n["dependencyKeys"]} for name, n in nodes.items()} == demo_edges()

        alarming = {"release_cheaper_model": "red", "nightly": "red"}
        assert screen.colours("support_triage", demo_edges()) == dict.fromkeys(demo_edges(), "green") | alarming
        expected = dict.fromkeys(["snapshot_v1_0_0", "unreadable", "bridge_v1_2_1_to_v1_3_0"], "red")
        expected |= dict.fromkeys(["snapshot_v1_1_0", "grader_run_v1_1_0", "bridge_v1_1_0_to_v1_2_0"], "green")
        assert screen.colours("qa", [*expected, "nightly"]) == expected | {"nightly": "grey"}

    def test_a_bridge_shows_its_figures_and_leads_to_its_runs(self, screen):
        # Not the first partition, which Dagster would show whatever the link said.
        old, new = right("previous", "1.1.0"), right("previous", "2.0.0")
        screen.open(f"{DEMO}/bridge_v1_1_0_to_v2_0_0?view=partitions&partition=previous")
        keys = "old, all cases", "new, all cases", "shift, shared cases", "effect/grader"
        assert screen.figures(*keys) == pytest.approx([old, new, new - old, new - old])
        image = screen.dialog("chart").locator("img[alt=chart]")
        assert eventually(lambda: image.evaluate("image => image.naturalWidth"))
        screen.page.keyboard.press("Escape")
        screen.follow("scores under 1.1.0")
        assert screen.figures("score") == pytest.approx([old])

    def test_a_release_leads_to_the_runs_that_it_cites_and_not_to_later_ones(self, screen):
        baseline, candidate = right("production", "2.1.0"), right("bilingual", "2.1.0")
        for role, score in (("candidate", candidate), ("baseline", baseline)):
            screen.open(f"{DEMO}/release_more_german")
            expected = [baseline, candidate, candidate - baseline]
            assert screen.figures("baseline", "candidate", "delta") == pytest.approx(expected, abs=1e-4)
            assert screen.entry("decision").inner_text().split()[-1] == "released"
            screen.follow(role)
            assert screen.figures("score") == pytest.approx([score], abs=1e-4)

    def test_the_leaderboard_has_the_later_run_and_a_short_report_is_shown_whole(self, screen):
        screen.open(f"{DEMO}/leaderboard_v2_1_0")
        dialog = screen.dialog("report")
        assert (
            f"{right('candidate', '2.1.0'):.1f}" in dialog.get_by_role("row").filter(has_text="bilingual").inner_text()
        )
        assert len(dialog.inner_text()) < 1000
        for table in dialog.locator("table").all():
            box, frame = table.bounding_box(), dialog.bounding_box()
            assert box["x"] + box["width"] <= frame["x"] + frame["width"] <= 1400
        screen.page.keyboard.press("Escape")

    def test_a_night_that_failed_is_told_apart_and_plotted_on_its_own_day(self, screen):
        assert screen.night != datetime.datetime.now(datetime.UTC).date().isoformat()
        screen.open(f"{DEMO}/nightly?view=partitions&partition={screen.night}")
        screen.text("Failed (1)")
        assert screen.entry("production/gate").inner_text().split()[-1] == "fail"
        image = screen.dialog("chart").locator("img").get_attribute("src")
        days = re.findall(r">(\d{4}-\d\d-\d\d)</text>", base64.b64decode(image.partition(",")[2]).decode())
        assert days[0] == screen.night  # the labels run from the right
        screen.page.keyboard.press("Escape")

    @pytest.mark.parametrize(
        ("page", "said"),
        [
            ("/assets/qa/bridge_v1_2_1_to_v1_3_0?view=checks", "it would make 3 system calls, over the cap of 1"),
            ("/assets/qa/snapshot_v1_0_0?view=checks&checkDetail=is_intact", "v1.0.0/manifest.json was edited"),
            ("/assets/qa/unreadable", "qa/systems.yaml, line 1"),
            ("/locations/eval-pipeline/jobs/bridge_versions/playground", "old: qa@1.2.1"),
        ],
    )
    def test_a_page_says_what_is_wrong_or_what_to_write(self, screen, page, said):
        screen.open(page)
        screen.text(said)

    def test_an_approval_after_the_freeze_leaves_no_word_against_it(self, screen):
        screen.open("/assets/qa/snapshot_v1_3_0")
        screen.entry("fingerprint").wait_for()
        assert not screen.page.get_by_text("false", exact=True).count()
        screen.open("/assets/qa/snapshot_v1_3_0?view=checks&checkDetail=is_approved")
        screen.text("Succeeded", exact=True)
        assert not screen.page.get_by_text("Failed", exact=True).count()


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_a_closed_terminal_and_an_impatient_user_leave_nothing_running(served):
    """It ends the shared server, so it comes after every test that needs that."""
    process, address, _ = served
    assert len(graphql(address, "{ assetNodes { id } }")["assetNodes"]) == len(demo_edges()) + 5 + 4 + 4 + 3 + 2 + 1
    groups = {group for _, parent, group in processes() if parent == process.pid} - {os.getpgrp()}
    assert len(groups) == 3
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert eventually(lambda: not [pid for pid, _, group in processes() if group in groups])


def test_it_refuses_a_folder_with_no_suite(repo):
    assert "no suite" in repo.refused("ui")


def test_it_refuses_a_port_in_use(suite):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in suite.refused("ui", "--port", taken.getsockname()[1])
