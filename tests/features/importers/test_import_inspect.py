"""Inspect's reducers, figures and metadata. logs/README.md has the scores behind `reducers.eval`."""

import itertools
import json
import zipfile

import pytest
from pytest import approx

from tests.support.logs import INSPECT, inspect_log, save, totals
from tests.support.repo import Repo, row


@pytest.fixture
def nowhere(tmp_path):
    return Repo(tmp_path)


def epochs(grid, reducer, figure=None, **sample):
    """A log with a string of letters per sample, one for each epoch. `?` is an epoch that ended in an error."""
    samples = [
        {"id": f"s{case}", "epoch": epoch, "input": f"q{case}", "target": "t", "output": {"completion": letter}}
        | ({"error": {"message": "down"}} if letter == "?" else {"scores": {"match": {"value": letter}}})
        | sample
        for case, letters in enumerate(grid)
        for epoch, letter in enumerate(letters, 1)
    ]
    config = {"epochs": len(grid[0]), "epochs_reducer": [reducer]}
    total = {"name": "match", "scorer": "match", "reducer": reducer, "metrics": {"accuracy": {"value": figure}}}
    spec = {"task": "qa", "model": "m", "config": config, "scorers": [{"name": "match"}]}
    return {"status": "success", "eval": spec, "plan": {}, "results": {"scores": [total]}, "samples": samples}


def compare(nowhere, old, new, status=0):
    paths = save(nowhere.root / "old.json", old), save(nowhere.root / "new.json", new)
    return nowhere.json("compare", *paths, status=status)


def test_every_reducer_gives_inspects_own_figure(nowhere):
    log = nowhere.json("compare", INSPECT / "reducers.eval", INSPECT / "reducers.eval")["logs"][0]
    found = {name.removeprefix("letter."): total for name, total in totals(log).items()}
    assert found.pop("majority")["unscored"] == 1  # Inspect drops the sample on which nothing has a majority
    by_hand = {"letter": 0.58, "median": 0.7, "mode": 0.6, "max": 0.8, "min": 0.2, "at_least_4": 0.4}
    by_hand |= {"at_least_3": 0.8, "pass_at_2": 0.66, "pass_k_2": 0.38, "last": 0.6}
    assert {name: total["estimate"] for name, total in found.items()} == approx(by_hand)
    assert all(total["agrees"] for total in found.values())


def test_without_the_logs_reductions_only_what_is_certain_is_worked_out(nowhere):
    path = save(nowhere.root / "bare.json", inspect_log("reducers"))
    log = nowhere.json("compare", path, path)["logs"][0]
    assert list(totals(log)) == ["letter", *(f"letter.{name}" for name in ("median", "mode", "majority", "max", "min"))]
    assert "does not show the results of its reducer 'last'" in log["notes"][-1]
    assert "which score passes" in log["notes"][0]


def test_a_fall_under_at_least_is_a_fall_and_fails_the_gate(repo):
    old = epochs(["CCCC", "CCCC", "CCCC", "IIII", "IIII"] * 10, "at_least_4", 0.6)
    new = epochs(["CCCI"] * 50, "at_least_4", 0.0)
    new["eval"]["model"] = "worse"
    found = row(compare(repo, old, new))
    assert (found["label"], found["baseline"], found["candidate"]) == ("direct", approx(0.6), 0)
    repo.json("import", "old.json", "new.json")
    repo.json("bless", "qa/m", "--reason", "in use", "--by", "author")
    assert repo.json("gate", "qa/worse", status=1)["verdict"] == "fail"


def test_another_reducer_is_another_ruler(nowhere):
    result = compare(nowhere, epochs(["CI"], "min", 0), epochs(["CI"], "max", 1), status=3)
    assert result["differs"][0]["detail"] == "'match' changed (reducer)"


@pytest.mark.parametrize("name", ["at_least_2", "pass_at_2", "pass_k_2", "max", "min", "median", "mode", "majority"])
def test_an_unknown_epoch_gives_a_score_only_if_it_could_not_change_it(name):
    from eval_pipeline.features.importers.inspect_totals import reducer_named

    reduce, settled = reducer_named(name, 4), 0
    for scores in itertools.product([0, 0.5, 1, None], repeat=4):
        if None in scores and (given := reduce(list(scores))) is not None:
            fillings = itertools.product(*([0, 0.5, 1] if score is None else [score] for score in scores))
            assert {reduce(list(filled)) for filled in fillings} == {given}
            settled += 1
    assert settled or name in ("max", "min")  # their result has no limit, since a log states no range


def test_an_epoch_that_failed_is_no_pass_although_inspect_passes_the_rest(nowhere):
    log = epochs(["CC?", "CCC"], "min", 1.0)
    reduced = [{"sample_id": case, "value": "C"} for case in ("s0", "s1")]
    log["reductions"] = [{"scorer": "match", "reducer": "min", "samples": reduced}]
    total = totals(compare(nowhere, log, log)["logs"][0])["match"]
    assert (total["estimate"], total["unscored"]) == (None, 1)


@pytest.mark.parametrize(
    "metrics",
    [
        {"macro_f1": {"value": 0.1}, "stderr": {"value": 0.5}},
        {"accuracy": {"value": 0.25, "params": {"to_float": "strict"}}},
    ],
)
def test_a_figure_that_is_no_mean_is_refused(nowhere, metrics):
    log = epochs(["C", "P", "I", "P"], "mean")
    log["results"]["scores"][0]["metrics"] = metrics
    path = save(nowhere.root / "log.json", log)
    assert "is not the mean of its scores" in nowhere.refused("compare", path, path)
    log["results"]["scores"][0]["metrics"] = metrics | {"share_right": {"value": 0.5}}
    assert totals(compare(nowhere, log, log)["logs"][0])["match"]["agrees"]


def scored_by(scorer, letters, options=None, **sample):
    log = json.loads(json.dumps(epochs(letters, "mean", **sample)).replace('"match"', f'"{scorer}"'))
    log["eval"]["scorers"][0]["options"] = options
    return log


@pytest.mark.parametrize(
    ("scorer", "target", "options", "status"),
    [
        ("match", "", None, 3),
        ("any_accepted", "", None, 3),
        ("any_accepted", "t", None, 3),
        ("model_graded_qa", "t", {"model": "j", "template": "{answer} in {accepted}?", "instructions": "C or I"}, 3),
        ("model_graded_qa", "t", {"model": "j", "template": "{answer} is {criterion}?", "instructions": "C or I"}, 0),
        ("match", "t", None, 0),
    ],
)
def test_metadata_that_a_scorer_can_read_belongs_to_the_ruler(repo, scorer, target, options, status):
    strict = scored_by(scorer, "CI", options, target=target, metadata={"accepted": ["a"]})
    loose = scored_by(scorer, "CC", options, target=target, metadata={"accepted": ["a", "b"]})
    compare(repo, strict, loose, status=status)
    assert len(repo.json("import", "old.json", "new.json")["versions"]) == (2 if status else 1)


def test_metadata_that_the_solver_wrote_is_the_systems(nowhere):
    with zipfile.ZipFile(INSPECT / "reducers.eval") as archive:
        log = inspect_log("reducers") | {"reductions": json.loads(archive.read("reductions.json"))}
    for sample in log["samples"]:
        sample["metadata"]["took"] = 0
    path = save(nowhere.root / "again.json", log)
    assert {found["label"] for found in nowhere.json("compare", INSPECT / "reducers.eval", path)["rows"]} == {"direct"}


def test_an_agent_that_says_the_same_after_other_steps_gave_another_output(repo):
    def agent(letter, command):
        calls = [{"function": "bash", "arguments": {"cmd": command}}]
        messages = [{"role": "assistant", "tool_calls": calls}, {"role": "assistant", "content": "Done"}]
        log = scored_by("tests_pass", letter * 3, output={"completion": "Done"}, messages=messages)
        return log | {"eval": log["eval"] | {"model": command}}

    assert row(compare(repo, agent("I", "ls"), agent("C", "make")))["label"] == "direct"
    repo.json("import", "old.json", "new.json")
    result = repo.json("compare", "qa/ls", "qa/make")
    output = result["flips"][0]["candidate_output"]
    assert (row(result)["label"], output["text"]) == ("direct", "Done")
    assert output["messages"][0]["tool_calls"][0]["function"] == {"name": "bash", "arguments": '{"cmd":"make"}'}
