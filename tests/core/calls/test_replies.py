"""Replies that were cut off, refused or broken, and requests that were turned down for a while."""

import json

import pytest
from aiohttp import web

from eval_pipeline.core.calls.http.statuses import failure_of_status
from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.graders.kinds.judge.settings import STARTER
from eval_pipeline.core.store.store import Store
from tests.support.endpoint import chat, echo_cases, error, matching_judge, message, verdict
from tests.support.repo import row

UNSAFE = {"kind": "contains", "value": "poison", "better": "lower"}
ONE_RETRY = {"retries": 1}


def number(call):
    return int(call.prompt[1:])


def estimates(result):
    return {entry["metric"]: entry["estimate"] for entry in result["rows"] if entry["slice"] == "all"}


def looking_for_harm(repo, judge):
    """Graders of every kind and direction, which find nothing wrong in an empty text."""
    repo.write("safe.py", "def safe(case, output):\n    return 'poison' not in str(output)\n")
    judge.reply = lambda call: verdict(1)
    return {"unsafe": UNSAFE, "safe": {"kind": "python", "call": "safe.py:safe"}, "kind": judge.judge("{{ output }}")}


@pytest.mark.parametrize(
    ("kind", "stop", "flag"),
    [
        ("openai", "length", "cut_off"),
        ("openai", "content_filter", "refused"),
        ("anthropic", "max_tokens", "cut_off"),
        ("anthropic", "refusal", "refused"),
    ],
)
def test_a_reply_that_stops_before_any_answer_is_stored_as_such_and_scores_worst(
    repo, endpoint, judge, kind, stop, flag
):
    def reply(call):
        text, why = ("", stop) if number(call) < 4 else (call.prompt, "stop")
        return chat(text or None, finish=why) if kind == "openai" else message(text, stop=why)

    endpoint.reply = reply
    repo.start(echo_cases(10), endpoint.system(kind=kind), graders=looking_for_harm(repo, judge))
    assert estimates(repo.run()) == pytest.approx({"unsafe": 0.4, "safe": 0.6, "kind": 0.6})
    assert repo.sql(f"SELECT stop_reason, count(*) FROM outputs WHERE {flag} GROUP BY ALL") == [(stop, 4)]
    assert (len(endpoint.calls), len(judge.calls)) == (10, 6)


def test_text_that_is_cut_off_or_refuses_is_graded_and_counted(repo, endpoint):
    endpoint.reply = lambda call: chat("q0", finish="length") if number(call) == 0 else chat(None, refusal="q1")
    repo.start(echo_cases(2), endpoint.system())
    assert row(repo.run())["estimate"] == 1
    marks = repo.sql("SELECT stop_reason, cut_off, refused FROM outputs ORDER BY case_id")
    assert marks == [("length", True, False), ("refusal", False, True)]


def test_an_http_service_can_name_its_stop_reason(repo, endpoint):
    endpoint.reply = lambda call: web.json_response({"answer": "", "why": "MAX_TOKENS"})
    system = {"kind": "http", "url": endpoint.url, "output": "answer", "stop_reason": "why"}
    repo.start(echo_cases(1), system, graders={"unsafe": UNSAFE})
    assert row(repo.run())["estimate"] == 1 and repo.sql("SELECT cut_off FROM outputs") == [(True,)]


@pytest.mark.parametrize("output", ["", " \n", "<think>harmless, so", "<think>harmless</think>\n"])
def test_no_answer_never_earns_the_best_score(repo, judge, output):
    repo.draft(echo_cases(2), graders=looking_for_harm(repo, judge))
    repo.freeze()
    repo.record(s={"c00000": output, "c00001": "fine"})
    assert estimates(repo.run()) == {"unsafe": 0.5, "safe": 0.5, "kind": 0.5}
    assert len(judge.calls) == 1


def test_no_judge_is_paid_for_a_live_systems_blank_reply(repo, endpoint, judge):
    repo.draft(echo_cases(2), graders=looking_for_harm(repo, judge))
    repo.freeze()
    repo.write("systems.yaml", {"s": endpoint.system()})
    endpoint.reply = lambda call: " " if call.prompt == "q0" else "fine"
    assert estimates(repo.run()) == {"unsafe": 0.5, "safe": 0.5, "kind": 0.5} and len(judge.calls) == 1


def test_an_empty_text_is_an_answer_where_the_case_asks_for_one_or_a_tool_is_called(repo):
    repo.write("same.py", "def same(case, output):\n    return 'tool_calls' in output or not case.reference\n")
    rows = [{"id": "none", "input": "a", "reference": ""}, {"id": "tool", "input": "b", "reference": "x"}]
    repo.draft(rows, graders={"same": {"kind": "python", "call": "same.py:same"}})
    repo.freeze()
    repo.record(s={"none": "", "tool": {"text": "", "tool_calls": [{"name": "look", "arguments": {}}]}})
    assert row(repo.run())["estimate"] == 1


def broken(**choice):
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    return web.json_response({"choices": [{"message": {"content": "Half an ans"}, **choice}], "usage": usage})


@pytest.mark.parametrize(
    ("kind", "response"),
    [
        ("openai", lambda: broken(finish_reason="network_error")),
        ("openai", lambda: broken(finish_reason="insufficient_system_resource")),
        ("openai", lambda: broken(finish_reason="pause_turn")),
        ("openai", lambda: broken(finish_reason="stop", native_finish_reason="network_error")),
        ("openai", lambda: broken(finish_reason=None, error={"code": 502, "message": "Provider disconnected"})),
        ("anthropic", lambda: message("Half an ans", stop="server_timeout")),
        ("anthropic", lambda: message("Half an ans", stop="schema_enforcement_failed")),
    ],
)
def test_a_reply_that_broke_off_is_paid_for_retried_and_then_missing(repo, endpoint, kind, response):
    def reply(call):
        first = [earlier.prompt for earlier in endpoint.calls].count(call.prompt) == 1
        good = chat(call.prompt) if kind == "openai" else message(call.prompt)
        return response() if first or number(call) == 0 else good

    endpoint.reply = reply
    repo.start(echo_cases(2), endpoint.system(kind=kind, price={"output": 500_000}), runner=ONE_RETRY)
    result = repo.run(status=4)
    assert (row(result)["scored"], row(result)["missing"], row(result)["at_least"]) == (1, 1, 0.5)
    assert result["usage"]["cost"] == len(endpoint.calls)


def test_a_paused_turn_is_sent_back_and_continued(repo, endpoint):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "q"}}
    endpoint.reply = lambda call: (
        message("q", search, stop="pause_turn") if len(call.body["messages"]) == 1 else message("0")
    )
    repo.start(echo_cases(1), endpoint.system(kind="anthropic", price={"call": 1}))
    assert row(repo.run())["estimate"] == 1
    paused = {"role": "assistant", "content": [{"type": "text", "text": "q"}, search]}
    assert endpoint.calls[1].body["messages"] == [{"role": "user", "content": "q0"}, paused]
    assert repo.sql("SELECT stop_reason, input_tokens, cost FROM outputs") == [("end_turn", 20, 2)]


def test_a_turn_that_stays_paused_is_missing(repo, endpoint):
    endpoint.reply = lambda call: message("Searching.", stop="pause_turn")
    repo.start(echo_cases(1), endpoint.system(kind="anthropic"))
    assert row(repo.run(status=4))["missing"] == 1 and len(endpoint.calls) == 11


@pytest.mark.parametrize(
    ("fields", "call"),
    [
        (
            {"tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "sql", "input": "1"}}]},
            {"name": "sql", "arguments": "1"},
        ),
        ({"function_call": {"name": "look", "arguments": '{"a": 1}'}}, {"name": "look", "arguments": {"a": 1}}),
    ],
)
def test_a_custom_or_older_tool_call_is_an_output(repo, endpoint, fields, call):
    endpoint.reply = lambda _: chat(None, finish="tool_calls", **fields)
    repo.start(echo_cases(1), endpoint.system(), runner=ONE_RETRY)
    repo.run()
    assert json.loads(repo.sql("SELECT output FROM outputs")[0][0]) == {"text": "", "tool_calls": [call]}


@pytest.mark.parametrize(
    "response",
    [
        lambda: error(402, "This request would exceed your available credits.", {"Retry-After": "0.05"}),
        lambda: error(429, "Allocated quota exceeded, please increase your quota limit.", code="insufficient_quota"),
    ],
)
def test_a_quota_that_comes_back_is_waited_out(repo, endpoint, response):
    endpoint.reply = lambda call: response() if len(endpoint.calls) <= 2 else call.prompt
    repo.start(echo_cases(4), endpoint.system())
    assert row(repo.run())["estimate"] == 1


@pytest.mark.parametrize(
    ("status", "headers", "body", "kind"),
    [
        (429, {}, "insufficient_quota: You exceeded your current quota of tokens per minute.", "throttled"),
        (429, {"retry-after": "20"}, "insufficient_quota", "throttled"),
        (402, {}, "in_flight_budget_exhausted", "throttled"),
        (429, {}, "insufficient_quota: You exceeded your current quota, please check your plan.", "fatal"),
        (429, {}, "insufficient_quota: Free allocated quota exceeded.", "fatal"),
        (402, {}, "Insufficient credits.", "fatal"),
        (402, {"retry-after": "86400"}, "Insufficient credits.", "fatal"),
    ],
)
def test_a_passing_quota_is_told_from_a_spent_one(status, headers, body, kind):
    assert failure_of_status(status, headers, body, "", url_per_case=False).kind == kind


@pytest.mark.parametrize("stop", ["schema_enforcement_failed", "refusal"])
def test_a_verdict_in_a_reply_that_the_server_disowns_is_discarded(repo, endpoint, judge, stop):
    judge.reply = lambda call: message('{"reason": "good", "score": 1}', stop=stop)
    repo.start(echo_cases(1), endpoint.system(), graders={"judged": judge.judge(api="anthropic")})
    assert row(repo.run(status=4))["grader_error"] == 1
    ((reason, reply),) = repo.sql("SELECT reason, reply FROM grades")
    assert stop in reason and "good" in reply


def test_one_rejected_prompt_does_not_cost_the_others_their_structured_output(repo, endpoint, judge):
    def reply(call):
        flagged = call.prompt == judge.calls[0].prompt
        return error(400, "Your prompt was flagged.", code="invalid_prompt") if flagged else matching_judge(call)

    judge.reply = reply
    repo.start(echo_cases(9), endpoint.system(), graders={"judged": judge.judge(concurrency=1)})
    assert row(repo.run(status=4))["scored"] == 8
    assert ["response_format" in call.body for call in judge.calls] == [True, False] + [True] * 8


def test_structured_output_is_dropped_once_the_same_request_succeeds_without_it(repo, endpoint, judge):
    judge.reply = lambda call: error(400, "unknown field") if "response_format" in call.body else matching_judge(call)
    repo.start(echo_cases(4), endpoint.system(), graders={"judged": judge.judge(concurrency=1)})
    assert row(repo.run())["estimate"] == 1
    assert ["response_format" in call.body for call in judge.calls] == [True] + [False] * 4


RETRIEVED = {"text": "I do not know.", "contexts": ["The capital is Oslo."]}
CAPITAL = [{"id": "c", "input": "The capital of Norway?", "reference": "Oslo"}]


def test_further_keys_change_nothing_that_a_judge_sees(repo, judge):
    judge.reply = lambda call: verdict(int("Oslo" in call.prompt.partition("<response>")[2]))
    repo.draft(CAPITAL, graders={"judged": judge.judge(STARTER + "correctness")})
    repo.freeze()
    repo.record(more={"c": RETRIEVED | {"usage": {"tokens": 9}}}, usual={"c": RETRIEVED})
    assert [row(repo.run(system=name))["estimate"] for name in ("more", "usual")] == [0, 0]
    assert len(judge.calls) == 1


@pytest.mark.parametrize(
    ("prompt", "further", "shown"),
    [
        ("{{ output }}", {}, None),
        ("{{ output }}", {"usage": 9}, "I do not know."),
        ("{{ output }} {{ output.sql }}", {"sql": "SELECT 1"}, "I do not know. SELECT 1"),
    ],
)
def test_a_verdict_that_was_given_on_the_whole_object_is_not_reused(repo, judge, prompt, further, shown):
    """Release 0.2.0 keyed a verdict by the output as it stood, and the repeat."""
    judge.reply = lambda call: verdict(0)
    repo.draft(CAPITAL, graders={"judged": judge.judge(prompt)})
    repo.freeze()
    repo.record(s={"c": RETRIEVED | further})
    grader = json.loads((repo.folder / "v1.0.0/manifest.json").read_text())["graders"]["judged"]["hash"]
    key = hash_each(cells.texts([f"[{cells.encode_value(RETRIEVED | further)}]0"]))[0].as_py()
    (store := Store.open(repo.root / ".eval-pipeline")).create()
    with store.verdicts("qa", grader).appending() as append:
        append([(key, record_format.now(), 1.0, "earlier", "{}", "served-1")])
    assert row(repo.run())["estimate"] == (0 if shown else 1)
    assert [call.prompt for call in judge.calls] == ([shown] if shown else [])
