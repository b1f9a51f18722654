"""`erase`, and snapshots that keep their cases out of git."""

import itertools
import shutil

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from eval_pipeline.core.contracts import snapshots as freezing
from eval_pipeline.features.erasure import erase as erasing
from tests.support.endpoint import verdict
from tests.support.gating import activate, bless, clone, releasing
from tests.support.markers import MARK, SEALED, holders
from tests.support.measuring import cases
from tests.support.repo import Repo, row

ERASE = "erase", "qa", "c0002", "--reason", "asked to", "--by", "lead"
APP = """
def answer(text):
    return text.upper().lower() + "!"
def broken(text):
    raise ValueError(text)
def policy(case, output):
    return {"score": len(output) % 2 == 0, "reason": output + str(case.metadata)}
"""


def rows(reference="first"):
    found = cases(100, who="nobody", reference=lambda n: f"question {n}!")
    found[2] |= {"input": f"I am {MARK} from home", "reference": f"{MARK} {reference}", "who": MARK}
    return found


@pytest.fixture(params=["git", "store"])
def story(repo, endpoint, request):
    """The case's text is in two versions, a changelog, verdicts, labels, outputs, reasons, errors and a bundle."""
    endpoint.reply = lambda call: verdict(len(call.prompt) % 2, f"about {call.prompt}")
    answers = [
        {"id": r["id"], "question": r["input"], "output": r["input"].lower() + "!", "score": 1, "label": "yes"}
        for r in rows()
    ]
    repo.write("saved.csv", answers)
    repo.write("app.py", APP)
    systems = {name: {"kind": "python", "call": f"app.py:{name}"} for name in ("answer", "broken")}
    repo.write("systems.yaml", systems | {"saved": {"kind": "recorded", "file": "saved.csv", "input": "question"}})

    def draft(reference, prompt):
        graders = {
            "exact": {"kind": "exact"},
            "judged": endpoint.judge(prompt),
            "policy": {"kind": "python", "call": "app.py:policy"},
        }
        graders["earlier"] = {"kind": "recorded", "file": "saved.csv", "input": "question"}
        repo.draft(
            rows(reference), graders=graders, calibration={"exact": {"file": "saved.csv"}}, keep_cases=request.param
        )

    draft("first", "{{ reference }} {{ output }}")
    repo.freeze()
    for system in ("answer", "saved"):
        repo.run(system=system)
    repo.run("--limit", 15, system="broken")
    repo.json("calibrate", "qa", "--grader", "exact", "--by", "lead")
    bless(repo, "qa/answer")
    draft("second", "{{ reference }}, {{ output }}")
    activate(repo, repo.freeze("correction", approve=True), "--yes")
    repo.json(*releasing(repo.run(system="saved")["run"]))
    repo.json("nightly", "qa")
    return repo


def test_the_text_is_gone_everywhere_and_every_old_score_still_verifies(story):
    repo, scores = story, "SELECT run, metric, estimate FROM scores ORDER BY ALL"
    before, changed = repo.sql(scores), repo.json("diff", "qa@1.0.0", "qa@1.1.0")
    for left in ("outputs/qa/.0123456789abcdef.tmp", "bundles/qa/2020-01-01-night-0123456789.tmp"):  # as after a kill
        (repo.root / ".eval-pipeline" / left).write_text(MARK)
    assert "--yes" in repo.refused(*ERASE) and len(holders(repo.root)) > 12
    result = repo.json(*ERASE, "--yes")
    assert result["versions"] == ["1.0.0", "1.1.0"] and "Git history" in result["notes"][0]
    assert holders(repo.root) == []
    assert (
        repo.json("verify")["ok"]
        and repo.sql(scores) == before
        and repo.json("diff", "qa@1.0.0", "qa@1.1.0") == changed | {"edits": changed["edits"][:1]}  # the judge's
    )
    (bundle,) = repo.root.rglob("*.zip")
    repo.json("export", "qa")
    assert repo.json("verify", bundle)["ok"] and repo.json("verify", "qa.zip")["ok"]
    assert repo.sql(
        "SELECT count(reason) FROM grades WHERE metric = 'judged' AND case_id = 'c0003' AND system = 'answer'"
    )[0][0]
    files = repo.files()
    repo.json(*ERASE, "--yes")
    assert repo.files() | {bundle: b""} == files | {bundle: b""}

    # Nothing is ever asked about a tombstone, and the next version goes on without the case.
    stale = repo.run(system="answer", status=4)
    assert stale["calls"]["system"] == 99 and "erased" in stale["problems"][0]["reason"]
    assert row(repo.json("calibrate", "qa", "--grader", "exact", "--by", "lead"))["n"] == 99
    activate(repo, repo.freeze("correction", approve=True), "--yes")
    assert repo.run("--gate", system="answer")["verdict"] == "pass"
    repo.json("erase", "qa", "c0005", "--reason", "another", "--by", "lead", "--yes")
    assert repo.json("verify")["ok"] and holders(repo.root) == []


def test_an_erasure_excuses_no_other_edit_and_other_copies_are_found(repo, tmp_path):
    repo.write("app.py", APP)
    repo.start(rows(), {"kind": "python", "call": "app.py:answer"})
    repo.run()
    shutil.copytree(repo.root / ".eval-pipeline", tmp_path / "other-store")
    frozen = repo.folder / "v1.0.0/cases.jsonl"
    original = frozen.read_text()
    assert "no case 'c9'" in repo.refused("erase", "qa", "c9", "--reason", "x", "--by", "a", "--yes").replace(
        "has a", "no"
    )
    repo.write("prompt.md", f"For example: I am {MARK} from home")
    assert repo.json(*ERASE, "--yes", status=4)["remaining"] == ["datasets/qa/prompt.md"]
    erased = frozen.read_text()

    for content, words in (
        (erased.replace("question 9!", "x"), "was edited"),
        (original, "holds a case that was erased"),
    ):
        frozen.write_text(content)
        assert words in repo.json("verify", status=1)["problems"][0]["problem"]
    repo.draft(rows("third"))
    assert "was erased" in repo.refused("freeze", "qa", "--class", "correction", "--reason", "x", "--by", "a")
    frozen.write_text(erased)
    (repo.folder / "prompt.md").unlink()
    shutil.rmtree(repo.root / ".eval-pipeline")
    shutil.copytree(tmp_path / "other-store", repo.root / ".eval-pipeline")
    assert "still holds" in repo.json("verify", status=1)["problems"][0]["problem"]
    repo.json(*ERASE, "--yes")
    assert repo.json("verify")["ok"] and holders(repo.root) == []


@pytest.mark.parametrize("kept", ["git", "store"])
def test_a_second_try_finishes_what_a_crash_left_at_any_write(repo, tmp_path, monkeypatch, kept):
    repo.write("saved.csv", [{"question": r["input"], "output": r["reference"], "score": 1} for r in rows()[:4]])
    by_input = {"kind": "recorded", "file": "saved.csv", "input": "question"}
    repo.start(rows()[:4], by_input, graders={"earlier": by_input}, keep_cases=kept)
    repo.run()
    for step in itertools.count():
        copy, writes = Repo(shutil.copytree(repo.root, tmp_path / str(step))), iter(range(step))

        def failing(write, left=writes):
            def wrapped(*arguments):
                if next(left, None) is None:
                    raise OSError("No space left on device")
                write(*arguments)

            return wrapped

        with monkeypatch.context() as patch:
            for owner, name in ((erasing, "rewrite"), (erasing, "publish"), (erasing.Eraser, "cases")):
                patch.setattr(owner, name, failing(getattr(owner, name)))
            if copy.cli(*ERASE, "--yes").status == 0:
                break
        copy.json(*ERASE, "--yes")
        assert holders(copy.root) == [] and copy.json("verify")["ok"]
        assert len(list(copy.folder.glob("decisions/erasure-*"))) == 1
    assert step > 3


def test_a_retired_case_goes_from_both_suites_and_no_other_case_loses_anything(repo):
    repo.draft(rows()[:6], role="holdout")
    repo.write("app.py", APP)
    repo.write("systems.yaml", {"s": {"kind": "python", "call": "app.py:broken"}})
    repo.freeze()
    problems = repo.run()["problems"]
    (repo.root / SEALED / "drafts/qa/cases.jsonl").write_text((repo.write("cases.jsonl", rows()[:8])).read_text())
    repo.draft(rows()[:7], role="holdout")  # sealing this sets the other aside, with a case that was never frozen
    repo.freeze("extension", approve=True)
    repo.json("reveal", "qa", "c0002", "--reason", "x", "--by", "lead")
    repo.write("../dev/cases.csv", "id,input,reference\nd1,hello,there\n")
    repo.write("../dev/suite.yaml", "{decision: x, cases: {file: cases.csv}, graders: {g: {kind: exact}}}")
    repo.json("retire", "qa", "--to", "dev")
    repo.json("freeze", "dev", "--reason", "x", "--by", "author")
    assert "from qa and dev" in repo.refused(*ERASE)
    assert "qa has one" in repo.refused("erase", "dev", "c0001", *ERASE[3:])
    assert "someone with access" in str(clone(repo).json("erase", "dev", *ERASE[2:], "--yes")["notes"])
    assert repo.json(*ERASE, "--yes")["other_suites"] == ["dev"]
    assert holders(repo.root) == [] and repo.json("verify")["ok"] and holders(repo.root, "question 7!")
    messages = {p["reason"].rpartition("/")[2] for p in problems if p["ids"] != ["c0002"]}
    assert messages and messages <= {path.name for path in repo.root.glob(".git/eval-pipeline/sealed/messages/*")}
    assert "was erased" in repo.refused("reveal", "qa", "c0002", "--reason", "x", "--by", "lead")


def test_twins_and_children_are_named_and_keep_their_rows(repo):
    found = rows()[:4]
    found[0]["input"], found[1]["parent"] = found[2]["input"], "c0002"
    repo.write("saved.csv", [{"question": r["input"], "output": "x"} for r in found[1:]])
    repo.start(found, {"kind": "recorded", "file": "saved.csv", "input": "question"}, provenance={})
    notes = " ".join(repo.json(*ERASE, "--yes")["notes"])
    assert "erase qa c0000" in notes and "quoting it: c0001" in notes
    assert row(repo.run(suite="qa@draft"))["scored"] == 3
    repo.json("erase", "qa", "c0000", *ERASE[3:], "--yes")
    assert holders(repo.root) == [] and repo.json("verify")["ok"]


@pytest.mark.parametrize("role", ["regression", "holdout"])
def test_what_update_and_renumber_set_aside_is_erased_too(repo, role):
    repo.draft(rows()[:4], role=role)
    repo.freeze()
    repo.json("init", "qa", "--from", repo.write("../../../new.csv", rows("second")[:4]), "--update")
    repo.freeze("correction")
    (aside := repo.root / ".eval-pipeline/renumbered/qa-2026-01-01T000000Z").mkdir(parents=True)
    shutil.move(repo.folder / "v1.1.0", aside)
    repo.json(*ERASE, "--yes")
    assert holders(repo.root) == [] and any("replaced" in name for name in holders(repo.root, "question 1!"))


def test_backups_sheets_without_ids_and_an_absent_draft(repo):
    bare = [{"input": r["input"], "reference": r["reference"]} for r in rows()[:4]]
    repo.draft(bare[:3])
    repo.json("init", "qa", "--from", repo.write("../../../new.csv", bare), "--update")
    repo.write("cases.csv", bare)
    (repo.folder / "cases.jsonl").unlink()
    repo.draft(cases={"file": "cases.csv"})
    repo.freeze()
    ids = dict(repo.sql("SELECT input, case_id FROM cases"))
    (case,) = (ids.pop(text) for text in list(ids) if MARK in text)
    repo.json("erase", "qa", case, *ERASE[3:], "--yes")
    assert holders(repo.root) == [] and len(holders(repo.root / ".eval-pipeline/replaced", "question 1!")) == 1
    (repo.folder / "cases.csv").unlink()
    repo.json("erase", "qa", ids.popitem()[1], *ERASE[3:], "--yes")
    assert repo.json("verify")["ok"]


def test_large_cases_stay_in_the_store_under_the_same_fingerprint(repo, monkeypatch):
    repo.draft(rows())
    repo.record(s={r["id"]: r["reference"] for r in rows()})
    small = repo.json("show", repo.freeze())["record"]
    shutil.rmtree(repo.folder / "v1.0.0")
    shutil.rmtree(repo.root / ".eval-pipeline")
    monkeypatch.setattr(freezing, "LARGE", 1000)
    large = repo.json("show", repo.freeze())["record"]
    assert large["fingerprint"] == small["fingerprint"] and holders(repo.folder / "v1.0.0") == []
    assert row(repo.run())["estimate"] == 1
    repo.json("export", "qa", "--out", "../qa.zip")
    assert repo.json("verify", "../qa.zip")["ok"]
    assert "EVAL_PIPELINE_STORE" in clone(repo).json("run", "qa", "--system", "s", status=2)["error"]
    (table,) = (repo.root / ".eval-pipeline/cases").rglob("*.parquet")
    table.write_bytes(table.read_bytes()[:-1])
    assert "missing or damaged" in str(repo.json("verify", status=1)["problems"])


@pytest.mark.parametrize("hidden", [{"role": "holdout"}, {"keep_cases": "store"}])
def test_a_family_outlives_its_erased_parent_wherever_the_cases_are(repo, hidden):
    found = rows()[:4]
    found[1]["parent"] = "c0002"
    repo.draft(found, provenance={}, **hidden)
    repo.freeze()
    repo.json(*ERASE, "--yes")
    changes = repo.json("diff", "qa@1.0.0", "qa@draft")
    assert (changes["removed"], changes["metadata_changed"]) == (["c0002"], [])


LETTER = f'Dear Ms {MARK},\nyour "parcel" went to 12 Élan Road & Co.'


@pytest.mark.parametrize("part", ["reference", "recorded", "stored", "reasoning"])
def test_the_last_search_covers_references_and_outputs_until_the_file_is_fixed(repo, part):
    found, outputs = cases(4), {f"c{n:04}": "I cannot help with that." for n in range(4)}
    if part == "reference":
        found[2]["reference"] = LETTER
    else:
        outputs["c0002"] = f"<think>{LETTER}</think>yes" if part == "reasoning" else LETTER
    repo.draft(found)
    repo.record(s=outputs)
    repo.freeze()
    if part in ("stored", "reasoning"):
        repo.run()
        repo.record(s=dict.fromkeys(outputs, "I cannot help with that."))
    repo.write("older.csv", [{"ticket": 7, "reply": LETTER}])
    repo.write("../../exports/replies.jsonl", [{"reply": LETTER}])
    repo.write("refusals.csv", [{"reply": "I cannot help with that."}])  # other cases have this output too
    for _ in range(2):  # by the second time, there is no text left to search for
        assert repo.json(*ERASE, "--yes", status=4)["remaining"] == ["datasets/qa/older.csv", "exports/replies.jsonl"]
    repo.write("older.csv", [{"ticket": 7, "reply": ""}])
    (repo.root / "exports/replies.jsonl").unlink()
    repo.json(*ERASE, "--yes")
    assert holders(repo.root) == []


@pytest.mark.parametrize("writer", ["xlsxwriter", "openpyxl"])
def test_rows_leave_a_workbook_and_the_rest_of_it_stays(repo, writer):
    path = repo.write("book.xlsx", "")
    with xlsxwriter.Workbook(path) as book:
        sheet, outputs = book.add_worksheet("cases"), book.add_worksheet("R&D")
        sheet.write_row(0, 0, ["id", "input", "reference", "topic", "size"], book.add_format({"bold": True}))
        outputs.write_row(0, 0, ["id", "output"])
        for number, case in enumerate(rows()[:5], 1):
            sheet.write_row(number, 0, [case["id"], case["input"], case["reference"]])
            sheet.write_formula(number, 4, f"=LEN(A{number + 1})", None, 5)
            outputs.write_row(6 - number, 0, [case["id"], case["reference"]])
        sheet.merge_range("D2:D3", "early")
        sheet.merge_range("D4:D6", "late")
        sheet.write_comment("B4", f"From {MARK}")
        sheet.write_comment("B5", "Keep me")
        sheet.write_url("C4", f"mailto:{MARK}@example.com", string=rows()[2]["reference"])
    if writer == "openpyxl":
        openpyxl.load_workbook(path).save(path)
    repo.draft(cases={"file": "book.xlsx#cases"})
    repo.write("systems.yaml", {"s": {"kind": "recorded", "file": "book.xlsx#R&D"}})
    repo.freeze()
    repo.json(*ERASE, "--yes")
    assert holders(repo.root) == []
    changes = repo.json("diff", "qa@1.0.0", "qa@draft")
    assert (changes["removed"], changes["metadata_changed"], changes["reference_changed"]) == (["c0002"], [], [])
    assert (row(result := repo.run(suite="qa@draft"))["n"], row(result)["estimate"]) == (4, 1)
    sheet = openpyxl.load_workbook(path)["cases"]
    assert (sheet["A1"].font.bold, sheet["E5"].value, sheet["B5"].comment.text) == (True, "=LEN(A5)", "Keep me")


def test_rows_leave_a_parquet_file_and_its_dictionaries(repo):
    path, table = repo.write("cases.parquet", ""), pa.Table.from_pylist(rows()[:4])
    table = table.set_column(table.column_names.index("who"), "who", table["who"].dictionary_encode())
    pq.write_table(table, path, compression="none")
    repo.draft(cases={"file": "cases.parquet"})
    repo.freeze()
    repo.json(*ERASE, "--yes")
    assert MARK.encode() not in path.read_bytes() and holders(repo.root) == []
    left = pq.read_table(path)
    assert left.schema == table.schema and left.to_pylist() == [*rows()[:2], rows()[3]]


@pytest.mark.parametrize(
    "stored",
    [
        lambda texts: pa.ListArray.from_arrays(range(5), texts.dictionary_encode()),
        lambda texts: pa.StructArray.from_arrays([texts.dictionary_encode()], ["name"]),
        lambda texts: pa.MapArray.from_arrays(range(5), ["name"] * 4, texts.dictionary_encode()),
        lambda texts: texts.cast(pa.string_view()),
    ],
    ids=["list", "struct", "map", "view"],
)
def test_rows_leave_a_parquet_column_of_any_type(repo, stored):
    path, table = repo.write("cases.parquet", ""), pa.Table.from_pylist(rows()[:4])
    pq.write_table(table.append_column("also", stored(table["who"].combine_chunks())), path, compression="none")
    before = pq.read_table(path)
    repo.draft(cases={"file": "cases.parquet"})
    repo.freeze()
    repo.json(*ERASE, "--yes")
    assert MARK.encode() not in path.read_bytes() and holders(repo.root) == []
    left, (first, second, _, last) = pq.read_table(path), before.to_pylist()
    assert left.schema == before.schema and left.to_pylist() == [first, second, last]
