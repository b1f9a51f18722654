"""A stand-in for a model with tools. It follows rules, and slips at random as a sampled model does."""

import json
import random
import re

SLIPS = {"small": 0.12, "large": 0.005}  # how often it says that it has made a change, and has not


def reply(conversation, model="small", checks=False):
    """With `checks` it thinks for longer, and must slip twice for a slip to show."""
    slips = SLIPS[model] ** 2 if checks else SLIPS[model]
    answer = _next_step(conversation["input"], conversation["messages"], slips)
    read, written = (len(json.dumps(part)) // 4 for part in (conversation["messages"], answer))
    thinking = 8 if checks else 0
    return answer | {"usage": {"model": model, "input_tokens": read, "output_tokens": written + thinking}}


def _next_step(request, messages, slips):
    last = messages[-1]
    if last["role"] == "tool" and last["name"] == "find_orders":
        orders = json.loads(last["content"])
        return _change(request, next(number for number, item in orders.items() if item in request), slips)
    if last["role"] == "tool":
        return {"text": last["content"]}
    if number := re.search(r"A\d{4}", last["content"]):
        return _change(request, number[0], slips)
    if email := re.search(r"\S+@\S+\w", last["content"]):
        return _call("find_orders", email=email[0])
    if len(messages) == 1:
        return {"text": "What is the order's number?"}
    return {"text": "I am sorry, I cannot find the order without it."}


def _change(request, order, slips):
    if random.random() < slips:
        return {"text": "That is done."}
    return _call("refund" if re.search("refund|money back", request) else "cancel", order=order)


def _call(name, **arguments):
    return {"text": "", "tool_calls": [{"name": name, "arguments": arguments}]}
