"""`pool add` on spans, as the instrumentations record them and exporters write them."""

import json

import pytest

from tests.support.logs import LOGS

SPANS = LOGS / "spans"
BRIEF = {"role": "system", "content": "Be brief."}
CALL = {"id": "call_1", "type": "function", "function": {"name": "find_order", "arguments": '{"order":"A1"}'}}


def user(text):
    return {"role": "user", "content": text}


def added(repo, path, *, chat=False):
    repo.draft([{"id": "a", "input": [user("Hi")] if chat else "Hi", "reference": "x"}])
    repo.json("pool", "add", "qa", "--from", path)
    return repo.json("pool", "list", "qa")["rows"]


def span(trace, id, parent, attributes):
    return {"context": {"trace_id": trace, "span_id": id}, "parent_id": parent, "attributes": attributes}


def model_call(*turns, start=0):
    fields = ((number, key, value) for number, turn in enumerate(turns, start) for key, value in turn.items())
    messages = {f"llm.input_messages.{number}.message.{key}": value for number, key, value in fields}
    return {"openinference.span.kind": "LLM"} | messages


@pytest.mark.parametrize("name", ["openinference", "openinference-console", "openllmetry", "openllmetry-indexed"])
def test_each_question_of_a_trace_is_one_candidate_with_its_last_answer(repo, name):
    rows = added(repo, SPANS / f"{name}.json", chat=True)
    earlier = [
        user("Where is order A1?"),
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "shipped"},
        {"role": "assistant", "content": "It has shipped."},
    ]
    assert [(row["input"], row["output"]) for row in rows] == [
        ([BRIEF, user("Where is order A1?")], "It has shipped."),
        ([*earlier, user("Can I return it?")], "Within 30 days."),
        ([BRIEF, user("When are you open?")], "From nine to five."),
    ]
    assert rows[0]["provenance"] == {"source": "shop", "origin": "production", "collected_at": "2027-01-04"}
    assert rows[0]["family"] == ("chat-7" if "openinference" in name else None)


def test_an_applications_own_input_goes_before_the_prompts_that_it_built(repo):
    stuffed = model_call(user("Answer from these passages: …"))
    workflow = {"traceloop.entity.input": '{"args": ["Second?"], "kwargs": {}}', "traceloop.entity.output": '"Two"'}
    long_chat = [user(f"Question {number}") for number in range(12)]
    spans = [
        span("1", "b", "a", stuffed),
        span("1", "a", None, {"openinference.span.kind": "CHAIN", "input.value": "First?", "output.value": "One"}),
        span("2", "a", None, workflow | {"traceloop.span.kind": "workflow"}),
        span("2", "b", "a", stuffed),
        span("3", "a", None, {"openinference.span.kind": "CHAIN", "input.value": '{"state": {"step": 0}}'}),
        span("3", "b", "a", model_call(*long_chat)),
        span("3", "c", "a", {"openinference.span.kind": "TOOL", "input.value": "a query"}),
        span("3", "d", "c", stuffed),
        span("4", "a", None, model_call(user("What is left of a chat"), start=40)),
    ]
    rows = added(repo, repo.write("spans.jsonl", spans))
    assert [(row["input"], row["output"]) for row in rows] == [
        ("First?", "One"),
        ("Second?", "Two"),
        ("Question 11", None),
    ]


@pytest.mark.parametrize("name", ["spans.jsonl", "spans.csv"])
def test_a_table_with_a_column_per_attribute(repo, name):
    row = {
        "context.trace_id": "1",
        "span_kind": "LLM",
        "attributes.session.id": "s1",
        "attributes.llm.input_messages": [{"message.role": "user", "message.content": "Open?"}],
        "attributes.llm.output_messages": [{"message.role": "assistant", "message.content": "Yes"}],
    }
    (found,) = added(repo, repo.write(name, [row]))
    assert (found["input"], found["output"], found["family"]) == ("Open?", "Yes", "s1")


def test_spans_without_their_content_are_refused(repo):
    repo.draft([{"id": "a", "input": "Hi", "reference": "x"}])
    hidden = span("1", "a", None, model_call(user("__REDACTED__")) | {"input.value": "__REDACTED__"})
    assert "capture of content" in repo.refused("pool", "add", "qa", "--from", repo.write("hidden.jsonl", [hidden]))
    cut = repo.write("cut.json", json.dumps({"name": "chat"} | hidden, indent=4) + "\nStarting the server")
    assert "Remove the other text" in repo.refused("pool", "add", "qa", "--from", cut)
