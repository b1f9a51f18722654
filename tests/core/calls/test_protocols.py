"""One form of messages in each protocol's own, the Responses API, and the settings that a model refuses.

The replies and the expected bodies fit the types of OpenAI's and Anthropic's Python SDKs.
"""

import json

import msgspec
import pytest
from aiohttp import web

from eval_pipeline.core.calls.http.client import CostEstimator
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.providers.provider import UnsupportedError
from eval_pipeline.core.calls.providers.registry import PROVIDERS
from eval_pipeline.core.contracts.endpoints import Endpoint, Price
from tests.support.endpoint import echo_cases, error, message
from tests.support.repo import row

PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
PARTS = [
    {"type": "text", "text": "What is this?"},
    {"type": "image_url", "image_url": {"url": PNG}},
    {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
]
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
RESULTS = [{"role": "tool", "tool_call_id": call, "content": f"found {call}"} for call in "ab"]
CALLS = [{"id": call, "type": "function", "function": {"name": "look", "arguments": '{"n":1}'}} for call in "ab"]
USES = [{"type": "tool_use", "id": call, "name": "look", "input": {"n": 1}} for call in "ab"]
ITEMS = [{"type": "function_call", "call_id": call, "name": "look", "arguments": '{"n":1}'} for call in "ab"]
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Hm."}],
    "encrypted_content": "sealed",
}
REPLIES = {
    "openai": {"choices": [{"message": {"content": None, "reasoning_content": "Hm.", "tool_calls": CALLS}}]},
    "anthropic": {"content": [THINKING, *USES], "stop_reason": "tool_use"},
    "responses": {"output": [REASONING | {"status": None}, *ITEMS], "status": "completed"},
}


def next_body(api, replied):
    answer = PROVIDERS[replied].read(json.dumps(REPLIES[replied]).encode())
    assert answer.value == {"text": "", "tool_calls": [{"name": "look", "arguments": {"n": 1}}] * 2}
    assert answer.reasoning == "Hm."
    return PROVIDERS[api].body("m", [{"role": "user", "content": PARTS}, answer.message, *RESULTS], {"tools": TOOLS})


@pytest.mark.parametrize("replied", REPLIES)
def test_a_tool_loop_goes_on_in_each_protocol_and_reasoning_returns_only_to_its_own(replied):
    turn = {"role": "assistant", "content": "", "tool_calls": CALLS}
    turn |= {"reasoning_content": "Hm."} if replied == "openai" else {}
    assert next_body("openai", replied)["messages"] == [{"role": "user", "content": PARTS}, turn, *RESULTS]

    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "BBBB"}}
    results = [{"type": "tool_result", "tool_use_id": call, "content": f"found {call}"} for call in "ab"]
    assert next_body("anthropic", replied)["messages"] == [
        {"role": "user", "content": [PARTS[0], picture, document]},
        {"role": "assistant", "content": [THINKING] * (replied == "anthropic") + USES},
        {"role": "user", "content": results},
    ]

    parts = [
        {"type": "input_text", "text": "What is this?"},
        {"type": "input_image", "image_url": PNG, "detail": "auto"},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
    ]
    assert next_body("responses", replied) == {
        "model": "m",
        "store": False,
        "tools": [{"type": "function", "name": "look", "parameters": {"type": "object"}, "strict": False}],
        "input": [
            {"type": "message", "role": "user", "content": parts},
            *[REASONING] * (replied == "responses"),
            *ITEMS,
            *({"type": "function_call_output", "call_id": call, "output": f"found {call}"} for call in "ab"),
        ],
    }


def test_a_paused_turn_goes_back_whole():
    provider = PROVIDERS["anthropic"]
    earlier = provider.parse({"content": [THINKING, {"type": "text", "text": "So"}], "stop_reason": "pause_turn"})
    provider.join(earlier, later := provider.parse({"content": USES, "stop_reason": "tool_use"}))
    (turn,) = provider.body("m", [later.message], {})["messages"]
    assert turn["content"] == [THINKING, {"type": "text", "text": "So"}, *USES]


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("anthropic", {"type": "image_url", "image_url": {"url": "data:image/tiff;base64,AAAA"}}),
        ("anthropic", {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
        ("responses", {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
    ],
)
def test_a_file_that_a_protocol_lacks_is_not_sent(api, part):
    with pytest.raises(UnsupportedError, match=r"tiff|audio"):
        PROVIDERS[api].body("m", [{"role": "user", "content": [part]}], {})


def said(text, phase="final_answer"):
    return {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}


def response(*output, **fields):
    usage = {"input_tokens": 10, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 6}}
    return web.json_response({"model": "served-1", "status": "completed", "output": output, "usage": usage, **fields})


def test_responses_serves_a_system_and_a_judge(repo, endpoint):
    def reply(call):
        assert call.path == "/v1/responses" and call.body["store"] is False
        prompt = call.body["input"][-1]["content"]
        if call.body["model"] == "j":
            assert call.body["text"]["format"]["strict"] and call.body["text"]["verbosity"] == "low"
            reference, output = prompt.split(" | ")
            return response(said(json.dumps({"reason": "compared", "score": int(reference == output)})))
        if prompt == "q1":
            return response(REASONING, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
        if prompt == "q2":
            return response(said("q2"), status="failed", error={"code": "server_error", "message": "Sorry."})
        return response(REASONING, said("Let me see.", "commentary"), said(prompt))

    endpoint.reply = reply
    judge = endpoint.judge(api="responses", settings={"text": {"verbosity": "low"}})
    system = endpoint.system(api="responses", price={"input": 10, "cached_input": 1, "output": 100})
    repo.start(echo_cases(4, wrong=1), system, graders={"judged": judge}, runner={"retries": 0})
    result = repo.run(status=4)
    grades = repo.sql("SELECT score FROM grades ORDER BY case_id")
    assert grades == [(0,), (0,), (None,), (1,)] and row(result)["cut_off"] == 1
    assert repo.sql("SELECT DISTINCT reasoning FROM outputs") == [("Hm.",)]
    assert result["usage"]["system_cost"] == pytest.approx(4 * (4 * 10 + 6 * 1 + 4 * 100) / 1e6)


@pytest.mark.parametrize(("tools", "is_bounded"), [(TOOLS, True), ([{"type": "file_search"}], False)])
def test_a_cap_allows_for_what_the_servers_own_tools_read(tools, is_bounded):
    provider, settings = PROVIDERS["responses"], {"tools": tools, "max_output_tokens": 10}
    body = msgspec.json.encode(provider.body("m", [], settings))
    costs = CostEstimator(Endpoint(settings=settings, price=Price(input=1, output=10)), provider)
    assert (costs.most(Request(body)) < 0.001) == is_bounded


def test_a_setting_of_chat_completions_is_refused_for_responses(repo, endpoint):
    repo.start(echo_cases(1), endpoint.system(api="responses", settings={"max_tokens": 9}))
    assert "Use `max_output_tokens`" in repo.refused("run", "qa", "--system", "s")


@pytest.mark.parametrize(
    ("kind", "status", "refusal", "remedy"),
    [
        ("openai", 400, "Unsupported value: 'temperature' does not support 0 with this model.", "change `temperature`"),
        ("openai", 400, "Unsupported parameter: 'max_tokens' is not supported.", "to `max_completion_tokens`"),
        ("openai", 400, "To use function tools, use /v1/responses or set reasoning_effort.", "`api: responses`"),
        ("openai", 404, "This model is only supported in v1/responses.", "`api: responses`"),
        ("anthropic", 400, "`temperature` is deprecated for this model.", "change `temperature`"),
        ("anthropic", 400, "max_tokens: 9000 > 8192, which is the maximum allowed", "a lower `max_tokens`"),
    ],
)
def test_a_refused_setting_stops_the_run_at_once_with_the_remedy(repo, endpoint, kind, status, refusal, remedy):
    # A first success must not turn the refusals into the system's failures.
    first = message("q") if kind == "anthropic" else "q"
    endpoint.reply = lambda call: first if len(endpoint.calls) == 1 else error(status, refusal)
    settings = {"temperature": 0, "max_tokens": 9000}
    repo.start(echo_cases(20), endpoint.system(kind=kind, settings=settings, concurrency=1))
    result = repo.run(status=4)
    assert remedy in result["stopped"][0] and len(endpoint.calls) == 2 and row(result)["missing"] == 19


def test_anthropics_default_limit_is_above_a_budget_for_thinking():
    settings = {"thinking": {"type": "enabled", "budget_tokens": 20_000}}
    assert PROVIDERS["anthropic"].body("m", [], settings)["max_tokens"] == 36_000


def test_only_a_judge_that_had_anthropics_old_limit_is_a_new_revision(repo, endpoint):
    limited = endpoint.judge(api="anthropic", settings={"max_tokens": 9})
    repo.draft(echo_cases(1), graders={"a": endpoint.judge(api="anthropic"), "b": limited, "c": endpoint.judge()})
    repo.freeze()
    graders = json.loads((repo.folder / "v1.0.0/manifest.json").read_text())["graders"]
    assert [graders[name]["revision"] for name in "abc"] == [2, 1, 1]
