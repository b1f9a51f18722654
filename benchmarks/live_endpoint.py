"""A chat endpoint on loopback that costs next to nothing: `python -m benchmarks.live_endpoint LATENCY`.

It prints its port and answers with the last word of the prompt. A GET returns, and resets, how many calls it has had
and how many it held at once, on average, between the first call and the last reply.
"""

import asyncio
import json
import re
import sys
import time
from typing import cast

LATENCY = float(sys.argv[1])
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_REPLY = (
    '{"id":"1","object":"chat.completion","created":0,"model":"bench","choices":[{"index":0,"finish_reason":"stop",'
    '"message":{"role":"assistant","content":"%s"}}],"usage":{"prompt_tokens":20,"completion_tokens":1,"total_tokens":21}}'
)
spans: list[tuple[float, float]] = []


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
            return
        content = json.loads(body)["messages"][-1]["content"]
        reply = _REPLY % (content if isinstance(content, str) else content[-1]["text"]).split()[-1]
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
