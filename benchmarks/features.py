"""Each feature through the command line, the Python API and Dagster, small and large, beside a plain run."""

import datetime
import random
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

import eval_pipeline as api
from benchmarks.interfaces import INTERFACES, materialize
from benchmarks.live import IN_FLIGHT, calls_seen, endpoint
from benchmarks.report import Findings, Table, require, seconds
from benchmarks.timing import cli, scratch, timed
from benchmarks.workloads import OLD, SUITE, Repository, Row, answers, orders
from eval_pipeline.orchestration.instance import open_instance
from eval_pipeline.orchestration.keys import leaderboard_key, nightly_key, run_key

SIZES = ((150, 150), (40_000, 2_000))  # cases with recorded outputs, and cases that are sent to the endpoint
SYSTEMS, REPEATS, DRAWS, CLASSES = 5, 4, 4, 30
TOTAL = {"kind": "numeric", "extract": "Total: (.*)"}
SCORES = "SELECT DISTINCT metric, slice, n, estimate FROM scores ORDER BY ALL"


class Work(NamedTuple):
    """One piece of work, as each interface asks for it."""

    command: tuple[str, ...]
    verb: Callable[..., object]
    asset: dg.AssetKey | None = None
    partition: str | None = None


RUN = Work(("run", SUITE, "--system", "s0"), partial(api.run, SUITE, "s0"), run_key(SUITE, "1.0.0"), "s0")


def _freeze(repository: Repository, cases: list[Row], grader: Row, **settings: Any) -> None:
    repository.write_rows("cases.jsonl", cases)
    repository.write_suite(grader, slices={"region": {"by": "region"}}, **settings)
    repository.freeze()


def recorded(repository: Repository, count: int, **settings: Any) -> Work:
    cases = orders(count)
    repository.record(s0=answers(cases, 0.8))
    _freeze(repository, cases, TOTAL, **settings)
    return RUN


def pass_at_k(repository: Repository, count: int) -> Work:
    cases = orders(count // REPEATS)
    outputs = [row | {"try": n} for n in range(REPEATS) for row in answers(cases, 0.7 + n / 100)]
    repository.record(s0=outputs)
    repository.write_systems(s0={"kind": "recorded", "file": "s0.jsonl", "repeat": "try"})
    metrics = {kind: {"kind": kind, "of": "correct", "k": 2} for kind in ("pass_at_k", "pass_all_k")}
    _freeze(repository, cases, TOTAL, runner={"repeats": REPEATS}, metrics=metrics)
    return RUN


def f1(repository: Repository, count: int) -> Work:
    rng = random.Random(0)
    cases = [case | {"reference": str(rng.randrange(CLASSES))} for case in orders(count)]
    repository.record(s0=answers(cases, 0.8))
    _freeze(repository, cases, TOTAL, metrics={"f1": {"kind": "f1", "of": "correct", "average": "macro"}})
    return RUN


def bleu(repository: Repository, count: int, kind: str = "bleu") -> Work:
    cases = orders(count)
    repository.record(s0=answers(cases, 0.8))
    cases = [case | {"reference": row["output"]} for case, row in zip(cases, answers(cases, 1), strict=True)]
    _freeze(repository, cases, {"kind": "exact"}, metrics={kind: {"kind": kind}})
    return RUN


def measurements(repository: Repository, count: int) -> Work:
    rng, cases = random.Random(0), orders(count)
    repository.record(s0=[row | {"took": rng.lognormvariate(0, 0.5)} for row in answers(cases, 0.8)])
    repository.write_systems(s0={"kind": "recorded", "file": "s0.jsonl", "measurements": {"seconds": "took"}})
    metrics = {"usual": {"kind": "mean", "of": "seconds"}, "slow": {"kind": "quantile", "of": "seconds", "q": 0.95}}
    _freeze(repository, cases, TOTAL, metrics=metrics)
    return RUN


def leaderboard(repository: Repository, count: int) -> Work:
    cases = orders(count)
    repository.record(**{f"s{n}": answers(cases, 0.8 + n / 100) for n in range(SYSTEMS)})
    _freeze(repository, cases, TOTAL)
    api.run(SUITE, "s*", project=repository.project)
    return Work(("compare", SUITE), partial(api.compare, SUITE), leaderboard_key(SUITE, "1.0.0"))


def failed_cases(repository: Repository, count: int) -> Work:
    recorded(repository, count).verb(project=repository.project)
    return Work(("cases", f"{OLD}/s0", "--failed"), partial(api.cases, f"{OLD}/s0", failed=True))


def suspect_cases(repository: Repository, count: int) -> Work:
    leaderboard(repository, count)
    return Work(("cases", SUITE, "--suspect"), partial(api.cases, SUITE, suspect=True))


def _echoed(count: int) -> list[Row]:
    """Cases that the endpoint gets right."""
    return [case | {"input": f"{case['input']} Perhaps {case['reference']}"} for case in orders(count)]


def live(repository: Repository, count: int, model: Row, **settings: Any) -> Work:
    repository.write_systems(s0={"kind": "openai"} | model)
    _freeze(repository, _echoed(count), {"kind": "exact"}, **settings)
    return RUN


def responses(repository: Repository, count: int, model: Row) -> Work:
    return live(repository, count, model | {"api": "responses"})


def conversations(repository: Repository, count: int, model: Row) -> Work:
    return live(repository, count, model, environment={"user": model | {"prompt": "You are a buyer.", "max_turns": 2}})


def criteria(repository: Repository, count: int, model: Row) -> Work:
    judge = {"kind": "judge", "criteria": {name: f"It is {name}." for name in ("right", "short", "polite")}}
    return recorded(repository, count, graders={"rubric": judge | model})


def pairwise(repository: Repository, count: int, model: Row) -> Work:
    cases = [case | {"opponent": f"It is {case['reference']}."} for case in orders(count)]
    repository.record(s0=answers(cases, 0.8))
    _freeze(repository, cases, {"kind": "pairwise", "against": "opponent"} | model)
    return RUN


def files(repository: Repository, count: int, model: Row) -> Work:
    rng, cases = random.Random(0), [case | {"picture": f"{case['id']}.png"} for case in _echoed(count)]
    for case in cases:
        (repository.folder / case["picture"]).write_bytes(b"\x89PNG\r\n" + rng.randbytes(5_000))
    repository.write_systems(s0={"kind": "openai"} | model)
    columns = {"file": "cases.jsonl", "input": ["input", "picture"], "files": ["picture"]}
    repository.write_rows("cases.jsonl", cases)
    repository.write_suite({"kind": "exact"}, cases=columns)
    repository.freeze()
    return RUN


def gate(repository: Repository, count: int, model: Row) -> Work:
    """The margin is too small for one draw to decide. Dagster gates in its nightly asset."""
    repository.write_systems(**{name: {"kind": "openai"} | model | {"model": f"noisy-{name}"} for name in ("s0", "s1")})
    rule = {"claim": "suite", "max_draws": DRAWS, "margin": 0.6 / count**0.5}
    _freeze(repository, _echoed(count), {"kind": "exact"}, gate=rule, nightly={"systems": ["s0"]})
    api.run(SUITE, "s1", project=repository.project)
    api.bless(f"{SUITE}/s1", reason="A benchmark", draws=DRAWS, yes=True, by="author", project=repository.project)
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    return Work((*RUN.command, "--gate"), partial(RUN.verb, gate=True), nightly_key(SUITE), today)


RECORDED: dict[str, Callable[[Repository, int], Work]] = {
    "A plain run": recorded,
    "pass@k and pass^k": pass_at_k,
    "F1": f1,
    "BLEU": bleu,
    "chrF": partial(bleu, kind="chrf"),
    "Measurements": measurements,
    "Leaderboard": leaderboard,
    "`cases --failed`": failed_cases,
    "`cases --suspect`": suspect_cases,
}
LIVE: dict[str, Callable[..., Work]] = {
    "A plain live run": live,
    "Responses API": responses,
    "Files": files,
    "Criteria": criteria,
    "Pairwise": pairwise,
    "Conversations": conversations,
    "Gate with further draws": gate,
}


def play(template: Path, work: Work, interface: str) -> tuple[float, str]:
    """The seconds on a fresh copy, and the scores that it then holds."""
    with scratch() as root:
        project = Repository(shutil.copytree(template, root / "copy")).project
        if interface == "CLI":
            taken = timed(partial(cli, *work.command, cwd=project.root, statuses=(0, 3)))
        elif interface == "Python":
            taken = timed(partial(work.verb, project=project))
        else:
            open_instance(project).dispose()
            taken = timed(partial(materialize, project, work.asset, work.partition))
        return taken.seconds, str(api.sql(SCORES, project=project).rows)


def measure(name: str, count: int, port: int) -> list[str]:
    """The cases, the calls, and each interface's time."""
    model = {"base_url": f"http://127.0.0.1:{port}/v1", "model": "bench", "concurrency": IN_FLIGHT}
    prepare = RECORDED.get(name) or partial(LIVE[name], model=model)
    times, results = dict.fromkeys(INTERFACES, ""), set()
    with scratch() as template:
        work = prepare(Repository(template), count)
        calls_seen(port)
        for interface in INTERFACES if work.asset else ("CLI", "Python"):
            taken, scores = play(template, work, interface)
            times[interface], calls = seconds(taken), calls_seen(port)["calls"]
            results.add((scores, calls))
    require(len(results) == 1 and "None" not in scores, f"the interfaces disagree on '{name}', or left cases unscored")
    require(LIVE.get(name) is not gate or calls > count, "the gate made no further draw")
    return [f"{count:,}", f"{calls:,}", *times.values()]


def rows(port: int) -> Iterator[list[str]]:
    for name in RECORDED | LIVE:
        yield [name, *(cell for sizes in SIZES for cell in measure(name, sizes[name in LIVE], port))]


def run() -> Findings:
    with endpoint(0) as port:
        for name in ("BLEU", "Pairwise"):  # imports are for the command line alone to pay
            measure(name, 20, port)
        header = ["Feature", *("Cases", "Calls", *INTERFACES) * len(SIZES)]
        yield Table("Each feature, once", header, list(rows(port)))
