"""Stored turns: they outlast a kill, and are kept and erased like any other text of a case."""

import asyncio
import json
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

from eval_pipeline import Project
from eval_pipeline.core.store.records import Draw
from tests.support.endpoint import chat, error
from tests.support.histories import start_git
from tests.support.markers import MARK, SEALED, holders
from tests.support.repo import Repo, row
from tests.support.shop import TOOLS, agent, both, open_shop, shop_cases, transcripts

pytest_plugins = ["tests.support.forking"]
KILLS = 20 if os.environ.get("EVAL_PIPELINE_TEST_EVERY_KILL") else 2


def _run(root, pid_file):
    Path(pid_file).write_text(str(os.getpid()))
    return Repo(Path(root)).run()


def _replies_stored(repo):
    store = Project.find(repo.root).open_store()
    turns = [store.turns(draw).read_all(recover=False) for draw in store.all(Draw, "qa")]
    return sum(party != "tool" for table in turns for party in table["party"].to_pylist())


def test_kills_change_no_score_and_pay_for_no_finished_turn_twice(repo, endpoint, forked, tmp_path_factory):
    count, pid_file = 4 * KILLS, tmp_path_factory.mktemp("pid") / "pid"
    open_shop(repo, endpoint, shop_cases(count, shy=3), user={"concurrency": 2})
    repo.write("systems.yaml", {"s": endpoint.system(concurrency=2)})
    repo.freeze()
    expected = transcripts(repo, whole := repo.run())
    total, answered = len(endpoint.calls), Counter()

    async def reply(call):
        """Answers so many calls, holds the rest, and kills the command once those answers have arrived."""
        left[0] -= 1
        if left[0] >= 0:
            answered[json.dumps(call.body)] += 1
            return both(call)
        if left[0] == -1:
            for _ in range(500):
                if _replies_stored(repo) >= total + answered.total():
                    break
                await asyncio.sleep(0.02)
            os.kill(int(pid_file.read_text()), signal.SIGKILL)
        return await asyncio.Event().wait()

    endpoint.reply = reply
    for kill in range(KILLS):
        left = [9 + kill % 7]
        assert forked(_run, [(repo.root, pid_file)]) == [-signal.SIGKILL]
    left = [total]
    run = repo.run()
    assert run["draw"] != whole["draw"] and run["rows"] == whole["rows"] and transcripts(repo, run) == expected
    assert list(answered.values()) == [1] * total
    assert repo.json("verify")["ok"]


def test_a_conversation_begins_again_if_its_tools_cannot_be_replayed(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(1))
    repo.write("shop.py", "import uuid\n" + TOOLS.replace('{"cancelled": order}', "str(uuid.uuid4())"))
    repo.freeze()
    repo.run("--max-calls", 4, status=4)
    run = repo.run()
    assert row(run)["estimate"] == 1 and len(endpoint.calls) == 5 + 5
    assert transcripts(repo, run)["c0"]["messages"][4]["content"] == endpoint.calls[-2].prompt


def test_turns_of_another_served_model_are_not_continued(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(1))
    repo.freeze()
    repo.run("--max-calls", 2, status=4)
    endpoint.reply = lambda call: chat("I am new.", model="served-2") if "tools" in call.body else both(call)
    assert "Which order?" not in json.dumps(transcripts(repo, repo.run()))


def _begin(repo, endpoint, **settings):
    """Three conversations, of which the last is cut short by its user's server."""
    cases = [case | {"input": f"Cancel it, {MARK}{case['id']}"} for case in shop_cases(3)]
    open_shop(repo, endpoint, cases, **settings)
    endpoint.reply = lambda call: agent(call) if "tools" in call.body else user(call)

    def user(call):
        if "A2" in call.body["messages"][0]["content"] and call.prompt == "Done.":
            return error(400, call.body["messages"][2]["content"])
        return (
            chat(f"{MARK}said{call.body['messages'][2]['content'][-2:]}")
            if len(call.body["messages"]) == 4
            else both(call)
        )

    return repo.freeze()


def test_erase_takes_a_cases_turns_and_clean_leaves_them(repo, endpoint):
    _begin(repo, endpoint)
    repo.run(status=4)
    assert any("turns" in name for name in holders(repo.root, f"{MARK}saidc2"))
    (folder,) = (repo.root / ".eval-pipeline/turns/qa").iterdir()
    (leftover := folder / ".0123456789abcdef.tmp").write_text(f"{MARK}saidc2")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert [
        Path(found["path"]).name for found in repo.json("clean", "--dry-run")["rows"] if "turns" in found["path"]
    ] == [leftover.name]
    repo.json("erase", "qa", "c2", "--reason", "asked to", "--by", "me", "--yes")
    assert holders(repo.root, f"{MARK}saidc2") == holders(repo.root, f"{MARK}c2") == []
    assert any("turns" in name for name in holders(repo.root, f"{MARK}saidc1")) and repo.json("verify")["ok"]


def test_a_holdouts_turns_are_sealed(repo, endpoint, capfd):
    _begin(repo, endpoint, role="holdout")
    outcome = repo.cli("run", "qa", "--system", "s")
    assert outcome.status == 4 and MARK not in outcome.out + outcome.err + "".join(capfd.readouterr())
    assert holders(repo.root, without=[SEALED]) == [] and any("turns" in name for name in holders(repo.root))


def test_turns_and_what_git_ignores_stay_out_of_git(repo, endpoint):
    start_git(repo)
    (repo.root / ".gitignore").write_text("cases.jsonl\nuser.md\n")
    _begin(repo, endpoint)
    repo.run(status=4)
    added = subprocess.run(["git", "add", "-An"], cwd=repo.root, capture_output=True, text=True, check=True).stdout
    assert "manifest.json" in added and not [name for name in holders(repo.root) if name in added]
    repo.write("user.md", "A private prompt about {{ order }}.")
    open_shop(repo, endpoint, user={"prompt": "user.md"})
    assert "Git ignores" in repo.json("freeze", "qa", "--reason", "r", "--by", "me", status=2)["error"]
