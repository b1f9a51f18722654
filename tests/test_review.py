"""Sheets out to people and back, the `review` grader, and `estimate`. The labels here are made up."""

import csv
import shutil
import subprocess

import openpyxl
import pytest
from pytest import approx

from tests.conftest import row
from tests.gating import bless, releasing
from tests.measuring import bridge, cases

REVIEW = {"good": {"kind": "review", "rubric": "rubric.md", "choices": {"fine": 1, "poor": 0}}}


def start(repo, outputs, graders=REVIEW, status=4, **settings):
    repo.write("rubric.md", "An answer is fine if it is polite.")
    repo.draft(
        cases(len(outputs), topic=lambda n: n % 4), graders=graders, slices={"topic": {"by": "topic"}}, **settings
    )
    repo.freeze()
    repo.record(s={f"c{n:04}": output for n, output in enumerate(outputs)})
    return repo.run(status=status)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(repo, sheet, name, label, **columns):
    """A copy of a sheet with `label(number)` in each row."""
    rows = [r | {"label": label(int(r["input"].split()[-1]))} | columns for r in rows_of(repo.root / sheet)]
    return repo.write(f"../../{name}.csv", rows)


def export(repo, name, *options, run="qa/s"):
    return repo.json("review", "export", run, "--out", name, *options)


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_a_sheet_sorted_edited_and_saved_by_libreoffice_comes_back_right(repo, tmp_path):
    outputs = [
        "=1+1",
        '=HYPERLINK("x")',
        "-5",
        "@home",
        "007",
        "3/4",
        "TRUE",
        "1e5",
        'two\nlines, "quoted"',
        "Grüße 你好",
        "",
        "x" * 40_000,
    ]
    start(repo, outputs)
    for name in ("sheet.xlsx", "sheet.csv"):
        export(repo, name, "--unjudged")
    # A macro has LibreOffice itself sort the rows, type the labels and save the file.
    profile = tmp_path / "profile"
    office = ["soffice", f"-env:UserInstallation={profile.as_uri()}", "--headless"]
    subprocess.run([*office, "--terminate_after_init"], check=True, capture_output=True)
    (profile / "user/basic/Standard/Module1.xba").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1" script:language="StarBasic">
Sub Edit(url, filter, options, who)
  Dim p(2) As New com.sun.star.beans.PropertyValue, by(0) As New com.sun.star.table.TableSortField
  Dim order(0) As New com.sun.star.beans.PropertyValue
  p(0).Name = "Hidden" : p(0).Value = True : p(1).Name = "FilterName" : p(1).Value = filter
  p(2).Name = "FilterOptions" : p(2).Value = options
  book = StarDesktop.loadComponentFromURL(url, "_blank", 0, p())
  page = book.Sheets(0)
  order(0).Name = "SortFields" : order(0).Value = by()
  page.getCellRangeByName("A2:H13").sort(order())
  For n = 1 To 12
    page.getCellByPosition(3, n).String = IIf(Val(Mid(page.getCellByPosition(0, n).String, 10)) Mod 3, "Fine", "poor")
  Next
  page.getCellByPosition(5, 1).String = who
  book.storeToURL(Replace(url, "sheet.", "back."), p())
  book.close(True)
End Sub
Sub Main
  Edit("{(repo.root / "sheet.xlsx").as_uri()}", "Calc MS Excel 2007 XML", "", "first")
  Edit("{(repo.root / "sheet.csv").as_uri()}", "Text - txt - csv (StarCalc)", "44,34,76", "second")
End Sub
</script:module>""")
    subprocess.run([*office, "macro:///Standard.Module1.Main"], check=True, capture_output=True, timeout=120)

    book = openpyxl.load_workbook(repo.root / "back.xlsx")
    shown = {line[0].value: line[2] for line in book["rows"].iter_rows(min_row=2)}
    assert list(shown) == sorted(shown, reverse=True) and "polite" in str(list(book["notes"].values))
    assert [(shown[f"question {n}"].value, shown[f"question {n}"].data_type) for n in range(8)] == [
        (o, "s") for o in outputs[:8]
    ]
    assert {r["input"]: r["output"] for r in rows_of(repo.root / "back.csv")}["question 0"] == "'=1+1"
    result = repo.json("review", "import", "back.xlsx", "back.csv")
    assert (result["added"], result["rows"][0]["annotators"], result["rows"][0]["people"]["alpha"]) == (
        24,
        ["first", "second"],
        1,
    )
    scores = repo.sql(f"SELECT score FROM grades WHERE run = '{result['runs'][0]['run']}' ORDER BY case_id")
    assert scores == [(int(n % 3 > 0),) for n in range(12)]


def test_several_people_a_dispute_its_adjudication_and_a_correction(repo):
    first = start(repo, [f"answer {n}" for n in range(8)], {"good": REVIEW["good"] | {"reviewers": 2}})
    assert row(first)["grader_error"] == 8 and "review export" in first["problems"][0]["reason"]
    export(repo, "sheet.csv", "--unjudged")
    assert "exists already" in repo.refused("review", "export", "qa/s", "--out", "sheet.csv")
    one, other = (
        fill(repo, "sheet.csv", "one", lambda n: "fine"),
        fill(repo, "sheet.csv", "other", lambda n: "fine" if n > 1 else "poor", reason="rude"),
    )
    assert "names no annotator" in repo.refused("review", "import", one, other)
    assert row(repo.json("review", "import", one, "--by", "a", "--qualification", "trained")["runs"][0])["scored"] == 0
    both = repo.json("review", "import", other, "--by", "b")
    assert (row(both["runs"][0])["scored"], both["rows"][0]["undecided"]) == (6, 2)
    again = repo.json("review", "import", other, "--by", "B")
    assert (again["added"], again["unchanged"], again["runs"][0]["run"]) == (0, 8, both["runs"][0]["run"])

    repo.json("review", "adjudicate", "qa/s", "--out", "disputes.csv")
    assert [r["people said"] for r in rows_of(repo.root / "disputes.csv")] == ["a: fine\nb: poor (rude)"] * 2
    settled = repo.json("review", "import", fill(repo, "disputes.csv", "ruling", lambda n: n), "--by", "lead")
    assert row(settled["runs"][0])["estimate"] == 7 / 8
    mended = repo.json("review", "import", fill(repo, "disputes.csv", "ruling", lambda n: "poor"), "--by", "lead")
    assert (mended["corrected"], mended["rows"][0]["labels"], row(mended["runs"][0])["estimate"]) == (1, 19, 6 / 8)
    assert row(repo.json("show", settled["runs"][0]["run"])["record"])["estimate"] == 7 / 8

    repo.json("review", "collect", "qa", "--out", "datasets/qa/labels.jsonl")
    repo.draft(
        graders={"good": {"kind": "contains", "value": "answer"}}, calibration={"good": {"file": "labels.jsonl"}}
    )
    found = row(repo.json("calibrate", "qa@draft"))
    assert (found["n"], found["agreement"], found["people"]["disputed"]) == (8, 6 / 8, 2)
    assert repo.json("verify")["ok"]


def test_a_verdict_holds_only_for_its_input_reference_output_and_rubric(repo):
    start(repo, ["a", "b", "c", "d"])
    export(repo, "sheet.csv", "--unjudged")
    repo.json("review", "import", fill(repo, "sheet.csv", "back", lambda n: "fine"), "--by", "a")
    repo.record(s={"c0000": "a", "c0001": "other", "c0002": "c", "c0003": "d"})
    rows = cases(4)
    repo.draft([*rows[:2], rows[2] | {"reference": "no"}, rows[3]], graders=REVIEW)
    assert repo.run(suite="qa@draft", status=4)["problems"][0]["ids"] == ["c0001", "c0002"]
    repo.write("rubric.md", "An answer is fine if it is short.")
    assert row(repo.run(suite="qa@draft", status=4))["scored"] == 0


def test_a_sheet_whose_rows_were_scrambled_or_miswritten_changes_nothing(repo):
    start(repo, ["alpha", "beta", "gamma"])
    export(repo, "sheet.csv", "--unjudged")
    rows = [r | {"label": "fine"} for r in rows_of(repo.root / "sheet.csv")]
    for fault, words in (
        ({"item": rows[0]["item"]}, "sorted without"),
        ({"label": "so-so"}, "fine, poor"),
        ({"item": ""}, "'item'"),
    ):
        message = repo.refused(
            "review", "import", repo.write("../../back.csv", [*rows[:2], rows[2] | fault]), "--by", "a"
        )
        assert words in message and "row 4" in message


def test_a_blind_stratified_sample_corrects_the_graders_score(repo):
    # The grader passes 300 of 400, and people would pass only the 200 that say "right".
    outputs = ["no" if n % 16 < 4 else "yes, wrong" if n % 16 < 8 else "yes, right" for n in range(400)]
    start(repo, outputs, {"ok": {"kind": "contains"}}, status=0)
    assert "review export" in repo.refused("estimate", "qa/s")
    export(repo, "sheet.csv", "--sample", 80)
    sampled = rows_of(repo.root / "sheet.csv")
    assert list(sampled[0]) == ["input", "reference", "output", "label", "reason", "annotator", "item", "notes"]
    numbers = [int(r["input"].split()[-1]) for r in sampled]
    assert numbers != sorted(numbers)
    assert [sum(n % 4 == topic and n % 16 < 4 for n in numbers) for topic in range(4)] == [5] * 4

    repo.json(
        "review",
        "import",
        fill(repo, "sheet.csv", "back", lambda n: "" if n == numbers[0] else n % 16 >= 8),
        "--by",
        "a",
    )
    waiting = row(repo.json("estimate", "qa/s", status=4))
    assert waiting["estimate"] is None and waiting["at_most"] - waiting["at_least"] == approx(1 / 80)
    back = fill(repo, "sheet.csv", "back", lambda n: n % 16 >= 8)
    repo.json("review", "import", back, "--by", "a")
    found = row(repo.json("estimate", "qa/s"))
    # The sample has the grader's own pass rate, so whatever its weight, the correction lands on the labels' mean.
    assert (found["raw"], found["labelled"], found["estimate"]) == (
        0.75,
        80,
        approx(sum(n % 16 >= 8 for n in numbers) / 80),
    )
    assert found["lower"] < 0.5 < found["upper"] < found["raw_lower"]
    assert row(repo.json("estimate", "qa/s", "--labels", back, "--input", "input")) == found
    assert row(repo.json("calibrate", "qa"))["n"] == 80
    export(repo, "more.csv", "--sample", 40)
    assert not {r["input"] for r in rows_of(repo.root / "more.csv")} & {r["input"] for r in sampled}


def test_a_changed_rubric_is_bridged_on_a_subset_labelled_under_both(repo):
    start(repo, [f"answer {n}" for n in range(200)])
    repo.write("rubric.md", "An answer is fine if it is polite and short.")
    new = repo.freeze("redesign", approve=True)
    export(repo, "sheet.csv", "--sample", 40, "--both", new)
    sheets = [rows_of(repo.root / f"sheet-{version}.csv") for version in ("1.0.0", "2.0.0")]
    assert {r["input"] for r in sheets[0]} == {r["input"] for r in sheets[1]} and "short" in sheets[1][0]["notes"]
    repo.json("review", "import", fill(repo, "sheet-1.0.0.csv", "old", lambda n: "fine"), "--by", "a")
    assert row(bridge(repo, "qa@1.0.0", new, "s", status=4), part="subsets")["shift"] is None
    repo.json(
        "review", "import", fill(repo, "sheet-2.0.0.csv", "new", lambda n: "fine" if n % 4 else "poor"), "--by", "a"
    )
    result = bridge(repo, "qa@1.0.0", new, "s")
    found = row(result, part="subsets")
    assert (found["n"], found["shift"], found["finding"]) == (40, -0.25, "shifted")
    assert (
        row(result, "topic=0", part="subsets")["shift"] == -1
        and row(result, part="labels")["label"] == "not_comparable"
    )
    assert "under both rubrics" in repo.cli("bridge", "qa@1.0.0", new, "--anchor", "s").out
    assert repo.json("verify")["ok"]


def test_reviewed_disagreements_reach_the_release_record(repo):
    start(repo, ["yes"] * 200, {"ok": {"kind": "exact"}}, status=0)
    bless(repo, "qa/s")
    repo.record(new={f"c{n:04}": "yep" if n == 7 else "yes" for n in range(200)})
    run = repo.run(system="new")["run"]
    assert export(repo, "flips.csv", "--disagreements", run=run)["rows"][0]["outputs"] == 1
    repo.json("review", "import", fill(repo, "flips.csv", "back", lambda n: "yes", reason="same meaning"), "--by", "a")
    reviewed = repo.json(*releasing(run))["record"]["reviewed_disagreements"]
    assert reviewed == [{"id": "c0007", "note": "ok: scored no; people say yes (same meaning)", "reviewer": "a"}]
    assert "no labels" in repo.refused("calibrate", "qa")  # picked for being hard, they would slander the grader
