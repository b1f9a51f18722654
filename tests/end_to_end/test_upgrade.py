"""From graders that a release fixed to their new revision, on what 0.2.0 stored. See tests/stored/write_graders.py."""

import shutil
import zipfile

import msgspec
import pytest
from pytest import approx

from eval_pipeline.core.contracts.grader_kinds import AnyGrader
from tests.stored.write import HERE
from tests.stored.write_graders import draft
from tests.support.drafts import says
from tests.support.repo import row

SETTINGS = {"tolerance": 0.5, "population": "Questions"}


@pytest.fixture
def old(repo):
    with zipfile.ZipFile(HERE / "graders/0.2.0.zip") as archive:
        archive.extractall(repo.root)
    return repo


def upgrade(repo):
    return repo.json("activate", repo.freeze("correction", approve=True), "--by", "lead")


def test_stored_scores_stand_and_nothing_more_is_graded(old):
    assert old.json("verify")["ok"]
    assert row(old.json("compare", "qa@1.0.0/live", "qa@1.1.1/live"), metric="letter")["candidate"] == approx(14 / 20)
    for command in (("run", "qa", "--system", "live"), ("nightly", "qa"), ("restate", "qa@1.1.1")):
        says(old.refused(*command), "revision 1", "freeze qa --class correction")


def test_the_draft_differs_only_in_the_fixed_graders(old):
    result = old.json("diff", "qa@1.1.1", "qa@draft")
    assert result["graders"] == dict.fromkeys(("letter", "area", "loose"), "fixed in eval-pipeline")
    assert result["suggested_class"] == "correction"
    assert old.json("status")["rows"][0]["changed"]


def test_one_new_version_carries_the_baseline_over_with_no_call(old):
    result = upgrade(old)
    assert (result["baseline"], sum(result["bridge"]["calls"].values())) == ("restated", 0)
    for metric, before in (("letter", 14 / 20), ("area", 16 / 20), ("plain", 1)):
        shift = row(result["bridge"], metric=metric)
        assert (shift["old_full"], shift["new_full"], shift["effects"]["grader"]) == approx((before, 1, 1 - before))
    run = old.run(system="live")["run"]
    labels = {one["metric"]: one["label"] for one in old.json("compare", "qa@1.0.0/live", run)["rows"]}
    assert labels == {"plain": "direct"} | dict.fromkeys(("letter", "area", "loose"), "restated")
    gate = old.json("gate", run, status=old.cli("gate", run).status)
    assert (row(gate, metric="letter")["baseline"], row(gate, metric="letter")["delta"]) == (1, 0)
    restated = old.json("restate", "qa@1.2.0", status=old.cli("restate", "qa@1.2.0").status)
    assert {run["system"] for run in restated["runs"]} == {"live", "gaps"} and old.json("verify")["ok"]


def test_references_may_change_in_the_same_step(old):
    draft(old, area="25", **SETTINGS)
    shift = row(upgrade(old)["bridge"], metric="area")
    assert (shift["old_full"], shift["new_full"]) == approx((16 / 20, 19 / 20))
    assert shift["effects"]["unattributed"] == approx(3 / 20) and old.json("verify")["ok"]


def test_an_anchor_needs_a_stored_run_even_one_with_gaps(old):
    new = old.freeze("correction")
    assert [anchor["name"] for anchor in old.json("bridge", "qa@1.1.1", new)["anchors"]] == ["live"]
    arguments = "bridge", "qa@1.1.1", new, "--anchor"
    gaps = old.json(*arguments, "gaps", status=old.cli(*arguments, "gaps").status)
    assert row(gaps, metric="letter")["old_bounds"] == approx([0.9, 1])
    says(old.json(*arguments, "unused", status=2)["error"], "no run of 'unused'", "Choose an anchor")


def test_without_the_store_the_baseline_can_only_be_ended(old):
    shutil.rmtree(old.root / ".eval-pipeline")
    new = old.freeze("correction", approve=True)
    says(old.json("activate", new, "--by", "lead", status=2)["error"], "EVAL_PIPELINE_STORE", "--break")
    assert old.json("activate", new, "--by", "lead", "--break", "a new store")["baseline"] == "break"


@pytest.mark.parametrize(
    ("grader", "revision"),
    [
        *(({"kind": kind}, 1) for kind in ("exact", "contains", "regex", "evidence")),
        *(({"kind": kind}, 2) for kind in ("choice", "numeric", "token_f1", "json_fields", "tool_calls")),
        ({"kind": "contains", "normalize": ["case", "whitespace"], "better": "lower"}, 1),
        ({"kind": "exact", "extract": "x"}, 1),
        ({"kind": "exact", "extract": "x", "better": "lower"}, 2),
        ({"kind": "exact", "normalize": ["punctuation"]}, 2),
        ({"kind": "token_f1", "normalize": False}, 1),
    ],
)
def test_only_settings_whose_scores_can_change_have_a_new_revision(grader, revision):
    assert msgspec.convert(grader, AnyGrader).revision == revision
