"""The demo and the suite that it replays."""

import runpy
import shutil

import pytest

from eval_pipeline import Project
from eval_pipeline.demo.examples import shipped_suite
from eval_pipeline.demo.narration import change_to
from eval_pipeline.orchestration.definitions import definitions
from eval_pipeline.orchestration.instance import open_instance
from tests.support.measuring import nonzero, query, read_jsonl
from tests.support.repo import Repo, make_repo, row

SHIPPED = shipped_suite("support-triage")
SIDES = ("support-triage@1.0.0/production", "support-triage@2.0.0/candidate")


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    repo = make_repo(tmp_path_factory.mktemp("demo"))
    outcome = repo.cli("demo")
    assert outcome.status == 0, outcome.err
    return Repo(repo.root / "eval-pipeline-demo"), outcome.out


@pytest.fixture
def shipped(repo):
    shutil.copytree(SHIPPED, repo.root / "datasets" / SHIPPED.name)
    return repo


def test_the_story_is_what_the_routers_and_the_snapshots_give(played):
    routers = runpy.run_path(str(SHIPPED / "triage.py"))

    def score(system, version, loose):
        rows = read_jsonl(SHIPPED / f"v{version}" / "cases.jsonl")
        pairs = [(case["reference"], routers[system](case["input"])) for case in rows]
        return sum(label in output if loose else label == output for label, output in pairs) / len(rows)

    a00, a01, a10, a11 = (score("production", v, loose) for v in ("1.0.0", "2.0.0") for loose in (False, True))
    candidate = score("candidate", "2.0.0", loose=True)
    effects = {
        "grader": (a01 - a00 + a11 - a10) / 2,
        "reference": (a10 - a00 + a11 - a01) / 2,
        "system": candidate - a11,
    }
    assert (a00, candidate, nonzero(effects)) == (0.675, 0.8, {"grader": 0.2, "reference": 0.025, "system": -0.1})
    repo, printed = played
    found = row(repo.json("compare", *SIDES))
    assert (found["baseline"], found["candidate"], nonzero(found["effects"])) == (a00, candidate, nonzero(effects))
    told = ["67.5%", "80.0%", "NOT COMPARABLE", "+20.0", "+2.5", "-10.0", "10.0 points worse", "eval-pipeline ui"]
    places = [printed.index(text) for text in told]
    assert places == sorted(places)
    assert f"{score('production', '2.1.0', loose=True) * 100:.1f}" in printed


def test_it_ends_with_one_blocked_candidate_and_one_release(played):
    repo, printed = played
    records = [repo.json("show", name)["record"] for name in ("cheaper-model", "more-german")]
    assert [(record["verdict"], record["decision"]) for record in records] == [
        ("fail", "rejected"),
        ("pass", "released"),
    ]
    routers, cases = runpy.run_path(str(SHIPPED / "triage.py")), read_jsonl(SHIPPED / "v2.1.0" / "cases.jsonl")
    right = {
        name: sum(c["reference"] in routers[name](c["input"]) for c in cases) for name in ("production", "bilingual")
    }
    assert row(records[1])["delta"] == pytest.approx((right["bilingual"] - right["production"]) / 260)
    assert printed.index("rejected") < printed.index("released") and repo.json("verify")["ok"]


def test_every_asset_and_partition_was_materialised(played):
    project = Project.find(played[0].root)
    specs = definitions(project).resolve_all_asset_specs()
    assert len(specs) == 4 + 4 + 4 + 3 + 2 + 2
    with open_instance(project) as instance:
        for spec in specs:
            assert instance.get_latest_materialization_event(spec.key)
            others = {"grader_run_v2_0_0": {"candidate"}, "grader_run_v2_1_0": {"candidate", "bilingual"}}
            expected = (
                {"production", "previous"} | others.get(spec.key.path[-1], set()) if spec.partitions_def else set()
            )
            if spec.key.path[-1] == "nightly":
                expected = {played[0].json("sql", "SELECT max(created_at)::DATE AS day FROM runs")["rows"][0]["day"]}
            elif spec.partitions_def:
                assert set(instance.get_dynamic_partitions(spec.partitions_def.name)) == expected
            assert instance.get_materialized_partitions(spec.key) == expected


def test_the_demo_freezes_the_shipped_contracts(played, shipped):
    sql = "SELECT version, class, fingerprint FROM snapshots"
    assert query(played[0], sql) == query(shipped, sql)


def test_the_shipped_snapshots_load_and_the_draft_equals_the_latest(shipped):
    sizes = query(shipped, "SELECT version, count(*) FROM cases GROUP BY 1 ORDER BY 1")
    assert sizes == [("1.0.0", 200), ("1.1.0", 200), ("2.0.0", 200), ("2.1.0", 260)]
    (status,) = shipped.json("status")["rows"]
    assert (status["latest"], status["changed"]) == ("2.1.0", False)
    assert all(version["approved"] for version in status["versions"])


def test_the_demo_never_writes_into_a_folder_in_use(repo):
    repo.write("notes.txt", "mine")
    assert "not an empty folder" in repo.refused("demo", "datasets")


def test_the_agents_gain_is_refused_and_then_put_down_to_its_customer(repo):
    result = repo.json("demo", "--agent")
    assert {found["label"] for found in result["refused"]["rows"]} == {"not_comparable"}
    effects = row(result["bridge"], metric="solved")["effects"]
    assert [cause for cause, size in effects.items() if size] == ["environment"]
    assert [entry["what"] for entry in result["explained"]["differs"]] == ["dataset"]


def test_nobody_is_told_to_change_to_the_folder_that_they_are_in():
    assert (change_to("."), change_to("my demo")) == ([], ["$ cd 'my demo'"])
