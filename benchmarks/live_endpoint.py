"""A chat endpoint on loopback that costs next to nothing: `python -m benchmarks.live_endpoint LATENCY`.

It prints its port and answers with the last word of the prompt, or as a judge with the first verdict that its schema
allows. A model whose name starts with "noisy" gets one answer in ten wrong. A GET returns, and resets, how many calls
it has had and how many it held at once, on average, between the first call and the last reply.
"""

import asyncio
import json
import random
import re
import sys
import time
from collections import Counter
from typing import Any, cast

LATENCY = float(sys.argv[1])
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_REPLY = (
    '{"id":"1","object":"chat.completion","created":0,"model":"bench","choices":[{"index":0,"finish_reason":"stop",'
    '"message":{"role":"assistant","content":%s}}],"usage":{"prompt_tokens":20,"completion_tokens":1,"total_tokens":21}}'
)
_RESPONSE = (
    '{"model":"bench","status":"completed","output":[{"type":"message","role":"assistant","content":'
    '[{"type":"output_text","text":%s}]}],"usage":{"input_tokens":20,"output_tokens":1,"total_tokens":21}}'
)
spans: list[tuple[float, float]] = []
times_asked: Counter[str] = Counter()


def reply_to(request: dict[str, Any]) -> str:
    if "response_format" in request:
        return _REPLY % json.dumps(json.dumps(verdict(request["response_format"]["json_schema"]["schema"])))
    template, messages = (_REPLY, request["messages"]) if "messages" in request else (_RESPONSE, request["input"])
    content = messages[-1]["content"]
    prompt = content if isinstance(content, str) else content[-1]["text"]
    if request["model"].startswith("noisy"):  # seeded, so that every contender gets the same draws
        times_asked[prompt] += 1
        if random.Random(f"{request['model']} {prompt} {times_asked[prompt]}").random() < 0.1:
            return template % '"wrong"'
    return template % json.dumps(prompt.split()[-1])


def verdict(schema: dict[str, Any]) -> object:
    if "properties" in schema:
        return {name: verdict(part) for name, part in schema["properties"].items()}
    return schema["enum"][0] if "enum" in schema else "As stated." if schema["type"] == "string" else 1


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.received = cast(asyncio.Transport, transport), b""

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, separator, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not separator or (length and len(body) < int(length[1])):
            return
        self.received = b""
        if not length:
            held = sum(end - start for start, end in spans) / (spans[-1][1] - spans[0][0]) if spans else 0
            self.send(json.dumps({"calls": len(spans), "held": held}))
            spans.clear()
            times_asked.clear()
            return
        reply = reply_to(json.loads(body))
        if LATENCY:
            asyncio.get_running_loop().call_later(LATENCY, self.answer, reply, time.perf_counter())
        else:
            self.answer(reply, time.perf_counter())

    def answer(self, reply: str, arrived: float) -> None:
        spans.append((arrived, time.perf_counter()))
        self.send(reply)

    def send(self, text: str) -> None:
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n"
        self.transport.write((head + text).encode())


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve())
