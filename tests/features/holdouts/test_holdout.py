"""Sealed holdouts: a marker in the inputs, references and outputs must never leave the sealed location."""

import json
import shutil

import pytest
from pytest import approx

from tests.support.endpoint import error
from tests.support.gating import bless, clone, commit, decisions, releasing
from tests.support.holdouts import APP, secret_cases, settings
from tests.support.markers import MARK, SEALED, holders
from tests.support.measuring import cases
from tests.support.repo import row


@pytest.fixture
def holdout(repo, endpoint):
    repo.write("app.py", APP)
    repo.write("saved.csv", [{"id": r["id"], "output": r["reference"]} for r in secret_cases()])
    systems = {
        name: {"kind": "python", "call": f"app.py:{call}"} for name, call in (("old", "answer"), ("new", "worse"))
    }
    repo.write(
        "systems.yaml", systems | {"saved": {"kind": "recorded", "file": "saved.csv"}, "live": endpoint.system()}
    )
    repo.draft(secret_cases(), **settings(endpoint))
    return repo


def materialize_everything(repo, home):
    import dagster as dg

    from eval_pipeline import Project
    from eval_pipeline.orchestration.assets import suite_assets

    home.mkdir()
    with dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}}) as instance:
        assets = suite_assets(Project.find(repo.root), "qa")
        for asset in assets:
            key = None
            if isinstance(asset.partitions_def, dg.DynamicPartitionsDefinition):
                instance.add_dynamic_partitions(asset.partitions_def.name, [key := "old"])
            elif asset.partitions_def:
                key = asset.partitions_def.get_last_partition_key()
            assert dg.materialize(assets, selection=[asset], instance=instance, partition_key=key).success
    return len(assets)


def test_the_marker_stays_sealed_through_every_command_and_asset_and_erase_removes_it(holdout, endpoint, capfd):
    repo, said = holdout, []

    def do(*arguments, status=0):
        """As people read it and as programs do, where it can be done twice."""
        outcome = repo.cli(*arguments)
        said.append(outcome.out + outcome.err)
        assert outcome.status == status, said[-1]
        if arguments[0] not in ("freeze", "patch", "drop", "release", "export", "review", "activate"):
            said.append(str(repo.cli(*arguments, "--json")))

    by = "--by", "lead"
    do("freeze", "qa", "--reason", "first", "--by", "author")
    for system in ("old", "new", "saved"):
        do("run", "qa", "--system", system)
    do("bless", "qa/old", "--reason", "in use", "--yes", *by)
    do("patch", "qa", "c0003", "--reference", f"{MARK} other", "--reason", "wrong label")
    repo.draft(**settings(endpoint, " | be fair"))
    do("status")
    do("diff", "qa@1.0.0", "qa@draft")
    do("run", "qa@draft", "--system", "old", "--limit", 5)
    do("freeze", "qa", "--class", "correction", "--reason", "a label", "--by", "author")
    do("approve", "qa@1.1.0", *by)
    do("bridge", "qa@1.0.0", "qa@1.1.0", "--anchor", "old", "--anchor", "saved")
    do("activate", "qa@1.1.0", "--yes", *by)
    do("restate", "qa@1.1.0")
    do("compare", "qa@1.0.0/old", "qa@1.1.0/new")
    do("gate", "qa/new", "--markdown", "gate.md", "--junit", "gate.xml", status=3)
    do("waive", "qa/new", "--slice", "all", "--owner", "lead", "--reason", "accepted")
    do(*releasing("qa/new"))
    do("review", "export", "qa/new", "--grader", "judged", "--sample", 20, "--out", "sheet.csv")
    sheet = repo.root / SEALED / "drafts/qa/sheet.csv"
    sheet.write_text(sheet.read_text(encoding="utf-8-sig").replace(",,,,sheet-", f",no,{MARK} reason,a,sheet-"))
    do("review", "import", sheet)
    do("review", "status", "qa")
    do("calibrate", "qa", "--grader", "judged")
    do("estimate", "qa/new", "--grader", "judged")
    do(*releasing("qa/new", "r2"))
    outside = repo.root.with_name("train.jsonl")
    outside.write_text(json.dumps({"text": secret_cases()[5]["input"]}))
    do("leakage", "qa", "--against", outside, "--markdown", "leaks.md", "--review", "leaks.xlsx", status=1)
    outside.unlink()
    do("scan", "qa")
    do("nightly", "qa")
    do("report", "qa", "--out", "report.html")
    do("export", "qa")
    for arguments in (
        ["history", "qa"],
        ["history", "--out", "history.csv"],
        ["show", "r2"],
        ["show", "qa/new"],
        ["show", "qa@1.1.0"],
        ["check"],
        ["verify"],
        ["verify", "qa.zip"],
        ["clean"],
    ):
        do(*arguments)
    do("history", "--case", "c0003", status=2)
    for view in ("snapshots", "cases", "runs", "scores", "grades", "outputs", "bridges", "labels"):
        do("sql", f"FROM {view}")
    do("sql", f"FROM '{repo.root / SEALED}/**/*.parquet'", status=2)
    assert materialize_everything(repo, repo.root / "dagster") == 8 + 3

    # Errors that quote what they choke on.
    judging, endpoint.reply = endpoint.reply, lambda call: error(401, call.prompt)
    do("run", "qa", "--system", "live", status=4)
    endpoint.reply = judging
    draft = repo.root / SEALED / "drafts/qa/cases.jsonl"
    whole = draft.read_text()
    repo.write("schema.json", {"properties": {"input": {"maxLength": 3}}})
    repo.draft(**settings(endpoint, " | be fair"), schema="schema.json")
    do("status", status=2)
    assert "cases.jsonl, row 1: the message may quote" in said[-2] and whole == draft.read_text()
    repo.draft(**settings(endpoint, " | be fair"))

    assert not [text for text in (*said, *capfd.readouterr()) if MARK in text]
    assert holders(repo.root.parent, without=[SEALED]) == []
    assert (repo.root / SEALED).stat().st_mode & 0o077 == 0
    for number in (7, 3):
        assert len(holders(repo.root, f"question {number} ends")) >= 3  # two versions and the draft, at least
        sheet.unlink(missing_ok=True)
        do("erase", "qa", f"c000{number}", "--reason", "asked to", "--yes", *by)
        assert holders(repo.root, f"question {number} ends") == holders(repo.root, f"answer {number} ends") == []
    assert holders(repo.root, f"{MARK} other") == [] and holders(repo.root, "answer 8 ends")
    do("verify")


@pytest.fixture
def gated(holdout):
    holdout.freeze()
    for system in ("old", "new"):
        holdout.run(system=system)
    bless(holdout, "qa/old", "--yes")
    return holdout


def test_without_access_there_are_aggregates_and_nothing_else(gated):
    expected, other = gated.json("gate", "qa/new", status=3), clone(gated)
    shutil.copytree(gated.root / ".eval-pipeline", other.root / ".eval-pipeline")
    assert holders(other.root) == [] and other.json("gate", "qa/new", status=3) == expected
    assert (row(expected, metric="correct")["regressed"], expected["flips"]) == (4, [])
    assert other.json("compare", "qa") == gated.json("compare", "qa")
    assert other.json("check")["ok"] and "is sealed" in other.json("verify")["notes"][0]
    assert other.json("status")["rows"][0]["exposure"]["exposed_cases"] == 0
    for arguments in (
        ["run", "qa", "--system", "old"],
        ["reveal", "qa", "c0001", "--reason", "x", "--by", "a"],
        ["freeze", "qa", "--reason", "x", "--by", "a"],
    ):
        assert "EVAL_PIPELINE_SEALED" in other.refused(*arguments)
    other.json(*releasing("qa/new"), "--reject", "--reason", "unclear")
    assert not (other.root / SEALED).exists()


def test_the_public_hashes_do_not_give_equal_references_away(repo):
    repo.draft(cases(50), role="holdout")
    repo.freeze()
    lines = [json.loads(line) for line in (repo.folder / "v1.0.0/hashes.jsonl").read_text().splitlines()]
    assert len({line["reference"] for line in lines}) == 50


def test_reveal_is_recorded_spends_the_family_and_leaves_the_evidence(gated):
    repo, why = gated, ["--reason", "debugging", "--by", "lead"]
    digest = repo.json("show", "qa")["record"]["digest"]
    before = repo.json(*releasing("qa/new"), "--reject", "--reason", "unclear")
    shown = repo.json("reveal", "qa/new", "c0010", *why)
    (case,), (exposure,) = shown["rows"], decisions(repo, "exposure")
    assert (
        case["outputs"] == [f"{MARK} question 10 ends no"]
        and case["grades"][1]["reason"] == f"it says {case['outputs'][0]}"
    )
    assert (exposure["by"], exposure["reason"], exposure["families"]) == ("lead", "debugging", ["f5"])
    assert (shown["exposure"]["exposed_cases"], shown["exposure"]["replenish"]) == (2, 0)
    assert [r["id"] for r in repo.json("reveal", "qa/new", "--failures", 2, *why)["rows"]] == ["c0010", "c0011"]

    found = row(repo.json("gate", "qa/new", status=3), metric="correct")
    assert (found["n"], found["delta"], found["candidate"]) == (198, approx(-2 / 198), approx(195 / 198))
    after = repo.json(*releasing("qa/new", "r2"), "--reject", "--reason", "unclear")
    assert (row(before, metric="correct")["n"], row(after, metric="correct")["n"]) == (200, 198)
    assert repo.json("verify")["ok"] and repo.json("show", "qa")["record"]["digest"] == digest

    repo.json("reveal", "qa", *(f"c{n:04}" for n in range(20, 40, 2)), *why)
    assert "add 11 or more fresh families" in repo.cli("status").out
    dev = repo.root / "datasets/dev"
    dev.mkdir()
    (dev / "cases.csv").write_text("id,input,reference\nd1,hello,there\n")
    (dev / "suite.yaml").write_text(
        "{decision: x, role: development, cases: {file: cases.csv}, graders: {g: {kind: exact}}}"
    )
    assert "retire qa --to dev" in repo.cli("status", "qa").out
    repo.json("retire", "qa", "--to", "dev")
    assert "retire" not in repo.cli("status", "qa").out
    assert (dev / "cases.csv").read_text().count(f"{MARK} question") == 22
    assert len(repo.json("diff", "qa@1.0.0", "qa@draft")["removed"]) == 22


def test_a_required_slice_that_is_wholly_exposed_cannot_gate(repo):
    repo.draft(
        cases(4, family=lambda n: n // 2), role="holdout", slices={"few": {"where": "family = 0", "critical": True}}
    )
    repo.record(s={f"c{n:04}": "yes" for n in range(4)})
    repo.freeze()
    bless(repo, repo.run()["run"])
    repo.json("reveal", "qa", "c0000", "--reason", "x", "--by", "a")
    assert "every case of 'few'" in repo.json("gate", "qa/s", status=3)["reason"]


def test_what_would_put_a_holdouts_text_into_git_is_refused(repo):
    def freezing():
        return repo.refused("freeze", "qa", "--reason", "x", "--by", "a")

    repo.draft(cases(4), role="holdout", slices={"answer": {"by": "reference"}})
    assert "would be public" in freezing()
    repo.write("../../cases.jsonl", cases(4))
    repo.draft(role="holdout", cases={"file": "../../cases.jsonl"})
    assert "Git would take datasets/qa/cases.jsonl" in freezing()
    own = repo.folder.joinpath("cases.jsonl").rename(repo.root.with_name("own.jsonl"))
    assert "where git can take it" in freezing()
    own.rename(repo.folder / "cases.jsonl")
    (repo.root / "cases.jsonl").unlink()
    repo.write("train.jsonl", [{"text": "Question 2"}])
    repo.draft(role="holdout", leakage={"sources": ["train.jsonl"]})
    assert "c0002" in freezing()
    repo.draft(role="holdout")
    commit(repo)
    assert "Git has seen" in " ".join(repo.json("freeze", "qa", "--reason", "x", "--by", "a")["notes"])
    repo.draft(role="regression")
    assert "cannot change" in freezing()


def test_the_sealed_location_can_be_anywhere(holdout, tmp_path, monkeypatch):
    monkeypatch.setenv("EVAL_PIPELINE_SEALED", str(tmp_path / "vault"))
    holdout.freeze()
    holdout.run(system="saved")
    assert holders(holdout.root) == [] and holders(tmp_path / "vault")
