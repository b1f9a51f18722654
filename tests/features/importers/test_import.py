"""`import`, and what can be done with the suite that it makes."""

import re
import shlex
import shutil

import pytest
from pytest import approx

from eval_pipeline.core.common.settings import read_yaml
from tests.support.logs import INSPECT, LM_EVAL, LOGS, OPENAI, PROMPTFOO, inspect_log, load, save, totals
from tests.support.pages import blocks, text_of
from tests.support.repo import make_repo, row

SMALL, LARGE = INSPECT / "small.eval", INSPECT / "large.eval"


def imported(repo, *arguments):
    return repo.json("import", *arguments, "--suite", "qa", "--by", "author")


def test_the_public_logs_keep_their_totals_and_times_and_import_once(repo, public_data):
    result = repo.json("import", public_data / "harness-logs")
    assert sorted((version["suite"], version["cases"]) for version in result["versions"]) == [
        *(("arc_easy", 3), ("arc_easy", 5), ("mmlu_0_shot", 1), ("popularity", 1), ("popularity", 10)),
        ("truthfulqa-multi_gen_en", 817),
    ]
    unchecked = [total for log in result["rows"] for total in log["totals"] if not total["agrees"]]
    assert [(total["stated"], total["unscored"]) for total in unchecked] == [(None, 10)]
    suite = "truthfulqa-multi_gen_en/Meta-Llama-3-{}-Instruct"
    repo.json("bless", suite.format("8B"), "--reason", "in use", "--by", "author")
    gate = repo.json("gate", suite.format("70B"))
    found = row(gate, metric="bleu_acc")
    assert gate["flips"][0]["metric"] == "bleu_acc"  # before the scores that move on every case
    assert (found["label"], found["improved"], found["regressed"]) == ("direct", 128, 80)
    assert (found["baseline"], found["candidate"]) == approx((380 / 817, 428 / 817))
    assert repo.sql("SELECT strftime(drawn_at, '%Y-%m-%d') FROM runs WHERE system = 'gpt-4o'") == [("2025-12-19",)]
    before = repo.files()
    assert not repo.json("import", public_data / "harness-logs")["changed"] and repo.files() == before


def test_a_later_log_joins_the_version_and_is_gated(repo):
    first = imported(repo, SMALL)
    repo.json("bless", "qa/small", "--reason", "in use", "--by", "author")
    second = imported(repo, LARGE)
    assert [(v["version"], v["new"]) for v in first["versions"] + second["versions"]] == [
        ("1.0.0", True),
        ("1.0.0", False),
    ]
    assert second["next_steps"] == [f"eval-pipeline gate {second['rows'][0]['run']}"]
    gated = repo.json("gate", "qa/large")
    assert gated["claim"] == "suite" and row(gated)["population_lower"] < -0.3  # six cases prove nothing beyond them
    assert (gated["verdict"], row(gated)["label"], row(gated)["delta"]) == ("pass", "direct", approx(1 / 6))
    assert (gated["flips"][0]["baseline_output"], gated["flips"][0]["candidate_output"]) == ("Lima", "Cusco")
    repo.json("verify")


def test_a_copy_in_another_format_is_the_same_run_and_a_fresh_checkout_gets_its_runs_back(repo):
    imported(repo, SMALL, LARGE)
    before = repo.files()
    copy = save(repo.root.parent / "renamed.json", inspect_log("small"))
    assert not imported(repo, copy, LARGE)["changed"] and repo.files() == before
    shutil.rmtree(repo.root / ".eval-pipeline")
    tracked = repo.files()
    assert [log["new"] for log in imported(repo, SMALL, LARGE)["rows"]] == [True, True]
    assert {path: content for path, content in repo.files().items() if "datasets" in path.parts} == tracked


def test_epochs_letters_dicts_nan_and_errors(repo):
    (log,) = imported(repo, INSPECT / "epochs.eval")["rows"]
    scores = repo.sql("SELECT metric, sum(score), count(score), count(*) FROM grades GROUP BY 1 ORDER BY 1")
    # Kenya fails twice, Kyoto is wrong once, Ottawa and Canberra are long (P), and Lima's length is NaN.
    assert scores == [("match", 9, 10, 12), ("shape.letters", 2 * (5 + 5 + 6 + 8), 8, 12), ("shape.short", 8, 10, 12)]
    found = row(repo.run(system="flaky", status=4), metric="match")
    assert (found["n"], found["estimate"], found["at_least"], found["at_most"]) == (
        6,
        None,
        approx(4.5 / 6),
        approx(5.5 / 6),
    )
    assert totals(log)["match"]["stated"] == 0.9 and "leaves out" in totals(log)["match"]["reason"]
    assert "unscored" in repo.refused("bless", "qa/flaky", "--reason", "no", "--by", "author")
    assert [version["new"] for version in imported(repo, INSPECT / "epochs.json")["versions"]] == [False]


def test_a_run_that_stopped_joins_the_version_that_it_was_meant_for(repo):
    result = imported(repo, INSPECT / "stopped.eval", SMALL)
    assert [(version["version"], version["cases"]) for version in result["versions"]] == [("1.0.0", 6)]
    assert repo.sql("SELECT unscored FROM runs WHERE system = 'flaky'") == [(3,)]


def rescored(name="small"):
    """The same outputs under a scorer that accepts Toronto."""
    log = inspect_log(name)
    log["eval"]["scorers"][0]["options"] = {"location": "any"}
    log["eval"]["created"] = "2030-01-01T00:00:00+00:00"
    for sample in log["samples"]:
        sample["scores"]["match"]["value"] = "C" if sample["output"]["completion"] != "Sydney" else "I"
    return log


@pytest.mark.parametrize("together", [True, False])
def test_the_same_outputs_under_two_scorers_make_a_bridge(repo, together):
    again = save(repo.root.parent / "again.json", rescored())
    result = imported(repo, SMALL, again) if together else imported(repo, SMALL) and imported(repo, again)
    assert [result["versions"][-1][key] for key in ("version", "change_class", "changes")] == [
        *("2.0.0", "redesign", "'match' changed (options.location)")
    ]
    bridge = ["bridge", "qa@1.0.0", "qa@2.0.0"] if together else shlex.split(result["next_steps"][0])[1:]
    found = row(repo.json(*bridge))
    assert (found["old_full"], found["new_full"], found["effects"]["grader"]) == approx((4 / 6, 5 / 6, 1 / 6))


def test_a_score_never_counts_under_a_scorer_that_did_not_give_it(repo):
    imported(repo, LARGE, save(repo.root.parent / "again.json", rescored()))
    bridged = repo.json("bridge", "qa@1.0.0", "qa@2.0.0")
    assert (row(bridged)["new_full"], row(bridged, part="labels")["label"]) == (None, "not_comparable")
    assert "score it again in inspect" in bridged["notes"][0]


def test_each_log_with_a_hidden_judge_has_its_own_version(repo):
    log = load(PROMPTFOO / "judged.json")
    for result in log["results"]["results"]:
        result["testCase"]["options"] = {}
    path = save(repo.root.parent / "default.json", log)
    first, second = (log["run"] for log in imported(repo, path)["rows"])
    compared = repo.json("compare", first, second, status=3)
    assert [found["metric"] for found in compared["rows"] if found["label"] == "direct"] == ["length"]
    assert "which model was the judge" in compared["unknown"][0] and not imported(repo, path)["changed"]
    assert len(repo.json("import", path, "--suite", "plain", "--metric", "length")["versions"]) == 1


def test_a_range_is_kept_while_scores_fit_it(repo):
    def scaled(name, top):
        log = inspect_log(name)
        for sample in log["samples"]:
            sample["scores"]["match"]["value"] = top * (sample["scores"]["match"]["value"] == "C")
        return save(repo.root.parent / f"{name}-{top}.json", log)

    def ranges(*arguments):
        return [(version["version"], version["ranges"]["match"]) for version in imported(repo, *arguments)["versions"]]

    assert ranges(scaled("small", 4), "--range", "match=0:5") == [("1.0.0", [0, 5])]
    assert ranges(scaled("large", 1)) == [("1.0.0", [0, 5])]
    assert ranges(scaled("large", 7)) == [("2.0.0", [0, 10])]
    assert row(repo.json("bridge", "qa@1.0.0", "qa@2.0.0", "--anchor", "small"))["new_full"] == approx(16 / 6)


def test_the_users_settings_graders_and_systems_are_kept(repo):
    imported(repo, SMALL)
    settings = repo.folder / "suite.yaml"
    settings.write_text(
        settings.read_text().replace("gate:\n", "  mine: {kind: exact}  # ours\ngate:\n  margin: 0.2\n")
    )
    repo.write("systems.yaml", "# ours\nlarge: {kind: python, call: 'app.py:answer'}\n")
    again = save(repo.root.parent / "again.json", rescored())
    assert "edits that are not frozen" in repo.refused("import", again, "--suite", "qa")
    repo.json("activate", repo.freeze("extension", approve=True), "--by", "author")
    (log,) = imported(repo, LARGE)["rows"]
    assert (log["version"], log["system"]) == ("1.1.0", "large-imported")
    assert repo.sql(f"SELECT sum(score) FROM grades WHERE run = '{log['run']}' AND metric = 'mine'") == [(5,)]
    imported(repo, again)
    assert "mine: {kind: exact}  # ours\n" in settings.read_text()
    assert read_yaml(settings)["gate"] == {"margin": 0.2, "claim": "suite"}
    assert (repo.folder / "systems.yaml").read_text().startswith("# ours\nlarge: {kind: python")


def test_a_version_that_cannot_be_frozen_leaves_the_draft_as_it_was(repo):
    imported(repo, SMALL)
    settings = repo.folder / "suite.yaml"
    settings.write_text(settings.read_text() + "  metrics: {match: {margin: 0.2}}\n")
    repo.freeze("metadata")
    assert "no such metric" in repo.refused("import", INSPECT / "judged-small.eval", "--suite", "qa")


def test_refusals_change_nothing(repo):
    repo.start([{"id": "a", "input": "q", "reference": "r"}], {"kind": "python", "call": "app.py:answer"})
    assert "--suite NAME" in repo.refused("import", SMALL, "--suite", "qa")
    assert "several tasks (capitals, pick)" in repo.refused("import", LM_EVAL, "--suite", "other")
    assert "cannot name a suite" in repo.refused("import", SMALL, "--suite", "../up")
    (repo.root / "logs").mkdir()
    assert "holds no logs" in repo.refused("import", "logs")
    shutil.copy(SMALL, repo.root / "logs")
    (repo.root / "logs" / "cut.eval").write_bytes(LARGE.read_bytes()[:3000])
    assert "cut.eval is not a readable log" in repo.refused("import", "logs")


def test_keys_are_never_stored(repo, monkeypatch):
    keys = [f"secret{number}-0123456789abcdef" for number in range(8)]
    monkeypatch.setenv("PROVIDER_API_KEY", keys[0])
    log = inspect_log("judged-small")
    log["eval"]["model_args"] = {"api_key": keys[1], "default_headers": {"X-Id": keys[2]}, "note": f"by {keys[0]}"}
    log["eval"]["model_base_url"] = f"https://user:{keys[3]}@example.com/v1?code={keys[4]}"
    log["eval"]["scorers"][0]["options"] |= {"apiKey": keys[5], "model": {"name": "j", "args": {"hfToken": keys[6]}}}
    log["samples"][0] |= {
        "metadata": {"auth_token": keys[7], "nested": {"key": keys[7]}},
        "output": {"completion": keys[0]},
    }
    printed = repo.cli("import", save(repo.root.parent / "keys.json", log), LM_EVAL / "small", "--json").out
    stored = b"".join(repo.files().values()).decode(errors="replace") + printed
    assert not re.findall(r"secret\d|not-a-real-key", stored + str(repo.sql("FROM outputs")))
    assert "https://example.com/v1" in stored


def test_authored_ids_are_kept_and_twins_are_not_merged(repo):
    log = inspect_log("small")
    twin = log["samples"][0] | {"id": 7}
    (found,) = imported(repo, save(repo.root.parent / "twins.json", log | {"samples": [*log["samples"], twin]}))["rows"]
    assert (found["cases"], totals(found)["match"]["estimate"]) == (7, approx(5 / 7))
    for sample in log["samples"]:
        sample["id"] = sample["target"].lower()
    log["eval"]["dataset"] = {}
    repo.json("import", save(repo.root.parent / "named.json", log), "--suite", "named")
    assert [case["id"] for case in load(repo.root / "datasets/named/v1.0.0/cases.jsonl")][:2] == ["canberra", "lima"]


def test_awkward_text_survives_in_names_and_settings(repo):
    log = inspect_log("small")
    log["eval"] |= {"task": "../<a> task", "model": "x/../it's: {a} model"}
    log["eval"]["scorers"][0]["options"] = {"a: b": ["no", "1e3", "2024-01-01", " x\r\n\x85\u2028😀 ", 1e-7], "<<": "~"}
    (found,) = repo.json("import", path := save(repo.root.parent / "odd.json", log))["rows"]
    assert (found["suite"], found["system"]) == ("a-task", "it-s-a-model")
    assert not repo.json("import", path)["changed"]


def test_a_promptfoo_test_sheet_becomes_a_suite_that_runs_here(repo):
    sheet = repo.root / "tests.csv"
    extra = "Chile,not-contains-any: Lima,regex: ^San,,\nSpain,llm-rubric: is right,,,\nItaly,Capital: Rome,,,\n"
    sheet.write_text((PROMPTFOO / "tests.csv").read_text() + extra)
    assert "llm-rubric" in imported(repo, sheet)["rows"][0]["notes"][0]
    answers = {
        "France": "Paris",
        "Japan": "Tokyo.",
        "Peru": "It is Lima",
        "Chile": "Santiago",
        "Italy": "Capital: Rome",
    }
    repo.write("app.py", f"def answer(given):\n    return {answers}.get(given['country'], 'no')\n")
    repo.write("systems.yaml", {"s": {"kind": "python", "call": "app.py:answer"}})
    found = row(repo.run(status=4))
    assert (found["n"], found["grader_error"], found["at_least"]) == (9, 1, approx(4 / 9))
    assert not imported(repo, sheet)["changed"]


def test_openai_cases_and_then_their_record(repo):
    assert imported(repo, OPENAI / "capitals.jsonl")["rows"][0]["run"] is None
    assert imported(repo, OPENAI / "small.jsonl")["versions"][0]["change_class"] == "extension"
    assert repo.sql("SELECT metric, sum(score) FROM grades GROUP BY 1 ORDER BY 1") == [("accuracy", 4), ("match", 4)]


def export(tmp_path, judge="j-1"):
    rows = [
        {
            "experiment": system,
            "startTime": "2026-03-01T10:00:00Z",
            "inputs": {"question": f"q{case}"},
            "outputs": {"choices": [{"text": f"{system} says {case}"}]},
            "expected": f"a{case}",
            "latencyMs": 250,
            "totalCost": 0.01,
            "scores": [
                {"name": "helpful", "value": 1 + case, "by": {"model": judge, "prompt": 3}},
                {"name": "correct", "value": case < right},
            ],
            "error": "timed out" if (system, case) == ("new", 3) else None,
        }
        for system, right in (("old", 1), ("new", 3))
        for case in range(4)
    ]
    rows[-1]["scores"] = []
    return save(tmp_path / "export.jsonl", rows)


def test_the_mapping_of_the_guide_reads_nested_exports(repo, tmp_path):
    (mapping := tmp_path / "mapping.yaml").write_text(blocks(text_of("docs/guides/importing.md"), "yaml")[0])
    old, new = imported(repo, export(tmp_path), "--mapping", mapping)["rows"]
    assert (old["system"], old["time"][:13], old["version"], new["version"]) == (
        "old",
        "2026-03-01T10",
        "1.0.0",
        "1.0.0",
    )
    assert [total["estimate"] for total in old["totals"]] == [1 / 4, (1 + 2 + 3 + 4) / 4]
    found = row(repo.json("compare", "qa/old", "qa/new"), metric="correct")
    assert (found["label"], found["improved"], found["delta"]) == ("direct", 2, None)
    hidden = repo.json("compare", export(tmp_path, judge=None), "--mapping", mapping, status=3)
    assert [found["label"] for found in hidden["rows"]] == ["direct", "not_comparable"]
    mapping.write_text(mapping.read_text().replace("inputs.question", "inputs.query"))
    assert "no row has 'inputs.query'" in repo.refused("import", export(tmp_path), "--mapping", mapping)


def test_a_mapping_reads_flat_sheets_with_repeats(repo, tmp_path):
    sheet, mapping = tmp_path / "mine.csv", tmp_path / "mapping.yaml"
    sheet.write_text("key;inputs.q;out;try;f1\na;one;x;1;0,5\na;one;y;2;1\nb;two;z;1;0,25\nb;two;z;2;0,25\n")
    save(mapping, {"id": "key", "input": "inputs.q", "output": "out", "repeat": "try", "scores": {"f1": "f1"}})
    (log,) = imported(repo, sheet, "--mapping", mapping)["rows"]
    assert (log["system"], log["cases"], log["repeats"], log["totals"][0]["estimate"]) == ("mine", 2, 2, 0.5)
    sheet.write_text(sheet.read_text().replace("y;2;1", "y;1;1"))
    assert "answers 'a' twice" in repo.refused("import", sheet, "--mapping", mapping)
    sheet.write_text(sheet.read_text().replace("y;1;1", "y;2;good"))
    assert "row 3: 'good' is not a score" in repo.refused("import", sheet, "--mapping", mapping)


@pytest.mark.parametrize("heading", ["From Inspect AI", "From promptfoo"])
def test_the_guide_runs_as_written(tmp_path, heading):
    repo = make_repo(tmp_path)
    (tmp_path / ".git").rmdir()
    (tmp_path / "logs").mkdir()
    for name, copy in (
        ("inspect/small.eval", "logs"),
        ("inspect/large.eval", "logs"),
        ("promptfoo/two.json", "results.json"),
    ):
        shutil.copy(LOGS / name, tmp_path / copy)
    text = text_of("docs/guides/importing.md").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    commands, printed = [line for block in blocks(text, "sh") for line in block.splitlines()], ""
    for line in commands:
        outcome, status = repo.cli(*shlex.split(line, comments=True)[1:]), re.search(r"# exits (\d)", line)
        assert outcome.status == (int(status[1]) if status else 0), f"{line}\n{outcome.err}"
        printed += outcome.out
    assert len(commands) >= 4 and all(shown in printed for shown in blocks(text, "text"))


def test_a_folder_may_hold_other_files_and_runs_that_never_began(repo):
    save(repo.root / "logs" / "failed.json", inspect_log("large") | {"status": "error", "samples": None})
    save(repo.root / "logs" / "eval-set.json", {"tasks": []})
    shutil.copy(SMALL, repo.root / "logs")
    result = imported(repo, "logs")
    assert [log["system"] for log in result["rows"]] == ["small"]
    assert [entry["path"] for entry in result["skipped"]] == ["logs/failed.json", "logs/eval-set.json"]
    assert "holds no samples" in repo.refused("import", "logs/failed.json")


def test_an_erased_case_is_not_brought_back(repo):
    imported(repo, SMALL)
    case = load(repo.folder / "imported" / "cases.jsonl")[0]["id"]
    repo.json("erase", "qa", case, "--reason", "personal", "--yes", "--by", "author")
    assert f"erased from qa ({case})" in repo.refused("import", LARGE, "--suite", "qa")


def test_a_holdout_takes_no_logs(repo):
    repo.draft([{"id": "a", "input": "q", "reference": "r"}], role="holdout")
    assert "is a holdout" in repo.refused("import", SMALL, "--suite", "qa")


def test_a_verdict_that_promptfoo_could_not_read_is_no_failure(repo):
    log = load(PROMPTFOO / "two.json")
    failed = next(result for result in log["results"]["results"] if not result["success"])
    failed["gradingResult"]["componentResults"][0]["metadata"] = {"graderError": True}
    imported(repo, save(repo.root.parent / "results.json", log), "--metric", "pass")
    assert repo.sql("SELECT count(*) FROM grades WHERE status = 'grader_error'") == [(1,)]


def test_a_trial_with_a_limit_is_not_put_forward_as_the_next_version(repo):
    imported(repo, SMALL)
    log = inspect_log("large")
    log["samples"], log["results"] = log["samples"][:2], None
    log["eval"]["dataset"]["sample_ids"] = [sample["id"] for sample in log["samples"]]
    log["eval"]["config"]["limit"] = 2
    result = imported(repo, save(repo.root / "trial.json", log))
    assert result["next_steps"] == [] and "limited to 2 of the 6 cases of qa@1.0.0" in result["notes"][0]
    del log["eval"]["config"]["limit"]  # the task itself has lost cases
    result = imported(repo, save(repo.root / "fewer.json", log))
    assert "eval-pipeline activate qa@2.0.0" in result["next_steps"] and not result["notes"]
