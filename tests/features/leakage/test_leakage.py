"""`leakage` through the command line."""

import csv
import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binomtest

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.project.project import Project
from eval_pipeline.features.leakage.leakage import holdout_check, leakage

TEXTS = {
    "same": "How do I unblock my PIN?",
    "spelled": "My top-up didn't work.",
    "close": "Why was my card payment declined at the shop this morning",
    "inside": "Can I change the address on my account",
    "clean": "Which currencies do you support",
}
CASES = [{"id": name, "input": text, "reference": "yes"} for name, text in TEXTS.items()]
TRAIN = [
    {"id": "t1", "input": "how do i unblock my pin", "reference": "yes"},
    {"id": "t2", "input": TEXTS["same"], "reference": "YES"},
    {"id": "t3", "input": "my top up didn't work", "reference": "no"},
    {"id": "t4", "input": TEXTS["close"] + " again", "reference": "yes"},
    {"id": "t5", "input": f"We moved house last week. {TEXTS['inside']} by phone or must I come in?"},
]
FILE = "datasets/qa/train.jsonl"
INSTRUCTIONS = " ".join(f"Rule {n} is to be polite about topic{n}." for n in range(40))


def start(repo, cases=CASES, train=TRAIN, **settings):
    repo.draft(cases, **{"leakage": {"sources": ["train.jsonl"]}} | settings)
    repo.write("train.jsonl", train)


def check(repo, *arguments, status=1):
    return repo.json("leakage", "qa", *arguments, status=status)


def kinds(result):
    return {match["id"]: match["kind"] for match in result["matches"] if match["status"] != "dismissed"}


def decide(repo, *arguments, status=1):
    return check(repo, *arguments, "--reason", "looked at it", "--by", "reviewer", status=status)


def chat(*turns):
    roles = ["system", *["user", "assistant"] * len(turns)]
    return [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]


def test_each_case_has_its_strongest_match_and_labels_that_differ_are_told(repo):
    start(repo)
    repo.freeze()
    result = check(repo, "--against", FILE)
    assert [
        (m["id"], m["source"], m["source_id"], m["kind"], m["similarity"], m["conflict"]) for m in result["matches"]
    ] == [
        ("same", FILE, "t2", "exact", 1, False),
        ("spelled", FILE, "t3", "normalized", 1, True),
        ("close", FILE, "t4", "near", 11 / 12, False),
        ("inside", FILE, "t5", "contained", 1, None),
    ]
    assert (result["n"], result["leaked"], result["unreviewed"], result["conflicts"]) == (5, 4, 3, 1)
    assert kinds(check(repo, "--threshold", "0.95"))["close"] == "contained"
    assert "4 of 5 cases" in repo.cli("leakage", "qa").out
    assert len(leakage("qa", project=repo.root).to_pandas()) == 4
    repo.write("other.txt", "Nothing of the kind.")
    assert check(repo, "--against", "datasets/qa/other.txt", status=0)["matches"] == []


def test_banking77_gives_what_brute_force_does(repo, public_data):
    folder = public_data / "banking77-leakage"
    test, train = (list(csv.DictReader((folder / f"{part}.csv").open(newline=""))) for part in ("test", "train"))
    repo.draft([{"id": str(n), "input": row["text"], "reference": row["category"]} for n, row in enumerate(test)])
    result = check(repo, "--against", folder / "train.csv", "--column", "text")
    counts = result["sources"][0]["kinds"]
    assert (counts["exact"], counts["normalized"], counts["normalized"] + counts["near"]) == (0, 25, 490)
    sets = [set(re.findall("[a-z0-9]+", row["text"].lower())) for row in train]
    for match in [match for match in result["matches"] if match["kind"] == "near"][::8]:
        own = set(re.findall("[a-z0-9]+", match["text"].lower()))
        assert match["similarity"] == max(len(own & other) / len(own | other) for other in sets)


def test_a_shared_system_prompt_is_no_leak_and_a_shared_question_is(repo):
    train = [{"messages": chat(INSTRUCTIONS, text, "no")} for text in (TEXTS["same"], "Something else")]
    train.append({"messages": chat(INSTRUCTIONS, "Hello", "Hi!", [{"type": "text", "text": TEXTS["spelled"]}], "yes")})
    for framed in (
        lambda text: chat(INSTRUCTIONS, text),
        lambda text: {"task": INSTRUCTIONS, "question": text},
        f"{INSTRUCTIONS}\n{{}}".format,
    ):
        start(repo, [case | {"input": framed(case["input"])} for case in CASES], [*train, {"input": framed("Hm")}])
        result = check(repo)
        assert [(m["id"], m["kind"], m["source_id"], m["conflict"]) for m in result["matches"]] == [
            ("same", "exact", "row 1", True),
            ("spelled", "exact", "row 3", False),
        ]


def test_cases_that_differ_only_in_the_system_message_are_known_by_it(repo):
    cases = [case | {"input": chat(case["input"], "Answer.")} for case in CASES]
    start(repo, cases, [{"messages": chat(TEXTS["same"], "Answer.", "yes")}])
    assert kinds(check(repo)) == {"same": "exact"}


def test_a_source_with_only_some_of_the_input_columns_is_compared_on_those(repo):
    cases = [
        {"id": c["id"], "question": c["input"], "choices": [c["id"] + " a" * 50, "b"], "reference": "b"} for c in CASES
    ]
    repo.draft(cases, cases={"file": "cases.jsonl", "input": ["question", "choices"]})
    repo.write("part.csv", [{"Question": TEXTS["same"], "note": "x"}])
    repo.write("whole.csv", [{"choices": json.dumps(cases[1]["choices"]), "question": cases[1]["question"]}])
    result = check(repo, "--against", "datasets/qa/part.csv", "--against", "datasets/qa/whole.csv")
    assert kinds(result) == {"same": "exact", "spelled": "exact"}


def test_a_case_is_found_in_parquet_that_stores_text_as_bytes(repo):
    repo.draft(CASES)
    pq.write_table(pa.table({"text": [TEXTS["same"].encode(), b"\xff"]}), repo.folder / "train.parquet")
    assert kinds(check(repo, "--against", "datasets/qa/train.parquet")) == {"same": "exact"}


def test_documents_are_searched_by_line_and_paragraph_in_folders_and_globs(repo):
    repo.draft([*CASES, {"id": "short", "input": "Lost card", "reference": "yes"}])
    repo.write("notes/a.md", "# Incident\n\nSomeone asked us: can I change the\naddress on my account? We failed.\n")
    repo.write("notes/deep/b.txt", "Examples\n- **Customer:** Lost card\n")
    (repo.folder / "notes/c.png").write_bytes(b"\x89PNG\0\0")
    result = check(repo, "--against", "datasets/qa/notes")
    assert [(m["id"], m["kind"], m["source_id"]) for m in result["matches"]] == [
        ("short", "exact", "datasets/qa/notes/deep/b.txt, line 2"),
        ("inside", "contained", "datasets/qa/notes/a.md, lines 3 to 4"),
    ]
    assert "c.png" in result["notes"][0]
    assert kinds(check(repo, "--against", "datasets/**/*.md")) == {"inside": "contained"}
    # One verdict settles the paragraph and the file around it.
    decide(repo, "--against", "datasets/**/*.md", "--dismiss", "inside", status=0)


def test_a_case_is_found_where_a_long_document_is_cut(repo):
    repo.draft(CASES)
    repo.write("long.txt", "x" * 199_990 + "\nCan I change the\naddress on my account by phone, please\n")
    (match,) = check(repo, "--against", "datasets/qa/long.txt")["matches"]
    assert (match["id"], match["kind"]) == ("inside", "contained")
    assert "address on my account" in match["source_text"] and len(match["source_text"]) < 2_100


def test_what_the_repository_shows_is_registered_without_being_listed(repo):
    judge = {"kind": "judge", "base_url": "http://127.0.0.1:9/v1", "model": "m", "prompt": "Good? {{ output }}"}
    repo.write("shots.csv", [{"input": TEXTS["close"], "output": "x", "score": "1"}])
    repo.draft(CASES, graders={"good": judge | {"examples": "shots.csv"}})
    repo.write("prompt.md", f"Q: {TEXTS['same']}\nA: yes\n\nQ: {{{{ input }}}}")
    repo.write("app.py", f'SHOTS = "Examples\\n{TEXTS["inside"]}\\nyes"\ndef answer(input): return "yes"\n')
    chatting = {"kind": "openai", "model": "m", "prompt": "prompt.md", "system": "Be brief and kind."}
    repo.write("systems.yaml", {"a": chatting, "b": {"kind": "python", "call": "app.py:answer"}})
    shutil.copytree(repo.folder, repo.folder.with_name("other"))  # a regression suite is no development data
    repo.write(
        "../dev/suite.yaml",
        json.loads((repo.folder / "suite.yaml").read_text())
        | {"role": "development", "graders": {"correct": {"kind": "exact"}}},
    )
    repo.write("../dev/cases.jsonl", [CASES[1]])
    repo.json("freeze", "dev", "--reason", "first", "--by", "author")
    repo.write("../dev/cases.jsonl", [CASES[4] | {"input": "Since replaced"}])
    assert {(m["id"], m["source"]) for m in check(repo)["matches"]} == {
        ("same", "prompt.md"),
        ("inside", "app.py"),
        ("close", "judge good: examples"),
        ("spelled", "suite dev"),
    }


def test_families_and_collection_times(repo):
    facts = [("chat-1", "2026-05-01"), ("chat-2", "2026-03-31"), ("chat-3", "2026-04-01"), ("", ""), ("", "2026-05")]
    cases = [case | {"family": family, "collected_at": day} for case, (family, day) in zip(CASES, facts, strict=True)]
    train = [
        {"id": "a", "input": "x", "family": "chat-1", "collected_at": "2026-01-01", "collected_until": "2026-03"},
        {"id": "b", "input": "y", "family": "", "collected_at": "2026-02-01T10:00:00Z"},
    ]
    start(repo, cases, train)
    assert [(m["id"], m["kind"], m["source_id"], m["similarity"]) for m in check(repo)["matches"]] == [
        ("same", "family", "a", None),
        ("spelled", "temporal", "a", None),
    ]
    assert kinds(decide(repo, "--dismiss", "*", "--kind", "temporal")) == {"same": "family"}
    repo.write("train.jsonl", [*train, {"id": "c", "input": "z", "collected_at": "2026-04-01"}])
    assert kinds(check(repo)) == {"same": "family", "spelled": "temporal", "close": "temporal"}
    repo.write("notes.md", "Notes")
    repo.draft(leakage={"sources": {"notes": {"file": "notes.md", "until": "2026-03-31"}}})
    repo.freeze()
    assert kinds(check(repo)) == {"spelled": "temporal"}


def test_a_verdict_is_remembered_without_text_until_either_text_is_edited(repo):
    start(repo, CASES[2:])
    decide(repo, "--dismiss", "close")
    result = decide(repo, "--accept", "*")
    assert [(m["id"], m["status"], m["by"], m["reason"]) for m in check(repo)["matches"]] == [
        ("inside", "accepted", "reviewer", "looked at it"),
        ("close", "dismissed", "reviewer", "looked at it"),
    ]
    assert (result["leaked"], result["unreviewed"]) == (1, 0)
    decide(repo, "--dismiss", "inside", status=0)
    kept = [path.read_text() for path in (repo.folder / "decisions").iterdir()]
    assert len(kept) == 3 and not re.search("declined|address", "".join(kept))
    repo.freeze()
    for command in (["verify"], ["check"], ["history"], ["status"], ["export", "qa"]):
        repo.json(*command)

    repo.write("train.jsonl", [TRAIN[3] | {"input": TEXTS["close"] + " too"}, TRAIN[4]])
    assert kinds(check(repo)) == {"close": "near"}
    repo.write("cases.jsonl", [CASES[3] | {"input": TEXTS["inside"] + "?"}])
    assert kinds(repo.json("leakage", "qa@draft", status=1)) == {"inside": "contained"}


def test_dismissed_matches_never_hide_a_weaker_one(repo):
    start(repo, CASES[2:3], [{"input": f"{TEXTS['close']} w{n}"} for n in range(45)])
    decide(repo, "--dismiss", "close", status=0)
    repo.write(
        "train.jsonl", [*({"input": f"{TEXTS['close']} w{n}"} for n in range(45)), {"input": TEXTS["close"] + " a b"}]
    )
    assert [(m["source_id"], m["status"]) for m in check(repo)["matches"]] == [("row 46", "unreviewed")]


def test_where_two_branches_disagree_the_match_is_a_leak(repo):
    start(repo, CASES[2:3])
    decide(repo, "--accept", "close")
    (first,) = (repo.folder / "decisions").iterdir()
    aside = first.rename(repo.root / first.name)
    decide(repo, "--dismiss", "close", status=0)
    aside.rename(first)
    assert check(repo)["matches"][0]["status"] == "accepted"
    decide(repo, "--dismiss", "close", status=0)


def test_a_sheet_takes_many_verdicts_at_once(repo):
    start(repo, train=[*TRAIN[2:], {"id": "t6", "input": f"=1+{TEXTS['close']} x"}])
    check(repo, "--review", "review.csv")
    assert "exists" in repo.refused("leakage", "qa", "--review", "review.csv")
    rows = list(csv.DictReader((repo.root / "review.csv").open(encoding="utf-8-sig")))
    assert [row["source_id"] for row in rows] == ["t3", "t4", "t6", "t5"]
    assert rows[2]["source_text"].startswith("'=")

    def filled(*verdicts):
        return repo.write("filled.csv", [row | {"verdict": v} for row, v in zip(rows, verdicts, strict=True)])

    assert "row 3" in repo.refused("leakage", "qa", "--verdicts", filled("accept", "maybe", "", ""), "--reason", "x")
    rows[0]["reason"] = "the same ticket"
    result = decide(repo, "--verdicts", filled("Accept", "dismiss", "dismiss", ""))
    assert [(m["id"], m["status"], m["reason"]) for m in result["matches"]] == [
        ("spelled", "accepted", "the same ticket"),
        ("inside", "unreviewed", None),
        ("close", "dismissed", "looked at it"),
    ]
    before = repo.files()
    decide(repo, "--verdicts", repo.folder / "filled.csv")
    assert repo.files() == before


def test_scores_with_and_without_the_leaked_cases(repo):
    cases = [{"id": f"c{n:02}", "input": f"q{n}", "reference": "yes"} for n in range(40)]
    start(repo, cases, cases[:10])
    repo.record(s={case["id"]: "yes" if n < 25 else "no" for n, case in enumerate(cases)})
    repo.freeze()
    run = repo.run()
    rows = {row["cases"]: row for row in check(repo)["scores"]}
    assert [(rows[part]["n"], rows[part]["estimate"]) for part in rows] == [(40, 25 / 40), (30, 0.5), (10, 1)]
    assert (rows["all"]["lower"], rows["all"]["upper"]) == (run["rows"][0]["lower"], run["rows"][0]["upper"])
    wilson = binomtest(15, 30).proportion_ci(method="wilson")
    assert (rows["clean"]["lower"], rows["clean"]["upper"]) == pytest.approx(tuple(wilson), abs=0.025)
    assert check(repo, "--run", run["run"])["scores"] == list(rows.values())
    assert "clean 30" in repo.cli("leakage", "qa").out
    assert "not a whole run" in repo.refused("leakage", "qa", "--run", repo.run("--limit", "3")["run"])
    repo.json("bless", run["run"], "--reason", "first", "--by", "author")
    shutil.rmtree(repo.root / ".eval-pipeline")
    assert check(repo)["scores"] == list(rows.values())


def test_a_holdout_is_checked_without_giving_a_case_away(repo):
    marked = {"reference": "MARKER", "family": "MARKER"}
    cases, train = ([row | {"input": row["input"] + " MARKER"} for row in rows] for rows in (CASES[:3], TRAIN))
    start(repo, [case | marked for case in cases], [row | marked for row in train], role="holdout")

    def checked():
        suite = Project.find(repo.root).suite("qa")
        return holdout_check(suite, suite.draft)

    with pytest.raises(EvalError, match=r"Leaked: 1 case \(same\).*Unreviewed: 2 cases \(spelled, close\)") as error:
        checked()
    repo.write("bare.csv", "a MARKER,a MARKER\nx,y\n")
    repo.write("headless.csv", "a MARKER,b\nx,y\n")
    said = [str(error.value)]
    for arguments in (
        ["--json"],
        ["--review", "r.csv", "--markdown", "r.md"],
        ["--against", "datasets/qa/bare.csv"],
        ["--against", "datasets/qa/headless.csv", "--column", "text"],
        ["--accept", "close", "--reason", "seen", "--by", "reviewer"],
    ):
        outcome = repo.cli("leakage", "qa", *arguments)
        assert outcome.status in (1, 2)
        said += [outcome.out, outcome.err]
    said += [path.read_text() for path in (repo.root / "r.csv", repo.root / "r.md", *repo.folder.glob("decisions/*"))]
    assert not re.search("marker|unblock|declined", "".join(said), re.IGNORECASE)

    repo.write("cases.jsonl", [case | marked for case in cases[1:]])
    decide(repo, "--dismiss", "*")
    with pytest.raises(EvalError, match=r"Leaked: 1 case \(close\)"):
        checked()
    decide(repo, "--dismiss", "close", status=0)
    assert checked() == "Leakage: none in 1 source (5 records), after review dismissed matches of 2 cases."
    repo.freeze()
    assert len(check(repo, status=0)["matches"]) == 2
    shutil.rmtree(repo.root / ".eval-pipeline-sealed")
    assert "EVAL_PIPELINE_SEALED" in repo.refused("leakage", "qa")


@pytest.mark.parametrize(("role", "expected"), [("regression", {"close"}), ("holdout", {"close", "same"})])
def test_labels_on_its_own_cases_are_a_leak_only_for_a_holdout(repo, role, expected):
    labels = [
        {"input": text, "reference": "yes", "output": "yes", "label": 1} for text in (TEXTS["same"], TRAIN[3]["input"])
    ]
    repo.write("labels.jsonl", labels)
    repo.draft(
        CASES, role=role, calibration={"correct": {"file": "labels.jsonl", "input": "input", "reference": "reference"}}
    )
    assert {(m["id"], m["source"]) for m in check(repo)["matches"]} == {
        (case, "calibration correct") for case in expected
    }


def test_an_erased_case_matches_nothing_and_changes_no_other(repo):
    cases = [case | {"input": {"task": INSTRUCTIONS, "question": case["input"]}} for case in CASES]
    start(repo, cases, cases[1:2])
    repo.freeze()
    repo.json("erase", "qa", "same", "--reason", "asked to", "--by", "author", "--yes")
    repo.write("train.jsonl", cases[:2])
    assert kinds(check(repo)) == {"spelled": "exact"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--against", "missing/*.jsonl"], "No file matches"),
        (["--against", FILE, "--column", "inpt"], "Did you mean 'input'"),
        (["--against", "datasets/qa/empty.csv"], "holds no text"),
        (["--against", "datasets/qa/blank.csv"], "holds no text"),
        (["--against", "datasets/qa/half.jsonl"], "half.jsonl, rows 1 to 1"),
        (["--column", "input"], "goes with --against"),
        (["--threshold", "80"], "--threshold is a share"),
        (["--threshold", "nan"], "--threshold is a share"),
        (["--dismiss", "close"], "--reason"),
        (
            ["--dismiss", "close", "--dismiss", "clean", "--reason", "x", "--by", "reviewer"],
            "no match to review for clean",
        ),
        (["--review", "sheet.txt"], ".xlsx"),
    ],
)
def test_bad_input_is_refused(repo, arguments, message):
    start(repo)
    repo.write("empty.csv", "input\n")
    repo.write("blank.csv", "id,input\n1,\n")
    repo.write("half.jsonl", [{"input": "half an emoji: \ud83d"}])
    assert message in repo.refused("leakage", "qa", *arguments)


def test_no_source_is_not_a_clean_result(repo):
    repo.draft(CASES)
    assert "no development source" in repo.refused("leakage", "qa")


def test_paraphrases_with_a_real_model(repo):
    for name in ("onnxruntime", "tokenizers", "huggingface_hub"):
        pytest.importorskip(name)
    cases = [*CASES, {"id": "unknown", "input": "ሰላም ለዓለም", "reference": "yes"}]
    start(
        repo, cases, [{"input": text} for text in ("What currencies are supported by you?", "I like soup", "ጤና ይስጥልኝ")]
    )
    check(repo, status=0)
    result = check(repo, "--semantic")
    assert kinds(result) == {"clean": "semantic"}
    assert "cannot read 1 case" in result["notes"][0]
    repo.draft(leakage={"sources": ["train.jsonl"], "semantic": {"model": "."}})
    assert "cannot be loaded" in repo.refused("leakage", "qa")
