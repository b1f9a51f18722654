"""Naming a baseline."""

import io

import pytest

import eval_pipeline as api
from tests.support.drafts import says
from tests.support.gating import activate, bless, blessed, commit, decisions, gated, on_two_branches, relabelled, revise
from tests.support.measuring import answers, cases, program
from tests.support.repo import row

WHY = "--reason", "in production", "--by", "lead"


def test_a_baseline_has_its_fingerprint_commit_window_and_scores_but_no_text(repo):
    repo.draft(cases(10, topic=lambda n: "ab"[n % 2]), slices={"topic": {"by": "topic"}})
    repo.freeze()
    repo.record(old=answers(10) | {"c0000": "a private answer"})
    head = commit(repo)
    run = repo.run(system="old")
    result = bless(repo, run["run"], "--name", "March", "--provisional")
    assert (result["name"], result["provisional"], result["commit"]) == ("March", True, head)
    assert (result["run"], result["fingerprint"], result["digest"]) == (run["run"], run["fingerprint"], run["digest"])
    assert {r["slice"]: r["estimate"] for r in result["rows"]} == {"all": 0.9, "topic=a": 0.8, "topic=b": 1}
    (record,) = decisions(repo, "baseline")
    assert result["window"][0] <= result["window"][1] <= record["at"]
    assert (record["by"], record["reason"]) == ("lead", "in production")
    kept = "".join(path.read_text() for path in (repo.folder / "decisions").iterdir())
    assert "private" not in kept and "question" not in kept
    assert "The baseline 'March' is provisional." in gated(repo, system="old")["notes"]


def test_only_bless_moves_the_baseline(repo):
    first = blessed(repo, old=range(20))
    assert gated(repo)["verdict"] == "pass"
    assert gated(repo)["baseline"]["run"] == first["run"]
    second = bless(repo, "qa/new")
    assert decisions(repo, "baseline")[-1]["supersedes"] == [first["id"]]
    assert (gate := gated(repo, system="old"))["baseline"]["run"] == second["run"] and gate["verdict"] == "fail"


def test_a_broken_baseline_is_refused(repo):
    repo.draft(cases(10))
    repo.freeze()
    repo.record(old=answers(10), gappy=answers(8))
    for run, message in [
        (repo.run("--limit", 5, system="old"), "only part of the suite"),
        (repo.run(system="gappy", status=4), "2 unscored cases"),
        (repo.run(suite="qa@draft", system="old"), "draft's results decide nothing"),
    ]:
        says(repo.refused("bless", run["run"], *WHY), message)
    says(repo.refused("bless", repo.run(system="old")["run"], "--reason", " ", "--by", "lead"), "--reason is empty")


def test_a_run_of_an_unapproved_version_is_refused_under_any_name(repo):
    blessed(repo)
    repo.draft(gate={"margin": 0.5})
    run = repo.run(suite=repo.freeze("metadata"), system="new")["run"]
    for name in (run, "qa@1.0.1/new", "qa@1.0.0/new", "qa/new"):
        says(repo.refused("bless", name, *WHY), "approve qa@1.0.1")


@pytest.mark.parametrize(("typed", "accepted"), [("", False), ("n\n", False), ("y\n", True)])
def test_it_asks_before_it_accepts_system_errors(repo, monkeypatch, typed, accepted):
    repo.draft(cases(4))
    repo.freeze()
    program(repo, "return 'yes' if n else 1 / 0")
    repo.run(system="app")
    with pytest.raises(api.EvalError, match="failed on 1 case"):
        api.bless("qa/app", reason="r", by="lead", project=repo.root)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    outcome = repo.cli("bless", "qa/app", *WHY)
    assert (outcome.status, len(decisions(repo, "baseline"))) == ((0, 1) if accepted else (2, 0))
    assert "[y/N]" in outcome.err and outcome.err.count("failed on 1 case") == 1
    assert accepted or "failed on 1 case" in repo.json("bless", "qa/app", *WHY, status=2)["error"]
    assert row(bless(repo, "qa/app", "--yes"))["estimate"] == 0.75


def test_a_run_of_an_older_version_is_carried_forward_not_rolled_back_to(repo):
    blessed(repo)
    repo.run(system="new")
    activate(repo, revise(repo, relabelled(200, 0)))
    (note,) = bless(repo, "qa@1.0.0/new")["notes"]
    assert note.endswith("eval-pipeline activate qa@1.1.0")
    assert activate(repo, "qa@1.1.0")["baseline"] == "restated"
    assert (row(gate := gated(repo, system="old"))["label"], gate["baseline_name"]) == ("direct", "new")


def test_two_branches_that_blessed_must_be_settled(repo):
    blessed(repo, new=[0])
    repo.run(system="new")
    on_two_branches(repo, lambda: bless(repo, "qa/old", "--name", "again"), lambda: bless(repo, "qa/new"))
    for command in (
        ["status", "qa"],
        ["gate", "qa/new"],
        ["run", "qa", "--system", "new", "--gate"],
        ["activate", "qa@1.0.0"],
    ):
        says(repo.refused(*command), "Two branches", "eval-pipeline bless")
    assert revise(repo, relabelled(200, 5), "correction") == "qa@1.1.0"  # other work goes on
    bless(repo, "qa/old")
    assert len(decisions(repo, "baseline")[-1]["supersedes"]) == 2
    assert gated(repo)["baseline_name"] == "old"


def test_the_same_blessing_again_records_nothing_and_another_reason_does(repo):
    first = blessed(repo)
    assert bless(repo)["id"] == first["id"] and len(decisions(repo, "baseline")) == 1
    assert repo.json("bless", "qa/old", "--reason", "looked at again", "--by", "lead")["id"] != first["id"]
    assert len(decisions(repo, "baseline")) == 2
