"""Kills, interrupts and rivals, with real processes."""

import asyncio
import json
import os
import pty
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from eval_pipeline.core.calls.progress import Task, tracking
from eval_pipeline.core.results.base import Usage
from eval_pipeline.core.store.ledger import VERDICTS, Ledger
from eval_pipeline.core.store.store import open_files
from tests.support import faults
from tests.support.endpoint import echo_cases, matching_judge
from tests.support.repo import row

pytest_plugins = ["tests.support.forking"]
RUN = ("run", "qa", "--system", "s", "--json")


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)


def slowly(reply, seconds):
    async def handle(call):
        await asyncio.sleep(seconds)
        return reply(call)

    return handle


def on_disk(repo, folder):
    """The first field of each row in journals and Parquet files, read without the product."""
    root, found = repo.root / ".eval-pipeline" / folder, set()
    for path in root.rglob("*.journal"):
        found |= {json.loads(line)[0] for line in path.read_text().split("\n")[:-1]}
    for path in root.rglob("*.parquet"):
        found |= set(pq.read_table(path).column(0).to_pylist())
    return found


def kill_after_calls(count, repo, endpoint, forked):
    target, pid = len(endpoint.calls) + count, repo.root.with_name("pid")
    pid.write_text("")  # the last calls of the process before may still be arriving
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(forked, faults.known_by_pid, [(repo, pid, RUN)])
        while len(endpoint.calls) < target or not pid.read_text():
            assert not ended.done(), ended.result()
            time.sleep(0.001)
        os.kill(int(pid.read_text()), signal.SIGKILL)
    assert ended.result() == [-signal.SIGKILL]


def test_twenty_kills_lose_no_stored_result_and_repeat_only_calls_in_flight(repo, endpoint, judge, forked):
    count, at_once, chance = 3000, 4, random.Random(3)
    endpoint.reply, judge.reply = slowly(lambda call: call.prompt, 0.01), slowly(matching_judge, 0.01)
    graders = {"judged": judge.judge(concurrency=at_once)}
    repo.start(echo_cases(count, wrong=300), endpoint.system(concurrency=at_once), graders=graders)
    outputs, verdicts = set(), set()
    for kill in range(20):
        before = len(endpoint.calls)
        if kill % 4 == 3:  # while it starts up and recovers the last journal
            process = repo.spawn(*RUN)
            time.sleep(chance.uniform(0.2, 0.8))
            process.kill()
            process.communicate()
        else:
            kill_after_calls(chance.randint(1, 120), repo, endpoint, forked)
        stored = {f"q{int(case[1:])}" for case in outputs}
        assert not stored & {call.prompt for call in endpoint.calls[before:]}
        kept = on_disk(repo, "outputs"), on_disk(repo, "verdicts")
        assert outputs <= kept[0] and verdicts <= kept[1]
        outputs, verdicts = kept
    assert outputs and verdicts
    result = repo.run()
    assert (row(result)["estimate"], row(result)["scored"]) == (0.9, count)
    assert (result["calls"]["system"], result["calls"]["judge"]) == (count - len(outputs), count - len(verdicts))
    assert max(len(endpoint.calls), len(judge.calls)) <= count + 20 * at_once


def test_a_journal_cut_in_mid_line_keeps_its_whole_lines(repo, endpoint, forked):
    endpoint.reply = lambda call: call.prompt if len(endpoint.calls) <= 3 else asyncio.sleep(60)
    repo.start(echo_cases(5), endpoint.system(concurrency=1))
    kill_after_calls(4, repo, endpoint, forked)
    (journal,) = repo.root.rglob("*.journal")
    journal.write_bytes(journal.read_bytes()[:-9])
    endpoint.reply = lambda call: call.prompt
    assert repo.run()["calls"]["system"] == 3


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_work_even_if_repeats_are_then_raised(repo, endpoint, how):
    endpoint.reply = lambda call: call.prompt if len(endpoint.calls) <= 6 else asyncio.sleep(60)
    repo.start(echo_cases(10), endpoint.system(concurrency=1))
    process = repo.spawn(*RUN)
    wait_for(lambda: len(endpoint.calls) == 7, process)
    process.send_signal(how)
    out, err = process.communicate()
    assert process.returncode == 4 and "Interrupted" in json.loads(out)["error"] and "Traceback" not in err
    assert "no whole run" in repo.refused("compare", "qa@1.0.0/s", "qa@1.0.0/s")
    endpoint.reply = lambda call: call.prompt
    repo.draft(runner={"repeats": 2})
    assert repo.run(suite=repo.freeze("correction"))["calls"]["system"] == 20 - 6


@pytest.mark.parametrize("command", [RUN, ("bridge", "qa@1.0.0", "qa@1.1.0", "--anchor", "s", "--json")])
def test_two_processes_never_pay_for_the_same_draw(repo, endpoint, judge, command):
    gate = []

    async def reply(call):
        while not gate:
            await asyncio.sleep(0.01)
        return call.prompt

    endpoint.reply = reply
    repo.start(echo_cases(50), endpoint.system(), graders={"judged": judge.judge()})
    repo.draft(echo_cases(50), graders={"judged": judge.judge(), "correct": {"kind": "exact"}})
    repo.freeze("extension")
    first = repo.spawn(*command)
    wait_for(lambda: endpoint.calls, first)
    second = repo.spawn(*command)
    assert "Waiting for another process" in second.stderr.readline()
    gate.append(True)
    results = [json.loads(process.communicate()[0]) for process in (first, second)]
    assert results[0]["rows"] == results[1]["rows"]
    assert set(Counter(call.prompt for call in endpoint.calls + judge.calls).values()) == {1}


def test_progress_is_a_bar_in_a_terminal(repo, endpoint):
    endpoint.reply = slowly(lambda call: call.prompt, 0.05)
    repo.start(echo_cases(30), endpoint.system(concurrency=1))
    ours, theirs = pty.openpty()
    process = repo.spawn(*RUN, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "150"})
    os.close(theirs)
    drawn = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:  # Linux ends a terminal with an error
        while chunk := terminal.read(4096):
            drawn += chunk
    assert row(json.loads(process.communicate()[0]))["estimate"] == 1
    assert all(part in drawn.decode() for part in ("━", "/30", "score so far 1.000", "0 errors", "0 retries", "left"))


def test_progress_is_plain_lines_anywhere_else(repo, endpoint, monkeypatch, caplog):
    monkeypatch.setattr("eval_pipeline.core.calls.progress.LINE_EVERY", 0)
    repo.start(echo_cases(4, wrong=1), endpoint.system())
    with caplog.at_level("INFO", "eval_pipeline"):
        repo.run()
    assert caplog.messages[-1] == "s: 4/4, score so far 0.750, 0 errors, 0 retries"


def test_the_running_score_keeps_errors_in_the_denominator():
    task = Task("s", 100, Usage(), (0, 1))
    with tracking(task):
        task.add([1.0] * 80 + [0.0] * 10 + [None] * 10)
    assert task.details() == "100/100, score so far 0.800 to 0.900, 10 errors, 0 retries"


def test_a_journal_torn_in_the_middle_keeps_its_other_lines(tmp_path):
    (tmp_path / "verdicts").mkdir()
    (tmp_path / "verdicts" / "a.journal").write_bytes(b'["a","t",1.0]\n["b",\0\0\0\n["c","t",0.0]\n')
    ledger = Ledger(open_files(tmp_path), "verdicts", VERDICTS)
    assert ledger.read_all(recover=True)["key"].to_pylist() == ["a", "c"]
