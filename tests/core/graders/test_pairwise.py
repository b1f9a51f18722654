import json
import re

import pytest

from tests.support.endpoint import chat
from tests.support.repo import row

# Each output's worth to the judge. Between equals it picks the first, unless they say "draw".
OURS = {"a": "9 ours", "b": "1 ours", "c": "5 ours", "d": "5 draw"}
THEIRS = {"a": "5 theirs", "b": "5 theirs", "c": "<think>SECRET</think>5 theirs", "d": "5 theirs"}


def compare(call):
    first, second = re.findall(r"<response_.>\n(.*)\n", call.prompt)
    winner = "tie" if "draw" in first + second else "A" if first[0] >= second[0] else "B"
    return chat(json.dumps({"reason": f"{first} or {second}", "winner": winner}))


def pairwise(judge, **settings):
    judge.reply = compare
    return {"kind": "pairwise", "base_url": judge.url, "model": "j", "against": "opponent", **settings}


def start(repo, grader):
    repo.draft(
        [{"id": key, "input": f"q{key}", "opponent": text} for key, text in THEIRS.items()], graders={"wins": grader}
    )
    repo.record(s=OURS, weak=dict.fromkeys(OURS, "0 weak"))
    return repo.freeze()


def test_both_orders_decide_and_each_call_is_paid_for_once(repo, judge):
    start(repo, pairwise(judge, settings={"temperature": 0}))
    assert repo.run("--dry-run")["calls"]["judge"] == 8
    assert row(repo.run("--max-calls", 3, status=4))["estimate"] is None
    assert len(judge.calls) == 3
    result = repo.run()
    assert (result["calls"]["judge"], result["saved"]["judge"], len(judge.calls)) == (5, 3, 8)
    assert (row(result)["estimate"], row(result)["order_dependent"]) == (0.5, 0.25)
    failed = repo.json("cases", "qa/s", "--failed")["rows"]
    assert [case["id"] for case in result["failures"]] == [case["id"] for case in failed] == ["b"]  # and no tie
    graded = f"SELECT score, input_tokens FROM grades WHERE run = '{result['run']}' ORDER BY case_id"
    assert repo.sql(graded) == [(1, 20), (0, 20), (0.5, 20), (0.5, 20)]
    assert all(call.body["temperature"] == 0 and "SECRET" not in call.prompt for call in judge.calls)
    assert "25.0% of the verdicts changed with the order" in repo.cli("run", "qa", "--system", "s").out
    repo.json("verify")
    repo.json("review", "export", "qa/s", "--out", sheet := repo.root / "sheet.csv")
    assert sheet.read_text().count("The opponent's output:\n5 theirs") == 4

    repo.json("erase", "qa", "a", "--reason", "asked", "--by", "me", "--yes")
    without = repo.freeze("correction")
    reasons = [case["reason"] for case in repo.json("cases", repo.run(suite=without)["run"])["rows"]]
    assert reasons[0] == "a loss in both orders; as A: 1 ours or 5 theirs; as B: 5 theirs or 1 ours"
    assert not any("9 ours" in reason for (reason,) in repo.sql("SELECT coalesce(reason, '') FROM grades"))
    assert len(judge.calls) == 8


def test_one_unreadable_verdict_leaves_the_case_unscored(repo, judge):
    start(repo, pairwise(judge))
    judge.reply = lambda call: '{"winner": "both"}' if "<response_b>\n9" in call.prompt else compare(call)
    total = row(repo.run(status=4))
    assert (total["grader_error"], total["at_least"], total["at_most"]) == (1, 0.25, 0.5)
    judge.reply = compare
    assert repo.run()["calls"]["judge"] == 1


def test_a_new_opponent_is_a_new_ruler_and_is_bridged(repo, judge):
    old = start(repo, pairwise(judge))
    before, _ = repo.run(), repo.run(system="weak")
    frozen = repo.json(
        "patch", "qa", "--column", "opponent", "--from-run", "qa/weak", "--reason", "r", "--freeze", "--by", "me"
    )
    new = f"qa@{frozen['version']}"
    after = repo.run(suite=new)
    assert row(after)["estimate"] == 0.875
    assert row(json.loads(repo.cli("compare", before["run"], after["run"], "--json").out))["label"] != "direct"
    bridged = row(repo.json("bridge", old, new, "--anchor", "s"))
    assert bridged["effects"]["reference"] == 0.375


def test_a_live_system_never_sees_the_opponent_and_its_calls_are_planned(repo, judge, endpoint):
    endpoint.reply = lambda call: "9 ours"
    repo.start(
        [{"id": "a", "input": "q", "opponent": "5 theirs"}], endpoint.system(), graders={"wins": pairwise(judge)}
    )
    assert repo.run("--dry-run")["calls"]["judge"] == 2
    assert row(repo.run())["estimate"] == 1
    assert (len(judge.calls), "theirs" in json.dumps(endpoint.calls[0].body)) == (2, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"against": "rival"}, "patch qa --column rival --from-run"),
        ({"against": "input.theirs"}, "the system would see"),
        ({"against": "thought"}, "there is none in 1 case"),
        ({"prompt": "Is {{ output_a }} good?"}, "both outputs"),
        ({"range": [1, 5]}, "a win is always 1"),
    ],
)
def test_a_pairwise_grader_that_cannot_work_is_refused(repo, judge, settings, message):
    case = {"id": "a", "input": {"q": "q", "theirs": "t"}, "opponent": "t", "thought": "<think>hm</think>"}
    repo.draft([case], graders={"wins": pairwise(judge, **settings)})
    assert message in repo.refused("freeze", "qa", "--reason", "r", "--by", "me")
