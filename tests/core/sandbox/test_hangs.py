"""Slow patterns and templates, replies past the limits, and fuzzing of what reads replies."""

import json
import math
import re
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from aiohttp import web
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eval_pipeline.core.common.errors import EvalError, RenderError
from eval_pipeline.core.common.json_values import UnusableError, select
from eval_pipeline.core.graders.answers.reasons import NoAnswerError
from eval_pipeline.core.graders.kinds.final_answer import Choice
from eval_pipeline.core.graders.kinds.judge.grader import Judge
from eval_pipeline.core.graders.kinds.judge.replies import NoVerdictError, read_verdict
from eval_pipeline.core.graders.kinds.judge.settings import Parser
from eval_pipeline.core.sandbox import patterns
from eval_pipeline.core.sandbox import time_limit as bounded
from eval_pipeline.core.sandbox.templates import Template
from tests.support.bad_input import LOOPS, SLOW, TRAP
from tests.support.endpoint import echo_cases
from tests.support.repo import row

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "0", "score", "reason"]), inner),
    max_leaves=8,
)


@pytest.fixture(autouse=True)
def _less_patience(monkeypatch):
    monkeypatch.setattr(bounded, "SECONDS", 0.05)


def reasons(repo):
    return [reason for (reason,) in repo.sql("SELECT reason FROM grades WHERE status != 'scored' ORDER BY case_id")]


@pytest.mark.parametrize(
    ("grader", "wrap"),
    [
        ({"kind": "regex", "pattern": SLOW}, str),
        ({"kind": "regex"}, str),
        ({"kind": "contains", "value": "a", "extract": SLOW}, str),
        ({"kind": "json_schema", "schema": {"items": {"pattern": SLOW}}}, lambda text: [text]),
        ({"kind": "json_schema", "schema": {"patternProperties": {SLOW: True}}}, lambda text: {text: 1}),
    ],
)
def test_a_slow_pattern_costs_its_case_in_any_thread(repo, grader, wrap):
    repo.draft([{"id": case, "input": case, "reference": SLOW} for case in "xyz"], graders={"g": grader})
    repo.record(s={"x": wrap("aaa"), "y": wrap(TRAP), "z": wrap("aaaa")})
    repo.freeze()
    with ThreadPoolExecutor(1) as thread:
        found = row(thread.submit(repo.run, status=4).result())
    assert (found["scored"], found["grader_error"], found["estimate"]) == (2, 1, None)
    assert "the regular expression took over 0.05 s" in reasons(repo)[0]


def test_a_slow_pattern_in_the_schema_of_cases_refuses_the_freeze(repo):
    repo.write("case.schema.json", {"properties": {"input": {"pattern": SLOW}}})
    repo.draft([{"id": "x", "input": TRAP, "reference": "a"}], schema="case.schema.json")
    assert "the regular expression took over" in repo.refused("freeze", "qa", "--reason", "a test", "--by", "author")


def test_a_pattern_that_is_slow_on_every_case_is_given_up_on(repo, endpoint):
    endpoint.reply = lambda call: TRAP + call.prompt
    repo.start(echo_cases(300), endpoint.system(), graders={"g": {"kind": "regex", "pattern": SLOW}})
    assert row(repo.run(status=4))["grader_error"] == 300
    assert sum("took over" in reason for reason in reasons(repo)) == 3
    assert sum("was not tried here" in reason for reason in reasons(repo)) == 297


def test_a_case_that_can_never_be_scored_does_not_hold_later_runs_to_its_draw(repo, endpoint):
    endpoint.reply = lambda call: TRAP
    repo.start(echo_cases(1), endpoint.system(), graders={"g": {"kind": "regex", "pattern": SLOW}})
    repo.run(status=4)
    endpoint.reply = lambda call: "aaa"
    assert row(repo.run())["estimate"] == 1


def test_calls_that_stay_under_the_limit_cannot_add_up(monkeypatch):
    monkeypatch.setattr(bounded, "TOTAL_SECONDS", 0.05)
    monkeypatch.setattr(bounded, "SECONDS_EACH", 0)
    is_in = patterns.Patterns().is_in
    with pytest.raises(bounded.TooSlowError, match="too slow on other cases"):
        for _ in range(1000):
            assert not is_in(SLOW, "a" * 16 + "!")


def test_a_judges_slow_parser_is_a_grader_error(repo, judge):
    judge.reply = lambda call: TRAP
    repo.draft(echo_cases(20), graders={"g": judge.judge(parser={"pattern": SLOW})})
    repo.record(s={case["id"]: case["input"] for case in echo_cases(20)})
    repo.freeze()
    assert row(repo.run(status=4))["grader_error"] == 20
    assert all("the regular expression" in reason for reason in reasons(repo))


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"(a+)+$", r"(a|a)*b", r"(a|aa)+$", r"(\w+\s?)*$", r"(a*)*b", r"(?i)(k+\u212a)+$", r"(?:a{1,9}){1,30}b"),
        *(
            r"a*a*a*a*a*b",
            r"(?=(a+)+b)",
            r"([^b]+a)+$",
            r"(\d+\u0663)+$",
            "a?" * 40 + "a" * 40,
            r"(?i:(a+A)+)$",
            "(?x)(a+) +$",
        ),
    ],
)
def test_no_pattern_known_to_be_slow_hangs_a_batch(pattern):
    is_in, texts = patterns.Patterns().is_in, ["ab", "a" * 200 + "!", "k"]
    is_in.prefetch([(pattern, text) for text in texts])
    with suppress(bounded.TooSlowError):
        is_in(pattern, texts[1])
    assert [is_in(pattern, text) for text in texts[::2]] == [bool(re.search(pattern, text)) for text in texts[::2]]


@pytest.mark.parametrize(
    ("grader", "wrap"),
    [
        ({"kind": "regex", "pattern": SLOW}, str),
        ({"kind": "regex"}, str),
        ({"kind": "regex", "pattern": "a", "extract": SLOW, "select": "answer"}, lambda text: {"answer": text}),
        ({"kind": "json_schema", "schema": {"items": {"pattern": SLOW}}}, lambda text: [text]),
    ],
)
def test_short_outputs_are_still_scored_once_a_pattern_is_given_up_on(repo, grader, wrap):
    outputs = {f"a{n}": TRAP + "!" * n for n in range(5)} | {f"b{n}": "a" * n for n in range(1, 5)}
    repo.draft([{"id": case, "input": case, "reference": SLOW} for case in outputs], graders={"g": grader})
    repo.record(s={case: wrap(text) for case, text in outputs.items()})
    repo.freeze()
    result = row(repo.run(status=4))
    assert (result["scored"], result["grader_error"], result["at_least"]) == (4, 5, pytest.approx(4 / 9))
    assert ["took over" in reason for reason in reasons(repo)] == [True] * 3 + [False] * 2


@pytest.mark.parametrize(
    ("grader", "wrap", "requests"),
    [
        ({"kind": "regex"}, str, 1),
        ({"kind": "regex", "extract": "q(.*)", "pattern": r"\d", "select": "answer"}, lambda text: {"answer": text}, 2),
        ({"kind": "json_schema", "schema": {"items": {"pattern": "^q"}}}, lambda text: [text], 1),
    ],
)
def test_ordinary_outputs_are_matched_in_one_request_for_each_pattern(repo, monkeypatch, grader, wrap, requests):
    repo.draft(echo_cases(50), graders={"g": grader})
    repo.record(s={case["id"]: wrap(case["input"]) for case in echo_cases(50)})
    repo.freeze()
    asked, ask = [], bounded._helper.ask
    monkeypatch.setattr(bounded._helper, "ask", lambda question: asked.append(question) or ask(question))
    assert (row(repo.run())["estimate"], len(asked)) == (1, requests)


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "A", ".", r"\d", r"\s", r"\w", "[^a]", "[a-c]", r"\b", "^", "$", "é", r"\1"]),
    lambda inner: (
        st.tuples(inner, inner).map("".join)
        | st.tuples(inner, inner).map("|".join)
        | st.tuples(st.sampled_from(["(", "(?:", "(?=", "(?!", "(?>", "(?i:"]), inner).map(lambda p: f"{p[0]}{p[1]})")
        | st.tuples(inner, st.sampled_from(["*", "+", "?", "*?", "{2,3}"])).map(lambda p: f"(?:{p[0]}){p[1]}")
    ),
    max_leaves=6,
)


@settings(max_examples=300)
@given(PATTERNS, st.text("abAé1 \n", max_size=8), st.booleans())
def test_matches_are_those_of_re_in_a_batch_and_alone(source, text, in_batch):
    try:
        expected = re.compile(source, re.MULTILINE)
    except re.error:
        return
    matchers = patterns.Patterns()
    if in_batch:
        matchers.is_in.prefetch([(source, "a"), (source, text)])
        matchers.find_all.prefetch([(source, "a"), (source, text)])
    assert matchers.is_in(source, text) == bool(re.search(source, text))
    assert matchers.find_all(source, text) == [m[min(1, expected.groups)] or "" for m in expected.finditer(text)]


def test_our_own_patterns_take_long_runs_of_one_character():
    choice = Choice().scorer()
    assert choice.score(["B"], "The answer is B" + " " * 300_000 + "I think")[0] == 1
    with pytest.raises(NoAnswerError):
        choice.score(["B"], "Answer:" + "*" * 300_000 + "?")
    with pytest.raises(NoVerdictError):
        read_verdict(Judge(model="m", prompt="p"), "```" + " " * 300_000 + "x", "")


@pytest.mark.parametrize(
    "text",
    ["{{ 9**(9**9) }}", LOOPS, "{{ 'x' * 10**11 }}", "{{ input | center(10**11) }}", "{{ '%99999999999s' is odd }}"],
)
def test_a_slow_template_is_refused_before_any_call(repo, endpoint, text):
    repo.start(echo_cases(50), endpoint.system(prompt="{{ input }}" + text))
    assert re.search(r"the template took over (0.05 s|1 GB)", repo.refused("run", "qa", "--system", "s"))
    assert not endpoint.calls


def test_a_judges_slow_template_is_a_grader_error(repo, judge):
    prompt = "{{ reference }} | {{ output }}{% if output != 'q0' %}" + LOOPS + "{% endif %}"
    repo.draft(echo_cases(30), graders={"g": judge.judge(prompt)})
    repo.record(s={case["id"]: {"text": case["input"], "contexts": []} for case in echo_cases(30)})
    repo.freeze()
    found = row(repo.run(status=4))
    assert (found["scored"], found["grader_error"], [call.prompt for call in judge.calls]) == (1, 29, ["q0 | q0"])
    assert sum("the template took over" in reason for reason in reasons(repo)) == 3


def test_a_template_that_loops_works_and_fails_as_any_other():
    template = Template("{% for c in input.choices %}{{ loop.index * 2 }}{{ c }} {% endfor %}", "here", ("input",))
    assert template.render({"input": {"choices": ["a", [1]]}}) == "2a 4[1] "
    with pytest.raises(RenderError, match="choices"):
        template.render({"input": {}})
    for text in ("{{ 1 + }}", "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "{{ input | nothing }}"):
        with pytest.raises(EvalError, match="here, line 1"):
            Template(text, "here", ("input",))


def peak_of_run(repo):
    """The result, and the most bytes that the command or any process of its own held."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, sys.executable, "-m", "eval_pipeline", "run", "qa", "--system", "s"]
    done = subprocess.run([*command, "--json"], cwd=repo.root, capture_output=True, text=True, timeout=120)
    return json.loads(done.stdout), int(done.stderr.split()[-1]) * (1 if sys.platform == "darwin" else 1024)


def test_http_replies_past_the_limits_fail_their_cases_in_little_memory(repo, endpoint):
    packer = zlib.compressobj(9, wbits=31)
    start = packer.compress(b"0" * 10**6) + packer.flush(zlib.Z_FULL_FLUSH)
    bomb = start + (packer.compress(b"0" * 10**6) + packer.flush(zlib.Z_FULL_FLUSH)) * 5000  # 5 GB
    bodies = [bomb, b"[" * 101 + b"]" * 101, b"[" * 500_000, b"[" + b"[]," * 10**7 + b"0]", b"[" * 100 + b"]" * 100]

    def reply(call):
        body = bodies[int(call.body["input"][1:])]
        headers = {"Content-Encoding": "gzip"} if body is bomb else {}
        return web.Response(body=body, headers=headers, content_type="application/json")

    endpoint.reply = reply
    repo.start(echo_cases(5), {"kind": "http", "url": endpoint.url})
    result, peak = peak_of_run(repo)
    assert (row(result)["system_error"], len(endpoint.calls), peak < 500e6) == (4, 5, True)
    assert [re.findall(r"over (\S+)", reason)[0] for reason in reasons(repo)] == ["32", "100", "100", "1,000,000"]


def test_a_functions_values_past_the_limits_fail_their_cases_in_little_memory(repo):
    repo.write(
        "app.py",
        "import dataclasses, functools\n"
        "Box = dataclasses.make_dataclass('Box', ['inside'])\n"
        "def nested(depth, wrap=lambda v: [v]): return functools.reduce(lambda v, _: wrap(v), range(depth), 0)\n"
        "def answer(input):\n"
        "    loop = []; loop.append(loop)\n"
        "    return ['x' * 33_000_000, ['x' * 10**6] * 10**5, nested(101), loop, nested(101, Box),\n"
        "            nested(60, lambda v: [v, v]), nested(100)][int(input[1:])]\n",
    )
    repo.start(echo_cases(7), {"kind": "python", "call": "app.py:answer"})
    result, peak = peak_of_run(repo)
    assert (row(result)["system_error"], peak < 500e6) == (6, True)
    limits = [re.findall(r"over (\S+)", reason)[0] for reason in reasons(repo)]
    assert limits == ["32", "32", "100", "100", "100", "1,000,000"]


PIECES = st.sampled_from(
    [
        *('{"score": 1}', '{"score":', '"reason":', "{", "}", "[", "]", '"', ",", "0", "1", "-", "1e999", "NaN", "\\"),
        *(
            "```",
            "```json",
            "<think>",
            "</think>",
            "score: ",
            "GRADE: ",
            "\n",
            r"\ud800",
            r"\u0073",
            "9" * 5000,
            "true",
        ),
    ]
)
REPLIES = st.lists(PIECES | st.text(max_size=4) | JSON.map(json.dumps), max_size=8).map("".join)


@settings(max_examples=400)
@given(REPLIES, REPLIES, st.sampled_from(["json", Parser(pattern=r"GRADE: (\S+)?")]))
@example('{"score": ' + "[" * 900 + "]" * 900 + "}", "", "json")
@example('{"score": 1, "reason": {"a": NaN, "b": "\\ud800"}}', "", "json")
@example('{"score": "\\ud800"}', "", "json")
def test_any_reply_gives_a_score_in_range_or_none_and_can_be_stored(reply, graded, parser):
    try:
        score, reason = read_verdict(Judge(model="m", prompt="p", parser=parser), reply, graded)
    except NoVerdictError as error:
        score, reason = 0, str(error)
    assert math.isfinite(score) and 0 <= score <= 1
    (reason or "").encode()


@settings(max_examples=100)
@given(st.floats(0, 1), st.text(min_size=1), st.sampled_from(["{}", "```json\n{}\n```", "<think>x</think> {}"]))
def test_a_whole_verdict_is_read_whatever_its_reason_says(score, reason, form):
    reply = form.format(json.dumps({"reason": reason, "score": score}))
    assert read_verdict(Judge(model="m", prompt="p"), reply, "") == (score, reason)


@settings(max_examples=200)
@given(JSON, st.text("a0-1$.[]'\" \u0663\xb2", max_size=10), st.data())
def test_a_path_finds_what_indexing_finds_and_any_other_is_only_unusable(value, noise, data):
    with suppress(UnusableError):
        select(value, noise)
    part, path = value, "$"
    while isinstance(part, list | dict) and part:
        step = data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part))))
        part, path = part[step], path + data.draw(st.sampled_from([f".{step}", f"[{step!r}]"]))
    assert select(value, path) == part
    if path != "$":
        assert select(json.dumps(value), path) == part
