"""`cases`, the failures that end a run, and the question and reasons of a flip."""

import csv
import re
import shlex

import pytest
from rich.cells import cell_len

import eval_pipeline as ep
from tests.support.endpoint import chat, echo_cases
from tests.support.gating import bless, clone
from tests.support.measuring import answers, cases, freeze, run
from tests.support.repo import make_repo

LONG = "It starts here. " + "Then it goes on, 日本語も, at length.\n" * 200 + "So: no \x1b[2J"
GRADERS = {"correct": {"kind": "exact"}, "polite": {"kind": "contains", "reference": "word"}}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """`old` fails c0000 and c0001. `new` fails c0001 to c0003 and has no output for c0005. 1.1.0 relabels c0001."""
    repo = make_repo(tmp_path_factory.mktemp("cases"))
    rows = cases(6, word="e", topic=lambda n: "ab"[n % 2])
    settings = {"graders": GRADERS, "slices": {"topic": {"by": "topic"}}}
    repo.draft(rows, **settings)
    wrapped = {"c0002": {"text": "=maybe", "contexts": ["a passage"]}, "c0003": LONG}
    repo.record(old=answers(6, wrong=[0, 1]), new=answers(5, wrong=[1]) | wrapped)
    freeze(repo)
    run(repo, "qa", "old")
    repo.printed = repo.cli("run", "qa", "--system", "new").out
    bless(repo)
    rows[1]["reference"] = "no"
    repo.draft(
        [*rows[:4], rows[5]], **settings | {"graders": {"right": GRADERS["correct"], "polite": GRADERS["polite"]}}
    )
    repo.later = freeze(repo)
    run(repo, repo.later, "old", "--reuse")
    return repo


def listed(repo, *arguments, keys=("id",)):
    rows = repo.json("cases", *arguments)["rows"]
    return [row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys) for row in rows]


def test_failures_have_the_answer_the_reference_that_was_read_and_the_reason(suite):
    keys = ("id", "metric", "input", "reference", "output", "score", "status", "reason")
    assert listed(suite, "qa/new", "--failed", "--slice", "topic=a", keys=keys) == [
        ("c0002", "correct", "question 2", "yes", "=maybe", 0, "scored", 'read "=maybe"; expected "yes"')
    ]
    assert listed(suite, "qa/new", "--failed", "--metric", "polite", keys=("id", "reference")) == [("c0001", "e")]
    assert listed(suite, "qa/new", "--id", "c0003", keys=("output",)) == [LONG, LONG]
    one = ("qa/new", "--metric", "correct")
    assert listed(suite, *one, "--unscored", keys=("id", "score", "status")) == [("c0005", None, "missing")]
    assert listed(suite, *one, "--unscored", "--failed") == ["c0001", "c0002", "c0003", "c0005"]
    assert "unknown score in 1 case" in suite.cli("cases", *one, "--failed").out
    limited = suite.json("cases", *one, "--limit", 2)
    assert (limited["count"], len(limited["rows"])) == (6, 2)


def test_a_run_ends_with_its_first_failures_and_the_command_for_the_rest(suite):
    ending = suite.printed.partition("4 failures, the first 3")[2]
    assert re.findall(r"question \d", ending) == ["question 1", "question 2", "question 3"]
    assert suite.json(*shlex.split(ending.rpartition("eval-pipeline ")[2]))["count"] == 4


def test_two_runs_side_by_side_put_regressions_first(suite):
    keys = ("id", "direction", "baseline_output", "baseline_score", "score")
    assert listed(suite, "qa/@baseline", "qa/new", "--flipped", "--metric", "correct", keys=keys) == [
        ("c0002", "regressed", "yes", 1, 0),
        ("c0003", "regressed", "yes", 1, 0),
        ("c0000", "improved", "no", 0, 1),
    ]


def test_across_versions_each_side_has_its_own_reference_score_and_reason(suite):
    sides = "qa@1.0.0/old", f"{suite.later}/old"
    keys = ("id", "metric", "baseline_reference", "reference", "baseline_reason", "reason", "direction")
    assert listed(suite, *sides, "--flipped", keys=keys) == [
        ("c0001", "right", "yes", "no", 'read "no"; expected "yes"', 'read "no"; expected "no"', "improved")
    ]
    dropped = listed(suite, *sides, "--id", "c0004", "--metric", "right", keys=("input", "baseline_score", "status"))
    assert dropped == [("question 4", 1, None)]
    assert re.search(r"1\.0\.0: +\d\.\d\.0:\n reference +yes +no\n", suite.cli("cases", *sides, "--flipped").out)


def test_a_clone_shows_the_baselines_scores_without_its_answers(suite):
    other = clone(suite)
    keys = ("id", "score", "output")
    assert listed(other, "qa/@baseline", "--failed", "--metric", "correct", keys=keys) == [
        ("c0000", 0, None),
        ("c0001", 0, None),
    ]
    assert re.search(r"answer +\(not stored here\)\n", other.cli("cases", "qa/@baseline", "--failed").out)
    other.cli("run", "qa@1.0.0", "--system", "new")
    sides = ("cases", "qa/@baseline", "qa@1.0.0/new")
    assert re.search(r"answer +\(not stored here\) +yes\n", other.cli(*sides, "--flipped").out)
    assert "not stored here" not in suite.cli(*sides).out  # not even for the output that is missing


def test_long_texts_fit_80_columns_and_keep_both_ends(suite, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    for options, most_lines in ((["--flipped", "--slice", "topic=b"], 30), (["--id", "c0003"], 500)):
        printed = suite.cli("cases", "qa/old", "qa/new", "--metric", "correct", *options).out
        lines = re.sub("\x1b\\[[0-9;]*m", "", printed).splitlines()
        assert max(map(cell_len, lines)) <= 80 and len(lines) < most_lines
        assert "It starts here." in printed and r"\x1b[2J" in printed and "\x1b[2J" not in printed
    assert printed.count("Then it goes on,") == 200


def test_a_sheet_and_a_frame_have_the_rows(suite, tmp_path):
    suite.json("cases", "qa/new", "--failed", "--metric", "correct", "--out", sheet := tmp_path / "failed.csv")
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        assert [row["output"] for row in csv.DictReader(file)] == ["no", "'=maybe", LONG]
    assert "exists already" in suite.refused("cases", "qa/new", "--out", sheet)
    frame = ep.cases("qa/new", failed=True, metric="correct", project=suite.root).to_pandas()
    assert frame.output.tolist() == ["no", "=maybe", LONG]
    assert list(ep.cases("qa/old", unscored=True, project=suite.root).to_pandas()) == list(frame)


def test_a_flip_has_its_question_its_reasons_and_the_graders_reference(suite):
    flips = {(flip["id"], flip["metric"]): flip for flip in suite.json("compare", "qa/old", "qa/new")["flips"]}
    reasons = [flips["c0002", "correct"][f"{side}_reason"] for side in ("baseline", "candidate")]
    assert reasons == ['read "yes"; expected "yes"', 'read "=maybe"; expected "yes"']
    assert flips["c0000", "polite"]["reference"] == "e"
    for command in (("compare", "qa/old", "qa/new"), ("gate", "qa/new")):
        printed = suite.cli(*command).out
        assert "question 2" in printed and reasons[1] in printed and "a passage" not in printed


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["qa"], "qa/new"),
        (["qa/new", "--flipped"], "qa/@baseline qa/new"),
        (["qa/old", "qa/@baseline"], "same run"),
        (["qa/new", "--metric", "corect"], "'correct'"),
        (["qa/new", "--slice", "topic=c"], "no slice"),
        (["qa/new", "--id", "c9"], "no case c9"),
        (["qa/new", "--out", "rows.txt"], ".xlsx"),
        (["qa/new", "--suspect"], "cases SUITE --suspect"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(suite, arguments, remedy):
    assert remedy in suite.refused("cases", *arguments)


def test_unstable_covers_repeats_and_further_draws_with_reasoning_and_stop_reason(repo, endpoint):
    def reply(call):
        times = sum(earlier.prompt == call.prompt for earlier in endpoint.calls)
        if (call.prompt, times) in (("q1", 2), ("q2", 3)):
            return chat("<think>hm</think>q", finish="length")
        return call.prompt

    endpoint.reply = reply
    repo.start(echo_cases(4, wrong=1), endpoint.system(concurrency=1), runner={"repeats": 2}, gate={"claim": "suite"})
    repo.run()
    assert listed(repo, "qa/s", "--unstable") == ["c00001"] * 2
    bless(repo, "qa/s", "--draws", 2, "--yes")
    rows = repo.json("cases", "qa/s", "--unstable")["rows"]
    assert [row["id"] for row in rows] == ["c00001"] * 4 + ["c00002"] * 4
    keys = ("id", "draw", "output", "reasoning", "stop_reason")
    assert [tuple(map(row.get, keys)) for row in rows if not row["score"]] == [
        ("c00001", 1, "q", "hm", "length"),
        ("c00002", 2, "q", "hm", "length"),
    ]
    printed = repo.cli("cases", "qa/s", "--unstable").out
    assert "draw 2, repeat" in printed and "stop reason: length" in printed


def test_diff_shows_the_changed_words(repo, judge):
    asked = "Long before anyone thought to ask, what was the capital city of {}?"
    rows = [{"input": asked.format("Austria"), "reference": "Vienna"}, {"input": "Two and two?", "reference": "five"}]
    repo.draft(rows, graders={"fair": judge.judge("Be kind: {{ reference }} {{ output }}")})
    repo.freeze()
    rows[0]["input"], rows[1]["reference"] = asked.format("Österreich"), "four"
    added = {"input": "Who wrote Emma?", "reference": "Austen"}
    repo.draft([*rows, added], graders={"fair": judge.judge("Be strict: {{ reference }} {{ output }}")})
    printed = repo.cli("diff", "qa", "qa@draft").out
    changed = "… what was the capital city of [-Austria?-]{+Österreich?+}", "Be [-kind:-]{+strict:+} {{"
    assert [t for t in (*changed, "Two and two?", "[-five-]{+four+}", "Who wrote Emma?") if t not in printed] == []
    edits = repo.json("diff", "qa", "qa@draft")["edits"]
    assert [edit["part"] for edit in edits] == ["prompt", "reference", "input", "id", "added"]
