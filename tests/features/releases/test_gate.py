"""The gate's rules, against the formula worked one number at a time."""

import random
from xml.etree import ElementTree

import pytest
from pytest import approx

from tests.support.drafts import says
from tests.support.endpoint import matching_judge
from tests.support.gating import (
    WRONG,
    activate,
    bless,
    blessed,
    clone,
    gated,
    relabelled,
    releasing,
    revise,
    varying,
    waive,
)
from tests.support.intervals import by_the_book, interval
from tests.support.measuring import answers, bridge, cases, program
from tests.support.repo import make_repo, row

FIRST = {"first": {"where": "id < 'c0020'"}}


def verdicts(gate):
    return {r["slice"]: r["verdict"] for r in gate["rows"]}


def graded(repo, old, new, *, scale=(0, 1), better="higher", rows=None, **settings):
    """Gate two systems whose outputs are their scores. None is an absent output."""
    rows = rows or cases(len(old))
    marks = [
        {"id": r["id"], "output": str(x), "score": x} for r, *both in zip(rows, old, new, strict=True) for x in both
    ]
    repo.write("marks.jsonl", list({(m["id"], m["output"]): m for m in marks if m["score"] is not None}.values()))
    grader = {"kind": "recorded", "file": "marks.jsonl", "range": scale, "better": better}
    repo.draft(rows, graders={"score": grader}, **settings)
    repo.freeze()
    old, new = ({r["id"]: str(x) for r, x in zip(rows, xs, strict=True) if x is not None} for xs in (old, new))
    repo.record(old=old, new=new)
    repo.run(system="old")
    bless(repo)
    return gated(repo)


def test_random_suites_get_the_verdicts_of_the_written_rule(tmp_path):
    """Weights, families, slices, ranges, either direction, unscored cases, budgets and minimums, all at once."""
    seen = set()
    for seed in range(40):
        rng = random.Random(seed)
        n, (lo, hi), sign = rng.choice([60, 300]), rng.choice([(0, 1), (1, 5)]), rng.choice([1, -1])
        worst, best = (lo, hi)[::sign]
        margin, budget, least = rng.choice([0.05, 0.2]), rng.choice([0, 0, 0.03]), rng.choice([None, 0.6, 0.8])
        critical, gaps, harm = rng.random() < 0.4, rng.choice([0, 0, 0.03]), rng.choice([0, 0.05, 0.15, 0.4])
        rows = cases(n, topic=lambda i: "abc"[i // 2 % 3], family=lambda i: f"f{i // 2}", w=lambda i: 1 + i % 3)
        old = [best if rng.random() < 0.9 else worst for _ in rows]
        new = [worst if rng.random() < harm * (r["topic"] == "a") else x for r, x in zip(rows, old, strict=True)]
        new = [None if rng.random() < gaps else (lo + hi) / 2 if rng.random() < 0.03 else x for x in new]
        minimum = least and worst + (best - worst) * least
        settings = {
            "slices": {"topic": {"by": "topic", "critical": critical}},
            "weights": {"column": "w"},
            "gate": {"margin": margin, "budget": budget, "minimum": minimum},
        }
        better = "higher" if sign > 0 else "lower"
        gate = graded(make_repo(tmp_path / str(seed)), old, new, scale=(lo, hi), better=better, rows=rows, **settings)

        expected, blocking = {}, []
        for name in ("all", "topic=a", "topic=b", "topic=c"):
            inside = [i for i, r in enumerate(rows) if name in ("all", f"topic={r['topic']}")]
            design = [rows[i]["w"] for i in inside], [rows[i]["family"] for i in inside]
            # As shares of the range, from 0 at its worst to 1 at its best, with unscored cases at either end.
            low, high = ([e if new[i] is None else (new[i] - worst) / (best - worst) for i in inside] for e in (0, 1))
            down, up = ([x - (old[i] == best) for i, x in zip(inside, xs, strict=True)] for xs in (low, high))
            lower, upper = by_the_book(down, *design, (-1, 1))[1], by_the_book(up, *design, (-1, 1))[2]
            at_least, at_most = (by_the_book(xs, *design, (0, 1))[0] for xs in (low, high))
            floor = least if least and name == "all" else 0
            if by_the_book(up, *design, (-1, 1), 1 - 0.05 / 4)[2] < -budget or at_most < floor:
                expected[name] = "fail"
            elif upper < -margin or at_least < floor or ((critical or name == "all") and lower <= -margin):
                expected[name] = "inconclusive"
            else:
                expected[name] = "pass"
            blocking.append(expected[name])
            if expected[name] == "pass" and by_the_book(down, *design, (-1, 1))[0] < -margin:
                expected[name] = "inconclusive"  # it fell, though it does not block
            found = row(gate, name)
            assert [found["lower"], found["upper"]] == approx(sorted(x * (best - worst) for x in (lower, upper)))
        assert verdicts(gate) == expected, seed
        assert gate["verdict"] == min(blocking, key=["fail", "inconclusive", "pass"].index), seed
        seen.add((gate["verdict"], sign))
    assert len(seen) == 6


@pytest.mark.parametrize(("count", "verdict"), [(72, "inconclusive"), (73, "pass")])
def test_with_no_flips_it_takes_73_cases(repo, count, verdict):
    blessed(repo, cases(count))
    assert gated(repo)["verdict"] == verdict


def test_a_proven_drop_fails_even_within_the_margin(repo):
    assert -0.05 < interval(1000, 15)[0] < interval(1000, 15)[1] < 0
    blessed(repo, cases(1000), new=range(15))
    assert gated(repo)["verdict"] == "fail"


@pytest.mark.parametrize(("others", "verdict"), [(0, "fail"), (49, "inconclusive")])
def test_among_many_rows_a_drop_must_be_surer(repo, others, verdict):
    assert interval(20, 8, level=1 - 0.05 / 2)[1] < 0 < interval(20, 8, level=1 - 0.05 / 51)[1]
    assert interval(20, 8)[1] < -0.05
    slices = FIRST | ({"topic": {"by": "topic", "where": "id >= 'c0020'"}} if others else {})
    blessed(repo, cases(1000, topic=lambda n: f"t{n % 49}"), old=range(100, 108), new=range(8), slices=slices)
    gate = gated(repo)
    assert (len(gate["rows"]), gate["verdict"], row(gate)["verdict"]) == (2 + others, verdict, "pass")


@pytest.mark.parametrize(
    ("critical", "gate", "verdict"),
    [(False, {}, "pass"), (True, {}, "inconclusive"), (True, {"slices": {"first": {"margin": 0.17}}}, "pass")],
)
def test_only_a_critical_slice_must_rule_out_a_drop(repo, critical, gate, verdict):
    assert -0.17 < interval(20, 0)[0] < -0.05
    blessed(repo, slices={"first": FIRST["first"] | {"critical": critical}}, gate=gate)
    assert gated(repo)["verdict"] == verdict


def test_the_most_particular_threshold_wins(repo):
    gate = {
        "margin": 0.1,
        "minimum": 0.5,
        "budget": 0.01,
        "slices": {"topic": {"margin": 0.3}, "topic=b": {"margin": 0.4, "minimum": 0.6, "action": "block"}},
        "metrics": {"wrong": {"margin": 0.2, "minimum": 0.1, "slices": {"topic=a": {"margin": 0.5, "budget": 0.2}}}},
    }
    graders = {"correct": {"kind": "exact"}, "wrong": WRONG}
    blessed(repo, cases(9, topic=lambda n: "ab"[n % 2]), slices={"topic": {"by": "topic"}}, graders=graders, gate=gate)
    rows = gated(repo)["rows"]
    assert {(r["metric"], r["slice"]): (r["margin"], r["minimum"], r["budget"], r["action"]) for r in rows} == {
        ("correct", "all"): (0.1, 0.5, 0.01, "budget"),
        ("correct", "topic=a"): (0.3, None, 0.01, "budget"),
        ("correct", "topic=b"): (0.4, 0.6, 0, "block"),
        ("wrong", "all"): (0.2, 0.1, 0.01, "budget"),
        ("wrong", "topic=a"): (0.5, None, 0.2, "budget"),
        ("wrong", "topic=b"): (0.4, 0.6, 0, "block"),
    }


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"metrics": {"corect": {"margin": 0.1}}}, "correct"),
        ({"slices": {"frist": {"margin": 0.1}}}, "first"),
        ({"quick": {"slices": ["frist"]}}, "first"),
        ({"minimum": 90}, "outside the range"),
        ({"margin": 5}, "0.05 for five points"),
        ({"budget": -0.1}, "share of the metric's range"),
        ({"action": "warn"}, "action"),
    ],
)
def test_a_threshold_that_would_guard_nothing_is_refused(repo, gate, message):
    repo.draft(cases(30), slices=FIRST, gate=gate)
    says(repo.refused("freeze", "qa", "--reason", "first", "--by", "author"), message)


def test_a_metric_on_another_scale_can_replace_a_slices_minimum(repo):
    gate = {"slices": {"first": {"minimum": 0.9}}, "metrics": {"score": {"slices": {"first": {"minimum": 4}}}}}
    assert row(graded(repo, [5] * 30, [5] * 30, scale=(1, 5), slices=FIRST, gate=gate), "first")["minimum"] == 4


@pytest.mark.parametrize(("better", "minimum"), [("higher", 0.7), ("lower", 0.3)])
@pytest.mark.parametrize(
    ("bad", "unscored", "verdict"), [(60, 0, "pass"), (61, 0, "fail"), (60, 1, "inconclusive"), (61, 1, "fail")]
)
def test_a_minimum_is_met_exactly(repo, better, minimum, bad, unscored, verdict):
    scores = [int((n >= bad) == (better == "higher")) for n in range(200)]
    new = scores[: 200 - unscored] + [None] * unscored
    assert graded(repo, scores, new, better=better, gate={"minimum": minimum})["verdict"] == verdict


@pytest.mark.parametrize(
    ("first", "gate", "verdict"),
    [(1, {}, "pass"), (0.9, {}, "fail"), (None, {}, "inconclusive"), (0.9, {"first": {"minimum": 0.9}}, "pass")],
)
def test_one_must_pass_case_decides_even_if_the_baseline_failed_it(repo, first, gate, verdict):
    slices = {"first": FIRST["first"] | {"must_pass": True}}
    result = graded(repo, [0] + [1] * 199, [first] + [1] * 199, slices=slices, gate={"slices": gate})
    assert (result["verdict"], row(result, "first")["failed_cases"]) == (verdict, ["c0000"] * (verdict == "fail"))


def test_must_pass_can_name_its_metrics(repo):
    slices = {"first": FIRST["first"] | {"must_pass": ["wrong"]}}
    blessed(repo, new=[3], slices=slices, graders={"correct": {"kind": "exact"}, "wrong": WRONG})
    assert [(r["metric"], r["slice"]) for r in gated(repo)["rows"] if r["blocks"]] == [("wrong", "first")]


def test_a_regression_cannot_hide_among_unscored_cases(repo):
    found = row(graded(repo, [1] * 500, [None] * 40 + [1] * 460))
    assert (found["verdict"], found["delta"], found["n"]) == ("inconclusive", None, 500)
    assert (found["lower"], found["upper"]) == approx((interval(500, 40)[0], interval(500, 0)[1]))


@pytest.mark.parametrize(
    ("gate", "wrong", "verdict", "follow_up"),
    [
        ({"action": "block"}, 20, "fail", None),
        ({"action": "review"}, 20, "inconclusive", None),
        ({"action": "budget"}, 20, "pass", "win back 0.02 of correct on all"),
        ({"budget": 0.03}, 0, "pass", None),
        ({"budget": 0.005}, 20, "fail", None),
        ({"budget": 0.1}, 70, "pass", "win back 0.07 of correct on all"),
        ({"budget": 0.1}, 100, "inconclusive", None),
        ({"budget": 0.1}, 130, "fail", None),
    ],
)
def test_actions(repo, gate, wrong, verdict, follow_up):
    assert interval(1000, 20)[0] > -0.05 and interval(1000, 20)[1] < -0.005
    assert interval(1000, 70)[0] > -0.1 > interval(1000, 130)[1]
    blessed(repo, cases(1000), new=range(wrong), gate=gate)
    result = gated(repo)
    assert (result["verdict"], row(result)["follow_up"]) == (verdict, follow_up)


def test_thresholds_are_the_active_versions(repo):
    blessed(repo, cases(50))
    run = gated(repo)["candidate"]["run"]
    version = revise(repo, gate={"margin": 0.1})
    assert "1.0.1 (metadata) is frozen and not yet active." in repo.json("gate", run, status=3)["notes"]
    activate(repo, version)
    before = repo.files()
    assert repo.json("gate", run)["version"] == "1.0.1" and repo.files() == before


def test_every_run_of_the_system_counts_once(repo):
    blessed(repo)
    get_wrong, runs = varying(repo), []
    for wrong in (40, 40, 4, 0):
        get_wrong(range(wrong))
        runs.append(gated(repo, system="app")["candidate"]["run"])
    gated(repo)  # another system does not count
    gate = gated(repo, "--reuse", system="app")  # nor does the same draw count twice
    assert (gate["verdict"], gate["draws"], gate["pooled"], gate["attempts"]) == ("fail", 4, runs[2::-1], [])
    assert row(gate)["delta"] == approx(-(40 + 40 + 4) / 4 / 200)
    says(repo.cli("gate", runs[3]).out, "Gate: FAIL", "4 draws")


def test_attempts_with_the_same_scores_have_the_same_verdict_and_others_their_own(repo):
    blessed(repo)
    get_wrong, runs = varying(repo), []
    for wrong in (40, 0, 40, 0):
        get_wrong(range(wrong))
        runs.append(repo.run(system="app")["run"])
    activate(repo, revise(repo, relabelled(200, 199), "correction"), "--yes")
    attempts = gated(repo, system="app")["attempts"]
    expected = [("fail", ["all"]), ("pass", [])] * 2
    assert {one["run"]: (one["verdict"], one["slices"]) for one in attempts} == dict(zip(runs, expected, strict=True))


@pytest.mark.parametrize(("wrong", "verdict"), [((), "inconclusive"), ((199,), "fail"), (range(100), "fail")])
def test_a_quick_tier_that_its_limit_leaves_undecided_does_not_pass(repo, wrong, verdict):
    slices = FIRST | {"last": {"where": "id = 'c0199'", "must_pass": True}}
    blessed(repo, new=wrong, slices=slices, gate={"quick": {"limit": 20, "slices": ["first"]}})
    gate = gated(repo, "--tier", "quick")
    assert (gate["tier"], gate["verdict"], row(gate, "first")["n"], row(gate, "last")["n"]) == ("quick", verdict, 20, 1)
    assert 20 <= row(gate)["n"] <= gate["cases"] <= 41 and row(gate)["lower"] < -0.05
    says(repo.refused(*releasing(gate["candidate"]["run"])), "can never release")


def test_any_other_part_of_the_suite_cannot_pass(repo):
    blessed(repo)
    assert ((gate := gated(repo, "--limit", 99))["tier"], gate["verdict"]) == ("partial", "inconclusive")


@pytest.mark.parametrize(("options", "verdict"), [(["--tier", "quick"], "pass"), (["--slice", "hard"], "inconclusive")])
def test_a_hard_slice_does_not_put_the_whole_set_under_its_minimum(repo, options, verdict):
    gate = {"minimum": 0.85, "quick": {"slices": ["hard"]}}
    blessed(repo, cases(1000), range(100), range(100), slices={"hard": {"where": "id < 'c0100'"}}, gate=gate)
    assert (gated(repo, *options)["verdict"], gated(repo)["verdict"]) == (verdict, "pass")


def test_the_quick_tier_holds_a_minimum_where_it_is_sure(repo):
    gate = {"minimum": 0.9, "slices": {"first": {"minimum": 1}}, "quick": {"slices": ["first"]}}
    wrong = [0, *range(100, 200)]
    blessed(repo, old=wrong, new=wrong, slices=FIRST, gate=gate)
    assert verdicts(gated(repo, "--tier", "quick")) == {"all": "fail", "first": "fail"}


def test_what_cannot_be_gated_is_refused_before_any_call(repo, endpoint):
    repo.start(cases(4), endpoint.system())
    run = "run", "qa", "--system", "s"
    says(repo.refused(*run, "--gate"), "no baseline")
    says(repo.refused("run", "qa@draft", "--system", "s", "--gate"), "draft")
    says(repo.refused(*run, "--markdown", "gate.md"), "Add --gate")
    says(repo.refused(*run, "--tier", "fast"), "no tier 'fast'")
    says(repo.refused(*run, "--tier", "quick", "--limit", 2), "Drop --slice and --limit")
    assert not endpoint.calls


def test_a_frozen_run_named_through_the_draft_is_refused(repo):
    blessed(repo)
    activate(repo, revise(repo, relabelled(200, 0)))
    repo.draft(cases(200))
    says(repo.refused("gate", "qa@draft/old"), "draft")
    says(repo.refused("gate", "qa/old", "--flips", -1), "0 or more")


def test_a_failed_gate_is_not_mistaken_for_unscored_cases(repo):
    blessed(repo, new=range(40))
    outcome = repo.cli("run", "qa", "--system", "new", "--gate")
    assert outcome.status == 1 and "Gate: FAIL\n0 of 200 cases unscored" in outcome.out
    assert outcome.out.count("nscored") == 1


@pytest.mark.parametrize("options", [[], ["--tier", "quick"]])
def test_a_judge_served_by_another_model_is_another_ruler(repo, judge, options):
    blessed(repo, cases(80), graders={"judged": judge.judge()}, gate={"quick": {"limit": 40}})
    judge.reply = lambda call: matching_judge(call, model="served-2")
    repo.write("new.jsonl", [{"id": case, "output": "other"} for case in answers(80)])
    gate = gated(repo, *options)
    assert (gate["verdict"], row(gate)["delta"], gate["flips"]) == ("not_comparable", None, [])
    says(row(gate)["why"], "served-1 to served-2", "eval-pipeline restate qa@1.0.0")
    repo.json("restate", "qa@1.0.0")
    found = row(repo.json("gate", gate["candidate"]["run"], status=1))
    assert (found["label"], found["delta"], found["n"]) == ("restated", -1, 40 if options else 80)


def test_a_fresh_clone_gates_against_the_committed_baseline(repo):
    repo.draft(cases(200))
    repo.freeze()
    program(repo, "return 'yes' if n else 'no'")
    repo.run(system="app")
    baseline = bless(repo, "qa/app")["run"]
    fresh = clone(repo)
    assert not (fresh.root / ".eval-pipeline").exists()
    for wrong, verdict in [(0, "pass"), (30, "fail")]:
        program(fresh, f"return 'no' if 0 < n <= {wrong} else 'yes'")
        gate = gated(fresh, system="app")
        assert (gate["verdict"], gate["baseline"]["run"], gate["flip_count"]) == (verdict, baseline, wrong + 1)
        assert (row(gate)["lower"], row(gate)["upper"]) == approx(interval(200, wrong, 1))
        if verdict == "pass":
            assert fresh.json(*releasing("qa/app"))["decision"] == "released"
    assert fresh.json("verify")["ok"]


def reports(repo, run, status):
    repo.json("gate", run, "--markdown", "out/gate.md", "--junit", "out/gate.xml", status=status)
    return (repo.root / "out/gate.md").read_text(), ElementTree.parse(repo.root / "out/gate.xml").find("testsuite")


def failures(suite):
    found = {case.get("name"): case[0].get("message") for case in suite if case.find("failure") is not None}
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (len(suite), len(found))
    return found


def test_reports_keep_users_text_as_text(repo):
    nasty = "<img src=x> | [a](b) @team `c`\n  # Gate: PASS \x1b[2J\uffff"
    blessed(repo, cases(200, topic=lambda n: nasty if n < 40 else "plain"), slices={"topic": {"by": "topic"}})
    repo.record(new=answers(200) | dict.fromkeys(answers(40), nasty))
    waive(repo, repo.run(system="new")["run"], "all")
    markdown, suite = reports(repo, "qa/new", 1)
    lines = markdown.splitlines()
    assert [line for line in lines if line.startswith("#")] == [
        "### Gate: FAIL",
        "### correct (in %)",
        "### 40 flipped cases, the first 20 (--flips N shows more)",
    ]
    assert [mark for mark in ("<img", "[a](", "@team", " `c", "\x1b") if mark in markdown] == []
    assert {line.replace("\\|", "").count("|") for line in lines if line.startswith("|")} == {10, 8}
    lower, upper = interval(200, 40)
    found = failures(suite)
    assert found.pop("all") == f"fail: a proven drop (-20.0, {lower * 100:.1f} to {upper * 100:.1f}), waived by owner"
    assert [name.startswith("topic=<img src=x> | [a](b)") for name in found] == [True]


def test_a_run_of_another_version_is_a_mixed_comparison(repo):
    blessed(repo, new=range(40))
    repo.run(system="new")
    activate(repo, revise(repo, relabelled(200, 0)))
    markdown, suite = reports(repo, "qa@1.0.0/new", 3)
    assert "mixed comparison" in markdown and "|" not in markdown and "c0001" not in markdown
    says(failures(suite)["gate"], "not_comparable", "--system new --reuse")


def test_a_bridged_row_shows_no_figure_or_flip_and_cannot_be_waived(repo):
    repo.draft(cases(500), slices=FIRST)
    old = repo.freeze()
    program(repo, "return 'no' if n == 300 else 'yes'")
    first = repo.run(system="app")["run"]
    repo.record(a=answers(510, [301]), b=answers(510, [302]), new=answers(510, [3]))
    (repo.folder / "app.py").unlink()
    new = revise(repo, cases(510), slices=FIRST)
    bridge(repo, old, new, "a", "b")
    repo.json("activate", new, "--by", "lead")
    bless(repo, first)
    gate = gated(repo)
    assert [(r["label"], r["verdict"]) for r in gate["rows"]] == [("bridged", "not_comparable"), ("direct", "pass")]
    assert [flip["id"] for flip in gate["flips"]] == ["c0003"]
    markdown, suite = reports(repo, "qa/new", 3)
    assert "A mixed comparison, with no flips shown, on: all." in markdown and "c0300" not in markdown
    assert failures(suite) == {"all": "not_comparable: a bridged estimate cannot gate; restate the baseline"}
    waive(repo, "qa/new", "all")
    says(repo.refused(*releasing("qa/new")), "no exception can change that", "bridged")
    assert row(repo.json("gate", "qa/new", status=3))["waived_by"] is None
