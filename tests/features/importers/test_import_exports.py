"""Exports in the shapes that Braintrust, Langfuse and LangSmith write, read with the mappings of the guide."""

import csv
import json

import pytest
from pytest import approx

from tests.support.logs import save, totals
from tests.support.pages import blocks, text_of
from tests.support.repo import row


def mapping(repo, tool):
    (text,) = [block for block in blocks(text_of("docs/guides/importing.md"), "yaml") if f"tool: {tool}" in block]
    (path := repo.root / "mapping.yaml").write_text(text)
    return "--mapping", path


def sheet(path, rows, cell):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for one in rows for name in one)))
        writer.writeheader()
        writer.writerows({name: cell(value) for name, value in one.items()} for one in rows)
    return path


def as_json(value):
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def summary(repo, path, tool):
    (log,) = repo.json("import", path, *mapping(repo, tool))["rows"]
    total = totals(log)["correct"]
    return log["version"], log["cases"], log["repeats"], total["estimate"], total["unscored"]


def spans(case, score, **root):
    """The three that `Eval` logs for a case. A trace's id is no span's."""
    shared = {"root_span_id": f"trace{case}", "created": "2026-03-01T10:00:00Z", "scores": None, "error": None}
    shared["metrics"] = {"start": 1772359200, "end": 1772359201}
    asked, child = {"question": f"q{case}"}, shared | {"span_parents": [f"eval{case}"]}
    return [
        child
        | {"span_id": f"score{case}", "input": {"output": "x"}, "output": {"score": score}}
        | {"scores": {"correct": score}},
        child | {"span_id": f"task{case}", "input": asked, "output": "x"},
        shared
        | {"span_id": f"eval{case}", "span_parents": None, "input": asked, "output": "x", "expected": "x"}
        | root,
    ]


def test_braintrusts_spans_are_one_result_each_in_any_format(repo):
    rows = [span for case in range(6) for span in spans(case, int(case < 4))]
    for path in save(repo.root / "run.jsonl", rows), sheet(repo.root / "run.csv", rows, as_json):
        assert summary(repo, path, "braintrust") == ("1.0.0", 6, 1, approx(4 / 6), 0)
    assert "0 root spans" in repo.refused(
        "import", save(repo.root / "cut.json", rows[:-1]), *mapping(repo, "braintrust")
    )


def test_the_zero_that_braintrust_gives_a_failure_is_no_fail(repo):
    zero = {"scores": {"correct": 0}}
    rows = spans(0, 1) + spans(1, None, error="timed out", **zero)
    rows += spans(2, None, metadata={"scorer_errors": {"correct": "a traceback"}}, **zero)
    assert summary(repo, save(repo.root / "run.json", rows), "braintrust") == ("1.0.0", 3, 1, None, 2)


def test_a_mapping_measures_the_task_and_not_its_scorers(repo):
    score, task, root = spans(0, 1, metrics={"start": 1772359200, "end": 1772359209})
    task |= {"span_attributes": {"type": "task"}, "metrics": {"start": 1772359200.5, "end": 1772359202}}
    calls = [
        task | {"span_id": f"llm{n}", "span_parents": [parent], "span_attributes": None, "metrics": {"tokens": 10**n}}
        for n, parent in enumerate(["task0", "llm0", "score0"])
    ]
    columns = {"input": "input", "output": "output", "scores": {"correct": "scores.correct"}}
    figures = {"start": "metrics.start", "end": "metrics.end", "input_tokens": "metrics.tokens"}
    path = sheet(repo.root / "run.csv", [score, *calls, task, root], as_json)
    for given in (columns, columns | {"measurements": figures}):  # the second import adds to the first
        repo.json("import", path, "--mapping", save(repo.root / "mapping.yaml", given))
    assert repo.sql("SELECT seconds, input_tokens FROM outputs WHERE seconds > 0") == [(1.5, 11)]


def test_mapped_measurements_are_converted_and_checked(repo):
    rows = [{"q": "a", "out": "x", "ok": 1, "ms": "250", "paid": 0.5}, {"q": "b", "out": "x", "ok": 1, "ms": ""}]

    def arguments(**figures):
        columns = {"input": "q", "output": "out", "scores": {"ok": "ok"}, "measurements": figures}
        return "import", save(repo.root / "run.jsonl", rows), "--mapping", save(repo.root / "mapping.yaml", columns)

    assert "'0.5' is not a whole number" in repo.refused(*arguments(turns="paid"))
    assert "both `start` and `end`" in repo.refused(*arguments(start="ms"))
    repo.json(*arguments(milliseconds="ms", cost="paid"))
    assert repo.sql("SELECT seconds, cost FROM outputs ORDER BY 1") == [(0.25, 0.5), (None, None)]


def traces(scores):
    about = {"timestamp": "2026-03-01T10:00:00.000Z", "metadata": {"experiment_run_name": "small"}}
    return [
        about | {"input": json.dumps({"question": f'q"{case}'}), "output": f"a{case}", "correct": given}
        for case, given in enumerate(scores)
    ]


def test_langfuses_lists_of_scores_and_encoded_cells(repo):
    rows = traces([[1], [0], [1, 0], ["True"]])
    everything_encoded = sheet(repo.root / "old.csv", rows, lambda value: json.dumps("" if value is None else value))
    for path in save(repo.root / "run.jsonl", rows), sheet(repo.root / "new.csv", rows, as_json), everything_encoded:
        assert summary(repo, path, "langfuse") == ("1.0.0", 4, 1, approx(2.5 / 4), 0)
    assert repo.sql("SELECT system, strftime(drawn_at, '%Y') FROM runs") == [("small", "2026")]
    assert summary(repo, save(repo.root / "gaps.json", traces([[1], [], None, [0]])), "langfuse")[3:] == (None, 2)


def test_the_scores_of_several_metrics_are_never_averaged(repo):
    rows = [{"q": "a", "out": "x", "scores": [{"name": "right", "value": 0}, {"name": "polite", "value": 1}]}]
    columns = save(repo.root / "mapping.yaml", {"input": "q", "output": "out", "scores": {"right": "scores.value"}})
    assert "every item" in repo.refused("import", save(repo.root / "run.jsonl", rows), "--mapping", columns)


def repetitions(*rounds):
    return [
        {"inputs.question": f"q{case}", "outputs.answer": f"a{digit}", "error": None, "reference.answer": "a1"}
        | {"feedback.correct": digit == "1", "example_id": f"example-{case}", "id": f"run-{number}-{case}"}
        for number, digits in enumerate(rounds)
        for case, digit in enumerate(digits)
    ]


def test_langsmiths_repetitions_are_repeats(repo):
    old = sheet(repo.root / "old.csv", repetitions("1100", "1000", "1100"), lambda value: value)
    assert summary(repo, old, "langsmith") == ("1.0.0", 4, 3, approx(5 / 12), 0)
    new = save(repo.root / "new.jsonl", repetitions("1110", "1110", "1111"))
    found = row(repo.json("compare", old, new, *mapping(repo, "langsmith")))
    assert (found["label"], found["n"], found["delta"]) == ("direct", 4, approx(5 / 12))
    cut = save(repo.root / "cut.jsonl", repetitions("1111", "1111", "111"))
    assert summary(repo, cut, "langsmith") == ("1.0.0", 4, 3, None, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([one | {"experiment": one["id"][:5]} for one in repetitions("11", "00")], "each value of 'experiment'"),
        (repetitions("111", "1"), "row 1 and row 4 both answer 'example-0'"),
        ([one | {"example_id": "same"} for one in repetitions("11")], "differ in input or reference"),
    ],
)
def test_rows_that_are_no_repeats_are_refused(repo, rows, message):
    assert message in repo.refused("import", save(repo.root / "run.jsonl", rows), *mapping(repo, "langsmith"))
