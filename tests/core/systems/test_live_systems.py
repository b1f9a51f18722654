"""What goes over the wire for each kind of live system, and what comes of the reply."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
from aiohttp import web

from eval_pipeline.core.calls.http.address import chat_address
from eval_pipeline.core.calls.providers.registry import PROVIDERS
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.contracts.endpoints import Endpoint
from tests.support.endpoint import chat, echo_cases, error
from tests.support.repo import row

KEY = "sk-test-0123456789abcdef"
TOOL = {"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}


def one(given, reference="x", **columns):
    return [{"id": "a", "input": given, "reference": reference, **columns}]


def test_without_a_prompt_the_input_is_the_user_message(repo, endpoint):
    repo.start(echo_cases(10, wrong=2), endpoint.system(settings={"temperature": 0.3}))
    result = repo.run()
    assert (row(result)["estimate"], result["calls"]["system"], result["served_models"]) == (0.8, 10, ["served-1"])
    call = next(call for call in endpoint.calls if call.prompt == "q0")
    assert call.path == "/v1/chat/completions" and "Authorization" not in call.headers
    assert call.body == {"model": "m", "messages": [{"role": "user", "content": "q0"}], "temperature": 0.3}
    assert "temperature 0.3" in result["sampling"]


def test_a_prompt_is_a_template_and_the_input_is_not(repo, endpoint):
    repo.write("p.md", "Q: {{ input.question }} from {{ input.items }}")
    rows = [{"id": "a", "question": "{{ 7*7 }}", "items": ["x", "ü"], "reference": "y"}]
    cases = {"file": "cases.jsonl", "input": ["question", "items"]}
    repo.start(rows, endpoint.system(prompt="p.md", system="Be brief."), cases=cases)
    repo.run()
    assert endpoint.calls[0].body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": 'Q: {{ 7*7 }} from ["x","ü"]'},
    ]


def test_chat_messages_and_their_tools_pass_through_after_a_prompt_without_the_input(repo, endpoint):
    turns = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "yes?"},
        {"role": "user", "content": "x"},
    ]
    repo.write("p.md", "Route it.")
    repo.start(one({"messages": turns, "tools": [TOOL]}), endpoint.system(prompt="p.md"))
    assert row(repo.run())["estimate"] == 1
    assert endpoint.calls[0].body["messages"] == [{"role": "system", "content": "Route it."}, *turns]
    assert endpoint.calls[0].body["tools"] == [TOOL]


def test_tool_calls_reach_the_grader(repo, endpoint):
    made = [{"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}]
    endpoint.reply = lambda call: chat(None, finish="tool_calls", tool_calls=made)
    wanted = [{"name": "refund", "arguments": {"order": 7}}]
    repo.start(one("x", wanted), endpoint.system(settings={"tools": [TOOL]}), graders={"t": {"kind": "tool_calls"}})
    assert row(repo.run())["estimate"] == 1


def test_a_structured_reply_becomes_a_value_with_contexts(repo, endpoint):
    endpoint.reply = lambda call: json.dumps({"text": "yes", "contexts": [{"id": "d1"}]})
    system = endpoint.system(settings={"response_format": {"type": "json_object"}})
    graders = {"said": {"kind": "exact"}, "found": {"kind": "evidence", "reference": "docs"}}
    repo.start(one("x", "yes", docs=["d1", "d2"]), system, graders=graders)
    assert [r["estimate"] for r in repo.run()["rows"]] == [1, 0.5]


def test_anthropic_gets_its_own_shapes(repo, endpoint, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    content = [
        {"type": "thinking"},
        {"type": "text", "text": "ok"},
        {"type": "tool_use", "name": "refund", "input": {}},
    ]
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    endpoint.reply = lambda call: web.json_response({"model": "c-1", "content": content, "usage": usage})
    earlier = {"id": "t1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
    turns = [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": None, "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "t1", "content": "found"},
    ]
    price = {"input": 10, "cached_input": 1, "output": 100}
    repo.start(one(turns, "ok"), endpoint.system(kind="anthropic", settings={"tools": [TOOL]}, price=price))
    result = repo.run()
    (call,) = endpoint.calls
    assert call.path == "/v1/messages"
    assert call.headers["Authorization"] == f"Bearer {KEY}" and call.headers["anthropic-version"]
    assert call.body == {
        "model": "m",
        "max_tokens": 16_000,
        "system": "Help.",
        "tools": [{"name": "refund", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": "hi"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "found"}]},
        ],
    }
    assert row(result)["estimate"] == 1 and result["usage"]["input_tokens"] == 100
    assert result["usage"]["cost"] == pytest.approx((10 * 10 + 90 * 1 + 5 * 100) / 1e6)


def test_http_builds_its_request_as_values(repo, endpoint, monkeypatch):
    monkeypatch.setenv("SERVICE", KEY)
    endpoint.reply = lambda call: web.json_response({"data": [{"say": "x", "docs": ["d1"]}], "build": "b7"})
    given = {"q": 'a "b"&c=/..?#', "n": [1, 2]}
    system = {
        "kind": "http",
        "url": endpoint.url + "/ask?q={{ input.q }}&key=${SERVICE}",
        "headers": {"X-Token": "${SERVICE}"},
        "body": {"text": "Say {{ input.q }}", "numbers": "{{ input.n }}", "fixed": 3},
        "output": {"text": "data[0].say", "contexts": "data.0.docs", "tool_calls": "calls"},
        "served_model": "build",
    }
    repo.start(one(given), system)
    result = repo.run()
    (call,) = endpoint.calls
    assert parse_qs(urlsplit(call.path).query) == {"q": [given["q"]], "key": [KEY]}
    assert call.body == {"text": "Say " + given["q"], "numbers": [1, 2], "fixed": 3} and call.headers["X-Token"] == KEY
    assert row(result)["estimate"] == 1 and result["served_models"] == ["b7"]
    ((stored,),) = repo.sql("SELECT output FROM outputs")
    assert json.loads(stored) == {"text": "x", "contexts": ["d1"], "tool_calls": []}


def test_http_defaults_to_posting_the_input_and_taking_the_whole_reply(repo, endpoint):
    endpoint.reply = lambda call: web.Response(text=call.body["input"])
    repo.start(echo_cases(4, wrong=1), {"kind": "http", "url": endpoint.url})
    assert row(repo.run())["estimate"] == 0.75


def test_a_wrong_output_path_marks_no_case_wrong(repo, endpoint):
    endpoint.reply = lambda call: web.json_response({"answer": "q0"})
    repo.start(echo_cases(3), {"kind": "http", "url": endpoint.url, "output": "anwser"})
    result = repo.run(status=4)
    assert row(result)["missing"] == 3 and "anwser" in result["problems"][0]["reason"]


@pytest.mark.parametrize(
    "change", [{"settings": {"temperature": 1}}, {"model": "other"}, {"prompt": "Now: {{ input }}"}, {"revision": "2"}]
)
def test_reuse_ends_with_any_change_to_what_is_asked(repo, endpoint, change):
    repo.start(echo_cases(3), endpoint.system())
    repo.run()
    repo.write("systems.yaml", {"s": endpoint.system(concurrency=2, price={"input": 1})})
    reused = repo.run("--reuse")
    assert (reused["calls"]["system"], reused["saved"]["system"]) == (0, 3)
    repo.write("systems.yaml", {"s": endpoint.system(**change)})
    assert repo.run("--reuse")["calls"]["system"] == 3 and len(endpoint.calls) == 6


def test_repeats_are_separate_calls_and_unstable_cases_are_listed(repo, endpoint):
    endpoint.reply = lambda call: "no" if call.prompt == "q1" and call.body["seed"] == 9 else call.prompt
    repo.start(echo_cases(2), endpoint.system(settings={"seed": 7}), runner={"repeats": 5})
    result = repo.run()
    assert sorted(call.body["seed"] for call in endpoint.calls) == [7, 7, 8, 8, 9, 9, 10, 10, 11, 11]
    assert (row(result)["n"], row(result)["estimate"]) == (2, 0.9)
    assert result["unstable"] == [{"metric": "correct", "id": "c00001", "scores": [1, 1, 0, 1, 1]}]
    text = repo.cli("run", "qa", "--system", "s", "--reuse").out
    assert "5 separate calls per case" in text and "1 unstable case" in text


def extend(repo):
    repo.draft(echo_cases(30))
    return repo.freeze("extension")


def test_a_bridge_fills_an_old_draw_only_from_the_same_served_model(repo, endpoint):
    old = repo.start(echo_cases(10), endpoint.system())
    repo.run()
    new = extend(repo)
    endpoint.reply = lambda call: chat(call.prompt, model="served-2")
    refused = repo.json("bridge", old, new, status=4)
    assert row(refused)["new_full"] is None and "served-2" in refused["stopped"][0]
    assert len(endpoint.calls) == 11  # one call finds it out
    vouched = repo.json("bridge", old, new, "--same-system", "--by", "owner")
    assert row(vouched)["new_full"] == 1 and vouched["calls"]["system"] == 20


@pytest.mark.parametrize(("declared", "calls"), [({}, 0), ({"revision": "r1"}, 20)])
def test_a_service_that_names_no_model_needs_a_revision_to_fill_an_old_draw(repo, endpoint, declared, calls):
    endpoint.reply = lambda call: web.json_response(call.body["input"])
    old = repo.start(echo_cases(10), {"kind": "http", "url": endpoint.url, **declared})
    repo.run()
    assert repo.json("bridge", old, extend(repo))["calls"]["system"] == calls


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ({"prompt": "{{ reference }}"}, "sees only input"),
        ({"prompt": "{{ input.question }}"}, "c00000"),
        ({"prompt": "{{ input }\n"}, "line 1"),
        ({"prompt": "absent.md"}, "absent.md"),
        ({"api_key_env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE"),
        ({"base_url": "127.0.0.1:80"}, "base_url"),
        ({"settings": {"stream": True}}, "stream"),
    ],
)
def test_mistakes_are_found_before_the_first_call(repo, endpoint, system, expected):
    repo.start(echo_cases(3), endpoint.system(**system))
    assert expected in repo.refused("run", "qa", "--system", "s")
    assert not endpoint.calls


@pytest.mark.parametrize(
    "system",
    [
        {"api_key": KEY},
        {"api_key_env": KEY},
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"headers": f"Authorization {KEY}"},
        {"settings": {"api_key": KEY}},
        {"base_url": f"http://user:{KEY}@127.0.0.1/v1"},
        {"base_url": f"http://127.0.0.1/v1?key={KEY}"},
    ],
)
def test_a_key_written_into_the_settings_is_refused_without_being_repeated(repo, endpoint, system):
    repo.start(echo_cases(1), endpoint.system(**system))
    assert KEY not in repo.refused("run", "qa", "--system", "s")


@pytest.mark.parametrize("status", [200, 400, 401, 403, 500])
def test_a_key_that_the_server_repeats_is_neither_stored_nor_shown(repo, endpoint, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint.reply = lambda call: (chat if status == 200 else lambda text: error(status, text))(str(dict(call.headers)))
    graders = {"correct": {"kind": "exact"}, "judged": endpoint.judge()}
    repo.start(echo_cases(2), endpoint.system(), graders=graders, runner={"retries": 0})
    outcome = repo.cli("run", "qa", "--system", "s", "--json")
    assert endpoint.calls[0].headers["Authorization"] == f"Bearer {KEY}"
    stored = [repo.sql(f"FROM {view}") for view in ("outputs", "grades")]
    assert KEY not in outcome.out + outcome.err + str(stored)
    assert not [path for path, content in repo.files().items() if KEY.encode() in content]


def test_a_redirect_is_not_followed(repo, endpoint, judge):
    endpoint.reply = lambda call: web.Response(status=307, headers={"Location": judge.url})
    repo.start(echo_cases(1), endpoint.system())
    assert "307" in repo.run(status=4)["stopped"][0] and not judge.calls


@pytest.mark.parametrize(
    ("base_url", "credentials"),
    [
        (None, {"Authorization": "Bearer for-openai"}),
        ("https://models.example/v1", {}),
        ("https://team.openai.azure.com/openai/deployments/d?api-version=1", {"api-key": "for-azure"}),
    ],
)
def test_a_providers_key_is_meant_for_that_provider_alone(monkeypatch, base_url, credentials):
    """Only the address is worked out; nothing is sent."""
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "for-azure")
    address = chat_address("It", Endpoint(), PROVIDERS["openai"], base_url)
    assert address.headers == {"Content-Type": "application/json", **credentials}
    assert urlsplit(address.url).path.endswith("/chat/completions")


def test_a_plain_name_sent_in_a_header_is_not_hidden_from_the_grader(repo, endpoint, monkeypatch):
    monkeypatch.setenv("TENANT", "Acme Corporation")
    cases = [{"id": "a", "input": "Acme Corporation", "reference": "Acme Corporation"}]
    repo.start(cases, endpoint.system(headers={"X-Tenant": "${TENANT}"}))
    assert row(repo.run())["estimate"] == 1


def test_a_key_is_hidden_when_escaped_or_clipped():
    secrets = Secrets(['abc/def"0123456789xyz'])
    assert secrets.from_answer(r'["abc/def\"0123456789xyz", "abc\/def\"0123456789xyz"]') == '["[hidden]", "[hidden]"]'
    assert secrets.from_message('bad key abc/def"01234567 (app.py)') == "bad key [hidden] (app.py)"


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ({"settings": {"mcp_servers": [{"authorization_token": "abcdef0123456789"}]}}, "looks like a secret"),
        ({"headers": {"X-Gateway": "Bearer abcdef0123456789"}}, "looks like a secret"),
        ({"settings": {"api_key": "${MY_KEY}"}}, "would be sent as written"),
    ],
)
def test_a_key_in_a_place_where_it_cannot_be_kept_is_refused(repo, endpoint, system, expected):
    repo.start(echo_cases(1), endpoint.system())
    repo.write("systems.yaml", {"s": endpoint.system(**system)})
    message = repo.refused("run", "qa", "--system", "s")
    assert expected in message and "abcdef" not in message
