"""Whole processes calling one loopback endpoint. Ours also renders a prompt, grades, and stores every reply.

Each must make one call per case and reach the same score. "Busy" is the mean share of the places for calls that the
endpoint saw filled, from the first call to the last reply.
"""

import http.client
import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import Findings, Table, Target, ratio, require, seconds
from benchmarks.timing import Timed, race, scratch
from benchmarks.workloads import SUITE, Repository, orders

IN_FLIGHT, ROUNDS = 64, 3
OURS, BARE = "eval-pipeline", "bare aiohttp"
PEER, TUNED_PEER = "pydantic-evals with the OpenAI client", "pydantic-evals with aiohttp"
_ROOT = Path(__file__).parents[1]


class Measured(NamedTuple):
    cpu_seconds: float
    megabytes: float
    busy: float


@contextmanager
def endpoint(latency: float) -> Iterator[int]:
    command = [sys.executable, "-m", "benchmarks.live_endpoint", str(latency)]
    with subprocess.Popen(command, cwd=_ROOT, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def calls_seen(port: int) -> dict[str, float]:
    """What the endpoint has counted since it was last asked."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/")
        return dict(json.load(connection.getresponse()))


def measure(name: str, repository: Repository, port: int, count: int, accuracy: float) -> Measured:
    if name == OURS:
        command = ["eval_pipeline", "run", SUITE, "--system", "live", "--json"]
    else:
        cases = str(repository.folder / "cases.jsonl")
        command = ["benchmarks.live_peers", name, cases, f"http://127.0.0.1:{port}/v1", str(IN_FLIGHT)]
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith(("_proxy", "_api_key"))}
    environment |= {"EVAL_PIPELINE_STORE": str(repository.project.local_folder)}
    folder = repository.root if name == OURS else _ROOT
    started = [sys.executable, "-IS", str(_ROOT / "benchmarks" / "usage.py"), "-m", *command]
    done = subprocess.run(started, cwd=folder, env=environment, capture_output=True, text=True)
    require(done.returncode == 0, f"{name} failed: {done.stderr}")
    printed, used = done.stdout.splitlines()
    cpu_seconds, kilobytes = map(float, used.split())
    score = json.loads(printed)["rows"][0]["estimate"] if name == OURS else float(printed)
    seen = calls_seen(port)
    require(abs(score - accuracy) < 1e-12 and seen["calls"] == count, f"{name} made other calls or got another score")
    return Measured(cpu_seconds, kilobytes / 1024, seen["held"] / IN_FLIGHT)


def contest(count: int, latency: float, names: list[str]) -> dict[str, Timed[Measured]]:
    rng = random.Random(0)
    right = [rng.random() < 0.8 for _ in range(count)]
    cases = [
        case | {"input": f"{case['input']} Perhaps {case['reference'] if is_right else 'nothing'}"}
        for case, is_right in zip(orders(count), right, strict=True)
    ]
    with scratch() as root, endpoint(latency) as port:
        repository = Repository(root)
        repository.write_rows("cases.jsonl", cases)
        repository.write_suite({"kind": "exact"})
        system = {"kind": "openai", "base_url": f"http://127.0.0.1:{port}/v1", "model": "bench"}
        repository.write_systems(live=system | {"prompt": "Answer in one word. {{ input }}", "concurrency": IN_FLIGHT})
        repository.freeze()
        contenders = {name: partial(measure, name, repository, port, count, sum(right) / count) for name in names}
        return race(contenders, ROUNDS, repository.empty_store)


def run() -> Findings:
    everyone = [OURS, BARE, PEER, TUNED_PEER]
    plans = [(10_000, 0.0, everyone), (50_000, 0.0, [OURS, BARE]), (10_000, 0.05, everyone)]
    results = {(count, latency): contest(count, latency, names) for count, latency, names in plans}
    yield Table(
        f"{IN_FLIGHT} calls in flight, best of {ROUNDS}",
        ["Cases", "Latency", "Tool", "Time", "CPU per case", "Memory", "Endpoint busy"],
        [
            [
                *(f"{count:,}", f"{latency * 1000:g} ms", name, seconds(taken)),
                *(f"{found.cpu_seconds / count * 1000:.2f} ms", f"{found.megabytes:.0f} MB"),
                f"{found.busy:.1%}" if latency else "",
            ]
            for (count, latency), turns in results.items()
            for name, (taken, found) in turns.items()
        ],
    )
    small, large, slow = results.values()
    # The OpenAI client is how pydantic-evals is used. On a client written for speed it is the best peer that there is.
    for peer, times in ((PEER, 4), (TUNED_PEER, 2)):
        yield Target.faster(f"10,000 cases against {peer}", small[OURS].seconds, small[peer].seconds, times)
    ours, bare = large[OURS], large[BARE].seconds
    yield Target(
        "50,000 cases in at most twice bare aiohttp's time", ratio(bare, ours.seconds), ours.seconds <= 2 * bare
    )
    yield Target("50,000 cases in under 400 MB", f"{ours.result.megabytes:.0f} MB", ours.result.megabytes < 400)
    busy = slow[OURS].result.busy
    yield Target("at 50 ms the endpoint is at least 95% busy", f"{busy:.1%}", busy >= 0.95)
