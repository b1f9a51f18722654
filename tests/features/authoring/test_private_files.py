"""What git ignores, a key, and a holdout's text never reach git."""

import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.core.common.key_search import find_key
from eval_pipeline.core.tables.write_xlsx import write_sheet
from eval_pipeline.features.leakage.search import literal
from tests.support.histories import clone, commit, git, problems, start_git
from tests.support.markers import MARK, holders
from tests.support.measuring import cases

FREEZE = "freeze", "qa", "--reason", "a test", "--by", "author"
GRADER = {"right": {"kind": "python", "call": "grader.py:right"}}
RIGHT = "def right(case, output):\n    return output == case.reference\n"
KEY = "sk-" + "proj-Zq81LmT4vX0aB7cD9eF2gH5j"
QUESTION = f'Who wrote "{MARK} & Söhne",\nand when?'
NO_UTF8 = pa.array([b"no \xff UTF-8"]).view(pa.string())


def ignore(repo, *patterns):
    (repo.root / ".gitignore").write_text("\n".join(patterns))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("local_settings.py", {"graders": GRADER}),
        ("terms.txt", {"graders": {"right": GRADER["right"] | {"depends_on": ["*.txt"]}}}),
        ("rubric.md", {"rubric": "rubric.md"}),
        ("prompt.md", {"graders": {"judged": {"kind": "judge", "model": "m", "prompt": "prompt.md"}}}),
    ],
)
def test_an_ignored_file_is_not_copied_until_it_is_tracked(repo, name, settings):
    start_git(repo).draft(cases(3), **settings)
    repo.write("grader.py", f"import local_settings\n{RIGHT}")
    for file in ("local_settings.py", "terms.txt", "rubric.md", "prompt.md"):
        repo.write(file, "# {{ output }}")
    ignore(repo, f"/datasets/qa/{name}")
    assert f"Git ignores datasets/qa/{name}" in repo.refused(*FREEZE)
    assert f"Git ignores datasets/qa/{name}" in problems(repo, "check")
    git(repo, "add", "--force", f"datasets/qa/{name}")
    repo.freeze()
    assert repo.json("check")["ok"]


def test_a_link_to_an_ignored_file_is_refused_even_before_git_init(repo):
    repo.draft(cases(3), rubric="rubric.md")
    (repo.folder / "rubric.md").symlink_to(repo.write("../../private/rubric.md", MARK))
    ignore(repo, "private/")
    assert "Git ignores datasets/qa/rubric.md" in repo.refused(*FREEZE)


def test_ignored_cases_stay_out_of_every_version_unless_asked_for(repo, tmp_path):
    def draft(reference, **settings):
        repo.write("../../private/cases.csv", cases(3, input=lambda n: f"{MARK} {n}", reference=reference))
        repo.draft(cases={"file": "../../private/cases.csv"}, **settings)

    ignore(start_git(repo), "private/")
    draft(f"{MARK} one")
    assert "Git ignores private/cases.csv" in repo.json(*FREEZE)["notes"][0]
    draft(f"{MARK} two")
    repo.freeze("correction", approve=True)
    commit(repo)
    assert repo.json("check")["ok"] and holders(clone(repo, tmp_path / "clone").root) == []
    draft("three", keep_cases="git")
    repo.freeze("correction")
    assert "v1.2.0/cases.jsonl" in holders(repo.folder)


def test_init_from_an_ignored_file_keeps_its_copy_out_of_git(repo, tmp_path):
    ignore(start_git(repo), "private/")
    repo.json("init", "qa", "--from", repo.write(repo.root / "private/q.csv", cases(3, input=lambda n: f"{MARK} {n}")))
    repo.freeze()
    commit(repo)
    assert holders(clone(repo, tmp_path / "clone").root) == []


def test_check_names_a_version_that_copied_ignored_cases_until_it_is_committed(repo):
    start_git(repo).draft(cases(3))
    repo.freeze()
    ignore(repo, "/datasets/qa/cases.jsonl")
    assert "would take the copy in datasets/qa/v1.0.0" in problems(repo, "check")
    commit(repo)
    assert repo.json("check")["ok"]


def test_code_that_holds_a_key_is_refused_without_showing_it(repo):
    repo.draft(cases(3), graders=GRADER)
    repo.write("grader.py", f"import helpers\n{RIGHT}")
    repo.write("helpers.py", f"import os\nCLIENT = dict(auth='{KEY}')\n")
    for message in (repo.refused(*FREEZE), problems(repo, "check")):
        assert "datasets/qa/helpers.py, line 2 holds what looks like a key" in message and KEY[8:] not in message


@pytest.mark.parametrize(
    ("line", "is_key"),
    [
        (f"x = '{KEY}'", True),
        ('API_KEY: str = "3f9a1c07d2e84b56a0c1e7d94b2f6a58"', True),
        ('{"api-key": "3f9a1c07d2e84b56a0c1e7d94b2f6a58"}', True),
        ("SERVICE_TOKEN=3f9a1c07d2e84b56a0c1e7d94b2f6a58", True),
        ('OPENAI_API_KEY = "sk-local-secret-value"', True),
        ("url = 'postgres://app:Xk29fjq0Lp@db/main'", True),
        ("h = 'Bearer 3f9a1c07d2e84b56a0c1e7d94b2f6a58'", True),
        ("x = 'correct horse battery'", True),
        ("key = os.environ['OPENAI_API_KEY']", False),
        ("api_key = 'OPENAI_API_KEY_2'", False),
        ("SORT_KEY = 'reference_answer'", False),
        ("api_key='your-api-key-goes-here1'", False),
        ("pad_token = 'end_of_text_token'", False),
        ("pattern = r'sk-[A-Za-z0-9]{20,}'", False),
        ("name = 'task-specific-evaluation-harness'", False),
        ("SHA = '3f9a1c07d2e84b56a0c1e7d94b2f6a58'", False),
    ],
)
def test_what_counts_as_a_key(monkeypatch, line, is_key):
    monkeypatch.setenv("DB_PASSWORD", "correct horse battery")
    monkeypatch.setenv("SORT_KEY", "reference_answer")
    assert bool(find_key(line.encode())) == is_key


def test_a_holdout_is_refused_while_git_would_take_the_file_that_it_came_from(repo):
    source = start_git(repo).write(repo.root / "questions.csv", cases(3, input=lambda n: f"{QUESTION} {n}"))
    repo.json("init", "qa", "--from", source)
    repo.write("suite.yaml", (repo.folder / "suite.yaml").read_text() + "role: holdout\n")
    message = repo.refused(*FREEZE)
    assert "Git would take questions.csv, with the text of 3 cases" in message and MARK not in message
    git(repo, "add", "questions.csv")
    outside = source.rename(repo.root.with_name("questions.csv"))
    assert repo.refused(*FREEZE).endswith("git rm --cached questions.csv")  # the index still has it
    git(repo, "rm", "--cached", "questions.csv")
    assert "A reason quotes" in repo.refused("freeze", "qa", "--reason", f"Like {QUESTION} 1")
    repo.freeze()
    assert repo.json("check")["ok"]
    outside.rename(source)
    assert "Git would take questions.csv" in problems(repo, "check")
    ignore(repo, "questions.csv")
    assert repo.json("check")["ok"]


def save(path, rows):
    if path.suffix == ".xlsx":
        write_sheet(path, {name: [row[name] for row in rows] for name in rows[0]})
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix in (".gz", ".ipynb"):
        text = json.dumps(rows, indent=1)
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else json.dumps([text]).encode())
    else:
        with path.open("w", encoding=path.stem, newline="") as file:
            csv.writer(file, delimiter=";").writerows(row.values() for row in rows)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.json.gz", "a.ipynb", "utf-16.csv", "cp1252.csv"])
@pytest.mark.parametrize("shape", ["text", "chat", "short"])
def test_a_copy_is_found_however_it_was_saved(repo, name, shape):
    rows = [{"id": f"c{n}", "input": f"{n}+{n}" if shape == "short" else f"{QUESTION} {n}"} for n in range(2)]
    rows = [row | {"reference": "an even number"} for row in rows]
    chats = [row | {"input": [{"role": "user", "content": row["input"]}]} for row in rows]
    repo.draft(chats if shape == "chat" else rows, role="holdout")
    save(repo.root / name, [{key: row[key] for key in ("input", "reference")} for row in rows])
    assert f"Git would take {name}, with the text of 2 cases" in repo.refused(*FREEZE)


def test_split_accents_and_no_break_spaces_hide_no_copy():
    assert literal.plain("Where is Mu\u0308ller\u00a0now?") == literal.plain("Where is Müller now?")


def test_a_shared_instruction_a_corpus_a_label_and_a_longer_number_are_no_copies(repo):
    instruction, passage = "Answer from the passage, briefly.", "The Rhine rises in the Swiss Alps, number"
    inputs = [{"task": instruction, "context": f"{passage} {n}", "question": f"What is 20 plus {n}"} for n in range(3)]
    repo.draft(cases(3, input=lambda n: inputs[n], reference="card_arrival_problem"), role="holdout")
    repo.write("../../notes.md", f"{instruction} {passage} 1. What is 20 plus 12? card_arrival_problem")
    assert repo.freeze() == "qa@1.0.0"


@given(st.lists(st.text("ab c", min_size=12, max_size=20), max_size=6), st.text("ab c", max_size=30), st.data())
def test_the_search_agrees_with_a_plain_one_wherever_the_pieces_end(texts, filler, data):
    text = f"{filler} {' '.join(texts[::2])} {filler}"
    cut = data.draw(st.sampled_from([place for place, letter in enumerate(text) if letter == " "]))
    search = literal.TextSearch(map(literal.plain, texts))
    words = f" {' '.join(text.split())} "
    expected = {one for one in search.texts if f" {one.decode()} " in words}
    assert search.in_pieces([text[:cut], text[cut:]]) == expected


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize(
    "between", [" ", "\t\r\n", "\\n", '", "some-key": "', '\\", \\"key\\": ', "&quot;,", "\\u0020"]
)
def test_a_text_is_found_in_any_layout_among_few_texts_or_many(between, others):
    wanted = literal.plain("Wo ist MÜLLER's order (no. 7)?")
    search = literal.TextSearch([wanted, *(b"another question %d" % n for n in range(others))])
    written = between.join(["WO", "ist", "M\\u00dcLLER's", "order", "(no.", "7)?"])
    for filler in ("", " filler,  " * 200):
        assert search.in_pieces([f"{filler}{written}{filler}"]) == {wanted}
        assert not search.in_pieces([f"{filler}{written.replace('7', '8')}{filler}"])


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        (pa.array(["Ünïcode"]), "Ünïcode"),
        (pa.array(["a label"]).dictionary_encode(), "a label"),
        (pa.array([None], pa.string()), "None"),
        (NO_UTF8, "no \ufffd UTF-8"),
        (NO_UTF8.cast(pa.string_view()), "no \ufffd UTF-8"),
        (pa.ExtensionArray.from_storage(pa.json_(), NO_UTF8), "no \ufffd UTF-8"),
        (pa.ListArray.from_arrays([0, 1], NO_UTF8), "no \ufffd UTF-8"),
        (pa.array(["Text als Bytes: Müller".encode()]), "Text als Bytes: Müller"),
        (pa.array([bytes(16)], pa.uuid()), "00000000-0000-0000-0000-000000000000"),
        (pa.array([86400], pa.timestamp("s")), "1970-01-02 00:00:00"),
        (pa.array([2**31 - 1], pa.date32()), "2147483647"),
        (pa.array([5], pa.timestamp("ms", "Mars/Olympus")), "5"),
        (pa.array([-7], pa.int8()), "-7"),
        (pa.array([True]), "true"),
        (pa.array([2.0]), "2.0"),
        (pa.array([["one", "two"]]), '["one", "two"]'),
        (pa.array([["no\u00a0break", "soft\u00adhyphen"]]), '["no break", "soft\u00adhyphen"]'),
        (pa.array([[[1, 2], [], [3]]]), "[[1, 2], [], [3]]"),
        (pa.array([[{"role": "user", "text": "Hi"}]]), '[{"role": "user", "text": "Hi"}]'),
        (pa.array([{"A question as a key?": 1}]), '{"A question as a key?":1}'),
        (pa.array([[("A key?", 1)]], pa.map_(pa.string(), pa.int8())), '{"A key?" 1}'),
        (pa.array([[("A key?", [None, None])]], pa.map_(pa.string(), pa.list_(pa.null()))), "A key? None None"),
        (pa.StructArray.from_arrays([["one"], ["two"]], ["same", "same"]), "one two"),
        (pa.array([None], pa.list_(pa.string())), "None"),
        (pa.array([None], pa.struct({"part": pa.string()})), "None"),
    ],
)
def test_a_text_is_found_across_the_cells_of_a_parquet_row(tmp_path, cell, written):
    pq.write_table(pa.table({"a": ["Which is it?"], "b": cell, "c": ["this"]}), path := tmp_path / "rows.parquet")
    wanted = literal.plain(f"Which is it? {written} this")
    assert set(literal.TextSearch([wanted, b"which is it? that"]).in_file(path)) == {wanted}


def test_check_names_a_key_in_a_version_that_is_not_committed_yet(repo, monkeypatch):
    start_git(repo).draft(cases(3), graders=GRADER)
    repo.write("grader.py", f"{RIGHT}PHRASE = 'correct horse battery'")
    repo.freeze()
    repo.write("grader.py", RIGHT)
    repo.freeze("correction", approve=True)
    monkeypatch.setenv("DB_PASSWORD", "correct horse battery")
    assert "v1.0.0/grader.py, line 3 holds the value of DB_PASSWORD" in problems(repo, "check")


def test_a_revealed_case_may_be_quoted(repo):
    start_git(repo).draft(cases(3, input=lambda n: f"{QUESTION} {n}"), role="holdout")
    repo.freeze()
    repo.write("notes.md", f"{QUESTION} 1")
    assert "(c0001)" in problems(repo, "check")
    repo.json("reveal", "qa", "c0001", "--reason", "to write it up")
    assert repo.json("check")["ok"]
