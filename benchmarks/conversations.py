"""Conversations with a simulated user on one loopback endpoint, against Inspect AI. Both are whole processes.

Inspect is not a dependency: EVAL_PIPELINE_INSPECT_PYTHON names a Python that has it and OpenAI's client.
"""

import json
import os
import subprocess
import sys
from functools import partial

from benchmarks.live import IN_FLIGHT, OURS, calls_seen, endpoint
from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import Timed, cli, process, race, scratch
from benchmarks.workloads import SUITE, Repository, orders

COUNT, TURNS, PEER = 2_000, 5, "Inspect AI"
PROMPT = "You are a customer in {{ region }}."
# The endpoint echoes a message's last word, so only a conversation that is carried through ends with the reference.
INSPECT = """
import json, sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import match
from inspect_ai.solver import solver

file, url, turns, in_flight = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
config = GenerateConfig(max_connections=in_flight // 2)
agent, user = (get_model(f"openai-api/local/{name}", base_url=url, api_key="unused", config=config) for name in "au")
other_side = {"user": ChatMessageAssistant, "assistant": ChatMessageUser}

@solver
def converse():
    async def solve(state, generate):
        brief = [ChatMessageSystem(content=f"You are a customer in {state.metadata['region']}.")]
        for _ in range(turns - 1):
            state = await generate(state)
            reply = await user.generate(brief + [other_side[one.role](content=one.text) for one in state.messages])
            state.messages.append(ChatMessageUser(content=reply.completion))
        return await generate(state)
    return solve

cases = map(json.loads, open(file))
samples = [Sample(c["input"], id=c["id"], target=c["reference"], metadata={"region": c["region"]}) for c in cases]
task = Task(samples, solver=converse(), scorer=match("exact"))
(log,) = eval(task, model=agent, display="none", log_dir="logs", max_samples=in_flight)
print(log.results.scores[0].metrics["accuracy"].value)
"""


def contest(count: int, python: str, names: list[str]) -> dict[str, Timed[None]]:
    cases = [case | {"input": f"{case['input']} Perhaps {case['reference']}"} for case in orders(count)]
    with scratch() as root, endpoint(0) as port:
        repository, url = Repository(root), f"http://127.0.0.1:{port}/v1"
        model = {"base_url": url, "model": "bench", "concurrency": IN_FLIGHT // 2}
        repository.write_rows("cases.jsonl", cases)
        repository.write_suite({"kind": "exact"}, environment={"user": model | {"prompt": PROMPT, "max_turns": TURNS}})
        repository.write_systems(live={"kind": "openai"} | model)
        repository.freeze()

        def play(name: str) -> None:
            if name == OURS:
                score = json.loads(cli("run", SUITE, "--system", "live", "--json", cwd=root))["rows"][0]["estimate"]
            else:
                file = repository.folder / "cases.jsonl"
                score = float(process(python, "-c", INSPECT, file, url, str(TURNS), str(IN_FLIGHT), cwd=root))
            calls = calls_seen(port)["calls"]
            require((score, calls) == (1, count * (2 * TURNS - 1)), f"{name} made other calls or got another score")

        return race({name: partial(play, name) for name in names}, 1, repository.empty_store)


def run() -> Findings:
    python = os.environ.get("EVAL_PIPELINE_INSPECT_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import inspect_ai, openai"], capture_output=True, check=False).returncode:
        yield "Skipped: install inspect-ai and openai, or set EVAL_PIPELINE_INSPECT_PYTHON to a Python that has them."
        return
    taken = contest(COUNT, python, [OURS, PEER])
    title = f"{COUNT:,} conversations of {TURNS} turns"
    yield Table(title, ["Tool", "Time"], [[name, seconds(turn.seconds)] for name, turn in taken.items()])
    yield Target.faster(f"{title} against {PEER}", taken[OURS].seconds, taken[PEER].seconds, 4)
