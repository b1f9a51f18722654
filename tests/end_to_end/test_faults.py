"""Kills, full disks, stores that go away and rival writers: `verify` passes, and the same command finishes the job."""

import os
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support import faults
from tests.support.endpoint import echo_cases
from tests.support.repo import row
from tests.support.servers import BUCKET

pytest_plugins = ["tests.support.forking", "tests.support.servers"]
RUN = ("run", "qa", "--system", "s")
FREEZE = ("freeze", "qa", "--reason", "a test", "--by", "author")
STORY = [
    FREEZE,
    RUN,
    ("bless", "qa/s", "--reason", "in production", "--by", "lead"),
    (*FREEZE, "--class", "correction"),
    ("approve", "qa@1.1.0", "--by", "reviewer"),
    ("bridge", "qa@1.0.0", "qa@1.1.0"),
    ("activate", "qa@1.1.0", "--by", "lead", "--yes"),
    ("release", "qa/s", "--name", "first", "--by", "lead"),
    ("nightly", "qa"),
]


@pytest.fixture(params=["folder", "s3"])
def store(request, monkeypatch):
    """The store's URL, or None for the repository's own folder."""
    monkeypatch.setenv("EVAL_PIPELINE_LEASE_SECONDS", "1")
    return request.getfixturevalue("s3") if request.param == "s3" else None


def tell_the_story_with(fault, store, repo, endpoint, judge, forked, seaweed=None):
    """Each command meets the fault at each of its writes, on a copy of what the commands before it left."""

    def draft(wrong):
        repo.draft(echo_cases(2, wrong), graders={"judged": judge.judge()}, gate={"margin": 0.95})

    def copies(step, places):
        kept = seaweed.objects(store.partition(f"{BUCKET}/")[2]) if store else None
        files = {f["path"]: bytes(kept.get(f["path"]).bytes()) for f in kept.list().collect()} if store else {}
        for place in places:
            url = store and f"{store}-{step}-{place}"
            target = store and seaweed.objects(url.partition(f"{BUCKET}/")[2])
            for name, content in files.items():
                target.put(name, content)
            yield faults.copy(repo, f"{step}-{place}"), url

    def unharmed(function, jobs):
        """What meets no fault needs no process of its own, except to wait out its lease beside the others."""
        return forked(function, jobs) if store else [function(*job) for job in jobs]

    repo.write("systems.yaml", {"s": endpoint.system()})
    tried = Counter()
    for step, arguments in enumerate(STORY):
        draft(wrong=1 if step < 3 else 0)
        if store and arguments != RUN and not os.environ.get("EVAL_PIPELINE_TEST_EVERY_KILL"):
            repo.json(*arguments)  # on S3 each kill has a lease to wait out
            continue
        (before,) = unharmed(faults.state, [(repo.root, store)])
        (untouched,) = copies(step, ["whole"])
        ((outcome, writes),) = forked(faults.command, [(*untouched, arguments)])
        assert outcome.status == 0, outcome.err
        (expected,) = unharmed(faults.state, [untouched])
        assert expected != before

        places = faults.worth_a_fault(writes, fault)
        trials = list(copies(step, places))
        ended = forked(faults.command, [(*t, arguments, fault, at) for t, at in zip(trials, places, strict=True)])
        for result in ended:
            # How often a lease is renewed or a journal sent up varies, so a trial on S3 may end before its fault.
            struck = result == -signal.SIGKILL or (result[0].status == 4 and "No space left" in result[0].err)
            assert struck or (store and result[0].status == 0), result
            tried[arguments[0]] += struck
        finished = unharmed(faults.finish, [(*trial, arguments, before) for trial in trials])
        for at, found in zip(places, finished, strict=True):
            assert found == expected, (arguments, writes[: at + 1])
        repo.json(*arguments)
        assert tried[arguments[0]]
    (expected,) = unharmed(faults.state, [(repo.root, store)])
    assert expected["scores"] == {("1.0.0", 0.5, 2), ("1.1.0", 1, 2)} and expected["bridges"] == {("1.1.0", 0.5)}


def test_a_kill_at_every_write(store, request, repo, endpoint, judge, forked):
    tell_the_story_with("kill", store, repo, endpoint, judge, forked, store and request.getfixturevalue("seaweed"))


def test_a_disk_that_is_full_from_any_write_on(repo, endpoint, judge, forked):
    tell_the_story_with("full", None, repo, endpoint, judge, forked)


@contextmanager
def mounted(folder, *how):
    folder.mkdir(exist_ok=True)
    if not shutil.which("mount") or subprocess.run(["mount", *how, folder], capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], capture_output=True)


def test_a_real_disk_that_fills_in_mid_run_loses_only_the_calls_in_flight(repo, endpoint, tmp_path, monkeypatch):
    endpoint.reply = lambda call: call.prompt + " " * 2000
    with mounted(tmp_path / "disk", "-t", "tmpfs", "-o", "size=1m", "tmpfs") as disk:
        monkeypatch.setenv("EVAL_PIPELINE_STORE", str(disk / "store"))
        repo.start(echo_cases(200, wrong=50), endpoint.system(concurrency=4))
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 200_000))
        assert "No space left" in repo.json(*RUN, status=4)["error"]
        assert 80 < len(endpoint.calls) < 120 and repo.json("verify")["ok"]
        assert "No space left" in repo.json(*RUN, status=4)["error"]
        (disk / "ballast").unlink()
        assert row(repo.run())["estimate"] == 0.75 and repo.json("verify")["ok"]
        assert len(endpoint.calls) <= 200 + 4


@pytest.mark.parametrize("how", ["removed", "unmounted"])
def test_a_folder_that_goes_away_in_mid_run_is_not_made_again(repo, endpoint, judge, tmp_path, monkeypatch, how):
    store, aside = tmp_path / "store", tmp_path / "aside"
    monkeypatch.setenv("EVAL_PIPELINE_STORE", str(store))
    repo.start(echo_cases(40, wrong=10), endpoint.system(concurrency=1), graders={"judged": judge.judge()})

    def reply(call):
        if len(endpoint.calls) == 20:
            store.rename(aside)
            if how == "unmounted":  # which leaves the mount point
                store.mkdir()
        return call.prompt

    endpoint.reply = reply
    assert "has gone away" in repo.json(*RUN, status=4)["error"]
    assert (list(store.iterdir()) == []) if how == "unmounted" else not store.exists()
    aside.rename(store)
    assert repo.json("verify")["ok"]
    assert row(repo.run())["estimate"] == 0.75 and repo.json("verify")["ok"]
    assert len(endpoint.calls) <= 40 + 1


def test_starting_a_store_is_said_once(repo, caplog):
    with caplog.at_level("INFO", "eval_pipeline"):
        repo.start(echo_cases(1), {"kind": "recorded", "file": "cases.jsonl", "output": "input"})
        repo.run()
    assert [message for message in caplog.messages if "store" in message] == ["Started a new store in .eval-pipeline."]


def test_eight_writers_at_once(store, repo, endpoint, judge, forked, monkeypatch):
    monkeypatch.delenv("EVAL_PIPELINE_LEASE_SECONDS")
    repo.draft(echo_cases(40, wrong=10), graders={"judged": judge.judge()})
    repo.write("systems.yaml", {f"s{n}": endpoint.system(model=f"m{n}") for n in range(8)} | {"s": endpoint.system()})

    def together(each):
        return [results for (results,) in forked(faults.commands, [(repo.root, store, [each(n)]) for n in range(8)])]

    assert sorted(status for status, _ in together(lambda n: FREEZE)) == [0] + [2] * 7
    runs = together(lambda n: ("run", "qa", "--system", f"s{n}"))
    assert [(status, row(result)["estimate"]) for status, result in runs] == [(0, 0.75)] * 8
    blessings = together(lambda n: ("bless", f"qa/s{n}", "--reason", "the best", "--by", "lead"))
    assert {status for status, _ in blessings} <= {0, 2} and repo.json("gate", "qa/s0", status=3)["rows"]

    repo.draft(echo_cases(40, wrong=4), graders={"judged": judge.judge()})
    new = repo.freeze("correction")
    bridges = together(lambda n: ("bridge", "qa@1.0.0", new, "--anchor", "s"))
    assert [(status, row(result)["shift"]) for status, result in bridges] == [(0, pytest.approx(0.15))] * 8
    assert set(Counter((call.body["model"], call.prompt) for call in endpoint.calls).values()) == {1}
    assert repo.sql("SELECT count(*), count(DISTINCT (system, case_id)) FROM outputs") == [(9 * 40, 9 * 40)]
    assert repo.json("verify")["ok"] and not repo.json("verify")["notes"]
