"""A user's function can do anything, and it costs one case."""

import json
import textwrap

import pytest

from tests.support.endpoint import echo_cases
from tests.support.repo import row


def start(repo, source, count=12, runner=None, **system):
    repo.write("app.py", "import asyncio, os, sys, time\n" + textwrap.dedent(source))
    repo.start(echo_cases(count), {"kind": "python", "call": "app.py:answer", **system}, runner=runner or {})


TROUBLE = {
    "raises": "1 / 0",
    "exits": "sys.exit(3)",
    "dies": "os.kill(os.getpid(), 9)",
    "sleeps": "time.sleep(600)",
    "holds the interpreter": "__import__('ctypes').PyDLL(None).sleep(600)",  # a call of C that keeps the GIL
    "returns no JSON": "object()",
}


@pytest.mark.parametrize("trouble", TROUBLE)
@pytest.mark.parametrize(("prefix", "concurrency"), [("", 1), ("", 4), ("async ", 4)])
def test_trouble_costs_one_case(repo, trouble, prefix, concurrency):
    source = f"{prefix}def answer(q):\n    return {TROUBLE[trouble]} if q == 'q5' else q"
    start(repo, source, runner={"timeout": 1}, concurrency=concurrency)
    result = repo.run()
    assert (row(result)["scored"], row(result)["system_error"], row(result)["estimate"]) == (11, 1, 11 / 12)
    assert result["problems"][0]["ids"] == ["c00005"]


def test_async_calls_run_at_once(repo):
    start(
        repo,
        """
        everyone = asyncio.Barrier(12)
        async def answer(q):
            await everyone.wait()
            return q
        """,
        runner={"timeout": 10},
    )
    assert row(repo.run())["estimate"] == 1


def test_a_connection_error_is_an_outage_and_is_retried(repo):
    start(
        repo,
        """
        def answer(q):
            if q == "q1" or (q == "q2" and not os.path.exists("tried")):
                open("tried" if q == "q2" else "other", "w").close()
                raise ConnectionResetError("down")
            return q
        """,
        runner={"retries": 1},
    )
    result = repo.run(status=4)
    assert (row(result)["scored"], row(result)["missing"], result["usage"]["retries"]) == (11, 1, 2)


def test_what_the_function_prints_stays_out_of_the_json(repo):
    start(repo, "print('loading')\ndef answer(q):\n    os.system('echo noise')\n    print(q)\n    return q")
    out, err = repo.spawn("run", "qa", "--system", "s", "--json").communicate()
    assert row(json.loads(out))["estimate"] == 1 and "noise" in err


def test_a_key_in_an_exception_is_not_stored(repo, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "sk-0123456789")
    start(repo, "def answer(q):\n    raise ValueError('bad ' + os.environ['SERVICE_API_KEY'])", count=1)
    repo.run()
    assert repo.sql("SELECT error FROM outputs") == [("ValueError: bad [hidden] (app.py, line 3)",)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import not_installed_anywhere", "not_installed_anywhere"), ("", "answer"), ("def answer(a, b): pass", "'b'")],
)
def test_a_function_that_cannot_load_is_refused_before_anything_is_stored(repo, source, cause):
    start(repo, source)
    assert cause in repo.refused("run", "qa", "--system", "s")


def test_a_longer_time_limit_gives_timed_out_cases_another_chance(repo):
    start(repo, "def answer(q):\n    time.sleep(1.5 * (q == 'q0'))\n    return q", count=4, runner={"timeout": 0.7})
    assert row(repo.run())["estimate"] == 0.75
    repo.draft(runner={"timeout": 30})
    result = repo.json("bridge", "qa@1.0.0", repo.freeze("correction"))
    assert (result["calls"]["system"], row(result)["effects"]["unattributed"]) == (1, 0.25)
    assert row(repo.run("--reuse"))["estimate"] == 0.75


@pytest.mark.parametrize("status", [401, 402, 403])
def test_a_wrong_key_stops_the_run_early_and_marks_no_case_wrong(repo, status):
    source = f"""
        class Refused(Exception):
            status_code = {status}
        def answer(q):
            with open("calls", "a") as file:
                file.write(".")
            time.sleep(0.002)
            raise Refused("no")
        """
    start(repo, source, count=5000, runner={"retries": 1})
    result = repo.run(status=4)
    assert (row(result)["missing"], row(result)["system_error"]) == (5000, 0) and "Refused" in result["stopped"][0]
    assert 100 <= result["calls"]["system"] <= len((repo.root / "calls").read_text()) < 5000


def test_a_key_that_the_module_loads_for_itself_is_not_stored(repo):
    source = """
        os.environ["SERVICE_API_KEY"] = "k-" + "0123456789" * 2
        def answer(q):
            if q == "q0":
                raise ValueError(os.environ["SERVICE_API_KEY"])
            return os.environ["SERVICE_API_KEY"]
        """
    start(repo, source, count=2)
    repo.run()
    (error,), (output,) = repo.sql("SELECT coalesce(error, output) FROM outputs ORDER BY case_id")
    assert "[hidden]" in error and "[hidden]" in output and "0123" not in error + output


def test_a_hung_call_takes_the_programs_that_it_started_with_it(repo):
    source = """
        import subprocess
        def answer(q):
            subprocess.run([sys.executable, "-c", "import time; time.sleep(600)"])
        """
    start(repo, source, count=1, runner={"timeout": 1})
    # The program shares the command's standard error, which therefore ends only when it does.
    out, _ = repo.spawn("run", "qa", "--system", "s", "--json").communicate(timeout=120)
    assert row(json.loads(out))["system_error"] == 1
