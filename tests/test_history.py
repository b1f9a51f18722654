"""`history` and `show`."""

import datetime
import shutil

import pytest

import eval_pipeline
from tests.conftest import make_repo, row
from tests.histories import bless, copy, release, released
from tests.measuring import answers, cases, query, run


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    return released(make_repo(tmp_path_factory.mktemp("past")))


@pytest.fixture
def suite(past, tmp_path):
    return copy(past, tmp_path / "repo")


def scores(found):
    return [(r["version"], r["system"], r["estimate"], r["label"]) for r in found["rows"]]


def test_history_lists_what_was_decided_and_labels_each_score(past):
    found = past.json("history")
    assert [event["what"] for event in found["events"]] == [
        *("freeze", "baseline", "release", "freeze", "approval", "baseline", "activation"),
        *("release", "release", "exception", "release"),
    ]
    assert found["active"] == "1.1.0" and "restated from 1.0.0" in found["baseline"]
    assert scores(found) == [
        ("1.0.0", "old", 10 / 20, "not_comparable"),
        ("1.1.0", "old", 11 / 20, "restated"),
        ("1.0.0", "new", 19 / 20, "not_comparable"),
        ("1.1.0", "new", 20 / 20, "direct"),
        ("1.1.0", "bad", 1 / 20, "direct"),
    ]
    assert "Active version: 1.1.0" in past.cli("history").out


def test_as_of_knows_nothing_later(past):
    approved = past.json("history")["events"][4]["at"]
    tokyo = datetime.datetime.fromisoformat(approved).astimezone(datetime.timezone(datetime.timedelta(hours=9)))
    for moment in (approved, tokyo.isoformat()):
        found = past.json("history", "qa", "--as-of", moment)
        assert (found["active"], len(found["events"])) == ("1.0.0", 5)
        assert scores(found) == [("1.0.0", "old", 0.5, "direct"), ("1.0.0", "new", 0.95, "direct")]


def test_a_date_means_the_end_of_that_day(past):
    events = past.json("history")["events"]
    assert (
        eval_pipeline.history(as_of=datetime.date.fromisoformat(events[-1]["at"][:10]), project=past.root).to_dict()[
            "events"
        ]
        == events
    )
    found = past.json("history", "--as-of", "2001-01-01")
    assert (found["active"], found["baseline"], found["events"], found["rows"]) == (None, None, [], [])
    assert "not a date" in past.refused("history", "--as-of", "last week")


def test_a_case_shows_its_labels_their_people_and_what_used_them(suite):
    release(suite, "qa@1.0.0/new", "stale", "--reject", "--reason", "it has the old label")
    before = {
        version: [r for (r,) in query(suite, f"SELECT run FROM runs WHERE version = '{version}' ORDER BY created_at")]
        for version in ("1.0.0", "1.1.0")
    }
    inside, _ = (run(suite, "qa", "new", "--slice", f"topic={topic}")["run"] for topic in "ab")
    suite.json("drop", "qa", "c0000", "--reason", "ambiguous")
    suite.freeze("correction")
    keys = ("version", "until", "change", "reference", "author", "reviewers", "reason", "runs", "releases")
    assert [[label[key] for key in keys] for label in suite.json("history", "--case", "c0000")["rows"]] == [
        ["1.0.0", "1.1.0", "added", "yes", "author", [], "a test", before["1.0.0"], ["first", "stale"]],
        [
            *("1.1.0", "2.0.0", "relabelled", "no", "author", ["reviewer"], "c0000 was mislabelled"),
            *([*before["1.1.0"], inside], ["second", "refused", "waived"]),
        ],
        ["2.0.0", None, "removed", None, "author", [], "ambiguous", [], []],
    ]
    assert "c0000, 1.1.0 until 2.0.0: relabelled" in suite.cli("history", "--case", "c0000").out
    assert "no version" in suite.refused("history", "--case", "c9").lower()


def test_a_case_in_a_fresh_clone_and_at_an_earlier_moment(suite):
    expected, moment = suite.json("history", "--case", "c0000"), suite.json("history")["events"][2]["at"]
    shutil.rmtree(suite.root / ".eval-pipeline")
    assert suite.json("history", "--case", "c0000") == expected
    assert suite.json("history", "--case", "c0000", "--as-of", moment)["rows"] == [
        expected["rows"][0] | {"until": None}
    ]


def test_show_finds_each_kind_of_record(past):
    record = past.json("show", "second")["record"]
    activation, candidate = record["activation"], record["candidate"]["run"]["id"]
    kinds = {
        "qa@1.0.0": "snapshot",
        "qa/second": "release",
        candidate: "run",
        "qa@1.1.0/new": "run",
        activation["bridge"]: "bridge",
        activation["id"][:8]: "activation",
        str(next(past.folder.glob("decisions/exception-*"))): "exception",
    }
    assert {name: past.json("show", name)["kind"] for name in kinds} == kinds
    assert all(past.cli("show", name).out for name in kinds)
    assert row(past.json("show", "qa@1.0.0/old")["record"])["estimate"] == 0.5
    assert "second: RELEASED" in past.cli("show", "second").out
    assert "Nothing is called" in past.refused("show", "third")


def test_runs_of_different_suites_are_never_comparable(repo):
    repo.draft(cases(4))
    repo.record(model=answers(4))
    shutil.copytree(repo.folder, repo.folder.with_name("twin"))
    frozen = [repo.json("freeze", name, "--reason", "r", "--by", "author") for name in ("qa", "twin")]
    assert frozen[0]["fingerprint"] == frozen[1]["fingerprint"]
    one, other = (run(repo, name, "model")["run"] for name in ("qa", "twin"))
    for command in (
        ("compare", one, other),
        ("compare", "qa@1.0.0/model", "twin@1.0.0/model"),
        ("bridge", "qa@1.0.0", "twin@1.0.0"),
        ("diff", "qa@1.0.0", "twin@1.0.0"),
    ):
        assert "never comparable" in repo.refused(*command)
    bless(repo, one)
    assert "twin has no baseline" in repo.refused("gate", other)
    assert [r["run"] for r in repo.json("history", "twin")["rows"]] == [other]
    assert "qa, twin" in repo.refused("history")
