"""Seconds, cost, tokens and turns as metrics, from the calls to the gate and the release record."""

import asyncio
import json
import shutil
import time

import numpy as np
import pytest

import eval_pipeline
from tests.support.endpoint import chat, error
from tests.support.gating import activate, bless, gated, revise
from tests.support.logs import PROMPTFOO
from tests.support.measuring import bridge, cases, freeze
from tests.support.repo import row

SPEND, SLOW = {"kind": "mean", "of": "cost"}, {"kind": "quantile", "of": "seconds", "q": 0.95}
METRICS = {"spend": SPEND, "slow": SLOW}
AMOUNTS = np.random.default_rng(0).lognormal(0, 1, 100).round(3)
IDS = [case["id"] for case in cases(100)]


def record(repo, **systems):
    """Recorded systems that are always right. Each has its seconds, and costs a thousandth of them."""
    for name, amounts in systems.items():
        figures = [{"s": amount, "paid": amount and amount / 1000} for amount in amounts]
        repo.write(f"{name}.jsonl", [{"id": i, "output": "yes"} | f for i, f in zip(IDS, figures, strict=True)])
    entry = {"kind": "recorded", "measurements": {"seconds": "s", "cost": "paid"}}
    repo.write("systems.yaml", {name: entry | {"file": f"{name}.jsonl"} for name in systems})


def with_baseline(repo, new, **settings):
    repo.draft(cases(100, topic=lambda n: "ab"[n % 2]), **{"metrics": METRICS} | settings)
    repo.freeze()
    record(repo, old=AMOUNTS.tolist(), new=list(new))
    run = repo.run(system="old")
    bless(repo)
    return run


def test_thirty_percent_more_fails_and_is_told_in_its_unit(repo):
    run = with_baseline(repo, (AMOUNTS * 1.3).tolist(), slices={"topic": {"by": "topic"}})
    assert run["units"] == {"spend": "$", "slow": "s"} and run["failure_count"] == 0
    assert row(run, metric="spend")["estimate"] == pytest.approx(AMOUNTS.mean() / 1000)
    assert row(run, metric="slow")["estimate"] == np.quantile(AMOUNTS, 0.95, method="inverted_cdf")
    assert row(run, "topic=a", metric="slow")["upper"] == 1e30  # 50 cases cannot limit a 95th percentile

    gate = gated(repo)
    spend = row(gate, metric="spend")
    assert gate["verdict"] == spend["verdict"] == row(gate, metric="slow")["verdict"] == "fail"
    assert spend["ratio"] == pytest.approx(1.3) and spend["margin"] == pytest.approx(0.1 * spend["baseline"])
    assert not gate["flips"] and "1.30 times the baseline's" in gate["summary"]

    repo.cli("gate", "qa/new", "--junit", "gate.xml", "--markdown", "gate.md")
    repo.json("report", "qa", "--out", "report.html")
    shown = [(repo.root / name).read_text().replace("\\$", "$") for name in ("gate.xml", "gate.md", "report.html")]
    shown += [repo.cli(*command).out for command in (("compare", "qa/old", "qa/new"), ("gate", "qa/new"))]
    for text in shown:
        assert f"+${AMOUNTS.mean() * 0.0003:.6f}" in text and "e+30" not in text
    assert all(f"${AMOUNTS.mean() / 1000:.5f}" in repo.cli(verb, "qa").out for verb in ("compare", "history"))
    assert f"{AMOUNTS.max():.2f} s" in repo.cli("cases", "qa/old", "--metric", "slow", "--failed", "--limit", 1).out
    assert repo.json("cases", "qa/old", "--failed")["count"] == 0
    board = repo.json("compare", "qa")
    assert row(board, part="leaderboard", metric="spend", system="new")["best_rank"] == 2
    assert repo.sql("SELECT DISTINCT metric, unit FROM scores ORDER BY 1") == [
        ("correct", None),
        ("slow", "s"),
        ("spend", "$"),
    ]


def test_a_small_rise_passes_unless_it_is_over_the_limit(repo):
    with_baseline(repo, (AMOUNTS * 1.03).tolist(), gate={"margin": 0.04, "minimum": 0.5, "claim": "suite"})
    assert gated(repo)["verdict"] == "pass"
    repo.json("release", "qa/new", "--name", "first", "--by", "lead")
    limit = {"metrics": {"slow": {"minimum": 2.5}}}
    activate(repo, revise(repo, metrics=METRICS, gate=limit))
    assert row(gated(repo), metric="slow")["why"] == "the score is over its limit of 2.50 s"
    repo.json("verify")


def test_too_few_cases_for_a_measurement_are_told_what_would_help(repo):
    """100 cases may miss two that cost ten times the mean, which is 18% more. They cannot limit a 99th percentile."""
    with_baseline(repo, AMOUNTS.tolist(), metrics=METRICS | {"slow": SLOW | {"q": 0.99}})
    gate = gated(repo)
    spend, slow = (row(gate, metric=name) for name in METRICS)
    assert (spend["verdict"], slow["verdict"]) == ("inconclusive", "inconclusive")
    assert spend["upper"] == pytest.approx(0.18 * spend["baseline"])
    assert 80 <= spend["cases_needed"] <= 81 and slow["cases_needed"] == 1400
    for remedy in ("1,400 more cases", "a wider `gate.metrics.spend.margin`;", "`gate.claim: suite`"):
        assert remedy in gate["next_step"]
    repo.draft(cases(101), metrics=METRICS)
    told = " ".join(repo.cli("freeze", "qa", "--reason", "r", "--by", "a").out.split())
    assert "at least 181 families" in told and "at least 300 families" in told and "`gate.claim: suite`" in told


def test_an_unknown_amount_is_never_a_pass(repo):
    with_baseline(repo, [None, *(AMOUNTS[1:] / 2).tolist()])
    gate = gated(repo)
    assert gate["verdict"] == row(gate, metric="spend")["verdict"] == "inconclusive"
    assert row(gate, metric="spend")["candidate"] is None
    assert "`measurements: {cost: COLUMN}`" in repo.cli("run", "qa", "--system", "new").out


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"kind": "mean", "of": "latency"}, "latency"),
        (SLOW | {"q": 95}, "Write 0.95"),
        (SPEND | {"on_error": 0}, "`on_error` must be above 0"),
    ],
)
def test_bad_settings_are_refused(repo, metric, message):
    repo.draft(cases(3), metrics={"m": metric})
    assert message in repo.refused("freeze", "qa", "--reason", "r", "--by", "a")


def test_a_recorded_amount_must_be_a_number(repo):
    repo.draft(cases(100), metrics=METRICS)
    repo.freeze()
    record(repo, s=[-1.0, *AMOUNTS[1:].tolist()])
    assert "row 1, column 's': the seconds must be a number, 0 or more" in repo.refused("run", "qa", "--system", "s")


APP = """
def answer(input, tokens=100, fails=False):
    if fails and input.endswith("7"):
        raise ValueError("no")
    return {"text": "yes", "usage": {"model": "m", "input_tokens": tokens + len(input), "output_tokens": 10}}
"""


def python_systems(repo, price, **arguments):
    repo.write("app.py", APP)
    entry = {"kind": "python", "call": "app.py:answer", "price": {"input": price, "output": price}}
    repo.write("systems.yaml", {name: entry | {"arguments": given} for name, given in arguments.items()})


def test_a_system_that_fails_fast_is_neither_quick_nor_cheap(repo):
    metrics = {"spend": SPEND, "counted": SPEND | {"on_error": 1}, "time": {"kind": "mean", "of": "seconds"}}
    repo.draft(cases(20), metrics=metrics | {"turns": {"kind": "mean", "of": "turns"}}, runner={"timeout": 30})
    repo.freeze()
    python_systems(repo, 1, s={"fails": True})
    run = repo.run(status=4)
    assert row(run, metric="time")["estimate"] == pytest.approx(30 * 2 / 20, abs=0.01)
    assert row(run, metric="counted")["estimate"] == pytest.approx(2 / 20, abs=0.001)
    assert [row(run, metric=name)["estimate"] for name in ("spend", "turns")] == [None, None]
    assert any("`metrics.spend.on_error`" in problem["reason"] for problem in run["problems"])
    assert run["seconds"]["median"] < 1 and run["seconds"]["p95"] == 30
    ranked = repo.json("compare", "qa")["leaderboard"][0]
    assert (ranked["p95_seconds"], ranked["cost"]) == pytest.approx((30, 20 * row(run, metric="counted")["estimate"]))
    assert repo.run(status=4)["calls"]["system"] == 20  # the run was finished, so this is a new draw


def test_a_new_price_is_no_new_system(repo):
    repo.draft(cases(200))
    repo.freeze()
    python_systems(repo, 1, old={}, new={"tokens": 101})
    repo.run(system="old")
    bless(repo)
    repo.draft(metrics={"spend": SPEND})
    frozen = repo.json("freeze", "qa", "--reason", "cost matters", "--by", "author")
    assert frozen["class"] == "extension"
    repo.json("approve", "qa@1.1.0", "--by", "reviewer")
    repo.write("app.py", "def answer(input):\n    raise ValueError('it must not be called')\n")
    activate(repo, "qa@1.1.0", "--yes")
    tokens = np.mean([110 + len(case["input"]) for case in cases(200)])

    python_systems(repo, 5, old={}, new={"tokens": 101})
    assert row(repo.run(system="new"), metric="spend")["estimate"] == pytest.approx(5 * (tokens + 1) / 1e6)
    compared = row(repo.json("compare", "qa/old", "qa/new"), metric="spend")
    assert (compared["baseline"], compared["delta"]) == pytest.approx((5 * tokens / 1e6, 5e-6))
    trend = {one["system"]: one["estimate"] for one in repo.json("history", "qa")["rows"] if one["metric"] == "spend"}
    assert trend["new"] / trend["old"] == pytest.approx(1 + 1 / tokens)

    shutil.rmtree(repo.root / ".eval-pipeline")  # as in a fresh clone
    gate = gated(repo)
    assert gate["verdict"] == "pass" and row(gate, metric="spend")["delta"] == pytest.approx(1e-6)
    assert any("costed at the baseline's price" in note for note in gate["notes"])
    repo.json("release", "qa/new", "--name", "first", "--by", "lead")
    repo.json("verify")
    shutil.rmtree(repo.root / ".eval-pipeline")
    repo.json("verify")


def test_further_draws_settle_a_quantile_of_few_cases(repo):
    repo.draft(cases(40), metrics={"long": SLOW | {"of": "input_tokens"}}, gate={"claim": "suite"})
    repo.freeze()
    python_systems(repo, 1, old={}, same={"tokens": 101}, more={"tokens": 130})
    repo.run(system="old")
    bless(repo, "qa/old", "--draws", 4, "--yes")
    same, more = (row(gated(repo, system=name), metric="long") for name in ("same", "more"))
    assert (same["verdict"], more["verdict"]) == ("pass", "fail") and same["draws"] > 1


def test_a_carried_baseline_keeps_its_amounts(repo):
    with_baseline(repo, AMOUNTS.tolist(), gate={"margin": 0.2})
    shutil.rmtree(repo.root / ".eval-pipeline")
    (repo.folder / "old.jsonl").unlink()
    record(repo, new=(AMOUNTS * 1.5).tolist())
    relabelled = cases(100, topic=lambda n: "ab"[n % 2], reference=lambda n: "yes" if n else "no")
    activate(repo, revise(repo, relabelled, "correction", metrics=METRICS, gate={"margin": 0.2}), "--yes")
    gate = gated(repo)
    assert [row(gate, metric=name)["ratio"] for name in METRICS] == pytest.approx([1.5, 1.5])
    assert gate["verdict"] == "fail"
    repo.json("verify")


@pytest.mark.parametrize(("better", "verdict"), [("lower", "fail"), ("higher", "pass")])
def test_a_clear_change_does_not_drown_in_its_range(repo, better, verdict):
    repo.write("grade.py", "def grade(case, output):\n    return float(output)\n")
    repo.draft(
        cases(80), graders={"g": {"kind": "python", "call": "grade.py:grade", "range": [0, 30], "better": better}}
    )
    repo.freeze()
    repo.record(old=dict.fromkeys(IDS[:80], "1.0"), new=dict.fromkeys(IDS[:80], "1.3"))
    repo.run(system="old")
    bless(repo)
    gate = gated(repo)
    assert gate["verdict"] == verdict and 0.2 < row(gate)["lower"] < row(gate)["upper"] < 0.4
    assert {(one["best_rank"], one["worst_rank"]) for one in repo.json("compare", "qa")["leaderboard"]} == {
        (1, 1),
        (2, 2),
    }


@pytest.mark.parametrize("seed", range(3))
def test_the_causes_add_up_to_the_movement(repo, seed):
    """Cases leave, arrive, are reworded and change weight, and the quantile becomes another."""
    rng = np.random.default_rng(seed)
    took = {system: rng.pareto(2, (30, 2)).round(2) + 0.1 for system in ("old", "new")}  # by case and wording
    versions, figures = [], []
    for numbers, q, wording in (
        (np.arange(25), 0.5, np.zeros(30, int)),
        (np.arange(3, 30), 0.8, rng.integers(2, size=30)),
    ):
        weights = rng.integers(1, 5, 30)
        rows = [
            {"id": f"c{n}", "input": f"{n} {wording[n]}", "reference": "yes", "w": int(weights[n])} for n in numbers
        ]
        repo.draft(rows, metrics={"spend": SPEND, "slow": SLOW | {"q": q}}, weights={"column": "w"})
        versions.append(freeze(repo))
        amounts = took["new" if figures else "old"][numbers, wording[numbers]]
        slow = np.quantile(amounts, q, weights=weights[numbers], method="inverted_cdf")
        figures.append({"spend": np.average(amounts, weights=weights[numbers]), "slow": slow})
    for system, amounts in took.items():
        repo.write(
            f"{system}.csv", [{"q": f"{n} {w}", "output": "yes", "t": t} for (n, w), t in np.ndenumerate(amounts)]
        )
    entry = {"kind": "recorded", "input": "q", "measurements": {"seconds": "t", "cost": "t"}}
    repo.write("systems.yaml", {system: entry | {"file": f"{system}.csv"} for system in took})
    bridge(repo, *versions, "old")
    compared = repo.json("compare", f"{versions[0]}/old", repo.run(suite=versions[1], system="new")["run"])
    for metric in METRICS:
        effects = row(compared, metric=metric)["effects"]
        assert sum(effects.values()) == pytest.approx(figures[1][metric] - figures[0][metric])
        assert effects["unattributed"] == effects["reference"] == 0 and bool(effects["grader"]) == (metric == "slow")
    repo.json("verify")


def test_seconds_leave_out_waits_retries_and_starting_up(repo, endpoint):
    replies = iter([error(429, headers={"Retry-After": "1"})])
    endpoint.reply = lambda call: next(replies, chat("yes", tokens=(7, 3)))
    longest = SLOW | {"q": 0.99}
    repo.draft(cases(4), metrics={"longest": longest, "read": SPEND | {"of": "input_tokens"}})
    repo.freeze()
    repo.write("app.py", f"import time\ntime.sleep(0.5)\n{APP}")
    systems = {"chat": endpoint.system(concurrency=1), "app": {"kind": "python", "call": "app.py:answer"}}
    service = {"kind": "http", "url": endpoint.url, "input_tokens": "usage.prompt_tokens", "concurrency": 1}
    repo.write("systems.yaml", systems | {"service": service})
    called, started = (repo.run(system=name) for name in systems)
    replies = iter([error(429, headers={"Retry-After": "1"})])
    served = repo.run(system="service")
    assert served["usage"]["retries"] == 1 and 0 < row(served, metric="longest")["estimate"] < 1
    assert called["usage"]["retries"] == 1 and row(called, metric="read")["estimate"] == 7
    assert 0 < row(called, metric="longest")["estimate"] < 1 and 0 < row(started, metric="longest")["estimate"] < 0.5


@pytest.mark.parametrize("is_async", [False, True])
def test_seconds_in_process_leave_out_other_cases_and_retries(repo, is_async):
    calls = []

    def answer(input):
        calls.append(input)
        if len(calls) == 1:
            time.sleep(1)
            raise ConnectionError
        return "yes"

    async def awaited(input):
        return await asyncio.to_thread(answer, input)

    repo.draft(cases(4), metrics={"longest": SLOW | {"q": 0.99}})
    repo.freeze()
    run = eval_pipeline.run("qa", awaited if is_async else answer, project=repo.root)
    assert len(calls) == 5 and 0 < next(one for one in run.rows if one.metric == "longest").estimate < 1


def test_an_imported_log_brings_its_seconds(repo):
    repo.json("import", log := PROMPTFOO / "two.json", "--suite", "qa", "--by", "me")
    logged = [
        one["latencyMs"] / 1000
        for one in json.loads(log.read_text())["results"]["results"]
        if one.get("failureReason") != 2
    ]
    assert sorted(seconds for (seconds,) in repo.sql("SELECT seconds FROM outputs")) == sorted(logged)


def test_the_gate_counts_the_system_errors_of_every_draw(repo):
    repo.draft(cases(40), gate={"claim": "suite", "max_draws": 2})
    repo.freeze()
    python_systems(repo, 1, old={"fails": True}, new={"fails": True, "tokens": 1})
    repo.run(system="old")
    bless(repo, "qa/old", "--draws", 2, "--yes")
    gate = gated(repo)
    assert (gate["draws"], gate["system_errors"]) == (2, 8)


def test_a_new_price_leaves_the_metrics_over_the_whole_set_alone(repo):
    repo.draft(cases(100), metrics={"spend": SPEND, "f1": {"kind": "f1", "of": "correct", "average": "macro"}})
    repo.freeze()
    python_systems(repo, 1, old={}, new={"tokens": 101})
    repo.run(system="old")
    bless(repo)
    python_systems(repo, 5, old={}, new={"tokens": 101})
    gate = gated(repo)
    assert (row(gate, metric="f1")["candidate"], row(gate, metric="spend")["delta"]) == pytest.approx((1, 1e-6))
    assert row(repo.json("compare", "qa/old", "qa/new"), metric="f1")["delta"] == 0


def test_a_new_price_does_not_fail_an_earlier_attempt(repo):
    repo.draft(cases(40), metrics={"dear": SLOW | {"of": "cost"}}, gate={"claim": "suite"})
    repo.freeze()
    python_systems(repo, 1, old={})
    repo.run(system="old")
    bless(repo, "qa/old", "--draws", 4, "--yes")
    python_systems(repo, 5, new={"tokens": 101})
    first = gated(repo)
    assert first["verdict"] == "pass" and first["draws"] > 1
    python_systems(repo, 5, new={"tokens": 130})
    assert [attempt["verdict"] for attempt in gated(repo)["attempts"]] == ["pass"]


def test_a_recorded_transcript_brings_its_turns(repo):
    asked, answered = {"role": "user", "content": "Well?"}, {"role": "assistant", "content": "yes"}
    repo.draft(cases(2), metrics={"talk": {"kind": "mean", "of": "turns"}})
    repo.freeze()
    repo.record(s={IDS[0]: [asked, answered, answered, asked], IDS[1]: [asked, asked, answered] * 4})
    assert row(repo.run(), metric="talk")["estimate"] == (1 + 4) / 2
