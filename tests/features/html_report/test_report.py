"""`report`: what the file says at each stage of a suite's life, and how it behaves in a browser with no network."""

import datetime
import json
import re
import shutil
import zipfile
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.core.render.numbers import Scale
from eval_pipeline.core.render.svg import Axis
from eval_pipeline.features.html_report import flips, page, slices
from eval_pipeline.features.html_report.trend_chart import Point, trend
from tests.support.gating import blessed
from tests.support.histories import activate, bless, copy, correct, release, released
from tests.support.measuring import answers, cases, program, run
from tests.support.repo import make_repo
from tests.support.reports import Report
from tests.support.trends import bridged


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    return released(make_repo(tmp_path_factory.mktemp("past") / "repo"))


def test_each_stage_of_a_suite_has_its_sentence(repo):
    repo.draft(cases(200))
    repo.record(old=answers(200, range(40)), new=answers(200, range(10)), same=answers(200, range(1, 41)))
    assert "no version yet" in repo.refused("report", "qa")
    repo.freeze()

    def said(*options):
        result = Report(repo, *options).result
        return result["verdict"], result["summary"]

    assert said() == (None, "No system has been scored on the whole of qa@1.0.0 yet.")
    run(repo, "qa", "old")
    assert said() == (None, "“old” scores 80.0%, and there is no baseline to compare it with.")
    bless(repo, "qa/old")
    assert said() == (None, "“old” is the baseline and scores 80.0%.")
    run(repo, "qa", "same")
    assert said() == ("pass", "“same” passes the gate: no clear difference from the baseline.")
    run(repo, "qa", "new")
    assert said() == ("pass", "“new” passes the gate: it is 15.0 points better than the baseline.")
    assert said("--candidate", "same")[1].startswith("“same”")
    assert "only part" in said("--candidate", run(repo, "qa", "new", "--limit", 5)["run"])[1]
    activate(repo, correct(repo, "c0199"))
    assert said() == ("not_comparable", "“new” cannot be compared with the baseline.")
    assert "--system new --reuse" in Report(repo).text("top")
    repo.draft(cases(200))
    waiting = run(repo, repo.freeze("correction"), "new")["run"]
    assert said("--candidate", waiting) == (None, "“new” scores 95.0%, and it cannot be gated yet.")


def test_the_figures_are_those_of_the_story(past):
    report = Report(past, "--candidate", "new")
    assert "Baseline 55.0 old Candidate 100.0 new Change +45.0" in report.text("top")
    assert "Released as second by owner" in report.text("top")
    # The old system gains the corrected case, and the new one then the nine that are left.
    steps = r"under 1.0.0 50.0 references changed \+5.0 .* system changed \+45.0 .* under 1.1.0 100.0"
    assert re.search(steps, report.text("causes"))
    assert re.findall(r"<h3><span data-text>(\w+)", report.part("flips")) == list(answers(10))[1:]
    assert re.search("all restated .* topic=a restated .* topic=b direct", report.text("labels"))
    assert "c0000 reference: yes → no c0000 was mislabelled" in report.text("changelog")
    assert re.findall(r"<summary><b>(\w+)", report.part("releases")) == ["waived", "refused", "second", "first"]
    latest = Report(past)
    assert latest.result["summary"] == (
        "“bad” was released with 1 exception: it is cheap. "
        "“bad” fails the gate: it is 50.0 points worse than the baseline."
    )
    assert "Waived by owner" in latest.text("top")


def test_it_only_reads_and_refuses_what_it_cannot_write(past, tmp_path):
    before = past.files()
    Report(past)
    assert past.files() == before
    assert ".html" in past.refused("report", "qa", "--out", "datasets/qa/suite.yaml")
    assert "no whole run of 'nobody'" in past.refused("report", "qa", "--candidate", "nobody")
    assert "--candidate" in past.refused("report", "qa@1.0.0")
    clone = copy(past, tmp_path / "clone")
    shutil.rmtree(clone.root / ".eval-pipeline")
    report = Report(clone)
    assert report.result["summary"] == "“old” is the baseline and scores 55.0%."
    assert "topic=b direct" in report.text("labels") and "bad 1.1.0 5.0" in report.text("trend")


def test_a_rise_is_bad_where_lower_is_better_and_the_failing_metric_leads(repo):
    graders = {"correct": {"kind": "contains"}, "rude": {"kind": "regex", "pattern": ".*!", "better": "lower"}}
    repo.draft(cases(100), graders=graders)
    repo.record(old=answers(100), new=answers(100) | dict.fromkeys(answers(30), "yes!"))
    repo.freeze()
    bless(repo, run(repo, "qa", "old")["run"])
    run(repo, "qa", "new")
    report = Report(repo)
    assert report.result["summary"] == "“new” fails the gate on rude: it is 30.0 points worse than the baseline."
    assert '<dd class="bad">+30.0' in report.part("top") and "<option selected>rude" in report.source


def test_unscored_cases_give_bounds_and_never_a_score_without_them(repo):
    blessed(repo, cases(100))
    repo.record(old=answers(100), new=answers(90, range(10)))
    run(repo, "qa", "new", status=4)
    report = Report(repo)
    assert "Candidate 80.0 to 90.0" in report.text("top") and "10 of 100 cases unscored" in report.text("top")
    assert "10 cases, missing" in report.text("slices") and "88.9" not in report.source
    assert re.search(r"Change -\S+ to -\S+ the gate's interval", report.text("top"))
    assert report.part("trend").count("<title>new, ") == 2 and "bounded: unscored cases" in report.text("trend")


def test_a_score_on_another_range_stays_off_the_chart_and_a_break_is_told(repo):
    repo.write("stars.py", "def grade(case, output):\n    return 5 if output == 'yes' else 1\n")
    blessed(
        repo, cases(20), old=range(10), graders={"m": {"kind": "python", "call": "stars.py:grade", "range": [1, 5]}}
    )
    repo.draft(graders={"m": {"kind": "exact"}})
    version = repo.freeze("redesign", approve=True)
    assert "no bridge has run" in Report(repo).text("labels")
    repo.json("activate", version, "--break", "a new scale", "--by", "owner")
    run(repo, "qa", "new")
    report = Report(repo)
    assert report.result["verdict"] == "not_comparable" and "ended by a break" in report.text("top")
    assert "300" not in report.text("trend") and "1 score on another range" in report.text("about")


def test_an_erased_case_leaves_no_text(past, tmp_path):
    repo = copy(past, tmp_path / "repo")
    assert "question 11" in Report(repo).text("flips")
    repo.json("erase", "qa", "c0011", "--reason", "on request", "--by", "owner", "--yes")
    assert "question 11" not in Report(repo).source
    assert repo.json("history")["events"][-1]["detail"] == "c0011: on request"


def test_a_nights_rerun_of_the_baseline_does_not_displace_a_candidate(repo):
    repo.draft(cases(200))
    repo.freeze()
    program(repo, "return 'yes'")
    bless(repo, run(repo, "qa", "app")["run"])
    night = repo.json("nightly", "qa")["rows"][0]["run"]
    assert Report(repo).result["candidate"] == night
    systems = json.loads((repo.folder / "systems.yaml").read_text())
    repo.record(new=answers(200, [3]))
    repo.write("systems.yaml", systems | {"new": {"kind": "recorded", "file": "new.jsonl"}})
    tried = run(repo, "qa", "new")["run"]
    repo.json("nightly", "qa", "--date", "2026-01-01")
    assert Report(repo).result["candidate"] == tried
    again = run(repo, "qa", "app")["run"]
    assert Report(repo).result["candidate"] == again


def test_the_trend_dates_a_night_in_the_suites_time_zone(repo):
    zone = "Pacific/Kiritimati" if datetime.datetime.now(datetime.UTC).hour >= 10 else "Etc/GMT+12"  # not UTC's date
    repo.draft(cases(4), nightly={"systems": ["app"], "timezone": zone})
    repo.freeze()
    program(repo, "return 'yes'")
    night = repo.json("nightly", "qa")
    assert night["date"] != night["at"][:10]
    assert re.findall(r">(\d{4}-\d\d-\d\d)</text>", Report(repo).part("trend")) == [night["date"]]


def test_outputs_that_a_run_reused_are_drawn_as_restated_where_they_were_made(repo):
    blessed(repo, cases(20), old=range(5))
    version = correct(repo, "c0000")
    run(repo, version, "old", "--reuse")
    activate(repo, version)
    told = re.findall(r"<title>old, .*? UTC: (\S+) .*?, (.*?)</title>", Report(repo).part("trend"))
    assert sorted(told) == [("75.0", "not comparable"), ("80.0", "direct"), ("80.0", "restated")]


def test_a_flip_shows_a_cases_columns_by_name(repo):
    graders = {"correct": {"kind": "exact"}, "again": {"kind": "contains"}}
    blessed(repo, cases(5, input=lambda n: {"ask": f'is "{n}" odd?', "hint": None}), new=[1], graders=graders)
    run(repo, "qa", "new")
    assert 'regressed correct Input ask: is "1" odd? hint: null Reference yes' in Report(repo).text("flips")


def test_restated_and_bridged_points_have_their_own_marks(repo):
    chart = re.search('<svg class="chart" width="100%".*?</div>', Report(bridged(repo)).part("trend"))[0]
    root, marks = ElementTree.fromstring(chart.removesuffix("</div>")), {}
    for path in root.iterfind(".//path[title]"):
        who, *_, label = path[0].text.split(", ")
        marks.setdefault(label, set()).add((who, path.get("d")))
    assert {label: {who for who, _ in found} for label, found in marks.items()} == {
        "not comparable": {"a", "b", "gone", "odd"},
        "restated": {"a", "b"},
        "bridged": {"gone"},
    }
    assert len({shape for found in marks.values() for _, shape in found}) == 3
    assert [text.text for text in root.iterfind(".//text[@class='middle strong']")] == ["1.1.0", "1.0.0"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 28), st.floats(0, 1)), min_size=1), st.text())
def test_no_line_crosses_a_boundary_and_any_name_makes_valid_svg(scores, name):
    points = [
        Point(band=band, at=f"2026-02-{day:02}", system=name, estimate=y, lower=y / 2, upper=y, style="direct")
        for band, day, y in scores
    ]
    root = ElementTree.fromstring(trend(name, points, dict.fromkeys("abc", ""), Scale((0, 1))).standalone())
    edges = [float(line.get("x1")[:-1]) * 10 for line in root.iterfind(".//{*}line[@class='boundary']")]
    lines = [re.findall(r"[ML]([\d.]+)", path.get("d")) for path in root.iterfind(".//{*}path[@class='line']")]
    assert len(edges) == 2 and sum(map(len, lines)) == len(points)
    assert all(len({sum(float(x) > edge for edge in edges) for x in line}) == 1 for line in lines)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.sampled_from([(0, 1), (1, 5), (0, 1e4)]))
def test_an_axis_holds_its_values_in_a_few_ticks(values, limits):
    axis = Axis.over(values, Scale(limits))
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values) and 2 <= len(axis.ticks()) <= 8


def test_a_calibration_is_shown_and_is_in_the_history(repo):
    labelled = [{"id": f"c{n:04}", "output": "yes" if n < 6 else "no", "label": int(n < 8)} for n in range(10)]
    repo.write("labels.jsonl", labelled)
    repo.draft(cases(10), calibration={"correct": {"file": "labels.jsonl"}})
    repo.json("calibrate", repo.freeze(), "--grader", "correct", "--by", "owner")
    assert "agrees with people on 80.0% of 10 outputs" in Report(repo).text("calibration")
    assert repo.json("history")["events"][-1]["detail"] == "correct agrees with people on 80.0%"


def test_a_calibration_on_loose_labels_is_exported_and_names_no_case(repo):
    labels = repo.write("labels.jsonl", [{"id": f"c{n:04}", "output": "PRIVATE", "label": n % 2} for n in range(10)])
    repo.draft(cases(10))
    assert repo.json("calibrate", repo.freeze(), "--labels", labels)["disagreements"]
    with zipfile.ZipFile(repo.root / repo.json("export", "qa")["path"]) as bundle:
        (record,) = (bundle.read(name) for name in bundle.namelist() if name.startswith("store/calibrations/qa/"))
    assert b"PRIVATE" not in record and b"c000" not in record and repo.json("verify", "qa.zip")["ok"]


def test_after_a_run_of_several_the_report_is_about_their_leader(repo):
    repo.draft(cases(20))
    repo.freeze()
    repo.record(a=answers(20, range(9)), b=answers(20, range(2)), c=answers(20, range(12)))
    repo.run(system="*")
    assert "“b” scores 90.0%" in repo.cli("report", "qa").out
    repo.run(system="a")
    assert "“a” scores 55.0%" in repo.cli("report", "qa").out


def test_a_suite_that_was_never_frozen_is_sent_to_freeze_and_not_to_its_draft(repo):
    repo.draft(cases(2))
    for command in (("report", "qa"), ("report", "qa@draft"), ("export", "qa")):
        refusal = repo.refused(*command)
        assert "eval-pipeline freeze qa" in refusal and "@draft" not in refusal


def test_a_holdout_shows_aggregates_only(repo):
    def draft(*relabelled):
        rows = cases(40, input=lambda n: f"SECRET {n}", reference=lambda n: "SECRET" + " too" * (n in relabelled))
        repo.draft(rows, role="holdout", slices={"few": {"where": "id < 'c0003'", "must_pass": True}})

    draft()
    repo.record(
        old=dict.fromkeys(answers(40), "SECRET"), new=dict.fromkeys(answers(40), "SECRET") | {"c0001": "SECRET?"}
    )
    repo.freeze()
    bless(repo, run(repo, "qa", "old")["run"])
    draft(30)
    activate(repo, repo.freeze("correction", approve=True))
    candidate = run(repo, "qa", "new")["run"]
    repo.json("reveal", "qa", "c0039", "--reason", "a doubt", "--by", "owner")
    release(repo, candidate, "first", "--reject", "--reason", "it fails")
    for _ in ("with access", "without"):
        report = Report(repo)
        assert report.result["summary"] == (
            "“new” was rejected: it fails. “new” fails the gate on few: 1 must-pass case failed."
        )
        assert "Baseline 97.4 old Candidate 94.9" in report.text("top")  # 38 and 37 of the 39 that are not spent
        shown = [repo.json("show", name) for name in ("qa@1.1.0", candidate, "first")]
        assert not re.search(
            r"SECRET|\bc0001\b|\bc0030\b", report.source + json.dumps([shown, repo.json("history", "--slices")])
        )
        assert "reveal" in repo.refused("history", "--case", "c0001")
        shutil.rmtree(repo.root / ".eval-pipeline-sealed", ignore_errors=True)


def test_what_does_not_fit_is_cut_and_named(repo, monkeypatch):
    repo.draft(cases(300, topic=lambda n: f"t{n}"), slices={"topic": {"by": "topic"}})
    long = dict.fromkeys(answers(200), f"start {'<&>' * 10000} the end")
    repo.record(old=answers(300, [299]), new=answers(300) | long)
    repo.freeze()
    bless(repo, run(repo, "qa", "old")["run"])
    run(repo, "qa", "new")
    release(repo, "qa/new", "r1", "--reject", "--reason", "it rambles")
    report = Report(repo)  # 26 MB, were it whole
    assert "241 more rows are in: eval-pipeline show r1 --json" in report.text("releases")
    assert report.result["bytes"] == report.path.stat().st_size < 10_000_000
    # Each card has the output's end twice: in the output, and in the grader's reason.
    assert report.part("flips").count("the end") == 400 and "middle of 200 texts" in report.text("about")
    monkeypatch.setattr(page, "MAX_BYTES", 300_000)
    monkeypatch.setattr(flips, "MAX_FLIPS", 200)
    monkeypatch.setattr(slices, "MAX_SLICES", 301)
    report = Report(repo)
    kept = report.part("flips").count("<article"), report.part("slices").count("<tr data-item")
    assert report.result["bytes"] <= 300_000 and all(note in report.text("about") for note in report.result["left_out"])
    assert f"{201 - kept[0]} of 201 flips" in report.text("about") and "c0299 improved" in report.text("flips")
    assert f"{301 - kept[1]} of 301 slices" in report.text("about")
