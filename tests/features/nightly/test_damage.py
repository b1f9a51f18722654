"""Damage to an old version, or a typo in the draft, stops no night and no run under the active version."""

import json
import shutil
import zipfile

import pytest
from aiohttp import web

from tests.support.histories import activate, bless, copy, correct, problems
from tests.support.measuring import answers, cases, run
from tests.support.repo import make_repo, row

EDITS = {
    "CHANGELOG.md": ("author", "someone"),
    "cases.jsonl": ('"yes"', '"edited"'),
    "manifest.json": ("a test", "a better reason"),
}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """The baseline was scored under 1.1.0, and the active version, 1.1.1, differs from that in its notes only."""
    repo = make_repo(tmp_path_factory.mktemp("past"))
    repo.draft(cases(20), nightly={"systems": ["new"]})
    repo.record(old=answers(20, range(10)), new=answers(20, [0]))
    repo.freeze()
    run(repo, "qa", "new")
    bless(repo, run(repo, "qa", "old")["run"])
    activate(repo, correct(repo, "c0000"))
    repo.draft(decision="Better?", nightly={"systems": ["new"]})
    activate(repo, repo.freeze("metadata", approve=True))
    repo.json("nightly", "qa")
    return repo


@pytest.fixture
def suite(past, tmp_path):
    return copy(past, tmp_path / "repo")


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0"])
@pytest.mark.parametrize("file", EDITS)
def test_only_the_damaged_version_is_refused(suite, version, file):
    edit(suite.folder / f"v{version}" / file, *EDITS[file])
    fault = f"v{version}/{file} was edited"
    night = suite.json("nightly", "qa")
    assert (row(night)["estimate"], night["gates"][0]["verdict"]) == (1, "pass") and fault in night["notes"][-1]
    with zipfile.ZipFile(suite.root / ".eval-pipeline" / night["bundle"]) as bundle:
        assert [name for name in bundle.namelist() if f"v{version}/" in name] == [
            f"datasets/qa/v{version}/manifest.json"
        ]
        assert b"a better reason" not in bundle.read(f"datasets/qa/v{version}/manifest.json")
    (finding,) = suite.json("verify", suite.root / ".eval-pipeline" / night["bundle"], status=1)["problems"]
    assert f"bundle leaves out qa@{version}, which was damaged in the repository" in finding["problem"]
    assert row(suite.run("--gate", system="new")["gate"])["delta"] == pytest.approx((20 - 11) / 20)
    assert [ranked["system"] for ranked in suite.run(system="*")["leaderboard"]] == ["new", "old"]
    for command in (["run", f"qa@{version}", "--system", "new"], ["status", "qa"], ["export", "qa"]):
        assert fault in suite.refused(*command)
    assert fault in problems(suite, "verify")


def test_edited_cases_are_never_read_in_place_of_the_frozen_ones(suite):
    """A recorded output counts only if no version words its case differently, and now that cannot be known."""
    suite.draft(cases(21))
    suite.freeze("correction")
    edit(suite.folder / "v1.0.0" / "cases.jsonl", *EDITS["cases.jsonl"])
    shutil.rmtree(suite.root / ".eval-pipeline")
    assert "v1.0.0/cases.jsonl was edited" in suite.json("run", "qa", "--system", "new", status=2)["error"]


@pytest.mark.parametrize("file", ["suite.yaml", "systems.yaml"])
def test_a_night_takes_the_last_settings_that_could_be_read_and_says_so_once(suite, endpoint, monkeypatch, file):
    monkeypatch.setenv("EVAL_PIPELINE_WEBHOOK_URL", endpoint.url)
    endpoint.reply = lambda call: web.Response(text="ok")
    suite.draft(nightly={"systems": ["new", "old"]})
    suite.cli("nightly", "qa")
    edit(suite.folder / file, "}", "")
    for _ in range(2):
        night = json.loads(suite.cli("nightly", "qa", "--json").out)
        assert [scores["system"] for scores in night["rows"]] == ["new", "old"] and file in night["notes"][-1]
    (alert,) = endpoint.calls
    assert "qa needs fixing" in alert.body["text"] and file in alert.body["text"]
    assert file in suite.refused("run", "qa@draft", "--system", "new")
