"""The built-in graders. Each row is: settings, reference, output, and the score that a person would give."""

import json
import re

import numpy as np
import pytest

from eval_pipeline.core.common import cells
from eval_pipeline.core.graders.grader import Batch
from eval_pipeline.core.graders.grading import check_graders
from eval_pipeline.core.graders.kinds.text import Exact
from eval_pipeline.core.results.case_scores import SCORED, SYSTEM_ERROR
from tests.support.drafts import cases, draft, refusal, says
from tests.support.repo import row

UNUSABLE = "the system's own failure"
TOTAL = {"extract": "Total: (.*)"}
PERSON = {"schema": {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}}
FOUND = {"contexts": [{"id": "a"}, {"id": "x"}, {"id": "a"}, {"id": "y"}, {"id": "b"}]}
FIND, BOOK = {"name": "find", "arguments": {"city": "Rome"}}, {"name": "book", "arguments": {"n": 2}}

SCORES = {
    "exact": [
        ({}, "Paris", " Paris\n", 1),
        ({}, "Paris", "paris", 0),
        ({}, "Paris", "", 0),
        ({}, 4, "4", 1),
        ({}, "4", 4, 1),
        ({}, "007", "7", 0),
        ({}, ["a", "b"], "b", 1),
        ({}, ["a", ""], "", 0),
        ({}, "Paris", {"text": "Paris", "contexts": []}, 1),
        ({"normalize": True}, "The  U.S.A.", "usa", 1),
        ({"normalize": True}, "A", "", 0),
        ({"normalize": True}, "A", "(a)", 1),
        ({"normalize": ["case"]}, "Paris", "PARIS", 1),
        ({"normalize": ["case"]}, "Paris", "paris.", 0),
        (TOTAL, "5", "Total: 4\nTotal: 5\r\nDone", 1),
        (TOTAL, "4", "Total: 4\nTotal: 5", 0),
        (TOTAL, "5", "5", 0),
        ({"extract": r"\d+"}, "5", "4 or 5", 1),
        ({"select": "choices[0].label"}, "a", {"choices": [{"label": "a"}]}, 1),
        ({"select": "$.choices.0['label']"}, "a", '```json\n{"choices": [{"label": "a"}]}\n```', 1),
        ({"select": "label"}, "a", "a", UNUSABLE),
        ({"select": "[1]"}, "a", ["a"], UNUSABLE),
        ({"range": [1, 5]}, "a", "a", 5),
        ({"range": [1, 5]}, "a", "b", 1),
        ({"reference": "topic"}, "a", "the topic", 1),
    ],
    "contains": [
        ({}, "refund", "A refund, then.", 1),
        ({}, "refund", "Refund", 0),
        ({}, "a.c", "abc", 0),
        ({"normalize": True}, "refund", "REFUND!", 1),
        ({}, ["x", "y"], "y", 1),
        ({"match": "all"}, ["x", "y"], "y", 0),
        ({"match": "all", "value": ["x", "y"]}, None, "y x", 1),
        ({"value": "sorry", "better": "lower"}, None, "sorry", 1),
    ],
    "regex": [
        ({}, r"^\d{3}$", "123", 1),
        ({}, r"^\d{3}$", "1234", 0),
        ({"pattern": "(?i)ticket #[0-9]+"}, None, "See Ticket #4.", 1),
    ],
    "numeric": [
        ({}, 1234.5, "First 7, so $1,234.50.", 1),
        ({}, 7, "First 7, so 8", 0),
        ({}, 0, "none", 0),
        ({}, "3/4", "0.75", 1),
        ({}, "1e5", "100000", 1),
        ({}, 0.5, ".5", 1),
        ({}, 1e-07, 1e-07, 1),
        ({}, -5, "It is -$5", 1),
        ({}, -5, "\u22125", 1),
        ({}, 5, "It is \u20135", 0),
        ({}, -5, "3-5", 0),
        ({}, 15, "1,5", 0),
        ({}, 1, "1/0", 0),
        ({}, 1, "9" * 5000, 0),
        ({}, 2**53 + 1, str(2**53), 0),
        ({}, 0.75, r"$\boxed{\frac{3}{4}}$", 1),
        ({}, 4, r"\frac{3}{4}", 0),
        ({}, 12000, "12{,}000", 1),
        ({}, 12000, "12\u202f000", 1),
        ({"tolerance": 0.1}, 0.3, "0.4", 1),
        ({"tolerance": 0.1}, 0.3, "0.41", 0),
        ({"relative_tolerance": 0.01}, -200, "-202", 1),
        ({"relative_tolerance": 0.01}, -200, "-203", 0),
        ({"decimal": ","}, "1234,5", "1.234,50 €", 1),
        ({"decimal": ","}, "1,234", 1.234, 1),
        ({"decimal": ","}, "1234", 1.234, 0),
        (TOTAL, 5, "Total: 5\nPage 2", 1),
    ],
    "choice": [
        *(({}, "B", output, 1) for output in ("B", "b", "(B)", "**B**", "B. Paris", "B) A dog", "Answer: B")),
        ({}, "B", "The answer is A. No, the answer is **B**.", 1),
        ({}, "B", "The answer is B and I am sure", 1),
        ({}, "B", "The answer is B, and I'm sure", 1),
        ({}, "B", r"The final answer is $\boxed{B}$", 1),
        *(({}, "A", output, 0) for output in ("", "B", "A dog", "The answer is a dog", "A or B", "A.I. cannot say")),
        *(({}, "A", f"The answer is A{more}", 0) for more in ("/B", ", or B", " or B maybe", " and B.", ", B", "pple")),
        ({"choices": ["yes", "no"]}, "no", "No.", 1),
        ({"choices": ["yes", "no"]}, "no", "The answer is nothing", 0),
        ({"choices": ["1", "2", "10"]}, 1, "The answer is 10", 0),
        ({"choices": ["1", "2"]}, 1, "The answer is 1.5", 0),
    ],
    "token_f1": [
        ({}, "the cat sat", "A cat sat down here.", 2 * (2 / 4) * (2 / 2) / (2 / 4 + 2 / 2)),
        ({}, "go go", "go", 2 / 3),
        ({}, ["x y", "z"], "z", 1),
        ({}, "x", "", 0),
        ({"normalize": False}, "Cat", "cat", 0),
        ({"range": [0, 100]}, "x y", "x z", 50),
    ],
    "json_schema": [
        *((PERSON, None, output, 1) for output in ({"age": 3}, '{"age": 3}', '```json\n{"age": 3}\n```')),
        *((PERSON, None, output, 0) for output in ({"age": "3"}, {"age": True}, "Age 3", '{"age": 3', "[" * 50_000)),
        (PERSON, None, {"text": '{"age": 3}'}, 1),
        (PERSON, None, {"text": 'So:\n```json\n{"age": 3}\n```', "trace": 7}, 1),
        ({"schema": {"type": "object"}}, None, {"text": "prose", "contexts": [], "usage": {}}, 0),
        (PERSON | {"select": "who"}, None, 'So:\n```json\n{"who": {"age": 3}}\n```', 1),
        (PERSON, None, {"text": '{"age": 3}', "contexts": []}, 1),
        ({"schema": {"required": ["text"], "type": "object"}}, None, {"text": "hello"}, 1),
        ({"schema": {"type": "number"}}, None, "NaN", 0),
        ({"schema": {"const": {"$ref": "a value"}}}, None, {"$ref": "a value"}, 1),
    ],
    "json_fields": [
        ({}, {"a": 1, "b": "x"}, {"a": 1.0, "b": "y", "c": 0}, 0.5),
        ({}, '{"a": 1}', '{"a": 1}', 1),
        ({}, "{'a': None}", {"a": None}, 1),
        ({}, {"a": None}, {}, 0),
        ({}, {"a": [1]}, {"a": [True]}, 0),
        ({}, {"a": 1}, "prose", 0),
        ({}, {"a": 1}, [1], 0),
        ({}, [{"a": 1}, {"a": 2}], {"a": 2}, 1),
        ({"match": "all"}, {"a": 1, "b": 2}, {"a": 1}, 0),
        ({"fields": ["a.b"]}, {"a": {"b": 1, "c": 2}}, {"a": {"b": 1}}, 1),
    ],
    "evidence": [
        *(({}, ids, FOUND, 2 / 3) for ids in (["a", "b", "c"], "a; b, c", "[a, b, c]", "['a', 'b', 'c']")),
        ({"k": 3}, ["a", "b"], FOUND, 1 / 2),
        ({"measure": "precision"}, ["a", "b"], FOUND, 2 / 4),
        ({"measure": "precision"}, ["a"], {"contexts": []}, 0),
        ({"measure": "all"}, ["a", "c"], FOUND, 0),
        ({"measure": "any"}, ["a", "c"], FOUND, 1),
        ({}, 7, {"contexts": [7]}, 1),
        ({}, ["a"], "prose [a]", UNUSABLE),
        ({}, ["a"], {"contexts": [{"doc": "a"}]}, UNUSABLE),
        ({"of": "cited"}, ["a", "b"], {"text": "So [a].", **FOUND}, 1 / 2),
        ({"of": "cited"}, ["a", "b"], "[a] says so [x, b]", 1),
        ({"of": "cited"}, ["a"], {"text": "", "citations": ["a"]}, 1),
        ({"of": "cited"}, ["a"], "No source.", 0),
        ({"of": "cited"}, ["a"], 'So:\n```json\n{"citations": ["a"]}\n```', 1),
    ],
    "tool_calls": [
        ({}, [FIND, BOOK], {"text": "", "tool_calls": [BOOK, FIND]}, 1),
        ({"ordered": True}, [FIND, BOOK], [BOOK, FIND], 0),
        ({"ordered": True, "extra_calls": True}, [FIND, BOOK], [BOOK, FIND, BOOK], 1),
        ({}, [FIND], [FIND, BOOK], 0),
        ({"extra_calls": True}, [FIND, FIND], [FIND, BOOK], 0),
        ({}, ["find", FIND], [FIND, {"name": "find", "arguments": {}}], 1),
        ({}, "find, book", [FIND, BOOK], 1),
        ({}, FIND, json.dumps(FIND), 1),
        ({}, [FIND], [{"type": "function", "function": {"name": "find", "arguments": '{"city": "Rome"}'}}], 1),
        ({}, [FIND], [{"type": "text"}, {"type": "tool_use", "name": "find", "input": {"city": "Rome"}}], 1),
        ({}, [FIND], [{"name": "find", "arguments": '{"city": '}], 0),
        ({}, [{"name": "find", "parameters": {"city": "Oslo"}}], [FIND], 0),
        ({}, [BOOK], [{"name": "book", "arguments": {"n": 2, "m": 1}}], 0),
        ({"arguments": "subset"}, [BOOK], [{"name": "book", "arguments": {"n": 2, "m": 1}}], 1),
        ({"arguments": "ignore"}, [BOOK], ["book"], 1),
        ({}, [], "No tool is needed.", 1),
        ({}, [], [FIND], 0),
        ({}, [FIND], f"I will look.\n```json\n{json.dumps(FIND)}\n```", 1),
        ({}, [], 'Here she is:\n```json\n{"name": "Ada"}\n```', 1),
        ({}, [], json.dumps(FIND), 0),
    ],
}  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "settings", "reference", "output", "expected"),
    [pytest.param(kind, *line, id=f"{kind}-{n}") for kind in SCORES for n, line in enumerate(SCORES[kind])],
)
def test_score(repo, kind, settings, reference, output, expected):
    repo.draft([{"input": "x", "reference": reference, "topic": "the topic"}], graders={"g": {"kind": kind} | settings})
    contract = draft(repo)
    check_graders(contract)
    batch = Batch(contract, "g", contract.cases, np.arange(1), cells.encode([output]))
    grades = contract.spec.graders["g"].grade(batch, context=None)
    wanted = (SYSTEM_ERROR, 0) if expected is UNUSABLE else (SCORED, pytest.approx(expected))
    assert (grades.status[0], grades.score[0]) == wanted


@pytest.mark.parametrize(
    ("kind", "good", "bad", "part"),
    [
        ("numeric", 1, "many", "not one number"),
        ("numeric", 1, "1,5", "`decimal`"),
        ("numeric", 1, "1 or 2", "not one number"),
        ("choice", "A", 2, "`choices`"),
        ("regex", "a", "(", "regular expression"),
        ("regex", "a", "a{99999999999}", "regular expression"),
        ("json_fields", {"a": 1}, "a", "JSON object"),
        ("evidence", ["a"], '["a", "b"', "valid JSON"),
        ("evidence", ["a"], [{"doc": "a"}], "no 'id'"),
        ("tool_calls", [], [{"tool": "a"}], "{name, arguments}"),
        ("tool_calls", [], '[{"name": "a"', "valid JSON"),
        ("tool_calls", [], [{"name": "a", "params": {"n": 1}}], "'params'"),
    ],
)
def test_a_reference_that_could_never_be_scored_is_refused(repo, kind, good, bad, part):
    repo.draft(cases(2, q0={"reference": good}, q1={"reference": bad}), graders={"g": {"kind": kind}})
    says(refusal(repo), "cases.jsonl", "'g'", "reference of q1.", part)


@pytest.mark.parametrize(("better", "worst"), [("higher", 1), ("lower", 5)])
def test_an_unusable_output_takes_the_worst_score(repo, better, worst):
    repo.draft(cases(3), graders={"g": {"kind": "exact", "select": "a", "range": [1, 5], "better": better}})
    repo.record(s={"q0": {"a": "ref 0"}, "q1": {"a": "no"}, "q2": "prose"})
    found = row(repo.json("run", repo.freeze(), "--system", "s"))
    assert (found["estimate"], found["system_error"]) == (pytest.approx((5 + 1 + worst) / 3), 1)


def test_a_schema_file_is_frozen_with_its_grader(repo):
    repo.write("out.json", PERSON["schema"])
    repo.draft(cases(2), graders={"g": {"kind": "json_schema", "schema": "out.json"}})
    repo.record(s={"q0": {"age": 3}, "q1": {}})
    name = repo.freeze()
    repo.write("out.json", {})
    assert [row(repo.json("run", v, "--system", "s"))["estimate"] for v in (name, "qa@draft")] == [0.5, 1]


def test_a_new_revision_of_a_built_in_is_a_new_ruler(repo, monkeypatch):
    repo.draft(cases(1))
    repo.record(s={"q0": "x"})
    name = repo.freeze()
    monkeypatch.setattr(Exact, "revision", 2)
    assert repo.json("diff", name, "qa@draft")["components"] == ["grader:correct"]
    says(repo.json("run", name, "--system", "s", status=2)["error"], "revision 1", "freeze a new version")


def test_recorded_verdicts_are_frozen_and_belong_to_one_output(repo):
    file = repo.write("v.csv", "id,answer,verdict\nq0,x,Yes\nq0,y,no\nq1,x,3\nq1,x,3.0\nq1,y,\n")
    grader = {"kind": "recorded", "file": "v.csv", "output": "answer", "score": "verdict", "range": [1, 5]}
    repo.draft(cases(2), graders={"g": grader})
    repo.record(judged={"q0": " x\n", "q1": {"text": "x"}}, other={"q0": "y", "q1": "y"})
    name = repo.freeze()
    file.unlink()
    assert row(repo.json("run", name, "--system", "judged"))["estimate"] == (5 + 3) / 2
    found = row(repo.json("run", name, "--system", "other", status=4))
    assert [found[key] for key in ("estimate", "grader_error", "at_least", "at_most")] == [None, 1, 1, (1 + 5) / 2]


def test_a_recorded_verdict_on_an_output_with_reasoning_is_found(repo):
    repo.write("v.jsonl", [{"id": "q0", "output": "<think>hm</think> x", "score": 1}])
    repo.draft(cases(1), graders={"g": {"kind": "recorded", "file": "v.jsonl"}})
    repo.record(s={"q0": "<think>hm</think> x"})
    assert row(repo.json("run", "qa@draft", "--system", "s"))["estimate"] == 1


def test_recorded_verdicts_join_on_the_input(repo):
    repo.write("v.tsv", "question\toutput\tscore\nin 0\tx\tpass\nin 1\tx\t0.5\n")
    repo.draft(cases(2), graders={"g": {"kind": "recorded", "file": "v.tsv", "input": "question"}})
    repo.record(s={"q0": "x", "q1": "x"})
    assert row(repo.json("run", repo.freeze(), "--system", "s"))["estimate"] == 0.75


@pytest.mark.parametrize(
    ("lines", "parts"),
    [
        *((f"q0,x,{score}", ["row 2", "not a score", "graders.g.range"]) for score in ("maybe", "inf", "2", '"2,5"')),
        ("q0,x,yes\nq0,x,no", ["row 2 and row 3", "differently"]),
        *((f"q0,x,{nothing}", ["empty in every row"]) for nothing in ("", "NaN")),
        (",x,1", ["row 2", "'id' is empty"]),
    ],
)
def test_bad_verdicts_are_refused(repo, lines, parts):
    repo.write("v.csv", f"id,output,score\n{lines}\n")
    repo.draft(cases(1), graders={"g": {"kind": "recorded", "file": "v.csv"}})
    says(refusal(repo), "v.csv", *parts)


def test_normalised_exact_match_reproduces_nq301(repo, public_data):
    source = public_data / "nq301-graders"
    table = re.findall(r"^\| (NQ\S+) \| (\S+) \| (\d+) \(", (source / "SOURCE.md").read_text(), re.MULTILINE)
    assert len(table) == 12

    def answers(system):
        return list(map(json.loads, (source / f"model_outputs/{system}.jsonl").read_text().splitlines()))

    judged = {case["question"] for case in answers("NQ301_text-davinci-003_zeroshot")}
    for system, whole, correct in table:
        # Each file carries the gold answers that it was scored against; of a listed prediction the first counts.
        rows = [
            case | {"judged": case["question"] in judged, "prediction": p[0] if isinstance(p, list) else p}
            for case in answers(system)
            for p in [case["prediction"]]
        ]
        repo.draft(
            rows,
            cases={"file": "cases.jsonl", "input": "question", "reference": "answer"},
            graders={"em": {"kind": "exact", "normalize": "squad"}},
            slices={"nq301": {"by": "judged"}},
        )
        recorded = {"kind": "recorded", "file": "cases.jsonl", "input": "question", "output": "prediction"}
        repo.write("systems.yaml", {"s": recorded})
        result = repo.json("run", "qa@draft", "--system", "s")
        subset = row(result, "nq301=true")
        assert (subset["n"], subset["estimate"]) == (301, pytest.approx(int(correct) / 301)), system
        if whole != "-":
            # SQuAD's rule shrinks the gold answer "*" to nothing, and so passes an empty prediction. Ours does not.
            lucky = sum(case["prediction"] == "" and "*" in case["answer"] for case in rows)
            assert lucky <= 1
            percent = 100 * (row(result)["estimate"] + lucky / 3610)
            assert (row(result)["n"], f"{percent:.1f}") == (3610, whole), system
