"""The same calls and grading by other means: `python -m benchmarks.live_peers PEER CASES_FILE URL IN_FLIGHT`.

Prints the share of right answers. None of these stores anything.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

PEER, FILE, URL = sys.argv[1:4]
IN_FLIGHT = int(sys.argv[4])
Ask = Callable[[str], Awaitable[str]]


def _messages(question: str) -> Any:
    return [{"role": "user", "content": f"Answer in one word. {question}"}]


async def bare(cases: list[dict[str, str]], ask: Ask) -> float:
    pending = iter(cases)

    async def consume() -> int:
        return sum([await ask(case["input"]) == case["reference"] for case in pending])

    return sum(await asyncio.gather(*(consume() for _ in range(IN_FLIGHT)))) / len(cases)


async def evaluated(cases: list[dict[str, str]], ask: Ask) -> float:
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    rows: Any = [Case(name=case["id"], inputs=case["input"], expected_output=case["reference"]) for case in cases]
    dataset = Dataset(name="bench", cases=rows, evaluators=[EqualsExpected()])
    report = await dataset.evaluate(ask, max_concurrency=IN_FLIGHT, progress=False)
    return sum(all(verdict.value for verdict in case.assertions.values()) for case in report.cases) / len(cases)


async def main() -> float:
    cases = [json.loads(line) for line in Path(FILE).read_bytes().splitlines()]
    if PEER == "pydantic-evals with the OpenAI client":
        from openai import AsyncOpenAI

        client = AsyncOpenAI(base_url=URL, api_key="unused")

        async def through_client(question: str) -> str:
            reply = await client.chat.completions.create(model="bench", messages=_messages(question))
            return str(reply.choices[0].message.content)

        return await evaluated(cases, through_client)

    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(question: str) -> str:
            body = {"model": "bench", "messages": _messages(question)}
            async with session.post(f"{URL}/chat/completions", json=body) as response:
                return str((await response.json())["choices"][0]["message"]["content"])

        return await (bare if PEER == "bare aiohttp" else evaluated)(cases, ask)


print(asyncio.run(main()))
