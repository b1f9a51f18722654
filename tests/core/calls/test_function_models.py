"""A Python function that stands for a model: as a system, and frozen as a judge."""

import json

import pytest

from tests.support.endpoint import echo_cases
from tests.support.repo import row

TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
MODELS = """
import json
from wording import said

class ThrottlingException(Exception): ...
class BadRequestError(Exception): ...
throttled = set()

def plain(request):
    assert request.keys() == {"messages", "tools"}, request
    question = request["messages"][-1]["content"]
    if question == "q1" and not throttled:
        throttled.add(question)
        raise ThrottlingException("slow down")
    if question == "q2":
        raise KeyError("region")
    if question == "q3":
        raise BadRequestError("prompt is too long")
    if question == "q4":
        return {"answer": question}
    calls = [{"name": request["tools"][0]["function"]["name"], "arguments": {"for": question}}]
    usage = {"model": "served", "input_tokens": 7, "output_tokens": 3, "cost": 0.5}
    return {"text": said(question), "tool_calls": calls, "usage": usage}

async def claude(request):
    assert (request["model"], request["system"], request["max_tokens"]) == ("on-bedrock", "Be brief.", 10)
    content = [{"type": "text", "text": said(request["messages"][0]["content"]), "citations": None}]
    return {"model": "served", "content": content, "usage": {"input_tokens": 10, "output_tokens": 10}}

def judge(request):
    assert request["response_format"]["json_schema"]["schema"]["required"] == ["reason", "score"]
    reference, output = request["messages"][-1]["content"].split(" | ")
    verdict = json.dumps({"reason": "compared", "score": int(said(reference) == output)})
    return {"text": verdict, "usage": {"input_tokens": 5, "output_tokens": 1}}
"""
JUDGE = {"kind": "judge", "model": "models.py:judge", "prompt": "{{ reference }} | {{ output }}"}


@pytest.fixture
def repo(repo):
    repo.write("models.py", MODELS)
    repo.write("wording.py", "def said(text): return text")
    return repo


def test_a_function_answers_with_tools_and_its_own_faults_are_not_the_models(repo, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")  # concerns no function
    repo.start(echo_cases(5), {"kind": "openai", "model": "models.py:plain", "settings": {"tools": [TOOL]}})
    result = repo.run(status=4)
    statuses = [status for (status,) in repo.sql("SELECT status FROM grades ORDER BY case_id")]
    assert statuses == ["scored", "scored", "missing", "system_error", "missing"]
    ((output,),) = repo.sql("SELECT output FROM outputs WHERE case_id = 'c00001'")
    assert json.loads(output) == {"text": "q1", "tool_calls": [{"name": "look", "arguments": {"for": "q1"}}]}
    assert (result["usage"]["input_tokens"], result["usage"]["cost"], result["usage"]["retries"]) == (14, 1, 1)
    reasons = {problem["ids"][0]: problem["reason"] for problem in result["problems"]}
    assert "KeyError: 'region' (models.py, line" in reasons["c00002"] and "Return text" in reasons["c00004"]


def test_a_functions_calls_are_capped_and_its_code_is_its_identity(repo):
    system = {"kind": "anthropic", "model": "models.py:claude", "system": "Be brief.", "concurrency": 1}
    system["settings"] = {"model": "on-bedrock", "max_tokens": 10}
    repo.start(echo_cases(6), system)
    assert "has no price" in repo.refused("run", "qa", "--system", "s", "--max-cost", 3)
    repo.write("systems.yaml", {"s": system | {"price": {"output": 100_000}}})  # 1 for each call
    capped = repo.run("--max-cost", 4, status=4)
    assert (capped["calls"]["system"], capped["usage"]["cost"]) == (4, pytest.approx(4))
    finished = repo.run("--reuse")
    assert (finished["calls"]["system"], row(finished)["estimate"]) == (2, 1)
    repo.write("wording.py", "def said(text): return 'other'")
    changed = repo.run("--reuse")
    assert (changed["calls"]["system"], row(changed)["estimate"]) == (6, 0)


def test_a_judges_function_is_frozen(repo):
    repo.draft(echo_cases(4), graders={"judged": JUDGE | {"price": {"call": 2}}})
    repo.record(s={"c00000": "q0", "c00001": "q1", "c00002": "q2", "c00003": "no"})
    version = repo.freeze()
    repo.write("wording.py", "def said(text): return 'no'")
    result = repo.run(suite=version)
    assert (row(result)["estimate"], result["calls"]["judge"], result["usage"]["judge_cost"]) == (0.75, 4, 8)
    assert row(repo.run(suite="qa@draft"))["estimate"] == 0.25


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "models.py:absent"}, "has no attribute 'absent'"),
        ({"model": "models.py"}, "does not name a function"),
        ({"base_url": "http://127.0.0.1:9/v1"}, "a function makes its own calls"),
        ({"model": "m", "depends_on": ["wording.py"]}, "`depends_on` lists"),
    ],
)
def test_a_judge_that_could_not_be_called_is_not_frozen(repo, changes, message):
    repo.draft(echo_cases(1), graders={"judged": JUDGE | changes})
    assert message in repo.refused("freeze", "qa", "--reason", "a test", "--by", "author")


CONVERSATION = """
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}

def agent(request):
    if len(turns := request["messages"]) == 1:
        use = {"type": "tool_use", "id": "t1", "name": request["tools"][0]["name"], "input": {}}
        return {"content": [THINKING, use], "stop_reason": "tool_use"}
    assert turns[1]["content"][0] == THINKING
    return turns[2]["content"][0]["content"] if len(turns) == 3 else turns[-1]["content"]

def customer(request):
    return {"text": "You said " + request["input"][-1]["content"], "usage": {"cost": 2}}

class Tools:
    def look(self):
        return "found"
"""


def test_functions_play_both_sides_of_a_conversation_and_thinking_goes_back_signed(repo):
    repo.write("sides.py", CONVERSATION)
    user = {"model": "sides.py:customer", "api": "responses", "prompt": "Be a customer.", "max_turns": 2}
    cases = [{"id": "a", "input": "Hello", "reference": "You said found"}]
    environment = {"user": user, "tools": "sides.py:Tools"}
    repo.start(cases, {"kind": "anthropic", "model": "sides.py:agent"}, environment=environment)
    repo.write("sides.py", CONVERSATION.replace("You said", "The draft's"))
    result = repo.run()
    assert (row(result)["estimate"], result["calls"]["user"], result["usage"]["cost"]) == (1, 1, 2)
    assert "signed" not in repo.sql("SELECT output FROM outputs")[0][0]
