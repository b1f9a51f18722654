"""Six candidates on one loopback endpoint: one `run` of them all, against a `run` of each."""

import eval_pipeline as api
from benchmarks.live import IN_FLIGHT, calls_seen, endpoint
from benchmarks.report import Findings, Table, require, seconds
from benchmarks.timing import scratch, timed
from benchmarks.workloads import SUITE, Repository, orders

LATENCY, MODELS = 1.0, list("abcdef")


def _rows(count: int, port: int) -> list[list[str]]:
    with scratch() as folder:
        repository = Repository(folder)
        repository.write_rows("cases.jsonl", orders(count))
        repository.write_suite({"kind": "exact"})
        entry = {"kind": "openai", "base_url": f"http://127.0.0.1:{port}/v1", "concurrency": IN_FLIGHT}
        repository.write_systems(trial=entry | {"matrix": {"model": MODELS}})
        api.run(SUITE, "trial-a", limit=1, project=repository.project)  # so that no import is timed
        calls_seen(port)
        rows = []
        for way, names in {"One command": ["trial-*"], "Six": [f"trial-{model}" for model in MODELS]}.items():
            taken = timed(lambda names=names: [api.run(SUITE, name, project=repository.project) for name in names])
            seen = calls_seen(port)
            require(seen["calls"] == count * len(MODELS), "a call per case and system")
            rows.append([str(count), way, seconds(taken.seconds), f"{seen['held'] / IN_FLIGHT:.0%}"])
    return rows


def run() -> Findings:
    with endpoint(LATENCY) as port:
        rows = [row for count in (20, 100) for row in _rows(count, port)]
    yield Table(
        f"{len(MODELS)} systems, {IN_FLIGHT} calls in flight", ["Cases", "Run as", "Time", "Endpoint busy"], rows
    )
