"""The assets, in real Dagster."""

import shutil

import dagster as dg
import pytest

from eval_pipeline import Project
from eval_pipeline.orchestration.definitions import definitions
from eval_pipeline.orchestration.instance import home
from tests.support.measuring import answers, cases, freeze, program, query, run
from tests.support.orchestration import failure, materialize, shown
from tests.support.repo import ROOT

BRIDGE = "bridge_v1_0_0_to_v1_1_0"


@pytest.fixture
def suite(repo):
    repo.draft(cases(4))
    repo.record(model=answers(4, wrong=[0]), partial=answers(3))
    freeze(repo)
    repo.draft(cases(4, reference=lambda n: "yes" if n else "no"))
    freeze(repo)
    return repo


def test_versions_are_assets_and_systems_are_partitions(suite):
    defs = definitions(suite.root)
    dg.Definitions.validate_loadable(defs)
    specs = {spec.key.path[-1]: spec for spec in defs.resolve_all_asset_specs()}
    assert {name: sorted(dep.asset_key.path[-1] for dep in spec.deps) for name, spec in specs.items()} == {
        "snapshot_v1_0_0": [],
        "snapshot_v1_1_0": ["snapshot_v1_0_0"],
        "grader_run_v1_0_0": ["snapshot_v1_0_0"],
        "grader_run_v1_1_0": ["snapshot_v1_1_0"],
        "leaderboard_v1_0_0": ["grader_run_v1_0_0"],
        "leaderboard_v1_1_0": ["grader_run_v1_1_0"],
        BRIDGE: ["grader_run_v1_0_0", "grader_run_v1_1_0"],
    }
    assert {name for name, spec in specs.items() if spec.partitions_def} == {
        "grader_run_v1_0_0",
        "grader_run_v1_1_0",
        BRIDGE,
    }
    with dg.DagsterInstance.ephemeral() as instance:
        defs.resolve_sensor_def("eval_pipeline")(dg.build_sensor_context(instance=instance, definitions=defs))
        assert instance.get_dynamic_partitions(specs[BRIDGE].partitions_def.name) == ["model", "partial"]


def test_materialising_shows_results_and_hashes_and_approves_nothing(suite):
    found = shown(results := materialize(suite, "model"))
    assert [found[f"grader_run_{version}"]["correct/score (%)"] for version in ("v1_0_0", "v1_1_0")] == [75, 100]
    assert (found[BRIDGE]["correct/label"], found[BRIDGE]["correct/effect/reference (%)"]) == (
        "restated",
        25,
    )
    assert "| model | 75.0 | 100.0 | +25.0 |" in found[BRIDGE]["report"]
    digests = query(suite, "SELECT digest FROM snapshots")
    assert [(found[BRIDGE][f"{side} digest"],) for side in ("old", "new")] == digests
    assert found[BRIDGE]["old run"] == found["grader_run_v1_0_0"]["run"]
    checks = [check for result in results for check in result.get_asset_check_evaluations()]
    assert [(c.asset_key.path[-1], c.check_name) for c in checks if not c.passed] == [
        ("snapshot_v1_1_0", "is_approved")
    ]
    assert "approved" not in found["snapshot_v1_1_0"]  # it would outlive the approval, which only the check shows


def test_a_bridges_keys_name_their_cases_and_the_unit_of_its_report(repo):
    repo.draft(cases(4))
    repo.record(model=answers(10, wrong=[0, 4, 5, 6]))
    freeze(repo)
    repo.draft(cases(10)[1:])
    name = "bridge_v1_0_0_to_v" + freeze(repo).partition("@")[2].replace(".", "_")
    (found,) = shown(materialize(repo, "model", name)).values()
    scores = {key.removeprefix("correct/").removesuffix(" (%)"): value for key, value in found.items()}
    assert {key: value for key, value in scores.items() if key.endswith(" cases")} == {
        "old, all cases": 100 * 3 / 4,
        "old, shared cases": 100,
        "new, shared cases": 100,
        "new, added cases": 100 * 3 / 6,
        "new, all cases": pytest.approx(100 * 6 / 9),
        "shift, shared cases": 0,
    }
    assert "| model | 75.0 | 100.0 | 100.0 | 50.0 | 66.7 | 0.0 |" in found["report"]


def test_a_metric_that_is_no_share_keeps_its_own_unit(repo):
    repo.write("stars.py", "def stars(case, output):\n    return 4\n")
    repo.draft(cases(2), graders={"stars": {"kind": "python", "call": "stars.py:stars", "range": [1, 5]}})
    repo.record(model=answers(2))
    freeze(repo)
    assert shown(materialize(repo, "model", "grader_run_v1_0_0"))["grader_run_v1_0_0"]["stars/score (from 1 to 5)"] == 4


def test_materialising_reuses_the_outputs_of_the_command_line(suite):
    program(suite, "return 'yes'")
    draw = run(suite, "qa@1.0.0", "app")["draw"]
    found = shown(materialize(suite, "app", "grader_run_v1_1_0"))["grader_run_v1_1_0"]
    assert (found["system calls"], found["draw"], found["correct/score (%)"]) == (0, draw, 75)


def test_unscored_cases_fail_the_asset(suite):
    result = materialize(suite, "partial", "grader_run_v1_0_0")
    assert "unscored" in failure(result)
    assert shown(result) == {}


@pytest.mark.parametrize(
    ("system", "asset"), [(None, "snapshot_v1_1_0"), ("model", "grader_run_v1_1_0"), ("model", BRIDGE)]
)
def test_an_edited_snapshot_fails_each_asset_by_itself(suite, system, asset):
    path = suite.folder / "v1.1.0" / "cases.jsonl"
    path.write_text(path.read_text().replace('"no"', '"yes"'))
    assert "cases.jsonl" in failure(materialize(suite, system, asset))


def test_a_broken_suite_leaves_the_others_working(suite):
    broken = suite.root / "datasets" / "broken"
    shutil.copytree(suite.folder, broken)
    (broken / "v1.0.0" / "manifest.json").write_text("{")
    (broken / "systems.yaml").write_text("[")
    result = materialize(suite, "model")
    assert "manifest.json" in failure(result)
    assert shown(result)[BRIDGE]["correct/shift, shared cases (%)"] == 25


def test_the_checkouts_own_definitions_load():
    defs = definitions(ROOT)
    dg.Definitions.validate_loadable(defs)
    assert dg.AssetKey(["support_triage", "bridge_v1_1_0_to_v2_0_0"]) in {s.key for s in defs.resolve_all_asset_specs()}


def test_the_store_stays_out_of_git_when_dagster_comes_first(repo):
    home(Project.find(repo.root))
    assert (repo.root / ".eval-pipeline" / ".gitignore").read_text() == "*\n"
