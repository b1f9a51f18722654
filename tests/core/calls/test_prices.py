"""Prices from the list, the same prices on both sides of a comparison, and the usage that Python functions return."""

import subprocess
import sys
from urllib.parse import urlsplit

import genai_prices
import msgspec
import pytest
from aiohttp import web
from pytest import approx

import eval_pipeline as ep
from eval_pipeline.core.calls import price_list
from eval_pipeline.core.calls.functions.budget import FunctionBudget
from eval_pipeline.core.systems.kinds.registry import AnySystem
from eval_pipeline.core.systems.system import Generation
from tests.support.endpoint import chat, echo_cases, verdict
from tests.support.repo import row


def listed(model, provider="openai", **tokens):
    """The package's own calculation."""
    return float(genai_prices.calc_price(genai_prices.Usage(**tokens), model, provider_id=provider).total_price)


def price(**entry):
    return price_list.price_of(msgspec.convert({"kind": "openai", "model": "gpt-4o"} | entry, AnySystem))


@pytest.mark.parametrize("length", [1000, 200_000, 200_001])
def test_cached_tokens_and_long_prompts_cost_what_the_list_says(length):
    counts = {"cache_read_tokens": 300, "cache_write_tokens": 200, "cache_write_1h_tokens": 50}
    expected = listed("claude-sonnet-4-5", "anthropic", input_tokens=length, output_tokens=70, **counts)
    assert price(kind="anthropic", model="claude-sonnet-4-5").of(length, 70, 300, 200, 50) == approx(expected)


def test_only_a_providers_own_address_has_its_prices():
    assert price().of(1000, 10) == price(base_url="https://api.openai.com/v1").of(1000, 10) > 0
    assert price(settings={"service_tier": "priority"}).input > price().input
    assert price(price={"input": 7}).of(1e6, 1e6) == 7
    for host in ("127.0.0.1:8080", "gateway.example", "api.openai.com.corp.example", "mine.openai.azure.com"):
        assert price(base_url=f"https://{host}/v1") is None
    assert price(model="no-such-model") is price(settings={"service_tier": "unheard-of"}) is None
    assert price(model="text-embedding-3-small") is None  # the list has no rate for its output
    assert price_list.price_by_name("groq:llama-3.3-70b-versatile").input > 0
    assert not any(map(price_list.price_by_name, ("gpt-oss-20b", "deepseek-chat", "llama3:8b", "openai/gpt-oss-20b")))


def test_a_local_model_is_unpriced_and_does_not_load_the_list(repo, endpoint):
    repo.start(echo_cases(2), endpoint.system(model="gpt-4o"))
    assert "has no price" in repo.refused("run", "qa", "--system", "s", "--max-cost", 1)
    code = "import sys, eval_pipeline as ep; u = ep.run('qa', 's').usage; print(u.cost, u.unpriced_calls, *sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], cwd=repo.root, capture_output=True, text=True).stdout.split()
    assert printed[:2] == ["None", "2"] and "genai_prices" not in printed


def test_listed_prices_count_cap_and_plan_with_the_judges_apart(repo, endpoint, judge, monkeypatch):
    for server in (endpoint, judge):
        monkeypatch.setitem(price_list.PROVIDER_OF_HOST, urlsplit(server.url).netloc, "openai")
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1100}  # 90 of reasoning
    usage["prompt_tokens_details"] = {"cached_tokens": 800}

    def saying(text):
        return lambda call: web.json_response({"choices": [{"message": {"content": text}}], "usage": usage})

    endpoint.reply, judge.reply = saying("an answer"), saying('{"reason": "right", "score": 1}')
    tokens = {"input_tokens": 1000, "output_tokens": 100, "cache_read_tokens": 800}
    answer, grade = listed("gpt-4o", **tokens), listed("gpt-4o-mini", **tokens)
    repo.start(echo_cases(4), endpoint.system(model="gpt-4o"), graders={"correct": judge.judge(model="gpt-4o-mini")})
    used = repo.run()["usage"]
    assert (used["system_cost"], used["judge_cost"], used["cost"]) == approx(
        (4 * answer, 4 * grade, 4 * (answer + grade))
    )
    assert repo.run("--dry-run")["estimated_cost"] == approx(4 * (answer + grade))
    assert repo.run("--max-cost", 2.5 * answer, status=4)["usage"]["cost"] == approx(2 * answer)
    board = repo.json("compare", "qa/s~1", "qa/s", status=0)
    assert (board["baseline_cost"]["cost"], board["candidate_cost"]["cost"]) == approx((4 * answer, 2 * answer))
    assert [one["source"] for one in board["prices"]] == [f"genai-prices {genai_prices.__version__}"]


def test_a_change_of_price_is_no_change_of_cost(repo, endpoint, judge):
    endpoint.reply, judge.reply = lambda call: chat(call.prompt, tokens=(1000, 0)), lambda call: verdict(1)
    graders = {"correct": judge.judge(price={"call": 5})}
    repo.start(echo_cases(2), endpoint.system(price={"input": 3000}), graders=graders)
    assert "cost 16.00 (system 6.00, judges 10.00)" in repo.cli("run", "qa", "--system", "s").out
    systems = {"cheap": endpoint.system(price={"input": 1000}), "other": endpoint.system(model="unknown")}
    repo.write("systems.yaml", systems)
    board = repo.json("run", "qa", "--system", "*")
    costs = {one["system"]: one["cost"] for one in repo.json("compare", "qa")["leaderboard"]}
    assert costs == {"s": 2, "cheap": 2, "other": None} and board["usage"]["unpriced_calls"] == 2
    text = repo.cli("compare", "qa/s", "qa/cheap").out
    assert (
        "2.00 for 2 answers, and the candidate's 2.00" in text
        and "m: 1000 in, 0 out, from the `price` of cheap" in text
    )


APP = """
def answer(question, usage):
    open("calls", "a").write(".")
    return {"text": question, "usage": usage}
"""
GRADER = "def grade(case, output):\n    return {'score': output == case.reference, 'usage': {'cost': 0.25}}\n"


def start_python(repo, usage, count=6, **entry):
    repo.write("app.py", APP)
    repo.write("grade.py", GRADER)
    system = {"kind": "python", "call": "app.py:answer", "arguments": {"usage": usage}, **entry}
    repo.start(echo_cases(count), system, graders={"correct": {"kind": "python", "call": "grade.py:grade"}})


def test_returned_usage_is_counted_capped_and_hidden_from_graders(repo):
    start_python(repo, {"model": "gpt-4o", "input_tokens": 400_000, "output_tokens": 10})
    each = listed("gpt-4o", input_tokens=400_000, output_tokens=10)
    capped = repo.run("--max-cost", 3 * each + 0.6, status=4)
    assert capped["capped"] and (repo.root / "calls").read_text() == "..."
    assert capped["calls"] == {"system": 3, "judge": 0, "python_grader": 2, "user": 0, "tool": 0}
    assert (capped["usage"]["system_cost"], capped["usage"]["judge_cost"]) == approx((3 * each, 0.5))
    assert row(repo.run())["estimate"] == 1
    assert set(repo.sql("SELECT served_model, input_tokens FROM outputs")) == {("gpt-4o", 400_000)}
    assert repo.run("--dry-run")["estimated_cost"] == approx(6 * (each + 0.25))
    assert repo.json("compare", "qa")["leaderboard"][0]["cost"] == approx(6 * each)


@pytest.mark.parametrize("usage", [{"model": "llama3", "input_tokens": 5, "output_tokens": 5}, {"cost": -1}])
def test_usage_without_a_price_stops_a_capped_function(repo, usage):
    repo.draft(echo_cases(4))
    result = ep.run("qa", lambda question: {"text": question, "usage": usage}, max_cost=1, project=repo.root)
    assert (result.calls.system, result.usage.cost, result.usage.unpriced_calls, result.exit_code) == (1, None, 1, 4)
    assert "cost is unknown" in result.stopped[0]


def test_a_returned_cost_stands_and_other_uses_of_the_word_stay(repo):
    repo.draft(echo_cases(2))
    outputs = {"q0": {"text": "run", "usage": "verb"}, "q1": {"text": "a", "contexts": [], "usage": {"cost": 2}}}
    ep.run("qa", outputs.__getitem__, project=repo.root)
    stored = [msgspec.json.decode(text) for (text,) in repo.sql("SELECT output::TEXT FROM outputs ORDER BY case_id")]
    assert stored == [outputs["q0"], {"text": "a", "contexts": []}]
    (ranked,) = repo.json("compare", "qa")["leaderboard"]
    assert (ranked["cost"], ranked["unpriced_calls"]) == (2, 1)


def test_usage_that_an_older_release_stored_reaches_no_grader(repo, monkeypatch):
    start_python(repo, {"cost": 1}, count=2)
    whole_row = Generation._row
    with monkeypatch.context() as older:  # it stored the output whole, in a row that ended with the cost
        older.setattr(FunctionBudget, "take", lambda self, value: None)
        older.setattr(Generation, "_row", lambda *arguments, **options: whole_row(*arguments, **options)[:11])
        assert row(repo.run())["estimate"] == 1
    assert repo.sql("SELECT count(*) FROM outputs WHERE output::TEXT LIKE '%usage%'") == [(2,)]
