import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.tables.reader import read_table
from tests.support.drafts import FORMATS, cases, loaded, refusal, save, says

CLEAN = 'id,input,reference\n007,"Köln, or Bonn?",NA\nb,two,None\nc,three,1e5\nd,four,3/4\n'
EXPECTED = {"007": ("Köln, or Bonn?", "NA"), "b": ("two", "None"), "c": ("three", "1e5"), "d": ("four", "3/4")}


def use(repo, name, content, **source):
    repo.draft(cases={"file": name, **source})
    (repo.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def pairs(repo):
    return {name: (case["input"], case["reference"]) for name, case in loaded(repo).items()}


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"Köln{mark}", "Köln,")


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_keeps_text_as_typed(repo, suffix):
    save(repo, f"c.{suffix}", [{"id": k, "input": given, "reference": right} for k, (given, right) in EXPECTED.items()])
    repo.draft(cases={"file": f"c.{suffix}"})
    assert pairs(repo) == EXPECTED


SHEETS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "pipes": separated("|"),
    "space after the comma": separated(", "),
    "separator line": "sep=;\n" + separated(";"),
    "title": "Our cases, March\n\n" + CLEAN,
    "title padded by a spreadsheet": "Our cases,,\n,,\n" + CLEAN,
    "title as wide as the table": "Exported,2024-01-01,Ana\n" + CLEAN,
    "empty rows": CLEAN.replace("\nb", "\n\n,,\nb") + ",,\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header in capitals": CLEAN.replace("id,input,reference", "ID,Input ,REFERENCE"),
}


@pytest.mark.parametrize("form", SHEETS)
def test_an_untidy_sheet_gives_the_same_cases(repo, form):
    use(repo, "c.csv", SHEETS[form])
    assert pairs(repo) == EXPECTED


def test_spaces_and_line_breaks_inside_cells_are_kept(repo):
    use(repo, "c.csv", 'id,input,reference\r\na,  indented,"one\r\ntwo ""2"""\r\n')
    assert pairs(repo) == {"a": ("  indented", 'one\ntwo "2"')}


def test_a_workbook_with_a_title_numbers_and_dates(repo):
    repo.draft(cases={"file": "c.xlsx"})
    book = openpyxl.Workbook()
    for line in (["Cases"], [], ["id", "input", "reference"], [1, pd.Timestamp("2024-03-04"), 4], [], [2, "b", 0.5]):
        book.active.append(line)
    book.create_sheet("empty")
    book.save(repo.folder / "c.xlsx")
    assert pairs(repo) == {"1": ("2024-03-04", "4"), "2": ("b", "0.5")}
    book.create_sheet("Read me", 0).append(["input", "What the system sees"])
    book.save(repo.folder / "c.xlsx")
    assert list(pairs(repo)) == ["1", "2"]
    book["empty"].append(["input", "reference"])
    book.save(repo.folder / "c.xlsx")
    says(refusal(repo), "c.xlsx", "several filled sheets", "c.xlsx#Sheet")


def test_a_cell_merged_downwards_counts_for_each_row(repo):
    repo.draft(cases={"file": "c.xlsx"})
    book = openpyxl.Workbook()
    for line in (["Cases"], [], ["id", "input", "reference"], ["a", "x", "yes"], ["b", "y"], [], ["c", "z", "no"]):
        book.active.append(line)
    for area in ("A1:C2", "C4:C6", "E9:F12"):
        book.active.merge_cells(area)
    book.save(repo.folder / "c.xlsx")
    assert pairs(repo) == {"a": ("x", "yes"), "b": ("y", "yes"), "c": ("z", "no")}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_never_guessed(repo, encoding):
    use(repo, "c.csv", CLEAN.encode(encoding))
    says(refusal(repo), "c.csv", "encoding:")
    repo.draft(cases={"file": "c.csv", "encoding": encoding})
    assert pairs(repo) == EXPECTED


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_what_is_no_encoding_is_refused(repo, encoding):
    use(repo, "c.csv", CLEAN, encoding=encoding)
    says(refusal(repo), f"'{encoding}' is not an encoding")


def test_json_values_keep_their_shape(repo):
    messages = [{"role": "user", "content": "a\u2028b"}]
    rows = [{"id": 10**20, "input": messages, "reference": 0}, {"id": "b", "input": "x", "reference": False}]
    use(repo, "c.jsonl", "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert pairs(repo) == {str(10**20): (messages, 0), "b": ("x", False)}
    use(repo, "c.json", json.dumps({"name": "ours", "data": rows}))
    assert pairs(repo) == {str(10**20): (messages, 0), "b": ("x", False)}


def test_what_pandas_adds_to_a_file_is_not_data(repo):
    frame = pd.DataFrame(cases(3)).assign(size=[1.5, None, 2.5]).iloc[[2, 0, 1]]
    repo.draft(cases={"file": "c.parquet"})
    frame.to_parquet(repo.folder / "c.parquet")
    assert loaded(repo)["q1"]["metadata"] == {"topic": "b"}
    use(repo, "c.jsonl", '{"id": "a", "input": "x", "reference": "y", "size": NaN}')
    assert loaded(repo)["a"]["metadata"] == {}


@pytest.mark.parametrize("cell", ['["a b", "it\'s"]', "['a b', \"it's\"]", "['a b' \"it's\"]", "['a b'\n \"it's\"]"])
def test_lists_as_json_pandas_and_numpy_write_them(repo, cell):
    repo.write("c.csv", [{"id": "a", "input": "x", "reference": cell}])
    repo.draft(cases={"file": "c.csv"})
    says(refusal(repo), "looks like a list", "json: [reference]", "json: []")
    repo.draft(cases={"file": "c.csv", "json": ["reference"]})
    assert pairs(repo) == {"a": ("x", ["a b", "it's"])}
    repo.draft(cases={"file": "c.csv", "json": []})
    assert pairs(repo) == {"a": ("x", cell)}


def test_a_list_cut_short_is_refused(repo):
    use(repo, "c.csv", "id,input,reference\na,x,['a' ... 'z']\n", json=["reference"])
    says(refusal(repo), "c.csv, row 2", "'reference' is not valid JSON")


def test_a_glob_reads_files_of_several_formats_and_spellings(repo):
    repo.write("parts/1.csv", "ID,Input,Reference\na,x,y\n")
    repo.write("parts/2.jsonl", [{"id": "b", "input": "z", "reference": "w", "topic": "t"}])
    repo.draft(cases={"file": "parts/*"})
    assert pairs(repo) == {"a": ("x", "y"), "b": ("z", "w")}
    repo.write("parts/3.csv", "id,input,reference\n\na,again,y\n")
    says(refusal(repo), "1.csv, row 2 and ", "3.csv, row 3", "same id 'a'")


def test_a_glob_does_not_read_the_snapshots(repo):
    repo.draft(cases(), cases={"file": "**/*.jsonl"})
    repo.freeze()
    assert repo.json("status", "qa")["rows"][0]["changed"] is False


def test_a_name_with_brackets_is_no_glob(repo):
    use(repo, "c[1].csv", CLEAN)
    assert pairs(repo) == EXPECTED


def test_ids_are_text(repo):
    repo.draft([{"id": name, "input": "x", "reference": "y"} for name in ("007", 7, "7.0")])
    assert list(loaded(repo)) == ["007", "7", "7.0"]


def test_ids_from_content_survive_reordering_and_a_new_label(repo):
    repo.draft([{"input": "x", "reference": "1"}, {"input": "y", "reference": "2"}])
    before = {case["input"]: name for name, case in loaded(repo).items()}
    repo.draft([{"input": "z", "reference": "3"}, {"input": "y", "reference": "4"}, {"input": "x", "reference": "1"}])
    assert before.items() < {case["input"]: name for name, case in loaded(repo).items()}.items()


ROW = '{"id": 1, "input": "x", "reference": "y"}\n'
HEADER = "id,input,reference\n"


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        ("c.csv", HEADER + "a,x,y\n\nb,x,y\na,z,y\n", ["row 2 and row 5", "same id 'a'", "its own id"]),
        ("c.jsonl", ROW + ROW.replace("1", '"1"'), ["row 1 and row 2", "same id '1'"]),
        ("c.csv", "input,reference\nx,1\nx,2\n", ["row 2 and row 3", "same input", "add an id column"]),
        ("c.csv", HEADER + "a,x,y\n ,z,y\n", ["row 3", "'id' is empty"]),
        ("c.csv", HEADER + "a,,y\n", ["row 2", "input (input) is empty"]),
        ("c.csv", HEADER + "a,x,y\nb,x, more,y\n", ["row 3", "4 cells", "double quotes"]),
        ("c.csv", HEADER + 'a,x,y\nb,"x,y\nc,x,y\n', ["row 3", "not closed"]),
        ("c.csv", HEADER + "a,x,y\n" + HEADER + "b,z,y\n", ["row 3", "header stands here again"]),
        ("c.csv", "id,input,Input\na,x,y\n", ["twice"]),
        ("c.csv", "id,inputs,reference\na,x,y\n", ["no column 'input'", "cases.input", "Did you mean 'inputs'"]),
        ("c.csv", "id,input\na,x\n", ["no column 'reference'", "cases.reference"]),
        ("c.csv", HEADER, ["no rows"]),
        ("c.csv", "", ["no rows"]),
        ("c.jsonl", "\n", ["no rows"]),
        ("c.jsonl", ROW + '\n{"id": 2,\n', ["line 3", "not valid JSON"]),
        ("c.jsonl", ROW + "[1]\n", ["row 2", "not an object"]),
        ("c.jsonl", f"[\n{ROW}]\n", ["line 1", "name it .json"]),
        ("c.jsonl", ROW.replace("x", "\\ud83d"), ["column 'input'"]),
        ("c.jsonl", "[" * 100_000, ["line 1", "too deep"]),
        ("c.json", ROW + '{"id": 2,\n', ["line 2", "not valid JSON"]),
        ("c.json", '{"dev": [{"a": 1}], "test": [{"a": 2}]}', ["does not hold a list"]),
        ("c.parquet", CLEAN, ["not readable Parquet"]),
        ("c.xlsx", CLEAN, ["not a readable workbook"]),
        ("c.dat", CLEAN, ["unknown format", ".csv"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_bad_file_is_refused_with_the_place_and_the_remedy(repo, name, content, parts):
    use(repo, name, content)
    says(refusal(repo), f"datasets/qa/{name}", *parts)


@pytest.mark.parametrize(("name", "part"), [("no.csv", "Check the path"), ("no*", "Check the path"), (".", "a folder")])
def test_a_path_that_is_no_file(repo, name, part):
    repo.draft(cases={"file": name})
    says(refusal(repo), part)


@pytest.mark.parametrize(
    ("cell", "read"),
    [
        (pa.array(["Köln,\nor Bonn?".encode(), None]), ["Köln,\nor Bonn?", None]),
        (pa.array([b"ab", b"\xff\xfe"], pa.binary(2)), ["ab", "//4="]),
        (pa.array([b"Bonn"]).dictionary_encode(), ["Bonn"]),
        (pa.array([[{"role": b"user", "turn": 1}]]), [[{"role": "user", "turn": 1}]]),
        (pa.array([[(b"city", b"Bonn")]], pa.map_(pa.binary(), pa.large_binary())), [{"city": "Bonn"}]),
        (pa.array([b"%PDF-1", b"\x01\0\0"]), ["JVBERi0x", "AQAA"]),
    ],
)
def test_bytes_in_parquet_are_text_where_they_hold_text(tmp_path, cell, read):
    pq.write_table(pa.table({"input": cell}), tmp_path / "c.parquet")
    assert cells.decode(read_table(tmp_path, "c.parquet", ["input"]).columns["input"]) == read


def test_parquet_with_damaged_pages(repo):
    content = save(repo, "c.parquet", cases()).read_bytes()
    use(repo, "c.parquet", content[:4] + b"\xff" * 40 + content[44:])
    says(refusal(repo), "c.parquet", "not readable Parquet")


@pytest.mark.parametrize("empty", [None, "", " \n", [], [""], [None], {}])
def test_a_missing_reference_is_refused_naming_the_cases(repo, empty):
    repo.draft(cases(q1={"reference": empty}, q3={"reference": empty}))
    says(refusal(repo), "cases.jsonl", "'correct'", "q1, q3", "empty")


def test_a_grader_that_needs_no_reference_takes_cases_without(repo):
    repo.draft([{"input": "x"}], graders={"polite": {"kind": "contains", "value": "please"}})
    assert repo.freeze() == "qa@1.0.0"


def test_the_reference_cannot_be_an_input(repo):
    repo.draft(cases(), cases={"file": "cases.jsonl", "input": ["input", "reference"]})
    says(refusal(repo), "would see the answer")


def test_rows_that_spell_a_key_differently_share_its_column(repo):
    repo.draft([{"id": "a", "input": "x", "reference": "1"}, {"ID": "b", "Input": "y", "Reference": "2"}])
    repo.freeze()
    assert repo.sql("SELECT case_id, input, reference FROM cases") == [("a", "x", "1"), ("b", "y", "2")]


def test_a_tsv_without_quoting_keeps_its_quotes(tmp_path):
    (tmp_path / "t.tsv").write_text('id\tinput\n1\t"Help!" is a song\n2\t"whole"\n3\t"open\n')
    assert cells.decode(read_table(tmp_path, "t.tsv").columns["input"]) == ['"Help!" is a song', '"whole"', '"open']
    (tmp_path / "t.tsv").write_text('id\tinput\n1\t"two\nlines"\n2\t"cut\noff\n')
    with pytest.raises(EvalError, match="not closed"):
        read_table(tmp_path, "t.tsv")
