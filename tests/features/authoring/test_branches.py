"""`renumber` and `tag`, with real git."""

import subprocess
from pathlib import Path

import pytest

from tests.support.histories import activate, bless, commit, copy, correct, git, problems, release, start_git
from tests.support.markers import holders
from tests.support.measuring import answers, cases, query, run
from tests.support.repo import Repo, make_repo

MERGE, REBASE = ("merge", "main"), ("rebase", "main")


@pytest.fixture(scope="module")
def branched(tmp_path_factory):
    """main has corrected c0000 as 1.1.0. The branch `mine`, which is checked out, is still at 1.0.0."""
    repo = start_git(make_repo(tmp_path_factory.mktemp("branched")))
    repo.draft(cases(12))
    repo.record(model=answers(14))
    repo.freeze()
    bless(repo, run(repo, "qa", "model")["run"])
    (repo.root / ".gitattributes").write_text("datasets/** export-ignore\n")
    commit(repo)
    git(repo, "branch", "mine")
    activate(repo, correct(repo, "c0000"))
    commit(repo)
    git(repo, "switch", "mine")
    return repo


@pytest.fixture
def suite(branched, tmp_path):
    repo = copy(branched, tmp_path / "repo")
    git(repo, "update-index", "--refresh")  # the copies are new files
    return repo


def renumber(repo):
    return repo.json("renumber", "qa", "--onto", "main")


def follow(repo, message):
    """Run the command that a message ends with."""
    subprocess.run(message[message.index("mkdir -p") :], shell=True, cwd=repo.root, check=True)


def excused_run(repo):
    """Twelve cases are too few to pass the gate."""
    made = run(repo, "qa", "model")["run"]
    repo.json("waive", made, "--slice", "all", "--owner", "owner", "--reason", "few cases")
    return made


def relabelled(repo):
    ids = "string_agg(case_id, ' ' ORDER BY case_id)"
    return query(repo, f"SELECT version, {ids} FROM cases WHERE reference = 'no' GROUP BY 1 ORDER BY 1")


def settled(repo, version):
    assert problems(repo, "check", "--base", "main").startswith(f"qa@{version} is not approved")
    repo.json("approve", f"qa@{version}", "--by", "reviewer")
    activate(repo, f"qa@{version}")
    return repo.json("check", "--base", "main")["ok"] and repo.json("verify")["ok"]


@pytest.mark.parametrize("join", [MERGE, REBASE, ("merge", "--squash", "main")], ids=" ".join)
def test_the_same_version_on_both_branches(suite, join):
    suite.json("patch", "qa", "c0009", "--reference", "no", "--reason", "my reading")
    suite.json("freeze", "qa", "--class", "correction", "--reason", "mine", "--direction", "down", "--by", "me")
    suite.json("approve", "qa@1.1.0", "--by", "reviewer")
    activate(suite, "qa@1.1.0")
    commit(suite)
    git(suite, *join, status=1)
    assert "eval-pipeline renumber qa" in problems(suite, "check")
    found = renumber(suite)
    assert (found["version"], found["class"], found["diff"]["reference_changed"]) == ("1.2.0", "correction", ["c0009"])
    assert (found["proposal"]["case_reasons"], found["proposal"]["direction"]) == ({"c0009": "my reading"}, "down")
    assert query(suite, "SELECT author, reason FROM snapshots WHERE version = '1.2.0'") == [("me", "mine")]
    git(suite, "add", found["path"])
    git(suite, *(("rebase", "--continue") if join is REBASE else ("commit", "--message", "merge")))
    assert git(suite, "status", "--porcelain") == git(suite, "diff", "main", "--", "datasets/qa/v1.1.0") == ""
    assert relabelled(suite) == [("1.1.0", "c0000"), ("1.2.0", "c0000 c0009")]
    assert "nothing to renumber" in suite.refused("renumber", "qa", "--onto", "main")
    assert settled(suite, "1.2.0")


@pytest.mark.parametrize("join", [MERGE, REBASE], ids=" ".join)
@pytest.mark.parametrize(("change", "version"), [("metadata", "1.1.1"), ("correction", "2.0.0")])
def test_different_numbers_from_one_parent(suite, join, change, version):
    if change == "metadata":
        suite.draft(gate={"margin": 0.1})
    else:
        suite.json("drop", "qa", "c0009", "--reason", "ambiguous")
    suite.freeze(change, approve=True)
    commit(suite)
    git(suite, *join)
    assert "eval-pipeline renumber qa" in problems(suite, "verify")
    assert (renumber(suite)["version"], relabelled(suite)) == (version, [("1.1.0", "c0000"), (version, "c0000")])
    commit(suite)
    assert "nothing to renumber" in suite.refused("renumber", "qa", "--onto", "main")
    assert settled(suite, version)


def test_several_versions_become_one_after_a_conflict_was_settled_by_taking_theirs(suite):
    correct(suite, "c0006")
    correct(suite, "c0009")
    commit(suite)
    git(suite, *MERGE, status=1)
    git(suite, "checkout", "--theirs", "datasets/qa/v1.1.0")
    found = renumber(suite)
    assert found["proposal"]["case_reasons"] == {case: f"{case} was mislabelled" for case in ("c0006", "c0009")}
    assert relabelled(suite) == [("1.1.0", "c0000"), ("1.2.0", "c0000 c0006 c0009")]


def test_an_approval_that_a_rebase_replays_later_is_named(suite):
    suite.json("patch", "qa", "c0009", "--reference", "no", "--reason", "misread")
    suite.freeze("correction")
    commit(suite)
    approval = suite.json("approve", "qa@1.1.0", "--by", "reviewer")["path"]
    commit(suite)
    git(suite, *REBASE, status=1)
    renumber(suite)
    git(suite, "add", "--all")
    git(suite, "rebase", "--continue")
    assert approval in problems(suite, "verify")
    follow(suite, suite.refused("renumber", "qa", "--onto", "main"))
    assert suite.json("verify")["ok"] and approval.rpartition("/")[2] in git(suite, "ls-files")


def test_it_never_undoes_the_other_branch_in_silence(suite):
    correct(suite, "c0009")
    commit(suite)
    assert "git merge main" in suite.refused("renumber", "qa", "--onto", "main")
    assert "does not know 'mian'" in suite.refused("renumber", "qa", "--onto", "mian")
    git(suite, *MERGE, status=1)
    git(suite, "checkout", "HEAD", "datasets/qa/cases.jsonl")
    assert "also changes c0000" in renumber(suite)["notes"][0]


@pytest.mark.parametrize(("reference", "words"), [("no", "the same change"), ("maybe", "cases.jsonl")])
def test_a_refused_freeze_puts_everything_back(suite, reference, words):
    correct(suite, "c0000", reference)
    commit(suite)
    git(suite, *MERGE, status=1)
    assert words in suite.refused("renumber", "qa", "--onto", "main")


def test_suites_in_a_folder_of_a_larger_repository(tmp_path):
    top, repo = start_git(Repo(tmp_path)), Repo(tmp_path / "evals")
    repo.draft(cases(12))
    repo.freeze()
    commit(top)
    git(top, "branch", "mine")
    for branch, case in (("main", "c0000"), ("mine", "c0009")):
        git(top, "switch", branch)
        correct(repo, case)
        commit(top)
    git(top, *MERGE, status=1)
    assert renumber(repo)["version"] == "1.2.0"
    commit(top)
    assert settled(repo, "1.2.0")


def test_a_tag_marks_the_commit_that_brought_the_snapshot(suite):
    first = git(suite, "rev-parse", "HEAD")
    suite.write(".gitignore", ".DS_Store\n")
    suite.write("v1.0.0/.DS_Store", "noise")
    later = correct(suite, "c0009")
    assert "Commit it first" in suite.refused("tag", later)
    assert "draft" in suite.refused("tag", "qa@draft")
    commit(suite)
    assert suite.json("tag", "qa@1.0.0") == suite.json("tag", "qa@1.0.0")
    assert git(suite, "rev-parse", "qa/v1.0.0^{commit}") == first
    assert suite.json("show", "qa@1.0.0")["record"]["digest"] in git(suite, "cat-file", "tag", "qa/v1.0.0")
    git(suite, "tag", "qa/v1.1.0", "main")
    assert "another commit" in suite.refused("tag", later)


def test_a_release_on_a_renumbered_version_stays_in_git(suite):
    activate(suite, correct(suite, "c0009"))
    record = Path(release(suite, excused_run(suite), "spring")["path"])
    content = (suite.root / record).read_bytes()
    commit(suite)
    git(suite, *MERGE, status=1)
    notes = renumber(suite)["notes"]
    commit(suite)
    git(suite, "clean", "-fdx")
    (kept,) = suite.folder.rglob(record.name)
    assert kept.read_bytes() == content and "release spring" in " ".join(notes)
    assert suite.json("show", "spring")["record"]["decision"] == "released"
    kept.write_bytes(content.replace(b"released", b"rejected"))
    assert "was edited" in problems(suite, "verify")
    kept.unlink()
    assert record.name in problems(suite, "check", "--base", "HEAD")


@pytest.mark.parametrize("released_on", ["main", "mine"])
def test_one_name_released_on_one_branch_and_rejected_on_another(suite, released_on):
    git(suite, *MERGE)
    for branch in ("main", "mine"):
        git(suite, "switch", branch)
        verdict = () if branch == released_on else ("--reject", "--reason", "too slow")
        release(suite, excused_run(suite), "spring", *verdict)
        commit(suite)
    git(suite, *MERGE)
    message = problems(suite, "check")
    assert "name spring" in message and "released by" in message and "rejected by" in message
    assert problems(suite, "verify") == message == suite.refused("show", "spring")
    follow(suite, message)
    commit(suite)
    assert suite.json("check", "--base", "main")["ok"] and suite.json("verify")["ok"]
    assert suite.json("show", "spring")["record"]["decision"] == "released"
    assert git(suite, "ls-files").count("/release-") == 2
    follow(suite, "mkdir -p . && git mv datasets/qa/decisions/release-* datasets/qa/decisions/superseded")
    assert "Records only grow" in problems(suite, "check", "--base", "HEAD")


def test_an_erased_case_does_not_come_back_with_the_other_branchs_versions(suite):
    suite.json("patch", "qa", "c0009", "--reference", "no", "--reason", "misread")
    suite.freeze("correction")
    suite.json("erase", "qa", "c0005", "--reason", "asked to", "--by", "lead", "--yes")
    commit(suite)
    git(suite, *MERGE, status=1)
    renumber(suite)
    assert holders(suite.root, "question 5") == [] and suite.json("verify")["ok"]


def test_a_revealed_case_stays_exposed_when_its_version_is_renumbered(repo):
    start_git(repo).draft(cases(12), role="holdout")
    repo.freeze()
    commit(repo)
    git(repo, "branch", "mine")
    correct(repo, "c0000")
    commit(repo)
    git(repo, "switch", "mine")
    correct(repo, "c0009")
    repo.json("reveal", "qa@1.1.0", "c0004", "--reason", "a look")
    commit(repo)
    git(repo, *MERGE, status=1)
    renumber(repo)
    assert repo.json("reveal", "qa@1.2.0", "c0005", "--reason", "a look")["exposure"]["exposed_cases"] == 2
