"""Conversations between each kind of system, a simulated user and tools."""

import json

import pytest
from aiohttp import web

import eval_pipeline
from tests.support.endpoint import chat, error, message, verdict
from tests.support.repo import row
from tests.support.shop import TOOLS, agent, both, calling, customer, open_shop, shop_cases, transcripts

AGENT = """
def answer(input):
    assert [tool["function"]["name"] for tool in input["tools"]] == ["cancel"]
    last = input["messages"][-1]
    if last["role"] == "tool":
        return {"text": "Done.", "state": "forged", "usage": {"input_tokens": 7, "output_tokens": 1, "cost": 0.5}}
    if last["content"].startswith("It is "):
        return {"text": "", "tool_calls": [{"name": "cancel", "arguments": {"order": last["content"][6:]}}]}
    return "Which order?"
"""
USER = """
def reply(case, messages):
    assert all(set(message) == {"role", "content"} for message in messages) and "reference" not in case
    if not messages:
        return "Hello."
    return None if messages[-1]["content"] == "Done." else f"It is {case.order}"
"""


def roles(transcript):
    return [message["role"] for message in transcript["messages"]]


def test_a_chat_system_talks_to_the_user_and_uses_the_tools(repo, endpoint, judge):
    graders = {
        "solved": {"kind": "python", "call": "grade.py:solved"},
        "called": {"kind": "tool_calls", "reference": "calls"},
        "polite": judge.judge("{{ output }}"),
    }
    repo.write("grade.py", 'def solved(case, output):\n    return output["state"]["cancelled"] == [case.reference]\n')
    judge.reply = lambda call: verdict(1)
    cases = [case | {"calls": [{"name": "cancel", "arguments": {"order": case["order"]}}]} for case in shop_cases(4, 1)]
    open_shop(repo, endpoint, cases, user={"price": {"input": 1e4}}, graders=graders, runner={"repeats": 2})
    repo.write("systems.yaml", {"s": endpoint.system(system="Be brief.", price={"call": 0.25})})
    repo.freeze()
    plan = repo.run("--dry-run")
    assert [plan["calls"][party] for party in ("system", "user", "tool")] == [8 * 60, 8 * 9, 8 * 50]
    assert not endpoint.calls

    run = repo.run()
    assert [row(run, metric=name)["estimate"] for name in graders] == [0.75, 0.75, 1]
    assert [run["calls"][party] for party in ("system", "user", "tool")] == [6 * 3 + 2, 6 * 2 + 2, 6]
    assert (run["usage"]["system_cost"], run["usage"]["user_cost"]) == (20 * 0.25, 14 * 1.0)
    assert repo.run("--dry-run")["estimated_cost"] is None  # the judge has no price
    ((output, *used),) = repo.sql(
        "SELECT output, turns, input_tokens, output_tokens, cost FROM outputs WHERE case_id = 'c1' AND repeat = 1"
    )
    assert used == [2, 30, 6, 0.75]
    called = {"id": "call_1", "type": "function", "function": {"name": "cancel", "arguments": '{"order":"A1"}'}}
    assert (json.loads(output) if isinstance(output, str) else output) == {
        "text": "Done.",
        "messages": [
            {"role": "user", "content": "Cancel it, says customer 1."},
            {"role": "assistant", "content": "Which order?"},
            {"role": "user", "content": "It is A1"},
            {"role": "assistant", "content": "", "tool_calls": [called]},
            {"role": "tool", "tool_call_id": "call_1", "name": "cancel", "content": '{"cancelled":"A1"}'},
            {"role": "assistant", "content": "Done."},
            {"role": "user", "content": "Bye."},
        ],
        "state": {"cancelled": ["A1"]},
        "ended": "user",
    }
    assert any("Which order?" in call.prompt and "cancelled" in call.prompt for call in judge.calls)

    to_agent, to_user = ([call.body for call in endpoint.calls if call.body["model"] == m] for m in ("m", "customer"))
    assert "shy" not in json.dumps(to_agent) and "Be brief" not in json.dumps(to_user)
    assert "cancelled" not in json.dumps(to_user)
    reasons = {"enum": ["late", "unwanted"]}
    properties = {"order": {"type": "string", "description": "Its number"}, "reason": reasons}
    parameters = {"type": "object", "properties": properties, "required": ["order"]}
    function = {"name": "cancel", "description": "Cancel an order.", "parameters": parameters}
    assert all(body["tools"] == [{"type": "function", "function": function}] for body in to_agent)


def test_functions_and_services_take_part(repo, endpoint):
    open_shop(repo, endpoint)
    repo.write("user.py", USER)
    repo.write("agent.py", AGENT)
    user = {"call": "user.py:reply", "starts": True}
    open_shop(repo, endpoint, shop_cases(3), environment={"user": user, "columns": ["order"]})
    answer = {}
    exec(AGENT, answer)
    endpoint.reply = lambda call: web.json_response(answer["answer"](call.body["input"]))
    systems = {"s": {"kind": "python", "call": "agent.py:answer"}, "web": {"kind": "http", "url": endpoint.url}}
    repo.write("systems.yaml", systems)
    repo.freeze()
    runs = [repo.run(), repo.run(system="web")]
    runs.append(eval_pipeline.run("qa", system=answer["answer"], project=repo.root).to_dict())
    for run in runs:
        assert row(run)["estimate"] == 1 and (run["calls"]["system"], run["calls"]["user"]) == (9, 9)
        assert roles(transcripts(repo, run)["c0"]) == ["user", "assistant", "user", "assistant", "tool", "assistant"]
    assert runs[0]["usage"]["system_cost"] == 1.5
    assert "customer" not in json.dumps([call.body for call in endpoint.calls])  # the user started
    assert len({call.body["input"]["id"] for call in endpoint.calls}) == 3


def test_anthropic_gets_its_thinking_back_and_graders_do_not(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(1), environment={"user": None, "columns": ["order"]})
    repo.write("systems.yaml", {"s": endpoint.system(kind="anthropic")})
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "cancel", "input": {"order": "A0"}}
    endpoint.reply = lambda call: message("Done.") if call.body["messages"][1:] else message("", thinking, use)
    repo.freeze()
    run = repo.run()
    assert row(run)["estimate"] == 1 and transcripts(repo, run)["c0"]["ended"] == "answer"
    assert endpoint.calls[1].body["messages"][1]["content"] == [thinking, use]
    assert "signed" not in json.dumps(transcripts(repo, run))


def test_arguments_arrive_as_the_types_in_the_signature(repo, endpoint):
    tools = """
import dataclasses, datetime

@dataclasses.dataclass
class Stop:
    day: datetime.date

class Shop:
    async def plan(self, stops: list[Stop], **rest):
        self.state = [stops[0].day.weekday(), rest]
"""
    open_shop(repo, endpoint, shop_cases(1), environment={"user": None}, graders={"said": {"kind": "contains"}})
    repo.write("shop.py", tools)
    call = {"stops": [{"day": "2024-05-21"}], "late": True}
    endpoint.reply = lambda asked: "Done." if asked.body["messages"][1:] else calling("plan", call)
    repo.freeze()
    assert transcripts(repo, repo.run())["c0"]["state"] == [1, {"late": True}]
    stops = endpoint.calls[0].body["tools"][0]["function"]["parameters"]["properties"]["stops"]
    assert stops["items"]["properties"] == {"day": {"type": "string", "format": "date"}}


def test_whose_failure_it_is(repo, endpoint):
    """The first message says what goes wrong."""
    mistakes = {
        "unknown": ("refund", {}),
        "extra": ("cancel", {"order": "A7", "now": True}),
        "lacking": ("cancel", {}),
        "type": ("cancel", {"order": "A7", "reason": "bored"}),
        "broken": ("cancel", "{"),
        "refused": ("cancel", {"order": "Z"}),
    }
    faults = {"bug": ("fail", {"how": "1 / 0"}), "crash": ("fail", {"how": "__import__('os')._exit(3)"})}
    faults["hang"] = "fail", {"how": "__import__('time').sleep(60)"}
    names = [*mistakes, *faults, "user", "mute", "looping", "long", "chatty", "fine"]

    def reply(call):
        messages = call.body["messages"]
        if call.body["model"] == "customer":
            odd = {"user": error(400), "mute": chat(""), "chatty": chat("And?")}
            return odd[messages[2]["content"]] if messages[2]["content"] in odd else customer(call)
        name = messages[0]["content"]
        if name == "looping" or (name in mistakes | faults and len(messages) == 1):
            return calling(*(mistakes | faults).get(name, ("cancel", {"order": "Z"})))
        if name == "long" and len(messages) > 1:
            return error(400, "context length exceeded")
        return "Which order?" if call.prompt.startswith("Error") else agent(call)

    cases = [{"id": name, "input": name, "reference": "A7", "order": "A7", "mood": "open"} for name in names]
    open_shop(repo, endpoint, cases, user={"max_turns": 3}, environment={"max_steps": 2}, runner={"timeout": 1.5})
    repo.write("shop.py", TOOLS + "\n    def fail(self, how):\n        eval(how)\n")
    endpoint.reply = reply
    repo.freeze()
    run = repo.run(status=4)
    rows = {one["id"]: one for one in repo.json("cases", run["run"])["rows"]}
    for name in mistakes:
        assert rows[name]["score"] == 1 and rows[name]["output"]["messages"][2]["content"].startswith("Error: ")
    assert "there is no order Z" in rows["refused"]["output"]["messages"][2]["content"]
    for name, reason in {"bug": "ZeroDivision", "crash": "status 3", "hang": "timeout", "user": "400"}.items():
        assert (rows[name]["status"], rows[name]["score"]) == ("missing", None) and reason in rows[name]["reason"]
    assert rows["mute"]["status"] == "missing" and "simulated user" in rows["mute"]["reason"]
    assert [(rows[name]["status"], rows[name]["score"]) for name in ("looping", "long")] == [("system_error", 0)] * 2
    assert rows["looping"]["output"]["ended"] == "max_steps" and roles(rows["looping"]["output"]).count("tool") == 2
    assert rows["chatty"]["output"]["ended"] == "max_turns" and roles(rows["chatty"]["output"]).count("user") == 3
    assert rows["fine"]["score"] == 1


def test_the_time_limit_is_for_each_call(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(2), runner={"timeout": 1})
    slow = "    __import__('time').sleep(60 if input['input'].endswith('0.') and len(input['messages']) > 1 else 0.4)\n"
    repo.write("agent.py", AGENT.replace("    last =", slow + "    last ="))
    repo.write("systems.yaml", {"s": {"kind": "python", "call": "agent.py:answer", "concurrency": 2}})
    repo.freeze()
    rows = repo.json("cases", repo.run()["run"])["rows"]
    assert {one["id"]: one["status"] for one in rows} == {"c0": "system_error", "c1": "scored"}


@pytest.mark.parametrize(("cap", "amount"), [("--max-calls", 7), ("--max-cost", 7)])
def test_a_cap_counts_both_parties_and_the_next_run_goes_on(repo, endpoint, cap, amount):
    open_shop(repo, endpoint, shop_cases(2), user={"price": {"call": 1}})
    repo.write("systems.yaml", {"s": endpoint.system(price={"call": 1})})
    repo.freeze()
    assert repo.run("--dry-run")["estimated_cost"] == 2 * (60 + 9)
    assert repo.run(cap, amount, status=4)["stopped"] and len(endpoint.calls) == 7
    run = repo.run()
    assert row(run)["estimate"] == 1 and len(endpoint.calls) == 10
    assert run["saved"]["system"] + run["saved"]["user"] == 7
    assert repo.run("--dry-run")["estimated_cost"] == pytest.approx(10)


def test_a_user_that_is_down_stops_the_system_too(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(200))
    endpoint.reply = lambda call: error(401, "wrong key") if call.body["model"] == "customer" else both(call)
    repo.freeze()
    run = repo.run(status=4)
    assert row(run)["missing"] == 200 and run["calls"]["system"] < 100
    assert run["stopped"][0].startswith("The simulated user was stopped")


def test_a_wrong_environment_is_refused(repo, endpoint):
    repo.write("plain.py", "def Shop(): ...\nclass Empty: ...\n")
    for changes, words in [
        ({"user": {"prompt": "You want {{ ordre }}."}}, "ordre"),
        ({"user": {"prompt": "You want {{ reference }}."}}, "is the case's reference"),
        ({"user": {"prompt": "You want {{ order.number }}."}}, "cannot begin the case c0"),
        ({"user": {"call": "user.py:reply"}}, "Remove one"),
        ({"user": {"prompt": "You are {{ mood }}."}}, "environment.columns"),
        ({"environment": {"tools": "plain.py:Shop"}}, "Shop is no class"),
        ({"environment": {"tools": "plain.py:Empty"}}, "no public method"),
        ({"environment": {"tools": None, "user": None}}, "needs a `user`, `tools` or both"),
    ]:
        open_shop(repo, endpoint, shop_cases(1), **changes)
        assert words in repo.refused("freeze", "qa", "--reason", "r", "--by", "me")
    open_shop(repo, endpoint, environment={"tools": None})
    repo.write("systems.yaml", {"s": endpoint.system(price={"call": 1})})
    repo.freeze()
    assert "The simulated user has no price" in repo.refused("run", "qa", "--system", "s", "--max-cost", 1)
    assert not endpoint.calls


def test_a_judge_sees_the_call_at_which_a_system_without_an_environment_stopped(repo, endpoint, judge):
    endpoint.reply, judge.reply = lambda call: calling("cancel", {"order": "A0"}), lambda call: verdict(1)
    repo.start(shop_cases(1), endpoint.system(), graders={"right": judge.judge("Judge: {{ output }}")})
    assert row(repo.run())["estimate"] == 1
    assert "cancel" in judge.calls[0].prompt and "A0" in judge.calls[0].prompt
