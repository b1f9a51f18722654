"""A changed environment is a changed ruler: no transcript crosses it, and its movement has a name of its own."""

import os
import shutil

import pytest
from pytest import approx

from tests.support.endpoint import chat
from tests.support.repo import row
from tests.support.shop import PROMPT, TOOLS, agent, customer, open_shop, shop_cases

HELPFUL = {"prompt": PROMPT + " Help."}
BY = "--reason", "a test", "--by", "me"


def effects(found):
    return {name: value for name, value in found["effects"].items() if value}


def test_a_more_helpful_user_is_no_gain(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(10, shy=4))
    old = repo.freeze()
    before = repo.run()
    assert row(before)["estimate"] == approx(0.6)
    open_shop(repo, endpoint, user=HELPFUL)
    diff = repo.json("diff", "qa@1.0.0", "qa@draft")
    assert (diff["components"], diff["suggested_class"]) == (["environment"], "redesign")
    assert not {"metadata", "extension"} & set(diff["allowed_classes"])
    assert "Help." in repo.cli("diff", "qa@1.0.0", "qa@draft").out
    new = repo.freeze(approve=True)
    after = repo.run("--fresh", suite=new)
    found = row(repo.json("compare", before["run"], after["run"], status=3))
    assert (found["label"], found["delta"]) == ("not_comparable", None) and "environment changed" in found["reason"]

    (repo.folder / "shop.py").write_text("raise SystemExit")  # each version runs its own copy
    bridge = repo.json("bridge", old, new, "--anchor", before["run"])
    assert (bridge["calls"]["system"], bridge["calls"]["user"], bridge["calls"]["tool"]) == (30, 20, 10)
    assert effects(row(bridge)) == approx({"environment": 0.4}) and "environment" in row(bridge)["effect_intervals"]
    found = row(repo.json("compare", before["run"], after["run"]))
    assert (found["label"], found["delta"], effects(found)) == ("restated", 0, approx({"environment": 0.4}))
    assert "the environment changed" in repo.cli("compare", before["run"], after["run"]).out
    joined = "grades JOIN outputs USING (suite, draw, case_id, repeat) "
    joined += "JOIN cases USING (suite, version, case_id, input_hash)"
    assert repo.sql(f"SELECT count(*) FROM {joined}") == [(30,)]
    assert repo.json("verify")["ok"]


def test_restate_holds_the_conversations_again(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(2, shy=1))
    repo.freeze()
    repo.run()
    open_shop(repo, endpoint, user=HELPFUL)
    assert repo.json("restate", repo.freeze(), "--system", "s")["calls"]["tool"] == 2
    assert repo.sql("SELECT estimate FROM scores ORDER BY version") == [(0.5,), (1,)]


def test_what_counts_as_a_change_and_what_is_called_again(repo, endpoint):
    cases = [case | {"note": "a"} for case in shop_cases(4, shy=2)]
    open_shop(repo, endpoint, cases)
    repo.freeze()
    repo.run()

    def conversations_again():
        return repo.run("--reuse", suite="qa@draft")["calls"]["system"] // 3

    repo.write("user.md", PROMPT)
    cases[2] |= {"note": "b", "reference": "other"}
    open_shop(repo, endpoint, cases, user={"prompt": "user.md", "concurrency": 2, "price": {"call": 1}})
    assert "environment" not in repo.json("diff", "qa@1.0.0", "qa@draft")["components"] and conversations_again() == 0
    cases[0]["mood"] = "open"
    open_shop(repo, endpoint, cases)
    assert "metadata" not in repo.json("diff", "qa@1.0.0", "qa@draft")["allowed_classes"] and conversations_again() == 1
    cases[1]["mood"] = "open"
    for changes in ({"user": {"max_turns": 9}}, {"user": {"settings": {"seed": 1}}}, {"environment": {"max_steps": 9}}):
        open_shop(repo, endpoint, cases, **changes)
        assert conversations_again() == 4
    open_shop(repo, endpoint)
    repo.write("shop.py", "import stock\n" + TOOLS)
    for text in ("A = 1", "A = 2"):
        repo.write("stock.py", text)
        assert conversations_again() == 4


def test_effects_add_up_when_much_changes_at_once(repo, endpoint):
    cases = shop_cases(10, shy=4)
    open_shop(repo, endpoint, cases)
    old = repo.freeze()
    repo.run()
    cases[0]["mood"] = cases[1]["mood"] = "open"
    cases[1]["input"] = "Please cancel."
    cases[9]["reference"] = "B9"
    open_shop(repo, endpoint, cases)
    bridge = repo.json("bridge", old, repo.freeze("correction"), "--anchor", "s")
    assert effects(row(bridge)) == approx({"environment": 0.1, "inputs": 0.1, "reference": -0.1})
    assert (row(bridge)["raw"], bridge["calls"]["tool"]) == (approx(0.1), 2)


def test_a_baseline_is_run_again_or_else_counts_for_nothing(repo, endpoint, tmp_path):
    open_shop(repo, endpoint, shop_cases(10, shy=4))
    repo.freeze()
    repo.json("bless", repo.run()["run"], "--provisional", "--draws", 2, "--with-outputs", "--yes", *BY)
    open_shop(repo, endpoint, user=HELPFUL)
    new = repo.freeze(approve=True)
    clone = type(repo)(shutil.copytree(repo.root, tmp_path.with_name(tmp_path.name + "-clone")))

    repo.json("activate", new, "--yes", "--by", "me")
    gate = repo.run("--gate", status=3)["gate"]
    assert (row(gate)["delta"], row(gate)["candidate"]) == (0, 1)
    assert repo.json("verify")["ok"]

    shutil.rmtree(clone.root / ".eval-pipeline")
    endpoint.reply = lambda call: chat("Hello.", model="served-2")
    assert "Its system is gone" in clone.json("activate", new, "--yes", "--by", "me", status=2)["error"]


def test_a_carried_baseline_has_no_score_where_the_user_was_told_otherwise(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(10, shy=4))
    repo.freeze()
    repo.json("bless", repo.run()["run"], "--provisional", "--draws", 1, *BY)
    shutil.rmtree(repo.root / ".eval-pipeline")
    open_shop(repo, endpoint, shop_cases(10, shy=3))
    repo.json("activate", repo.freeze("correction", approve=True), "--yes", "--by", "me")
    carried = repo.run("--gate", status=3)["gate"]["carried"]
    assert (carried["kept"], carried["changed"]) == (9, 1)


def test_recorded_transcripts_count_for_one_environment(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(2))
    old = repo.freeze()
    repo.record(s={f"c{i}": {"text": "Done.", "messages": [], "state": [f"A{i}"]} for i in range(2)})
    assert row(repo.run())["estimate"] == 1
    systems = (repo.folder / "systems.yaml").read_text()
    open_shop(repo, endpoint, user=HELPFUL)
    repo.write("systems.yaml", systems)
    new = repo.freeze()
    assert "its environment differs between versions" in repo.cli("run", new, "--system", "s").out
    repo.write("systems.yaml", {"s": {"kind": "recorded", "file": "s.jsonl", "recorded_for": "1.0.0"}})
    assert row(repo.run(suite=old))["estimate"] == 1
    assert row(repo.run(suite=new, status=4))["missing"] == 2


def test_another_model_behind_the_users_name_is_another_ruler(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(3))
    repo.freeze()
    before = repo.run()
    endpoint.reply = lambda call: customer(call, model="newer") if call.body["model"] == "customer" else agent(call)
    found = row(repo.json("compare", before["run"], repo.run()["run"], status=3))
    assert found["label"] == "not_comparable" and "simulated user's served model changed" in found["reason"]
    assert "--fresh" in found["reason"]


@pytest.mark.parametrize("party", ["shop.py", "user.py"])
def test_another_version_of_a_package_beneath_its_code_is_another_ruler(
    repo, endpoint, tmp_path_factory, monkeypatch, party
):
    def install(version):
        (site / "stock.dist-info/METADATA").write_text(f"Name: stock\nVersion: {version}\n")

    site = tmp_path_factory.mktemp("python") / "site-packages"
    (site / "stock.dist-info").mkdir(parents=True)
    (site / "stock.py").write_text("")
    install("1.0")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    open_shop(repo, endpoint, shop_cases(2), environment={"user": {"call": "user.py:reply"}, "columns": ["order"]})
    repo.write("user.py", "def reply(case, messages):\n    return None\n")
    repo.write(party, "import stock\n" + (repo.folder / party).read_text())
    repo.freeze()
    before = repo.run()["run"]
    repo.json("bless", before, "--provisional", "--draws", 1, *BY)
    assert row(repo.json("compare", before, repo.run()["run"]))["label"] == "direct"
    shutil.rmtree(repo.root / ".eval-pipeline")  # git alone must know the baseline's versions
    install("2.0")
    gate = repo.run("--gate", status=3)["gate"]
    assert gate["verdict"] == "not_comparable" and "package stock changed from 1.0 to 2.0" in row(gate)["why"]
