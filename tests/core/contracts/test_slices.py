"""Slices, weights, families and the schema of a case."""

import subprocess
import sys

import pytest

from tests.support.drafts import cases, loaded, refusal, save, says
from tests.support.repo import row

COLUMNS = ("id", "input", "reference", "size", "cost", "urgent", "code", "Sales Region")
ROWS = [
    dict(zip(COLUMNS, values, strict=True))
    for values in [
        ("a", "x", "yes", 9, 0.5, True, "007", "north"),
        ("b", "y", "no", 10, 2.25, False, "7", "south"),
        ("c", "z", "no", 100, 1e-07, True, "07", ""),
    ]
]


def members(repo, name):
    return "".join(case for case, fields in loaded(repo).items() if name in fields["slices"])


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_conditions_mean_the_same_in_every_format(repo, suffix):
    expected = {
        "size > 9": "bc",
        "cost < 1": "ac",
        "urgent": "ac",
        "code = '007'": "a",
        "\"Sales Region\" = 'north'": "a",
        "sales_region IS NULL": "c",
        "reference = 'no' AND id != 'c'": "b",
    }
    save(repo, f"c.{suffix}", ROWS)
    slices = {f"s{number}": {"where": where} for number, where in enumerate(expected)}
    repo.draft(cases={"file": f"c.{suffix}"}, slices=slices | {"u": {"by": "urgent"}})
    found = loaded(repo)
    assert ["".join(case for case in found if name in found[case]["slices"]) for name in slices] == [*expected.values()]
    assert [found[case]["slices"][-1] for case in "abc"] == ["u=true", "u=false", "u=true"]


def test_a_slice_per_value_per_tag_and_for_empty_cells(repo):
    rows = cases(q0={"tags": ["x", "y", "x"]}, q1={"tags": ["y"], "topic": " a "}, q2={"tags": [], "topic": None})
    repo.draft(rows, slices={"t": {"by": "topic"}, "g": {"by": "tags", "where": "list_contains(tags, 'y')"}})
    assert [case["slices"] for case in loaded(repo).values()] == [
        ["g=x", "g=y", "t=a"],
        ["g=y", "t=a"],
        ["t=(empty)"],
        ["t=b"],
    ]


def test_numbers_with_exponents_compare_as_numbers(repo):
    repo.write("c.csv", "id,input,reference,size\na,x,y,1.5E+00\nb,x,y,1e+16\nc,x,y,2.0e1\n")
    repo.draft(cases={"file": "c.csv"}, slices={"big": {"where": "size > 3"}})
    assert members(repo, "big") == "bc"


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        ({"by": "topics"}, ["slices.s.by", "Did you mean 'topic'"]),
        ({"where": "subject = 'a'"}, ["slices.s.where", "topic"]),
        ({"where": "topic = "}, ["slices.s.where", "SQL condition"]),
        ({"where": "topic"}, ["not true or false"]),
        ({"where": "topic = 'z'"}, ["no case", "topic = 'z'"]),
        ({"where": "size > 1"}, ["cases.jsonl, row 3", "'n/a'", "plain number"]),
        ({"where": "topic = 'a'; SELECT 1"}, ["slices.s.where"]),
        ({"where": "EXISTS (FROM read_text('datasets/qa/suite.yaml'))"}, ["slices.s.where", "disabled"]),
    ],
)
def test_a_bad_slice_is_refused(repo, rule, parts):
    repo.draft(cases(q0={"size": 2}, q2={"size": "n/a"}), slices={"s": rule})
    says(refusal(repo), *parts)


@pytest.mark.parametrize(
    ("weights", "estimate"),
    [
        (None, 2 / 4),
        ({"by": "topic", "shares": "equal"}, (1 / 3 + 1) / 2),
        ({"by": "topic", "shares": {"a": 0.7, "b": 0.3}}, 0.7 / 3 + 0.3),
        ({"by": "topic", "shares": {"a": 7, "b": 3}}, 0.7 / 3 + 0.3),
        ({"column": "w"}, (1 + 2) / (1 + 2 + 3 + 4)),
    ],
)
def test_weights_give_the_weighted_mean(repo, weights, estimate):
    repo.draft([case | {"w": n + 1} for n, case in enumerate(cases(q3={"topic": "a"}))], weights=weights)
    repo.record(s={"q0": "ref 0", "q1": "ref 1", "q2": "no", "q3": "no"})
    assert row(repo.json("run", repo.freeze(), "--system", "s"))["estimate"] == pytest.approx(estimate)


@pytest.mark.parametrize("weight", [0, -1, None, "1,5", "inf", "heavy", True])
def test_a_bad_weight_is_refused(repo, weight):
    repo.draft(cases(2, q0={"w": 1}, q1={"w": weight}), weights={"column": "w"})
    says(refusal(repo), "cases.jsonl, row 2", "'w'", "above 0")


@pytest.mark.parametrize(("shares", "part"), [({"a": 1}, "also has topic b"), ({"a": 1, "b": 1, "c": 1}, "topic c")])
def test_shares_must_name_the_groups(repo, shares, part):
    repo.draft(cases(), weights={"by": "topic", "shares": shares})
    says(refusal(repo), "weights.shares", part)


def test_a_case_without_a_family_is_its_own(repo):
    rows = cases(q0={"chat": 5}, q1={"chat": "5 "}, q2={"chat": ""})
    repo.draft(rows, cases={"file": "cases.jsonl", "family": "chat"})
    assert [case["family"] for case in loaded(repo).values()] == ["5", "5", "q2", "q3"]


def test_a_reference_column_called_family_groups_nothing(repo):
    rows = [{"id": plant, "input": plant, "family": "Rosaceae"} for plant in ("apple", "pear")]
    repo.draft(rows, cases={"file": "cases.jsonl", "reference": "family"})
    assert [case["family"] for case in loaded(repo).values()] == ["apple", "pear"]


def test_the_schema_checks_each_row(repo):
    topic = {"$ref": "#/$defs/topic"}
    repo.write("s.json", {"required": ["topic"], "properties": {"topic": topic}, "$defs": {"topic": {"enum": [*"ab"]}}})
    repo.draft(cases(q2={"topic": "z"}), schema="s.json")
    says(refusal(repo), "cases.jsonl, row 3", "s.json", "$.topic")
    repo.draft(cases(q1={"topic": ""}), schema="s.json")
    says(refusal(repo), "row 2", "'topic' is a required property")
    repo.draft(cases(), schema="s.json")
    repo.freeze()
    assert (repo.folder / "v1.0.0/s.json").read_text() == (repo.folder / "s.json").read_text()


def test_a_condition_nested_past_the_limit_is_refused(repo):
    repo.draft([{"id": "a", "input": "q", "reference": "r"}], slices={"s": {"where": "[" * 1000 + "1" + "]" * 1000}})
    assert "nested over 100 deep" in repo.refused("status", "qa")


FORKS = """
import os, sys
import eval_pipeline

eval_pipeline.status("qa")
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_program_may_fork_after_a_condition_was_evaluated(repo):
    repo.draft(cases(4), slices={"first": {"where": "input < 'z'"}})
    assert subprocess.run([sys.executable, "-c", FORKS], cwd=repo.root, timeout=60).returncode == 0
