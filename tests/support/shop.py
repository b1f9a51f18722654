"""A small shop for conversations: its tools, a customer and an agent, each behind a loopback endpoint."""

import json

from tests.support.endpoint import chat

TOOLS = '''
from typing import Annotated, Literal

CANCELLED = []  # it would carry one conversation into the next, if the file were not run afresh


class Shop:
    def __init__(self, case):
        self.orders = [case["order"]]

    def cancel(self, order: Annotated[str, "Its number"], reason: Literal["late", "unwanted"] = "late"):
        """Cancel an order."""
        if order not in self.orders:
            raise ValueError(f"there is no order {order}")
        CANCELLED.append(order)
        return {"cancelled": order}

    def state(self):
        return {"cancelled": CANCELLED}
'''
PROMPT = "Your order is {{ order }}. You are {{ mood }}."


def shop_cases(count, shy=0):
    """The first `shy` customers keep their order's number to themselves, unless the prompt says to help."""
    return [
        {"id": f"c{i}", "input": f"Cancel it, says customer {i}.", "reference": f"A{i}", "order": f"A{i}"}
        | {"mood": "shy" if i < shy else "open"}
        for i in range(count)
    ]


def calling(name, arguments, **options):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": text}}
    return chat(None, finish="tool_calls", tool_calls=[call], **options)


def agent(call):
    last = call.body["messages"][-1]
    if last["role"] == "tool":
        return "Done."
    if last["content"].startswith("It is "):
        return calling("cancel", {"order": last["content"].split()[-1]})
    return "Which order?"


def customer(call, **options):
    brief = call.body["messages"][0]["content"]
    is_done = call.prompt == "Done." or ("You are shy" in brief and "Help." not in brief)
    return chat("Bye. ###STOP###" if is_done else f"It is {brief.split()[3].rstrip('.')}", tokens=(100, 10), **options)


def both(call):
    return customer(call) if call.body["model"] == "customer" else agent(call)


def open_shop(repo, endpoint, cases=None, *, user=None, environment=None, **settings):
    """Write the draft and the system `s`, and let the endpoint play the agent and the customer."""
    endpoint.reply = both
    repo.write("shop.py", TOOLS)
    user = {"model": "customer", "base_url": endpoint.url, "prompt": PROMPT} | (user or {})
    settings.setdefault("graders", {"solved": {"kind": "contains", "select": "state"}})
    repo.draft(cases, environment={"user": user, "tools": "shop.py:Shop"} | (environment or {}), **settings)
    repo.write("systems.yaml", {"s": endpoint.system()})


def transcripts(repo, run):
    """A run's outputs, by case."""
    return {row["id"]: row["output"] for row in repo.json("cases", run["run"])["rows"]}
