"""Against a real server, as system, judge and simulated user. A small model tests the plumbing only.

EVAL_PIPELINE_TEST_APIS=openai,responses,anthropic calls it over each of these protocols. For a model that was not
trained on tools, start llama.cpp with `--chat-template-file tests/support/small_model_tools.jinja`.
"""

import json
import os

import pytest

from tests.support.repo import row

URL = os.environ.get("EVAL_PIPELINE_TEST_ENDPOINT")
pytestmark = pytest.mark.skipif(not URL, reason="EVAL_PIPELINE_TEST_ENDPOINT does not name a server's base URL")
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Germany": "Berlin"}
APIS = os.environ.get("EVAL_PIPELINE_TEST_APIS", "openai").split(",")
SERVER = {"base_url": URL, "model": os.environ.get("EVAL_PIPELINE_TEST_MODEL", "any"), "concurrency": 4}
TOOLS = """
class Sky:
    def __init__(self):
        self._asked = []

    def weather(self, city: str):
        "The weather now."
        self._asked.append(city)
        return "snowy"

    def state(self):
        return self._asked
"""


def limit(api, tokens):
    return {"max_output_tokens" if api == "responses" else "max_tokens": tokens}


def system_on(api, **settings):
    kind = {"kind": "openai", "api": api} if api == "responses" else {"kind": api}
    return kind | SERVER | {"settings": settings}


@pytest.mark.parametrize("api", APIS)
def test_a_real_server_answers_and_judges(repo, api):
    cases = [
        {"id": land, "input": f"What is the capital of {land}?", "reference": city} for land, city in CAPITALS.items()
    ]
    judge = {"kind": "judge", "prompt": "starter:correctness", "settings": {"max_tokens": 200}, **SERVER}
    system = system_on(api, **limit(api, 24))
    repo.start(cases, system, graders={"named": {"kind": "contains"}, "judged": judge})

    outcome = repo.cli("run", "qa", "--system", "s")
    print(outcome.out, *repo.sql("SELECT case_id, status, reply FROM grades WHERE metric = 'judged'"), sep="\n")
    outputs = dict(repo.sql("SELECT case_id, output FROM outputs WHERE output_tokens > 0 AND served_model IS NOT NULL"))
    assert outputs.keys() == CAPITALS.keys()
    # A weak judge may ramble past its limit: then the case is unscored, and its reply is still kept.
    judged = repo.sql("SELECT status, score FROM grades WHERE metric = 'judged' AND reply <> '' AND input_tokens > 0")
    assert len(judged) == 5 and set(judged) <= {("scored", 0), ("scored", 1), ("grader_error", None)}
    scored = sum(status == "scored" for status, _ in judged)
    assert scored and outcome.status == (0 if scored == 5 else 4)

    plan = repo.json("run", "qa", "--system", "s", "--reuse", "--dry-run")
    assert (plan["calls"]["system"], plan["calls"]["judge"]) == (0, 5 - scored)
    scores = repo.json("sql", "FROM scores")
    assert row(scores, metric="named")["estimate"] == sum(CAPITALS[land] in outputs[land] for land in outputs) / 5


@pytest.mark.parametrize("api", APIS)
def test_a_real_server_holds_a_conversation_with_a_tool_call(repo, api):
    repo.write("sky.py", TOOLS)
    settings = {"temperature": 0, **limit(api, 60)}
    user = {"api": api, "prompt": "Say thanks in three words.", "max_turns": 2, "settings": settings, **SERVER}
    case = {"id": "paris", "input": "Weather in Paris?", "reference": "snowy"}
    environment = {"user": user, "tools": "sky.py:Sky", "max_steps": 4}
    repo.start([case], system_on(api, **settings), graders={"told": {"kind": "contains"}}, environment=environment)

    calls = repo.run()["calls"]
    ((output, tokens),) = repo.sql("SELECT output, input_tokens FROM outputs")
    print(output)
    transcript = json.loads(output)
    _, called, result, answer, *_ = transcript["messages"]
    assert (result["tool_call_id"], result["content"]) == (called["tool_calls"][0]["id"], "snowy")
    assert "snow" in answer["content"]  # which it can know only from the tool's result
    assert transcript["state"][0] == "Paris" and calls["user"] == 1 and tokens > 0
