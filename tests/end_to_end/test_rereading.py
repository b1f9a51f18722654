"""Scores of release 0.2.0 stand, and are never `direct` against one that today's reading of outputs could change."""

import json
import shutil
import zipfile

import pytest

from tests.support.repo import ROOT, row

SCORES = "SELECT system, metric, estimate FROM scores WHERE slice = 'all' ORDER BY ALL"


@pytest.fixture
def old(repo):
    with zipfile.ZipFile(ROOT / "tests/stored" / "reasoning" / "0.2.0.zip") as archive:
        archive.extractall(repo.root)
    return repo


def new_run(repo, output):
    repo.write("new.jsonl", [{"id": f"c{n}", "output": output} for n in range(40)])
    systems = json.loads((repo.folder / "systems.yaml").read_text())
    repo.write("systems.yaml", systems | {"new": {"kind": "recorded", "file": "new.jsonl"}})
    return repo.run(system="new")["run"]


def labels(repo, *runs):
    printed = json.loads(repo.cli("compare", *runs, "--json").out)
    return [row(printed, metric=metric)["label"] for metric in ("correct", "leaks")]


def test_its_scores_stand_and_its_files_read_with_the_new_columns_null(old):
    before = old.sql(SCORES)
    assert ("thinks", "correct", 0) in before and ("silent", "leaks", 0) in before
    query = "SELECT DISTINCT system, stop_reason, reasoning, cut_off FROM outputs WHERE system IN ('thinks', 'new')"
    assert old.sql(query) == [("thinks", None, None, False)]
    new_run(old, "<think>hm</think>Oslo")
    assert sorted(old.sql(query)) == [("new", None, "hm", False), ("thinks", None, None, False)]
    assert old.sql("SELECT count(*), count(reasoning) FROM grades") == [(320, 0)]
    assert set(before) < set(old.sql(SCORES)) and old.json("verify")["ok"]
    old.json("export", "qa")
    assert old.json("verify", "qa.zip")["ok"]


@pytest.mark.parametrize(
    ("baseline", "output", "expected"),
    [
        ("plain", "Bergen", ["direct", "direct"]),
        ("thinks", "Bergen", ["not_comparable", "not_comparable"]),
        ("plain", "<think>secret</think>Oslo", ["not_comparable", "not_comparable"]),
        ("silent", "Bergen", ["direct", "not_comparable"]),
    ],
)
def test_only_scores_that_the_fixes_cannot_change_stay_direct(old, baseline, output, expected):
    run = new_run(old, output)
    assert labels(old, f"qa/{baseline}", run) == labels(old, run, f"qa/{baseline}") == expected
    old.json("restate", "qa@1.0.0")
    assert labels(old, f"qa/{baseline}", run) == ["direct", "direct"]


def test_restating_shows_that_the_ruler_moved_and_not_the_system(old):
    ((stored,),) = old.sql("SELECT run FROM runs WHERE system = 'thinks'")
    run = new_run(old, "<think>Bergen, or not?</think>Oslo")
    assert "restate qa@1.0.0" in row(old.json("compare", stored, run, status=3), metric="correct")["reason"]
    trend = old.json("history", "qa")["rows"]
    assert {entry["label"] for entry in trend if entry["run"] == stored} == {"not_comparable"}
    old.json("restate", "qa@1.0.0")
    explained = row(old.json("compare", stored, run), metric="correct")
    assert (explained["label"], explained["delta"], explained["effects"]["grader"]) == ("restated", 0, 1)
    old.json("restate", "qa@1.0.0")
    assert old.sql("SELECT count(*) FROM runs") == [(7,)]  # each of the three was restated once
    assert old.json("verify")["ok"]


@pytest.mark.parametrize("fresh_clone", [False, True])
def test_a_worse_system_does_not_pass_the_gate_on_a_baseline_that_was_misread(old, fresh_clone):
    """The baseline was right on every case, and is stored as 0."""
    if fresh_clone:
        shutil.rmtree(old.root / ".eval-pipeline")
    gate = json.loads(old.cli("gate", new_run(old, "<think>Oslo?</think>Bergen"), "--json").out)
    assert gate["verdict"] != "pass" and "release 0.2.0 read" in json.dumps(gate)


def test_nothing_is_reused_from_when_a_picture_was_sent_as_text(repo):
    """Two of the three inputs hold a picture."""
    with zipfile.ZipFile(ROOT / "tests/stored" / "base64" / "0.2.0.zip") as archive:
        archive.extractall(repo.root)
    assert repo.sql(SCORES) == [("s", "judged", 1)] and repo.json("verify")["ok"]
    plan = repo.json("restate", "qa@1.0.0", "--dry-run")
    assert (plan["calls"]["judge"], plan["saved"]["judge"]) == (2, 1)
    assert repo.run("--reuse", "--dry-run")["calls"]["system"] == 3


def test_a_restated_baseline_that_is_blessed_gates_without_the_store(old):
    restated = {run["system"]: run["run"] for run in old.json("restate", "qa@1.0.0")["runs"]}
    old.json("bless", restated["thinks"], "--reason", "restated", "--by", "lead")
    shutil.rmtree(old.root / ".eval-pipeline")
    gate = old.json("gate", new_run(old, "<think>Oslo?</think>Bergen"), status=1)
    assert row(gate, metric="correct")["delta"] == -1
