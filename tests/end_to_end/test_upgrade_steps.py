"""The changelog's steps for users of 0.2.0, each on a suite that it wrote. See tests/stored/write_upgrade.py."""

import json
import zipfile

import pytest
from pytest import approx

from eval_pipeline import Project
from tests.stored.write import HERE, WHY
from tests.stored.write_upgrade import as_anthropic, outputs
from tests.support.drafts import says
from tests.support.logs import inspect_log, save
from tests.support.repo import row


@pytest.fixture
def old(repo):
    with zipfile.ZipFile(HERE / "upgrade/0.2.0.zip") as archive:
        archive.extractall(repo.root)
    yield repo
    assert repo.json("verify")["ok"]


def edit(repo, file, before, after):
    path = repo.root / "datasets" / file
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))


def activate(repo, version, *options):
    repo.json("approve", version, "--by", "reviewer")
    return repo.json("activate", version, "--by", "lead", "--yes", *options)


def correct(repo, suite):
    return activate(repo, f"{suite}@" + repo.json("freeze", suite, "--class", "correction", *WHY)["version"])


def gated(repo, suite):
    """The gate's row for a new run. Ten cases are too few for a verdict."""
    return row(json.loads(repo.cli("run", suite, "--system", "s", "--gate", "--json").out)["gate"])


def test_a_system_that_reads_files_is_reused_only_on_the_users_word(old):
    says(old.refused("gate", "reading/s"), "run")
    ((stored,),) = old.sql("SELECT run FROM runs WHERE suite = 'reading'")
    assert row(old.json("gate", stored, status=3))["delta"] == 0
    assert old.run("--reuse", "--same-system", "--by", "lead", suite="reading")["calls"]["system"] == 0
    assert gated(old, "reading")["delta"] == 0


def test_a_grader_that_read_text_beside_usage_is_changed_to_take_the_text(old):
    assert row(old.run(suite="usage", status=4))["estimate"] is None
    edit(old, "usage/grader.py", "output['text']", "output")
    assert correct(old, "usage")["baseline"] == "restated" and gated(old, "usage")["delta"] == 0


def test_a_grader_that_reads_a_file_needs_it_in_depends_on(old, monkeypatch):
    monkeypatch.setenv("ANSWER_FILE", str(old.root / "datasets/opening/key.txt"))
    old.write("../opening/outputs.jsonl", outputs("no"))
    says(old.cli("run", "opening", "--system", "s", "--json").out, "depends_on")
    edit(old, "opening/suite.yaml", '"kind": "python"', '"kind": "python", "depends_on": ["key.txt"]')
    edit(old, "opening/grader.py", "os.environ['ANSWER_FILE']", "os.path.dirname(__file__) + '/key.txt'")
    assert correct(old, "opening")["baseline"] == "restated"
    assert gated(old, "opening")["delta"] == approx(-0.1)


def test_a_baseline_that_scored_null_as_wrong_is_filled_in_and_blessed_again(old):
    old.write("../nulls/new.jsonl", outputs())
    edit(old, "nulls/systems.yaml", '{"s"', '{"new": {"kind": "recorded", "file": "new.jsonl"}, "s"')
    run = old.run(suite="nulls", system="new")["run"]
    says(old.cli("gate", run, "--json").out, "bless")
    old.write("../nulls/outputs.jsonl", outputs(""))
    old.json("bless", old.run(suite="nulls")["run"], *WHY)
    assert row(old.json("gate", run, status=3))["delta"] == approx(0.1)


def test_a_quick_limit_of_100_is_frozen_again(old):
    frozen = old.json("freeze", "quick", *WHY)["version"]
    suite = Project(old.root, old.root / ".eval-pipeline").suite("quick")
    assert [suite.contract(f"quick@{name}").spec.gate.quick.limit for name in ("1.0.0", frozen)] == [None, 100]
    activate(old, f"quick@{frozen}")
    assert gated(old, "quick")["delta"] == 0


def test_an_anthropic_judge_is_frozen_as_a_correction_and_its_system_runs_again(old, endpoint):
    assert old.json("diff", "claude@1.0.0", "claude@draft")["graders"] == {"judged": "fixed in eval-pipeline"}
    gone, endpoint.reply = json.loads((old.root / "datasets/claude/systems.yaml").read_text())["s"], as_anthropic
    for file in ("suite.yaml", "systems.yaml"):
        edit(old, f"claude/{file}", gone["base_url"], endpoint.url)
    says(old.refused("run", "claude", "--system", "s"), "freeze claude --class correction")
    assert correct(old, "claude")["baseline"] == "restated" and gated(old, "claude")["delta"] == 0
    assert {(call.body["model"], call.body["max_tokens"]) for call in endpoint.calls} == {("j", 16_000), ("m", 16_000)}


@pytest.mark.parametrize(
    ("suite", "remedy", "before", "after"),
    [
        ("spelled", "case_sensitive", '"cases.jsonl"', '"cases.jsonl", "case_sensitive": ["language"]'),
        ("objects", "COLUMN.text", '"cases.jsonl"', '"cases.jsonl", "reference": "reference.text"'),
    ],
)
def test_a_draft_that_is_now_refused_says_how_to_mend_it(old, suite, remedy, before, after):
    says(old.refused("diff", f"{suite}@1.0.0", f"{suite}@draft"), remedy)
    edit(old, f"{suite}/suite.yaml", before, after)
    if old.json("status", suite)["rows"][0]["changed"]:
        correct(old, suite)
    assert (gated(old, suite)["candidate"], gated(old, suite)["delta"]) == (1, 0)


def test_a_new_bridge_counts_what_weights_did(old):
    """The one wrong case went from a tenth of the weight to 11 of 20."""
    shift = row(old.json("bridge", "weights@1.0.0", "weights@2.0.0", "--anchor", "s"))["shift"]
    assert shift == approx(9 / 20 - 9 / 10)


def test_a_log_with_a_reducer_is_imported_again(old):
    log = inspect_log("reducers")  # less `majority`, which leaves a case unscored, so that no run could be blessed
    log["eval"]["config"]["epochs_reducer"].remove("majority")
    for part, key in ((log["results"], "scores"), (log, "reductions")):
        part[key] = [one for one in part.get(key, []) if one.get("reducer") != "majority"]
    (run,) = old.json("import", save(old.root / "log.json", log), "--suite", "reduced", "--by", "author")["rows"]
    assert activate(old, f"reduced@{run['version']}", "--break", "Imported again")["baseline"] == "break"
    old.json("bless", run["run"], *WHY)
    assert {one["delta"] for one in old.json("gate", run["run"], status=3)["rows"]} == {0}
