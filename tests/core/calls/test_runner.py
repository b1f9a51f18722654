"""Faults, limits and money, against a real server."""

import asyncio
import email.utils
import random
import socket
import time
from collections import Counter

import pytest
from aiohttp import web

import eval_pipeline
from eval_pipeline.core.calls.http.statuses import retry_after
from tests.support.endpoint import chat, echo_cases, error, matching_judge
from tests.support.repo import row


def faulty(reply, seed, faults):
    """Fails a fifth of all calls, each in one of five ways. The same for a given case and attempt in every run."""
    attempts = Counter()

    async def handle(call):
        attempts[call.prompt] += 1
        roll = random.Random(f"{seed} {call.prompt} {attempts[call.prompt]}")
        if roll.random() >= 0.2:
            return reply(call)
        fault = roll.choice(["429", "500", "reset", "stall", "cut off"])
        faults[fault] += 1
        if fault in ("429", "500"):
            return error(int(fault), headers={"retry-after-ms": "20"})
        if fault == "stall":
            await asyncio.sleep(2)
        elif fault == "cut off" and roll.random() < 0.5:
            return web.Response(text='{"choices": [{"message": {"content": "q', content_type="application/json")
        elif fault == "cut off":
            call.request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices"')
        if call.request.transport:
            call.request.transport.abort()
        return web.Response()

    return handle


def test_faults_on_a_fifth_of_calls_change_no_score(repo, endpoint, judge):
    graders = {"correct": {"kind": "exact"}, "judged": judge.judge(concurrency=128)}
    repo.start(echo_cases(10_000, wrong=1234), endpoint.system(concurrency=128), graders=graders, runner={"timeout": 1})
    faults = Counter()
    endpoint.reply, judge.reply = faulty(lambda call: call.prompt, 1, faults), faulty(matching_judge, 2, faults)
    troubled = repo.run()
    assert len(faults) == 5 and min(faults.values()) > 800 and troubled["usage"]["retries"] > 4000
    endpoint.reply = lambda call: call.prompt
    assert troubled["rows"] == repo.run()["rows"]
    assert [(r["estimate"], r["scored"]) for r in troubled["rows"]] == [(0.8766, 10_000)] * 2


def test_concurrency_is_reached_and_not_passed(repo, endpoint):
    async def reply(call):
        while endpoint.peak < 5:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.01)
        return call.prompt

    endpoint.reply = reply
    repo.start(echo_cases(40), endpoint.system(concurrency=5))
    repo.run()
    assert endpoint.peak == 5


def test_it_backs_off_under_429_and_recovers(repo, endpoint):
    served, loads = [], []

    async def reply(call):
        loads.append((len(served), endpoint.in_flight))
        if len(served) < 200 and endpoint.in_flight > 4:
            return error(429, headers={"retry-after-ms": "5"})
        await asyncio.sleep(0.03)
        served.append(call)
        return call.prompt

    endpoint.reply = reply
    repo.start(echo_cases(1000), endpoint.system(concurrency=32))
    result = repo.run()
    assert row(result)["estimate"] == 1
    assert result["usage"]["retries"] < 100  # 28 calls too many at every turn would be over a thousand
    assert max(load for done, load in loads if done > 600) > 24


def test_no_call_is_sent_before_retry_after_has_passed(repo, endpoint):
    endpoint.reply = lambda call: error(429, headers={"Retry-After": "1"}) if len(endpoint.calls) == 1 else call.prompt
    repo.start(echo_cases(3), endpoint.system(concurrency=1))
    assert row(repo.run())["estimate"] == 1
    assert endpoint.calls[1].at - endpoint.calls[0].at >= 1


def test_retry_after_is_read_in_each_spelling():
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert retry_after({"retry-after": "1.5"}) == 1.5
    assert retry_after({"retry-after": email.utils.formatdate(time.time() + 500, usegmt=True)}) == pytest.approx(
        500, abs=9
    )
    assert retry_after({"retry-after": "soon"}) is None and retry_after({"retry-after": "nan"}) is None


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1_200_000}])
def test_rate_limits_space_the_calls(repo, endpoint, limit):
    """Both limits allow 20 calls a second."""
    endpoint.reply = lambda call: chat(call.prompt, tokens=(900, 100))
    repo.start(echo_cases(21), endpoint.system(concurrency=2, **limit))
    started = time.monotonic()
    repo.run()
    assert endpoint.calls[-1].at - started >= 0.9


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (lambda: error(401), "refused the key"),
        (lambda: error(429, code="insufficient_quota"), "quota is spent"),
        (lambda: error(400, "Your credit balance is too low to access the API."), "quota is spent"),
        (lambda: error(404, "no such model"), "no such model"),
        (lambda: error(429, headers={"Retry-After": "86400"}), "86,400 s"),
        (lambda: error(400, "Unknown parameter: temprature"), "temprature"),
        (lambda: error(500), "in a row"),
        (lambda: error(429), "in a row"),
    ],
)
def test_a_hopeless_endpoint_stops_the_run_early_and_marks_no_case_wrong(repo, endpoint, response, cause):
    endpoint.reply = lambda call: response()
    repo.start(echo_cases(500), endpoint.system(concurrency=4), runner={"retries": 0})
    result = repo.run(status=4)
    assert cause in result["stopped"][0] and len(endpoint.calls) <= 20
    assert result["calls"]["system"] == len(endpoint.calls)
    assert (row(result)["missing"], row(result)["system_error"], row(result)["estimate"]) == (500, 0, None)
    endpoint.reply = lambda call: call.prompt
    assert row(repo.run())["estimate"] == 1


def test_an_endpoint_that_is_down_stops_the_run(repo):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        system = {"kind": "openai", "model": "m", "base_url": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        repo.start(echo_cases(500), system, runner={"retries": 1})
        outcome = repo.cli("run", "qa", "--system", "s")
    assert outcome.status == 4 and "Check that it is up" in outcome.err


def test_outages_are_unscored_and_the_systems_own_failures_are_not(repo, endpoint):
    bad = {"q0": lambda: error(500), "q1": lambda: error(400, code="context_length_exceeded"), "q2": lambda: error(422)}
    endpoint.reply = lambda call: bad.get(call.prompt, lambda: call.prompt)()
    repo.start(echo_cases(10), endpoint.system(), runner={"retries": 2})
    first = row(repo.run(status=4))
    assert (first["n"], first["missing"], first["system_error"]) == (10, 1, 2)
    assert (first["estimate"], first["at_least"], first["at_most"]) == (None, 0.7, 0.8)
    assert Counter(call.prompt for call in endpoint.calls).most_common(2)[0] == ("q0", 3)
    endpoint.reply = lambda call: call.prompt
    second = repo.run()
    assert (second["calls"]["system"], row(second)["estimate"]) == (1, 0.8)
    assert repo.run()["calls"]["system"] == 10  # a finished run is followed by a new draw


def test_judging_overlaps_generation(repo, endpoint, judge):
    async def reply(call):
        while len(endpoint.calls) == 5 and not judge.calls:  # the last output waits for the judge to have started
            await asyncio.sleep(0.01)
        return call.prompt

    endpoint.reply = reply
    runner = {"timeout": 20, "retries": 0}
    repo.start(echo_cases(5), endpoint.system(concurrency=1), graders={"judged": judge.judge()}, runner=runner)
    result = repo.run()
    assert (result["calls"]["judge"], result["saved"]["judge"], len(judge.calls)) == (5, 0, 5)


PRICE = {"input": 1000, "output": 5000}  # 0.02 for a call of 10 and 2 tokens


def test_tokens_latency_and_cost_are_kept_per_case(repo, endpoint, judge):
    repo.start(echo_cases(4), endpoint.system(price=PRICE), graders={"judged": judge.judge(price={"call": 0.5})})
    usage = repo.run()["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["cost"]) == (80, 16, pytest.approx(2.08))
    assert repo.sql("SELECT input_tokens, output_tokens, cost, seconds > 0 FROM outputs") == [(10, 2, 0.02, True)] * 4
    assert repo.sql("SELECT cost, served_model FROM grades") == [(0.5, "served-1")] * 4


def test_the_spending_cap_holds_with_many_calls_in_flight(repo, endpoint):
    repo.start(echo_cases(100), endpoint.system(price=PRICE, concurrency=64), runner={"max_cost": 0.51})
    result = repo.run(status=4)
    assert len(endpoint.calls) == 25 == row(result)["scored"] and "spending cap" in result["stopped"][0]
    assert repo.run("--max-cost", 10)["calls"]["system"] == 75


def test_long_replies_after_a_short_one_do_not_pass_the_cap(repo, endpoint):
    """The first reply costs 0.001, and each later one 1."""

    async def reply(call):
        length = 1 if len(endpoint.calls) == 1 else 1000
        await asyncio.sleep(0.05)
        return chat(call.prompt, tokens=(10, length))

    endpoint.reply = reply
    repo.start(echo_cases(100), endpoint.system(price={"output": 1000}, concurrency=64))
    assert repo.run("--max-cost", 20, status=4)["usage"]["cost"] == pytest.approx(19.001)
    assert endpoint.peak == 1  # nothing limits a reply


def test_the_cap_on_calls_covers_systems_and_judges_together(repo, endpoint, judge):
    repo.start(echo_cases(20), endpoint.system(), graders={"judged": judge.judge()})
    repo.run("--max-calls", 25, status=4)
    assert len(endpoint.calls) + len(judge.calls) == 25
    repo.run()
    assert (len(endpoint.calls), len(judge.calls)) == (20, 20)


def test_a_cap_without_a_price_is_refused(repo, endpoint):
    repo.start(echo_cases(1), endpoint.system())
    assert "no price" in repo.refused("run", "qa", "--system", "s", "--max-cost", 1)


def test_a_dry_run_counts_exactly_the_calls_that_the_real_one_makes(repo, endpoint, judge):
    graders = {"judged": judge.judge(price=PRICE)}
    old = repo.start(echo_cases(10), endpoint.system(price=PRICE), graders=graders)

    def planned_then_made(*command):
        files, made = repo.files(), len(endpoint.calls) + len(judge.calls)
        plan = repo.json(*command, "--dry-run")
        assert repo.files() == files and len(endpoint.calls) + len(judge.calls) == made
        assert plan["calls"] == repo.json(*command)["calls"]
        return plan["calls"]["system"], plan["calls"]["judge"], plan["estimated_cost"]

    assert planned_then_made("run", "qa", "--system", "s") == (10, 10, None)
    repo.draft(echo_cases(13, wrong=2), graders=graders)
    assert repo.json("status", "qa")["rows"][0]["bridge_calls"] == {
        "system": 3,
        "judge": 5,
        "python_grader": 0,
        "user": 0,
        "tool": 0,
    }
    new = repo.freeze("correction")
    assert planned_then_made("bridge", old, new) == (3, 5, pytest.approx(0.16))
    repo.draft(echo_cases(14, wrong=2), graders=graders)
    assert planned_then_made("restate", repo.freeze("extension")) == (1, 1, pytest.approx(0.04))
    repo.write("systems.yaml", {"t": endpoint.system(model="new", prompt="new {{ input }}", price=PRICE)})
    assert planned_then_made("bridge", old, new, "--anchor", "t")[:2] == (13, 15)


def test_it_runs_inside_an_event_loop_as_in_a_notebook(repo, endpoint):
    repo.start(echo_cases(3), endpoint.system())

    async def cell():
        return eval_pipeline.run("qa", "s", project=repo.root)

    assert asyncio.run(cell()).to_pandas().estimate[0] == 1


@pytest.mark.parametrize("message", ["API key expired. Please renew the API key.", "Invalid model name passed in"])
def test_a_key_or_model_that_is_refused_with_a_400_in_mid_run_marks_no_case_wrong(repo, endpoint, message):
    endpoint.reply = lambda call: call.prompt if len(endpoint.calls) <= 5 else error(400, message)
    repo.start(echo_cases(50), endpoint.system(concurrency=1))
    result = row(repo.run(status=4))
    assert (result["scored"], result["missing"], result["system_error"], len(endpoint.calls)) == (5, 45, 0, 6)


@pytest.mark.parametrize(
    ("status", "message"),
    [(422, "too long: 'What is my credit balance?'"), (403, "Your input was flagged"), (404, "no such order")],
)
def test_one_refused_case_does_not_stop_the_rest(repo, endpoint, status, message):
    endpoint.reply = lambda call: error(status, message) if "q3" in call.path else web.Response(text=call.path[-2:])
    repo.start(echo_cases(10), {"kind": "http", "method": "GET", "url": endpoint.url + "/{{ input }}"})
    result = row(repo.run())
    assert (result["estimate"], result["system_error"]) == (0.9, 1)


def test_the_spending_cap_holds_where_the_server_counts_no_tokens(repo, endpoint):
    """4,000 characters are about 1,000 tokens, which cost 1."""
    endpoint.reply = lambda call: chat("word" * 1000, tokens=(None, None))
    repo.start(echo_cases(50), endpoint.system(price={"output": 1000}))
    repo.run("--max-cost", 5, status=4)
    assert len(endpoint.calls) == 5


def test_the_spending_cap_counts_replies_that_could_not_be_read(repo, endpoint):
    endpoint.reply = lambda call: web.Response(text='{"choices": [')
    repo.start(echo_cases(50), endpoint.system(price={"call": 1}))
    assert "spending cap" in repo.run("--max-cost", 3, status=4)["stopped"][0] and len(endpoint.calls) == 3


@pytest.mark.parametrize("body", [b'{"a": "q0", "p": NaN}', b'\xef\xbb\xbf{"a": "q0"}', rb'{"a": "q0", "b": "\ud83d"}'])
def test_json_as_servers_really_write_it_is_an_answer(repo, endpoint, body):
    endpoint.reply = lambda call: web.Response(body=body)
    repo.start(echo_cases(1), {"kind": "http", "url": endpoint.url, "output": "a"})
    assert (row(repo.run())["estimate"], len(endpoint.calls)) == (1, 1)
