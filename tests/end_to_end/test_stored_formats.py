"""What earlier releases stored still opens, and gives the figures that it gave then. See tests/stored/write.py."""

import json
import shutil
import zipfile

import pytest
import sacrebleu
from sklearn.metrics import precision_recall_fscore_support

from tests.stored.write import ERASED, HERE, MACHINE_PATH, SAYS_NO, SCORES, SECRET
from tests.support.histories import start_git
from tests.support.markers import SEALED, contents, holders
from tests.support.repo import row


@pytest.fixture(params=sorted(HERE.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, repo):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(repo.root)
    if (repo.root / ".git/eval-pipeline").exists():
        start_git(repo)
    repo.answers = json.loads(request.param.with_suffix(".json").read_text())
    return repo


def written_by(*releases):
    return pytest.mark.parametrize("stored", [HERE / f"{name}.zip" for name in releases], indirect=True, ids=releases)


def differences(then, now, path=""):
    """A later release may print more, but nothing else."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [d for key in then for d in differences(then[key], now.get(key, "(absent)"), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [d for n, pair in enumerate(zip(then, now, strict=True)) for d in differences(*pair, f"{path}[{n}]")]
    same = now == (pytest.approx(then, abs=1e-9) if isinstance(then, float) else then)
    return [] if same else [f"{path}: {then} became {now}"]


def test_the_first_release_is_among_them():
    assert (HERE / "0.1.0.zip").exists()


def test_it_verifies_and_so_do_its_bundles(stored):
    result = stored.json("verify")
    assert result["ok"] and not result["notes"]
    assert all(result["checked"][kind] for kind in ("snapshots", "decisions", "draws", "runs", "bridges", "nights"))
    stored.json("export", "qa", "--release", "first", "--out", stored.root / "first.zip")
    for bundle in (stored.root / "first.zip", next(stored.root.glob(".eval-pipeline/bundles/qa/*.zip"))):
        assert stored.json("verify", bundle)["ok"]


def test_it_answers_as_it_did(stored):
    assert {"gate", "bridge", "sql"} <= {answer["command"][0] for answer in stored.answers}
    for answer in stored.answers:
        printed = stored.json(*answer["command"], status=answer["status"])
        if answer["command"][0] == "gate":  # a slice that fell beyond its margin was called a pass, though not required
            for then, now in zip(answer["printed"]["rows"], printed["rows"], strict=True):
                if then["verdict"] == "pass" and abs(then["delta"]) > then["margin"] and "worse" in now["why"]:
                    then |= {"verdict": "inconclusive", "why": now["why"]}
        assert not differences(answer["printed"], printed), answer["command"]


def test_its_scores_are_those_that_its_story_calls_for(stored):
    found = {tuple(row[:3]): row[5] for row in stored.sql(SCORES) if row[3] == "all"}
    for version, system, count in (("1.0.0", "old", 30), ("1.1.0", "live", 30), ("1.2.0", "new", 40)):
        noes = SAYS_NO[system]
        right = 1 - len(noes if version == "1.0.0" else noes ^ {0}) / count
        expected = {"correct": right, "judged": right, "short": len(noes) / count, "earlier": 1 - len(noes) / count}
        assert {metric: found[version, system, metric] for metric in expected} == pytest.approx(expected)


def test_work_goes_on_from_it_with_no_call_paid_twice(stored):
    assert not stored.json("status", "qa")["rows"][0]["changed"]
    again = stored.run("--reuse", "--max-calls", "0", system="live")
    assert not any(again["calls"].values())
    stored.json("bless", again["run"], "--reason", "the next", "--by", "lead")
    assert stored.json("gate", "qa/live", status=stored.cli("gate", "qa/live").status)["rows"][0]["delta"] == 0
    assert stored.json("history", "qa")["rows"] and stored.json("verify")["ok"]


@written_by("0.2.0", "0.3.0")
def test_its_labels_holdout_erasure_and_pool_are_what_their_story_calls_for(stored):
    scores = "SELECT DISTINCT suite, round(estimate, 3) FROM scores WHERE slice = 'all' AND estimate IS NOT NULL"
    assert set(stored.sql(scores)) >= {("kept", 0.833), ("people", 1), ("people", 0.75), ("sealed", 0.875)}
    assert stored.json("calibrate", "kept", "--by", "lead")["rows"][0]["agreement"] == pytest.approx(9 / 10)
    assert [match["status"] for match in stored.json("leakage", "sealed")["matches"]] == ["dismissed"]
    assert stored.json("gate", "sealed/held", status=3)["rows"][0]["n"] == 6  # without the exposed family
    assert not holders(stored.root, ERASED)
    assert all(name.startswith((f"{SEALED}/", ".git/eval-pipeline/sealed/")) for name in holders(stored.root, SECRET))
    assert (
        stored.json("reveal", "sealed", "c03", "--reason", "a test", "--by", "lead")["rows"][0]["input"]
        == f"{SECRET} 3"
    )
    assert len(stored.json("pool", "promote", "kept")["added"]) == 1
    stored.json("freeze", "kept", "--class", "refresh", "--reason", "a test", "--by", "author")
    assert stored.json("verify")["ok"]


@written_by("0.3.0")
def test_its_metrics_of_each_kind_are_what_their_story_calls_for(stored):
    """Of the 16 outputs, the first for case 0 and the first for case 1 are wrong."""
    yes, no = "the answer to this is yes", "the answer to this is no"
    wanted = [yes, no] * 8
    said = [no, yes, *wanted[2:]]
    precision, recall, f1, _ = precision_recall_fscore_support(wanted, said, average="macro")
    expected = {
        **dict.fromkeys(("correct", "inside", "loose", "panel"), 14 / 16),
        **{"pass_at_k": 1, "pass_all_k": 6 / 8, "precision": precision, "recall": recall, "f1": f1},
        **{"bleu": sacrebleu.corpus_bleu(said, [wanted]).score, "chrf": sacrebleu.corpus_chrf(said, [wanted]).score},
        **{"rubric.polite": 1, "rubric.agrees": 0.5, "wins": 0.75, "spend": (10 * 100 + 2 * 500) / 1e6},
    }
    found = {
        one["metric"]: one["candidate"] for one in stored.json("compare", "measured/first", "measured/second")["rows"]
    }
    assert found.pop("slow") > 0 and found == pytest.approx(expected)


@written_by("0.3.0")
def test_its_conversations_and_files_are_what_their_story_calls_for(stored):
    talks = {one["id"]: one for one in stored.json("cases", "talks/agent", "--metric", "solved")["rows"]}
    assert {case: one["score"] for case, one in talks.items()} == {"c0": 0, "c1": 1, "c2": 1, "c3": 1}
    assert talks["c1"]["output"]["state"] == {"cancelled": ["A1"]} and any(
        stored.root.glob(".eval-pipeline/turns/talks/*/*")
    )
    kept = holders(stored.root, "PNG\r\nc02")
    assert {name.split("/")[0] for name in kept if name != "datasets/pictures/c02.png"} == {".git"}
    stored.json("export", "pictures")
    assert stored.json("verify", "pictures.zip")["ok"]


@written_by("0.3.0")
def test_its_baselines_serve_a_clone_that_has_no_store(stored):
    shutil.rmtree(stored.root / ".eval-pipeline")
    for suite in ("carried", "cloned"):  # the baseline was wrong on 2 of the 19 untouched cases
        gate = stored.run("--gate", suite=suite, system="app", status=3)["gate"]
        assert row(gate)["baseline_bounds"] == pytest.approx([17 / 20, 18 / 20]) and gate["carried"]["added"] == 2
    # Over its three draws the baseline is wrong 12 times in 120. It always said "yes" to case 0.
    stored.json("patch", "drawn", "c00", "--reference", "no", "--reason", "a test", "--freeze", "--by", "author")
    stored.json("approve", "drawn@1.1.0", "--by", "reviewer")
    assert stored.json("activate", "drawn@1.1.0", "--by", "lead", "--max-calls", "0")["baseline"] == "restated"
    stored.write("../drawn/all.jsonl", [{"id": f"c{n:02}", "output": "yes"} for n in range(40)])
    stored.write("../drawn/systems.yaml", {"all": {"kind": "recorded", "file": "all.jsonl"}})
    gate = stored.run("--gate", suite="drawn", system="all")["gate"]
    assert (gate["baseline_draws"], row(gate)["baseline"]) == (3, pytest.approx(105 / 120))


def test_it_holds_no_path_of_the_machine_that_wrote_it(stored):
    written = (path for path in stored.files() if ".git" not in path.parts or "eval-pipeline" in path.parts)
    assert not [path for path in written if MACHINE_PATH.search(contents(path))]
    assert not MACHINE_PATH.search(json.dumps(stored.answers).encode())
