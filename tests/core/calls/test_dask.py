"""More than one machine: a real Dask scheduler and real worker processes."""

import asyncio
import json
import os
import signal
import socket
import threading
import time
from contextlib import closing

import pytest
from aiohttp import web

from benchmarks.cluster import Cluster
from eval_pipeline import Project
from eval_pipeline.core.calls.dask import workers
from eval_pipeline.core.calls.dask.setting import SETTING
from eval_pipeline.core.calls.functions import on_dask
from eval_pipeline.core.common.errors import UnfinishedError
from tests.support.endpoint import chat, echo_cases, error
from tests.support.orchestration import materialize, shown
from tests.support.repo import FAST_STARTUP, make_repo, row
from tests.support.shop import open_shop, shop_cases

KEY = "sk-only-the-workers-know-this-one"
GRADES = "SELECT metric, case_id, repeat, status, score, reason FROM grades ORDER BY ALL"
PYTHON = {"kind": "python", "call": "app.py:answer"}
GRADER = {"correct": {"kind": "python", "call": "graders.py:correct"}}
# Each process of Dask would look at itself a hundred times a second, for a dashboard that is not there.
FRUGAL = FAST_STARTUP | {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
}
# Notes which worker each call ran on, in a file that the test reads.
NOTING = """
import os, time

def note(what):
    with open({notes!r}, "a") as file:
        print(os.getppid(), what, file=file)
    time.sleep({seconds})

def answer(input):
    note(input)
    return input

def correct(case, output):
    note(case.id)
    return output == case.reference
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("dask") / "cluster", **FRUGAL)) as cluster:
        cluster.pids = {worker.pid for worker in cluster.add_workers(2, WORKER_KEY=KEY)}
        yield cluster


@pytest.fixture
def cluster(shared, monkeypatch):
    monkeypatch.setenv(SETTING, shared.address)
    return shared


def noting(repo, seconds):
    """Returns what reads the notes, as pairs of a worker's pid and a case."""
    notes = repo.root.parent / "notes.txt"
    notes.touch()
    for name in ("app.py", "graders.py"):
        repo.write(name, NOTING.format(notes=str(notes), seconds=seconds))
    return lambda: [(int(line.split()[0]), line.split()[1]) for line in notes.read_text().splitlines()]


def wait_until(holds):
    end = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.01)


def kill_when(holds, process):
    thread = threading.Thread(target=lambda: (wait_until(holds), os.kill(process.pid, signal.SIGKILL)))
    thread.start()
    return thread


def test_results_are_those_of_a_local_run_failures_included(tmp_path, cluster, monkeypatch):
    def results(name):
        repo = make_repo(tmp_path / name)
        repo.write("table.txt", "q")
        (repo.root / "shared_code.py").write_text("def same(a, b): return a == b\n")
        repo.write(
            "app.py",
            "import os, pathlib, time\n"
            "def answer(input, *, bad):\n"
            "    if input == bad: raise ValueError('no')\n"
            "    if input == 'q2': os._exit(3)\n"
            "    if input == 'q3': time.sleep(60)\n"
            "    return pathlib.Path('datasets/qa/table.txt').read_text() + input[1:]\n",
        )
        repo.write(
            "graders.py",
            "from shared_code import same\n"
            "def correct(case, output):\n"
            "    return 7 if output == 'q9' else {'score': same(output, case.reference), 'reason': output}\n",
        )
        system = PYTHON | {"depends_on": ["table.txt"], "arguments": {"bad": "q1"}}
        repo.start(echo_cases(500, wrong=8), system, graders=GRADER, runner={"repeats": 2, "timeout": 1})
        result = repo.run(status=4)
        return result["rows"], result["calls"], result["fingerprint"], repo.sql(GRADES)

    spread = results("spread")
    monkeypatch.delenv(SETTING)
    assert spread == results("local")
    assert (spread[0][0]["system_error"], spread[0][0]["grader_error"]) == (3, 1)


def test_every_worker_gets_calls_and_each_call_is_made_once(repo, cluster):
    notes = noting(repo, 0.02)
    repo.start(echo_cases(60, wrong=15), PYTHON, graders=GRADER)
    assert row(repo.run())["estimate"] == 0.75
    for letter in "qc":  # the system's calls, then the grader's
        assert {pid for pid, what in notes() if what[0] == letter} == cluster.pids
    assert len(notes()) == len({what for _, what in notes()}) == 120
    wait_until(lambda: not list(cluster.folder.rglob("app.py")))


def test_seconds_leave_out_the_queue_and_retries(repo, cluster, endpoint):
    replies = iter([error(429, headers={"Retry-After": "1"})])
    endpoint.reply = lambda call: next(replies, chat("yes"))
    repo.write("app.py", "import time\ntime.sleep(1)\ndef answer(input):\n    time.sleep(0.1)\n    return input\n")
    repo.start(echo_cases(12), PYTHON, metrics={"longest": {"kind": "quantile", "of": "seconds", "q": 0.99}})
    repo.write("systems.yaml", {"app": PYTHON | {"concurrency": 1}, "service": {"kind": "http", "url": endpoint.url}})
    app, service = (repo.run(system=name) for name in ("app", "service"))
    assert 0.1 <= row(app, metric="longest")["estimate"] < 1
    assert service["usage"]["retries"] == 1 and 0 < row(service, metric="longest")["estimate"] < 1


def test_a_python_systems_stated_concurrency_holds_for_all_workers_together(repo, cluster, endpoint):
    async def slow(call):
        await asyncio.sleep(0.1)
        return "x"

    endpoint.reply = slow
    source = (
        f"from urllib.request import urlopen\ndef answer(input):\n    urlopen({endpoint.url!r})\n    return input\n"
    )
    repo.write("app.py", source)
    repo.start(echo_cases(40), PYTHON | {"concurrency": 3})
    assert (row(repo.run())["estimate"], len(endpoint.calls), endpoint.peak) == (1, 40, 3)


def test_live_systems_and_judges_use_the_workers_keys_and_share_their_limits(repo, cluster, endpoint, judge):
    async def echo(call):
        await asyncio.sleep(0.05)
        return call.headers["Authorization"] if call.prompt == "q0" else call.prompt

    endpoint.reply = echo
    graders = {"judged": judge.judge(api_key_env="WORKER_KEY", requests_per_minute=1200)}
    repo.start(echo_cases(40, wrong=10), endpoint.system(api_key_env="WORKER_KEY", concurrency=3), graders=graders)
    result = repo.run()
    assert (row(result)["estimate"], result["calls"]["system"], result["calls"]["judge"]) == (0.75, 40, 40)
    assert {call.headers["Authorization"] for call in endpoint.calls + judge.calls} == {f"Bearer {KEY}"}
    assert (endpoint.peak <= 3, len(endpoint.calls)) == (True, 40)
    assert judge.calls[-1].at - judge.calls[0].at > 1.3  # 1.95 s, less a late start; 0.98 s if each had the rate
    assert "hidden" in repo.sql("SELECT output FROM outputs WHERE case_id = 'c00000'")[0][0]
    assert KEY not in cluster.logs() + str(repo.sql("SELECT * FROM outputs") + repo.sql("SELECT * FROM grades"))


def test_a_slow_call_holds_up_none_that_left_with_it(repo, cluster, endpoint):
    async def reply(call):
        while call is endpoint.calls[0] and len(endpoint.calls) < 200:
            await asyncio.sleep(0.01)
        return call.prompt

    endpoint.reply = reply
    repo.start(echo_cases(200, wrong=50), endpoint.system(concurrency=8), runner={"timeout": 20, "retries": 0})
    assert (row(repo.run())["estimate"], len(endpoint.calls)) == (0.75, 200)


def test_a_key_in_a_url_and_one_that_a_function_returns_stay_on_the_workers(repo, cluster, endpoint):
    endpoint.reply = lambda call: web.Response(text=call.request.query["q"])
    repo.write("app.py", "import os\ndef answer(input): return {'text': os.environ['WORKER_KEY']}\n")
    repo.draft(echo_cases(3))
    url = endpoint.url + "?q={{ input }}&key=${WORKER_KEY}"
    repo.write("systems.yaml", {"s": {"kind": "http", "method": "GET", "url": url}, "p": PYTHON})
    repo.freeze()
    assert row(repo.run())["estimate"] == 1
    assert {call.request.query["key"] for call in endpoint.calls} == {KEY}
    repo.run(system="p")
    outputs = str(repo.sql("SELECT output FROM outputs"))
    assert (outputs.count("[hidden]"), KEY in outputs) == (3, False)


def test_a_functions_usage_is_capped_across_workers(repo, cluster):
    repo.write("app.py", "def answer(input): return {'text': input, 'usage': {'cost': 1}}\n")
    repo.start(echo_cases(20), PYTHON)
    capped = repo.run("--max-cost", 3, status=4)
    assert (capped["usage"]["system_cost"], capped["calls"]["system"], row(capped)["scored"]) == (3, 3, 3)


def test_caps_a_pause_and_a_wrong_key_hold_across_workers(repo, cluster, endpoint):
    repo.start(echo_cases(60), endpoint.system(price={"call": 1}, concurrency=4))
    assert (repo.run("--max-cost", 7, status=4)["usage"]["cost"], len(endpoint.calls)) == (7, 7)
    repo.run("--max-calls", 5, status=4)
    assert len(endpoint.calls) == 12
    endpoint.reply = lambda call: error(401)
    assert "refused the key" in json.dumps(repo.run(status=4))
    assert len(endpoint.calls) <= 12 + 4
    endpoint.calls.clear()
    endpoint.reply = lambda call: error(429, headers={"Retry-After": "1"}) if len(endpoint.calls) <= 4 else call.prompt
    assert row(repo.run())["estimate"] == 1
    assert endpoint.calls[4].at - endpoint.calls[0].at >= 1
    assert len(endpoint.calls) == 48 + 4


def test_a_key_that_the_workers_lack_is_found_before_the_system_is_paid(repo, cluster, endpoint, judge, monkeypatch):
    monkeypatch.setenv("DRIVER_KEY", "only-here")
    repo.start(echo_cases(3), endpoint.system(), graders={"judged": judge.judge(api_key_env="DRIVER_KEY")})
    message = repo.run(status=4)["error"]
    assert "On the Dask worker tcp://127.0.0.1" in message and "DRIVER_KEY" in message
    assert not endpoint.calls


def test_files_that_changed_after_they_were_hashed_are_not_sent(repo):
    repo.write("app.py", "def answer(input): return input\n")
    repo.start(echo_cases(1), PYTHON)
    suite = Project.find(repo.root).suite("qa")
    function = suite.systems.get("s").function(suite.contract("qa").spec.runner)
    assert on_dask.bundle(function).files == {"datasets/qa/app.py": b"def answer(input): return input\n"}
    repo.write("app.py", "def answer(input): return 0\n")
    with pytest.raises(UnfinishedError, match="has changed since the command began"):
        on_dask.bundle(function)


def test_killing_a_worker_changes_no_score(repo, cluster):
    (victim,) = cluster.add_workers(1)
    notes = noting(repo, 0.03)
    repo.start(echo_cases(120, wrong=30), PYTHON, graders=GRADER, runner={"retries": 0})
    killer = kill_when(lambda: sum(pid == victim.pid for pid, _ in notes()) >= 3, victim)
    out, err = repo.spawn("run", "qa", "--system", "s", "--json").communicate(timeout=180)
    killer.join()
    found = row(json.loads(out))
    assert (found["estimate"], found["scored"], err.count("was lost"), "Traceback" in err) == (0.75, 120, 1, False)
    assert repo.sql("SELECT count(*) FROM outputs") == [(120,)]
    assert repo.cli("verify").status == 0


def test_killing_a_worker_changes_no_score_in_dagster(repo, cluster):
    (victim,) = cluster.add_workers(1)
    notes = noting(repo, 0.03)
    repo.draft(echo_cases(120, wrong=30), graders=GRADER)
    repo.record(s={case["id"]: case["input"] for case in echo_cases(120)})
    repo.freeze()
    killer = kill_when(lambda: sum(pid == victim.pid for pid, _ in notes()) >= 3, victim)
    result = materialize(repo, "s")
    killer.join()
    assert shown(result)["grader_run_v1_0_0"]["correct/score (%)"] == 75
    assert len(notes()) > 120  # what it had not reported was done again


def test_a_call_lost_with_its_worker_uses_no_retry_and_counts_against_the_cap(repo, cluster, endpoint):
    (victim,) = cluster.add_workers(1, WORKER_KEY="the-victims-key")

    def reply(call):
        if "victim" in call.headers["Authorization"]:
            victim.kill()
            victim.wait()
        return chat(call.prompt)

    endpoint.reply = reply
    system = endpoint.system(api_key_env="WORKER_KEY", price={"call": 1}, concurrency=1)
    repo.start(echo_cases(10), system, runner={"retries": 0})
    assert (row(repo.run("--max-cost", 10, status=4))["scored"], len(endpoint.calls)) == (9, 10)
    assert (row(repo.run())["estimate"], len(endpoint.calls), victim.poll()) == (1, 11, -signal.SIGKILL)


def test_a_killed_command_keeps_what_had_arrived(repo, cluster):
    notes = noting(repo, 0.05)
    repo.start(echo_cases(120), PYTHON)
    command = repo.spawn("run", "qa", "--system", "s")
    wait_until(lambda: sum(path.read_bytes().count(b"\n") for path in repo.root.rglob("*.journal")) >= 30)
    command.kill()
    command.communicate()
    result = repo.run()
    assert (row(result)["estimate"], result["saved"]["system"] >= 30) == (1, True)
    assert sum(what == "q0" for _, what in notes()) == 1


def test_a_holdouts_text_reaches_no_log_or_name_of_dask(repo, cluster, judge):
    import distributed

    loud = "import sys\ndef {0}(*given):\n    print(given, file=sys.stderr)\n    if '7' in str(given[-1]): {1}\n"
    repo.write("app.py", loud.format("answer", "raise ValueError(given)") + "    return given[0]\n")
    repo.write("graders.py", loud.format("correct", "pass") + "    raise ValueError(given)\n")
    cases = [{"id": f"c{n}", "input": f"canary {n}", "reference": f"canary {n}"} for n in range(10)]
    judge.reply = lambda call: error(400, call.prompt)
    repo.start(cases, PYTHON, graders=GRADER | {"judged": judge.judge()}, role="holdout")
    outcome = repo.cli("run", "qa", "--system", "s")
    assert (outcome.status, len(judge.calls) >= 9) == (4, True)
    with distributed.Client(cluster.address, set_as_default=False) as client:
        told = client.run_on_scheduler(lambda dask_scheduler: repr(list(dask_scheduler.transition_log)))
        told += repr(client.get_events()) + repr(client.get_worker_logs()) + repr(client.get_scheduler_logs())
    assert "eval_pipeline_exchange" in told
    assert "canary" not in told + cluster.logs() + outcome.out + outcome.err


def test_an_unusable_cluster_is_an_error_and_not_a_hang(repo, tmp_path, monkeypatch):
    notes = noting(repo, 0.05)
    repo.start(echo_cases(100), PYTHON)
    monkeypatch.setenv(SETTING, "scheduler")
    assert "tcp://scheduler:8786" in repo.refused("run", "qa", "--system", "s")
    with socket.socket() as unused, monkeypatch.context() as patch:
        unused.bind(("127.0.0.1", 0))
        patch.setattr(workers, "CONNECT_SECONDS", 0.3)
        patch.setenv(SETTING, f"tcp://127.0.0.1:{unused.getsockname()[1]}")
        assert "cannot be reached" in repo.run(status=4)["error"]
    with closing(Cluster(tmp_path / "cluster", **FRUGAL)) as cluster:
        monkeypatch.setenv(SETTING, cluster.address)
        with monkeypatch.context() as patch:
            patch.setattr(workers, "WAIT_SECONDS", 1)
            assert "has had no workers" in repo.run(status=4)["error"]
        record = tmp_path / "older" / "eval_pipeline-0.0.1.dist-info" / "METADATA"
        record.parent.mkdir(parents=True)
        record.write_text("Metadata-Version: 2.1\nName: eval-pipeline\nVersion: 0.0.1\n")
        (older,) = cluster.add_workers(1, PYTHONPATH=str(tmp_path / "older"))
        assert "has eval-pipeline 0.0.1" in repo.run(status=4)["error"]
        assert not notes()
        older.kill()
        cluster.add_workers(1)
        monkeypatch.setattr(workers, "WAIT_SECONDS", 5)
        killer = kill_when(lambda: len(notes()) >= 20, cluster.scheduler)
        assert "stopped answering" in repo.run(status=4)["error"]
        killer.join()
    monkeypatch.delenv(SETTING)
    result = repo.run()
    assert (row(result)["estimate"], result["saved"]["system"] > 0) == (1, True)


def test_a_file_that_the_workers_lack_is_refused_and_not_done_without(repo, cluster):
    code = """
import os

def answer(input):
    if not os.path.exists("logs"):
        os.makedirs("logs", exist_ok=True)
    os.path.exists(".env")
    return open("prompt.txt").read() if os.path.exists("prompt.txt") else input
"""
    repo.write("app.py", code)
    repo.start(echo_cases(4), PYTHON)
    (repo.root / "logs").mkdir()
    (repo.root / ".env").write_text("MODE=local")
    assert row(repo.run())["estimate"] == 1
    assert repo.run("--reuse")["calls"]["system"] == 0
    (repo.root / "prompt.txt").write_text("wrong")
    message = repo.run("--reuse", status=2)["error"]
    assert "prompt.txt" in message and "depends_on" in message
    repo.write("systems.yaml", {"s": PYTHON | {"depends_on": ["../../prompt.txt"]}})
    assert row(repo.run())["estimate"] == 0


def test_a_function_as_the_model_is_called_with_the_workers_keys(repo, cluster):
    repo.write("models.py", "import os\ndef chat(request): return str(len(os.environ['WORKER_KEY']) // 30)")
    model = {"model": "models.py:chat"}
    judge = {"kind": "judge", "prompt": "{{ output }}", "parser": {"pattern": "(1)"}, **model}
    repo.start(echo_cases(1), {"kind": "openai", **model}, graders={"judged": judge})
    assert row(repo.run())["estimate"] == 1


def test_a_conversations_requests_go_from_the_workers_and_its_functions_are_imported_once(repo, cluster, endpoint):
    open_shop(repo, endpoint, shop_cases(2), user={"api_key_env": "WORKER_KEY"})
    code = """
import os

ASKED = set()

def answer(input):
    assert "WORKER_KEY" not in os.environ
    is_known = input["id"] in ASKED
    ASKED.add(input["id"])
    if is_known:
        return "Done."
    return {"tool_calls": [{"name": "cancel", "arguments": {"order": "A" + input["input"][-2]}}]}
"""
    repo.write("app.py", code)
    repo.write("systems.yaml", {"s": PYTHON})
    repo.freeze()
    assert row(repo.run())["estimate"] == 1
    assert [call.headers["Authorization"] for call in endpoint.calls] == [f"Bearer {KEY}"] * 2
