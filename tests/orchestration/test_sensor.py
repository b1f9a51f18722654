"""The sensor's ticks, on a real Dagster instance."""

import datetime
import json
import re
import shutil

import dagster as dg
import pytest
from aiohttp import web

from eval_pipeline.orchestration.definitions import definitions
from eval_pipeline.orchestration.layout import Layout
from tests.support.endpoint import echo_cases
from tests.support.histories import activate, bless, copy
from tests.support.orchestration import BRIDGE, QUIET, Daemon, failure


@pytest.fixture
def daemon(repo, endpoint):
    repo.start(echo_cases(10, wrong=2), endpoint.system(), nightly={"systems": ["s"]})
    repo.run()
    found = Daemon(repo)
    yield found
    found.instance.dispose()


@pytest.fixture
def hook(judge, monkeypatch):
    monkeypatch.setenv("EVAL_PIPELINE_WEBHOOK_URL", judge.url)
    judge.reply = lambda call: web.Response(text="ok")
    return lambda: [call.body["text"] for call in judge.calls]


def test_work_done_elsewhere_shows_once_and_in_order(repo, daemon):
    repo.draft(echo_cases(10))
    name = repo.freeze("correction")
    repo.json("bridge", "qa@1.0.0", name)
    daemon.tick()
    story = [
        ("snapshot_v1_0_0", None),
        ("grader_run_v1_0_0", "s"),
        ("snapshot_v1_1_0", None),
        ("grader_run_v1_1_0", "s"),
    ]
    story.append(("bridge_v1_0_0_to_v1_1_0", "s"))
    assert daemon.shown() == story and not daemon.check("snapshot_v1_1_0", "is_approved").passed

    repo.json("approve", name, "--by", "reviewer")
    daemon.materialize("grader_run_v1_1_0", "s")
    assert not daemon.tick().run_requests  # the bridge has been run already
    daemon.cursor = None
    daemon.tick()
    assert daemon.shown() == [*story, ("grader_run_v1_1_0", "s")]
    assert daemon.check("snapshot_v1_1_0", "is_approved").passed
    assert daemon.check("bridge_v1_0_0_to_v1_1_0", "is_comparable").passed


def test_only_an_approved_change_of_scores_asks_for_a_backfill(repo, daemon):
    repo.draft(gate={"margin": 0.1})
    repo.freeze("metadata", approve=True)
    repo.draft(echo_cases(10), gate={"margin": 0.1})
    name = repo.freeze("correction")
    assert not daemon.tick().run_requests
    repo.json("approve", name, "--by", "reviewer")
    (request,) = daemon.tick().run_requests
    wanted = {(p.asset_key.path[-1], p.partition_key) for p in request.asset_graph_subset.iterate_asset_partitions()}
    assert wanted == {("bridge_v1_0_1_to_v1_1_0", "s")}


@pytest.mark.parametrize("cap", [{"max_calls": 4}, {"max_cost": 0.4}])
def test_calls_above_the_cap_wait_for_a_person(repo, daemon, endpoint, hook, cap):
    repo.write("systems.yaml", {"s": endpoint.system(price={"call": 0.1})})
    repo.draft(echo_cases(15, wrong=2), runner=cap)
    name = repo.freeze("extension", approve=True)
    for _ in range(2):
        result = daemon.tick()
        assert not result.run_requests and "waits for a person" in result.skip_message
    assert len(endpoint.calls) == 10 and len(hook()) == 1

    waiting = daemon.check(BRIDGE, "can_start")
    assert not waiting.passed and "waits for a person" in waiting.description and "max_calls" in waiting.description

    assert daemon.launch("bridge_versions", old="qa@1.0.0", new=name, max_calls=5, max_cost=1.0).success
    assert daemon.tick().skip_message == "Nothing new." and (BRIDGE, "s") in daemon.shown()
    assert daemon.check(BRIDGE, "can_start").passed


def test_a_check_that_was_planned_and_never_evaluated_does_not_stop_the_sensor(repo, daemon):
    repo.draft(echo_cases(10))
    repo.freeze("correction")
    assert not daemon.materialize(BRIDGE, "gone", raise_on_error=False).success
    assert daemon.tick().skip_message == "Nothing new."


def test_a_job_takes_bare_versions_opens_with_an_example_and_names_its_own_fields(repo, daemon):
    repo.draft(echo_cases(15, wrong=2))
    repo.freeze("extension")
    capped = failure([daemon.launch("bridge_versions", old="1.0.0", new="1.1.0", max_calls=1)])
    assert "Raise max_calls" in capped and "--max" not in capped
    assert definitions(daemon.project).resolve_job_def("bridge_versions").execute_in_process(QUIET).success
    shutil.copytree(repo.folder, repo.root / "datasets" / "other")
    assert "Write SUITE@1.0.0" in failure([daemon.launch("bridge_versions", old="1.0.0", new="1.1.0")])
    assert daemon.launch("bridge_versions", old="qa@1.0.0", new="1.1.0").success


def test_history_can_be_restated_from_a_job_whose_report_tells_the_runs_apart(repo, daemon):
    repo.json("nightly", "qa")
    repo.draft(echo_cases(10))
    result = daemon.launch("restate_history", version=repo.freeze("correction"))
    assert result.success and repo.sql("SELECT estimate FROM scores WHERE version = '1.1.0'") == [(1,), (1,)]
    (output,) = (event for event in result.events_for_node("restate") if event.is_successful_output)
    made = re.findall(r"\| s \| [-\d]+ [:\d]+ UTC, (.+?) \|", output.step_output_data.metadata["report"].value)
    assert made == ["under 1.0.0", "a night under 1.0.0"]


def test_the_job_completes_a_carried_baseline(repo, daemon):
    bless(repo, "qa/s")
    repo.draft(echo_cases(10))
    name = repo.freeze("correction", approve=True)
    elsewhere = copy(repo, repo.root.with_name("elsewhere"))
    shutil.rmtree(elsewhere.root / ".eval-pipeline")
    assert activate(elsewhere, name)["baseline"] == "carried"
    shutil.copytree(elsewhere.folder / "decisions", repo.folder / "decisions", dirs_exist_ok=True)
    assert daemon.launch("restate_history", version="1.1.0", by="owner").success
    baseline = daemon.project.suite("qa").baseline
    assert (baseline.measured.run.version, bool(baseline.carried), baseline.by) == ("1.1.0", False, "owner")


def test_finished_work_looks_finished_and_each_version_has_its_leaderboard(repo, daemon, endpoint, judge):
    judge.reply = lambda call: "wrong"
    repo.write("systems.yaml", {"s": endpoint.system(), "t": judge.system(), "idle": endpoint.system(model="idle")})
    repo.draft(echo_cases(10), nightly={"systems": ["s"]})
    repo.freeze("correction", approve=True)
    daemon.materialize(*requested(daemon.tick())[0])
    repo.json("nightly", "qa")  # which scores its draw under the waiting version too
    daemon.tick()
    assert daemon.unfinished() == {} and daemon.shown().count(("grader_run_v1_1_0", "s")) == 1

    repo.run(system="t", suite="qa@1.1.0")
    repo.run()
    daemon.tick()
    board = daemon.latest("leaderboard_v1_1_0")
    assert [board[key] for key in ("correct/first", "s/correct/score (%)", "t/correct/score (%)")] == [
        "s",
        100,
        0,
    ]
    assert daemon.unfinished() == {}

    activate(repo, "qa@1.1.0")
    for number in range(3):
        repo.draft(decision=f"Version {number}?")
        repo.freeze("metadata")
    daemon.tick()
    assert "snapshot_v1_0_0" not in names(daemon)
    assert daemon.unfinished() == {}


def test_a_metadata_version_shares_its_parents_runs_and_needs_no_bridge(repo, daemon, endpoint):
    repo.write("systems.yaml", {"s": endpoint.system(), "t": endpoint.system(model="t")})
    repo.draft(decision="Better?")
    later = repo.run(system="t", suite=repo.freeze("metadata", approve=True))["run"]
    assert not daemon.tick().run_requests and daemon.unfinished() == {} and len(endpoint.calls) == 20
    shown = daemon.shown()
    for name in ("grader_run_v1_0_0", "grader_run_v1_0_1", "bridge_v1_0_0_to_v1_0_1"):
        assert [system for asset, system in sorted(shown) if asset == name] == ["s", "t"]
    assert daemon.latest("grader_run_v1_0_0")["run"] == later
    assert daemon.latest("grader_run_v1_0_1")["correct/score (%)"] == 80
    daemon.cursor = None
    daemon.tick()
    assert daemon.shown() == shown


@pytest.mark.parametrize("in_dagster", [True, False])
def test_an_activation_leaves_earlier_nights_synced(repo, daemon, in_dagster):
    if in_dagster:
        daemon.tick()
        daemon.materialize("nightly", today())
    else:
        repo.json("nightly", "qa")
    repo.draft(echo_cases(10), nightly={"systems": ["s"]})
    activate(repo, repo.freeze("correction", approve=True))
    daemon.tick()
    assert daemon.unfinished([today()]) == {} and daemon.latest("active_version") == {"version": "1.1.0"}
    assert daemon.materialize("active_version").success and daemon.unfinished([today()]) == {}
    assert daemon.shown().count(("nightly", today())) == 1


def names(daemon):
    return {asset.key.path[-1] for asset in definitions(daemon.project).assets}


def today():
    return datetime.datetime.now(datetime.UTC).date().isoformat()


@pytest.mark.parametrize(("file", "later"), [("CHANGELOG.md", 0), ("cases.jsonl", 3), ("manifest.json", 0)])
def test_only_a_damaged_version_fails_even_if_it_has_left_the_graph(repo, daemon, hook, file, later):
    repo.draft(echo_cases(10), nightly={"systems": ["s"]})
    activate(repo, repo.freeze("correction", approve=True))
    for number in range(later):
        repo.draft(decision=f"Version {number}?", nightly={"systems": ["s"]})
        repo.freeze("metadata", approve=True)
    daemon.tick()
    before, path = names(daemon), repo.folder / "v1.0.0" / file
    assert ("snapshot_v1_0_0" in before) == (not later)
    intact = path.read_text()
    path.write_text(intact + "a line\n")
    daemon.tick()
    assert names(daemon) == before | {"snapshot_v1_0_0"} and definitions(daemon.project).schedules
    assert file in daemon.check("snapshot_v1_0_0", "is_intact").description
    assert daemon.materialize("nightly", today()).success and daemon.materialize("snapshot_v1_1_0").success
    assert all(daemon.check("snapshot_v1_1_0", check).passed for check in ("is_intact", "is_approved"))
    assert len(hook()) == 1 and file in hook()[0]
    path.write_text(intact)
    daemon.tick()
    assert names(daemon) == before and (later or daemon.check("snapshot_v1_0_0", "is_intact").passed)


@pytest.mark.parametrize(
    ("file", "right", "wrong"), [("suite.yaml", "}", ""), ("systems.yaml", "}", ""), ("suite.yaml", "3 * * *", "3")]
)
def test_a_typo_in_the_draft_is_shown_and_stops_nothing(repo, daemon, file, right, wrong):
    repo.draft(nightly={"systems": ["s"], "cron": "30 3 * * *"})
    daemon.tick()
    before, path = names(daemon), repo.folder / file
    path.write_text(path.read_text().replace(right, wrong, 1))
    assert file in daemon.tick().skip_message and file in daemon.check("unreadable", "is_intact").description
    assert names(daemon) == before | {"unreadable"}
    assert [schedule.cron_schedule for schedule in definitions(daemon.project).schedules] == ["30 3 * * *"]
    assert daemon.materialize("nightly", today()).success and daemon.materialize("grader_run_v1_0_0", "s").success


def test_a_broken_suite_fails_alone(repo, daemon, hook):
    broken = repo.root / "datasets" / "broken"
    shutil.copytree(repo.folder, broken)
    daemon.tick()
    assert not daemon.check("unreadable", "is_intact", "broken").passed
    assert ("grader_run_v1_0_0", "s") in daemon.shown() and "broken needs fixing" in hook()[0]


def test_a_failed_run_and_a_missed_night_are_each_sent_once(repo, daemon, hook):
    daemon.tick()
    assert not hook()
    assert not daemon.materialize("grader_run_v1_0_0", "gone", raise_on_error=False).success
    # As if the schedule had been on for three days, of which one night ran.
    now = datetime.datetime.now(datetime.UTC)
    repo.draft(nightly={"systems": ["s"], "cron": f"{now.minute} {(now.hour - 2) % 24} * * *"})
    days = [(now - datetime.timedelta(days=back, hours=2)).date().isoformat() for back in range(3)]
    repo.json("nightly", "qa", "--date", days[1])
    for _ in range(2):
        daemon.cursor = json.dumps({"qa": {"nightly_since": now.timestamp() - 3 * 86400}})
        daemon.tick()
    assert [text.split(". ")[0] for text in hook()] == [
        f"qa: the night of {days[2]} was missed",
        f"qa: the night of {days[0]} was missed",
        "A run failed: qa/grader_run_v1_0_0 (gone)",
    ]


def test_suites_that_share_an_endpoint_share_a_pool_and_old_versions_retire(repo, daemon, endpoint):
    for number in range(6):
        repo.draft(decision=f"Version {number}?", nightly={"cron": "30 3 * * *", "timezone": "Asia/Tokyo"})
        repo.freeze("metadata")
    loaded = definitions(daemon.project)
    by_name = {asset.key.path[-1]: asset for asset in loaded.assets}
    assert [name for name in by_name if "snapshot" in name] == [f"snapshot_v1_0_{n}" for n in (0, 3, 4, 5, 6)]
    pool = "endpoint_127_0_0_1_" + endpoint.url.split(":")[-1].removesuffix("/v1")
    without_calls = ("snapshot", "leaderboard", "active_version")
    assert {asset.op.pool for name, asset in by_name.items() if not name.startswith(without_calls)} == {pool}
    (schedule,) = loaded.schedules
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("30 3 * * *", "Asia/Tokyo")


def test_a_teams_own_definitions_take_ours_in(repo, daemon):
    theirs = dg.Definitions(assets=[dg.AssetSpec("theirs")], executor=dg.multiprocess_executor)
    merged = dg.Definitions.merge(theirs, definitions(repo.root))
    dg.Definitions.validate_loadable(merged)
    assert {"theirs", "nightly"} <= {key.path[-1] for key in merged.resolve_all_asset_keys()}


def requested(result):
    subsets = [request.asset_graph_subset for request in result.run_requests]
    return [(p.asset_key.path[-1], p.partition_key) for subset in subsets for p in subset.iterate_asset_partitions()]


def overdue(daemon):
    daemon.cursor = json.dumps({name: state | {"watched_at": 0} for name, state in json.loads(daemon.cursor).items()})


def test_every_one_of_many_versions_approved_at_once_is_backfilled(repo, daemon):
    for size in range(11, 17):
        repo.draft(echo_cases(size, wrong=2))
        repo.freeze("extension", approve=True)
    assert requested(daemon.tick()) == [(f"bridge_v1_{n}_0_to_v1_{n + 1}_0", "s") for n in range(6)]


def test_a_backfill_bridges_the_baseline_and_not_last_night_and_shows_its_runs_first(repo, daemon):
    baseline = repo.run()
    repo.json("bless", baseline["run"], "--reason", "in production", "--by", "owner")
    repo.cli("nightly", "qa")
    daemon.tick()
    assert [name for name, _ in daemon.shown()] == ["snapshot_v1_0_0", *["grader_run_v1_0_0"] * 2, "nightly"]
    repo.draft(echo_cases(10))
    repo.freeze("correction", approve=True)
    ((name, partition),) = requested(daemon.tick())
    (event,) = daemon.materialize(name, partition).asset_materializations_for_node(f"qa__{name}")
    assert event.metadata["old run"].value == baseline["run"]
    daemon.tick()
    assert daemon.shown()[4:] == [("snapshot_v1_1_0", None), ("grader_run_v1_1_0", "s"), (name, "s")]


def test_a_bridge_waits_for_a_system_to_be_fixed_whatever_its_name(repo, daemon, endpoint):
    odd = "org/model|v1...2, [new]"
    repo.write("systems.yaml", {"s": endpoint.system(), odd: {"kind": "python", "call": "code/app.py:answer"}})
    (repo.folder / "code").mkdir()
    repo.draft(echo_cases(10), bridge={"anchors": [odd]})
    repo.freeze("correction", approve=True)
    assert "waits for a person" in daemon.tick().skip_message
    (repo.folder / "code" / "app.py").write_text("def answer(text):\n    return text\n")
    overdue(daemon)
    ((name, partition),) = requested(daemon.tick())
    assert partition == odd and daemon.materialize(name, partition).success


def test_an_error_that_is_not_ours_stops_one_suite_only(repo, daemon, monkeypatch):
    shutil.copytree(repo.folder, repo.root / "datasets" / "a")
    layout_of = Layout.of
    monkeypatch.setattr(Layout, "of", lambda suite: layout_of(suite) if suite.name == "qa" else 1 / 0)
    assert "a needs fixing: ZeroDivisionError" in daemon.tick().skip_message
    assert ("grader_run_v1_0_0", "s") in daemon.shown()


def test_no_night_was_missed_before_its_schedule_was_set(repo, daemon, hook):
    daemon.tick()
    state = json.loads(daemon.cursor)["qa"]
    daemon.cursor = json.dumps({"qa": state | {"nightly_since": state["nightly_since"] - 3 * 86400}})
    repo.draft(nightly={"systems": ["s"], "cron": "0 5 * * *"})
    daemon.tick()
    assert not hook()


def test_the_retry_of_a_run_that_died_after_its_night_pays_for_no_other(daemon, endpoint):
    day = datetime.datetime.now(datetime.UTC).date().isoformat()
    first = daemon.materialize("nightly", day)
    tags = {"dagster/retry_number": "1", "dagster/root_run_id": first.run_id}
    assert daemon.materialize("nightly", day, tags=tags).success and len(endpoint.calls) == 20
    assert daemon.materialize("nightly", day).success and len(endpoint.calls) == 30


def test_a_capped_night_is_continued_with_a_higher_cap(daemon, endpoint):
    def night(cap):
        day, config = datetime.datetime.now(datetime.UTC).date().isoformat(), {"config": {"max_calls": cap}}
        return daemon.materialize("nightly", day, run_config={"ops": {"qa__nightly": config}}, raise_on_error=False)

    assert "Raise max_calls" in failure([night(4)]) and len(endpoint.calls) == 14
    assert night(6).success and len(endpoint.calls) == 20
