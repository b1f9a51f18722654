"""The store on a real S3 server. tests/end_to_end/test_faults.py has its kills and its rival writers."""

import asyncio
import io
import json
import os
import signal
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eval_pipeline.core.common.errors import EvalError, UnfinishedError
from eval_pipeline.core.store.files import lock_name
from eval_pipeline.core.store.ledger import VERDICTS, Ledger
from eval_pipeline.core.store.store import open_files
from tests.stored import write as fixture
from tests.support import faults
from tests.support.endpoint import echo_cases
from tests.support.orchestration import Daemon
from tests.support.repo import Repo, row
from tests.support.servers import BUCKET, SECRET, proxy, request, until

pytest_plugins = ["tests.support.servers"]
RUN = ("run", "qa", "--system", "s")
LEASE = "EVAL_PIPELINE_LEASE_SECONDS"


@pytest.fixture
def objects(s3, seaweed):
    return seaweed.objects(s3.partition(f"{BUCKET}/")[2])


@pytest.fixture
def through(s3, seaweed, monkeypatch):
    """Within `through(spoil)` requests go to `spoil(method, path, headers, send)`."""

    @contextmanager
    def spoiling(spoil):
        def handle(method, path, headers, body):
            return spoil(method, path, headers, lambda: request(seaweed.port, method, path, body, headers))

        with proxy(handle) as url, monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", url)
            yield

    return spoiling


def listed(objects, prefix=None):
    return [found["path"] for found in objects.list(prefix).collect()]


def test_a_whole_story_gives_the_figures_that_a_folder_gave(s3, repo, judge, objects):
    class Lenient(Repo):
        def json(self, *arguments, status=None):
            printed = json.loads(self.cli(*arguments, "--json").out)
            assert "error" not in printed, printed
            return printed

    repo = Lenient(repo.root)
    fixture.story(repo, judge)
    scores = next(a for a in json.loads((fixture.HERE / "0.1.0.json").read_text()) if fixture.SCORES in a["command"])
    assert repo.json("sql", fixture.SCORES)["rows"] == [pytest.approx(found) for found in scores["printed"]["rows"]]
    wrong = "FROM grades JOIN outputs USING (draw, case_id) WHERE grades.system = 'new' AND metric = 'correct'"
    assert repo.sql(f"SELECT case_id, output {wrong} AND score = 0 ORDER BY 1") == [("c01", "no"), ("c20", "no")]
    checked = repo.json("verify")
    assert checked["ok"] and not checked["notes"] and checked["checked"]["nights"] == 1
    for command in (("status",), ("history", "qa"), ("restate", "qa@1.2.0"), ("clean",), ("export", "qa")):
        repo.json(*command)
    (bundle,) = listed(objects, "bundles")
    (repo.root / "night.zip").write_bytes(objects.get(bundle).bytes())
    assert repo.json("verify", "night.zip")["ok"] and repo.json("verify", "qa.zip")["ok"]
    assert not (repo.root / ".eval-pipeline").exists()

    objects.put(listed(objects, "grades")[0], b"changed")
    assert f"{s3}/grades/qa/" in repo.json("verify")["problems"][0]["problem"]


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_a_folder_and_a_bucket_answer_alike(where, request, tmp_path):
    files = open_files(request.getfixturevalue("s3") if where == "s3" else tmp_path / "store")
    odd = "a/ü [x]%20#+*.json"
    files.create()
    assert (files.names("a", ""), files.walk("a"), files.entry(odd)) == ([], [], None)
    stamps = [files.stamp("a")]
    for name in (odd, "a/b/c.json", "a/.hidden", "ab/d.json", "a/empty"):
        files.write(name, b"" if name == "a/empty" else name.encode())
    assert files.names("a", "") == ["a/b", "a/empty", odd] and files.names("a", ".json") == [odd]
    assert files.walk("a") == ["a/b/c.json", "a/empty", odd] and files.stamp("a") not in stamps
    assert files.each(files.read, [odd, "a/empty", "ab/d.json"]) == [odd.encode(), b"", b"ab/d.json"]
    with files.local_copies([odd]) as folder:
        assert (folder / odd).read_bytes() == odd.encode()
    assert abs(files.now() - files.entry(odd).modified) < 60
    files.write("large", large := os.urandom(12_000_000))  # goes up in parts
    assert files.read("large") == large
    files.delete(odd, "never there")
    with pytest.raises(EvalError, match="No such file"):
        files.each(files.read, ["a/empty", odd])


def test_erased_text_is_in_no_copy(s3):
    files = open_files(s3)
    name = files.write_table("t", pa.table({"text": ["a secret"]}))
    with files.local_copies([name]) as folder:
        assert (folder / name).read_bytes() == files.read(name)
    (left_by_a_kill := Path(tempfile.mkdtemp(prefix="eval-pipeline-scratch-"), "files")).mkdir()
    files.erase_in_table(name, pa.table({"text": [""]}))
    assert not (folder.exists() or left_by_a_kill.exists())
    files.write_table("t", pa.table({"text": ["a secret"]}))
    assert files.read_table(name)["text"].to_pylist() == [""]
    (left_by_a_kill := Path(tempfile.mkdtemp(prefix="eval-pipeline-scratch-"), "files")).mkdir()
    files.delete(name)
    assert not left_by_a_kill.exists()


def test_many_files_are_read_side_by_side(s3, objects, through):
    names, together = [f"runs/qa/{n}.json" for n in range(32)], threading.Barrier(16)
    for name in names:
        objects.put(name, name.encode())
    with through(lambda method, path, headers, send: (together.wait(20), send())[1]):
        files = open_files(s3)
        assert files.each(files.read, names) == [name.encode() for name in names]


def test_another_machine_resumes_a_killed_run_and_pays_only_for_the_rest(s3, repo, endpoint, objects, monkeypatch):
    monkeypatch.setenv(LEASE, "1")
    endpoint.reply = lambda call: call.prompt if len(endpoint.calls) <= 30 else asyncio.sleep(60)
    repo.start(echo_cases(40, wrong=10), endpoint.system(concurrency=1))
    other = Repo(faults.copy(repo, "other"))
    process = repo.spawn(*RUN)
    try:
        until(lambda: len(endpoint.calls) == 31)
        until(lambda: sum(bytes(objects.get(n).bytes()).count(b"\n") for n in listed(objects, "outputs")) == 30)
    finally:
        process.kill()
        process.communicate()
    endpoint.reply = lambda call: call.prompt
    result = other.run()
    assert (result["calls"]["system"], row(result)["estimate"]) == (10, 0.75) and other.json("verify")["ok"]
    assert all(name.endswith(".parquet") for name in listed(objects, "outputs"))


def test_pieces_that_outlive_their_compaction_are_not_stored_twice(s3, objects):
    ledger = Ledger(open_files(s3), "v", VERDICTS)
    for number, key in enumerate("abc"):
        objects.put(f"v/j.{number}.journal", f'["{key}"]\n'.encode())
    ledger.read_all(recover=True)
    objects.put("v/j.2.journal", b'["c"]\n')  # the deletion was cut short
    objects.put("v/j.3.journal", b'["d"]\n')  # and the writer went on
    assert sorted(ledger.read_all(recover=True)["key"].to_pylist()) == list("abcd")


def count_together(s3, turns):
    """Eight holders each add to a number by reading and then writing it. Returns the number."""

    def add(_):
        files = open_files(s3)
        for _ in range(turns):
            with files.holding("the number"):
                files.write("number", b"%d" % (int(files.read("number")) + 1))

    open_files(s3).write("number", b"0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(8)))
    return int(open_files(s3).read("number"))


def test_a_lock_has_one_holder(s3):
    assert count_together(s3, 5) == 40


def test_a_lock_has_one_holder_although_replies_are_lost(s3, through):
    seen, turn = set(), threading.Lock()

    def lose_first_reply(method, path, headers, send):
        # SeaweedFS orders rival writes itself, but by pauses that can add up to more than the proxy waits.
        with turn:
            reply, asked = send(), (path, headers.get("x-amz-content-sha256"))
        if method == "PUT" and reply[0] == 200 and asked not in seen:
            seen.add(asked)
            return 503, [("Content-Length", "0")], b""
        return reply

    with through(lose_first_reply):
        assert count_together(s3, 1) == 8 and len(seen) > 16


def test_a_lease_is_renewed_for_as_long_as_it_is_held_whatever_the_clocks_say(s3, monkeypatch):
    monkeypatch.setenv(LEASE, "1")
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 86400)
    order = []

    def wait():
        with open_files(s3).holding("a draw"):
            order.append("second")

    with ThreadPoolExecutor() as pool, open_files(s3).holding("a draw"):
        waiting = pool.submit(wait)
        time.sleep(2.5)
        order.append("first")
    waiting.result()
    assert order == ["first", "second"]


def test_a_holder_that_slept_past_its_lease_stops(s3, repo, endpoint, monkeypatch):
    monkeypatch.setenv(LEASE, "1")

    async def reply(call):
        await asyncio.sleep(0.05 if slow else 0)
        return call.prompt

    endpoint.reply, slow = reply, True
    repo.start(echo_cases(200, wrong=50), endpoint.system(concurrency=1))
    sleeper = repo.spawn(*RUN, "--json")
    try:
        until(lambda: len(endpoint.calls) > 15)
        sleeper.send_signal(signal.SIGSTOP)
        slow = False
        assert row(repo.run())["estimate"] == 0.75
        slow, before = True, len(endpoint.calls)
    finally:
        sleeper.send_signal(signal.SIGCONT)
        printed = json.loads(sleeper.communicate()[0])
    assert sleeper.returncode == 4 and "lost its lock" in printed["error"] and len(endpoint.calls) < before + 100
    assert repo.sql("SELECT count(*) FROM outputs") == [(200,)] and len(repo.sql("FROM runs")) == 1
    assert repo.json("verify")["ok"]


def test_a_lost_lease_also_stops_rows_that_go_to_another_location(s3, objects, tmp_path, monkeypatch):
    monkeypatch.setenv(LEASE, "1")
    ledger, went_on = Ledger(open_files(tmp_path), "v", VERDICTS), False
    with (
        pytest.raises(UnfinishedError, match="lost its lock"),
        open_files(s3).holding("a draw"),
        ledger.appending() as append,
    ):
        objects.put(lock_name("a draw"), b"another's")
        for _ in range(1000):
            append([["key"]])
            time.sleep(0.01)
        went_on = True
    assert not went_on and bytes(objects.get(lock_name("a draw")).bytes()) == b"another's"


def text_in(name, content):
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return "".join(text_in(member, archive.read(member)) for member in archive.namelist())
    return str(pq.read_table(io.BytesIO(content)).to_pylist() if name.endswith(".parquet") else content)


@pytest.mark.parametrize("role", ["regression", "holdout"])
def test_text_is_sealed_and_erased_on_s3(s3, repo, endpoint, objects, monkeypatch, role):
    monkeypatch.setenv("EVAL_PIPELINE_STORE", f"{s3}/open")
    monkeypatch.setenv("EVAL_PIPELINE_SEALED", f"{s3}/sealed")
    rows = [*echo_cases(3), {"id": "private", "input": "a zebra", "reference": "a zebra"}]
    repo.start(rows, endpoint.system(), role=role, nightly={"systems": ["s"]})
    repo.json("nightly", "qa")

    def holders():
        found = [name for name in listed(objects) if "zebra" in text_in(name, bytes(objects.get(name).bytes()))]
        return {name.partition("/")[0] for name in found}

    assert holders() == {"sealed" if role == "holdout" else "open"}
    repo.json("erase", "qa", "private", "--reason", "asked to", "--by", "lead", "--yes")
    assert not holders() and repo.json("verify")["ok"]


def test_a_server_that_stops_in_mid_run_ends_it_and_the_same_command_finishes(s3, seaweed, repo, endpoint, monkeypatch):
    monkeypatch.setenv(LEASE, "1")
    monkeypatch.setitem(pytest.importorskip("eval_pipeline.core.store.s3")._RETRY, "max_retries", 1)

    async def reply(call):
        await asyncio.sleep(0.05 if slow else 0)
        if len(endpoint.calls) == 30:
            seaweed.stop()
        return call.prompt

    endpoint.reply, slow = reply, True
    repo.start(echo_cases(300, wrong=75), endpoint.system(concurrency=1))
    try:
        assert f"{s3} is out of reach" in repo.json(*RUN, status=4)["error"] and len(endpoint.calls) < 150
        assert "out of reach" in repo.json("verify", status=4)["error"]  # which is not damage
    finally:
        seaweed.start()
    slow = False
    assert repo.json("verify")["ok"]
    result = repo.run()
    assert row(result)["estimate"] == 0.75 and result["calls"]["system"] < 300 and repo.json("verify")["ok"]


def if_match(headers):
    return next((value for name, value in headers.items() if name.lower() == "if-match"), "")


def refusal(method, status, code):
    body = f"<Error><Code>{code}</Code><Token-0>{SECRET}</Token-0></Error>".encode()
    return status, [("Content-Length", str(len(body)))], b"" if method == "HEAD" else body


def test_a_server_that_wants_etags_without_quotes_takes_turns(through):
    def like_ceph(method, path, headers, send):
        return refusal(method, 412, "PreconditionFailed") if '"' in if_match(headers) else send()

    def add_one(_):
        with (files := open_files(os.environ["EVAL_PIPELINE_STORE"])).holding("the count"):
            files.write("count", b"%d" % (int(files.read("count")) + 1))

    with through(like_ceph):
        open_files(os.environ["EVAL_PIPELINE_STORE"]).write("count", b"0")
        threads = [threading.Thread(target=add_one, args=(n,), daemon=True) for n in range(4)]
        for thread in threads:
            thread.start()
        until(lambda: not any(thread.is_alive() for thread in threads), 30)
        assert open_files(os.environ["EVAL_PIPELINE_STORE"]).read("count") == b"4"


def test_a_server_that_refuses_every_if_match_is_refused(repo, through):
    repo.draft(echo_cases(2))
    with through(lambda method, _, headers, send: refusal(method, 412, "Failed") if if_match(headers) else send()):
        assert "conditional writes" in repo.refused("freeze", "qa", "--reason", "a test", "--by", "author")


def test_a_lock_that_the_server_will_not_give_is_not_waited_for(s3, through, monkeypatch):
    def spoil(method, path, headers, send):
        return refusal(method, 412, "Failed") if method == "PUT" and not path.endswith("probe") else send()

    monkeypatch.setenv(LEASE, "1")
    with through(spoil), pytest.raises(OSError, match="which nobody holds"), open_files(s3).holding("a draw"):
        pass


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [(400, "ExpiredToken", "token that has expired"), (403, "RequestTimeTooSkewed", "this machine's clock")],
)
def test_an_expired_token_and_a_skewed_clock_are_named(s3, repo, through, status, code, said):
    repo.draft(echo_cases(2))
    with through(lambda method, *_: refusal(method, status, code)):
        message = repo.json("freeze", "qa", "--reason", "a test", "--by", "author", status=4)["error"]
        assert said in message and SECRET not in message
        for ask in (open_files(s3).exists, open_files(s3).read, open_files(s3).delete):
            with pytest.raises(OSError, match=said):
                ask("a")


@pytest.mark.parametrize("ignored", ["if-none-match", "if-match"])
def test_a_server_that_ignores_a_condition_is_refused(s3, repo, monkeypatch, ignored):
    kept = {}

    def careless(method, path, headers, body):
        asked = {name.lower() for name in headers} - {ignored}
        about = [("ETag", '"1"'), ("Content-Length", "0"), ("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")]
        if method == "PUT":
            stale = "if-match" in asked and if_match(headers) != '"1"'
            status = 412 if stale or ("if-none-match" in asked and path in kept) else 200
            kept[path] = body
            return status, about, b""
        if path in kept:
            return 200, about, b""
        return (200, [], b"<ListBucketResult></ListBucketResult>") if "list-type" in path else (404, [], b"")

    repo.draft(echo_cases(2))
    with proxy(careless) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert "conditional writes" in repo.refused("freeze", "qa", "--reason", "a test", "--by", "author")
    assert [path.rpartition("/")[2] for path in kept] == ["probe"]


def test_a_wrong_key_or_bucket_is_named(s3, repo, monkeypatch):
    repo.draft(echo_cases(2))
    freeze = ("freeze", "qa", "--reason", "a test", "--by", "author")
    monkeypatch.setenv("EVAL_PIPELINE_STORE", "s3://mistyped/store")
    assert "does not exist" in repo.refused(*freeze)
    monkeypatch.setenv("EVAL_PIPELINE_STORE", s3)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "-wrong")
    message = repo.json(*freeze, status=4)["error"]
    assert "refused these credentials" in message and SECRET not in message


def test_bad_settings_are_refused_before_there_is_a_client():
    settings, keys = pytest.importorskip("eval_pipeline.core.store.s3").settings, {"AWS_ACCESS_KEY_ID": "k"}
    for url in ("s3://", "s3://key:secret@bucket/a", "s3://b/a//c", "s3://b/../c", "s3://b/a?key=secret"):
        with pytest.raises(EvalError, match="must look like s3://BUCKET/PREFIX") as raised:
            settings(url, keys)
        assert "secret" not in str(raised.value)
    for environment in ({"AWS_EC2_METADATA_DISABLED": "true"}, {"AWS_PROFILE": "team"}):
        with pytest.raises(EvalError, match="no credentials"):
            settings("s3://b", environment)
    with pytest.raises(EvalError, match="AWS_ENDPOINT_URL"):
        settings("s3://b", keys | {"AWS_ENDPOINT_URL": "localhost:9000"})
    assert [settings(url, keys)["prefix"] for url in ("s3://b", "s3://b/", "s3://b/a/c/")] == [None, None, "a/c"]
    with pytest.raises(EvalError, match="Name a folder"):
        open_files("ftp://host/store")


def test_the_sensor_sees_what_another_machine_stored_and_outlasts_an_outage(s3, repo, endpoint, through):
    repo.start(echo_cases(4), endpoint.system())
    daemon = Daemon(repo)
    for _ in range(2):
        daemon.tick()
    assert daemon.shown() == [("snapshot_v1_0_0", None)]
    Repo(faults.copy(repo, "other")).run()
    with through(lambda *_: (403, [("Content-Length", "0")], b"")):
        assert "refused these credentials" in daemon.tick().skip_message
    daemon.tick()
    assert daemon.shown()[1:] == [("grader_run_v1_0_0", "s")]
    assert (repo.root / ".eval-pipeline" / ".gitignore").exists()


def test_clean_goes_by_the_servers_clock_and_spares_a_held_lock(s3, repo, endpoint, objects, monkeypatch):
    repo.start(echo_cases(4), endpoint.system())
    repo.run()
    before = [name for name in listed(objects) if not name.startswith("locks/")]
    objects.put(orphan := f"grades/qa/{'0' * 32}.parquet", b"left")
    files = open_files(s3)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() + 3 * 86400)
        assert repo.json("clean")["too_young"] == 1
    monkeypatch.setenv(LEASE, "3600")
    with files.holding("a draw"):
        later = files.now() + 4000
        monkeypatch.setattr(type(files), "now", lambda _: later)
        assert repo.json("clean", "--older-than", 1, "--dry-run")["bytes"] == 4 and orphan in listed(objects)
        repo.json("clean", "--older-than", 1)
        assert sorted(listed(objects)) == sorted([*before, lock_name("a draw"), "locks/probe"])
