"""A release in real Dagster: its edges and partitions are what its record cites."""

import shutil
from urllib.parse import parse_qs, urlsplit

import dagster as dg
import pytest

from eval_pipeline import Project
from eval_pipeline.orchestration.definitions import add_system_partitions, definitions
from tests.support.histories import activate, copy, correct, release, released
from tests.support.measuring import answers, run
from tests.support.orchestration import Daemon, failure, materialize, shown, values
from tests.support.repo import make_repo


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    return released(make_repo(tmp_path_factory.mktemp("past")))


@pytest.fixture
def suite(past, tmp_path):
    return copy(past, tmp_path / "repo")


def upstream(repo, name):
    """The partitions that Dagster itself resolves as the release's parents."""
    defs, key = definitions(repo.root), dg.AssetKey(["qa", f"release_{name}"])
    dg.Definitions.validate_loadable(defs)
    graph, found = defs.resolve_asset_graph(), {}
    with dg.DagsterInstance.ephemeral() as instance, dg.partition_loading_context(dynamic_partitions_store=instance):
        add_system_partitions(Project.find(repo.root), instance)
        for parent in graph.get(key).parent_keys:
            systems = graph.get(parent).partitions_def
            mapped = graph.get_partition_mapping(key, parent).get_upstream_mapped_partitions_result_for_partitions(
                None, None, systems
            )
            found[parent.path[-1]] = sorted(mapped.partitions_subset.get_partition_keys())
            assert set(found[parent.path[-1]]) <= set(systems.get_partition_keys())
    return found


def test_edges_and_partitions_are_what_the_record_cites(past):
    assert upstream(past, "first") == {"grader_run_v1_0_0": ["new", "old"]}
    assert upstream(past, "second") == {"grader_run_v1_1_0": ["new", "old"], "bridge_v1_0_0_to_v1_1_0": ["old"]}
    assert upstream(past, "refused") == {"grader_run_v1_1_0": ["bad", "old"], "bridge_v1_0_0_to_v1_1_0": ["old"]}


def test_a_bridge_across_several_versions_is_cited_by_its_two_ends(suite):
    correct(suite, "c0000", "maybe")
    activate(suite, correct(suite, "c0001", "maybe"))
    release(suite, run(suite, "qa", "new", "--reuse")["run"], "third")
    assert upstream(suite, "third") == {"grader_run_v1_3_0": ["new", "old"], "grader_run_v1_1_0": ["old"]}


def test_a_release_outlives_its_systems_and_the_store(suite):
    suite.record(other=answers(20))
    shutil.rmtree(suite.root / ".eval-pipeline")
    assert upstream(suite, "first") == {"grader_run_v1_0_0": ["new", "old"]}
    assert shown(materialize(suite, None, "release_first"))["release_first"]["decision"] == "released"


def test_materialising_shows_the_record_and_decides_nothing(past):
    before = past.files()
    found = shown(materialize(past, None, "release_second", "release_refused"))
    summary = {name: (made["decision"], made["gate"], made["correct/delta (%)"]) for name, made in found.items()}
    assert summary == {
        "release_second": ("released", "pass", pytest.approx(100 * (20 - 11) / 20)),
        "release_refused": ("rejected", "fail", pytest.approx(100 * (1 - 11) / 20)),
    }
    assert past.files() == before


def linked(daemon, link):
    """The run that the UI shows at this address: the asset's latest as of that millisecond."""
    address = urlsplit(link)
    records = daemon.instance.fetch_materializations(dg.AssetKey(address.path.split("/")[2:]), 99).records
    until = int(parse_qs(address.query)["asOf"][0])
    return next(values(r.asset_materialization)["run"] for r in records if int(r.timestamp * 1000) <= until)


@pytest.mark.parametrize("store", ["kept", "lost"])
def test_a_release_leads_to_the_runs_that_it_cites_whatever_is_run_later(suite, store):
    if store == "lost":
        shutil.rmtree(suite.root / ".eval-pipeline")
    daemon = Daemon(suite)
    daemon.tick()
    daemon.materialize("release_second")
    suite.record(old=answers(20, [1]), new=answers(20, [2]), bad=answers(20), added=answers(20))
    later = run(suite, "qa", "new")["run"]
    daemon.materialize("grader_run_v1_1_0", "old")
    daemon.materialize("bridge_v1_0_0_to_v1_1_0", "old")
    daemon.tick()
    record, details = suite.json("show", "second")["record"], daemon.latest("release_second")
    assert linked(daemon, details["candidate"]) == record["candidate"]["run"]["id"] != later
    assert linked(daemon, details["baseline"]) == record["baseline"]["measured"]["run"]["id"]
    assert daemon.unfinished() == {}
    assert [daemon.check(f"release_{name}", "is_released").passed for name in ("second", "refused")] == [True, False]
    daemon.instance.dispose()


@pytest.mark.parametrize("kind", ["scores", "approval", "activation"])
def test_a_release_whose_evidence_is_gone_fails(suite, kind):
    for path in suite.folder.glob(f"decisions/{kind}-*"):
        path.unlink()
    assert kind in failure(materialize(suite, None, "release_second"))


def test_two_branches_that_took_one_name_both_load(suite, tmp_path):
    other = copy(suite, tmp_path / "other")
    _, later = (release(repo, "qa@1.1.0/new", "twin") for repo in (suite, other))
    shutil.copy(other.root / later["path"], suite.root / later["path"])
    names = [spec.key.path[-1] for spec in definitions(suite.root).resolve_all_asset_specs()]
    assert sorted(name for name in names if "twin" in name) == ["release_twin", f"release_twin_{later['id'][:12]}"]
