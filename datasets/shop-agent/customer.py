"""Two simulated customers. They differ only in what they say when they do not know their order's number."""


def terse(case, messages):
    return _reply(case, messages, "I don't have the number.")


def helpful(case, messages):
    return _reply(case, messages, f"I don't have the number, but my email is {case['email']}.")


def _reply(case, messages, without_number):
    if not messages[-1]["content"].endswith("?"):
        return None  # the conversation is over
    number = next(number for number, item in case["orders"].items() if item == case["item"])
    return f"It is {number}." if case["knows_number"] else without_number
